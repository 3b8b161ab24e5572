"""The routes that list and describe models, and those by which a client detects Ollama.

A router serves them too, with a `ModelDirectory` of its own.
"""

from importlib.metadata import version
from typing import Annotated, Protocol

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.responses import PlainTextResponse
from starlette.routing import Match
from starlette.types import Scope

from tiller.api.delivery import json_response
from tiller.api.errors import ApiError
from tiller.api.ignored_items import IgnoredItems
from tiller.api.ollama.cards import ModelCard
from tiller.api.ollama.envelope import ModelBody, check_name, ollama_router
from tiller.api.openapi import body_spec
from tiller.api.service import EmbeddingService, Loader, Service
from tiller.guards.ollama_paths import OLLAMA_BASE

router = ollama_router()

# The release of Ollama whose API this follows. Clients switch features on by it.
_OLLAMA_VERSION = "0.32.0"
_NO_MANAGING = (
    "Tiller does not fetch, build or delete models through Ollama's API. Use its page Models, "
    "or /models; /api/tags lists the models that are here."
)


class ModelDirectory(Protocol):
    async def cards(self) -> list[ModelCard]: ...

    async def card(self, request: Request, name: str) -> ModelCard:
        """Raises a 404 for an unknown name."""


class SingleModel:
    """The directory of a server without a router."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    async def cards(self) -> list[ModelCard]:
        return [_card(self._loader.service())]

    async def card(self, request: Request, name: str) -> ModelCard:
        check_name(request, self._loader.service(), name)
        return _card(self._loader.service())


def _card(service: Service | EmbeddingService) -> ModelCard:
    engine, options = service.engine, service.options
    return ModelCard(
        service.name,
        engine.model.path,
        service.purpose,
        has_vision=service.has_vision,
        template=options.chat_template,
        system_prompt=options.system_prompt,
        settings=options.defaults.model_dump(exclude_defaults=True),
        n_ctx=engine.n_ctx,
        devices=engine.devices,
    )


async def _directory(request: Request) -> ModelDirectory:
    directory: ModelDirectory = request.app.state.model_directory
    return directory


Directory = Annotated[ModelDirectory, Depends(_directory)]


class ShowBody(ModelBody):
    verbose: bool = False


@router.api_route(OLLAMA_BASE, methods=["GET", "HEAD"], include_in_schema=False)
@router.api_route(f"{OLLAMA_BASE}/", methods=["GET", "HEAD"], include_in_schema=False)
async def probe() -> Response:
    """Clients compare this text."""
    return PlainTextResponse("Ollama is running")


class _HeadOnlyRoute(APIRoute):
    """Other methods on its path get a 404, as if it were not there, and not a 405."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return super().matches(scope) if scope.get("method") == "HEAD" else (Match.NONE, {})


router.add_api_route(
    "/", probe, methods=["HEAD"], include_in_schema=False, route_class_override=_HeadOnlyRoute
)


@router.get("/api/version")
@router.head("/api/version", include_in_schema=False)
async def api_version() -> Response:
    """The version of Ollama's API, and Tiller's own."""
    return json_response({"version": _OLLAMA_VERSION, "tiller": version("tiller")})


@router.get("/api/tags")
@router.head("/api/tags", include_in_schema=False)
async def tags(directory: Directory) -> Response:
    """The models, steered ones included. Ollama's API has no use for a reranker."""
    cards = [card for card in await directory.cards() if card.purpose != "reranking"]
    return json_response({"models": await run_in_threadpool(lambda: [c.listed() for c in cards])})


@router.get("/api/ps")
async def running(directory: Directory) -> Response:
    """The models that are loaded."""
    cards = [card for card in await directory.cards() if card.devices]
    return json_response({"models": await run_in_threadpool(lambda: [c.running() for c in cards])})


@router.post("/api/show", openapi_extra=body_spec(ShowBody))
async def show(request: Request, directory: Directory) -> Response:
    """A model's metadata, template, settings and capabilities. It is not loaded for this."""
    body, _ = await run_in_threadpool(ShowBody.read, await request.body())
    card, ignored = await directory.card(request, body.model), IgnoredItems()
    if body.verbose:
        ignored.add("verbose", "verbose", "the vocabulary and the tensors are not listed")
    return json_response(await run_in_threadpool(card.shown) | ignored.report)


@router.post("/api/pull", include_in_schema=False)
async def pull(request: Request, directory: Directory) -> Response:
    """Programs pull their model at every start, to be sure that it is there."""
    body, _ = await run_in_threadpool(ModelBody.read, await request.body())
    try:
        await directory.card(request, body.model)
    except ApiError as error:
        raise ApiError(501, _NO_MANAGING) if error.status == 404 else error from None
    return Response(b'{"status":"success"}\n', media_type="application/json")


@router.post("/api/create", include_in_schema=False)
@router.post("/api/copy", include_in_schema=False)
@router.post("/api/push", include_in_schema=False)
@router.delete("/api/delete", include_in_schema=False)
@router.api_route("/api/blobs/{digest}", methods=["HEAD", "POST"], include_in_schema=False)
async def manage() -> Response:
    raise ApiError(501, _NO_MANAGING)
