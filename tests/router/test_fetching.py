"""Fetching and deleting through a running server, from a stand-in for the hub."""

import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.api.helpers import model_events
from tests.support.routing import has_ended, listed, routed, statuses, wait_for_status
from tests.support.servers import wait_until
from tests.weights.checkpoints import SHAPES, write_checkpoint

BO = {"Authorization": "Bearer bo-key"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model_path):
    home, folder = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("models")
    (folder / "own.gguf").symlink_to(tiny_model_path)
    (folder / "m.ini").write_text("[later]\nhf = owner/later\n")
    flags = ["--models-dir", folder, "--models-preset", folder / "m.ini"]
    flags += ["--api-key", "ada:ada-key,bo:bo-key", "--models-admin", "ada"]
    with routed(home, *flags, fork_models=True) as server:
        server.client.headers["Authorization"] = "Bearer ada-key"
        server.home = home
        yield server


@pytest.fixture
def offer(server, tiny_model_path):
    def offer(repo, data=None):
        server.hub.repos[repo] = {"m-Q8_0.gguf": data or tiny_model_path.read_bytes()}

    yield offer
    server.hub.stalled_file = server.hub.broken_file = None
    server.hub.resume.set()


def fetch(server, name, **options):
    return server.client.post("/models", json={"model": name}, **options)


def delete(server, name, **options):
    return server.client.delete("/models", params={"model": name}, **options)


def answers(server, name):
    body = {"model": name, "prompt": "ab", "n_predict": 2}
    return server.client.post("/completion", json=body).status_code == 200


def on_disk(server):
    files = [path for path in server.home.rglob("*") if path.is_file() and not path.is_symlink()]
    return sum(path.stat().st_size for path in files if path.stat().st_size > 4_000)


