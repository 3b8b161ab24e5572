"""A field is done, or cannot change the reply, or is a 400 that names it."""

import json
import re

import pytest

from tests.api.helpers import GREEDY, HELLO, complete, error_of, post
from tests.support.llama_cpp_source import server_schema
from tests.support.servers import run_tiller
from tiller.api.llama_cpp.completion import CompletionBody
from tiller.api.llama_fields import UNSUPPORTED, WITHOUT_EFFECT
from tiller.settings import request_schema

ROUTES = {
    "/completion": {"prompt": "hello"},
    "/v1/completions": {"prompt": "hello"},
    "/v1/chat/completions": {"messages": HELLO},
    "/chat": {"messages": HELLO},
    "/v1/responses": {"input": "hello"},
    "/v1/messages": {"messages": HELLO, "max_tokens": 4},
}
NEGATIVE = {"cfg_negative_prompt": "once upon a time"}


def refusal(server, route, fields):
    response = server.client.post(route, json=ROUTES[route] | {"n_predict": 4} | fields)
    assert response.status_code == 400, response.text
    return response.json()["error"]["message"]


def test_every_field_in_llama_servers_source_is_decided():
    # The fields after this function are those of a speech route, which Tiller does not serve.
    source, _ = server_schema().split("make_tts_schema(", 1)
    compiled = re.sub(r"(?s)#if 0.*?#endif|//[^\n]*", "", source)
    theirs = set(re.findall(r'(?:add\(\(new field_\w+|add_alias)\("([\w.]+)"', compiled))
    done = request_schema()["properties"].keys() | CompletionBody.model_fields.keys()
    assert {"top_k", "grammar_lazy", "max_tokens"} <= theirs
    assert theirs - done - WITHOUT_EFFECT - UNSUPPORTED.keys() == set()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "fields",
    [
        {"grammar_lazy": True},
        {"grammar_triggers": [{"type": 1, "value": "{"}]},
        {"n_discard": 8},
        {"lora": [{"id": 0, "scale": 1.0}]},
        {"grammar": 'root ::= "a"', "json_schema": {"const": 1}},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_what_is_not_done_is_refused_by_name(api, route, fields):
    assert f"'{next(iter(fields))}'" in refusal(api, route, fields)


@pytest.mark.parametrize("name", ["n_indent", "t_max_predict_ms"])
def test_a_chat_refuses_the_limits_of_a_code_completion(api, name):
    assert f"'{name}'" in refusal(api, "/v1/chat/completions", {name: 4})


@pytest.mark.parametrize("route", ROUTES)
def test_a_removed_setting_is_refused_unless_it_asks_for_nothing(api, route):
    suggested = json.dumps(api.client.get("/props").json()["cfg_suggested"])
    for name, value in [
        ("cfg_schedule", "lasting"),
        ("cfg_schedule", "opening"),
        ("cfg_keep_answer", True),
        ("cfg_guard", True),
    ]:
        message = refusal(api, route, {name: value})
        assert f"'{name}': was removed" in message and suggested in message
    idle = {"cfg_schedule": "steady", "cfg_keep_answer": False, "cfg_guard": False}
    assert api.client.post(route, json=ROUTES[route] | idle | {"n_predict": 1}).status_code == 200


@pytest.mark.parametrize(
    "arguments",
    [["backend", "--cfg-schedule", "lasting"], ["backend", "--cfg-keep-answer"], ["distil"]],
)
def test_a_removed_flag_or_command_says_so(arguments):
    result = run_tiller(*arguments)
    assert result.returncode == 2 and "was removed" in result.stderr


def test_values_that_ask_for_nothing_pass(api):
    nothing = {"grammar_lazy": False, "grammar_triggers": [], "preserved_tokens": [], "lora": []}
    nothing |= {"n_indent": 0, "t_max_predict_ms": -1, "n_discard": 0, "system_prompt": ""}
    nothing |= {"id_slot": 1, "n_cache_reuse": 256, "backend_sampling": True, "top_a": 0.2}
    assert complete(api, **nothing)["content"] == complete(api)["content"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_mistyped_field_is_refused_on_every_route(api, route):
    message = refusal(api, route, {"cfg_negativ_prompt": "x", "cfg_scale": 2})
    assert "'cfg_negativ_prompt'" in message
    assert "did you mean 'cfg_negative_prompt'" in message


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("temprature", "temperature"),
        ("topK", "top_k"),
        ("cfg-scale", "cfg_scale"),
        ("cfg_negative", "cfg_negative_mode"),
        ("banned_string", "banned_strings"),
        ("negative_promt", "negative_prompt"),
        ("tool_choise", "tool_choice"),
    ],
)
def test_the_near_name_is_given(api, typed, meant):
    assert f"did you mean '{meant}'" in refusal(api, "/v1/chat/completions", {typed: 0})


def test_a_flood_of_unknown_fields_is_refused(api):
    body = {"prompt": "hello"} | {f"field{number}": 1 for number in range(600)}
    assert "unknown fields" in error_of(api.client.post("/completion", json=body), 400)["message"]


def test_a_negative_prompt_with_no_scale_steers_as_suggested(api):
    suggested = api.client.get("/props").json()["cfg_suggested"]
    alone, spelt_out = complete(api, **NEGATIVE), complete(api, **NEGATIVE, **suggested)
    assert alone["cfg_summary"]["guided_n"] > 0
    assert alone["generation_settings"] == spelt_out["generation_settings"]
    chat = post(api, "/v1/chat/completions", {"messages": HELLO, **GREEDY, **NEGATIVE})
    assert chat["choices"][0]["cfg_summary"]["guided_n"] > 0


@pytest.mark.parametrize("name", ["cfg_scale", "guidance_scale"])
def test_a_scale_of_one_stays_off_and_another_is_the_plain_formula(api, name):
    assert complete(api, **NEGATIVE, **{name: 1})["cfg_summary"]["guided_n"] == 0
    assert complete(api, **NEGATIVE, **{name: 2})["generation_settings"]["cfg_plausibility"] == 0


def test_a_request_has_no_penalty_that_it_did_not_ask_for(api):
    used = complete(api)["generation_settings"]
    assert (used["repeat_penalty"], used["loop_penalty"]) == (1, 0)
    assert complete(api, repetition_penalty=1.5)["generation_settings"]["repeat_penalty"] == 1.5


def test_flags_are_read_as_a_request_is(start_tiller, tiny_model_path):
    flags = ["--cfg-negative-prompt", "you", "--keep", 4, "--loop-penalty", 0]
    flags += ["--grammar", 'root ::= "ahoy"']
    server = start_tiller("backend", "-m", tiny_model_path, "-c", 128, *flags)
    answer = complete(server, "x" * 200)
    assert (answer["truncated"], answer["content"]) == (True, "ahoy")
    assert answer["cfg_summary"]["guided_n"] > 0
    assert complete(server, json_schema={"const": 7})["content"] == "7"
    assert server.client.get("/props").json()["chat_defaults"] == {}
