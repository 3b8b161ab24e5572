"""Starts a server, and saves its answers to a sample of IFEval, and its readings of MT-Bench.

Flags that are not listed here go to the server.
"""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.ifeval.cases import Answers, Json, mt_bench, parser_for, sample
from bench.ifeval.conditions import CONDITIONS, needs_reply, reading
from tests.support.servers import TILLER, Server

SLOTS = 8
STEPS = ("reading", "mt_bench", *CONDITIONS)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--seconds", type=float, default=math.inf, help="then ask nothing new")
    arguments, server_flags = parser.parse_known_args()
    answers = Answers(arguments.answers)
    deadline = time.monotonic() + arguments.seconds
    flags = ["-m", arguments.model, "-np", SLOTS, "-c", 2048, "--cache-size", 8192, *server_flags]

    def ask(request: Json) -> None:
        if answers.get(request) is None and time.monotonic() < deadline:
            path = "/v1/chat/completions" if "messages" in request else "/wishes"
            response = server.client.post(path, json=request, timeout=None)
            answers.add(request, response.raise_for_status().json())

    cases = sample(arguments)
    prompts = [case["prompt"] for case in cases] if "reading" in arguments.steps else []
    prompts += mt_bench(arguments) if "mt_bench" in arguments.steps else []
    with Server("backend", *flags, program=TILLER) as server, ThreadPoolExecutor(SLOTS) as pool:
        list(pool.map(ask, map(reading, prompts)))
        if time.monotonic() > deadline:
            return
        conditions = [CONDITIONS[step] for step in arguments.steps if step in CONDITIONS]
        cases = [case for case in cases if needs_reply(case, answers, arguments)]
        requests = [condition(case, answers) for case in cases for condition in conditions]
        list(pool.map(ask, {Answers.key(each): each for each in requests}.values()))


if __name__ == "__main__":
    main()
