"""Upgrades generation settings that an earlier release stored, for the chat and the router.

Those releases had `cfg_schedule`, whose values `lasting` and `opening` pushed less hard than the
plain formula at the same scale. `cfg_guard: true` stood for `opening` with `cfg_keep_answer`.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

# Each removed setting, with the value at which it did nothing.
REMOVED_SETTINGS = {"cfg_schedule": "steady", "cfg_keep_answer": False, "cfg_guard": False}

# Half a schedule's weight turns its usual scale, 3, into the plain formula's, 2.
_WEIGHT_FACTORS = {"lasting": 0.5, "opening": 0.5}
_PLAUSIBILITY = 0.1
_OPENING_TOKENS = 48
_AFFECTED = ("cfg_scale", "cfg_prompts", "cfg_plausibility", "cfg_max_tokens", *REMOVED_SETTINGS)

# Files written by hand may have numbers and "true" in quotes.
_NUMBER = TypeAdapter(FiniteFloat)
_ON = (True, "true")


def without_schedule(
    settings: Mapping[str, Any], inherited: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Settings that steer about as these did over `inherited`, with none of the removed ones.

    A value of the wrong type is left for the usual validation to name.
    """
    if inherited and _schedule_of(inherited):
        settings = {name: inherited[name] for name in _AFFECTED if name in inherited} | {**settings}
    upgraded = {name: value for name, value in settings.items() if name not in REMOVED_SETTINGS}
    if not (schedule := _schedule_of(settings)):
        return upgraded
    factor = _WEIGHT_FACTORS[schedule]
    if "cfg_scale" in upgraded:
        upgraded["cfg_scale"] = _scaled(upgraded["cfg_scale"], factor, origin=1)
    if isinstance(rows := upgraded.get("cfg_prompts"), list):
        upgraded["cfg_prompts"] = [
            row | {"weight": _scaled(row.get("weight", 1), factor)}
            if isinstance(row, dict)
            else row
            for row in rows
        ]
    upgraded["cfg_plausibility"] = upgraded.get("cfg_plausibility") or _PLAUSIBILITY
    if schedule == "opening" and upgraded.get("cfg_max_tokens") not in range(_OPENING_TOKENS):
        upgraded["cfg_max_tokens"] = _OPENING_TOKENS
    return upgraded


def with_upgraded_adoption(details: Mapping[str, Any]) -> dict[str, Any]:
    """A reply's record, with the settings that keeping it from a comparison would apply upgraded.

    The settings that it was made with stay as they were recorded.
    """
    match details:
        case {"adopt": dict(adopt), "settings": dict(used)} if adopt:
            return {**details, "adopt": without_schedule(adopt, used)}
    return dict(details)


def with_upgraded_card(character: Mapping[str, Any]) -> dict[str, Any]:
    """A stored character. A chat with one that had its own negative prompt began with `lasting`."""
    upgraded = deepcopy(dict(character))
    match upgraded:
        case {"data": {"extensions": {"tiller": {"cfg_negative_prompt": str(negative)} as own}}}:
            if negative.strip() and "cfg_scale" in own:
                own["cfg_scale"] = _scaled(own["cfg_scale"], _WEIGHT_FACTORS["lasting"], origin=1)
    return upgraded


def _schedule_of(settings: Mapping[str, Any]) -> str | None:
    schedule = "opening" if settings.get("cfg_guard") in _ON else settings.get("cfg_schedule")
    return next((name for name in _WEIGHT_FACTORS if name == schedule), None)


def _scaled(value: Any, factor: float, origin: float = 0) -> Any:
    try:
        return round(origin + factor * (_NUMBER.validate_python(value) - origin), 3)
    except ValidationError:
        return value
