"""A loaded GGUF file."""

import ctypes
import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from tiller.llama.adapters import Adapters
from tiller.llama.control_vectors import summed_directions
from tiller.llama.devices import devices_of_model
from tiller.llama.kernels import use_kernels
from tiller.llama.library import LlamaError, capture_log, checked, failure, lib, start
from tiller.llama.options import MetadataValue, ModelOptions
from tiller.llama.placement import LayerCounts, apply_placement, projector_device
from tiller.llama.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_LOAD_MODES = {"auto": -1, "none": 0, "mmap": 1, "mlock": 2, "mmap+mlock": 3, "dio": 4}
_METADATA_BYTES_CAP = 512
_OVERRIDE_TYPES = {
    int: (lib.LLAMA_KV_OVERRIDE_TYPE_INT, "val_i64"),
    float: (lib.LLAMA_KV_OVERRIDE_TYPE_FLOAT, "val_f64"),
    bool: (lib.LLAMA_KV_OVERRIDE_TYPE_BOOL, "val_bool"),
    str: (lib.LLAMA_KV_OVERRIDE_TYPE_STR, "val_str"),
}


def _override_list(overrides: dict[str, MetadataValue]) -> Any:
    # llama.cpp expects an entry with an empty key at the end of the list.
    entries = (lib.llama_model_kv_override * (len(overrides) + 1))()
    for entry, (key, value) in zip(entries, overrides.items(), strict=False):
        tag, field = _OVERRIDE_TYPES[type(value)]
        entry.tag, entry.key = tag, os.fsencode(key)
        setattr(entry.value, field, os.fsencode(value) if isinstance(value, str) else value)
    return entries


def _check_overrides(keys: Iterable[str], log: list[str]) -> None:
    """llama.cpp skips an override of the wrong type, and says so only in its log."""
    for key in keys:
        if wrong := next((line for line in log if f"override type for key '{key}'" in line), None):
            raise LlamaError(f"--override-kv {key} has the wrong type: {wrong.split(', ')[-1]}.")
        is_read = key.startswith("general.sampling.") or any(f"'{key}' =" in line for line in log)
        if not is_read:
            logger.warning("--override-kv %s has no effect: this model reads no such key.", key)


def _has_loaded_head(log: list[str]) -> bool:
    """The metadata also announces heads that the file lacks, or that llama.cpp skips."""
    lines = [line for line in log if ".nextn.eh_proj.weight" in line]
    is_loaded = any("loading tensor" in line for line in lines)
    return is_loaded and not any("unused tensor" in line for line in lines)


class Model:
    def __init__(
        self,
        options: ModelOptions,
        *,
        weights: bool = True,
        overrides: dict[str, int] | None = None,
    ) -> None:
        """With `weights=False` it only serves to estimate memory. `overrides` replace metadata."""
        start()
        self.kernels = use_kernels(options.kernels)
        """The instruction set of Tiller's CPU kernels, if they are in use."""
        self._overrides = dict(options.metadata)
        self._params = params = lib.llama_model_default_params()
        apply_placement(params, options.placement)
        self.projector_device = projector_device(options.placement)
        params.load_mode = _LOAD_MODES[options.load_mode if weights else "none"]
        params.no_alloc = not weights
        params.load_mtp = options.head
        params.kv_overrides = _override_list({**self._overrides, **(overrides or {})})
        self.rope = options.rope
        self.path = options.path
        self.has_workers = bool(options.placement.workers)
        self.dependents = ExitStack()
        """Resources, such as the projector, that `close` frees before the weights."""
        with capture_log() as log:
            handle = lib.llama_model_load_from_file(os.fsencode(options.path), params)
        self.handle: Any = checked(handle, f"llama.cpp cannot load {options.path}")
        self.devices = devices_of_model(handle)
        self.layer_counts = LayerCounts.from_log(log, self.devices)
        self.has_head = options.head and _has_loaded_head(log)
        """Whether it has a head for multi-token prediction that llama.cpp can run."""
        self.n_layers: int = lib.llama_model_n_layer(handle)
        self.n_embd: int = lib.llama_model_n_embd(handle)
        try:
            if lib.llama_model_has_encoder(handle) or lib.llama_model_is_diffusion(handle):
                raise LlamaError(f"{options.path} is not a model that writes token by token.")
            _check_overrides(self._overrides, log)
            self.adapters = Adapters(handle, options.adapters)
            self.directions = summed_directions(options, self.n_layers, self.n_embd)
        except LlamaError:
            self.close()
            raise
        self.n_vocab: int = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(handle))
        original = int(self.architecture_metadata("rope.scaling.original_context_length") or 0)
        self.n_ctx_train = self.rope.context_length(lib.llama_model_n_ctx_train(handle), original)
        self.n_params: int = lib.llama_model_n_params(handle)
        self.size: int = lib.llama_model_size(handle)
        self.ftype: str = lib.llama_ftype_name(lib.llama_model_ftype(handle)).decode()
        self.library_version: str = lib.llama_version().decode()
        template = lib.llama_model_chat_template(handle, None) or b""
        self.chat_template: str = template.decode(errors="replace")
        template = lib.llama_model_chat_template(handle, b"rerank") or b""
        self.rerank_template: str = template.decode(errors="replace")
        self.sliding_window: int = lib.llama_model_n_swa(handle)
        is_hybrid = lib.llama_model_is_hybrid(handle)
        self.is_recurrent: bool = is_hybrid or lib.llama_model_is_recurrent(handle)
        """Whether the model has recurrent layers, whose state cannot be rolled back by a token."""
        self.has_rope: bool = lib.llama_model_rope_type(handle) in (
            lib.LLAMA_ROPE_TYPE_NORM,
            lib.LLAMA_ROPE_TYPE_NEOX,
        )

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Made on first use, since it is slow and a model without weights needs none."""
        return Vocabulary(lib.llama_model_get_vocab(self.handle))

    def token_texts(self) -> list[bytes]:
        vocabulary = lib.llama_model_get_vocab(self.handle)
        return [lib.llama_vocab_get_text(vocabulary, token) for token in range(self.n_vocab)]

    def metadata(self, key: str) -> str | None:
        """A short GGUF metadata value, as llama.cpp formats it."""
        if (given := self._overrides.get(key)) is not None:
            return str(given).lower() if isinstance(given, bool) else str(given)
        value = ctypes.create_string_buffer(_METADATA_BYTES_CAP)
        if lib.llama_model_meta_val_str(self.handle, key.encode(), value, len(value)) < 0:
            return None
        return value.value.decode(errors="replace")

    def architecture_metadata(self, key: str) -> str | None:
        return self.metadata(f"{self.metadata('general.architecture')}.{key}")

    def apply_adapters(self, context: Any) -> None:
        """Apply the LoRA adapters and control vectors to a new context, or free it and raise."""
        self.adapters.apply(context, self.adapters.scales)
        if self.directions is None:
            return
        # llama.cpp's rows begin with the second layer.
        rows = self.directions[1:]
        data = rows.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        if lib.llama_set_adapter_cvec(context, data, rows.size, self.n_embd, 1, len(rows)):
            lib.llama_free(context)
            raise failure("llama.cpp cannot apply the control vectors")

    def close(self) -> None:
        """Free the weights. Close its contexts first, and stop using its vocabulary."""
        if self.handle:
            self.dependents.close()
            lib.llama_model_free(self.handle)
            self.handle = None
