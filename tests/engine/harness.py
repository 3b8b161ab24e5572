"""Drives the scheduler step by step, on llama.cpp or on a model of its cache."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from tiller.engine import EngineRequest
from tiller.engine.checkpoints import CheckpointBudget
from tiller.engine.detokenizer import Detokenizer
from tiller.engine.job import FinishedMessage, SampledMessage
from tiller.engine.job_factory import JobFactory
from tiller.engine.scheduler import Scheduler
from tiller.llama import Context, ContextOptions, LlamaError
from tiller.settings import parse_settings

ROOMY = CheckpointBudget(per_sequence=32, total_bytes=2**30)


def request(prompt, negative=(), weighted=(), owner="", score_prompt=False, **settings):
    defaults = {"temperature": 0, "repeat_penalty": 1, "n_predict": 8, "ignore_eos": True}
    return EngineRequest(
        list(prompt),
        parse_settings(defaults | settings),
        list(negative),
        list(weighted),
        owner=owner,
        score_prompt=score_prompt,
    )


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(40, 250, count).tolist()


@dataclass
class Run:
    job: object
    messages: list = field(default_factory=list)

    @property
    def result(self):
        assert isinstance(self.messages[-1], FinishedMessage), self.messages[-1]
        return self.messages[-1].result

    @property
    def choices(self):
        return [message.sampled for message in self.messages if isinstance(message, SampledMessage)]

    @property
    def is_over(self):
        return bool(self.messages) and isinstance(self.messages[-1], FinishedMessage)

    @property
    def text(self):
        """What a client has been sent so far."""
        assembler, groups = Detokenizer(), []
        for message in self.messages:
            if isinstance(message, SampledMessage):
                groups += assembler.push(message.sampled, message.piece, message.safe_bytes)
            elif isinstance(message, FinishedMessage):
                groups += assembler.finish(message.length)
        return "".join(token.content for group in groups for token in group)


class Rig:
    def __init__(
        self,
        context,
        vocabulary,
        n_ctx,
        slots=4,
        speculate=True,
        checkpoints=ROOMY,
        store=None,
        drafter=None,
    ):
        self.store = store
        self.context = context
        self.job_factory = JobFactory(
            vocabulary,
            n_ctx,
            context.cells,
            context.can_rewind,
            speculates=speculate,
            has_checkpoints=context.needs_checkpoints and checkpoints.per_sequence > 0,
        )
        self.scheduler = Scheduler(
            context,
            self.job_factory,
            slots=slots,
            checkpoints=checkpoints,
            store=store,
            drafter=drafter,
        )

    @classmethod
    def real(cls, model, n_ctx=256, cells=1024, sequences=24, ubatch=512, **options):
        settings = ContextOptions(threads=1, ubatch_size=ubatch)
        context = Context(model, settings, cells=cells, sequences=sequences, outputs=64)
        return cls(context, model.vocabulary, n_ctx, **options)

    def submit(self, request, conversation=""):
        run = Run(self.job_factory.job(0, request))
        if self.store and request.settings.cache_prompt:
            run.job.scope = self.store.open(request.owner, conversation)
        run.job.deliver = run.messages.extend
        self.scheduler.waiting.append(run.job)
        return run

    def submit_together(self, requests):
        runs = [self.submit(each) for each in requests]
        for run in runs:
            run.job.submission = runs[0].job.submission
        return runs

    def step(self):
        self.scheduler.step()
        self.scheduler.send()

    def drain(self):
        for _ in range(20_000):
            if not (self.scheduler.running or self.scheduler.waiting):
                return
            self.step()
        raise AssertionError("the scheduler makes no progress")

    def run(self, request, conversation=""):
        run = self.submit(request, conversation)
        self.drain()
        return run


@dataclass(eq=False)
class Cell:
    token: int
    position: int
    owners: set


class ModelledContext:
    """llama.cpp's unified cache as its source describes it, under a model with exact logits.

    The logits are a hash of what the sequence can see, so any wrong cell changes the reply.
    With `echoes` they favour repeating the context, which makes drafts pay.
    """

    ubatch_size = 32
    batch_size = 64
    max_outputs = 48
    has_short_window = False
    can_abort = True
    undo_depth = 0

    def __init__(self, size, cells, sequences=12, can_shift=True, can_rewind=True, echoes=False):
        self.size, self.cells, self.sequences, self.echoes = size, cells, sequences, echoes
        self.can_shift, self.can_rewind = can_shift and can_rewind, can_rewind
        self.needs_checkpoints = not can_rewind
        self.has_blocks = can_rewind
        self.restored = {}
        self.used = []
        self.batches = []
        self.fail_next = False

    def seen_by(self, sequence):
        cells = sorted((c for c in self.used if sequence in c.owners), key=lambda c: c.position)
        assert [cell.position for cell in cells] == list(range(len(cells)))
        return [cell.token for cell in cells]

    def decode(self, batch):
        assert 0 < len(batch) <= self.batch_size and len(batch.outputs) <= self.max_outputs
        assert len(self.used) + len(batch) <= self.cells
        self.batches.append(batch)
        rows = list(zip(batch.tokens, batch.positions, batch.sequences, strict=True))
        if self.fail_next:
            self.fail_next = False
            self.used += [Cell(token, at, {owner}) for token, at, owner in rows[::2]]
            raise LlamaError("the decode failed")
        self.used += [Cell(token, at, {owner}) for token, at, owner in rows]
        seen = {sequence: self.seen_by(sequence) for sequence in set(batch.sequences)}
        return [self._logits(seen[rows[row][2]][: rows[row][1] + 1]) for row in batch.outputs]

    def _logits(self, seen):
        random = np.random.default_rng(zlib.crc32(np.array(seen).tobytes()))
        logits = random.standard_normal(self.size, np.float32)
        if self.echoes and seen[-1] in seen[:-1] and random.random() < 0.9:
            logits[seen[seen.index(seen[-1]) + 1]] += 30
        return logits

    def copy(self, source, target):
        assert not self.seen_by(target)
        for cell in self.used:
            if source in cell.owners:
                cell.owners.add(target)

    def copy_range(self, source, target, start, end):
        for cell in self.used:
            if source in cell.owners and start <= cell.position < end:
                cell.owners.add(target)

    def save(self, sequence, whole=False):
        if whole:
            cells = [(cell.token, cell.position) for cell in self.used if sequence in cell.owners]
            return bytearray(np.array(cells, np.int32).tobytes())
        return bytearray(np.array(self.seen_by(sequence), np.int32))

    def restore(self, sequence, state, whole=False):
        if whole:
            assert not self.seen_by(sequence)
            cells = np.frombuffer(state, np.int32).reshape(-1, 2).tolist()
            self.used += [Cell(token, position, {sequence}) for token, position in cells]
            assert len(self.used) <= self.cells
            return
        saved = np.frombuffer(state, np.int32).tolist()
        assert saved == self.seen_by(sequence)[: len(saved)]
        self.restored[sequence] = len(saved)

    def can_resume(self, sequence, length):
        return True

    def truncate(self, sequence, length):
        if length and not self.can_rewind and self.restored.pop(sequence, None) != length:
            return False
        self._remove(sequence, length, float("inf"))
        return True

    def shift(self, sequence, start, count):
        assert self.can_shift
        self._remove(sequence, start, start + count)
        for cell in self.used:
            if sequence in cell.owners and cell.position >= start + count:
                cell.position -= count

    def _remove(self, sequence, start, end):
        assert 0 <= sequence < self.sequences
        for cell in self.used:
            if start <= cell.position < end:
                cell.owners.discard(sequence)
        self.used = [cell for cell in self.used if cell.owners]


class ScriptedContext(ModelledContext):
    """After each prompt it knows a few replies, each with a weight, and nothing else."""

    def __init__(self, vocabulary, scripts, cells, **options):
        super().__init__(vocabulary.size, cells, **options)
        self.scripts = [
            ([*vocabulary.tokenize(prompt + reply), vocabulary.eos], weight)
            for prompt, replies in scripts.items()
            for reply, weight in replies.items()
        ]

    def _logits(self, seen):
        weights = np.full(self.size, 1e-12, np.float32)
        for script, weight in self.scripts:
            if script[: len(seen)] == seen:
                weights[script[len(seen)]] += weight
        return np.log(weights)


def assert_accounted_for(rig):
    cache, context = rig.scheduler.cache, rig.context
    known = {sequence.id: sequence.tokens for sequence in cache.busy + cache.idle}
    assert len(known) == len(cache.busy + cache.idle)
    for sequence in range(context.sequences):
        assert context.seen_by(sequence) == known.get(sequence, [])
    assert cache.free_cells == context.cells - len(context.used)
    branches = [branch for job in rig.scheduler.running for branch in job.branches]
    assert {branch.sequence for branch in branches} == set(cache.busy)
    assert len(branches) == len(cache.busy)
