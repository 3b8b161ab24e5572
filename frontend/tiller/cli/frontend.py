"""`tiller frontend`, and the chat half of `tiller serve`."""

import re
from pathlib import Path

import click
import httpx
import platformdirs
from filelock import FileLock, Timeout
from starlette.types import ASGIApp

from tiller.cli.mcp_flags import MCP_FLAGS, mcp_servers
from tiller.cli.network import SERVER_FLAGS, ListenOptions
from tiller.cli.parsing import Command, Flag, Flags, as_cli_error, user_path
from tiller.cli.router_flags import ADMIN_FLAG, admins
from tiller.cli.server import Server
from tiller.store.database import StorageError
from tiller.tools.config import ServerConfig
from tiller.web import create_app

DATA_DIR_FLAG = Flag(
    "Chat",
    "--data-dir",
    "Where the chats are stored.",
    default=platformdirs.user_data_path("tiller", appauthor=False),
    type=user_path,
    metavar="FOLDER",
    envvar="TILLER_DATA_DIR",
)


def create_chat(
    flags: Flags,
    listen: ListenOptions,
    servers: dict[str, ServerConfig],
    backend_url: str,
    backend_key: str | None,
) -> ASGIApp:
    folder = flags["data_dir"]
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _lock_folder(folder)
        with as_cli_error(StorageError):
            return create_app(
                backend_url=backend_url,
                backend_key=backend_key,
                data_dir=folder,
                keys=listen.keys,
                prefix=listen.prefix,
                model_admins=admins(flags),
                mcp_servers=servers,
            )
    except OSError as error:
        raise click.ClickException(f"Cannot keep chats in {folder}: {error.strerror}.") from error


def _lock_folder(folder: Path) -> None:
    """Lock the data folder until the command ends. The system releases the lock after a crash.

    A second server would take the first one's running replies for interrupted ones.
    """
    try:
        click.get_current_context().with_resource(FileLock(folder / "tiller.lock", blocking=False))
    except Timeout:
        raise click.ClickException(
            f"Another Tiller is using the data folder {folder}. "
            "Stop that one, or choose another --data-dir."
        ) from None


def run_frontend(flags: Flags) -> None:
    """Serve the chat alone, as a client of a backend elsewhere. It loads no model."""
    listen = ListenOptions(flags)
    servers = mcp_servers(flags, listen.keys, listen.is_loopback)
    chat = create_chat(flags, listen, servers, flags["backend"], flags["backend_key"])
    server = Server(chat, listen)
    server.announce("Tiller's chat")
    server.run_until_stopped()


def _backend_url(text: str) -> str:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise click.BadParameter("write an address such as http://127.0.0.1:8081.")
    return text.rstrip("/")


def _key(text: str) -> str:
    if not re.fullmatch(r"[!-~]*", text.strip()):
        raise click.BadParameter("a key is ASCII without spaces.")
    return text.strip()


command = Command(
    run_frontend,
    [
        Flag(
            "Chat",
            "--backend",
            "The address of `tiller backend`, or of a balancer before several.",
            required=True,
            type=_backend_url,
            metavar="URL",
            envvar="TILLER_BACKEND",
        ),
        Flag(
            "Chat",
            "--backend-key",
            "A key that the backend accepts.",
            type=_key,
            metavar="KEY",
            envvar="TILLER_BACKEND_KEY",
        ),
        DATA_DIR_FLAG,
        *MCP_FLAGS,
        ADMIN_FLAG,
        *SERVER_FLAGS,
    ],
)
