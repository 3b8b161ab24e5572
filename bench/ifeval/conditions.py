"""The request that each condition makes of a prompt."""

from argparse import Namespace

from bench.ifeval.cases import Answers, Json


def plain(case: Json) -> Json:
    """Greedy, with the loop penalty that the chat has by default."""
    return {
        "messages": [{"role": "user", "content": case["prompt"]}],
        "temperature": 0,
        "loop_penalty": 1,
        "reasoning_mode": "off",
        "max_tokens": 640,
    }


def reading(prompt: str) -> Json:
    return {"message": prompt}


def _with_wishes(case: Json, wishes: list[Json]) -> Json:
    return plain(case) | ({"wishes": wishes} if wishes else {})


def say_it_once(case: Json, answers: Answers) -> Json:
    """The request that follows a reading, as the chat sends it."""
    return _with_wishes(case, answers.get(reading(case["prompt"]))["wishes"])


def from_arguments(case: Json, answers: Answers) -> Json:
    """The upper bound: rules from the arguments that IFEval gives its checkers."""
    given = filter(None, map(rule_for, case["instruction_id_list"], case["kwargs"]))
    return _with_wishes(case, [{"settings": each} for each in given])


def needs_reply(case: Json, answers: Answers, arguments: Namespace) -> bool:
    """Without wishes, Say it once sends the plain request, and its gain is 0 whatever the reply."""
    return not arguments.only_wished or say_it_once(case, answers) != plain(case)


def rule_for(instruction: str, given: Json) -> Json | None:
    """The settings that hold an instruction, if it is of a kind that rules cover."""
    match instruction.partition(":")[2]:
        case "number_words" | "number_sentences" as kind:
            unit = kind.removeprefix("number_")
            count = given[f"num_{unit}"]
            is_least = given["relation"] == "at least"
            return {f"min_{unit}": count} if is_least else {f"max_{unit}": count - 1}
        case "number_bullet_lists":
            return dict.fromkeys(("min_list_items", "max_list_items"), given["num_bullets"])
        case "existence":
            return {"required_strings": given["keywords"]}
        case "forbidden_words":
            return {"banned_regex": [rf"\b{word.lower()}\b" for word in given["forbidden_words"]]}
        case "no_comma":
            return {"banned_strings": [","]}
        case "english_lowercase":
            return {"letter_case": "lower"}
        case "english_capital":
            return {"letter_case": "upper"}
        case "end_checker":
            return {"ends_with": given["end_phrase"]}
        case "quotation":
            return {"starts_with": '"', "ends_with": '"'}
        case "json_format":
            return {"json_schema": {"type": ["object", "array"]}}
    return None


CONDITIONS = {
    "plain": lambda case, _: plain(case),
    "say_it_once": say_it_once,
    "arguments": from_arguments,
}
