"""Steered models that people publish: their owners, their names and their stored form."""

import hashlib
import json

import pytest

from tests.router.steered_models import (
    BANS,
    HELLO,
    PIRATE,
    SYSTEM,
    ask,
    complete,
    defaults,
    key,
    server,
)
from tests.support.routing import listed
from tiller.router.published import MAX_PUBLISHED_BYTES
from tiller.settings import GenerationSettings, controls

__all__ = ["ask", "server"]


def publish(server, who="ada", **fields):
    body = {"model": "ours", "base": "plain", "system_prompt": SYSTEM["content"]}
    body |= {"settings": {"negative_prompt": "You are an assistant.", "cfg_scale": 3} | BANS}
    return server.client.post("/models/publish", json=body | fields, headers=key(who))


def test_a_published_model_keeps_its_rules_and_cannot_contradict_itself(server, ask):
    rules = {"starts_with": "Ahoy"}
    refused = publish(server, model="ruled", settings=rules | {"letter_case": "lower"})
    assert (refused.status_code, "starts_with" in refused.text) == (400, True)
    assert publish(server, model="ruled", settings=rules).status_code == 200
    assert ask("ruled").lstrip().startswith("Ahoy")
    assert server.client.delete("/models?model=ruled").status_code == 200


def test_a_published_model_is_everybodys_to_use_and_its_owners_to_change(server, ask):
    assert publish(server).status_code == 200
    assert ask("ours") == ask("pirate")
    assert (
        listed(server)["ours"]["yours"] and not listed(server, headers=key("bo"))["ours"]["yours"]
    )

    assert (
        publish(server, "bo").status_code == publish(server, "bo", model="OURS").status_code == 409
    )
    as_ada = key("bo") | {"X-Tiller-Person": "ada", "X-Tiller-Admin": "true"}
    assert server.client.delete("/models?model=ours", headers=as_ada).status_code == 403
    assert server.client.delete("/models?model=ours", headers=key("bo")).status_code == 403
    assert publish(server, settings={}).status_code == 200
    assert ask("ours") == ask("plain", [SYSTEM, *HELLO])

    server.stop()
    server.start()
    assert listed(server)["ours"]["base"] == "plain"
    for who in ("ada", "root"):
        publish(server)
        assert server.client.delete("/models?model=ours", headers=key(who)).status_code == 200
        assert "ours" not in listed(server)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"model": "plain"}, "is taken"),
        ({"model": "buccaneer"}, "is taken"),
        ({"model": "PLAIN"}, "only in case"),
        ({"model": "Buccaneer"}, "only in case"),
        ({"model": "gpt-4o"}, "when no model is chosen"),
        ({"model": "../up"}, "letters"),
        ({"base": "/etc/passwd"}, "base"),
        ({"settings": {"cfg_scale": "high"}}, "cfg_scale"),
        ({"settings": {"cfg_negativ_prompt": "x"}}, "cfg_negative_prompt"),
        ({"system_prompt": "a" * MAX_PUBLISHED_BYTES}, "limit"),
    ],
)
def test_what_cannot_be_published(server, fields, words):
    assert words in publish(server, **fields).json()["error"]["message"]


def test_models_published_in_the_first_format_keep_all_that_somebody_set(server):
    every_value = GenerationSettings().model_dump(include={each["name"] for each in controls()})
    del every_value["loop_penalty"]
    stored = {
        "from-the-page": every_value | PIRATE | BANS | {"repeat_penalty": 1.1},
        "set-on-the-page": every_value | {"repeat_penalty": 1.2},
        "set-by-api": {
            "repeat_penalty": 1.1,
            "grammar": 'root ::= "a"',
            "json_schema": {"const": 1},
        },
    }
    for name, settings in stored.items():
        old = {"model": name, "base": "plain", "owner": "bo/", "system_prompt": "Arr"}
        store(server, name, json.dumps(old | {"settings": settings}))

    usual = defaults(server, "plain")["repeat_penalty"]
    assert [defaults(server, name)["repeat_penalty"] for name in stored] == [usual, 1.2, 1.1]
    assert defaults(server, "from-the-page").items() >= (PIRATE | BANS).items()
    assert [defaults(server, name)["loop_penalty"] for name in stored] == [1, 0, 0]
    assert complete(server, "set-by-api")["content"] == "a"
    assert complete(server, "from-the-page")["prompt"].endswith("Arr\n\nhello world")
    for name in stored:
        server.client.delete(f"/models?model={name}", headers=key("bo")).raise_for_status()
        assert name not in listed(server)


def store(server, name, text):
    server.published.mkdir(exist_ok=True)
    (server.published / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.json").write_text(text)


# As the first release wrote it.
GUARDED = """{
  "model": "guarded",
  "base": "plain",
  "owner": "bo/",
  "system_prompt": "Arr",
  "settings": {
    "cfg_negative_prompt": "You are an assistant.",
    "cfg_scale": 3.0,
    "cfg_schedule": "steady",
    "cfg_keep_answer": false,
    "cfg_guard": true
  }
}"""


@pytest.mark.parametrize(
    ("guard", "schedule", "expected"),
    [
        ("true", "steady", (2, 0.1, 48)),
        ("false", "lasting", (2, 0.1, -1)),
        ("false", "steady", (3, 0, -1)),
    ],
)
def test_a_model_published_with_a_schedule_steers_as_hard(server, guard, schedule, expected):
    store(server, "guarded", GUARDED.replace("true", guard).replace("steady", schedule))
    assert "guarded" in listed(server)

    used = complete(server, "guarded")["generation_settings"]
    assert (used["cfg_scale"], used["cfg_plausibility"], used["cfg_max_tokens"]) == expected
    assert used["cfg_negative_prompt"] == PIRATE["cfg_negative_prompt"]
    server.client.delete("/models?model=guarded", headers=key("bo")).raise_for_status()


@pytest.mark.parametrize("stored_earlier", [False, True])
def test_a_withdrawn_name_stays_its_publishers(server, stored_earlier):
    name = f"kept-{stored_earlier}".lower()
    if stored_earlier:
        store(server, name, GUARDED.replace("guarded", name))
    else:
        publish(server, "bo", model=name).raise_for_status()
    server.client.delete(f"/models?model={name}", headers=key("root")).raise_for_status()

    for who, spelling in [("ada", name), ("ada", name.upper()), ("root", name)]:
        refused = publish(server, who, model=spelling)
        assert refused.status_code == 409 and "had it before" in refused.text
    assert "withdrawn" in server.client.post("/completion", json={"model": name}).text
    assert publish(server, "bo", model=name).status_code == 200


def test_only_an_admin_may_publish_under_a_name_that_the_operators_model_had(server):
    text, file = server.presets.read_text(), server.presets.with_name("copy.gguf")
    server.presets.write_text(text + "[retired]\nmodel = plain\nsystem-prompt = Arr\n")
    file.symlink_to(file.with_name("plain.gguf"))
    assert listed(server, "/models?reload=1").keys() >= {"retired", "copy"}
    server.presets.write_text(text)
    file.unlink()
    listed(server, "/models?reload=1")

    for name in ("retired", "copy"):
        assert publish(server, "bo", model=name).status_code == 409
        assert publish(server, "root", model=name).status_code == 200
