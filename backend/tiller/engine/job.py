"""One completion's progress, from its prompts to its result."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from tiller.decoding.interface import Decoder, OutputToken, StopReason
from tiller.engine.cache import CachedSequence, Reuse
from tiller.engine.messages import (
    EngineRequest,
    ProgressEvent,
    PromptLogprobs,
    ResultEvent,
    Timings,
)
from tiller.engine.prompt_cache.keys import CacheScope
from tiller.guards import limits
from tiller.llama.adapters import Scales
from tiller.llama.patches import Tile
from tiller.sampling import GuidanceSummary, SampledToken, TokenLogprobs
from tiller.sampling.constraints.grammar import unenforced
from tiller.settings import GenerationSettings

_task_numbers = count()
_tickets = count()


def max_tokens(settings: GenerationSettings) -> int:
    wanted = settings.n_predict
    return limits.MAX_PREDICT if wanted < 0 else min(wanted, limits.MAX_PREDICT)


class Submission:
    """The completions of one API request. Fair scheduling counts their slots together."""

    def __init__(self) -> None:
        self.requeue()

    def requeue(self) -> None:
        self.ticket = next(_tickets)


@dataclass(frozen=True)
class SampledMessage:
    """A committed token, sent from the engine's thread to `Generation`, which detokenizes it."""

    index: int
    slot: int
    sampled: SampledToken
    piece: bytes
    safe_bytes: int
    timings: Timings


@dataclass(frozen=True)
class HeldMessage:
    """The uncommitted tokens that would be sent if the reply ended now."""

    index: int
    slot: int
    tokens: list[tuple[SampledToken, bytes]]
    timings: Timings


@dataclass(frozen=True)
class FinishedMessage:
    result: ResultEvent
    length: int | None
    """The reply's length in bytes, if it ends inside a token or before its last ones."""


Message = (
    ProgressEvent | PromptLogprobs | SampledMessage | HeldMessage | FinishedMessage | Exception
)


@dataclass(eq=False)
class Branch:
    tokens: list[int]
    """The prompt and the reply so far, committed or not, less what context shifts dropped."""
    keep: int
    sequence: CachedSequence = field(default_factory=lambda: CachedSequence(-1, ""))
    """The branch's sequence in the KV cache, while its job is running."""
    checkpoint_positions: set[int] = field(default_factory=set)
    """The sequence lengths at which to save a checkpoint."""
    tiles: dict[int, Tile] = field(default_factory=dict)
    """The prompt's image tiles by start index. A branch with images is never context-shifted."""
    restoring: Iterator[None] | None = None
    """The rest of the branch's restoration from the prompt cache, until that has ended."""
    _dropped: list[int] = field(default_factory=list)

    @property
    def pending(self) -> list[int]:
        return self.tokens[len(self.sequence) :]

    @property
    def backlog(self) -> int:
        """How many tokens still need prefill before the last one, whose logits are sampled."""
        return len(self.tokens) - len(self.sequence) - 1

    @property
    def next_checkpoint(self) -> int | None:
        ahead = (n for n in self.checkpoint_positions if len(self.sequence) < n < len(self.tokens))
        return min(ahead, default=None)

    @property
    def text_backlog(self) -> int:
        """The backlog up to the next image tile, which cannot share a batch with text."""
        read = len(self.sequence)
        return min((start - read for start in self.tiles if start >= read), default=self.backlog)

    def shift(self) -> tuple[int, int]:
        """Drop the older half of the tokens after `keep`. Returns the cut's start and length."""
        start = self.keep + 1
        length = (len(self.tokens) - 1 - start) // 2
        self._dropped += self.tokens[start : start + length]
        del self.tokens[start : start + length]
        return start, length

    def replace_end(self, count: int, tokens: list[int]) -> int:
        """Replace the last `count` tokens. Returns the length of the unchanged prefix."""
        start = self.keep + 1
        unchanged = len(self.tokens) - count
        if self._dropped and unchanged <= start:
            # Backtracking reaches tokens that a context shift dropped, so restore them.
            self.tokens[start:start], self._dropped = self._dropped, []
            unchanged = min(start, len(self.tokens) - count)
        self.tokens[len(self.tokens) - count :] = tokens
        return unchanged


