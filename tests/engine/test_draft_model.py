"""A draft model changes no reply, and is used only while it saves time on a simulated clock."""

import asyncio
import time
import zlib
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.harness import ModelledContext, Rig, assert_accounted_for, request, tokens
from tests.engine.test_scheduler import requests
from tests.support.tiny_models import EOS
from tiller.engine import Engine
from tiller.engine.costs import DecodeCosts
from tiller.engine.drafts.drafter import ModelDrafter
from tiller.engine.drafts.reader import DraftReader, LoadedDraft
from tiller.engine.options import DraftOptions, EngineOptions
from tiller.llama import ContextOptions, ModelOptions

FAST_ROWS, CPU_ROWS, SLOW_ROWS = 0.01, 0.2, 1.0


class TimedContext(ModelledContext):
    """A decode takes `step` seconds, and each further row the share `row` of that.

    At the share `wrong` of all places it is as sure as ever, but of other tokens.
    """

    batch_size = 2048

    def __init__(self, clock, size, cells, step, row, wrong=0, sharpness=4, **options):
        super().__init__(size, cells, **options)
        self.clock, self.step, self.row = clock, step, row
        self.wrong, self.sharpness = wrong, sharpness

    def decode(self, batch):
        self.clock.now += self.step * (1 + self.row * (len(batch) - 1))
        return super().decode(batch)

    def _logits(self, seen):
        logits = super()._logits(seen) * np.float32(self.sharpness)
        is_wrong = zlib.adler32(repr(seen).encode()) * 7919 % 1009 < self.wrong * 1009
        return logits[::-1].copy() if is_wrong else logits


@pytest.fixture(scope="module")
def clock():
    clock = SimpleNamespace(now=1.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "perf_counter", lambda: clock.now)
        yield clock


@pytest.fixture(scope="module")
def make(tiny_model, clock):
    vocabulary = tiny_model.vocabulary

    def make(wrong=None, row=FAST_ROWS, step=0.02, n_ctx=600, cells=1200, window=600, more=0):
        """Without `wrong` there is no draft model. `step` is its time, beside the model's 1."""
        drafter = draft = None
        if wrong is not None:
            size = vocabulary.size + more
            draft = TimedContext(clock, size, 2 * window, step / 10, 0.1, wrong)
            reader = DraftReader(LoadedDraft(draft, window, size), vocabulary.size)
            reader.warm_up()
            drafter = ModelDrafter(reader)
        context = TimedContext(clock, vocabulary.size, cells, 0.1, row)
        rig = Rig(context, vocabulary, n_ctx, drafter=drafter)
        rig.draft = draft
        return rig

    return make


def drawn(**fields):
    return request(tokens(20), **{"temperature": 1, "seed": 5, "n_predict": 60} | fields)


def grammar(rule):
    return {"grammar": f"root ::= {rule}", "ignore_eos": False}


CASES = {
    "greedy": {"temperature": 0},
    "sampled": {},
    "penalties": {"repeat_penalty": 1.5, "dry_multiplier": 1, "loop_penalty": 1},
    "xtc": {"xtc_probability": 0.5},
    "mirostat": {"mirostat": 2},
    "probabilities": {"n_probs": 3},
    "grammar": grammar("([a-m] [0-9]){40}"),
    "guided": {"negative": tokens(9, 1), "cfg_scale": 1.1, "cfg_trace": True},
    "bans": {"banned_regex": ["[a-h][a-z]", "[0-4]"]} | grammar("[a-z0-9]{70}"),
    "rules": {"letter_case": "lower", "ignore_eos": False, "logit_bias": [[EOS, -99]]},
}


@pytest.mark.parametrize("case", CASES)
def test_a_seed_gives_the_same_reply_with_a_draft_model(make, case):
    each = drawn(**CASES[case])
    plain, drafted = make().run(each), make(wrong=0.25).run(each)
    assert drafted.choices == plain.choices
    timings = drafted.result.timings
    assert plain.result.timings.draft_n_accepted + 5 < timings.draft_n_accepted < timings.draft_n


@pytest.mark.parametrize("case", ["penalties", "grammar"])
def test_a_draft_follows_the_replys_penalties_and_grammar(make, case):
    rig = make(wrong=0)
    rig.scheduler._planner._draft_limit = 0
    timings = rig.run(drawn(**CASES[case], temperature=0)).result.timings
    assert timings.draft_n_accepted == timings.draft_n > 20


def speedup(make, clock, replies=3, **machine):
    def seconds(rig):
        started = clock.now
        for seed in range(replies):
            rig.run(request(tokens(30, seed), n_predict=150))
        return clock.now - started

    return seconds(make(row=machine["row"])) / seconds(make(**machine))


