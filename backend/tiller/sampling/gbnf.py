"""GBNF, rewritten in the Lark dialect that llguidance reads.

llguidance splits text into lexemes greedily and never takes one back, whereas GBNF is defined on
characters: `word "s"` would never see its "s". So as much as can be is made one lexeme, which is a
regular expression and exact. That is all of a grammar in which no rule reaches itself.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from tiller.guards import limits

_LEXEME = re.compile(
    r"""(?P<skipped>\s+|\#[^\n]*)
    |(?P<head>[\w-]++)[ \t]*::=
    |(?P<name>[\w-]++)
    |"(?P<literal>(?:[^"\\]|\\.)*+)"
    |\[(?P<set>(?:[^\]\\]|\\.)*+)\]
    |(?P<sign>[.|*+?]|\{\s*\d+\s*(?:,\s*\d*\s*)?\})
    |(?P<open>\()
    |(?P<close>\))
    |(?P<stray>.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|."
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {sign: sign for sign in '\\"[]-'}


class GbnfError(ValueError):
    """The message completes "The grammar ..."."""


@dataclass
class _Rule:
    """A named rule, or a group in parentheses, since Lark allows little nesting."""

    owner: str
    """The named rule that it is, or is in."""
    parts: list[str] = field(default_factory=list)
    """Lark's text, but other rules by their names after an `@`."""

    @property
    def uses(self) -> set[str]:
        return {part[1:] for part in self.parts if part.startswith("@")}


def to_lark(text: str) -> str:
    rules = _read(text.removeprefix("\ufeff"))
    uses = {name: rule.uses for name, rule in rules.items()}
    if missing := {"root"}.union(*uses.values()) - rules.keys():
        raise GbnfError(f"has no rule named {min(missing)[:80]}")
    reach = _reach(uses)
    # In Lark, capitals make a lexeme.
    names = {
        f"@{name}": f"{'R' if rule.owner in reach else 'r'}{number}"
        for number, (name, rule) in enumerate(rules.items())
    }
    recursive = len(rules) - len(reach)
    if recursive + max(reach.values(), default=0) > limits.MAX_GRAMMAR_REACH:
        raise GbnfError(f"has rules that lead more than {limits.MAX_GRAMMAR_REACH} levels deep")
    lines = [
        f"{names[f'@{name}']}: {' '.join(names.get(part, part) for part in rule.parts)}"
        for name, rule in rules.items()
    ]
    return "\n".join(["%llguidance {}", f"start: {names['@root']}", *lines, ""])


def _read(text: str) -> dict[str, _Rule]:
    rules: dict[str, _Rule] = {}
    opened: list[_Rule] = []
    for lexeme in _LEXEME.finditer(text):
        kind, value = lexeme.lastgroup, lexeme[lexeme.lastgroup or 0]
        if kind == "head" and len(opened) <= 1:
            if value in rules:
                raise GbnfError(f"has two rules named {value[:80]}")
            rules[value] = _Rule(value)
            opened = [rules[value]]
        elif kind == "open" and opened:
            if len(opened) > limits.MAX_GRAMMAR_DEPTH:
                raise GbnfError(f"is nested deeper than {limits.MAX_GRAMMAR_DEPTH} levels")
            name = f"({lexeme.start()}"
            rules[name] = _Rule(opened[0].owner)
            opened[-1].parts.append(f"@{name}")
            opened.append(rules[name])
        elif kind == "close" and len(opened) > 1:
            opened.pop()
        elif kind in ("name", "literal", "set", "sign") and opened:
            opened[-1].parts.append(_translated(kind, value))
        elif kind != "skipped":
            line = text.count("\n", 0, lexeme.start()) + 1
            raise GbnfError(f"does not parse: unexpected {lexeme[0][:80]!r} in line {line}")
    if len(opened) > 1:
        raise GbnfError("does not parse: a parenthesis is not closed")
    return rules


def _translated(kind: str, value: str) -> str:
    match kind:
        case "name":
            return f"@{value}"
        case "literal":
            characters = map(_character, re.findall(_CHARACTER, value, re.DOTALL))
            return json.dumps("".join(characters), ensure_ascii=False).replace("\x7f", r"\u007f")
        case "set":
            ranges = re.findall(
                f"({_CHARACTER})(?:-({_CHARACTER}))?", value.removeprefix("^"), re.DOTALL
            )
            members = (
                "-".join(rf"\x{{{ord(_character(end)):x}}}" for end in ends if end)
                for ends in ranges
            )
            return f"/[{'^' if value.startswith('^') else ''}{''.join(members)}]/"
    return "/(?s:.)/" if value == "." else "".join(value.split())


def _character(spelling: str) -> str:
    if len(spelling) == 1:
        return spelling
    if spelling[1] in _ESCAPES:
        return _ESCAPES[spelling[1]]
    code = int(spelling[2:] or "-1", 16)
    if not 0 <= code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF:
        raise GbnfError(f"does not parse: {spelling} is not a character")
    return chr(code)


def _reach(uses: dict[str, set[str]]) -> dict[str, int]:
    """For each rule that leads to no recursion, how many levels of rules it expands to."""
    order = TopologicalSorter(uses)
    with suppress(CycleError):  # It still yields all that no cycle blocks.
        order.prepare()
    reach: dict[str, int] = {}
    while ready := order.get_ready():
        for name in ready:
            reach[name] = 1 + max((reach[used] for used in uses[name]), default=0)
        order.done(*ready)
    return reach
