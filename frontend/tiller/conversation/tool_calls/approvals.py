"""A turn that runs on until the model answers: call, approval, result, next call.

A call that waits for approval is only a stored reply with no message after it, so nothing runs
by itself after a restart or an import.
"""

from asyncio import to_thread
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from anyio import CancelScope

from tiller.conversation.details import Approval, ReplyDetails
from tiller.conversation.errors import UserError
from tiller.conversation.tool_calls.rounds import Decision, ToolRound
from tiller.records.library import ToolPermission
from tiller.store.chats import ChatStore
from tiller.store.library import Library
from tiller.store.nodes import StoredMessage
from tiller.store.tree import MessageTree, new_message
from tiller.tools.servers import Switches

if TYPE_CHECKING:
    from tiller.conversation.turn import TurnRunner

# After so many rounds in a row without a question to the person, calls wait for approval again.
MAX_UNASKED_ROUNDS = 10


def waiting_reply(tree: MessageTree, reply_id: str) -> StoredMessage:
    """The reply, if it ends the thread in calls. Calls that have results never run again."""
    reply, last = tree.get(reply_id), tree.current()
    if not (last and last.id == reply.id and reply.status == "done" and reply.open_calls):
        raise UserError("These calls no longer wait for an answer.", 409)
    return reply


async def answer_calls(
    runner: "TurnRunner",
    reply_id: str,
    approval: Approval,
    chosen: Collection[int],
    reason: str,
    typed: Sequence[str],
) -> None:
    """Gives `approval` to the `chosen` calls of server tools, by index, and denies the others.

    `typed` has a result for each of the remaining calls.
    """
    reply = await to_thread(waiting_reply, runner.tree, reply_id)
    origins, texts = ReplyDetails.of(reply.details).tool_origins, iter(typed)
    if len(typed) != sum(call.name not in origins for call in reply.open_calls):
        raise UserError("These results do not go with the calls of the reply before them.")
    decisions = [
        Decision(approval if number in chosen else "denied", reason.strip())
        if call.name in origins
        else Decision("typed", next(texts).strip())
        for number, call in enumerate(reply.open_calls)
    ]
    # An imported reply may pair the name that the person sees with another tool's digest.
    servers = runner.services.tools.of(runner.person)
    listed = {(tool.name, tool.digest) for server in servers for tool in server.tools}
    for call, decision in zip(reply.open_calls, decisions, strict=True):
        if decision.approval == "always" and (call.name, origins[call.name].digest) in listed:
            await to_thread(_library(runner).save, ToolPermission(name=origins[call.name].digest))
    first = await ToolRound.begin(runner, reply, decisions)
    runner.services.replies.start_turn(runner.chat_id, _run_rounds(first, MAX_UNASKED_ROUNDS))


async def run_permitted_calls(runner: "TurnRunner", reply_id: str) -> None:
    """Waits for a reply, and goes on with its calls if all their tools are always allowed."""
    if first := await _permitted_round(runner, reply_id):
        await _run_rounds(first, MAX_UNASKED_ROUNDS - 1)


async def _run_rounds(first: ToolRound, unasked: int) -> None:
    current: ToolRound | None = first
    while current:
        await current.run()
        reply_id = await _reply_to(current.runner, current.message.id)
        if reply_id is None or not unasked:
            return
        unasked -= 1
        current = await _permitted_round(current.runner, reply_id)


async def _permitted_round(runner: "TurnRunner", reply_id: str) -> ToolRound | None:
    await runner.services.replies.wait_for(reply_id)
    runner = await _as_stored(runner)
    try:
        reply = await to_thread(waiting_reply, runner.tree, reply_id)
    except UserError:
        return None
    always = {each.name for each in await to_thread(_library(runner).all, ToolPermission)}
    origins, switches = (
        ReplyDetails.of(reply.details).tool_origins,
        Switches(runner.memory.server_tools),
    )
    for call in reply.open_calls:
        origin = origins.get(call.name)
        if not (origin and origin.digest in always and switches.is_on(origin.server, call.name)):
            return None
    return await ToolRound.begin(runner, reply, [Decision("always")] * len(reply.open_calls))


async def _reply_to(runner: "TurnRunner", results_id: str) -> str | None:
    """Starts the next reply, unless the person has gone to another branch meanwhile."""
    runner = await _as_stored(runner)
    try:
        plan = await runner.plan(results_id)
    except UserError as error:
        details = ReplyDetails(error=str(error)).stored()
        failed = new_message("assistant", "", status="failed", details=details)
        with CancelScope(shield=True):
            await to_thread(runner.tree.add, results_id, [failed])
        return None
    if await runner.last_message_id() != results_id:
        return None
    with CancelScope(shield=True):
        [reply_id] = await runner.start(results_id, [plan])
    return reply_id


def _library(runner: "TurnRunner") -> Library:
    return Library(runner.services.database, runner.person)


async def _as_stored(runner: "TurnRunner") -> "TurnRunner":
    """The runner with the chat's settings as they are now, which may have changed in the turn."""
    chat = await to_thread(ChatStore(runner.services.database, runner.person).get, runner.chat_id)
    return replace(runner, steering=chat.steering, memory=chat.memory, is_new=False)
