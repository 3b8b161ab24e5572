"""Decides which tokens go into the next batch."""

from dataclasses import dataclass, field

from tiller.engine.cache import KvCache
from tiller.engine.checkpoint_positions import will_save_for
from tiller.engine.chunk_sizes import ChunkSizes
from tiller.engine.costs import DecodeCosts, draft_lengths, offers_of
from tiller.engine.drafts.drafter import ModelDrafter
from tiller.engine.job import Branch, Job
from tiller.engine.prefixes import common_length
from tiller.llama import Context
from tiller.llama.patches import Tile


@dataclass
class BatchEntry:
    branch: Branch
    tokens: list[int]
    outputs: int


@dataclass
class JobBatch:
    """One job's part of a batch."""

    job: Job
    entries: list[BatchEntry] = field(default_factory=list)
    samples: bool = False
    """Whether every branch reaches its last token in this batch, so that one can be sampled."""
    draft: list[int] = field(default_factory=list)
    """Speculative tokens that every branch evaluates, to be verified by sampling."""
    tile: Tile | None = None
    """The image tile that the only entry stands for. It is decoded after the text batch."""
    abortable: bool = False
    """Whether the batch is a long chunk, which a cancellation or a new request aborts."""

    @property
    def rows(self) -> int:
        return sum(len(entry.tokens) for entry in self.entries)


