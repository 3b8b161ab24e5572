"""The flags that declare MCP servers, and the checks of who could reach them."""

import logging
from functools import partial

import click

from tiller.cli.parsing import Flag, Flags, file_text
from tiller.guards import KeyRing
from tiller.tools.config import ConfigError, ServerConfig, read_servers

logger = logging.getLogger(__name__)


def _servers(text: str) -> dict[str, ServerConfig]:
    try:
        return read_servers(text)
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


def _servers_file(path: str) -> dict[str, ServerConfig]:
    return _servers(file_text(path))


_chat = partial(Flag, "Chat", env=True)

MCP_FLAGS = [
    _chat(
        "--mcp-servers-config",
        "A JSON file of `mcpServers`, whose tools the chat can run.",
        type=_servers_file,
        metavar="FILE",
    ),
    _chat("--mcp-servers-json", "The same JSON, given inline.", type=_servers, metavar="JSON"),
    _chat(
        "--allow-unauthenticated-tools",
        "Run MCP servers even when other machines can reach the chat without a key.",
        is_flag=True,
    ),
]


def declared_servers(flags: Flags) -> dict[str, ServerConfig]:
    from_file, inline = flags["mcp_servers_config"] or {}, flags["mcp_servers_json"] or {}
    if twice := from_file.keys() & inline.keys():
        raise click.UsageError(f"The MCP server {min(twice)} is declared twice.")
    return from_file | inline


def mcp_servers(flags: Flags, keys: KeyRing, is_loopback: bool) -> dict[str, ServerConfig]:
    servers = declared_servers(flags)
    if servers and not (is_loopback or keys or flags["allow_unauthenticated_tools"]):
        raise click.UsageError(
            "Anyone who can reach this port could run the MCP servers' tools. Set --api-key, or "
            "on a network that you trust, --allow-unauthenticated-tools."
        )
    for name, config in servers.items():
        if config.users is None and any(keys.names):
            raise click.UsageError(
                f'Say who may use the MCP server {name}: give it "users", a list of the names of '
                'keys, or ["*"] for everyone with a key.'
            )
        if unknown := sorted(set(config.users or ()) - {"*", *keys.names}):
            logger.warning("No key is named %s, of the users of %s.", ", ".join(unknown), name)
    return servers
