"""Guesses a reply's next tokens from a draft model's logits."""

import numpy as np

from tiller.llama import LlamaError, Logits
from tiller.sampling.arrays import log_sum_exp
from tiller.sampling.sampler import NoTokenLeft, Sampler
from tiller.settings import SettingError


class Lookahead:
    """Takes the likeliest token under the reply's grammar, logit bias and penalties.

    It works on a copy, so the reply's own draws stay what they would be without a draft.
    """

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler.greedy_copy()
        self._has_ended = False

    def guess(self, logits: Logits) -> tuple[int, float] | None:
        """The next token and the draft model's probability of it, or None if the reply ends."""
        mask = self._sampler.mask
        if (token := self._sample(logits)) is None:
            return None
        total = log_sum_exp(logits if mask is None or not mask[token] else logits[mask])
        return token, float(np.exp(logits[token] - total))

    def skip(self, token: int) -> None:
        """Go on as if this token had been drawn."""
        logits = np.full(self._sampler.vocabulary.size, -np.inf, np.float32)
        logits[token] = 0
        self._sample(logits)

    def _sample(self, logits: Logits) -> int | None:
        if self._has_ended:
            return None
        try:
            token = self._sampler.sample([logits]).token
        except (NoTokenLeft, SettingError, LlamaError):
            # The guesses have led into a dead end, which the reply itself may never reach.
            token = None
        self._has_ended = token is None or token in self._sampler.vocabulary.end_tokens
        return None if self._has_ended else token
