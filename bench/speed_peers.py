"""The servers that the speed benchmark compares, each a process on loopback."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

from tests.support.servers import TILLER, answers, clean_environment, free_port, wait_until
from tiller.llama import Batch, Context, ContextOptions, Model, ModelOptions
from tiller.sampling import Sampler
from tiller.settings import parse_settings

N_CTX = 4096
SLOTS = 4
SAMPLERS = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1.1}


@dataclass(frozen=True)
class Timed:
    """One streamed reply, as its client saw it."""

    sent: float
    first: float
    last: float
    tokens: int

    @property
    def rate(self) -> float:
        return (self.tokens - 1) / (self.last - self.first)


@dataclass(frozen=True)
class Peer:
    process: subprocess.Popen[bytes]
    client: httpx.Client
    route: str

    def complete(self, **fields: Any) -> Timed:
        body = {**SAMPLERS, "stream": True, "ignore_eos": True, **fields}
        arrivals, event = [], {}
        sent = time.perf_counter()
        with self.client.stream("POST", self.route, json=body) as response:
            for line in response.raise_for_status().iter_lines():
                if line.startswith("data: {"):
                    arrivals.append(time.perf_counter())
                    event = json.loads(line.removeprefix("data: "))
        # The last event only says that the reply is over.
        tokens = event.get("tokens_predicted", len(arrivals) - 1)
        return Timed(sent, arrivals[0], arrivals[-1], tokens)

    @property
    def megabytes(self) -> float:
        root = psutil.Process(self.process.pid)
        return sum(p.memory_info().rss for p in [root, *root.children(recursive=True)]) / 1e6


@contextmanager
def serving(command: list[Any], route: str = "/completion") -> Iterator[Peer]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(arguments, env=clean_environment(), stdout=quiet, stderr=quiet)
    try:
        wait_until(
            lambda: process.poll() is not None or answers(f"{url}/v1/models"), "it answers", 300
        )
        if process.poll() is not None:
            raise SystemExit(f"This exited with {process.returncode}: {' '.join(arguments)}")
        with httpx.Client(base_url=url, timeout=None, trust_env=False) as client:
            yield Peer(process, client, route)
    finally:
        process.terminate()
        process.wait()


def tiller(model: Path, threads: int, *flags: str) -> Any:
    return serving(
        [*TILLER, "backend", "-m", model, "-t", threads, "-c", N_CTX, "-np", SLOTS, *flags]
    )


def llama_server(binary: Path, model: Path, threads: int) -> Any:
    """With a cache like Tiller's: unified, of two contexts, and no copies of it in RAM."""
    cache = ["-c", 2 * N_CTX, "-np", SLOTS, "--kv-unified", "--cache-ram", 0]
    return serving([binary, "-m", model, "-t", threads, *cache])


def python_server(model: Path, threads: int) -> Any:
    command = [sys.executable, "-m", "llama_cpp.server", "--model", model, "--n_ctx", N_CTX]
    flags = ["--n_threads", threads, "--n_threads_batch", threads, "--n_gpu_layers", -1]
    return serving([*command, *flags, "--logits_all", "false"], "/v1/completions")


class TwoContexts:
    """Guidance as KoboldCpp does it: a context for each branch, decoded in turn. No HTTP."""

    def __init__(self, model: Path, threads: int) -> None:
        self._model = Model(ModelOptions(model))
        options = ContextOptions(threads=threads)
        self._contexts = [
            Context(self._model, options, cells=N_CTX, sequences=1, outputs=1) for _ in range(2)
        ]

    def complete(self, *, prompt: str, cfg_negative_prompt: str, **fields: Any) -> Timed:
        vocabulary = self._model.vocabulary
        settings = parse_settings({**SAMPLERS, "ignore_eos": True, **fields})
        texts = [
            vocabulary.tokenize(text, add_special=True) for text in (prompt, cfg_negative_prompt)
        ]
        weights = [settings.cfg_scale - 1]
        sampler = Sampler(settings, vocabulary, prompt=texts[0], weights=weights, n_ctx=N_CTX)
        sent, arrivals = time.perf_counter(), []
        for step in range(settings.n_predict):
            rows = []
            for context, tokens in zip(self._contexts, texts, strict=True):
                start = len(tokens) - 1 if step else 0
                context.truncate(0, start)
                batch = Batch()
                batch.add(0, start, tokens[start:], outputs=1)
                rows += context.decode(batch)
            token = sampler.sample(rows).token
            texts = [[*tokens, token] for tokens in texts]
            arrivals.append(time.perf_counter())
        return Timed(sent, arrivals[0], arrivals[-1], len(arrivals))
