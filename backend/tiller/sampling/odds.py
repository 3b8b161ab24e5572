"""What a client can learn about a choice: its probabilities, and what guidance did to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiller.llama import Logits
from tiller.sampling.arrays import best, log_sum_exp, softmax

TRACE_ALTERNATIVES = 5


@dataclass(frozen=True)
class Odds:
    token: int
    logprob: float
    top: list[tuple[int, float]]
    """The likeliest tokens with their log-probabilities, best first."""


@dataclass(frozen=True)
class Alternative:
    token: int
    p_main: float
    p_guided: float


@dataclass(frozen=True)
class Trace:
    p_main: float
    p_branches: list[float]
    p_guided: float
    guided: bool
    changed: bool
    """Guidance put another token in first place."""
    before: list[Alternative]
    after: list[Alternative]
    divergence: float
    """The largest total variation distance between the main branch and another."""


@dataclass
class GuidanceSummary:
    guided_n: int = 0
    changed_n: int = 0
    divergence: float | None = None
    """The mean over the guided tokens. It is measured only for a trace."""

    def add(self, changed: bool, trace: Trace | None) -> None:
        self.guided_n += 1
        self.changed_n += changed
        if trace:
            mean = self.divergence or 0.0
            self.divergence = mean + (trace.divergence - mean) / self.guided_n


def odds_of(token: int, logits: Logits, count: int) -> Odds:
    total = log_sum_exp(logits)
    top = [(other, float(logits[other]) - total) for other in best(logits, count)] if count else []
    return Odds(token, float(logits[token]) - total, top)


def trace_of(token: int, rows: Sequence[Logits], guided: Logits, scratch: Logits) -> Trace:
    """`rows` are the main branch's logits, then those of any branch that guided this token.

    `scratch` is two rows to compute in.
    """
    main, *others = rows
    p_main, p_other = scratch
    main_total = softmax(main, p_main)
    guided_total = softmax(guided, p_other) if others else main_total

    def alternative(candidate: int) -> Alternative:
        return Alternative(
            candidate,
            math.exp(float(main[candidate]) - main_total),
            math.exp(float(guided[candidate]) - guided_total),
        )

    before = [alternative(candidate) for candidate in best(main, TRACE_ALTERNATIVES)]
    after, p_branches, divergence = before, [], 0.0
    if others:
        after = [alternative(candidate) for candidate in best(guided, TRACE_ALTERNATIVES)]
        for row in others:
            softmax(row, p_other)
            p_branches.append(float(p_other[token]))
            overlap = np.minimum(p_main, p_other, out=p_other).sum()
            divergence = max(divergence, 1 - float(overlap))
    chosen = alternative(token)
    return Trace(
        p_main=chosen.p_main,
        p_branches=p_branches,
        p_guided=chosen.p_guided,
        guided=bool(others),
        changed=before[0].token != after[0].token,
        before=before,
        after=after,
        divergence=divergence,
    )
