"""Loads models on demand, and evicts the least recently used when memory or slots run out."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager

from tiller.api.errors import ApiError
from tiller.engine.estimator import Estimate
from tiller.router.children import NO_RETRY, Child, Failure, LaunchSpec
from tiller.router.memory import gibibytes, private_memory


class Pool:
    def __init__(
        self,
        command: Sequence[str],
        max_loaded: int,
        free_memory: Callable[[], int],
        free_on_gpus: Callable[[list[str]], Awaitable[dict[str, int]]],
    ) -> None:
        self._command = command
        self._max_loaded = max_loaded
        self._free_memory = free_memory
        self._free_on_gpus = free_on_gpus
        self.children: dict[LaunchSpec, Child] = {}
        self.failures: dict[LaunchSpec, Failure] = {}
        # Requests that must load a model take this lock, in order of arrival.
        self._admission = asyncio.Lock()
        self._changed = asyncio.Event()
        # The busy child that is to be evicted next. New requests for it have to queue too,
        # or overlapping requests could keep it busy for ever.
        self._draining: Child | None = None

    def running(self, launch_spec: LaunchSpec | None) -> Child | None:
        child = self.children.get(launch_spec) if launch_spec else None
        return None if child is None or child.stopping else child

    def budget(self) -> int:
        """The memory that would be free for models if none were loaded."""
        return self._free_memory() + sum(private_memory(c.pid) for c in self.children.values())

    @asynccontextmanager
    async def lease(
        self, launch_spec: LaunchSpec, need: Estimate, *, brief: bool = False
    ) -> AsyncIterator[Child]:
        """A loaded child, which is not evicted until the block ends.

        A `brief` use only asks about the model, so it neither queues nor counts as recent.
        """
        child = self.running(launch_spec)
        if child is None or (child is self._draining and not brief):
            async with self._admission:
                child = await self._admit(launch_spec, need)
        child.users += 1
        if not brief:
            child.cancel_expiry()
        try:
            await child.ready()
            yield child
        finally:
            child.users -= 1
            if not brief:
                child.used_at = time.monotonic()
            if child.unload_when_idle:
                self.unload(child)
            self._changed.set()

    def check_fit(self, launch_spec: LaunchSpec, need: Estimate) -> None:
        if self.running(launch_spec):
            return
        if need.gpus.is_impossible:
            needed, available = sum(need.gpus.wanted.values()), sum(need.gpus.capacity.values())
            lack = f"on {' and '.join(need.gpus.wanted)}, of {gibibytes(available)} in all"
            advice = "Leave out the flags that place it, such as -ngl and -ts, so that --fit does."
        elif (needed := need.host) > (available := self.budget()):
            free = gibibytes(max(available, 0))
            lack = f"of memory, and {free} would be free with no other model loaded"
            advice = "Choose a smaller model or quantisation, or a shorter context with -c."
        else:
            return
        raise ApiError(
            507,
            f"{launch_spec.path.name} needs about {gibibytes(needed)} {lack}. {advice}",
            NO_RETRY,
            type="insufficient_memory_error",
            needed_bytes=needed,
            available_bytes=available,
        )

    def unload(self, child: Child) -> None:
        """Stop the child now if it is idle, or else after its last reply."""
        child.unload_when_idle = True
        if not child.users:
            child.stop()

    def unload_after(self, child: Child, seconds: float) -> None:
        """Unload the child in `seconds`, unless it gets another request before."""
        child.cancel_expiry()
        if seconds:
            child.expiry = asyncio.get_running_loop().call_later(seconds, self.unload, child)
        else:
            self.unload(child)

    async def close(self) -> None:
        children = list(self.children.values())
        for child in children:
            child.stop()
        await asyncio.gather(*(child.gone() for child in children))

    async def _admit(self, launch_spec: LaunchSpec, need: Estimate) -> Child:
        try:
            while not (child := self.running(launch_spec)):
                self._changed.clear()
                self.check_fit(launch_spec, need)
                rivals = await self._rivals(launch_spec, need)
                if not rivals and launch_spec not in self.children and self._has_room(need.host):
                    self._forget_failures(launch_spec)
                    self.children[launch_spec] = Child(
                        self._command, launch_spec, need, self._forget
                    )
                    continue
                if not any(each.stopping for each in self.children.values()):
                    self._make_room(rivals or self.children.values())
                await self._changed.wait()
            return child
        finally:
            self._draining = None

    def _has_room(self, memory_needed: int) -> bool:
        if not self.children:
            return True
        if 0 < self._max_loaded <= len(self.children):
            return False
        taken = sum(max(c.need.host, private_memory(c.pid)) for c in self.children.values())
        return not memory_needed or taken + memory_needed <= self.budget()

    async def _rivals(self, launch_spec: LaunchSpec, need: Estimate) -> list[Child]:
        """The children that keep a model from its workers, or leave it too little of its GPUs."""
        gpus = need.gpus.wanted.keys()

        def sharing() -> list[Child]:
            return [c for c in self.children.values() if c.device_names & gpus]

        # A GPU's free memory tells little while another model is loading there, or leaving.
        for child in sharing():
            await (child.gone() if child.stopping else child.settled())
        if sharing() and need.gpus.shortfall(await self._free_on_gpus(list(gpus))):
            return sharing()
        # A worker serves one model at a time.
        return [c for c in self.children.values() if c.launch_spec.workers & launch_spec.workers]

    def _forget_failures(self, starting: LaunchSpec) -> None:
        """Its own, and those of models that wait for a worker which it now takes."""
        self.failures = {
            spec: failure
            for spec, failure in self.failures.items()
            if spec != starting and not (failure.needs_worker and spec.workers & starting.workers)
        }

    def _make_room(self, candidates: Iterable[Child]) -> None:
        child = min(candidates, key=lambda each: (each.users > 0, each.used_at))
        if child.users:
            self._draining = self._draining or child
        else:
            child.stop()

    def _forget(self, child: Child) -> None:
        del self.children[child.launch_spec]
        if child.failure:
            self.failures[child.launch_spec] = child.failure
        if self._draining is child:
            self._draining = None
        self._changed.set()