class Job:
    def __init__(
        self,
        index: int,
        request: EngineRequest,
        branches: list[Branch],
        decoder: Decoder,
        seed: int,
        cut: bool,
        adapter_scales: Scales = (),
    ) -> None:
        self.index = index
        self.task = next(_task_numbers)
        self.submission = Submission()
        self.request = request
        self.settings = request.settings
        self.adapter_scales = adapter_scales
        owner = request.owner
        self.cache_owner = f"{adapter_scales}\n{owner}" if adapter_scales else owner
        """Jobs share KV cells only if this is equal: LoRA scales change what a cell holds."""
        self.scope: CacheScope | None = None
        # A chat's cells are always exact, so that an edited or dropped turn leaves no trace.
        moves = request.continues_prompt and self.settings.cache_prompt
        min_chunk = self.settings.n_cache_reuse if moves else 0
        self.reuse = Reuse(min_chunk, is_infill=request.before_cursor is not None)
        self.branches = branches
        self.decoder = decoder
        self.seed = seed
        self.summary = GuidanceSummary()
        self.truncated = cut
        self._unenforced = unenforced(request.settings)
        self.prompt_length = len(branches[0].tokens)
        self.prefill_done = False
        self.may_backtrack = False
        """Whether the decoder has held tokens back, so that the job needs regular checkpoints."""
        self.generated: list[int] = []
        self.scores: list[TokenLogprobs] | None = [] if request.score_prompt else None
        """The prompt tokens' logprobs so far; None once they are sent, or if not requested."""
        self.slot = -1
        self.cancelled = False
        self.deliver: Callable[[list[Message]], None] = lambda messages: None
        self.outbox: list[Message] = []
        self.timings = Timings()
        self.reused = 0
        self.started_at: float | None = None
        self._first_token_at = 0.0

    @property
    def remaining(self) -> int:
        return max_tokens(self.settings) - len(self.generated)

    @property
    def is_prefilling(self) -> bool:
        return any(branch.backlog for branch in self.branches)

    @property
    def is_restoring(self) -> bool:
        return any(branch.restoring for branch in self.branches)

    def may_share_with(self, other: "Job") -> bool:
        same_owner = self.cache_owner == other.cache_owner
        return other is self or (self.settings.cache_prompt and same_owner)

    def count(self, **amounts: int) -> None:
        totals = {name: getattr(self.timings, name) + amount for name, amount in amounts.items()}
        self.timings = replace(self.timings, **totals)

    def finish_prefill(self) -> None:
        self.prefill_done = True
        self._first_token_at = time.perf_counter()
        self.timings = replace(self.timings, prompt_ms=self._elapsed_ms())

    def commit(self, output: OutputToken, is_end: bool) -> None:
        sampled = output.sampled
        self.generated.append(sampled.token)
        self.timings = replace(
            self.timings,
            predicted_n=len(self.generated),
            predicted_ms=(time.perf_counter() - self._first_token_at) * 1000,
        )
        if sampled.guided and not is_end:
            self.summary.add(sampled.changed, sampled.trace)
        if output.piece is not None:
            self.outbox.append(
                SampledMessage(
                    self.index, self.slot, sampled, output.piece, output.safe_bytes, self.timings
                )
            )

    def progress(self) -> ProgressEvent:
        total = sum(len(branch.tokens) for branch in self.branches)
        processed = sum(len(branch.sequence) for branch in self.branches)
        return ProgressEvent(
            self.index, self.slot, total, min(self.reused, total), processed, self._elapsed_ms()
        )

    def uncommitted(self) -> HeldMessage:
        tokens = [(output.sampled, output.piece or b"") for output in self.decoder.releasable()]
        return HeldMessage(self.index, self.slot, tokens, self.timings)

    def finished(self, stop_reason: StopReason) -> FinishedMessage:
        result = ResultEvent(
            index=self.index,
            slot=self.slot,
            stop_type=stop_reason.type,
            stopping_word=stop_reason.cause,
            truncated=self.truncated,
            seed=self.seed,
            prompt_length=self.prompt_length,
            tokens=self.generated,
            tokens_cached=len(self.branches[0].sequence),
            timings=self.timings,
            guidance=self.summary,
            unenforced=self._unenforced,
            rules=self.decoder.rule_results(stop_reason),
        )
        return FinishedMessage(result, stop_reason.length)

    def _elapsed_ms(self) -> float:
        return (time.perf_counter() - self.started_at) * 1000 if self.started_at else 0.0
