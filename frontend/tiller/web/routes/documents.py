"""The Notebook's documents: list, open, save, rename, download and delete."""

import secrets
from asyncio import to_thread
from pathlib import PurePath
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, ValidationError

from tiller.conversation.errors import UserError, validation_message
from tiller.conversation.notebook.writer import MAX_INSTRUCTION
from tiller.formats.attachments import MAX_FILE_BYTES, Unreadable, read_file
from tiller.formats.manuscripts import to_docx, to_markdown
from tiller.records.documents import MAX_DOCUMENT_CHARACTERS, MAX_TITLE, Document, Edit
from tiller.store.documents import erase_deleted_documents
from tiller.web import layout
from tiller.web.access import EDITS_PATH, OPEN_FILE_PATH, allow_styles
from tiller.web.autosave import SavedForm, save_document_steering
from tiller.web.rendering import partial
from tiller.web.request_context import CurrentRequest, Form, LatestProps, respond, show_dialog
from tiller.web.routes.bans import MAX_SELECTION
from tiller.web.routes.chats import list_update, read_title
from tiller.web.transfers import download, file_stem, read_uploads

MAX_EDITS_PER_SAVE = 200

DOCUMENT = "/ui/notebook/{document_id}"

router = APIRouter()


class SaveBody(BaseModel):
    """A page's text is the revision `base`, of `length`, with `edits` applied in turn."""

    document: str
    base: str = ""
    length: Annotated[int, Field(ge=0, lt=2**31)] = 0
    edits: list[Edit] = Field(default=[], max_length=MAX_EDITS_PER_SAVE, fail_fast=True)
    # A page that opens asks for the whole text as well, and saves nothing yet.
    opening: bool = False


@router.get("/ui/notebook")
def documents(ctx: CurrentRequest, deleted: str = "") -> Response:
    listed = ctx.documents.recent()
    return layout.page(
        ctx, "notebook/list.html", documents=listed, deleted=deleted, max_bytes=MAX_FILE_BYTES
    )


@router.post("/ui/notebook")
def create(ctx: CurrentRequest) -> Response:
    return respond(redirect=ctx.url(f"/ui/notebook/{ctx.documents.create(Document())}"))


@router.post(OPEN_FILE_PATH)
async def open_file(ctx: CurrentRequest) -> Response:
    """A new document with the text that the same file would have as an attachment."""
    [(name, data)] = await read_uploads(ctx.request, max_files=1)
    # One upload at a time per user, so that nobody's uploads take every core.
    async with ctx.app.replies.lock(f"files of {ctx.person}"):
        try:
            file = await read_file(data, name)
        except Unreadable as error:
            raise UserError(f"“{name[-MAX_TITLE:]}” {error}") from None
    if file.kind == "picture":
        raise UserError(f"“{name[-MAX_TITLE:]}” is a picture. The Notebook opens text.")
    text = "\n\n".join(file.pages) or data.decode("utf-8-sig")
    title = " ".join(PurePath(name).stem.split())[:MAX_TITLE]
    document_id = await run_in_threadpool(ctx.documents.create, Document(title=title, text=text))
    return respond(redirect=ctx.url(f"/ui/notebook/{document_id}"))


@router.get(DOCUMENT)
def page(ctx: CurrentRequest, latest: LatestProps, document_id: str) -> Response:
    props, trouble = latest
    document, nonce = ctx.documents.get(document_id), secrets.token_urlsafe()
    response = layout.page(
        ctx,
        "notebook/page.html",
        document_id,
        document=document,
        project=ctx.projects.of(document_id),
        revision=SavedForm(document.steering).revision,
        panel=layout.Panel(ctx, document.steering, props, raw=True),
        trouble=trouble,
        nonce=nonce,
        max_characters=MAX_DOCUMENT_CHARACTERS,
        max_edits=MAX_EDITS_PER_SAVE,
        max_instruction=MAX_INSTRUCTION,
        max_selection=MAX_SELECTION,
    )
    return allow_styles(response, nonce)


@router.post(EDITS_PATH)
async def save(ctx: CurrentRequest) -> Response:
    """Store a page's edits, or tell it what it has missed. See store/document_edits.py."""
    data = await ctx.request.body()

    def exchange() -> Response:
        try:
            body = SaveBody.model_validate_json(data)
        except ValidationError as error:
            raise UserError(f"The edits cannot be read. {validation_message(error)}") from None
        request = body.document, body.base, body.length, body.edits
        more: dict[str, Any] = {}
        if body.opening:
            state, more["text"] = ctx.documents.open(*request)
        else:
            state = ctx.documents.save(*request)
        return JSONResponse(vars(state) | more | {"title": ctx.documents.get(body.document).title})

    return await run_in_threadpool(exchange)


@router.post(f"{DOCUMENT}/steering")
async def steer(ctx: CurrentRequest, document_id: str, fields: Form) -> Response:
    return (await save_document_steering(ctx, document_id, fields)).response(fields)


@router.get(f"{DOCUMENT}/rename")
def rename_dialog(ctx: CurrentRequest, document_id: str) -> Response:
    document = ctx.documents.get(document_id)
    return show_dialog(ctx.macros("notebook/parts.html").rename(document, MAX_TITLE))


@router.post(f"{DOCUMENT}/rename")
def rename(ctx: CurrentRequest, document_id: str, fields: Form) -> Response:
    ctx.documents.rename(document_id, read_title(fields))
    document, project = ctx.documents.get(document_id), ctx.projects.of(document_id)
    heading = ctx.macros("notebook/parts.html").heading(document, project)
    updates = partial("#heading", heading, "innerMorph"), list_update(ctx, document_id)
    return respond(*updates, trigger="close-dialog")


@router.get(f"{DOCUMENT}/download.{{format}}")
def download_as(
    ctx: CurrentRequest, document_id: str, format: Literal["txt", "md", "docx"]
) -> Response:
    title, text = ctx.documents.get(document_id).title, ctx.documents.load(document_id).text
    content = (
        to_docx(title, text) if format == "docx" else to_markdown(text) if format == "md" else text
    )
    return download(content, file_stem(title[:60]) or "document", format)


@router.post(f"{DOCUMENT}/delete")
async def delete(ctx: CurrentRequest, document_id: str, fields: Form) -> Response:
    await to_thread(ctx.documents.delete, document_id)
    ctx.app.writings.stop(document_id)
    await ctx.erase_cached(document_id, evict=True)
    await to_thread(erase_deleted_documents, ctx.app.database)
    current = fields.get("current", "")
    if current == document_id:
        return respond(redirect=ctx.url(f"/ui/notebook?deleted={document_id}"))
    undo = partial(".notices", ctx.macros("parts.html").undo("Document", "notebook", document_id))
    row = partial(f"#card-{document_id}", "", "delete")
    return respond(await to_thread(list_update, ctx, current), undo, row)


@router.post(f"{DOCUMENT}/restore")
def restore(ctx: CurrentRequest, document_id: str) -> Response:
    ctx.documents.restore(document_id)
    return respond(redirect=ctx.url(f"/ui/notebook/{document_id}"))


@router.post(f"{DOCUMENT}/erase")
def erase(ctx: CurrentRequest, document_id: str) -> Response:
    ctx.documents.erase(document_id)
    return respond(redirect=ctx.url("/ui/deleted"))
