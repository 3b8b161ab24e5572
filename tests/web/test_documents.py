"""The Notebook's documents: files in and out, the export, privacy and erasure."""

import io
import json
import time
import zipfile

import docx
import pytest
from markdown_it import MarkdownIt

from tests.support.stored import files_holding
from tests.web.documents import OpenDocument
from tests.web.scripted import HTMX
from tiller.guards import KeyRing
from tiller.store.trash import UNDO_SECONDS

BOOK = "# One\n\nShe was *very* **late**, 3 * 4.\nSo was he.\x0b\n\n* * *\n\n<b>Fin</b> 😀"


def upload(client, path, name, data):
    return client.post(path, files={"file": (name, data)}, headers=HTMX)


def test_downloads(client):
    document = OpenDocument(client, BOOK)

    def download(format):
        response = client.get(f"{document.address}/download.{format}")
        assert response.headers["content-disposition"].endswith(f"One.{format}")
        return response.content

    assert download("txt").decode() == BOOK
    assert "4.<br />\nSo was he." in MarkdownIt().render(download("md").decode())
    paragraphs = docx.Document(io.BytesIO(download("docx"))).paragraphs
    assert [(each.style.name, each.text.strip()) for each in paragraphs] == [
        ("Heading 1", "One"),
        ("Normal", "She was very late, 3 * 4."),
        ("Normal", "So was he."),
        ("Normal", "* * *"),
        ("Normal", "<b>Fin</b> 😀"),
    ]
    styled = [(run.text, run.italic, run.bold) for run in paragraphs[1].runs]
    assert ("very", True, None) in styled and ("late", None, True) in styled


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_opens_as_a_document(client, encoding):
    data = "Café\r\nau lait".encode(encoding)
    address = upload(client, "/ui/notebook/file", "My book.txt", data).headers["HX-Redirect"]
    stored = OpenDocument(client, address=address).stored
    assert (stored["title"], stored["text"]) == ("My book", "Café\nau lait")


def test_a_file_without_text_is_refused(client):
    response = upload(client, "/ui/notebook/file", "blank.txt", b"  ")
    assert response.status_code == 400 and "“blank.txt” is empty" in response.text
    assert "/ui/notebook/" not in client.get("/ui/chat-list").text


def test_the_export_brings_documents_back_and_overwrites_none(server, client, tmp_path):
    document = OpenDocument(client, "First draft", top_k="7")
    OpenDocument(client, "Another")
    backup = client.get("/ui/export.json").content
    archive = zipfile.ZipFile(io.BytesIO(client.get("/ui/export.zip").content))
    parts = [json.loads(archive.read(name)) for name in archive.namelist()]
    assert [each for part in parts for each in part.get("documents", [])] == json.loads(backup)[
        "documents"
    ]
    document.replace(0, 5, "Second")
    assert "Imported 1 document." in upload(client, "/ui/import", "a.json", backup).text
    assert "all of these already" in upload(client, "/ui/import", "a.json", backup).text
    listed = client.get("/ui/notebook").text
    assert "First draft (imported)" in listed and document.text == "Second draft"

    server.restart(data_dir=tmp_path / "empty")
    upload(client, "/ui/import", "a.json", backup)
    assert client.get("/ui/export.json").content == backup


def test_a_document_is_its_owner_s_alone(start_chat):
    server = start_chat(keys=KeyRing([("ada", "key-1"), ("bo", "key-2")]))
    ada, bo = server.new_client(), server.new_client()
    ada.post("/ui/sign-in", data={"key": "key-1"})
    bo.post("/ui/sign-in", data={"key": "key-2"})
    document = OpenDocument(ada, "Treasure")
    passage = document.write()["passage"]
    token = f"passages/{passage['id']}/tries/{passage['tries'][0]['id']}/tokens/0"
    fields = document.place() | {"title": "Taken"}
    for path in ("", "/rename", "/download.txt", "/passages", f"/{token}"):
        assert ada.get(document.address + path).status_code == 200
        assert bo.get(document.address + path).status_code == 404
    for action in ("steering", "rename", "write", "stop", "prompts", "delete", "restore", "erase"):
        assert bo.act(f"{document.address}/{action}", **fields).status_code == 404
    assert OpenDocument(bo, address=document.address).post(opening=True).status_code == 404
    own = OpenDocument(bo, "Mine")
    assert bo.get(f"{own.address}/{token}").status_code == 404
    assert own.ask("write", passage=passage["id"]).status_code == 404
    seen = [bo.get("/ui/notebook"), bo.get("/ui/export.json"), bo.act("/ui/search", query="treas")]
    assert not any("Treas" in each.text for each in seen)


@pytest.mark.parametrize("by_hand", [True, False])
def test_erasing_leaves_none_of_its_text(server, client, backend, monkeypatch, by_hand):
    words = ("typedsecret", "writtensecret", "steeringsecret", "instructedsecret")
    document = OpenDocument(client, "Title\n" + "typedsecret " * 3000, system_prompt=words[2])
    backend.reply = "writtensecret"
    document.write(6, 17, instruction=words[3])
    assert all(files_holding(server.data_dir, word) for word in words)
    client.act(f"{document.address}/delete")
    assert client.get(document.address).status_code == 404
    client.act(f"{document.address}/restore")
    assert "writtensecret" in document.text
    client.act(f"{document.address}/delete")
    assert f"{document.address}/erase" in client.get("/ui/deleted").text
    if by_hand:
        client.act(f"{document.address}/erase")
    else:
        later = time.time() + UNDO_SECONDS + 1
        monkeypatch.setattr("tiller.store.documents.time.time", lambda: later)
        server.restart()
    assert not any(files_holding(server.data_dir, word) for word in words)


@pytest.mark.parametrize(
    "body",
    [
        {"length": -1},
        {"edits": [{"id": "", "changes": []}]},
        {"edits": [{"id": "1", "changes": [[0]]}]},
    ],
)
def test_malformed_edits_are_refused(client, body):
    response = OpenDocument(client).post(**body)
    assert response.status_code == 400 and "cannot be read" in response.text
