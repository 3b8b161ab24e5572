"""Suggestions, the hub's search and a repository's sizes, against a stand-in for the hub."""

import pytest

from tests.support.routing import routed, wait_for_status
from tiller.llama.memory import free_memory
from tiller.router import hub_routes

GB = 10**9
BO = {"Authorization": "Bearer bo-key"}
SIZES = {
    "m-Q2_K.gguf": GB // 10,
    "m-Q4_K_M.gguf": GB // 5,
    "m-UD-Q4_K_M.gguf": GB // 4,
    "Q8_0/m-Q8_0-00001-of-00002.gguf": 5000 * GB,
    "Q8_0/m-Q8_0-00002-of-00002.gguf": 1000 * GB,
    "mmproj-F16.gguf": 7,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model_path):
    home = tmp_path_factory.mktemp("home")
    flags = ["--models-dir", home, "--api-key", "ada:ada-key,bo:bo-key", "--models-admin", "ada"]
    with routed(home, *flags, fork_models=True) as server:
        server.client.headers["Authorization"] = "Bearer ada-key"
        hub = server.hub
        hub.repos["owner/Big-Coder-GGUF"] = dict.fromkeys(SIZES, tiny_model_path.read_bytes())
        hub.repos["other/small-coder"] = {"m-Q8_0.gguf": b"GGUF"}
        hub.repos["HuggingFaceTB/SmolLM3-3B"] = {"model.safetensors": b""}
        hub.repos["owner/raw-coder"] = {"pytorch_model.bin": b""}
        hub.details["other/small-coder"] = {"downloads": 9, "gguf": {"total": 135_000_000}}
        hub.gates["other/small-coder"] = "token"
        hub.sizes = SIZES | {"model.safetensors": GB}
        yield server


def get(server, route, headers=None, **params):
    return server.client.get(f"/models/hub/{route}", params=params, headers=headers)


def test_a_search_finds_gguf_repositories_the_most_downloaded_first(server):
    assert get(server, "search", q=" Coder ").json()["data"] == [
        {"repo": "other/small-coder", "downloads": 9, "parameters": 135_000_000, "gated": True},
        {"repo": "owner/Big-Coder-GGUF", "downloads": 0, "parameters": 0, "gated": False},
    ]
    assert get(server, "search", q="coder&search=big").json()["data"] == []


def test_each_quantisation_has_its_whole_size_and_a_name_that_fetches_it(server):
    def files():
        found = get(server, "files", repo="owner/Big-Coder-GGUF").json()["data"]
        return {file["model"].partition(":")[2]: file for file in found}

    assert [(name, f["size"], f["fits"], f["recommended"]) for name, f in files().items()] == [
        ("Q2_K", GB // 10 + 7, True, False),
        ("Q4_K_M", GB // 5 + 7, True, True),
        ("m-UD-Q4_K_M", GB // 4 + 7, True, False),
        ("Q8_0", 6000 * GB + 7, False, False),
    ]
    server.client.post("/models", json={"model": files()["Q2_K"]["model"]})
    wait_for_status(server, "owner/Big-Coder-GGUF:Q2_K", "unloaded")
    assert [name for name, file in files().items() if file["downloaded"]] == ["Q2_K"]


def test_a_suggested_model_comes_from_its_second_source(server):
    found = get(server, "files", repo="ggml-org/SmolLM3-3B-GGUF").json()

    assert found["repo"] == "HuggingFaceTB/SmolLM3-3B"
    assert [file["download"] for file in found["data"]] == [GB, GB]
    assert found["data"][0]["model"] == "HuggingFaceTB/SmolLM3-3B:Q4_K_M"


def test_refusals_name_their_cause(server, monkeypatch):
    def refusal(route, headers=None, **params):
        error = get(server, route, headers, **params).json()["error"]
        return f"{error['code']} {error['message']}"

    assert refusal("search", BO, q="a").startswith("403")
    assert refusal("files", BO, repo="other/small-coder").startswith("403")
    assert refusal("search", q=" ") == refusal("search", q="a" * 201)
    assert "OWNER/NAME" in refusal("files", repo="../a")
    assert "400 Hugging Face has no repository" in refusal("files", repo="owner/none")
    assert "neither GGUF files nor safetensors" in refusal("files", repo="owner/raw-coder")
    monkeypatch.setattr(server.hub, "failures", {"": 403})
    assert "502 Hugging Face answered 403 to the search" in refusal("search", q="a")


def test_the_suggestions_of_a_running_server_fit_its_memory(server):
    sizes = [each["size"] for each in get(server, "suggested").json()["data"]]
    assert sizes and max(sizes) < free_memory()


@pytest.mark.parametrize(
    ("gibibytes", "here", "titles"),
    [
        (1, [], []),
        (2, [], ["SmolLM2 360M", "Qwen3.5 0.8B"]),
        (8, ["HuggingFaceTB/SmolLM3-3B"], ["SmolLM2 360M", "Qwen3.5 0.8B", "Gemma 4 E4B"]),
        (16, [], ["SmolLM2 360M", "SmolLM3 3B", "Gemma 4 12B", "gpt-oss 20B"]),
    ],
)
def test_the_suggestions_are_the_smallest_the_default_and_the_largest(gibibytes, here, titles):
    assert [each.title for each in hub_routes.suggest(gibibytes * 2**30, set(here))] == titles
