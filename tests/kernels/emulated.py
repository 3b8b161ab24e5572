"""The kernels of other CPUs against llama.cpp's, in emulation. scripts/test-emulated runs this."""

import os
import subprocess
from functools import cache
from pathlib import Path

import llama_cpp
import pytest

from tests.kernels.test_results import ARM_KINDS, KINDS, STRICT, assert_agreement
from tiller.llama.kernels.building import SOURCE, compile_with_ggml, flags_for

HERE = Path(__file__).parent
INSTALLED = Path(llama_cpp.__file__).parent
SOURCES = sorted(SOURCE.glob("*.cpp"))
PROGRAM = ["-std=c++17", "-O1", f"-I{SOURCE}", *STRICT]
ARM_COMPILER = ["aarch64-linux-gnu-g++", f"-isystem{INSTALLED.parent / 'include'}"]
# The Cortex-A76 of a Raspberry Pi 5 has dot products, and nothing newer.
QEMU = ["qemu-aarch64", "-cpu", "cortex-a76", "-L", "/usr/aarch64-linux-gnu"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("emulated")


@pytest.fixture(scope="module")
def neon_library(folder):
    command = [*ARM_COMPILER, *flags_for("neon"), *STRICT, *SOURCES, "-o", folder / "neon.so"]
    subprocess.run(command, check=True)
    return folder / "neon.so"


@pytest.fixture(scope="module")
def arm_program(folder):
    ggml = os.environ["ARM_GGML"]
    linking = [f"-L{ggml}", f"-Wl,-rpath,{ggml}", "-lggml-cpu", "-lggml-base"]
    command = [*ARM_COMPILER, *PROGRAM, HERE / "compare.cpp", *linking, "-o", folder / "arm"]
    subprocess.run(command, check=True)
    return folder / "arm"


@pytest.fixture(scope="module")
def x86_program(folder):
    flags = [*PROGRAM, f"-Wl,-rpath,{INSTALLED / 'lib'}"]
    compile_with_ggml([HERE / "compare.cpp"], flags, folder / "x86")
    return folder / "x86"


@cache
def through_simde(instruction_set, folder):
    flags = [*flags_for("avx2"), "-Og", "-Wno-psabi", "-include", str(HERE / "emulated_x86.h")]
    flags += ["-DEMULATE_AVX512"] if instruction_set == "avx512-vnni" else []
    compile_with_ggml(SOURCES, flags, folder / f"{instruction_set}.so")
    return folder / f"{instruction_set}.so"


def test_the_neon_build_compiles_and_uses_dot_products(neon_library):
    code = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", neon_library], text=True)
    assert "\tsdot\t" in code


@pytest.mark.parametrize("kind", ARM_KINDS)
def test_a_neon_kernel_gives_what_llama_cpp_gives(arm_program, neon_library, kind):
    assert_agreement([*QEMU, arm_program, neon_library, kind], count=30)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("instruction_set", ["avx512-vnni", "avx-vnni"])
def test_a_vnni_kernel_gives_what_llama_cpp_gives(x86_program, folder, instruction_set, kind):
    assert_agreement([x86_program, through_simde(instruction_set, folder), kind])
