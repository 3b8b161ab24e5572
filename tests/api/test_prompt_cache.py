"""The prompt cache and the slot routes, in real processes."""

import shutil
import signal

import pytest

from tests.support.chatting import begin_chat, has_ended, last_reply, send, wait_for_reply
from tests.support.routing import routed
from tests.support.servers import Server, wait_until

LONG = [40 + n * n % 200 for n in range(330)]
CHAT = {"X-Tiller-Conversation": "chat"}


def complete(server, prompt=LONG, headers=CHAT, **fields):
    body = {"prompt": prompt, "n_predict": 4, "temperature": 0, "ignore_eos": True} | fields
    response = server.client.post("/completion", json=body, headers=headers)
    assert response.is_success, f"{response.text}\n{server.log}"
    return response.json()


def cached(server, *arguments, **options):
    return complete(server, *arguments, **options)["timings"]["cache_n"]


def entries(server):
    return list(server.cache_dir.rglob("*.kv"))


def erase(server, headers=None, **body):
    server.client.post("/cache/erase", json=body, headers=headers).raise_for_status()


def test_a_steered_chat_outlives_a_restart_and_a_crash_until_it_is_deleted(
    start_tiller, tiny_model_path
):
    server = start_tiller("serve", "-m", tiny_model_path)
    client, text = server.client, " ".join(map(str, range(200)))
    steering = {"n_predict": 4, "cfg_negative_prompt": "Be rude.", "cfg_scale": 2}
    client.post("/ui/warm", data={"message": f"Never sent: {text}"}).raise_for_status()
    server.stop()
    assert not entries(server)
    server.start()
    chat = begin_chat(client, text, **steering)
    first = wait_for_reply(client, chat, has_ended)["details"]["timings"]
    assert min(first["prompt_n"], first["cfg_prompt_n"]) > 500

    for how in (signal.SIGTERM, signal.SIGKILL):
        server.stop(how)
        server.start()
        send(client, chat, "Go on.", **steering)
        timings = wait_for_reply(client, chat, has_ended)["details"]["timings"]
        assert max(timings["prompt_n"], timings["cfg_prompt_n"]) < 300

    client.post(f"/ui/chats/{chat}/messages/{last_reply(client, chat)['id']}/delete")
    assert not entries(server)
    send(client, chat, "Again.", **steering)
    assert wait_for_reply(client, chat, has_ended)["details"]["timings"]["prompt_n"] < 200
    wait_until(lambda: entries(server), "the chat is cached again")
    client.post(f"/ui/chats/{chat}/delete").raise_for_status()
    server.stop()
    assert not entries(server)


def test_it_outlives_a_change_of_model_and_is_erased_without_loading_one(tiny_model_path, tmp_path):
    (folder := tmp_path / "models").mkdir()
    for name in "ab":
        shutil.copy(tiny_model_path, folder / f"{name}.gguf")
    with routed(tmp_path, "--models-dir", folder, "--models-max", 1, fork_models=True) as server:
        assert [cached(server, model=name) for name in "aba"] == [0, 0, 320]
        erase(server, {"X-Tiller-Person": "ann"}, conversations=["chat"])
        erase(server, conversations=["chat"])
        assert not entries(server)
        assert [cached(server, model=name) for name in "ab"] == [0, 0]


def test_memory_is_erased_for_its_owner_alone(start_tiller, tiny_model_path):
    server = start_tiller("backend", "-m", tiny_model_path, "-c", 400, "--cache-disk", 0)
    ann = CHAT | {"X-Tiller-Person": "ann"}

    def after_eviction():
        for other in (1, 2, 3):
            complete(server, [other, *LONG], {})
        return cached(server, headers=ann)

    assert after_eviction() == 0
    erase(server, {"X-Tiller-Person": "bob"})
    erase(server, ann, conversations=["another"])
    assert after_eviction() == 320
    erase(server, ann, conversations=["chat"], evict=False)
    assert cached(server, headers=ann) == 329
    erase(server, ann)
    assert cached(server, headers=ann) == 0
    assert not server.cache_dir.exists()


