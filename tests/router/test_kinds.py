"""Tiller started with no flag at all, and models that embed, rank or see."""

import pytest

from tests.support.routing import listed, routed, wait_for_status
from tests.support.sized_models import write_sized_model
from tests.support.tiny_encoders import write_tiny_encoder
from tests.support.tiny_models import write_tiny_model
from tests.support.tiny_projectors import MARKS, data_url, noise, saved, write_tiny_projector

# The default of earlier releases, which stays the default of those who have it.
EARLIER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT = f"{EARLIER}:Q8_0"
HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    converted = home / "tiller" / f"{EARLIER}-q8_0.gguf"
    converted.parent.mkdir(parents=True)
    write_tiny_model(converted)
    with routed(home, command="serve", fork_models=True) as server:
        yield server


def fetch(server, repo, *paths):
    server.hub.repos[repo] = {path.name: path.read_bytes() for path in paths}
    server.client.post("/models", json={"model": repo}).raise_for_status()
    return wait_for_status(server, f"{repo}:F32", "unloaded")


def test_any_name_reaches_the_default_and_the_chat_offers_more(server):
    body = {"model": "gpt-4", "messages": HELLO, "max_tokens": 1}

    assert server.client.post("/v1/chat/completions", json=body).json()["model"] == DEFAULT
    assert "/completion" in server.client.get("/openapi.json").json()["paths"]
    assert "model-picker" in server.client.get("/").text
    assert "hub-name" in server.client.get("/ui/models").text
    assert server.client.delete("/models", params={"model": DEFAULT}).status_code == 400


def test_the_agents_dialects_pass_through_as_streams(server):
    for path, fields, last in [
        ("/v1/responses", {"input": "hello", "max_output_tokens": 2}, "event: response."),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 2}, "event: message_stop"),
    ]:
        text = server.client.post(path, json=fields | {"model": DEFAULT, "stream": True}).text
        assert text.split("\n\n")[-2].startswith(last) and DEFAULT in text


def test_models_that_embed_and_rank_are_started_as_such(server, tmp_path):
    fetch(server, "owner/embeds", write_tiny_encoder(tmp_path / "e-F32.gguf"))
    fetch(server, "owner/ranks", write_tiny_encoder(tmp_path / "r-F32.gguf", ranks=True))

    embedded = server.client.post("/v1/embeddings", json={"model": "owner/embeds", "input": "hi"})
    assert (
        embedded.json()["model"] == "owner/embeds:F32" and embedded.json()["data"][0]["embedding"]
    )
    body = {"model": "owner/ranks", "query": "hello", "documents": ["hello", "world"]}
    assert len(server.client.post("/v1/rerank", json=body).json()["results"]) == 2
    assert "owner/embeds" not in server.client.get("/ui/model").text


def test_a_download_brings_its_projector(server, tmp_path):
    model = write_tiny_model(tmp_path / "m-F32.gguf", marks=MARKS)
    described = fetch(
        server, "owner/sees", model, write_tiny_projector(tmp_path / "mmproj-F16.gguf")
    )
    content = [{"type": "image_url", "image_url": {"url": data_url(saved(noise()))}}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1}

    assert described["architecture"]["input_modalities"] == ["text", "image"]
    assert server.client.post(
        "/v1/chat/completions", json=body | {"model": "owner/sees"}
    ).is_success
    assert "cannot see" in server.client.post("/v1/chat/completions", json=body).text


def test_a_projector_on_the_command_line_is_the_default_models_alone(tmp_path):
    write_tiny_model(tmp_path / "blind.gguf")
    model = write_tiny_model(tmp_path / "seer.gguf", marks=MARKS)
    projector = write_tiny_projector(tmp_path / "mmproj.gguf")
    with routed(
        tmp_path, "-m", model, "--mmproj", projector, "--models-dir", tmp_path, fork_models=True
    ) as server:
        sight = {
            name: server.client.get("/props", params={"model": name}).json()["modalities"]["vision"]
            for name in listed(server)
        }
    assert sight == {"seer": True, "blind": False}


def test_windows_and_recurrent_states_do_not_count_as_a_full_cache(tmp_path):
    for kind in ("dense", "window", "recurrent"):
        write_sized_model(tmp_path / f"{kind}.gguf", kind)
    (tmp_path / "m.ini").write_text("[short]\nmodel = dense\nc = 4096\n[*]\nc = 32768")
    flags = ["--models-dir", tmp_path, "--models-preset", tmp_path / "m.ini"]
    with routed(tmp_path, *flags, env={"LLAMA_ARG_CTX_SIZE": "512"}, fork_models=True) as server:
        needed = {
            name: server.client.get(f"/v1/models/{name}").json()["memory_needed"] / 2**30
            for name in listed(server)
        }
    # The dense model's cache is 3 GiB. Only every sixth layer of the other two has one.
    assert 3 < needed.pop("dense") < 3.7
    assert len(needed) == 3 and all(0.5 < each < 1.3 for each in needed.values()), needed
