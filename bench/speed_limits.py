"""What this machine can do at most, and how near a bare `llama_decode` comes to it.

    python -m bench.speed_limits MODEL.gguf [--context 3000] [--no-kernels]

The rows of a batch are branches that share the context, as in guidance.
"""

import argparse
import ctypes
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from gguf import GGUFReader

from tiller.llama import Batch, Context, ContextOptions, Model, ModelOptions
from tiller.llama.cores import usable_cores
from tiller.llama.kernels import building

ROUNDS = 5


@dataclass(frozen=True)
class Limits:
    """The machine's peak rates, each per second."""

    bytes: float
    integer_products: float
    float_products: float

    def __str__(self) -> str:
        return (
            f"{self.bytes / 1e9:.1f} GB/s, {self.integer_products / 1e9:.0f} G products of bytes "
            f"and {self.float_products / 1e9:.0f} G of floats a second"
        )


class Machine:
    """Reads `file`, which must be far larger than the processor's caches, as a model is read."""

    def __init__(self, file: Path, threads: int) -> None:
        flags = [*building.flags_for(building.usable_instruction_sets()[0]), f"-I{building.SOURCE}"]
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "limits.so")
            building.compile_with_ggml([Path(__file__).with_suffix(".cpp")], flags, library)
            self._loops = ctypes.CDLL(str(library))
        self._parts = np.array_split(np.memmap(file, mode="r"), threads)

    def limits(self) -> Limits:
        """The highest rates measured in a few runs."""
        return Limits(
            max(self._best(self._reading(streams)) for streams in (1, 4, 8)),
            self._best(self._multiplying("multiply_integers")),
            self._best(self._multiplying("multiply_floats")),
        )

    def _best(self, work: Callable[[np.ndarray], int]) -> float:
        rates = []
        with ThreadPoolExecutor(len(self._parts)) as pool:
            for _ in range(ROUNDS):
                started = time.perf_counter()
                rates.append(sum(pool.map(work, self._parts)) / (time.perf_counter() - started))
        return max(rates)

    def _reading(self, streams: int) -> Callable[[np.ndarray], int]:
        def read(part: np.ndarray) -> int:
            self._loops.read_memory(part.ctypes, *map(ctypes.c_size_t, (len(part), streams)))
            return len(part)

        return read

    def _multiplying(self, name: str) -> Callable[[np.ndarray], int]:
        loop = getattr(self._loops, name)
        loop.restype = ctypes.c_int64
        return lambda _: loop(ctypes.c_int64(5_000_000), bytes(64))


@dataclass(frozen=True)
class Demands:
    """What one step asks of the machine, with an f16 cache. A token counts only its own experts."""

    weight_bytes: float
    layer_weights: float
    output_weights: int
    cell_bytes: int
    cell_products: int

    @classmethod
    def of(cls, file: Path) -> "Demands":
        reader = GGUFReader(file)
        tensors = {tensor.name: tensor for tensor in reader.tensors}
        # With a separate output matrix, each token reads only one row of the embedding matrix.
        embeddings = tensors.pop("token_embd.weight")
        output = tensors.pop("output.weight", embeddings)
        used = reader.get_field(
            f"{reader.fields['general.architecture'].contents()}.expert_used_count"
        )
        shares = {
            name: used.contents() / int(tensor.shape[-1]) if used and "_exps." in name else 1
            for name, tensor in tensors.items()
        }

        def outputs(*kinds: str) -> int:
            endings = tuple(f".{kind}.weight" for kind in kinds)
            return sum(int(t.shape[1]) for name, t in tensors.items() if name.endswith(endings))

        return cls(
            int(output.n_bytes) + sum(int(t.n_bytes) * shares[t.name] for t in tensors.values()),
            sum(int(t.n_elements) * shares[t.name] for t in tensors.values()),
            int(output.n_elements),
            2 * outputs("attn_k", "attn_v"),
            2 * outputs("attn_q"),
        )

    def least_seconds(
        self, limits: Limits, rows: int, cells: int, cells_per_row: int, outputs: int | None = None
    ) -> float:
        """Reading each byte once, or the multiplications alone, whichever takes longer."""
        reading = (self.weight_bytes + cells * self.cell_bytes) / limits.bytes
        products = rows * self.layer_weights + (outputs or rows) * self.output_weights
        attention = rows * cells_per_row * self.cell_products / limits.float_products
        return max(reading, products / limits.integer_products + attention)


def decode_seconds(context: Context, rows: int, length: int) -> float:
    batch = Batch()
    for sequence in range(1, rows + 1):
        context.copy(0, sequence)
        batch.add(sequence, length, [300 + sequence], outputs=1)
    started = time.perf_counter()
    context.decode(batch)
    seconds = time.perf_counter() - started
    for sequence in range(1, rows + 1):
        context.truncate(sequence, 0)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--context", type=int, default=32)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 2, 3, 4, 6, 8, 16, 32])
    parser.add_argument("--kernels", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    length, most = arguments.context, max(arguments.rows)

    demands, machine = Demands.of(arguments.model), Machine(arguments.model, arguments.threads)
    model = Model(ModelOptions(arguments.model, kernels=arguments.kernels))
    options = ContextOptions(threads=arguments.threads, batch_size=length)
    context = Context(model, options, cells=length + most, sequences=most + 1, outputs=most)
    prompt = Batch()
    prompt.add(0, 0, random.Random(0).choices(range(300, 20_000), k=length), outputs=1)
    context.decode(prompt)

    limits = machine.limits()
    print(f"{limits}; kernels: {model.kernels or 'off'}")
    print("| Rows | ms | Limit, ms | Share of the limit |\n|---|---|---|---|")
    for rows in arguments.rows:
        seconds = median(decode_seconds(context, rows, length) for _ in range(ROUNDS))
        least = demands.least_seconds(limits, rows, length + rows, length)
        print(f"| {rows} | {1000 * seconds:.1f} | {1000 * least:.1f} | {least / seconds:.0%} |")


if __name__ == "__main__":
    main()
