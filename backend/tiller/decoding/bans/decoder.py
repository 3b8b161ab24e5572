"""Holds tokens back while they could become a banned phrase, and backtracks when they do."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from tiller.decoding.bans.matcher import BanMatcher, Offsets
from tiller.decoding.basic import BasicDecoder
from tiller.decoding.interface import (
    DecodeRequest,
    DecodeStep,
    OutputToken,
    ReversibleDecoder,
    StopReason,
)
from tiller.guards.bans import Match
from tiller.llama import Logits
from tiller.sampling.lookahead import Lookahead
from tiller.sampling.sampler import NoTokenLeft

MAX_HELD_TOKENS = 64
# The budget of tokens that backtracking may discard. Each committed token refills some of it.
MAX_DISCARDED_TOKENS = 512
_REFILL_PER_TOKEN = 16
# After this many samples from the same logits, the step ends so that other requests can run.
_SAMPLES_PER_STEP_CAP = 32


@dataclass
class _PositionAttempts:
    """The tokens that have been tried at one position of the reply, after the same prefix."""

    match_starts: set[int] = field(default_factory=set)
    """Tokens in which a banned match began. Another continuation of them might be allowed."""
    dead_ends: set[int] = field(default_factory=set)
    only_match_starts_left: bool = False
    """No other token is possible, as under a grammar, so a match must be avoided at its end."""
    bans: list[str] = field(default_factory=list)

    @property
    def ruled_out(self) -> set[int]:
        return self.dead_ends if self.only_match_starts_left else self.dead_ends | self.match_starts


@dataclass(frozen=True)
class _HeldToken:
    output: OutputToken
    attempts: _PositionAttempts
    start: int
    end: int
    undecided: Offsets
    """The offsets from which the text up to this token could still become a match."""
    final_match: Match | None
    """The ban that would match if the reply ended with this token."""


class BanDecoder(ReversibleDecoder):
    """Commits tokens only where the reply could end without a ban, so it can be cut anywhere."""

    @staticmethod
    def applies_to(request: DecodeRequest) -> bool:
        return bool(request.settings.banned_strings or request.settings.banned_regex)

    def __init__(self, request: DecodeRequest, inner: BasicDecoder) -> None:
        """`inner` must output tokens with snapshots: see `BasicDecoder`'s `reversible`."""
        self._inner = inner
        self._matcher = BanMatcher(request)
        self._held: list[_HeldToken] = []
        self._next = _PositionAttempts()
        self._undecided = self._matcher.undecided(self._matcher.start, self._matcher.prefix_length)
        """The offsets from which the committed text could still become a match."""
        self._budget = MAX_DISCARDED_TOKENS
        self._last_ban = ""
        self._watched_roles = {"text", "undecided"}
        if request.settings.steer_thought:
            self._watched_roles.add("thought")
        self._offset = self._matcher.prefix_length
        """The offset of the reply's first byte in the matcher's text."""
        self._before_skip = self._matcher, self._offset

    def lookahead(self) -> Lookahead:
        return self._inner.lookahead()

    @property
    def guided(self) -> bool:
        earliest = self._held[0].output.snapshot if self._held else None
        return (earliest or self._inner).guided

    @property
    def held(self) -> list[OutputToken]:
        return [held.output for held in self._held]

    def releasable(self) -> list[OutputToken]:
        return self.held[: max(self._match_free_lengths(), default=0)]

    def advance(
        self, rows: Sequence[Logits], ruled_out: Collection[int] = (), forced: int | None = None
    ) -> DecodeStep:
        rows_position = self._next
        outputs: list[OutputToken] = []
        for _ in range(_SAMPLES_PER_STEP_CAP):
            attempts = self._next
            try:
                step = self._inner.advance(rows, {*ruled_out, *attempts.ruled_out}, forced)
            except NoTokenLeft:
                can_retry = self._recover_from_dead_end()
            else:
                match = self._scan(step, outputs)
                if not match:
                    return DecodeStep(outputs, step.stop_reason)
                self._backtrack_from_match(match)
                can_retry = True
            if not can_retry or self._budget < 0:
                return DecodeStep(outputs, StopReason("banned", self._last_ban))
            if not (self._next is attempts is rows_position):
                break
        return DecodeStep(outputs)

    def without(self, discarded: Sequence[OutputToken]) -> Self:
        """Of the discarded tokens, only the last may be one that bans do not apply to."""
        watched = [output for output in discarded if output.sampled.role in self._watched_roles]
        if len(watched) < len(discarded):
            self._matcher, self._offset = self._before_skip
        text = self._matcher.text
        del text[len(text) - sum(len(output.piece or b"") for output in watched) :]
        if len(discarded) > len(self._held):
            self._undecided = self._matcher.undecided(self._matcher.start, len(text))
        del self._held[-len(discarded) :]
        self._inner, self._next = self._inner.without(discarded), _PositionAttempts()
        return self

    def _scan(self, step: DecodeStep, committed: list[OutputToken]) -> Match | None:
        """Hold the step's tokens up to the first match, moving the safe ones to `committed`."""
        for output in step.outputs:
            if output.sampled.role not in self._watched_roles:
                if self._held and (match := self._held[-1].final_match):
                    return match
                committed += [*self._commit(len(self._held)), output]
                self._skip(output)
                continue
            stop_reason = step.stop_reason if output is step.outputs[-1] else None
            if match := self._hold(output, stop_reason):
                return match
            count = len(self._held) if stop_reason else self._committable_length()
            if len(self._held) - count > MAX_HELD_TOKENS:
                count = min(self._match_free_lengths(), default=0)
                if not count:
                    return self._held[0].final_match
            committed += self._commit(count)
        return None

    def _skip(self, output: OutputToken) -> None:
        """Pass a token that bans do not apply to. Matching starts afresh after it."""
        self._before_skip = copy.copy(self._matcher), self._offset
        self._offset -= len(self._matcher.text) + len(output.piece or b"")
        self._matcher.reset()
        self._undecided, self._next = self._matcher.start, _PositionAttempts()

    def _hold(self, output: OutputToken, stop_reason: StopReason | None) -> Match | None:
        matcher, attempts = self._matcher, self._next
        if attempts.bans:
            output = replace(output, sampled=replace(output.sampled, banned=tuple(attempts.bans)))
        since = self._held[-1].undecided if self._held else self._undecided
        start = len(matcher.text)
        matcher.text += output.piece or b""
        end = len(matcher.text)
        # A stop string is cut from the reply, so text that may become one is not searched yet.
        safe = max(0, self._offset + output.safe_bytes)
        is_cut = stop_reason is not None and stop_reason.length is not None
        final_match = matcher.find(since, safe if is_cut else end, is_final=True)
        self._held.append(
            _HeldToken(output, attempts, start, end, matcher.undecided(since, safe), final_match)
        )
        self._next = _PositionAttempts()
        return final_match if stop_reason else matcher.find(since, safe, is_final=False)

    def _match_free_lengths(self) -> list[int]:
        return [length for length, held in enumerate(self._held, 1) if not held.final_match]

    def _committable_length(self) -> int:
        undecided = min(self._held[-1].undecided)
        lengths = self._match_free_lengths()
        return max((n for n in lengths if self._held[n - 1].end <= undecided), default=0)

    def _commit(self, count: int) -> list[OutputToken]:
        outputs = self.held[:count]
        if count:
            self._undecided = self._held[count - 1].undecided
            del self._held[:count]
        self._budget = min(MAX_DISCARDED_TOKENS, self._budget + count * _REFILL_PER_TOKEN)
        self._matcher.refill_time_budget(count)
        return outputs

    def _backtrack_from_match(self, match: Match) -> None:
        """Backtrack to the token in which the match begins, or else to the one that ends it."""
        self._last_ban = match.ban
        for index, held in enumerate(self._held):
            if held.start <= match.offset < held.end and not held.attempts.only_match_starts_left:
                held.attempts.match_starts.add(self._backtrack(index))
                return
        tokens, index = self._held, len(self._held) - 1
        # Text held as a possible stop string is searched late, so the match may end earlier.
        while index and self._offset + tokens[index - 1].output.safe_bytes < tokens[index].start:
            index -= 1
        tokens[index].attempts.dead_ends.add(self._backtrack(index))

    def _recover_from_dead_end(self) -> bool:
        """Handle a position at which every token is ruled out. False if nothing is left to try."""
        if self._next.match_starts and not self._next.only_match_starts_left:
            self._next.only_match_starts_left = True
        elif self._held:
            self._held[-1].attempts.dead_ends.add(self._backtrack(len(self._held) - 1))
        else:
            return False
        return True

    def _backtrack(self, index: int) -> int:
        """Discard the held tokens from `index` on. Returns the id of the first."""
        held = self._held[index]
        assert held.output.snapshot, "the inner decoder is reversible"
        self._budget -= len(self._held) - index
        del self._held[index:], self._matcher.text[held.start :]
        self._next = held.attempts
        self._inner = held.output.snapshot
        if self._last_ban not in self._next.bans:
            self._next.bans.append(self._last_ban)
        return held.output.sampled.token
