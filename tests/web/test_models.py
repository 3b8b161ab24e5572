"""The chat before a real router: whose model is whose, who may fetch, and models that fail."""

import json
import re
from contextlib import closing

import pytest

from tests.support.routing import listed, routed, statuses, wait_for_status
from tests.support.servers import wait_until
from tests.support.tiny_models import write_tiny_model
from tests.web.scripted import HTMX, ChatClient


@pytest.fixture(scope="module")
def tiller(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for seed, name in enumerate(["a", "b <é>"]):
        write_tiny_model(folder / f"{name}.gguf", seed=seed)
    (folder / "cut.gguf").write_bytes((folder / "a.gguf").read_bytes()[:100_000])
    flags = ["--models-dir", folder, "--models-max", 1, "-n", 4, "-c", 512]
    flags += ["--api-key", "ada:ada-key,bo:bo-key", "--models-admin", "ada"]
    with routed(
        tmp_path_factory.mktemp("home"), *flags, command="serve", fork_models=True
    ) as server:
        server.client.headers["Authorization"] = "Bearer ada-key"
        server.folder = folder
        yield server


def signed_in(tiller, name):
    with closing(ChatClient(tiller.url)) as client:
        client.post("/ui/sign-in", data={"key": f"{name}-key"})
        yield client


@pytest.fixture
def ada(tiller):
    yield from signed_in(tiller, "ada")


@pytest.fixture
def bo(tiller):
    yield from signed_in(tiller, "bo")


def last_writer(client, address):
    return client.settled(address)[-1]["details"]["model"]


def test_each_chat_keeps_its_model_and_each_person_their_choice(tiller, ada, bo):
    first = ada.begin()
    assert last_writer(ada, first) == "a"
    ada.act("/ui/model", model="b <é>")
    assert last_writer(ada, ada.begin()) == "b <é>"

    assert "Model: a" in ada.get(first).text and statuses(tiller)["a"] == "unloaded"
    assert "Model: b &lt;é&gt;" in ada.get("/").text and "Model: a" in bo.get("/").text
    ada.act(f"{first}/messages", message="More")
    assert last_writer(ada, first) == "a"

    shown = ada.post("/ui/chats", data={"message": "Hi"}, headers=HTMX | {"X-Tiller-Model": "a"})
    assert last_writer(ada, shown.headers["HX-Push-Url"]) == "a"
    assert bo.act(f"{first}/model", model="a").status_code == 404


def test_a_backup_brings_a_chats_model_along(ada, bo):
    address = ada.begin()
    ada.settled(address)
    ada.act(f"{address}/model", model="b <é>")
    bo.post("/ui/import", files={"file": ("a.json", ada.get(f"{address}/export.json").content)})

    assert [chat["model"] for chat in bo.chats()] == ["b <é>"]


def test_a_model_that_cannot_load_says_why_and_is_not_chosen(ada):
    ada.act("/ui/model", model="a")
    assert "cannot load" in ada.act("/ui/model", model="cut").text
    assert "Model: a" in ada.get("/").text

    page = ada.get("/", headers={"X-Tiller-Model": "cut"}).text
    assert "cannot load" in page and "Model: cut" in page
    assert ada.act("/ui/model", model="../a").status_code == 400


def test_a_page_does_not_wait_for_a_model_that_it_has_never_seen(tiller, ada):
    (tiller.folder / "late.gguf").symlink_to(tiller.folder / "a.gguf")
    wait_for_status(tiller, "late", "unloaded")

    assert "Loading late…" in ada.get("/", headers={"X-Tiller-Model": "late"}).text
    wait_for_status(tiller, "late", "loaded")
    assert "Loading late…" not in ada.get("/", headers={"X-Tiller-Model": "late"}).text


def test_only_those_named_fetch_and_delete(ada, bo):
    assert "hub-name" in ada.get("/ui/models").text and "hub-name" not in bo.get("/ui/models").text
    for action in ("fetch", "delete", "unload"):
        assert bo.act(f"/ui/models/{action}", model="a").status_code == 403
    assert "OWNER/NAME" in ada.act("/ui/models/fetch", model="../a").text


def publish(client, name, base="a", **fields):
    def is_saved():
        # A preset is refused until the model has loaded, which the first try sets off.
        return client.act("/ui/presets", name=name, system_prompt="Arr", **fields).is_success

    wait_until(is_saved, "the preset is saved")
    return client.act("/ui/models/publish", preset=name, name=name, base=base)


def test_a_published_model_is_its_owners_or_a_managers_to_withdraw(tiller, ada, bo):
    assert publish(ada, "adas").is_success and publish(bo, "bos").is_success
    assert "is taken" in publish(bo, "adas").text
    assert "template" in publish(bo, "plain", template="alpaca").text
    assert bo.act("/ui/models/delete", model="adas").status_code == 403
    assert ada.act("/ui/models/delete", model="bos").is_success
    assert {"adas", "bos"} & listed(tiller).keys() == {"adas"}


def test_rights_are_the_same_on_the_page_and_in_the_api(tiller, ada, bo):
    by_api = {"headers": {"Authorization": "Bearer bo-key"}}
    assert publish(bo, "paged").is_success
    assert listed(tiller, **by_api)["paged"]["yours"] and not listed(tiller)["paged"]["yours"]
    assert "only in case" in publish(ada, "PAGED").text
    assert tiller.client.delete("/models?model=paged", **by_api).is_success

    body = {"model": "posted", "base": "a"}
    assert tiller.client.post("/models/publish", json=body, **by_api).is_success
    assert publish(bo, "posted").is_success and "Withdraw" in bo.get("/ui/models").text
    assert bo.act("/ui/models/delete", model="posted").is_success
    assert not {"paged", "posted"} & listed(tiller).keys()


def test_a_published_model_answers_only_where_it_was_chosen(tiller, ada, bo):
    (tiller.folder / "brief.gguf").symlink_to(tiller.folder / "a.gguf")
    wait_for_status(tiller, "brief", "unloaded", "loaded")
    orphan = bo.begin()
    bo.settled(orphan)
    bo.act(f"{orphan}/model", model="brief")
    (tiller.folder / "brief.gguf").unlink()
    assert publish(ada, "0-first").is_success

    bo.act(f"{orphan}/messages", message="More")
    assert last_writer(bo, orphan) == last_writer(bo, bo.begin()) == "a"
    turns = [{"role": "user", "content": "Imported"}, {"role": "assistant", "content": "Yes"}]
    bo.post("/ui/import", files={"file": ("a.json", json.dumps({"messages": turns}))})
    imported = re.search(r'href="(/ui/chats/\w+)"[^>]*>\s*Imported', bo.get("/").text)[1]
    bo.act(f"{imported}/messages", message="More")
    assert last_writer(bo, imported) == "a"


@pytest.mark.parametrize(
    ("loss", "words"), [("withdrawn", "has been withdrawn"), ("baseless", "is built on base")]
)
def test_a_chat_whose_steered_model_has_gone_says_so_and_goes_on_with_another(
    tiller, ada, loss, words
):
    base = tiller.folder / "base.gguf"
    base.symlink_to(tiller.folder / "a.gguf")
    publish(ada, loss, "base").raise_for_status()
    ada.act("/ui/model", model=loss)
    address = ada.begin()
    assert last_writer(ada, address) == loss
    if loss == "withdrawn":
        ada.act("/ui/models/delete", model=loss)
    base.unlink()
    tiller.stop()
    tiller.start()

    page, sent = ada.get(address).text, ada.act(f"{address}/messages", message="More")
    assert words in page and "model-picker" in page
    assert sent.status_code == 400 and words in sent.text
    ada.act(f"{address}/model", model="a")
    ada.act(f"{address}/messages", message="More")
    assert last_writer(ada, address) == "a"


def test_trying_a_steered_model_says_that_it_brings_its_own_steering(ada):
    publish(ada, "rival").raise_for_status()
    ada.act("/ui/model", model="a")
    address = ada.begin()
    trying = f"{address}/messages/{ada.settled(address)[-1]['id']}/models"

    assert "A steered model adds its own" in ada.get(trying, headers=HTMX).text
    ada.act(trying, model="rival")
    *_, ours, theirs = ada.settled(address)
    assert ours["details"]["label"] == "a"
    assert theirs["details"]["label"] == "rival, with its own steering"
    assert "same steering" not in ada.get(address).text


def test_one_model_has_no_picker(client):
    assert "model-picker" not in client.get("/").text
    assert "started with this one model" in client.get("/ui/models").text
