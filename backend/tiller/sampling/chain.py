"""One request's sampler chain (penalties, top-k, temperature and so on), in its requested order."""

import copy
from collections.abc import Iterator, Sequence
from typing import Self

from tiller.guards import limits
from tiller.llama import Candidates, Logits, NativeSampler, Vocabulary
from tiller.llama.samplers import dry_prototype
from tiller.sampling.arrays import top_k_superset
from tiller.sampling.stages import DropMasked, InfillStage, Penalty, SamplerStage, TailFree
from tiller.settings import GenerationSettings

# A lower temperature counts as 0 (greedy): dividing by it could overflow a logit.
_MIN_TEMP = 1e-5
_MIROSTAT_CANDIDATES = 100
_PENALTY_WINDOW_CAP = limits.MAX_PROMPT_TOKENS + limits.MAX_PREDICT

native = NativeSampler.named


class SamplerChain:
    def __init__(
        self,
        settings: GenerationSettings,
        vocabulary: Vocabulary,
        prompt: Sequence[int],
        n_ctx: int,
        seed: int,
    ) -> None:
        self._settings = settings
        self._vocabulary = vocabulary
        self._prompt = prompt
        self._n_ctx = n_ctx
        self._seed = seed
        self._exempt: frozenset[int] = frozenset()
        if not settings.penalize_nl and vocabulary.newline is not None:
            self._exempt |= {vocabulary.newline}
        self._temperature = settings.temperature if settings.temperature >= _MIN_TEMP else 0.0

        order = settings.samplers
        if settings.mirostat:
            order = [name for name in order if name in ("penalties", "dry")]
        named = [(name, stage) for name in order for stage in self._stages_for(name)]
        self._stages = [stage for _, stage in named] + self._final_stages(order)
        self._n_leading_penalties = [isinstance(s, Penalty) for s in self._stages].index(False)
        # When top-k comes first, llama.cpp need not be handed the whole vocabulary.
        after_penalties = [name for name, _ in named[self._n_leading_penalties :]]
        self._leading_top_k = settings.top_k if after_penalties[:1] == ["top_k"] else 0

    def sample(self, logits: Logits, with_penalties: bool = True) -> Candidates | None:
        """Run the chain, overwriting `logits`. Returns None if every token is masked."""
        for stage in self._stages[: self._n_leading_penalties]:
            if with_penalties and isinstance(stage, Penalty):
                stage.apply_to_row(logits)
        ids = top_k_superset(logits, self._leading_top_k)
        if not len(ids):
            return None
        candidates = Candidates(ids, logits[ids])
        for stage in self._stages[self._n_leading_penalties :]:
            if isinstance(stage, InfillStage):
                stage.read(logits)
            if with_penalties or not isinstance(stage, Penalty):
                stage.apply(candidates)
        return candidates

    def accept(self, token: int) -> None:
        for stage in self._stages:
            stage.accept(token)

    def copy(self) -> Self:
        """A copy with its own penalty history. It shares the stages that hold random generators."""
        clone = copy.copy(self)
        clone._stages = [
            stage.copy() if isinstance(stage, Penalty) else stage for stage in self._stages
        ]
        return clone

    def make_greedy(self) -> None:
        """Keep only the penalties, and take the likeliest token. No random number is drawn."""
        penalties = [stage for stage in self._stages if isinstance(stage, Penalty)]
        self._stages = [*penalties, native("greedy")]
        self._n_leading_penalties, self._leading_top_k = len(penalties), 1

    def _stages_for(self, name: str) -> Iterator[SamplerStage]:
        """The stages of the named sampler, or none if the settings disable it."""
        s = self._settings
        match name:
            case "penalties" if s.repeat_last_n and (
                s.repeat_penalty != 1 or s.frequency_penalty or s.presence_penalty
            ):
                yield self._repetition_penalty()
            case "dry" if s.dry_multiplier and s.dry_penalty_last_n:
                yield self._dry()
            case "top_n_sigma" if s.top_n_sigma > 0:
                yield native("top_n_sigma", s.top_n_sigma)
                yield DropMasked()
            case "top_k" if s.top_k:
                yield native("top_k", s.top_k)
            case "tfs_z" if s.tfs_z < 1:
                yield TailFree(s.tfs_z, s.min_keep)
            case "typ_p" if s.typical_p < 1:
                yield native("typical", s.typical_p, s.min_keep)
            case "top_p" if s.top_p < 1:
                yield native("top_p", s.top_p, s.min_keep)
            case "min_p" if s.min_p:
                yield native("min_p", s.min_p, s.min_keep)
            case "xtc" if s.xtc_probability:
                yield native("xtc", s.xtc_probability, s.xtc_threshold, s.min_keep, self._seed)
            case "infill":
                yield InfillStage(self._vocabulary)
            case "temperature":
                yield native("temp_ext", self._temperature, s.dynatemp_range, s.dynatemp_exponent)
                if self._temperature <= s.dynatemp_range:
                    yield DropMasked()

    def _final_stages(self, order: Sequence[str]) -> list[SamplerStage]:
        """The stages that select the token, with one random draw for each token."""
        s = self._settings
        if s.mirostat:
            arguments = self._seed, s.mirostat_tau, s.mirostat_eta
            if s.mirostat == 1:
                draw = native("mirostat", self._vocabulary.size, *arguments, _MIROSTAT_CANDIDATES)
            else:
                draw = native("mirostat_v2", *arguments)
            return [native("temp", self._temperature), DropMasked(), draw]
        if "adaptive_p" in order and s.adaptive_target >= 0:
            return [native("adaptive_p", s.adaptive_target, s.adaptive_decay, self._seed)]
        return [native("dist", self._seed)]

    def _window(self, last_n: int) -> int:
        return self._n_ctx if last_n < 0 else min(last_n, _PENALTY_WINDOW_CAP)

    def _repetition_penalty(self) -> Penalty:
        s = self._settings
        window = self._window(s.repeat_last_n)
        strengths = s.repeat_penalty, s.frequency_penalty, s.presence_penalty
        history = self._prompt
        if s.penalty_prompt is not None:
            history = [token for token in s.penalty_prompt if isinstance(token, int)]
        sampler = native("penalties", self._vocabulary.size, window, *strengths)
        return Penalty(sampler, window, history, self._exempt)

    def _dry(self) -> Penalty:
        s = self._settings
        window = self._window(s.dry_penalty_last_n)
        arguments = s.dry_multiplier, s.dry_base, s.dry_allowed_length, window
        prototype = dry_prototype(self._vocabulary, tuple(s.dry_sequence_breakers), *arguments)
        return Penalty(prototype.copy(), window, self._prompt)
