"""From a thread and its steering to the request for a reply."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tiller.characters.unsupported import abbreviate_names
from tiller.conversation.backend import BackendClient, Caller, TooLong
from tiller.conversation.details import (
    WITHOUT_FILES,
    ConsultedFile,
    QuotedLore,
    ReplyDetails,
    ToolOrigin,
    settings_for_record,
)
from tiller.conversation.errors import UserError
from tiller.conversation.files.context import FileContext
from tiller.conversation.files.embeddings import SemanticSearch
from tiller.conversation.fitting import PromptInputs
from tiller.conversation.lore import (
    LORE_DIVISOR,
    LoreBudget,
    character_description,
    character_prompts,
)
from tiller.conversation.memory import memory_stand_ins
from tiller.conversation.prefill import Prefill
from tiller.conversation.projects import project_context
from tiller.conversation.rules import rules_off
from tiller.conversation.steering import (
    active_prompts_of,
    effective_settings,
    request_settings,
    template_definition,
)
from tiller.conversation.tool_calls.offered import OfferedTools, offered_tools
from tiller.conversation.wishes import in_page_words
from tiller.guards.limits import MAX_CFG_PROMPTS
from tiller.protocol.chat import IMAGE_TOKEN, AppliedTemplate, NativeChatRequest, PartsMessage
from tiller.protocol.events import ChatEnd
from tiller.protocol.parts import Call, Picture, Text
from tiller.protocol.props import Props
from tiller.protocol.wishes import Wish
from tiller.records.chat import ChatCharacter, Memory, Message, Steering
from tiller.records.library import OWN_TEMPLATE
from tiller.records.parts import File, text_of_parts
from tiller.store.attachments import Attachments
from tiller.store.database import Database
from tiller.store.library import Library
from tiller.store.tree import new_message
from tiller.tools.servers import ToolServer

# The guidance settings of Stick to the file, where it is the only contrast.
_FILE_CONTRAST_SETTINGS = {"cfg_plausibility": 0.1}
# The settings that change the prompts. They are sent even at their defaults.
_PROMPT_SETTINGS = (
    "cfg_negative_prompt",
    "cfg_scale",
    "cfg_negative_mode",
    "reasoning_mode",
    "reasoning_effort",
)
_UNGUIDED = {"cfg_scale": 1, "cfg_prompts": [], "reasoning_mode": "off", "temperature": 0.2}


@dataclass
class ReplyPlan:
    """A reply as it stands before its first token, and the request that generates the rest."""

    message: Message
    details: ReplyDetails
    request: dict[str, Any]
    caller: Caller
    # The template's stop strings.
    end_markers: list[str] = field(default_factory=list)
    # By name, the offered tools that Tiller can run.
    tool_origins: dict[str, ToolOrigin] = field(default_factory=dict)
    # Summarises the dropped turns, and returns the plan that replaces this one.
    after_summary: "Callable[[], Awaitable[ReplyPlan]] | None" = None
    # Has the model read the message's wishes, and returns the plan that replaces this one.
    after_reading: "Callable[[], Awaitable[ReplyPlan]] | None" = None


def draw_seed(settings: dict[str, Any]) -> int:
    """The chat draws a random seed itself, so that a reply that is cut short records it too."""
    seed = settings.get("seed")
    return seed if isinstance(seed, int) and seed >= 0 else secrets.randbelow(2**31)


@dataclass
class FittedPrompt:
    """A thread as the model is to see it."""

    # The body for /chat that gives exactly these prompts.
    body: dict[str, Any]
    prompts: AppliedTemplate
    first_depth: int
    consulted: list[ConsultedFile]
    lore: list[QuotedLore]
    # Names the lorebook entries that were activated but left out.
    lore_notice: str
    # Names the thread's tool calls that the model is not shown.
    calls_notice: str
    tools: OfferedTools


@dataclass(frozen=True)
class PromptBuilder:
    backend: BackendClient
    props: Props
    database: Database
    semantic_search: SemanticSearch
    caller: Caller
    attachments: Attachments
    steering: Steering
    memory: Memory
    character: ChatCharacter | None
    wishes: list[Wish] | None = None
    # The MCP servers that the person may use.
    tool_servers: Sequence[ToolServer] = ()

    @property
    def n_ctx(self) -> int:
        return int(self.props.default_generation_settings["n_ctx"])

    async def count(self, text: str) -> int:
        return await self.backend.count_tokens(text, self.props.model, self.caller)

    @property
    def system_prompt(self) -> str:
        """The character's description, then the chat's system prompt. Guidance favours both."""
        texts = (character_description(self.character), self.steering.system_prompt)
        return "\n\n".join(filter(str.strip, texts))

    def file_context(self, shared: Sequence[File] = ()) -> FileContext:
        compare = partial(self.semantic_search.similarities, self.caller.person)
        vision = self.props.vision
        return FileContext(self.attachments, self.count, compare, self.n_ctx, vision, shared)

    async def image_tokens(self, picture: File) -> int | None:
        """How many tokens an image takes, or None if the model has no vision."""
        if not self.props.vision:
            return None
        message = PartsMessage(
            role="user", parts=[Picture(url=await self.file_context().url(picture))]
        )
        body = NativeChatRequest(messages=[message], template="chatml").body({})
        return (await self.backend.apply_template(body, self.caller)).tokens.count(IMAGE_TOKEN)

    async def fit(
        self, thread: Sequence[Message], prefill: Prefill, from_depth: int = 0
    ) -> FittedPrompt:
        """Has the backend fit the thread to the context, in one request."""
        offered = await offered_tools(self.memory, self.tool_servers)
        tools, settings = offered.definitions, self._settings()
        person, budget = self.caller.person, LoreBudget(self.count, self.n_ctx // LORE_DIVISOR)
        character = await character_prompts(self.character, thread, budget, person)
        texts = [message.content for message in thread]
        project = await project_context(
            self.database, person, self.caller.conversation, texts, budget, self.character
        )
        context = PromptInputs(
            thread,
            self.system_prompt,
            prefill.given,
            project.added_to_memory(self.memory),
            project.added_to_lore(character),
            self.file_context(project.files),
            self.n_ctx,
            # An imported chat's tool results, often pages long, would only fill the context.
            with_tools=bool(tools) or any(each.role == "user" and each.results for each in thread),
        )
        variant, *fallbacks = await context.variants(max(from_depth, self._last_cut(thread)))
        if variant.content.cfg_contrast and len(settings["cfg_prompts"]) == MAX_CFG_PROMPTS:
            raise UserError("Stick to the file takes the place of a weighted prompt. Remove one.")
        request = partial(
            NativeChatRequest,
            template=template_definition(self.steering, Library(self.database, self.caller.person)),
            tools=tools,
            # Text would be tokenized afresh, perhaps not into the tokens that were chosen.
            reply_tokens=[token.id for token in prefill.tokens],
        )
        asked = request(**dict(variant.content), fit=True, fallbacks=[f.content for f in fallbacks])
        try:
            prompts = await self.backend.apply_template(asked.body(settings), self.caller)
        except TooLong as error:
            culprit = self._longest_text(context, settings, prefill, project.notes, tools)
            raise UserError(f"{culprit} is too long. {error}") from None
        if prompts.fallback is not None:
            variant = fallbacks[prompts.fallback]
        if variant.content.cfg_contrast:
            prompts.cfg_prompts[-1].label = WITHOUT_FILES
        first_depth = variant.history.depth_of(prompts.first_message)
        unsent = variant.history.unsent_calls(thread, first_depth)
        return FittedPrompt(
            request(**dict(variant.content), first_message=prompts.first_message).body(settings),
            prompts,
            first_depth,
            variant.consulted(prompts.first_message),
            [*project.lore, *character.quoted],
            budget.notice,
            _calls_notice(unsent, context.with_tools) if unsent else "",
            offered,
        )

    async def answer(self, request: str, start: str, most_tokens: int) -> str:
        """The model's unguided answer to an internal request, in whole sentences."""
        messages = [
            PartsMessage(role=role, parts=[Text(text=text)])
            for role, text in (("user", request), ("assistant", start))
        ]
        chat = NativeChatRequest(
            messages=[*messages],
            template=template_definition(self.steering, Library(self.database, self.caller.person)),
        )
        settings = self.props.chat_defaults | _UNGUIDED | rules_off(self.props)
        own = {"n_predict": most_tokens, "finish_sentence": True, "read_wishes": False}
        body = chat.body(settings | own)
        async with aclosing(self.backend.chat(body, self.caller)) as events:
            [end] = [event async for event in events if isinstance(event, ChatEnd)]
        return text_of_parts(part for part in end.parts if isinstance(part, Text)).strip()

    async def read_wishes(self, question: Message) -> list[Wish]:
        """Only the typed words are read, and not the message's files."""
        body = {
            "message": question.content,
            "template": template_definition(
                self.steering, Library(self.database, self.caller.person)
            ),
        }
        return await self.backend.read_wishes(body, self.caller)

    async def plan(
        self, thread: Sequence[Message], prefill: Prefill, rival: ReplyDetails | None
    ) -> ReplyPlan:
        """A reply that is compared with a `rival` gets its seed, and sees no earlier turns."""
        fitted = await self.fit(thread, prefill, rival.first_depth if rival else 0)
        prompts, settings = fitted.prompts, effective_settings(self.steering, self.props)
        details = ReplyDetails(
            model=self.props.model,
            template=self._template_label(),
            system_prompt=self.system_prompt,
            settings=settings_for_record(settings),
            seed=rival.seed if rival else draw_seed(settings),
            context={branch.label: len(branch.tokens) for branch in prompts.branches},
            n_ctx=prompts.n_ctx,
            first_depth=fitted.first_depth,
            consulted=fitted.consulted,
            lore=fitted.lore,
            lore_notice=fitted.lore_notice,
            tools_notice=fitted.tools.notice,
            wishes=prompts.wishes and in_page_words(prompts.wishes, self.props),
        )
        trace = [
            token.model_copy(update=place).model_dump(exclude_defaults=True)
            for token, place in zip(prefill.tokens, prompts.reply_tokens, strict=True)
        ]
        details.count(trace)
        parts = [part for part in prompts.parts if part.type != "picture"]
        message = new_message("assistant", "", status="running", trace=trace, parts=parts)
        request = fitted.body | {"seed": details.seed, "cfg_trace": True}
        if "cfg_contrast" in request and len(prompts.branches) == 2:
            request |= _FILE_CONTRAST_SETTINGS
        return ReplyPlan(message, details, request, self.caller, prompts.stop, fitted.tools.origins)

    def _settings(self) -> dict[str, Any]:
        """Sent to /apply-template too, which validates them before a message is stored."""
        values = effective_settings(self.steering, self.props)
        rows = [row.model_dump() for row in active_prompts_of(values)]
        always = {name: values[name] for name in _PROMPT_SETTINGS}
        # The backend reads no wishes of its own accord: the page shows them before the reply.
        wishes = None if self.wishes is None else [each.model_dump() for each in self.wishes]
        always |= {"read_wishes": False, "wishes": wishes}
        return request_settings(self.steering, self.props) | always | {"cfg_prompts": rows}

    def _last_cut(self, thread: Sequence[Message]) -> int:
        """The last reply's `first_depth`, which keeps the prompt cache; 0 if n_ctx has changed."""
        last = next((each for each in reversed(thread) if each.details.get("n_ctx")), None)
        details = ReplyDetails.of(last.details if last else {})
        same_size = details.n_ctx == self.n_ctx
        return details.first_depth if same_size else 0

    def _template_label(self) -> str:
        labels = {each.id: each.label for each in self.props.templates}
        return labels.get(self.steering.template, self.steering.template.removeprefix(OWN_TEMPLATE))

    def _longest_text(
        self,
        context: PromptInputs,
        settings: dict[str, Any],
        prefill: Prefill,
        notes: str,
        tools: list[dict[str, Any]],
    ) -> str:
        """The page's name for the longest text. The backend knows only that the sum is too long."""
        *earlier, question = context.thread
        description, added = character_description(self.character), context.character
        memory = memory_stand_ins(self.memory, earlier, lambda depth: 0)
        texts = {
            "The system prompt": self.steering.system_prompt,
            "The character": description + added.note + added.closing,
            "The text of the project’s notes": notes,
            "The message": question.content,
            "The list of tools": tools or "",
            "The result": "".join(result.text for result in question.results),
            "The negative prompt": settings["cfg_negative_prompt"]
            if settings["cfg_scale"] != 1
            else "",
            "A weighted prompt": max(
                (row["prompt"] for row in settings["cfg_prompts"]), key=len, default=""
            ),
            "The start of the reply": prefill.text,
            "The memory (the note, the summary and pinned messages)": "".join(
                m.text for m in memory
            ),
        }
        return max(texts, key=lambda name: len(str(texts[name]).encode(errors="replace")))


def _calls_notice(unsent: list[Call], with_tools: bool) -> str:
    cause = "they have no result" if with_tools else "this chat has no tools"
    names = list(dict.fromkeys(call.name for call in unsent))
    return f"Tool calls that are left out, because {cause}: {abbreviate_names(names)}."
