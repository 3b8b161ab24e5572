"""MCP servers in the panel, and approving their calls."""

from asyncio import to_thread
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Response

from tiller.conversation.errors import UserError
from tiller.conversation.tool_calls.approvals import answer_calls, waiting_reply
from tiller.records.library import ChosenTools, ToolPermission
from tiller.store.database import NotFound, StorageError
from tiller.tools.servers import ToolServer
from tiller.web.rendering import partial
from tiller.web.request_context import CurrentRequest, Form, RequestContext, respond
from tiller.web.steering import FormFields
from tiller.web.turns import turn_runner

router = APIRouter(prefix="/ui")


def first_switches(ctx: RequestContext) -> str:
    """A new chat offers what the person's last one began with, and the first offers every tool."""
    if not (servers := ctx.app.tools.of(ctx.person)):
        return ""
    chosen = ctx.library.all(ChosenTools)
    return chosen[0].server_tools if chosen else " ".join(each.name for each in servers)


def remember_switches(ctx: RequestContext, fields: FormFields) -> None:
    # The chat has begun, and must open even on a full disk.
    with suppress(StorageError):
        if (switches := fields.get("server_tools")) not in (None, first_switches(ctx)):
            ctx.library.save(ChosenTools(server_tools=switches or ""))


@router.get("/tool-servers")
async def servers(ctx: CurrentRequest, in_view: bool = True) -> Response:
    """Tokens are counted only for a list that is `in_view`, since that may load the model."""
    allowed = ctx.app.tools.of(ctx.person)
    always = {each.name for each in await to_thread(ctx.library.all, ToolPermission)}
    props = ctx.cached_props
    n_ctx = props.default_generation_settings["n_ctx"] if props else 0
    html = ctx.macros("chat/tool_servers.html").listing(
        allowed, await _tokens(ctx, allowed) if in_view else {}, n_ctx, always
    )
    return respond(partial("#tool-servers", html, "innerMorph"))


async def _tokens(ctx: RequestContext, allowed: list[ToolServer]) -> dict[str, int]:
    """By digest, the tokens of each definition. Empty while the backend is away."""
    counts: dict[str, int] = {}
    with suppress(UserError):
        for tool in (tool for each in allowed for tool in each.tools) if ctx.cached_props else ():
            counts[tool.digest] = await ctx.app.backend.count_tokens(
                tool.text, ctx.active_model, ctx.caller("")
            )
    return counts


@router.post("/tool-servers/{name}/start")
async def start(ctx: CurrentRequest, name: str) -> Response:
    server = next((each for each in ctx.app.tools.of(ctx.person) if each.name == name), None)
    if server is None:
        raise NotFound("There is no such MCP server.")
    server.start()
    return await servers(ctx)


@router.post("/tool-permissions/{digest}/delete")
async def ask_again(ctx: CurrentRequest, digest: str) -> Response:
    await to_thread(ctx.library.delete, ToolPermission, digest)
    return await servers(ctx)


@router.post("/chats/{chat_id}/messages/{message_id}/calls")
async def approve(
    ctx: CurrentRequest,
    chat_id: str,
    message_id: str,
    fields: Form,
    answer: Literal["once", "always", "denied"] = "denied",
) -> Response:
    """`call` has the indices of the calls that get the answer. The others are denied."""
    # Before the chat is held, or a second press would stop the calls that the first has started.
    reply = await to_thread(waiting_reply, ctx.tree(chat_id), message_id)
    chosen = {n for n in range(len(reply.open_calls)) if str(n) in fields.getlist("call")}
    async with turn_runner(ctx, chat_id, fields) as runner:
        await answer_calls(
            runner, message_id, answer, chosen, fields.get("reason", ""), fields.getlist("result")
        )
    return respond(trigger="follow-the-end, tools-changed")
