"""Fixtures for every part: real models, tiny models and real servers."""

import gc
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.models import cached_model
from tests.support.servers import Server
from tests.support.tiny_models import write_tiny_model

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a timeout or another process."""
    return (yield) + 1


def pytest_collection_finish():
    """Spare the garbage collector the modules and test items, which live to the end."""
    gc.freeze()


@pytest.fixture(scope="session")
def test_model_path():
    """SmolLM2-135M-Instruct in Q8_0."""
    return cached_model()


@pytest.fixture(scope="session")
def test_model_f32_path():
    """The same model unquantised, for comparisons token by token."""
    return cached_model(weight_type="f32")


@pytest.fixture(scope="session")
def make_tiny_model(tmp_path_factory):
    """Call with the options of `write_tiny_model` to get a path."""

    def make(**options):
        return write_tiny_model(tmp_path_factory.mktemp("model") / "tiny.gguf", **options)

    return make


@pytest.fixture(scope="session")
def tiny_model_path(make_tiny_model):
    return make_tiny_model()


@pytest.fixture
def start_tiller():
    """Call with the arguments of `Server`; the processes end with the test."""
    with ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(Server(*arguments, **options))


@pytest.fixture(scope="session")
def tiny_server(tiny_model_path):
    """One `tiller serve` on the tiny model, shared by all tests."""
    with Server("serve", "-m", tiny_model_path) as server:
        yield server


@pytest.fixture(scope="session")
def model_server(test_model_path):
    """One `tiller serve` on the test model, shared by all tests."""
    with Server("serve", "-m", test_model_path, "-c", 2048) as server:
        yield server


@pytest.fixture(scope="session")
def endless_flags(make_tiny_model):
    """Flags for a tiny model whose replies, the chat's too, go on until something stops them."""
    model = make_tiny_model(context_length=32768)
    return ["-m", model, "-c", 32768, "--temp", 0, "--no-speculation"]
