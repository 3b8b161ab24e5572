"""Chats from Open WebUI's export."""

import html
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import FailFast, Field

from tiller.chats.exchange.errors import located
from tiller.chats.exchange.fields import Foreign, Time
from tiller.chats.exchange.tree import Node, fill_chat, role_of
from tiller.chats.records import Chat, Steering


class _File(Foreign):
    name: str = ""
    type: str = "file"


class _Message(Foreign):
    parent_id: str | None = Field(None, alias="parentId")
    role: str
    content: str = ""
    timestamp: Time = 0.0
    model: str = ""
    files: Annotated[list[_File], FailFast()] = Field(default_factory=list)


class _History(Foreign):
    current_id: str | None = Field(None, alias="currentId")
    messages: dict[str, Any]


class _Parameters(Foreign):
    system: str = ""


class _Chat(Foreign):
    id: str = ""
    title: str = ""
    system: str = ""
    params: _Parameters = _Parameters()
    history: _History


class _Wrapper(Foreign):
    id: str = ""
    title: str = ""
    pinned: bool = False
    created_at: Time = 0.0
    updated_at: Time = 0.0
    chat: _Chat


def read_chat(value: dict[str, Any]) -> Chat:
    wrapper = _Wrapper.model_validate(value if "chat" in value else {"chat": value})
    source = wrapper.chat
    identity = wrapper.id or source.id
    chat = Chat(
        id=identity and f"open-webui:{identity}",
        title=wrapper.title or source.title,
        steering=Steering(system_prompt=source.params.system or source.system),
        pinned=wrapper.pinned,
        created_at=wrapper.created_at,
        updated_at=wrapper.updated_at,
    )
    return fill_chat(chat, _nodes(source.history), source.history.current_id)


def _nodes(history: _History) -> Iterator[Node]:
    for message_id, value in history.messages.items():
        with located(f'message "{message_id[:40]}"'):
            message = _Message.model_validate(value)
            role = role_of(message.role)
        thinking, text = _split(message.content) if role == "assistant" else ("", message.content)
        files = [f"[{file.name or file.type}]" for file in message.files]
        content = "\n\n".join(filter(None, [text, *files]))
        yield Node(
            message_id, message.parent_id, role, content, thinking, message.timestamp, message.model
        )


def _split(content: str) -> tuple[str, str]:
    """Part the thinking from the answer; it is stored as a quotation inside <details>."""
    if not content.lstrip().startswith('<details type="reasoning"'):
        return "", content
    folded, _, answer = content.partition("</details>")
    quotation = folded.rpartition("</summary>")[2]
    return re.sub(r"(?m)^> ?", "", html.unescape(quotation)), answer.lstrip()
