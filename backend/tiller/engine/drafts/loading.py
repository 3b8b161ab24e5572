"""Places and loads the draft model, and checks that it can draft for the main one."""

import logging
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache

from tiller.engine.fitting import fit_model, open_probe
from tiller.engine.options import DraftOptions, EngineOptions
from tiller.llama import Context, ContextOptions, LlamaError, Model
from tiller.llama.breakdown import MemoryUse

logger = logging.getLogger(__name__)

_IDLE_SEQUENCES = 8
_MIN_WINDOW = 16
_MOST_SEQUENCES = 256
# Models of one family differ in padding and in a few special tokens, which only costs some drafts.
_SHARE_OF_OTHER_TOKENS = 0.02


def fit_draft(options: EngineOptions) -> EngineOptions:
    """The draft model is placed first: it is small, and of no use if it is slow."""
    if not (draft := options.draft):
        return options
    with open_probe(options.model) as probe:
        if probe.is_recurrent:
            logger.warning("--model-draft has no effect: a recurrent model cannot verify drafts.")
            return replace(options, draft=None)
    model = fit_model(replace(options, model=draft.model), lambda p: _memory(p, options, draft))
    return replace(options, draft=replace(draft, model=model))


@lru_cache(maxsize=1)
def draft_memory(options: EngineOptions, draft: DraftOptions) -> dict[str, MemoryUse]:
    """The bytes that the draft model takes on each device. Fitting asks many times."""
    with open_probe(draft.model) as probe:
        return _memory(probe, options, draft)


@dataclass(frozen=True)
class LoadedDraft:
    context: Context
    window: int
    """The most tokens of a request that the draft model sees."""
    n_vocab: int


def load_draft(target: Model, options: EngineOptions, draft: DraftOptions) -> LoadedDraft:
    """It is freed with the target, at the latest."""
    model = target.dependents.enter_context(closing(Model(draft.model)))
    _check_vocabulary(model, target)
    logger.info("%s drafts for %s.", model.path.name, target.path.name)
    context = target.dependents.enter_context(closing(_context(model, options, draft)))
    return LoadedDraft(context, _window(model, options, draft), model.n_vocab)


def _memory(probe: Model, options: EngineOptions, draft: DraftOptions) -> dict[str, MemoryUse]:
    with closing(_context(probe, options, draft)) as context:
        return context.memory()


def _window(model: Model, options: EngineOptions, draft: DraftOptions) -> int:
    return max(_MIN_WINDOW, min(filter(None, (draft.n_ctx, options.n_ctx, model.n_ctx_train))))


def _context(model: Model, options: EngineOptions, draft: DraftOptions) -> Context:
    if model.is_recurrent:
        raise LlamaError(
            f"The draft model {model.path} is recurrent, so it cannot take back a wrong draft. "
            "Choose another, or leave out --model-draft."
        )
    sequences = min(_MOST_SEQUENCES, options.n_parallel + _IDLE_SEQUENCES)
    cells = 2 * _window(model, options, draft)
    settings = replace(draft.context, swa_full=True, batch_size=ContextOptions.batch_size)
    return Context(model, settings, cells=cells, sequences=sequences, outputs=sequences)


def _check_vocabulary(draft: Model, target: Model) -> None:
    ours, theirs = draft.token_texts(), target.token_texts()
    same = sum(one == other for one, other in zip(ours, theirs, strict=False))
    if same < max(len(ours), len(theirs)) * (1 - _SHARE_OF_OTHER_TOKENS):
        raise LlamaError(
            f"The draft model {draft.path} has another vocabulary than {target.path}: of their "
            f"{len(ours)} and {len(theirs)} tokens, {same} are the same. "
            "Choose a smaller model of the same family."
        )
