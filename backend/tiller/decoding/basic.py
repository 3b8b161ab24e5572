"""The basic decoder: sample a token, commit it, and check the stop conditions."""

import copy
from collections.abc import Collection, Sequence
from typing import Self

from tiller.decoding.interface import (
    DecodeRequest,
    DecodeStep,
    OutputToken,
    ReversibleDecoder,
    StopReason,
)
from tiller.decoding.line_limits import LineLimits
from tiller.decoding.stop_strings import StopStringMatcher
from tiller.llama import Logits
from tiller.sampling import Sampler
from tiller.sampling.lookahead import Lookahead


class BasicDecoder(ReversibleDecoder):
    def __init__(self, request: DecodeRequest, sampler: Sampler, reversible: bool = False) -> None:
        """If `reversible`, each output token carries a snapshot to which it can backtrack."""
        self.sampler = sampler
        self._vocabulary = request.vocabulary
        self._special = request.special
        self._markers = sampler.reply_state.marker_tokens if sampler.reply_state else frozenset()
        self._reversible = reversible
        self._remaining = request.max_tokens
        self._stops = StopStringMatcher(request.settings.stop)
        self._lines = LineLimits(request.settings)
        self._limits_lines = request.continues_prompt

    def lookahead(self) -> Lookahead:
        return Lookahead(self.sampler)

    @property
    def guided(self) -> bool:
        return self.sampler.needs_branches

    def advance(
        self, rows: Sequence[Logits], ruled_out: Collection[int] = (), forced: int | None = None
    ) -> DecodeStep:
        snapshot = self._snapshot() if self._reversible else None
        sampled = self.sampler.sample(rows, ruled_out, forced)
        self._remaining -= 1
        is_end = sampled.token in self._vocabulary.end_tokens
        piece = None
        if self._special or not is_end:
            render_special = self._special or sampled.token in self._markers
            piece = self._vocabulary.piece(sampled.token, special=render_special)
            # Stop strings do not apply inside a tool call, which is useless when cut short.
            (self._stops.skip if sampled.role == "call" else self._stops.push)(piece)
        if self._limits_lines:
            self._lines.push(piece or b"")
        marker_bytes = self.sampler.reply_state.held_bytes if self.sampler.reply_state else 0
        reason = self._stop_reason(is_end)
        safe = self._stops.safe_bytes if not reason or reason.length is None else reason.length
        return DecodeStep([OutputToken(sampled, piece, safe, snapshot, marker_bytes)], reason)

    def _stop_reason(self, is_end: bool) -> StopReason | None:
        stops, cut = self._stops, self._lines.cut
        if stops.found and (cut is None or stops.safe_bytes <= cut):
            return StopReason("word", stops.found, stops.safe_bytes)
        if cut is not None:
            return StopReason("limit", length=cut)
        if is_end:
            return StopReason("eos")
        return StopReason("limit") if self._lines.is_late or not self._remaining else None

    def without(self, discarded: Sequence[OutputToken]) -> "BasicDecoder":
        assert discarded[0].snapshot, "the decoder is reversible"
        return discarded[0].snapshot

    def _snapshot(self) -> Self:
        clone = copy.copy(self)
        clone.sampler, clone._stops = self.sampler.copy(), copy.copy(self._stops)
        clone._lines = copy.copy(self._lines)
        return clone
