"""Where the kernels come from, and what Tiller does without them."""

import platform
import shutil
from functools import cache

import pytest

from tiller.llama import Batch, Context, ContextOptions, Model, ModelOptions, kernels
from tiller.llama.kernels import building, use_kernels
from tiller.llama.kernels.building import (
    KernelError,
    is_on_by_default,
    library_for,
    usable_instruction_sets,
)

pytestmark = pytest.mark.skipif(not usable_instruction_sets(), reason="No kernels for this CPU")


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Call with a script to put it in the compiler's place. `$output` is the file to write."""

    def install(script):
        path = tmp_path / "compiler"
        path.write_text(f'for last; do :; done; output="${{last#-o}}"\n{script}')
        monkeypatch.setenv("CXX", f"sh {path}")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(building, "SHIPPED", tmp_path / "shipped")
    return install


def kernels_of(server):
    assert server.client.post("/completion", json={"prompt": "a", "n_predict": 2}).is_success
    return server.client.get("/props").json()["build_info"].partition("-kernels-")[2]


def test_the_best_kernels_for_this_cpu_are_in_use(tiny_server):
    assert kernels_of(tiny_server) == (
        usable_instruction_sets()[0] if is_on_by_default() else "off"
    )


def test_a_flag_turns_them_off_without_compiling(start_tiller, tiny_model_path, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    server = start_tiller("backend", "-m", tiny_model_path, "--no-kernels", env=env)
    assert kernels_of(server) == "off"
    assert "kernels" not in server.log and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cache", "cause"), [(".", "no-such-c++ is not installed"), ("file", "Not a directory")]
)
def test_without_them_tiller_runs_and_says_why(
    start_tiller, tiny_model_path, tmp_path, cache, cause
):
    (tmp_path / "file").touch()
    env = {"XDG_CACHE_HOME": str(tmp_path / cache), "CXX": "no-such-c++"}
    server = start_tiller("backend", "-m", tiny_model_path, "--kernels", env=env)
    assert kernels_of(server) == "off"
    assert "without Tiller's CPU kernels" in server.log and cause in server.log


def test_they_are_compiled_once_until_the_source_changes(compiler, tmp_path, monkeypatch):
    source = shutil.copytree(building.SOURCE, tmp_path / "source")
    monkeypatch.setattr(building, "SOURCE", source)
    compiler('echo first >"$output"')
    library_for("avx2")
    compiler('echo second >"$output"')
    assert library_for("avx2").read_text() == "first\n"
    (source / "simd.h").write_text("changed")
    assert library_for("avx2").read_text() == "second\n"


def test_a_failed_build_names_its_error_and_leaves_no_library(compiler, tmp_path):
    compiler('echo half >"$output"; echo "a.cpp:1: error: no" >&2; exit 1')
    with pytest.raises(KernelError, match=r"a\.cpp:1: error: no"):
        library_for("avx2")
    assert not list(tmp_path.rglob("*.so*"))


def test_kernels_built_into_the_package_need_no_compiler(compiler):
    compiler('echo shipped >"$output"')
    library_for("avx2", folder=building.SHIPPED)
    compiler("exit 1")
    assert library_for("avx2").read_text() == "shipped\n"


@pytest.mark.parametrize(
    ("system", "machine", "features", "usable"),
    [
        ("Linux", "x86_64", "sse4_2 avx f16c", []),
        ("Linux", "x86_64", "avx2 fma f16c avx512f avx512bw avx512dq avx512vl", ["avx2"]),
        ("Linux", "x86_64", "avx2 fma f16c avx_vnni", ["avx-vnni", "avx2"]),
        ("Linux", "aarch64", "fp asimd evtstrm crc32 cpuid", []),
        ("Linux", "aarch64", "fp asimd fphp asimdhp asimdrdm asimddp", ["neon"]),
        ("Linux", "riscv64", "rv64imafdc", []),
        ("Darwin", "arm64", "", ["neon"]),
        ("Darwin", "x86_64", "", []),
    ],
)
def test_an_instruction_set_needs_all_its_features(
    tmp_path, monkeypatch, system, machine, features, usable
):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {features}\n")
    assert usable_instruction_sets(tmp_path / "cpuinfo") == usable


def test_on_arm_they_are_compiled_only_when_asked_for(compiler, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(kernels, "_load_library", cache(kernels._load_library.__wrapped__))
    command = tmp_path / "command"
    compiler(f'echo "$@" >{command}; exit 1')
    assert use_kernels(None) is None and not command.exists()
    use_kernels(True)
    assert "+dotprod" in command.read_text() and "-rpath" in command.read_text()


@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_a_real_model_gives_nearly_the_same_logits_with_and_without(test_model_path, cache_type):
    options = ContextOptions(threads=1, cache_type_k=cache_type, cache_type_v=cache_type)
    prompt = "The capital of Italy is Rome. The capital of Spain is Madrid. The capital of France"

    def logits(kernels):
        model = Model(ModelOptions(test_model_path, kernels=kernels))
        context = Context(model, options, cells=64, sequences=1, outputs=1)
        tokens = model.vocabulary.tokenize(prompt)
        reading, writing = Batch(), Batch()
        reading.add(0, 0, tokens, 1)
        context.decode(reading)
        writing.add(0, len(tokens), model.vocabulary.tokenize(" is"), 1)
        result = context.decode(writing)[0].copy()
        context.close()
        model.close()
        return result - result.mean()

    theirs, ours = logits(False), logits(True)
    assert ours.argmax() == theirs.argmax()
    assert 0 < (ours - theirs).std() < 0.1 * theirs.std()
