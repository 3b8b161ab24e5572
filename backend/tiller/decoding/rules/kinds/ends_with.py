"""`ends_with`."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from tiller.decoding.rules.answer import Answer
from tiller.decoding.rules.interface import Revision, Rule
from tiller.decoding.rules.kinds.starts_with import is_quotation
from tiller.protocol.rules import RuleResult
from tiller.settings import GenerationSettings, SettingError

# Last sentences that are this like the given ending are the model's try at it, and are replaced.
_NEAR_MISS = 0.75
_STOPS = ".!?。！？"


class EndsWith(Rule):
    """It demands nothing while the answer is written: the decoder ends it with `ending`."""

    setting = "ends_with"

    def __init__(self, settings: GenerationSettings) -> None:
        super().__init__(settings)
        self._text = settings.ends_with
        self._parsed = Answer(self._text)

    @property
    def instruction(self) -> str:
        if is_quotation(self._settings):
            return ""
        return f"End your response with this exact phrase: {self._text}"

    def given_texts(self) -> list[str]:
        return [self._text]

    def check(self) -> None:
        if self._settings.ignore_eos:
            raise SettingError(self.setting, "cannot go together with ignore_eos")

    def results(self, answer: Answer) -> Iterator[RuleResult]:
        yield RuleResult(rule=self.setting, held=self.is_said(answer))

    def held_from(self, answer: Answer) -> int:
        return answer.sentence_start(len(answer.text) - len(self._text) - 8)

    def is_said(self, answer: Answer) -> bool:
        return answer.text.endswith(self._text, 0, answer.end_before(len(answer.text)))

    def closes(self, answer: Answer) -> bool:
        """Whether the model has just said the ending, as a sentence of its own after others."""
        start = len(answer.text) - len(self._text)
        is_said = len(self._parsed.words) > 1 and answer.text.endswith(self._text)
        return is_said and answer.is_finished_at(start)

    def ending(self, answer: Answer, offset: int, floor: int) -> Revision:
        """The revision that ends the answer at the offset, with the given text."""
        text, end = self._text, max(floor, answer.end_before(offset))
        if answer.text.endswith(text, 0, end):
            return Revision(end, ends=True)
        if not self._parsed.words or text[0] in _STOPS:
            replaces_stop = text[0] in _STOPS and end > floor and answer.text[end - 1] in _STOPS
            return Revision(end - replaces_stop, text, ends=True)
        end = self._before_near_miss(answer, end, floor)
        is_apart = len(answer.paragraphs) > 1 or answer.line_at(end).kind != "prose"
        space = "\n\n" if is_apart and not self._settings.max_paragraphs else " "
        follows_text = end and not answer.text[end - 1].isspace()
        return Revision(end, space + text if follows_text else text, ends=True)

    def _before_near_miss(self, answer: Answer, end: int, floor: int) -> int:
        start = end
        for _ in range(max(1, self._parsed.sentences)):
            line_start = answer.line_at(max(0, start - 1)).start
            start = answer.end_before(max(answer.sentence_start(start), line_start))
        written = answer.text[start:end].strip().casefold()
        likeness = SequenceMatcher(None, written[:1024], self._text.casefold()).ratio()
        return start if start >= floor and likeness >= _NEAR_MISS else end
