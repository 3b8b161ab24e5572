"""One reply's choices, in order: guidance, logit bias, penalties, grammar, samplers."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiller.llama import Candidates, Logits, Vocabulary
from tiller.sampling.arrays import Mask, require_numbers
from tiller.sampling.chain import Chain
from tiller.sampling.fact import Fact
from tiller.sampling.grammar import Grammar
from tiller.sampling.guidance import Guidance
from tiller.sampling.odds import Odds, Trace, odds_of, trace_of
from tiller.settings import GenerationSettings, SettingError

# llama.cpp reads the 32-bit value above these as "pick a seed".
_SEEDS = 0xFFFFFFFF
# Finite, so that an avoided token is still chosen when no other is left.
_AVOIDANCE = 1e4


@dataclass(frozen=True)
class Choice:
    token: int
    odds: Odds | None = None
    trace: Trace | None = None
    guided: bool = False
    changed: bool = False
    """Guidance put another token in first place."""


class Sampler:
    """Takes settings whose texts are resolved to token ids."""

    def __init__(
        self,
        settings: GenerationSettings,
        vocabulary: Vocabulary,
        *,
        prompt: Sequence[int],
        weights: Sequence[float],
        n_ctx: int,
        fact: Fact | None = None,
    ) -> None:
        self._settings = settings
        self._vocabulary = vocabulary
        self._prompt = prompt
        self._weights = weights
        self._n_ctx = n_ctx
        self._scratch = np.empty((2, vocabulary.size if settings.cfg_trace else 0), np.float32)
        self.seed = settings.seed % _SEEDS if settings.seed >= 0 else secrets.randbelow(_SEEDS)
        self.guidance = Guidance(settings, weights, vocabulary.end_tokens, fact)
        self._grammar = Grammar.of(settings, vocabulary)
        # A chat's prompt has just ended a turn, so a penalty would hold back the reply's end.
        spared = vocabulary.end_tokens if self.guidance.guarded else frozenset()
        self._chain = Chain(settings, vocabulary, prompt, n_ctx, self.seed, spared)

        biases: dict[int, float] = dict.fromkeys(vocabulary.suppressed_tokens, -np.inf)
        if settings.ignore_eos:
            biases |= dict.fromkeys(vocabulary.end_tokens, -np.inf)
        for entry in settings.logit_bias:
            token = int(entry.token)
            biases[token] = biases.get(token, 0) + (-np.inf if entry.bias is None else entry.bias)
        self._biased = np.fromiter(biases, np.intp)
        self._biases = np.fromiter(biases.values(), np.float32)
        self._banned = self._biased[self._biases == -np.inf]

    @property
    def has_grammar(self) -> bool:
        return self._grammar is not None

    def anew(self, fact: Fact) -> "Sampler":
        """A sampler for the same reply from its start, whose guard keeps `fact`."""
        return Sampler(
            self._settings.model_copy(update={"seed": self.seed}),
            self._vocabulary,
            prompt=self._prompt,
            weights=self._weights,
            n_ctx=self._n_ctx,
            fact=fact,
        )

    def sample(self, rows: Sequence[Logits], avoid: Sequence[int] = ()) -> Choice:
        """`rows`: the main branch's logits, then the others' while `guidance.active`."""
        settings = self._settings
        is_guided = self.guidance.active
        rows = rows if is_guided else rows[:1]
        require_numbers(rows)
        guided = self.guidance.apply(rows, self._allowed(len(rows[0])) if is_guided else None)
        changed = is_guided and bool(guided.argmax() != rows[0].argmax())

        logits = guided.copy() if settings.n_probs or settings.cfg_trace else guided
        if avoid:
            logits[list(avoid)] -= _AVOIDANCE
        logits[self._biased] += self._biases
        if self._grammar:
            logits = np.where(self._grammar.allowed, logits, np.float32(-np.inf))
        candidates = self._chain.sample(logits)
        if candidates is None:
            raise SettingError("logit_bias", "bans every token that could come next")
        token = candidates.selected

        odds = None
        if settings.n_probs and settings.post_sampling_probs:
            odds = _odds_after_sampling(candidates, settings.n_probs)
        elif settings.n_probs:
            odds = odds_of(token, guided, settings.n_probs)
        trace = trace_of(token, rows, guided, self._scratch) if settings.cfg_trace else None
        if token not in self._vocabulary.end_tokens:
            self._accept(token, rows)
        return Choice(token, odds, trace, is_guided, changed)

    def _allowed(self, size: int) -> Mask | None:
        if not self._grammar and not len(self._banned):
            return None
        allowed = self._grammar.allowed.copy() if self._grammar else np.ones(size, np.bool_)
        allowed[self._banned] = False
        return allowed

    def _accept(self, token: int, rows: Sequence[Logits]) -> None:
        self.guidance.accept(token, rows)
        self._chain.accept(token)
        if self._grammar:
            self._grammar.accept(token)


def _odds_after_sampling(candidates: Candidates, count: int) -> Odds:
    rows = candidates.rows
    position = int(candidates.native.selected)
    odds = odds_of(position, np.ascontiguousarray(rows["logit"]), count)
    top = [(int(rows["id"][row]), logprob) for row, logprob in odds.top]
    return Odds(candidates.selected, odds.logprob, top)
