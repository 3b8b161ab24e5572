"""Stored settings with a removed schedule steer about as hard as they did, by the plain formula.

These tests set the schedules in the database and the export of the release with version 9.
"""

import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.store.released import REMOVED
from tests.web.conftest import backend, client, server, start_chat
from tests.web.scripted import HTMX

__all__ = ["backend", "client", "server", "start_chat"]

RELEASED = Path(__file__).parent / "released" / "version-9"
ROW = {"prompt": "Dull", "mode": "replace"}
OLD = {"cfg_scale": 3, "cfg_prompts": [ROW | {"weight": -1}], "stop": ["\0é"]}
EASED = OLD | {"cfg_scale": 2, "cfg_prompts": [ROW | {"weight": -0.5}], "cfg_plausibility": 0.1}
CASES = [
    ({"cfg_schedule": "steady", "cfg_keep_answer": True, "cfg_guard": False}, OLD),
    ({"cfg_schedule": "lasting", "cfg_plausibility": 0}, EASED),
    ({"cfg_schedule": "steady", "cfg_guard": True}, EASED | {"cfg_max_tokens": 48}),
]


def steering_settings(export):
    steered = [
        *export["chats"],
        *export["presets"],
        *(export.get("documents") or [export["notebook"]]),
    ]
    return [each["steering"]["settings"] for each in steered]


def replies(export):
    messages = (message for chat in export["chats"] for message in chat["messages"])
    return [each["details"] for each in messages if "settings" in each["details"]]


def upload(client, export):
    file = json.dumps(export).encode()
    return client.post("/ui/import", files={"file": file}, headers=HTMX).raise_for_status()


def assert_upgraded(client, old, expected):
    export = client.get("/ui/export.json").json()
    assert len(steering_settings(export)) == 8 and len(replies(export)) > 10
    for settings in steering_settings(export):
        assert settings == expected
    for details in replies(export):
        assert details["settings"] == old
        assert details["adopt"]["cfg_scale"] == (5 if expected == OLD else 3)


@pytest.mark.parametrize(("removed", "expected"), CASES)
def test_a_database_is_migrated(start_chat, tmp_path, removed, expected):
    with zipfile.ZipFile(RELEASED / "data-folder.zip") as archive:
        archive.extractall(tmp_path / "data")
    old, is_reply = OLD | removed, "details LIKE '%cfg_guard%'"
    with closing(sqlite3.connect(tmp_path / "data" / "chats.db")) as db, db:
        for table, column, path, value, condition in [
            ("chats", "steering", "$.settings", old, "1"),
            ("library", "body", "$.steering.settings", old, "kind IN ('preset', 'notebook')"),
            ("messages", "details", "$.adopt", {"cfg_scale": 5}, is_reply),
            ("messages", "details", "$.settings", old, is_reply),
        ]:
            db.execute(
                f"UPDATE {table} SET {column} = json_set({column}, ?, json(?)) WHERE {condition}",
                (path, json.dumps(value)),
            )
    assert_upgraded(start_chat().client, old, expected)


@pytest.mark.parametrize(("removed", "expected"), CASES)
def test_an_export_is_upgraded(client, removed, expected):
    export = json.loads((RELEASED / "tiller-chats.json").read_bytes())
    del export["defaults"]
    for settings in steering_settings(export):
        settings.clear()
        settings |= OLD | removed
    for details in replies(export):
        details |= {"settings": OLD | removed, "adopt": {"cfg_scale": 5}}
    upload(client, export)
    assert_upgraded(client, OLD | removed, expected)


@pytest.mark.parametrize(
    ("default", "own", "expected"),
    [
        ({"cfg_guard": True}, {}, (2, 0.1, 48)),
        ({"cfg_guard": True}, {"cfg_schedule": "steady", "cfg_max_tokens": 9}, (2, 0.1, 9)),
        ({"cfg_guard": True}, {"cfg_guard": False}, (3, 0, -1)),
        ({"cfg_schedule": "lasting"}, {"cfg_scale": 5, "cfg_plausibility": 0.2}, (3, 0.2, -1)),
        ({"cfg_schedule": "lasting"}, {"cfg_schedule": "steady"}, (3, 0, -1)),
        ({}, {"cfg_schedule": "opening", "cfg_scale": 3}, (2, 0.1, 48)),
    ],
)
def test_a_preset_means_what_it_did_under_the_files_defaults(client, default, own, expected):
    file = json.loads((RELEASED / "tiller-presets.json").read_bytes())
    file["defaults"] |= {"cfg_scale": 3} | default
    file["presets"] = [{"name": "Old", "steering": {"settings": own}}]
    assert "no use for" not in upload(client, file).text
    export = client.get("/ui/presets/export").json()
    [preset] = export["presets"]
    used = export["defaults"] | preset["steering"]["settings"]
    assert not used.keys() & REMOVED
    assert (used["cfg_scale"], used["cfg_plausibility"], used["cfg_max_tokens"]) == expected


@pytest.mark.parametrize(
    ("negative", "is_old", "expected"), [("Dull", True, 2), (" ", True, 3), ("Dull", False, 3)]
)
def test_a_cards_strength_is_eased_where_it_had_a_schedule(client, negative, is_old, expected):
    export = json.loads((RELEASED / "tiller-chats.json").read_bytes())
    own = export["characters"][0]["data"]["extensions"]["tiller"]
    own |= {"cfg_negative_prompt": negative, "cfg_scale": 3}
    upload(client, export if is_old else export | {"defaults": {}})
    [character] = client.get("/ui/export.json").json()["characters"]
    assert character["data"]["extensions"]["tiller"] == own | {"cfg_scale": expected}
