"""The asyncio side of submitted completions: their stream of events, and cancellation."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Self

from tiller.engine.detokenizer import Detokenizer
from tiller.engine.job import FinishedMessage, HeldMessage, Job, Message, SampledMessage
from tiller.engine.messages import Event, HeldEvent, TextEvent, TextToken
from tiller.engine.output_memory import check_backlog
from tiller.engine.prefixes import common_length
from tiller.settings import SettingError


class Generation:
    """An async iterator of events. Use it in a `with` block, which cancels the jobs on exit."""

    def __init__(self, jobs: list[Job], cancel: Callable[[list[Job]], None]) -> None:
        self._jobs = jobs
        self._cancel = cancel
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[list[Message]] = asyncio.Queue()
        self._detokenizers = [Detokenizer() for _ in jobs]
        self._unfinished = len(jobs)
        self._unread = 0
        self._held: list[list[TextToken]] = [[] for _ in jobs]
        """For each completion, the held tokens that `HeldEvent`s have reported so far."""
        for job in jobs:
            job.deliver = self._deliver

    def cancel(self) -> None:
        self._cancel(self._jobs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while self._unfinished:
            for message in await self._inbox.get():
                self._unread -= 1
                for event in self._events(message):
                    yield event

    def _deliver(self, messages: list[Message]) -> None:
        # The event loop may have closed, and then no client is left to notify.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._receive, messages)

    def _receive(self, messages: list[Message]) -> None:
        self._inbox.put_nowait(messages)
        self._unread += len(messages)
        try:
            check_backlog(self._unread, self._jobs[0].settings)
        except SettingError as error:
            self.cancel()
            self._inbox.put_nowait([error])

    def _events(self, message: Message) -> Iterator[Event]:
        match message:
            case SampledMessage(index, slot, sampled, piece, safe_bytes, timings):
                for tokens in self._detokenizers[index].push(sampled, piece, safe_bytes):
                    del self._held[index][: len(tokens)]
                    yield TextEvent(index, slot, tokens, self._jobs[index].prompt_length, timings)
            case HeldMessage():
                yield from self._change_in_held(message)
            case FinishedMessage(result, length):
                for tokens in self._detokenizers[result.index].finish(length):
                    yield TextEvent(
                        result.index, result.slot, tokens, result.prompt_length, result.timings
                    )
                self._unfinished -= 1
                yield result
            case Exception():
                self.cancel()
                raise message
            case _:
                yield message

    def _change_in_held(self, message: HeldMessage) -> Iterator[HeldEvent]:
        index = message.index
        old, new = self._held[index], self._detokenizers[index].preview(message.tokens)
        if old != new:
            self._held[index], kept = new, common_length(old, new)
            prompt_length = self._jobs[index].prompt_length
            yield HeldEvent(index, message.slot, kept, new[kept:], prompt_length, message.timings)
