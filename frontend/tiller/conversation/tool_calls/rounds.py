"""Running one reply's calls, in order, into one message of results.

The message is saved before each call is sent, worded as it must read if Tiller ends there.
"""

import re
from asyncio import CancelledError, to_thread
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from anyio import CancelScope

from tiller.conversation.details import Approval, CallOutcome, CallState, ReplyDetails
from tiller.conversation.errors import UserError
from tiller.conversation.files.context import estimate_tokens
from tiller.conversation.tool_calls.arguments import arguments_of
from tiller.conversation.tool_calls.outputs import store_output
from tiller.protocol.parts import Result
from tiller.records.chat import Message, last_question_depth
from tiller.records.parts import File
from tiller.store.nodes import StoredMessage
from tiller.store.tree import new_message
from tiller.tools.definitions import ToolOutput

if TYPE_CHECKING:
    from tiller.conversation.turn import TurnRunner

MAX_CALLS_PER_REPLY = 16

_NOT_REACHED = ToolOutput.not_run("the turn ended before it").text
_NOT_SAVED = ToolOutput.unknown("Tiller ended before it could save the result").text
_CANCELLED = ToolOutput.unknown("the call was stopped while it ran").text


@dataclass(frozen=True)
class Decision:
    approval: Approval
    # The result of a typed tool, or the reason for a denial.
    text: str = ""


class ToolRound:
    def __init__(self, runner: "TurnRunner", reply: StoredMessage, decisions: Sequence[Decision]):
        self.runner = runner
        self.message: Message = new_message("user", "", status="running")
        self._reply, self._calls = reply, reply.open_calls
        self._origins = ReplyDetails.of(reply.details).tool_origins
        self._outcomes = [CallOutcome(approval=each.approval) for each in decisions]
        self._texts = [_NOT_REACHED] * len(decisions)
        self._files: list[File] = []
        for number, decision in enumerate(decisions):
            if decision.approval == "typed":
                self._set(number, "done", decision.text)
            elif decision.approval == "denied":
                reason = f" Their reason: {decision.text}" if decision.text else ""
                self._set(number, "not_run", f"The user denied this call.{reason}")

    @classmethod
    async def begin(
        cls, runner: "TurnRunner", reply: StoredMessage, decisions: Sequence[Decision]
    ) -> "ToolRound":
        """Adds the message. `run` must follow, which ends its status "running"."""
        new = cls(runner, reply, decisions)
        with CancelScope(shield=True):
            [new.message] = await to_thread(runner.tree.add, reply.id, [new._as_message()])
        runner.services.changes.thread_changed(runner.chat_id)
        return new

    async def run(self) -> None:
        queued = [n for n, each in enumerate(self._outcomes) if each.state == "queued"]
        try:
            for position, number in enumerate(queued):
                tokens = await self._tokens_left() // (len(queued) - position)
                self._set(number, "running", _NOT_SAVED)
                await self._save()
                await self._keep(number, await self._call(number, position), tokens)
            self.message.status = "done"
        except CancelledError:
            for number in queued:
                if self._outcomes[number].state == "running":
                    self._set(number, "unknown", _CANCELLED)
            raise
        finally:
            if self.message.status == "running":
                self.message.status = "stopped"
            await self._save()

    async def _call(self, number: int, position: int) -> ToolOutput:
        call, runner = self._calls[number], self.runner
        if position >= MAX_CALLS_PER_REPLY:
            return ToolOutput.not_run(f"one reply may make {MAX_CALLS_PER_REPLY} calls")
        if (arguments := arguments_of(call)) is None:
            return ToolOutput.not_run("its arguments are not a JSON object")
        origin = self._origins[call.name]
        for server in runner.services.tools.of(runner.person):
            if server.name == origin.server:
                return await server.call(call.name, origin.digest, arguments)
        return ToolOutput.not_run("its server is not among those that this user may use")

    async def _tokens_left(self) -> int:
        """A turn's results share half the context. A round takes half of what is left of that."""
        thread = await to_thread(self.runner.tree.path, self._reply.id)
        earlier = (r.text for each in thread[last_question_depth(thread) :] for r in each.results)
        used, _ = await estimate_tokens("".join([*earlier, *self._texts]), self._count)
        return (self.runner.prompt_builder.n_ctx // 2 - used) // 2

    async def _count(self, text: str) -> int:
        """A result must be kept even while the backend is away."""
        try:
            return await self.runner.prompt_builder.count(text)
        except UserError:
            return len(text.encode()) // 2

    async def _keep(self, number: int, output: ToolOutput, tokens: int) -> None:
        name = re.sub(r"[^\w-]", "_", self._calls[number].name)
        stem, files = f"{name}-{self.message.id}-{number + 1}", self.runner.tree.attachments
        with CancelScope(shield=True):
            stored = await store_output(output, stem, tokens, self._count, files)
            self._set(number, output.state, stored.text)
            self._outcomes[number].shortened = stored.shortened
            self._files += stored.files
            await self._save()

    def _set(self, number: int, state: CallState, text: str) -> None:
        self._outcomes[number].state, self._texts[number] = state, text

    def _as_message(self) -> Message:
        results = [
            Result(id=call.id, name=call.name, text=text)
            for call, text in zip(self._calls, self._texts, strict=True)
        ]
        details = ReplyDetails(outcomes=self._outcomes).stored()
        return replace(self.message, parts=[*results, *self._files], details=details)

    async def _save(self) -> None:
        with CancelScope(shield=True):
            await to_thread(self.runner.tree.save_results, self._as_message())
        self.runner.services.changes.thread_changed(self.runner.chat_id)
