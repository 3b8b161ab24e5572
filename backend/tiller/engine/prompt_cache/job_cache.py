"""The prompt cache as the scheduler uses it: restoring a job's branches, and erasing."""

from collections.abc import Callable, Iterable, Iterator

from tiller.engine.cache import CachedSequence, KvCache
from tiller.engine.job import Branch, Job
from tiller.engine.prompt_cache.keys import CacheScope
from tiller.engine.prompt_cache.offload import BLOCK, Offloader
from tiller.engine.prompt_cache.slots import Slots
from tiller.engine.prompt_cache.store import PromptStore


class JobCache:
    """Runs on the engine's thread."""

    def __init__(self, cache: KvCache, store: PromptStore, model: str, full_contexts: int) -> None:
        """`full_contexts` is how many unshared sequences of full length the KV cache holds."""
        self._cache = cache
        self._full_contexts = full_contexts
        self.offloader = Offloader(cache, store, model)
        self.slots = Slots(cache, self.offloader)

    def begin_restoring(self, job: Job) -> None:
        may_gain = job.scope or job.reuse.min_chunk
        for branch in job.branches:
            branch.restoring = self._restore(job, branch) if may_gain else None

    def continue_restoring(self, job: Job, branch: Branch) -> None:
        # One branch at a time, so that the next can share what this one gets.
        is_next = next((each for each in job.branches if each.restoring), None) is branch
        if is_next and branch.restoring and self.offloader.advance(branch.restoring):
            branch.restoring = None

    def release(self, sequence: CachedSequence) -> None:
        self._cache.release(sequence)
        self.offloader.schedule(sequence)

    def erase(
        self, is_erased: Callable[[CacheScope], bool], jobs: Iterable[Job], *, evict: bool
    ) -> None:
        """Drop conversations from memory, and have the unfinished `jobs` save no more of them."""
        for job in jobs:
            if job.scope and is_erased(job.scope):
                job.scope = job.scope.read_only()
        self.offloader.erase(is_erased, evict=evict)
        self.slots.forget(is_erased)

    def _restore(self, job: Job, branch: Branch) -> Iterator[None]:
        # A whole restored sequence shares no cells, and the job may fit only by sharing.
        may_unshare = len(job.branches) <= self._full_contexts or len(branch.sequence) < BLOCK
        yield from self.offloader.restore(
            branch.sequence, branch.tokens[:-1], may_unshare=may_unshare
        )
        self._cache.adopt_chunks(branch.sequence, branch.tokens[:-1])
