"""Making room, with children that only say that they are ready."""

import asyncio
import sys
from pathlib import Path

import pytest

from tiller.api.errors import ApiError
from tiller.engine.estimator import Estimate
from tiller.engine.gpu_need import GpuNeed
from tiller.router import children, pool
from tiller.router.children import LaunchSpec

# The first line of input has the key, and the second tells the child to end.
READY = """input(); print('{"url": "ready"}', flush=True); input()"""


def run(scenario, monkeypatch, *, max_loaded=0, memory=100, gpus=None, script=READY):
    monkeypatch.setattr(pool, "private_memory", lambda pid: 0)

    async def main():
        async def free_on_gpus(names):
            loaded = [child.need.gpus.wanted for child in models.children.values() if child.url]
            return {name: gpus[name] - sum(each.get(name, 0) for each in loaded) for name in names}

        command = [sys.executable, "-Sc", script]
        models = pool.Pool(command, max_loaded, lambda: memory, free_on_gpus)
        try:
            await asyncio.wait_for(scenario(models), 60)
        finally:
            await models.close()

    asyncio.run(main())


async def use(models, name, need=1, log=None, **gpus):
    async with models.lease(
        LaunchSpec(Path(name)), Estimate(host=need, gpus=GpuNeed(**gpus))
    ) as child:
        if log is not None:
            log.append(name)
        return child


def loaded(models):
    return {recipe.path.name for recipe in models.children}


def test_as_many_make_room_as_the_memory_needs(monkeypatch):
    async def scenario(models):
        for name in "abca":
            await use(models, name, 30)
        await use(models, "d", 60)
        assert loaded(models) == {"a", "d"}

    run(scenario, monkeypatch)


def test_only_models_on_the_same_gpu_make_room_there(monkeypatch):
    async def scenario(models):
        await use(models, "cpu")
        await use(models, "other", wanted={"B": 9})
        # All at once, so each is admitted while the one before it is still loading.
        await asyncio.gather(*(use(models, name, wanted={"A": 4}) for name in "abc"))
        assert loaded(models) == {"cpu", "other", "b", "c"}

        await use(models, "spread", wanted={"A": 0, "B": 3})
        assert len(loaded(models)) == 5
        await use(models, "pinned", wanted={"A": 0, "B": 2}, is_pinned=True)
        assert loaded(models) == {"cpu", "b", "c", "spread", "pinned"}

    run(scenario, monkeypatch, gpus={"A": 10, "B": 10})


def test_a_model_larger_than_the_gpu_has_it_alone_or_is_refused(monkeypatch):
    async def scenario(models):
        await use(models, "small", wanted={"A": 1})
        with pytest.raises(ApiError, match=r"on A, of .* -ngl"):
            await use(models, "by hand", wanted={"A": 30}, capacity={"A": 10})
        assert loaded(models) == {"small"}
        await use(models, "fitted", wanted={"A": 30}, capacity={"A": 10}, is_fitted=True)
        assert loaded(models) == {"fitted"}

    run(scenario, monkeypatch, gpus={"A": 10})


def test_requests_for_one_model_share_one_load(monkeypatch):
    async def scenario(models):
        for name in "ab":
            await use(models, name)
        assert len(set(await asyncio.gather(*(use(models, "c") for _ in range(5))))) == 1
        assert loaded(models) == {"b", "c"}

    run(scenario, monkeypatch, max_loaded=2)


def test_a_busy_model_cannot_keep_another_waiting_for_ever(monkeypatch):
    async def scenario(models):
        order = []
        async with models.lease(LaunchSpec(Path("a")), Estimate()):
            waiting = [asyncio.create_task(use(models, name, log=order)) for name in "bac"]
            await asyncio.sleep(0)
            assert not order
        await asyncio.gather(*waiting)
        assert order == ["b", "a", "c"]

    run(scenario, monkeypatch, max_loaded=1)


def test_a_model_that_does_not_end_when_told_still_makes_room(monkeypatch):
    async def scenario(models):
        await use(models, "a")
        await use(models, "b")
        assert [*models.children] == [LaunchSpec(Path("b"))]

    monkeypatch.setattr(children, "_ENDING_SECONDS", 0.1)
    run(scenario, monkeypatch, max_loaded=1, script=f"{READY}; input()")


def test_a_request_that_gives_up_waiting_costs_no_model_its_place(monkeypatch):
    async def scenario(models):
        async with models.lease(LaunchSpec(Path("a")), Estimate()) as first:
            waiting = asyncio.create_task(use(models, "b"))
            await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
        assert await use(models, "a") is first

    run(scenario, monkeypatch, max_loaded=1)
