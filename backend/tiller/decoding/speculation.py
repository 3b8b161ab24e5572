"""Speculative decoding by prompt lookup: draft tokens come from n-grams of the context."""

from collections.abc import Sequence

from tiller.decoding.interface import (
    Decoder,
    DecodeRequest,
    DecoderWrapper,
    DecodeStep,
    DraftTokens,
)
from tiller.llama import Logits

_NGRAM_SIZE = 2
# N-gram matches of this length or longer share one hit rate.
_LONGEST_MATCH = 8
# Hit rates decay, so that drafting adapts as a reply enters and leaves a quotation.
_HIT_RATE_DECAY = 0.95


class SpeculativeDecoder(DecoderWrapper):
    def __init__(self, request: DecodeRequest, inner: Decoder) -> None:
        super().__init__(inner)
        self._drafter = NgramDrafter(request.prompts[0])

    def advance(self, rows: Sequence[Logits]) -> DecodeStep:
        previous = self.held
        step = self._inner.advance(rows)
        outputs = step.outputs + self.held
        if outputs[: len(previous)] != previous:
            self._drafter.backtrack(len(previous))
            previous = []
        for output in outputs[len(previous) :]:
            self._drafter.accept(output.sampled.token)
        return step

    def draft_tokens(self, limit: int) -> DraftTokens:
        return self._drafter.draft_tokens(limit)


class NgramDrafter:
    """Drafts the tokens that followed the last occurrence of the current n-gram.

    Every prediction is compared with the sampled token, whether or not the engine verified it, so
    the hit rate is learnt without spending batch rows.
    """

    def __init__(self, prompt: Sequence[int]) -> None:
        self._tokens = list(prompt)
        self._ngram_ends: dict[tuple[int, ...], int] = {}
        for position in range(_NGRAM_SIZE, len(prompt)):
            self._ngram_ends[tuple(prompt[position - _NGRAM_SIZE : position])] = position
        self._source = 0
        """Index of the predicted token. The `_matched` tokens before it equal the latest ones."""
        self._matched = 0
        self._hits = [0.0] * (_LONGEST_MATCH + 1)
        self._tries = [0.0] * (_LONGEST_MATCH + 1)

    def accept(self, token: int) -> None:
        tokens = self._tokens
        hit = self._matched > 0 and tokens[self._source] == token
        if self._matched:
            match_length = self._matched
            self._hits[match_length] = self._hits[match_length] * _HIT_RATE_DECAY + hit
            self._tries[match_length] = self._tries[match_length] * _HIT_RATE_DECAY + 1
        self._ngram_ends[tuple(tokens[-_NGRAM_SIZE:])] = len(tokens)
        tokens.append(token)
        if hit:
            self._source += 1
            self._matched = min(self._matched + 1, _LONGEST_MATCH)
            return
        source = self._ngram_ends.get(tuple(tokens[-_NGRAM_SIZE:]), 0)
        # The recorded position may lie among tokens that backtracking has since removed.
        self._source, self._matched = source if source < len(tokens) else 0, 0
        while (
            self._matched < min(_LONGEST_MATCH, self._source)
            and tokens[self._source - self._matched - 1] == tokens[-self._matched - 1]
        ):
            self._matched += 1

    def backtrack(self, count: int) -> None:
        del self._tokens[-count:]
        self._matched = 0

    def draft_tokens(self, limit: int) -> DraftTokens:
        """Up to `limit` tokens, each with the probability that the draft is right up to it."""
        if not self._matched:
            return []
        draft, probability = [], 1.0
        for ahead, token in enumerate(self._tokens[self._source : self._source + limit]):
            match_length = min(self._matched + ahead, _LONGEST_MATCH)
            prior = match_length / (_LONGEST_MATCH + 2)
            probability *= (self._hits[match_length] + 2 * prior) / (self._tries[match_length] + 2)
            draft.append((token, probability))
        return draft
