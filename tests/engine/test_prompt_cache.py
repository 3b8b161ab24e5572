"""Prompts that outlive the KV cache, in memory and on disk."""

import os
import random
import shutil
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from tests.engine.harness import Rig, assert_accounted_for, request, tokens
from tests.engine.test_real_cache import ROUNDING, logprobs
from tests.support.tiny_models import write_tiny_lora
from tiller.engine import EngineOptions
from tiller.engine.prompt_cache import offload
from tiller.engine.prompt_cache.disk import erase_from_disk
from tiller.engine.prompt_cache.keys import fingerprint
from tiller.engine.prompt_cache.snapshots import read_snapshot, write_snapshot
from tiller.engine.prompt_cache.store import PromptStore
from tiller.llama import ContextOptions, Model, ModelOptions
from tiller.llama.rope import RopeOptions

LARGE = 2**26
LONG = tokens(330)


@pytest.fixture
def new_store(tmp_path):
    with ExitStack() as stores:
        yield lambda ram=0, disk=LARGE: stores.enter_context(
            closing(PromptStore(ram, tmp_path, disk))
        )


@pytest.fixture
def start(tiny_model, new_store):
    """Call for an engine as after a restart: its KV cache is empty, and the disk is not."""

    def make(model=tiny_model, ram=0, disk=LARGE, **options):
        return Rig.real(model, n_ctx=512, store=new_store(ram, disk), **options)

    return make


@pytest.fixture(scope="module", params=["llama", "gpt2", "qwen2vl", "mamba", "lfm2", "gemma3"])
def model(request, make_tiny_model):
    return Model(ModelOptions(make_tiny_model(architecture=request.param)))


def saved(rig, each, conversation=""):
    run = rig.run(each, conversation)
    rig.scheduler.save_all()
    return run


def reused(rig, each, conversation=""):
    return rig.run(each, conversation).result.timings.cache_n


def files(folder):
    return sorted(folder.rglob("*.kv"), key=lambda path: int(path.name.partition("-")[0]))


@pytest.mark.parametrize("turn", ["next", "again"])
def test_every_branch_comes_back_after_a_restart_with_the_same_logits(model, start, turn):
    main, negative, steering = LONG, LONG[:9] + tokens(320, 1), {"cfg_scale": 2, "n_probs": 3}
    reply = saved(start(model), request(main, negative, **steering)).result.tokens
    more = reply + tokens(5, 2) if turn == "next" else []
    each = request(main + more, negative + more, **steering)

    back, fresh = start(model).run(each), Rig.real(model, n_ctx=512).run(each)
    assert max(back.result.timings.prompt_n, back.result.timings.cfg_prompt_n) < 30
    assert back.result.timings.cache_n + back.result.timings.prompt_n == len(main + more)
    assert logprobs(back) == pytest.approx(logprobs(fresh), abs=3 * ROUNDING)


def test_a_prompt_outlives_eviction_in_memory_alone(model, start, tmp_path):
    rig, each = start(model, ram=LARGE, disk=0, cells=512, ubatch=32), request(LONG, n_probs=3)
    first = rig.run(each)
    rig.run(request(tokens(400, 1)))
    back = rig.run(each)
    assert back.result.timings.prompt_n < 30 and not any(tmp_path.iterdir())
    assert logprobs(back) == pytest.approx(logprobs(first), abs=ROUNDING)


def test_an_edit_in_the_middle_gives_what_a_fresh_cache_gives(model, start):
    saved(start(model), request(LONG))
    edited = request(LONG[:200] + tokens(140, 1), n_probs=3)
    rig = start(model)
    back = rig.run(edited)
    assert back.result.timings.cache_n == (192 if rig.context.has_blocks else 0)
    fresh = Rig.real(model, n_ctx=512).run(edited)
    assert logprobs(back) == pytest.approx(logprobs(fresh), abs=ROUNDING)


