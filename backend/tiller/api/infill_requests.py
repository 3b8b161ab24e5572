"""Builds the engine's requests for filling in the middle. Call it in a worker thread."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tiller.api.engine_requests import naming_field, raw_requests
from tiller.api.errors import ApiError
from tiller.api.service import Service
from tiller.engine import EngineRequest
from tiller.prompts.infill import Infill, InfillFormat, Snippet
from tiller.prompts.tokenizer import check_size
from tiller.settings import GenerationSettings, Prompt

# When snippets would overfill the context, they leave this share of it to the reply.
_REPLY_SHARE = 1 / 16


def suffix_requests(
    service: Service, prompts: Sequence[Prompt], suffix: str, fields: dict[str, Any]
) -> list[EngineRequest]:
    """For each prompt, a request for the text between it and `suffix`. Neither is shortened."""
    layout = _format(service)
    after = _file_tokens(service, "suffix", suffix)
    infills = [Infill(_file_tokens(service, "prompt", prompt), after) for prompt in prompts]
    tokens = [layout.project() + layout.edited_file(infill) for infill in infills]
    return _requests(service, tokens, infills, fields)


def editor_request(
    service: Service,
    prefix: Prompt,
    line: str,
    suffix: Prompt,
    snippets: Sequence[Snippet],
    fields: dict[str, Any],
) -> EngineRequest:
    """The request of /infill, whose texts are shortened by llama-server's rule."""
    layout, n_ctx, size = _format(service), service.engine.n_ctx, service.options.infill_size
    with naming_field("input_extra"):
        check_size(text for snippet in snippets for text in snippet)
    with naming_field("prompt"):
        typed = service.tokenizer.tokenize(line)
    before = _file_tokens(service, "input_prefix", prefix)
    infill = Infill(before, _file_tokens(service, "input_suffix", suffix), typed).within(size)
    edited = layout.edited_file(infill)
    project = layout.project(snippets, n_ctx - size - 2 * service.options.defaults.n_predict)
    if (excess := len(project) + len(edited) - n_ctx) >= 0:
        # llama-server's rule can overshoot by a few tokens, and then it refuses its own prompt.
        del project[: excess + int(n_ctx * _REPLY_SHARE)]
    [request] = _requests(service, [project + edited], [infill], fields)
    return request


def _format(service: Service) -> InfillFormat:
    layout = InfillFormat(service.vocabulary, suffix_first=service.options.spm_infill)
    if layout.missing:
        raise ApiError(
            501,
            f"Infill is not supported by this model: {service.name} has no fill-in-the-middle "
            f"token for the {', '.join(layout.missing)}. Load a code model that has them, such as "
            "Qwen2.5-Coder or Granite 4.",
        )
    return layout


def _file_tokens(service: Service, field: str, text: Prompt) -> list[int]:
    with naming_field(field):
        return service.tokenizer.tokenize(text, parse_special=False)


def _requests(
    service: Service, prompts: list[list[int]], infills: list[Infill], fields: dict[str, Any]
) -> list[EngineRequest]:
    """The server's guidance is left out: it contrasts system prompts, and a FIM prompt has none."""
    defaults = service.options.defaults
    kept = (name for name in defaults.model_fields_set if not name.startswith("cfg_"))
    unguided = GenerationSettings.model_construct(**{n: getattr(defaults, n) for n in kept})
    return [
        replace(request, before_cursor=infill.before_cursor)
        for request, infill in zip(
            raw_requests(service, prompts, fields, unguided), infills, strict=True
        )
    ]
