"""One person's documents in the Notebook."""

import secrets
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

from tiller.records.chat import Steering
from tiller.records.documents import Change, Document, Edit, SingleNotebook, plain_lines
from tiller.store.chats import as_json, steering_of
from tiller.store.database import Database, NotFound
from tiller.store.document_edits import CatchUp, apply_edit, catch_up, check_length
from tiller.store.document_text import ChunkedText
from tiller.store.trash import SoftDeleting, expiry_time

SHOWN_TITLE = "iif(title = '', first_line, title) AS shown_title"


@dataclass(frozen=True)
class DocumentSummary:
    """A document without its text."""

    id: str
    title: str
    updated_at: float
    steering: Steering

    @property
    def changed_on(self) -> date:
        return date.fromtimestamp(self.updated_at)


@dataclass(frozen=True)
class Excerpt:
    """A range of a document, with the text around it."""

    start: int
    before: str
    within: str
    after: str
    # Where the model's window began when it last wrote.
    window_start: int


class StaleRevision(Exception):
    """A position was given for a text that has changed since."""


class DocumentStore(SoftDeleting):
    """Every method sees only the owner's documents, and raises NotFound for any other."""

    _table, _noun, _title_sql = "documents", "document", SHOWN_TITLE

    def recent(self, limit: int = -1, offset: int = 0) -> list[DocumentSummary]:
        with self._database.reading() as db:
            rows = db.execute(
                f"SELECT *, {SHOWN_TITLE} FROM documents WHERE owner = ? AND deleted_at IS NULL"
                " ORDER BY updated_at DESC LIMIT ? OFFSET ?",
                (self._owner, limit, offset),
            )
            return [_summary_of(row) for row in rows]

    def get(self, document_id: str) -> DocumentSummary:
        with self._database.reading() as db:
            return _summary_of(self._row(db, document_id))

    def load(self, document_id: str) -> Document:
        with self._database.reading() as db:
            return read_document(db, self._row(db, document_id))

    def load_all(self) -> list[Document]:
        """Oldest first, each in a transaction of its own, so that pages are served in between."""
        query = "SELECT id FROM documents WHERE owner = ? AND deleted_at IS NULL ORDER BY rowid"
        with self._database.reading() as db:
            ids = db.execute(query, (self._owner,)).fetchall()
        documents = []
        for (document_id,) in ids:
            with self._database.reading() as db, suppress(NotFound):
                documents.append(read_document(db, self._row(db, document_id)))
        return documents

    def create(self, document: Document) -> str:
        with self._database.appending() as db:
            return insert_document(db, self._owner, document)

    def open(
        self, document_id: str, base: str, length: int, edits: Sequence[Edit]
    ) -> tuple[CatchUp, str]:
        """The whole text, and what a page has missed since it left off with these edits."""
        with self._database.reading() as db:
            row = self._row(db, document_id)
            state = catch_up(db, row, base, length, edits)
            # The text of a replaced document is not sent twice.
            state = replace(state, missed=[]) if state.replaced else state
            return state, ChunkedText(db, row).whole()

    def save(self, document_id: str, base: str, length: int, edits: Sequence[Edit]) -> CatchUp:
        """Store the edits that follow the revision `base`, unless others have come between."""
        with self._database.writing() if edits else self._database.reading() as db:
            state = catch_up(db, self._row(db, document_id), base, length, edits)
            if state.missed or state.saved == len(edits):
                return state
            check_length(length, edits)
            for edit in edits[state.saved :]:
                apply_edit(db, self._row(db, document_id), edit)
            return CatchUp(len(edits), [], edits[-1].id)

    def excerpt(self, document_id: str, revision: str, start: int, end: int, reach: int) -> Excerpt:
        """The range from `start` to `end`, and up to `reach` on each side of it."""
        with self._database.reading() as db:
            row = document_at(db, self._owner, document_id, revision)
            text = ChunkedText(db, row)
            if not 0 <= start <= end <= text.length:
                raise NotFound("The document has no such passage.")
            pieces = text.read(start - reach, start), text.read(start, end)
            return Excerpt(start, *pieces, text.read(end, end + reach), row["window_start"])

    def rename(self, document_id: str, title: str) -> None:
        with self._database.erasing() as db:
            self._row(db, document_id)
            db.execute("UPDATE documents SET title = ? WHERE id = ?", (title, document_id))

    def steer(self, document_id: str, steering: Steering) -> None:
        with self._database.writing() as db:
            self._row(db, document_id)
            query = "UPDATE documents SET steering = ? WHERE id = ?"
            db.execute(query, (as_json(steering), document_id))

    def erase(self, document_id: str) -> None:
        """Erase a soft-deleted document now."""
        with self._database.erasing() as db:
            found = db.execute(
                "DELETE FROM documents WHERE id = ? AND owner = ? AND deleted_at IS NOT NULL",
                (document_id, self._owner),
            ).rowcount
        if not found:
            raise NotFound("That document has been restored or erased already.")

    def _row(self, db: sqlite3.Connection, document_id: str) -> sqlite3.Row:
        return owned_document(db, self._owner, document_id)


def owned_document(db: sqlite3.Connection, owner: str, document_id: str) -> sqlite3.Row:
    row: sqlite3.Row | None = db.execute(
        f"SELECT *, {SHOWN_TITLE} FROM documents WHERE id = ? AND owner = ? AND deleted_at IS NULL",
        (document_id, owner),
    ).fetchone()
    if row is None:
        raise NotFound("There is no such document. It may have been deleted.")
    return row


def document_at(db: sqlite3.Connection, owner: str, document_id: str, revision: str) -> sqlite3.Row:
    row = owned_document(db, owner, document_id)
    if row["revision"] != revision:
        raise StaleRevision("The text has just changed in another tab. Try again.")
    return row


def read_document(db: sqlite3.Connection, row: sqlite3.Row) -> Document:
    text = ChunkedText(db, row).whole()
    times = row["created_at"], row["updated_at"]
    return Document(row["origin"], row["title"], text, steering_of(row), *times)


def insert_document(db: sqlite3.Connection, owner: str, document: Document) -> str:
    document_id = secrets.token_hex(8)
    updated_at = document.updated_at or document.created_at or time.time()
    db.execute(
        "INSERT INTO documents (id, owner, origin, title, steering, created_at, updated_at)"
        " VALUES (?, ?, ?, ?, ?, ?, 0)",
        (
            document_id,
            owner,
            document.id or document_id,
            document.title,
            as_json(document.steering),
            document.created_at or updated_at,
        ),
    )
    first = Edit(secrets.token_hex(8), [Change(0, 0, plain_lines(document.text))])
    check_length(0, [first])
    apply_edit(db, owned_document(db, owner, document_id), first)
    db.execute("UPDATE documents SET updated_at = ? WHERE id = ?", (updated_at, document_id))
    return document_id


def erase_deleted_documents(database: Database) -> None:
    """Erase the documents whose deletion can no longer be undone."""
    with database.erasing() as db:
        db.execute("DELETE FROM documents WHERE deleted_at < ?", (expiry_time(),))


def convert_single_notebooks(database: Database) -> None:
    """Migrate each person's Notebook from a release without documents. SQL cannot chunk a text."""
    with database.erasing() as db:
        rows = db.execute("DELETE FROM library WHERE kind = 'notebook' RETURNING owner, body")
        for owner, body in rows.fetchall():
            for document in SingleNotebook.model_validate_json(body).as_documents():
                insert_document(db, owner, document)


def _summary_of(row: sqlite3.Row) -> DocumentSummary:
    return DocumentSummary(row["id"], row["shown_title"], row["updated_at"], steering_of(row))
