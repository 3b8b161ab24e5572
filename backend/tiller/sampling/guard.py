"""What `cfg_guard` does to each token: steer hard, then gently, then not at all; keep the fact.

docs/steering.md has the measurements, and what else was tried. Bonuses are in nats.
"""

import math
from collections.abc import Sequence

import numpy as np

from tiller.llama import Logits
from tiller.sampling.arrays import log_sum_exp
from tiller.sampling.fact import Fact

OPENING_TOKENS = 4
STEERED_TOKENS = 48
_OPENING_PLAUSIBILITY = 0.01
_LATER_PLAUSIBILITY = 0.1
_LATER_STRENGTH = 0.5
# The reply so far is 55 times likelier on the wanted side of each prompt than on the other.
_ENOUGH_EVIDENCE = 4.0

_BEGIN_BONUS = 4.0
_BEGIN_BONUS_PER_TOKEN = 0.1
_CONTINUE_BONUS = 8.0
_FURTHEST_BEHIND = 12.0
# The fact may be the first word if it is this near the best, and this much likelier in the style.
_BARE_BEHIND = 3.0
_BARE_CONTRAST = 1.0
# A main branch this sure has a wording of its own, such as the fact in another language.
_SURE = math.log(0.7)
_END_BEFORE_FACT = -6.0
_END_AFTER_FACT = 1.5


class Guard:
    def __init__(
        self, weights: Sequence[float], offset: int, end_tokens: frozenset[int], fact: Fact | None
    ) -> None:
        self._directions = np.sign(weights)
        self._total_weight = sum(map(abs, weights))
        self._evidence = np.zeros(len(weights))
        self._offset = offset
        self._ends = sorted(end_tokens)
        self._fact = fact
        self._reply: list[int] = []
        self._fact_is_said = False

    @property
    def steers(self) -> bool:
        return self._position < STEERED_TOKENS

    @property
    def strength(self) -> float:
        """The share of each weight that applies."""
        return 1.0 if self._position < OPENING_TOKENS else _LATER_STRENGTH

    @property
    def plausibility(self) -> float:
        return _OPENING_PLAUSIBILITY if self._position < OPENING_TOKENS else _LATER_PLAUSIBILITY

    def floors(self, rows: Sequence[Logits], guided: Logits) -> dict[int, float]:
        """The least logits, on the main branch's scale, of tokens that guidance must not lose."""
        main = rows[0]
        floors = self._fact_floors(main, guided)
        if self._position and not self._style_is_open and not self._holds_end(rows):
            floors |= {token: float(main[token]) for token in self._ends}
        return floors

    def bias_end(self, rows: Sequence[Logits], guided: Logits) -> None:
        if self._holds_end(rows):
            guided[self._ends] += _END_BEFORE_FACT
        elif self._fact_is_said and not self._style_is_open:
            guided[self._ends] += _END_AFTER_FACT

    def accept(self, token: int, contrasts: Sequence[float]) -> None:
        """`contrasts`: the token's `P - N` for each other branch."""
        self._evidence += self._directions * contrasts
        self._reply.append(token)
        self._fact_is_said = self._fact is not None and self._fact.is_in(self._reply)

    @property
    def _position(self) -> int:
        return self._offset + len(self._reply)

    @property
    def _style_is_open(self) -> bool:
        """A fact favoured now would open the reply as the negative prompt does."""
        return self._position < OPENING_TOKENS and bool((self._evidence < _ENOUGH_EVIDENCE).any())

    def _holds_end(self, rows: Sequence[Logits]) -> bool:
        """A branch that knows the fact and would end here has seen it said in other words."""
        if not self._fact or self._fact_is_said:
            return False
        return not any(int(row.argmax()) in self._ends for row in rows[1:])

    def _fact_floors(self, main: Logits, guided: Logits) -> dict[int, float]:
        if not self._fact or self._fact_is_said:
            return {}
        favourite = int(main.argmax())
        if favourite not in self._ends and main[favourite] - log_sum_exp(main) > _SURE:
            return {}
        peak = float(main[favourite])
        if continuations := self._fact.continuations(self._reply):
            return {
                token: float(main[token]) + _CONTINUE_BONUS
                for token in continuations
                if main[token] > peak - _FURTHEST_BEHIND
            }
        bonus = _BEGIN_BONUS + _BEGIN_BONUS_PER_TOKEN * self._position
        floors = {
            token: float(main[token]) + bonus * telling
            for token, telling in self._fact.beginnings(self._reply).items()
            if main[token] > peak - _FURTHEST_BEHIND
        }
        # Guidance picks the spelling, since capitals may be the style.
        spelling = max(floors, key=lambda token: guided[token], default=None)
        if spelling is None:
            return {}
        if not self._style_is_open:
            return {spelling: floors[spelling]}
        bare = [floors[token] for token in floors if self._is_bare_answer(token, main, guided)]
        return {spelling: max(bare)} if bare else {}

    def _is_bare_answer(self, token: int, main: Logits, guided: Logits) -> bool:
        """Whether starting with the fact is itself the style, as it is in a terse reply."""
        return (
            not self._position
            and main[token] > main.max() - _BARE_BEHIND
            and guided[token] - main[token] > _BARE_CONTRAST * self._total_weight
        )
