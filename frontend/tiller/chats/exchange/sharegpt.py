"""Conversations in the ShareGPT shape, as data sets for fine-tuning use it."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from tiller.chats.exchange.errors import located
from tiller.chats.exchange.fields import Foreign
from tiller.chats.exchange.tree import Node, fill_chat, role_of
from tiller.chats.records import Chat, Steering


class _Turn(Foreign):
    speaker: str = Field(alias="from")
    value: str


class _Chat(Foreign):
    conversations: list[Any]
    system: str = ""
    # A preference pair: two versions of the last reply.
    rejected: Any = None
    chosen: Any = None


def read_chat(value: Any) -> Chat:
    source = _Chat.model_validate(value)
    # No id: data sets number their rows from 0 or 1, so unrelated chats would be merged.
    return fill_chat(Chat(steering=Steering(system_prompt=source.system)), _nodes(source), None)


def _nodes(source: _Chat) -> Iterator[Node]:
    parent_id = None
    for number, turn in enumerate(source.conversations, 1):
        with located(f"message {number}"):
            yield _node(str(number), parent_id, turn)
        parent_id = str(number)
    for name, turn in (("rejected", source.rejected), ("chosen", source.chosen)):
        if turn is not None:
            with located(f'"{name}"'):
                yield _node(name, parent_id, turn)


def _node(node_id: str, parent_id: str | None, value: Any) -> Node:
    turn = _Turn.model_validate(value)
    return Node(node_id, parent_id, role_of(turn.speaker), turn.value)
