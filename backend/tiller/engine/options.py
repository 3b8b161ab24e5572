"""The options with which an engine is started."""

from dataclasses import dataclass, field
from pathlib import Path

from tiller.guards.limits import MIB
from tiller.llama import ContextOptions, ModelOptions


@dataclass(frozen=True)
class FitOptions:
    enabled: bool = True
    margins: tuple[int, ...] = (1024 * MIB,)
    """The bytes to leave free on each device besides the CPU. The last holds for the rest."""
    min_context: int = 4096

    def margin(self, index: int) -> int:
        return self.margins[min(index, len(self.margins) - 1)]


@dataclass(frozen=True)
class PromptCacheOptions:
    """The sizes are in bytes, and 0 turns a tier off."""

    ram: float | None = 0
    """None is `default_ram`, or less where memory is short."""
    disk: int = 0
    disk_path: Path | None = None
    default_ram = 1024 * MIB


@dataclass(frozen=True)
class DraftOptions:
    """A small model that drafts tokens for the main one."""

    model: ModelOptions | None
    """None is the main model's own prediction head, which `ModelOptions.head` loads."""
    context: ContextOptions = field(default_factory=ContextOptions)
    n_ctx: int = 4096
    """The most tokens of a request that it sees. Of more, it sees the latest."""


@dataclass(frozen=True)
class EngineOptions:
    model: ModelOptions
    context: ContextOptions = field(default_factory=ContextOptions)
    fit: FitOptions = FitOptions()
    prompt_cache: PromptCacheOptions = PromptCacheOptions()
    n_ctx: int = 0
    """The context length of one branch. 0 is the model's, or as much of it as memory allows."""
    n_parallel: int = 4
    cache_size: int = 0
    """The KV cache size in tokens, shared by all branches. At least twice the context length."""
    special: bool = False
    """Render control tokens as text in replies."""
    speculate: bool = True
    draft_limit: int = 15
    """The most tokens in one n-gram draft."""
    draft: DraftOptions | None = None
    checkpoints: int = 32
    """The most checkpoints per sequence, for recurrent and sliding-window models."""
    projector: Path | None = None
    """The multimodal projector (mmproj) file, for vision."""
    image_token_range: tuple[int, int] = (-1, -1)
    """The minimum and maximum tokens per image, if the model lets that vary. -1 is its default."""
