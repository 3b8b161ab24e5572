import pytest

from tests.tools.support import StandIn, ToolChat
from tests.web.conftest import backend, start_chat

__all__ = ["backend", "start_chat"]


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
