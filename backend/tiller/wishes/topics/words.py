"""Words that the reply must say, or must not."""

import re
from collections.abc import Iterator
from functools import partial

from tiller.wishes.question import FORBIDDING, Question, Settings, one_of
from tiller.wishes.topics.counts import without_counts

# A longer entry is a subject to cover, and not words to say.
_LONGEST_ENTRY = 3
_NAMES_WORDS = r"\b(?:(?:key)?words?|terms?|phrases?|(?:mention|say)(?:s|ing)?)\b"
# Set phrases in which "word" or "term" points at no word.
_IDIOM = re.compile(
    r"\b(?:word[ -](?:for|by)[ -]word|(?:own|other) words|in terms of|(?:long|short)[ -]term)\b",
    re.I,
)
_OPENING_QUOTE = r"(?<!\w)['\"“‘]"
_QUOTED = re.compile('["“”][^"“”]*["”]')
_CUE = re.compile(
    rf"{_NAMES_WORDS}|\b(?:includ\w+|use|using|avoid\w*|contain\w*|without) {_OPENING_QUOTE}", re.I
)


def questions(sentence: str) -> Iterator[Question]:
    if _CUE.search(_IDIOM.sub("", without_counts(sentence))):
        verbs = "include|avoid|limit" if FORBIDDING.search(sentence) else "include|limit"
        schema = one_of(f"({verbs}): .{{1,120}}")
        yield Question("words", "", schema, partial(_wishes, sentence))


def _wishes(sentence: str, answer: str) -> dict[str, Settings]:
    wishes: dict[str, Settings] = {}
    for verb, listed in re.findall("(include|avoid): ([^;]+)", answer):
        if verb == "avoid" and not FORBIDDING.search(_QUOTED.sub("", sentence.replace(listed, ""))):
            continue
        entries = dict.fromkeys(entry.strip(" '\"“”‘’") for entry in listed.split(","))
        words = [entry for entry in entries if _is_in(sentence, entry)]
        if any(_is_pointed_at(sentence, word) for word in words):
            banned = {"banned_regex": [_whole_word(word.lower()) for word in words]}
            label = f"{verb}: {', '.join(words)}"
            wishes[label] = banned if verb == "avoid" else {"required_strings": words}
    return wishes


def _is_in(sentence: str, entry: str) -> bool:
    is_short = len(entry) > 1 and len(entry.split()) <= _LONGEST_ENTRY
    is_there = re.search(rf"(?<!\w){re.escape(entry)}(?!\w)", sentence, re.I)
    return bool(is_short and is_there and not re.search(_NAMES_WORDS, entry, re.I))


def _is_pointed_at(sentence: str, word: str) -> bool:
    """Whether the word is in quotes, or closely follows "words", "mention" or the like.

    "Mention a person" asks for some person, and not for that word.
    """
    before = rf"{_OPENING_QUOTE}|{_NAMES_WORDS}\W+(?:(?:the|like|such as)\W+)?"
    return bool(re.search(rf"(?:{before}){re.escape(word)}", _IDIOM.sub("", sentence), re.I))


def _whole_word(word: str) -> str:
    """A pattern for the word alone, except in scripts that set no spaces between words."""
    start, end = (r"\b" * (edge.isalnum() and edge < "\u0e00") for edge in (word[0], word[-1]))
    return start + re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", word) + end
