"""Tiller beside its peers, in turns, over HTTP, on the same GGUF and threads.

    python -m bench.speed model.gguf --llama-server path/to/llama-server

Build llama-server natively from the llama.cpp inside llama-cpp-python's source package.
Every figure is taken at the client. Rates leave out the time to the first token.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from bench import speed_peers
from bench.steering_cases import QUESTIONS
from tiller.llama.options import usable_cores

PIRATE = "You are a pirate. Always talk like a pirate."
PLAIN = "You are a helpful assistant."
TOPICS = ["a lighthouse", "a glacier", "a market", "an orchestra", "a desert", "a library"]
PASSAGE = (
    "The harbour office opens at seven and closes at four. Boats longer than twelve metres must "
    "book a berth two days ahead, and pay the fee before they tie up. Fuel is sold on the north "
    "quay, where smoking is forbiden. Fresh water is free, but hoses must be put back after use. "
    "Rubbish goes in the green bins behind the crane, and old oil in the tank beside them. In a "
    "storm the outer gate is shut, and a red light shows on the pier until it is safe to leave."
)


def chat(system: str, message: str) -> str:
    turns = (("system", system), ("user", message))
    history = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
    return history + "<|im_start|>assistant\n"


def guided(message: str, system: str = PIRATE, **fields: Any) -> dict[str, Any]:
    return {"prompt": chat(system, message), "cfg_negative_prompt": chat(PLAIN, message), **fields}


def story(seed: int) -> str:
    return f"Write a long story about {TOPICS[seed % len(TOPICS)]}."


def writing(tokens: int, **guidance: Any) -> Callable[[Any, int], float]:
    def measure(peer: Any, seed: int) -> float:
        fields = (
            guided(story(seed), **guidance) if guidance else {"prompt": chat(PIRATE, story(seed))}
        )
        return peer.complete(**fields, max_tokens=tokens, seed=seed).rate

    return measure


def four_users(peer: Any, seed: int) -> float:
    def user(number: int) -> speed_peers.Timed:
        prompt = chat(PLAIN, story(seed + number))
        return peer.complete(prompt=prompt, max_tokens=96, seed=4 * seed + number)

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(user, range(4)))
    seconds = max(reply.last for reply in replies) - min(reply.sent for reply in replies)
    return sum(reply.tokens for reply in replies) / seconds


def rewriting(peer: Any, seed: int) -> float:
    message = f"Repeat this text with its spelling corrected:\n\n{PASSAGE}"
    fields = guided(message, "You are a careful proofreader.", cfg_scale=1.5)
    sampling = {"temperature": 0, "repeat_penalty": 1, "ignore_eos": False}
    return peer.complete(**fields, **sampling, max_tokens=128, seed=seed).rate


def filler(length: int, seed: int) -> list[int]:
    """Tokens that no cache has seen."""
    return random.Random(f"{length} {seed}").choices(range(300, 20_000), k=length)


def first_token(peer: Any, seed: int) -> float:
    reply = peer.complete(prompt=filler(1000, seed), max_tokens=1)
    return reply.first - reply.sent


def first_answer_token(cfg_guard: bool) -> Callable[[Any, int], float]:
    def measure(peer: Any, seed: int) -> float:
        fields = guided(QUESTIONS[seed % len(QUESTIONS)][0], cfg_scale=3, cfg_guard=cfg_guard)
        reply = peer.complete(**fields, max_tokens=1, seed=seed, cache_prompt=False)
        return reply.first - reply.sent

    return measure


def long_context(**guidance: Any) -> Callable[[Any, int], float]:
    def measure(peer: Any, seed: int) -> float:
        start = filler(3000, 0)
        fields = {"prompt": [*start, chat(PIRATE, story(seed))]}
        if guidance:
            fields |= {"cfg_negative_prompt": [*start, chat(PLAIN, story(seed))], **guidance}
        return peer.complete(**fields, max_tokens=48, seed=seed).rate

    return measure


@dataclass(frozen=True)
class Workload:
    unit: str
    entries: list[tuple[str, str, Callable[[Any, int], float]]]
    """Label, peer and measurement. The first is what the others are compared with."""


def both(measure: Callable[[Any, int], float]) -> list[tuple[str, str, Any]]:
    return [("llama-server", "llama-server", measure), ("Tiller", "tiller", measure)]


WORKLOADS = {
    "one-user": Workload(
        "tokens/s",
        [
            *both(writing(128)),
            ("Tiller, no speculation", "plain", writing(128)),
            ("llama-cpp-python's server", "python", writing(128)),
            ("Tiller, guided", "tiller", writing(128, cfg_scale=1.5)),
            ("two contexts, guided", "two", writing(128, cfg_scale=1.5)),
        ],
    ),
    "guard": Workload(
        "tokens/s",
        [
            ("llama-server", "llama-server", writing(256)),
            ("Tiller, guarded", "tiller", writing(256, cfg_scale=3, cfg_guard=True)),
        ],
    ),
    "guard-wait": Workload(
        "s",
        [
            ("Tiller, guided", "tiller", first_answer_token(cfg_guard=False)),
            ("Tiller, guarded", "tiller", first_answer_token(cfg_guard=True)),
        ],
    ),
    "four-users": Workload("tokens/s", both(four_users)),
    "rewriting": Workload(
        "tokens/s",
        [
            ("Tiller, guided, no speculation", "plain", rewriting),
            ("Tiller, guided", "tiller", rewriting),
        ],
    ),
    "first-token": Workload("s", both(first_token)),
    "long-context": Workload(
        "tokens/s",
        [
            *both(long_context()),
            ("Tiller, guided", "tiller", long_context(cfg_scale=1.5)),
        ],
    ),
    "memory": Workload("MB", both(lambda peer, seed: peer.megabytes)),
}


def run(name: str, peers: dict[str, Any], rounds: int) -> None:
    workload = WORKLOADS[name]
    entries = [entry for entry in workload.entries if entry[1] in peers]
    figures = defaultdict(list)
    for seed in range(rounds):
        for label, peer, measure in entries if seed % 2 else reversed(entries):
            figures[label].append(measure(peers[peer], seed))
    for label, _, _ in entries:
        values = figures[label]
        # Ratios within a round cancel what the machine's mood does to both.
        ratios = [value / base for value, base in zip(values, figures[entries[0][0]], strict=True)]
        print(
            f"| {name} | {label} | {median(values):.4g} {workload.unit} "
            f"({min(values):.4g}–{max(values):.4g}) "
            f"| {median(ratios):.2f}x ({min(ratios):.2f}–{max(ratios):.2f}) |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--skip", nargs="+", choices=["python", "two", "plain"], default=[])
    arguments = parser.parse_args()
    model, threads = arguments.model, arguments.threads

    wanted = {peer for name in arguments.only for _, peer, _ in WORKLOADS[name].entries}
    starters = {
        "llama-server": lambda: speed_peers.llama_server(arguments.llama_server, model, threads),
        "tiller": lambda: speed_peers.tiller(model, threads),
        "plain": lambda: speed_peers.tiller(model, threads, "--no-speculation"),
        "python": lambda: speed_peers.python_server(model, threads),
    }
    wanted -= set(arguments.skip)
    with ExitStack() as stack:
        peers = {
            name: stack.enter_context(start()) for name, start in starters.items() if name in wanted
        }
        for peer in peers.values():
            peer.complete(prompt="Warm up.", max_tokens=8)
        if "two" in wanted:
            peers["two"] = speed_peers.TwoContexts(model, threads)
        print(
            "| Workload | Server | Median (range) | Ratio to the first (range) |\n|---|---|---|---|"
        )
        for name in arguments.only:
            run(name, peers, arguments.rounds)


if __name__ == "__main__":
    main()
