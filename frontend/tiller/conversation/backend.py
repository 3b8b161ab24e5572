"""The chat's HTTP client of the backend."""

import json
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from tiller.conversation.backend_health import BackendHealth
from tiller.conversation.errors import BackendUnavailable, UserError
from tiller.conversation.field_labels import field_error
from tiller.protocol.cache import CacheErasure
from tiller.protocol.chat import AppliedTemplate
from tiller.protocol.errors import ErrorDetail, ErrorReason, ErrorResponse
from tiller.protocol.events import CHAT_EVENT, ChatEvent
from tiller.protocol.props import Props
from tiller.protocol.wishes import Wish, WishReading

# Every page waits for /props, which a backend answers at once whatever else it is doing.
MAX_PROPS_SECONDS = 3
DOWN = "The model server is not answering."
NOT_TILLER = "What answers at the backend's address is not Tiller."

_COUNT_CACHE_SIZE = 4096
_PROPS_CACHE_SIZE = 256
_LOADING = "The model is loading."
_PROXY_ERRORS = {413: "too large", 429: "one too many for now"}


class NotLoaded(BackendUnavailable):
    """The backend answers, but the requested model is loading, unloaded or unknown."""


class TooLong(UserError):
    """The prompt exceeds the context, or the request exceeds a limit on its size."""


class Tokenized(BaseModel):
    tokens: list[int]


class Detokenized(BaseModel):
    content: str


@dataclass(frozen=True)
class Caller:
    """Who a request is for. A load balancer routes by conversation; caches are per person."""

    person: str
    conversation: str
    model: str = ""
    is_unsent: bool = False
    """Whether the request holds text that was never sent, which must not be cached on disk."""

    @property
    def params(self) -> dict[str, str]:
        return {"model": self.model} if self.model else {}

    @property
    def headers(self) -> dict[str, str]:
        return {
            "X-Tiller-Person": quote(self.person, safe=""),
            "X-Tiller-Conversation": quote(self.conversation, safe=""),
        } | ({"Cache-Control": "no-store"} if self.is_unsent else {})


Events = AsyncGenerator[dict[str, Any], None]
Schema = TypeVar("Schema", bound=BaseModel)


