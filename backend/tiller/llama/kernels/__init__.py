"""Tiller's own CPU kernels, compiled on first use and registered with ggml's CPU backend."""

import ctypes
import logging
from functools import cache

from tiller.llama.kernels.building import (
    KernelError,
    is_on_by_default,
    library_for,
    usable_instruction_sets,
)

_logger = logging.getLogger("tiller.llama")


def use_kernels(wanted: bool | None) -> str | None:
    """Switch the kernels for the whole process. Returns their instruction set if they are on."""
    wanted = is_on_by_default() if wanted is None else wanted
    # Do not compile the kernels just to switch them off.
    loaded = _load_library() if wanted or _load_library.cache_info().currsize else None
    if not loaded:
        return None
    instruction_set, library = loaded
    library.tiller_enable_kernels(wanted)
    return instruction_set if wanted else None


@cache
def _load_library() -> tuple[str, ctypes.CDLL] | None:
    try:
        usable = usable_instruction_sets()
        if not usable:
            raise KernelError("they need AVX2 or Arm dot products on Linux, or Apple silicon")
        library = ctypes.CDLL(str(library_for(usable[0])))
        library.tiller_join_ggml.restype = ctypes.c_bool
        if not library.tiller_join_ggml():
            raise KernelError("llama.cpp was built without GGML_CPU_REPACK, where they join it")
    except (KernelError, OSError) as error:
        _logger.warning("Running without Tiller's CPU kernels, and so more slowly: %s.", error)
        return None
    return usable[0], library
