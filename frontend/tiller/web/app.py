"""The chat's FastAPI app: its services, middleware and error pages."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect

from tiller.characters.macros import MacroLimitError
from tiller.conversation.backend import BackendClient
from tiller.conversation.changes import ChangeNotifier
from tiller.conversation.errors import BackendUnavailable, SignInNeeded, UserError
from tiller.conversation.replies import ReplyManager
from tiller.formats.errors import FormatError
from tiller.formats.phrase_lists import PhraseError
from tiller.guards import KeyRing
from tiller.guards.text import NotText
from tiller.store.attachments import erase_unsent
from tiller.store.chats import adopt_unowned, erase_deleted, mark_interrupted
from tiller.store.database import Database, NotFound, StorageError
from tiller.store.document_edits import BadEdit
from tiller.store.documents import StaleRevision, convert_single_notebooks, erase_deleted_documents
from tiller.store.projects import ProjectFull
from tiller.store.removal import CannotKeepDescendants
from tiller.store.search_terms import SearchTooLong
from tiller.store.staging import discard_unfinished
from tiller.tools.config import ServerConfig
from tiller.tools.servers import ToolServers
from tiller.web.access import AccessMiddleware
from tiller.web.housekeeping import run_housekeeping
from tiller.web.idempotency import IdempotencyMiddleware
from tiller.web.rendering import PageRenderer, asset_folder, partial
from tiller.web.request_context import AppState, app_state, respond
from tiller.web.routes import ROUTERS
from tiller.web.routes.sign_in import ask_to_sign_in
from tiller.web.sessions import Sessions
from tiller.web.thread import ThreadRenderer

# Errors of other packages whose messages are written for the user.
_STATUSES = {
    NotFound: 404,
    CannotKeepDescendants: 409,
    StaleRevision: 409,
    StorageError: 503,
} | dict.fromkeys(
    (BadEdit, FormatError, MacroLimitError, NotText, PhraseError, ProjectFull, SearchTooLong), 400
)


def create_app(
    *,
    backend_url: str,
    data_dir: Path,
    backend_key: str | None = None,
    keys: KeyRing | None = None,
    prefix: str = "",
    model_admins: Collection[str] = (),
    mcp_servers: Mapping[str, ServerConfig] | None = None,
) -> FastAPI:
    """The chat, at `/`, `/static/` and `/ui/`. Raises StorageError if its database is unusable.

    `prefix` is the sub-path that browsers see. The end of the app's lifespan saves the replies
    that are running.
    """
    keys = keys or KeyRing()
    prefix = prefix.rstrip("/")
    database = _open_database(data_dir, keys)
    backend, changes = BackendClient(backend_url, backend_key), ChangeNotifier()
    replies, tools = ReplyManager(backend, changes), ToolServers(mcp_servers)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        housekeeping = asyncio.create_task(run_housekeeping(database, backend))
        tools.start()
        try:
            yield
        finally:
            housekeeping.cancel()
            await replies.close()
            await tools.close()
            await app.state.site.semantic_search.close()
            await backend.close()
            database.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    sessions = Sessions(keys, data_dir)
    app.state.site = AppState(
        database,
        backend,
        changes,
        replies,
        ThreadRenderer(replies),
        PageRenderer(prefix),
        sessions,
        model_admins,
        tools=tools,
    )
    # `include_router` would build each route a second time.
    app.router.routes += [route for router in ROUTERS for route in router.routes]
    app.mount("/static", StaticFiles(directory=asset_folder("static")))
    for kind in (*_STATUSES, UserError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _error_response)
    app.add_exception_handler(SignInNeeded, ask_to_sign_in)
    # The client disconnected while its form was being read, so nobody reads the response.
    app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))
    app.add_middleware(IdempotencyMiddleware)
    app.add_middleware(GZipMiddleware, compresslevel=6)
    app.add_middleware(AccessMiddleware, prefix=prefix)
    return app


def _open_database(data_dir: Path, keys: KeyRing) -> Database:
    database = Database(data_dir / "chats.db")
    mark_interrupted(database)
    convert_single_notebooks(database)
    if keys and "" not in keys.names:
        adopt_unowned(database, keys.names[0])
    # On a full disk the chats can still be read, and exported.
    with suppress(StorageError):
        erase_deleted(database)
        erase_deleted_documents(database)
        erase_unsent(database)
        discard_unfinished(database)
    return database


def _error_response(request: Request, error: Exception) -> Response:
    """Render an exception as a notice for an htmx request, or else as an error page."""
    match error:
        case UserError():
            status, message = error.status, str(error)
        case HTTPException():
            status, message = error.status_code, error.detail
        case RequestValidationError():
            status, message = 400, f"The address has no valid {error.errors()[0]['loc'][-1]}."
        case _:
            status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
            message = str(error)
    renderer = app_state(request).renderer
    if "hx-request" not in request.headers:
        return HTMLResponse(renderer.page("error.html", message=message), status)
    if isinstance(error, BackendUnavailable):
        banner = renderer.macros("parts.html").backend_away(message)
        return respond(partial("#backend", banner), status=status)
    response = respond(renderer.notice(message), status=status)
    if isinstance(error, UserError) and error.field:
        response.headers["X-Tiller-Field"] = quote(error.field)
    return response
