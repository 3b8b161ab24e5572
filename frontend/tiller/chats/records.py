"""A whole chat as plain data: what the store holds, importers produce and exporters consume."""

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["user", "assistant", "system"]
Status = Literal["done", "running", "stopped", "limit", "interrupted", "failed"]


@dataclass
class Steering:
    """What shapes a reply besides the conversation."""

    system_prompt: str = ""
    template: str = "model"
    # Generation settings under the backend's names (`cfg_scale`, `temperature`, ...).
    # One that is absent follows the backend's default.
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass
class Message:
    """One node of a chat's tree. Messages with the same parent are versions of each other."""

    id: str
    parent_id: str | None
    role: Role
    # Markdown; a model's thinking leads the text, inside <think> tags.
    content: str
    created_at: float = 0.0
    status: Status = "done"
    # How a reply was made: `model`, `template`, `system_prompt`, `settings`, `seed`, `timings`...
    details: dict[str, Any] = field(default_factory=dict)
    # The backend's `cfg_trace` entries, one per token of the end of `content`.
    trace: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Chat:
    """A conversation with all its branches. Times are seconds since the epoch, 0 if unknown."""

    # What the chat is known by across exports, so that a second import finds the first.
    # Empty where the source has no such thing; the content then stands in.
    id: str = ""
    title: str = ""
    # Parents come before their children, and versions stand oldest first.
    messages: list[Message] = field(default_factory=list)
    # The last message of the thread in view; None means the last one listed.
    current_id: str | None = None
    steering: Steering = field(default_factory=Steering)
    pinned: bool = False
    created_at: float = 0.0
    updated_at: float = 0.0

    def thread(self) -> list[Message]:
        """The messages in view, from the first to the current one."""
        by_id = {message.id: message for message in self.messages}
        message = by_id.get(self.current_id or "") or next(reversed(self.messages), None)
        path = []
        while message:
            path.append(message)
            message = by_id.get(message.parent_id) if message.parent_id is not None else None
        return path[::-1]
