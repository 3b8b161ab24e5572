"""Compiles `source/` against the installed llama.cpp, once for each instruction set."""

import hashlib
import logging
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

from filelock import FileLock

from tiller.weights.files import cache_folder, written_whole

SOURCE = Path(__file__).with_name("source")
SHIPPED = Path(__file__).with_name("built")

_AVX2 = ["avx2", "fma", "f16c"]
_X86 = {
    "avx512-vnni": [*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"],
    "avx-vnni": [*_AVX2, "avx_vnni"],
    "avx2": _AVX2,
}
_ARM = {"neon": ["asimd", "asimddp"]}
_BY_MACHINE = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}
INSTRUCTION_SETS = _BY_MACHINE.get(platform.machine(), {})
"""This architecture's instruction sets, fastest first, with the /proc/cpuinfo flags they need."""

_FLAGS = ["-std=c++17", "-O3", "-ffp-contract=fast", "-shared", "-fPIC", "-fvisibility=hidden"]

_logger = logging.getLogger("tiller.llama")


class KernelError(RuntimeError):
    """The kernels are unavailable. The message completes a sentence that says so."""


def usable_instruction_sets(cpuinfo: Path = Path("/proc/cpuinfo")) -> list[str]:
    known = _BY_MACHINE.get(platform.machine(), {})
    if platform.system() == "Linux":
        features = set(cpuinfo.read_text().split())
        return [name for name, needed in known.items() if features.issuperset(needed)]
    # Every Mac with Apple silicon has dot products.
    return list(_ARM) if platform.system() == "Darwin" and known is _ARM else []


def is_on_by_default() -> bool:
    """The kernels for Arm are not, since their speed has not been measured."""
    return _BY_MACHINE.get(platform.machine()) is not _ARM


def flags_for(instruction_set: str) -> list[str]:
    if instruction_set in _ARM:
        return [*_FLAGS, "-march=armv8.2-a+dotprod"]
    return [*_FLAGS, *(f"-m{name.replace('_', '')}" for name in _X86[instruction_set])]


def library_for(
    instruction_set: str, *, folder: Path | None = None, extra_flags: Sequence[str] = ()
) -> Path:
    """The shared library, which is compiled into `folder` or the cache unless it exists."""
    if "LLAMA_CPP_LIB_PATH" in os.environ:
        raise KernelError("they fit only the installed llama.cpp, and LLAMA_CPP_LIB_PATH is set")
    flags = [*flags_for(instruction_set), *extra_flags]
    name = f"{instruction_set}-{_fingerprint(flags)}.so"
    folder = folder or cache_folder() / "kernels"
    library = folder / name
    for built in (SHIPPED / name, library):
        if built.is_file():
            return built
    folder.mkdir(parents=True, exist_ok=True)
    # Several backends that share a cache start at once; one compiles and the others wait.
    with FileLock(library.with_suffix(".lock")):
        if not library.is_file():
            _logger.info("Compiling Tiller's CPU kernels for %s, once.", instruction_set)
            with written_whole(library) as partial:
                compile_with_ggml(sorted(SOURCE.glob("*.cpp")), flags, partial)
    return library


def compile_with_ggml(sources: Sequence[Path], flags: Sequence[str], output: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    installed = distribution("llama-cpp-python").locate_file
    command = [*compiler, *flags, f"-isystem{installed('include')}", *map(str, sources)]
    libraries = installed("llama_cpp/lib")
    if platform.system() == "Darwin":
        # ggml's .dylib files name themselves by @rpath.
        command += ["-Xlinker", "-rpath", "-Xlinker", str(libraries)]
    command += [f"-L{libraries}", "-lggml-cpu", "-lggml-base", f"-o{output}"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise KernelError(f"the C++ compiler {compiler[0]} is not installed") from None
    if result.returncode:
        _logger.debug("%s\n%s", shlex.join(command), result.stderr)
        errors = (line for line in result.stderr.splitlines() if "error" in line)
        raise KernelError(f"{compiler[0]} failed ({next(errors, f'status {result.returncode}')})")


def _fingerprint(flags: list[str]) -> str:
    # The libc version counts because the cache may be shared with a container of another system.
    setting = (flags, distribution("llama-cpp-python").version, platform.libc_ver())
    digest = hashlib.sha256(repr(setting).encode())
    for path in sorted([*SOURCE.glob("*.cpp"), *SOURCE.glob("*.h")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
