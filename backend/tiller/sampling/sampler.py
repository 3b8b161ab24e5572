"""Samples one reply's tokens: guidance, logit bias, penalties, grammar, then the sampler chain."""

import copy
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tiller.llama import Candidates, Logits, Vocabulary
from tiller.parts import ReplyFormat
from tiller.sampling.arrays import Mask, log_sum_exp, penalize, require_finite
from tiller.sampling.chain import SamplerChain
from tiller.sampling.constraints.grammar import Grammar
from tiller.sampling.constraints.reply_state import ReplyState, Role
from tiller.sampling.guidance import Guidance
from tiller.sampling.logprobs import BranchComparison, TokenLogprobs, Trace, logprobs_of
from tiller.sampling.loop_penalty import LoopPenalty
from tiller.settings import GenerationSettings, SettingError

# Seeds stay below this value, which llama.cpp reads as "pick a random seed".
_N_SEEDS = 0xFFFFFFFF


@dataclass(frozen=True)
class SampledToken:
    token: int
    logprobs: TokenLogprobs | None = None
    trace: Trace | None = None
    guided: bool = False
    changed: bool = False
    """Whether guidance changed which token is the likeliest."""
    banned: tuple[str, ...] = ()
    """The bans that earlier samples at this position matched before backtracking."""
    role: Role = "text"


class NoTokenLeft(Exception):
    """Every token that could come next has been ruled out."""


