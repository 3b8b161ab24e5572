"""Recognise a file by its content, and read all its chats or none."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from tiller.chats.exchange import chatgpt, llama_ui, native, open_webui, sharegpt, sillytavern
from tiller.chats.exchange.errors import ExchangeError, located
from tiller.chats.exchange.files import Record, count_values, is_zip, read_records, unzip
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


def read_chats(data: bytes, name: str) -> list[Chat]:
    """Every chat in an upload. `name` only labels errors. Slow for large files: use a thread."""
    with located(name):
        if len(data) > limits.MAX_IMPORT_BYTES:
            limit = limits.MAX_IMPORT_BYTES // limits.MIB
            raise ExchangeError(f"The file is over the limit of {limit} MiB.")
        chats: list[Chat] = []
        value_count = message_count = 0
        for member, content in unzip(data) if is_zip(data) else [("", data)]:
            value_count += count_values(content)
            if value_count > limits.MAX_IMPORT_VALUES:
                raise ExchangeError(
                    f"The import is over the limit of {limits.MAX_IMPORT_VALUES:,} JSON values."
                )
            with located(member):
                for chat in _read_file(content):
                    message_count += len(chat.messages) or 1
                    check_message_count(message_count)
                    chats.append(chat)
        if not chats:
            raise ExchangeError(f"The file holds no chat from {_SOURCES}.")
        return chats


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
