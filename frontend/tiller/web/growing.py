"""Rendering text that only ever grows, at a cost that does not depend on its length."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from markdown_it.token import Token
from markupsafe import Markup

from tiller.web import markdown

# An unfinished block that outgrows this is shown in pieces until the reply ends.
LONG_BLOCK = 2000


class Blocks(NamedTuple):
    html: Sequence[Markup]
    # How many of them, from the first, will not change any more.
    settled: int


class GrowingMarkdown:
    def __init__(self) -> None:
        self._settled: list[Markup] = []
        self._offset = 0
        # The lines that reopen a code block or a table that was cut in pieces.
        self._reopening = ""

    def blocks(self, text: str) -> Blocks:
        """`text` must start with the text of the call before."""
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        self._settle(text)
        unsettled = markdown.render(self._reopening + text[self._offset :])
        return Blocks([*self._settled, *unsettled], len(self._settled))

    def _settle(self, text: str) -> None:
        source = self._reopening + text[self._offset :]
        # Half a line can still become anything: "2" may turn out to be a list's next item.
        whole_lines = source[: source.rfind("\n") + 1]
        starts = [0, *(match.end() for match in re.finditer("\n", whole_lines))]
        blocks = markdown.parse_blocks(whole_lines)
        if len(blocks) > 1:
            self._cut(source, starts[_lines(blocks[-1][0]).start], "")
        elif len(source) > LONG_BLOCK:
            self._cut(source, *self._seam(source, starts, blocks[0] if blocks else []))

    def _seam(self, source: str, starts: list[int], block: list[Token]) -> tuple[int, str]:
        """Where to cut a long block, and what reopens it."""
        after_word = max(source.rfind(" "), source.rfind("\n")) + 1
        anywhere = after_word if after_word > len(source) // 2 else len(source)
        if not block:
            return anywhere, ""
        lines = _lines(block[0])
        if heading_lines := {"fence": 1, "table_open": 2}.get(block[0].type):
            heading = source[starts[lines.start] : starts[lines.start + heading_lines]]
            if len(lines) > heading_lines + 1:
                return starts[lines[-1]], heading
            still_open = lines.stop == len(starts) - 1 and len(lines) == heading_lines
            return anywhere, heading if still_open else ""
        items = [token for token in block if token.type == "list_item_open" and token.level == 1]
        if len(items) > 1:
            return starts[_lines(items[-1]).start], ""
        return anywhere, ""

    def _cut(self, source: str, position: int, reopening: str) -> None:
        self._settled += markdown.render(source[:position])
        self._offset += position - len(self._reopening)
        self._reopening = reopening


def _lines(token: Token) -> range:
    assert token.map is not None, "the token that opens a block knows its lines"
    return range(*token.map)
