"""Chats from llama.cpp's own web page: JSON Lines, or the older {"conv", "messages"}."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import FailFast, Field

from tiller.chats.exchange.errors import located
from tiller.chats.exchange.fields import Foreign, Time
from tiller.chats.exchange.files import Record
from tiller.chats.exchange.tree import Node, check_message_count, fill_chat, role_of
from tiller.chats.records import Chat


class _Header(Foreign):
    id: str = ""
    name: str = ""
    pinned: bool = False
    last_modified: Time = Field(0.0, alias="lastModified")
    current_id: str | None = Field(None, alias="currNode")


class _Attachment(Foreign):
    name: str = "file"
    content: str = ""


class _Message(Foreign):
    id: str
    parent: str | None = None
    type: str = "text"
    role: str
    content: str = ""
    timestamp: Time = 0.0
    model: str = ""
    reasoning: str = Field("", alias="reasoningContent")
    thinking: str = ""
    extra: Annotated[list[_Attachment], FailFast()] = Field(default_factory=list)


class _Line(Foreign):
    type: str
    message: Any = None


class _OlderChat(Foreign):
    conv: _Header
    messages: list[Any]


def is_header(value: dict[str, Any]) -> bool:
    return value.get("type") == "session"


def read_lines(records: Iterable[Record]) -> Iterator[Chat]:
    """Read a file that starts with a header; each further header starts another chat."""
    sections: list[tuple[str, _Header, list[Node]]] = []
    for count, (place, value) in enumerate(records):
        check_message_count(count)
        with located(place):
            line = _Line.model_validate(value)
            if line.type == "session":
                sections.append((place, _Header.model_validate(value), []))
            elif line.type == "message":
                sections[-1][2].append(_node(line.message))
    for place, header, nodes in sections:
        with located(f"the chat that starts at {place}"):
            chat = _chat(header, nodes)
        yield chat


def read_older_chat(value: Any) -> Chat:
    source = _OlderChat.model_validate(value)

    def nodes() -> Iterator[Node]:
        for number, message in enumerate(source.messages, 1):
            with located(f"message {number}"):
                yield _node(message)

    return _chat(source.conv, nodes())


def _chat(header: _Header, nodes: Iterable[Node]) -> Chat:
    chat = Chat(
        id=header.id and f"llama.cpp:{header.id}",
        title=header.name,
        pinned=header.pinned,
        updated_at=header.last_modified,
    )
    return fill_chat(chat, nodes, header.current_id)


def _node(value: Any) -> Node:
    message = _Message.model_validate(value)
    attachments = [f"[{file.name}]\n\n{file.content}".strip() for file in message.extra]
    return Node(
        message.id,
        message.parent,
        None if message.type == "root" else role_of(message.role),
        "\n\n".join(filter(None, [message.content, *attachments])),
        message.reasoning or message.thinking,
        message.timestamp,
        message.model,
    )
