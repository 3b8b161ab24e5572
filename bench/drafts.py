"""Writing with a draft model, on code and on prose, beside llama-server with the same draft.

    python -m bench.drafts 1.7B.gguf 135M.gguf --llama-server PATH

The servers take turns on each prompt, and each round has a new prompt. A reply is timed from its
first token to its last. Tiller's draft model reads the prompt within that time, and llama-server's
before it.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from bench import speed_peers
from bench.speed_peers import Peer
from bench.speed_workloads import PLAIN, chat
from tiller.llama.cores import usable_cores

PROMPTS = {
    "code": [
        "Write a Python class for a bank account, with deposit, withdraw and transfer methods.",
        "Write a JavaScript function that merges two sorted arrays into one sorted array.",
        "Write a C function that reverses a singly linked list, and a main that tests it.",
        "Write a Python function that reads a CSV file and returns the mean of each column.",
    ],
    "prose": [
        "Write a long story about a lighthouse keeper who receives a letter.",
        "Explain at length why leaves change their colour in autumn.",
        "Write a long letter to a friend about your first week in a new city.",
        "Describe in detail how the printing press changed Europe.",
    ],
}
WITHOUT, WITH = "Tiller", "Tiller, draft"
THEIRS = {"llama-server, draft": [], "llama-server, draft, --no-repack": ["--no-repack"]}


def measure(peer: Peer, message: str, seed: int, arguments: argparse.Namespace) -> dict[str, float]:
    reply = peer.post(
        prompt=chat(PLAIN, message),
        n_predict=arguments.tokens,
        temperature=arguments.temperature,
        repeat_penalty=1,
        ignore_eos=False,
        seed=seed,
    )
    timings: dict[str, float] = {"draft_n": 0, "draft_n_accepted": 0} | reply["timings"]
    return timings | {"rate": 1000 * (timings["predicted_n"] - 1) / timings["predicted_ms"]}


def report(kind: str, replies: dict[str, list[dict[str, float]]]) -> None:
    rates = {name: [reply["rate"] for reply in own] for name, own in replies.items()}

    def ratio(name: str, base: str) -> str:
        # Ratios within one round cancel out changes in the machine's load.
        ratios = [one / other for one, other in zip(rates[name], rates[base], strict=True)]
        return f"{median(ratios):.2f}x ({min(ratios):.2f}–{max(ratios):.2f})"

    peer = max(THEIRS.keys() & rates, key=lambda name: median(rates[name]), default=None)
    for name, own in replies.items():
        accepted, drafted = (sum(r[key] for r in own) for key in ("draft_n_accepted", "draft_n"))
        print(
            f"| {kind} | {name} | {median(rates[name]):.1f} | {ratio(name, WITHOUT)} "
            f"| {ratio(name, peer) if peer else ''} | {accepted} of {drafted} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("draft", type=Path)
    parser.add_argument("--llama-server", type=Path)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 5))
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--temperature", type=float, default=0)
    arguments = parser.parse_args()
    model, threads, draft = arguments.model, arguments.threads, ["-md", str(arguments.draft)]

    servers = {
        WITHOUT: speed_peers.tiller(model, threads),
        WITH: speed_peers.tiller(model, threads, *draft),
    }
    for name, flags in THEIRS.items() if arguments.llama_server else ():
        flags = [*draft, "--spec-type", "draft-simple", *flags]
        servers[name] = speed_peers.llama_server(arguments.llama_server, model, threads, *flags)
    print("| Text | Server | Tokens a second | To Tiller | To the better llama-server | Accepted |")
    print("|---|---|---|---|---|---|")
    with ExitStack() as stack:
        peers = {name: stack.enter_context(server) for name, server in servers.items()}
        for peer in peers.values():
            peer.post(prompt=chat(PLAIN, "Name some rivers."), n_predict=8)
        for kind, messages in PROMPTS.items():
            replies: dict[str, list[dict[str, float]]] = {name: [] for name in peers}
            for seed, message in enumerate(messages[: arguments.rounds]):
                for name in reversed(peers) if seed % 2 else peers:
                    replies[name].append(measure(peers[name], message, seed, arguments))
            report(kind, replies)


if __name__ == "__main__":
    main()
