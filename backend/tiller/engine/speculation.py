"""Guesses a reply's next tokens from n-grams of its context, where that measurably pays."""

from collections import deque
from statistics import median

MAX_DRAFT = 15
_GRAM = 2
# Matches this long or longer are taken to be equally reliable.
_LONGEST_MATCH = 8
# Old outcomes fade, so that drafting follows a reply into and out of a quotation.
_MEMORY = 0.95


class Drafter:
    """Predicts that the context repeats itself.

    Every prediction is checked against the sampled token, drafted or not, so the hit rate is
    known without spending a row on it.
    """

    def __init__(self, prompt: list[int]) -> None:
        self._tokens = prompt.copy()
        self._after: dict[tuple[int, ...], int] = {}
        for position in range(_GRAM, len(prompt)):
            self._after[tuple(prompt[position - _GRAM : position])] = position
        self._source = 0
        """Where the predicted token stands, if `_matched` tokens before it agree."""
        self._matched = 0
        self._hits = [0.0] * (_LONGEST_MATCH + 1)
        self._tries = [0.0] * (_LONGEST_MATCH + 1)

    def accept(self, token: int) -> None:
        tokens = self._tokens
        hit = self._matched > 0 and tokens[self._source] == token
        if self._matched:
            kind = self._matched
            self._hits[kind] = self._hits[kind] * _MEMORY + hit
            self._tries[kind] = self._tries[kind] * _MEMORY + 1
        self._after[tuple(tokens[-_GRAM:])] = len(tokens)
        tokens.append(token)
        if hit:
            self._source += 1
            self._matched = min(self._matched + 1, _LONGEST_MATCH)
            return
        self._source, self._matched = self._after.get(tuple(tokens[-_GRAM:]), 0), 0
        while (
            self._matched < min(_LONGEST_MATCH, self._source)
            and tokens[self._source - self._matched - 1] == tokens[-self._matched - 1]
        ):
            self._matched += 1

    def guesses(self, limit: int) -> list[tuple[int, float]]:
        """Up to `limit` tokens, each with the chance that it and all before it are right."""
        if not self._matched:
            return []
        guesses, chance = [], 1.0
        for ahead, token in enumerate(self._tokens[self._source : self._source + limit]):
            kind = min(self._matched + ahead, _LONGEST_MATCH)
            prior = kind / (_LONGEST_MATCH + 2)
            chance *= (self._hits[kind] + 2 * prior) / (self._tries[kind] + 2)
            guesses.append((token, chance))
        return guesses


class DecodeCosts:
    """What a decode of so many rows takes on this model and machine, just now."""

    _SAMPLES = 5
    _STALE_AFTER = 2000
    # Until a size is measured. On the low side, so that it gets tried and then is known.
    _ASSUMED_GROWTH = 0.6

    def __init__(self) -> None:
        self._samples: dict[int, deque[float]] = {}
        self._seconds: dict[int, float] = {}
        self._measured_at: dict[int, int] = {}
        self._clock = 0

    def record(self, rows: int, seconds: float) -> None:
        self._clock += 1
        samples = self._samples.setdefault(rows, deque(maxlen=self._SAMPLES))
        samples.append(seconds)
        self._seconds[rows] = median(samples) if len(samples) > 2 else min(samples)
        self._measured_at[rows] = self._clock
        for size, when in list(self._measured_at.items()):
            if self._clock - when > self._STALE_AFTER:
                del self._samples[size], self._seconds[size], self._measured_at[size]

    def seconds(self, rows: int) -> float:
        if not self._seconds:
            return float(rows)
        nearest = min(self._seconds, key=lambda size: max(size / rows, rows / size))
        return float(self._seconds[nearest] * (rows / nearest) ** self._ASSUMED_GROWTH)


# A draft must promise this much, since its estimates are rough.
_WORTHWHILE = 1.05


def draft_lengths(
    offers: list[tuple[int, list[float]]], costs: DecodeCosts, spare_rows: int
) -> list[int]:
    """How many guesses each job should verify, for the most tokens a second over all of them.

    An offer is a job's number of branches and the chances of its guesses.
    """
    rows = base = sum(branches for branches, _ in offers)
    expected = float(len(offers))
    lengths = [0] * len(offers)
    best_rate, best_lengths = _WORTHWHILE * expected / costs.seconds(rows), lengths.copy()
    by_value = sorted(
        (-chance / branches, job, chance)
        for job, (branches, chances) in enumerate(offers)
        for chance in chances
    )
    for _, job, chance in by_value:
        rows += offers[job][0]
        if rows > base + spare_rows:
            break
        expected += chance
        lengths[job] += 1
        if (rate := expected / costs.seconds(rows)) > best_rate:
            best_rate, best_lengths = rate, lengths.copy()
    return best_lengths
