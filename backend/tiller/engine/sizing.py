"""Estimates a model's memory, and chooses the context length and cache size for this machine."""

import logging
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TypedDict

from tiller.engine.checkpoints import CheckpointBudget
from tiller.engine.drafts.loading import draft_memory, fit_draft, undo_depth
from tiller.engine.fitting import (
    device_use,
    fit_model,
    open_probe,
    usable_memory,
    warn_of_misfit,
)
from tiller.engine.options import DraftOptions, EngineOptions
from tiller.guards import limits
from tiller.llama import Context, Model, ModelOptions
from tiller.llama.breakdown import HOST, MemoryUse
from tiller.llama.memory import free_memory
from tiller.protocol.devices import DeviceUse

logger = logging.getLogger(__name__)

DEFAULT_CONTEXT = 4096
"""The context length of a model that states none."""
MIN_CONTEXT = 8
MAX_BRANCHES = 2 + limits.MAX_CFG_PROMPTS
MAX_SEQUENCES = 256
_IDLE_SEQUENCES = 16
# Rows of logits beyond one per sequence, for draft tokens and prompt logprobs.
_SPARE_OUTPUTS = 32
# The KV cache's share of the memory left by the weights, and the checkpoints' share of the rest.
_SHARE_FOR_CACHE, _SHARE_FOR_CHECKPOINTS = 1 / 2, 1 / 4
# Other programs need main memory too, so a context beyond this length gets a smaller share of it.
_AMPLE_CONTEXT, _SHARE_FOR_LONG_CACHE = 16384, 1 / 4
# Even without weights llama.cpp keeps a record of each cell, so larger caches are extrapolated.
_MOST_PROBED_CELLS = 2**21
# The share of KV cells that sliding windows may take to keep idle sequences.
_SHARE_FOR_WINDOWS = 1 / 8
_UNREACHABLE_LENGTH = 2**31 - 1


class CacheLayout(TypedDict):
    cells: int
    sequences: int
    outputs: int
    undo_depth: int