def stall(server, name, size):
    server.hub.stalled_file = "m-Q8_0.gguf"
    server.hub.resume.clear()
    before = on_disk(server)
    assert fetch(server, name).json() == {"success": True}
    wait_until(lambda: on_disk(server) - before == size // 2, "half has arrived")


def test_safetensors_are_converted_served_and_deleted_without_a_trace(server, tmp_path):
    rest = {
        "self_attn.q_proj": (32, 32),
        "self_attn.v_proj": (16, 32),
        "self_attn.o_proj": (32, 32),
    }
    rest |= {"mlp.gate_proj": (48, 32), "mlp.up_proj": (48, 32)}
    rest |= {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
    shapes = SHAPES | {f"model.layers.0.{name}.weight": shape for name, shape in rest.items()}
    write_checkpoint(tmp_path / "source", shapes=shapes)
    server.hub.repos["owner/raw"] = {path.name: path.read_bytes() for path in tmp_path.glob("*/*")}
    before = on_disk(server)
    fetch(server, "owner/raw")
    model = wait_for_status(server, "owner/raw:Q8_0", "unloaded")
    wait_for_status(server, "owner/raw", None)

    assert model["quantisation"] == "Q8_0" and on_disk(server) - before == model["meta"]["size"]
    assert answers(server, "owner/raw")
    assert delete(server, "owner/raw:Q8_0").status_code == 200
    assert on_disk(server) == before and not answers(server, "owner/raw:Q8_0")


@pytest.mark.parametrize("how", ["pause", "kill"])
def test_a_download_goes_on_from_where_it_stopped(server, offer, tiny_model_path, how):
    name, size = f"owner/{how}", tiny_model_path.stat().st_size
    offer(name)
    stall(server, name, size)
    wait_until(lambda: listed(server)[name]["status"]["progress"], "progress is reported")
    progress = listed(server)[name]["status"]["progress"]["m-Q8_0.gguf"]
    assert 0 < progress["done"] < progress["total"] == size

    if how == "pause":
        server.client.post("/models/unload", json={"model": name})
    else:
        family = psutil.Process(server.process.pid).children()
        assert family
        server.stop(signal.SIGKILL)
        wait_until(lambda: all(map(has_ended, family)), "the download has ended", timeout=10)
        server.start()
    assert statuses(server)[name] == "incomplete"
    assert not any(each.startswith(name) for each in listed(server, "/v1/models"))

    server.hub.resume.set()
    fetch(server, name)
    model = wait_for_status(server, f"{name}:Q8_0", "unloaded")
    assert server.hub.starts[-1] == size // 2
    with open(model["path"], "rb") as file:  # noqa: PTH123
        assert file.read() == tiny_model_path.read_bytes()


def test_a_cancelled_download_leaves_nothing(server, offer, tiny_model_path):
    offer("owner/cancelled")
    before = on_disk(server)
    stall(server, "owner/cancelled", tiny_model_path.stat().st_size)

    assert delete(server, "owner/cancelled").status_code == 200
    assert "owner/cancelled" not in listed(server) and on_disk(server) == before


def test_shards_and_projector_go_with_a_cancelled_or_deleted_model(server, offer, tiny_model_path):
    data, second = tiny_model_path.read_bytes(), "m-Q8_0-00002-of-00002.gguf"
    files = {"m-Q8_0-00001-of-00002.gguf": data, second: data + b"2", "mmproj.gguf": data + b"p"}
    server.hub.repos["owner/split"] = files
    server.hub.stalled_file, before = second, on_disk(server)
    server.hub.resume.clear()
    fetch(server, "owner/split")
    wait_until(lambda: on_disk(server) - before > 2.4 * len(data), "the second shard has begun")
    delete(server, "owner/split").raise_for_status()
    assert on_disk(server) == before

    server.hub.resume.set()
    fetch(server, "owner/split")
    model = wait_for_status(server, "owner/split:Q8_0", "unloaded")
    wait_for_status(server, "owner/split", None)
    assert "image" in model["architecture"]["input_modalities"]
    downloads = len(server.hub.downloads)
    assert by_another_program(server, "owner/split", second).read_bytes() == files[second]
    assert len(server.hub.downloads) == downloads
    delete(server, "owner/split:Q8_0").raise_for_status()
    assert on_disk(server) == before


def failure_of(server, name):
    fetch(server, name)
    error = wait_for_status(server, name, "incomplete")["status"]["error"]
    assert not any(each.startswith(name) for each in listed(server, "/v1/models"))
    delete(server, name)
    return error


def test_what_goes_wrong_is_said_and_lists_no_model(server, offer):
    assert "has no repository owner/none" in failure_of(server, "owner/none")

    offer("owner/page", b"<html>")
    assert "not a sound GGUF" in failure_of(server, "owner/page")

    offer("owner/damaged")
    server.hub.etags["m-Q8_0.gguf"] = "0" * 64
    assert "arrived damaged" in failure_of(server, "owner/damaged")
    server.hub.etags.clear()


def test_a_download_that_breaks_off_keeps_its_bytes_and_goes_on(server, offer, tiny_model_path):
    offer("owner/broken")
    server.hub.broken_file, data = "m-Q8_0.gguf", tiny_model_path.read_bytes()
    fetch(server, "owner/broken")
    assert "broke off" in wait_for_status(server, "owner/broken", "incomplete")["status"]["error"]
    assert not answers(server, "owner/broken")

    server.hub.broken_file = None
    fetch(server, "owner/broken")
    model = wait_for_status(server, "owner/broken:Q8_0", "unloaded")
    assert server.hub.starts[-1] == len(data) // 2 and Path(model["path"]).read_bytes() == data


def test_a_gated_model_says_what_to_do_and_comes_with_a_token(server, offer):
    offer("owner/gated")
    server.hub.gates["owner/gated"] = "accepted"
    assert "is gated: accept its terms" in failure_of(server, "owner/gated")

    token = server.home / "huggingface" / "token"
    token.parent.mkdir(exist_ok=True)
    token.write_text("accepted")
    fetch(server, "owner/gated")
    wait_for_status(server, "owner/gated:Q8_0", "unloaded")
    token.unlink()
    assert answers(server, "owner/gated")


def test_a_disk_that_takes_no_more(server, offer):
    offer("owner/large")
    process = psutil.Process(server.process.pid)
    usual = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]))
    try:
        assert "File too large" in failure_of(server, "owner/large")
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("name", ["../x", "/etc/passwd", "a/b/c", "a/..", "a/b:../c", "http://a/b"])
def test_a_name_is_never_a_path_or_an_address(server, name):
    assert "OWNER/NAME" in fetch(server, name).json()["error"]["message"]
    assert delete(server, name).status_code == 404


def test_only_those_named_may_fetch_or_delete_and_nobody_the_folders_files(server):
    assert fetch(server, "owner/raw", headers=BO).status_code == 403
    assert delete(server, "own", headers=BO).status_code == 403
    assert (
        server.client.post("/models/unload", json={"model": "own"}, headers=BO).status_code == 403
    )
    assert delete(server, "own").status_code == 400
    assert not server.client.get("/models", headers=BO).json()["may_manage"]


def test_a_section_fetches_its_model_at_the_first_request(server, offer):
    offer("owner/later")
    assert answers(server, "later")


