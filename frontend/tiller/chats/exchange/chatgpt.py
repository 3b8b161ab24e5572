"""Chats from ChatGPT's conversations.json."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import FailFast, Field

from tiller.chats.exchange.errors import located
from tiller.chats.exchange.fields import Foreign, Time
from tiller.chats.exchange.tree import Node, fill_chat, role_of
from tiller.chats.records import Chat

# References to search results, between private-use characters that only ChatGPT's page can show.
_CITATION = re.compile("\ue200(?:file)?cite\ue202[^\ue200\ue201]*\ue201")


class _Thought(Foreign):
    content: str = ""


class _Content(Foreign):
    content_type: str = "text"
    parts: list[Any] = Field(default_factory=list)
    text: str = ""
    thoughts: Annotated[list[_Thought], FailFast()] = Field(default_factory=list)
    user_profile: str = ""
    user_instructions: str = ""


class _Author(Foreign):
    role: str


class _Metadata(Foreign):
    model_slug: str = ""
    is_visually_hidden_from_conversation: bool = False


class _Message(Foreign):
    author: _Author
    content: _Content
    create_time: Time = 0.0
    weight: float = 1.0
    recipient: str = "all"
    metadata: _Metadata = _Metadata()


class _Entry(Foreign):
    parent: str | None = None
    message: _Message | None = None


class _Chat(Foreign):
    id: str = ""
    conversation_id: str = ""
    title: str = ""
    create_time: Time = 0.0
    update_time: Time = 0.0
    current_node: str | None = None
    default_model_slug: str = ""
    mapping: dict[str, Any]


def read_chat(value: Any) -> Chat:
    source = _Chat.model_validate(value)
    identity = source.conversation_id or source.id
    chat = Chat(
        id=identity and f"chatgpt:{identity}",
        title=source.title,
        created_at=source.create_time,
        updated_at=source.update_time,
    )
    return fill_chat(chat, _nodes(source), source.current_node)


def _nodes(source: _Chat) -> Iterator[Node]:
    for node_id, value in source.mapping.items():
        with located(f'message "{node_id[:40]}"'):
            entry = _Entry.model_validate(value)
            node = Node(node_id, entry.parent)
            if message := entry.message:
                node.created_at = message.create_time
                node.model = message.metadata.model_slug or source.default_model_slug
                _read_content(message, node)
        yield node


def _read_content(message: _Message, node: Node) -> None:
    content = message.content
    if content.content_type == "user_editable_context":
        node.role = "system"
        node.content = f"{content.user_profile}\n\n{content.user_instructions}".strip()
        return
    node.thinking = "\n\n".join(thought.content for thought in content.thoughts)
    text = "\n\n".join(filter(None, map(_part_text, content.parts))) or content.text
    is_hidden = message.weight == 0 or message.metadata.is_visually_hidden_from_conversation
    is_tool_call = message.recipient != "all"
    if text and not is_hidden and not is_tool_call:
        node.role = role_of(message.author.role)
        node.content = _CITATION.sub("", text)


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return "" if part is None else str(part)
    if part.get("content_type") == "image_asset_pointer":
        return "[image]"
    # A spoken turn comes as its transcript beside pointers to the sound.
    return str(part.get("text") or "")
