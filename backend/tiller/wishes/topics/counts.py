"""A number of words, sentences, paragraphs or list items."""

import math
import re
from collections.abc import Iterator

from tiller.wishes.question import Question, Settings, one_of

# "About 400 words" allows this share more or fewer.
_TOLERANCE = 0.15
# Above this many words, a count is a rough one unless the sentence insists.
_LONGEST_EXACT = 20
_UNITS = {"word": "words", "sentence": "sentences", "paragraph": "paragraphs", "bullet": "bullets"}
_SMALL = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = (
    {word: number for number, word in enumerate(_SMALL.split(), 1)}
    | {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
    | {"single": 1, "hundred": 100, "thousand": 1000}
)
# Without ASCII, a long s would match an s, and give a word that the tables lack.
_ANY_CASE = re.IGNORECASE | re.ASCII
_SPELT = rf"(?:{'|'.join(_VALUES)})\b"
_NUMBER = rf"(?<![\w.,])(?:[0-9]{{1,2}},[0-9]{{3}}|[0-9]{{1,5}}|{_SPELT}(?:[ -]{_SPELT}){{0,3}})\b"
_UNIT = rf"(?P<unit>{'|'.join(_UNITS)})s?\b"
# "300 words", "five short sentences", "40 or more words"; "word count of 500".
_NUMBER_FIRST = re.compile(
    rf"(?P<number>{_NUMBER})\+?[ -](?:or \w+ |(?:very )?[a-z]+ )??{_UNIT}", _ANY_CASE
)
_UNIT_FIRST = re.compile(
    rf"(?=number of|\w+ count|\w+ limit)(?:number of )?{_UNIT}(?! (?:in|with|that) (?!your|the))"
    rf".{{1,60}}(?P<number>{_NUMBER})",
    _ANY_CASE,
)
_RANGE_START = re.compile(rf"({_NUMBER}) ?(?:[-–]|to|and|or) ?$", _ANY_CASE)
# A count for each line or paragraph is no count for the reply.
_EACH = re.compile(r"\b(each|every|per)\b", _ANY_CASE)
# In "4 paragraphs each ending in a question", the count is still for the reply.
_EACH_AFTER = re.compile(r" (each(?! \w+(ed|ing)\b| with\b)|every|per)\b", _ANY_CASE)
# A relation is offered only if one of its words stands near the number.
_NEAR = 6
_NOT = r"(\bno|not|never|without|n['’]t)\b.*"
_ABOVE = r"((more|longer) than|\b(over|above|exceed|beyond))"
_BELOW = r"((less|fewer|shorter) than|\b(under|below)\b)"
_RELATIONS = {
    "at least": rf"least|\bmin|\+|or (more|longer)|{_NOT}{_BELOW}",
    "more than": _ABOVE,
    "at most": rf"\b(most|max|up to|within|limit|tops)|or (less|fewer)|{_NOT}{_ABOVE}",
    "under": _BELOW,
    "about": rf"\b(about|around|roughly|approximately) {_NUMBER}|~|or so",
    "exactly": "exact|precise",
}


def without_counts(sentence: str) -> str:
    return _NUMBER_FIRST.sub("", sentence)


def questions(sentence: str) -> Iterator[Question]:
    for match in list(_NUMBER_FIRST.finditer(sentence)) or _UNIT_FIRST.finditer(sentence):
        before, after = sentence[: match.start("number")], sentence[match.end() :]
        clause = re.split(r"[,;]| and ", before)[-1]
        if _EACH.search(clause) or _EACH_AFTER.match(after):
            continue
        count, unit = _value(match["number"]), _UNITS[match["unit"].lower()]
        leeway = math.ceil(_TOLERANCE * count)
        bounds = {
            "at least": (count, None),
            "more than": (count + 1, None),
            "at most": (None, count),
            "under": (None, count - 1),
            "about": (max(count - leeway, 1), count + leeway),
            "exactly": (count, count),
        }
        near = " ".join([*before.split()[-_NEAR:], match[0], *after.split()[:2]])
        named = [how for how, words in _RELATIONS.items() if re.search(words, near, _ANY_CASE)]
        if (lower := _RANGE_START.search(before)) and (least := _value(lower[1])) < count:
            named.append(f"{least} to")
            bounds[named[-1]] = (least, count)
        bare = "about" if unit == "words" and count > _LONGEST_EXACT else "exactly"
        answers = {f"{how} {count} {unit}": _limits(unit, *bounds[how]) for how in named or [bare]}
        # More words after the unit, as in "3 words in bold", mean that something else is counted.
        schema = one_of(f"({'|'.join(answers)})( [a-z ]{{1,20}})?")
        yield Question.choice("counts", match[0], answers, schema)


def _limits(unit: str, least: int | None, most: int | None) -> Settings:
    name = "list_items" if unit == "bullets" else unit
    return {key: n for key, n in {f"min_{name}": least, f"max_{name}": most}.items() if n}


def _value(number: str) -> int:
    if number[0].isdigit():
        return int(number.replace(",", ""))
    total = 0
    for word in re.split("[ -]", number.lower()):
        value = _VALUES[word]
        total = max(total, 1) * value if value >= 100 else total + value
    return total
