"""Builds fill-in-the-middle (FIM) prompts, token for token as llama-server does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from tiller.llama import Vocabulary

# llama-server's stand-ins for the names that a request does not give.
_REPOSITORY, _EDITED_FILE = "myproject", "filename"
# Separates snippets for a model without a file separator token.
_SNIPPET_HEADING = "\n\n--- snippet ---\n\n"


class Snippet(NamedTuple):
    """Text from another place in the project."""

    filename: str
    text: str


@dataclass(frozen=True)
class Infill:
    """The tokens around the cursor."""

    prefix: list[int]
    suffix: list[int]
    line: Sequence[int] = ()
    """What follows the prefix, up to the cursor. Typing here does not move the prefix's window."""

    @property
    def before_cursor(self) -> list[int]:
        return [*self.prefix, *self.line]

    def within(self, size: int) -> Self:
        """About `size` tokens nearest to the cursor, with three quarters for the prefix."""
        quarter = size // 4
        prefix = _last(self.prefix, 3 * quarter)
        return type(self)(prefix, self.suffix[: max(0, quarter - 2 - len(self.line))], self.line)


class InfillFormat:
    def __init__(self, vocabulary: Vocabulary, *, suffix_first: bool) -> None:
        self._vocabulary = vocabulary
        self._marks = vocabulary.fim_tokens
        self._suffix_first = suffix_first
        self.missing = [name for name in ("prefix", "suffix", "middle") if name not in self._marks]
        """The FIM tokens that the model lacks. A prompt needs all three."""

    def edited_file(self, infill: Infill) -> list[int]:
        """The prompt's second part, after which the model writes what belongs at the cursor."""
        vocabulary, marks = self._vocabulary, self._marks
        before, after = [marks["prefix"], *infill.before_cursor], [marks["suffix"], *infill.suffix]
        bos = [vocabulary.bos] if vocabulary.add_bos and vocabulary.bos is not None else []
        return [*bos, *(after + before if self._suffix_first else before + after), marks["middle"]]

    def project(self, snippets: Iterable[Snippet] = (), limit: int | None = None) -> list[int]:
        """The prompt's first part, or its last `limit` tokens."""
        tokens = self._heading("repository", _REPOSITORY)
        for filename, text in snippets:
            tokens += self._heading("file", filename) or self._plain(_SNIPPET_HEADING)
            tokens += self._plain(text)
        tokens += self._heading("file", _EDITED_FILE)
        return tokens if limit is None else _last(tokens, limit)

    def _heading(self, mark: str, name: str) -> list[int]:
        return [self._marks[mark], *self._plain(f"{name}\n")] if mark in self._marks else []

    def _plain(self, text: str) -> list[int]:
        return self._vocabulary.tokenize(text, parse_special=False)


def _last(tokens: list[int], count: int) -> list[int]:
    return tokens[-count:] if count > 0 else []
