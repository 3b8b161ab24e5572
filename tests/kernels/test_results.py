"""Each kernel against llama.cpp's own, by way of compare.cpp, with warnings as errors."""

import os
import subprocess
from functools import cache
from pathlib import Path

import llama_cpp
import pytest

from tiller.llama.kernels.building import (
    INSTRUCTION_SETS,
    SOURCE,
    compile_with_ggml,
    library_for,
    usable_instruction_sets,
)

ARM_KINDS = [
    *("q4_0", "q4_1", "q5_0", "q8_0", "q3_K", "q4_K", "q5_K", "q6_K"),
    *("iq4_nl", "iq4_xs", "mxfp4", "scaling", "copying", "attention", "prefill"),
]
KINDS = ARM_KINDS if "neon" in INSTRUCTION_SETS else [*ARM_KINDS, "f16"]
STRICT = ["-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-fsanitize=address", "-fno-sanitize-address-use-after-scope", "-Og"]
CASES = 60
TOLERANCES = {"exact": 1e-4, "weighed": 1e-4, "rounded": 0.01}

pytestmark = pytest.mark.skipif(not usable_instruction_sets(), reason="No kernels for this CPU")


def assert_agreement(command, count=CASES):
    # There may be more threads than cores, and ggml never frees its tables.
    env = os.environ | {"OMP_WAIT_POLICY": "passive", "ASAN_OPTIONS": "detect_leaks=0"}
    result = subprocess.run([*command, str(count)], capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stderr
    cases = [line.split() for line in result.stdout.splitlines()]
    assert len(cases) == count
    for seed, (_, error, inputs) in enumerate(cases):
        assert float(error) < TOLERANCES[inputs], f"seed {seed}"
    assert [kernel for kernel, _, _ in cases].count("ours") > count / 2


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    @cache
    def program(*flags):
        path = tmp_path_factory.mktemp("kernels") / "compare"
        linking = [f"-Wl,-rpath,{Path(llama_cpp.__file__).with_name('lib')}", "-ldl"]
        flags = ["-std=c++17", f"-I{SOURCE}", *STRICT, *flags, *linking]
        compile_with_ggml([Path(__file__).with_name("compare.cpp")], flags, path)
        return path

    def check(instruction_set, kind, flags=()):
        library = library_for(instruction_set, extra_flags=[*STRICT, *flags])
        assert_agreement([program(*flags[:1]), library, kind])

    return check


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("instruction_set", usable_instruction_sets())
def test_a_kernel_gives_what_llama_cpp_gives(check, instruction_set, kind):
    check(instruction_set, kind)


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
def test_the_kernels_compile_also_where_the_cpu_cannot_run_them(instruction_set):
    assert library_for(instruction_set, extra_flags=STRICT).is_file()


@pytest.mark.parametrize("kind", KINDS)
def test_a_kernel_stays_within_its_memory(check, kind):
    check(usable_instruction_sets()[0], kind, SANITIZED)
