"""The base classes of request bodies, and their parsing and validation."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, ValidationError, WithJsonSchema

from tiller.api.errors import ApiError
from tiller.api.llama_fields import COMPLETION_SETTINGS, check_other_fields
from tiller.api.request_limits import check_brackets, check_copies, check_lengths, several_prompts
from tiller.guards import limits, parse_json
from tiller.protocol.fields import RequestFields
from tiller.settings import Prompt, SettingError


def _path_in(value: Any, location: tuple[int | str, ...], *, is_missing: bool) -> str:
    """A validation error's location, without the names of a union's members."""
    steps = []
    for step in location[: -1 if is_missing else None]:
        is_index = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if is_index or (isinstance(value, dict) and step in value):
            steps.append(step)
            value = value[step]
    return ".".join(map(str, [*steps, *location[-1:] * is_missing]))


class Body(RequestFields):
    takes_settings: ClassVar[bool] = False
    """Whether the body also holds generation settings. If so, unknown fields are spell-checked."""
    own_settings: ClassVar[frozenset[str]] = frozenset()
    """Generation settings that this route supports, and others refuse."""

    @classmethod
    def read(cls, data: bytes) -> tuple[Self, dict[str, Any]]:
        """The validated body, and the raw JSON object, which also holds the generation settings."""
        check_brackets(data)
        fields = parse_json(data)
        if not isinstance(fields, dict):
            raise ApiError(400, "The request body must be a JSON object.")
        check_lengths(fields)
        if cls.takes_settings:
            declared = (field.alias or name for name, field in cls.model_fields.items())
            check_other_fields(fields, cls.own_settings.union(declared))
        try:
            body = cls.model_validate(fields)
        except ValidationError as error:
            # Of a union's errors, the deepest is about the member that the client meant.
            deepest = max(error.errors(include_input=False), key=lambda item: len(item["loc"]))
            name = _path_in(fields, deepest["loc"], is_missing=deepest["type"] == "missing")
            raise SettingError(name, deepest["msg"].removeprefix("Value error, ")) from None
        body.check_size(fields)
        return body, fields

    def check_size(self, fields: dict[str, Any]) -> None:
        check_copies(fields)


_ONE_PROMPT = [
    {"type": "string"},
    {"type": "array", "items": {"type": ["integer", "string"]}},
    {"type": "object", "properties": {"prompt_string": {"type": "string"}}},
]
Prompts = Annotated[
    list[Prompt],
    Field(max_length=limits.MAX_COMPLETIONS),
    BeforeValidator(lambda value: value if several_prompts(value) else [value]),
    WithJsonSchema({"anyOf": [*_ONE_PROMPT, {"type": "array", "items": {"anyOf": _ONE_PROMPT}}]}),
]
Count = Annotated[int, Field(ge=1, le=limits.MAX_COMPLETIONS)]
TopCount = Annotated[int, Field(ge=0, le=limits.MAX_N_PROBS)]


class GenerationBody(Body):
    takes_settings = True

    n: Count = Field(default=1, description="Completions for each prompt.")
    n_cmpl: Count | None = Field(default=None, description="llama.cpp's name for n; it wins.")
    return_progress: bool = Field(default=False, description="Stream prompt_progress events.")
    timings_per_token: bool = Field(default=False, description="Put timings in every event.")
    id_slot: int = Field(default=-1, description="The slot that POST /slots/{id} finds it in.")

    @property
    def copies(self) -> int:
        return self.n_cmpl or self.n

    def check_size(self, fields: dict[str, Any]) -> None:
        check_copies(fields, copies=self.copies)


class RawBody(GenerationBody):
    """The body of a route that applies no chat template."""

    own_settings = COMPLETION_SETTINGS

    logprobs: TopCount | None = Field(default=None, description="Alias of n_probs.")
    reply_start: str = Field(
        default="",
        description="The part of the reply that the prompt ends with, in which a banned phrase "
        "may begin.",
    )


class PromptBody(RawBody):
    prompt: Prompts = Field(description="Text, token ids, a mix of both, or a list of prompts.")

    def check_size(self, fields: dict[str, Any]) -> None:
        if len(self.prompt) * self.copies > limits.MAX_COMPLETIONS:
            problem = f"times the prompts is over the limit of {limits.MAX_COMPLETIONS}"
            raise SettingError("n", problem)
        check_copies(fields, prompts=len(self.prompt), copies=self.copies)


class NamedSchema(Body):
    definition: dict[str, Any] = Field(default={}, alias="schema")
