"""One step of the engine: admit, plan, decode, sample."""

import logging
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count

from tiller.decoding.interface import OutputToken, StopReason
from tiller.engine.adapter_scales import AdapterTurns
from tiller.engine.cache import CachedSequence, KvCache
from tiller.engine.checkpoint_positions import plan_checkpoints, will_save_for
from tiller.engine.checkpoints import CheckpointBudget
from tiller.engine.drafts.drafter import ModelDrafter
from tiller.engine.fairness import first_to_preempt, next_in_line, should_preempt
from tiller.engine.job import Branch, Job
from tiller.engine.job_factory import JobFactory
from tiller.engine.messages import Counters, EngineError, PromptLogprobs
from tiller.engine.planner import BatchPlanner, JobBatch
from tiller.engine.prefixes import common_length
from tiller.engine.prompt_cache.job_cache import JobCache
from tiller.engine.prompt_cache.store import PromptStore
from tiller.guards.pictures import PictureError
from tiller.llama import Batch, Context, LlamaError, Logits
from tiller.llama.abort import AbortFlag, DecodeAborted
from tiller.llama.patches import Tile
from tiller.sampling.logprobs import logprobs_of
from tiller.settings import SettingError

logger = logging.getLogger(__name__)

_LIMIT = StopReason("limit")
# Tokens between a reply's checkpoints. A sliding window's state is larger, and seldom needed.
_RECURRENT_INTERVAL, _SWA_INTERVAL = 16, 512


