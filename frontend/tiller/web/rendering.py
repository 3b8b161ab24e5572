"""Rendering Jinja templates, and locating static files."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tiller.conversation.rules import rule_summary
from tiller.conversation.tool_calls.arguments import exact_arguments
from tiller.records.think_tags import answer_of
from tiller.web import steering


def asset_folder(name: str) -> Path:
    """Assets sit inside this package once installed, and at the root of a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parents[2] / name


def partial(target: str, html: str, swap: str = "innerHTML") -> str:
    """An htmx partial: HTML that is swapped into the element that `target` selects."""
    return f'<hx-partial hx-target="{target}" hx-swap="{swap}">{html}</hx-partial>'


class PageRenderer:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._environment = _environment(prefix)

    def page(self, template: str, /, **context: Any) -> str:
        return self._environment.get_template(template).render(context)

    def macros(self, template: str) -> Any:
        """The template's macros, as attributes that return markup."""
        return self._environment.get_template(template).module

    def notice(self, message: str) -> str:
        markup: Markup = self.macros("parts.html").notice(message)
        return partial(".notices", markup)


@cache
def _environment(prefix: str) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(asset_folder("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    version = _fingerprint(asset_folder("static"))
    environment.globals |= {
        "home": f"{prefix}/",
        "ui": f"{prefix}/ui",
        "static": lambda name: f"{prefix}/static/{name}?v={version}",
        "format_value": steering.format_value,
        "answer_of": answer_of,
        "exact_arguments": exact_arguments,
    }
    environment.filters["rule_summary"] = rule_summary
    # Templates are compiled now, so that the first request does not wait for them.
    for name in environment.list_templates(extensions=["html"]):
        environment.get_template(name)
    return environment


def _fingerprint(folder: Path) -> str:
    """A hash of all static files, for cache-busting URLs."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.*")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:10]
