"""One person's list of chats."""

import json
import secrets
import sqlite3
import time
from dataclasses import asdict, dataclass, replace

from tiller.records.chat import Chat, Memory, Steering
from tiller.store.chat_characters import insert_chat_character
from tiller.store.database import Database, NotFound
from tiller.store.search_index import empty_index
from tiller.store.trash import SoftDeleting, expiry_time


@dataclass(frozen=True)
class ChatSummary:
    """A chat without its messages."""

    id: str
    title: str
    pinned: bool
    updated_at: float
    steering: Steering
    memory: Memory
    model: str
    # The `id` and the `name` of its project. Lists of chats leave it out.
    project: dict[str, str] | None = None


class ChatStore(SoftDeleting):
    """Every method sees only the owner's chats, and raises NotFound for any other."""

    _table, _noun = "chats", "chat"

    def recent(self, limit: int, offset: int = 0) -> list[ChatSummary]:
        """Pinned chats, then the others, the latest first."""
        with self._database.reading() as db:
            rows = db.execute(
                "SELECT * FROM chats WHERE owner = ? AND deleted_at IS NULL"
                " ORDER BY pinned DESC, updated_at DESC LIMIT ? OFFSET ?",
                (self._owner, limit, offset),
            )
            return [_summary_of(row) for row in rows]

    def get(self, chat_id: str) -> ChatSummary:
        with self._database.reading() as db:
            row = owned_chat(db, self._owner, chat_id)
            query = "SELECT id, name FROM projects WHERE id = ?"
            project = db.execute(query, (row["project_id"],)).fetchone()
            return replace(_summary_of(row), project=project and dict(project))

    def rename(self, chat_id: str, title: str) -> None:
        with self._database.erasing() as db:
            owned_chat(db, self._owner, chat_id)
            db.execute("UPDATE chats SET title = ? WHERE id = ?", (title, chat_id))

    def pin(self, chat_id: str, pinned: bool) -> None:
        self._set(chat_id, "pinned", pinned)

    def choose_model(self, chat_id: str, model: str) -> None:
        self._set(chat_id, "model", model)

    def steer(self, chat_id: str, steering: Steering, memory: Memory | None = None) -> None:
        with self._database.writing() as db:
            stored = memory_of(owned_chat(db, self._owner, chat_id))
            db.execute(
                "UPDATE chats SET steering = ?, memory = ? WHERE id = ?",
                (as_json(steering), as_json(stored if memory is None else memory), chat_id),
            )

    def erase(self, chat_id: str) -> None:
        """Erase a soft-deleted chat now."""
        with self._database.erasing() as db:
            found = _erase_chats(
                db, "id = ? AND owner = ? AND deleted_at IS NOT NULL", chat_id, self._owner
            )
        if not found:
            raise NotFound("That chat has been restored or erased already.")

    def _set(self, chat_id: str, column: str, value: object) -> None:
        with self._database.writing() as db:
            owned_chat(db, self._owner, chat_id)
            db.execute(f"UPDATE chats SET {column} = ? WHERE id = ?", (value, chat_id))


def new_chat_id() -> str:
    return secrets.token_hex(8)


def owned_chat(db: sqlite3.Connection, owner: str, chat_id: str) -> sqlite3.Row:
    row: sqlite3.Row | None = db.execute(
        "SELECT * FROM chats WHERE id = ? AND owner = ? AND deleted_at IS NULL", (chat_id, owner)
    ).fetchone()
    if row is None:
        raise NotFound("There is no such chat. It may have been deleted.")
    return row


def insert_chat(db: sqlite3.Connection, owner: str, chat_id: str, chat: Chat) -> None:
    """Insert a chat with its character, but without its messages and attachments."""
    updated_at = chat.updated_at or chat.created_at or time.time()
    db.execute(
        "INSERT INTO chats"
        " (id, owner, origin, title, steering, memory, model, pinned, created_at, updated_at)"
        " VALUES (:id, :owner, :origin, :title, :steering, :memory, :model, :pinned, :made, :used)",
        vars(chat)
        | {"id": chat_id, "owner": owner, "origin": chat.id or chat_id}
        | {"steering": as_json(chat.steering), "memory": as_json(chat.memory)}
        | {"made": chat.created_at or updated_at, "used": updated_at},
    )
    if chat.cast:
        insert_chat_character(db, chat_id, chat.cast)


def erase_deleted(database: Database) -> None:
    """Erase the chats whose deletion can no longer be undone."""
    with database.erasing() as db:
        _erase_chats(db, "deleted_at < ?", expiry_time())


def mark_interrupted(database: Database) -> None:
    """Mark the replies that were streaming when the last process ended as interrupted."""
    with database.writing() as db:
        db.execute("UPDATE messages SET status = 'interrupted' WHERE status = 'running'")


def adopt_unowned(database: Database, owner: str) -> None:
    """Give `owner` the chats, documents and library entries from before API keys had names."""
    with database.writing() as db:
        db.execute("UPDATE chats SET owner = ? WHERE owner = ''", (owner,))
        for table in ("documents", "projects", "lorebooks"):
            db.execute(f"UPDATE {table} SET owner = ? WHERE owner = ''", (owner,))
        db.execute("UPDATE OR IGNORE library SET owner = ? WHERE owner = ''", (owner,))


def as_json(value: Steering | Memory) -> str:
    return json.dumps(asdict(value))


def steering_of(row: sqlite3.Row) -> Steering:
    return Steering(**json.loads(row["steering"]))


def memory_of(row: sqlite3.Row) -> Memory:
    return Memory(**json.loads(row["memory"]))


def _erase_chats(db: sqlite3.Connection, condition: str, *values: object) -> bool:
    """Erase the chats that meet an SQL condition. Returns whether there were any."""
    if not db.execute(f"SELECT 1 FROM chats WHERE {condition}", values).fetchone():
        return False
    empty_index(db)
    db.execute(f"DELETE FROM chats WHERE {condition}", values)
    return True


def _summary_of(row: sqlite3.Row) -> ChatSummary:
    listing = row["id"], row["title"], bool(row["pinned"]), row["updated_at"]
    return ChatSummary(*listing, steering_of(row), memory_of(row), row["model"])
