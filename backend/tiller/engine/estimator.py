"""A child process that estimates the memory of a server with the options that it is sent."""

import pickle
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from tiller.engine.embedder import embedder_memory
from tiller.engine.gpu_need import GpuNeed, gpu_need
from tiller.engine.options import EngineOptions
from tiller.engine.sizing import least_memory
from tiller.guards.limits import MIB
from tiller.llama import LlamaError
from tiller.llama.breakdown import HOST
from tiller.llama.devices import local_gpus
from tiller.llama.embeddings import Pooling
from tiller.processes.child import serve, time_limit

# Python, the libraries and a vocabulary, which llama.cpp's count leaves out.
_PROCESS_BYTES = 200 * MIB
_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class ServerOptions:
    engine: EngineOptions
    embeds: bool
    pooling: Pooling | None


class Estimate(BaseModel):
    """Empty for a model that will not start: its own process says why."""

    host: int = 0
    """Bytes of main memory."""
    gpus: GpuNeed = GpuNeed()


def estimate(options: ServerOptions) -> Estimate:
    try:
        with time_limit(_TIMEOUT_SECONDS, wall_clock=True):
            if options.embeds:
                use = embedder_memory(options.engine, options.pooling)
            else:
                use = least_memory(options.engine)
    except LlamaError:
        return Estimate()
    totals = {device: each.total for device, each in use.items()}
    gpus = gpu_need(options.engine, totals)
    spill = min(gpus.spill, sum(totals.values()) - totals[HOST])
    return Estimate(host=totals[HOST] + spill + _PROCESS_BYTES, gpus=gpus)


def answer(request: bytes | list[str]) -> dict[str, Any]:
    """For pickled `ServerOptions` an `Estimate`, and for names of GPUs their free bytes."""
    if isinstance(request, bytes):
        return estimate(pickle.loads(request)).model_dump()
    with time_limit(_TIMEOUT_SECONDS, wall_clock=True):
        return {gpu.name: gpu.memory()[0] for gpu in local_gpus() if gpu.name in request}


def main() -> None:
    serve(answer)


if __name__ == "__main__":
    main()
