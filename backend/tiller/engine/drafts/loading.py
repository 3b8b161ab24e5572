"""Places and loads the draft model, and checks that it can draft for the main one."""

import logging
from contextlib import closing
from dataclasses import replace
from functools import lru_cache

from tiller.engine.drafts.head_reader import HeadReader
from tiller.engine.drafts.reader import DraftReader, LoadedDraft
from tiller.engine.fitting import fit_model, open_probe
from tiller.engine.options import DraftOptions, EngineOptions
from tiller.llama import Context, ContextOptions, LlamaError, Model, ModelOptions
from tiller.llama.breakdown import HOST, MemoryUse
from tiller.llama.heads import HeadContext

logger = logging.getLogger(__name__)

_IDLE_SEQUENCES = 8
_MIN_WINDOW = 16
# A head needs a hidden state for each token that it sees, and these carry what came before.
_HEAD_WINDOW = 1024
_FLOAT_BYTES = 4
_UNDO_DEPTH = 3
_MOST_SEQUENCES = 256
# Models of one family differ in padding and in a few special tokens, which only costs some drafts.
_SHARE_OF_OTHER_TOKENS = 0.02


def fit_draft(options: EngineOptions) -> EngineOptions:
    """The draft model is placed first: it is small, and of no use if it is slow."""
    if not ((draft := options.draft) and draft.model):
        return options
    model = fit_model(replace(options, model=draft.model), lambda p: _memory(p, options, draft))
    return replace(options, draft=replace(draft, model=model))


def undo_depth(model: Model, options: EngineOptions) -> int:
    """Only where drafts are asked for, since each token takes a copy of every recurrent state."""
    is_drafted_for = options.draft and (options.draft.model or model.has_head)
    return _UNDO_DEPTH if is_drafted_for and model.is_recurrent else 0


def draft_memory(probe: Model, options: EngineOptions) -> dict[str, MemoryUse]:
    """The bytes that drafting for this main model takes on each device."""
    if (draft := options.draft) and draft.model:
        return _draft_model_memory(draft.model, options, draft)
    if not (draft and probe.has_head):
        return {}
    with closing(_context(probe, options, draft)) as context:
        # The head's weights count among the main model's.
        use = {device: replace(each, weights=0) for device, each in context.memory().items()}
        states = options.context.batch_size + options.n_parallel * _window(probe, options, draft)
        use[HOST] += MemoryUse(compute=states * context.state_size * _FLOAT_BYTES)
    return use


@lru_cache(maxsize=1)
def _draft_model_memory(
    model: ModelOptions, options: EngineOptions, draft: DraftOptions
) -> dict[str, MemoryUse]:
    """Cached, since fitting asks many times."""
    with open_probe(model) as probe:
        return _memory(probe, options, draft)


def open_reader(
    target: Model, main: Context, options: EngineOptions, draft: DraftOptions
) -> DraftReader | None:
    """It is freed with the target, at the latest. Logs why a model runs without drafts."""
    if not (draft.model or target.has_head):
        logger.warning(
            "--spec-type draft-mtp has no effect: %s has no prediction head that llama.cpp runs.",
            target.path.name,
        )
        return None
    if not (main.can_rewind or main.undo_depth):
        flag = "--model-draft" if draft.model else "--spec-type draft-mtp"
        logger.warning("%s has no effect: this recurrent model cannot take back a draft.", flag)
        return None
    model = target.dependents.enter_context(closing(Model(draft.model))) if draft.model else target
    if draft.model:
        _check_vocabulary(model, target)
    context = target.dependents.enter_context(closing(_context(model, options, draft)))
    name = model.path.name if draft.model else "Its prediction head"
    logger.info("%s drafts for %s.", name, target.path.name)
    loaded = LoadedDraft(context, _window(model, options, draft), model.n_vocab)
    return DraftReader(loaded, target.n_vocab) if draft.model else HeadReader(loaded, main)


def _memory(probe: Model, options: EngineOptions, draft: DraftOptions) -> dict[str, MemoryUse]:
    with closing(_context(probe, options, draft)) as context:
        return context.memory()


def _window(model: Model, options: EngineOptions, draft: DraftOptions) -> int:
    bounds = draft.n_ctx, options.n_ctx, model.n_ctx_train if draft.model else _HEAD_WINDOW
    return max(_MIN_WINDOW, min(filter(None, bounds)))


def _context(model: Model, options: EngineOptions, draft: DraftOptions) -> Context:
    if draft.model and model.is_recurrent:
        raise LlamaError(
            f"The draft model {model.path} is recurrent, so it cannot take back a wrong draft. "
            "Choose another, or leave out --model-draft."
        )
    sequences = min(_MOST_SEQUENCES, options.n_parallel + _IDLE_SEQUENCES)
    cells = 2 * _window(model, options, draft)
    settings = replace(draft.context, swa_full=True, batch_size=ContextOptions.batch_size)
    kind = Context if draft.model else HeadContext
    return kind(model, settings, cells=cells, sequences=sequences, outputs=sequences)


def _check_vocabulary(draft: Model, target: Model) -> None:
    ours, theirs = draft.token_texts(), target.token_texts()
    same = sum(one == other for one, other in zip(ours, theirs, strict=False))
    if same < max(len(ours), len(theirs)) * (1 - _SHARE_OF_OTHER_TOKENS):
        raise LlamaError(
            f"The draft model {draft.path} has another vocabulary than {target.path}: of their "
            f"{len(ours)} and {len(theirs)} tokens, {same} are the same. "
            "Choose a smaller model of the same family."
        )
