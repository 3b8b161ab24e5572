"""A steered model of a preset file, asked for by its name."""

import psutil
import pytest

from tests.router.steered_models import BANS, HELLO, PIRATE, SYSTEM, ask, complete, defaults, server
from tests.support.routing import listed

__all__ = ["ask", "server"]


def test_the_name_alone_steers_on_the_same_weights(server, ask):
    steered = ask("pirate")

    assert steered == ask("plain", [SYSTEM, *HELLO], **PIRATE, **BANS) == ask("buccaneer")
    assert steered != ask("plain", [SYSTEM, *HELLO], **BANS)
    assert steered != ask("plain", **PIRATE, **BANS)
    assert defaults(server, "pirate")["banned_strings"] == ["the", "you"]
    assert defaults(server, "short")["n_predict"] == 2
    assert len(psutil.Process(server.process.pid).children()) == 1
    assert listed(server, "/v1/models")["pirate"]["status"]["value"] == "loaded"


def test_the_agents_dialects_are_steered_by_name_too(server, ask):
    fields = {"model": "pirate", "cache_prompt": False}
    responses = server.client.post(
        "/v1/responses", json=fields | {"input": HELLO, "max_output_tokens": 24}
    )
    messages = server.client.post(
        "/v1/messages", json=fields | {"messages": HELLO, "max_tokens": 24}
    )

    assert responses.json()["output"][0]["content"][0]["text"] == ask("pirate")
    assert messages.json()["content"][0]["text"] == ask("pirate")


def test_a_deliberate_scale_of_1_switches_guidance_off(server, ask):
    assert ask("pirate", cfg_scale=1) == ask("plain", [SYSTEM, *HELLO], **BANS)
    assert complete(server, "mate", cfg_scale=1)["generation_settings"]["cfg_prompts"] == []


ROUTINE = {"guidance_scale": 1, "negative_prompt": "", "grammar": "", "stop": [], "logit_bias": []}
ROUTINE |= {"banned_strings": [], "banned_tokens": [], "banned_regex": []}
ROUTES = {
    "/completion": ({"prompt": "hello world"}, ["content"]),
    "/v1/completions": ({"prompt": "hello world"}, ["choices", 0, "text"]),
    "/v1/chat/completions": ({"messages": HELLO}, ["choices", 0, "message", "content"]),
    "/v1/responses": ({"input": HELLO}, ["output", 0, "content", 0, "text"]),
    "/v1/messages": ({"messages": HELLO}, ["content", 0, "text"]),
}


@pytest.mark.parametrize("route", ROUTES)
def test_what_clients_send_routinely_changes_no_steering(server, route):
    body, path = ROUTES[route]

    def text(model, **fields):
        fields |= body | {"model": model, "max_tokens": 24, "cache_prompt": False}
        answer = server.client.post(route, json=fields).raise_for_status().json()
        for step in path:
            answer = answer[step]
        return answer

    for model in ("pirate", "mate"):
        assert text(model, **ROUTINE) == text(model) != text(model, cfg_scale=1)
    assert text("pirate", guidance_scale=1, negative_prompt="left over") == text("pirate")
    assert text("pirate", guidance_scale=2) == text("pirate", cfg_scale=2)


def test_a_routine_scale_also_sets_aside_a_list_of_negative_prompts(server):
    answers = complete(server, "pirate", ["a", "b"], guidance_scale=1, negative_prompt=["x", "y"])
    for answer in answers:
        assert answer["generation_settings"].items() >= PIRATE.items()


def test_lists_add_up_from_base_to_section_to_request(server):
    more = {"banned_strings": ["sea", "oar"], "banned_regex": "o+h", "stop": "FIN"}
    used = complete(server, "deckhand", logit_bias=[[6, -2]], **more)["generation_settings"]

    assert sorted(used["banned_strings"]) == ["oar", "sea", "ship"]
    assert (used["banned_regex"], used["stop"]) == (["a+h", "o+h"], ["END", "FIN"])
    assert {each["token"]: each["bias"] for each in used["logit_bias"]} == {5: 1, 6: -2}


