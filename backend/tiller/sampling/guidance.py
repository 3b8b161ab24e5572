"""Classifier-free guidance: `z + sum(weight * (P - N))` over the other branches."""

import math
from collections.abc import Sequence

import numpy as np

from tiller.llama import Logits
from tiller.sampling.arrays import Mask, log_sum_exp, peak_of
from tiller.sampling.fact import Fact
from tiller.sampling.guard import Guard
from tiller.settings import GenerationSettings

SUGGESTED_SCALE = 3.0


class Guidance:
    """The guidance of one reply. `weights` has one entry for each branch after the main one."""

    def __init__(
        self,
        settings: GenerationSettings,
        weights: Sequence[float],
        end_tokens: frozenset[int] = frozenset(),
        fact: Fact | None = None,
    ) -> None:
        self._weights = weights
        self._position = settings.cfg_offset
        self._limit = settings.cfg_max_tokens if settings.cfg_max_tokens >= 0 else math.inf
        self.guarded = settings.cfg_guard and bool(weights) and self._limit > 0
        self._guard = Guard(weights, self._position, end_tokens, fact) if self.guarded else None
        self._plausibility = settings.cfg_plausibility
        self._offsets: list[np.float32] = []
        """For the current rows: what turns a difference of logits into `P - N`."""

    @property
    def active(self) -> bool:
        """Whether the next token needs the other branches. Once false, it stays so."""
        wanted = bool(self._weights) and self._position < self._limit
        return wanted and (not self._guard or self._guard.steers)

    def apply(self, rows: Sequence[Logits], allowed: Mask | None = None) -> Logits:
        """Guided logits, in a new array. The cut-off is relative to the best `allowed` token."""
        main, *others = rows
        if not others:
            return main.copy()
        guard = self._guard
        if not guard:
            guided = self._combine(main, others, 1.0)
            _cut_off(guided, main, self._plausibility, allowed)
            return guided
        guided = self._combine(main, others, guard.strength)
        floors = guard.floors(rows, guided)
        _cut_off(guided, main, self._plausibility or guard.plausibility, allowed)
        guided += peak_of(main, allowed) - peak_of(guided, allowed)
        for token, floor in floors.items():
            guided[token] = max(float(guided[token]), floor)
        guard.bias_end(rows, guided)
        return guided

    def accept(self, token: int, rows: Sequence[Logits]) -> None:
        """`rows` are those that `apply` was last given."""
        main, *others = rows
        if self._guard and others:
            pairs = zip(others, self._offsets, strict=True)
            contrasts = [float(main[token] - row[token] + offset) for row, offset in pairs]
            self._guard.accept(token, contrasts)
        self._position += 1

    def _combine(self, main: Logits, others: Sequence[Logits], strength: float) -> Logits:
        main_total = log_sum_exp(main)
        self._offsets = [np.float32(log_sum_exp(row) - main_total) for row in others]
        guided = main
        for weight, row, offset in zip(self._weights, others, self._offsets, strict=True):
            contrast = main - row
            contrast += offset
            contrast *= weight * strength
            guided = np.add(guided, contrast, out=contrast)
        return guided


def _cut_off(guided: Logits, main: Logits, plausibility: float, allowed: Mask | None) -> None:
    if plausibility:
        np.putmask(guided, main < peak_of(main, allowed) + math.log(plausibility), -np.inf)
