"""The chat page, and the stream that keeps it up to date."""

import hashlib
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from tiller.formats.attachments import MAX_FILE_BYTES
from tiller.protocol.props import Props
from tiller.records.chat import Memory, Steering
from tiller.records.library import built_in_presets
from tiller.web import layout
from tiller.web.autosave import SavedForm
from tiller.web.character_form import character_of
from tiller.web.live_updates import LiveUpdater, updates
from tiller.web.rendering import partial
from tiller.web.request_context import (
    CurrentRequest,
    EventStream,
    LatestProps,
    RequestContext,
    app_state,
    respond,
)
from tiller.web.routes.bans import MAX_SELECTION
from tiller.web.routes.tools import first_switches
from tiller.web.thread import ThreadView
from tiller.web.turns import MAX_MESSAGE_FILES

TINT_COOKIE = "tiller_tint"

Depth = Annotated[int | None, Query(ge=0, lt=2**31)]
Rows = Annotated[int, Query(ge=0, lt=2**31)]

_LIMITS: dict[str, Any] = {
    "max_file_bytes": MAX_FILE_BYTES,
    "max_files": MAX_MESSAGE_FILES,
    "max_selection": MAX_SELECTION,
}

router = APIRouter()


@router.get("/ui/health")
def health(request: Request) -> Response:
    with app_state(request).database.reading() as db:
        db.execute("SELECT 1 FROM chats LIMIT 1")
    return PlainTextResponse("ok")


@router.get("/")
def new_chat(ctx: CurrentRequest, latest: LatestProps, deleted: str = "") -> Response:
    props, trouble = latest
    return layout.page(
        ctx,
        "chat/page.html",
        chat=None,
        character=None,
        deleted=deleted,
        revision=None,
        memory=Memory(server_tools=first_switches(ctx)),
        presets=built_in_presets(),
        panel=layout.Panel(ctx, Steering(), props),
        trouble=trouble,
        **_LIMITS,
    )


@router.get("/ui/chat-list")
def chat_list(ctx: CurrentRequest, current: str = "", shown: Rows = 0, seen: str = "") -> Response:
    """The sidebar's list, as far as the page shows it, unless its digest is the one `seen`."""
    html = layout.chat_list(ctx, current, count=max(shown, layout.CHATS_PER_PAGE))
    digest = hashlib.sha256(html.encode()).hexdigest()[:16]
    if digest == seen:
        return Response(status_code=204)
    update = partial("#chat-list", html, "innerMorph")
    return HTMLResponse(update, headers={"X-Tiller-Digest": digest})


@router.get("/ui/chats/{chat_id}")
def open_chat(
    ctx: CurrentRequest, latest: LatestProps, chat_id: str, start: Depth = None
) -> Response:
    props, trouble = latest
    return chat_page(ctx, chat_id, props, trouble, start)


def chat_page(
    ctx: RequestContext,
    chat_id: str,
    props: Props | None,
    trouble: str = "",
    start: int | None = None,
    in_place: bool = False,
) -> Response:
    """A chat's page: a document, or with `in_place` an update for the page that is open."""
    chat = ctx.chats.get(chat_id)
    character = character_of(ctx, chat_id)
    thread, seen = _thread(ctx, chat_id, start, TINT_COOKIE in ctx.request.cookies)
    return layout.page(
        ctx,
        "chat/page.html",
        chat_id,
        chat=chat,
        thread=thread,
        seen=seen,
        memory=chat.memory,
        character=character,
        revision=SavedForm.of_chat(chat, character).revision,
        panel=layout.Panel(ctx, chat.steering, props),
        trouble=trouble,
        in_place=in_place,
        **_LIMITS,
    )


@router.get("/ui/chats/{chat_id}/thread")
def other_view(
    ctx: CurrentRequest, chat_id: str, start: Depth = None, tint: bool = False
) -> Response:
    """Re-render the thread from an earlier turn, or with token colouring switched."""
    thread, seen = _thread(ctx, chat_id, start, tint)
    conversation = ctx.macros("chat/thread.html").conversation(thread, seen)
    response = respond(partial("#conversation", conversation, "innerMorph"))
    if tint:
        response.set_cookie(TINT_COOKIE, "on", path=ctx.url("/"), httponly=True)
    else:
        response.delete_cookie(TINT_COOKIE, path=ctx.url("/"))
    return response


@router.get("/ui/chats/{chat_id}/events")
async def events(
    ctx: CurrentRequest, chat_id: str, start: Depth = None, tint: bool = False, seen: str = ""
) -> Response:
    site = ctx.app
    watcher = LiveUpdater(site.threads, site.renderer, ctx.tree(chat_id), start, tint)
    return EventStream(ctx, updates(ctx, watcher, chat_id, seen))


def _thread(
    ctx: RequestContext, chat_id: str, start: int | None, tint: bool
) -> tuple[ThreadView, str]:
    """The thread's view, and the revision that it shows: "" while a reply is streaming."""
    revision = ctx.app.changes.revision
    thread = ctx.app.threads.view(ctx.tree(chat_id), start, tint)
    return thread, "" if thread.running else revision
