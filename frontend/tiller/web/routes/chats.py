"""The list of chats: search, rename, pin, delete and undo."""

from asyncio import to_thread
from typing import Annotated

from fastapi import APIRouter, Query, Response

from tiller.chats.store import erase_deleted
from tiller.web.errors import Refusal
from tiller.web.layout import chat_list
from tiller.web.rendering import partial
from tiller.web.visit import Form, Visit, Visiting, respond

MAX_TITLE = 200

router = APIRouter()


def list_update(visit: Visit, current: str, query: str = "") -> str:
    return partial("#chat-list", chat_list(visit, current, query), "innerMorph")


@router.post("/ui/search")
def search(visit: Visiting, fields: Form) -> Response:
    """A POST, so that what people look for stays out of every proxy's log."""
    return respond(list_update(visit, fields.get("current", ""), fields.get("query", "")))


@router.get("/ui/chats")
def more(
    visit: Visiting, offset: Annotated[int, Query(ge=0, lt=2**31)] = 0, current: str = ""
) -> Response:
    return respond(partial("#more-chats", chat_list(visit, current, offset=offset), "outerHTML"))


@router.get("/ui/chats/{chat_id}/rename")
def rename_dialog(visit: Visiting, chat_id: str) -> Response:
    dialog = visit.macros("chat/dialogs.html").rename(visit.chats.get(chat_id), MAX_TITLE)
    return respond(partial("#dialog-body", dialog))


@router.post("/ui/chats/{chat_id}/rename")
def rename(visit: Visiting, chat_id: str, fields: Form) -> Response:
    title = " ".join(fields.get("title", "").split())
    if not 0 < len(title) <= MAX_TITLE:
        raise Refusal(f"A title has 1 to {MAX_TITLE} characters.")
    visit.chats.rename(chat_id, title)
    return respond(*_updates(visit, chat_id, chat_id), trigger="close-dialog")


@router.post("/ui/chats/{chat_id}/pin")
def pin(visit: Visiting, chat_id: str, fields: Form) -> Response:
    visit.chats.pin(chat_id, fields.get("pinned") == "true")
    return respond(*_updates(visit, chat_id, fields.get("current", "")))


@router.post("/ui/chats/{chat_id}/delete")
async def delete(visit: Visiting, chat_id: str, fields: Form) -> Response:
    await to_thread(visit.chats.delete, chat_id)
    await visit.site.replies.stop(chat_id)
    await to_thread(erase_deleted, visit.site.database)
    visit.site.changes.thread_changed(chat_id)
    current = fields.get("current", "")
    if current == chat_id:
        return respond(redirect=visit.url(f"/?deleted={chat_id}"))
    undo = partial(".notices", visit.macros("parts.html").undo(chat_id))
    return respond(await to_thread(list_update, visit, current), undo)


@router.post("/ui/chats/{chat_id}/restore")
def restore(visit: Visiting, chat_id: str) -> Response:
    visit.chats.restore(chat_id)
    return respond(redirect=visit.url(f"/ui/chats/{chat_id}"))


def _updates(visit: Visit, chat_id: str, current: str) -> list[str]:
    updates = [list_update(visit, current)]
    if current == chat_id:
        heading = visit.macros("chat/dialogs.html").heading(visit.chats.get(chat_id))
        updates.append(partial("#heading", heading, "innerMorph"))
    return updates
