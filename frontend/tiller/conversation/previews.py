"""The next turn's prompt before it is sent: to show it, or to warm the KV cache with it."""

from asyncio import to_thread
from contextlib import aclosing
from dataclasses import replace

from tiller.conversation.memory import wants_summary
from tiller.conversation.prefill import Prefill
from tiller.conversation.prompt_builder import FittedPrompt
from tiller.conversation.turn import TurnRunner
from tiller.conversation.wishes import known_wishes
from tiller.records.chat import Message, last_question_depth
from tiller.store.tree import new_message


async def preview_prompt(
    runner: TurnRunner, unsent: Message, prefill: Prefill
) -> tuple[FittedPrompt, str, bool]:
    """The prompt, a phrase for the message that it answers, and whether a summary is due first."""
    in_view = await to_thread(runner.tree.path, await runner.last_message_id())
    thread: list[Message] = [*in_view]
    if unsent.content or unsent.files:
        thread, about = [*thread, unsent], "the message that you are typing"
    else:
        while thread and thread[-1].role == "assistant":
            thread.pop()
        about = "your last message" if thread else "a sample message"
        thread = thread or [new_message("user", "Hello!")]
    if runner.settings.get("read_wishes"):
        asked = thread[last_question_depth(thread)]
        wishes = known_wishes(in_view, asked)
        if wishes is None:
            wishes = await runner.prompt_builder.read_wishes(asked)
        runner = replace(runner, wishes=wishes)
    fitted = await runner.prompt_builder.fit(thread, prefill)
    return fitted, about, wants_summary(runner.memory, thread[: fitted.first_depth])


async def warm_cache(runner: TurnRunner, unsent: Message, prefill: Prefill) -> None:
    """Have the backend evaluate every branch's prompt, and generate nothing."""
    if not (runner.props.default_generation_settings | runner.settings)["cache_prompt"]:
        return
    plan = await runner.plan(await runner.last_message_id(), prefill, unsent)
    # Retrieved passages change with each typed word, and a summary changes all that follows it.
    if any(not each.unseen for each in plan.details.consulted) or plan.after_summary:
        return
    request = plan.request | {"n_predict": 0}
    caller = replace(plan.caller, is_unsent=True)
    async with aclosing(runner.services.backend.chat(request, caller)) as events:
        async for _ in events:
            pass
