"""`tiller serve`: the API and the chat in one process, on one port."""

import secrets

import click
from starlette.types import ASGIApp, Receive, Scope, Send

from tiller.cli.backend import BACKEND_FLAGS, create_backend, run_backend
from tiller.cli.frontend import DATA_DIR_FLAG, create_chat
from tiller.cli.mcp_flags import MCP_FLAGS, declared_servers, mcp_servers
from tiller.cli.model_flags import embeds
from tiller.cli.network import ListenOptions
from tiller.cli.parsing import Command, Flag, Flags
from tiller.cli.router_flags import admins
from tiller.guards.network import without_prefix

_CHAT = "tiller-chat"


def run_serve(flags: Flags) -> None:
    """Serve a language model and a browser chat that you can steer with a negative prompt.

    \b
    tiller [serve]     the API and the chat, with the flags below
    tiller backend     the API alone
    tiller frontend    the chat alone, for a backend elsewhere
    tiller worker      lends this machine's devices to another's --rpc
    tiller convert     safetensors to GGUF
    """
    if not flags["ui"] or embeds(flags):
        if declared_servers(flags):
            raise click.UsageError("MCP servers are for the chat, which this server does not have.")
        return run_backend(flags)
    listen = ListenOptions(flags)
    servers = mcp_servers(flags, listen.keys, listen.is_loopback)
    # The chat is an ordinary client of the API, so it needs a key when everyone else does.
    chat_key = secrets.token_urlsafe() if listen.keys else None
    api_keys = listen.keys.with_key(chat_key, _CHAT) if chat_key else listen.keys
    # The chat knows who has signed in, and holds them to --models-admin itself.
    backend = create_backend(flags, listen, api_keys, [*admins(flags), _CHAT])
    chat = create_chat(flags, listen, servers, listen.origin + listen.prefix, chat_key)
    backend.run(_side_by_side(chat, backend, listen.prefix), "Tiller")


def _side_by_side(chat: ASGIApp, api: ASGIApp, prefix: str) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # Only the chat has work to do at start-up and shutdown.
        is_chat = scope["type"] == "lifespan" or _is_for_chat(scope, prefix)
        await (chat if is_chat else api)(scope, receive, send)

    return app


def _is_for_chat(scope: Scope, prefix: str) -> bool:
    path = without_prefix(scope["path"], prefix)
    # Ollama's clients look for their server with HEAD /.
    return (path == "/" and scope["method"] != "HEAD") or path.startswith(("/static/", "/ui/"))


_UI_FLAG = Flag(
    "Chat",
    "ui --ui/--no-ui --webui/--no-webui",
    "Serve the chat. Without it, this is `tiller backend`.",
    default=True,
    env=True,
)

command = Command(run_serve, [DATA_DIR_FLAG, _UI_FLAG, *MCP_FLAGS, *BACKEND_FLAGS])
