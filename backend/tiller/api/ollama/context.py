"""The `context` of /api/generate: a conversation as numbers, which a client sends back unread.

Ollama's numbers are the prompt's tokens. These are the turns' texts, so that each guidance branch
can be rendered with its own system prompt, and whole turns can be dropped.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter
from pydantic_core import to_json

from tiller.api.content import joined_text
from tiller.parts import Message
from tiller.protocol.chat import MAX_MESSAGES
from tiller.protocol.parts import Text
from tiller.settings import SettingError

# Three bytes fit a signed 32-bit integer, and are about a token's worth of text.
_WIDTH = 3
_Turn = tuple[Literal["system", "user", "assistant"], str]
_TURNS = TypeAdapter[list[_Turn]](Annotated[list[_Turn], Field(max_length=MAX_MESSAGES)])


def encode_turns(messages: Sequence[Message]) -> list[int]:
    data = to_json([(message.role, joined_text(message.parts)) for message in messages])
    starts = range(0, len(data), _WIDTH)
    return [int.from_bytes(data[start : start + _WIDTH].ljust(_WIDTH)) for start in starts]


def decode_turns(context: list[int]) -> list[Message]:
    try:
        turns = _TURNS.validate_json(b"".join(n.to_bytes(_WIDTH) for n in context) or b"[]")
    except (OverflowError, ValueError):
        raise SettingError("context", "must be one that Tiller gave, unchanged") from None
    return [Message(role, [Text(text=text)]) for role, text in turns]
