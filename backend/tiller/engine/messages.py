"""The engine's requests, events and errors."""

from dataclasses import dataclass, field

from tiller.decoding.interface import StopType
from tiller.parts import ReplyFormat
from tiller.protocol.rules import RuleResult
from tiller.sampling import GuidanceSummary, SampledToken, TokenLogprobs
from tiller.settings import GenerationSettings


@dataclass(frozen=True)
class EngineRequest:
    """One completion. Prompts are tokens; the texts in `settings` are only reported."""

    prompt: list[int]
    settings: GenerationSettings
    negative: list[int] = field(default_factory=list)
    """The negative prompt. Empty means BOS if the model adds it, else the last prompt token."""
    weighted: list[tuple[list[int], float]] = field(default_factory=list)
    owner: str = ""
    """Cached prefixes are shared only among requests of one owner."""
    report_progress: bool = False
    score_prompt: bool = False
    """Send `PromptLogprobs` before any text. The whole prompt is evaluated again for it."""
    reply_start: str = ""
    """The assistant prefill that ends the prompt. By default, its last `cfg_offset` tokens."""
    report_held: bool = False
    """Stream uncommitted tokens too, as `HeldEvent`s."""
    layout: ReplyFormat | None = None
    """The reply's markers for reasoning and tool calls. Without them, all of it is the answer."""
    continues_prompt: bool = False
    """The reply continues the prompt's text, so a banned phrase may start in the prompt."""
    before_cursor: list[int] | None = None
    """Only when filling in the middle: the tokens that the reply continues."""
    slot: int = -1
    """The slot that the client names. It runs in another if that one is busy."""


@dataclass(frozen=True)
class Timings:
    cache_n: int = 0
    prompt_n: int = 0
    cfg_prompt_n: int = 0
    prompt_ms: float = 0.0
    predicted_n: int = 0
    predicted_ms: float = 0.0
    """Measured from the first token on, so it spans `predicted_n - 1` tokens."""
    draft_n: int = 0
    draft_n_accepted: int = 0


@dataclass(frozen=True)
class ProgressEvent:
    """Prefill progress in tokens, summed over the branches."""

    index: int
    slot: int
    total: int
    cache: int
    processed: int
    time_ms: float


@dataclass(frozen=True)
class PromptLogprobs:
    """The unguided logprobs of each prompt token after the first."""

    index: int
    logprobs: list[TokenLogprobs]


@dataclass(frozen=True)
class TextToken:
    choice: SampledToken
    content: str
    """The token's text: empty inside a multi-byte character, cut short before a stop string."""


@dataclass(frozen=True)
class TextEvent:
    """The next text of a reply: one token, or the few that make up one character."""

    index: int
    slot: int
    tokens: list[TextToken]
    prompt_length: int
    timings: Timings

    @property
    def content(self) -> str:
        return "".join(token.content for token in self.tokens)


@dataclass(frozen=True)
class HeldEvent:
    """A change in the held tokens: those that would follow the streamed text if the reply ended.

    Each `TextEvent` removes its tokens from the front of the held ones. Of the rest, the first
    `kept` stay, and `tokens` follow them.
    """

    index: int
    slot: int
    kept: int
    tokens: list[TextToken]
    prompt_length: int
    timings: Timings


@dataclass(frozen=True)
class ResultEvent:
    """The end of one completion. All its text came before, as `TextEvent`."""

    index: int
    slot: int
    stop_type: StopType
    stopping_word: str
    """The stop string, or the ban that backtracking could not avoid."""
    truncated: bool
    seed: int
    prompt_length: int
    """The prompt's length in tokens, after any truncation."""
    tokens: list[int]
    """Every token sampled, with the end token and those of a stop string."""
    tokens_cached: int
    timings: Timings
    guidance: GuidanceSummary
    unenforced: list[str] = field(default_factory=list)
    """A JSON pointer to each schema keyword that the grammar could not enforce."""
    rules: list[RuleResult] | None = None


Event = ProgressEvent | PromptLogprobs | TextEvent | HeldEvent | ResultEvent


@dataclass(frozen=True)
class SlotState:
    slot: int
    task: int
    owner: str
    settings: GenerationSettings
    prompt_length: int
    decoded: int
    speculative: bool = False


@dataclass
class Counters:
    prompt_tokens: int = 0
    prompt_tokens_cached: int = 0
    prompt_seconds: float = 0.0
    predicted_tokens: int = 0
    predicted_seconds: float = 0.0
    decodes: int = 0
    decode_seconds: float = 0.0
    busy_slots: int = 0
    """The number of busy slots, summed over all decodes."""
    longest_sequence: int = 0


class EngineError(RuntimeError):
    """A fault of the server, not of the request."""


class EngineStopped(EngineError):
    """The engine was closed, or has died."""


class QueueFull(RuntimeError):
    pass


class PromptTooLong(ValueError):
    def __init__(self, message: str, n_prompt_tokens: int, n_ctx: int) -> None:
        super().__init__(message)
        self.n_prompt_tokens = n_prompt_tokens
        self.n_ctx = n_ctx