class BatchPlanner:
    def __init__(
        self, context: Context, n_ctx: int, draft_limit: int, drafter: ModelDrafter | None
    ) -> None:
        self._drafter = drafter
        self._context = context
        self._n_ctx = n_ctx
        self._draft_limit = draft_limit
        self._costs = DecodeCosts()
        self._chunks = ChunkSizes()
        self._steps = 0

    def plan(self, jobs: list[Job], free_cells: int) -> list[JobBatch]:
        """Give each generating job its next token, and the time left to the prefills."""
        plan = [_sampling_batch(job, []) for job in jobs if not job.is_prefilling]
        if len(plan) == len(jobs):
            self._add_draft_tokens(plan, free_cells)
            return plan
        if _is_repeatable(jobs):
            size = self._context.ubatch_size
        else:
            size = self._chunks.beside_streams() if plan else self._chunks.alone(_backlog(jobs))
        return self._add_prefills(plan, jobs, size)

    def long_chunk(self, jobs: list[Job], cache: KvCache) -> list[JobBatch]:
        """A whole ubatch of prompts, if that is slow and none of the jobs would wait for it.

        A mixture of experts needs so many rows to read each expert's weights only a few times.
        There is no such chunk where aborting it would lose more than the chunk itself.
        """
        ubatch = self._context.ubatch_size
        shortest = min(_backlog([job]) for job in jobs)
        if (
            not self._context.can_abort
            or min(ubatch, shortest) <= self._chunks.alone(_backlog(jobs))
            or (len(jobs) > 1 and shortest < ubatch)
            or (self._chunks.is_backing_off and not _is_repeatable(jobs))
        ):
            return []
        plan = self._add_prefills([], jobs, ubatch)
        sequences = [entry.branch.sequence for work in plan for entry in work.entries]
        if (
            any(work.tile for work in plan)
            # A batch of several recurrent states also moves the states of sequences outside it.
            or (len(sequences) > 1 and not self._context.can_rewind)
            or not all(map(cache.can_return_to_end, sequences))
        ):
            return []
        for work in plan:
            work.abortable = True
        return plan

    def record_abort(self, seconds: float) -> None:
        self._chunks.record_abort(seconds)
        # A short prompt that caused the abort goes first in the next step.
        self._steps = 0

    def _in_reading_order(self, jobs: list[Job]) -> list[Job]:
        """Oldest first; but in every other step, a much shorter prompt goes before the rest."""
        first, shortest = jobs[0], min(jobs, key=lambda job: _backlog([job]))
        if self._steps % 2 or 2 * _backlog([shortest]) >= _backlog([first]):
            return jobs
        return sorted(jobs, key=lambda job: job is not shortest)

    def _add_prefills(self, plan: list[JobBatch], jobs: list[Job], chunk: int) -> list[JobBatch]:
        room = self._context.batch_size - sum(len(job.branches) for job in jobs)
        outputs = self._context.max_outputs - sum(len(job.branches) for job in jobs)
        budget = min(room, chunk)
        ahead: list[tuple[Job, Branch]] = []
        for job in self._in_reading_order([job for job in jobs if job.is_prefilling]):
            # At most one image tile per step, since encoding it stalls every stream.
            if not any(work.tile for work in plan) and (tile_batch := self._next_tile(job, ahead)):
                plan.append(tile_batch)
                ahead.append((job, tile_batch.entries[0].branch))
                continue
            entries = []
            for branch in job.branches:
                scored = job.scores is not None and branch is job.branches[0]
                size = min(budget, branch.text_backlog, outputs if scored else budget)
                if position := branch.next_checkpoint:
                    size = min(size, position - len(branch.sequence))
                if size and (scored or not self._can_share_later(job, branch, ahead)):
                    entries.append(BatchEntry(branch, branch.pending[:size], size if scored else 0))
                    ahead.append((job, branch))
                    budget -= size
                    outputs -= entries[-1].outputs
            unread = sum(b.backlog for b in job.branches) - sum(len(e.tokens) for e in entries)
            if not unread and not any(branch.next_checkpoint for branch in job.branches):
                plan.append(_sampling_batch(job, entries))
            elif entries:
                plan.append(JobBatch(job, entries))
        return plan

    def _next_tile(self, job: Job, ahead: list[tuple[Job, Branch]]) -> JobBatch | None:
        for branch in job.branches:
            tile = branch.tiles.get(len(branch.sequence))
            if tile and not self._can_share_later(job, branch, ahead):
                return JobBatch(
                    job, [BatchEntry(branch, branch.pending[: tile.size], 0)], tile=tile
                )
        return None

    def record(self, plan: list[JobBatch], seconds: float) -> None:
        self._steps += 1
        rows = sum(work.rows for work in plan)
        if all(w.samples and w.rows == len(w.entries) * (1 + len(w.draft)) for w in plan):
            self._costs.record(rows, seconds)
        else:
            self._chunks.record(rows, seconds)

    def _can_share_later(self, job: Job, branch: Branch, ahead: list[tuple[Job, Branch]]) -> bool:
        """Whether another branch in this batch prefills the same tokens, to be shared later."""
        return any(
            job.may_share_with(other_job)
            and other.sequence.shifted_from is None
            and (
                will_save_for(other, branch)
                if self._context.needs_checkpoints
                else common_length(branch.tokens[:-1], other.tokens) > len(branch.sequence)
            )
            for other_job, other in ahead
        )

    def _add_draft_tokens(self, plan: list[JobBatch], free_cells: int) -> None:
        longest = self._longest_draft(plan)
        limits = {work.job: min(longest, self._room_for_draft(work.job)) for work in plan}
        drafts = {
            job: job.decoder.draft_tokens(min(limit, self._draft_limit))
            for job, limit in limits.items()
        }
        spare_rows = min(free_cells, self._context.max_outputs) - sum(work.rows for work in plan)
        if better := self._drafter and self._drafter.improve(
            drafts, limits, self._costs, spare_rows
        ):
            drafts, lengths = better, [len(draft) for draft in better.values()]
        elif any(drafts.values()):
            lengths = draft_lengths(offers_of(drafts), self._costs, spare_rows)
        else:
            return
        for work, length in zip(plan, lengths, strict=True):
            work.draft = [token for token, _ in drafts[work.job][:length]]
            for entry in work.entries:
                entry.tokens += work.draft
                entry.outputs += length

    def _longest_draft(self, plan: list[JobBatch]) -> int:
        context = self._context
        if context.can_rewind:
            return context.max_outputs
        # A later ubatch moves the recurrent states of an earlier one without what undoes them, and
        # only sequences with equally many tokens share a ubatch.
        fitting = context.ubatch_size // plan[0].rows - 1
        return max(0, min(context.undo_depth, fitting)) if len(plan) == 1 else 0

    def _room_for_draft(self, job: Job) -> int:
        room = self._n_ctx - max(len(branch.tokens) for branch in job.branches)
        remaining = job.remaining - len(job.decoder.held)
        return max(0, min(remaining, room) - 1) if job.settings.cache_prompt else 0


def _backlog(jobs: list[Job]) -> int:
    return sum(branch.backlog for job in jobs for branch in job.branches)


def _is_repeatable(jobs: list[Job]) -> bool:
    """Logits depend on the batch's shape, so a repeatable request cannot go by the clock."""
    return len(jobs) == 1 and not jobs[0].settings.cache_prompt


def _sampling_batch(job: Job, begun: list[BatchEntry]) -> JobBatch:
    outputs = {entry.branch: entry.outputs for entry in begun}
    entries = [BatchEntry(b, b.pending, outputs.get(b, 0) + 1) for b in job.branches]
    return JobBatch(job, entries, samples=True)
