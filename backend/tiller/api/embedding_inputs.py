"""What the embedding and reranking routes share: the body, its limits and normalization."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Request
from pydantic import AliasChoices, BeforeValidator, Field, WithJsonSchema
from starlette.concurrency import run_in_threadpool

from tiller.api.bodies import Body
from tiller.api.engine_requests import naming_field
from tiller.api.errors import ApiError
from tiller.api.ignored_items import IgnoredItems
from tiller.api.request_limits import several_prompts
from tiller.api.response_fields import Json
from tiller.api.service import EmbeddingService
from tiller.engine import PromptTooLong
from tiller.guards.limits import MAX_PROMPT_TOKENS
from tiller.llama.embeddings import Vectors
from tiller.settings import Prompt, SettingError

MAX_EMBEDDING_INPUTS = 2048
MAX_EMBEDDING_VALUES = 8_388_608

# With `embd_normalize: 0`, llama-server scales the largest value to this, to fit int16.
_INT16_SCALE = 32760
# A body up to this size is tokenized on the event loop, which is faster than a thread hop.
_INLINE_BODY_BYTES = 1024
_ONE_INPUT = [{"type": "string"}, {"type": "array", "items": {"type": "integer"}}]


def within_limits(inputs: Any) -> Any:
    """Checks limits on the raw list, since validating millions of entries takes seconds."""
    if not isinstance(inputs, list):
        return inputs
    if len(inputs) > MAX_EMBEDDING_INPUTS:
        raise ValueError(f"is over the limit of {MAX_EMBEDDING_INPUTS} texts")
    if sum(len(each) for each in inputs if isinstance(each, list)) > MAX_PROMPT_TOKENS:
        raise ValueError(f"is over the limit of {MAX_PROMPT_TOKENS} tokens")
    return inputs


def _joined_parts(value: Any) -> Any:
    """The text of an input that is given as a chat message's content parts."""
    if not (isinstance(value, dict) and "content" in value):
        return value
    parts, texts = value["content"], []
    for part in parts if isinstance(parts, list) else [None]:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case _:
                raise ValueError(
                    "must have a list of text parts as `content`; only text is embedded"
                )
    return "".join(texts)


class EmbedderBody(Body):
    def check_size(self, fields: dict[str, Any]) -> None:
        if fields.get("lora"):
            raise SettingError("lora", "works only in generation; set scales with --lora-scaled")
        super().check_size(fields)


class EmbeddingBody(EmbedderBody):
    input: Annotated[
        list[Annotated[Prompt, BeforeValidator(_joined_parts)]],
        BeforeValidator(lambda value: within_limits(value if several_prompts(value) else [value])),
        WithJsonSchema({"anyOf": [*_ONE_INPUT, {"type": "array", "items": {"anyOf": _ONE_INPUT}}]}),
    ] = Field(
        validation_alias=AliasChoices("input", "content"),
        description="A text, token ids, an object whose `content` is text parts, or a list of "
        "these. `content` is an alias.",
    )
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(
        default=None, ge=1, description="Keep the first values only, for models trained for it."
    )
    embd_normalize: int = Field(
        default=2,
        ge=-1,
        le=16,
        description="The p of the norm that is made 1. -1 is none, and 0 scales to 16 bits.",
    )


def checked_inputs(
    service: EmbeddingService, field: str, inputs: Iterable[list[int]]
) -> list[list[int]]:
    """Checks each input's token count. `inputs` is lazy, so the first error ends the tokenizing."""
    longest, taken, total = service.engine.n_ctx, [], 0
    with naming_field(field):
        for index, tokens in enumerate(inputs):
            if not tokens:
                raise SettingError(f"{field}.{index}", "is empty")
            if len(tokens) > longest:
                raise PromptTooLong(
                    f"{field}.{index} is too large: it has {len(tokens)} tokens, and this model "
                    f"reads at most {longest} at once. Split the text; nothing is cut.",
                    len(tokens),
                    longest,
                )
            if (total := total + len(tokens)) > MAX_PROMPT_TOKENS:
                problem = f"is over the limit of {MAX_PROMPT_TOKENS} tokens for all texts together"
                raise SettingError(field, problem)
            taken.append(tokens)
    return taken


def usage(inputs: list[list[int]]) -> Json:
    return dict.fromkeys(("prompt_tokens", "total_tokens"), sum(map(len, inputs)))


async def read_inputs(
    request: Request, service: EmbeddingService
) -> tuple[EmbeddingBody, list[list[int]]]:
    data = await request.body()
    if len(data) <= _INLINE_BODY_BYTES:
        return _read(service, data)
    return await run_in_threadpool(_read, service, data)


def _read(service: EmbeddingService, data: bytes) -> tuple[EmbeddingBody, list[list[int]]]:
    body, _ = EmbeddingBody.read(data)
    return body, input_tokens(service, body)


def input_tokens(
    service: EmbeddingService, body: EmbeddingBody, cuts: IgnoredItems | None = None
) -> list[list[int]]:
    """With `cuts`, a text that is too long is cut and noted there, instead of being refused."""
    engine = service.engine
    if engine.pooling == "rank":
        raise ApiError(501, "This model ranks texts at /v1/rerank, and gives no embeddings.")
    if (body.dimensions or 0) > engine.width:
        raise SettingError("dimensions", f"is more than this model's {engine.width}")
    each_input = (_tokens(service, text, number, cuts) for number, text in enumerate(body.input))
    inputs = checked_inputs(service, "input", each_input)
    rows = sum(map(len, inputs)) if engine.pooling == "none" else len(inputs)
    if rows * engine.width > MAX_EMBEDDING_VALUES:
        problem = f"asks for more than the limit of {MAX_EMBEDDING_VALUES} numbers in one answer"
        raise SettingError("input", problem)
    return inputs


def _tokens(
    service: EmbeddingService, text: Prompt, number: int, cuts: IgnoredItems | None
) -> list[int]:
    """Text gets the model's special tokens, such as CLS and SEP. Token ids are used as they are."""
    tokens = service.tokenizer.tokenize(text)
    if not isinstance(text, str):
        return tokens
    n_ctx, wrapped = service.engine.n_ctx, service.vocabulary.with_special_tokens
    if cuts and len(tokens) > (room := n_ctx - len(wrapped([]))):
        cuts.add(f"input.{number}", "truncation", f"only the first {n_ctx} tokens were read")
        tokens = tokens[:room]
    return wrapped(tokens)


def normalized(vectors: Vectors, body: EmbeddingBody) -> Vectors:
    vectors, order = vectors[:, : body.dimensions], body.embd_normalize
    if order < 0:
        return vectors
    norms = np.linalg.norm(vectors.astype(np.float64), order or np.inf, axis=1, keepdims=True)
    scale = np.divide(1 if order else _INT16_SCALE, norms, np.zeros_like(norms), where=norms > 0)
    scaled: Vectors = (vectors * scale).astype(np.float32)
    return scaled
