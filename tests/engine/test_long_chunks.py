"""A prompt that is alone is read in whole ubatches, which llama.cpp can abort."""

import pytest

from tests.engine.harness import Rig, request, tokens
from tiller.engine.checkpoints import CheckpointBudget
from tiller.engine.chunk_sizes import ChunkSizes
from tiller.llama import Model, ModelOptions

UBATCH = 256


@pytest.fixture(autouse=True)
def slow_model(monkeypatch):
    """With no time recorded, a timed chunk stays at 64 tokens."""
    monkeypatch.setattr(ChunkSizes, "record", lambda *_: None)


@pytest.fixture(scope="module", params=["llama", "mamba", "lfm2", "gemma3"])
def model(request, make_tiny_model):
    return Model(ModelOptions(make_tiny_model(architecture=request.param)))


class WatchedRig(Rig):
    """Notes each batch's size, and runs `during` once the next batch has been planned."""

    @classmethod
    def of(cls, model, **options):
        rig = cls.real(model, n_ctx=2048, cells=4096, sequences=8, ubatch=UBATCH, **options)
        rig.sizes, rig.during, decode = [], [], rig.context.decode

        def watched(batch):
            rig.sizes.append(len(batch))
            while rig.during:
                rig.during.pop()()
            return decode(batch)

        rig.context.decode = watched
        return rig

    def arrive_during_next_batch(self, each):
        run = self.submit(each)
        self.scheduler.waiting.remove(run.job)
        self.during.append(lambda: self.scheduler.add([run.job]))
        return run


def first_logprobs(run):
    return [logprob for _, logprob in run.choices[0].logprobs.top]


def test_a_prompt_that_is_alone_gets_whole_ubatches(tiny_model):
    rig = WatchedRig.of(tiny_model)
    rig.run(request(tokens(700), n_predict=1))
    assert rig.sizes == [UBATCH, UBATCH, 700 - 2 * UBATCH]


def test_a_cancellation_aborts_the_chunk_and_keeps_those_before(model):
    rig, each = WatchedRig.of(model), request(tokens(1400), n_probs=3)
    run = rig.submit(each)
    rig.step()
    rig.during.append(lambda: rig.scheduler.cancel([run.job]))
    rig.drain()
    assert rig.sizes == [UBATCH, UBATCH]
    again = rig.run(each)
    assert again.result.timings.cache_n == UBATCH
    fresh = WatchedRig.of(model).run(each)
    assert first_logprobs(again) == pytest.approx(first_logprobs(fresh), abs=0.03)


def test_a_short_request_overtakes_a_long_prompt_which_is_unharmed(model):
    rig, each = WatchedRig.of(model), request(tokens(1400), n_probs=3)
    long = rig.submit(each)
    rig.step()
    short = rig.arrive_during_next_batch(request(tokens(12, 1), n_predict=1))
    rig.step()
    assert len(long.job.branches[0].sequence) == UBATCH
    rig.step()
    assert short.job.timings.prompt_n > 0
    while not short.is_over:
        rig.step()
    assert len(long.job.branches[0].sequence) <= UBATCH + 3 * 64
    rig.drain()
    assert long.result.timings.prompt_n == 1400
    fresh = WatchedRig.of(model).run(each)
    assert first_logprobs(long) == pytest.approx(first_logprobs(fresh), abs=0.03)


def test_a_prompt_advances_though_every_request_for_it_is_superseded(tiny_model, monkeypatch):
    monkeypatch.setattr("tiller.engine.chunk_sizes._BACKOFF", 10**9)
    rig = WatchedRig.of(tiny_model)
    for _ in range(4):
        run = rig.submit(request(tokens(1400)))
        rig.during.append(lambda run=run: rig.scheduler.cancel([run.job]))
        rig.drain()
    assert rig.sizes == [UBATCH, 64, 64, 64]
    assert rig.run(request(tokens(1400))).result.timings.cache_n == 3 * 64


def test_a_request_that_must_queue_aborts_nothing(tiny_model):
    rig = WatchedRig.of(tiny_model, slots=1)
    long = rig.submit(request(tokens(700)))
    rig.arrive_during_next_batch(request(tokens(12, 1)))
    rig.step()
    assert len(long.job.branches[0].sequence) == UBATCH


def test_a_state_that_cannot_be_rolled_back_is_read_in_short_chunks(make_tiny_model):
    model = Model(ModelOptions(make_tiny_model(architecture="mamba")))
    rig = WatchedRig.of(model, checkpoints=CheckpointBudget())
    rig.run(request(tokens(700), n_predict=1))
    assert rig.sizes[:3] == [UBATCH, 64, 64]
