"""Requests in the shapes that other programs send, with the answers read as they read them."""

import json

import pytest

from tests.api.helpers import ENDLESS, HELLO, complete, events, post, saying, unread_request

# SillyTavern has one body for all back ends, so most of it is foreign.
TAVERN = {
    "prompt": "once upon a time",
    "model": "tiny",
    "api_type": "llamacpp",
    "api_server": "http://127.0.0.1:8080",
    "max_new_tokens": 16,
    "max_tokens": 16,
    "n_predict": 16,
    "num_predict": 16,
    "num_ctx": 512,
    "truncation_length": 512,
    "temperature": 0,
    "temperature_last": True,
    "top_p": 0.5,
    "top_k": 40,
    "top_a": 0,
    "tfs": 1,
    "typical": 1,
    "typical_p": 1,
    "min_p": 0,
    "top_n_sigma": 0,
    "rep_pen": 1.2,
    "repetition_penalty": 1.2,
    "repeat_penalty": 1.2,
    "repeat_last_n": 0,
    "mirostat": 0,
    "mirostat_mode": 0,
    "dry_multiplier": 0,
    "dry_penalty_last_n": 0,
    "dry_sequence_breakers": ["\n", ":", '"', "*"],
    "samplers": ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "temperature", "adaptive_p"],
    "stop": ["\nUser:"],
    "stopping_strings": ["\nUser:"],
    "logit_bias": [[2, False]],
    "custom_token_bans": "",
    "banned_strings": [],
    "ban_eos_token": False,
    "ignore_eos": False,
    "grammar": "",
    "cache_prompt": True,
    "n": 1,
    "n_probs": 10,
    "logprobs": 10,
    "guidance_scale": 1,
    "negative_prompt": "",
}
TAVERN_2024 = TAVERN | {
    "tfs_z": 1,
    "repeat_last_n": -1,
    "samplers": ["top_k", "tfs_z", "typical_p", "top_p", "min_p", "temperature"],
    "dry_sequence_breakers": json.dumps(["\n", ":"]),
}
MIKUPAD = {
    "prompt": "once upon a time",
    "n_probs": 10,
    "post_sampling_probs": True,
    "n_predict": -1,
    "cache_prompt": True,
    "penalize_nl": False,
    "ignore_eos": False,
    "temperature": 0.7,
    "tfs_z": 0.95,
    "dry_multiplier": 0.8,
    "xtc_probability": 0.5,
    "banned_tokens": ["ministrations"],
}
OPEN_WEBUI = {
    "model": "tiny",
    "messages": HELLO,
    "max_tokens": 16,
    "stop": ["\nUser:"],
    "seed": 3,
    "min_p": 0.1,
    "logit_bias": {"2": -100},
    "tools": [{"type": "function", "function": {"name": "get_time", "parameters": {}}}],
    "stream_options": {"include_usage": True},
}
LLAMAFILE = {
    "prompt": "hello",
    "seed": -1,
    "n_predict": -1,
    "n_keep": 0,
    "tfs_z": 1.0,
    "penalize_nl": True,
    "mirostat": 0,
    "stop": None,
}


def test_sillytavern_connects(api):
    [model] = api.client.get("/v1/models").json()["data"]
    props = api.client.get("/props", params={"model": model["id"]}).json()
    assert props["default_generation_settings"]["n_ctx"] == 512
    assert "<|im_start|>" in props["chat_template"]
    assert len(post(api, "/tokenize", {"content": "hello", "model": model["id"]})["tokens"]) == 1


@pytest.mark.parametrize("body", [TAVERN, TAVERN_2024])
def test_sillytavern_reads_text_and_probabilities(api, body):
    whole = post(api, "/completion", body)
    *partial, final = events(api, "/completion", body)
    assert "".join(event["content"] for event in partial) == whole["content"] != ""
    assert {event["index"] for event in (*partial, final)} == {0}
    streamed = [event["completion_probabilities"][0] for event in partial]
    for entries in (whole["completion_probabilities"], streamed):
        assert "".join(entry["content"] for entry in entries) == whole["content"]
        for entry in entries:
            assert len(entry["probs"]) == 10
            assert all(type(p["tok_str"]) is str and 0 < p["prob"] <= 1 for p in entry["probs"])


def test_sillytavern_gets_an_array_of_swipes(api):
    swipes = post(api, "/completion", TAVERN | {"n": 3, "temperature": 2})
    assert [swipe["index"] for swipe in swipes if swipe["content"]] == [0, 1, 2]


def test_sillytaverns_guidance_panel_steers(api):
    plain = post(api, "/completion", TAVERN)
    guided = post(api, "/completion", TAVERN | {"guidance_scale": 3, "negative_prompt": "you"})
    assert plain["cfg_summary"]["guided_n"] == 0
    assert guided["content"] != plain["content"]


def test_mikupad_builds_the_text_from_the_probabilities(api):
    body = MIKUPAD | saying("a 歪, the end") | {"n_predict": -1, "stop": ["he e"]}
    entries = post(api, "/completion", body)["completion_probabilities"]
    assert "".join(entry["content"] for entry in entries) == "a 歪, t"
    *partial, _ = events(api, "/completion", body)
    assert "".join(event["content"] for event in partial) == "a 歪, t"
    for event in partial:
        top = event["completion_probabilities"][0]["top_probs"]
        assert top and all(type(p["token"]) is str and p["prob"] > 0 for p in top)


def test_mikupad_shows_tokens_one_call_at_a_time_from_a_browser(api):
    page = {"Origin": "http://localhost:3000"}
    response = api.client.post("/tokenize", json={"content": "hello world"}, headers=page)
    assert response.headers["access-control-allow-origin"] == page["Origin"]
    tokens = response.json()["tokens"]
    pieces = [post(api, "/detokenize", {"tokens": [token]}, headers=page) for token in tokens]
    assert [piece["content"] for piece in pieces] == [" hello", " world"]


def test_open_webui_chats_with_its_tools_and_steers_by_custom_parameters(api):
    def reply(**custom):
        *chunks, last = events(api, "/v1/chat/completions", OPEN_WEBUI | custom)
        assert (last["usage"] | last["timings"])["completion_tokens"] == 16
        return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)

    title = post(api, "/v1/chat/completions", OPEN_WEBUI | {"stream": False})
    assert reply() == title["choices"][0]["message"]["content"]
    assert reply(cfg_scale=3, cfg_negative_prompt="you") != reply()


def test_open_webui_replays_a_chat_that_had_tool_calls(api):
    call = {"id": "1", "type": "function", "function": {"name": "get_time", "arguments": "{}"}}
    messages = [
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "noon"},
    ]
    assert "noon" in post(api, "/apply-template", OPEN_WEBUI | {"messages": messages})["prompt"]


def test_open_webui_lists_the_model_and_asks_for_a_title_during_a_reply(api):
    with unread_request(api, ENDLESS | {"stream": True}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert api.client.get("/v1/models", timeout=10).json()["data"][0]["id"] == "tiny"
        assert complete(api, **saying("Title"))["content"] == "Title"


def test_langchains_llamafile_finds_content_in_every_line(api):
    body = LLAMAFILE | saying("ahoy") | {"stream": True}
    with api.client.stream("POST", "/completion", json=body) as response:
        lines = [line for line in response.iter_lines() if line]
    assert "".join(json.loads(line.removeprefix("data: "))["content"] for line in lines) == "ahoy"
