"""Importing and exporting chats."""

import re
from asyncio import to_thread
from collections.abc import Iterable
from typing import Literal
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.datastructures import UploadFile

from tiller.chats.archive import load_chat, load_chats, store_chats
from tiller.chats.exchange import MAX_IMPORT_BYTES, read_uploads, to_json, to_markdown
from tiller.chats.records import Chat
from tiller.web import layout
from tiller.web.access import IMPORT_PATH
from tiller.web.errors import Refusal
from tiller.web.rendering import partial
from tiller.web.routes.chats import list_update
from tiller.web.visit import Visiting, respond

MAX_FILES = 1000

Format = Literal["json", "md"]

router = APIRouter()


@router.get(IMPORT_PATH)
def page(visit: Visiting) -> Response:
    return HTMLResponse(layout.page(visit, "transfer.html", max_bytes=MAX_IMPORT_BYTES))


@router.post(IMPORT_PATH)
async def import_chats(visit: Visiting) -> Response:
    files = await uploaded(visit.request, MAX_FILES)

    def store() -> Response:
        # Every file is read before the database is locked for writing.
        chats = read_uploads(files)
        counts = store_chats(visit.site.database, visit.person, chats)
        outcome = visit.macros("parts.html").imported(counts)
        return respond(partial("#imported", outcome), list_update(visit, ""))

    return await to_thread(store)


@router.get("/ui/export.{format}")
def export_all(visit: Visiting, format: Format) -> Response:
    return _export(load_chats(visit.site.database, visit.person), "tiller-chats", format)


@router.get("/ui/chats/{chat_id}/export.{format}")
def export_one(visit: Visiting, chat_id: str, format: Format) -> Response:
    chat = load_chat(visit.site.database, visit.person, chat_id)
    return _export([chat], re.sub(r"\W+", "-", chat.title[:60]).strip("-") or "chat", format)


def _export(chats: Iterable[Chat], name: str, format: Format) -> Response:
    return download(to_json(chats) if format == "json" else to_markdown(chats), name, format)


def download(text: str, name: str, format: Format) -> Response:
    media_type = "application/json" if format == "json" else "text/markdown"
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}.{format}"
    return Response(text, headers={"Content-Disposition": disposition}, media_type=media_type)


async def uploaded(request: Request, max_files: int) -> list[tuple[str, bytes]]:
    """The name and the bytes of each file in the form's field "file"."""
    try:
        async with request.form(max_files=max_files) as form:
            parts = [part for part in form.getlist("file") if isinstance(part, UploadFile)]
            files = [(part.filename, await part.read()) for part in parts if part.filename]
    except OSError as error:
        raise Refusal(f"The upload could not be stored: {error.strerror}.", 503) from None
    if not files:
        raise Refusal("Choose a file first.")
    return files
