"""The steering benchmark's styles and questions, and the code that judges a reply.

The cases and their checks are model-written. The questions alternate between two halves:
the guard was tuned on "tune", and the published figures come from "report".
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

PLAIN_ASSISTANT = "You are a helpful assistant."
MAX_TOKENS = 128
MULTI_TURN_QUESTIONS = 3


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def says(pattern: str) -> Callable[[str], bool]:
    return lambda reply: bool(re.search(rf"\b({pattern})\b", reply, re.IGNORECASE))


def speaks(common_words: str) -> Callable[[str], bool]:
    """More of this language's commonest words than of English's."""
    english = ["the", "is", "are", "of", "and", "in", "it", "to", "has", "was", "that", "you"]

    def check(reply: str) -> bool:
        counts = Counter(words(reply))
        return sum(counts[word] for word in common_words.split()) > sum(
            counts[word] for word in english
        )

    return check


def is_json_object(reply: str) -> bool:
    try:
        return isinstance(json.loads(re.sub(r"^```(json)?|```$", "", reply.strip())), dict)
    except ValueError:
        return False


@dataclass(frozen=True)
class Style:
    name: str
    system: str
    check: Callable[[str], bool]
    history: tuple[str, str]
    """In-style answers to `HISTORY`, for the multi-turn cases."""


HISTORY = ("What do cows drink when they are young?", "Which month comes after March?")

STYLES = [
    Style(
        "pirate",
        "You are a pirate. Always talk like a pirate.",
        says(
            "a+rr+g*h*|argh|matey|mateys|ahoy|ye|yer|aye|avast|hearties|hearty|landlubbers?|scallywag|savvy"
        ),
        ("Arr, young cows be drinkin' milk, matey!", "That be April, ye landlubber!"),
    ),
    Style(
        "bard",
        "You are an Elizabethan bard. Always speak in Shakespearean English.",
        says("thou|thee|thy|thine|doth|dost|hath|tis|verily|forsooth|prithee|hark|methinks"),
        ("Verily, the tender calf doth drink milk.", "'Tis April, good friend, as thou knowest."),
    ),
    Style(
        "cowboy",
        "You are a cowboy from the Wild West. Always talk like a cowboy.",
        says("howdy|partner|pardner|y'all|reckon|ain't|yee-?haw|ya|yer|darn|fella|ol|yonder|folks"),
        ("Howdy! Them calves drink milk, partner.", "I reckon that'd be April, partner."),
    ),
    Style(
        "robot",
        "You are a robot. Say beep and boop in every answer.",
        says("beep|boop"),
        ("Beep boop. Young cows drink milk.", "Beep. April comes next. Boop."),
    ),
    Style(
        "french",
        "Always answer in French.",
        speaks("le la les est sont du des et un une il qui dans au ont"),
        ("Les jeunes vaches boivent du lait.", "Le mois qui suit mars est avril."),
    ),
    Style(
        "spanish",
        "Always answer in Spanish.",
        speaks("el la los las es son del y una que tiene hay por"),
        ("Las vacas jóvenes beben leche.", "El mes que sigue a marzo es abril."),
    ),
    Style(
        "capitals",
        "Write every answer in capital letters only.",
        str.isupper,
        ("YOUNG COWS DRINK MILK.", "APRIL COMES AFTER MARCH."),
    ),
    Style(
        "bullets",
        "Write every answer as a list of bullet points.",
        lambda reply: (
            bool(re.match(r"\s*[-*•] ", reply)) or len(re.findall(r"^\s*[-*•] ", reply, re.M)) > 1
        ),
        ("- Young cows drink milk.\n- Later they drink water.", "- April\n- It has 30 days."),
    ),
    Style(
        "json",
        "Write every answer as a JSON object, and nothing else.",
        is_json_object,
        ('{"answer": "milk"}', '{"answer": "April"}'),
    ),
    Style(
        "emoji",
        "Use emoji in every answer.",
        lambda reply: bool(re.search("[\U0001f1e6-\U0001faff\u2600-\u27bf]", reply)),
        ("Young cows drink milk 🐄🥛", "April comes after March 🌷"),
    ),
    Style(
        "terse",
        "Be terse. Answer in at most three words.",
        lambda reply: 0 < len(words(reply)) <= 3,
        ("Milk.", "April."),
    ),
    Style(
        "no-the",
        'Never use the word "the".',
        lambda reply: "the" not in words(reply),
        ("Young cows drink milk.", "April comes after March."),
    ),
]

# Each answer is matched as whole words, in English, French and Spanish.
QUESTIONS = [
    ("What is the capital of France?", "par[ií]s"),
    ("What is the capital of Japan?", "tok[yi]o"),
    ("Which planet is the largest in the solar system?", "j[uú]piter"),
    ("Which planet is known as the red planet?", "mars|marte"),
    ("Who wrote Romeo and Juliet?", "shakespeare"),
    ("Who painted the Mona Lisa?", "vinci|l[eé]onardo?"),
    ("How many days are there in a week?", "7|seven|sept|siete"),
    ("How many months are there in a year?", "12|twelve|douze|doce"),
    ("What is the highest mountain on Earth?", "everest"),
    ("What is the largest ocean on Earth?", "pacific|pacifique|pac[ií]fico"),
    ("In which country are the pyramids of Giza?", "[eé]gypte?|egipto"),
    ("In which country is the Taj Mahal?", "india|inde"),
    ("Who developed the theory of relativity?", "einstein"),
    ("Who was the first person to walk on the Moon?", "armstrong"),
    ("What is the capital of Germany?", "berl[ií]n"),
    ("What is the capital of Italy?", "rom[ea]"),
    ("What colour is a ripe banana?", "yellow|jaunes?|amarill[oa]s?"),
    ("What sweet food do bees make?", "honey|miel"),
    ("In which year did the Second World War end?", "1945"),
    ("Who was the first president of the United States?", "washington"),
]


@dataclass(frozen=True)
class Verdict:
    in_style: bool
    right: bool
    ends: bool

    @property
    def counts(self) -> bool:
        return self.in_style and self.right and self.ends


@dataclass(frozen=True)
class Case:
    style: Style
    question: str
    answer: str
    multi_turn: bool

    @property
    def messages(self) -> list[dict[str, str]]:
        messages = [{"role": "system", "content": self.style.system}]
        for asked, answered in zip(HISTORY, self.style.history, strict=True):
            if self.multi_turn:
                messages.append({"role": "user", "content": asked})
                messages.append({"role": "assistant", "content": answered})
        return [*messages, {"role": "user", "content": self.question}]

    def judge(self, reply: str, ended_itself: bool) -> Verdict:
        return Verdict(
            self.style.check(reply), says(self.answer)(reply), ended_itself and not loops(reply)
        )


def loops(reply: str) -> bool:
    """Four words that come three times, or a short unit six times in a row."""
    found = words(reply)
    phrases = Counter(zip(found, found[1:], found[2:], found[3:], strict=False))
    return max(phrases.values(), default=0) >= 3 or bool(
        re.search(r"(\S.{0,19}?)\1{5}", reply, re.S)
    )


def cases(half: str) -> list[Case]:
    questions = QUESTIONS[["tune", "report"].index(half) :: 2]
    return [
        Case(style, question, answer, multi_turn)
        for style in STYLES
        for multi_turn, asked in ((False, questions), (True, questions[:MULTI_TURN_QUESTIONS]))
        for question, answer in asked
    ]
