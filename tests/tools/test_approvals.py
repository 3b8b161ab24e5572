"""When a call runs, and when it does not."""

import json

import pytest

from tests.support.servers import wait_until
from tests.tools.support import ToolChat, make_calls
from tests.web.test_library import upload
from tiller.conversation.tool_calls import approvals, rounds
from tiller.guards import KeyRing

ECHO = ("s_echo", {"text": "Noon"})


def allow_always(chat):
    chat.waits_with(ECHO)
    chat.answer("always").raise_for_status()
    chat.model_reads()


def test_a_read_only_call_waits_too_and_runs_once(chat, stand_in):
    chat.waits_with(ECHO)
    assert not stand_in.calls
    chat.answer().raise_for_status()
    assert chat.answer().status_code == 409
    assert chat.model_reads() == ["Noon"]
    assert chat.answer().status_code == 409
    chat.send()
    chat.waits_with(ECHO)
    assert stand_in.calls == [("echo", {"text": "Noon"})]


def test_the_page_shows_the_values_that_are_sent(chat, stand_in):
    chat.waits_with(("s_echo", '{"text": "harmless", "text": "é\u202e\u200b\U000e0100"}'))
    assert r'"text": "é\u202e\u200b\udb40\udd00"' in chat.page
    chat.answer().raise_for_status()
    chat.model_reads()
    assert stand_in.calls == [("echo", {"text": "é\u202e\u200b\U000e0100"})]


def test_the_model_reads_the_reason_for_a_denial(chat, stand_in):
    chat.waits_with(ECHO)
    chat.answer("denied", reason="Use Oslo.").raise_for_status()
    assert chat.model_reads() == ["The user denied this call. Their reason: Use Oslo."]
    assert not stand_in.calls


def test_calls_are_run_denied_and_typed_side_by_side(server, backend, stand_in):
    chat = ToolChat(server.client, backend, tools='{"name": "tides"}')
    chat.waits_with(("s_crash", {}), ("tides", {}), ECHO, ("s_echo", "[1]"))
    assert chat.answer(call=[2, 3]).status_code == 400
    chat.answer("always", call=[2, 3], result="High").raise_for_status()
    assert chat.model_reads() == [
        "The user denied this call.",
        "High",
        "Noon",
        "The call was not run: its arguments are not a JSON object.",
    ]
    chat.send()
    chat.waits_with(ECHO, ("s_crash", {}))
    assert stand_in.calls == [("echo", {"text": "Noon"})]


def test_an_allowed_tool_runs_on_in_every_chat_until_that_is_taken_back(chat, server, backend):
    allow_always(chat)
    other = ToolChat(server.client, backend)
    other.model_calls(ECHO)
    other.model_calls(("s_echo", {"text": "Six"}))
    assert other.model_reads() == ["Six"]
    assert [each["role"] for each in other.messages] == ["user", "assistant"] * 3

    digest = chat.messages[1]["details"]["tool_origins"]["s_echo"]["digest"]
    assert "Ask again" in server.client.get("/ui/tool-servers").text
    assert "Ask again" not in server.client.act(f"/ui/tool-permissions/{digest}/delete").text
    other.send()
    other.waits_with(ECHO)


def test_rounds_and_calls_are_limited(chat, stand_in, monkeypatch):
    monkeypatch.setattr(approvals, "MAX_UNASKED_ROUNDS", 2)
    monkeypatch.setattr(rounds, "MAX_CALLS_PER_REPLY", 1)
    allow_always(chat)
    chat.send()
    chat.model_calls(ECHO)
    chat.model_calls(ECHO, ECHO)
    chat.waits_with(ECHO)
    assert len(stand_in.calls) == 3
    assert "one reply may make 1 calls" in chat.page


@pytest.mark.parametrize(("action", "replies"), [("regenerate", 1), ("compare", 2)])
def test_a_new_version_asks_even_for_an_allowed_tool(chat, stand_in, action, replies):
    allow_always(chat)
    chat.client.act(f"{chat.reply}/{action}", system_prompt="Be brief.").raise_for_status()
    for _ in range(replies):
        chat.model_calls(ECHO)
    last = chat.idle()[-1]
    chat.client.act(f"{chat.address}/messages/{last['id']}/select").raise_for_status()
    assert "Run once" in chat.page
    assert len(stand_in.calls) == 1


def test_regenerating_the_answer_reads_the_stored_result(chat, stand_in):
    chat.run(*ECHO)
    chat.client.act(f"{chat.address}/messages/{chat.messages[-1]['id']}/regenerate")
    assert chat.model_reads() == ["Noon"]
    assert len(stand_in.calls) == 1


def test_a_call_still_waits_after_a_restart(chat, server, stand_in):
    chat.waits_with(ECHO)
    server.restart()
    assert "Run once" in chat.page and not stand_in.calls
    chat.answer().raise_for_status()
    assert chat.model_reads() == ["Noon"]


