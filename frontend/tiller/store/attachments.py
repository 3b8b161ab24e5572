"""Attached files. An upload belongs to its uploader until a message attaches it to a chat."""

import json
import secrets
import sqlite3
import time
from collections.abc import Iterable

from tiller.records.chat import Attachment
from tiller.records.parts import File
from tiller.store.database import Database, NotFound
from tiller.store.trash import DAY

MAX_UNSENT_DAYS = 7

_FILE_MISSING = "That file is no longer here. Remove it, and attach it again."
_REACHABLE = """
id = :id AND (
    chat_id IS NULL AND uploader = :owner
    OR chat_id = (SELECT id FROM chats WHERE id = :chat AND owner = :owner AND deleted_at IS NULL)
)
"""
_READABLE = f"""
SELECT id, name, kind, pages, data FROM attachments WHERE {_REACHABLE} UNION ALL
SELECT id, name, kind, pages, data FROM project_files
WHERE id = :id AND project_id IN (SELECT id FROM projects WHERE owner = :owner)
"""


class Attachments:
    """Access to one chat's files, and to its owner's unsent uploads and projects' files."""

    def __init__(self, database: Database, owner: str, chat_id: str) -> None:
        self._database = database
        self._scope = {"owner": owner, "chat": chat_id}

    def upload(self, name: str, kind: str, data: bytes, pages: list[str]) -> File:
        attachment = Attachment(secrets.token_hex(8), name, kind, data, pages)
        with self._database.appending() as db:
            insert_attachment(db, attachment, None, self._scope["owner"])
        return attachment.part

    def discard(self, file_id: str) -> None:
        """Erase an upload, unless it has been sent."""
        with self._database.erasing() as db:
            db.execute(
                "DELETE FROM attachments WHERE id = ? AND chat_id IS NULL AND uploader = ?",
                (file_id, self._scope["owner"]),
            )

    def get(self, file_id: str) -> Attachment:
        return _attachment(self._row(file_id, "*"))

    def part(self, file_id: str) -> File:
        return File(**self._row(file_id, "id, name, kind"))

    def pages(self, file_id: str) -> list[str]:
        """A file's text, page by page. A plain text file is one page."""
        row = self._row(file_id, "pages, iif(kind = 'text', data, NULL) AS text")
        pages = list(json.loads(row["pages"]))
        if pages or row["text"] is None:
            return pages
        return [row["text"].decode("utf-8-sig", "replace")]

    def _row(self, file_id: str, columns: str) -> sqlite3.Row:
        with self._database.reading() as db:
            row: sqlite3.Row | None = db.execute(
                f"SELECT {columns} FROM ({_READABLE})",
                self._scope | {"id": file_id},
            ).fetchone()
        if row is None:
            raise NotFound(_FILE_MISSING)
        return row


def insert_attachment(
    db: sqlite3.Connection, attachment: Attachment, chat_id: str | None, uploader: str | None = None
) -> None:
    db.execute(
        "INSERT OR IGNORE INTO attachments"
        " VALUES (:id, :chat, :uploader, :name, :kind, :now, :pages, :data)",
        vars(attachment)
        | {"chat": chat_id, "uploader": uploader, "now": time.time()}
        | {"pages": json.dumps(attachment.pages)},
    )


def attach_to_chat(db: sqlite3.Connection, owner: str, chat_id: str, files: Iterable[File]) -> None:
    for file in files:
        found = db.execute(
            f"UPDATE attachments SET chat_id = :chat, uploader = NULL WHERE {_REACHABLE}",
            {"id": file.id, "owner": owner, "chat": chat_id},
        ).rowcount
        if not found:
            raise NotFound(_FILE_MISSING)


def read_attachments(db: sqlite3.Connection, chat_id: str) -> list[Attachment]:
    rows = db.execute("SELECT * FROM attachments WHERE chat_id = ? ORDER BY rowid", (chat_id,))
    return [_attachment(row) for row in rows]


def erase_unreferenced(db: sqlite3.Connection, chat_id: str) -> None:
    """Erase the chat's files that no message refers to any more."""
    db.execute(
        "DELETE FROM attachments WHERE chat_id = :chat AND id NOT IN ("
        " SELECT json_extract(part.value, '$.id') FROM messages, json_each(parts) AS part"
        " WHERE chat_id = :chat AND json_extract(part.value, '$.type') = 'file')",
        {"chat": chat_id},
    )


def erase_unsent(database: Database) -> None:
    with database.erasing() as db:
        db.execute(
            "DELETE FROM attachments WHERE chat_id IS NULL AND created_at < ?",
            (time.time() - MAX_UNSENT_DAYS * DAY,),
        )


def _attachment(row: sqlite3.Row) -> Attachment:
    return Attachment(row["id"], row["name"], row["kind"], row["data"], json.loads(row["pages"]))
