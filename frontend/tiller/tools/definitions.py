"""A server's tool as the model is offered it, and what a call of it gave."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal


@dataclass(frozen=True)
class ServerTool:
    server: str
    # The server's own name for the tool.
    own_name: str
    description: str
    schema: dict[str, Any]

    @cached_property
    def name(self) -> str:
        """SERVER_TOOL, as llama-server has it, within what the backend takes for a name."""
        return re.sub(r"[^A-Za-z0-9_.:/-]", "_", f"{self.server}_{self.own_name}")[:128]

    @cached_property
    def definition(self) -> dict[str, Any]:
        """An entry of OpenAI's `tools`."""
        parameters = {key: value for key, value in self.schema.items() if key != "$schema"}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    @cached_property
    def text(self) -> str:
        return json.dumps(self.definition, ensure_ascii=False)

    @cached_property
    def digest(self) -> str:
        """Changes with the tool's server, name, description or schema. Approvals are tied to it."""
        described = [self.server, self.own_name, self.description, self.schema]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class ToolOutput:
    # "unknown": the call was sent and no answer came, so it may have taken effect.
    state: Literal["done", "error", "not_run", "unknown"]
    text: str
    # Image files as the server sent them, which may be anything.
    pictures: list[bytes] = field(default_factory=list)

    @classmethod
    def not_run(cls, reason: str) -> "ToolOutput":
        return cls("not_run", f"The call was not run: {reason}.")

    @classmethod
    def unknown(cls, reason: str) -> "ToolOutput":
        return cls("unknown", f"The outcome is unknown: {reason}. The call may have taken effect.")
