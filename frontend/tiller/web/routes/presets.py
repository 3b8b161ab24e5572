"""Presets: apply, save, delete, export and import."""

from asyncio import to_thread
from dataclasses import replace

from fastapi import APIRouter, Response
from pydantic import ValidationError

from tiller.chats.database import NotFound
from tiller.chats.library import Preset, PresetFile, built_in_presets
from tiller.chats.records import Steering
from tiller.guards import JsonError, parse_json
from tiller.web.errors import Refusal, first_fault
from tiller.web.rendering import partial
from tiller.web.routes.steering import redraw
from tiller.web.routes.transfer import download, uploaded
from tiller.web.steering import read_steering, suggested
from tiller.web.visit import Form, Visit, Visiting, respond

router = APIRouter(prefix="/ui/presets")


@router.get("")
def dialog(visit: Visiting) -> Response:
    return _dialog(visit)


@router.post("/apply")
async def apply(visit: Visiting, fields: Form) -> Response:
    if "own" in fields:
        return await redraw(
            visit, (await to_thread(visit.library.get, Preset, fields["own"])).steering
        )
    preset = next((p for p in built_in_presets() if p.name == fields.get("built_in")), None)
    if preset is None:
        raise NotFound("There is no such preset.")
    # These are about the prompts, so they leave the choice of template alone.
    settings = suggested(await visit.site.backend.props()) | preset.steering.settings
    template = fields.get("template", preset.steering.template)
    return await redraw(visit, replace(preset.steering, template=template, settings=settings))


@router.post("")
async def save(visit: Visiting, fields: Form) -> Response:
    steering = read_steering(fields, await visit.site.backend.props(), Steering())
    try:
        preset = Preset(name=fields.get("name", ""), steering=steering)
    except ValidationError as error:
        raise Refusal(f"The preset's {first_fault(error)}") from None
    await to_thread(visit.library.save, preset)
    return await to_thread(_dialog, visit, f"Saved “{preset.name}”.")


@router.post("/delete")
def delete(visit: Visiting, fields: Form) -> Response:
    visit.library.delete(Preset, fields.get("own", ""))
    return _dialog(visit, "Deleted.")


@router.get("/export")
def export(visit: Visiting) -> Response:
    return download(visit.library.export_presets(), "tiller-presets", "json")


@router.post("/import")
async def import_presets(visit: Visiting) -> Response:
    (name, data), *_ = await uploaded(visit.request, max_files=1)
    try:
        file = PresetFile.model_validate(await to_thread(parse_json, data))
    except JsonError as error:
        raise Refusal(f"{name}: {error}") from None
    except ValidationError as error:
        raise Refusal(f"{name} is not a file of Tiller's presets. {first_fault(error)}") from None
    added = await to_thread(visit.library.import_presets, file)
    outcome = f"Imported {added} new." if added else "You have all of these already."
    return await to_thread(_dialog, visit, outcome)


def _dialog(visit: Visit, outcome: str = "") -> Response:
    body = visit.macros("presets.html").dialog(
        built_in_presets(), visit.library.all(Preset), outcome
    )
    return respond(partial("#dialog-body", body))
