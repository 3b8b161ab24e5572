"""The bodies of /api/chat and /api/generate, as conversations."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tiller.api.bodies import Body
from tiller.api.chat import ChatRequest
from tiller.api.chat_bodies import FunctionCall
from tiller.api.chat_tools import ToolFields
from tiller.api.content import tool_result_parts
from tiller.api.ignored_items import IgnoredItems, unsupported
from tiller.api.ollama.context import decode_turns
from tiller.api.ollama.options import ReplyBody
from tiller.guards.limits import MAX_PROMPT_TOKENS
from tiller.parts import Message
from tiller.protocol.chat import MAX_MESSAGES
from tiller.protocol.parts import Part, Picture, Text, Thought
from tiller.settings import GenerationSettings, SettingError

# The Go templates that give the prompt as it is.
_BARE_TEMPLATES = ("{{ .Prompt }}", "{{.Prompt}}")
Images = Annotated[list[str], Field(fail_fast=True, description="Pictures in base64.")]


def _shown(text: str, images: list[str]) -> list[Part]:
    urls = (each if each.startswith("data:") else f"data:;base64,{each}" for each in images)
    return [*(Picture(url=url) for url in urls), Text(text=text)]


class OllamaMessage(Body):
    role: Annotated[
        Literal["system", "developer", "user", "assistant", "tool"],
        BeforeValidator(lambda role: role.lower() if isinstance(role, str) else role),
    ]
    content: str = ""
    thinking: str = ""
    images: Images = Field(default=[])
    tool_calls: list[FunctionCall] = Field(default=[], fail_fast=True)
    tool_name: str = ""
    tool_call_id: str = ""

    def as_message(self) -> Message:
        shown = _shown(self.content, self.images)
        if self.role == "tool":
            return Message("tool", tool_result_parts(self.tool_call_id, shown, self.tool_name))
        thoughts = [Thought(text=self.thinking)] if self.thinking else []
        # An empty text would end a thought that is to be continued.
        shown = shown[:-1] if thoughts and not self.content else shown
        return Message(self.role, [*thoughts, *shown, *(c.as_call() for c in self.tool_calls)])


class ChatBody(ReplyBody, ToolFields):
    messages: list[OllamaMessage] = Field(
        default=[], max_length=MAX_MESSAGES, fail_fast=True, description="None only loads."
    )

    @property
    def is_empty(self) -> bool:
        return not self.messages

    def as_chat(self, settings: GenerationSettings, ignored: IgnoredItems) -> ChatRequest:
        choice, allowed = self.chosen()
        return ChatRequest(
            [message.as_message() for message in self.messages],
            settings,
            tools=self.offered(ignored, allowed or ()),
            tool_choice=choice,
            allowed_tools=allowed,
            parallel_calls=self.parallel_tool_calls,
            variables=self.chat_template_kwargs,
            truncate=self.truncate,
            ignored=ignored,
        )


class GenerateBody(ReplyBody):
    prompt: str = Field(default="", description="An empty one only loads the model.")
    suffix: str = Field(default="", description="Fill in the middle, between `prompt` and this.")
    system: str = ""
    images: Images = Field(default=[])
    raw: bool = Field(default=False, description="Use no chat template.")
    template: Annotated[
        str,
        unsupported(
            "Tiller runs no Go templates; send the formatted prompt with `raw`",
            harmless=_BARE_TEMPLATES,
        ),
    ] = ""
    context: list[int] = Field(
        default=[],
        max_length=MAX_PROMPT_TOKENS,
        fail_fast=True,
        description="The earlier turns, as the last answer gave them.",
    )

    @property
    def is_empty(self) -> bool:
        return not (self.prompt or self.suffix or self.images)

    @property
    def is_raw(self) -> bool:
        return bool(self.raw or self.template or self.suffix)

    def check_raw(self) -> None:
        for name in ("system", "context", "images", "think", "chat_template_kwargs"):
            if getattr(self, name):
                raise SettingError(name, "needs the chat template, so no `raw` and no `suffix`")

    def as_chat(self, settings: GenerationSettings, ignored: IgnoredItems) -> ChatRequest:
        earlier = decode_turns(self.context)
        if self.system:
            others = [message for message in earlier if message.role != "system"]
            earlier = [Message("system", [Text(text=self.system)]), *others]
        ignored.history = "images" if self.images else "context"
        return ChatRequest(
            [*earlier, Message("user", _shown(self.prompt, self.images))],
            settings,
            variables=self.chat_template_kwargs,
            truncate=self.truncate,
            ignored=ignored,
        )
