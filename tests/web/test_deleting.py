"""What is deleted for good is nowhere any more, and what stays is a sound tree."""

import json

import pytest

from tests.support.servers import wait_until
from tests.support.stored import files_holding, holding
from tests.web.seeding import conversation, first_chat, store
from tests.web.test_files import ask, attach
from tiller.web import housekeeping

SECRET = "zqxswordfish"


def delete(client, address, message, **fields):
    client.act(f"{address}/messages/{message['id']}/delete", **fields).raise_for_status()


def thread_of(client, address):
    chat = client.chat(address)
    by_id, message_id, said = (
        {each["id"]: each for each in chat["messages"]},
        chat["current_id"],
        [],
    )
    while message_id:
        said.insert(0, by_id[message_id]["content"])
        message_id = by_id[message_id]["parent_id"]
    return said


def assert_versions_have_one_role(chat):
    roles = {}
    for message in chat["messages"]:
        assert roles.setdefault(message["parent_id"], message["role"]) == message["role"]


def long_chat(server, client):
    turns = [f"Turn {n} {SECRET * (n == 2)} " + "x" * 250 for n in range(14)]
    store(server, conversation("Long", turns))
    return first_chat(client)


def test_a_first_message_goes_from_the_title_the_search_and_the_files(server, client):
    address = client.begin(f"My password is {SECRET}")
    question, _ = client.settled(address)
    ask(client, address, "What is a ketch?")
    assert {"backup.db", "/", "/ui/export.md", "search"} <= set(holding(server, SECRET))
    delete(client, address, question)
    assert holding(server, SECRET) == []
    assert client.chat(address)["title"] == "What is a ketch?"
    assert "<mark>Ahoy</mark>" in client.act("/ui/search", query="ahoy").text


def test_a_message_goes_from_the_wishes_of_its_replies_alone(server, client, backend):
    backend.wishes = [{"quote": f"Mention {SECRET}", "settings": {"required_strings": [SECRET]}}]
    address = client.begin(f"Mention {SECRET}", read_wishes="true")
    question, _ = client.settled(address)
    backend.wishes = [{"settings": {"no_emoji": True}}]
    ask(client, address, "No emoji")
    delete(client, address, question)
    assert holding(server, SECRET) == []
    assert client.settled(address)[-1]["details"]["wishes"]


def test_a_typed_title_stays_and_an_emptied_chat_is_named_by_its_next_message(client):
    named, unnamed = client.begin("One"), client.begin("Two")
    client.act(f"{named}/rename", title="Mine")
    for address in (named, unnamed):
        delete(client, address, client.settled(address)[0])
        ask(client, address, "Anew")
    assert [client.chat(each)["title"] for each in (named, unnamed)] == ["Mine", "Anew"]


def test_a_message_goes_from_every_summary_and_the_model_gets_a_new_one(server, client, backend):
    address = long_chat(server, client)
    backend.reply = f" said {SECRET}."
    reply = ask(client, address, "Next", summarise="true")
    messages = client.settled(address)
    assert sum(SECRET in each.get("summary", "") for each in messages) > 1
    delete(client, address, reply)
    delete(client, address, messages[2])
    # The scripted model put it into every summary, also one that ends before the message.
    assert not any(each.get("summary") for each in client.settled(address)[2:])

    backend.reply, asked = " sailed.", len(backend.completions)
    client.act(f"{address}/messages/{messages[1]['id']}/summary", summary="")
    ask(client, address, "Again")
    assert "so far:\n- sailed." in backend.prompt()
    assert not any(SECRET in backend.prompt_of(each) for each in backend.completions[asked:])
    assert holding(server, SECRET) == []


def test_a_summary_that_is_being_written_is_dropped(server, client, backend):
    address = long_chat(server, client)
    backend.hold()
    client.act(f"{address}/messages", message="Next", summarise="true")
    while SECRET not in backend.prompt_of(summary := backend.next()):
        summary.say(" sailed.").finish()
    summary.say(f" said {SECRET}")
    delete(client, address, client.chat(address)["messages"][2])
    summary.finish()
    client.settled(address)
    assert holding(server, SECRET) == []


def test_a_summary_under_way_does_not_bring_back_what_an_edit_replaced(server, client, backend):
    store(server, conversation("Long", ["x" * 250] * 12))
    address = first_chat(client)
    editor = f"{address}/messages/{client.chat(address)['messages'][1]['id']}/summary"
    client.act(editor, summary=f"It is {SECRET}.")
    backend.hold()
    client.act(f"{address}/messages", message="Next", summarise="true")
    summary = backend.next()
    assert holding(server, SECRET)
    client.act(editor, summary="It is nothing.")
    backend.reply = " sailed."
    summary.say(f" said {SECRET}.").finish()
    assert client.settled(address)[-1]["status"] == "done"
    assert holding(server, SECRET) == []


