"""The llama-server request fields that Tiller ignores or refuses.

A route that declares one of these fields supports it. On other routes, the field either cannot
change the reply, or is refused unless it has a default value.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tiller.settings import SettingError, check_spelling

# These fields tune performance or the response's format, and never change the generated text.
WITHOUT_EFFECT = frozenset(
    {
        *("id_slot", "slot_id", "backend_sampling", "sse_ping_interval"),
        *("t_max_prompt_ms", "grammar_type", "reasoning_control", "reasoning_format", "verbose"),
        *("timings_per_token", "return_progress", "return_tokens", "response_fields"),
        *("stream_options", "logprobs", "model"),
    }
)
# Generation settings that only the routes with a raw prompt support.
COMPLETION_SETTINGS = frozenset({"context_shift", "n_indent", "t_max_predict_ms"})


class Unsupported(NamedTuple):
    advice: str
    defaults: tuple[object, ...] = ()
    """Values that are accepted, besides false, 0 and empty ones."""


_LAZY = Unsupported("a grammar binds from the first token, and `tools` binds calls alone")
_TAGS = Unsupported("the chat routes take the marks of a thought from the template")
_INFILL = Unsupported("use /infill")
_PICTURES = Unsupported("send pictures in a chat's messages")
_ONE_REPLY = Unsupported("this route writes one reply", (1,))
UNSUPPORTED = {
    "grammar_lazy": _LAZY,
    "grammar_triggers": _LAZY,
    "preserved_tokens": Unsupported("start the server with --special to spell out control tokens"),
    "n_indent": Unsupported("it is for completions; end a chat's reply with `stop`"),
    "t_max_predict_ms": Unsupported("it is for completions; use `n_predict`", (-1,)),
    "n_discard": Unsupported("a shift always drops half of what `n_keep` does not keep"),
    "reasoning_budget_start_tag": _TAGS,
    "reasoning_budget_end_tag": _TAGS,
    "reasoning_budget_end_tags": _TAGS,
    "echo": Unsupported("only /v1/completions repeats what it was given"),
    "continue_final_message": Unsupported("use /v1/chat/completions"),
    "system_prompt": Unsupported("send a system message, or start the server with -sys"),
    "input_prefix": _INFILL,
    "input_suffix": _INFILL,
    "input_extra": _INFILL,
    "image_data": _PICTURES,
    "multimodal_data": _PICTURES,
    "context_shift": Unsupported(
        "a conversation drops whole turns, with `fit` on /v1/chat/completions and /chat, "
        "or `truncation` on /v1/responses"
    ),
    "n": _ONE_REPLY,
    "n_cmpl": _ONE_REPLY,
}


def check_other_fields(
    fields: Mapping[str, Any], declared: frozenset[str] = COMPLETION_SETTINGS
) -> None:
    """Refuses unsupported and mistyped fields. `declared` are those that the route supports."""
    for name, (advice, defaults) in UNSUPPORTED.items():
        if name not in declared and fields.get(name) and fields[name] not in defaults:
            raise SettingError(name, f"is not supported: {advice}")
    check_spelling(fields, declared.union(WITHOUT_EFFECT, UNSUPPORTED))
