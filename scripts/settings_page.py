"""Write docs/settings.md from the settings' declarations: `python -m scripts.settings_page`."""

import json
from itertools import groupby
from pathlib import Path

from tiller.settings import Declaration, GenerationSettings, declarations
from tiller.settings.declaration import INT_MAX

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
INTRODUCTION = """\
# Generation settings

Every generation route takes these as top-level JSON fields. `null` means absent, and an unknown
field is ignored unless it [resembles one of these](api.md#unsupported-fields). A value out of range
is a 400, unless the range says "clamped".

[Flags](flags.md) set the defaults that `/props` reports and the chat starts from. Where no flag
gives one, the model file's own (`general.sampling.*`) applies. A request's `stop`, `logit_bias` and
bans add to the flags'. A negative prompt with no scale anywhere gets the
[suggested guidance](steering.md#formula).

Each token is chosen in this order: [guidance](steering.md), [bans](banned-phrases.md),
`logit_bias`, penalties, grammar, `samplers`. Mirostat replaces every sampler but the penalties, DRY
and the temperature. `n_probs` reports the distribution after guidance and bans, before the rest.

This page is written by `python -m scripts.settings_page` from
`backend/tiller/settings/`.
"""


def row(name: str, declaration: Declaration) -> str:
    default = json.dumps(GenerationSettings.model_fields[name].default)
    default = f"`{default}`"
    if declaration.chat_default is not None:
        default += f"; in the chat, `{declaration.chat_default}`"
    low, high = declaration.minimum, declaration.maximum
    allowed = ", ".join(f"`{choice}`" for choice, _ in declaration.choices)
    if low is not None and high is not None and low > -INT_MAX:
        allowed = f"from {low}" if high == INT_MAX else f"{low} to {high}"
        allowed += ", clamped" if declaration.clamped else ""
    fields = (*declaration.aliases, *declaration.joined_by)
    others = filter(None, (*fields, *declaration.flags, declaration.variable))
    names = ", ".join(f"`{other}`" for other in others)
    return f"| `{name}` | {default} | {allowed} | {declaration.help} | {names} |"


def page() -> str:
    lines = [INTRODUCTION]
    for group, entries in groupby(declarations().items(), lambda entry: entry[1].group):
        lines += [f"## {group}\n", "| Setting | Default | Range | Meaning | Other names |"]
        lines += ["|---" * 5 + "|", *(row(*entry) for entry in entries), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
