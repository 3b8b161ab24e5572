"""Holds tokens back while a rule is in danger, and revises the answer where it breaks one."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tiller.decoding.interface import (
    Decoder,
    DecodeRequest,
    DecodeStep,
    OutputToken,
    ReversibleDecoder,
    StopReason,
)
from tiller.decoding.rules import endings
from tiller.decoding.rules.answer import Answer
from tiller.decoding.rules.budget import Budget
from tiller.decoding.rules.counts import BREAKS
from tiller.decoding.rules.draft import ANSWER_ROLES, NOT_AFTER_CUE, Draft
from tiller.decoding.rules.interface import Revision, Rule
from tiller.decoding.rules.kinds.ends_with import EndsWith
from tiller.decoding.rules.report import rule_results
from tiller.decoding.rules.tokens import tokens_matching, tokens_of
from tiller.llama import Logits, Vocabulary
from tiller.protocol.rules import RuleResult
from tiller.sampling.constraints.reply_state import Role
from tiller.sampling.lookahead import Lookahead
from tiller.sampling.sampler import NoTokenLeft

MAX_DRAFT_TOKENS = 384
# What a rewrite costs beyond its discarded tokens, for its cue and to bound their number.
_REWRITE_COST = 16
# Forbidden text is recognised within this many characters of its start.
_HELD_CHARACTERS = 10
# `finish_sentence` holds a sentence back once the limit is this many tokens away.
_LONGEST_SENTENCE = 128
# After this many samples from the same logits, the step ends so that other requests can run.
_SAMPLES_PER_STEP_CAP = 32


@dataclass
class _NextToken:
    logits: Logits
    best: float
    vocabulary: Vocabulary
    is_cued: bool

    @property
    def likeliest(self) -> str:
        return self.vocabulary.piece(int(self.logits.argmax())).decode(errors="ignore")

    def opening(self, text: str) -> tuple[str, float]:
        token = tokens_of(text, self.vocabulary)[0]
        piece = self.vocabulary.piece(token).decode(errors="ignore")
        return piece, float(self.logits[token]) - self.best


class RuleDecoder(Decoder):
    def __init__(
        self, request: DecodeRequest, inner: ReversibleDecoder, rules: list[Rule], prefill: str
    ) -> None:
        """`prefill` is the start of the answer that the prompts already end with."""
        self._request, self._rules = request, rules
        self._vocabulary = request.vocabulary
        self._end_tokens = sorted(request.vocabulary.end_tokens)
        self._ends_with = next((rule for rule in rules if isinstance(rule, EndsWith)), None)
        self._draft = Draft(request, inner, prefill)
        self._prefill = prefill
        self._draft.next.fits = not (prefill and any(r.is_exceeded(Answer(prefill)) for r in rules))
        self._draft.next.is_met = all(rule.is_met(self._draft.answer) for rule in rules)
        self._checked = len(prefill)
        """The answer has no forbidden text that ends before this offset and could be revised."""
        self._rewrites = Budget(self._draft, per_token=1)
        """For paragraphs and sentences that are drawn again."""
        self._corrections = Budget(self._draft, per_token=16)
        """For forbidden text, which may turn up at every token."""
        self._extensions: Counter[Rule] = Counter()
        self._ending_tries = 0
        self._last_broken = ""
        self._gave_up = self._has_called = False
        self._last_role: Role = "text" if prefill else "marker"
        self._outputs: list[OutputToken] = []
        # These take up to a second at first, which must not be spent on the engine's thread.
        tokens_of(" ", self._vocabulary)
        for pattern in filter(None, (BREAKS, NOT_AFTER_CUE, *(rule.avoids for rule in rules))):
            tokens_matching(pattern, self._vocabulary)

    def lookahead(self) -> Lookahead:
        return self._draft.lookahead()

    @property
    def guided(self) -> bool:
        return self._draft.guided

    @property
    def held(self) -> list[OutputToken]:
        return self._draft.held.copy()

    @property
    def uncommitted(self) -> list[int]:
        return self._draft.tokens

    def releasable(self) -> list[OutputToken]:
        return self._draft.held[: self._draft.releasable]

    def rule_results(self, stop_reason: StopReason) -> list[RuleResult]:
        draft = self._draft
        if draft.held:
            draft.finish(draft.releasable)
            self._note_cut()
        cause = "rule" if self._gave_up else stop_reason.type
        return rule_results(self._rules, draft.answer, self._prefill, cause, self._has_called)

    def advance(self, rows: Sequence[Logits]) -> DecodeStep:
        draft, self._outputs = self._draft, []
        context = draft.next, draft.cue
        self._read_logits(rows[0])
        for _ in range(_SAMPLES_PER_STEP_CAP):
            if stop_reason := self._step(rows):
                return DecodeStep(self._outputs, stop_reason)
            if context != (draft.next, draft.cue):
                break
        self._checked = min(self._checked, len(draft.answer.text))
        self._outputs += draft.commit(self._committable())
        return DecodeStep(self._outputs)

    def _read_logits(self, logits: Logits) -> None:
        draft, best = self._draft, float(logits.max())
        position = draft.next
        position.end_logit = float(logits[self._end_tokens].max(initial=-math.inf)) - best
        is_free = not (draft.forced or draft.unsettled or position.undecoded or position.revisions)
        if self._last_role == "text" and is_free and not position.is_met:
            next_token = _NextToken(logits, best, self._vocabulary, draft.cue is not None)
            for rule in self._rules:
                if text := rule.suggestion(draft.answer, next_token):
                    position.revisions.add((text, False))
                    draft.force(text)

    def _step(self, rows: Sequence[Logits]) -> StopReason | None:
        draft = self._draft
        self._checked = min(self._checked, len(draft.answer.text))
        try:
            output, stop_reason = draft.extend(rows)
        except NoTokenLeft:
            return self._leave_dead_end()
        if stop_reason and stop_reason.type == "banned":
            cause = stop_reason.cause or self._last_broken
            return self._stop(StopReason("banned", cause), draft.releasable, not stop_reason.cause)
        if not output:
            return None
        if not stop_reason and draft.room <= 0:
            stop_reason = StopReason("limit")
        role, was_in_answer = output.sampled.role, self._last_role == "text"
        ends = self._ends_answer(output, stop_reason)
        self._last_role = role
        if role in ANSWER_ROLES or was_in_answer or ends:
            position = draft.next
            ended = self._judge(ends, is_last=stop_reason is not None)
            if ended or draft.next is not position:
                self._last_role = "text" if draft.answer.words else "marker"
                return ended
        self._has_called |= role == "call"
        if stop_reason and stop_reason.type == "limit" and stop_reason.length is None:
            return self._stop_at_limit()
        if stop_reason:
            return self._stop(stop_reason, len(draft.held))
        if role not in ANSWER_ROLES:
            draft.cue = None
            self._outputs += draft.commit(len(draft.held))
        return None

    def _ends_answer(self, output: OutputToken, stop_reason: StopReason | None) -> bool:
        """Whether the model ends its answer here: by an end token, a stop string or a marker."""
        role, last_role = output.sampled.role, self._last_role
        if not stop_reason:
            return last_role == "text" and role == "marker" and not output.marker_bytes
        if stop_reason.type == "limit" or self._has_called or "thought" in (role, last_role):
            return False
        return role in ANSWER_ROLES or not self._draft.answer.words

    def _judge(self, ends: bool, is_last: bool) -> StopReason | None:
        """Check the answer after a new token, and begin a revision if a rule needs one."""
        draft, answer, rules = self._draft, self._draft.answer, self._rules
        settled = len(answer.text) - draft.unsettled
        since = max(draft.floor, self._checked - _HELD_CHARACTERS)
        for rule in rules:
            if (revision := rule.violation(answer, since)) and revision.offset < settled:
                return self._correct(rule, revision)
        self._checked = settled
        exceeded = next((rule for rule in rules if rule.is_exceeded(answer)), None)
        unmet = next((rule for rule in rules if not rule.is_met(answer)), None)
        draft.next.fits, draft.next.is_met = not exceeded, not unmet
        if self._last_role == "call" or draft.is_ending:
            return None
        if exceeded and answer.words.starts[-1:] < [settled]:
            return self._shorten(exceeded, is_over=ends)
        if ends and unmet and self._rewrites.remains:
            self._extend(unmet)
        elif self._ends_with and self._corrections.remains:
            is_due = ends and not self._ends_with.is_said(answer)
            if is_due or (not (unmet or is_last or ends) and self._ends_with.closes(answer)):
                self._end_at(len(answer.text))
        return None

    def _correct(self, rule: Rule, revision: Revision) -> StopReason | None:
        self._last_broken = rule.setting
        if not self._corrections.remains:
            count = self._draft.index_at(revision.offset)
            return self._stop(StopReason("banned", rule.setting), count, gave_up=True)
        self._corrections.spend(self._draft.revise(revision, is_forbidden=True))
        return None

    def _leave_dead_end(self) -> StopReason | None:
        """Every token is ruled out here, so rule out the one before."""
        draft = self._draft
        if not draft.held or not self._corrections.remains:
            return self._stop(StopReason("banned", self._last_broken), 0, gave_up=True)
        draft.positions[-2].ruled_out.add(draft.held[-1].sampled.token)
        draft.rewind(len(draft.held) - 1)
        self._corrections.spend(1)
        return None

    def _extend(self, rule: Rule) -> None:
        draft = self._draft
        revision = rule.extension(draft.answer, draft.floor, self._extensions[rule])
        self._extensions[rule] += 1
        self._rewrites.spend(draft.revise(revision) + _REWRITE_COST)

    def _shorten(self, rule: Rule, is_over: bool) -> StopReason | None:
        draft, answer = self._draft, self._draft.answer
        if not draft.positions[0].fits:
            return self._end_overlong_prefill(is_over)
        ending = endings.natural_ending(draft, self._ending_tries)
        if not ending and self._rewrites.remains and (revision := self._shorter(rule)):
            self._rewrites.spend(draft.revise(revision) + _REWRITE_COST)
            return None
        if (ending := ending or endings.any_ending(draft)) and self._corrections.remains:
            self._end_at(ending.offset)
            return None
        fitting = [index for index, position in enumerate(draft.positions) if position.fits]
        end = answer.end_before(draft.positions[fitting[-1]].offset)
        if self._ends_with and self._corrections.remains:
            self._end_at(end)
            return None
        return self._stop(StopReason("limit"), draft.index_at(end), gave_up=True)

    def _shorter(self, exceeded: Rule) -> Revision | None:
        """A rewrite that may end within the limit, and meet what is still demanded."""
        draft, answer = self._draft, self._draft.answer
        self._ending_tries += 1
        unmet = [rule for rule in self._rules if not rule.is_met(answer)]
        for rule in unmet:
            if revision := rule.sooner(answer, endings.sentence_breaks(draft)):
                return revision
        lacking = next((rule for rule in unmet if rule.reminder(answer)), None)
        if lacking and self._ending_tries > 2 and self._ending_tries % 2:
            return lacking.extension(answer, draft.floor, self._ending_tries)
        latest = exceeded.last_ending_start(answer)
        reminder = lacking.reminder(answer) if lacking else ""
        return endings.new_ending(draft, latest, reminder, self._request.settings)

    def _end_overlong_prefill(self, is_over: bool) -> StopReason | None:
        """The prefill alone exceeds a rule, so the reply ends with the sentence that it is in."""
        draft = self._draft
        end = draft.answer.sentence_start(len(draft.answer.text))
        if is_over or end < max(1, draft.floor):
            return None
        return self._stop(StopReason("eos"), draft.index_at(end))

    def _end_at(self, offset: int) -> None:
        draft = self._draft
        revision = Revision(max(draft.floor, draft.answer.end_before(offset)), ends=True)
        if self._ends_with:
            revision = self._ends_with.ending(draft.answer, offset, draft.floor)
        draft.positions[draft.index_at(offset)].has_ended = True
        self._corrections.spend(draft.revise(revision) + _REWRITE_COST)

    def _stop_at_limit(self) -> StopReason:
        draft = self._draft
        count = draft.releasable
        if self._request.settings.finish_sentence and self._last_role == "text":
            ends = [draft.positions.index(position) for position in endings.sentence_ends(draft)]
            count = max((index for index in ends if index <= count), default=count)
        return self._stop(StopReason("limit"), count)

    def _stop(self, stop_reason: StopReason, count: int, gave_up: bool = False) -> StopReason:
        draft = self._draft
        was_finished = draft.answer.is_finished_at(
            min(draft.positions[count].offset, len(draft.answer.text))
        )
        self._outputs += draft.finish(count)
        self._gave_up = gave_up
        if stop_reason.type in ("limit", "banned") and not was_finished:
            self._note_cut()
        return stop_reason

    def _note_cut(self) -> None:
        answer = self._draft.answer
        answer.is_cut_off = not answer.is_finished_at(len(answer.text))

    def _committable(self) -> int:
        draft, answer = self._draft, self._draft.answer
        if not draft.held:
            return 0
        offset = len(answer.text) - draft.unsettled - _HELD_CHARACTERS
        offset = min(offset, *(rule.held_from(answer) for rule in self._rules))
        left = min(draft.room, self._request.max_tokens - draft.length)
        if self._request.settings.finish_sentence and left <= _LONGEST_SENTENCE:
            offset = min(offset, answer.end_before(answer.sentence_start(len(answer.text) - 1)))
        return max(draft.index_at(offset), len(draft.held) - MAX_DRAFT_TOKENS)
