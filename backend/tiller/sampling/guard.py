"""The recipe behind `cfg_guard`: steer the opening hard, let go, and hold the reply steady.

A reply's style is settled in its first words; guidance beyond them costs facts. docs/steering.md
has the measurements, and what else was tried.
"""

from collections.abc import Sequence

import numpy as np

from tiller.llama import Logits

PLAUSIBILITY = 0.01
SHORTEST_OPENING = 4
LONGEST_OPENING = 24
# In nats: the opening is 55 times likelier on the wanted side of each prompt than on the other.
ENOUGH_EVIDENCE = 4.0
STEADY_TOKENS = 48
MAX_SHARPNESS = 3.0


class Guard:
    def __init__(self, weights: Sequence[float], offset: int) -> None:
        self._directions = np.sign(weights)
        self._sharpness = min(MAX_SHARPNESS, 1 + sum(map(abs, weights)))
        # What the start of a continued reply showed is unknown, so it is taken to be enough.
        continued = offset >= SHORTEST_OPENING
        self._evidence = np.full(len(weights), ENOUGH_EVIDENCE if continued else 0.0)

    def steers(self, position: int) -> bool:
        undecided = bool((self._evidence < ENOUGH_EVIDENCE).any())
        return position < (LONGEST_OPENING if undecided else SHORTEST_OPENING)

    def weigh(self, contrasts: Sequence[float]) -> None:
        """`contrasts`: the chosen token's `P - N` for each other branch."""
        self._evidence += self._directions * contrasts

    def steady(self, logits: Logits, peak: float, position: int) -> None:
        """Sharpen `logits` in place, around the unguided `peak` that penalties are relative to."""
        if position < STEADY_TOKENS:
            logits -= logits.max()
            logits *= self._sharpness
            logits += peak
