"""Replies that run on the server, whether or not any page is watching."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from contextlib import aclosing
from dataclasses import replace
from weakref import WeakValueDictionary

from anyio import CancelScope

from tiller.conversation.backend import BackendClient
from tiller.conversation.changes import ChangeNotifier
from tiller.conversation.details import rounded
from tiller.conversation.errors import UserError
from tiller.conversation.prefill import Prefill
from tiller.conversation.prompt_builder import ReplyPlan
from tiller.protocol.events import (
    ChatDelta,
    ChatEnd,
    ChatEvent,
    ChatHeld,
    ChatProgress,
    PartDelta,
    PartType,
    TraceEntry,
)
from tiller.protocol.parts import Call, Text, Thought
from tiller.records.chat import Status
from tiller.records.parts import StoredPart, text_of_parts
from tiller.store.database import NotFound, StorageError
from tiller.store.tree import MessageTree

SAVE_SECONDS = 0.4
CLOSING_SECONDS = 2.5

_log = logging.getLogger(__name__)


class RunningReply:
    """A reply from its start until its end is saved. Its text and its trace only grow."""

    def __init__(self, tree: MessageTree, message_id: str, plan: ReplyPlan) -> None:
        self.tree = tree
        self.id = message_id
        self.plan = plan
        self.parts = list(plan.message.all_parts)
        self.trace = list(plan.message.trace)
        self.given = Prefill.of(plan.message, self.trace).given
        self.details = plan.details
        self.status: Status = "running"
        # The prompt's prefill progress, from 0 to 1.
        self.progress: float | None = None
        self.generated = 0
        # Why the last save failed.
        self.unsaved = ""
        # Trace entries that the backend holds back. They are kept if the reply is cut off.
        self._held: list[TraceEntry] = []
        self._held_type: PartType = "text"
        self._first_token_at = 0.0
        self._saved_tokens = len(self.trace)
        self._saved: tuple[int, Status] | None = None

    @property
    def content(self) -> str:
        return text_of_parts(self.parts)

    def take(self, event: ChatEvent) -> None:
        """Apply one event of the backend's stream."""
        match event:
            case ChatProgress(prompt_progress=progress):
                self.progress = progress.processed / max(progress.total, 1)
            case ChatDelta():
                self._add(event.deltas, event.cfg_trace)
                self._held = self._held[event.released :]
            case ChatHeld(held=held):
                self._held_type = event.part_type
                self._held[held.keep :] = held.cfg_trace or []
            case ChatEnd():
                self._finish(event)

    def replace_plan(self, plan: ReplyPlan) -> None:
        """Replaces the plan before the first token, after a summary or a reading of wishes."""
        self.plan = plan
        for name in ("context", "first_depth", "consulted", "wishes", "tools_notice"):
            setattr(self.details, name, getattr(plan.details, name))

    def end(self, status: Status, error: str = "") -> None:
        if self.status == "running":
            self._keep_held()
            self.status = status
            self.details.error = error

    def abort(self, error: str) -> None:
        self.end("interrupted" if self.parts or self._held else "failed", error)

    async def save(self) -> None:
        """Saves the new text and trace. A failure goes in `unsaved`; the next save retries."""
        tokens, status = len(self.trace), self.status
        if self._saved == (tokens, status):
            return
        reply = replace(
            self.plan.message,
            id=self.id,
            content="",
            parts=self.parts,
            status=status,
            details=self.details.stored(),
            trace=self.trace[self._saved_tokens :],
        )
        try:
            await asyncio.to_thread(self.tree.save_reply, reply, self._saved_tokens)
        except StorageError as error:
            self.unsaved = str(error)
        else:
            self.unsaved, self._saved_tokens, self._saved = "", tokens, (tokens, status)

    def _finish(self, end: ChatEnd) -> None:
        self._held = []
        self.details.timings = end.timings
        self.details.tokens_per_second = end.timings["predicted_per_second"]
        self.details.divergence = end.cfg_summary.get("divergence")
        self.details.unenforced = end.schema_unenforced or []
        self.details.rules = end.rules or []
        called = {part.name for part in self.parts if isinstance(part, Call)}
        self.details.tool_origins = {n: o for n, o in self.plan.tool_origins.items() if n in called}
        if end.finish == "banned":
            ban = end.stopping_word
            self.end("stopped", f"The model found no way around “{ban}”, which it must never say.")
        else:
            self.end("limit" if end.finish == "length" else "done")

    def _keep_held(self) -> None:
        """Tokens held inside a call are dropped: only the backend can read them as arguments."""
        last = self.parts[-1].type if self.parts else None
        if "call" in (last, self._held_type):
            return
        part = len(self.parts) - (last == self._held_type)
        self._add(
            [PartDelta(part=part, type=self._held_type, text=e["content"]) for e in self._held],
            [entry | {"part": part} for entry in self._held],
        )

    def _add(self, deltas: list[PartDelta], entries: list[TraceEntry]) -> None:
        # A new list, since pages are rendered from the old one in other threads.
        parts = list(self.parts)
        for delta in deltas:
            place = slice(delta.part, delta.part + 1)
            parts[place] = [_extended(delta, *parts[place])]
        self.parts = parts
        # `part` defaults to 0, so it is not stored for tokens of the first part.
        self.trace += [
            {name: value for name, value in entry.items() if (name, value) != ("part", 0)}
            for entry in rounded(entries)
        ]
        if entries:
            self._count(entries)

    def _count(self, entries: list[TraceEntry]) -> None:
        details, now = self.details, time.monotonic()
        details.count(entries)
        details.context = {label: n + len(entries) for label, n in details.context.items()}
        self._first_token_at = self._first_token_at or now
        self.generated += len(entries)
        if now - self._first_token_at > 0.2:
            details.tokens_per_second = (self.generated - 1) / (now - self._first_token_at)


