"""Tiller beside llama-server, in turns, over HTTP, on the same GGUF and threads.

    python -m bench.speed LARGE-Q4_K_M.gguf SMALL-Q8_0.gguf EXPERTS.gguf --llama-server PATH

Build llama-server natively from the llama.cpp inside llama-cpp-python's source package. It runs
with and without `--no-repack`, and each ratio is to the better of the two.
Every figure is taken at the client. Rates leave out the time to the first token.
"""

import argparse
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench import speed_peers
from bench.speed_limits import Demands, Limits, Machine
from bench.speed_peers import Peer
from bench.speed_workloads import (
    LONG_TOKENS,
    FirstToken,
    Measure,
    Reading,
    Writing,
    resident,
    rewriting,
)
from tiller.llama.cores import usable_cores

THEIRS = {"llama-server": [], "llama-server --no-repack": ["--no-repack"]}
OURS, NO_KERNELS, SPECULATING = "Tiller", "--no-kernels", "speculating"
# Speculation gains most on text that loops, so it would flatter the other figures.
_FLAGS = {
    OURS: ["--no-speculation"],
    NO_KERNELS: ["--no-speculation", "--no-kernels"],
    SPECULATING: [],
}


@dataclass(frozen=True)
class Entry:
    peer: str
    measure: Measure
    note: str = ""


@dataclass(frozen=True)
class Workload:
    model: str
    unit: str
    entries: list[Entry]
    """The baseline is the better llama-server among these, or else the first."""
    flags: tuple[str, ...] = ()


def both(measure: Measure) -> list[Entry]:
    return [Entry(peer, measure) for peer in (*THEIRS, OURS)]


def writing(context: int = 0) -> list[Entry]:
    guided = Writing(guided=True, context=context)
    return [*both(Writing(context=context)), Entry(OURS, guided, "guided")]


def first_tokens(second_turn: bool) -> list[Entry]:
    return [
        Entry(OURS, FirstToken(False, second_turn)),
        Entry(OURS, FirstToken(True, second_turn), "guided"),
        Entry(OURS, FirstToken(False, second_turn, warmed=True), "warmed"),
        Entry(OURS, FirstToken(True, second_turn, warmed=True), "guided, warmed"),
    ]


_APART = Writing(guided=True, context=LONG_TOKENS, shares_context=False)
WORKLOADS = {
    "one-user": Workload(
        "large", "tokens/s", [*writing(), Entry(NO_KERNELS, Writing(guided=True), "guided")]
    ),
    "three-users": Workload("large", "tokens/s", both(Writing(users=3))),
    "experts": Workload("experts", "tokens/s", writing()),
    "long-context": Workload(
        "small", "tokens/s", [*writing(LONG_TOKENS), Entry(OURS, _APART, "guided, nothing shared")]
    ),
    "q8-cache": Workload(
        "small", "tokens/s", writing(LONG_TOKENS), ("-ctk", "q8_0", "-ctv", "q8_0", "-fa", "on")
    ),
    "short-context": Workload("small", "tokens/s", writing()),
    "prompt-large": Workload("large", "tokens/s", both(Reading(512))),
    "prompt-experts": Workload("experts", "tokens/s", both(Reading(512))),
    "prompt-small": Workload("small", "tokens/s", both(Reading(512))),
    "prompt-short": Workload("small", "tokens/s", both(Reading(32))),
    "first-turn": Workload("small", "s", first_tokens(second_turn=False)),
    "second-turn": Workload("small", "s", first_tokens(second_turn=True)),
    "rewriting": Workload(
        "small",
        "tokens/s",
        [Entry(OURS, rewriting, "guided"), Entry(SPECULATING, rewriting, "guided")],
    ),
    "memory": Workload("large", "MB", both(resident)),
    "memory-experts": Workload("experts", "MB", both(resident)),
}


def share_of_limit(measure: Measure, rate: float, demands: Demands, limits: Limits) -> str:
    if isinstance(measure, Reading):
        length = measure.tokens
        return (
            f"{rate * demands.least_seconds(limits, length, length, length // 2, 1) / length:.0%}"
        )
    if isinstance(measure, Writing):
        least = demands.least_seconds(limits, measure.rows, measure.cells, measure.cells_per_row)
        return f"{rate * least / measure.users:.0%}"
    return ""


def run(name: str, peers: dict[str, Peer], rounds: int, demands: Demands, machine: Machine) -> None:
    workload, figures = WORKLOADS[name], defaultdict(list)
    for seed in range(rounds):
        for entry in workload.entries if seed % 2 else reversed(workload.entries):
            figures[entry].append(entry.measure(peers[entry.peer], seed))
    limits = machine.limits()
    theirs = [figures[entry] for entry in workload.entries if entry.peer in THEIRS]
    better = max if workload.unit == "tokens/s" else min
    bases = better(theirs, key=median, default=figures[workload.entries[0]])
    for entry in workload.entries:
        values = figures[entry]
        # Ratios within one round cancel out changes in the machine's load.
        ratios = [value / base for value, base in zip(values, bases, strict=True)]
        # The limit is worked out for the default cache.
        share = (
            "" if workload.flags else share_of_limit(entry.measure, median(values), demands, limits)
        )
        print(
            f"| {name} | {entry.peer} {entry.note} | {median(values):.4g} {workload.unit} "
            f"| {median(ratios):.2f}x ({min(ratios):.2f}–{max(ratios):.2f}) | {share} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("large", type=Path)
    parser.add_argument("small", type=Path)
    parser.add_argument("experts", type=Path)
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    arguments = parser.parse_args()
    threads = arguments.threads

    machine = Machine(arguments.large, threads)
    print(f"{machine.limits()}\n")
    print("| Workload | Server | Median | Ratio to the baseline (range) | Share of the limit |")
    print("|---|---|---|---|---|")
    for name in arguments.only:
        workload = WORKLOADS[name]
        model = getattr(arguments, workload.model)
        with ExitStack() as stack:
            peers = {
                peer: stack.enter_context(
                    speed_peers.llama_server(
                        arguments.llama_server, model, threads, *THEIRS[peer], *workload.flags
                    )
                    if peer in THEIRS
                    else speed_peers.tiller(model, threads, *_FLAGS[peer], *workload.flags)
                )
                for peer in {entry.peer for entry in workload.entries}
            }
            for peer in peers.values():
                peer.complete(prompt="Warm up.", max_tokens=8)
            run(name, peers, arguments.rounds, Demands.of(model), machine)


if __name__ == "__main__":
    main()
