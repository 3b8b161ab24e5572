"""The tools that a reply may call: those typed into the chat, and those of its MCP servers."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tiller.conversation.details import ToolOrigin
from tiller.conversation.errors import UserError
from tiller.conversation.tool_calls.typed import read_tools
from tiller.guards.limits import MAX_TOOLS
from tiller.records.chat import Memory
from tiller.tools.definitions import ServerTool
from tiller.tools.servers import Switches, ToolServer


@dataclass(frozen=True)
class OfferedTools:
    # OpenAI's `tools`.
    definitions: list[dict[str, Any]]
    # The tools that Tiller can run, by name.
    origins: dict[str, ToolOrigin]
    # Names the servers that are switched on, but whose tools are not known.
    notice: str


async def offered_tools(memory: Memory, allowed: Sequence[ToolServer]) -> OfferedTools:
    """Of two tools with one name, a typed one wins, and then that of the first server."""
    typed, switches = read_tools(memory.tools), Switches(memory.server_tools)
    servers = list(filter(switches.has_server, allowed))
    await asyncio.gather(*(server.wait_for_tools() for server in servers))
    taken = {each["function"]["name"] for each in typed}
    runnable: dict[str, ServerTool] = {}
    for tool in (tool for server in servers for tool in server.tools):
        if switches.is_on(tool.server, tool.name) and tool.name not in taken:
            runnable.setdefault(tool.name, tool)
    if len(typed) + len(runnable) > MAX_TOOLS:
        raise UserError(f"Tools: there can be at most {MAX_TOOLS}. Switch some off.")
    notice = " ".join(
        f"The model was not offered the tools of {each.name}, which "
        f"{each.trouble or 'is still starting'}."
        for each in servers
        if not each.tools and each.state != "ready"
    )
    origins = {name: ToolOrigin(server=t.server, digest=t.digest) for name, t in runnable.items()}
    return OfferedTools([*typed, *(each.definition for each in runnable.values())], origins, notice)
