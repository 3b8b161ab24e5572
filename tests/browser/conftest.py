import pytest
from playwright.sync_api import sync_playwright

from tests.browser.driver import DESKTOP, ChatPage, launch
from tests.web.conftest import backend, client, server, start_chat

__all__ = ["backend", "client", "server", "start_chat"]


# Not for the whole run: Playwright keeps an event loop in this thread, which breaks asyncio.run.
@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright, launch(playwright) as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    """Call with an address to open it in a fresh browser, whose scripts must all run cleanly."""
    contexts, faults = [], []

    def note_blocked(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def open_page(url, device=DESKTOP, *, script=None, **options) -> ChatPage:
        context = browser.new_context(**device, **options)
        contexts.append(context)
        context.on("weberror", lambda error: faults.append(error.error.stack))
        context.on("console", note_blocked)
        if script:
            context.add_init_script(script)
        page = context.new_page()
        page.goto(url)
        return ChatPage(page)

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def chat(server, visit) -> ChatPage:
    """An empty chat on the scripted backend."""
    return visit(server.url)