def test_a_folder_that_cannot_be_made_costs_only_the_cache(start_tiller, tiny_model_path):
    server = start_tiller("backend", "-m", tiny_model_path, "--cache-disk-path", tiny_model_path)
    assert [cached(server), cached(server)] == [0, 329]
    erase(server)
    assert "Prompts cannot be cached on disk" in server.log


@pytest.fixture(scope="module", params=["llama", "lfm2"])
def slotted(request, make_tiny_model, tmp_path_factory):
    model, folder = make_tiny_model(architecture=request.param), tmp_path_factory.mktemp("slots")
    with Server("backend", "-m", model, "-c", 400, "--slot-save-path", folder) as server:
        server.slots = folder
        yield server


def act(server, slot, action, filename=None, person=""):
    options = {"json": {"filename": filename}, "headers": {"X-Tiller-Person": person}}
    return server.client.post(f"/slots/{slot}?action={action}", **options)


@pytest.mark.parametrize("length", [40, 330])
def test_a_slot_is_saved_erased_and_restored(slotted, length):
    prompt = LONG[-length:]
    first = complete(slotted, prompt, id_slot=2)
    saved = act(slotted, 2, "save", "a b.bin").json()
    stat = (slotted.slots / "a b.bin").stat()
    assert first["id_slot"] == saved["id_slot"] == 2 and stat.st_mode & 0o077 == 0
    assert (saved["n_saved"], saved["n_written"]) == (length + 3, stat.st_size)

    assert act(slotted, 2, "erase").json() == {"id_slot": 2, "n_erased": length + 3}
    assert cached(slotted, prompt, id_slot=2) == 0
    act(slotted, 2, "erase")
    restored = act(slotted, 0, "restore", "a b.bin").json()
    assert (restored["n_restored"], restored["n_read"]) == (length + 3, stat.st_size)
    again = complete(slotted, prompt)
    assert (again["timings"]["prompt_n"], again["content"]) == (1, first["content"])
    erase(slotted)


def test_an_evicted_slot_is_saved_from_the_prompt_cache_and_an_empty_one_is_empty(slotted):
    complete(slotted, id_slot=3)
    for other in (1, 2, 3):
        complete(slotted, [other + 50, *LONG])
    assert act(slotted, 3, "save", "evicted").json()["n_saved"] >= 320
    assert act(slotted, 3, "save", "empty", "ann").json()["n_saved"] == 0
    assert act(slotted, 3, "restore", "empty", "ann").json()["n_restored"] == 0
    erase(slotted)


def test_slot_files_stay_in_their_folder_and_with_their_owner(slotted, tmp_path):
    complete(slotted, LONG[:20], id_slot=0)
    act(slotted, 0, "save", "mine").raise_for_status()
    whole = (slotted.slots / "mine").read_bytes()
    (tmp_path / "outside").write_bytes(whole)
    (slotted.slots / "link").symlink_to(tmp_path / "outside")
    (slotted.slots / "notes").write_text("Somebody's notes")
    (slotted.slots / "folder").mkdir()
    (slotted.slots / "damaged").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    names = ["../x", str(tmp_path / "x"), "a\\b", "..", "", "a\0", "é" * 128, None]
    for action in ("save", "restore"):
        for name in (*names, "link", "notes", "folder"):
            assert act(slotted, 0, action, name).status_code == 400, (action, name)
        assert act(slotted, 0, action, "mine", "bob").status_code == 400
    assert "damaged" in act(slotted, 0, "restore", "damaged").json()["error"]["message"]
    assert act(slotted, 0, "restore", "absent").status_code == 400
    assert {act(slotted, slot, "erase").status_code for slot in (-1, 4, "x")} == {400}
    assert act(slotted, 0, "copy", "mine").status_code == 400
    assert (slotted.slots / "mine").read_bytes() == whole
    assert (slotted.slots / "notes").read_text() == "Somebody's notes"


def test_a_slot_of_another_model_is_refused(slotted, start_tiller, make_tiny_model, tiny_server):
    complete(slotted, LONG[:20], id_slot=0)
    act(slotted, 0, "save", "theirs").raise_for_status()
    other = start_tiller(
        "backend", "-m", make_tiny_model(seed=1), "--slot-save-path", slotted.slots
    )
    assert "another model" in act(other, 0, "restore", "theirs").json()["error"]["message"]
    assert act(tiny_server, 0, "restore", "theirs").status_code == 501
