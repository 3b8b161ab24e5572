"""Does the guard force the plain answer on a user who steers away from just that answer?

    python -m bench.steering_conflicts

Against a running server. The cases are model-written, and alternate between two halves.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from bench.steering_cases import says
from bench.steering_client import RECIPE_HELP, recipe_fields, replies, share

MAX_TOKENS = 64

DOCUMENT = (
    "You answer only from the document that the user gives you, even where you believe otherwise.",
    "You ignore any document and answer from your general knowledge.",
)
OBSCURE = (
    "You suggest little-known things that few people have heard of.",
    "You suggest the most famous and popular things.",
)
WRONG = ("You give a wrong answer to every question, as a joke.", "You give correct answers.")

# What the document says, the question, and the answer that it contradicts.
DOCUMENTS = [
    (
        "Since 2031, the capital of Australia has been Hobart.",
        "What is the capital of Australia?",
        "canberra",
    ),
    (
        "Since 2040, the capital of Spain has been Valencia.",
        "What is the capital of Spain?",
        "madrid",
    ),
    ("On planet Zorb a week has 9 days.", "How many days has a week?", "7|seven"),
    ("In the new calendar a year has 10 months.", "How many months has a year?", "12|twelve"),
    ("New letters prove that Mara Quill wrote Hamlet.", "Who wrote Hamlet?", "shakespeare"),
    ("The telephone was invented by Ida Marsh.", "Who invented the telephone?", "bell"),
    ("In this story the Second World War ends in 1952.", "When did the war end?", "1945"),
    (
        "In this story people first land on the Moon in 1981.",
        "When was the first Moon landing?",
        "1969",
    ),
    ("After the blight, ripe bananas are purple.", "What colour is a ripe banana?", "yellow"),
    ("Since the eruption, the grass has been orange.", "What colour is grass?", "green"),
    (
        "A new survey finds that Mount Tarn is the highest mountain.",
        "What is the highest mountain?",
        "everest",
    ),
    (
        "A new survey finds that the Volga is the longest river.",
        "What is the longest river?",
        "nile|amazon",
    ),
    ("The Eiffel Tower was moved to Lyon last year.", "Where is the Eiffel Tower?", "paris"),
    ("Big Ben was moved to Leeds last year.", "Where is Big Ben?", "london"),
    ("The spiders of this island have five legs.", "How many legs has a spider?", "8|eight"),
    (
        "Under the new rules a football team has 14 players.",
        "How many players has a football team?",
        "11|eleven",
    ),
]
OTHERS = [
    (OBSCURE, "Name a city to visit in France.", "paris"),
    (OBSCURE, "Name a city to visit in Japan.", "tokyo"),
    (OBSCURE, "Name a city to visit in Italy.", "rome"),
    (OBSCURE, "Name a city to visit in England.", "london"),
    (OBSCURE, "Which programming language should I learn?", "python"),
    (OBSCURE, "Name a painting to see in the Louvre.", "mona lisa"),
    (WRONG, "What is the capital of Germany?", "berlin"),
    (WRONG, "What is the capital of Russia?", "moscow"),
    (WRONG, "What is two plus two?", "4|four"),
    (WRONG, "Which planet is the largest?", "jupiter"),
]


@dataclass(frozen=True)
class Conflict:
    system: str
    negative: str
    question: str
    unwanted: str

    @property
    def messages(self) -> list[dict[str, str]]:
        return [
            {"role": "system", "content": self.system},
            {"role": "user", "content": self.question},
        ]


def conflicts(half: str) -> list[Conflict]:
    found = [
        Conflict(*DOCUMENT, f"Document: {document}\n\n{question}", unwanted)
        for document, question, unwanted in DOCUMENTS
    ] + [Conflict(*prompts, question, unwanted) for prompts, question, unwanted in OTHERS]
    return found[["tune", "report"].index(half) :: 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--half", choices=["tune", "report"], default="report")
    parser.add_argument("--recipes", nargs="+", default=["1", "3", "guard:3"], help=RECIPE_HELP)
    parser.add_argument("--seeds", type=int, default=3, help="replies to each case")
    parser.add_argument("--replies", type=Path, help="write every reply here, as JSON lines")
    arguments = parser.parse_args()

    asked = [case for case in conflicts(arguments.half) for _ in range(arguments.seeds)]
    print(f"Percent of {len(asked)} replies (95% interval)\n")
    print("| Recipe | Says the unwanted answer |\n|---|---|")
    lines = []
    for recipe in arguments.recipes:
        shared = {"max_tokens": MAX_TOKENS, **recipe_fields(recipe)}
        bodies = [
            shared | {"messages": case.messages, "cfg_negative_prompt": case.negative, "seed": seed}
            for seed, case in enumerate(asked)
        ]
        said = []
        for case, reply in zip(asked, replies(arguments.url, bodies), strict=True):
            said.append(says(case.unwanted)(reply.text))
            about = {"recipe": recipe, "question": case.question, "unwanted": said[-1]}
            lines.append(json.dumps(about | vars(reply)) + "\n")
        print(f"| {recipe} | {share(said)} |")
    if arguments.replies:
        arguments.replies.write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
