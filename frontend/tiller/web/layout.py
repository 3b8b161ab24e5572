"""The parts that pages share: the list of chats and the steering panel."""

from datetime import date, timedelta
from typing import Any

from fastapi.responses import HTMLResponse
from markupsafe import Markup

from tiller.conversation.bans import as_string_list
from tiller.conversation.steering import (
    STRONG_GUIDANCE,
    WeightedRow,
    effective_settings,
    weighted_prompts_of,
    with_notebook_length,
)
from tiller.guards.limits import MAX_CFG_PROMPTS
from tiller.parts import can_think
from tiller.protocol.props import Control, Props
from tiller.protocol.rules import RULES_GROUP
from tiller.records.chat import Steering
from tiller.records.library import OWN_TEMPLATE, Template
from tiller.store.chats import ChatSummary
from tiller.web.rendering import partial
from tiller.web.request_context import RequestContext
from tiller.web.steering import THINKING, format_value

CHATS_PER_PAGE = 40
_PROJECTS_LISTED = 5
DOCUMENTS_LISTED = 6
# Settings with a fixed place in the panel. The others go into collapsible groups.
_FIXED_CONTROLS = (
    "cfg_negative_prompt",
    "cfg_scale",
    "cfg_prompts",
    "read_wishes",
    "banned_strings",
    "banned_regex",
    THINKING,
    "reasoning_budget",
    "required_strings",
    "allowed_scripts",
    *(
        f"{bound}_{unit}"
        for bound in ("min", "max")
        for unit in ("words", "sentences", "paragraphs", "list_items")
    ),
)


class Panel:
    """What the steering panel shows. `raw` means that it steers a document, not a chat."""

    def __init__(
        self, ctx: RequestContext, steering: Steering, props: Props | None, raw: bool = False
    ) -> None:
        self.steering = with_notebook_length(steering, props)
        self.props = props
        self.raw = raw
        self.has_tool_servers = bool(ctx.app.tools.of(ctx.person))
        self.values = effective_settings(self.steering, props) if props else {}
        self.controls = {control.name: control for control in props.controls} if props else {}
        self.phrases = as_string_list(self.values.get("banned_strings"))
        self.rows = weighted_prompts_of(self.values)
        self.blank_rows = [WeightedRow()] * MAX_CFG_PROMPTS
        self.can_add_row = len(self.rows) < MAX_CFG_PROMPTS

        built_in = props.templates if props else []
        own = {OWN_TEMPLATE + each.name: each for each in ctx.library.all(Template)}
        self.templates = {each.id: each.label for each in built_in}
        self.templates |= {name: each.name for name, each in own.items()}
        missing = f"{steering.template.removeprefix(OWN_TEMPLATE)} (missing)"
        self.templates.setdefault(steering.template, missing)
        self.thinking_templates = {each.id for each in built_in if each.can_think}
        self.thinking_templates |= {name for name, each in own.items() if can_think(each.source)}

    @property
    def groups(self) -> dict[str, list[Control]]:
        groups: dict[str, list[Control]] = {}
        for name, control in self.controls.items():
            if name not in _FIXED_CONTROLS:
                groups.setdefault(control.group, []).append(control)
        groups.pop(RULES_GROUP, None)
        return groups

    @property
    def other_rules(self) -> list[Control]:
        """The rules without a fixed place."""
        rules = (each for each in self.controls.values() if each.group == RULES_GROUP)
        return [each for each in rules if each.name not in _FIXED_CONTROLS]

    @property
    def strong_guidance(self) -> dict[str, float]:
        """For steering.js: the strength from which it sets a cut-off, and that cut-off."""
        return STRONG_GUIDANCE

    @property
    def suggestions(self) -> dict[str, list[str]]:
        """For steering.js: each guidance field's default and suggested value, as text."""
        if self.props is None:
            return {}
        controls, defaults = self.controls, self.props.defaults
        return {
            name: [
                format_value(controls[name], defaults[name]),
                format_value(controls[name], value),
            ]
            for name, value in self.props.cfg_suggested.items()
            if name in controls
        }


def panel_update(ctx: RequestContext, steering: Steering, props: Props, raw: bool = False) -> str:
    controls = ctx.macros("steering.html").controls(Panel(ctx, steering, props, raw))
    return partial("#controls", controls, "innerMorph")


def chat_list(
    ctx: RequestContext, current: str, offset: int = 0, count: int = CHATS_PER_PAGE
) -> Markup:
    """A page of the list of chats. The first begins with the latest documents."""
    macros = ctx.macros("sidebar.html")
    # Fetch one more chat at each end: for the current date heading, and to see if more follow.
    before = min(offset, 1)
    chats = ctx.chats.recent(before + count + 1, offset - before)
    headed = [(_heading(chat), chat) for chat in chats]
    heading = headed.pop(0)[0] if before and headed else ""
    more = offset + count if len(headed) > count else None
    projects = [] if offset else ctx.projects.all()[:_PROJECTS_LISTED]
    latest = ctx.macros("projects/parts.html").latest(projects)
    documents = [] if offset else ctx.documents.recent(DOCUMENTS_LISTED + 1)
    listed = macros.documents(documents[:DOCUMENTS_LISTED], current, documents[DOCUMENTS_LISTED:])
    return Markup(latest + listed + macros.chats(headed[:count], heading, current, more))


def page(ctx: RequestContext, template: str, current: str = "", **context: Any) -> HTMLResponse:
    """A whole page, with the list of chats at its side."""
    shared = {
        "chat_list": chat_list(ctx, current),
        "current": current,
        "model": ctx.model,
        "answering": ctx.active_model,
        "has_picker": ctx.app.backend.is_router,
        "person": ctx.person,
        "mark": ctx.session.owner_id,
        "signed_in": bool(ctx.app.sessions.keys),
    }
    return HTMLResponse(ctx.app.renderer.page(template, **shared, **context))


def _heading(chat: ChatSummary) -> str:
    if chat.pinned:
        return "Pinned"
    day, today = date.fromtimestamp(chat.updated_at), date.today()
    if day >= today:
        return "Today"
    return "Past week" if day >= today - timedelta(days=7) else f"{day:%B %Y}"
