"""Validates a request and builds its job, outside the engine's thread."""

import logging
import math
from dataclasses import dataclass, replace

from tiller.decoding.factory import decoder_for
from tiller.decoding.interface import DecodeRequest
from tiller.engine.adapter_scales import scales_of
from tiller.engine.job import Branch, Job, max_tokens
from tiller.engine.messages import EngineRequest, PromptTooLong
from tiller.engine.options import EngineOptions
from tiller.engine.prefixes import distinct_length
from tiller.guards import limits
from tiller.llama import Vocabulary
from tiller.llama.adapters import Adapters, Scales
from tiller.llama.chunks import tokenize_in_chunks
from tiller.llama.patches import Patch, tile_starts, without_patches
from tiller.sampling import Sampler
from tiller.settings import GenerationSettings, Prompt, SettingError
from tiller.settings.values import Bias

logger = logging.getLogger(__name__)

# The tokens of a context that `n_keep` must leave free.
_MIN_FREE_CONTEXT = 4


def cut_prompt(tokens: list[int], keep: int, n_ctx: int) -> list[int]:
    """Drop whole blocks after the kept start, as llama.cpp's server did in 2024."""
    if len(tokens) < n_ctx:
        return tokens
    block = (n_ctx - keep) // 2
    gone = (len(tokens) - keep - block) // block * block
    return tokens[:keep] + tokens[keep + gone :]


