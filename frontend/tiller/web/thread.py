"""View models of a chat's thread: its stored messages, overlaid with the running replies."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from weakref import WeakKeyDictionary

from markupsafe import Markup

from tiller.conversation.details import ReplyDetails
from tiller.conversation.replies import ReplyManager, RunningReply
from tiller.protocol.parts import Call, Result
from tiller.records.parts import StoredPart, reasoning_of_parts, text_of_parts
from tiller.records.think_tags import answer_of, split_think_tags
from tiller.store.nodes import StoredMessage
from tiller.store.tree import MessageTree, new_message
from tiller.web import markdown
from tiller.web.streaming_markdown import Blocks, StreamingMarkdown
from tiller.web.token_colors import StreamingTint, tinted

TURNS_PER_PAGE = 30

# A reply's HTML blocks by section: "thought" and "answer", or "tokens" when tokens are coloured.
Parts = dict[str, Blocks]


@dataclass
class MessageView:
    message: StoredMessage
    details: ReplyDetails
    parts: Parts
    live: RunningReply | None = None

    @property
    def running(self) -> bool:
        return self.message.status == "running"

    @property
    def shows_steering(self) -> bool:
        """Whether guidance acted on this reply. By default it skips reasoning and tool calls."""
        has_answer = bool(answer_of(self.message))
        return self.details.guided and (has_answer or self.details.guided_n > 0)

    @property
    def can_continue(self) -> bool:
        """A finished tool call needs its result. A cut-off one continues only from its tokens."""
        if self.message.open_calls:
            return self.message.status != "done" and self.details.tokens > 0
        return self.unfinished or bool(self.message.all_parts)

    @property
    def unfinished(self) -> bool:
        return self.message.status in ("stopped", "limit", "interrupted")

    @property
    def copyable(self) -> str:
        """The text for Copy: the answer, else the tool calls or results, else the reasoning."""
        parts = split_think_tags(self.message).all_parts
        steps = [
            f"{part.name} {part.arguments}" if isinstance(part, Call) else part.text
            for part in parts
            if isinstance(part, Call | Result)
        ]
        return answer_of(self.message) or "\n\n".join(steps) or reasoning_of_parts(parts)

    @property
    def is_calling_tool(self) -> bool:
        return self.live is not None and any(part.type == "call" for part in self.live.parts)


@dataclass
class TurnView:
    """A turn of the thread: the version in view, or all those of a comparison."""

    bubble: MessageView
    versions: list[str]
    compared: list[MessageView]
    is_last: bool

    @property
    def bubbles(self) -> list[MessageView]:
        return self.compared or [self.bubble]


@dataclass
class ThreadView:
    chat_id: str
    tint: bool
    turns: list[TurnView] = field(default_factory=list)
    # The details of the last reply that recorded its context usage.
    context: ReplyDetails | None = None
    running: bool = False
    # The message whose summary replaces the dropped turns in the prompt, if there is one.
    summarised: StoredMessage | None = None

    @property
    def start(self) -> int:
        return self.turns[0].bubble.message.depth if self.turns else 0

    @property
    def first_in_context(self) -> int:
        """The depth of the oldest message in the last prompt."""
        return self.context.first_depth if self.context else 0


class _StreamRenderers:
    """The renderers of one running reply, which all of its watchers share."""

    def __init__(self, reply: RunningReply) -> None:
        self._lock = threading.Lock()
        self._markdown = {"thought": StreamingMarkdown(), "answer": StreamingMarkdown()}
        self._tint = StreamingTint(reply.given, reply.details.guided)

    def parts(self, reply: RunningReply, tint: bool) -> Parts:
        with self._lock:
            if tint:
                return {"tokens": self._tint.blocks(reply.trace)}
            texts = _texts(reply.parts)
            return {part: self._markdown[part].blocks(text) for part, text in texts.items()}


class ThreadRenderer:
    """Builds a ThreadView. Rendering Markdown is slow, so call it in a worker thread."""

    def __init__(self, replies: ReplyManager) -> None:
        self._replies = replies
        self._stream_renderers: WeakKeyDictionary[RunningReply, _StreamRenderers] = (
            WeakKeyDictionary()
        )

    def view(self, tree: MessageTree, start: int | None, tint: bool) -> ThreadView:
        # List the running replies first: one that then ends is complete in the database.
        has_turn, live = self._replies.has_turn(tree.chat_id), self._replies.of(tree.chat_id)
        turns = tree.turns(TURNS_PER_PAGE, start)
        thread = ThreadView(tree.chat_id, tint)
        thread.running = has_turn or any(reply.status == "running" for reply in live.values())
        for turn in turns:
            bubbles = {
                node.id: self._bubble(tree, node, live.get(node.id), tint)
                for node in turn.rivals or [turn.message]
            }
            shown = bubbles[turn.message.id]
            rivals = list(bubbles.values()) if turn.rivals else []
            thread.turns.append(TurnView(shown, turn.versions, rivals, turn is turns[-1]))
            if shown.details.n_ctx:
                thread.context = shown.details
        if thread.first_in_context:
            thread.summarised = tree.last_summarised(thread.first_in_context)
        return thread

    def streaming_blocks(self, reply: RunningReply, tint: bool) -> Parts:
        renderers = self._stream_renderers.get(reply) or self._stream_renderers.setdefault(
            reply, _StreamRenderers(reply)
        )
        return renderers.parts(reply, tint)

    def _bubble(
        self, tree: MessageTree, node: StoredMessage, live: RunningReply | None, tint: bool
    ) -> MessageView:
        if live is not None:
            node = replace(node, status=live.status, content="", parts=list(live.parts))
            return MessageView(node, live.details, self.streaming_blocks(live, tint), live)
        details = ReplyDetails.of(node.details)
        if node.role == "user":
            return MessageView(node, details, {"said": _rendered(node.content, typed=True)})
        if node.role != "assistant":
            return MessageView(node, details, {})
        if tint and details.tokens:
            blocks = _tint_of(
                _TintCacheKey(tree.chat_id, node.id, tuple(node.all_parts), details.guided, tree)
            )
            return MessageView(node, details, {"tokens": blocks})
        texts = _texts(split_think_tags(node).all_parts)
        return MessageView(node, details, {part: _rendered(text) for part, text in texts.items()})


def _texts(parts: Sequence[StoredPart]) -> dict[str, str]:
    """A reply's reasoning ("thought") and "answer" text, whichever it has so far."""
    thought, answer = reasoning_of_parts(parts), text_of_parts(parts)
    if not thought:
        return {"answer": answer}
    return {"thought": thought, "answer": answer} if answer else {"thought": thought}


@dataclass(frozen=True)
class _TintCacheKey:
    chat_id: str
    message_id: str
    parts: tuple[StoredPart, ...]
    guided: bool
    tree: MessageTree = field(compare=False)


@lru_cache(maxsize=4 * TURNS_PER_PAGE)
def _tint_of(reply: _TintCacheKey) -> Blocks:
    trace = reply.tree.trace(reply.message_id)
    message = new_message("assistant", "", parts=list(reply.parts), trace=trace)
    return tinted(split_think_tags(message), reply.guided)


@lru_cache(maxsize=16 * TURNS_PER_PAGE)
def _rendered(text: str, typed: bool = False) -> Blocks:
    html: list[Markup] = markdown.render_typed(text) if typed else markdown.render(text)
    return Blocks(html, len(html))
