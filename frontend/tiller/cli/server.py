"""The uvicorn server, which exits within a deadline after SIGINT or SIGTERM."""

import asyncio
import os
import signal
import threading
from pathlib import Path
from types import FrameType

import click
import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiller.cli.network import ListenOptions
from tiller.guards import HostGuard
from tiller.guards.ollama_paths import OllamaPaths
from tiller.protocol.devices import DeviceUse, describe_devices

MAX_SHUTDOWN_SECONDS = 4.0
# Longer than clients and proxies keep an idle connection, so that they are the ones to close it.
_KEEP_ALIVE = 75
_SHUTTING_DOWN = {
    "code": 503,
    "message": "The server is shutting down.",
    "type": "unavailable_error",
}


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, listen: ListenOptions) -> None:
        guarded = HostGuard(_with_shutdown_error(app), listen.allowed_hosts)
        super().__init__(
            uvicorn.Config(
                OllamaPaths(guarded, listen.prefix),
                log_config=None,
                # An address can hold a search of the chats, and logs carry no user text.
                access_log=False,
                server_header=False,
                ws="none",
                timeout_keep_alive=_KEEP_ALIVE,
                timeout_graceful_shutdown=1,
            )
        )
        self._listen = listen
        self._socket = listen.listen()

    def announce(self, what: str) -> None:
        click.echo(f"{what} is ready at {self._listen.origin}{self._listen.prefix}/")

    def announce_model(self, name: str, model: Path, devices: list[DeviceUse]) -> None:
        """`devices` is empty for a model that is not loaded."""
        where = f" on {describe_devices(devices)}" if devices else ""
        self.announce(f"{name}, with {model.name}{where},")

    def run_until_stopped(self) -> None:
        # uvicorn raises the signal again once it has stopped, which must not end the clean-up.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        self.run([self._socket])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        # An impatient second Ctrl-C would otherwise skip the saving of running replies.
        self.force_exit = False
        # Replies are saved well before this. What may still run is native code that cannot be
        # interrupted, such as a long prompt, and it holds nothing but caches.
        deadline = threading.Timer(MAX_SHUTDOWN_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()


def _with_shutdown_error(app: ASGIApp) -> ASGIApp:
    """uvicorn cancels what still runs at shutdown, and would answer 500 and log a traceback."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        answered = False

        async def tracking_send(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        try:
            await app(scope, receive, tracking_send)
        except asyncio.CancelledError:
            if not answered:
                await JSONResponse({"error": _SHUTTING_DOWN}, 503)(scope, receive, send)

    return wrapped
