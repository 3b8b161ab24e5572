"""How a model is loaded and run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tiller.llama.rope import RopeOptions

LoadMode = Literal["auto", "none", "mmap", "mlock", "mmap+mlock", "dio"]
MetadataValue = int | float | bool | str
CacheType = Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]
# In the order of llama.cpp's `llama_split_mode`.
SplitMode = Literal["none", "layer", "row", "tensor"]
Overrides = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Placement:
    """Which devices hold the model."""

    gpu_layers: int | None = None
    """Layers to offload. -1 is all of them, and so is None unless the model is fitted."""
    devices: tuple[str, ...] | None = None
    """The names of the devices besides the CPU. None is all workers and GPUs."""
    workers: tuple[str, ...] = ()
    """RPC workers, as HOST:PORT."""
    split_mode: SplitMode = "layer"
    tensor_split: tuple[float, ...] = ()
    """Each device's share. Without any, shares follow free memory."""
    main_gpu: int = 0
    overrides: Overrides = ()
    """Patterns of tensor names, each with the name of a device. The first match wins."""
    projector_device: str | None = None
    """A GPU's name, or "none". By default the projector follows the model."""


@dataclass(frozen=True)
class ModelOptions:
    path: Path
    placement: Placement = Placement()
    load_mode: LoadMode = "auto"
    adapters: tuple[tuple[Path, float], ...] = ()
    """LoRA files, each with its scale."""
    control_vectors: tuple[tuple[Path, float], ...] = ()
    """Control vector files, each with its scale."""
    control_vector_layers: tuple[int, int] = (0, 0)
    """The first and last layer that control vectors apply to. 0 or less leaves that end open."""
    kernels: bool | None = None
    """Use Tiller's CPU kernels, in the whole process from this model on. None: except on Arm."""
    head: bool = False
    """Load the head for multi-token prediction, if the file has one."""
    rope: RopeOptions = RopeOptions()  # noqa: RUF009
    metadata: tuple[tuple[str, MetadataValue], ...] = ()
    """Keys and values that replace those of the file."""


@dataclass(frozen=True)
class ContextOptions:
    threads: int = -1
    """Threads for generation. 0 or less means `usable_cores()`."""
    threads_batch: int = -1
    """Threads for prefill. 0 or less means the same as `threads`."""
    batch_size: int = 2048
    ubatch_size: int = 512
    flash_attention: Literal["auto", "on", "off"] = "auto"
    cache_type_k: CacheType = "f16"
    cache_type_v: CacheType = "f16"
    swa_full: bool = False
    """Give sliding-window layers a full-size KV cache."""
    kv_offload: bool = True
    """Keep a layer's KV cache on the layer's device."""
    op_offload: bool = True
    """Send weights from main memory to the GPU for large batches."""
