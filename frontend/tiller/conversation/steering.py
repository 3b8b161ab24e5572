"""A chat's generation settings, resolved against the backend's defaults."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from tiller.guards.limits import MAX_CFG_PROMPTS
from tiller.protocol.props import Props
from tiller.records.chat import Steering
from tiller.records.library import OWN_TEMPLATE, Template
from tiller.store.library import Library

# The notebook's default `n_predict`, since a base model seldom stops by itself.
NOTEBOOK_TOKENS = 200
# From this strength on, guidance mangles words unless it has a cut-off, so the chat adds this one.
STRONG_GUIDANCE = {"cfg_scale": 2, "cfg_plausibility": 0.1}


class WeightedRow(BaseModel, allow_inf_nan=False):
    """One entry of `cfg_prompts`: a prompt and its guidance weight."""

    prompt: str = ""
    weight: float = 1.0
    mode: str = "replace"


_ROWS = TypeAdapter(list[WeightedRow])


def weighted_prompts_of(settings: dict[str, Any]) -> list[WeightedRow]:
    """The valid entries of `cfg_prompts`. An imported setting may be of any type."""
    try:
        return _ROWS.validate_python(settings.get("cfg_prompts", []))[:MAX_CFG_PROMPTS]
    except ValidationError:
        return []


def active_prompts_of(settings: dict[str, Any]) -> list[WeightedRow]:
    """The entries of `cfg_prompts` that steer. A blank one, or one without weight, does not."""
    return [row for row in weighted_prompts_of(settings) if row.weight and row.prompt.strip()]


def effective_settings(steering: Steering, props: Props) -> dict[str, Any]:
    """Every setting's value: the chat's own if it has one, else the backend's default."""
    return {name: steering.settings.get(name, value) for name, value in props.defaults.items()}


def request_settings(steering: Steering, props: Props) -> dict[str, Any]:
    """The settings to send. `cfg_scale` always is: a negative prompt without it would steer."""
    sent = {"cfg_scale", *props.chat_defaults, *steering.settings}
    return {
        name: value for name, value in effective_settings(steering, props).items() if name in sent
    }


def with_settings(steering: Steering, settings: dict[str, Any]) -> Steering:
    return replace(steering, settings=steering.settings | settings)


def with_suggested(steering: Steering, props: Props) -> Steering:
    """Fill in the guidance settings that `steering` lacks, as suggested for its strength."""
    is_strong = steering.settings.get("cfg_scale", 1) >= STRONG_GUIDANCE["cfg_scale"]
    suggested = props.cfg_suggested | (STRONG_GUIDANCE if is_strong else {})
    return replace(steering, settings=suggested | steering.settings)


def template_definition(steering: Steering, library: Library) -> str | dict[str, Any]:
    """The request's `template`: one of the backend's ids, or the person's own definition."""
    if not steering.template.startswith(OWN_TEMPLATE):
        return steering.template
    own = library.get(Template, steering.template.removeprefix(OWN_TEMPLATE))
    return own.model_dump(exclude={"name"})


def with_notebook_length(steering: Steering, props: Props | None) -> Steering:
    """Fill in a notebook's unset `n_predict`: the server's limit, or else NOTEBOOK_TOKENS."""
    if props is None or steering.settings.get("n_predict", 0) is not None:
        return steering
    given = props.defaults["n_predict"]
    return with_settings(steering, {"n_predict": given if given >= 0 else NOTEBOOK_TOKENS})


def suggested_guidance(steering: Steering, props: Props) -> dict[str, Any]:
    """The suggested guidance settings, except those that the user has already changed."""
    present, defaults = effective_settings(steering, props), props.defaults
    return {
        name: value
        for name, value in props.cfg_suggested.items()
        if name == "cfg_scale" or present.get(name) == defaults.get(name)
    }
