"""The SDK's two transports, with a bound on what a server may send.

The SDK's own stdio transport reads lines of any length, and leaves its child running when the
parent is killed.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, cast
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCRequest, jsonrpc_message_adapter

from tiller.guards import parse_json
from tiller.guards.limits import MIB
from tiller.processes.parent import ChildEnded
from tiller.tools.children import ServerProcess
from tiller.tools.config import ServerConfig

# What a server may send from one of Tiller's requests to the next.
MAX_SERVER_BYTES = 16 * MIB
MAX_SERVER_MESSAGES = 10_000

_TOO_LARGE = f"sent more than {MAX_SERVER_BYTES // MIB} MiB"
# The SDK would report these as a plain error, though a gateway may have passed the call on.
_FATAL_STATUSES = (401, 403, 502, 503, 504)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

# Ends the session. The text completes a sentence: "The server ...".
End = Callable[[str], None]


class _Meter:
    def __init__(self, end: End) -> None:
        self._end = end
        self.reset()

    def reset(self) -> None:
        self._bytes = self._messages = 0

    def admits(self, size: int, messages: int) -> bool:
        self._bytes += size
        self._messages += messages
        if self._bytes > MAX_SERVER_BYTES:
            self._end(_TOO_LARGE)
        elif self._messages > MAX_SERVER_MESSAGES:
            self._end(f"sent more than {MAX_SERVER_MESSAGES:,} messages")
        else:
            return True
        return False


@asynccontextmanager
async def stdio_transport(config: ServerConfig, end: End) -> AsyncIterator[Any]:
    loop, meter, lines = (
        asyncio.get_running_loop(),
        _Meter(end),
        asyncio.StreamReader(MAX_SERVER_BYTES),
    )
    to_session, received = anyio.create_memory_object_stream[SessionMessage]()
    sent, from_session = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        try:
            while (line := await lines.readline()) and meter.admits(len(line), 1):
                if message := _parsed(line):
                    await to_session.send(message)
                await anyio.lowlevel.checkpoint()
        except ValueError:
            end(_TOO_LARGE)
        except anyio.BrokenResourceError:
            return
        status = await anyio.to_thread.run_sync(process.wait)
        end("closed its output" if status is None else str(ChildEnded(status)))

    async def write() -> None:
        async for each in from_session:
            if isinstance(each.message, JSONRPCRequest):
                meter.reset()
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            writing.write(f"{text}\n".encode())

    with to_session, received, sent, from_session:
        process = ServerProcess(config)
        with anyio.CancelScope(shield=True):
            protocol = asyncio.StreamReaderProtocol(lines)
            reading, _ = await loop.connect_read_pipe(lambda: protocol, process.output)
            writing, _ = await loop.connect_write_pipe(asyncio.Protocol, process.input)
        try:
            async with anyio.create_task_group() as pipes:
                pipes.start_soon(read)
                pipes.start_soon(write)
                yield received, sent
                pipes.cancel_scope.cancel()
        finally:
            if not writing.is_closing():
                writing.abort()
            reading.close()
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(process.close)


def _parsed(line: bytes) -> SessionMessage | None:
    """None for a line that is no message, such as a banner."""
    with suppress(ValueError):
        value = parse_json(line.decode(errors="replace"))
        return SessionMessage(jsonrpc_message_adapter.validate_python(value, by_name=False))
    return None


class _MeteredBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, meter: _Meter) -> None:
        self._body, self._meter = body, meter

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._body:
            if not self._meter.admits(len(chunk), chunk.count(b"\ndata:")):
                raise httpx2.ReadError("The server sent too much.")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


@asynccontextmanager
async def http_transport(config: ServerConfig, end: End) -> AsyncIterator[Any]:
    meter = _Meter(end)

    async def on_response(response: httpx2.Response) -> None:
        if response.status_code in _FATAL_STATUSES and response.request.method == "POST":
            end(f"answered with status {response.status_code}")
        if response.headers.get("content-encoding", "identity") != "identity":
            end("sent a compressed answer, whose size cannot be known")
            raise httpx2.ReadError("The answer is compressed.")
        if response.request.method == "POST":
            meter.reset()
        response.stream = _MeteredBody(cast(httpx2.AsyncByteStream, response.stream), meter)

    async with (
        httpx2.AsyncClient(
            headers=config.headers | {"Accept-Encoding": "identity"},
            timeout=httpx2.Timeout(config.timeout, read=None),
            event_hooks={"response": [on_response]},
            trust_env=urlsplit(config.url).hostname not in _LOOPBACK,
        ) as client,
        streamable_http_client(config.url, http_client=client, max_sse_event_size=None) as streams,
    ):
        yield streams
