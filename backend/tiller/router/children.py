"""The child process that serves one model."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import httpx
from pydantic_core import to_json

from tiller.api.errors import ApiError
from tiller.api.steered import SteeredModel
from tiller.engine.estimator import Estimate
from tiller.processes.parent import ChildProcess
from tiller.protocol.devices import DeviceUse
from tiller.router.child_auth import STEERED_LENGTH

logger = logging.getLogger(__name__)

# OpenAI's clients would try a 5xx twice more, and so load the model twice more.
NO_RETRY = {"X-Should-Retry": "false"}
WORKER_AWAITED = "The model loads again when the worker is back."
# A child that is told to end has this long to write its prompt cache.
_ENDING_SECONDS = 2.5


@dataclass(frozen=True)
class LaunchSpec:
    """A child's model file and flags. Models with an equal spec share one child."""

    path: Path
    flags: tuple[str, ...] = ()

    @property
    def workers(self) -> set[str]:
        lists = (value for flag, value in pairwise(self.flags) if flag == "--rpc")
        return {address.strip() for each in lists for address in each.split(",")} - {""}


@dataclass(frozen=True)
class Failure:
    message: str
    exit_code: int
    needs_worker: bool = False
    """An RPC worker was lost, or did not answer."""


class Child:
    def __init__(
        self,
        command: Sequence[str],
        launch_spec: LaunchSpec,
        need: Estimate,
        ended: Callable[["Child"], None],
    ) -> None:
        self.launch_spec = launch_spec
        self.need = need
        """The estimate that was made before the model was loaded."""
        self.key = secrets.token_urlsafe()
        self.url = ""
        self.pid: int | None = None
        self.devices: list[DeviceUse] = []
        self.meta: dict[str, object] = {}
        """The `meta` of the child's /v1/models, cached."""
        self.adapter_scales = b""
        """The body of the last POST /lora-adapters that this process has taken."""
        self.users = 0
        self.used_at = time.monotonic()
        self.unload_when_idle = False
        self.expiry: asyncio.TimerHandle | None = None
        """The timer that unloads the model, unless another request comes first."""
        self.stopping = False
        self.failure: Failure | None = None
        self._load_finished = asyncio.Event()
        self._process: ChildProcess | None = None
        self._was_told_to_end = False
        self._error = ""
        self._needs_worker = False
        self._task = asyncio.create_task(self._run(command))
        self._task.add_done_callback(lambda _: self._load_finished.set())
        self._task.add_done_callback(lambda _: ended(self))

    @property
    def device_names(self) -> set[str]:
        """A model with workers has no estimate, so its GPUs show only once it is loaded."""
        return {*self.need.gpus.wanted, *(device.name for device in self.devices)}

    async def settled(self) -> None:
        """Wait until the model has loaded, or failed to."""
        await self._load_finished.wait()

    async def ready(self) -> None:
        await self.settled()
        if not self.url:
            raise await self.explain()

    def request(
        self, model: SteeredModel, method: str, target: str, headers: dict[str, str], body: bytes
    ) -> httpx.Request:
        """A request to this child, in the form that `ChildAuthMiddleware` reads."""
        steered = to_json(model, inf_nan_mode="constants")
        own = {"authorization": f"Bearer {self.key}", STEERED_LENGTH: str(len(steered))}
        encoded = httpx.Headers(headers | own, encoding="latin-1")
        return httpx.Request(method, self.url + target, headers=encoded, content=steered + body)

    async def explain(self) -> ApiError:
        """The error for a request that the child did not answer."""
        await asyncio.wait([self._task], timeout=3)
        if self.failure and self.failure.needs_worker:
            return ApiError(503, self.failure.message)
        if self.failure:
            return ApiError(500, self.failure.message, None if self.url else NO_RETRY)
        return ApiError(503, f"The process of {self.launch_spec.path.name} has stopped answering.")

    def cancel_expiry(self) -> None:
        if self.expiry:
            self.expiry.cancel()
            self.expiry = None

    def stop(self) -> None:
        self.cancel_expiry()
        if self.stopping:
            return
        self.stopping = True
        if self.url and self._process:
            self._was_told_to_end = True
            self._process.tell({"end": True})
            asyncio.get_running_loop().call_later(_ENDING_SECONDS, self._task.cancel)
        else:
            self._task.cancel()

    async def gone(self) -> None:
        await asyncio.wait([self._task])

    async def _run(self, command: Sequence[str]) -> None:
        path, flags = self.launch_spec.path, self.launch_spec.flags
        try:
            self._process = process = ChildProcess([*command, "--model", str(path), *flags])
            self.pid = process.pid
            # The key goes through the pipe, where no process list shows it.
            ended = await process.listen({"key": self.key}, self._on_message)
            if self._was_told_to_end:
                return
            again = " The next request starts it again." if self.url else ""
            message = self._error or f"The process of {path.name} {ended}.{again}"
            if self._needs_worker and self.url:
                message += f" {WORKER_AWAITED}"
            self.failure = Failure(message, ended.status, self._needs_worker)
        except OSError as error:
            self.failure = Failure(f"Cannot start a process for {path.name}: {error.strerror}.", 1)
        self.stopping = True
        logger.error("%s", self.failure.message)

    def _on_message(self, message: dict[str, Any]) -> None:
        self._error = message.get("error", self._error)
        self._needs_worker |= message.get("needs_worker", False)
        if "url" in message:
            self.url = message["url"]
            self.devices = [DeviceUse(**each) for each in message.get("devices", [])]
            self._load_finished.set()
