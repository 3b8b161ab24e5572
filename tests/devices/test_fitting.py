"""--fit, on workers that report 600 and 300 MiB, and files with the shapes of real models."""

import psutil
import pytest

from tests.support.sized_models import write_sized_model
from tiller.engine import Embedder, Engine
from tiller.engine.sizing import least_memory, plan_memory
from tiller.guards.limits import MIB


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """12 layers of 5.6 MiB, with a cache of 8 MiB each for 1,024 tokens of context."""
    return write_sized_model(tmp_path_factory.mktemp("sized") / "dense.gguf", "dense")


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """The same, but with 54 MiB of experts in each layer, in three tensors."""
    return write_sized_model(tmp_path_factory.mktemp("sized") / "mixture.gguf", "experts")


def test_the_context_gives_way_before_any_layer(options_for, dense):
    plan = plan_memory(options_for(dense, "-dev {0} -fitt 50"))
    worker, cpu = plan.devices

    assert (plan.n_ctx, worker.layers, cpu.layers) == (4096, 13, 0)
    assert plan_memory(options_for(dense, "-dev {0} -fitt 250 -fitc 512")).n_ctx == 2048
    assert plan_memory(options_for(dense, "-fitt 0 -ctk q8_0 -ctv q8_0")).n_ctx == 8192


def test_the_draft_model_is_placed_first_and_takes_room_from_layers(options_for, dense):
    line = "-dev {0} -fitt 200 -c 2048"
    alone, local, beside = (
        plan_memory(options_for(dense, f"{line} {draft}")).devices
        for draft in ("", f"-md {dense}", f"-md {dense} -devd {{0}} -cd 2048")
    )

    assert local[0] == alone[0] and local[-1].total > alone[-1].total + 100 * MIB
    assert 0 < beside[0].layers < alone[0].layers and beside[0].total <= 400 * MIB


@pytest.mark.parametrize("margin", [200, 400])
def test_as_many_layers_as_leave_the_margin(options_for, dense, margin):
    options = options_for(dense, f"-dev {{0}} -fitt {margin}")
    plan = plan_memory(options)
    worker, cpu = plan.devices
    one_more = least_memory(options_for(dense, f"-dev {{0}} -ngl {worker.layers + 1}"))

    assert plan.n_ctx == 4096 and 0 < worker.layers == 13 - cpu.layers < 13
    assert worker.total <= (600 - margin) * MIB < one_more[worker.name].total


def test_each_device_keeps_its_own_margin(options_for, dense):
    first, second, cpu = plan_memory(options_for(dense, "-fitt 400,50 -c 6000")).devices

    layer = 53 * MIB
    assert 200 * MIB - layer < first.total <= 200 * MIB
    assert 250 * MIB - layer < second.total <= 250 * MIB
    assert cpu.layers > 0


def test_experts_leave_before_layers_and_by_single_tensors(options_for, mixture):
    first, second, cpu = plan_memory(options_for(mixture, "-fitt 100 -c 1024")).devices

    assert first.layers + second.layers == 13 and cpu.layers == 0 < cpu.partial_layers < 12
    assert (500 - 18) * MIB < first.total <= 500 * MIB
    assert (200 - 18) * MIB < second.total <= 200 * MIB


def test_layers_leave_once_all_experts_have(options_for, mixture):
    worker, cpu = plan_memory(options_for(mixture, "-dev {1} -fitt 50")).devices

    assert 0 < cpu.layers < 12 == cpu.layers + cpu.partial_layers
    assert worker.total <= 250 * MIB


def test_a_device_with_less_than_the_margin_gets_nothing(options_for, dense):
    assert plan_memory(options_for(dense)).devices[-1].layers == 13
    *_, used, cpu = plan_memory(options_for(dense, "-fitt 1024,0 -c 512")).devices
    assert (used.name, used.layers, cpu.layers) == (options_for.names[1], 13, 0)


@pytest.mark.parametrize("line", ["-ngl 99", "-ngl all", "-ts 1", "-ncmoe 1", "--fit off"])
def test_what_was_set_by_hand_stays_with_a_warning(options_for, mixture, caplog, line):
    plan = plan_memory(options_for(mixture, f"-dev {{1}} {line}"))

    assert plan.devices[0].layers == 13
    assert plan.n_ctx == (32768 if "off" in line else 4096)
    assert "has 300 MiB free, and the model needs" in caplog.text


def test_a_fitted_model_takes_what_was_planned(options_for, workers, mixture):
    process = psutil.Process(workers[0].process.pid)
    before = process.memory_info().rss
    engine = Engine(options_for(mixture, "-dev {0} -fitt 300 -c 512"))
    taken = process.memory_info().rss - before
    engine.close()
    engine.model.close()

    planned = engine.devices[0]
    # Pages of the compute buffer that no batch has touched are not resident.
    assert 0.9 * (planned.weights + planned.cache) < taken < 300 * MIB


def test_an_embedding_model_is_fitted_too(options_for, dense):
    options = options_for(dense, "-dev {1} -fitt 220 -c 128")
    embedder = Embedder(options, "mean")
    embedder.close()
    embedder.model.close()

    worker, cpu = embedder.devices
    assert worker.total <= 80 * MIB and worker.layers > 0 < cpu.layers
