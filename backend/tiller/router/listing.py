"""The models as /models shows them: llama-server's fields, and what the Models page needs."""

import asyncio
from contextlib import suppress

from tiller.api.errors import ApiError
from tiller.api.response_fields import Json
from tiller.router.catalog import Catalog, CatalogEntry
from tiller.router.downloads import Download
from tiller.router.rights import ModelRights
from tiller.router.state import RouterState

_META_SECONDS = 1


async def describe(
    models: RouterState, catalog: Catalog, entry: CatalogEntry, rights: ModelRights
) -> Json:
    header, need = entry.header, models.estimates.known(entry)
    child = models.pool.running(entry.launch_spec)
    fits = need.host <= models.pool.budget() and not need.gpus.is_impossible
    described: Json = {
        "id": entry.name,
        "aliases": [entry.name, *entry.aliases],
        "object": "model",
        "created": models.started,
        "owned_by": "llamacpp",
        "path": entry.path and str(entry.path),
        "status": _status(models, entry),
        "source": entry.source,
        "purpose": entry.purpose,
        "architecture": {"input_modalities": ["text", *(["image"] if entry.projector else [])]},
        "base": entry.base,
        "steered": entry.is_steered,
        "default": catalog.default is not None and entry.name == catalog.default.name,
        "dependants": catalog.dependants(entry) if entry.source == "cache" else [],
        "foreign": entry.is_foreign,
        "yours": rights.owns(entry.owner),
        "may_delete": rights.refusal_to_delete(entry) is None,
        "quantisation": header.quantisation if header else "",
        "memory_needed": need.host + sum(need.gpus.wanted.values()) - need.gpus.spill,
        "fits": bool(child) or fits if need.host else None,
        "meta": {"size": header.size, "n_ctx_train": header.context} if header else {},
    }
    described["meta"] |= await loaded_meta(models, entry)
    return described


async def loaded_meta(models: RouterState, entry: CatalogEntry) -> Json:
    """The metadata that only a loaded model knows. A hung child must not hold up a list."""
    child = models.pool.running(entry.launch_spec)
    if child and child.url and not child.meta:
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_META_SECONDS):
                response = await models.ask(child, entry, "/v1/models")
            child.meta = response.json()["data"][0]["meta"] if response.is_success else {}
    return child.meta if child else {}


def _status(models: RouterState, entry: CatalogEntry) -> Json:
    # No `args`, which llama-server has: they can hold the operator's prompts.
    if child := models.pool.running(entry.launch_spec):
        return {"value": "loaded" if child.url else "loading"}
    if entry.fault:
        return {"value": "unloaded", "failed": True, "error": entry.fault}
    if entry.launch_spec and (failure := models.pool.failures.get(entry.launch_spec)):
        fault = {"failed": True, "exit_code": failure.exit_code, "error": failure.message}
        return {"value": "unloaded", **fault}
    return {"value": "sleeping" if models.sleep.is_asleep(entry) else "unloaded"}


def describe_download(name: str, download: Download | None) -> Json:
    status: Json = {"value": "incomplete"}
    if download and download.running:
        status = {"value": "downloading", "progress": {}}
        if progress := download.progress:
            status["progress"] = {progress.file: {"done": progress.done, "total": progress.total}}
            status["converting"] = progress.converting
    elif download and download.error:
        status |= {"failed": True, "error": download.error}
    return {"id": name, "object": "model", "owned_by": "llamacpp", "status": status}


async def statuses(models: RouterState) -> dict[str, Json]:
    """Each model's and download's status, for /models/sse."""
    known = {entry.name: _status(models, entry) for entry in await models.catalog()}
    downloads = models.downloads.current()
    known |= {
        name: describe_download(name, download)["status"] for name, download in downloads.items()
    }
    return {name: {"status": status.pop("value"), **status} for name, status in known.items()}


def for_ollama(described: Json) -> Json:
    sees = "image" in described["architecture"]["input_modalities"]
    return {
        "name": described["id"],
        "model": described["id"],
        "type": "model",
        "capabilities": [described["purpose"], *(["multimodal"] if sees else [])],
        "details": {"format": "gguf"},
    }
