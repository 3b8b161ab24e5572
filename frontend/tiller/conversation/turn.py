"""Running a turn of one chat: build the prompt, store the messages and start the reply."""

from asyncio import to_thread
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tiller.conversation.backend import BackendClient, Caller
from tiller.conversation.changes import ChangeNotifier
from tiller.conversation.details import ReplyDetails
from tiller.conversation.errors import UserError
from tiller.conversation.files.embeddings import SemanticSearch
from tiller.conversation.memory import wants_summary
from tiller.conversation.prefill import Prefill, written
from tiller.conversation.prompt_builder import PromptBuilder, ReplyPlan
from tiller.conversation.replies import ReplyManager
from tiller.conversation.steering import effective_settings
from tiller.conversation.summaries import summarise
from tiller.conversation.tool_calls.approvals import run_permitted_calls
from tiller.conversation.wishes import known_wishes
from tiller.protocol.parts import Result, Text, Thought
from tiller.protocol.props import Props
from tiller.protocol.wishes import Wish
from tiller.records.chat import ChatCharacter, Memory, Message, Steering, last_question_depth
from tiller.records.parts import File
from tiller.store.database import Database, NotFound
from tiller.store.nodes import StoredMessage
from tiller.store.tree import MessageTree, new_message, text_message
from tiller.tools.servers import ToolServers

NO_PREFILL = Prefill()
# Placeholder user messages, for a reply that has none before it. They are never stored.
_BEGIN = "Begin the conversation."
_GO_ON = "Go on."


@dataclass(frozen=True)
class ChatServices:
    """The long-lived objects that all chats share."""

    database: Database
    backend: BackendClient
    changes: ChangeNotifier
    replies: ReplyManager
    tools: ToolServers = field(default_factory=ToolServers, kw_only=True)

    @cached_property
    def semantic_search(self) -> SemanticSearch:
        return SemanticSearch(self.database, self.backend)


