"""Reading the content of an MCP result as text and pictures. Nothing that it links is fetched."""

import base64
import json

from mcp import types

from tiller.tools.definitions import ToolOutput


def output_of(result: types.CallToolResult) -> ToolOutput:
    pieces = [_read(block) for block in result.content]
    text = "\n".join(each for each in pieces if isinstance(each, str))
    if not text and result.structured_content is not None:
        text = json.dumps(result.structured_content, ensure_ascii=False)
    pictures = [each for each in pieces if isinstance(each, bytes)]
    if result.is_error:
        return ToolOutput("error", f"Error: {text or 'The tool gave no reason.'}", pictures)
    return ToolOutput("done", text, pictures)


def _read(block: types.ContentBlock) -> str | bytes:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"(Link: {block.name}, {block.uri})"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return resource.text
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            return _binary(resource.mime_type or "unknown", resource.blob)
        case types.ImageContent() | types.AudioContent():
            return _binary(block.mime_type, block.data)
    return _left_out(block.type)


def _binary(media_type: str, data: str) -> str | bytes:
    try:
        return base64.b64decode(data) if media_type.startswith("image/") else _left_out(media_type)
    except ValueError:
        return "(A damaged picture is left out.)"


def _left_out(kind: str) -> str:
    return f"(Content of type {kind[:80]} is left out: only text and pictures are read.)"
