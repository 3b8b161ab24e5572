"""Text to tokens and back. Safe to use from any thread."""

import ctypes
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper

from tiller.llama.chunks import CHUNK, tokenize_in_chunks
from tiller.llama.library import lib

_FIM_TOKENS = {
    "prefix": lib.llama_vocab_fim_pre,
    "suffix": lib.llama_vocab_fim_suf,
    "middle": lib.llama_vocab_fim_mid,
    "repository": lib.llama_vocab_fim_rep,
    "file": lib.llama_vocab_fim_sep,
}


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
        self.eot = _token_or_none(lib.llama_vocab_eot(handle))
        marks = {name: find(handle) for name, find in _FIM_TOKENS.items()}
        self.fim_tokens: dict[str, int] = {name: mark for name, mark in marks.items() if mark >= 0}
        """The model's tokens for filling in the middle, by what each introduces."""
        self._pieces: dict[int, bytes] = {}

        attributes = self._for_each_token(lib.llama_vocab_get_attr)
        control = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_UNKNOWN
        self.control_tokens = self._texts(attributes & control)
        """Special tokens that are parsed only with `parse_special`, and normally not rendered."""
        self.user_defined_tokens = self._texts(attributes & lib.LLAMA_TOKEN_ATTR_USER_DEFINED)
        """Added tokens that are tokenized as such wherever their text occurs."""
        self._control_ids = frozenset(np.flatnonzero(attributes & control).tolist())
        ends = self._for_each_token(lib.llama_vocab_is_eog)
        self.end_tokens: frozenset[int] = frozenset(np.flatnonzero(ends).tolist())
        count = ctypes.c_int32()
        suppressed = lib.llama_vocab_get_suppress_tokens(handle, ctypes.byref(count))
        self.suppressed_tokens: list[int] = suppressed[: count.value] if count.value else []
        """Tokens that the model's makers say must never be sampled."""

    def tokenize(
        self, text: str, *, add_special: bool = False, parse_special: bool = True
    ) -> list[int]:
        chunks = self.tokenize_lazily(text, parse_special=parse_special)
        tokens = list(chain.from_iterable(chunks))
        return self.with_special_tokens(tokens) if add_special else tokens

    def with_special_tokens(self, tokens: list[int]) -> list[int]:
        """The tokens with the special ones, such as BOS, that the model expects around a text."""
        start, end = self._special_affixes
        return [*start, *tokens, *end]

    def reranker_input(self, first: list[int], second: list[int]) -> list[int]:
        """A query and a document joined as a reranker's input."""
        separator = _token_or_none(lib.llama_vocab_sep(self.handle))
        closing = separator if self.eos is None else self.eos
        end = [closing] if lib.llama_vocab_get_add_eos(self.handle) else []
        between = [separator] if lib.llama_vocab_get_add_sep(self.handle) else []
        tokens = [*self._special_affixes[0], *first, *end, *between, *second, *end]
        return [token for token in tokens if token is not None]

    def tokenize_lazily(self, text: str, *, parse_special: bool = True) -> Iterator[list[int]]:
        """Yield the tokens a chunk at a time, so that the caller can stop early."""
        return tokenize_in_chunks(text, partial(self._tokenize_chunk, parse_special=parse_special))

    def piece(self, token: int, *, special: bool = True) -> bytes:
        """A token's bytes, which may be part of a character."""
        if not special and token in self._control_ids:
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
        """The tokens' text, with special tokens rendered."""
        return b"".join(map(self.piece, tokens)).decode(errors="replace")

    def __contains__(self, token: int) -> bool:
        return 0 <= token < self.size

    @cached_property
    def grammar_tokenizer(self) -> LLTokenizer:
        """llguidance's tokenizer, built on first use since that takes about a second."""
        tokenizer = TokenizerWrapper(_LlguidanceVocabulary(self))
        return LLTokenizer(tokenizer, eos_token=sorted(self.end_tokens) or None)

    @cached_property
    def _special_affixes(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before a text, and after it."""
        tokens = self._tokenize_chunk("", add_special=True)
        return tokens[: self.add_bos], tokens[self.add_bos :]

    def _tokenize_chunk(
        self, text: str, *, add_special: bool = False, parse_special: bool = False
    ) -> list[int]:
        """The only call of llama.cpp's tokenizer, which a long text would crash."""
        assert len(text) <= CHUNK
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

    def _for_each_token(self, function: Any) -> np.ndarray:
        return np.fromiter(map(partial(function, self.handle), range(self.size)), np.int32)

    def _texts(self, selected: np.ndarray) -> dict[str, int]:
        return {
            lib.llama_vocab_get_text(self.handle, token).decode(errors="replace"): token
            for token in np.flatnonzero(selected).tolist()
        }


class _LlguidanceVocabulary:
    """Adapts a `Vocabulary` to llguidance, whose own adapter would bypass chunked tokenization."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.bos_token_id = vocabulary.bos
        self.eos_token_id = vocabulary.eos
        self.tokens = [vocabulary.piece(token) for token in range(vocabulary.size)]
        tags = vocabulary.user_defined_tokens.items()
        self.special_token_ids = [
            *vocabulary.control_tokens.values(),
            *(token for text, token in tags if text.startswith("<") and text.endswith(">")),
        ]
        self._tokenize = partial(vocabulary.tokenize, parse_special=False)
        # Some tokenizers prepend a space. A leading control character absorbs it, and is dropped.
        self._lead = "" if vocabulary.detokenize(self._tokenize("a")) == "a" else "\x02"
        self._lead_length = len(self._tokenize(self._lead))

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenize(self._lead + text.decode())[self._lead_length :]
