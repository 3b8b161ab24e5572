"""CORS, origin and API key checks. The middleware also turns exceptions into responses."""

from collections.abc import Collection
from urllib.parse import quote, unquote

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from tiller.api.errors import ApiError, as_api_error
from tiller.api.steered import SCOPE_KEY
from tiller.guards import KeyRing, is_same_origin, limit_body, origin_allowed
from tiller.guards.bodies import limit_conversation

PUBLIC_PATHS = ("/health", "/v1/health")
# Suffixes of the paths that take a conversation. They allow larger bodies, for images.
_CONVERSATION_PATHS = (
    *("/chat", "/chat/completions", "/responses", "/messages", "/api/generate"),
    *("/apply-template", "/input_tokens", "/count_tokens"),
)


class Cors(CORSMiddleware):
    def __init__(self, app: ASGIApp, origins: Collection[str]) -> None:
        super().__init__(
            app,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_credentials=True,
            allow_private_network=True,
        )
        self._origins = origins

    def is_allowed_origin(self, origin: str) -> bool:
        return origin_allowed(origin, self._origins)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, keys: KeyRing, origins: Collection[str]) -> None:
        self._app = app
        self._keys = keys
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        try:
            self._check_origin(request)
            request.state.key_name = await self._key_name(request)
            is_conversation = scope["path"].endswith(_CONVERSATION_PATHS)
            limited = limit_conversation if is_conversation else limit_body
            await self._app(scope, limited(scope, receive), send)
        except ClientDisconnect:
            # The client is gone, but uvicorn's log needs a status. 499 is nginx's for this.
            await ApiError(499, "The client left.").response()(scope, receive, send)
        except Exception as error:
            await as_api_error(error).response()(scope, receive, send)

    def _check_origin(self, request: Request) -> None:
        """Rejects a foreign origin. CORS alone hides the response, but still runs the POST."""
        origin = request.headers.get("origin")
        if origin and not (
            origin_allowed(origin, self._origins) or is_same_origin(request.headers)
        ):
            raise ApiError(403, f"The origin {origin} is not allowed; see --cors-origins.")

    async def _key_name(self, request: Request) -> str:
        path = request.scope["path"]
        root = request.scope.get("root_path", "")
        if not self._keys or path in PUBLIC_PATHS or path.removeprefix(root) in PUBLIC_PATHS:
            return ""
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        key = bearer.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")
        name = await self._keys.verify(key, request.client.host if request.client else "")
        if name is None:
            raise ApiError(401, "Invalid API Key")
        return name


def owner_of(request: Request) -> str:
    """The user whose KV cache a request may reuse: its API key, narrowed by X-Tiller-Person."""
    person = request.headers.get("x-tiller-person", "")
    if SCOPE_KEY in request.scope:
        return person  # The router has put the whole owner there.
    return f"{quote(request.state.key_name, safe='')}/{person}"


def conversation_of(request: Request) -> str:
    return unquote(request.headers.get("x-tiller-conversation", ""))
