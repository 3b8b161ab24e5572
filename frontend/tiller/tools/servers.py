"""The declared servers, each with one session that all chats share, and who may use which."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from anyio import move_on_after

from tiller.tools.config import ServerConfig
from tiller.tools.definitions import ServerTool, ToolOutput

if TYPE_CHECKING:
    from tiller.tools.session import Session

# How long a reply waits for a server that is starting, and how seldom one restarts a server.
_START_WAIT_SECONDS = 10
_RETRY_SECONDS = 30

_CHANGED = "the tool has changed or is gone since the call was written"


class ToolServer:
    """A server through all its sessions. While it is down, its last tools are still offered."""

    def __init__(self, name: str, config: ServerConfig) -> None:
        self.name = name
        self.config = config
        self._session: Session | None = None
        self._started_at = 0.0
        # The sessions' tasks, of which the earlier ones may still be ending their process.
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def state(self) -> Literal["starting", "ready", "failed"]:
        if self.trouble:
            return "failed"
        return "ready" if self._session and self._session.started.is_set() else "starting"

    @property
    def trouble(self) -> str:
        return self._session.trouble if self._session else ""

    @property
    def tools(self) -> list[ServerTool]:
        return self._session.tools if self._session else []

    @property
    def left_out(self) -> int:
        return self._session.left_out if self._session else 0

    def start(self) -> "Session":
        """The session, which is a new one if the last has ended."""
        # The SDK takes a second to import, which a Tiller without servers need not spend.
        from tiller.tools.session import Session

        if self._session is None or self._session.trouble:
            self._session = Session(self.name, self.config, self.tools)
            self._started_at = time.monotonic()
            self._tasks.add(self._session.task)
            self._session.task.add_done_callback(self._tasks.discard)
        return self._session

    async def wait_for_tools(self) -> None:
        """Waits a while for a server that has never listed its tools."""
        if self.tools or (self.trouble and time.monotonic() - self._started_at < _RETRY_SECONDS):
            return
        with move_on_after(_START_WAIT_SECONDS):
            await self.start().started.wait()

    async def call(self, name: str, digest: str, arguments: dict[str, Any]) -> ToolOutput:
        """Calls the tool that still has this name and digest. A call is never sent twice."""
        was_ready, session = self.state == "ready", self.start()
        await session.refresh()
        if session.trouble and was_ready:
            # The server hangs in an earlier call, or has dropped its session.
            session = self.start()
            await session.started.wait()
        if session.trouble:
            return ToolOutput.not_run(f"the server {self.name} {session.trouble}")
        tool = next((t for t in session.tools if (t.name, t.digest) == (name, digest)), None)
        return await session.call(tool, arguments) if tool else ToolOutput.not_run(_CHANGED)

    async def close(self) -> None:
        if self._session:
            self._session.end("was shut down", quietly=True)
        await asyncio.gather(*self._tasks)


@dataclass(frozen=True)
class Switches:
    """Which tools a chat offers: the names of servers, and `!NAME` for each tool that is off."""

    text: str

    def has_server(self, server: ToolServer) -> bool:
        return server.name in self.text.split()

    def is_on(self, server_name: str, tool_name: str) -> bool:
        words = self.text.split()
        return server_name in words and f"!{tool_name}" not in words


class ToolServers:
    """Use it only on the event loop's thread."""

    def __init__(self, configs: Mapping[str, ServerConfig] | None = None) -> None:
        self._servers = [ToolServer(name, config) for name, config in (configs or {}).items()]

    def start(self) -> None:
        for server in self._servers:
            server.start()

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))

    def of(self, person: str) -> list[ToolServer]:
        return [server for server in self._servers if server.config.allows(person)]