@dataclass(frozen=True)
class JobFactory:
    vocabulary: Vocabulary
    n_ctx: int
    cells: int
    can_rewind: bool
    """Whether sequences can be truncated anywhere, and so share any prefix without a checkpoint."""
    special: bool = False
    speculates: bool = False
    has_checkpoints: bool = False
    adapters: Adapters | None = None
    draft_limit: int = EngineOptions.draft_limit
    can_undo: bool = False
    """Whether a model that cannot rewind can still take back a draft."""

    def resolve(self, settings: GenerationSettings) -> GenerationSettings:
        """The settings with token ids in place of texts. Ids outside the vocabulary are dropped."""
        biases = [
            entry.model_copy(update={"token": token})
            for entry in settings.logit_bias
            for token in self._known_tokens("logit_bias", [entry.token])
        ]
        if settings.ignore_eos:
            ends = [Bias(token=token, bias=None) for token in sorted(self.vocabulary.end_tokens)]
            biases += [end for end in ends if end not in biases]
        history = settings.penalty_prompt
        if history is not None:
            history = [*self._known_tokens("penalty_prompt", history)]
        return settings.model_copy(update={"logit_bias": biases, "penalty_prompt": history})

    def _known_tokens(self, field: str, prompt: Prompt) -> list[int]:
        tokens: list[int] = []
        for part in [prompt] if isinstance(prompt, str) else prompt:
            if isinstance(part, int):
                tokens += [part] if part in self.vocabulary else []
            elif len(part) > limits.MAX_PROMPT_TOKENS:
                raise SettingError(field, f"is longer than {limits.MAX_PROMPT_TOKENS} characters")
            else:
                for chunk in tokenize_in_chunks(part, self.vocabulary.tokenize):
                    tokens += chunk
        return tokens

    def job(self, index: int, request: EngineRequest) -> Job:
        settings = self.resolve(request.settings)
        scales = self._adapter_scales(settings)
        main = self._branch("prompt", request.prompt, settings.n_keep, settings)
        others = [("cfg_negative_prompt", request.negative, settings.cfg_scale - 1)]
        others += [("cfg_prompts", tokens, weight) for tokens, weight in request.weighted]
        others = [(field, tokens, weight) for field, tokens, weight in others if weight]
        weights = [weight for _, _, weight in others]
        sampler = Sampler(
            settings,
            self.vocabulary,
            prompt=without_patches(request.prompt),
            weights=weights,
            n_ctx=self.n_ctx,
            reply_format=request.layout,
            reply_length=self._reply_length(request),
        )
        branches, cut = [main], len(main.tokens) < len(request.prompt)
        if sampler.guidance.active and request.prompt:
            for field, tokens, _ in others:
                tokens = tokens or self._unconditional(request.prompt)
                branches.append(self._branch(field, tokens, settings.cfg_n_keep, settings))
                cut = cut or len(branches[-1].tokens) < len(tokens)
        needed = self.cells_for(branches)
        if needed > self.cells:
            raise PromptTooLong(
                f"The request with its {len(branches)} prompts ({needed} tokens) exceeds the "
                f"available context size ({self.cells} tokens for all); raise --cache-size.",
                needed,
                self.cells,
            )
        longest = max(len(branch.tokens) for branch in branches)
        decode_request = DecodeRequest(
            settings,
            self.vocabulary,
            [without_patches(branch.tokens) for branch in branches],
            reply_start=request.reply_start,
            max_tokens=max_tokens(settings),
            context_room=math.inf if settings.context_shift else self.n_ctx - longest,
            special=self.special,
            uses_speculation=self.uses_speculation(settings),
            continues_prompt=request.continues_prompt,
            before_cursor=request.before_cursor,
        )
        decoder = decoder_for(decode_request, sampler)
        request = replace(request, settings=settings)
        return Job(index, request, branches, decoder, sampler.seed, cut, scales)

    def _adapter_scales(self, settings: GenerationSettings) -> Scales:
        default = self.adapters.scales if self.adapters else ()
        return scales_of(settings.lora, len(default)) if settings.lora else default

    def _reply_length(self, request: EngineRequest) -> int:
        """How many of the prompt's last tokens are the assistant prefill."""
        wanted, count = len(request.reply_start.encode(errors="replace")), 0
        for token in reversed(request.prompt):
            if wanted <= 0 or token < 0:
                break
            wanted -= len(self.vocabulary.piece(token))
            count += 1
        return count or request.settings.cfg_offset

    def uses_speculation(self, settings: GenerationSettings) -> bool:
        """Draft length depends on timing, so `cache_prompt: false` (repeatable) disables it."""
        return self.speculates and (self.can_rewind or self.can_undo) and settings.cache_prompt

    def cells_for(self, branches: list[Branch]) -> int:
        """The KV cells that the branches need. They share prefixes, but never their last token."""
        if not self.can_rewind:
            return sum(len(branch.tokens) for branch in branches)
        return distinct_length(branch.tokens[:-1] for branch in branches) + len(branches)

    def _unconditional(self, prompt: list[int]) -> list[int]:
        bos = self.vocabulary.bos
        return [bos] if self.vocabulary.add_bos and bos is not None else prompt[-1:]

    def _branch(
        self, field: str, tokens: list[int], keep: int, settings: GenerationSettings
    ) -> Branch:
        plain = without_patches(tokens)
        has_pictures = len(plain) < len(tokens)
        if has_pictures and (settings.context_shift or type(tokens[-1]) is Patch):
            raise SettingError(field, "must go on after a picture, and cannot shift its context")
        for token in (min(plain), max(plain)) if plain else ():
            if token not in self.vocabulary:
                size = self.vocabulary.size
                raise SettingError(field, f"token {token} is not in the vocabulary of {size}")
        if len(tokens) >= self.n_ctx and not settings.context_shift:
            raise PromptTooLong(
                f"The {field} ({len(tokens)} tokens) exceeds the available context size "
                f"({self.n_ctx} tokens).",
                len(tokens),
                self.n_ctx,
            )
        if len(tokens) >= self.n_ctx:
            logger.warning(
                "A %s of %d tokens is cut to fit the context of %d, as context_shift asks. "
                "Raise -c or lower the client's context size.",
                *(field, len(tokens), self.n_ctx),
            )
        keep = len(tokens) if keep < 0 else keep
        if self.vocabulary.add_bos and tokens[:1] == [self.vocabulary.bos]:
            keep = max(keep, 1)
        keep = min(keep, self.n_ctx - _MIN_FREE_CONTEXT)
        tiles = tile_starts(tokens) if has_pictures else {}
        return Branch(list(cut_prompt(tokens, keep, self.n_ctx)), keep, tiles=tiles)
