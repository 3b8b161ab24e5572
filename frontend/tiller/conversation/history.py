"""The end of a thread as request messages: as much as is worth sending for the backend to fit."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, takewhile
from typing import NamedTuple

from tiller.guards.limits import MAX_BODY_BRACKETS, MAX_PROMPT_BYTES, MIB
from tiller.guards.pictures import MAX_PICTURES
from tiller.protocol.chat import MAX_MESSAGES, NativeMessage, PartsMessage, TextMessage
from tiller.protocol.parts import Call, Picture, Result, Text, Thought
from tiller.records.chat import Message, last_question_depth
from tiller.records.parts import text_of_parts
from tiller.records.think_tags import answer_of

# The room for images in a request's body beside the text, which may be there twice.
MAX_SHOWN_PICTURE_BYTES = 4 * MIB

# Far above any text's average. Text that is sent beyond the context only slows the fitting.
_BYTES_PER_TOKEN = 64


class _Entry(NamedTuple):
    """A message to send, with the depth in the thread of the message that it came from."""

    depth: int
    role: str
    content: str
    image_urls: Sequence[str] = ()
    # A reply's tool calls and the reasoning before them; or under the role "tool", their results.
    tool_parts: Sequence[Thought | Call | Result] = ()

    def as_message(self) -> NativeMessage:
        if not (self.image_urls or self.tool_parts):
            return TextMessage(role=self.role, content=self.content)
        images = [Picture(url=url) for url in self.image_urls]
        if self.role == "tool":
            return PartsMessage(role=self.role, parts=[*self.tool_parts, *images])
        parts = [*images, Text(text=self.content), *self.tool_parts]
        return PartsMessage(role=self.role, parts=parts)


@dataclass(frozen=True)
class History:
    # The thread's leading system messages, which are never dropped, and then the turns.
    entries: list[_Entry]
    # The depth at which the turns start, or 0 if none is left out.
    cut: int

    @classmethod
    def of(
        cls,
        thread: Sequence[Message],
        from_depth: int,
        n_ctx: int,
        image_urls: Mapping[int, Sequence[str]] | None = None,
        with_tools: bool = False,
    ) -> "History":
        """Starts at the first user message from `from_depth` on, and always has the last one."""
        last_question = last_question_depth(thread)
        entries: list[_Entry] = []
        for depth, each in enumerate(thread):
            urls = (image_urls or {}).get(depth, ())
            if with_tools and (each.results or each.open_calls):
                entries += _tool_entries(thread, depth, urls, with_reasoning=depth > last_question)
            else:
                text = answer_of(each) if each.role == "assistant" else each.content
                entries.append(_Entry(depth, each.role, text, urls))
        entries = [each for each in entries if each.content or each.image_urls or each.tool_parts]
        system = list(takewhile(lambda each: each.role == "system", entries))
        turns = entries[len(system) :]
        start = _first_within_limits(turns, from_depth, n_ctx)
        return cls(system + turns[start:], turns[start].depth if start else 0)

    def around_last_question(self, before: str, after: str) -> "History":
        return self._surrounded(self._questions[-1], before, after) if self._questions else self

    def with_note(self, note: str, distance: int) -> "History":
        """Inserts a text `distance` messages from the end, as part of a user message."""
        if not self._questions:
            return self
        index = self._note_index(distance)
        if index < len(self.entries) - distance:
            return self._surrounded(index, "", note)
        return self._surrounded(index, note, "")

    def note_dropped_from(self, distance: int) -> int:
        """The lowest `first_message` that drops the text which `with_note` inserted."""
        depth = self.entries[self._note_index(distance)].depth if self._questions else self.cut
        return self.dropped_from(depth)

    def messages(self, system_prompt: str) -> list[NativeMessage]:
        lead = [_Entry(0, "system", system_prompt)] if system_prompt.strip() else []
        return [each.as_message() for each in _merged(lead + self.entries)]

    def depth_of(self, first_message: int) -> int:
        """The depth in the thread of the message that the backend calls `first_message`."""
        return self._counted[first_message].depth if first_message else self.cut

    def dropped_from(self, depth: int) -> int:
        """The lowest `first_message` that leaves out the thread's message at `depth`."""
        if depth < self.cut:
            return 0
        return max(1, bisect_right(self._counted, depth, key=lambda each: each.depth))

    @cached_property
    def last_turn(self) -> int:
        """The highest `first_message` that the backend can choose."""
        return max((n for n, each in enumerate(self._counted) if each.role == "user"), default=0)

    def unsent_calls(self, thread: Sequence[Message], from_depth: int) -> list[Call]:
        """The thread's tool calls from `from_depth` on that are in none of the messages."""
        sent = {(each.depth, part) for each in self.entries for part in each.tool_parts}
        return [
            part
            for depth in range(from_depth, len(thread))
            for part in thread[depth].parts
            if isinstance(part, Call) and (depth, part) not in sent
        ]

    @cached_property
    def _counted(self) -> list[_Entry]:
        """The messages that `first_message` counts."""
        return [each for each in _merged(self.entries) if each.role != "system"]

    @cached_property
    def _questions(self) -> list[int]:
        return [index for index, each in enumerate(self.entries) if each.role == "user"]

    def _note_index(self, distance: int) -> int:
        earlier = (index for index in self._questions if index <= len(self.entries) - distance)
        return max(earlier, default=self._questions[0])

    def _surrounded(self, index: int, before: str, after: str) -> "History":
        entries = list(self.entries)
        texts = filter(None, (before, entries[index].content, after))
        entries[index] = entries[index]._replace(content="\n\n".join(texts))
        return replace(self, entries=entries)


