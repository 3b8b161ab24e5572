"""Reads a GGUF file's metadata in milliseconds, without loading the model.

The gguf package's reader makes an array for every token, which takes seconds for each file.
"""

import math
import mmap
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import gguf

from tiller.weights.errors import WeightsError
from tiller.weights.files import check_gguf, shards

Purpose = Literal["completion", "embedding", "reranking"]

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LENGTH = struct.Struct("<Q")
# Longer arrays are vocabularies, and are skipped. Shorter arrays hold a value for each layer.
_LONGEST_KEPT = 1024
_MOST_DIMENSIONS = 4
# llama.cpp finds the prefix token for filling in the middle by one of these keys, or by its text.
_FIM_PREFIX_NAMES = (
    *("tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id"),
    *("<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>"),
    *("<|code_prefix|>", "<|prefix|>", "<|plamo:fim_prefix|>"),
)
_FILE_TYPES = {kind.value: kind.name.partition("_")[2] for kind in gguf.LlamaFileType}


@dataclass(frozen=True)
class GgufHeader:
    size: int
    """Bytes on disk, of all shards."""
    quantisation: str
    context: int
    """The context length that the model was trained with, or 0."""
    purpose: Purpose
    is_model: bool
    """False for adapters, projectors and control vectors, which are GGUF files too."""


@dataclass(frozen=True)
class GgufContents:
    """All that a file says of its model, without the vocabulary."""

    metadata: Mapping[str, Any] = field(default_factory=dict)
    n_params: int = 0
    quantisation: str = ""
    size: int = 0
    modified_at: float = 0
    has_fim_tokens: bool = False
    """Whether the model can fill in the middle."""


def read_header(path: Path) -> GgufHeader:
    parts = _shard_stats(path)
    return _header(path, sum(part.st_size for part in parts), parts[0].st_mtime_ns)


def read_contents(path: Path) -> GgufContents:
    return _contents(path, read_header(path), _shard_stats(path)[0].st_mtime)


def _shard_stats(path: Path) -> list[os.stat_result]:
    check_gguf(path)
    try:
        return [path.with_name(name).stat() for name in shards(path.name)]
    except OSError as error:
        raise WeightsError(f"Cannot read {error.filename}: {error.strerror}.") from error


@contextmanager
def _reading(path: Path) -> Iterator["_Reader"]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield _Reader(data)
    except (OSError, struct.error, KeyError, ValueError, TypeError, OverflowError) as error:
        raise WeightsError(f"{path} is damaged or cut short.") from error


@lru_cache(maxsize=1024)
def _contents(path: Path, header: GgufHeader, modified_at: float) -> GgufContents:
    fields: dict[str, Any] = {}
    n_params, has_fim = 0, False
    for name in shards(path.name):
        with _reading(path.with_name(name)) as reader:
            fields = reader.fields() | fields
            has_fim |= any(map(reader.has_passed, _FIM_PREFIX_NAMES))
            n_params += reader.count_weights()
    metadata = {
        key: None if key.startswith("tokenizer.") and isinstance(value, list) else value
        for key, value in fields.items()
    }
    return GgufContents(metadata, n_params, header.quantisation, header.size, modified_at, has_fim)


@lru_cache(maxsize=1024)
def _header(path: Path, size: int, _changed_at: int) -> GgufHeader:
    with _reading(path) as reader:
        fields = reader.fields()
        architecture = str(fields["general.architecture"])
        own = {key.removeprefix(f"{architecture}."): value for key, value in fields.items()}
        return GgufHeader(
            size,
            _FILE_TYPES.get(fields.get("general.file_type", -1), ""),
            int(own.get("context_length", 0)),
            _purpose(own),
            is_model="block_count" in own and fields.get("general.type", "model") == "model",
        )


def _purpose(own: dict[str, Any]) -> Purpose:
    pooling = own.get("pooling_type", 0)
    if pooling == gguf.PoolingType.RANK or "classifier.output_labels" in own:
        return "reranking"
    return "embedding" if pooling or own.get("attention.causal") is False else "completion"


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        # After the magic and the version.
        self._at = 8
        self._n_tensors = self._number("Q")

    def fields(self) -> dict[str, Any]:
        return {self._text(): self._value(self._number("I")) for _ in range(self._number("Q"))}

    def has_passed(self, text: str) -> bool:
        """Whether a key, value or token so far is exactly `text`, even one that was skipped."""
        encoded = text.encode()
        return self._data.find(_LENGTH.pack(len(encoded)) + encoded, 0, self._at) >= 0

    def count_weights(self) -> int:
        """Reads the list of tensors, which follows the fields."""
        total = 0
        for _ in range(self._n_tensors):
            self._text()
            if (dimensions := self._number("I")) > _MOST_DIMENSIONS:
                raise ValueError("a tensor has too many dimensions")
            total += math.prod(self._number("Q") for _ in range(dimensions))
            self._at += struct.calcsize("<IQ")  # Its type and offset.
        return total

    def _number(self, code: str) -> Any:
        (number,) = struct.unpack_from(f"<{code}", self._data, self._at)
        self._at += struct.calcsize(f"<{code}")
        return number

    def _text(self) -> str:
        length = self._number("Q")
        self._at += length
        if self._at > len(self._data):
            raise ValueError("a text ends after the file")
        return self._data[self._at - length : self._at].decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind != gguf.GGUFValueType.ARRAY:
            return self._scalar(kind)
        kind, count = self._number("I"), self._number("Q")
        if count <= _LONGEST_KEPT:
            return [self._scalar(kind) for _ in range(count)]
        if kind == gguf.GGUFValueType.STRING:
            for _ in range(count):
                self._at += _LENGTH.size + _LENGTH.unpack_from(self._data, self._at)[0]
        else:
            self._at += count * struct.calcsize(f"<{_NUMBERS[kind]}")
        return None

    def _scalar(self, kind: int) -> Any:
        return self._text() if kind == gguf.GGUFValueType.STRING else self._number(_NUMBERS[kind])
