"""The part of a reply that rules may still take back, and the way back."""

import codecs
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

from tiller.decoding.interface import DecodeRequest, OutputToken, ReversibleDecoder, StopReason
from tiller.decoding.rules.answer import Answer
from tiller.decoding.rules.interface import Cue, Revision
from tiller.decoding.rules.tokens import tokens_matching, tokens_of
from tiller.llama import Logits
from tiller.sampling.lookahead import Lookahead

# A model that sees a cue would often write another, or end at once.
NOT_AFTER_CUE = r"^\s*\[|^\s*$"
# Past its few likeliest first tokens a model writes nonsense, so then those are tried again.
_OPENINGS_TRIED = 4
ANSWER_ROLES = ("text", "undecided")


@dataclass(eq=False)
class Position:
    """The state of the reply before a token, and what has been learnt about that token."""

    offset: int = 0
    """The length of the answer."""
    undecoded: bytes = b""
    reply_bytes: int = 0
    fits: bool = True
    """No rule is exceeded."""
    is_met: bool = False
    """The answer has all that the rules demand."""
    end_logit: float = 0.0
    """The best end token's logit, less that of the likeliest token."""
    ruled_out: set[int] = field(default_factory=set)
    tried: set[int] = field(default_factory=set)
    """Tokens that led to a text too short or too long. They are ruled out for the next tries."""
    avoids: set[str] = field(default_factory=set)
    """Patterns whose tokens are ruled out too."""
    revisions: set[tuple[str, bool]] = field(default_factory=set)
    """The texts that have been put here, and whether each ended the reply."""
    has_ended: bool = False
    """The reply was made to end here. If it still goes on, a ban refused that."""


@dataclass(frozen=True)
class _ShownCue:
    index: int
    """How many held tokens come before it."""
    tokens: list[int]
    lasts: int


