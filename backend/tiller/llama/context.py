"""One llama.cpp context: batches in, logits out, and the KV cache of its sequences."""

import ctypes
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from tiller.llama.abort import AbortFlag, DecodeAborted
from tiller.llama.adapters import Scales
from tiller.llama.breakdown import HOST, MemoryUse, memory_by_device
from tiller.llama.cores import usable_cores
from tiller.llama.library import LlamaError, checked, failure, lib
from tiller.llama.model import Model
from tiller.llama.options import ContextOptions
from tiller.llama.patches import Positions, Tile

Logits = NDArray[np.float32]
HiddenState = NDArray[np.float32]

_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
_LOGIT_BYTES = 4
_STATUS_ABORTED = 2
_PARTIAL = lib.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


@dataclass
class Batch:
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    sequences: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    """The indices of the tokens whose logits are wanted."""
    abort: AbortFlag | None = None
    """If this is set during the decode, that ends with `DecodeAborted`."""
    states: list[HiddenState] = field(default_factory=list)
    """For a prediction head, each token's input state."""

    def add(self, sequence: int, start: int, tokens: list[int], outputs: int) -> slice:
        """Append tokens, the last `outputs` with logits. Returns their slice of the result."""
        self.tokens += tokens
        self.positions += range(start, start + len(tokens))
        self.sequences += [sequence] * len(tokens)
        self.outputs += range(len(self.tokens) - outputs, len(self.tokens))
        return slice(len(self.outputs) - outputs, len(self.outputs))

    def __len__(self) -> int:
        return len(self.tokens)


def decode_rows(
    context: Any, native: Any, rows: list[tuple[int, int, int]], outputs: Iterable[int]
) -> None:
    """Fill a `llama_batch` with rows of token, position and sequence, and run `llama_decode`."""
    native.n_tokens = len(rows)
    tokens, positions, counts = native.token, native.pos, native.n_seq_id
    sequences, wanted = native.seq_id, native.logits
    for row, (token, position, sequence) in enumerate(rows):
        tokens[row], positions[row], sequences[row][0] = token, position, sequence
        counts[row], wanted[row] = 1, False
    for row in outputs:
        wanted[row] = True
    if status := lib.llama_decode(context, native):
        error = failure(f"llama.cpp could not evaluate a batch: status {status}")
        raise DecodeAborted(*error.args) if status == _STATUS_ABORTED else error


def context_params(options: ContextOptions) -> Any:
    """The llama.cpp context parameters that generation, embedding and vision have in common."""
    params = lib.llama_context_default_params()
    params.n_threads = options.threads if options.threads > 0 else usable_cores()
    params.n_threads_batch = (
        options.threads_batch if options.threads_batch > 0 else params.n_threads
    )
    params.flash_attn_type = _FLASH_ATTENTION[options.flash_attention]
    params.type_k = GGMLQuantizationType[options.cache_type_k.upper()]
    params.type_v = GGMLQuantizationType[options.cache_type_v.upper()]
    # Sequences can share a prefix only in a unified cache; otherwise a partial copy aborts.
    params.kv_unified = True
    params.no_perf = True
    params.offload_kqv, params.op_offload = options.kv_offload, options.op_offload
    return params


