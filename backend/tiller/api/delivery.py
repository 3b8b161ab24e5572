"""Runs a request and sends its response, whole or streamed. A disconnect cancels the work."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from pydantic_core import to_json
from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from tiller.api.access import conversation_of, owner_of
from tiller.api.errors import ApiError, as_api_error
from tiller.api.response_fields import Json
from tiller.api.service import Service
from tiller.engine import (
    EngineRequest,
    Event,
    Generation,
    PromptLogprobs,
    ResultEvent,
    TextEvent,
    TextToken,
)
from tiller.guards.limits import MAX_STALL_SECONDS
from tiller.sampling import TokenLogprobs

Answer = TypeVar("Answer")

# At DEBUG, sse_starlette logs every event, and so the user's text.
logging.getLogger("sse_starlette").setLevel(logging.INFO)


@dataclass(frozen=True)
class CompletionOutput:
    """The collected output of one completion, for a response without a stream."""

    result: ResultEvent
    tokens: list[TextToken]
    prompt_logprobs: list[TokenLogprobs]

    @property
    def text(self) -> str:
        return "".join(token.content for token in self.tokens)


class RouteHandler(ABC):
    """One route's handling of a request: what to generate, and how to format the output.

    It is constructed in a worker thread, and raises for an invalid body.
    """

    requests: list[EngineRequest]
    media_type = "text/event-stream"
    ping_seconds = 0
    last_event = b""
    names_events = False
    """Whether each server-sent event has an `event:` line with its `type`."""

    def opening(self) -> Iterator[Json]:
        """The chunks that open a stream, sent even while the request is queued."""
        yield from ()

    def failure(self, error: ApiError) -> Json:
        """The last chunk of a stream that fails."""
        return error.body

    def frame(self, data: Json) -> bytes:
        return sse_frame(data, is_named=self.names_events)

    @abstractmethod
    def chunks(self, event: Event) -> Iterator[Json]:
        """The stream's chunks for one engine event."""

    @abstractmethod
    def whole(self, outputs: list[CompletionOutput]) -> Json | list[Json]:
        """The response to a request that does not stream."""


async def prepare(
    http: HttpRequest, service: Service, work: Callable[[Service, bytes, str], Answer]
) -> Answer:
    """Calls `work` in a worker thread, with the request's raw body and its user."""
    data, owner = await http.body(), owner_of(http)
    return await service.preparer.run(partial(work, service, data, owner), data, owner)


async def deliver(
    http: HttpRequest, service: Service, make_handler: Callable[[Service, bytes, str], RouteHandler]
) -> Response:
    return await respond(http, service, await prepare(http, service, make_handler))


async def respond(http: HttpRequest, service: Service, handler: RouteHandler) -> Response:
    saves = "no-store" not in http.headers.get("cache-control", "").lower()
    generation = await service.engine.submit(handler.requests, conversation_of(http), saves)
    if handler.requests[0].settings.stream:
        return _Stream(generation, handler)
    with generation:
        outputs = await while_connected(http, _collect(generation, len(handler.requests)))
    return await run_in_threadpool(lambda: json_response(handler.whole(outputs)))


async def while_connected(http: HttpRequest, work: Awaitable[Answer]) -> Answer:
    """Awaits `work`, and cancels it if the client disconnects. Read the request's body first."""
    working = asyncio.ensure_future(work)
    # After the body, the next ASGI message can only be a disconnect.
    disconnect = asyncio.ensure_future(http.receive())
    try:
        done, _ = await asyncio.wait([working, disconnect], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        disconnect.cancel()
    if working not in done:
        raise ClientDisconnect
    return working.result()


def sse_frame(data: Json, *, is_named: bool) -> bytes:
    """One server-sent event, which may be named by its `type`."""
    name = f"event: {data['type']}\n".encode() if is_named else b""
    return name + b"data: " + to_json(data, inf_nan_mode="null") + b"\n\n"


def json_response(content: Json | list[Json]) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")


async def _collect(generation: Generation, count: int) -> list[CompletionOutput]:
    tokens: list[list[TextToken]] = [[] for _ in range(count)]
    prompt_logprobs: dict[int, list[TokenLogprobs]] = {}
    results: dict[int, ResultEvent] = {}
    async for event in generation:
        match event:
            case TextEvent():
                tokens[event.index] += event.tokens
            case PromptLogprobs():
                prompt_logprobs[event.index] = event.logprobs
            case ResultEvent():
                results[event.index] = event
    return [
        CompletionOutput(results[i], tokens[i], prompt_logprobs.get(i, [])) for i in range(count)
    ]


class _Stream(EventSourceResponse):
    def __init__(self, generation: Generation, handler: RouteHandler) -> None:
        self._generation = generation
        self._handler = handler
        self._ended = False
        super().__init__(
            self._events(handler),
            headers={"Cache-Control": "no-cache"},
            media_type=handler.media_type,
            ping=handler.ping_seconds,
            sep="\n",
            send_timeout=MAX_STALL_SECONDS,
        )

    async def _events(self, handler: RouteHandler) -> AsyncIterator[bytes]:
        try:
            for chunk in handler.opening():
                yield handler.frame(chunk)
            async for event in self._generation:
                for chunk in handler.chunks(event):
                    yield handler.frame(chunk)
            if handler.last_event:
                yield handler.last_event
        except Exception as error:
            yield handler.frame(handler.failure(as_api_error(error)))
        self._ended = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_or_explain(message: Message) -> None:
            # Shutdown closes the stream cleanly, so a truncated reply needs an error event.
            if message.get("more_body") is False and not self._ended:
                last = self._handler.failure(ApiError(503, "The server is shutting down."))
                message["body"] = self._handler.frame(last)
            await send(message)

        # A TimeoutError means that the client has stopped reading.
        with self._generation, suppress(TimeoutError):
            await super().__call__(scope, receive, send_or_explain)
