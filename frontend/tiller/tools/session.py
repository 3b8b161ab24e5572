"""One session with a server, from its start until it fails or is closed."""

import asyncio
import logging
import math
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from tiller.guards.limits import KIB, MAX_TOOLS
from tiller.tools.config import ServerConfig
from tiller.tools.definitions import ServerTool, ToolOutput
from tiller.tools.results import output_of
from tiller.tools.transports import http_transport, stdio_transport

# `npx` and `uvx` may first download the server.
MAX_START_SECONDS = 120
MAX_DEFINITION_BYTES = 32 * KIB
# Listing the tools finds changes that a server does not announce, and a server that is gone.
_POLL_SECONDS = 60
_RELIST_SECONDS = 1

logger = logging.getLogger(__name__)


class Session:
    """Starts at once, in a task of its own. `tools` holds until the server has listed its own."""

    def __init__(self, name: str, config: ServerConfig, tools: list[ServerTool]) -> None:
        self.name = name
        self.tools = tools
        # How many tools are too large to offer, or have the name of another.
        self.left_out = 0
        # Why the session has ended. It completes a sentence: "The server ...".
        self.trouble = ""
        # Set once the session is ready, or has ended.
        self.started = asyncio.Event()
        self._config = config
        self._client: Client
        self._stale = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + MAX_START_SECONDS)
        self.task = asyncio.create_task(self._run())

    def end(self, trouble: str, *, quietly: bool = False) -> None:
        if not (self.trouble or quietly):
            logger.warning("The MCP server %s %s.", self.name, trouble)
        self.trouble = self.trouble or trouble
        self.started.set()
        self._scope.cancel()

    async def refresh(self) -> None:
        """Lists the tools again. A server that cannot do that is ended."""
        await self.started.wait()
        if not self.trouble:
            await self._list_tools()

    async def call(self, tool: ServerTool, arguments: dict[str, Any]) -> ToolOutput:
        """The SDK tells the server when the call is cancelled, or runs out of time."""
        try:
            with anyio.fail_after(self._config.timeout):
                result = await self._client.call_tool(tool.own_name, arguments)
        except TimeoutError:
            return ToolOutput.unknown(f"the server {self.name} {self._too_slow}")
        except Exception as error:
            if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
                return ToolOutput("error", f"Error: {error.message}")
            return ToolOutput.unknown(f"the server {self.name} {self.trouble or _describe(error)}")
        # A call may add tools, which the next reply should be offered.
        with anyio.move_on_after(_RELIST_SECONDS):
            await self.refresh()
        return output_of(result)

    @property
    def _too_slow(self) -> str:
        return f"did not answer within {self._config.timeout:g} s"

    async def _run(self) -> None:
        transport = http_transport if self._config.url else stdio_transport
        # With no callbacks, a server can ask for neither the model, the person nor their folders.
        self._client = Client(
            transport(self._config, self.end),
            client_info=types.Implementation(name="tiller", version=version("tiller")),
            message_handler=self._on_message,
            # The check would run a server's regular expressions on the event loop.
            validate_tool_results=False,
            cache=None,
        )
        try:
            with self._scope:
                async with self._client:
                    self._scope.deadline = math.inf
                    await self._keep_listing()
        except Exception as error:
            self.end(_describe(error))
        self.end(f"did not start within {MAX_START_SECONDS} s")

    async def _keep_listing(self) -> None:
        while True:
            self._stale.clear()
            await self._list_tools()
            self.started.set()
            await anyio.sleep(_RELIST_SECONDS)
            with anyio.move_on_after(_POLL_SECONDS):
                await self._stale.wait()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()

    async def _list_tools(self) -> None:
        try:
            with anyio.fail_after(self._config.timeout):
                listed = await self._all_pages() if self._client.server_capabilities.tools else []
        except Exception as error:
            return self.end(self._too_slow if isinstance(error, TimeoutError) else _describe(error))
        usable: dict[str, ServerTool] = {}
        for each in listed[:MAX_TOOLS]:
            tool = ServerTool(self.name, each.name, each.description or "", each.input_schema)
            if len(tool.text.encode()) <= MAX_DEFINITION_BYTES:
                usable.setdefault(tool.name, tool)
        self.tools, self.left_out = list(usable.values()), len(listed) - len(usable)

    async def _all_pages(self) -> list[types.Tool]:
        page = await self._client.list_tools()
        listed = page.tools
        while page.next_cursor and page.tools and len(listed) <= MAX_TOOLS:
            page = await self._client.list_tools(cursor=page.next_cursor)
            listed = listed + page.tools
        return listed


def _describe(error: BaseException) -> str:
    """Never quotes the command or the address, which may hold a secret."""
    match error:
        case BaseExceptionGroup():
            return _describe(error.exceptions[0])
        case httpx2.ConnectError() | httpx2.ConnectTimeout():
            return "cannot be reached"
        case httpx2.HTTPError() | ConnectionClosedError() | SessionNotFoundError():
            return "closed the connection"
        case MCPError():
            return f"answered “{error.message[:200]}”"
        case OSError():
            return f"cannot be started ({error.strerror})"
    return f"gave an answer that cannot be read ({type(error).__name__})"
