"""`n_cache_reuse`: cached chunks move, and no other request or stored entry sees them."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.engine.harness import Rig, assert_accounted_for, request, tokens
from tests.support.tiny_models import write_tiny_model
from tiller.engine.cache import Reuse
from tiller.engine.moved_chunks import plan_chunks
from tiller.engine.prompt_cache.store import PromptStore
from tiller.llama import Model, ModelOptions

A, B, C, D, E = (tokens(20, seed) for seed in range(5))
END = [7, 8]


def moving(prompt, min_chunk=8, **fields):
    return replace(request(prompt, n_cache_reuse=min_chunk, **fields), continues_prompt=True)


def infill(prompt, **fields):
    return replace(moving(prompt, **fields), before_cursor=[])


def reused(run):
    return run.result.timings.cache_n


def llama_server_reuse(cached, wanted, min_chunk):
    """How many tokens llama-server reuses: it tries each later start in the cache, in order."""
    old = new = 0
    while old < len(cached) and new < len(wanted):
        same = [a == b for a, b in zip(cached[old:], wanted[new:], strict=False)]
        size = [*same, False].index(False)
        is_taken = size >= min_chunk or (size and old == 0)
        old, new = (old + size, new + size) if is_taken else (old + 1, new)
    return new


def test_the_plan_reuses_what_llama_server_does():
    draw = random.Random(0)
    for _ in range(500):
        cached, wanted = (draw.choices([1, 0xD800], k=draw.randrange(40)) for _ in range(2))
        size = draw.randrange(1, 6)
        plan = plan_chunks(cached, wanted, size)
        kept = [t for at, t in enumerate(cached[: plan.end]) if all(at not in g for g in plan.gaps)]
        assert kept == wanted[: llama_server_reuse(cached, wanted, size)]


def test_chunks_close_up_after_two_removals(modelled):
    rig = modelled()
    rig.run(moving(A + B + C + D + E))
    run = rig.run(moving(A + C + E + END))
    assert reused(run) == 60
    assert run.result.tokens == modelled().run(request(A + C + E + END)).result.tokens
    assert_accounted_for(rig)


def test_moved_cells_serve_the_next_keystroke_and_move_again(modelled):
    rig = modelled()
    rig.run(moving(A + B + C + D))
    prompts = [B + C + D + END, B + C + D + E, C + D + E + END]
    assert [reused(rig.run(moving(prompt))) for prompt in prompts] == [60, 60, 60]


@pytest.mark.parametrize(
    ("second", "options"),
    [
        (moving(A + C + END, min_chunk=21), {}),
        (moving(A + C + END, min_chunk=0), {}),
        (request(A + C + END, n_cache_reuse=8), {}),
        (moving(A + C + END), {"can_shift": False}),
    ],
    ids=["short chunk", "off", "a chat", "no RoPE"],
)
def test_only_the_prefix_is_reused(modelled, second, options):
    rig = modelled(**options)
    rig.run(moving(A + B + C))
    assert reused(rig.run(second)) == 20


def test_moved_cells_stay_with_their_user_and_conversation_and_from_exact_requests(modelled):
    def after_a_move(then, conversation):
        rig = modelled(store=PromptStore(2**20, None, 0))
        rig.run(moving(A + B + C + D), "one")
        assert reused(rig.run(moving(A + C + D + END), "one")) == 60
        return reused(rig.run(then, conversation))

    for prompt, gained in [(A + C + D + END, 61), (A + D + END, 41)]:
        assert after_a_move(moving(prompt), "one") == gained
        assert after_a_move(moving(prompt), "two") == 20
        assert after_a_move(request(prompt), "one") == 20
        assert after_a_move(moving(prompt, owner="other"), "one") == 0


def test_cells_that_a_running_request_shares_do_not_move(modelled):
    rig, long = modelled(), moving(A + B + C + END, n_predict=30)
    rig.run(moving(A + B + C))
    running = rig.submit(long)
    rig.step()
    assert reused(rig.run(moving(A + C + END))) == 20
    assert running.result.tokens == modelled().run(long).result.tokens


def test_a_cancelled_request_frees_its_chunks_for_the_next_in_the_same_step(modelled):
    rig = modelled()
    superseded = rig.submit(infill(A + B + C + D, n_predict=40))
    while not superseded.choices:
        rig.step()
    superseded.job.cancelled = True
    latest = rig.submit(infill(B + C + D + END))
    rig.step()
    assert rig.scheduler.running == [latest.job]
    assert latest.choices and latest.job.timings.cache_n == 60


def test_the_prompt_cache_stores_no_moved_cell(modelled):
    rig = modelled(n_ctx=1024, cells=2048, store=PromptStore(2**20, None, 0))
    start, rest = tokens(270, 8), tokens(200, 9)
    rig.run(moving(start + B + rest))
    assert reused(rig.run(moving(start + rest + END))) == 470
    while rig.scheduler.cache.evict():
        pass
    assert reused(rig.run(request(start + rest + END))) == 256


def test_keystrokes_do_not_push_other_sequences_out(modelled):
    rig = modelled(cells=256)
    rig.run(request(E + END))
    for key in range(40, 60):
        rig.run(infill([*A, *B, *C, key, *D]))
    assert len(rig.scheduler.cache.idle) == 2
    assert reused(rig.run(request(E + END))) == 21


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_requests_keep_the_cache_in_order(modelled, seed):
    draw, runs = random.Random(seed), []
    rig = modelled(cells=300, store=PromptStore(2**20, None, 0))

    def prompt():
        return [token for part in (A, B, C, D, E) if draw.random() < 0.7 for token in part] + END

    for _ in range(25):
        guidance = {"negative": prompt(), "cfg_scale": 2} if draw.random() < 0.3 else {}
        runs.append(rig.submit(draw.choice([moving, infill, request])(prompt(), **guidance)))
        for _ in range(draw.randrange(14)):
            rig.step()
            assert_accounted_for(rig)
    rig.drain()
    for run in runs:
        assert run.result.tokens == modelled().run(run.job.request).result.tokens


def test_only_the_decode_that_rotates_moved_keys_cannot_be_aborted(tiny_model):
    rig = Rig.real(tiny_model)
    rig.run(moving(A + B + C))
    cache = rig.scheduler.cache
    sequence = cache.open("", reuse=Reuse(min_chunk=8))
    cache.adopt_chunks(sequence, A + C)
    cache.release(sequence)
    assert not rig.context.can_abort
    assert reused(rig.run(moving(A + C + END))) == 40
    assert rig.context.can_abort


def test_llama_cpp_gives_moved_keys_their_new_positions(tmp_path):
    """With one layer a cell depends only on its token and position, so a move is exact."""
    model = Model(ModelOptions(write_tiny_model(tmp_path / "one.gguf", layers=1)))
    rig, second = Rig.real(model), moving(A + C + E + END, n_probs=5)
    rig.run(moving(A + B + C + D + E))
    moved, fresh = rig.run(second), Rig.real(model).run(second)
    assert (reused(moved), reused(fresh)) == (60, 0)
    tops = [[choice.logprobs.top for choice in run.choices] for run in (moved, fresh)]
    np.testing.assert_allclose(*tops, atol=0.02)
