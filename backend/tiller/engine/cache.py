"""KV cache bookkeeping: each sequence's tokens and cells, prefix sharing and eviction."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from tiller.engine.checkpoints import Checkpoint, CheckpointBudget, enforce_budget, latest_up_to
from tiller.engine.moved_chunks import plan_chunks
from tiller.engine.prefixes import common_length
from tiller.engine.prompt_cache.keys import CacheScope
from tiller.engine.prompt_cache.snapshots import Snapshot
from tiller.llama import Context, LlamaError

# A sequence that differs from another in at most this many last tokens is cheap to recompute.
_NEAR_DUPLICATE_TAIL = 32


@dataclass(frozen=True)
class Reuse:
    """How a request treats earlier sequences, besides sharing their exact prefixes."""

    min_chunk: int = 0
    """`n_cache_reuse`. Above 0, the request takes shifted cells and keeps them for the next."""
    is_infill: bool = False


_EXACT = Reuse()


@dataclass(eq=False)
class CachedSequence:
    id: int
    owner: str
    tokens: list[int] = field(default_factory=list)
    cells: list[int] = field(default_factory=list)
    """An id for each token's KV cell. Sequences that share a cell have the same id for it."""
    shifted_from: int | None = None
    """Where tokens were first cut out. Later cells have seen those tokens, and are not exact."""
    checkpoints: list[Checkpoint] = field(default_factory=list)
    """The sequence's saved states, shortest first."""
    scope: CacheScope | None = None
    """Where the prompt cache keeps the sequence, if anywhere."""
    reuse: Reuse = _EXACT

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def reusable(self) -> int:
        return len(self) if self.shifted_from is None else self.shifted_from

    @property
    def exact_tokens(self) -> list[int]:
        return self.tokens[: self.reusable]

    def takes_shifted_from(self, source: "CachedSequence") -> bool:
        """Shifted cells carry a trace of removed text, so they stay in their conversation."""
        is_own = (self.owner, self.scope) == (source.owner, source.scope)
        return is_own and self.reuse.min_chunk > 0

    @property
    def last_checkpoints(self) -> list[Checkpoint]:
        """The checkpoints worth exporting: those near the end of the last prompt."""
        return [each for each in self.checkpoints if not each.temporary][-2:]


