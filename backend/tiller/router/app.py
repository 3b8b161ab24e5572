"""The router as an ASGI application."""

import asyncio
import logging

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from tiller.api.access import AuthMiddleware, Cors
from tiller.api.errors import ApiError, respond_with_error
from tiller.api.ollama import models as ollama_models
from tiller.protocol.devices import DeviceUse
from tiller.protocol.errors import ErrorReason
from tiller.router import cache_routes, hub_routes, ollama, routes
from tiller.router.catalog import CatalogEntry
from tiller.router.options import RouterOptions
from tiller.router.proxy import Proxy
from tiller.router.state import RouterState

logger = logging.getLogger(__name__)


class Router:
    """Answers 503 until `start` has returned. The caller checks the Host."""

    def __init__(self, options: RouterOptions) -> None:
        self._models = RouterState(options)
        self._started = False
        self._recovering: asyncio.Task[None] | None = None
        self._app = app = FastAPI(
            openapi_url=None,
            redirect_slashes=False,
            exception_handlers={HTTPException: respond_with_error},
        )
        app.state.models = self._models
        app.include_router(routes.status_router)
        app.include_router(cache_routes.router)
        app.state.model_directory = ollama.CatalogDirectory(self._models)
        app.include_router(ollama_models.router)
        app.router.routes += ollama.proxied_routes(self._models)
        if not options.sole:
            app.include_router(routes.router)
            app.include_router(hub_routes.router)
        # Every other route is forwarded to a model's child process.
        app.router.default = Proxy(self._models)
        app.add_middleware(self._once_started)
        app.add_middleware(AuthMiddleware, keys=options.keys, origins=options.cors_origins)
        app.add_middleware(Cors, origins=options.cors_origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def start(self) -> None:
        """Load the default and load-on-startup models. Only a sole model's failure raises."""
        catalog, options = await self._models.catalog(), self._models.options
        first = [entry for entry in catalog if entry.load_on_startup or entry is catalog.default]
        for entry in first[: options.max_loaded or None]:
            try:
                await self._load(entry)
            except ApiError as error:
                if options.sole:
                    raise
                logger.error("%s is not loaded. %s", entry.name, error)
        self._recovering = asyncio.create_task(
            self._models.recovery.run(self._models.catalog, self._load)
        )
        self._started = True

    async def default_devices(self) -> list[DeviceUse]:
        """Where the default model runs, if it is loaded."""
        default = (await self._models.catalog()).default
        child = self._models.pool.running(default.launch_spec if default else None)
        return child.devices if child else []

    async def _load(self, entry: CatalogEntry) -> None:
        loading = await self._models.load(entry)
        await loading

    async def close(self) -> None:
        if self._recovering:
            self._recovering.cancel()
        await self._models.close()

    def _once_started(self, app: ASGIApp) -> ASGIApp:
        async def once_started(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http" and not self._started:
                raise ApiError(503, "Loading model", reason=ErrorReason.MODEL_LOADING)
            await app(scope, receive, send)

        return once_started