def run_beside(server, script):
    """Another process that shares the server's caches. Returns what it prints."""
    environment = server.hub.client_environment(server.home)
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def by_tiller(server, name):
    run_beside(server, f"from tiller.weights.hub import fetch_model; fetch_model({name!r})")


def by_another_program(server, repo, file="m-Q8_0.gguf"):
    script = f"import huggingface_hub as h; print(h.hf_hub_download({repo!r}, {file!r}))"
    return Path(run_beside(server, script).strip())


def test_what_another_program_fetched_is_served_and_never_deleted(server, offer):
    offer("owner/theirs")
    path = by_another_program(server, "owner/theirs")
    server.hub.commit = "1" * 40
    by_tiller(server, "owner/theirs")

    assert not listed(server)["owner/theirs:Q8_0"]["may_delete"]
    refused = server.client.delete("/models?model=owner/theirs:Q8_0&force=true")
    assert refused.status_code == 400 and "another program" in refused.text
    assert path.is_file() and answers(server, "owner/theirs")


def test_a_file_that_another_program_took_at_another_commit_stays(server, offer):
    offer("owner/both")
    server.hub.commit = "2" * 40
    by_tiller(server, "owner/both")
    server.hub.commit = "3" * 40
    path = by_another_program(server, "owner/both")
    server.hub.commit = "4" * 40
    by_tiller(server, "owner/both")

    assert delete(server, "owner/both:Q8_0").status_code == 200
    assert path.is_file() and not listed(server)["owner/both:Q8_0"]["may_delete"]


def test_a_new_commit_hides_no_download(server, offer, tiny_model_path):
    offer("owner/moving")
    server.hub.repos["owner/moving"]["mmproj-F16.gguf"] = b"GGUF"
    by_tiller(server, "owner/moving")
    by_another_program(server, "owner/moving", "mmproj-F16.gguf")
    server.hub.commit = "5" * 40
    server.hub.repos["owner/moving"]["m-Q4_0.gguf"] = tiny_model_path.read_bytes() + b"\0"
    by_tiller(server, "owner/moving:Q4_0")

    for quant in ("Q8_0", "Q4_0"):
        model = listed(server)[f"owner/moving:{quant}"]
        assert model["may_delete"] and "image" in model["architecture"]["input_modalities"]


def test_deleting_a_base_names_its_dependants_and_they_say_what_they_lack(server, offer):
    offer("owner/base")
    fetch(server, "owner/base")
    wait_for_status(server, "owner/base:Q8_0", "unloaded")
    body = {"model": "built", "base": "owner/base", "system_prompt": "Arr"}
    server.client.post("/models/publish", json=body, headers=BO).raise_for_status()

    refused = delete(server, "owner/base:Q8_0")
    assert refused.status_code == 409 and "built" in refused.json()["error"]["message"]
    assert listed(server)["owner/base:Q8_0"]["dependants"] == ["built"]
    server.client.delete("/models?model=owner/base:Q8_0&force=true").raise_for_status()
    answer = server.client.post("/completion", json={"model": "built", "prompt": "ab"})
    assert answer.status_code == 400 and "built on owner/base:Q8_0" in answer.text

    fetch(server, "owner/base")
    wait_for_status(server, "owner/base:Q8_0", "unloaded")
    assert answers(server, "built")


def test_the_hubs_own_cache_is_listed_and_can_be_cleared(server, offer):
    offer("owner/cached")
    before = on_disk(server)
    by_tiller(server, "owner/cached")
    server.hub.commit = "6" * 40
    by_tiller(server, "owner/cached")

    assert listed(server)["owner/cached:Q8_0"]["source"] == "cache"
    assert "here already" in fetch(server, "owner/cached").json()["error"]["message"]
    assert delete(server, "owner/cached:Q8_0").status_code == 200
    assert on_disk(server) == before


def test_a_listener_follows_a_model_from_its_download_to_its_deletion(server, offer):
    name = "owner/followed"
    offer(name)
    server.hub.stalled_file = "m-Q8_0.gguf"
    server.hub.resume.clear()
    with model_events(server) as events:

        def until(wanted):
            told = (each for each in events if each["model"].startswith(name))
            return next(e for e in told if e.get("data", {}).get("status", e["event"]) == wanted)

        assert next(events)["data"]["status"] in ("loaded", "unloaded")
        fetch(server, name).raise_for_status()
        until("downloading")
        server.hub.resume.set()
        fetched = until("unloaded")["model"]
        assert answers(server, fetched)
        until("loaded")
        delete(server, fetched).raise_for_status()
        while until("model_remove")["model"] != fetched:
            pass
