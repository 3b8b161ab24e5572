"""Ollama's routes behind a router, through Ollama's own client."""

import time

import ollama
import pytest

from tests.api.helpers import GREEDY, HELLO, post
from tests.support.ollama_clients import ollama_client, refusal
from tests.support.routing import process_of, routed, statuses, wait_for_status
from tests.support.servers import wait_until
from tests.support.tiny_encoders import write_tiny_encoder
from tests.support.tiny_models import write_tiny_model

PRESETS = """
[pirate]
model = plain
system-prompt = You are a pirate.
cfg-negative-prompt = You are an assistant.
cfg-scale = 3
stop = END

[thinker]
model = plain
ctx-size = 1024
chat-template-file = {folder}/thinking.jinja

[orphan]
model = gone
"""
OPTIONS = {"temperature": 0, "cache_prompt": False, "num_predict": 16}
GUEST = {"X-Api-Key": "guest-key", "Authorization": ""}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_tiny_model(folder / "plain.gguf")
    write_tiny_encoder(folder / "embedder.gguf")
    write_tiny_encoder(folder / "ranker.gguf", ranks=True)
    (folder / "damaged.gguf").write_bytes(b"GGUF")
    (folder / "thinking.jinja").write_text("{{ messages[0].content }}<think></think>")
    (folder / "presets.ini").write_text(PRESETS.format(folder=folder))
    flags = ["--models-dir", folder, "--models-preset", folder / "presets.ini"]
    flags += ["--api-key", "admin:admin-key,guest:guest-key", "--models-admin", "admin"]
    with routed(tmp_path_factory.mktemp("home"), *flags, fork_models=True) as server:
        server.client.headers["Authorization"] = "Bearer admin-key"
        yield server


@pytest.fixture
def admin(server):
    with ollama_client(server, "admin-key") as client:
        yield client


@pytest.fixture
def guest(server):
    with ollama_client(server, "guest-key") as client:
        yield client


def loaded(client):
    return {model.name: model for model in client.ps().models}


def test_steered_models_are_listed_and_shown_without_a_load(server, guest):
    before = statuses(server)
    listed = {model.model: model for model in guest.list().models}
    assert list(listed) == [f"{name}:latest" for name in ("embedder", "pirate", "plain", "thinker")]
    assert listed["pirate:latest"].details.parent_model == "plain:latest"
    assert len({model.digest for model in listed.values()}) == 4
    lines = [line.split(maxsplit=1) for line in guest.show("pirate").parameters.splitlines()]
    assert ["stop", '"END"'] in lines and ["cfg_scale", "3.0"] in lines
    assert post(server, "/api/show", {"name": "pirate"})["system"] == "You are a pirate."
    thinker = guest.show("thinker:latest")
    assert "thinking" in thinker.capabilities and thinker.parameters.split() == ["num_ctx", "1024"]
    assert guest.show("embedder").capabilities == ["embedding"]
    assert statuses(server) == before


def test_a_steered_model_steers_and_a_published_one_appears(server, guest):
    def said(model):
        return guest.chat(f"{model}:latest", HELLO, options=OPTIONS).message.content

    other = post(server, "/v1/chat/completions", {"model": "pirate", "messages": HELLO, **GREEDY})
    assert said("pirate") == other["choices"][0]["message"]["content"] != said("plain")
    assert loaded(guest)["pirate:latest"].context_length > 0

    bard = {"model": "bard", "base": "plain", "settings": {"starts_with": "Hark"}}
    post(server, "/models/publish", bard)
    assert "bard:latest" in [model.model for model in guest.list().models]
    assert said("bard").startswith("Hark")
    server.client.delete("/models", params={"model": "bard"})
    assert "withdrawn" in refusal(404, said, "bard")


