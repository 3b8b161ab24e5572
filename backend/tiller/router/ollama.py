"""Ollama's API in a router: the catalog as its list of models, and `keep_alive`."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tiller.api.delivery import json_response
from tiller.api.errors import ApiError
from tiller.api.ollama.cards import NEVER, ModelCard
from tiller.api.ollama.envelope import (
    EXPIRES_HEADER,
    LATEST,
    RECEIVED_HEADER,
    KeepAliveBody,
    finished_without_reply,
    tagged,
)
from tiller.guards.text import decode_text
from tiller.router.catalog import CatalogEntry
from tiller.router.children import Child
from tiller.router.listing import loaded_meta
from tiller.router.proxy import Proxy, check_autoload
from tiller.router.rights import ModelRights
from tiller.router.sleep import idle_seconds
from tiller.router.state import RouterState


async def _named(models: RouterState, name: str) -> CatalogEntry:
    """The default model never answers for an unknown name: these clients expect a 404."""
    if not name:
        return await models.for_request(name)
    entry = (await models.catalog()).find(name) or await models.named(name.removesuffix(LATEST))
    return await models.for_request(entry.name)


class CatalogDirectory:
    """A `ModelDirectory` that loads and wakes no model."""

    def __init__(self, models: RouterState) -> None:
        self._models = models

    async def cards(self) -> list[ModelCard]:
        catalog = await self._models.catalog(fresh=True)
        return [await self._card(entry) for entry in catalog if not entry.fault]

    async def card(self, request: Request, name: str) -> ModelCard:
        entry = await _named(self._models, name)
        if entry.fault:
            raise ApiError(500, entry.fault)
        return await self._card(entry)

    async def _card(self, entry: CatalogEntry) -> ModelCard:
        child = self._models.pool.running(entry.launch_spec)
        meta: dict[str, Any] = await loaded_meta(self._models, entry)
        asked = _flag_text(entry, "ctx_size")
        return ModelCard(
            entry.name,
            entry.path,
            entry.purpose,
            has_vision=entry.projector is not None,
            template=_flag_text(entry, "chat_template"),
            system_prompt=entry.steered.system_prompt or _flag_text(entry, "system_prompt"),
            settings=entry.steered.settings,
            base=entry.base,
            n_ctx=meta.get("n_ctx") or (int(asked) if asked.isdecimal() else 0),
            devices=child.devices if child else (),
            expires_at=_expiry(child, entry) if child else NEVER,
        )


def _flag_text(entry: CatalogEntry, name: str) -> str:
    """A flag's value, or the text of the file that its -file form names."""
    if file := entry.flags.get(f"{name}_file"):
        # A file that cannot be read is reported when the model loads.
        with suppress(OSError, ValueError):
            return decode_text(Path(file[-1]).expanduser().read_bytes())
    return entry.flags.get(name, ("",))[-1]


def _expiry(child: Child, entry: CatalogEntry) -> float:
    waits = [child.expiry.when() - asyncio.get_running_loop().time()] if child.expiry else []
    if (idle := idle_seconds(entry)) > 0:
        waits.append(idle if child.users else child.used_at + idle - time.monotonic())
    return min([NEVER, *(time.time() + wait for wait in waits)])


class OllamaProxy(Proxy):
    """Forwards a request by its tagged name, and unloads the model when `keep_alive` says."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        models, request = self._models, Request(scope, receive)
        data = await request.body()
        headers = {RECEIVED_HEADER: str(time.time_ns())}
        body, fields = await asyncio.to_thread(KeepAliveBody.read, data)
        entry = await _named(models, request.query_params.get("model") or body.model)
        rights = ModelRights(request, models.options)
        route = scope["path"].rpartition("/")[2]
        is_empty = not any(map(fields.get, _CONTENT_FIELDS[route]))
        if is_empty and body.keep_alive == 0 and route in ("chat", "generate"):
            rights.check_manager()
            if child := models.pool.running(entry.launch_spec):
                models.pool.unload(child)
            name = body.model or tagged(entry.name)
            unloaded = finished_without_reply(name, "unload", is_chat=route == "chat")
            return await json_response(unloaded)(scope, receive, send)
        # An empty request asks for the load, as POST /models/load does.
        if not is_empty:
            check_autoload(models, entry, request)
        # A model that expires must come back for the next request, which may be anyone's.
        may_expire = rights.may_manage and (models.options.autoload or models.options.sole)
        seconds = body.keep_alive if may_expire and body.keep_alive is not None else -1
        if seconds >= 0:
            headers[EXPIRES_HEADER] = "true"
        try:
            await self.relay(request, data, entry, send, headers)
        finally:
            if seconds >= 0 and (child := models.pool.running(entry.launch_spec)):
                models.pool.unload_after(child, min(seconds, NEVER))


# For each route, the fields without which a request only loads or unloads.
_CONTENT_FIELDS = {
    "chat": ("messages",),
    "generate": ("prompt", "suffix", "images"),
    "embed": ("input",),
    "embeddings": ("prompt",),
}


def proxied_routes(models: RouterState) -> list[Route]:
    proxy = OllamaProxy(models)
    return [Route(f"/api/{name}", proxy, methods=["POST"]) for name in _CONTENT_FIELDS]
