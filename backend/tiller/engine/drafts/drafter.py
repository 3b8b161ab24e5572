"""Drafts tokens with the draft model for all running requests, as far as that pays."""

import logging
import time
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from tiller.decoding.interface import DraftTokens
from tiller.engine.costs import DecodeCosts, draft_lengths, offers_of, steps_saved
from tiller.engine.drafts.payoff import Acceptance, Credit, History, HitRates
from tiller.engine.drafts.reader import DraftReader
from tiller.engine.job import Job
from tiller.llama import LlamaError, Logits
from tiller.sampling.lookahead import Lookahead

logger = logging.getLogger(__name__)

# An n-gram's token that is this likely is taken as it is, which saves a step of the draft model.
_TRUSTED_NGRAM = 0.75
# Where one draft token for each job costs more than this share of a step, drafts cannot pay.
_DEAREST_TOKEN = 0.7
# More unread tokens than this are read in chunks, over several steps.
_MOST_UNREAD = 16


@dataclass
class _Reply:
    """The state of drafting for one job."""

    acceptance: Acceptance = field(default_factory=Acceptance)
    credit: Credit | None = None
    written: int = 0
    guessed_at: int = 0
    guesses: list[tuple[int, float | None]] = field(default_factory=list)
    """The last draft's tokens with the draft model's confidence, which an n-gram's lack."""


@dataclass(eq=False)
class _Attempt:
    """One job's draft, while it grows."""

    job: Job
    reply: _Reply
    credit: Credit
    context: list[int]
    limit: int
    draft: DraftTokens
    lookahead: Lookahead | None = None

    @property
    def chance(self) -> float:
        return self.draft[-1][1] if self.draft else 1.0

    @property
    def tokens(self) -> list[int]:
        return self.context + [token for token, _ in self.draft]


