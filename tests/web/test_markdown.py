"""Markdown, whole and as it grows."""

from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiller.web import markdown
from tiller.web.growing import LONG_BLOCK, GrowingMarkdown

PIECES = ["word", " ", "\n", "\n\n", "- ", "1. ", "# ", "> ", "```", "**", "|", "---", "    ", "`"]
MARKUP = ["<", ">", '"', "<p hx-get=x>", "[a](", "javascript:1)", "$", "\\text{", "}", "\\href{"]
LONG = {
    "paragraphs": "A sentence of a few words.\n\n" * 800,
    "one paragraph": "word " * 4000,
    "one word": "a" * 20_000,
    "code": "```python\n" + "x = [1, 2, 3]\n" * 1500,
    "list": "- an item of the list\n" * 1000,
    "table": "| a | b |\n|---|---|\n" + "| one | two |\n" * 1500,
}


class Parsed(HTMLParser):
    def __init__(self, blocks):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed("".join(blocks))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@given(st.lists(st.sampled_from(PIECES), max_size=40))
def test_grown_text_reads_as_the_whole_and_settled_blocks_never_change(pieces):
    growing, text, settled = GrowingMarkdown(), "", []
    for piece in pieces:
        text += piece
        blocks = growing.blocks(text)
        assert list(blocks.html[: len(settled)]) == settled
        assert list(blocks.html) == markdown.render(text)
        settled = list(blocks.html[: blocks.settled])


@pytest.mark.parametrize("kind", LONG)
def test_the_text_rendered_for_an_update_does_not_grow_with_the_reply(kind, monkeypatch):
    text, growing, parsed = LONG[kind], GrowingMarkdown(), []
    parse = markdown.parse_blocks
    monkeypatch.setattr(markdown, "parse_blocks", lambda s: parsed.append(len(s)) or parse(s))
    for end in [*range(0, len(text), 400), len(text)]:
        blocks = growing.blocks(text[:end])
    assert max(parsed) <= LONG_BLOCK + 500
    word = text.split()[-2] if kind != "one word" else "a"
    assert Parsed(blocks.html).text.count(word) == Parsed(markdown.render(text)).text.count(word)


@given(st.lists(st.sampled_from(PIECES + MARKUP), max_size=30))
def test_no_text_becomes_an_attribute_that_acts(pieces):
    for name, value in Parsed(markdown.render("".join(pieces))).attributes:
        assert not name.startswith(("hx-", "data-", "on", "style", "src", "id"))
        assert name != "href" or value.startswith(("http", "mailto"))


@pytest.mark.parametrize("text", ["$\\frac{a$", "$$\\left($$", "$x^$", "$\\begin{matrix}$"])
def test_a_broken_formula_is_still_shown(text):
    assert Parsed(markdown.render(text)).tags & {"code", "math"}
