"""axe-core on every view, and what a screen reader hears."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.browser.driver import DESKTOP, PHONE
from tests.browser.notebook_page import NotebookPage
from tests.web.documents import OpenDocument
from tests.web.scripted import token
from tiller.guards import KeyRing

RICH = """<think>Hm.</think>
# Heading

A [link](https://example.org), `code`, $x^2$ and averyveryveryveryveryveryveryveryverylongword.

| First column of a wide table | Second column of a wide table | Third column |
|---|---|---|
| 1 | 2 | 3 |

> A quotation

```python
def f(x=1):  # a comment that goes on for far longer than the screen of a phone is wide
    return "text"
```
"""
SHADES = [token(" a", 0.1, p_guided) for p_guided in (0.9, 0.3, 0.15, 0.01)]
devices = pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["1440", "375"])


def audit(chat):
    if not chat.page.evaluate("'axe' in window"):
        chat.page.evaluate(Axe().axe_script)
    for scheme in ("light", "dark"):
        chat.page.emulate_media(color_scheme=scheme)
        results = Axe(axe_script="0").run(chat.page)
        assert not results.violations_count, f"{scheme}: {results.generate_report()}"
    ids = chat.page.locator("[id]").evaluate_all("all => all.map(each => each.id)")
    assert len(ids) == len(set(ids))
    too_wide = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
    assert not chat.page.locator("html, #scroller, .sheet, #panel-body").evaluate_all(too_wide)


@devices
def test_the_conversation(server, backend, visit, device):
    chat = visit(server.url, device)
    audit(chat)
    chat.try_preset("Pirate")
    backend.hold()
    chat.send("Hello")
    backend.next().say(RICH, *SHADES).finish(divergence=0)
    chat.finished()
    audit(chat)
    chat.button("More actions", chat.last).click()
    audit(chat)
    chat.page.keyboard.press("Escape")
    chat.tint()
    chat.tokens.last.click()
    expect(chat.page.locator(".alternative").first).to_be_visible()
    audit(chat)
    chat.page.keyboard.press("Escape")
    chat.press("Compare")
    for _ in range(2):
        backend.next().say("Running", *SHADES)
    expect(chat.tokens).to_have_count(10)
    audit(chat)


@devices
def test_the_panel_the_list_and_the_dialogs(server, client, visit, device):
    chat = visit(server.url + client.begin(), device)
    if device is PHONE:
        chat.button("Chats").click()
        audit(chat)
        chat.page.keyboard.press("Escape")
        chat.button("Steering").click()
    chat.unfold("More settings")
    chat.button("Add a weighted prompt").click()
    expect(chat.page.locator(".row")).to_be_visible()
    chat.page.locator(".groups details").evaluate_all("all => all.forEach(d => d.open = true)")
    audit(chat)
    for opener in ("Presets", "What the model sees"):
        if device is PHONE and chat.button(opener).is_hidden():
            chat.button("Steering").click()
        chat.button(opener).click()
        expect(chat.dialog).to_be_visible()
        audit(chat)
        chat.page.keyboard.press("Escape")
    chat.page.keyboard.press("Control+/")
    audit(chat)


@devices
def test_the_other_pages(server, visit, device):
    chat = visit(f"{server.url}/ui/templates", device)
    expect(chat.page.locator("#preview pre")).to_be_visible()
    audit(chat)
    for path in ("notebook", "import", "chats/missing"):
        chat.page.goto(f"{server.url}/ui/{path}")
        audit(chat)
    chat.page.goto(server.url + OpenDocument(server.client, "The ship").address)
    book = NotebookPage(chat.page)
    book.field("Show influence").check()
    book.run()
    book.select("Ahoy")
    audit(chat)
    server.restart(keys=KeyRing([("", "secret")]))
    chat.page.goto(server.url)
    audit(chat)


def test_a_screen_reader_hears_a_reply_once_at_its_end(server, client, backend, visit):
    note_spoken = """window.spoken = [];
    new MutationObserver((changes) => changes.forEach(({target}) => {
        const element = target.closest ? target : target.parentElement;
        const region = element?.closest("[aria-live], [role=status], [role=alert], [role=log]");
        const text = region?.textContent.trim();
        if (text && region.ariaLive !== "off" && spoken.at(-1) !== text) spoken.push(text);
    })).observe(document, {childList: true, characterData: true, subtree: true})"""
    backend.hold()
    chat = visit(server.url + client.begin())
    completion = backend.next()
    chat.page.evaluate(note_spoken)
    for word in ("One", " two", " three"):
        completion.say(word)
        expect(chat.answers).to_contain_text(word)
    assert chat.page.evaluate("spoken") == []
    completion.finish()
    chat.page.wait_for_function("() => spoken.length")
    assert chat.page.evaluate("spoken") == ["Reply: One two three"]
