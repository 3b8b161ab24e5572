"""Forwards a request to its model's child process, and streams the response back."""

import asyncio
from contextlib import aclosing, suppress
from urllib.parse import quote

import httpx
from pydantic_core import to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tiller.api.access import owner_of
from tiller.api.errors import ApiError
from tiller.api.llama_cpp.lora_adapters import ADMINS_ONLY
from tiller.api.ollama.envelope import EXPIRES_HEADER, RECEIVED_HEADER
from tiller.api.ollama.replies import NDJSON
from tiller.api.request_limits import check_brackets
from tiller.guards import JsonError, parse_json
from tiller.guards.limits import KIB, MAX_STALL_SECONDS
from tiller.guards.network import without_prefix
from tiller.protocol.errors import ErrorReason
from tiller.router.catalog import CatalogEntry
from tiller.router.children import Child
from tiller.router.rights import ModelRights
from tiller.router.state import RouterState

# Hop-by-hop headers, and headers that the router has checked already or sets itself.
_UNFORWARDED_HEADERS = {
    *("connection", "keep-alive", "transfer-encoding", "upgrade", "te", "expect", "date"),
    *("host", "content-length", "origin", "cookie", "authorization", "x-api-key"),
    *(RECEIVED_HEADER, EXPIRES_HEADER),
}
_INLINE_PARSE_BYTES = 64 * KIB