class Sampler:
    """The sampling state of one reply. Its settings must have been through `JobFactory.resolve`."""

    def __init__(
        self,
        settings: GenerationSettings,
        vocabulary: Vocabulary,
        *,
        prompt: Sequence[int],
        weights: Sequence[float],
        n_ctx: int,
        reply_format: ReplyFormat | None = None,
        reply_length: int = 0,
    ) -> None:
        """With a `reply_format`, guidance and the grammar apply to the answer, not the reasoning.

        The prompt's last `reply_length` tokens are the assistant prefill.
        """
        self._settings = settings
        self.vocabulary = vocabulary
        self._scratch = np.empty((2, vocabulary.size if settings.cfg_trace else 0), np.float32)
        self.seed = settings.seed % _N_SEEDS if settings.seed >= 0 else secrets.randbelow(_N_SEEDS)
        self.guidance = Guidance.of(settings, weights, settings.cfg_offset)
        self.reply_state = ReplyState(reply_format, settings, vocabulary) if reply_format else None
        self._grammar = None if reply_format else Grammar.of(settings, vocabulary)
        self._reasoning_guidance = None
        if self.reply_state and settings.steer_thought:
            position = self.reply_state.reasoning_tokens
            self._reasoning_guidance = Guidance.of(settings, weights, position)
        self._chain = SamplerChain(settings, vocabulary, prompt, n_ctx, self.seed)
        self._loop_penalty = None
        if settings.loop_penalty:
            self._loop_penalty = LoopPenalty(
                settings.loop_penalty, vocabulary, prompt, reply_length
            )

        biases: dict[int, float] = dict.fromkeys(vocabulary.suppressed_tokens, -np.inf)
        if settings.ignore_eos:
            biases |= dict.fromkeys(vocabulary.end_tokens, -np.inf)
        for entry in settings.logit_bias:
            token = int(entry.token)
            biases[token] = biases.get(token, 0) + (-np.inf if entry.bias is None else entry.bias)
        self._biased_ids = np.fromiter(biases, np.intp)
        self._biases = np.fromiter(biases.values(), np.float32)
        self._banned_ids = self._biased_ids[self._biases == -np.inf]

    @property
    def needs_branches(self) -> bool:
        """Whether guidance may still apply to a later token. Once false, it stays false."""
        return self.guidance.active and not (self.reply_state and self.reply_state.stage == "calls")

    def is_at_answer(self, main: Logits) -> bool:
        """Whether the next token is answer text. Between parts, the unguided logits decide."""
        reply_state = self.reply_state
        if not reply_state or reply_state.stage != "gap" or reply_state.is_forced:
            return not reply_state or (reply_state.stage == "answer" and not reply_state.is_forced)
        likeliest = (
            main if reply_state.allowed is None else np.where(reply_state.allowed, main, -np.inf)
        )
        return reply_state.opens_answer(int(likeliest.argmax()))

    def copy(self) -> Self:
        """A copy with its own state. It shares the random generator, so a retry differs."""
        clone = copy.copy(self)
        clone._chain = self._chain.copy()
        clone._loop_penalty = self._loop_penalty.copy() if self._loop_penalty else None
        clone._grammar = self._grammar.copy() if self._grammar else None
        clone.reply_state = self.reply_state.copy() if self.reply_state else None
        return clone

    def greedy_copy(self) -> Self:
        """A copy that takes the likeliest token, draws no random number and reports nothing."""
        clone = self.copy()
        clone._chain.make_greedy()
        if self._settings.n_probs or self._settings.cfg_trace:
            clone._settings = self._settings.model_copy(update={"n_probs": 0, "cfg_trace": False})
        return clone

    def sample(
        self, rows: Sequence[Logits], ruled_out: Collection[int] = (), forced: int | None = None
    ) -> SampledToken:
        """Sample a token. `rows`: the main branch's logits, then the guidance branches'.

        A token in `ruled_out` is never sampled. `forced` is, unless it is ruled out or masked.
        """
        guidance = self._current_guidance(rows[0])
        rows = rows if guidance else rows[:1]
        require_finite(rows)
        while True:
            sampled = self._choose(rows, guidance or self.guidance, ruled_out, forced)
            role = self.reply_state.accept(sampled.token) if self.reply_state else "text"
            if role:
                break
            ruled_out = {*ruled_out, sampled.token}
        if sampled.token not in self.vocabulary.end_tokens:
            self._accept(sampled.token, role)
        return sampled if role == "text" else replace(sampled, role=role)

    def _current_guidance(self, main: Logits) -> Guidance | None:
        reply_state, guidance = self.reply_state, None
        if not self.needs_branches:
            return None
        if reply_state and reply_state.stage == "thought" and not reply_state.is_forced:
            guidance = self._reasoning_guidance
        elif self.is_at_answer(main):
            guidance = self.guidance
        return guidance if guidance and guidance.active else None

    def _choose(
        self,
        rows: Sequence[Logits],
        guidance: Guidance,
        ruled_out: Collection[int],
        forced: int | None,
    ) -> SampledToken:
        settings, is_guided = self._settings, len(rows) > 1
        comparison = BranchComparison(rows, self._scratch) if settings.cfg_trace else None
        totals = comparison.totals if comparison else []
        loop_penalty = self._loop_penalty if self.mask is None else None
        penalties = loop_penalty.penalties() if loop_penalty else {}
        allowed = self._allowed(ruled_out) if is_guided or comparison else None
        guided = guidance.apply(rows, allowed, totals, penalties)
        changed = is_guided and bool(guided.argmax() != rows[0].argmax())
        guided[list(ruled_out)] = -np.inf
        if forced is not None and ((mask := self._allowed(ruled_out)) is None or mask[forced]):
            guided.fill(-np.inf)
            guided[forced] = 0

        is_reported = settings.n_probs or settings.cfg_trace
        candidates = self._run_chain(penalize(guided.copy() if is_reported else guided, penalties))
        if candidates is None and ruled_out:
            raise NoTokenLeft
        if candidates is None:
            raise SettingError("logit_bias", "bans every token that could come next")
        token = candidates.selected

        logprobs = trace = None
        wants_logprobs = settings.n_probs and not settings.post_sampling_probs
        if comparison or wants_logprobs:
            is_main_row = not (is_guided or ruled_out) and forced is None
            total = totals[0] if totals and is_main_row else log_sum_exp(guided)
            if wants_logprobs:
                logprobs = logprobs_of(token, guided, settings.n_probs, total)
            if comparison:
                trace = comparison.trace(token, guided, total, changed, allowed)
        if settings.n_probs and not wants_logprobs:
            logprobs = _logprobs_after_sampling(candidates, settings.n_probs)
        return SampledToken(token, logprobs, trace, is_guided, changed)

    def _run_chain(self, logits: Logits) -> Candidates | None:
        """Apply logit bias, the grammar's mask and the sampler chain. Overwrites `logits`."""
        logits[self._biased_ids] += self._biases
        if (mask := self.mask) is not None:
            logits = np.where(mask, logits, np.float32(-np.inf))
        in_call = self.reply_state is not None and self.reply_state.stage == "calls"
        return self._chain.sample(logits, with_penalties=not in_call)

    @property
    def mask(self) -> Mask | None:
        """The tokens that the grammar allows next, if there is one."""
        source = self.reply_state or self._grammar
        return source.allowed if source else None

    def _allowed(self, ruled_out: Collection[int]) -> Mask | None:
        mask = self.mask
        if mask is None and not len(self._banned_ids) and not ruled_out:
            return None
        allowed = np.ones(self.vocabulary.size, np.bool_) if mask is None else mask.copy()
        allowed[self._banned_ids] = False
        allowed[list(ruled_out)] = False
        return allowed

    def _accept(self, token: int, role: Role) -> None:
        if role == "text":
            self.guidance = self.guidance.advanced()
        elif role == "thought" and self._reasoning_guidance:
            self._reasoning_guidance = self._reasoning_guidance.advanced()
        self._chain.accept(token)
        if self._loop_penalty:
            self._loop_penalty.accept(token)
            if self.reply_state and self.reply_state.stage == "gap":
                self._loop_penalty.begin_part()
        if self._grammar:
            self._grammar.accept(token)


def _logprobs_after_sampling(candidates: Candidates, count: int) -> TokenLogprobs:
    rows = candidates.rows
    position = int(candidates.native.selected)
    logprobs = logprobs_of(position, np.ascontiguousarray(rows["logit"]), count)
    top = [(int(rows["id"][row]), logprob) for row, logprob in logprobs.top]
    return TokenLogprobs(candidates.selected, logprobs.logprob, top)
