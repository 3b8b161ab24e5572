"""Whole chats into and out of the database, for import and export."""

import hashlib
import json
import sqlite3
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Literal

from tiller.chats.database import Database
from tiller.chats.records import Chat, Message, Steering
from tiller.chats.store import insert_chat, new_chat_id, owned_chat, title_from
from tiller.chats.tree import insert_message, read_node, read_trace

Outcome = Literal["added", "extended", "unchanged"]


def store_chats(database: Database, owner: str, chats: Iterable[Chat]) -> Counter[Outcome]:
    """Import all of the chats or none. One that is there already gains only its new messages."""
    with database.writing() as db:
        return Counter(_store(db, owner, chat) for chat in chats)


def load_chat(database: Database, owner: str, chat_id: str) -> Chat:
    with database.reading() as db:
        return _load(db, owned_chat(db, owner, chat_id))


def load_chats(database: Database, owner: str) -> Iterator[Chat]:
    """All of a person's chats, oldest first."""
    with database.reading() as db:
        rows = db.execute(
            "SELECT * FROM chats WHERE owner = ? AND deleted_at IS NULL ORDER BY created_at, rowid",
            (owner,),
        ).fetchall()
    for row in rows:
        # A turn at the database for each chat, so that pages are served in between.
        with database.reading() as db:
            chat = _load(db, row)
        yield chat


def _load(db: sqlite3.Connection, row: sqlite3.Row) -> Chat:
    rows = db.execute("SELECT * FROM messages WHERE chat_id = ? ORDER BY id", (row["id"],))
    messages = [
        Message(
            node.id,
            node.parent_id,
            node.role,
            node.content,
            node.created_at,
            node.status,
            node.details,
            read_trace(db, node.id),
        )
        for node in map(read_node, rows.fetchall())
    ]
    return Chat(
        id=row["origin"],
        title=row["title"],
        messages=messages,
        current_id=None if row["current_id"] is None else str(row["current_id"]),
        steering=Steering(**json.loads(row["steering"])),
        pinned=bool(row["pinned"]),
        created_at=row["created_at"],
        updated_at=row["updated_at"],
    )


def _store(db: sqlite3.Connection, owner: str, chat: Chat) -> Outcome:
    origin = chat.id or _fingerprint(chat)
    known = db.execute(
        "SELECT id, deleted_at FROM chats WHERE owner = ? AND origin = ?", (owner, origin)
    ).fetchone()
    chat_id = known["id"] if known else _insert(db, owner, origin, chat)
    stored_ids, added = _merge(db, chat_id, chat.messages)
    if added:
        db.execute(
            "UPDATE chats SET current_id = ?, updated_at = max(updated_at, ?) WHERE id = ?",
            (stored_ids[chat.thread()[-1].id], chat.updated_at, chat_id),
        )
    if known and known["deleted_at"] is None:
        return "extended" if added else "unchanged"
    db.execute("UPDATE chats SET deleted_at = NULL WHERE id = ?", (chat_id,))
    return "added"


def _insert(db: sqlite3.Connection, owner: str, origin: str, chat: Chat) -> str:
    chat_id = new_chat_id()
    opening = next((message.content for message in chat.messages if message.role == "user"), "")
    insert_chat(db, owner, chat_id, chat.title.strip() or title_from(opening), chat.steering)
    updated_at = chat.updated_at or chat.created_at or time.time()
    db.execute(
        "UPDATE chats SET origin = ?, pinned = ?, created_at = ?, updated_at = ? WHERE id = ?",
        (origin, chat.pinned, chat.created_at or updated_at, updated_at, chat_id),
    )
    return chat_id


def _merge(
    db: sqlite3.Connection, chat_id: str, messages: list[Message]
) -> tuple[dict[str, str], int]:
    """Add the messages that the chat lacks. Returns each one's stored id, and how many are new."""
    # Queues, because two versions of a reply may well read the same.
    unmatched: dict[tuple[str | None, str, str], deque[str]] = defaultdict(deque)
    rows = db.execute("SELECT * FROM messages WHERE chat_id = ? ORDER BY id", (chat_id,))
    for node in map(read_node, rows):
        unmatched[node.parent_id, node.role, node.content].append(node.id)
    stored_ids: dict[str, str] = {}
    added = 0
    for message in messages:
        parent_id = None if message.parent_id is None else stored_ids[message.parent_id]
        if twins := unmatched.get((parent_id, message.role, message.content)):
            stored_ids[message.id] = twins.popleft()
            continue
        stored_ids[message.id] = insert_message(db, chat_id, parent_id, message)
        added += 1
    return stored_ids, added


def _fingerprint(chat: Chat) -> str:
    said = [(message.role, message.content) for message in chat.messages]
    digest = hashlib.sha256(json.dumps([chat.steering.system_prompt, said]).encode())
    return f"content:{digest.hexdigest()[:32]}"
