"""What Ollama's clients need of the whole server: a base address, and errors as plain text.

It wraps the other guards, so that their refusals reach these clients too.
"""

import json

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiller.guards.network import without_prefix

# A second base address for Ollama's routes. Clients probe its root, since `/` is the chat's.
OLLAMA_BASE = "/ollama"


class OllamaPaths:
    """Serves /api/ below `OLLAMA_BASE` too, and turns its errors into `{"error": MESSAGE}`."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = without_prefix(scope.get("path", ""), self._prefix).removeprefix(OLLAMA_BASE)
        if scope["type"] != "http" or not path.startswith("/api/"):
            return await self._app(scope, receive, send)
        failed: Message | None = None

        async def send_plain_error(message: Message) -> None:
            nonlocal failed
            if message["type"] == "http.response.start" and _is_json_error(message):
                failed = message
                return
            if failed:
                message["body"] = _plain_error(message["body"])
                MutableHeaders(scope=failed)["content-length"] = str(len(message["body"]))
                await send(failed)
            await send(message)

        await self._app({**scope, "path": self._prefix + path}, receive, send_plain_error)


def _is_json_error(start: Message) -> bool:
    is_json = MutableHeaders(scope=start).get("content-type") == "application/json"
    return is_json and start["status"] >= 400


def _plain_error(body: bytes) -> bytes:
    """A router's child has made its errors plain already."""
    match json.loads(body):
        case {"error": {"message": message}}:
            return json.dumps({"error": message}).encode()
    return body
