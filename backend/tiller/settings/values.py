"""Validators for the structured settings, in every form that clients send them."""

import json
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StrictInt, StrictStr

from tiller.guards import limits
from tiller.protocol.chat import MAX_SCALE

MAX_BIAS = 1e9
MAX_DRY_BREAKERS = 64
MAX_ADAPTERS = 256
MAX_LORA_SCALE = 100
MAX_BANNED_STRINGS = 16_384
MAX_BANNED_PATTERNS = 256
MAX_BAN_LENGTH = 1024
MAX_BANNED_CHARACTERS = 524_288
RANDOM_SEED = 0xFFFFFFFF

SAMPLER_LETTERS = {
    "e": "penalties",
    "d": "dry",
    "s": "top_n_sigma",
    "k": "top_k",
    "f": "tfs_z",
    "y": "typ_p",
    "p": "top_p",
    "m": "min_p",
    "x": "xtc",
    "t": "temperature",
    "a": "adaptive_p",
    "i": "infill",
}
DEFAULT_SAMPLERS = [SAMPLER_LETTERS[letter] for letter in "edskfypmxt"]
_SAMPLER_ALIASES = {name.replace("_", ""): name for name in SAMPLER_LETTERS.values()} | {
    "nucleus": "top_p",
    "temp": "temperature",
    "tfs": "tfs_z",
    "typ": "typ_p",
    "typical": "typ_p",
    "typicalp": "typ_p",
}


def _plain_prompt(value: Any) -> Any:
    if isinstance(value, dict):
        if value.get("multimodal_data"):
            raise ValueError("cannot have multimodal_data; send pictures in a chat's messages")
        value = value.get("prompt_string")
    parts = value if isinstance(value, list) else [value]
    if type(value) is int or not all(type(part) in (str, int) for part in parts):
        raise ValueError("must be text, or a list of token ids and texts")
    return value


Prompt = Annotated[StrictStr | list[StrictInt | StrictStr], BeforeValidator(_plain_prompt)]
NegativeMode = Literal["replace", "append", "raw"]


class WeightedPrompt(BaseModel, frozen=True):
    prompt: Prompt
    weight: float = Field(ge=-MAX_SCALE, le=MAX_SCALE, strict=True, allow_inf_nan=False)
    mode: NegativeMode = "replace"


class AdapterScale(BaseModel, frozen=True):
    id: StrictInt
    scale: float = Field(default=0.0, strict=True, ge=-MAX_LORA_SCALE, le=MAX_LORA_SCALE)


class Bias(BaseModel, frozen=True):
    token: int | str
    """A token id, or a text whose tokens all get the bias."""
    bias: float | None
    """None bans the token."""


def _or_empty(value: Any) -> Any:
    """Read a blank string as an empty list, which some clients send for an emptied text box."""
    return [] if isinstance(value, str) and not value.strip() else value


def _bias_pairs(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [(int(key) if key.isdecimal() else key, bias) for key, bias in value.items()]
    if isinstance(value, list):
        return [(e.get("token"), e.get("bias")) if isinstance(e, dict) else e for e in value]
    raise ValueError("must be a list of [token, bias] pairs, or an object")


def _biases(value: Any) -> list[Bias]:
    return [_bias(number, pair) for number, pair in enumerate(_bias_pairs(_or_empty(value)), 1)]


def _bias(number: int, pair: Any) -> Bias:
    match pair:
        case [bool(), _] | [_, True]:
            pass
        case [int() | str() as token, False | None]:
            return Bias(token=token, bias=None)
        case [int() | str() as token, int() | float() as bias]:
            return Bias(token=token, bias=min(max(bias, -MAX_BIAS), MAX_BIAS))
    raise ValueError(f"entry {number} must be a token id or a text, with a number or false")


def _sampler_names(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if set(value) <= SAMPLER_LETTERS.keys():
        return [SAMPLER_LETTERS[letter] for letter in value[: limits.MAX_SAMPLERS + 1]]
    return value.split(";", limits.MAX_SAMPLERS)


def _known_samplers(names: list[str]) -> list[str]:
    order = []
    for name in names:
        spelling = name.strip().lower().replace("-", "").replace("_", "")
        if spelling in _SAMPLER_ALIASES:
            order.append(_SAMPLER_ALIASES[spelling])
        elif spelling:
            known = ", ".join(f"{each} ({letter})" for letter, each in SAMPLER_LETTERS.items())
            raise ValueError(f"{name[:40]!r} is not one of the samplers, which are {known}")
    for name, uses in Counter(order).items():
        if uses > limits.MAX_SAMPLER_USES:
            raise ValueError(f"has {name} more than {limits.MAX_SAMPLER_USES} times")
    return order


def _breakers(value: Any) -> Any:
    """SillyTavern of 2024 sends the list as a JSON string."""
    if isinstance(value := _or_empty(value), str):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            raise ValueError("must be a list of strings") from None
    return value


def _validated_bans(entries: list[str]) -> list[str]:
    if sum(map(len, entries)) > MAX_BANNED_CHARACTERS:
        raise ValueError(f"is over the limit of {MAX_BANNED_CHARACTERS} characters in all")
    return [entry for entry in entries if entry]


Biases = Annotated[list[Bias], BeforeValidator(_biases, json_schema_input_type=list | dict)]
SamplerOrder = Annotated[
    list[StrictStr],
    Field(max_length=limits.MAX_SAMPLERS),
    BeforeValidator(_sampler_names, json_schema_input_type=list[str] | str),
    AfterValidator(_known_samplers),
]
_ONE_OR_MANY = BeforeValidator(
    lambda value: [value] if isinstance(value, str) else value,
    json_schema_input_type=list[str] | str,
)
StopStrings = Annotated[
    list[Annotated[StrictStr, Field(max_length=limits.MAX_STOP_LENGTH)]],
    Field(max_length=limits.MAX_STOP_STRINGS),
    _ONE_OR_MANY,
    AfterValidator(lambda strings: [string for string in strings if string]),
]
_BanList = list[Annotated[StrictStr, Field(max_length=MAX_BAN_LENGTH)]]
_BANS = AfterValidator(_validated_bans)
BannedStrings = Annotated[
    _BanList, Field(max_length=MAX_BANNED_STRINGS, fail_fast=True), _ONE_OR_MANY, _BANS
]
BannedPatterns = Annotated[
    _BanList, Field(max_length=MAX_BANNED_PATTERNS, fail_fast=True), _ONE_OR_MANY, _BANS
]
Breakers = Annotated[
    list[StrictStr], Field(max_length=MAX_DRY_BREAKERS), BeforeValidator(_breakers)
]
AdapterScales = Annotated[
    list[AdapterScale], Field(max_length=MAX_ADAPTERS), BeforeValidator(_or_empty)
]
Seed = Annotated[int, AfterValidator(lambda seed: -1 if seed < 0 or seed == RANDOM_SEED else seed)]
WeightedPrompts = Annotated[
    list[WeightedPrompt], Field(max_length=limits.MAX_CFG_PROMPTS), BeforeValidator(_or_empty)
]
