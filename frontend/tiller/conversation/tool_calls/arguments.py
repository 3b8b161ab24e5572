"""A call's arguments, as they are sent and as the person who approves them sees them."""

import json
import re
import unicodedata
from contextlib import suppress
from typing import Any

from tiller.guards import JsonError, parse_json
from tiller.protocol.parts import Call

# These count as printable, but draw nothing.
_BLANK_NAMES = re.compile("VARIATION SELECTOR|FILLER|GRAPHEME JOINER|PATTERN BLANK")


def arguments_of(call: Call) -> dict[str, Any] | None:
    with suppress(JsonError):
        if isinstance(arguments := parse_json(call.arguments.strip() or "{}"), dict):
            return arguments
    return None


def exact_arguments(call: Call) -> str:
    """The values that would be sent, with every invisible character spelt out."""
    arguments = arguments_of(call)
    text = (
        call.arguments if arguments is None else json.dumps(arguments, indent=2, ensure_ascii=False)
    )
    return re.sub(r"[^ -~\n]", lambda match: _visible(match[0]), text)


def _visible(character: str) -> str:
    if character.isprintable() and not _BLANK_NAMES.search(unicodedata.name(character, "")):
        return character
    return json.dumps(character)[1:-1]