TURN = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize(
    ("prompt", "steered"),
    [
        ("hello world", "{}\n\nhello world"),
        (TURN, "<|im_start|>system\n{}<|im_end|>\n" + TURN),
        (
            "<|im_start|>system\nBe brief.<|im_end|>\n" + TURN,
            "<|im_start|>system\n{}\n\nBe brief.<|im_end|>\n" + TURN,
        ),
        (
            f"<|im_start|>system\n{SYSTEM['content']}<|im_end|>\n" + TURN,
            "<|im_start|>system\n{}<|im_end|>\n" + TURN,
        ),
    ],
    ids=["plain text", "no system turn", "a system turn", "steered already"],
)
def test_a_completion_is_steered_by_the_whole_contrast(server, prompt, steered):
    negative = {"cfg_negative_prompt": steered.format(PIRATE["cfg_negative_prompt"])}
    by_hand = complete(
        server, "plain", steered.format(SYSTEM["content"]), **PIRATE | negative | BANS
    )
    by_name = complete(server, "pirate", prompt)
    assert (by_name["prompt"], by_name["content"]) == (by_hand["prompt"], by_hand["content"])

    body = {"model": "pirate", "content": prompt, "add_special": True}
    ids = server.client.post("/tokenize", json=body).json()["tokens"]
    assert complete(server, "pirate", ids)["prompt"] == by_hand["prompt"]


def test_weighted_and_lone_prompts_keep_the_clients_text_too(server):
    def logprobs(model, **fields):
        return complete(server, model, n_probs=3, **fields)["completion_probabilities"]

    dull = "Be dull.\n\nhello world"
    by_hand = logprobs("plain", cfg_negative_prompt=dull)
    assert logprobs("averse") == by_hand != logprobs("plain", cfg_negative_prompt="Be dull.")
    assert logprobs("mate") == logprobs("mate", cfg_prompts=[{"prompt": dull, "weight": 2}])

    body = {"messages": [{"role": "system", "content": "Use the tools."}, *HELLO]}
    mate, averse = (
        server.client.post("/apply-template", json=body | {"model": model}).json()
        for model in ("mate", "averse")
    )
    assert "Be dull.\n\nUse the tools.<" in mate["cfg_prompts"][0]["prompt"]
    assert "Be dull.\n\nUse the tools.<" in averse["cfg_negative_prompt"]


def test_a_prompt_that_is_cut_keeps_the_steering_in_both_branches(server):
    used = complete(server, "pirate", "hello world " * 600, context_shift=True, n_predict=1)
    for name, text in [
        ("n_keep", SYSTEM["content"]),
        ("cfg_n_keep", PIRATE["cfg_negative_prompt"]),
    ]:
        tokens = server.client.post("/tokenize", json={"model": "plain", "content": text}).json()
        assert len(tokens["tokens"]) <= used["generation_settings"][name] < 100
    assert used["truncated"]


def test_a_clients_own_negative_prompt_is_whole_on_a_completion_route(server):
    main, own = f"{SYSTEM['content']}\n\nhello world", {"cfg_negative_prompt": "hello"}
    by_hand = complete(server, "plain", main, cfg_scale=3, **own, **BANS)
    assert complete(server, "pirate", **own)["content"] == by_hand["content"]


def test_a_clients_system_prompt_stays_in_both_branches(server):
    messages = [{"role": "system", "content": "Use the tools."}, *HELLO]
    body = {"model": "pirate", "messages": messages}
    prompts = server.client.post("/apply-template", json=body).json()

    assert "of the world.\n\nUse the tools.<" in prompts["prompt"]
    assert "system\nYou are an assistant.\n\nUse the tools.<" in prompts["cfg_negative_prompt"]


def test_the_command_line_beats_a_section_which_beats_the_shared_one(server):
    assert (defaults(server, "pirate")["top_k"], defaults(server, "pirate")["n_ctx"]) == (5, 512)
    assert (defaults(server, "roomy")["temperature"], defaults(server, "roomy")["n_ctx"]) == (
        0,
        1024,
    )


def test_an_edited_file_is_read_on_request_and_a_faulty_one_changes_nothing(server):
    text = server.presets.read_text()
    server.presets.write_text(text + "[new]\nmodel = plain\n[lost]\ntemp = 1\n")
    assert "new" not in listed(server)
    assert "needs a model" in listed(server, "/models?reload=1")["lost"]["status"]["error"]

    server.presets.write_text("[new]\ntmep = 1")
    assert "did you mean temp" in server.client.get("/models?reload=1").json()["error"]["message"]
    assert "new" in listed(server)
    server.presets.write_text(text)
