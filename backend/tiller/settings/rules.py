"""The rules that an answer keeps, and the wishes that are read into them."""

from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from tiller.protocol.rules import RULES_GROUP
from tiller.protocol.wishes import MAX_WISHES, Wish
from tiller.settings.declaration import SettingsGroup, setting
from tiller.settings.rule_values import COUNT, RequiredStrings, RuleText, Scripts

in_rules = partial(setting, group=RULES_GROUP)
in_wishes = partial(setting, group="Wishes")


class RuleSettings(SettingsGroup, frozen=True):
    min_words: int = in_rules(
        0,
        "At least this many words",
        "The answer goes on until it has this many words. In Chinese and Japanese each character "
        "is a word. 0 is off.",
        bounds=COUNT,
    )
    max_words: int = in_rules(
        0,
        "At most this many words",
        "The answer ends on a finished sentence within this many words. 0 is off.",
        bounds=COUNT,
    )
    min_sentences: int = in_rules(
        0, "At least this many sentences", "The fewest sentences. 0 is off.", bounds=COUNT
    )
    max_sentences: int = in_rules(
        0, "At most this many sentences", "The most sentences. 0 is off.", bounds=COUNT
    )
    min_paragraphs: int = in_rules(
        0,
        "At least this many paragraphs",
        "The fewest paragraphs. Blank lines part them, and headings do not count. 0 is off.",
        bounds=COUNT,
    )
    max_paragraphs: int = in_rules(
        0, "At most this many paragraphs", "The most paragraphs. 0 is off.", bounds=COUNT
    )
    min_list_items: int = in_rules(
        0,
        "At least this many list items",
        "The fewest bulleted or numbered items. Nested ones do not count. 0 is off.",
        bounds=COUNT,
    )
    max_list_items: int = in_rules(
        0, "At most this many list items", "The most list items. 0 is off.", bounds=COUNT
    )
    required_strings: RequiredStrings = in_rules(
        [],
        "Must say",
        "The answer says each of these words or phrases, in any case.",
        type="strings",
    )
    starts_with: RuleText = in_rules("", "Starts with", "The answer's first words, exactly.")
    ends_with: RuleText = in_rules("", "Ends with", "The answer's last words, exactly.")
    plain_text: bool = in_rules(
        False,
        "Plain text",
        "No Markdown: no headings, lists, emphasis, code marks, links, quotes or tables.",
    )
    letter_case: Literal["any", "lower", "upper"] = in_rules(
        "any",
        "Letter case",
        "Only lower-case or only capital letters, outside code and URLs.",
        choices=(("any", "Any"), ("lower", "lower case only"), ("upper", "CAPITALS ONLY")),
    )
    allowed_scripts: Scripts = in_rules(
        [],
        "Allowed scripts",
        "Letters come only from these Unicode scripts, such as Latin, Cyrillic, Han or Japanese. "
        "Empty allows all.",
        type="strings",
    )
    no_emoji: bool = in_rules(False, "No emoji", "The answer has no emoji.")
    no_dashes: bool = in_rules(
        False,
        "No dashes",
        "No em or en dashes, nor hyphens that stand in for them. Hyphenated words, bullets, "
        "sums and code stay.",
    )
    finish_sentence: bool = in_rules(
        False,
        "Finish the sentence",
        "At the token limit, the answer ends with the last whole sentence that fits.",
    )

    read_wishes: bool = in_wishes(
        False,
        "Say it once",
        "Before it replies in a chat, the model reads what the message asks for, such as “under "
        "100 words”, into rules.",
    )
    wishes: Annotated[list[Wish], Field(max_length=MAX_WISHES)] | None = in_wishes(
        None,
        "Wishes",
        "Wishes that were read earlier, as a response gave them. They take the reading's place.",
        type="json",
        in_chat=False,
    )
