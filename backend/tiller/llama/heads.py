"""A model's own head for multi-token prediction (MTP), which runs in a context of its own."""

import ctypes
from typing import Any

from tiller.llama.context import Batch, Context, HiddenState
from tiller.llama.library import failure, lib


class HeadContext(Context):
    """Reads each token with the hidden state of the token before it, and predicts the next."""

    def _configure(self, params: Any) -> None:
        params.ctx_type = lib.LLAMA_CONTEXT_TYPE_MTP
        # The head is an attention layer, also in a hybrid model.
        self.can_rewind = True

    def state_of_output(self, row: int) -> HiddenState:
        """The head's own hidden state at this row of the last batch, which must be an output."""
        return self._states(lib.llama_get_embeddings_nextn_ith(self._handle, row), 1).flatten()

    def _evaluate(self, batch: Batch, rows: list[tuple[int, int, int]]) -> None:
        lib.llama_set_embeddings_nextn(self._handle, True, True)
        native = lib.llama_batch_ext_init(self._handle)
        try:
            for (token, position, sequence), state in zip(rows, batch.states, strict=True):
                row = lib.llama_batch_ext_add_token(native, sequence, token)
                lib.llama_batch_ext_set_pos(native, row, ctypes.byref(lib.llama_pos(position)))
                data = state.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
                lib.llama_batch_ext_set_embd_state(native, row, lib.llama_embd(data, 1, len(state)))
            for row in batch.outputs:
                lib.llama_batch_ext_set_output_logits(native, row, True)
            if status := lib.llama_process(self._handle, lib.LLAMA_PROCESS_TYPE_DECODE, native):
                raise failure(f"llama.cpp could not run the prediction head: status {status}")
        finally:
            lib.llama_batch_ext_free(native)
