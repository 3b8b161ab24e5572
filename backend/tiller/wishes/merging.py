"""Adds wishes to a request's settings. A wish may tighten them, and never overrides them."""

from typing import Any

from tiller.decoding.rules import check_rules
from tiller.decoding.rules.kinds.words import LONG_ANSWER_WORDS
from tiller.protocol.wishes import Wish
from tiller.settings import GenerationSettings, SettingError, parse_settings, rules_off

_OTHER_SETTINGS = ("banned_strings", "banned_regex", "json_schema")


def with_wishes(settings: GenerationSettings) -> GenerationSettings:
    """The settings with their `wishes` in force. One that cannot be is marked as `skipped`."""
    if not settings.wishes:
        return settings
    wishes, has_grammar = [], bool(settings.grammar.strip()) or settings.json_schema is not None
    for number, wish in enumerate(settings.wishes):
        wanted, skipped = _validated(wish, f"wishes.{number}.settings"), None
        if has_grammar:
            skipped = "A grammar or schema already sets the form of the reply."
        else:
            try:
                tightened = {name: _both(name, settings, value) for name, value in wanted.items()}
                check_rules(merged := parse_settings(tightened, settings))
                settings = merged
            except SettingError as error:
                skipped = f"{error.field} {error.problem.rstrip('.')}."
        wishes.append(wish.model_copy(update={"skipped": skipped}))
    return settings.model_copy(update={"wishes": wishes})


def without_said(settings: GenerationSettings, message: str) -> GenerationSettings:
    """The settings without the rules that the message states, which the model need not be told.

    A reply that keeps its wishes unaided then stays as it is. A long one is still told its counts,
    since that instruction may add a number of paragraphs.
    """
    said = [
        setting
        for wish in settings.wishes or ()
        if wish.quote and wish.quote in message and not wish.skipped
        for setting in wish.settings.items()
    ]
    if settings.min_words >= LONG_ANSWER_WORDS:
        said = [(name, value) for name, value in said if not name.startswith(("min_", "max_"))]
    off = {n: value for n, value in rules_off().items() if (n, getattr(settings, n)) in said}
    return settings.model_copy(update=off)


def _validated(wish: Wish, field: str) -> dict[str, Any]:
    if others := wish.settings.keys() - {*rules_off(), *_OTHER_SETTINGS}:
        raise SettingError(field, f"takes only rules, bans and a schema, not {min(others)[:40]!r}")
    try:
        parsed = parse_settings(wish.settings)
    except SettingError as error:
        raise SettingError(f"{field}.{error.field}", error.problem) from None
    return {name: getattr(parsed, name) for name in wish.settings}


def _both(name: str, settings: GenerationSettings, wanted: Any) -> Any:
    """The value of a setting that keeps what it demands now, and also what is `wanted`."""
    present, off = getattr(settings, name), rules_off().get(name)
    if name in ("banned_strings", "banned_regex") or present in (off, wanted):
        return wanted
    if wanted == off:
        return present
    if name == "required_strings":
        return [*present, *wanted]
    if name.startswith(("min_", "max_")):
        return (max if name.startswith("min_") else min)(present, wanted)
    raise SettingError(name, "is already set to something else")