class BackendClient:
    """Its methods raise BackendUnavailable, or a UserError that names the page's controls."""

    def __init__(
        self, url: str, key: str | None, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        self._client = httpx.AsyncClient(
            transport=transport,
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            # The backend queues work itself, and a proxy meant for downloads must not see chats.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
            trust_env=False,
            # Loading the root certificates slows the start, and plain HTTP needs none.
            verify=httpx.URL(url).scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            # A queued request is silent for as long as it waits, so BackendHealth decides.
            timeout=None,
        )
        self._health = BackendHealth(self._client)
        self._counts: dict[tuple[str, int], int] = {}
        # The last /props of each model name, so that pages keep their controls while it is away.
        self.known: dict[str, Props] = {}
        self.is_router = False
        # Why the backend is unavailable, if the latest request found it so.
        self.trouble = ""

    async def props(self, model: str = "", *, load: bool = False) -> Props:
        """With `load`, waits for a router to load the model, instead of raising NotLoaded."""
        params = {"model": model, "autoload": str(load).lower()}
        async with self._waiting():
            timeout = None if load else MAX_PROPS_SECONDS
            response = await self._client.get("props", params=params, timeout=timeout)
            with suppress(ValueError, KeyError, TypeError):
                if (fields := response.json())["role"] == "router" and "controls" not in fields:
                    raise NotLoaded("This model server has no model for chats.")
            props = self._read(response, Props)
        self.is_router = props.role == "router"
        return self.cache_props(model, props)

    def cache_props(self, model: str, props: Props) -> Props:
        if model not in self.known and len(self.known) == _PROPS_CACHE_SIZE:
            del self.known[next(iter(self.known))]
        self.known[model] = props
        return props

    async def ask(self, method: str, path: str, schema: type[Schema], **options: Any) -> Schema:
        async with self._waiting():
            return self._read(await self._client.request(method, path, **options), schema)

    async def apply_template(self, body: dict[str, Any], caller: Caller) -> AppliedTemplate:
        return await self._post("apply-template", body, caller, AppliedTemplate)

    async def read_wishes(self, body: dict[str, Any], caller: Caller) -> list[Wish]:
        return (await self._post("wishes", body, caller, WishReading)).wishes

    async def count_tokens(self, text: str, model: str, caller: Caller) -> int:
        """The count is cached, since each prompt of a chat asks again about the same files."""
        key = model, hash(text)
        if key not in self._counts:
            count = len(await self.tokenize(text, caller))
            if len(self._counts) > _COUNT_CACHE_SIZE:
                self._counts.clear()
            self._counts[key] = count
        return self._counts[key]

    async def tokenize(self, text: str, caller: Caller) -> list[int]:
        body = {"content": text, "parse_special": False}
        return (await self._post("tokenize", body, caller, Tokenized)).tokens

    async def detokenize(self, tokens: list[int], caller: Caller) -> str:
        return (await self._post("detokenize", {"tokens": tokens}, caller, Detokenized)).content

    def complete(self, body: dict[str, Any], caller: Caller) -> Events:
        """The events of a raw completion. Closing the generator cancels the work."""
        body = body | {"stream": True, "context_shift": False, "read_wishes": False}
        return self._stream("completion", body, caller, lambda event: event.get("stop"))

    async def chat(self, body: dict[str, Any], caller: Caller) -> AsyncGenerator[ChatEvent, None]:
        """The events of a conversation's next reply. Closing the generator cancels the work."""
        stream = self._stream("chat", body, caller, lambda event: event.get("type") == "end")
        async with aclosing(stream) as events:
            async for event in events:
                yield CHAT_EVENT.validate_python(event)

    async def _stream(
        self,
        path: str,
        body: dict[str, Any],
        caller: Caller,
        is_last: Callable[[dict[str, Any]], Any],
    ) -> Events:
        body = body | {"return_progress": True}
        request = self._client.build_request(
            "POST", path, json=body, headers=caller.headers, params=caller.params
        )
        async with aclosing(self._events(request)) as events:
            event: dict[str, Any] = {}
            while not is_last(event):
                async with self._waiting():
                    event = await anext(events)
                yield event

    async def erase_cache(self, person: str, erasure: CacheErasure) -> bool:
        """Returns whether the backend has done it. A deletion does not fail for want of that."""
        try:
            response = await self._client.post(
                "cache/erase",
                json=erasure.model_dump(),
                headers=Caller(person, "").headers,
                timeout=MAX_PROPS_SECONDS,
            )
        except httpx.RequestError:
            return False
        return response.is_success

    async def close(self) -> None:
        await self._health.close()
        await self._client.aclose()

    async def _post(
        self, path: str, body: dict[str, Any], caller: Caller, schema: type[Schema]
    ) -> Schema:
        return await self.ask(
            "POST", path, schema, json=body, headers=caller.headers, params=caller.params
        )

    async def _events(self, request: httpx.Request) -> AsyncGenerator[dict[str, Any], None]:
        """A stream's events. The reader stops at the last, so reaching the end raises."""
        async with aclosing(await self._client.send(request, stream=True)) as response:
            if not response.is_success:
                await response.aread()
                raise self._response_error(response)
            # Not aiter_lines, which also breaks at U+2028 and others that JSON leaves unescaped.
            rest = b""
            async for chunk in response.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data:"):
                        event = json.loads(line.removeprefix(b"data:"))
                        if "error" in event:
                            raise self._error(ErrorResponse.model_validate(event).error)
                        yield event
        raise BackendUnavailable(DOWN)

    @asynccontextmanager
    async def _waiting(self) -> AsyncIterator[None]:
        """Wraps every wait for the backend: detects an outage, and records it in `trouble`."""
        try:
            async with self._health.timeout_if_unresponsive():
                yield
        except (httpx.RequestError, TimeoutError) as error:
            self.trouble = f"{DOWN} {_cause(error)}".strip()
            raise BackendUnavailable(self.trouble) from error
        except NotLoaded:
            # NotLoaded concerns one model, and `trouble` is shown in everybody's chats.
            self.trouble = "" if self.is_router else _LOADING
            raise
        except BackendUnavailable as away:
            self.trouble = str(away)
            raise
        self.trouble = ""

    def _read(self, response: httpx.Response, schema: type[Schema]) -> Schema:
        if not response.is_success:
            raise self._response_error(response)
        try:
            return schema.model_validate_json(response.content)
        except ValidationError:
            raise BackendUnavailable(NOT_TILLER) from None

    def _response_error(self, response: httpx.Response) -> UserError:
        try:
            error = ErrorResponse.model_validate_json(response.content).error
        except ValidationError:
            return _proxy_failure(response.status_code)
        if response.status_code not in (401, 429):
            return self._error(error)
        sent_key = "authorization" in response.request.headers
        fault = "does not take this chat's key" if sent_key else "wants a key that this chat lacks"
        return BackendUnavailable(f"The model server {fault}: see --backend-key.")

    def _error(self, error: ErrorDetail) -> UserError:
        match error:
            case ErrorDetail(reason=ErrorReason.MODEL_LOADING):
                return NotLoaded(_LOADING)
            case ErrorDetail(reason=ErrorReason.MODEL_NOT_LOADED | ErrorReason.MODEL_NOT_FOUND):
                return NotLoaded("The model is not loaded, or has been deleted.")
            case ErrorDetail(reason=ErrorReason.TOO_LONG):
                return TooLong(error.message)
            case ErrorDetail(code=404):
                return BackendUnavailable(NOT_TILLER)
            case ErrorDetail(param=str(param)):
                controls = (each for props in self.known.values() for each in props.controls)
                return field_error(param, error.message, {c.name: c.label for c in controls})
        return UserError(
            error.message, 403 if error.code == 403 else 400 if error.code < 500 else 502
        )


def _cause(error: BaseException | None) -> str:
    """A sentence on why a connection failed, if the exception's chain tells."""
    match error:
        case None:
            return ""
        case TimeoutError() | httpx.TimeoutException():
            return "It is frozen or overloaded, or the network is down."
        case socket.gaierror():
            return "Its host name is not known: see --backend."
        case ssl.SSLError():
            return f"The secure connection to it failed: {error.reason}."
    return _cause(error.__cause__ or error.__context__)


def _proxy_failure(status: int) -> UserError:
    if fault := _PROXY_ERRORS.get(status):
        return UserError(f"A proxy before the model server refused the request as {fault}.")
    if status >= 500:
        return BackendUnavailable(f"{DOWN} Its address gives status {status}.")
    fault = "redirects elsewhere" if status < 400 else "refuses the chat"
    return BackendUnavailable(
        f"The model server's address {fault}, with status {status}: see --backend."
    )
