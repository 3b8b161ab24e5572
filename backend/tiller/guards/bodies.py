"""Limits on the size and the nesting of what a client sends."""

import re
from typing import Any

import pydantic_core
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

from tiller.guards.limits import MAX_BODY_BYTES, MAX_BODY_WITH_MEDIA_BYTES, MAX_JSON_DEPTH, MIB

# JSON's escapes for the two halves of a UTF-16 surrogate pair.
_HIGH, _LOW = rb"\\u[dD][89abAB][\da-fA-F]{2}", rb"\\u[dD][c-fC-F][\da-fA-F]{2}"
_LONE_SURROGATE = re.compile(b"%s(?!%s)|%s(?<!%s%s)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
# A file in base64: in a data URL, in Anthropic's `data`, or in OpenAI's `result` and `file_data`.
# Ollama's `images` are bare strings, known by how a PNG, JPEG, GIF, WebP, BMP, AVIF or HEIC starts.
_PICTURE_START = rb'"(?=iVBORw|\\?/9j|R0lGOD|UklGR|Qk[0-3]|AAAA..Z0)'
_DATA_URL = b";base64,"
_MEDIA = re.compile(
    rb'(?:;base64,|(?:data|result)": ?"|%s)((?:[A-Za-z0-9+/=]++|\\[/nr]?)*+)' % _PICTURE_START
)
_LONGEST_OPENING = len(b'result": "')


class BodyTooLarge(HTTPException):
    def __init__(self, limit: int, what: str = "The request body") -> None:
        super().__init__(413, f"{what} is over the limit of {limit / MIB:g} MiB.")


class JsonError(ValueError):
    """Text that is not JSON, or is nested too deeply."""


def limit_body(scope: Scope, receive: Receive, limit: int = MAX_BODY_BYTES) -> Receive:
    """Wrap `receive` so that reading a body over `limit`, declared or not, raises BodyTooLarge."""
    declared = Headers(scope=scope).get("content-length", "")
    received = 0

    async def limited() -> Message:
        nonlocal received
        if declared.isdecimal() and int(declared) > limit:
            raise BodyTooLarge(limit)
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise BodyTooLarge(limit)
        return message

    return limited


def limit_conversation(scope: Scope, receive: Receive) -> Receive:
    """Like `limit_body`, with a higher limit that only images and other base64 files may use.

    An agent sends every screenshot of its history again, and parsing them costs next to nothing.
    """
    receive = limit_body(scope, receive, MAX_BODY_WITH_MEDIA_BYTES)
    text_bytes, carried = 0, b""

    async def limited() -> Message:
        nonlocal text_bytes, carried
        message = await receive()
        chunk = message.get("body", b"")
        data, end = carried + chunk, 0
        text_bytes += len(chunk)
        for found in _MEDIA.finditer(data):
            text_bytes -= found.end() - found.start(1)
            end = found.end()
        # The chunk may end inside a file, or inside the prefix that starts one.
        carried = _DATA_URL if 0 < end == len(data) else data[end:][-_LONGEST_OPENING:]
        if text_bytes > MAX_BODY_BYTES:
            raise BodyTooLarge(MAX_BODY_BYTES, "The request body without its pictures")
        return message

    return limited


def parse_json(data: bytes | str) -> Any:
    """Parse strict UTF-8 JSON: no NaN, within MAX_JSON_DEPTH. Lone surrogates become U+FFFD."""
    too_deep = JsonError(f"The JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")
    encoded = _without_lone_surrogates(
        data.encode(errors="replace") if isinstance(data, str) else data
    )
    try:
        value = pydantic_core.from_json(encoded.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep from None
        raise JsonError(f"The JSON is not valid: {error}.") from None
    if _depth(value) > MAX_JSON_DEPTH:
        raise too_deep
    return value


def _without_lone_surrogates(data: bytes) -> bytes:
    """JavaScript programs cut text in the middle of an emoji, and send the half that is left."""
    if not re.search(rb"\\u[dD][89a-fA-F]", data):
        return data
    # With escaped backslashes spelt another way, every backslash that is left starts an escape.
    return _LONE_SURROGATE.sub(rb"\\ufffd", data.replace(rb"\\", rb"\u005c"))


def _depth(value: Any) -> int:
    depth = 0
    level = [value] if isinstance(value, dict | list) else []
    while level:
        depth += 1
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    return depth
