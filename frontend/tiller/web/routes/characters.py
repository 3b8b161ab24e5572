"""Characters: the list, the editor, their cards, the persona, and beginning a chat with one."""

import base64
import re
from asyncio import to_thread
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool

from tiller.characters.chat_start import build_chat_start
from tiller.characters.macros import MacroLimitError, expand_name_macros
from tiller.characters.unsupported import unsupported_features
from tiller.conversation.steering import with_suggested
from tiller.formats.cards import to_card_json, to_card_png
from tiller.records.cards import Card
from tiller.records.library import Character
from tiller.store.characters import CharacterStore
from tiller.store.database import NotFound
from tiller.web import card_editor, layout
from tiller.web.autosave import persona_form, save_persona
from tiller.web.rendering import partial
from tiller.web.request_context import CurrentRequest, Form, RequestContext, respond
from tiller.web.steering import FormFields
from tiller.web.transfers import download, file_stem

router = APIRouter(prefix="/ui/characters")

_MINUTES_IN_A_DAY = 24 * 60


@router.get("")
def page(ctx: CurrentRequest) -> Response:
    persona = ctx.library.persona()
    characters, revision = _summaries(ctx), persona_form(persona).revision
    return layout.page(
        ctx, "characters/page.html", characters=characters, persona=persona, revision=revision
    )


@router.get("/list")
def listing(ctx: CurrentRequest) -> Response:
    return respond(
        partial("#characters", ctx.macros("characters/list.html").roster(_summaries(ctx)))
    )


@router.post("/persona")
def persona(ctx: CurrentRequest, fields: Form) -> Response:
    return save_persona(ctx, fields).response(fields)


@router.get("/edit")
def editor(ctx: CurrentRequest, name: str = "") -> Response:
    character = ctx.library.get(Character, name) if name else None
    card = character.card if character else Card.model_construct(name="")
    context: dict[str, Any] = {
        "name": name,
        "card": card,
        "steering": card_editor.steering_fields(card),
        "seen": card_editor.revision(character) if character else "",
        "omissions": _omissions(character) if character else [],
    }
    return layout.page(ctx, "characters/editor.html", **context)


@router.post("/edit")
async def save(ctx: CurrentRequest, fields: Form) -> Response:
    editing = fields.get("editing", "")
    try:
        old = await to_thread(ctx.library.get, Character, editing) if editing else None
    except NotFound:
        # The character was deleted or renamed in another tab, so the form creates a new one.
        old, editing = None, ""
    # Only steering needs /props to be validated. The rest can be saved with the backend down.
    steers = await run_in_threadpool(card_editor.changes_steering, old, fields)
    props = (await ctx.known_props() or await ctx.props()) if steers else None
    character = await run_in_threadpool(card_editor.apply_form, old, fields, props)
    await to_thread(_character_store(ctx).save, character, editing)
    return respond(redirect=ctx.url("/ui/characters"))


@router.post("/delete")
def delete(ctx: CurrentRequest, fields: Form) -> Response:
    ctx.library.delete(Character, fields.get("editing", ""))
    return respond(redirect=ctx.url("/ui/characters"))


@router.get("/picture")
def picture(ctx: CurrentRequest, name: str) -> Response:
    if not (portrait := ctx.library.get(Character, name).picture):
        raise NotFound("That character has no picture.")
    return Response(base64.b64decode(portrait), media_type="image/png")


@router.get("/export.{format}")
def export(ctx: CurrentRequest, name: str, format: Literal["png", "json"]) -> Response:
    write = to_card_png if format == "png" else to_card_json
    return download(write(ctx.library.get(Character, name)), file_stem(name) or "character", format)


@router.post("/chat")
async def begin(ctx: CurrentRequest, fields: Form) -> Response:
    props = await ctx.known_props()

    def start() -> str:
        if "revision" in fields:
            save_persona(ctx, fields).require_saved()
        card = ctx.library.get(Character, fields.get("name", "")).card
        chat_start = build_chat_start(card, ctx.library.persona(), _utc_offset(fields))
        if props:
            card_editor.check_steering(card, props)
        if props and card.extensions.tiller.cfg_negative_prompt.strip():
            chat_start.steering.settings = with_suggested(chat_start.steering, props).settings
        return _character_store(ctx).begin(
            chat_start, ctx.active_model if ctx.app.backend.is_router else ""
        )

    return respond(redirect=ctx.url(f"/ui/chats/{await run_in_threadpool(start)}"))


def _character_store(ctx: RequestContext) -> CharacterStore:
    return CharacterStore(ctx.app.database, ctx.person)


def _summaries(ctx: RequestContext) -> list[dict[str, Any]]:
    user = ctx.library.persona().display_name
    return [
        vars(each) | {"blurb": expand_name_macros(each.blurb, each.name, user)}
        for each in _character_store(ctx).all()
    ]


def _omissions(character: Character) -> list[str]:
    try:
        return [omission for omission, _ in unsupported_features(character)]
    except MacroLimitError as error:
        return [str(error)]


def _utc_offset(fields: FormFields) -> int | None:
    """The UTC offset of the browser's clock in minutes, if the page sent a valid one."""
    text = fields.get("utc_offset", "")
    is_offset = re.fullmatch(r"-?[0-9]{1,4}", text) and abs(int(text)) < _MINUTES_IN_A_DAY
    return int(text) if is_offset else None