class _Run:
    def __init__(self, reply: RunningReply, generating: asyncio.Task[None]) -> None:
        self.reply = reply
        self.generating = generating
        # Set once the reply has ended and its final save has been tried.
        self.over = asyncio.Event()


class ReplyManager:
    def __init__(self, backend: BackendClient, changes: ChangeNotifier) -> None:
        self._backend = backend
        self._changes = changes
        self._runs: dict[str, _Run] = {}
        # By chat, the task that runs tools and starts further replies, and the means to stop it.
        self._turns: dict[str, tuple[asyncio.Task[None], CancelScope]] = {}
        self._saving: set[asyncio.Task[None]] = set()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, chat_id: str) -> asyncio.Lock:
        """The lock that is held from reading a chat's thread until its new reply has started."""
        return self._locks.setdefault(chat_id, asyncio.Lock())

    def of(self, chat_id: str) -> dict[str, RunningReply]:
        """The chat's replies that are newer here than in the database, by message id."""
        return {run.reply.id: run.reply for run in self._runs_of(chat_id)}

    def start(self, tree: MessageTree, message_id: str, plan: ReplyPlan) -> None:
        reply = RunningReply(tree, message_id, plan)
        run = self._runs[message_id] = _Run(reply, asyncio.create_task(self._generate(reply)))
        saving = asyncio.create_task(self._keep_saving(run))
        self._saving.add(saving)
        saving.add_done_callback(self._saving.discard)
        self._changes.thread_changed(tree.chat_id)

    def start_turn(self, chat_id: str, work: Awaitable[None]) -> None:
        """Run what goes on between a turn's replies. It is stopped with them, and before them."""
        scope = CancelScope()
        self._turns[chat_id] = asyncio.create_task(self._run_turn(chat_id, work, scope)), scope
        self._changes.thread_changed(chat_id)

    def has_turn(self, chat_id: str) -> bool:
        return chat_id in self._turns

    async def wait_for(self, message_id: str) -> None:
        """Wait until a reply has ended, and its final save has been tried."""
        if run := self._runs.get(message_id):
            await run.over.wait()

    async def stop(self, chat_id: str, *, except_for: str | None = None) -> None:
        await self._stop_turn(chat_id)
        await self._end([r for r in self._runs_of(chat_id) if r.reply.id != except_for], "stopped")

    async def settle(self, chat_id: str) -> None:
        """Stop the chat's replies, and raise unless the database has all of their text."""
        await self.stop(chat_id)
        if held := self._runs_of(chat_id):
            raise StorageError(held[0].reply.unsaved)

    async def close(self) -> None:
        """Save every running reply as interrupted."""
        ending = asyncio.create_task(self._interrupt_all())
        await asyncio.wait([ending], timeout=CLOSING_SECONDS)
        for task in [ending, *self._saving]:
            task.cancel()

    async def _interrupt_all(self) -> None:
        await asyncio.gather(*map(self._stop_turn, list(self._turns)))
        await self._end(list(self._runs.values()), "interrupted")

    async def _stop_turn(self, chat_id: str) -> None:
        if turn := self._turns.get(chat_id):
            task, scope = turn
            scope.cancel()
            await asyncio.wait([task])

    async def _run_turn(self, chat_id: str, work: Awaitable[None], scope: CancelScope) -> None:
        try:
            with scope:
                await work
        except Exception as error:
            # Only the type is logged: the exception's text may quote a result.
            _log.error("A turn with tools failed with %s", type(error).__name__)
        finally:
            del self._turns[chat_id]
            self._changes.thread_changed(chat_id)

    def _runs_of(self, chat_id: str) -> list[_Run]:
        return [run for run in list(self._runs.values()) if run.reply.tree.chat_id == chat_id]

    async def _end(self, runs: list[_Run], status: Status) -> None:
        for run in runs:
            run.reply.end(status)
            run.generating.cancel()
        for run in runs:
            await run.over.wait()

    async def _generate(self, reply: RunningReply) -> None:
        try:
            while next_plan := reply.plan.after_reading or reply.plan.after_summary:
                reply.replace_plan(await next_plan())
                self._changes.thread_changed(reply.tree.chat_id)
            request = reply.plan.request | {"return_held": True}
            async with aclosing(self._backend.chat(request, reply.plan.caller)) as events:
                async for event in events:
                    reply.take(event)
                    self._changes.text_grew(reply.tree.chat_id)
        except (UserError, StorageError, NotFound) as error:
            reply.abort(str(error))
        except Exception as error:
            # Only the type is logged: the exception's text may quote the reply.
            _log.error("A reply failed with %s", type(error).__name__)
            reply.end("failed", "The chat could not read the model server's answer.")

    async def _keep_saving(self, run: _Run) -> None:
        reply = run.reply
        try:
            ended = False
            while not ended:
                done, _ = await asyncio.wait([run.generating], timeout=SAVE_SECONDS)
                ended = bool(done)
                await reply.save()
            if reply.unsaved:
                run.over.set()
                self._changes.thread_changed(reply.tree.chat_id)
            while reply.unsaved:
                await asyncio.sleep(SAVE_SECONDS)
                await reply.save()
        finally:
            del self._runs[reply.id]
            run.over.set()
            self._changes.thread_changed(reply.tree.chat_id)


def _extended(delta: PartDelta, part: StoredPart | None = None) -> StoredPart:
    if delta.type == "call":
        before = part.arguments if isinstance(part, Call) else ""
        return Call(id=delta.id or "", name=delta.name or "", arguments=before + delta.text)
    before = part.text if isinstance(part, Text | Thought) else ""
    return (Thought if delta.type == "thought" else Text)(text=before + delta.text)
