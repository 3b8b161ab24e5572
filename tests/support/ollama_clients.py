"""Ollama's own client, for a server that a test has started."""

import ollama
import pytest

from tests.support.servers import PLAIN_HTTP


def ollama_client(server, key=None, base=""):
    headers = {"Authorization": f"Bearer {key or 'none'}"}
    return ollama.Client(server.url + base, headers=headers, **PLAIN_HTTP)


def refusal(status, call, *arguments, **fields):
    """The message with which a call fails. Ollama's clients expect it as plain text."""
    with pytest.raises(ollama.ResponseError) as caught:
        list(call(*arguments, **fields))
    assert caught.value.status_code == status, caught.value
    assert isinstance(caught.value.error, str)
    return caught.value.error
