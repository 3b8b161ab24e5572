"""The `mcpServers` JSON that llama-server, Cursor and Claude Desktop share."""

import logging
import os
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, ValidationError, model_validator

from tiller.guards import JsonError, parse_json

MAX_CALL_SECONDS = 3600

logger = logging.getLogger(__name__)


class ConfigError(ValueError):
    """A declaration that cannot be used. The message quotes no value, which may be a secret."""


def _expanded(text: str) -> str:
    """Fills in `${env:NAME}`, as Cursor does."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    return re.sub(r"\$\{env:(\w+)\}", value, text)


_Text = Annotated[str, AfterValidator(_expanded)]


class ServerConfig(BaseModel, extra="allow", coerce_numbers_to_str=True):
    type: Literal["stdio", "http", "streamable-http", "streamableHttp"] | None = None
    command: _Text = ""
    args: list[_Text] = []
    env: dict[str, _Text] = {}
    cwd: _Text | None = None
    url: _Text = ""
    headers: dict[str, _Text] = {}
    timeout_ms: int = Field(default=30_000, gt=0, le=1000 * MAX_CALL_SECONDS)
    # The names of the API keys whose owners may use the server. "*" is everyone.
    users: list[str] | None = None

    @property
    def timeout(self) -> float:
        return self.timeout_ms / 1000

    def allows(self, person: str) -> bool:
        return not person if self.users is None else person in self.users or "*" in self.users

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('give either "command" or "url"')
        address = urlsplit(self.url)
        if self.url and not (address.scheme in ("http", "https") and address.hostname):
            raise ValueError('"url" must be an address such as http://127.0.0.1:3001/mcp')
        foreign = {"args", "env", "cwd"} if self.url else {"headers"}
        if misplaced := [name for name in sorted(foreign) if getattr(self, name)]:
            raise ValueError(f'"{misplaced[0]}" does not go with this kind of server')
        if not all(re.fullmatch(r"[ -~]*", each) for pair in self.headers.items() for each in pair):
            raise ValueError("a header must be one line of ASCII")
        return self


def read_servers(text: str) -> dict[str, ServerConfig]:
    """The servers that are not `disabled`, by a name that can lead the names of their tools."""
    try:
        document = parse_json(text)
    except JsonError as error:
        raise ConfigError(str(error)) from None
    entries = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise ConfigError('It has no object "mcpServers".')
    servers: dict[str, ServerConfig] = {}
    for title, entry in entries.items():
        if isinstance(entry, dict) and entry.pop("disabled", False) is True:
            continue
        name = re.sub(r"[^A-Za-z0-9-]+", "_", title).strip("_")[:40]
        if not name or name in servers:
            raise ConfigError(f'The server "{title}" needs a name of its own in A-Z and 0-9.')
        servers[name] = _read_server(title, entry)
    return servers


def _read_server(title: str, entry: Any) -> ServerConfig:
    try:
        config = ServerConfig.model_validate(entry)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f", {part}" for part in fault["loc"])
        cause = fault["msg"].removeprefix("Value error, ")
        raise ConfigError(f'The server "{title}"{place}: {cause}.') from None
    if unknown := ", ".join(config.model_extra or ()):
        logger.warning("These keys of the MCP server %s have no effect: %s.", title, unknown)
    return config
