"""From a request's body to its settings."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from tiller.guards.stored_settings import REMOVED_SETTINGS
from tiller.settings.errors import SettingError
from tiller.settings.generation import GenerationSettings
from tiller.settings.reports import declarations
from tiller.settings.values import Bias

# The guidance applied to a negative prompt that comes without a scale. /props suggests it too.
SUGGESTED_GUIDANCE = {"cfg_scale": 1.5}


def parse_settings(
    body: Mapping[str, Any], defaults: GenerationSettings | None = None
) -> GenerationSettings:
    """Merge a request's fields over the defaults. Unknown fields and nulls count as absent."""
    _refuse_removed(body)
    defaults = defaults or GenerationSettings()
    body = _without_placeholders(_with_lists_joined(body), defaults)
    key_used = {}
    for name, declaration in declarations().items():
        present = [key for key in (name, *declaration.aliases) if body.get(key) is not None]
        if present:
            key_used[name] = present[0]
    try:
        given = GenerationSettings(**{name: body[key] for name, key in key_used.items()})
    except ValidationError as error:
        first = error.errors()[0]
        name, *inner = map(str, first["loc"])
        problem = first["msg"].removeprefix("Value error, ")
        raise SettingError(".".join([key_used[name], *inner]), problem) from None
    changes = {name: getattr(given, name) for name in key_used}
    for name, value in changes.items():
        if declarations()[name].adds_up:
            changes[name] = _merged_list(getattr(defaults, name), value)
    if changes.get("cfg_scale") == 1 and defaults.cfg_prompts:
        # A scale of 1 asks for no guidance, so the defaults' weighted prompts go too.
        changes.setdefault("cfg_prompts", [])
    settings = defaults.model_copy(update=changes | _one_grammar(given))
    return settings.model_copy(update=_implied(settings))


def _refuse_removed(body: Mapping[str, Any]) -> None:
    for name, idle in REMOVED_SETTINGS.items():
        if body.get(name) not in (None, idle):
            suggested = json.dumps(SUGGESTED_GUIDANCE)
            advice = f"leave it out, and send {suggested} or no scale at all"
            raise SettingError(name, f"was removed; {advice}")


def _without_placeholders(body: dict[str, Any], defaults: GenerationSettings) -> dict[str, Any]:
    """Drop what clients such as SillyTavern send with every request to mean "not set"."""
    unset = {name for name in ("negative_prompt", "grammar") if body.get(name) == ""}
    is_steered = defaults.cfg_scale != 1 or defaults.cfg_prompts
    if is_steered and body.get("guidance_scale") == 1 and body.get("cfg_scale") is None:
        # The client's own guidance is off, so its negative prompt is not meant either.
        unset |= {"guidance_scale", "negative_prompt"}
    return {name: value for name, value in body.items() if name not in unset}


def _merged_list(inherited: list[Any], own: list[Any]) -> list[Any]:
    """The default list plus the request's, whose entry wins for the same text or biased token."""

    def key(entry: Any) -> Any:
        return entry.token if isinstance(entry, Bias) else entry

    replaced = set(map(key, own))
    return [*(entry for entry in inherited if key(entry) not in replaced), *own]


def _one_grammar(given: GenerationSettings) -> dict[str, Any]:
    """A request's grammar or schema replaces whichever of the two the defaults have."""
    if given.grammar.strip() and given.json_schema:
        raise SettingError("grammar", "cannot go together with a JSON schema; give one of the two")
    return {"grammar": given.grammar} if given.json_schema is not None else {}


def _implied(settings: GenerationSettings) -> dict[str, Any]:
    """Defaults implied by other settings: a negative prompt needs a scale, `n_keep` a shift."""
    chosen = settings.model_fields_set
    implied: dict[str, Any] = {}
    negative = settings.cfg_negative_prompt
    if "cfg_scale" not in chosen and (negative.strip() if isinstance(negative, str) else negative):
        implied |= SUGGESTED_GUIDANCE
    if settings.n_keep or settings.cfg_n_keep:
        implied["context_shift"] = True
    return {name: value for name, value in implied.items() if name not in chosen}


def _with_lists_joined(body: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(body)
    for name, declaration in declarations().items():
        lists = [body[key] for key in declaration.joined_by if isinstance(body.get(key), list)]
        if texts := [entry for entries in lists for entry in entries if isinstance(entry, str)]:
            own = body.get(name) or []
            fields[name] = [*(own if isinstance(own, list) else [own]), *texts]
    return fields


def request_schema() -> dict[str, Any]:
    """The JSON schema of the settings in a request, aliases included."""
    schema = GenerationSettings.model_json_schema()
    properties = schema["properties"]
    for name, declaration in declarations().items():
        for alias in declaration.aliases:
            properties[alias] = properties[name] | {"description": f"Alias of {name}."}
        for other in declaration.joined_by:
            properties[other] = {"description": f"A list whose texts are added to {name}."}
    return schema
