"""Markdown to sanitised HTML, a top-level block at a time."""

import html
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from xml.etree import ElementTree

import nh3
from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.texmath import texmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

# Longer code and formulas are shown plain, since some lexers are far from linear.
MAX_HIGHLIGHTED = 50_000
MAX_FORMULA = 5_000

_BRACKETED = re.compile(rf"(?<![^\n])\\\[(.{{1,{MAX_FORMULA}}}?)\\\]", re.DOTALL)
_HTML_TAGS = "a blockquote br button code div em h3 hr li ol p pre s span strong ul"
_TABLE_TAGS = "table tbody td th thead tr"
_MATH_TAGS = (
    "math menclose mfrac mi mmultiscripts mn mo mover mpadded mphantom mroot mrow mspace msqrt"
    " mstyle msub msubsup msup mtable mtd mtext mtr munder munderover"
)
_MATH_ATTRIBUTES = (
    "accent columnalign display displaystyle fence form largeop linethickness lspace mathvariant"
    " maxsize minsize movablelimits notation rspace scriptlevel stretchy width"
)
_CLEANER = nh3.Cleaner(
    tags=set(f"{_HTML_TAGS} {_TABLE_TAGS} {_MATH_TAGS}".split()),
    attributes={
        "*": {"class", "dir", "tabindex"},
        "a": {"href", "title"},
        "ol": {"start"},
        **{tag: set(_MATH_ATTRIBUTES.split()) for tag in _MATH_TAGS.split()},
    },
    set_tag_attribute_values={"a": {"target": "_blank"}, "button": {"type": "button"}},
    url_schemes={"http", "https", "mailto"},
    url_relative="deny",
)


def parse_blocks(text: str) -> list[list[Token]]:
    """The tokens of each top-level block."""
    blocks: list[list[Token]] = []
    for token in _PARSER.parse(text):
        if token.level == 0 and token.nesting >= 0:
            blocks.append([])
        blocks[-1].append(token)
    return blocks


def render_block(tokens: Sequence[Token]) -> Markup:
    tokens[0].attrSet("dir", "auto")
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            # Whatever the model's levels, they stand below the page's and the message's.
            if token.nesting > 0:
                token.attrSet("class", token.tag)
            token.tag = "h3"
        elif style := token.attrGet("style"):
            # The content security policy blocks the style attribute that aligns a column.
            token.attrSet("class", str(style).removeprefix("text-align:"))
    markup = _PARSER.renderer.render(tokens, _PARSER.options, {})
    if tokens[0].type == "table_open":
        markup = f'<div class="wide" tabindex="0">{markup}</div>'
    return Markup(_CLEANER.clean(markup))


def render(text: str) -> list[Markup]:
    return [render_block(tokens) for tokens in parse_blocks(text)]


@lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        return None


def _code(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    code = tokens[index].content
    language = next(iter(tokens[index].info.split()), "")[:30]
    lexer = _lexer(language) if language and len(code) <= MAX_HIGHLIGHTED else None
    body = highlight(code, lexer, HtmlFormatter(nowrap=True)) if lexer else html.escape(code)
    body = body.removesuffix("\n")
    return (
        f'<div class="code" dir="ltr"><div class="code-bar"><span>{html.escape(language)}</span>'
        f'<button class="copy-code">Copy code</button></div>'
        f'<pre tabindex="0"><code>{body}</code></pre></div>'
    )


def _maths(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    token = tokens[index]
    latex = token.content.strip()
    display = "inline" if token.type in ("math_inline", "math_single") else "block"
    formula = _mathml(latex, display) or f"<code>{html.escape(latex)}</code>"
    return f'<div class="wide" tabindex="0">{formula}</div>' if token.block else formula


def _mathml(latex: str, display: str) -> str | None:
    if len(latex) > MAX_FORMULA:
        return None
    try:
        root = convert_to_element(latex, display=display)
    except Exception:  # Unfinished formulas raise a dozen kinds with no common base.
        return None
    # Its own serialiser passes HTML in \text{} through unescaped.
    for element in root.iter():
        element.text = element.text and html.unescape(element.text)
    return ElementTree.tostring(root, encoding="unicode", short_empty_elements=False)


def _formula_in_paragraph(state: StateInline, silent: bool) -> bool:
    """The plugin misses a bracketed formula on the line after a sentence, where models put it."""
    match = _BRACKETED.match(state.src, state.pos, state.posMax)
    if match is None:
        return False
    if not silent:
        state.push("math_inline_double", "math", 0).content = match[1]
    state.pos = match.end()
    return True


def _build_parser() -> MarkdownIt:
    # An image would be a request that the model chose, so it stays a link.
    parser = MarkdownIt("js-default", {"breaks": True}).disable("image")
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    parser.use(texmath_plugin, delimiters="brackets")
    parser.inline.ruler.before("escape", "math_in_paragraph", _formula_in_paragraph)
    for kind in ("fence", "code_block"):
        parser.add_render_rule(kind, _code)
    for kind in ("inline", "inline_double", "single", "block", "block_label", "block_eqno"):
        parser.add_render_rule(f"math_{kind}", _maths)
    return parser


_PARSER = _build_parser()
