"""Evaluates requests' tokens on the draft model, which has a KV cache of its own."""

import time
from collections import deque
from dataclasses import dataclass
from statistics import median

import numpy as np

from tiller.engine.cache import CachedSequence, KvCache
from tiller.engine.checkpoints import CheckpointBudget
from tiller.engine.job import Job
from tiller.engine.job_factory import cut_prompt
from tiller.engine.prefixes import common_length
from tiller.llama import Batch, Context, Logits
from tiller.llama.context import HiddenState

# Attention leans on a text's first tokens, so they stay when the window moves on.
_KEPT_START = 4
_TIMED_CHUNK = 16
_TIMES_KEPT = 9
# The longest that streams wait in one step while the draft model reads a prompt.
_CHUNK_SECONDS = 0.15


@dataclass(frozen=True)
class LoadedDraft:
    context: Context
    window: int
    """The most tokens of a request that the draft model sees."""
    n_vocab: int


class DraftReader:
    """A job has one sequence here, for its main branch. It lags behind until it is needed."""

    reads_any_tokens = True
    """Whether it can go on from draft tokens that are not its own."""

    def __init__(self, draft: LoadedDraft, n_vocab: int) -> None:
        """`n_vocab` is the main model's."""
        self._draft = draft
        self._n_vocab = n_vocab
        self._cache = KvCache(draft.context, CheckpointBudget())
        self._sequences: dict[Job, CachedSequence] = {}
        self._step_times: deque[float] = deque(maxlen=_TIMES_KEPT)
        self._token_times: deque[float] = deque(maxlen=_TIMES_KEPT)
        self.window = draft.window

    def warm_up(self) -> None:
        """Take the first times. The first decode is left out, since it waits for the disk."""
        context = self._draft.context
        for size in (1, *[1, _TIMED_CHUNK] * 3):
            batch = self._blank_batch(size)
            started = time.perf_counter()
            context.decode(batch)
            times = self._step_times if size == 1 else self._token_times
            times.append((time.perf_counter() - started) / size)
            context.truncate(0, 0)
        self._step_times.popleft()

    def _blank_batch(self, size: int) -> Batch:
        batch = Batch()
        batch.add(0, 0, [0] * size, outputs=int(size == 1))
        return batch

    def observe(self, batch: Batch, jobs: list[Job]) -> None:
        """Called after each batch of the main model."""

    def seconds(self, unread: int) -> float:
        """The time that it takes to read so many tokens and draft one."""
        return median(self._step_times) + max(0, unread - 1) * median(self._token_times)

    def record_step(self, seconds: float) -> None:
        self._step_times.append(seconds)

    @property
    def chunk_size(self) -> int:
        size = max(_TIMED_CHUNK, int(_CHUNK_SECONDS / median(self._token_times)))
        return min(size, self._draft.context.batch_size)

    def visible(self, job: Job) -> list[int]:
        """What the draft model sees of a job: its end, without pictures and unknown tokens."""
        tokens = cut_prompt(job.branches[0].tokens, _KEPT_START, self.window)
        is_plain = self.knows(min(tokens)) and self.knows(max(tokens))
        return tokens if is_plain else list(filter(self.knows, tokens))

    def knows(self, token: int) -> bool:
        return 0 <= token < self._draft.n_vocab

    def align(self, job: Job, tokens: list[int]) -> int:
        """Keep what is cached of `tokens`, short of the last. Returns how many are unread."""
        cache = self._cache
        if (sequence := self._sequences.get(job)) is None:
            sequence = self._sequences[job] = cache.open(job.cache_owner)
            sources = [each for each in cache.busy + cache.idle if each.owner == job.cache_owner]
            cache.adopt_prefix(sequence, tokens[:-1], sources)
        cache.truncate(sequence, min(len(tokens) - 1, common_length(sequence.tokens, tokens)))
        return len(tokens) - len(sequence)

    def unread(self, job: Job, tokens: list[int]) -> list[int]:
        return tokens[len(self._sequences[job]) :]

    def make_room(self, rows: int) -> bool:
        while rows > self._cache.free_cells and self._cache.evict():
            pass
        return rows <= min(self._cache.free_cells, self._draft.context.batch_size)

    def read(self, job: Job, tokens: list[int]) -> None:
        """Read a chunk of a prompt, without logits."""
        started = time.perf_counter()
        self._decode({job: tokens}, outputs=0)
        if len(tokens) >= _TIMED_CHUNK:
            self._token_times.append((time.perf_counter() - started) / len(tokens))

    def next_logits(self, tokens: dict[Job, list[int]]) -> list[Logits]:
        """For each job, the logits after these further tokens, in the main model's vocabulary."""
        rows = self._decode(tokens, outputs=1)
        if (missing := self._n_vocab - self._draft.n_vocab) > 0:
            return [np.pad(row, (0, missing), constant_values=-np.inf) for row in rows]
        return [row[: self._n_vocab] for row in rows]

    def _decode(self, tokens: dict[Job, list[int]], outputs: int) -> list[Logits]:
        batch = Batch()
        for job, new in tokens.items():
            sequence = self._sequences[job]
            batch.add(sequence.id, len(sequence), new, outputs)
            batch.states += self._input_states(job, len(sequence), len(new))
            self._cache.extend(sequence, new)
        try:
            return self._draft.context.decode(batch)
        except Exception:
            for job in tokens:
                self._cache.clear(self._sequences[job])
            raise

    def _input_states(self, job: Job, start: int, count: int) -> list[HiddenState]:
        return []

    def release(self, job: Job) -> None:
        if (sequence := self._sequences.pop(job, None)) is not None:
            self._cache.release(sequence)

    def close(self) -> None:
        self._draft.context.close()

    def drop_idle(self) -> None:
        while self._cache.evict():
            pass
