"""The commands as processes."""

import re
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.servers import TILLER, clean_environment, run_tiller, wait_until
from tests.support.tiny_models import write_tiny_lora
from tests.weights.checkpoints import Hub, write_checkpoint

GREEDY = {"prompt": "hello world", "n_predict": 16, "temperature": 0}


def run(*arguments):
    command = [*TILLER, *map(str, arguments)]
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)


def failure(*arguments, env=None):
    ended = run_tiller(*arguments, env=env)
    assert ended.returncode in (1, 2)
    [sentence] = ended.stderr.splitlines()
    return sentence


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "does not exist"), (b"<html>", "is not a GGUF file"), (b"GGUF\x03", "cannot load")],
)
def test_a_bad_model_file(tmp_path, content, words):
    if content:
        (tmp_path / "m.gguf").write_bytes(content)

    assert words in failure("--port", 0, "--data-dir", tmp_path, "-m", tmp_path / "m.gguf")


def test_an_unknown_repository(tmp_path):
    with closing(Hub()) as hub:
        environment = hub.client_environment(tmp_path)
        sentence = failure("backend", "--port", 0, "-hf", "owner/unknown", env=environment)

    assert "has no repository owner/unknown" in sentence


def test_a_taken_port_is_found_before_the_model_is_looked_for():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in failure("backend", "--port", port, "-m", "absent.gguf")


def test_a_default_that_the_model_cannot_use(tiny_model_path):
    sentence = failure("backend", "--port", 0, "-m", tiny_model_path, "--grammar", "root ::= (")

    assert "Invalid value for --grammar" in sentence


def test_a_data_folder_that_cannot_be_made(tiny_model_path):
    flags = ["--port", 0, "--backend", "http://127.0.0.1:1", "--data-dir", tiny_model_path / "sub"]

    assert "Cannot keep chats in" in failure("frontend", *flags)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["backedn"], "did you mean backend?"), (["model.gguf"], "tiller -m model.gguf")],
)
def test_a_mistaken_command(arguments, words):
    assert words in failure(*arguments)


def test_convert(tmp_path):
    write_checkpoint(tmp_path / "model")

    assert run("convert", tmp_path / "model", "-o", tmp_path / "m.gguf").returncode == 0
    assert (tmp_path / "m.gguf").read_bytes().startswith(b"GGUF")
    assert "has no config.json" in failure("convert", tmp_path, "-o", tmp_path / "m.gguf")


def test_the_chat_alone_loads_no_backend():
    probe = "import sys, tiller.cli.frontend; print({'llama_cpp', 'gguf'} & sys.modules.keys())"

    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "set()"


def test_serve_prints_its_address_and_shares_it_between_the_chat_and_the_api(tiny_server):
    wait_until(lambda: f"is ready at {tiny_server.url}/" in tiny_server.log, "it says so")
    page = tiny_server.client.get("/")
    [asset, *_] = re.findall(r'"(/static/[^"]+)"', page.text)

    assert "Negative prompt" in page.text
    source = Path(__file__).parents[2] / asset.partition("?")[0].lstrip("/")
    assert tiny_server.client.get(asset).content == source.read_bytes()
    assert tiny_server.client.get("/model.json").json()["error"]["code"] == 404
    for path in ("/", "/props"):
        assert tiny_server.client.get(path, headers={"Host": "evil.example"}).status_code == 403


def test_flags_reach_the_server(start_tiller, tiny_model_path):
    flags = "-c 128 -a boat -r ### --cfg-scale 1.5 --user-name Ada --metrics"
    flags += " --no-ui --allowed-hosts a.example,b.example --cors-origins https://c.example"
    client = start_tiller("serve", "-m", tiny_model_path, *flags.split()).client
    props = client.get("/props", headers={"Host": "b.example", "Origin": "https://c.example"})
    defaults = props.json()["default_generation_settings"]

    assert (defaults["n_ctx"], defaults["stop"], defaults["cfg_scale"]) == (128, ["###"], 1.5)
    assert (defaults["model"], props.json()["user_name"]) == ("boat", "Ada")
    assert (client.get("/metrics").status_code, client.get("/").status_code) == (200, 404)


def test_a_lora_adapter_changes_the_text_as_merging_it_into_the_weights_does(
    start_tiller, make_tiny_model, tiny_server, tiny_model_path, tmp_path
):
    def text(server):
        guided = GREEDY | {"cfg_negative_prompt": "a pirate", "cfg_scale": 2}
        return server.client.post("/completion", json=guided).json()["content"]

    adapter = write_tiny_lora(tmp_path / "lora.gguf")
    # Scales add up: to a half here.
    flags = ["--lora", adapter, "--lora-scaled", f"{adapter}:-0.5"]
    adapted = start_tiller("backend", "-m", tiny_model_path, *flags)
    merged = start_tiller("backend", "-m", make_tiny_model(merged_lora=0.5))

    assert text(adapted) == text(merged) != text(tiny_server)


def test_an_adapter_for_another_kind_of_model(make_tiny_model, tmp_path):
    model, adapter = make_tiny_model(architecture="gpt2"), write_tiny_lora(tmp_path / "lora.gguf")

    assert "LoRA adapter" in failure("backend", "--port", 0, "-m", model, "--lora", adapter)


def test_under_a_prefix_with_or_without_a_proxy_that_strips_it(start_tiller, tiny_model_path):
    client = start_tiller("serve", "-m", tiny_model_path, "--api-prefix", "llm/").client

    for prefix in ("/llm", ""):
        assert client.post(f"{prefix}/completion", json=GREEDY).json()["tokens_predicted"] == 16
        page = client.get(f"{prefix}/").text
        assert '"/llm/static/' in page and "Negative prompt" in page
    assert '"/llm/static/' in client.get("/llm", follow_redirects=True).text


@pytest.mark.skipif(sys.platform != "linux", reason="--timeout is an option of Linux's TCP")
def test_a_client_that_never_reads_is_dropped(start_tiller, tiny_model_path):
    server = start_tiller("backend", "-m", tiny_model_path, "--timeout", 1, "-np", 1)
    endless = GREEDY | {"n_predict": -1, "stream": True, "n_probs": 100, "context_shift": True}

    with server.client.stream("POST", "/completion", json=endless) as stalled:
        assert server.client.post("/completion", json=GREEDY).json()["tokens_predicted"] == 16
        address = stalled.extensions["network_stream"].get_extra_info("client_addr")
        connections = psutil.Process(server.process.pid).net_connections
        wait_until(lambda: all(each.raddr != address for each in connections()), "it is dropped")
        with pytest.raises(httpx.TransportError):
            stalled.read()
