"""Signing in with an API key, and out."""

import asyncio
from weakref import WeakValueDictionary

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from tiller.web.access import SESSION_COOKIE, SESSION_SECONDS
from tiller.web.visit import Form, site_of

router = APIRouter(prefix="/ui")

_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@router.get("/sign-in")
def page(request: Request) -> Response:
    site = site_of(request)
    if site.sessions.person(request.cookies.get(SESSION_COOKIE)) is not None:
        return RedirectResponse(f"{site.renderer.prefix}/", 303)
    return HTMLResponse(site.renderer.page("sign_in.html", failed=False))


@router.post("/sign-in")
async def sign_in(request: Request, fields: Form) -> Response:
    site = site_of(request)
    # One try at a time from an address, or trying many at once would undo the delay.
    async with _turns.setdefault(request.client.host if request.client else "", asyncio.Lock()):
        person = await site.sessions.keys.verify(fields.get("key", "").strip())
    if person is None:
        return HTMLResponse(site.renderer.page("sign_in.html", failed=True), 401)
    response = RedirectResponse(f"{site.renderer.prefix}/", 303)
    response.set_cookie(
        SESSION_COOKIE,
        site.sessions.cookie_for(person),
        max_age=SESSION_SECONDS,
        path=site.renderer.prefix or "/",
        secure="https" in (request.url.scheme, request.headers.get("x-forwarded-proto")),
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    prefix = site_of(request).renderer.prefix
    response = RedirectResponse(f"{prefix}/ui/sign-in", 303)
    response.delete_cookie(SESSION_COOKIE, path=prefix or "/")
    return response