class KvCache:
    """A mirror of llama.cpp's KV cache. Every change to that cache goes through this class."""

    def __init__(self, context: Context, budget: CheckpointBudget, offloads: bool = False) -> None:
        self._context = context
        self._budget = budget
        self.has_blocks = offloads and context.has_blocks
        self.capacity = context.sequences - self.has_blocks
        """How many sequences can exist. With blocks, the last id is kept for copying them."""
        self.before_drop: Callable[[CachedSequence, bool], None] = lambda *_: None
        """Told of an idle sequence's end, and whether another in its scope continues it."""
        self._unused_ids = list(reversed(range(self.capacity)))
        self._cell_ids = count()
        self._refs: Counter[int] = Counter()
        self.busy: list[CachedSequence] = []
        self.idle: list[CachedSequence] = []
        """Finished sequences kept for prefix reuse, least recently used first."""

    @property
    def free_cells(self) -> int:
        return self._context.cells - len(self._refs)

    def open(
        self, owner: str, scope: CacheScope | None = None, reuse: Reuse = _EXACT
    ) -> CachedSequence:
        """A new empty sequence. The caller must ensure that some sequence id is not busy."""
        if not self._unused_ids:
            self.drop(next(filter(self._is_near_duplicate, self.idle), self.idle[0]))
        sequence = CachedSequence(self._unused_ids.pop(), owner, scope=scope, reuse=reuse)
        self.busy.append(sequence)
        return sequence

    def _is_near_duplicate(self, sequence: CachedSequence) -> bool:
        """Whether another sequence shares all but this one's last few cells."""
        ending = min(_NEAR_DUPLICATE_TAIL, len(sequence) // 2)
        return self._refs[sequence.cells[-1 - ending]] > 1

    def release(self, sequence: CachedSequence) -> None:
        self.busy.remove(sequence)
        if sequence.reuse.is_infill:
            self._drop_superseded(sequence)
        self.idle.append(sequence)
        if not sequence.reuse.min_chunk:
            self.truncate(sequence, sequence.reusable)
        if not sequence.tokens:
            self.drop(sequence)

    def _drop_superseded(self, latest: CachedSequence) -> None:
        """Drop the infills of earlier keystrokes, whose suffixes would fill the cache."""
        for older in [each for each in self.idle if each.reuse.is_infill]:
            if common_length(older.cells, latest.cells) > len(older) // 2:
                self.drop(older)

    def evict(self) -> bool:
        """Drop the idle sequence that was used longest ago, if there is one."""
        if not self.idle:
            return False
        self.drop(self.idle[0])
        return True

    def extend(self, sequence: CachedSequence, tokens: list[int]) -> None:
        """Record tokens that go into the next batch."""
        cells = [next(self._cell_ids) for _ in tokens]
        sequence.tokens += tokens
        sequence.cells += cells
        self._refs.update(cells)

    def checkpoint(self, sequence: CachedSequence, *, temporary: bool = False) -> None:
        """Save the sequence's current state, so that it can be rolled back to this length."""
        own = sequence.checkpoints
        if own and own[-1].length == len(sequence):
            return
        own.append(Checkpoint(len(sequence), self._context.save(sequence.id), temporary))
        enforce_budget([each.checkpoints for each in self.busy + self.idle], self._budget)

    def can_return_to_end(self, sequence: CachedSequence) -> bool:
        """Whether tokens added from now on can be undone. Saves a checkpoint if that takes one."""
        if not (self._context.needs_checkpoints and sequence.tokens):
            return True
        if self._budget.per_sequence:
            self.checkpoint(sequence, temporary=True)
        return any(each.length == len(sequence) for each in sequence.checkpoints)

    def truncate(self, sequence: CachedSequence, length: int) -> None:
        """Keep the first `length` tokens, or fewer if the model must roll back to a checkpoint."""
        if length >= len(sequence):
            return
        context = self._context
        if not self._can_resume_at(sequence, length):
            checkpoint = latest_up_to(sequence.checkpoints, length)
            length = checkpoint.length if checkpoint else 0
            if checkpoint:
                context.restore(sequence.id, checkpoint.state)
                checkpoint.touch()
        if length and context.truncate(sequence.id, length):
            self._remove_range(sequence, length, len(sequence))
        else:
            self.clear(sequence)

    def undo_draft(self, sequence: CachedSequence, length: int) -> None:
        """As `truncate`, right after a batch with a draft, which a recurrent model may undo."""
        is_within = 0 < len(sequence) - length <= self._context.undo_depth
        if is_within and length and self._context.undo(sequence.id, length):
            self._remove_range(sequence, length, len(sequence))
        else:
            self.truncate(sequence, length)

    def _can_resume_at(self, sequence: CachedSequence, length: int) -> bool:
        context = self._context
        return length == len(sequence) or (
            context.can_rewind and context.can_resume(sequence.id, length)
        )

    def clear(self, sequence: CachedSequence) -> None:
        self._context.truncate(sequence.id, 0)
        self._remove_range(sequence, 0, len(sequence))

    def adopt_prefix(
        self, sequence: CachedSequence, wanted: list[int], sources: list[CachedSequence]
    ) -> int:
        """Share the longest prefix of `wanted` that a source has. Returns the tokens gained."""
        had = len(sequence)
        offers = [(self._reusable_length(sequence, source, wanted), source) for source in sources]
        length, source = max(offers, key=lambda offer: offer[0], default=(0, sequence))
        if length <= had:
            return 0
        self._share_all(sequence, source)
        shares_window = self._context.has_short_window and self._can_resume_at(source, length)
        self.truncate(sequence, length)
        if len(sequence) == len(source) and source in self.idle:
            self.drop(source, is_continued=source.scope == sequence.scope)
        elif shares_window and sequence.tokens:
            # llama.cpp never writes over a shared cell, so shared windows would fill their cache.
            self._context.restore(sequence.id, self._context.save(sequence.id))
        return max(0, len(sequence) - had)

    def adopt_chunks(self, sequence: CachedSequence, wanted: list[int]) -> None:
        """Take over the idle sequence that gives most of `wanted` once its gaps are closed."""
        if not (sequence.reuse.min_chunk and self._context.can_shift):
            return
        # A cell has one position for all its owners, so those of other requests cannot move.
        in_use = {cell for other in self.busy if other is not sequence for cell in other.cells}
        offers = [
            (plan, source)
            for source in reversed(self.idle)
            if sequence.takes_shifted_from(source) and min(source.tokens) >= 0
            if (plan := plan_chunks(source.tokens, wanted, sequence.reuse.min_chunk)).gaps
            if plan.length > len(sequence)
            and in_use.isdisjoint(source.cells[plan.gaps[0].stop : plan.end])
        ]
        if not offers:
            return
        plan, source = max(offers, key=lambda offer: offer[0].length)
        self._share_all(sequence, source)
        self.truncate(sequence, plan.end)
        moving = set(sequence.cells[plan.gaps[0].stop :])
        for sharer in [each for each in self.idle if not moving.isdisjoint(each.cells)]:
            self.drop(sharer)
        for gap in reversed(plan.gaps):
            self.cut(sequence, gap.start, len(gap))

    def _share_all(self, sequence: CachedSequence, source: CachedSequence) -> None:
        self.clear(sequence)
        self._context.copy(source.id, sequence.id)
        sequence.tokens, sequence.cells = source.tokens.copy(), source.cells.copy()
        self._refs.update(sequence.cells)
        sequence.checkpoints, sequence.shifted_from = source.checkpoints.copy(), source.shifted_from

    def _reusable_length(
        self, sequence: CachedSequence, source: CachedSequence, wanted: list[int]
    ) -> int:
        had = len(sequence)
        usable = len(source) if sequence.takes_shifted_from(source) else source.reusable
        if usable <= had or source.tokens[had : had + 1] != wanted[had : had + 1]:
            return 0
        length = min(usable, common_length(source.tokens, wanted))
        if self._can_resume_at(source, length):
            return length
        checkpoint = latest_up_to(source.checkpoints, length)
        return checkpoint.length if checkpoint else 0

    def cut(self, sequence: CachedSequence, start: int, length: int) -> None:
        """Remove `length` tokens at `start`, and the tail too if it cannot be shifted down."""
        moving = sequence.cells[start + length :]
        # A cell has one position for all its owners, so a shared one must stay where it is.
        if moving and self._context.can_shift and all(self._refs[cell] == 1 for cell in moving):
            self._context.shift(sequence.id, start, length)
            shifted_from = min(start, sequence.reusable)
            self._remove_range(sequence, start, start + length)
            sequence.shifted_from = shifted_from
        else:
            self.truncate(sequence, start)

    def export(self, sequence: CachedSequence) -> Snapshot:
        state = self._context.save(sequence.id, whole=True)
        checkpoints = {each.length: each.state for each in sequence.last_checkpoints}
        return Snapshot(0, sequence.tokens.copy(), state, checkpoints)

    def export_block(self, sequence: CachedSequence, start: int, end: int) -> Snapshot:
        context, scratch = self._context, self.capacity
        context.copy_range(sequence.id, scratch, start, end)
        try:
            return Snapshot(start, sequence.tokens[start:end], context.save(scratch, whole=True))
        finally:
            context.truncate(scratch, 0)

    def load(self, sequence: CachedSequence, snapshot: Snapshot) -> bool:
        """Make a busy sequence end as the snapshot does. Returns False if there is no room."""
        if len(snapshot.tokens) > self._context.cells:
            return False
        while self.free_cells < len(snapshot.tokens):
            if not self.evict():
                return False
        if self.has_blocks:
            self._append_block(sequence, snapshot)
            return True
        self.clear(sequence)
        try:
            self._context.restore(sequence.id, snapshot.state, whole=True)
        except LlamaError:
            self.clear(sequence)
            raise
        self.extend(sequence, snapshot.tokens)
        sequence.checkpoints = [Checkpoint(*each, False) for each in snapshot.checkpoints.items()]
        enforce_budget([each.checkpoints for each in self.busy + self.idle], self._budget)
        return True

    def _append_block(self, sequence: CachedSequence, block: Snapshot) -> None:
        """The sequence keeps the cells that it has, which it may share with others."""
        context, scratch = self._context, self.capacity
        try:
            context.restore(scratch, block.state, whole=True)
            context.copy_range(scratch, sequence.id, len(sequence), block.start + len(block.tokens))
        finally:
            context.truncate(scratch, 0)
        self.extend(sequence, block.tokens[len(sequence) - block.start :])

    def _remove_range(self, sequence: CachedSequence, start: int, end: int) -> None:
        for cell in sequence.cells[start:end]:
            self._refs[cell] -= 1
            if not self._refs[cell]:
                self._refs.pop(cell)
        del sequence.tokens[start:end], sequence.cells[start:end]
        sequence.checkpoints = [each for each in sequence.checkpoints if each.length <= start]
        if sequence.reusable >= len(sequence):
            sequence.shifted_from = None

    def drop(self, sequence: CachedSequence, *, is_continued: bool = False) -> None:
        self.before_drop(sequence, is_continued)
        self.clear(sequence)
        self.idle.remove(sequence)
        self._unused_ids.append(sequence.id)
