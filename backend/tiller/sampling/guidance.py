"""Classifier-free guidance: `z + sum(weight * (P - N))` over the other branches."""

import math
from collections.abc import Sequence

import numpy as np

from tiller.llama import Logits
from tiller.sampling.arrays import Mask, log_sum_exp
from tiller.settings import GenerationSettings

SUGGESTED_SCALE = 3.0


class Guidance:
    """The guidance of one reply. `weights` has one entry for each branch after the main one."""

    def __init__(
        self, settings: GenerationSettings, weights: Sequence[float], end_tokens: Sequence[int]
    ) -> None:
        self._weights = weights
        self._plausibility = settings.cfg_plausibility
        self._limit = settings.cfg_max_tokens if settings.cfg_max_tokens >= 0 else math.inf
        if settings.cfg_guard:
            self._plausibility = self._plausibility or 0.05
            self._limit = min(self._limit, 12)
        self._position = settings.cfg_offset

    @property
    def active(self) -> bool:
        """Whether the next token needs the other branches. Once false, it stays so."""
        return bool(self._weights) and self._position < self._limit

    def apply(self, rows: Sequence[Logits], allowed: Mask | None = None) -> Logits:
        """Guided logits, in a new array. The cut-off is relative to the best `allowed` token."""
        guided = rows[0].copy()
        if not self.active:
            return guided
        main = rows[0]
        main_total = log_sum_exp(main)
        for weight, row in zip(self._weights, rows[1:], strict=True):
            offset = np.float32(log_sum_exp(row) - main_total)
            guided += (main - row + offset) * np.float32(weight)
        if self._plausibility:
            peak = main.max() if allowed is None else main.max(where=allowed, initial=-np.inf)
            guided[main < peak + math.log(self._plausibility)] = -np.inf
        return guided

    def accept(self, token: int) -> None:
        self._position += 1