def test_a_full_size_window_comes_back_only_at_its_end(make_tiny_model, start):
    model = Model(ModelOptions(make_tiny_model(architecture="gemma3")))
    reply = saved(start(model, cells=512), request(LONG)).result.tokens
    for prompt, cache_n in ((LONG, 0), (LONG + reply, 337)):
        each = request(prompt, n_probs=3)
        back, fresh = start(model, cells=512).run(each), Rig.real(model, n_ctx=512).run(each)
        assert back.result.timings.cache_n == cache_n
        assert logprobs(back) == pytest.approx(logprobs(fresh), abs=ROUNDING)


def test_a_turn_writes_only_its_new_blocks(start, tmp_path):
    rig = start()
    saved(rig, request(LONG))
    before = [path.stat().st_ino for path in files(tmp_path)]
    saved(rig, request(LONG + tokens(70, 1)))
    assert [path.stat().st_ino for path in files(tmp_path)][:-1] == before


def test_a_recurrent_chat_keeps_one_entry(make_tiny_model, start, tmp_path):
    rig = start(Model(ModelOptions(make_tiny_model(architecture="mamba"))))
    saved(rig, request(LONG), "chat")
    saved(rig, request(LONG + tokens(70, 1)), "chat")
    assert [path.name[:4] for path in files(tmp_path)] == ["384-"]


def test_only_the_same_person_and_conversation_get_it_back(start):
    saved(start(), request(LONG, owner="/ann"), "chat")
    assert reused(start(), request(LONG, owner="/bob"), "chat") == 0
    assert reused(start(), request(LONG, owner="/ann"), "other") == 0
    assert reused(start(), request(LONG, owner="/ann", cache_prompt=False), "chat") == 0
    assert reused(start(), request(LONG, owner="/ann", score_prompt=True), "chat") == 0
    assert reused(start(), request(LONG, owner="/ann"), "chat") == 320


def test_it_is_bound_to_a_requests_lora_scales(tiny_model_path, start, tmp_path):
    adapters = ((write_tiny_lora(tmp_path / "lora.gguf"), 1.0),)
    model = Model(ModelOptions(tiny_model_path, adapters=adapters))

    def cached_at(scale):
        rig = start(model)
        rig.job_factory = replace(rig.job_factory, adapters=model.adapters)
        return saved(rig, request(LONG, lora=[{"id": 0, "scale": scale}])).result.timings.cache_n

    assert [cached_at(scale) for scale in (1, 0.5, 0, 0.5)] == [0, 0, 0, 320]


def test_the_fingerprint_follows_all_that_changes_a_cell(tmp_path):
    first, second, other = (tmp_path / f"m-0000{n}-of-00002.gguf" for n in (1, 2, 3))
    for path in (first, second, other):
        path.write_text("weights")
    model = ModelOptions(first, adapters=((other, 1),))
    changes = [
        {"adapters": ()},
        {"control_vectors": ((other, 1),)},
        {"control_vectors": ((other, 2),)},
        {"control_vector_layers": (1, 2)},
        {"rope": RopeOptions(rope_freq_base=5)},
        {"metadata": (("key", 1),)},
    ]
    contexts = [{"cache_type_k": "q8_0"}, {"cache_type_v": "q8_0"}, {"flash_attention": "off"}]
    prints = [fingerprint(EngineOptions(replace(model, **each))) for each in [{}, *changes]]
    prints += [fingerprint(EngineOptions(model, ContextOptions(**each))) for each in contexts]
    assert fingerprint(EngineOptions(model, ContextOptions(threads=3), n_ctx=99)) == prints[0]
    for path in (first, second, other):
        path.write_text("new weights")
        prints.append(fingerprint(EngineOptions(model)))
    assert len(set(prints)) == len(prints)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def with_foreign_state(path):
    write_snapshot(path, replace(read_snapshot(path), state=bytearray(b"not llama.cpp's")))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: flip(path, -100),
        lambda path: flip(path, 45),
        lambda path: flip(path, 15),
        lambda path: os.truncate(path, 1000),
        lambda path: os.truncate(path, 0),
        lambda path: shutil.copy(files(path.parent)[0], path),
        with_foreign_state,
    ],
)
def test_a_damaged_entry_is_read_again_and_replaced(start, tmp_path, damage):
    each = request(LONG, n_probs=3)
    first = saved(start(), each)
    damage(files(tmp_path)[2])
    back = saved(start(), each)
    assert back.result.timings.cache_n == 128
    assert logprobs(back) == pytest.approx(logprobs(first), abs=ROUNDING)
    assert reused(start(), each) == 320


