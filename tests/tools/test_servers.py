"""Servers that are slow, crash, flood or go away, and the processes that they run in."""

import json
import signal
from contextlib import closing, suppress

import psutil
import pytest
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import Response

from tests.support.asgi import Served
from tests.support.servers import free_port, wait_until
from tests.tools.support import ToolChat
from tests.web.scripted import ChatClient
from tiller.tools import transports
from tiller.tools.config import read_servers


def declared(**entry):
    return read_servers(json.dumps({"mcpServers": {"s": entry}}))


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("s_crash", {}, "ended with status 3"),
        ("s_flood", {"with": "x"}, "sent more than 16 MiB"),
        ("s_flood", {"with": "y\n"}, "sent more than 10,000 messages"),
    ],
)
def test_a_broken_server_is_named_and_starts_again(chat, tool, arguments, cause):
    assert chat.run(tool, arguments).startswith(f"The outcome is unknown: the server s {cause}.")
    assert "outcome unknown" in chat.page
    assert f"It {cause}." in chat.client.get("/ui/tool-servers").text
    chat.send()
    assert chat.run("s_echo", {}) == "echoed"


def test_a_server_that_hangs_in_one_chat_is_replaced_for_another(start_chat, stand_in, backend):
    server = start_chat(mcp_servers=stand_in.servers(timeout_ms=1000))
    assert "did not answer within 1 s" in ToolChat(server.client, backend).run("s_hang", {})
    assert ToolChat(server.client, backend).run("s_echo", {}) == "echoed"
    assert [name for name, _ in stand_in.calls] == ["hang", "echo"]


def test_a_slow_call_holds_up_no_other_chat(chat, server, backend):
    chat.waits_with(("s_wait", {}))
    chat.answer().raise_for_status()
    assert ToolChat(server.client, backend).run("s_echo", {}) == "echoed"
    assert "Running <code>s_wait" in chat.page


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (lambda: {"command": "/no/such/secret"}, "cannot be started (No such file or directory)"),
        (lambda: {"command": "false"}, "ended with status 1"),
        (lambda: {"url": f"http://127.0.0.1:{free_port()}/secret"}, "cannot be reached"),
    ],
)
def test_a_server_that_does_not_start_leaves_the_chat_working(start_chat, backend, entry, cause):
    client = start_chat(mcp_servers=declared(**entry())).client
    chat = ToolChat(client, backend)
    backend.next().say("Hello.").finish()
    assert chat.idle()[-1]["content"] == "Hello."
    assert f"not offered the tools of s, which {cause}." in chat.page
    assert "secret" not in chat.page + client.get("/ui/tool-servers").text


def test_a_child_has_only_its_declared_environment(start_chat, stand_in, backend, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "not for children")
    monkeypatch.setenv("LENT", "lent")
    server = start_chat(mcp_servers=stand_in.servers(env={"PORT": 1, "KEY": "${env:LENT}"}))
    environment = json.loads(ToolChat(server.client, backend).run("s_environment", {}))
    assert environment.keys() - {"PATH", "HOME"} == {"PORT", "KEY"}
    assert (environment["PORT"], environment["KEY"]) == ("1", "lent")


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("how", "cause"),
    [(signal.SIGKILL, "Tiller ended before"), (signal.SIGTERM, "the call was stopped")],
)
def test_stubborn_children_end_with_tiller_and_the_call_is_unknown(
    start_tiller, backend, stand_in, how, cause
):
    server = start_tiller(
        "frontend", "--backend", backend.url, "--mcp-servers-json", stand_in.declaration()
    )
    with ChatClient(server.url) as client:
        chat = ToolChat(client, backend)
        children = [psutil.Process(pid) for pid in json.loads(chat.run("s_spawn", {}))]
        chat.send()
        chat.waits_with(("s_hang", {}))
        chat.answer("always").raise_for_status()
        wait_until(lambda: len(stand_in.calls) == 2, "the call has arrived")
        assert all(map(is_alive, children))
        server.stop(how)
        wait_until(lambda: not any(map(is_alive, children)), "the children have ended", 20)
        server.start()
        assert f"The outcome is unknown: {cause}" in chat.page and "Run once" not in chat.page
        assert len(stand_in.calls) == 2


def sdk_app(**options):
    server = MCPServer("harbour")

    @server.tool()
    def berth(ship: str, ctx: Context) -> str:
        return f"{ship} for {ctx.request_context.request.headers['authorization']}"

    @server.tool()
    def flood() -> str:
        return "x" * 100_000

    return server.streamable_http_app(**options)


@pytest.mark.parametrize("json_response", [False, True])
def test_the_sdks_server_over_http(start_chat, backend, monkeypatch, json_response):
    monkeypatch.setattr(transports, "MAX_SERVER_BYTES", 50_000)
    with closing(Served(sdk_app(json_response=json_response))) as served:
        servers = declared(url=f"{served.url}/mcp", headers={"Authorization": "Bearer k"})
        chat = ToolChat(start_chat(mcp_servers=servers).client, backend)
        assert chat.run("s_berth", {"ship": "Tern"}) == "Tern for Bearer k"
        chat.send()
        assert chat.run("s_berth", {}).startswith("Error: ")
        chat.send()
        assert "the server s sent more than" in chat.run("s_flood", {})
    chat.send()
    assert chat.run("s_berth", {}) == "The call was not run: the server s cannot be reached."
    with closing(Served(sdk_app(), served.port)):
        chat.send()
        assert chat.run("s_berth", {"ship": "Gull"}) == "Gull for Bearer k"


def test_a_gateways_timeout_leaves_the_outcome_unknown(start_chat, backend):
    app = sdk_app()

    async def gateway(scope, receive, send):
        is_call = (b"mcp-method", b"tools/call") in scope.get("headers", ())
        await (Response(status_code=504) if is_call else app)(scope, receive, send)

    with closing(Served(gateway)) as served:
        client = start_chat(mcp_servers=declared(url=f"{served.url}/mcp")).client
        text = ToolChat(client, backend).run("s_berth", {"ship": "Tern"})
    assert text.startswith("The outcome is unknown: the server s answered with status 504.")
