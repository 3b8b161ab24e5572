"""Streaming a chat's changes to an open page as server-sent events.

A page has one event stream, and only that writes to its thread. So updates cannot overtake each
other, and every tab sees the same. Each event holds just what differs from what the page has.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator

from markupsafe import Markup, escape
from sse_starlette import ServerSentEvent

from tiller.store.database import NotFound, StorageError
from tiller.store.tree import MessageTree
from tiller.web.rendering import PageRenderer, partial
from tiller.web.request_context import RequestContext
from tiller.web.streaming_markdown import Blocks
from tiller.web.thread import MessageView, ThreadRenderer, ThreadView

# The browser often shares its cores with the model, so every update costs some speed.
UPDATE_SECONDS = 0.4
STATS_SECONDS = 1.0
RETRY_MILLISECONDS = 2000


class LiveUpdater:
    """Tracks what one page shows, and renders the differences. Call it in a worker thread."""

    def __init__(
        self,
        threads: ThreadRenderer,
        renderer: PageRenderer,
        tree: MessageTree,
        start: int | None,
        tint: bool,
    ) -> None:
        self._threads = threads
        self._macro = renderer.macros("chat/thread.html")
        self._tree = tree
        self._thread = ThreadView(tree.chat_id, tint)
        self._start = start
        self._turns: list[Markup] | None = None
        # By message id, when a running reply's token count and speed are next sent.
        self._stats_due: dict[str, float] = {}

    def render_all(self) -> str:
        """Re-render the whole thread, and return the HTML updates for what has changed."""
        before = self._thread
        thread = self._thread = self._threads.view(self._tree, self._start, before.tint)
        turns = [self._macro.turn(thread, turn) for turn in thread.turns]
        if self._turns is None or thread.start != before.start:
            updates = [partial("#thread", Markup("").join(turns), "innerMorph")]
            updates.append(partial("#earlier", self._macro.earlier(thread), "innerMorph"))
        else:
            updates = list(self._turn_updates(self._turns, turns))
        self._turns = turns
        self._stats_due.clear()
        updates.append(partial("#while-running", self._macro.stop(thread), "innerMorph"))
        updates.append(partial("#meter", self._macro.meter(thread), "innerMorph"))
        if before.running and not thread.running and thread.turns:
            ending = self._macro.announcement(thread.turns[-1])
            updates.append(partial("#announcer", ending, "innerHTML"))
        return "".join(updates)

    def growth(self) -> str:
        """The HTML updates for the text that running replies have added."""
        updates: list[str] = []
        grown = [
            (bubble, self._threads.streaming_blocks(bubble.live, self._thread.tint))
            for bubble in self._running()
            if bubble.live
        ]
        if any(
            parts.keys() != bubble.parts.keys() or bubble.is_calling_tool for bubble, parts in grown
        ):
            return self.render_all()  # Reasoning has begun or ended, or a tool call is streaming.
        for bubble, parts in grown:
            for part, blocks in parts.items():
                container = f"{part}-{bubble.message.id}"
                updates += self._block_updates(container, bubble.parts[part], blocks)
            bubble.parts = parts
            updates += self._status_updates(bubble)
        return "".join(updates)

    def _status_updates(self, bubble: MessageView) -> Iterator[str]:
        message_id, now = bubble.message.id, time.monotonic()
        if now < self._stats_due.get(message_id, now):
            return
        if bubble.live and bubble.live.generated:
            self._stats_due[message_id] = now + STATS_SECONDS
        yield partial(f"#status-{message_id}", self._macro.status(bubble), "innerMorph")

    def _running(self) -> list[MessageView]:
        return [b for turn in self._thread.turns for b in turn.bubbles if b.running]

    def _turn_updates(self, old: list[Markup], new: list[Markup]) -> Iterator[str]:
        start = self._thread.start
        for index, html in enumerate(new[: len(old)]):
            if html != old[index]:
                yield partial(f"#turn-{start + index}", html, "outerMorph")
        for index in range(len(new), len(old)):
            yield partial(f"#turn-{start + index}", "", "delete")
        if len(new) > len(old):
            yield partial("#thread", Markup("").join(new[len(old) :]), "beforeend")

    def _block_updates(self, container: str, old: Blocks, new: Blocks) -> Iterator[str]:
        for index in range(old.settled, max(len(old.html), len(new.html))):
            if index >= len(new.html):
                yield partial(f"#{container}-{index}", "", "delete")
            elif index >= len(old.html):
                block = self._macro.block(container, index, new.html[index])
                yield partial(f"#{container}", block, "beforeend")
            elif new.html[index] != old.html[index]:
                yield partial(f"#{container}-{index}", new.html[index], "innerMorph")


async def updates(
    ctx: RequestContext, updater: LiveUpdater, chat_id: str, seen: str
) -> AsyncIterator[str | ServerSentEvent]:
    """The page's events. `seen` is the revision at which the page was rendered, if it was idle."""
    changes, named = ctx.app.changes, ""

    def render_all() -> str:
        nonlocal named
        before, named = named, _title_updates(ctx, chat_id)
        return updater.render_all() + ("" if named == before else named) + _backend_update(ctx)

    with changes.watch(chat_id) as signal:
        try:
            up_to_date = seen == changes.revision
            first = await asyncio.to_thread(render_all)
            if not up_to_date or signal.raised.is_set():
                yield first + partial("#gone", "")
            while True:
                await signal.raised.wait()
                signal.raised.clear()
                step = render_all if signal.thread_changed else updater.growth
                signal.thread_changed = False
                if html := await asyncio.to_thread(step):
                    yield html
                if step == updater.growth:
                    await asyncio.sleep(UPDATE_SECONDS)
        except NotFound as error:
            # The page keeps reconnecting, and so shows the chat again if it is restored.
            gone = partial("#gone", escape(error), "innerMorph")
            yield ServerSentEvent(gone, retry=RETRY_MILLISECONDS, sep="\n")
        except StorageError as error:
            yield ctx.app.renderer.notice(str(error))


def _backend_update(ctx: RequestContext) -> str:
    """The banner for an unreachable backend, which polls and removes itself."""
    trouble = ctx.app.backend.trouble
    banner = ctx.macros("parts.html").backend_away(trouble)
    return partial("#backend", banner, "innerMorph") if trouble else ""


def _title_updates(ctx: RequestContext, chat_id: str) -> str:
    chat = ctx.chats.get(chat_id)
    heading = ctx.macros("chat/dialogs.html").heading(chat)
    listed = partial("#chat-list [aria-current=page]", escape(chat.title))
    # Another tab may have chosen another model.
    ctx.model = chat.model
    picker = ctx.macros("models/picker.html").picker(ctx.active_model, chat_id)
    return (
        partial("#heading", heading, "innerMorph")
        + listed
        + partial("#picker", picker, "innerMorph")
    )
