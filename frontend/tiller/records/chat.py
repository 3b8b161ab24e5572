"""A whole chat as plain data: what the store holds, importers produce and exporters consume."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, FailFast, Field

from tiller.protocol.parts import Call, Result, Text
from tiller.records.cards import Lorebook
from tiller.records.parts import File, StoredPart, text_of_parts

Role = Literal["user", "assistant", "system"]
Status = Literal["done", "running", "stopped", "limit", "interrupted", "failed"]
# Marks a field that exports omit while it is empty.
OPTIONAL = Field(exclude_if=lambda value: not value)


@dataclass
class Steering:
    """A chat's system prompt, chat template and generation settings. A preset holds one."""

    system_prompt: str = ""
    template: str = "model"
    # Generation settings under the backend's names (`cfg_scale`, `temperature`, ...).
    # A missing setting follows the backend's default.
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass
class Memory:
    """A chat's note, tools, and options for summaries and files. Presets do not change these."""

    note: str = ""
    # Whether turns that no longer fit the context are summarised.
    summarise: bool = False
    # Whether guidance steers away from what the model would say without the attached files.
    stick_to_files: bool = False
    # Tool definitions as the user typed them: JSON that may be incomplete.
    tools: Annotated[str, OPTIONAL] = ""
    # The MCP servers that are switched on, and `!NAME` for each of their tools that is off.
    server_tools: Annotated[str, OPTIONAL] = ""

    def __bool__(self) -> bool:
        return self != Memory()


@dataclass
class ChatCharacter:
    """A chat's own copy of its character. Presets do not change it."""

    name: str
    # Prepended to the system prompt: the card's instruction, description, scenario and examples,
    # and the user's persona.
    description: str = ""
    # The lore entries that keys activate. Constant entries are part of `description`.
    lore: Lorebook = field(default_factory=Lorebook)
    # The card's `post_history_instructions`, sent after the last message.
    closing: str = ""
    # The card's `depth_prompt`: a reminder inserted `note_depth` messages from the end.
    note: str = ""
    note_depth: int = 4
    # For macros: the person's name, and the minutes by which their clock is ahead of UTC.
    user: str = "User"
    utc_offset: Annotated[int, Field(gt=-24 * 60, lt=24 * 60)] | None = None


@dataclass(frozen=True)
class ChatStart:
    """What a character card puts into a new chat."""

    steering: Steering
    cast: ChatCharacter
    # The card's `first_mes`, then its alternate greetings.
    greetings: list[str]
    # The names of macros that were left unexpanded.
    unknown_macros: list[str]


@dataclass
class Attachment:
    """A file as it was attached, and the text that was read from it."""

    id: str
    name: str
    kind: str
    data: Base64Bytes
    # The extracted text of each page. Empty for images, and where `data` is the text.
    pages: Annotated[list[str], OPTIONAL] = field(default_factory=list)

    @property
    def part(self) -> File:
        return File(id=self.id, name=self.name, kind=self.kind)


@dataclass
class Message:
    """One node of a chat's tree. Messages with the same parent are versions of each other."""

    id: str
    parent_id: str | None
    role: Role
    # The message's text in Markdown. If there are `parts`, it is derived from them.
    content: str
    created_at: float = 0.0
    status: Status = "done"
    # How a reply was made: `model`, `template`, `system_prompt`, `settings`, `seed`, `timings`...
    details: dict[str, Any] = field(default_factory=dict)
    # The backend's `cfg_trace` entries, one per token of the message's end. Each names its `part`:
    # 0 unless it says otherwise, and None for a mark between parts.
    trace: Annotated[list[dict[str, Any]], FailFast()] = field(default_factory=list)
    # Reasoning, text, tool calls, tool results and files, in order. Empty for plain text.
    parts: Annotated[list[StoredPart], OPTIONAL] = field(default_factory=list)
    # A pinned message stays in the prompt after its turn has been dropped from the context.
    pinned: Annotated[bool, OPTIONAL] = False
    # A summary of the thread up to and including this message.
    summary: Annotated[str, OPTIONAL] = ""
    # A hidden message is shown on the page but left out of the prompt.
    hidden: Annotated[bool, OPTIONAL] = False

    def __post_init__(self) -> None:
        if self.parts:
            self.content = text_of_parts(self.parts)
        if len(self.parts) == 1 and isinstance(self.parts[0], Text):
            self.parts = []

    @property
    def all_parts(self) -> list[StoredPart]:
        return self.parts or ([Text(text=self.content)] if self.content else [])

    @property
    def files(self) -> list[File]:
        return [part for part in self.parts if isinstance(part, File)]

    @property
    def results(self) -> list[Result]:
        """Tool results: of a reply's own calls or, in a user message, of the previous reply's."""
        return [part for part in self.parts if isinstance(part, Result)]

    @property
    def open_calls(self) -> list[Call]:
        """The tool calls that have no result yet."""
        last = takewhile(lambda part: not isinstance(part, Result), reversed(self.parts))
        return [part for part in last if isinstance(part, Call)][::-1]

    @property
    def is_question(self) -> bool:
        return self.role == "user" and not self.results


def last_question_depth(thread: Sequence[Message]) -> int:
    return max((depth for depth, each in enumerate(thread) if each.is_question), default=0)


@dataclass
class Chat:
    """A conversation with all its branches. Times are seconds since the epoch, 0 if unknown."""

    # Stable across exports, so that a second import merges into the first.
    # Empty if the source format has no ids; a hash of the content is then used.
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
    memory: Annotated[Memory, OPTIONAL] = field(default_factory=Memory)
    attachments: Annotated[list[Attachment], OPTIONAL] = field(default_factory=list)
    # The backend's name for the chat's model. Empty means the default model.
    model: Annotated[str, OPTIONAL] = ""
    cast: Annotated[ChatCharacter | None, OPTIONAL] = None

    def thread(self) -> list[Message]:
        """The active branch: the messages from the root to the current one."""
        by_id = {message.id: message for message in self.messages}
        message = by_id.get(self.current_id or "") or next(reversed(self.messages), None)
        path = []
        while message:
            path.append(message)
            message = by_id.get(message.parent_id) if message.parent_id is not None else None
        return path[::-1]
