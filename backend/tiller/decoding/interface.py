"""The interface between the engine and a decoding strategy."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from tiller.llama import Logits, Vocabulary
from tiller.protocol.rules import RuleResult
from tiller.sampling import SampledToken
from tiller.sampling.lookahead import Lookahead
from tiller.settings import GenerationSettings

if TYPE_CHECKING:
    from tiller.decoding.basic import BasicDecoder

StopType = Literal["eos", "word", "limit", "banned"]
DraftTokens = list[tuple[int, float]]
"""Speculative tokens, each with the probability that the draft is right up to it."""


@dataclass(frozen=True)
class DecodeRequest:
    """The inputs of one completion's decoder."""

    settings: GenerationSettings
    vocabulary: Vocabulary
    prompts: Sequence[Sequence[int]]
    """The main prompt's tokens, then those of the guidance prompts."""
    reply_start: str
    """The assistant prefill: reply text with which the prompts already end."""
    max_tokens: int
    context_room: float
    """How many more tokens the context holds. Infinite if it is shifted when full."""
    special: bool
    """Render control tokens as text."""
    uses_speculation: bool
    """Whether the engine verifies draft tokens for this request."""
    continues_prompt: bool = False
    """The reply continues the prompt's text, so a banned phrase may start in the prompt."""
    before_cursor: Sequence[int] | None = None
    """When filling in the middle, the tokens that the reply continues."""


@dataclass(frozen=True, eq=False)
class OutputToken:
    """A sampled token with its bytes, as a decoder outputs it."""

    sampled: SampledToken
    piece: bytes | None
    """The token's bytes, or None for an end-of-generation token that is not rendered."""
    safe_bytes: int
    """How many bytes of the reply so far are certain not to be part of a stop string."""
    snapshot: "BasicDecoder | None" = None
    """The decoder's state before this token, for backtracking. None unless reversible."""
    marker_bytes: int = 0
    """How many of the reply's last bytes may yet prove to be a marker, such as a tool call's."""


@dataclass(frozen=True)
class StopReason:
    type: StopType
    cause: str = ""
    """The stop string or the ban that ended the reply, if any."""
    length: int | None = None
    """The reply's length in bytes, if a stop string or `n_indent` cuts into its tokens."""


@dataclass(frozen=True)
class DecodeStep:
    outputs: list[OutputToken] = field(default_factory=list)
    """The tokens committed in this step: they are streamed and never retracted."""
    stop_reason: StopReason | None = None


class Decoder(ABC):
    """Turns logits into the tokens of one reply.

    After its prompt, every branch evaluates the committed tokens and then `uncommitted`. A decoder
    appends by extending that list, backtracks by shortening it, and commits by returning tokens.
    """

    @abstractmethod
    def advance(self, rows: Sequence[Logits]) -> DecodeStep:
        """Take one step. `rows` has each branch's next-token logits, valid only during the call."""

    @property
    @abstractmethod
    def guided(self) -> bool:
        """Whether the decoder may still need the guidance branches. Once false, it stays false."""

    @abstractmethod
    def lookahead(self) -> Lookahead:
        """A sampler for guessing the tokens after `uncommitted`. It leaves the decoder as it is."""

    @property
    def held(self) -> list[OutputToken]:
        """Sampled tokens after the committed ones, which backtracking may still discard."""
        return []

    @property
    def uncommitted(self) -> list[int]:
        """The held tokens, with any among them that only the model is to see."""
        return [output.sampled.token for output in self.held]

    def releasable(self) -> list[OutputToken]:
        """The held tokens that can be committed if the reply has to end now."""
        return self.held

    def draft_tokens(self, limit: int) -> DraftTokens:
        """Up to `limit` guesses at the next tokens, made without a model."""
        return []

    def rule_results(self, stop_reason: StopReason) -> list[RuleResult] | None:
        """Once the reply has ended, the verdict on each of its rules, if it has any."""
        return None


class ReversibleDecoder(Decoder):
    """A decoder that an outer one can direct, and take back to an earlier token."""

    @abstractmethod
    def advance(
        self, rows: Sequence[Logits], ruled_out: Collection[int] = (), forced: int | None = None
    ) -> DecodeStep:
        """Take one step, with the `forced` token unless something else forbids that."""

    @abstractmethod
    def without(self, discarded: Sequence[OutputToken]) -> "ReversibleDecoder":
        """The decoder as it was before its last tokens, whether it has committed them or not."""


class DecoderWrapper(Decoder):
    """A decoder that delegates to an inner one whatever it does not override."""

    def __init__(self, inner: Decoder) -> None:
        self._inner = inner

    @property
    def guided(self) -> bool:
        return self._inner.guided

    def lookahead(self) -> Lookahead:
        return self._inner.lookahead()

    @property
    def held(self) -> list[OutputToken]:
        return self._inner.held

    @property
    def uncommitted(self) -> list[int]:
        return self._inner.uncommitted

    def releasable(self) -> list[OutputToken]:
        return self._inner.releasable()

    def draft_tokens(self, limit: int) -> DraftTokens:
        return self._inner.draft_tokens(limit)

    def rule_results(self, stop_reason: StopReason) -> list[RuleResult] | None:
        return self._inner.rule_results(stop_reason)
