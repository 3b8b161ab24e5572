"""`Engine`: a loaded text generation model, its request queue and the thread that runs it."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

from tiller.engine.drafts.drafter import ModelDrafter
from tiller.engine.drafts.loading import open_reader
from tiller.engine.generation import Generation
from tiller.engine.job import Job, Submission
from tiller.engine.job_factory import JobFactory
from tiller.engine.messages import Counters, EngineRequest, EngineStopped, SlotState
from tiller.engine.model_thread import ModelThread
from tiller.engine.options import EngineOptions
from tiller.engine.prompt_cache.keys import CacheScope, fingerprint
from tiller.engine.prompt_cache.slots import Slots
from tiller.engine.prompt_cache.store import PromptStore
from tiller.engine.scheduler import Scheduler
from tiller.engine.sizing import MemoryPlan, plan_memory
from tiller.llama import Batch, Context, LlamaError, Model
from tiller.llama.projector import Projector
from tiller.settings import GenerationSettings

logger = logging.getLogger(__name__)

T = TypeVar("T")

# How long an idle engine waits for a slow disk before it looks for requests again.
_DISK_WAIT_SECONDS = 0.01


class Engine(ModelThread):
    def __init__(self, options: EngineOptions) -> None:
        """Loads the model, which takes a while."""
        self._fingerprint = fingerprint(options)
        plan = plan_memory(options)
        self.model = Model(plan.model, overrides=plan.overrides)
        try:
            self._start(options, plan)
        except BaseException:
            self.model.close()
            raise

    def _start(self, options: EngineOptions, plan: MemoryPlan) -> None:
        self.n_ctx = plan.n_ctx
        self.memory = plan.use
        self.devices = plan.devices
        model = self.model
        self.vocabulary = model.vocabulary
        self.n_parallel = options.n_parallel
        path, bounds = options.projector, options.image_token_range
        self.projector = Projector(path, model, options.context, bounds) if path else None
        context = model.dependents.enter_context(
            closing(Context(model, options.context, **plan.layout))
        )
        self._draft_reader = (
            open_reader(model, context, options, plan.draft) if plan.draft else None
        )
        self._context = context
        self.cache_size = context.cells
        self.speculates = options.speculate and (context.can_rewind or context.undo_depth > 0)
        self._job_factory = JobFactory(
            self.vocabulary,
            self.n_ctx,
            context.cells,
            context.can_rewind,
            options.special,
            options.speculate,
            has_checkpoints=context.needs_checkpoints and options.checkpoints > 0,
            adapters=model.adapters,
            draft_limit=options.draft_limit,
            can_undo=context.undo_depth > 0,
        )
        caching = options.prompt_cache
        spare_ram = min(caching.default_ram, plan.checkpoints.total_bytes)
        ram = spare_ram if caching.ram is None else caching.ram
        self.store = PromptStore(ram, caching.disk_path, caching.disk)
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        loaded = model.library_version, plan.overrides, context.has_short_window
        self._scheduler = Scheduler(
            context,
            self._job_factory,
            slots=self.n_parallel,
            checkpoints=plan.checkpoints,
            store=self.store,
            fingerprint=f"{self._fingerprint} {loaded}",
            drafter=ModelDrafter(self._draft_reader) if self._draft_reader else None,
        )
        self._warm = threading.Event()
        super().__init__(self._run, "tiller-engine")
        self._warm.wait()
        if self._stopped:
            self._thread.join()
            raise LlamaError(f"llama.cpp loaded {model.path} but cannot run it.")

    @property
    def counters(self) -> Counters:
        return self._scheduler.counters

    @property
    def queued(self) -> int:
        return len(self._scheduler.waiting)

    def slots(self) -> list[SlotState]:
        """The state of each busy slot."""
        return [
            SlotState(
                job.slot,
                job.task,
                job.request.owner,
                job.settings,
                job.prompt_length,
                len(job.generated),
                self._job_factory.uses_speculation(job.settings),
            )
            for job in self._scheduler.running.copy()
        ]

    def resolve(self, settings: GenerationSettings) -> GenerationSettings:
        """The settings as they take effect, with token ids in place of texts."""
        return self._job_factory.resolve(settings)

    def check(self, settings: GenerationSettings) -> None:
        """Raise `SettingError` for settings that this model cannot use."""
        self._job_factory.job(0, EngineRequest([], settings))

    async def submit(
        self, requests: Sequence[EngineRequest], conversation: str | None = None, saves: bool = True
    ) -> Generation:
        """Queue all of the requests, or raise and queue none.

        With a `conversation` they use the prompt cache, and with `saves` they add to it.
        """

        def make_jobs() -> list[Job]:
            jobs = [self._job_factory.job(*each) for each in enumerate(requests)]
            caching = [job for job in jobs if job.settings.cache_prompt]
            if caching and conversation is not None:
                scope = self.store.open(caching[0].request.owner, conversation, saves)
                for job in caching:
                    # Each keystroke has another prompt, which would only push chats out.
                    job.scope = scope.read_only() if job.reuse.is_infill else scope
            return jobs

        self._check_queue(self.queued + len(requests), "completions")
        jobs = await asyncio.to_thread(make_jobs)
        submission = Submission()
        for job in jobs:
            job.submission = submission
        generation = Generation(jobs, self._scheduler.cancel)
        with self._wake:
            self._check_queue(self.queued + len(jobs), "completions")
            self._scheduler.add(jobs)
            self._wake.notify()
        return generation

    def erase(self, owner: str, conversations: Collection[str] | None, *, evict: bool) -> None:
        """Have the next step drop these of the owner's conversations, or all, from memory."""

        def is_erased(scope: CacheScope) -> bool:
            is_named = conversations is None or scope.conversation in conversations
            return is_named and scope.owner == owner

        def erase(scheduler: Scheduler = self._scheduler) -> None:
            jobs = (*scheduler.running, *scheduler.waiting.copy())
            scheduler.prompt_cache.erase(is_erased, jobs, evict=evict)
            if evict and self._draft_reader:
                self._draft_reader.drop_idle()

        self._call(erase)

    async def with_slots(self, action: Callable[[Slots], T]) -> T:
        """Run `action` on the engine's thread, between two steps."""
        slots = self._scheduler.prompt_cache.slots
        return await asyncio.wrap_future(self._call(lambda: action(slots)))

    def _interrupt(self) -> None:
        self._scheduler.interrupt()

    def _call(self, function: Callable[[], T]) -> Future[T]:
        result: Future[T] = Future()
        with self._wake:
            if self._stopped:
                result.set_exception(EngineStopped("The engine has stopped."))
            else:
                self._calls.append((function, result))
                self._wake.notify()
        return result

    def _run_calls(self) -> None:
        while self._calls:
            function, result = self._calls.popleft()
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function())
                except Exception as error:
                    result.set_exception(error)

    def _run(self) -> None:
        scheduler = self._scheduler
        try:
            self._warm_up()
            while self._wait_for_work():
                self._run_calls()
                scheduler.step()
            self._run_calls()
            scheduler.save_all()
        except Exception:
            logger.exception("The engine has died.")
        finally:
            with self._wake:
                self._stopped = True
            self._warm.set()
            scheduler.send()
            for job in (*scheduler.running, *scheduler.waiting):
                job.deliver([EngineStopped("The engine has stopped.")])
            for _, result in self._calls:
                result.cancel()
            self.store.close()
            self._context.close()
            if self._draft_reader:
                self._draft_reader.close()

    def _warm_up(self) -> None:
        """Decode one token, so that the first request does not wait for weights on disk."""
        batch = Batch()
        batch.add(0, 0, [self.vocabulary.bos or 0], outputs=1)
        self._context.decode(batch)
        self._context.truncate(0, 0)
        if self._draft_reader:
            self._draft_reader.warm_up()
        self._warm.set()

    def _wait_for_work(self) -> bool:
        scheduler = self._scheduler
        if not scheduler.running:
            scheduler.send()
        pause = None
        if scheduler.prompt_cache.offloader.has_unsaved:
            pause = _DISK_WAIT_SECONDS if self.store.is_behind else 0
        with self._wake:
            self._wake.wait_for(
                lambda: self._stopped or scheduler.running or scheduler.waiting or self._calls,
                pause,
            )
            return not self._stopped