class ModelDrafter:
    def __init__(self, reader: DraftReader) -> None:
        self.reader = reader
        self._replies: dict[Job, _Reply] = {}
        self._hit_rates: defaultdict[tuple[bool, bool], HitRates] = defaultdict(HitRates)
        self._history = History()

    def release(self, job: Job) -> None:
        self.reader.release(job)
        if reply := self._replies.pop(job, None):
            saved = reply.credit.saved if reply.credit else None
            self._history.record_reply(len(job.generated), saved)

    def improve(
        self,
        drafts: dict[Job, DraftTokens],
        limits: dict[Job, int],
        costs: DecodeCosts,
        spare_rows: int,
    ) -> dict[Job, DraftTokens] | None:
        """Given the n-gram drafts of a batch's jobs, the drafts to verify. None keeps those."""
        rows = sum(len(job.branches) for job in drafts)
        if not costs.is_measured or spare_rows <= 0:
            return None
        step = costs.seconds(rows)
        one_each = costs.seconds_per_further_row(rows) * rows + self.reader.seconds(1)
        if one_each > _DEAREST_TOKEN * step:
            return None
        attempts = [self._attempt(job, drafts[job], limits[job], step) for job in drafts]
        try:
            ready = self._caught_up([each for each in attempts if each], step)
            tried, seconds = self._grow(ready, costs, rows, len(drafts), spare_rows)
        except LlamaError as error:
            logger.warning("A step has no draft. %s", error)
            for attempt in filter(None, attempts):
                attempt.credit.settle(-1)
            return None
        if not tried:
            return None
        better = drafts | {
            each.job: max(each.draft, drafts[each.job], key=_expected_tokens) for each in tried
        }
        offers, without = offers_of(better), offers_of(drafts)
        lengths = draft_lengths(offers, costs, spare_rows, self._speedup)
        saved = steps_saved(offers, lengths, costs) - seconds / step
        saved -= steps_saved(without, draft_lengths(without, costs, spare_rows), costs)
        for each in tried:
            each.credit.settle(saved * len(drafts) / len(tried))
        return {job: better[job][:n] for job, n in zip(better, lengths, strict=True)}

    @property
    def _speedup(self) -> float:
        return 1 / (1 - min(0.5, max(0, self._history.gain)))

    def _attempt(self, job: Job, ngram: DraftTokens, limit: int, step: float) -> _Attempt | None:
        """Learn from the job's last draft, and begin the next if the job can afford it."""
        limit = min(limit, job.settings.spec_draft_n_max)
        if limit <= 0:
            return None
        reply = self._replies.setdefault(job, _Reply())
        self._learn(job, reply)
        written = len(job.generated) + len(job.decoder.held)
        credit = reply.credit or Credit(self._history.advance(written, job.remaining))
        if reply.credit:
            credit.earn(max(0, written - reply.written))
        reply.written = written
        if credit.steps <= 0 or not (context := self.reader.visible(job)):
            return None
        unread = self.reader.align(job, context)
        if credit.steps < (self.reader.seconds(unread) - self.reader.seconds(1)) / step:
            return None
        reply.credit = credit
        limit = min(limit, self.reader.window - len(context))
        trusted = _trusted(ngram[:limit]) if self.reader.reads_any_tokens else []
        if not all(self.reader.knows(token) for token, _ in trusted):
            trusted = []
        return _Attempt(job, reply, credit, context, limit, trusted)

    def _learn(self, job: Job, reply: _Reply) -> None:
        written = job.branches[0].tokens[reply.guessed_at :] if reply.guesses else []
        for (guess, confidence), token in zip(reply.guesses, written, strict=False):
            if confidence is not None:
                reply.acceptance.record(self._rates(job), confidence, guess == token)
            if guess != token:
                break
        reply.guesses = []

    def _rates(self, job: Job) -> HitRates:
        return self._hit_rates[job.decoder.guided, job.settings.temperature > 0]

    def _caught_up(self, attempts: list[_Attempt], step: float) -> list[_Attempt]:
        """Read a chunk for the first job that lags. Returns those that do not lag now."""

        def lags(attempt: _Attempt) -> bool:
            return len(self.reader.unread(attempt.job, attempt.context)) > _MOST_UNREAD

        if first := next(filter(lags, attempts), None):
            unread = self.reader.unread(first.job, first.context)
            chunk = unread[:-1][: self.reader.chunk_size]
            if self.reader.make_room(len(chunk)):
                self.reader.read(first.job, chunk)
                first.credit.spend(
                    (self.reader.seconds(len(chunk)) - self.reader.seconds(1)) / step
                )
        return [attempt for attempt in attempts if not lags(attempt)]

    def _grow(
        self, growing: list[_Attempt], costs: DecodeCosts, rows: int, jobs: int, spare_rows: int
    ) -> tuple[list[_Attempt], float]:
        """Add a token to each draft in each round. Returns those tried, and the seconds taken."""
        tried: list[_Attempt] = []
        seconds, attempts = 0.0, growing
        # What a second is worth, in tokens.
        rate = self._speedup * jobs / costs.seconds(rows)
        while True:
            drafted = sum(len(each.draft) * len(each.job.branches) for each in attempts)
            row_price = rate * costs.seconds_per_further_row(rows + drafted)
            round_price = rate * self.reader.seconds(1)
            growing = [each for each in growing if len(each.draft) < each.limit]
            worths = [_worth(each, row_price, round_price) for each in growing]
            growing = [each for each, worth in zip(growing, worths, strict=True) if worth > 0]
            unread = {each.job: self.reader.unread(each.job, each.tokens) for each in growing}
            count = sum(map(len, unread.values()))
            if sum(worths) <= round_price or drafted >= spare_rows:
                return tried, seconds
            if not self.reader.make_room(count):
                return tried, seconds
            tried += [each for each in growing if each not in tried]
            started = time.perf_counter()
            logits = self.reader.next_logits(unread)
            growing = [
                each for each, row in zip(growing, logits, strict=True) if self._guess(each, row)
            ]
            if count == len(unread):
                self.reader.record_step(time.perf_counter() - started)
            seconds += self.reader.seconds(count - len(unread) + 1)

    def _guess(self, attempt: _Attempt, logits: Logits) -> bool:
        """Add a token to the draft. Returns whether more may follow."""
        job, reply = attempt.job, attempt.reply
        if not attempt.lookahead:
            attempt.lookahead = job.decoder.lookahead()
            reply.guessed_at = len(job.branches[0].tokens)
            reply.guesses = [(token, None) for token, _ in attempt.draft]
            for token, _ in attempt.draft:
                attempt.lookahead.skip(token)
        if not (guess := attempt.lookahead.guess(logits)):
            return False
        reply.guesses.append(guess)
        token, confidence = guess
        if confidence < job.settings.spec_draft_p_min:
            return False
        chance = reply.acceptance.chance(self._rates(job), confidence)
        attempt.draft.append((token, attempt.chance * chance))
        return self.reader.knows(token)


def _worth(attempt: _Attempt, row_price: float, round_price: float) -> float:
    """The tokens that one more round may gain, beyond the price of verifying them.

    A first token is valued as if it were certain: the reply's credit limits those tries.
    """
    price = row_price * len(attempt.job.branches)
    if not attempt.draft:
        return max(0, 1 - price)
    recent = attempt.reply.acceptance.recent
    usual = fmean(recent)
    chances = (attempt.chance * chance for chance in recent)
    return fmean(max(0, p - price + max(0, p * usual - price - round_price)) for p in chances)


def _trusted(ngram: DraftTokens) -> DraftTokens:
    before = 1.0
    for length, (_, chance) in enumerate(ngram):
        if chance < before * _TRUSTED_NGRAM:
            return ngram[:length]
        before = chance
    return ngram


def _expected_tokens(draft: DraftTokens) -> float:
    return sum(chance for _, chance in draft)
