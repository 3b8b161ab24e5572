"""Text to tokens and back. Safe to use from any thread."""

import ctypes
import warnings
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
from llguidance import LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab

from tiller.llama.library import lib


def _token_or_none(token: int) -> int | None:
    return token if token >= 0 else None


class Vocabulary:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.size: int = lib.llama_vocab_n_tokens(handle)
        self.type: int = lib.llama_vocab_type(handle)
        self.bos = _token_or_none(lib.llama_vocab_bos(handle))
        self.eos = _token_or_none(lib.llama_vocab_eos(handle))
        self.newline = _token_or_none(lib.llama_vocab_nl(handle))
        self.add_bos: bool = lib.llama_vocab_get_add_bos(handle) and self.bos is not None
        self._pieces: dict[int, bytes] = {}

        attributes = self._for_each_token(lib.llama_vocab_get_attr)
        control = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_UNKNOWN
        self.control_tokens = self._texts(attributes & control)
        """Markers that are tokens only with `parse_special`, and that render as nothing."""
        self.user_defined_tokens = self._texts(attributes & lib.LLAMA_TOKEN_ATTR_USER_DEFINED)
        """Markers that are tokens wherever they are spelt."""
        self._silent = frozenset(np.flatnonzero(attributes & control).tolist())
        ends = self._for_each_token(lib.llama_vocab_is_eog)
        self.end_tokens: frozenset[int] = frozenset(np.flatnonzero(ends).tolist())
        count = ctypes.c_int32()
        suppressed = lib.llama_vocab_get_suppress_tokens(handle, ctypes.byref(count))
        self.suppressed_tokens: list[int] = suppressed[: count.value] if count.value else []
        """Tokens that the model's makers say must never be sampled."""

    def tokenize(
        self, text: str, *, add_special: bool = False, parse_special: bool = True
    ) -> list[int]:
        data = text.encode(errors="replace")
        capacity = len(data) + 8
        while True:
            tokens = (lib.llama_token * capacity)()
            count = lib.llama_tokenize(
                self.handle, data, len(data), tokens, capacity, add_special, parse_special
            )
            if count >= 0:
                return list(tokens[:count])
            capacity = -count

    def piece(self, token: int, *, special: bool = True) -> bytes:
        """A token's bytes, which may be part of a character."""
        if not special and token in self._silent:
            return b""
        if token not in self._pieces:
            if token not in self:
                raise ValueError(f"Token {token} is not in the vocabulary of {self.size}.")
            length = -lib.llama_token_to_piece(self.handle, token, None, 0, 0, True)
            buffer = ctypes.create_string_buffer(length)
            lib.llama_token_to_piece(self.handle, token, buffer, length, 0, True)
            self._pieces[token] = buffer.raw
        return self._pieces[token]

    def detokenize(self, tokens: Iterable[int]) -> str:
        """The pieces joined, with markers spelt out."""
        return b"".join(map(self.piece, tokens)).decode(errors="replace")

    def __contains__(self, token: int) -> bool:
        return 0 <= token < self.size

    @cached_property
    def grammar_tokenizer(self) -> LLTokenizer:
        """Takes about a second, so it waits for the first grammar."""
        # llguidance calls a function of the bindings by its old name, once for each token.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return lltokenizer_from_vocab(self.handle, eos_token=sorted(self.end_tokens) or None)

    def _for_each_token(self, function: Any) -> np.ndarray:
        return np.fromiter(map(partial(function, self.handle), range(self.size)), np.int32)

    def _texts(self, selected: np.ndarray) -> dict[str, int]:
        return {
            lib.llama_vocab_get_text(self.handle, token).decode(errors="replace"): token
            for token in np.flatnonzero(selected).tolist()
        }
