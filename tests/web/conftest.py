from contextlib import ExitStack, closing

import pytest

from tests.web.scripted import ChatServer, ScriptedBackend


@pytest.fixture
def backend(tiny_server):
    with closing(ScriptedBackend(tiny_server.url)) as scripted:
        yield scripted


@pytest.fixture
def start_chat(backend, tmp_path):
    """Call with options of `create_app`."""
    with ExitStack() as servers:
        yield lambda **options: servers.enter_context(
            closing(ChatServer(backend.url, tmp_path / "data", **options))
        )


@pytest.fixture
def server(start_chat):
    return start_chat()


@pytest.fixture
def client(server):
    return server.client
