"""Search by meaning, on a real router that fetches the real embedding model from a stand-in hub."""

import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.routing import routed, wait_for_status
from tests.support.servers import wait_until
from tests.support.tiny_models import write_tiny_model
from tests.web.scripted import ChatClient
from tests.web.test_files import attach
from tests.web.test_projects import add_files, ask, made, new_project
from tiller.conversation.files.embeddings import EMBEDDING_MODEL
from tiller.weights.hub import fetch_checkpoint

pytestmark = pytest.mark.real_model

REPO = EMBEDDING_MODEL.partition(":")[0]
TEXT = "\n\n".join(
    [
        f"Berth {number} is swept and painted on Mondays, and so is its gangway."
        for number in range(30)
    ]
    + ["A physician treats unwell sailors at eleven, and so does a nurse, in cabin ZQ771."]
).encode()
QUESTION = "Sick: doctor?"


@pytest.fixture(scope="module")
def tiller(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("models"), fetch_checkpoint(REPO)
    write_tiny_model(folder / "first.gguf")
    flags = ["--models-dir", folder, "-n", 2, "-c", 1024]
    with routed(
        tmp_path_factory.mktemp("home"), *flags, command="serve", fork_models=True
    ) as server:
        files = (path for path in source.rglob("*") if path.is_file())
        server.hub.repos[REPO] = {str(p.relative_to(source)): p.read_bytes() for p in files}
        server.client.post("/ui/model", data={"model": "first"}).raise_for_status()
        wait_for_status(server, "first", "loaded")
        yield server


@pytest.fixture(scope="module")
def client(tiller):
    with ChatClient(tiller.url) as client:
        yield client


def vectors(tiller):
    with closing(sqlite3.connect(tiller.data_dir / "chats.db")) as db:
        return db.execute("SELECT count(*) FROM vectors").fetchone()[0]


def found_by_meaning(client, chat, question=QUESTION):
    """The passages, once the file has been indexed."""

    def passages():
        [file] = ask(client, chat, question)["consulted"]
        return file.get("by_meaning") and str(file["passages"])

    return wait_until(passages, "the file is indexed", 120)


def test_the_model_is_fetched_only_when_asked_for_and_then_finds_other_words(tiller, client, visit):
    chat = client.begin(QUESTION, files=attach(client, "a.txt", TEXT))
    assert "physician" not in str(client.settled(chat)[-1]["details"]["consulted"])
    page = visit(tiller.url)
    page.field("Attach").set_input_files({"name": "b.txt", "mimeType": "", "buffer": TEXT})
    expect(page.button("Search by meaning too")).to_be_visible(timeout=60_000)
    assert (tiller.hub.downloads, vectors(tiller)) == ([], 0)
    page.message.fill("A draft")
    tiller.hub.failures["tree"] = 403
    page.button("Search by meaning too").click()
    expect(page.page.locator("#tray .warning")).to_contain_text("all-MiniLM", timeout=60_000)
    tiller.hub.failures.clear()
    page.button("Search by meaning too").click()
    expect(page.page.locator("#tray")).to_contain_text("by words and by meaning", timeout=120_000)
    expect(page.message).to_have_value("A draft")

    assert "physician" in found_by_meaning(client, chat)
    assert "physician" in found_by_meaning(client, chat, "ZQ771")
    assert not ask(client, chat, "Где врач?")["consulted"][0].get("by_meaning")
    assert vectors(tiller) > 0
    for step in ("delete", "erase"):
        client.act(f"{chat}/{step}").raise_for_status()
    assert vectors(tiller) == 0

    project = new_project(client)
    add_files(client, project, log=TEXT).raise_for_status()
    assert "physician" in found_by_meaning(client, made(client, f"{project}/chats"))
    assert vectors(tiller) > 0
    client.act(f"{project}/delete").raise_for_status()
    assert vectors(tiller) == 0

    # The model's own ONNX export gives these first values.
    body = {"model": EMBEDDING_MODEL, "input": "This is an example sentence"}
    [row] = client.post("/v1/embeddings", json=body).json()["data"]
    assert row["embedding"][:4] == pytest.approx([0.0677, 0.0635, 0.0487, 0.0793], abs=0.003)