class Scheduler:
    """Runs on the engine's thread. Other threads may `add`, `cancel`, `interrupt` and read."""

    def __init__(
        self,
        context: Context,
        job_factory: JobFactory,
        *,
        slots: int,
        checkpoints: CheckpointBudget,
        store: PromptStore | None = None,
        fingerprint: str = "",
        drafter: ModelDrafter | None = None,
    ) -> None:
        self._context = context
        self._job_factory = job_factory
        self._slots = slots
        self._planner = BatchPlanner(context, job_factory.n_ctx, job_factory.draft_limit, drafter)
        self._drafter = drafter
        self._adapter_turns = AdapterTurns()
        self._unsent: list[Job] = []
        self._preempted: set[Job] = set()
        """Jobs preempted for lack of KV cells. No job is admitted until a slot is released."""
        store = store or PromptStore(0, None, 0)
        self.cache = KvCache(context, checkpoints, store.is_enabled)
        full_contexts = context.cells // job_factory.n_ctx
        self.prompt_cache = JobCache(self.cache, store, fingerprint, full_contexts)
        self._abort = AbortFlag()
        """Set when something has happened since the step began that a long chunk would delay."""
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self.counters = Counters()

    def add(self, jobs: list[Job]) -> None:
        self.waiting.extend(jobs)
        if len(self.running) < self._slots:
            self.interrupt()

    def cancel(self, jobs: list[Job]) -> None:
        for job in jobs:
            job.cancelled = True
        if not set(self.running).isdisjoint(jobs):
            self.interrupt()

    def interrupt(self) -> None:
        """Abort the long chunk of a prompt that this step may be reading."""
        self._abort.set()

    def step(self) -> None:
        self._abort.clear()
        self.prompt_cache.offloader.begin_step()
        self._drop_cancelled()
        self._admit()
        plan = self._plan()
        # Send now, so that the event loop works while `llama_decode` has released the GIL.
        self.send()
        self.prompt_cache.offloader.save_some()
        if plan and (scales := plan[0].job.adapter_scales):
            self._context.use_adapters(scales)
        if batched := [work for work in plan if not work.tile]:
            self._run(batched)
        for work in plan:
            if work.tile:
                self._decode_image_tile(work, work.tile)

    def send(self) -> None:
        for job in self._unsent:
            if job.outbox:
                messages, job.outbox = job.outbox, []
                job.deliver(messages)
        self._unsent.clear()

    def save_all(self) -> None:
        """Before the engine ends: save what running jobs have read too."""
        for job in self.running.copy():
            self._preempt(job)
        self.prompt_cache.offloader.save_all()

    def _drop_cancelled(self) -> None:
        for job in [job for job in self.running if job.cancelled]:
            self._retire(job)
        for job in [job for job in self.waiting.copy() if job.cancelled]:
            self.waiting.remove(job)
            self._preempted.discard(job)

    def _admit(self) -> None:
        while self.waiting:
            job = next_in_line(self.waiting.copy(), self.running)
            with self._isolating_errors(job):
                if self._has_room_for(job):
                    self._start(job)
                elif should_preempt(holder := first_to_preempt(self.running), job, self.running):
                    self._preempt(holder)
                    self._preempted.clear()
                else:
                    return

    def _start(self, job: Job) -> None:
        if not self.running and not job.settings.cache_prompt:
            # Rounding depends on which KV cells a sequence gets, so a repeatable run starts empty.
            while self.cache.evict():
                pass
        taken = {other.slot for other in self.running}
        job.slot = next(slot for slot in chain(self._named_slot(job), count()) if slot not in taken)
        job.started_at = job.started_at or time.perf_counter()
        for branch in job.branches:
            branch.sequence = self.cache.open(job.cache_owner, job.scope, job.reuse)
        self.running.append(job)
        self.waiting.remove(job)
        self._unsent.append(job)
        if not job.prompt_length:
            self._finish(job, _LIMIT)
            return
        self.prompt_cache.begin_restoring(job)
        self._adopt_prefixes(job)
        if self._job_factory.has_checkpoints and not job.prefill_done:
            for branch in job.branches:
                others = [other for other in self._shareable_branches(job) if other is not branch]
                exact = not self._context.can_rewind
                plan_checkpoints(branch, others, self._reusable_idle(job), exact)
        if job.request.report_progress and not job.prefill_done:
            job.outbox.append(job.progress())

    def _named_slot(self, job: Job) -> list[int]:
        """The slot that the request names, if there is such a slot."""
        return [job.request.slot] if 0 <= job.request.slot < self._slots else []

    def _has_room_for(self, job: Job) -> bool:
        if not self.running:
            return True
        if self._preempted or len(self.running) >= self._slots:
            return False
        branches = [branch for other in (*self.running, job) for branch in other.branches]
        return (
            len(branches) <= self.cache.capacity
            and self._job_factory.cells_for(branches) <= self._context.cells
        )

    def _adopt_prefixes(self, job: Job) -> None:
        for branch in job.branches:
            is_main = branch is job.branches[0]
            if not branch.backlog or (is_main and job.scores is not None):
                branch.restoring = None
                continue
            running = self._shareable_branches(job)
            sources = [other.sequence for other in running if not will_save_for(other, branch)]
            sources += self._reusable_idle(job)
            had = len(branch.sequence)
            self.cache.adopt_prefix(branch.sequence, branch.tokens[:-1], sources)
            self.prompt_cache.continue_restoring(job, branch)
            gained = max(0, len(branch.sequence) - had)
            if not job.prefill_done:
                job.reused += gained
                job.count(cache_n=gained if is_main else 0)
                self.counters.prompt_tokens_cached += gained

    def _shareable_branches(self, job: Job) -> list[Branch]:
        others = [other for other in self.running if job.may_share_with(other)]
        return [branch for other in others for branch in other.branches]

    def _reusable_idle(self, job: Job) -> list[CachedSequence]:
        idle = self.cache.idle if job.settings.cache_prompt else []
        return [sequence for sequence in idle if sequence.owner == job.cache_owner]

    def _take_checkpoints(self, job: Job) -> None:
        job.may_backtrack = job.may_backtrack or bool(job.decoder.held)
        spacing = _SWA_INTERVAL if self._context.can_rewind else _RECURRENT_INTERVAL
        for branch in job.branches:
            sequence = branch.sequence
            last = sequence.checkpoints[-1].length if sequence.checkpoints else 0
            if sequence.tokens and len(sequence) in branch.checkpoint_positions:
                self.cache.checkpoint(sequence)
            elif job.may_backtrack and len(sequence) >= last + spacing:
                self.cache.checkpoint(sequence, temporary=True)

    def _plan(self) -> list[JobBatch]:
        """Plan a batch that fits the KV cache: evict idle sequences first, then preempt jobs."""
        for job in self.running.copy():
            with self._isolating_errors(job):
                self._adopt_prefixes(job)
                if self._job_factory.has_checkpoints:
                    self._take_checkpoints(job)
        while self.running:
            if not (ready := [job for job in self.running if not job.is_restoring]):
                break
            try:
                jobs = self._adapter_turns.next_jobs(ready)
                plan = self._planner.long_chunk(jobs, self.cache) if jobs == self.running else []
                plan = plan or self._planner.plan(jobs, self.cache.free_cells)
            except Exception as error:
                self._fail_unplannable(error)
                continue
            rows = sum(work.rows for work in plan)
            while rows > self.cache.free_cells and self.cache.evict():
                pass
            if rows <= self.cache.free_cells:
                return plan
            job = first_to_preempt(self.running)
            if len(self.running) == 1:
                with self._isolating_errors(job):
                    job.truncated = True
                    self._finish(job, _LIMIT)
                self._admit()
            else:
                self._preempt(job)
                self._preempted.add(job)
        return []

    def _fail_unplannable(self, error: Exception) -> None:
        """After a planner error, fail each job that also fails alone, or else all of them."""
        jobs = self.running.copy()
        for job in jobs:
            with self._isolating_errors(job):
                self._planner.plan([job], self.cache.free_cells)
        if self.running == jobs:
            self._fail(jobs, error)

    def _run(self, plan: list[JobBatch]) -> None:
        batch = Batch(abort=self._abort if plan[0].abortable else None)
        spans: list[list[slice]] = []
        for work in plan:
            spans.append([])
            for entry in work.entries:
                sequence = entry.branch.sequence
                spans[-1].append(batch.add(sequence.id, len(sequence), entry.tokens, entry.outputs))
                self.cache.extend(sequence, entry.tokens)
        started = time.perf_counter()
        try:
            logits = self._context.decode(batch)
        except DecodeAborted:
            self._planner.record_abort(time.perf_counter() - started)
            self._roll_back(plan)
            return
        except Exception as error:
            self._fail([work.job for work in plan], error)
            return
        seconds = time.perf_counter() - started
        self._planner.record(plan, seconds)
        if self._drafter:
            self._drafter.reader.observe(batch, self.running)
        self.counters.decodes += 1
        self.counters.decode_seconds += seconds
        self.counters.busy_slots += len(self.running)
        for work, work_spans in zip(plan, spans, strict=True):
            self._unsent.append(work.job)
            with self._isolating_errors(work.job):
                self._advance(work, [logits[span] for span in work_spans])

    def _roll_back(self, plan: list[JobBatch]) -> None:
        for work in plan:
            with self._isolating_errors(work.job):
                for entry in work.entries:
                    sequence = entry.branch.sequence
                    self.cache.truncate(sequence, len(sequence) - len(entry.tokens))

    def _decode_image_tile(self, work: JobBatch, tile: Tile) -> None:
        self.send()
        self._unsent.append(work.job)
        [entry] = work.entries
        sequence = entry.branch.sequence
        with self._isolating_errors(work.job):
            self._context.decode_tile(sequence.id, len(sequence), tile)
            self.cache.extend(sequence, entry.tokens)
            self._advance(work, [[]])

    def _advance(self, work: JobBatch, logits: list[list[Logits]]) -> None:
        """Process one job's decode results. `logits` has a list of output rows for each entry."""
        job = work.job
        if not job.prefill_done:
            self._account_for_prompt(work, logits)
        if not work.samples:
            return
        if not job.remaining:
            self._finish(job, _LIMIT)
            return
        stop_reason = self._sample(job, work.draft, logits)
        if not job.decoder.guided:
            while len(job.branches) > 1:
                self.prompt_cache.release(job.branches.pop().sequence)
        if stop_reason := stop_reason or self._shift_full_branches(job):
            self._finish(job, stop_reason)
        elif job.request.report_held:
            job.outbox.append(job.uncommitted())

    def _account_for_prompt(self, work: JobBatch, logits: list[list[Logits]]) -> None:
        job = work.job
        main = job.branches[0]
        for entry, rows in zip(work.entries, logits, strict=True):
            size = len(entry.tokens) - len(work.draft)
            job.count(**{"prompt_n" if entry.branch is main else "cfg_prompt_n": size})
            self.counters.prompt_tokens += size
            if entry.branch is main and job.scores is not None:
                following = main.tokens[len(main.sequence) - len(entry.tokens) + 1 :]
                job.scores[len(main.tokens) - len(following) - 1 :] = [
                    logprobs_of(token, row, job.settings.n_probs)
                    for token, row in zip(following, rows, strict=False)
                ]
        if job.request.report_progress:
            job.outbox.append(job.progress())
        if work.samples:
            job.finish_prefill()
            if job.scores is not None:
                job.outbox.append(PromptLogprobs(job.index, job.scores))
                job.scores = None

    def _sample(self, job: Job, draft: list[int], logits: list[list[Logits]]) -> StopReason | None:
        """Sample one token, and one more for each draft token that is accepted."""
        job.count(draft_n=len(draft))
        for row, draft_token in enumerate([*draft, None], -len(draft) - 1):
            old = job.decoder.uncommitted
            step = job.decoder.advance([rows[row] for rows in logits])
            self._commit(job, step.outputs)
            new = [output.sampled.token for output in step.outputs] + job.decoder.uncommitted
            same = common_length(old, new)
            unchanged = [branch.replace_end(len(old) - same, new[same:]) for branch in job.branches]
            if step.stop_reason or new != [*old, draft_token]:
                break
            job.count(draft_n_accepted=1)
        for branch, length in zip(job.branches, unchanged, strict=True):
            roll_back = self.cache.undo_draft if draft else self.cache.truncate
            roll_back(branch.sequence, min(length, len(branch.tokens) - 1))
        return step.stop_reason

    def _commit(self, job: Job, outputs: list[OutputToken]) -> None:
        for output in outputs:
            job.commit(output, output.sampled.token in self._job_factory.vocabulary.end_tokens)

    def _shift_full_branches(self, job: Job) -> StopReason | None:
        """Context-shift each full branch, or return the stop reason if shifting is off."""
        for branch in job.branches:
            while len(branch.tokens) >= self._job_factory.n_ctx:
                job.truncated = True
                if not job.settings.context_shift:
                    return _LIMIT
                self.cache.cut(branch.sequence, *branch.shift())
        return None

    def _finish(self, job: Job, stop_reason: StopReason) -> None:
        self._commit(job, job.decoder.releasable())
        job.outbox.append(job.finished(stop_reason))
        self._retire(job)

    @contextmanager
    def _isolating_errors(self, job: Job) -> Iterator[None]:
        """An exception in the block fails this job and no other."""
        try:
            yield
        except Exception as error:
            self._fail([job], error)

    def _fail(self, jobs: list[Job], error: Exception) -> None:
        error = _client_error(error)
        for job in jobs:
            for sequence in self._sequences_of(job):
                self.cache.clear(sequence)
            job.outbox.append(error)
            self._retire(job)

    def _retire(self, job: Job) -> None:
        counters = self.counters
        counters.prompt_seconds += job.timings.prompt_ms / 1000
        counters.predicted_tokens += job.timings.predicted_n
        counters.predicted_seconds += job.timings.predicted_ms / 1000
        counters.longest_sequence = max(counters.longest_sequence, len(job.branches[0].sequence))
        [slot] = self._named_slot(job) or [job.slot]
        self.prompt_cache.slots.record(job.request.owner, slot, job.branches[0].sequence)
        self._release(job)
        self._unsent.append(job)
        self._preempted.clear()
        job.submission.requeue()

    def _preempt(self, job: Job) -> None:
        self._release(job)
        self.waiting.appendleft(job)

    def _release(self, job: Job) -> None:
        """A job that fails as it starts may still be waiting, and have only some sequences."""
        (self.running if job in self.running else self.waiting).remove(job)
        if self._drafter:
            self._drafter.release(job)
        for sequence in self._sequences_of(job):
            self.prompt_cache.release(sequence)

    def _sequences_of(self, job: Job) -> list[CachedSequence]:
        return [branch.sequence for branch in job.branches if branch.sequence in self.cache.busy]


def _client_error(error: Exception) -> Exception:
    if isinstance(error, SettingError | PictureError):
        return error
    if isinstance(error, LlamaError):
        return EngineError(str(error))
    # Log the traceback but not the exception's message, which may quote the request.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("A completion failed with %s:\n%s", type(error).__name__, frames)
    return EngineError("The server failed. Its log says where.")
