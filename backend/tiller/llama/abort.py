"""Lets another thread end a running `llama_decode` after its current graph node."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tiller.llama.library import LlamaError, ggml_function

_set_callback = ggml_function("llama_set_abort_callback", None, *[ctypes.c_void_p] * 3)
# ggml calls back after every node, where Python would wait for the GIL each time. So the callback
# is C's `strlen`, and the flag is a string of length 0 or 1.
_READ_FLAG = ctypes.cast(ctypes.CDLL(None).strlen, ctypes.c_void_p)


class DecodeAborted(LlamaError):
    """The batch's sequences hold part of it, and a recurrent state is spoilt: roll them back."""


class AbortFlag:
    def __init__(self) -> None:
        self._text = ctypes.create_string_buffer(2)

    def set(self) -> None:
        self._text[0] = b"1"

    def clear(self) -> None:
        self._text[0] = b"\0"

    def is_set(self) -> bool:
        return bool(self._text.value)

    @contextmanager
    def watched_by(self, context: Any) -> Iterator[None]:
        _set_callback(context, _READ_FLAG, self._text)
        try:
            yield
        finally:
            _set_callback(context, None, None)
