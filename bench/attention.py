"""Attention alone, against llama.cpp's and the CPU's limit: python -m bench.attention

One thread, by CPU time, with the KV cache out of the CPU's caches. The best of up to nine rounds.
"""

import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from tiller.llama.kernels import building

# The width of a head, the heads, and the KV heads.
MODELS = {"SmolLM2-1.7B": (64, 32, 32), "SmolLM3-3B": (128, 16, 4), "Granite 1B": (64, 16, 8)}
# The cache type, the rows of the batch, and the tokens before them.
BATCHES = [
    ("f16", 512, 0),
    ("f16", 512, 3000),
    ("f16", 1, 3000),
    ("q8_0", 512, 0),
    ("q8_0", 1, 3000),
]


def main() -> None:
    instruction_set = building.usable_instruction_sets()[0]
    library = building.library_for(instruction_set)
    ggml = distribution("llama-cpp-python").locate_file("llama_cpp/lib")
    flags = [flag for flag in building.flags_for(instruction_set) if flag != "-shared"]
    flags += [f"-I{building.SOURCE}", f"-Wl,-rpath,{ggml}"]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "attention")
        building.compile_with_ggml([Path(__file__).with_suffix(".cpp")], flags, program)
        print(
            "| Model | Cache | Rows | Depth | llama.cpp, GFLOP/s | Tiller | Ratio | Of the limit |"
        )
        print("|---" * 8 + "|")
        for name, shape in MODELS.items():
            for cache, rows, depth in BATCHES:
                command = [*map(str, (program, library, cache, *shape, rows, depth))]
                theirs, ours, limit = map(float, subprocess.check_output(command).split())
                print(
                    f"| {name} | {cache} | {rows} | {depth} | {theirs:.1f} | {ours:.1f}"
                    f" | {ours / theirs:.1f} | {ours / limit:.0%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