@pytest.mark.parametrize(
    ("machine", "least"),
    [
        ({"wrong": 0.15, "row": CPU_ROWS, "step": 0.15}, 1.2),
        ({"wrong": 1, "row": CPU_ROWS, "step": 0.15}, 0.97),
        ({"wrong": 0, "row": SLOW_ROWS, "step": 0.15}, 0.97),
        ({"wrong": 0, "row": CPU_ROWS, "step": 1}, 0.97),
    ],
    ids=["a good draft", "a useless draft", "dear rows", "a slow draft"],
)
def test_drafting_goes_on_only_while_it_pays(make, clock, machine, least):
    assert speedup(make, clock, **machine) > least


def test_a_long_prompt_is_not_read_for_a_short_reply(make):
    rig = make(wrong=0, step=0.15)
    warm_ups = len(rig.draft.batches)
    rig.run(request(tokens(400), n_predict=12))
    assert len(rig.draft.batches) == warm_ups
    assert rig.run(request(tokens(400), n_predict=150)).result.timings.draft_n_accepted > 50


def test_a_request_limits_its_drafts(make):
    def longest(**fields):
        rig = make(wrong=0)
        rig.run(request(tokens(20), n_predict=50, **fields))
        return max(len(batch.outputs) for batch in rig.context.batches) - 1

    assert longest() > longest(**{"speculative.n_max": 2}) == 2
    assert longest(**{"speculative.n_max": 0}) == longest(**{"speculative.p_min": 1}) == 0
    assert longest(cache_prompt=False) == 0


def test_the_next_turn_is_not_read_again_but_another_users_is(make):
    rig = make(wrong=0)

    def longest_read(owner):
        rig.draft.batches.clear()
        rig.run(request(tokens(100), n_predict=60, owner=owner))
        return max(map(len, rig.draft.batches))

    assert longest_read("ann") > 90 and longest_read("ann") < 16 and longest_read("bob") > 90


@pytest.mark.parametrize("machine", [{"window": 24}, {"more": -60}, {"more": 60}], ids=str)
def test_a_shorter_context_or_another_size_of_vocabulary(make, machine):
    rig, each = make(wrong=0, **machine), drawn(n_predict=90)
    assert rig.run(each).result.tokens == make().run(each).result.tokens
    batches = rig.draft.batches
    assert len(batches) > 12
    assert max(at for batch in batches for at in batch.positions) < machine.get("window", 600)
    assert max(token for batch in batches for token in batch.tokens) < rig.draft.size


def test_a_failure_of_the_draft_model_fails_no_request(make):
    rig = make(wrong=0)
    run = rig.submit(drawn())
    for _ in range(8):
        rig.step()
    rig.draft.fail_next = True
    rig.drain()
    assert not rig.draft.fail_next
    assert run.result.tokens == make().run(drawn()).result.tokens


def test_several_users_are_drafted_for_in_one_batch(make):
    rig = make(wrong=0.1)
    runs = [rig.submit(request(tokens(9, seed), n_predict=40)) for seed in range(3)]
    rig.drain()
    assert all(run.result.timings.draft_n_accepted > 10 for run in runs)
    assert max(len(batch.outputs) for batch in rig.draft.batches) == 3


@settings(max_examples=12)
@given(st.lists(st.tuples(requests, st.integers(0, 9), st.booleans()), max_size=6))
def test_random_traffic_in_small_caches_mixes_no_reply(make, arrivals):
    rig, runs = make(wrong=0.2, n_ctx=40, cells=80, window=32), []
    for each, steps, cancel in arrivals:
        runs.append(rig.submit(each))
        for _ in range(steps):
            rig.step()
            assert_accounted_for(rig)
        runs[len(runs) // 2].job.cancelled |= cancel
    rig.drain()
    rig.scheduler._drafter.reader.drop_idle()
    assert not rig.draft.used
    for run in runs:
        if not run.job.cancelled:
            assert run.result.tokens == make(n_ctx=40).run(run.job.request).result.tokens


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "gpt2"])
def test_on_llama_cpp_a_model_drafts_for_itself(make_tiny_model, monkeypatch, architecture):
    monkeypatch.setattr(DecodeCosts, "seconds", lambda self, rows: 1 + rows / 50)
    monkeypatch.setattr(DecodeCosts, "is_measured", True)
    monkeypatch.setattr(DraftReader, "seconds", lambda self, unread: 0.01)
    monkeypatch.setattr(DraftReader, "chunk_size", 32)
    path, context = make_tiny_model(architecture=architecture), ContextOptions(threads=1)
    draft = DraftOptions(ModelOptions(path), context)
    options = EngineOptions(draft.model, context, n_ctx=256, draft_limit=0, draft=draft)

    async def write(engine, **fields):
        each = request(tokens(50), n_predict=60, temperature=0.2, seed=1, **fields)
        with await engine.submit([each]) as events:
            return [event async for event in events][-1]

    with closing(Engine(options)) as engine:
        plain, drafted = asyncio.run(write(engine, spec_draft_n_max=0)), asyncio.run(write(engine))
    assert drafted.tokens == plain.tokens
    assert plain.timings.draft_n == 0 and drafted.timings.draft_n_accepted > 30
