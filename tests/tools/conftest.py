from contextlib import closing

import pytest

from tests.support.servers import Server
from tests.tools.support import StandIn, ToolChat
from tests.web.conftest import start_chat
from tests.web.scripted import ScriptedBackend

__all__ = ["start_chat"]


@pytest.fixture(scope="session")
def roomy_server(make_tiny_model):
    """The tiny model takes a token for each byte, so a list of tools needs a long context."""
    with Server("backend", "-m", make_tiny_model(context_length=16384), "-c", 16384) as server:
        yield server


@pytest.fixture
def backend(roomy_server):
    with closing(ScriptedBackend(roomy_server.url)) as scripted:
        yield scripted


@pytest.fixture
def stand_in(tmp_path):
    return StandIn(tmp_path)


@pytest.fixture
def server(start_chat, stand_in):
    return start_chat(mcp_servers=stand_in.servers())


@pytest.fixture
def chat(server, backend):
    """A chat whose first reply waits for the test."""
    return ToolChat(server.client, backend)
