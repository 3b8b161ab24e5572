"""The stages of the sampler chain that llama.cpp lacks, or runs over more tokens than needed."""

import copy
from collections import deque
from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np

from tiller.llama import Candidates, Logits, NativeSampler, Vocabulary

# llama.cpp's infill sampler compares every pair of candidates, and aborts on a longer token.
_INFILL_CANDIDATES, _INFILL_PIECE_BYTES = 256, 512


class SamplerStage(Protocol):
    def apply(self, candidates: Candidates) -> None: ...

    def accept(self, token: int) -> None:
        """Record the sampled token. Stateless stages ignore it."""
        return


class Penalty:
    """A llama.cpp penalty sampler, run only on the tokens in its window: it changes no other."""

    def __init__(
        self,
        native: NativeSampler,
        window: int,
        history: Sequence[int],
        exempt: frozenset[int] = frozenset(),
    ) -> None:
        self._native = native
        self._recent: deque[int] = deque(maxlen=window)
        self._exempt = exempt
        for token in history[-window:]:
            self.accept(token)

    def accept(self, token: int) -> None:
        self._native.accept(token)
        self._recent.append(token)

    def copy(self) -> Self:
        clone = copy.copy(self)
        clone._native, clone._recent = self._native.copy(), self._recent.copy()
        return clone

    def apply_to_row(self, logits: Logits) -> None:
        ids = np.fromiter(set(self._recent) - self._exempt, np.intp)
        logits[ids] = self._penalised(ids, logits[ids])

    def apply(self, candidates: Candidates) -> None:
        rows = candidates.rows
        affected = ~np.isin(rows["id"], list(self._exempt))
        rows["logit"][affected] = self._penalised(rows["id"][affected], rows["logit"][affected])
        candidates.native.sorted = False

    def _penalised(self, ids: np.ndarray, logits: Logits) -> Logits:
        if not len(ids):
            return logits
        candidates = Candidates(ids, logits)
        self._native.apply(candidates)
        # DRY can overflow to minus infinity, which would leave nothing to draw from.
        penalised: Logits = np.maximum(candidates.rows["logit"], np.minimum(logits, -1e30))
        return penalised


class TailFree(SamplerStage):
    """Tail-free sampling, which llama.cpp removed: cuts the sorted probabilities' flat tail."""

    def __init__(self, z: float, min_keep: int) -> None:
        self._z = z
        self._min_keep = max(1, min_keep)

    def apply(self, candidates: Candidates) -> None:
        rows = candidates.rows
        if len(rows) <= 2:
            return
        rows[:] = rows[np.argsort(-rows["logit"], kind="stable")]
        candidates.native.sorted = True
        weights = np.exp(rows["logit"] - rows["logit"][0])
        curvature = np.abs(np.diff(weights / weights.sum(), n=2))
        if curvature.sum() <= 1e-6:
            curvature = np.ones_like(curvature)
        passed = np.cumsum(curvature / curvature.sum()) > self._z
        passed[: self._min_keep] = False
        if passed.any():
            candidates.native.size = int(passed.argmax())


class InfillStage(SamplerStage):
    """llama.cpp's infill sampler, which ends the reply where the model is unsure."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._likeliest = NativeSampler.named("top_k", _INFILL_CANDIDATES)
        self._native = NativeSampler.named("infill", vocabulary.handle)
        self._end = vocabulary.eos if vocabulary.eot is None else vocabulary.eot
        self._may_end = False

    def read(self, logits: Logits) -> None:
        """Note whether a grammar, a rule or a bias forbids the end token at this position."""
        self._may_end = self._end is not None and bool(logits[self._end] > -np.inf)

    def apply(self, candidates: Candidates) -> None:
        self._likeliest.apply(candidates)
        before = candidates.rows.copy()
        longest = max(len(self._vocabulary.piece(token)) for token in before["id"].tolist())
        if self._end is None or longest > _INFILL_PIECE_BYTES:
            return
        self._native.apply(candidates)
        if not self._may_end and candidates.rows["id"][0] == self._end:
            candidates.native.size = len(before)
            candidates.rows[:] = before


class DropMasked(SamplerStage):
    """Removes logits of minus infinity, whose entropy llama.cpp would compute as NaN."""

    def apply(self, candidates: Candidates) -> None:
        rows = candidates.rows
        possible = rows[rows["logit"] > -np.inf]
        if len(possible):
            rows[: len(possible)] = possible
            candidates.native.size = len(possible)