@dataclass
class TurnRunner:
    """Runs turns in one user's chat. A reply streams and is saved in the background.

    The request is validated before anything is stored, so a UserError leaves the chat unchanged.
    Call the methods inside `exclusive()`, unless the chat `is_new`.
    """

    services: ChatServices
    person: str
    chat_id: str
    props: Props
    steering: Steering = field(default_factory=Steering)
    memory: Memory = field(default_factory=Memory)
    character: ChatCharacter | None = None
    # The chat is not stored yet, and is created with its first message.
    is_new: bool = False
    # The wishes that bind the next reply, once they are known.
    wishes: list[Wish] | None = None

    @property
    def tree(self) -> MessageTree:
        return MessageTree(self.services.database, self.person, self.chat_id)

    @property
    def caller(self) -> Caller:
        return Caller(self.person, self.chat_id, self.props.model)

    @property
    def settings(self) -> dict[str, Any]:
        return effective_settings(self.steering, self.props)

    @property
    def prompt_builder(self) -> PromptBuilder:
        return PromptBuilder(
            self.services.backend,
            self.props,
            self.services.database,
            self.services.semantic_search,
            self.caller,
            self.tree.attachments,
            self.steering,
            self.memory,
            self.character,
            self.wishes,
            self.services.tools.of(self.person),
        )

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator["TurnRunner"]:
        """Lock the chat, stop and save its running replies, and load its character."""
        async with self.services.replies.lock(self.chat_id):
            await self.services.replies.settle(self.chat_id)
            yield replace(self, character=await to_thread(self.tree.cast))

    async def send(self, question: Message, prefill: Prefill = NO_PREFILL) -> None:
        """Add a user message to the end of the thread in view, and reply to it.

        Only this reply's calls run unasked: a new version of a reply might repeat a call.
        """
        parent_id = await self.last_message_id()
        plan = await self.plan(parent_id, prefill, question)
        [reply_id] = await self.start(parent_id, [plan], question)
        if plan.tool_origins:
            self.services.replies.start_turn(self.chat_id, run_permitted_calls(self, reply_id))

    async def send_tool_results(
        self, reply_id: str, outputs: Sequence[str], *, pinned: bool = False
    ) -> None:
        """Store one output for each of a reply's tool calls, and ask the model again.

        The results are a message of their own, so they and the next reply can have versions.
        """
        calls = (await to_thread(self.tree.get, reply_id)).open_calls
        if not calls or len(outputs) != len(calls):
            raise UserError("These results do not go with the calls of the reply before them.")
        results = [
            Result(id=call.id, name=call.name, text=output.strip())
            for call, output in zip(calls, outputs, strict=True)
        ]
        await self.reply_to(
            reply_id, question=new_message("user", "", parts=results, pinned=pinned)
        )

    async def regenerate(self, message_id: str) -> None:
        """Write another version of a reply, or a reply to a user message."""
        message = await to_thread(self.tree.get, message_id)
        await self.reply_to(message.parent_id if message.role == "assistant" else message.id)

    async def regenerate_without_wish(self, message_id: str, index: int) -> None:
        reply = await self.stored_reply(message_id)
        wishes = ReplyDetails.of(reply.details).wishes or []
        if not 0 <= index < len(wishes):
            raise NotFound("That reply has no such wish.")
        await replace(self, wishes=wishes[:index] + wishes[index + 1 :]).reply_to(reply.parent_id)

    async def edit_and_generate(self, message_id: str, text: str, prefill: Prefill) -> None:
        """Reply to a new version of a user message, or continue a new version of a reply."""
        old = await to_thread(self.tree.get, message_id)
        if old.role == "assistant":
            thoughts = [part for part in old.parts if isinstance(part, Thought)]
            edited = Prefill([*thoughts, Text(text=text)], pinned=old.pinned)
            await self.reply_to(old.parent_id, edited)
        else:
            await self.reply_to(old.parent_id, prefill, user_message(text, old.files, old.pinned))

    async def continue_reply(self, message_id: str) -> None:
        reply = await self.stored_reply(message_id)
        plan, recorded = await self._plan_continuation(reply), ReplyDetails.of(reply.details)
        # Tool calls are not compared: they follow from the tokens, but get new ids at each parse.
        same_words = written(plan.message) == written(reply)
        same_text = same_words and recorded.tokens == plan.details.tokens
        is_last = await self.last_message_id() == reply.id
        if is_last and same_text and plan.details.same_settings_as(recorded):
            plan.details.seed = recorded.seed
            self.services.replies.start(self.tree, reply.id, plan)
        else:
            # Extending the reply in place would falsify its details, or what later turns answered.
            await self.start(reply.parent_id, [plan])

    async def reply_to(
        self, parent_id: str | None, prefill: Prefill = NO_PREFILL, question: Message | None = None
    ) -> None:
        await self.start(parent_id, [await self.plan(parent_id, prefill, question)], question)

    async def plan(
        self,
        parent_id: str | None,
        prefill: Prefill = NO_PREFILL,
        question: Message | None = None,
        *,
        compared_with: ReplyDetails | None = None,
    ) -> ReplyPlan:
        """Build the request for a reply to a stored message, or to a `question` that follows it."""
        path = await to_thread(self.tree.path, parent_id)
        thread = _ending_in_user_turn([*path, question] if question else path)
        asked = thread[last_question_depth(thread)]
        if self.settings.get("read_wishes") and self.wishes is None and asked.id:
            in_view = await to_thread(self.tree.path, await self.last_message_id())
            self = replace(self, wishes=known_wishes(in_view, asked))
        plan = await self.prompt_builder.plan(thread, prefill, compared_with)
        plan.message.pinned = prefill.pinned

        async def after_reading() -> ReplyPlan:
            runner = replace(self, wishes=await self.prompt_builder.read_wishes(asked))
            return await runner.plan(parent_id, prefill, question, compared_with=plan.details)

        async def after_summary() -> ReplyPlan:
            await self._summarise(parent_id, plan.details.first_depth)
            return await self.plan(parent_id, prefill, question, compared_with=plan.details)

        if wants_summary(self.memory, thread[: plan.details.first_depth]):
            plan.after_summary = after_summary
        if self.settings.get("read_wishes") and self.wishes is None:
            plan.after_reading = after_reading
        return plan

    async def start(
        self, parent_id: str | None, plans: Sequence[ReplyPlan], question: Message | None = None
    ) -> list[str]:
        """Store the question and the replies in one transaction, and start the replies."""
        stored = await to_thread(
            self.tree.add,
            parent_id,
            [replace(plan.message, details=plan.details.stored()) for plan in plans],
            after=question,
            begin_with=self.steering if self.is_new else None,
            memory=self.memory,
            model=self.props.model if self.props.role == "router" else "",
        )
        for reply, plan in zip(stored, plans, strict=True):
            self.services.replies.start(self.tree, reply.id, plan)
        return [reply.id for reply in stored]

    async def last_message_id(self) -> str | None:
        last = None if self.is_new else await to_thread(self.tree.current)
        return last.id if last else None

    async def stored_reply(self, message_id: str) -> StoredMessage:
        message = await to_thread(self.tree.get, message_id)
        if message.role != "assistant":
            raise UserError("That message is not a reply.")
        return message

    async def prefill_of(self, reply: StoredMessage) -> Prefill:
        """A whole stored reply as a prefill: as token ids, unless another model wrote it."""
        same_model = ReplyDetails.of(reply.details).model == self.props.model
        return Prefill.of(reply, await to_thread(self.tree.trace, reply.id) if same_model else [])

    async def _plan_continuation(self, reply: StoredMessage) -> ReplyPlan:
        """A cut-off tool call continues only from its tokens, if they still parse as that call."""
        if reply.open_calls and reply.status == "done":
            raise UserError("This reply ends in a tool call. Send its result, or write a message.")
        prefill = await self.prefill_of(reply)
        plan = await self.plan(reply.parent_id, prefill)
        names = [call.name for call in reply.open_calls]
        if [call.name for call in plan.message.open_calls][: len(names)] != names:
            raise UserError(
                "This reply was cut off inside a tool call, which can go on only with the model, "
                "template and tools that began it. Restore those, or press Regenerate."
            )
        has_tags = any(token.part is None for token in prefill.tokens)
        if not names and has_tags and len(Prefill(written(plan.message)).text) > len(prefill.text):
            # With other tools or another template, reasoning or tool-call tags parse as text.
            return await self.plan(reply.parent_id, Prefill(written(reply), pinned=reply.pinned))
        return plan

    async def _summarise(self, parent_id: str | None, first_kept: int) -> None:
        # The replies of a comparison all wait for the same summary.
        async with self.services.replies.lock(f"summary of {self.chat_id}"):
            dropped = (await to_thread(self.tree.path, parent_id))[:first_kept]
            await summarise(self.tree, dropped, self.prompt_builder)


def user_message(text: str, files: Sequence[File] = (), pinned: bool = False) -> Message:
    """An unsaved user message. Raises UserError if it has neither text nor files."""
    if not (text.strip() or files):
        raise UserError("Write a message first.")
    return text_message("user", text.rstrip().lstrip("\n"), files, pinned)


def _ending_in_user_turn(thread: Sequence[Message]) -> Sequence[Message]:
    """Add the user turn that chat templates need before a reply, as after a greeting."""
    # A hidden message or a failed reply has no parts, and is left out of the prompt.
    roles = [each.role for each in thread if each.all_parts]
    if roles[-1:] == ["assistant"]:
        return [*thread, new_message("user", _GO_ON)]
    if "user" not in roles:
        return [*thread, new_message("user", _BEGIN)]
    return thread
