"""--sleep-idle-seconds: ends an idle model's process, and answers for it until it is needed.

Only the end of the process frees everything, a GPU's context included.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from urllib.parse import quote

import httpx
from starlette.responses import Response

from tiller.api.delivery import json_response
from tiller.api.errors import ApiError
from tiller.router.catalog import Catalog, CatalogEntry
from tiller.router.children import Child, LaunchSpec

logger = logging.getLogger(__name__)

# A child's GET routes that the router forwards. They only describe the model, so none wakes it.
_STATUS_PATHS = (
    *("/props", "/models", "/v1/models", "/metrics"),
    *("/slots", "/lora-adapters", "/openapi.json"),
)
_RECHECK_SECONDS = 0.2

# What a child answered just before it slept: by steered model, and then by path.
_Answers = dict[str, dict[str, httpx.Response]]


def idle_seconds(entry: CatalogEntry) -> int:
    """How long the model may be idle before it sleeps. Below 1, it never does."""
    return int(entry.flags.get("sleep_idle_seconds", ("-1",))[-1])


class IdleSleep:
    def __init__(
        self,
        catalog: Callable[[], Awaitable[Catalog]],
        ask: Callable[[Child, CatalogEntry, str], Awaitable[httpx.Response]],
    ) -> None:
        self._catalog = catalog
        self._ask = ask
        self._watchers: dict[Child, asyncio.Task[None]] = {}
        self._answers: dict[LaunchSpec | None, _Answers] = {}

    def is_asleep(self, entry: CatalogEntry) -> bool:
        """This holds until the model has woken, which takes as long as loading it."""
        return entry.launch_spec in self._answers

    def answer(self, entry: CatalogEntry, path: str) -> Response | None:
        """A sleeping model's answer to a GET request, or None if the model itself must answer."""
        answers = self._answers.get(entry.launch_spec, {}).get(entry.steered.model_dump_json())
        if answers is None:
            return None
        if (saved := answers.get(path)) is None:
            return ApiError(404, f"There is no route GET {path}.").response()
        if path == "/props" and saved.is_success:
            return json_response(saved.json() | {"is_sleeping": True})
        headers = {name: value for name, value in saved.headers.items() if name != "date"}
        return Response(saved.content, saved.status_code, headers)

    def forget(self, launch_spec: LaunchSpec | None) -> None:
        self._answers.pop(launch_spec, None)

    def keep_only(self, launch_specs: Collection[LaunchSpec | None]) -> None:
        self._answers = {
            spec: self._answers[spec] for spec in launch_specs if spec in self._answers
        }

    def watch(self, child: Child, entry: CatalogEntry) -> None:
        """Put a loaded child to sleep whenever it has been idle for as long as its flags say."""
        self.forget(child.launch_spec)
        seconds = idle_seconds(entry)
        if seconds > 0 and child not in self._watchers:
            self._watchers[child] = task = asyncio.create_task(self._watch(child, seconds))
            task.add_done_callback(lambda _: self._watchers.pop(child))

    def close(self) -> None:
        for task in self._watchers.values():
            task.cancel()

    async def _watch(self, child: Child, seconds: int) -> None:
        def is_idle() -> bool:
            is_due = time.monotonic() >= child.used_at + seconds
            return is_due and not (child.users or child.stopping)

        # An ApiError means that the child has ended.
        with suppress(ApiError):
            while not child.stopping:
                await asyncio.sleep(_RECHECK_SECONDS)
                if is_idle() and (answers := await self._collect(child)) and is_idle():
                    self._answers[child.launch_spec] = answers
                    child.stop()
                    logger.info("%s sleeps until the next request.", child.launch_spec.path.name)

    async def _collect(self, child: Child) -> _Answers:
        return {
            entry.steered.model_dump_json(): {
                path: await self._ask(child, entry, quote(path))
                for path in (*_STATUS_PATHS, *(f"/v1/models/{name}" for name in entry.names))
            }
            for entry in await self._catalog()
            if entry.launch_spec == child.launch_spec
        }
