"""Parsing the tool definitions that a user types or pastes into a chat."""

from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from tiller.conversation.errors import UserError
from tiller.guards import JsonError, parse_json
from tiller.guards.limits import MAX_TOOLS


class _Tool(BaseModel):
    name: str
    description: str | None = None
    # The argument schema, under OpenAI's, Anthropic's or MCP's field name.
    parameters: dict[str, Any] | None = Field(
        None, validation_alias=AliasChoices("parameters", "input_schema", "inputSchema")
    )


def read_tools(text: str) -> list[dict[str, Any]]:
    """Parse one tool, a list of tools or a whole request into OpenAI's `tools` format."""
    try:
        value = parse_json(text) if text.strip() else []
    except JsonError as error:
        raise UserError(f"Tools: {error}") from None
    value = _unwrap(value, "tools")
    entries = value if isinstance(value, list) else [value]
    if len(entries) > MAX_TOOLS:
        raise UserError(f"Tools: there can be at most {MAX_TOOLS}.")
    return [_parse_tool(number, entry) for number, entry in enumerate(entries, 1)]


def _parse_tool(number: int, entry: Any) -> dict[str, Any]:
    try:
        tool = _Tool.model_validate(_unwrap(entry, "function"))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{fault['loc'][0]}: {fault['msg']}" if fault["loc"] else "It must be an object"
        raise UserError(f"Tools: tool {number} is not valid. {cause}.") from None
    return {"type": "function", "function": tool.model_dump(exclude_none=True)}


def _unwrap(value: Any, key: str) -> Any:
    return value.get(key, value) if isinstance(value, dict) else value
