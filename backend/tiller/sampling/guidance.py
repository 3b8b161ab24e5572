"""Classifier-free guidance: `z + sum(weight * (P - N))` over the other branches."""

import math
from collections.abc import Sequence

import numpy as np

from tiller.llama import Logits
from tiller.sampling.arrays import Mask, log_sum_exp
from tiller.sampling.guard import PLAUSIBILITY, Guard
from tiller.settings import GenerationSettings

SUGGESTED_SCALE = 3.0


class Guidance:
    """The guidance of one reply. `weights` has one entry for each branch after the main one."""

    def __init__(self, settings: GenerationSettings, weights: Sequence[float]) -> None:
        self._weights = weights
        self._position = settings.cfg_offset
        self._limit = settings.cfg_max_tokens if settings.cfg_max_tokens >= 0 else math.inf
        self.guarded = settings.cfg_guard and bool(weights) and self._limit > 0
        self._guard = Guard(weights, self._position) if self.guarded else None
        self._plausibility = settings.cfg_plausibility or (PLAUSIBILITY if self.guarded else 0)
        self._offsets: list[np.float32] = []
        """For the current rows: what turns a difference of logits into `P - N`."""

    @property
    def active(self) -> bool:
        """Whether the next token needs the other branches. Once false, it stays so."""
        wanted = bool(self._weights) and self._position < self._limit
        return wanted and (not self._guard or self._guard.steers(self._position))

    def apply(self, rows: Sequence[Logits], allowed: Mask | None = None) -> Logits:
        """Guided logits, in a new array. The cut-off is relative to the best `allowed` token."""
        main, *others = rows
        if not others:
            return main.copy()
        main_total = log_sum_exp(main)
        self._offsets = [np.float32(log_sum_exp(row) - main_total) for row in others]
        guided = main
        for weight, row, offset in zip(self._weights, others, self._offsets, strict=True):
            contrast = main - row
            contrast += offset
            contrast *= weight
            guided = np.add(guided, contrast, out=contrast)
        if self._plausibility:
            peak = main.max() if allowed is None else main.max(where=allowed, initial=-np.inf)
            np.putmask(guided, main < peak + math.log(self._plausibility), -np.inf)
        return guided

    def steady(self, logits: Logits, main: Logits) -> None:
        """The guard's sharpening, in place. Like a temperature, it is not in the reported odds."""
        if self._guard and self._position < self._limit:
            self._guard.steady(logits, float(main.max()), self._position)

    def accept(self, token: int, rows: Sequence[Logits]) -> None:
        """`rows` are those that `apply` was last given."""
        main, *others = rows
        if self._guard and others:
            pairs = zip(others, self._offsets, strict=True)
            self._guard.weigh([float(main[token] - row[token] + offset) for row, offset in pairs])
        self._position += 1
