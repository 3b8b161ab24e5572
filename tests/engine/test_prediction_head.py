"""--spec-type draft-mtp, and drafts for a hybrid model, on llama.cpp with a tiny Qwen3.5."""

import asyncio
from contextlib import closing

import numpy as np
import pytest

from tests.cli.test_flags import no_variables, parsed  # noqa: F401
from tests.engine.harness import request, tokens
from tests.support.tiny_models import WIDTH
from tiller.cli.model_flags import engine_options
from tiller.engine import Engine, ResultEvent, TextEvent
from tiller.engine.costs import DecodeCosts
from tiller.engine.drafts.payoff import Acceptance
from tiller.engine.drafts.reader import DraftReader
from tiller.engine.sizing import least_memory
from tiller.llama import Batch, Context, ContextOptions, Model, ModelOptions
from tiller.llama.breakdown import HOST
from tiller.llama.heads import HeadContext

WITH_HEAD = ["--spec-type", "draft-mtp", "--spec-ngram-mod-n-max", 0]


@pytest.fixture(scope="module")
def path(make_tiny_model):
    """Large embeddings make the last token count most, so the head is often right, not always."""
    random = np.random.default_rng(2)
    size = Model(ModelOptions(make_tiny_model())).n_vocab
    added = {
        "token_embd.weight": random.normal(0, 2, (size, WIDTH)).astype(np.float32),
        "blk.2.nextn.eh_proj.weight": 8 * np.eye(WIDTH, 2 * WIDTH, dtype=np.float32),
    }
    return make_tiny_model(architecture="qwen35", layers=3, added=added)


@pytest.fixture(autouse=True)
def drafts_always_pay(monkeypatch):
    monkeypatch.setattr(DecodeCosts, "seconds", lambda self, rows: 1 + rows / 500)
    monkeypatch.setattr(DraftReader, "seconds", lambda self, unread: 0.001)
    monkeypatch.setattr(Acceptance, "chance", lambda *_: 0.8)


def options(path, *flags):
    return parsed("-m", path, "-t", 1, "-c", 256, *flags, into=engine_options)


def reply_to(engine, *requests):
    """For each request, its result and the log-probability of each token."""

    async def collect():
        with await engine.submit(requests) as events:
            return [event async for event in events]

    events = asyncio.run(collect())
    results = sorted((e for e in events if isinstance(e, ResultEvent)), key=lambda e: e.index)
    texts = [event for event in events if isinstance(event, TextEvent)]
    return [
        (
            each,
            [t.choice.logprobs.logprob for e in texts if e.index == each.index for t in e.tokens],
        )
        for each in results
    ]


def converse(engine):
    """Turns that go on from, share and backtrack over states from which drafts were undone."""

    def ask(prompt, count=30, **fields):
        return request(prompt, n_predict=count, n_probs=1, **fields)

    replies = reply_to(engine, ask(tokens(30), 60))
    history = tokens(30) + replies[0][0].tokens
    for stop in ("a", "e", "t"):
        replies += reply_to(engine, ask(history + tokens(5, 1), stop=[stop]))
        history += tokens(5, 1) + replies[-1][0].tokens
    replies += reply_to(engine, ask(history + tokens(4, 2), 8), ask(history + tokens(4, 3)))
    replies += reply_to(engine, ask(tokens(9, 4), negative=tokens(7, 5), cfg_scale=1.2))
    replies += reply_to(engine, ask(tokens(9, 6), banned_regex=["[a-m].[a-z]"]))
    return replies + reply_to(engine, ask(tokens(240, 7), 40, context_shift=True))


def test_a_state_that_was_just_undone_can_be_shared(path):
    model, text = Model(ModelOptions(path)), tokens(12)
    layout = {"cells": 256, "sequences": 3, "outputs": 4, "undo_depth": 3}

    def read(sequence, start, new):
        batch = Batch()
        batch.add(sequence, start, new, outputs=1)
        return context.decode(batch)[0].copy()

    with closing(Context(model, ContextOptions(1), **layout)) as context:
        expected = read(2, 0, text)
        read(0, 0, text[:10])
        read(0, 10, [text[10], 50, 51, 52])
        assert context.undo(0, 11)
        context.copy(0, 1)
        for sequence in (1, 0):
            assert read(sequence, 11, text[11:]) == pytest.approx(expected, abs=0.02)


@pytest.fixture(scope="module")
def undrafted(path):
    with closing(Engine(options(path))) as engine:
        return converse(engine)


@pytest.mark.parametrize("drafter", ["head", "model"])
def test_a_hybrid_model_writes_the_same_with_drafts(path, tiny_model_path, undrafted, drafter):
    flags = WITH_HEAD if drafter == "head" else ["-md", tiny_model_path]
    with closing(Engine(options(path, *flags))) as engine:
        drafted = converse(engine)
    for (result, logprobs), (plain, expected) in zip(drafted, undrafted, strict=True):
        assert result.tokens == plain.tokens and plain.timings.draft_n == 0
        assert logprobs == pytest.approx(expected, abs=0.02)
        assert result.timings.cache_n == plain.timings.cache_n
    timings = drafted[0][0].timings
    assert (15 if drafter == "head" else 0) <= timings.draft_n_accepted < timings.draft_n


def test_the_head_reads_each_token_with_the_state_before_it(path, monkeypatch):
    cells, decode = {}, HeadContext.decode

    def watched(self, batch):
        cells.update(
            zip(batch.positions, zip(batch.tokens, batch.states, strict=True), strict=True)
        )
        return decode(self, batch)

    monkeypatch.setattr(HeadContext, "decode", watched)
    with closing(Engine(options(path, *WITH_HEAD))) as engine:
        [(result, _)] = reply_to(engine, request(tokens(30), n_predict=40, n_probs=1))
    text, batch = tokens(30) + result.tokens, Batch()
    batch.add(0, 0, text, outputs=1)
    model = Model(ModelOptions(path))
    with closing(Context(model, ContextOptions(1), cells=256, sequences=1, outputs=1)) as context:
        context.keep_hidden_states()
        context.decode(batch)
        states = context.hidden_states(len(text)).copy()
    for position in range(60):
        assert cells[position][0] == text[position + 1]
        assert cells[position][1] == pytest.approx(states[position], abs=0.02)


def test_a_model_without_a_head_starts_and_says_so(tiny_model_path, caplog):
    Engine(options(tiny_model_path, *WITH_HEAD)).close()
    assert "draft-mtp has no effect" in caplog.text


def test_the_head_and_the_states_for_undoing_count_in_the_estimate(path):
    plain, drafted = (least_memory(options(path, *flags))[HOST] for flags in ([], WITH_HEAD))
    assert drafted.cache > plain.cache
    assert plain.weights < drafted.weights < 1.5 * plain.weights
