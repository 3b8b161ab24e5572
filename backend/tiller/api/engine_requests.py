"""Builds the engine's requests from a body. This tokenizes, so call it in a worker thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tiller.api.bodies import GenerationBody, PromptBody
from tiller.api.request_limits import several_prompts
from tiller.api.service import Service
from tiller.api.system_prompts import completions_with_server_prompt
from tiller.engine import EngineRequest
from tiller.engine.output_memory import fit_in_memory
from tiller.prompts import PromptError
from tiller.settings import GenerationSettings, Prompt, SettingError, parse_settings


@contextmanager
def naming_field(field: str) -> Iterator[None]:
    """Reports a `PromptError` as an error in the request's `field`."""
    try:
        yield
    except PromptError as error:
        raise SettingError(field, str(error)) from None


def prompt_requests(
    service: Service, body: PromptBody, fields: dict[str, Any]
) -> list[EngineRequest]:
    """One request for each prompt of a completion route."""
    with naming_field("prompt"):
        prompts = [service.tokenizer.prompt(prompt) for prompt in body.prompt]
    as_sent = raw_requests(service, prompts, fields, service.options.defaults)
    with naming_field("prompt"):
        return completions_with_server_prompt(service, zip(body.prompt, as_sent, strict=True))


def raw_requests(
    service: Service, prompts: list[list[int]], fields: dict[str, Any], defaults: GenerationSettings
) -> list[EngineRequest]:
    """A request for each of these finished prompts, with the settings in `fields`."""

    def tokens(field: str, prompt: Prompt) -> list[int]:
        with naming_field(field):
            return service.prompts.tokenizer.prompt(prompt)

    def negative_tokens(settings: GenerationSettings) -> list[int]:
        in_use = settings.cfg_scale != 1 and settings.cfg_negative_prompt
        return tokens("cfg_negative_prompt", settings.cfg_negative_prompt) if in_use else []

    variants = _settings_by_negative(fields, defaults, len(prompts))
    _refuse_wishes(variants[0], defaults)
    negatives = [(settings, negative_tokens(settings)) for settings in variants]
    weighted = [
        (tokens("cfg_prompts", row.prompt) if row.prompt else [], row.weight)
        for row in variants[0].cfg_prompts
        if row.weight
    ]
    return [
        EngineRequest(prompt, *negatives[index % len(negatives)], weighted, continues_prompt=True)
        for index, prompt in enumerate(prompts)
    ]


def _refuse_wishes(settings: GenerationSettings, defaults: GenerationSettings) -> None:
    """A server's own `read_wishes` is meant for its chat routes, and is no error here."""
    for name in ("read_wishes", "wishes"):
        if getattr(settings, name) and not getattr(defaults, name):
            raise SettingError(name, "needs a chat route, since a raw prompt has no message")


def _settings_by_negative(
    fields: dict[str, Any], defaults: GenerationSettings, prompts: int
) -> list[GenerationSettings]:
    """The settings for each negative prompt. A list of them pairs with the list of prompts."""
    name = "negative_prompt" if fields.get("cfg_negative_prompt") is None else "cfg_negative_prompt"
    if not several_prompts(fields.get(name)):
        return [parse_settings(fields, defaults)]
    if len(fields[name]) not in (1, prompts):
        raise SettingError(name, "must be one prompt, or a list as long as the list of prompts")
    shared = parse_settings(fields | {name: ""}, defaults)
    # Clients send `guidance_scale: 1` to mean off, and then their negative prompt is dropped too.
    scale = {"guidance_scale": fields.get("guidance_scale")}
    if fields.get("cfg_scale") is not None:
        scale = {}
    return [parse_settings(scale | {name: negative}, shared) for negative in fields[name]]


def expand_n(
    requests: list[EngineRequest], body: GenerationBody, owner: str
) -> list[EngineRequest]:
    """`n` of each request. A fixed seed counts up, or all copies would be the same."""

    def seeded(settings: GenerationSettings, copy: int) -> GenerationSettings:
        if settings.seed < 0:
            return settings
        return settings.model_copy(update={"seed": settings.seed + copy})

    completions = [
        replace(
            request,
            settings=seeded(request.settings, copy),
            owner=owner,
            slot=body.id_slot,
            report_progress=body.return_progress,
        )
        for request in requests
        for copy in range(body.copies)
    ]
    return fit_in_memory(completions)