def _tool_entries(
    thread: Sequence[Message], depth: int, image_urls: Sequence[str], with_reasoning: bool
) -> Iterator[_Entry]:
    """Splits a message with tool calls or results. Templates refuse either without the other."""
    message, near = thread[depth], thread[max(depth - 1, 0) : depth + 2]
    called = {part.id for each in near for part in each.parts if isinstance(part, Call)}
    paired = called & {result.id for each in near for result in each.results}
    for are_results, group in groupby(message.parts, lambda part: isinstance(part, Result)):
        run = list(group)
        parts = [part for part in run if isinstance(part, Call | Result) and part.id in paired]
        # A model that is between tool calls continues from its own reasoning.
        thoughts = [part for part in run if isinstance(part, Thought) and with_reasoning and parts]
        role = "tool" if are_results else message.role
        urls = image_urls if are_results and parts else ()
        yield _Entry(depth, role, text_of_parts(run).strip(), urls, [*thoughts, *parts])


def _merged(entries: list[_Entry]) -> list[_Entry]:
    """Merges neighbours of one role, as after a failed reply, since some templates refuse them."""
    runs = (list(run) for _, run in groupby(entries, lambda each: each.role))
    return [
        run[0]._replace(
            content="\n\n".join(each.content for each in run if each.content),
            image_urls=[url for each in run for url in each.image_urls],
            tool_parts=[part for each in run for part in each.tool_parts],
        )
        for run in runs
    ]


def _first_within_limits(turns: list[_Entry], from_depth: int, n_ctx: int) -> int:
    """The index from which the turns are within a request's limits.

    Past a limit, it cuts down to half the limit, so that later replies keep the cut and the cache.
    """
    # Every message takes a token, and two are added: the system prompt and the prefill.
    max_messages = min(n_ctx, MAX_MESSAGES - 2)
    max_bytes = min(n_ctx * _BYTES_PER_TOKEN, MAX_PROMPT_BYTES)
    whole = half = None
    size = brackets = images = image_bytes = 0
    for index in reversed(range(len(turns))):
        turn = turns[index]
        if turn.depth < from_depth and whole is not None:
            break
        text = turn.content + "".join(part.model_dump_json() for part in turn.tool_parts)
        size += len(json.dumps(text, ensure_ascii=False).encode(errors="replace"))
        brackets += text.count("]") + text.count("}") + 1
        images += len(turn.image_urls)
        image_bytes += sum(map(len, turn.image_urls))
        share = max(
            (len(turns) - index) / max_messages,
            size / max_bytes,
            images / MAX_PICTURES,
            image_bytes / MAX_SHOWN_PICTURE_BYTES,
            # The other half of the brackets is for the prompts and the template.
            brackets / (MAX_BODY_BRACKETS / 2),
        )
        if share > 1 and half is not None:
            return half
        if turn.role == "user" or index == 0:
            whole = index
            half = index if share <= 0.5 or half is None else half
    return whole or 0
