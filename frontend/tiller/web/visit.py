"""What every route starts from: the running site, the person asking, and their form."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse
from sse_starlette import EventSourceResponse

from tiller.chats.database import Database
from tiller.chats.library import Library
from tiller.chats.store import ChatStore
from tiller.chats.tree import Tree
from tiller.guards.limits import MAX_BODY_BYTES
from tiller.web.access import SESSION_COOKIE, Sessions
from tiller.web.backend import Backend, Caller, Props
from tiller.web.changes import Changes
from tiller.web.errors import Refusal, SignInNeeded
from tiller.web.rendering import Renderer
from tiller.web.replies import Replies
from tiller.web.steering import Fields
from tiller.web.thread import Threads

# Well under the minute after which proxies commonly drop a silent connection.
PING_SECONDS = 15


@dataclass(frozen=True)
class Site:
    database: Database
    backend: Backend
    changes: Changes
    replies: Replies
    threads: Threads
    renderer: Renderer
    sessions: Sessions


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


class Visit:
    """One request by one person. All data is reached through here, and so is only theirs."""

    def __init__(self, request: Request, person: str) -> None:
        self.request = request
        self.person = person
        self.site = site_of(request)
        self.chats = ChatStore(self.site.database, person)
        self.library = Library(self.site.database, person)

    def tree(self, chat_id: str) -> Tree:
        return Tree(self.site.database, self.person, chat_id)

    def caller(self, conversation: str) -> Caller:
        return Caller(self.person, conversation)

    def url(self, path: str) -> str:
        return self.site.renderer.prefix + path

    def macros(self, template: str) -> Any:
        return self.site.renderer.macros(template)

    async def backend_state(self) -> tuple[Props | None, str]:
        """The backend's latest description, and what is wrong with it now, if anything."""
        try:
            return await self.site.backend.props(), ""
        except Refusal as refusal:
            return self.site.backend.last_props, str(refusal)


async def _visit(request: Request) -> Visit:
    person = site_of(request).sessions.person(request.cookies.get(SESSION_COOKIE))
    if person is None:
        raise SignInNeeded
    return Visit(request, person)


async def _fields(request: Request) -> Fields:
    async with request.form(max_files=0, max_part_size=MAX_BODY_BYTES) as form:
        items = form.multi_items()
    return Fields([(name, str(value).replace("\r\n", "\n")) for name, value in items])


Visiting = Annotated[Visit, Depends(_visit)]
Form = Annotated[Fields, Depends(_fields)]


def respond(*pieces: str, status: int = 200, **htmx_headers: str) -> HTMLResponse:
    """An answer made of partials. `push_url=...` becomes the header HX-Push-Url, and so on."""
    headers = {"HX-" + name.replace("_", "-").title(): htmx_headers[name] for name in htmx_headers}
    return HTMLResponse("".join(map(str, pieces)), status, headers)


def event_stream(events: AsyncIterator[Any]) -> EventSourceResponse:
    """Server-sent events, with pings and the headers that keep proxies from buffering them."""
    headers = {"Cache-Control": "no-cache, no-store"}
    return EventSourceResponse(events, sep="\n", headers=headers, ping=PING_SECONDS)
