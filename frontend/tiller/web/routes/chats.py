"""The list of chats: search, rename, pin, delete and restore."""

from asyncio import to_thread
from typing import Annotated

from fastapi import APIRouter, Query, Response

from tiller.conversation.errors import UserError
from tiller.records.documents import MAX_TITLE
from tiller.store.chats import erase_deleted
from tiller.store.document_search import search_documents
from tiller.store.search import MAX_HITS, search
from tiller.store.trash import MAX_DELETED_DAYS
from tiller.web.layout import CHATS_PER_PAGE, chat_list, page
from tiller.web.rendering import partial
from tiller.web.request_context import CurrentRequest, Form, RequestContext, respond, show_dialog

Offset = Annotated[int, Query(ge=0, lt=2**31)]

router = APIRouter()


def list_update(ctx: RequestContext, current: str) -> str:
    return partial("#chat-list", chat_list(ctx, current), "innerMorph")


def read_title(fields: Form) -> str:
    title = " ".join(fields.get("title", "").split())
    if not 0 < len(title) <= MAX_TITLE:
        raise UserError(f"A title has 1 to {MAX_TITLE} characters.")
    return title


@router.post("/ui/search")
def find(ctx: CurrentRequest, fields: Form, offset: Offset = 0) -> Response:
    """Search chats and documents. It is a POST so that queries stay out of proxy logs."""
    query, end = fields.get("query", ""), offset + MAX_HITS
    if not query.strip():
        return respond(list_update(ctx, fields.get("current", "")))
    found = search(ctx.app.database, ctx.person, query, end + 1)
    more = end if len(found) > end else None
    documents = [] if offset else search_documents(ctx.app.database, ctx.person, query)
    hits = ctx.macros("sidebar.html").hits(found[offset:end], query, offset, more, documents)
    if offset:
        return respond(partial("#more-hits", hits, "outerHTML"))
    return respond(partial("#chat-list", hits, "innerMorph"))


@router.get("/ui/chats")
def more(ctx: CurrentRequest, offset: Offset = 0, current: str = "") -> Response:
    return respond(partial("#more-chats", chat_list(ctx, current, offset=offset), "outerHTML"))


@router.get("/ui/chats/{chat_id}/rename")
def rename_dialog(ctx: CurrentRequest, chat_id: str) -> Response:
    return show_dialog(ctx.macros("chat/dialogs.html").rename(ctx.chats.get(chat_id), MAX_TITLE))


@router.post("/ui/chats/{chat_id}/rename")
async def rename(ctx: CurrentRequest, chat_id: str, fields: Form) -> Response:
    await to_thread(ctx.chats.rename, chat_id, read_title(fields))
    ctx.app.changes.thread_changed(chat_id)
    return respond(*await to_thread(_updates, ctx, chat_id, chat_id), trigger="close-dialog")


@router.post("/ui/chats/{chat_id}/pin")
async def pin(ctx: CurrentRequest, chat_id: str, fields: Form) -> Response:
    await to_thread(ctx.chats.pin, chat_id, fields.get("pinned") == "true")
    ctx.app.changes.thread_changed(chat_id)
    return respond(*await to_thread(_updates, ctx, chat_id, fields.get("current", "")))


@router.post("/ui/chats/{chat_id}/delete")
async def delete(ctx: CurrentRequest, chat_id: str, fields: Form) -> Response:
    await to_thread(ctx.chats.delete, chat_id)
    await ctx.app.replies.stop(chat_id)
    ctx.app.changes.thread_changed(chat_id)
    await ctx.erase_cached(chat_id, evict=True)
    await to_thread(erase_deleted, ctx.app.database)
    current = fields.get("current", "")
    if current == chat_id:
        return respond(redirect=ctx.url(f"/?deleted={chat_id}"))
    undo = partial(".notices", ctx.macros("parts.html").undo("Chat", "chats", chat_id))
    return respond(await to_thread(list_update, ctx, current), undo)


@router.post("/ui/chats/{chat_id}/restore")
async def restore(ctx: CurrentRequest, chat_id: str) -> Response:
    await to_thread(ctx.chats.restore, chat_id)
    return ctx.changed(chat_id, redirect=ctx.url(f"/ui/chats/{chat_id}"))


@router.post("/ui/chats/{chat_id}/erase")
def erase(ctx: CurrentRequest, chat_id: str) -> Response:
    ctx.chats.erase(chat_id)
    return respond(redirect=ctx.url("/ui/deleted"))


@router.get("/ui/deleted")
def deleted(ctx: CurrentRequest, offset: Offset = 0) -> Response:
    chats = ctx.chats.deleted(CHATS_PER_PAGE + 1, offset)
    more = offset + CHATS_PER_PAGE if len(chats) > CHATS_PER_PAGE else None
    documents = [] if offset else ctx.documents.deleted()
    return page(
        ctx,
        "deleted.html",
        documents=documents,
        chats=chats[:CHATS_PER_PAGE],
        more=more,
        days=MAX_DELETED_DAYS,
    )


def _updates(ctx: RequestContext, chat_id: str, current: str) -> list[str]:
    updates = [list_update(ctx, current)]
    if current == chat_id:
        heading = ctx.macros("chat/dialogs.html").heading(ctx.chats.get(chat_id))
        updates.append(partial("#heading", heading, "innerMorph"))
    return updates
