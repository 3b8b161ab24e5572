"""Turn another program's messages into our tree."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tiller.chats.exchange.errors import ExchangeError
from tiller.chats.records import Chat, Message, Role
from tiller.guards import limits

_SPEAKERS: dict[Role | None, tuple[str, ...]] = {
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "bard", "bing", "model"),
    "system": ("system", "developer"),
    None: ("tool", "function", "function_call", "observation", "critic"),
}


@dataclass(slots=True)
class Node:
    id: str
    parent_id: str | None
    # None for what is no turn of the conversation (a root, a tool's output). Its children move
    # up, and its thinking passes to the reply that follows.
    role: Role | None = None
    content: str = ""
    thinking: str = ""
    created_at: float = 0.0
    model: str = ""


def role_of(speaker: str) -> Role | None:
    """None for a tool. An unknown speaker is refused, since skipping it would lose text."""
    for role, names in _SPEAKERS.items():
        if speaker.strip().lower() in names:
            return role
    raise ExchangeError(f'The speaker "{speaker[:40]}" is no user, assistant, system or tool.')


def content_id(parent_id: str | None, role: Role, content: str) -> str:
    """An id for formats that have none, the same when a longer export repeats the message."""
    return hashlib.sha256(f"{parent_id}\n{role}\n{content}".encode()).hexdigest()[:24]


def check_message_count(count: int) -> None:
    if count > limits.MAX_IMPORT_MESSAGES:
        raise ExchangeError(
            f"The import is over the limit of {limits.MAX_IMPORT_MESSAGES:,} messages."
        )


def fill_chat(chat: Chat, nodes: Iterable[Node], current_id: str | None) -> Chat:
    """Give `chat` the messages among `nodes`, with `current_id` or the newest one in view."""
    # For each node, the message that stands for it: itself, or the nearest one above.
    stand_ins: dict[str | None, str | None] = {}
    thoughts: dict[str | None, list[str]] = {}
    for node in _parents_first(_index(nodes)):
        parent_id = stand_ins.get(node.parent_id)
        thinking = thoughts.pop(node.parent_id, [])
        thinking.append(node.thinking.strip())
        if node.role is None or (node.role == "system" and not node.content.strip()):
            stand_ins[node.id], thoughts[node.id] = parent_id, thinking
        else:
            stand_ins[node.id] = node.id
            chat.messages.append(_message(node, node.role, parent_id, thinking))

    newest = max(reversed(chat.messages), key=lambda message: message.created_at, default=None)
    if newest is None:
        return chat
    chat.current_id = stand_ins.get(current_id) or newest.id
    _lift_system_prompt(chat)
    times = [message.created_at for message in chat.messages if message.created_at]
    chat.created_at = chat.created_at or min(times, default=0.0)
    chat.updated_at = chat.updated_at or max(times, default=chat.created_at)
    return chat


def _index(nodes: Iterable[Node]) -> dict[str, Node]:
    by_id: dict[str, Node] = {}
    for count, node in enumerate(nodes, 1):
        check_message_count(count)
        first = by_id.setdefault(node.id, node)
        if (first.parent_id, first.content) != (node.parent_id, node.content):
            raise ExchangeError(f'Two different messages have the id "{node.id[:40]}".')
    return by_id


def _parents_first(by_id: dict[str, Node]) -> Iterator[Node]:
    children: dict[str | None, list[Node]] = defaultdict(list)
    for node in sorted(by_id.values(), key=lambda node: node.created_at):
        # Where the parent was deleted, the source shows a thread that starts here; so do we.
        children[node.parent_id if node.parent_id in by_id else None].append(node)
    waiting = children.pop(None, [])[::-1]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += children.pop(node.id, [])[::-1]
    for unreachable in children.values():
        raise ExchangeError(f'The parents of message "{unreachable[0].id[:40]}" form a loop.')


def _message(node: Node, role: Role, parent_id: str | None, thoughts: list[str]) -> Message:
    message = Message(node.id, parent_id, role, node.content, node.created_at)
    if role == "assistant":
        if thinking := "\n\n".join(filter(None, thoughts)):
            message.content = f"<think>{thinking}</think>{node.content}"
        if node.model:
            message.details["model"] = node.model
    return message


def _lift_system_prompt(chat: Chat) -> None:
    first = chat.thread()[0]
    if first.role != "system":
        return
    chat.steering.system_prompt = first.content
    chat.messages = [message for message in chat.messages if message is not first]
    for message in chat.messages:
        if message.parent_id == first.id:
            message.parent_id = None
    if chat.current_id == first.id:
        chat.current_id = None
