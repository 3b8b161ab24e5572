"""Who may use the chat, and from where."""

import os
import secrets
from pathlib import Path

from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiller.chats import StorageError
from tiller.guards import KeyRing, is_same_origin, limit_body
from tiller.guards.limits import MAX_BODY_BYTES, MAX_IMPORT_BYTES

SESSION_COOKIE = "tiller_session"
SESSION_SECONDS = 30 * 24 * 3600
IMPORT_PATH = "/ui/import"

_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"


class Sessions:
    """Signed cookies that say who signed in. Changing a person's keys ends theirs."""

    def __init__(self, keys: KeyRing, data_dir: Path) -> None:
        self.keys = keys
        self._secret = _secret(data_dir / "session.secret") if keys else ""

    def cookie_for(self, person: str) -> str:
        return self._signer(person).dumps(person)

    def person(self, cookie: str | None) -> str | None:
        """Who is asking, or None if they must sign in. Without keys, everyone is ""."""
        if not self.keys:
            return ""
        for person in self.keys.names:
            try:
                if self._signer(person).loads(cookie or "", max_age=SESSION_SECONDS) == person:
                    return person
            except BadData:
                continue
        return None

    def _signer(self, person: str) -> URLSafeTimedSerializer:
        return URLSafeTimedSerializer(self._secret, salt=self.keys.fingerprint(person))


def _secret(path: Path) -> str:
    try:
        if not path.exists() or not path.stat().st_size:
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                file.write(secrets.token_hex(32))
        return path.read_text()
    except OSError as error:
        raise StorageError(f"Cannot use {path}: {error.strerror}.") from None


class Gate:
    """Middleware for every request: the sub-path, the origin of writes, limits and headers."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        path = self._without_prefix(scope["path"])
        scope = {**scope, "path": path, "root_path": ""}

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _POLICY
                headers["X-Content-Type-Options"] = "nosniff"
                headers["Referrer-Policy"] = "same-origin"
                lasting = path.startswith("/static/") and message["status"] in (200, 304)
                keep = "max-age=31536000, immutable" if lasting else "no-store"
                headers.setdefault("Cache-Control", keep)
            await send(message)

        app = self._app
        if scope["method"] not in ("GET", "HEAD") and not is_same_origin(Headers(scope=scope)):
            app = PlainTextResponse("The chat takes changes only from its own pages.", 403)
        limit = MAX_IMPORT_BYTES if path == IMPORT_PATH else MAX_BODY_BYTES
        await app(scope, limit_body(scope, receive, limit), send_with_headers)

    def _without_prefix(self, path: str) -> str:
        """A proxy may or may not have removed the prefix."""
        if f"{path}/".startswith(f"{self._prefix}/"):
            return path.removeprefix(self._prefix) or "/"
        return path
