"""`starts_with`."""

from collections.abc import Iterator

import regex

from tiller.decoding.rules.answer import Answer
from tiller.decoding.rules.interface import Revision, Rule
from tiller.protocol.rules import RuleResult
from tiller.settings import GenerationSettings

_CLOSING_QUOTES = {'"': '"', "“": "”"}


def is_quotation(settings: GenerationSettings) -> bool:
    """Whether the given start and ending put the answer in quotation marks."""
    return _CLOSING_QUOTES.get(settings.starts_with) == settings.ends_with


class StartsWith(Rule):
    """The text is put in once the answer begins, since a thought or a tool call may come first."""

    setting = "starts_with"

    def __init__(self, settings: GenerationSettings) -> None:
        super().__init__(settings)
        if is_quotation(settings):
            # A model that did not mean to open a quotation closes it at once, or ends.
            self.avoids = r'^["“”\s]|^$'

    @property
    def instruction(self) -> str:
        if is_quotation(self._settings):
            return "Put your whole response in double quotation marks."
        return f"Begin your response with: {self._settings.starts_with}"

    def given_texts(self) -> list[str]:
        return [self._settings.starts_with]

    def results(self, answer: Answer) -> Iterator[RuleResult]:
        held = answer.text.lstrip().startswith(self._settings.starts_with)
        yield RuleResult(rule=self.setting, held=held)

    def violation(self, answer: Answer, since: int) -> Revision | None:
        rest = self._rest(answer)
        if self.avoids and not rest.text and since <= rest.offset:
            is_empty = regex.match(r'["“”\s]', answer.text, pos=rest.offset)
            return Revision(rest.offset, avoids=self.avoids) if is_empty else None
        return rest if rest.text and since <= rest.offset < len(answer.text) else None

    def is_met(self, answer: Answer) -> bool:
        """A prefill that starts otherwise is past mending, so it demands nothing."""
        rest = self._rest(answer)
        return not (rest.text or self.avoids) or rest.offset < len(answer.text)

    def extension(self, answer: Answer, floor: int, attempt: int) -> Revision:
        rest = self._rest(answer)
        return rest if rest.text else Revision(rest.offset, avoids=self.avoids)

    def _rest(self, answer: Answer) -> Revision:
        wanted, start = self._settings.starts_with, len(answer.space_after(0))
        if answer.text.startswith(wanted, start):
            return Revision(start + len(wanted))
        same = next(
            n for n in range(len(wanted), -1, -1) if answer.text.startswith(wanted[:n], start)
        )
        return Revision(start + same, wanted[same:])