def cache_layout(model: Model, options: EngineOptions, n_ctx: int) -> CacheLayout:
    cells = max(options.cache_size, 2 * n_ctx)
    sequences = min(MAX_SEQUENCES, options.n_parallel * MAX_BRANCHES + _IDLE_SEQUENCES)
    fewest = min(sequences, max(MAX_BRANCHES, 2 * options.n_parallel))
    window = 0 if options.context.swa_full else model.sliding_window
    # llama.cpp allocates a recurrent state or a window for each sequence, used or not.
    if model.is_recurrent:
        sequences = fewest
    elif 0 < window * fewest < cells:
        sequences = min(sequences, max(fewest, int(cells * _SHARE_FOR_WINDOWS) // window))
    return CacheLayout(
        cells=cells,
        sequences=sequences,
        outputs=sequences + _SPARE_OUTPUTS,
        undo_depth=undo_depth(model, options),
    )


@dataclass(frozen=True)
class MemoryPlan:
    model: ModelOptions
    """The given options, with the placement that fits."""
    n_ctx: int
    layout: CacheLayout
    overrides: dict[str, int]
    """Metadata to load the model with."""
    use: dict[str, MemoryUse]
    """The estimate for each device."""
    devices: list[DeviceUse]
    checkpoints: CheckpointBudget
    draft: DraftOptions | None
    """The draft model's options, with the placement that fits."""


def plan_memory(options: EngineOptions) -> MemoryPlan:
    """Call this before the weights are loaded: only then is it clear how much memory is free."""
    options = fit_draft(options)
    model = fit_model(options, lambda probe: _least(probe, options))
    with open_probe(model) as probe:
        free = {HOST: free_memory(), **usable_memory(probe, options.fit)}
        n_ctx = _context_size(probe, options, free)
        use = estimate(probe, options, n_ctx)
        warn_of_misfit(probe, options.model.placement, use)
        left = max(0, free[HOST] - use[HOST].total)
        return MemoryPlan(
            model,
            n_ctx,
            cache_layout(probe, options, n_ctx),
            rope_overrides(probe, n_ctx),
            use,
            device_use(probe, use),
            CheckpointBudget(options.checkpoints, int(left * _SHARE_FOR_CHECKPOINTS)),
            options.draft,
        )


def least_memory(options: EngineOptions) -> dict[str, MemoryUse]:
    """The estimate for the shortest context with which these options would start."""
    with open_probe(options.model) as probe:
        return _least(probe, options)


def _least(probe: Model, options: EngineOptions) -> dict[str, MemoryUse]:
    return estimate(probe, options, _shortest_context(probe, options))


def estimate(probe: Model, options: EngineOptions, n_ctx: int) -> dict[str, MemoryUse]:
    """The bytes that an engine with this context length takes on each device."""
    layout = cache_layout(probe, options, n_ctx)
    scale = max(1, layout["cells"] / _MOST_PROBED_CELLS)
    layout["cells"] = min(layout["cells"], _MOST_PROBED_CELLS)
    with closing(Context(probe, options.context, **layout)) as context:
        use = {
            device: replace(each, cache=int(each.cache * scale))
            for device, each in context.memory().items()
        }
    # Adapters and the projector lie with the weights, and are about as large as their files.
    files = [path for path, _ in options.model.adapters] + [*filter(None, [options.projector])]
    device = probe.projector_device.name if probe.projector_device else HOST
    size = sum(path.stat().st_size for path in files if path.exists())
    use[device] = use.get(device, MemoryUse()) + MemoryUse(weights=size)
    for device, drafting in draft_memory(probe, options).items():
        use[device] = use.get(device, MemoryUse()) + drafting
    return use


def _trained_length(model: Model, wanted: int) -> int:
    return max(MIN_CONTEXT, min(wanted, model.n_ctx_train or wanted))


def _longest_context(probe: Model, options: EngineOptions) -> int:
    trained = min(probe.n_ctx_train or DEFAULT_CONTEXT, limits.MAX_PROMPT_TOKENS)
    return _trained_length(probe, options.n_ctx or trained)


def _shortest_context(probe: Model, options: EngineOptions) -> int:
    longest = _longest_context(probe, options)
    is_free = options.fit.enabled and not options.n_ctx
    return max(MIN_CONTEXT, min(longest, options.fit.min_context)) if is_free else longest


def _context_size(probe: Model, options: EngineOptions, free: dict[str, int]) -> int:
    """Halve the context until it fits, so that small changes in free memory give the same size."""
    trained = probe.n_ctx_train or options.n_ctx or DEFAULT_CONTEXT
    if options.n_ctx > trained:
        logger.warning("The context is %d tokens, all that the model was trained for.", trained)
    longest, n_ctx = _longest_context(probe, options), _shortest_context(probe, options)
    halves = [longest >> times for times in range(longest.bit_length())]
    # Upwards, since Vulkan aborts even on the estimate of a cache that is far too large for it.
    for longer in sorted(half for half in halves if half > n_ctx):
        if not _leaves_room(estimate(probe, options, longer), free, longer):
            break
        n_ctx = longer
    if n_ctx < trained and not options.n_ctx:
        logger.info(
            "The context is %d of the model's %d tokens, to leave memory free; -c sets it.",
            *(n_ctx, trained),
        )
    return n_ctx


def _leaves_room(use: dict[str, MemoryUse], free: dict[str, int], n_ctx: int) -> bool:
    """A GPU's `free` is what remains beside its margin."""
    holders = [name for name in free if name != HOST and use.get(name, MemoryUse()).weights]
    if any(use[name].total > free[name] for name in holders):
        return False
    host, share = use[HOST], _SHARE_FOR_LONG_CACHE if n_ctx > _AMPLE_CONTEXT else _SHARE_FOR_CACHE
    return not host.cache or host.cache + host.compute <= (free[HOST] - host.weights) * share


def rope_overrides(model: Model, n_ctx: int) -> dict[str, int]:
    """Metadata with which a model that has two sets of RoPE factors (Phi) gets the right one.

    llama.cpp takes the set for long contexts if the cache is longer than the model's original
    context. Our cache holds several contexts, and it is the length of one that should decide.
    """
    key = f"{model.metadata('general.architecture')}.rope.scaling.original_context_length"
    has_two = model.architecture_metadata("rope.scaling.type") in (None, "longrope")
    return {key: _UNREACHABLE_LENGTH} if has_two and n_ctx <= int(model.metadata(key) or 0) else {}
