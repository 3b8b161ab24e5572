"""--sleep-idle-seconds, with real child processes."""

import shutil
import time

import psutil

from tests.api.helpers import ENDLESS, complete, post
from tests.support.servers import run_tiller, wait_until
from tests.support.tiny_models import write_tiny_lora


def has_model_process(server):
    children = psutil.Process(server.process.pid).children()
    try:
        return any("tiller.cli.child" in child.cmdline() for child in children)
    except psutil.NoSuchProcess:
        return True


def sleeps(server, **query):
    return server.client.get("/props", params=query).json()["is_sleeping"]


def test_one_model_sleeps_answers_for_itself_and_wakes_as_it_was(
    start_tiller, endless_flags, tmp_path
):
    flags = ["--lora", write_tiny_lora(tmp_path / "lora.gguf"), "--metrics", "-a", "one,two"]
    server = start_tiller("serve", *endless_flags, *flags, "--sleep-idle-seconds", 1)
    post(server, "/lora-adapters", [{"id": 0, "scale": 0.25}])
    reply = complete(server)["content"]
    paths = ("/health", "/v1/models", "/v1/models/two", "/metrics", "/slots", "/lora-adapters")
    awake = [server.client.get(path).text for path in paths]
    props = server.client.get("/props").json()

    wait_until(lambda: sleeps(server) and not has_model_process(server), "the model sleeps")
    assert [server.client.get(path).text for path in paths] == awake
    assert server.client.get("/props").json() == props | {"is_sleeping": True}
    assert server.client.get("/").status_code == 200
    assert "role" not in props and props["model_alias"] == "one"
    assert not has_model_process(server)

    assert complete(server)["content"] == reply
    assert server.client.get("/lora-adapters").json()[0]["scale"] == 0.25
    assert server.client.post("/models", json={"model": "a/b"}).status_code == 405

    with server.client.stream("POST", "/completion", json=ENDLESS | {"stream": True}) as stream:
        lines, started = stream.iter_lines(), time.monotonic()
        while time.monotonic() < started + 1.5:
            assert "error" not in next(lines)[:16]
        assert not sleeps(server)


def test_a_sleeping_model_of_a_router_counts_as_loaded_until_it_is_unloaded(
    start_tiller, tiny_model_path, tmp_path
):
    model = shutil.copy(tiny_model_path, tmp_path / "model.gguf")
    lines = ["[nap]", f"model = {model}", "sleep-idle-seconds = 1", "load-on-startup = true"]
    (tmp_path / "m.ini").write_text("\n".join(lines))
    server = start_tiller("backend", "--models-preset", tmp_path / "m.ini", "--no-models-autoload")

    def status():
        return server.client.get("/v1/models/nap").json()["status"]["value"]

    wait_until(lambda: status() == "sleeping", "the model sleeps")
    assert sleeps(server, model="nap")
    assert complete(server, model="nap")["content"]
    wait_until(lambda: status() == "sleeping", "the model sleeps again")

    post(server, "/models/unload", {"model": "nap"})
    assert status() == "unloaded"
    assert server.client.post("/completion", json={"model": "nap"}).status_code == 400


def test_a_model_that_cannot_load_ends_the_command(tiny_model_path):
    flags = ["-m", tiny_model_path, "--lora", tiny_model_path, "--sleep-idle-seconds", "1"]
    ended = run_tiller("backend", "--port", 0, *flags)
    assert ended.returncode == 1 and "LoRA adapter" in ended.stderr.splitlines()[-1]
