"""scripts/run, with a stand-in for uv that records how it was called."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

UV = """#!/bin/sh
[ "$1" = --version ] && exit
echo "$*" >> "$CALLS"
[ "$1" = sync ] || exit 0
echo "$CMAKE_ARGS" > "$CALLS.cmake"
mkdir -p "$3/.venv/bin" "$3/.venv/lib/python3/site-packages/llama_cpp"
printf '#!/bin/sh\\npwd\\nprintf "%%s\\\\n" "$@"\\n' > "$3/.venv/bin/tiller"
chmod +x "$3/.venv/bin/tiller"
"""


@pytest.fixture
def run(tmp_path):
    checkout = tmp_path / "my checkout"
    shutil.copytree(Path(__file__).parents[2] / "scripts", checkout / "scripts")
    (tmp_path / "uv").write_text(UV)
    (tmp_path / "uv").chmod(0o755)
    calls = tmp_path / "calls"

    def run(*arguments, **variables):
        calls.write_text("")
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CALLS": str(calls)} | variables
        command = [checkout / "scripts/run", *arguments]
        result = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=True
        )
        result.uv_calls = calls.read_text()
        result.cmake_args = shlex.split(calls.with_suffix(".cmake").read_text())
        return result

    return run


def test_arguments_and_the_working_folder_reach_tiller(run, tmp_path):
    assert run("-m", "a b.gguf").stdout.splitlines() == [str(tmp_path), "-m", "a b.gguf"]


def test_the_long_build_is_announced_only_before_it_happens(run):
    assert "minutes" in run().stderr
    assert run().stderr == ""


def test_new_build_flags_are_kept_and_rebuild_once(run, tmp_path):
    assert "reinstall" not in run().uv_calls
    gpu = run(CMAKE_ARGS="-DGGML_CUDA=ON")

    assert "cache clean" in gpu.uv_calls and "reinstall" in gpu.uv_calls
    assert gpu.cmake_args == [
        "-DGGML_CUDA=ON",
        f"-DCMAKE_PROJECT_INCLUDE={tmp_path}/my checkout/scripts/llama-cpp.cmake",
    ]
    assert "reinstall" not in run(CMAKE_ARGS="-DGGML_CUDA=ON").uv_calls + run().uv_calls
