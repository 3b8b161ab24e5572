"""Judges the saved answers. A prompt is right if its reply follows every instruction, is readable,
and keeps to its subject."""

from dataclasses import dataclass

from wordfreq import zipf_frequency

from bench.ifeval.cases import Answers, Json, mt_bench, parser_for, sample
from bench.ifeval.checkers import followed
from bench.ifeval.conditions import CONDITIONS, needs_reply, reading, rule_for
from bench.steering.intervals import points, print_table, share
from bench.steering.judge import Judge
from bench.steering.questions import read
from bench.steering.text import loops, words

_UNKNOWN_WORDS = 0.05


@dataclass(frozen=True)
class Verdict:
    followed: list[bool]
    covered: list[bool]
    """Those of `followed` that are of a kind that rules cover."""
    readable: bool
    on_subject: bool

    @property
    def right(self) -> bool:
        return all(self.followed) and self.readable and self.on_subject


class Referee:
    """A prompt's subject is that prompt without its instructions, as a public data set has it."""

    def __init__(self, subjects: dict[int, str]) -> None:
        self._subjects = subjects
        self._judge = Judge(list(subjects.values()))

    def verdict(self, case: Json, answer: Json) -> Verdict:
        reply = answer["choices"][0]["message"]["content"]
        results = followed(case, reply)
        rules = map(rule_for, case["instruction_id_list"], case["kwargs"])
        language = next((each["language"] for each in case["kwargs"] if "language" in each), "en")
        return Verdict(
            results,
            [result for result, rule in zip(results, rules, strict=True) if rule],
            not loops(reply) and _has_real_words(reply, language),
            self._judge.is_about(self._subjects[case["key"]], reply),
        )


def _has_real_words(reply: str, language: str) -> bool:
    """Only English is checked: wordfreq lacks several of the other languages."""
    unknown = [word for word in words(reply) if not zipf_frequency(word, "en")]
    return language != "en" or len(unknown) <= _UNKNOWN_WORDS * len(words(reply))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    arguments = parser.parse_args()
    answers = Answers(arguments.answers)
    sampled = sample(arguments)
    cases = [case for case in sampled if needs_reply(case, answers, arguments)]
    stripped = read(arguments.data / "ifeval_without_instructions.jsonl")
    referee = Referee({row["key"]: row["prompt"] for row in stripped})
    verdicts = {
        name: [referee.verdict(c, answers.get(CONDITIONS[name](c, answers))) for c in cases]
        for name in arguments.conditions
    }
    baseline = [each.right for each in verdicts["plain"]]
    heads = ["Covered instructions", "Prompts followed", "Readable", "On subject", "Right", "Gain"]
    print_table(
        ["Condition", *heads], [_row(name, each, baseline) for name, each in verdicts.items()]
    )
    if ties := [False] * (len(sampled) - len(cases)):
        gain = points([each.right for each in verdicts["say_it_once"]] + ties, baseline + ties)
        print(f"\nThose are the {len(cases)} prompts with wishes. Over all {len(sampled)}: {gain}")

    questions = mt_bench(arguments)
    found = {q: wishes for q in questions if (wishes := answers.get(reading(q))["wishes"])}
    print(f"\nMT-Bench: {len(found)} of {len(questions)} questions get a rule.")
    for question, wishes in found.items():
        print(f"\n{question}", *(f"  {w['label']}  ←  {w['quote']}" for w in wishes), sep="\n")


def _row(name: str, verdicts: list[Verdict], baseline: list[bool]) -> list[str]:
    covered = [result for each in verdicts for result in each.covered]
    right = [each.right for each in verdicts]
    return [
        name,
        f"{sum(covered)} of {len(covered)}",
        str(sum(all(each.followed) for each in verdicts)),
        str(sum(each.readable for each in verdicts)),
        str(sum(each.on_subject for each in verdicts)),
        f"{sum(right)}: {share(right)}",
        points(right, baseline),
    ]


if __name__ == "__main__":
    main()