class Draft:
    """Held tokens, which include those that the inner decoder holds, and the answer they spell."""

    def __init__(self, request: DecodeRequest, inner: ReversibleDecoder, prefill: str) -> None:
        self._vocabulary = request.vocabulary
        self._inner = inner
        self._room = request.context_room
        self.answer = Answer(prefill)
        self.held: list[OutputToken] = []
        self.positions = [Position(len(prefill))]
        """The position before each held token, and the next one."""
        self.cue: _ShownCue | None = None
        self.forced: list[int] = []
        self.furthest = 0
        """The most tokens that the reply has had."""
        self.committed = 0
        self.unsettled = 0
        """How many of the answer's last characters may yet prove a stop string or a marker."""
        self._inner_held = 0
        self._next_cue: Cue | None = None

    def lookahead(self) -> Lookahead:
        return self._inner.lookahead()

    @property
    def guided(self) -> bool:
        earliest = self.held[0].snapshot if self.held else None
        return (earliest or self._inner).guided

    @property
    def next(self) -> Position:
        return self.positions[-1]

    @property
    def is_ending(self) -> bool:
        return self.forced[-1:] == [self._vocabulary.eos]

    @property
    def floor(self) -> int:
        """The length of the answer's final text."""
        return self.positions[0].offset

    @property
    def length(self) -> int:
        return self.committed + len(self.held)

    @property
    def room(self) -> float:
        """How many more tokens the context holds."""
        return self._room - self.length - (len(self.cue.tokens) if self.cue else 0)

    @property
    def tokens(self) -> list[int]:
        """What the model reads after the committed tokens."""
        tokens = [output.sampled.token for output in self.held]
        if self.cue:
            tokens[self.cue.index : self.cue.index] = self.cue.tokens
        return tokens

    @property
    def releasable(self) -> int:
        """How many of the held tokens the inner decoder would let the reply end with."""
        if not self._inner_held:
            return len(self.held)
        return len(self.held) - self._inner_held + len(self._inner.releasable())

    def extend(self, rows: Sequence[Logits]) -> tuple[OutputToken | None, StopReason | None]:
        """Sample the next token. There is none if the inner decoder went back instead."""
        position, known = self.next, len(self.held) - self._inner_held
        forced = self.forced.pop(0) if self.forced else None
        ruled_out = position.ruled_out.union(
            position.tried,
            *(tokens_matching(pattern, self._vocabulary) for pattern in position.avoids),
        )
        step = self._inner.advance(rows, () if forced is not None else ruled_out, forced)
        still_held = self._inner.held
        outputs = step.outputs + still_held
        is_new = len(outputs) > self._inner_held
        self._inner_held = len(still_held)
        if not is_new:
            self._truncate(known + len(outputs))
            return None, step.stop_reason
        output = outputs[-1]
        if forced is not None and output.sampled.token != forced:
            self.forced, self._next_cue = [], None
        self._append(output, step.stop_reason)
        return output, step.stop_reason

    def force(self, text: str) -> None:
        self.forced = tokens_of(text, self._vocabulary)

    def revise(self, revision: Revision, *, is_forbidden: bool = False) -> int:
        """Returns the number of tokens discarded. `is_forbidden`: the old text may never return."""
        index = self.index_at(revision.offset)
        position, tried = self.positions[index], (revision.text, revision.ends)
        kept = self.answer.text[position.offset : revision.offset]
        # If the same text has been put here before, something refuses it.
        is_forced = any(tried) and (revision.cue or tried not in position.revisions)
        if not is_forbidden and not any(tried):
            position.revisions.clear()
        position.revisions.add(tried)
        if not is_forced and index < len(self.held):
            if len(position.tried) >= _OPENINGS_TRIED:
                position.tried.clear()
            old = self.held[index].sampled.token
            (position.ruled_out if is_forbidden else position.tried).add(old)
        discarded = len(self.held) - index
        self.rewind(index)
        if revision.avoids:
            position.avoids.add(revision.avoids)
        if is_forced:
            self.force(kept + revision.text)
            if revision.ends and self._vocabulary.eos is not None:
                self.forced.append(self._vocabulary.eos)
        self._next_cue = revision.cue
        self._update_cue()
        return discarded

    def index_at(self, offset: int) -> int:
        """The held token in which the character at this offset begins, or else the nearest."""
        positions = self.positions
        index = max(0, bisect_right(positions, offset, key=lambda each: each.offset) - 1)
        while index and (
            positions[index].undecoded or positions[index - 1].offset == positions[index].offset
        ):
            index -= 1
        return index

    def rewind(self, index: int) -> None:
        if discarded := self.held[index:]:
            self._inner = self._inner.without(discarded)
            self._inner_held = len(self._inner.held)
        self._truncate(index)

    def commit(self, count: int) -> list[OutputToken]:
        """Make up to `count` held tokens final."""
        count = min(count, len(self.held) - self._inner_held)
        if self.cue:
            count = min(count, self.cue.index)
            self.cue = _ShownCue(self.cue.index - count, self.cue.tokens, self.cue.lasts)
        outputs = self.held[:count]
        del self.held[:count], self.positions[:count]
        self.committed += count
        return outputs

    def finish(self, count: int) -> list[OutputToken]:
        """End the reply after `count` held tokens, and return them."""
        if count < len(self.held):
            self._truncate(count)
        self._inner_held, self.cue = 0, None
        return self.commit(count)

    def _truncate(self, count: int) -> None:
        del self.held[count:], self.positions[count + 1 :]
        self.answer.replace_from(self.next.offset)
        self.forced, self._next_cue, self.unsettled = [], None, 0
        if self.cue and self.cue.index > count:
            self.cue = None

    def _append(self, output: OutputToken, stop_reason: StopReason | None) -> None:
        position, answer = self.next, self.answer
        reply_bytes = position.reply_bytes + len(output.piece or b"")
        undecoded, unsettled = b"", 0
        if output.sampled.role not in ANSWER_ROLES:
            # What was held as the possible start of a marker has proved to be one.
            unsettled = self._marker_bytes()
        elif output.sampled.token not in self._vocabulary.end_tokens:
            data = position.undecoded + (output.piece or b"")
            text, used = codecs.utf_8_decode(data, "replace", False)
            answer.replace_from(len(answer.text), text)
            undecoded = data[used:]
            unsettled = reply_bytes - output.safe_bytes - len(undecoded)
            if not stop_reason:
                unsettled = max(unsettled, output.marker_bytes)
        self.unsettled = self._characters_in(unsettled)
        is_cut = stop_reason is not None and stop_reason.length is not None
        if is_cut or output.sampled.role not in ANSWER_ROLES:
            answer.replace_from(len(answer.text) - self.unsettled)
        if stop_reason or output.sampled.role not in ANSWER_ROLES:
            self.unsettled = 0
        self.furthest = max(self.furthest, self.length)
        self.held.append(output)
        self.positions.append(Position(len(answer.text), undecoded, reply_bytes))
        self._update_cue()

    def _marker_bytes(self) -> int:
        last = self.held[-1] if self.held else None
        return last.marker_bytes if last and last.sampled.role in ANSWER_ROLES else 0

    def _characters_in(self, last_bytes: int) -> int:
        if last_bytes <= 0:
            return 0
        tail = self.answer.text[-last_bytes:].encode(errors="replace")[-last_bytes:]
        return len(tail.decode(errors="ignore"))

    def _update_cue(self) -> None:
        if self.cue and len(self.held) - self.cue.index >= self.cue.lasts:
            self.cue = None
        if self.forced or not (cue := self._next_cue):
            return
        self.cue = self._next_cue = None
        starts_line = self.answer.text[-1:] in ("", "\n")
        text = f"[{cue.text}:]\n\n" if starts_line else f" [{cue.text}:]"
        tokens = tokens_of(text, self._vocabulary)
        if len(tokens) + cue.tokens < self.room:
            self.cue = _ShownCue(len(self.held), tokens, cue.tokens)
            self.next.avoids.add(NOT_AFTER_CUE)