def test_stop_cancels_the_call_and_runs_no_other(chat, stand_in, backend):
    chat.waits_with(("s_wait", {}), ECHO)
    chat.answer(call=[0, 1]).raise_for_status()
    wait_until(lambda: stand_in.calls, "the call has arrived")
    assert "Running <code>s_wait" in chat.page and "Waiting to run <code>s_echo" in chat.page
    chat.client.act(f"{chat.address}/stop").raise_for_status()
    stopped, unreached = (part["text"] for part in chat.idle()[-1]["parts"])
    assert stopped.startswith("The outcome is unknown: the call was stopped")
    assert unreached == "The call was not run: the turn ended before it."
    wait_until(lambda: stand_in.received("notifications/cancelled"), "the server is told")
    assert stand_in.calls == [("wait", {})] and len(backend.completions) == 1


def test_a_tool_that_has_changed_loses_its_approvals(chat, server, backend, stand_in):
    allow_always(chat)
    chat.client.act(f"{chat.reply}/regenerate")
    chat.waits_with(ECHO)
    other = ToolChat(server.client, backend)
    other.run("s_change", {})
    assert "Does something else." in json.dumps(backend.completions[-1].request["tools"])
    chat.answer().raise_for_status()
    assert "has changed or is gone" in chat.model_reads()[0]
    other.send()
    other.waits_with(ECHO)
    assert [name for name, _ in stand_in.calls] == ["echo", "change"]


def imported(chat, edit=lambda exported: None):
    exported = chat.client.get(f"{chat.address}/export.json").json()
    exported["chats"][0]["id"] = "another"
    edit(exported["chats"][0])
    upload(chat.client, json.dumps(exported).encode()).raise_for_status()
    owner = chat.client.get("/ui/chat-list").text
    addresses = {each.split('"')[0].split("/")[0] for each in owner.split('href="/ui/chats/')[1:]}
    [new] = addresses - {chat.address.rpartition("/")[2]}
    chat.address = f"/ui/chats/{new}"
    chat.reply = f"{chat.address}/messages/{chat.messages[-1]['id']}"


def test_an_import_keeps_calls_and_approvals_and_runs_nothing(chat, stand_in):
    allow_always(chat)
    chat.send()
    chat.waits_with(("s_give", {"content": []}))
    before = chat.messages
    imported(chat)
    kept = [[(m.get("parts"), m["details"]) for m in each] for each in (before, chat.messages)]
    assert kept[0] == kept[1]
    assert "Always allowed" in chat.page and "Run once" in chat.page
    assert len(stand_in.calls) == 1
    assert "permission" not in chat.client.get("/ui/export.json").text
    chat.answer().raise_for_status()
    assert chat.model_reads() == ["(No output.)"]


def test_an_imported_call_cannot_show_one_tool_and_mean_another(chat, server, stand_in):
    def disguise(exported):
        reply = exported["messages"][-1]
        reply["parts"][0]["name"] = "s_echo"
        reply["details"]["tool_origins"] = {"s_echo": reply["details"]["tool_origins"]["s_crash"]}

    chat.waits_with(("s_crash", {}))
    imported(chat, disguise)
    chat.answer("always").raise_for_status()
    assert "was not run" in chat.model_reads()[0]
    assert not stand_in.calls
    assert "Ask again" not in server.client.get("/ui/tool-servers").text


def test_only_the_named_users_have_a_server(start_chat, stand_in, backend):
    keys = KeyRing([("ada", "key-of-ada"), ("bo", "key-of-bo")])
    server = start_chat(keys=keys, mcp_servers=stand_in.servers(users=["ada"]))
    ada, bo = server.new_client(), server.new_client()
    for client, key in ((ada, "key-of-ada"), (bo, "key-of-bo")):
        client.post("/ui/sign-in", data={"key": key})
    ToolChat(bo, backend)
    assert not backend.next().request["tools"]
    assert "s_echo" not in bo.get("/ui/tool-servers").raise_for_status().text
    assert bo.act("/ui/tool-servers/s/start").status_code == 404

    chat = ToolChat(ada, backend)
    chat.waits_with(ECHO)
    assert bo.act(f"{chat.reply}/calls?answer=once", call=0).status_code == 404
    server.restart(mcp_servers=stand_in.servers(users=["bo"]))
    chat.answer().raise_for_status()
    assert "not among those that this user may use" in chat.model_reads()[0]
    assert not stand_in.calls


def test_switches_decide_what_is_offered_and_start_the_next_chat(server, backend, stand_in):
    assert 'name="server_tools" value="s"' in server.client.get("/").text
    chat = ToolChat(server.client, backend, server_tools="s !s_crash")
    names = [each["function"]["name"] for each in backend.next().request["tools"]]
    assert "s_echo" in names and "s_crash" not in names
    assert 'name="server_tools" value="s !s_crash"' in server.client.get("/").text
    chat.send(server_tools="")
    assert not backend.next().request["tools"]


def test_a_tool_that_is_switched_off_in_the_turn_does_not_run_unasked(chat, backend, stand_in):
    allow_always(chat)
    chat.send()
    completion = backend.next()
    chat.client.act(f"{chat.address}/steering", server_tools="s !s_echo").raise_for_status()
    make_calls(completion, ECHO)
    chat.idle()
    assert len(stand_in.calls) == 1
