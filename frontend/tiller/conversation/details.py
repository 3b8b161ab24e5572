"""The record of how a reply was made, and of its tokens.

Both can come from an imported file, so a record that fails validation reads as empty.
"""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from tiller.protocol.rules import RuleResult
from tiller.protocol.wishes import Wish
from tiller.store.tree import Trace

# Below this mean total variation distance between the branches, guidance has nothing to work with.
_LOW_DIVERGENCE = 0.03
WITHOUT_FILES = "Without files"
_LONGEST_RECORDED_LIST = 50

Probability = Annotated[float, Field(ge=0, le=1.001)]
Count = Annotated[int, Field(ge=0, le=2**53)]


class QuotedPassage(BaseModel):
    place: str
    text: str


class ConsultedFile(BaseModel):
    """A file of which the model was shown only passages."""

    name: str
    passages: list[QuotedPassage]
    # The file is an image, of which a model without vision got only the name.
    unseen: bool = False
    # The file's id, if it is a project's.
    source: str = ""
    # Embeddings took part in choosing the passages.
    by_meaning: bool = False


class QuotedLore(BaseModel):
    """A lorebook entry that the model was shown."""

    book: str
    label: str
    text: str
    # No key called it up: it is always on.
    always: bool = False
    # Its `lore_source`, unless it is the character's.
    source: str = ""


class ToolOrigin(BaseModel):
    """The MCP tool that a name stood for when the model called it."""

    server: str
    digest: str


Approval = Literal["once", "always", "denied", "typed"]
# A message that is left with a call "queued" never ran it, and with one "running" does not know.
CallState = Literal["queued", "running", "done", "error", "not_run", "unknown"]


class CallOutcome(BaseModel):
    approval: Approval
    state: CallState = "queued"
    shortened: bool = False


class ReplyDetails(BaseModel, allow_inf_nan=False):
    model: str = ""
    template: str = ""
    system_prompt: str = ""
    settings: dict[str, Any] = {}
    seed: int | None = None
    timings: dict[str, Any] = {}
    tokens: Count = 0
    tokens_per_second: float = 0.0
    # The tokens in each branch, by its label, and the most that a branch can hold.
    context: dict[str, Count] = {}
    n_ctx: Count = 0
    # The depth of the oldest message that the model was shown.
    first_depth: Count = 0
    consulted: list[ConsultedFile] = []
    lore: list[QuotedLore] = []
    # Names the lorebook entries that were activated but left out.
    lore_notice: str = ""
    # Names the MCP servers whose tools could not be offered.
    tools_notice: str = ""
    # By name, the called tools that Tiller can run.
    tool_origins: dict[str, ToolOrigin] = {}
    # In a message of results: one for each, if Tiller ran or the person denied any of the calls.
    outcomes: list[CallOutcome] = []
    # What the model read from the message, with Say it once. None if it was not read.
    wishes: list[Wish] | None = None
    guided_n: Count = 0
    changed_n: Count = 0
    # At how many tokens a ban made the decoder backtrack.
    turned_n: Count = 0
    divergence: float | None = None
    # The places in a schema, as JSON pointers, that the backend could not hold the reply to.
    unenforced: list[str] = []
    rules: list[RuleResult] = []
    error: str = ""
    # In a comparison: the heading, and the settings that the chat takes on if this reply is kept.
    label: str = ""
    adopt: dict[str, Any] = {}
    adopt_model: bool = False
    # Keeping this reply switches Stick to the file off.
    unsticks: bool = False
    # Keeping this reply empties the chat's steering, before `adopt` is applied.
    resets: bool = False

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "ReplyDetails":
        try:
            return cls.model_validate(stored)
        except ValidationError:
            return cls()

    def stored(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def count(self, entries: Trace) -> None:
        self.tokens += len(entries)
        self.guided_n += sum(entry["guided"] for entry in entries)
        self.changed_n += sum(entry["changed"] for entry in entries)
        self.turned_n += sum(bool(entry.get("banned")) for entry in entries)

    def same_settings_as(self, other: "ReplyDetails") -> bool:
        recipe = {"model", "template", "system_prompt", "settings", "wishes"}
        return self.model_dump(include=recipe) == other.model_dump(include=recipe)

    @property
    def guided(self) -> bool:
        return len(self.context) > 1

    @property
    def has_low_divergence(self) -> bool:
        return (
            bool(self.guided_n)
            # Little divergence is expected where a file agrees with the model.
            and WITHOUT_FILES not in self.context
            and self.divergence is not None
            and (self.divergence < _LOW_DIVERGENCE)
        )


def settings_for_record(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings for a reply's record, which must not repeat a list of thousands of phrases."""

    def brief(value: Any) -> Any:
        if not isinstance(value, list) or len(value) <= _LONGEST_RECORDED_LIST:
            return value
        digest = hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
        return f"{len(value):,} entries (checksum {digest})"

    return {name: brief(value) for name, value in settings.items()}


class TokenAlternative(BaseModel):
    id: int
    token: str
    p_main: Probability
    p_guided: Probability


class TracedToken(TokenAlternative):
    content: str
    p_branches: list[Probability]
    guided: bool
    changed: bool
    before: list[TokenAlternative]
    after: list[TokenAlternative]
    # The index of the part that the token adds to, or None for a delimiter between parts.
    part: int | None = 0
    # A person picked this token, not the sampler.
    chosen: bool = False
    # The bans that tokens sampled earlier at this position ran into.
    banned: list[str] = []

    @property
    def is_fragment(self) -> bool:
        """The token has only a character's first bytes. Its text goes with the completing token."""
        return not self.content and self.part is not None


_TOKENS = TypeAdapter(list[TracedToken])


def tokens_of(trace: Trace) -> list[TracedToken]:
    try:
        return _TOKENS.validate_python(trace)
    except ValidationError:
        return []


def rounded(value: Any) -> Any:
    """Three digits of a probability are plenty, and halve what a trace takes on the disk."""
    if isinstance(value, float):
        return float(f"{value:.3g}")
    if isinstance(value, list):
        return [rounded(item) for item in value]
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    return value
