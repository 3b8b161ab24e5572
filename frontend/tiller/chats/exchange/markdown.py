"""The thread in view as a document to read."""

import re
from collections.abc import Iterable, Iterator

from markdown_it import MarkdownIt

from tiller.chats.records import Chat, Message, Steering

_MARKUP = re.compile(r"[\\`*_\[\]<>&#~$|]")
_BLOCKS = MarkdownIt("js-default").disable("inline")


def to_markdown(chats: Iterable[Chat]) -> str:
    return "\n\n---\n\n".join("\n\n".join(filter(None, _blocks(chat))) for chat in chats) + "\n"


def _blocks(chat: Chat) -> Iterator[str]:
    yield f"# {_plain(chat.title) or 'Untitled chat'}"
    yield "\n".join(
        f"- **{name}:** {_plain(str(value))}"
        for name, value in _steering(chat.steering)
        if value not in (None, "")
    )
    for message in chat.thread():
        yield from _turn(message)


def _steering(steering: Steering) -> Iterator[tuple[str, object]]:
    settings = steering.settings
    yield "System prompt", steering.system_prompt
    yield "Negative prompt", settings.get("cfg_negative_prompt")
    if settings.get("cfg_scale") != 1:
        yield "Guidance scale", settings.get("cfg_scale")
    # Imported settings may hold anything.
    rows = settings.get("cfg_prompts")
    for row in rows if isinstance(rows, list) else ():
        if isinstance(row, dict):
            yield f"Prompt with weight {_plain(str(row.get('weight', 1)))}", row.get("prompt")


def _turn(message: Message) -> Iterator[str]:
    model = message.details.get("model")
    yield f"## {message.role.title()}" + (f" ({_plain(str(model))})" if model else "")
    text = message.content
    if message.role == "assistant" and text.lstrip().startswith("<think>"):
        thinking, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
        yield "\n".join(f"> {line}".rstrip() for line in thinking.strip().splitlines())
    yield _with_fence_closed(text.lstrip("\n").rstrip())


def _with_fence_closed(text: str) -> str:
    """A reply that was cut off inside a code block would swallow the rest of the document."""
    blocks = _BLOCKS.parse(f"{text}\n\nafter")
    return f"{text}\n{blocks[-1].markup}" if blocks and blocks[-1].type == "fence" else text


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
