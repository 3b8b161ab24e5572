"""Size limits that are checked on a request's raw JSON, before any costly work."""

from typing import Any

from pydantic_core import to_json

from tiller.api.errors import ApiError
from tiller.guards.limits import (
    KIB,
    MAX_BODY_BRACKETS,
    MAX_COPIED_BYTES,
    MAX_LOGIT_BIASES,
    MAX_PROMPT_TOKENS,
    MAX_TEMPLATE_BYTES,
    MIB,
)
from tiller.protocol.errors import ErrorReason
from tiller.settings import SettingError

_NEGATIVES = ("cfg_negative_prompt", "negative_prompt")
_PROMPTS = ("prompt", "content", "penalty_prompt", *_NEGATIVES)


def several_prompts(value: Any) -> bool:
    """Whether `value` is a list of prompts, as opposed to one prompt with token ids in it."""
    return isinstance(value, list) and bool(value) and int not in map(type, value)


def check_brackets(data: bytes) -> None:
    """Limits the number of JSON arrays and objects, since parsing millions takes seconds."""
    if data.count(b"]") + data.count(b"}") > MAX_BODY_BRACKETS:
        problem = f"The body is over the limit of {MAX_BODY_BRACKETS} closing brackets."
        raise ApiError(400, problem, reason=ErrorReason.TOO_LONG)


def check_lengths(fields: dict[str, Any]) -> None:
    """Limits the length of token lists, since validating millions of entries takes seconds."""
    for name in (*_PROMPTS, "reply_tokens", "input_prefix", "input_suffix"):
        if isinstance(fields.get(name), list) and len(fields[name]) > MAX_PROMPT_TOKENS:
            raise SettingError(name, f"is over the limit of {MAX_PROMPT_TOKENS} tokens")
    if _size(fields.get("chat_template_kwargs")) > MAX_TEMPLATE_BYTES:
        problem = f"is over the limit of {MAX_TEMPLATE_BYTES // KIB} KiB"
        raise SettingError("chat_template_kwargs", problem)


def check_copies(fields: dict[str, Any], *, prompts: int = 1, copies: int = 1) -> None:
    """Limits the body's size times its completions, each of which holds a copy of the settings."""
    completions = prompts * copies
    if _bias_count(fields.get("logit_bias")) * completions > MAX_LOGIT_BIASES:
        problem = f"is over the limit of {MAX_LOGIT_BIASES} tokens for all completions together"
        raise SettingError("logit_bias", problem)
    if completions == 1:
        return
    paired = [
        name
        for name in ("prompt", *_NEGATIVES)
        if several_prompts(fields.get(name)) and len(fields[name]) == prompts
    ]
    size = sum(
        _size(value) * (copies if name in paired else completions) for name, value in fields.items()
    )
    if size > MAX_COPIED_BYTES:
        raise SettingError(
            "n" if copies > 1 else "prompt",
            f"{completions} completions of this size are over the limit of "
            f"{MAX_COPIED_BYTES // MIB} MiB; send them in several requests",
        )


def _size(value: Any) -> int:
    return len(to_json(value))


def _bias_count(biases: Any) -> int:
    """An upper bound on the tokens in `logit_bias`. A text counts one token for each byte."""
    if not isinstance(biases, list | dict):
        return 0
    if len(biases) > MAX_LOGIT_BIASES:
        return len(biases)
    if isinstance(biases, dict):
        return sum(1 if key.isdecimal() else len(key.encode()) for key in biases)
    count = 0
    for entry in biases:
        match entry:
            case [str() as text, _] | {"token": str() as text}:
                count += len(text.encode())
            case _:
                count += 1
    return count
