"""Letter case, punctuation and markup."""

import re
from collections.abc import Iterator

from tiller.wishes.question import FORBIDDING, Question, Settings
from tiller.wishes.topics.counts import without_counts

_LIST_LINE = r"^[ \t]*([-*+•]|[0-9]+[.)]) "
_NEAR = 9
_CASES: dict[str, Settings | None] = {
    "all lower case": {"letter_case": "lower"},
    "all capitals": {"letter_case": "upper"},
    "some words in capitals": None,
}
# Each question, after the words that give cause to ask it.
_DEMANDS = {
    r"(lower|upper)[ -]?case|\b(in|no|all|any|use|without) capitals|capitali[sz]|"
    r"(capital|small) letter|\bcaps\b": Question.choice("case", "", _CASES),
    r"\b(in|with|inside|within|put|use|double) (quot(e|ation) marks?|quot(es|ations?))\b": (
        Question.choice(
            "form",
            "quotation marks",
            {
                "whole reply in quotes": {"starts_with": '"', "ends_with": '"'},
                "use quotation marks": None,
            },
        )
    ),
    r"\bjson\b": Question.choice(
        "form",
        "JSON",
        {"whole reply in JSON": {"json_schema": {"type": ["object", "array"]}}, "no JSON": None},
    ),
}
# What a sentence may forbid: the words that name it, and the settings that keep it out.
_UNWANTED: dict[str, tuple[str, Settings]] = {
    "commas": (r"\bcommas?\b", {"banned_strings": [","]}),
    "dashes": (r"\bdash(es)?\b", {"no_dashes": True}),
    "emoji": (r"\bemojis?\b", {"no_emoji": True}),
    "lists": (r"\bbullet|\blists\b|\b(no|not|without)( a)? list", {"banned_regex": [_LIST_LINE]}),
    "markdown": (r"markdown|formatting|plain[ -]?text", {"plain_text": True}),
}


def questions(sentence: str) -> Iterator[Question]:
    yield from (each for cue, each in _DEMANDS.items() if re.search(cue, sentence, re.I))
    for subject, (cue, settings) in _UNWANTED.items():
        if _may_forbid(without_counts(sentence), cue):
            answers = {f"no {subject}": settings, f"use {subject}": None}
            yield Question.choice("form", subject, answers)


def _may_forbid(sentence: str, cue: str) -> bool:
    """Whether a word such as "no" stands near the subject."""
    for match in re.finditer(cue, sentence, re.I):
        before, after = sentence[: match.start()].split(), sentence[match.end() :].split()
        if FORBIDDING.search(" ".join([*before[-_NEAR:], match[0], *after[:_NEAR]])):
            return True
    return False
