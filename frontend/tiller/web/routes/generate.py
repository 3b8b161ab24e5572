"""Routes that start, continue and stop a single reply."""

from asyncio import to_thread

from fastapi import APIRouter, Response

from tiller.web.request_context import CurrentRequest, Form, respond
from tiller.web.routes.chats import list_update
from tiller.web.routes.pages import chat_page
from tiller.web.routes.tools import remember_switches
from tiller.web.turns import read_message, read_prefill, turn_runner, unsaved_runner

router = APIRouter(prefix="/ui/chats")


@router.post("")
async def start_chat(ctx: CurrentRequest, fields: Form) -> Response:
    question = await read_message(ctx, fields)
    runner = await unsaved_runner(ctx, "", fields, await ctx.props())
    await runner.send(question, read_prefill(fields))
    await to_thread(remember_switches, ctx, fields)
    page = await to_thread(chat_page, ctx, runner.chat_id, runner.props, in_place=True)
    page.headers["HX-Push-Url"] = ctx.url(f"/ui/chats/{runner.chat_id}")
    return page


@router.post("/{chat_id}/messages")
async def send(ctx: CurrentRequest, chat_id: str, fields: Form) -> Response:
    """A reply that is still running is stopped, and keeps its text."""
    question = await read_message(ctx, fields)
    async with turn_runner(ctx, chat_id, fields) as runner:
        await runner.send(question, read_prefill(fields))
    return respond(await to_thread(list_update, ctx, chat_id))


@router.post("/{chat_id}/stop")
async def stop(ctx: CurrentRequest, chat_id: str) -> Response:
    await to_thread(ctx.chats.get, chat_id)
    await ctx.app.replies.stop(chat_id)
    return respond()


@router.post("/{chat_id}/messages/{message_id}/regenerate")
async def regenerate(ctx: CurrentRequest, chat_id: str, message_id: str, fields: Form) -> Response:
    async with turn_runner(ctx, chat_id, fields) as runner:
        await runner.regenerate(message_id)
    return respond()


@router.post("/{chat_id}/messages/{message_id}/wishes/{index}/remove")
async def remove_wish(
    ctx: CurrentRequest, chat_id: str, message_id: str, index: int, fields: Form
) -> Response:
    async with turn_runner(ctx, chat_id, fields) as runner:
        await runner.regenerate_without_wish(message_id, index)
    return respond()


@router.post("/{chat_id}/messages/{message_id}/continue")
async def resume(ctx: CurrentRequest, chat_id: str, message_id: str, fields: Form) -> Response:
    async with turn_runner(ctx, chat_id, fields) as runner:
        await runner.continue_reply(message_id)
    return respond()


@router.post("/{chat_id}/messages/{message_id}/edit-and-go")
async def edit_and_go(ctx: CurrentRequest, chat_id: str, message_id: str, fields: Form) -> Response:
    async with turn_runner(ctx, chat_id, fields) as runner:
        await runner.edit_and_generate(message_id, fields.get("text", ""), read_prefill(fields))
    return respond()


@router.post("/{chat_id}/messages/{message_id}/results")
async def send_tool_results(
    ctx: CurrentRequest, chat_id: str, message_id: str, fields: Form
) -> Response:
    """The results of tools that no MCP server runs, or a new version of any results."""
    async with turn_runner(ctx, chat_id, fields) as runner:
        pinned = "edited" in fields and (await to_thread(runner.tree.get, fields["edited"])).pinned
        await runner.send_tool_results(message_id, fields.getlist("result"), pinned=pinned)
    return respond(trigger="follow-the-end")
