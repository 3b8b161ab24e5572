"""One model across worker processes: the same reply, and what happens when a worker is lost."""

import re
import signal
import socket
import time

import psutil
import pytest

from tests.devices.replies import GUIDANCE, largest_difference, reply, text
from tests.support.chatting import begin_chat, continue_reply, has_ended, has_text, wait_for_reply
from tests.support.routing import events, listed, routed, statuses
from tests.support.servers import (
    Server,
    answers,
    free_port,
    run_tiller,
    wait_until,
)
from tests.support.workers import Worker
from tiller.llama import rpc_client

SHORT = {"prompt": "hello world", "n_predict": 8, "temperature": 0, "cache_prompt": False}


@pytest.fixture
def worker():
    with Worker() as worker:
        yield worker


def test_a_steered_reply_across_two_workers_is_the_local_one(worker, model_server, test_model_path):
    with (
        Worker() as other,
        Server(
            *("serve", "-m", test_model_path, "-c", 256, "-ts", "2,1"),
            *("--rpc", f"{worker.address},{other.address}"),
            fork_models=True,
        ) as server,
    ):
        guided = reply(model_server, **GUIDANCE)
        fields = GUIDANCE | {"banned_strings": [text(guided[2:4]).strip()]}
        ours, local = reply(server, **fields), reply(model_server, **fields)
        devices = server.client.get("/props").json()["devices"]
        page = server.client.get("/ui/models").text
        log = server.log

    assert text(ours) == text(local) != text(guided)
    assert largest_difference(ours, local) < 1e-3
    assert largest_difference(guided, reply(model_server)) > 0.5
    assert [(each["name"], each["layers"]) for each in devices] == [
        *(("RPC0", 21), ("RPC1", 10), ("CPU", 0))
    ]
    where = rf"on RPC0 \({worker.address}, 21 of 31 layers, \d+ MiB\) and RPC1 \(\S+, 10 of 31"
    assert re.search(f"{where}.*is ready at", log) and re.search(where, page)


def test_a_lost_worker_is_an_error_that_keeps_the_text_and_heals(worker, endless_flags):
    with Server(
        "serve", *endless_flags, "--rpc", worker.address, "-fitt", 0, fork_models=True
    ) as server:
        client, lost = server.client, f"The worker at {worker.address} was lost"
        before = client.post("/completion", json=SHORT).json()["content"]
        chat = begin_chat(client, "hello")
        written = wait_for_reply(client, chat, has_text)["content"]
        with client.stream("POST", "/completion", json={"prompt": "a", "stream": True}) as response:
            streamed = events(response)
            next(streamed)
            worker.stop()
            *_, last = streamed
        assert last["error"]["code"] == 503 and lost in last["error"]["message"]
        kept = wait_for_reply(client, chat, has_ended)
        assert kept["content"].startswith(written) and lost in client.get(f"/ui/chats/{chat}").text

        refused = client.post("/completion", json=SHORT)
        assert refused.status_code == client.get("/health").status_code == 503
        assert f"{worker.address} cannot be reached" in refused.json()["error"]["message"]

        worker.start()
        wait_until(lambda: server.log.count(" runs on RPC0") == 2, "the model is back, unasked")
        assert answers(f"{server.url}/health")
        assert client.post("/completion", json=SHORT).json()["content"] == before
        continue_reply(client, chat, kept)
        longer = wait_for_reply(
            client, chat, lambda now: len(now["content"]) > len(kept["content"])
        )
        assert longer["content"].startswith(kept["content"]) and "Traceback" not in server.log


def test_a_frozen_worker_is_named_and_an_idle_one_is_not(worker, tiny_model_path):
    flags = ("-m", tiny_model_path, "-fitt", 0, "-ts", "1,1", "--rpc-timeout", 2)
    with (
        Worker() as other,
        Server(
            "backend", *flags, "--rpc", f"{other.address},{worker.address}", fork_models=True
        ) as server,
    ):
        time.sleep(2.5)
        before = server.client.post("/completion", json=SHORT).json()["content"]
        assert server.log.count(" runs on RPC0") == 1

        worker.process.send_signal(signal.SIGSTOP)
        error = server.client.post("/completion", json=SHORT).json()["error"]
        assert error["code"] == 503
        assert f"The worker at {worker.address} has not answered for 2 s" in error["message"]

        worker.process.send_signal(signal.SIGCONT)
        wait_until(lambda: answers(f"{server.url}/health"), "the model is back")
        assert server.client.post("/completion", json=SHORT).json()["content"] == before


def test_models_take_turns_on_a_worker_and_an_idle_one_notices_its_loss(
    worker, make_tiny_model, tmp_path
):
    sections = {"a": worker.address, "b": worker.address, "local": ""}
    (tmp_path / "models.ini").write_text(
        "".join(
            f"[{name}]\nmodel = {make_tiny_model()}\n" + f"rpc = {address}\n" * bool(address)
            for name, address in sections.items()
        )
    )
    with routed(
        tmp_path, "--models-preset", tmp_path / "models.ini", "-fitt", 0, fork_models=True
    ) as server:
        for name in ("local", "a", "b"):
            assert server.client.post("/completion", json=SHORT | {"model": name}).is_success
        assert statuses(server) == {"a": "unloaded", "b": "loaded", "local": "loaded"}
        assert listed(server)["b"]["meta"]["devices"][0]["description"] == worker.address

        assert worker.stop(signal.SIGTERM) == 0
        wait_until(lambda: "was lost" in listed(server)["b"]["status"].get("error", ""), "it shows")
        assert answers(f"{server.url}/health") and statuses(server)["local"] == "loaded"


def test_a_worker_listens_on_loopback_alone_and_lists_its_device(worker):
    [listening] = psutil.Process(worker.process.pid).net_connections()
    assert "{}:{}".format(*listening.laddr) == worker.address

    listing = run_tiller("--list-devices", "--rpc", worker.address).stdout
    assert re.fullmatch(rf"Available devices:\n  RPC0: {worker.address} \(.* MiB free\)\n", listing)
    taken = run_tiller("worker", "-p", listening.laddr.port)
    assert taken.returncode == 1 and "Address already in use" in taken.stderr


def test_a_server_does_not_start_without_its_worker(start_tiller, tiny_model_path):
    absent = f"127.0.0.1:{free_port()}"
    server = start_tiller("backend", "-m", tiny_model_path, "--rpc", absent, wait=False)

    assert server.process.wait(120) == 1
    assert f"Error: The worker at {absent} cannot be reached (Connection refused)." in server.log


def test_a_busy_worker_or_another_program_is_not_waited_for(worker, tiny_server, monkeypatch):
    monkeypatch.setattr(rpc_client, "_ANSWER_SECONDS", 0.3)
    host, port = worker.address.split(":")
    with (
        socket.create_connection((host, int(port))),
        pytest.raises(rpc_client.WorkerUnavailable, match="serves another model"),
    ):
        rpc_client.check_worker(worker.address)

    monkeypatch.undo()
    rpc_client.check_worker(worker.address)
    with pytest.raises(rpc_client.WorkerUnavailable, match="does not answer as a worker"):
        rpc_client.check_worker(f"127.0.0.1:{tiny_server.port}")
