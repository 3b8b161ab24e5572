"""Drafts with the main model's own prediction head (MTP), which reads its hidden states."""

from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from tiller.engine.drafts.reader import DraftReader, LoadedDraft
from tiller.engine.job import Job
from tiller.engine.prefixes import common_length
from tiller.llama import Batch, Context, Logits
from tiller.llama.context import HiddenState
from tiller.llama.heads import HeadContext


@dataclass
class _Stretch:
    """The latest tokens in a row that the main model has evaluated for a job, with their states."""

    start: int
    tokens: list[int] = field(default_factory=list)
    states: list[HiddenState] = field(default_factory=list)
    exact: int = 0
    """How many of the head's cells were computed from these states, and not from its own."""
    own_state: HiddenState | None = None
    """The head's state at its last output, which stands in for the main model's in a draft."""

    def truncate(self, length: int) -> None:
        del self.tokens[length:], self.states[length:]
        self.exact = min(self.exact, length)


class HeadReader(DraftReader):
    """The head sees what was evaluated for the job itself: cached cells come without states."""

    reads_any_tokens = False

    def __init__(self, draft: LoadedDraft, main: Context) -> None:
        super().__init__(draft, draft.n_vocab)
        assert isinstance(draft.context, HeadContext)
        self._head, self._main = draft.context, main
        self._stretches: dict[Job, _Stretch] = {}
        main.keep_hidden_states()

    def observe(self, batch: Batch, jobs: list[Job]) -> None:
        states = self._main.hidden_states(len(batch))
        owners = {job.branches[0].sequence.id: job for job in jobs}
        for sequence, group in groupby(range(len(batch)), batch.sequences.__getitem__):
            if job := owners.get(sequence):
                rows = list(group)
                stretch = self._stretch_up_to(job, batch.positions[rows[0]])
                stretch.tokens += [batch.tokens[row] for row in rows]
                stretch.states += [states[row].copy() for row in rows]
                if len(stretch.tokens) >= self.window:
                    gone = len(stretch.tokens) - self.window // 2
                    rest = stretch.tokens[gone:], stretch.states[gone:]
                    self._stretches[job] = _Stretch(stretch.start + gone, *rest)

    def _stretch_up_to(self, job: Job, position: int) -> _Stretch:
        stretch = self._stretches.get(job)
        if not (stretch and 0 <= position - stretch.start <= len(stretch.tokens)):
            stretch = self._stretches[job] = _Stretch(position)
        stretch.truncate(position - stretch.start)
        return stretch

    def visible(self, job: Job) -> list[int]:
        """The tokens that follow one with a known state."""
        if not (stretch := self._stretches.get(job)):
            return []
        tokens = job.branches[0].tokens[stretch.start :]
        stretch.truncate(common_length(stretch.tokens, tokens[:-1]))
        if len(stretch.tokens) != len(tokens) - 1:
            # A context shift has moved the tokens.
            del self._stretches[job]
            return []
        return tokens[1:]

    def align(self, job: Job, tokens: list[int]) -> int:
        if (sequence := self._sequences.get(job)) is None:
            sequence = self._sequences[job] = self._cache.open(job.cache_owner)
        same = common_length(sequence.tokens, tokens[:-1])
        self._cache.truncate(sequence, min(same, self._stretches[job].exact))
        return len(tokens) - len(sequence)

    def next_logits(self, tokens: dict[Job, list[int]]) -> list[Logits]:
        logits, row = super().next_logits(tokens), -1
        for job, new in tokens.items():
            row += len(new)
            self._stretches[job].own_state = self._head.state_of_output(row)
        return logits

    def _input_states(self, job: Job, start: int, count: int) -> list[HiddenState]:
        stretch = self._stretches[job]
        if known := stretch.states[start : start + count]:
            stretch.exact = start + len(known)
            return known
        assert stretch.own_state is not None, "a draft grows by one token after an output"
        return [stretch.own_state]

    def _blank_batch(self, size: int) -> Batch:
        batch = super()._blank_batch(size)
        batch.states = [np.ones(self._head.state_size, np.float32)] * size
        return batch

    def release(self, job: Job) -> None:
        self._stretches.pop(job, None)
        super().release(job)
        self.drop_idle()