class Proxy:
    def __init__(self, models: RouterState) -> None:
        self._models = models

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        body = await request.body()
        entry = await self._models.for_request(await self._name(request, body))
        if request.method == "GET" and (saved := self._models.sleep.answer(entry, _path(request))):
            return await saved(scope, receive, send)
        if _sets_adapters(request) and not ModelRights(request, self._models.options).may_manage:
            raise ApiError(403, ADMINS_ONLY)
        check_autoload(self._models, entry, request)
        await self.relay(request, body, entry, send, {})

    async def relay(
        self, request: Request, body: bytes, entry: CatalogEntry, send: Send, own: dict[str, str]
    ) -> None:
        """Has the model of `entry` answer. `own` are the router's headers for the child."""
        headers = {k: v for k, v in request.headers.items() if k not in _UNFORWARDED_HEADERS}
        # The child has one key for all users, so this header keeps their KV caches apart.
        headers |= own | {"x-tiller-person": owner_of(request)}
        answer = _ResponseWriter(send)
        forwarding = asyncio.create_task(self._forward(request, headers, body, entry, answer))
        # The body has been read, so the next message can only be a disconnect.
        disconnect = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([forwarding, disconnect], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            if not answer.streaming:
                raise
            forwarding.cancel()
            return await answer.end(ApiError(503, "The server is shutting down."))
        finally:
            forwarding.cancel()
            disconnect.cancel()
        if forwarding.done():
            forwarding.result()
        elif not answer.streaming:
            raise ClientDisconnect

    async def _name(self, request: Request, body: bytes) -> str:
        if (name := request.query_params.get("model", "")) or not body:
            return name
        try:
            if len(body) < _INLINE_PARSE_BYTES:
                return _model_in(body)
            return await asyncio.to_thread(_model_in, body)
        except JsonError:
            # The child knows whether this route takes JSON.
            if self._models.options.default:
                return ""
            raise

    async def _forward(
        self,
        request: Request,
        headers: dict[str, str],
        body: bytes,
        entry: CatalogEntry,
        answer: "_ResponseWriter",
    ) -> None:
        target = f"{quote(_path(request))}?{quote(request.scope['query_string'], '=&%+')}"
        for last_try in (False, True):
            async with self._models.lease(entry, brief=request.method == "GET") as child:
                upstream = child.request(entry.steered, request.method, target, headers, body)
                try:
                    response = await self._models.client.send(upstream, stream=True)
                    async with aclosing(response):
                        if response.is_success and _sets_adapters(request):
                            child.adapter_scales = body
                            self._models.adapter_scales[child.launch_spec] = body
                        if response.status_code == 503:
                            await self._retire_if_dead(child, entry)
                        # The timeout is a client that has stopped reading.
                        with suppress(TimeoutError):
                            await answer.copy(response)
                    return
                except httpx.TransportError as error:
                    failure = await child.explain()
                    if answer.streaming:
                        return await answer.end(failure)
                    # A request that never reached the dead child is safe to give to the next.
                    if last_try or not isinstance(error, httpx.ConnectError):
                        raise failure from None

    async def _retire_if_dead(self, child: Child, entry: CatalogEntry) -> None:
        """A process whose engine has stopped lives on, and would refuse everything for ever."""
        if not (await self._models.ask(child, entry, "/health")).is_success:
            self._models.pool.unload(child)


def _path(request: Request) -> str:
    """The path that the child gets. httpx would resolve `..` only after the router's checks."""
    path = without_prefix(request.scope["path"], request.scope.get("root_path", ""))
    return httpx.URL(scheme="http", host="child", path=quote(f"/{path.lstrip('/')}")).path


def _sets_adapters(request: Request) -> bool:
    return request.method == "POST" and _path(request) == "/lora-adapters"


def check_autoload(models: RouterState, entry: CatalogEntry, request: Request) -> None:
    asked = request.query_params.get("autoload")
    if models.options.autoload if asked is None else asked in ("true", "1"):
        return
    if models.options.sole or models.sleep.is_asleep(entry):
        return
    child = models.pool.running(entry.launch_spec)
    if child is None:
        raise ApiError(
            400,
            "model is not loaded",
            type="model_not_loaded_error",
            reason=ErrorReason.MODEL_NOT_LOADED,
        )
    if not child.url:
        raise ApiError(503, "Loading model", reason=ErrorReason.MODEL_LOADING)


def _model_in(body: bytes) -> str:
    check_brackets(body)
    fields = parse_json(body)
    name = fields.get("model") if isinstance(fields, dict) else None
    return name if isinstance(name, str) else ""


class _ResponseWriter:
    """Forwards event streams at once. Buffers other responses, so that a crash gives an error."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.streaming = False
        self._names_events = False
        self._is_ndjson = False

    async def copy(self, response: httpx.Response) -> None:
        headers = {k: v for k, v in response.headers.items() if k not in _UNFORWARDED_HEADERS}
        status = response.status_code
        media_type = headers.get("content-type", "")
        self._is_ndjson = media_type.startswith(NDJSON)
        if not (self._is_ndjson or media_type.startswith("text/event-stream")):
            whole = Response(await response.aread(), status, headers)
            await self._start(status, whole.raw_headers)
            return await self._write(whole.body, more=False)
        await self._start(status, [(k.encode(), v.encode()) for k, v in headers.items()])
        self.streaming = True
        rest, separator = b"", b"\n" if self._is_ndjson else b"\n\n"
        async for chunk in response.aiter_raw():
            # Only whole events, so that an error can always follow.
            events, gap, rest = (rest + chunk).rpartition(separator)
            if gap:
                self._names_events |= events.startswith(b"event:")
                await self._write(events + gap)
        await self._write(rest, more=False)

    async def end(self, error: ApiError) -> None:
        """End a stream with an error event in its API's format, so no client thinks it complete."""
        if self._is_ndjson:
            return await self._write(to_json({"error": str(error)}) + b"\n", more=False)
        if self._names_events:
            event = b"event: error\ndata: " + to_json({"type": "error"} | error.body)
        else:
            event = b"data: " + to_json(error.body)
        await self._write(event + b"\n\n", more=False)

    async def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _write(self, data: bytes | memoryview, *, more: bool = True) -> None:
        async with asyncio.timeout(MAX_STALL_SECONDS):
            await self._send({"type": "http.response.body", "body": data, "more_body": more})