def test_the_disk_keeps_its_size_and_drops_the_oldest_from_its_end(start, tmp_path):
    prompts = [request(tokens(330, seed)) for seed in range(3)]
    saved(start(), prompts[0])
    limit = int(sum(path.stat().st_size for path in files(tmp_path)) * 2.5)
    for each in (prompts[1], prompts[0], prompts[2]):
        saved(start(disk=limit), each)
    assert sum(path.stat().st_size for path in files(tmp_path)) <= limit
    assert [reused(start(), each) for each in prompts] == [320, 128, 320]


@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_a_tier_that_is_too_small_keeps_the_start(start, tmp_path, tier):
    saved(start(), request(LONG), "measured")
    limit = int(files(tmp_path)[0].stat().st_size * 2.5)
    rig = start(**{"disk": 0, tier: limit})
    saved(rig, request(LONG))
    assert rig.scheduler.cache.evict() and reused(rig, request(LONG)) == 128


def test_files_and_folders_are_the_owners_alone(start, tmp_path):
    saved(start(), request(LONG))
    assert files(tmp_path)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_nothing_that_began_before_an_erasure_is_written_after_it(start, tmp_path):
    """The engine is not told, as when another process erases."""
    rig = start(ram=LARGE)
    saved(rig, request(LONG, owner="/"), "chat")
    rig.submit(request(LONG + tokens(70, 1), owner="/"), "chat")
    rig.step()
    erase_from_disk(tmp_path, "key/ann", ["chat"])
    rig.run(request(tokens(5), owner="/"), "chat")
    rig.scheduler.save_all()
    assert files(tmp_path) == []


def test_streams_go_on_while_a_prompt_is_saved_and_restored(start, monkeypatch):
    saved(start(), request(LONG))
    monkeypatch.setattr(offload, "_RESTORE_SECONDS", 0)
    monkeypatch.setattr(offload, "_SAVE_SECONDS", 0)
    rig = start(speculate=False)
    stream = rig.submit(request(tokens(5, 1), n_predict=100))
    back = rig.submit(request(LONG, n_predict=1))
    lengths = []
    while not back.is_over:
        rig.step()
        lengths.append(len(back.job.branches[0].sequence))
        assert len(stream.choices) == len(lengths)
    assert lengths[:3] == [128, 192, 256]
    before = len(stream.choices)
    while rig.scheduler.prompt_cache.offloader.has_unsaved:
        rig.step()
    assert len(stream.choices) == before + 5


@pytest.mark.parametrize("can_rewind", [True, False])
def test_a_crowded_cache_gives_every_reply_as_if_alone(
    modelled, new_store, monkeypatch, can_rewind
):
    """The modelled logits hash the whole context, so one wrong cell changes a reply."""
    for name, value in {"BLOCK": 8, "MIN_TOKENS": 16, "_RESTORE_SECONDS": 0}.items():
        monkeypatch.setattr(offload, name, value)
    draw, shape = random.Random(1), {"n_ctx": 96, "can_rewind": can_rewind}
    rig = modelled(cells=200, sequences=7, store=new_store(ram=8000), **shape)
    loads, load = [], rig.scheduler.cache.load
    rig.scheduler.cache.load = lambda *arguments: loads.append(1) or load(*arguments)

    def prompt():
        return (tokens(11) + tokens(70, draw.randrange(5)))[: draw.randrange(30, 80)]

    runs = []
    for _ in range(80):
        each = request(prompt(), prompt(), cfg_scale=draw.choice([1, 2]), n_predict=5)
        runs.append((each, rig.submit(each, draw.choice("ab"))))
        for _ in range(draw.randrange(12)):
            rig.step()
            assert_accounted_for(rig)
        if draw.random() < 0.1:
            runs.pop()[1].job.cancelled = True
    rig.drain()
    assert len(loads) > 10
    for each, run in runs:
        assert run.result.tokens == modelled(**shape).run(each).result.tokens
