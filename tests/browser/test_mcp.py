"""Switching an MCP server's tools, and approving their calls."""

from playwright.sync_api import expect

from tests.browser.test_accessibility import audit, devices
from tests.tools.conftest import backend, roomy_server, server, stand_in
from tests.tools.support import make_calls

__all__ = ["backend", "roomy_server", "server", "stand_in"]

ECHO = ("s_echo", {"text": "<b>Noon</b>"})


def open_tools(chat):
    if chat.page.locator("#panel").is_hidden():
        chat.button("Steering").click()
    chat.page.locator("#group-tools > summary").click()
    chat.page.get_by_text("10 tools").click()


@devices
def test_tools_are_switched_and_calls_denied_allowed_and_stopped(server, backend, visit, device):
    chat = visit(server.url, device)
    open_tools(chat)
    cost = chat.page.locator("#tools-cost")
    expect(cost).to_contain_text("% of the context")
    before = cost.inner_text()
    chat.field("crash").uncheck()
    expect(cost).not_to_have_text(before)
    audit(chat)
    chat.page.keyboard.press("Escape")

    backend.hold()
    chat.send("When is high water?")
    expect(chat.page.locator("#tools-on")).to_have_text(": 9 on")
    completion = backend.next()
    assert "s_crash" not in str(completion.request["tools"])
    make_calls(completion, ECHO)
    chat.field("Reason for denying").fill("Ask twice.")
    audit(chat)
    chat.field("Reason for denying").press("Enter")
    expect(chat.turns.nth(2)).to_contain_text("Their reason: Ask twice.")

    make_calls(backend.next(), ("s_hang", {}), ECHO)
    chat.field("Include s_hang (call 1)").uncheck()
    chat.button("Always allow").click()
    make_calls(backend.next(), ECHO)
    expect(chat.turns.nth(6).locator("pre")).to_have_text("<b>Noon</b>")

    make_calls(backend.next(), ("s_wait", {}))
    chat.button("Run once").click()
    expect(chat.last).to_contain_text("Running s_wait")
    chat.reload()
    expect(chat.last).to_contain_text("Running s_wait")
    chat.stop.click()
    expect(chat.last).to_contain_text("outcome unknown")
    expect(chat.page.locator("#set-aside form")).to_have_count(0)
    audit(chat)

    open_tools(chat)
    expect(chat.field("crash")).not_to_be_checked()
    chat.button("Ask again").click()
    expect(chat.button("Ask again")).to_have_count(0)
    with chat.saving():
        chat.field("s").uncheck()
    expect(chat.field("echo")).to_be_disabled()
    assert server.client.chats()[0]["memory"]["server_tools"] == "!s_crash"
