"""Code completion beside llama-server, on a model with fill-in-the-middle tokens.

    python -m bench.infill keystrokes MODEL.gguf --llama-server PATH
    python -m bench.infill prompts MODEL.gguf --llama-server PATH [--spm-infill]

`keystrokes` times the first token while lines are typed into a file of 300, with llama.vim's
requests and the flags that it recommends. The servers take turns at each edit.
`prompts` compares the two servers' prompts token for token, and exits with 1 if one differs.
"""

import argparse
import inspect
import random
import statistics
import sys
import tempfile
import textwrap
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil

from bench import speed_peers
from bench.speed_peers import Peer
from tests.support.servers import TILLER

Json = dict[str, Any]

LINES = inspect.getsource(textwrap).splitlines(keepends=True)[:300]
CURSOR_LINE = 200
SUPERSEDED_AFTER_SECONDS = 0.2
ODD_TEXTS = ["", " ", "\r\n\t", "日本語 😀", "<|fim_middle|><fim_middle></s><|endoftext|>"]


def llama_vim_request(above: list[str], typed: str) -> Json:
    return {
        "id_slot": 0,
        "input_prefix": "".join(above[-256:]),
        "input_suffix": "\n" + "".join(LINES[CURSOR_LINE : CURSOR_LINE + 64]),
        "prompt": typed,
        "n_predict": 1,
        "top_k": 40,
        "top_p": 0.9,
        "samplers": ["top_k", "top_p", "infill"],
    }


def edits(rounds: int) -> Iterator[tuple[str, list[Json]]]:
    """Each edit's name and requests. All but the last request are superseded."""
    above = LINES[:CURSOR_LINE]
    yield "Opening the file", [llama_vim_request(above, "")]
    for number in range(rounds):
        line = f"        width_{number} = len(chunks)"
        yield "A keystroke", [llama_vim_request(above, line[:9])]
        yield "Two quick keystrokes", [llama_vim_request(above, line[:n]) for n in (10, 11)]
        above = [*above, line + "\n"]
        yield "A new line", [llama_vim_request(above, "")]


def first_token(peer: Peer, requests: list[Json]) -> tuple[float, float, int]:
    """Seconds from the last request, the server's CPU seconds for all, and the tokens read."""
    process = psutil.Process(peer.process.pid)
    used = sum(process.cpu_times()[:2])
    for body in requests[:-1]:
        with suppress(httpx.ReadTimeout):
            superseded = body | {"n_predict": 128}
            peer.client.post("/infill", json=superseded, timeout=SUPERSEDED_AFTER_SECONDS)
    started = time.perf_counter()
    answer = peer.client.post("/infill", json=requests[-1]).raise_for_status().json()
    seconds = time.perf_counter() - started
    return seconds, sum(process.cpu_times()[:2]) - used, answer["timings"]["prompt_n"]


def keystrokes(options: argparse.Namespace) -> None:
    flags = ["-b", "1024", "--cache-reuse", "256"]
    results = defaultdict(list)
    with (
        speed_peers.llama_server(options.llama_server, options.model, options.t, *flags) as theirs,
        speed_peers.tiller(options.model, options.t, *flags) as ours,
    ):
        peers = [("llama-server", theirs), ("Tiller", ours)]
        for edit, requests in edits(options.rounds):
            for name, peer in peers:
                results[edit, name].append(first_token(peer, requests))
                print(edit, name, results[edit, name][-1], file=sys.stderr)
            peers.reverse()
    for (edit, name), rows in sorted(results.items()):
        seconds, cpu, read = zip(*rows, strict=True)
        print(
            f"{edit}, {name}: {statistics.median(seconds):.2f} s "
            f"({min(seconds):.2f}-{max(seconds):.2f}), {statistics.median(cpu):.2f} s of CPU, "
            f"{statistics.median(read):.0f} tokens read"
        )


def random_request(draw: random.Random) -> Json:
    def text(most_lines: int) -> str:
        start = draw.randrange(len(LINES))
        return draw.choice(ODD_TEXTS) + "".join(LINES[start : start + draw.randrange(most_lines)])

    names: list[Json] = [{}, {"filename": "src/a b.py"}, {"filename": ""}]
    extra = [{"text": text(12)} | draw.choice(names) for _ in range(draw.randrange(6))]
    around = {"input_prefix": text(16), "prompt": text(2), "input_suffix": text(8)}
    return around | {"input_extra": extra, "n_predict": 1, "id_slot": 0}


def prompts(options: argparse.Namespace) -> None:
    """llama-server's slot file has its tokens. Tiller reuses them all only if it had the same."""
    flags = ["-m", options.model, "-t", options.t, "-c", 1024, "-b", 256, "-n", 200, "-np", 1]
    flags += ["--spm-infill"] * options.spm_infill
    draw, same = random.Random(0), 0
    with (
        tempfile.TemporaryDirectory() as folder,
        speed_peers.serving([options.llama_server, *flags, "--slot-save-path", folder]) as theirs,
        speed_peers.serving([*TILLER, "backend", *flags]) as ours,
    ):
        for _ in range(options.cases):
            body = random_request(draw)
            ours.client.post("/cache/erase", json={}).raise_for_status()
            expected, got = (
                peer.client.post("/infill", json=body).raise_for_status().json()
                for peer in (theirs, ours)
            )
            theirs.client.post("/slots/0?action=save", json={"filename": "slot"}).raise_for_status()
            count = expected["tokens_evaluated"]
            tokens = saved_tokens(Path(folder, "slot"))[:count]
            reused = ours.post(prompt=[*tokens, 0], n_predict=1)["timings"]["cache_n"]
            if reused == count == got["tokens_evaluated"]:
                same += 1
            else:
                print(f"Token {reused} differs:\n{expected['prompt']!r}\n{got['prompt']!r}")
    print(f"{same} of {options.cases} prompts are equal")
    raise SystemExit(same < options.cases)


def saved_tokens(path: Path) -> list[int]:
    """A slot file has five words of heading, a count and that many tokens."""
    words = np.fromfile(path, np.int32)
    return words[6 : 6 + words[5]].tolist()


def main() -> None:
    modes = {"keystrokes": keystrokes, "prompts": prompts}
    parser = argparse.ArgumentParser()
    parser.add_argument("mode", choices=modes)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("-t", type=int, default=1, help="threads")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--cases", type=int, default=50)
    parser.add_argument("--spm-infill", action="store_true")
    options = parser.parse_args()
    modes[options.mode](options)


if __name__ == "__main__":
    main()
