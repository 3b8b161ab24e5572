"""Recognise a file by its content, and read all its chats or none."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from tiller.chats.exchange import chatgpt, llama_ui, native, open_webui, sharegpt, sillytavern
from tiller.chats.exchange.errors import ExchangeError, located
from tiller.chats.exchange.files import (
    Record,
    count_entries,
    count_values,
    is_zip,
    read_records,
    unzip,
)
from tiller.chats.exchange.tree import check_message_count
from tiller.chats.records import Chat
from tiller.guards import limits

# The formats with one record for each chat, by the key that only they have.
_READERS: dict[str, Callable[[Any], Chat]] = {
    "mapping": chatgpt.read_chat,
    "conv": llama_ui.read_older_chat,
    "conversations": sharegpt.read_chat,
    "chat": open_webui.read_chat,
    "history": open_webui.read_chat,
}
_SOURCES = "Tiller, llama.cpp, SillyTavern, ChatGPT, Open WebUI or ShareGPT"


def read_uploads(files: Iterable[tuple[str, bytes]]) -> list[Chat]:
    """Every chat in these files, whose names only label errors. Slow if large: use a thread."""
    reading = _Reading()
    for name, data in files:
        with located(name):
            reading.add_upload(data)
    return reading.chats


def read_chats(data: bytes, name: str) -> list[Chat]:
    return read_uploads([(name, data)])


class _Reading:
    """One import. The limits count over all its files, since all are in memory at once."""

    def __init__(self) -> None:
        self.chats: list[Chat] = []
        self._uploaded = self._entries = self._unpacked = self._values = self._messages = 0

    def add_upload(self, data: bytes) -> None:
        self._uploaded += len(data)
        if self._uploaded > limits.MAX_IMPORT_BYTES:
            limit = limits.MAX_IMPORT_BYTES // limits.MIB
            raise ExchangeError(f"The import is over the limit of {limit} MiB.")
        self._entries += count_entries(data)
        if self._entries > limits.MAX_IMPORT_FILES:
            raise ExchangeError(
                f"The import is over the limit of {limits.MAX_IMPORT_FILES:,} files."
            )
        earlier = len(self.chats)
        for member, content in unzip(data, self._unpacked) if is_zip(data) else [("", data)]:
            with located(member):
                self._add_file(content)
        if len(self.chats) == earlier:
            raise ExchangeError(f"The file holds no chat from {_SOURCES}.")

    def _add_file(self, content: bytes) -> None:
        self._unpacked += len(content)
        self._values += count_values(content)
        if self._values > limits.MAX_IMPORT_VALUES:
            raise ExchangeError(
                f"The import is over the limit of {limits.MAX_IMPORT_VALUES:,} JSON values."
            )
        for chat in _read_file(content):
            self._messages += len(chat.messages) or 1
            check_message_count(self._messages)
            self.chats.append(chat)


def _read_file(data: bytes) -> Iterator[Chat]:
    """Yield nothing for JSON of another kind: ChatGPT's archive also holds account data."""
    records = read_records(data)
    first = next(records, None)
    if first is None or not isinstance(first.value, dict):
        return
    records = chain([first], records)
    if first.value.get("format") == native.FORMAT:
        for place, value in records:
            with located(place):
                yield from native.read_export(value)
    elif llama_ui.is_header(first.value):
        yield from filter(_has_messages, llama_ui.read_lines(records))
    elif sillytavern.is_first_line(first.value):
        yield from filter(_has_messages, sillytavern.read_lines(records))
    elif first.value.keys() & _READERS.keys():
        yield from filter(_has_messages, map(_read_record, records))


def _read_record(record: Record) -> Chat:
    value = record.value if isinstance(record.value, dict) else {}
    title = value.get("title")
    place = f'{record.place or "chat"} "{title[:60]}"' if isinstance(title, str) else record.place
    with located(place):
        for key, read in _READERS.items():
            if key in value:
                return read(value)
        raise ExchangeError(f"This is no chat from {_SOURCES}.")


def _has_messages(chat: Chat) -> bool:
    return bool(chat.messages)
