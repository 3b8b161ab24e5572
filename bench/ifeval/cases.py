"""IFEval's prompts in two halves, and the file that keeps a server's answers."""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from bench.steering.questions import PARTS, part_of, read

Json = dict[str, Any]


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    parser.add_argument("answers", type=Path, help="JSON lines; a run goes on from what they hold")
    parser.add_argument("--part", choices=PARTS, default="report")
    parser.add_argument("--size", type=int, default=60)
    parser.add_argument("--skip", type=int, default=0, help="prompts before the sample")
    parser.add_argument("--only-wished", action="store_true", help="no reply without wishes")
    parser.add_argument("--turn", type=int, choices=(1, 2), default=1, help="of MT-Bench")
    return parser


def sample(arguments: argparse.Namespace) -> list[Json]:
    """Even keys are for tuning, and odd ones for the report. A larger sample extends a smaller."""
    rows = read(arguments.data / "ifeval_input_data.jsonl")
    half = [row for row in rows if row["key"] % 2 == PARTS.index(arguments.part)]
    random.Random(0).shuffle(half)
    return half[arguments.skip :][: arguments.size]


def mt_bench(arguments: argparse.Namespace) -> list[str]:
    """One turn of each question in a half of MT-Bench. Most ask nothing of the reply's form."""
    rows = part_of(read(arguments.data / "mt_bench_questions.jsonl"), arguments.part)
    return [row["turns"][arguments.turn - 1] for row in rows]


class Answers:
    """Answers by their request, so that conditions which ask the same share one."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self._path = path
        self._known = {self.key(row["request"]): row["answer"] for row in read(path)}

    def get(self, request: Json) -> Json | None:
        return self._known.get(self.key(request))

    def add(self, request: Json, answer: Json) -> None:
        self._known[self.key(request)] = answer
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"request": request, "answer": answer}) + "\n")

    @staticmethod
    def key(request: Json) -> str:
        return json.dumps(request, sort_keys=True)
