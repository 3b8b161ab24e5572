"""A character as a part of its chat, and what its card puts into the prompt."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.store.test_released_9 import address_of, imported, upgraded
from tests.support.cards import card, entry
from tests.web.test_characters import begin, bring
from tiller.records.cards import MAX_LORE_ENTRIES

__all__ = ["imported", "upgraded"]


def chat_with(client, **changes):
    bring(client, json.dumps(card(**changes)))
    return begin(client)


def send(client, address, message="Hello", **fields):
    client.act(f"{address}/messages", message=message, **fields).raise_for_status()
    return client.settled(address)


def asked(backend):
    return [each["content"] for each in backend.completions[-1].body["messages"]]


def test_a_system_prompt_joins_the_character_and_a_negative_prompt_replaces_both(client, backend):
    client.act("/ui/characters/persona", user="Ada", description="A pilot.")
    address = chat_with(client)
    steering = {"system_prompt": "Be brief.", "cfg_negative_prompt": "You assist.", "cfg_scale": 2}
    send(client, address, "The lamp?", **steering)

    system = asked(backend)[0]
    assert all(text in system for text in ("keeps the lighthouse", "shipwrecked", "A pilot."))
    assert system.endswith("\n\nBe brief.")
    negative = backend.prompt(1)
    assert "You assist." in negative and "whale oil" in negative and "lighthouse" not in negative

    send(client, address, cfg_negative_mode="append", **steering)
    assert "keeps the lighthouse" in backend.prompt(1)


@pytest.mark.parametrize("stored", ["upgraded", "imported"])
def test_a_character_from_version_9_outlasts_new_steering(request, stored, backend):
    client = request.getfixturevalue(stored).client
    send(client, address_of(client, "Maré"), system_prompt="Be brief.")

    system = asked(backend)[0]
    assert "keeps the lighthouse" in system and "A pilot." in system
    assert system.endswith("\n\nBe brief.")


def test_a_character_alone_is_something_to_compare_by(client, backend):
    address = chat_with(client)
    reply = send(client, address)[-1]
    client.act(f"{address}/messages/{reply['id']}/compare").raise_for_status()
    client.settled(address)

    assert sorted(each.body["cfg_scale"] > 1 for each in backend.completions[-2:]) == [False, True]


def test_an_edit_holds_for_its_chat_alone_and_survives_an_export(client, backend):
    address, other = chat_with(client), begin(client)
    texts = {"character_description": "{{char}} has retired.", "character_closing": ""}
    client.act(f"{address}/steering", system_prompt="Be brief.", **texts).raise_for_status()
    send(client, address, "The lamp?")

    assert asked(backend)[0] == "Maré has retired.\n\nBe brief."
    assert asked(backend)[-1] == "[What Maré knows:\nThe lamp burns whale oil.]\n\nThe lamp?"
    assert "keeps the lighthouse" in client.get(other).text
    assert "has retired" in client.get(f"{address}/export.md").text

    export = client.get(f"{address}/export.json").json()
    export["chats"][0] |= {"id": "copy", "title": "Copy"}
    bring(client, json.dumps(export))
    [copy] = [each for each in client.chats() if each["title"] == "Copy"]
    assert copy["cast"] == export["chats"][0]["cast"]
    assert copy["steering"]["system_prompt"] == "Be brief."


@pytest.mark.parametrize(
    ("depth", "messages"),
    [
        (0, ["Hi", "One", "Aye", "Two\n\n[No oaths.]"]),
        (1, ["Hi", "One", "Aye", "[No oaths.]\n\nTwo"]),
        (2, ["Hi", "One\n\n[No oaths.]", "Aye", "Two"]),
        (9, ["Hi", "[No oaths.]\n\nOne", "Aye", "Two"]),
    ],
)
def test_the_depth_prompt_stands_at_its_depth(client, backend, depth, messages):
    backend.reply = "Aye"
    note = {"depth_prompt": {"prompt": "No oaths.", "depth": depth, "role": "system"}}
    address = chat_with(client, first_mes="Hi", post_history_instructions="", extensions=note)
    send(client, address, "One")
    send(client, address, "Two")

    assert asked(backend)[1:] == messages


def test_the_clock_is_the_persons_own(client, backend):
    bring(
        client, json.dumps(card(first_mes="{{isodate}}", post_history_instructions="{{isodate}}"))
    )

    def today():
        return (datetime.now(UTC) - timedelta(hours=23, minutes=59)).date().isoformat()

    days = {today()}
    address = client.act("/ui/characters/chat", name="Maré", utc_offset=-1439).headers[
        "HX-Redirect"
    ]
    send(client, address)
    days.add(today())

    assert asked(backend)[1] in days and asked(backend)[2][-11:-1] in days
    assert client.chat(address)["cast"]["closing"] == "{{isodate}}"


def test_lore_that_does_not_fit_is_named_before_and_after_sending(client):
    entries = [entry(["ledger", "lamp"], "word " * 5000), entry(["lamp"], "It burns.")]
    address = chat_with(client, character_book={"entries": entries})
    notice = "Lore that did not fit: ledger."

    preview = client.act("/ui/prompts", current=address.rpartition("/")[2], message="The lamp")
    assert notice in preview.text and "It burns." in preview.text
    send(client, address, "The lamp")
    assert notice in client.get(address).text


def test_the_largest_linked_lorebook_shows_what_was_asked_and_counts_the_rest(client, backend):
    size = MAX_LORE_ENTRIES
    entries = [
        entry([f"k{n}"], " ".join(f"k{(n * 7 + step * 131) % size}" for step in range(1, 9)))
        for n in range(size)
    ]
    address = chat_with(client, character_book={"entries": entries, "recursive_scanning": True})
    send(client, address, "k17")

    assert entries[17]["content"] in asked(backend)[-1]
    assert re.search(r"Lore that did not fit: k\d+, .* and \d+ more", client.get(address).text)


def test_a_character_that_is_too_long_is_named(client):
    address = chat_with(client, description="word " * 5000)
    assert "The character is too long" in client.act(f"{address}/messages", message="Hi").text


@pytest.mark.parametrize(
    ("changes", "called"),
    [
        ({"name": "Ines"}, "Ines"),
        ({"name": "Ines", "nickname": "Mo"}, "Ines"),
        ({"name": "Ines", "nickname": "Nessa"}, "Nessa"),
        ({"name": "Maré", "description": "New."}, "Mo"),
    ],
)
def test_a_new_name_ends_the_old_nickname(client, changes, called):
    bring(client, json.dumps(card(3, nickname="Mo", first_mes="I am {{char}}.")))
    client.act("/ui/characters/edit", editing="Maré", **changes).raise_for_status()

    assert (
        client.chat(begin(client, changes["name"]))["messages"][0]["content"] == f"I am {called}."
    )


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("cfg_scale", "500", "Strength must be at most"),
        ("cfg_scale", "nan", "Strength must be a number"),
        ("banned_regex", "(", "pattern"),
    ],
)
def test_the_editor_refuses_steering_that_a_chat_would(client, field, value, words):
    answer = client.act("/ui/characters/edit", name="Mo", **{field: value})

    assert answer.status_code == 400 and words in answer.text
    assert "characters" not in client.get("/ui/export.json").json()


def test_an_imported_strength_out_of_range_begins_no_chat(client):
    bring(client, json.dumps(card(extensions={"tiller": {"cfg_scale": 500}})))
    answer = client.act("/ui/characters/chat", name="Maré")

    assert answer.status_code == 400 and "Strength must be at most" in answer.text


@pytest.mark.parametrize(("typed", "expected"), [("", (1.5, None)), ("2", (2, 0.1))])
def test_a_characters_high_strength_brings_a_cut_off(client, typed, expected):
    client.act("/ui/characters/edit", name="Mo", cfg_negative_prompt="You assist.", cfg_scale=typed)
    settings = client.chat(begin(client, "Mo"))["steering"]["settings"]
    assert (settings["cfg_scale"], settings.get("cfg_plausibility")) == expected


def test_a_strength_of_1_is_kept_beside_a_negative_prompt(client):
    client.act("/ui/characters/edit", name="Mo", cfg_negative_prompt="You assist.", cfg_scale="1")
    assert client.chat(begin(client, "Mo"))["steering"]["settings"]["cfg_scale"] == 1


def test_an_editor_in_another_tab_overwrites_nothing_and_loses_nothing(client):
    client.act("/ui/characters/edit", name="Mo")
    seen = re.search(r'name="seen" value="(\w+)"', client.get("/ui/characters/edit?name=Mo").text)[
        1
    ]
    form = {"editing": "Mo", "name": "Mo", "seen": seen}
    client.act("/ui/characters/edit", description="First.", **form).raise_for_status()
    assert client.act("/ui/characters/edit", description="Second.", **form).status_code == 409

    client.act("/ui/characters/delete", editing="Mo")
    client.act("/ui/characters/edit", description="Second.", **form).raise_for_status()
    assert "Second." in client.get("/ui/characters").text