def test_a_file_goes_from_the_passages_of_later_replies(server, client):
    lines = [f"Berth {n} is swept daily, and its ropes are coiled." for n in range(60)]
    text = "\n\n".join([*lines, f"The vault code is {SECRET}."])
    address = client.begin("Read this", files=attach(client, "vault.txt", text.encode()))
    question, _ = client.settled(address)
    assert SECRET in json.dumps(ask(client, address, "What is the vault code?")["details"])
    delete(client, address, question)
    assert holding(server, SECRET) == holding(server, "vault.txt") == []


def test_an_erased_chat_is_nowhere_and_others_are_still_found(server, client):
    kept = client.begin("A ketch has two masts")
    address = client.begin(SECRET, note=SECRET, files=attach(client, data=SECRET.encode()))
    client.settled(address)
    for step in ("delete", "erase"):
        client.act(f"{address}/{step}")
    assert holding(server, SECRET) == []
    assert kept in client.act("/ui/search", query="ahoy").text


@pytest.mark.parametrize(("path", "field"), [("rename", "title"), ("steering", "note")])
def test_text_that_is_typed_over_is_nowhere(server, client, path, field):
    address = client.begin()
    client.settled(address)
    client.act(f"{address}/{path}", **{field: f"{SECRET} and more"}).raise_for_status()
    assert files_holding(server.data_dir, SECRET)
    client.act(f"{address}/{path}", **{field: "Plain"}).raise_for_status()
    assert holding(server, SECRET) == []


@pytest.fixture
def forked(client, backend):
    """A question in two versions. The first is in view, and has three messages after it."""
    address = client.begin(f"Old {SECRET}")
    old, _ = client.settled(address)
    ask(client, address, "Go on")
    backend.reply = "Another reply."
    client.act(f"{address}/messages/{old['id']}/edit-and-go", text="New")
    client.settled(address)
    client.act(f"{address}/messages/{old['id']}/select")
    return address, old


def test_a_version_can_go_with_its_turns(server, client, forked):
    address, old = forked
    assert (
        "with the 3 messages after it" in client.get(f"{address}/messages/{old['id']}/delete").text
    )
    delete(client, address, old, followers="true")
    assert [each["content"] for each in client.settled(address)] == ["New", "Another reply."]
    assert thread_of(client, address) == ["New", "Another reply."]
    assert holding(server, SECRET) == []


def test_a_version_that_goes_alone_leaves_its_turns_to_another(server, client, forked):
    address, old = forked
    delete(client, address, old)
    assert thread_of(client, address) == ["New", "Ahoy there.", "Go on", "Ahoy there."]
    assert_versions_have_one_role(client.chat(address))
    assert holding(server, SECRET) == []

    export, chat = client.get("/ui/export.json").content, client.chat(address)
    assert len(chat["messages"]) == 5
    assert "Skipped 1 chat that" in client.post("/ui/import", files={"file": export}).text


def test_turns_that_fit_under_no_other_version_are_not_moved(client, forked):
    address, old = forked
    *_, new, reply = client.settled(address)
    client.act(f"{address}/messages/{new['id']}/select")
    ask(client, address, "Go on")
    delete(client, address, reply)
    before = client.chat(address)
    response = client.act(f"{address}/messages/{old['id']}/delete")
    assert (response.status_code, "Delete them with it" in response.text) == (409, True)
    assert client.chat(address) == before


def test_saving_an_edit_twice_makes_one_version(client):
    address = client.begin("Old")
    question, _ = client.settled(address)
    for _ in range(2):
        client.act(f"{address}/messages/{question['id']}/edit", text="New").raise_for_status()
    assert [each["content"] for each in client.settled(address)] == ["Old", "Ahoy there.", "New"]


def test_a_server_that_keeps_running_erases_a_deleted_chat_when_its_time_is_up(
    start_chat, monkeypatch
):
    monkeypatch.setattr(housekeeping, "HOUSEKEEPING_SECONDS", 0.05)
    server = start_chat()
    address = server.client.begin(SECRET)
    server.client.settled(address)
    server.client.act(f"{address}/delete")
    assert files_holding(server.data_dir, SECRET)
    monkeypatch.setattr("tiller.store.trash.UNDO_SECONDS", 0)
    wait_until(lambda: not files_holding(server.data_dir, SECRET), "the chat is erased")


def test_a_backend_that_was_down_erases_its_cached_prompts_later(
    server, client, backend, monkeypatch
):
    address, _ = client.begin("Deleted"), client.begin("Kept")
    document = client.act("/ui/notebook").headers["HX-Redirect"]
    client.settled(address)
    backend.stop()
    for each in (address, document):
        client.act(f"{each}/delete").raise_for_status()
    monkeypatch.setattr(housekeeping, "HOUSEKEEPING_SECONDS", 0.05)
    server.stop()
    server.start()
    backend.start()
    wait_until(lambda: backend.erased, "the backend is told")
    assert sorted(backend.erased) == sorted(each.rpartition("/")[2] for each in (address, document))
