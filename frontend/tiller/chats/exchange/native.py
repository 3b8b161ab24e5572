"""Tiller's own JSON: every field of every chat, so that it imports back whole."""

import json
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import BaseModel, FailFast, Field, TypeAdapter

from tiller.chats.exchange.errors import ExchangeError, located
from tiller.chats.exchange.fields import LATEST_TIME
from tiller.chats.exchange.tree import check_message_count
from tiller.chats.records import Chat, Message

FORMAT = "tiller-chats"
VERSION = 1

_CHAT = TypeAdapter(Chat)
_MESSAGE = TypeAdapter(Message)


class _Export(BaseModel):
    version: int
    chats: list[Any] = Field(default_factory=list)


# The two below check the long lists first, and stop at a fault instead of collecting millions.
class _ChatOutline(BaseModel, extra="allow"):
    messages: list[Any]


class _MessageOutline(BaseModel):
    trace: Annotated[list[dict[str, Any]], FailFast()] = Field(default_factory=list)


def to_json(chats: Iterable[Chat]) -> str:
    """One JSON document, with a line for each chat."""
    lines = ",\n".join(_CHAT.dump_json(chat).decode() for chat in chats)
    return f'{{"format": "{FORMAT}", "version": {VERSION},\n"chats": [\n{lines}\n]}}\n'


def read_export(value: Any) -> Iterator[Chat]:
    export = _Export.model_validate(value)
    if export.version > VERSION:
        raise ExchangeError("A newer release of Tiller wrote this file; upgrade to import it.")
    for number, item in enumerate(export.chats, 1):
        with located(f"chat {number}"):
            chat = _read_chat(item)
        yield chat


def _read_chat(value: Any) -> Chat:
    outline = _ChatOutline.model_validate(value)
    check_message_count(len(outline.messages))
    chat = _CHAT.validate_python(outline.model_extra)
    _check_times(chat.created_at, chat.updated_at)
    _check_numbers(chat.steering.settings)
    earlier: set[str] = set()
    for number, item in enumerate(outline.messages, 1):
        with located(f"message {number}"):
            chat.messages.append(_read_message(item, earlier))
        earlier.add(chat.messages[-1].id)
    if chat.current_id is not None and chat.current_id not in earlier:
        raise ExchangeError('"current_id" names no message of this chat.')
    return chat


def _read_message(value: Any, earlier: set[str]) -> Message:
    _MessageOutline.model_validate(value)
    message = _MESSAGE.validate_python(value)
    if message.id in earlier:
        raise ExchangeError("An earlier message has the same id.")
    if message.parent_id is not None and message.parent_id not in earlier:
        raise ExchangeError('"parent_id" names no earlier message.')
    _check_times(message.created_at)
    # Nothing is writing it here.
    if message.status == "running":
        message.status = "interrupted"
    return message


def _check_times(*times: float) -> None:
    if not all(0 <= time < LATEST_TIME for time in times):
        raise ExchangeError("A time is out of range; times are seconds since 1970.")


def _check_numbers(settings: dict[str, Any]) -> None:
    """1e999 is valid JSON, but reads as infinity, which cannot be sent to a backend."""
    try:
        json.dumps(settings, allow_nan=False)
    except ValueError:
        raise ExchangeError('A number in "steering.settings" is out of range.') from None
