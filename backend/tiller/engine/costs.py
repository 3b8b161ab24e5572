"""Measures decode time by batch size, to decide how many draft tokens are worth verifying."""

from collections import deque
from statistics import median

from tiller.decoding.interface import DraftTokens
from tiller.engine.job import Job

Offer = tuple[int, list[float]]
"""A job's number of branches, and the probabilities of its draft tokens."""


class DecodeCosts:
    """Recent `llama_decode` times for each batch size, on this model and machine.

    A longer context or a busier machine slows all sizes alike. So times are kept relative to one
    pace, and a size that was measured earlier can be compared with one that is in use now.
    """

    _SAMPLES = 5
    _TRUSTED_AFTER = 3
    _STALE_AFTER = 1000
    # Estimates of other sizes are hopeful, so that these get tried: a row is taken to cost this
    # share of what rows have cost so far.
    _HOPE = 0.6

    def __init__(self) -> None:
        self._samples: dict[int, deque[float]] = {}
        self._medians: dict[int, float] = {}
        self._measured_at: dict[int, int] = {}
        self._pace = 1.0
        self._clock = 0

    @property
    def is_measured(self) -> bool:
        return bool(self._medians)

    def record(self, rows: int, seconds: float) -> None:
        self._clock += 1
        samples = self._samples.setdefault(rows, deque(maxlen=self._SAMPLES))
        samples.append(seconds / self._pace)
        if usual := self._medians.get(rows):
            self._pace *= min(2, max(0.5, samples[-1] / usual)) ** 0.25
        if len(samples) >= self._TRUSTED_AFTER:
            self._medians[rows] = median(samples)
        self._measured_at[rows] = self._clock
        for size, when in list(self._measured_at.items()):
            if self._clock - when > self._STALE_AFTER:
                del self._samples[size], self._measured_at[size]
                self._medians.pop(size, None)

    def seconds(self, rows: int) -> float:
        if not self._medians:
            return float(rows)
        if rows in self._medians:
            return self._pace * self._medians[rows]
        return self._pace * self._estimate(rows)

    def _estimate(self, rows: int) -> float:
        times, first = self._medians, min(self._medians)
        if rows < first:
            return times[first] * rows / first
        below = max(size for size in times if size < rows)
        low, high = first, min((size for size in times if size > rows), default=below)
        if high == low:
            # With one size known, only those near it are tried.
            return times[first] * (1 + (rows / first - 1) * (0.25 if rows <= 3 * first else 1))
        slope = max(0, times[high] - times[low]) / (high - low)
        return times[below] + self._HOPE * slope * (rows - below)

    def seconds_per_further_row(self, rows: int) -> float:
        """Kernels work on tiles of rows, so this is the least over the next few sizes."""
        now = self.seconds(rows)
        return max(0, min((self.seconds(rows + more) - now) / more for more in (1, 2, 3)))


# Speculation must promise this speed-up, since the time estimates are rough.
_MIN_SPEEDUP = 1.05


def steps_saved(offers: list[Offer], lengths: list[int], costs: DecodeCosts) -> float:
    """How many decodes without drafts these draft lengths are expected to save."""
    base = sum(branches for branches, _ in offers)
    pairs = list(zip(offers, lengths, strict=True))
    rows = base + sum(branches * length for (branches, _), length in pairs)
    accepted = sum(sum(chances[:length]) for (_, chances), length in pairs)
    return 1 + accepted / len(offers) - costs.seconds(rows) / costs.seconds(base)


def offers_of(drafts: dict[Job, DraftTokens]) -> list[Offer]:
    return [(len(job.branches), [chance for _, chance in draft]) for job, draft in drafts.items()]


def draft_lengths(
    offers: list[Offer], costs: DecodeCosts, spare_rows: int, speedup: float | None = None
) -> list[int]:
    """How many draft tokens each job should verify, for the highest total throughput.

    With the `speedup` that later steps will have, a row must yield more than its time would there.
    Without, the rate of this step alone counts.
    """
    rows = base = sum(branches for branches, _ in offers)
    expected = float(len(offers))
    base_rate = expected / costs.seconds(base)

    def value() -> float:
        if speedup:
            return expected - speedup * base_rate * costs.seconds(rows)
        return expected / costs.seconds(rows)

    lengths = [0] * len(offers)
    best, best_lengths = value() * (1 if speedup else _MIN_SPEEDUP), lengths.copy()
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
        if (reached := value()) > best:
            best, best_lengths = reached, lengths.copy()
    return best_lengths
