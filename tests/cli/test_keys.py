"""The key flags, at work in real processes."""

import httpx

from tests.support.chatting import begin_chat, has_ended, wait_for_reply


def sign_in(client, key):
    assert client.post("/ui/sign-in", data={"key": key}).status_code == 303


def titles(client):
    return [chat["title"] for chat in client.get("/ui/export.json").json()["chats"]]


def test_keys_guard_both_halves_and_the_chat_still_reaches_its_model(
    start_tiller, tiny_model_path, tmp_path
):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbf# The crew\r\nBo Sun: key-of-bo \r\n")
    keys = ["--api-key", "ada:key-of-ada", "--api-key-file", tmp_path / "keys"]
    server = start_tiller("serve", "-m", tiny_model_path, *keys, "--verbose")
    client = server.client

    for key, status in [("key-of-ada", 200), ("key-of-bo", 200), ("ada", 401)]:
        assert client.get("/props", headers={"X-Api-Key": key}).status_code == status
    assert client.get("/").headers["Location"] == "/ui/sign-in"

    sign_in(client, "key-of-ada")
    steering = {"cfg_negative_prompt": "a secret reef", "cfg_scale": 2, "temperature": 0}
    chat_id = begin_chat(client, "buried treasure", n_predict=4, **steering)
    assert wait_for_reply(client, chat_id, has_ended)["status"] == "limit"
    assert titles(client) == ["buried treasure"]
    with httpx.Client(base_url=server.url, trust_env=False) as other:
        sign_in(other, "key-of-bo")
        assert titles(other) == []
    assert [word for word in ("key-of", "treasure", "reef") if word in server.log] == []


def test_a_chat_without_the_backends_key_says_which_flag_it_needs(start_tiller, tiny_model_path):
    backend = start_tiller("backend", "-m", tiny_model_path, "--api-key", "between-us")
    without = start_tiller("frontend", "--backend", backend.url)
    with_key = start_tiller("frontend", "--backend", backend.url, "--backend-key", "between-us")

    assert "--backend-key" in without.client.get("/").text
    chat_id = begin_chat(with_key.client, "hello", n_predict=4, temperature=0)
    assert wait_for_reply(with_key.client, chat_id, has_ended)["status"] == "limit"
