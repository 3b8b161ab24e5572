"""`min_words` and `max_words`."""

from tiller.decoding.rules.answer import Answer
from tiller.decoding.rules.counts import CountRule, one_more_sentence
from tiller.decoding.rules.interface import Revision
from tiller.settings import GenerationSettings, SettingError

# The words that a closing paragraph needs, and how far before the limit one may begin.
_CLOSING_WORDS = 60
_HELD_WORDS = 150
# About the words of a sentence, and of a paragraph.
_SENTENCE = 20
_PARAGRAPH = 80
_RESTARTS = 2
LONG_ANSWER_WORDS = 2 * _PARAGRAPH


class Words(CountRule):
    unit = "word"
    needs_whole_sentence = True

    def __init__(self, settings: GenerationSettings) -> None:
        super().__init__(settings)
        self._reserved = self.count(Answer(settings.ends_with))

    def count(self, answer: Answer) -> int:
        return len(answer.words)

    @property
    def instruction(self) -> str:
        """Models count paragraphs better than words, so a long answer is asked for in both."""
        settings, low, high = self._settings, self.minimum, self.maximum
        has_shape = settings.min_paragraphs or settings.max_paragraphs or settings.max_sentences
        has_list = settings.min_list_items or settings.max_list_items
        if low < LONG_ANSWER_WORDS or has_shape or has_list:
            return super().instruction
        paragraphs = round(((low + high) / 2 if high else low * 1.2) / _PARAGRAPH)
        return f"{super().instruction.removesuffix('.')}, in about {paragraphs} paragraphs."

    def check(self) -> None:
        super().check()
        settings = self._settings
        if not self.maximum:
            return
        for name in ("min_sentences", "min_paragraphs", "min_list_items"):
            if getattr(settings, name) > self.maximum:
                raise SettingError(name, f"is more than max_words ({self.maximum})")
        required = {
            answer.text[start:end].casefold().strip(".,:;!?")
            for answer in map(Answer, settings.required_strings)
            for start, end in zip(answer.words.starts, answer.words.ends, strict=True)
        }
        if len(required) > self.maximum:
            raise SettingError("required_strings", "has more words than max_words allows")

    def held_from(self, answer: Answer) -> int:
        if self._is_false_start(answer):
            return 0
        near_limit = self._offset_of(answer, self.maximum - _HELD_WORDS) if self.maximum else None
        held = super().held_from(answer)
        return held if near_limit is None else min(held, answer.end_before(near_limit))

    def extension(self, answer: Answer, floor: int, attempt: int) -> Revision:
        if self._is_false_start(answer) and not floor and attempt < _RESTARTS:
            return Revision(0)
        _, end = answer.closing()
        is_prose = answer.line_at(end).kind == "prose" and answer.sentence_start(end + 1) == end
        if is_prose and self.minimum - self._final_count(answer) <= _SENTENCE and attempt < 8:
            return one_more_sentence(max(end, floor))
        return super().extension(answer, floor, attempt)

    def last_ending_start(self, answer: Answer) -> int:
        """In a narrow range, the ending is a single sentence, which is cheap to draw again."""
        room = min(_CLOSING_WORDS, self.maximum // 4, (self.maximum - self.minimum) // 2)
        return self._offset_of(answer, self.maximum - self._reserved - max(room, _SENTENCE // 2))

    def _is_false_start(self, answer: Answer) -> bool:
        """Whether an answer that ended here would be too slight to build on."""
        return len(answer.words) < min(_PARAGRAPH, self.minimum // 4)

    def _offset_of(self, answer: Answer, word: int) -> int:
        starts = answer.words.starts
        return 0 if word <= 0 else starts[word] if word < len(starts) else len(answer.text)
