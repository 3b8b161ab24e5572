"""Tells the model a request's rules, so that it aims at them and needs fewer corrections."""

from collections.abc import Sequence
from dataclasses import replace

from tiller.decoding.rules import check_rules, instruction_for
from tiller.parts import Message
from tiller.protocol.parts import Text
from tiller.settings import GenerationSettings
from tiller.wishes import without_said


def with_rules_told(messages: Sequence[Message], settings: GenerationSettings) -> Sequence[Message]:
    """Ends the user's last message with the rules that it does not state itself.

    Small models heed them best there. Every guidance branch has that message too, so guidance does
    not push against them.
    """
    check_rules(settings)
    asked = [
        index
        for index, message in enumerate(messages)
        if message.role == "user" and all(part.type != "result" for part in message.parts)
    ]
    if not asked:
        return messages
    last = messages[asked[-1]]
    typed = "\n".join(part.text for part in last.parts if isinstance(part, Text))
    if not (instruction := instruction_for(without_said(settings, typed))):
        return messages
    told = replace(last, parts=[*last.parts, Text(text=f"\n{instruction}")])
    return [*messages[: asked[-1]], told, *messages[asked[-1] + 1 :]]