class Context:
    """A llama.cpp context for text generation. Not thread-safe: one thread owns it."""

    def __init__(
        self,
        model: Model,
        options: ContextOptions,
        *,
        cells: int,
        sequences: int,
        outputs: int,
        undo_depth: int = 0,
    ) -> None:
        params = context_params(options)
        model.rope.apply(params)
        params.n_seq_max = sequences
        params.n_batch = max(options.batch_size, outputs, sequences)
        params.n_ubatch = min(options.ubatch_size, params.n_batch)
        params.n_outputs_max = max(outputs, sequences)
        window_cells = model.sliding_window * sequences + params.n_ubatch
        self.has_short_window = (
            not options.swa_full and model.sliding_window > 0 and window_cells < cells
        )
        """Whether sliding-window layers cache only one window for each sequence."""
        params.swa_full = not self.has_short_window
        # llama.cpp caps the batch at the cache size, and then asserts that the outputs fit it.
        params.n_ctx = max(cells, params.n_outputs_max)
        params.n_rs_seq = min(undo_depth, params.n_ubatch - 1)
        self.can_rewind = not model.is_recurrent
        self._configure(params)
        self._handle: Any = checked(
            lib.llama_init_from_model(model.handle, params),
            f"llama.cpp cannot make a cache of {cells} tokens with these options",
        )
        self._memory = lib.llama_get_memory(self._handle)
        if not self._memory:
            lib.llama_free(self._handle)
            raise LlamaError(
                f"{model.path} is not a model that writes token by token; "
                "if it embeds or ranks texts, add --embeddings or --reranking."
            )
        model.apply_adapters(self._handle)
        self._adapters = model.adapters

        self.cells = cells
        self.sequences = sequences
        self.batch_size: int = lib.llama_n_batch(self._handle)
        self.ubatch_size: int = lib.llama_n_ubatch(self._handle)
        self.max_outputs: int = min(params.n_outputs_max, self.batch_size)
        self.undo_depth: int = lib.llama_n_rs_seq(self._handle)
        """How many of a batch's last tokens a recurrent model can take back, right after it."""
        self.needs_checkpoints = model.is_recurrent or self.has_short_window
        """Whether rolling a sequence back may need a state from `save`."""
        # llama.cpp also reports GPT-2 as shiftable, though its positions are baked into its cache.
        self.can_shift: bool = (
            not self.needs_checkpoints
            and model.has_rope
            and lib.llama_memory_can_shift(self._memory)
        )
        self.has_blocks = not (model.is_recurrent or model.sliding_window)
        """Whether every token keeps a cell of its own, so that any range can be exported."""
        self._has_workers = model.has_workers
        self._has_pending_shift = False
        self._undone: set[int] = set()
        self._window = model.sliding_window
        self._positions = Positions()
        self._vocabulary_size = model.n_vocab
        self._batch = lib.llama_batch_init(self.batch_size, 0, 1)
        self.state_size: int = lib.llama_model_n_embd_out(model.handle)

    def _configure(self, params: Any) -> None:
        """A subclass's changes to llama.cpp's parameters."""

    def keep_hidden_states(self) -> None:
        """From now on a decode leaves the state that a prediction head reads, for each token."""
        lib.llama_set_embeddings_nextn(self._handle, True, False)

    def hidden_states(self, count: int) -> NDArray[np.float32]:
        """The states of the last batch's `count` tokens, as a view that lasts until the next."""
        return self._states(lib.llama_get_embeddings_nextn(self._handle), count)

    def _states(self, pointer: Any, count: int) -> NDArray[np.float32]:
        if not pointer:
            raise failure("llama.cpp has no hidden states for the prediction head")
        return np.ctypeslib.as_array(pointer, (count, self.state_size))

    @property
    def can_abort(self) -> bool:
        """Whether the next decode may have a `Batch.abort`.

        An RPC worker finishes its whole graph. After a `shift`, a decode first rotates the keys of
        the moved cells, and an abort would leave that half done.
        """
        return not (self._has_workers or self._has_pending_shift)

    def memory(self) -> dict[str, MemoryUse]:
        """The bytes on each device. With a model loaded without weights, none of them is used."""
        use = memory_by_device(self._handle)
        use[HOST] += MemoryUse(compute=self.max_outputs * self._vocabulary_size * _LOGIT_BYTES)
        return use

    def use_adapters(self, scales: Scales) -> None:
        """Set the LoRA scales of the batches that follow."""
        self._adapters.apply(self._handle, scales)

    def decode(self, batch: Batch) -> list[Logits]:
        """The logits of `batch.outputs`, as views that last until the next call.

        After a `LlamaError` the batch's sequences are in an unknown state: clear them.
        """
        if not 0 < len(batch) <= self.batch_size or len(batch.outputs) > self.max_outputs:
            raise LlamaError(f"A batch of {len(batch)} tokens does not fit the context.")
        positions = batch.positions
        if self._positions:
            positions = list(map(self._positions.of, batch.sequences, positions))
        rows = list(zip(batch.tokens, positions, batch.sequences, strict=True))
        with batch.abort.watched_by(self._handle) if batch.abort else nullcontext():
            self._evaluate(batch, rows)
            lib.llama_synchronize(self._handle)
        self._has_pending_shift = False
        self._undone.difference_update(batch.sequences)
        if not batch.outputs:
            return []
        shape = (len(batch.outputs), self._vocabulary_size)
        return list(np.ctypeslib.as_array(lib.llama_get_logits(self._handle), shape))

    def _evaluate(self, batch: Batch, rows: list[tuple[int, int, int]]) -> None:
        decode_rows(self._handle, self._batch, rows, batch.outputs)

    def decode_tile(self, sequence: int, start: int, tile: Tile) -> None:
        """Evaluate an image tile, encoding it if needed. Invalidates the last `decode`'s logits."""
        tile.decode(self._handle, sequence, self._positions.of(sequence, start), self.ubatch_size)
        lib.llama_synchronize(self._handle)
        self._positions.add(sequence, start, tile)

    def copy(self, source: int, target: int) -> None:
        """Make the empty sequence `target` share every cell of `source`."""
        if source in self._undone:
            # llama.cpp only notes an undo until the sequence's next decode, and a copy loses it.
            self.restore(source, self.save(source))
        lib.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        self._positions.copy(source, target)

    def copy_range(self, source: int, target: int, start: int, end: int) -> None:
        """Make `target` share these cells of `source`. They must come before any image."""
        lib.llama_memory_seq_cp(self._memory, source, target, start, end)

    def save(self, sequence: int, *, whole: bool = False) -> bytearray:
        """The recurrent state and sliding window, which later tokens overwrite; or all cells."""
        flags = 0 if whole else _PARTIAL
        state = bytearray(lib.llama_state_seq_get_size_ext(self._handle, sequence, flags))
        self._transfer(lib.llama_state_seq_get_data_ext, sequence, state, flags, "save")
        return state

    def restore(self, sequence: int, state: bytearray, *, whole: bool = False) -> None:
        """Restore a state from `save` into unshared cells. Then `truncate` to its length."""
        flags = 0 if whole else _PARTIAL
        self._transfer(lib.llama_state_seq_set_data_ext, sequence, state, flags, "restore")
        self._undone.discard(sequence)

    def _transfer(
        self, function: Any, sequence: int, state: bytearray, flags: int, verb: str
    ) -> None:
        first_byte = ctypes.byref(ctypes.c_uint8.from_buffer(state)) if state else None
        if not (state and function(self._handle, first_byte, len(state), sequence, flags)):
            raise failure(f"llama.cpp could not {verb} a sequence's state")

    def can_resume(self, sequence: int, length: int) -> bool:
        """Whether the KV cells that the token at `length` attends to are still cached."""
        if not self._window:
            return True
        lowest: int = lib.llama_memory_seq_pos_min(self._memory, sequence)
        return lowest <= max(0, self._positions.of(sequence, length) - self._window + 1)

    def truncate(self, sequence: int, length: int) -> bool:
        """Keep the first `length` tokens. Returns False if the model cannot; 0 always works."""
        position = self._positions.of(sequence, length)
        self._positions.truncate(sequence, length)
        if not length:
            self._undone.discard(sequence)
        return bool(lib.llama_memory_seq_rm(self._memory, sequence, position, -1))

    def undo(self, sequence: int, length: int) -> bool:
        """As `truncate`, for a recurrent model, within `undo_depth` of a batch of one ubatch."""
        if is_done := self.truncate(sequence, length):
            self._undone.add(sequence)
        return is_done

    def shift(self, sequence: int, start: int, count: int) -> None:
        """Remove `count` tokens at `start`. Later cells move down for all that share them."""
        lib.llama_memory_seq_rm(self._memory, sequence, start, start + count)
        lib.llama_memory_seq_add(self._memory, sequence, start + count, -1, -count)
        self._has_pending_shift = True

    def close(self) -> None:
        if self._handle:
            lib.llama_batch_free(self._batch)
            lib.llama_free(self._handle)
            self._handle = None
