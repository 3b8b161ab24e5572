"""Whether a draft model pays: how often its tokens are accepted, and what it may spend.

Time is counted in steps: one step is a decode of the main model without draft tokens.
"""

import math
from collections import deque

_BUCKETS = 10
_PRIOR_TRIES = 3
_HIT_RATE_DECAY = 0.99
# How far one hit or miss moves a reply's own log-odds.
_LEARNING_RATE = 0.2
_RECENT_CHANCES = 16

# Where drafts do not pay, a reply spends this share of its time on trying again.
_EXPLORATION = 0.01
# Savings beyond this many steps are not kept, so that drafting soon stops when it stops paying.
_MOST_CREDIT = 3.0
# What is left of a reply's advance once its prompt is read.
_FIRST_CREDIT = 1.0
# The share of a reply's expected savings that it may spend before it has saved anything.
_ADVANCE = 0.5
_GAIN_HORIZON = 500
_FIRST_GAIN = 0.15
_FIRST_REPLY_LENGTH = 200


class HitRates:
    """How often a draft token is accepted, by the draft model's own probability of it."""

    def __init__(self) -> None:
        self._hits = [0.0] * _BUCKETS
        self._tries = [0.0] * _BUCKETS

    def of(self, confidence: float) -> float:
        bucket = _bucket(confidence)
        prior = (bucket + 1) / (_BUCKETS + 1)
        return (self._hits[bucket] + _PRIOR_TRIES * prior) / (self._tries[bucket] + _PRIOR_TRIES)

    def record(self, confidence: float, hit: bool) -> None:
        bucket = _bucket(confidence)
        self._hits[bucket] = self._hits[bucket] * _HIT_RATE_DECAY + hit
        self._tries[bucket] = self._tries[bucket] * _HIT_RATE_DECAY + 1


def _bucket(confidence: float) -> int:
    return min(_BUCKETS - 1, int(confidence * _BUCKETS))


class Acceptance:
    """One reply's chances: the hit rates of all replies, moved by this one's hits and misses."""

    def __init__(self) -> None:
        self._log_odds = 0.0
        self.recent: deque[float] = deque([0.3, 0.6, 0.9], maxlen=_RECENT_CHANCES)
        """The chances of the latest draft tokens, which stand for that of the next."""

    def chance(self, rates: HitRates, confidence: float) -> float:
        rate = rates.of(confidence)
        return 1 / (1 + (1 - rate) / rate * math.exp(-self._log_odds))

    def record(self, rates: HitRates, confidence: float, hit: bool) -> None:
        chance = self.chance(rates, confidence)
        self.recent.append(chance)
        self._log_odds += _LEARNING_RATE * (hit - chance)
        rates.record(confidence, hit)


class History:
    """What drafting has been worth in recent replies."""

    def __init__(self) -> None:
        self.gain = _FIRST_GAIN
        """The steps saved for each token written."""
        self.reply_length: float = _FIRST_REPLY_LENGTH

    def record_reply(self, length: int, saved: float | None) -> None:
        """`saved` is None if the reply was not drafted for, and then an old gain fades."""
        if length > 1:
            self.reply_length += (length - self.reply_length) / 4
            gain = _FIRST_GAIN / 2 if saved is None else saved / length
            self.gain += (gain - self.gain) * (1 - math.exp(-length / _GAIN_HORIZON))

    def advance(self, written: int, remaining: int) -> float:
        """The steps that a reply may spend on having its prompt read, and on first drafts."""
        expected = min(remaining, max(self.reply_length, written))
        return (_ADVANCE * max(0, self.gain) + _EXPLORATION) * expected


class Credit:
    """The steps that one reply may spend on drafting: what that has saved it, and a little more."""

    def __init__(self, advance: float) -> None:
        self.steps = advance
        self.saved = 0.0

    def earn(self, tokens: int) -> None:
        self.steps += _EXPLORATION * tokens

    def spend(self, steps: float) -> None:
        self.steps -= steps

    def settle(self, saved: float) -> None:
        """Count what a draft saved, which is negative if it cost more than it gave."""
        if not self.saved:
            self.steps = min(self.steps, _FIRST_CREDIT)
        self.saved += saved
        self.steps = min(self.steps + saved, _MOST_CREDIT)