def test_unknown_and_broken_models_say_why(guest):
    assert "did you mean pirate" in refusal(404, guest.chat, "pirat:latest", HELLO)
    assert "not found" in refusal(404, guest.generate, "plain:7b", "a", stream=True)
    assert "built on gone" in refusal(400, guest.show, "orphan")
    assert "damaged.gguf" in refusal(500, guest.show, "damaged")
    assert "does not support thinking" in refusal(400, guest.chat, "plain", HELLO, think=True)


def test_anyone_loads_and_only_an_admin_unloads(server, admin, guest):
    assert guest.chat("plain").done_reason == "load"
    assert "--models-admin" in refusal(403, guest.generate, "plain", keep_alive=0)
    asked = {"model": "plain", "prompt": "a", "keep_alive": 0, "stream": False, "options": OPTIONS}
    answer = post(server, "/api/generate", asked, headers=GUEST)
    assert [entry["param"] for entry in answer["ignored"]] == ["keep_alive"]
    assert "plain:latest" in loaded(guest)

    for _ in range(2):
        assert admin.generate("plain:latest", keep_alive=0).done_reason == "unload"
        assert "plain:latest" not in loaded(guest)

    answer = post(server, "/api/generate", asked)
    assert "ignored" not in answer
    assert answer["total_duration"] > answer["load_duration"] > answer["eval_duration"]
    wait_for_status(server, "plain", "unloaded")


def test_keep_alive_lasts_until_the_next_request(server, admin):
    def seconds_left():
        return loaded(admin)["embedder:latest"].expires_at.timestamp() - time.time()

    assert len(admin.embed("embedder:latest", ["a", "b"], keep_alive="1h30m").embeddings) == 2
    assert seconds_left() == pytest.approx(5400, abs=60)
    post(server, "/v1/embeddings", {"model": "embedder", "input": "a"})
    assert seconds_left() > 10**9
    admin.embed("embedder", "a", keep_alive="50ms")
    wait_for_status(server, "embedder", "unloaded")


def test_a_crash_in_the_middle_of_a_stream_is_an_error(tmp_path, endless_flags):
    flags = [*endless_flags, "--sleep-idle-seconds", 600]
    with routed(tmp_path, *flags) as server, ollama_client(server) as client:
        pieces = client.chat("tiny.gguf", HELLO, stream=True)
        assert not next(pieces).done
        process_of(server, "tiny.gguf").kill()
        with pytest.raises(ollama.ResponseError, match=r"^The process of tiny\.gguf"):
            list(pieces)


def test_without_autoload_an_empty_request_loads_and_nothing_expires(tmp_path):
    write_tiny_model(tmp_path / "plain.gguf")
    flags = ["--models-dir", tmp_path, "--no-models-autoload"]
    with (
        routed(tmp_path / "home", *flags, fork_models=True) as server,
        ollama_client(server) as client,
    ):
        assert "not loaded" in refusal(400, client.chat, "plain", HELLO)
        assert client.generate("plain").done_reason == "load"
        client.chat("plain", HELLO, options=OPTIONS, keep_alive=0)
        assert list(loaded(client)) == ["plain:latest"]


def test_a_sleeping_model_is_listed_without_waking(tmp_path, tiny_model_path):
    flags = ["-m", tiny_model_path, "-a", "one", "--sleep-idle-seconds", 1]
    with routed(tmp_path, *flags, fork_models=True) as server, ollama_client(server) as client:
        wait_until(lambda: server.client.get("/props").json()["is_sleeping"], "the model sleeps")
        assert [model.model for model in client.list().models] == ["one:latest"]
        assert "completion" in client.show("one").capabilities
        assert "not found" in refusal(404, client.chat, "other", HELLO)
        assert not loaded(client)
        assert client.chat("one:latest", HELLO, options=OPTIONS).eval_count == 16


def test_the_root_answers_the_probe_and_is_otherwise_an_unknown_path(server):
    assert server.client.head("/").status_code == 200
    assert server.client.get("/").status_code == server.client.get("/unknown").status_code
