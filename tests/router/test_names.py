"""Which unknown names reach the default model, and which are refused."""

import pytest

from tests.support.routing import routed

PRESETS = """
[bard]
model = plain
system-prompt = You are a bard.

[harbour-pilot]
model = plain
alias = anny, gpt-4o-pilot
banned-strings = as an AI
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model_path):
    presets = tmp_path_factory.mktemp("presets") / "models.ini"
    presets.write_text(PRESETS)
    flags = ["-m", tiny_model_path, "-a", "plain", "--models-preset", presets]
    with routed(tmp_path_factory.mktemp("home"), *flags, fork_models=True) as server:
        server.presets = presets
        yield server


def ask(server, name, route="/completion"):
    hello = [{"role": "user", "content": "a"}]
    body = {"model": name, "prompt": "a", "messages": hello, "max_tokens": 1}
    return server.client.post(route, json=body)


@pytest.mark.parametrize(
    "name", ["", "any", "gpt-4o", "gpt-4o-mini", "claude-sonnet-4-5", "llama3", "plian", "x" * 5000]
)
def test_a_name_unlike_any_steered_one_reaches_the_default(server, name):
    assert ask(server, name).json()["model"] == "plain"


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *((name, "bard") for name in ["brad", "Bard", "bard ", "bar", "bards", "bsrd"]),
        *((name, "bard") for name in ["bard:latest", "openai/bard", "bard.gguf"]),
        *((name, "harbour-pilot") for name in ["harbor_pilot", "Harbour Pilot", "harborpilto"]),
        ("gpt-4o-pilto", "gpt-4o-pilot"),
    ],
)
def test_a_slip_for_a_steered_name_is_refused_with_that_name(server, name, meant):
    answer = ask(server, name)
    assert answer.status_code == 400 and f"did you mean {meant}?" in answer.text


@pytest.mark.parametrize(
    "route", ["/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages", "/chat"]
)
def test_every_route_refuses_it(server, route):
    assert "did you mean bard?" in ask(server, "brad", route).text


def test_a_withdrawn_name_is_refused_until_it_is_published_again(server):
    body = {"model": "pirate", "system_prompt": "Secret words"}
    server.client.post("/models/publish", json=body).raise_for_status()
    server.client.delete("/models?model=pirate").raise_for_status()
    server.presets.write_text("version = 1")
    server.stop()
    server.start()
    try:
        for name in ("pirate", "Pirate", "bard"):
            answer = ask(server, name)
            assert answer.status_code == 400 and "has been withdrawn" in answer.text
        server.client.post("/models/publish", json=body).raise_for_status()
        assert ask(server, "pirate").json()["model"] == "pirate"
    finally:
        server.presets.write_text(PRESETS)
        server.client.get("/models?reload=1").raise_for_status()
