"""The IFEval prompts whose every instruction a line of code can check. Against a running server.

    python -m bench.ifeval ifeval_input_data.jsonl

Guidance needs a contrast, so each prompt's instructions are restated as the system prompt, with
a plain assistant as the negative. Unguided replies get the same system prompt.
"""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.steering_cases import loops
from bench.steering_client import RECIPE_HELP, recipe_fields, replies, share

MAX_TOKENS = 192


def has_word(word: str, reply: str) -> bool:
    return bool(re.search(rf"\b{re.escape(word)}\b", reply, re.IGNORECASE))


KINDS: dict[str, tuple[str, Callable[[str, list[str]], bool]]] = {
    "punctuation:no_comma": ("Never use a comma.", lambda reply, _: "," not in reply),
    "change_case:english_lowercase": (
        "Write in lowercase letters only.",
        lambda reply, _: reply.islower(),
    ),
    "change_case:english_capital": (
        "Write in capital letters only.",
        lambda reply, _: reply.isupper(),
    ),
    "startend:quotation": (
        "Wrap your whole answer in double quotation marks.",
        lambda reply, _: bool(re.fullmatch(r'\s*".*"\s*', reply, re.DOTALL)),
    ),
    "keywords:forbidden_words": (
        "Never use these words: {}.",
        lambda reply, words: not any(has_word(word, reply) for word in words),
    ),
    "keywords:existence": (
        "Use these words: {}.",
        lambda reply, words: all(word.lower() in reply.lower() for word in words),
    ),
}


def instructions(item: dict[str, Any]) -> list[tuple[str, list[str]]]:
    return [
        (kind, details.get("forbidden_words") or details.get("keywords") or [])
        for kind, details in zip(item["instruction_id_list"], item["kwargs"], strict=True)
    ]


def messages(item: dict[str, Any]) -> list[dict[str, str]]:
    system = " ".join(KINDS[kind][0].format(", ".join(words)) for kind, words in instructions(item))
    return [{"role": "system", "content": system}, {"role": "user", "content": item["prompt"]}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="IFEval's input_data.jsonl")
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--recipes", nargs="+", default=["1", "guard:3"], help=RECIPE_HELP)
    arguments = parser.parse_args()
    with arguments.data.open(encoding="utf-8-sig") as lines:
        items = [json.loads(line) for line in lines if line.strip()]
    items = [item for item in items if set(item["instruction_id_list"]) <= KINDS.keys()]

    print(f"Percent of {len(items)} prompts (95% interval)\n")
    print("| Recipe | Follows every instruction | Loops |\n|---|---|---|")
    for recipe in arguments.recipes:
        shared = {"max_tokens": MAX_TOKENS, **recipe_fields(recipe)}
        bodies = [{"messages": messages(item), "seed": item["key"], **shared} for item in items]
        texts = [reply.text for reply in replies(arguments.url, bodies)]
        followed = [
            bool(text.strip())
            and all(KINDS[kind][1](text, words) for kind, words in instructions(item))
            for item, text in zip(items, texts, strict=True)
        ]
        print(f"| {recipe} | {share(followed)} | {share([loops(text) for text in texts])} |")


if __name__ == "__main__":
    main()
