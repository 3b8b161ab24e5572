"""The messages of one chat: a tree with one active branch, the thread, which the page shows."""

import json
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import from_json

from tiller.protocol.parts import Text
from tiller.records.chat import Chat, ChatCharacter, Memory, Message, Role, Steering
from tiller.records.parts import PARTS, StoredPart
from tiller.store.attachments import Attachments, attach_to_chat
from tiller.store.chat_characters import read_chat_character
from tiller.store.chats import insert_chat, memory_of, owned_chat
from tiller.store.database import Database, NotFound
from tiller.store.nodes import ANCESTORS, DESCENDANTS, StoredMessage, read_children, read_node
from tiller.store.removal import erase_alone, erase_subtree, forget_summaries
from tiller.store.titles import UNTITLED, title_of

Trace = list[dict[str, Any]]

_UPDATE_MESSAGE = (
    "UPDATE messages SET content = :content, parts = :parts, status = :status,"
    " details = :details WHERE id = :id AND chat_id = :chat"
)
_LAST_SUMMARY = (
    f"SELECT * FROM ({ANCESTORS}) WHERE depth < ? AND summary != '' ORDER BY depth DESC LIMIT 1"
)
_NEWEST_LEAF = (
    f"{DESCENDANTS} SELECT max(id) FROM below"
    " WHERE NOT EXISTS (SELECT 1 FROM messages WHERE chat_id = ? AND parent_id = below.id)"
)
_LAST_VIEWED = (
    f"{DESCENDANTS} SELECT id FROM below JOIN messages USING (id)"
    " ORDER BY viewed_at DESC, id DESC LIMIT 1"
)


@dataclass
class ThreadPosition:
    """A message of the active branch, with its versions (its siblings in the tree)."""

    message: StoredMessage
    # The ids of the message and its siblings, oldest first.
    versions: list[str]
    # The versions that stand side by side while a comparison is open.
    rivals: list[StoredMessage]


def new_message(role: Role, content: str, **fields: Any) -> Message:
    """A new message. `MessageTree.add` gives it an id and a parent."""
    return Message("", None, role, content, time.time(), **fields)


def text_message(
    role: Role, text: str, before: Sequence[StoredPart] = (), pinned: bool = False
) -> Message:
    """A new message of text, after any `before` parts such as files."""
    return new_message(
        role, text, parts=[*before, Text(text=text)] if before else [], pinned=pinned
    )


class MessageTree:
    """One chat's messages. Methods raise NotFound unless the chat is the owner's."""

    def __init__(self, database: Database, owner: str, chat_id: str) -> None:
        self._database = database
        self._owner = owner
        self.chat_id = chat_id
        self.attachments = Attachments(database, owner, chat_id)

    def cast(self) -> ChatCharacter | None:
        """The chat's character, if it has one."""
        with self._reading() as (db, _):
            return read_chat_character(db, self.chat_id)

    def get(self, message_id: str) -> StoredMessage:
        with self._reading() as (db, _):
            return self._find(db, message_id)

    def path(self, message_id: str | None) -> list[StoredMessage]:
        """The messages from the first one down to this one, as the model is to see them.

        A hidden message keeps its position, with no content.
        """
        if message_id is None:
            return []
        with self._reading() as (db, _):
            leaf = self._find(db, message_id)
            nodes = [read_node(row) for row in db.execute(ANCESTORS, (leaf.id, 0))]
        return [replace(n, content="", parts=[], pinned=False) if n.hidden else n for n in nodes]

    def current(self) -> StoredMessage | None:
        with self._reading() as (db, current_id):
            return None if current_id is None else self._find(db, current_id)

    def turns(self, at_least: int, start: int | None = None) -> list[ThreadPosition]:
        """The end of the active branch: from depth `start`, and at least `at_least` messages."""
        with self._reading() as (db, current_id):
            if current_id is None:
                return []
            latest = self._find(db, current_id).depth + 1 - at_least
            first = latest if start is None else min(start, latest)
            rows = db.execute(ANCESTORS, (current_id, first)).fetchall()
            return [self._position(db, read_node(row)) for row in rows]

    def last_summarised(self, cut: int) -> StoredMessage | None:
        """The thread's last message with a summary above depth `cut`, if summaries are on."""
        with self._reading() as (db, current_id):
            if not memory_of(owned_chat(db, self._owner, self.chat_id)).summarise:
                return None
            row = db.execute(_LAST_SUMMARY, (current_id, 0, cut)).fetchone()
            return read_node(row) if row else None

    def trace(self, message_id: str) -> Trace:
        with self._reading() as (db, _):
            return read_trace(db, self._find(db, message_id).id)

    def add(
        self,
        parent_id: str | None,
        versions: Sequence[Message],
        *,
        after: Message | None = None,
        begin_with: Steering | None = None,
        memory: Memory | None = None,
        model: str = "",
    ) -> list[StoredMessage]:
        """Add versions of one message, and make the last current. Several open a comparison.

        `after` is first put between them and the parent. `begin_with` creates the chat, with
        that `memory` and `model`.
        """
        with self._database.appending() as db:
            if begin_with is not None:
                title = title_of(after or versions[0])
                new = Chat(title=title, steering=begin_with, memory=memory or Memory(), model=model)
                insert_chat(db, self._owner, self.chat_id, new)
            chat = owned_chat(db, self._owner, self.chat_id)
            if after is not None:
                if chat["title"] == UNTITLED:
                    title = title_of(after)
                    db.execute("UPDATE chats SET title = ? WHERE id = ?", (title, self.chat_id))
                attach_to_chat(db, self._owner, self.chat_id, after.files)
                parent_id = insert_message(db, self.chat_id, parent_id, after)
            ids = [insert_message(db, self.chat_id, parent_id, version) for version in versions]
            self._show(db, ids[-1], compared=ids if len(ids) > 1 else ())
            db.execute("UPDATE chats SET updated_at = ? WHERE id = ?", (time.time(), self.chat_id))
            return [self._find(db, message_id) for message_id in ids]

    def add_unless_duplicate(self, parent_id: str | None, version: Message) -> None:
        """Add a version, unless it repeats the newest one, as when Save is pressed twice."""
        with self._reading() as (db, _):
            newest = next(reversed(read_children(db, self.chat_id, parent_id)), None)
        if newest and (newest.role, newest.all_parts) == (version.role, version.all_parts):
            self.select(newest.id)
        else:
            self.add(parent_id, [version])

    def select(self, message_id: str) -> None:
        """Switch to the most recently shown branch through a message."""
        with self._database.appending() as db:
            current_id = owned_chat(db, self._owner, self.chat_id)["current_id"]
            message = self._find(db, message_id)
            shown = db.execute(ANCESTORS, (current_id, message.depth)).fetchone()
            if str(shown["id"]) != message.id:
                current_id = self._last_viewed_leaf(db, message.id)
            self._show(db, current_id)

    def pin(self, message_id: str, pinned: bool) -> None:
        self._set(message_id, "pinned", pinned)

    def unhide(self, message_id: str) -> None:
        self._set(message_id, "hidden", False)

    def save_summary(self, covered: Sequence[Message], summary: str) -> bool:
        """Store the summary of a thread from its start, and return whether it was stored.

        Nothing is stored if a covered message was deleted, or its summary edited, meanwhile.
        """
        with self._database.appending() as db:
            owned_chat(db, self._owner, self.chat_id)
            stored = db.execute(ANCESTORS, (covered[-1].id, 0))
            if [(str(row["id"]), row["summary"]) for row in stored] != [
                (each.id, each.summary) for each in covered
            ]:
                return False
            db.execute("UPDATE messages SET summary = ? WHERE id = ?", (summary, covered[-1].id))
            return True

    def edit_summary(self, message_id: str, summary: str) -> None:
        """Replace a message's summary, and erase the later summaries, which were made from it."""
        with self._database.erasing() as db:
            owned_chat(db, self._owner, self.chat_id)
            message = self._find(db, message_id)
            if summary != message.summary:
                forget_summaries(db, self.chat_id, message)
                db.execute("UPDATE messages SET summary = ? WHERE id = ?", (summary, message.id))

    def followers(self, message_id: str) -> int:
        """The number of a message's descendants, in all branches."""
        with self._reading() as (db, _):
            message = self._find(db, message_id)
            query = f"{DESCENDANTS} SELECT count(*) - 1 FROM below"
            return int(db.execute(query, (message.id, self.chat_id)).fetchone()[0])

    def remove(self, message_id: str, *, with_followers: bool = False) -> None:
        """Erase a message, and what was made from it: summaries, passages and the title."""
        with self._database.erasing() as db:
            current_id = owned_chat(db, self._owner, self.chat_id)["current_id"]
            gone = self._find(db, message_id)
            others = [each for each in self._position(db, gone).versions if each != gone.id]
            (erase_subtree if with_followers else erase_alone)(db, self.chat_id, gone)
            if not db.execute("SELECT 1 FROM messages WHERE id = ?", (current_id,)).fetchone():
                nearest = others[-1] if others else gone.parent_id
                current_id = nearest and self._last_viewed_leaf(db, nearest)
            self._show(db, current_id)

    def save_reply(self, reply: Message, position: int = 0) -> None:
        """Save a streaming reply, whose `trace` has the entries from `position` on.

        This works on a soft-deleted chat too, since the deletion may be undone.
        """
        with self._database.appending() as db:
            if db.execute(_UPDATE_MESSAGE, _columns(reply) | {"chat": self.chat_id}).rowcount:
                _insert_trace(db, reply.id, position, reply.trace)

    def save_results(self, message: Message) -> None:
        """Save the results of calls that are being run, and attach their files to the chat."""
        with self._database.appending() as db:
            attach_to_chat(db, self._owner, self.chat_id, message.files)
            db.execute(_UPDATE_MESSAGE, _columns(message) | {"chat": self.chat_id})

    @contextmanager
    def _reading(self) -> Iterator[tuple[sqlite3.Connection, int | None]]:
        with self._database.reading() as db:
            yield db, owned_chat(db, self._owner, self.chat_id)["current_id"]

    def _set(self, message_id: str, column: str, value: object) -> None:
        with self._database.appending() as db:
            owned_chat(db, self._owner, self.chat_id)
            message = self._find(db, message_id)
            db.execute(f"UPDATE messages SET {column} = ? WHERE id = ?", (value, message.id))

    def _last_viewed_leaf(self, db: sqlite3.Connection, message_id: str) -> str:
        """The leaf of the most recently shown branch through a message."""
        [viewed] = db.execute(_LAST_VIEWED, (message_id, self.chat_id)).fetchone()
        return str(db.execute(_NEWEST_LEAF, (viewed, self.chat_id, self.chat_id)).fetchone()[0])

    def _find(self, db: sqlite3.Connection, message_id: str | int) -> StoredMessage:
        row = db.execute(
            "SELECT * FROM messages WHERE id = ? AND chat_id = ?", (message_id, self.chat_id)
        ).fetchone()
        if row is None:
            raise NotFound("There is no such message in this chat.")
        return read_node(row)

    def _position(self, db: sqlite3.Connection, message: StoredMessage) -> ThreadPosition:
        query = "SELECT id FROM messages WHERE chat_id = ? AND parent_id IS ? ORDER BY id"
        ids = [str(row["id"]) for row in db.execute(query, (self.chat_id, message.parent_id))]
        siblings = read_children(db, self.chat_id, message.parent_id) if message.compared else []
        return ThreadPosition(message, ids, [each for each in siblings if each.compared])

    def _show(
        self, db: sqlite3.Connection, leaf_id: str | None, compared: Sequence[str] = ()
    ) -> None:
        db.execute(
            "UPDATE messages SET viewed_at = ?"
            " WHERE id = (SELECT current_id FROM chats WHERE id = ?)",
            (time.time(), self.chat_id),
        )
        db.execute("UPDATE chats SET current_id = ? WHERE id = ?", (leaf_id, self.chat_id))
        db.execute(
            "UPDATE messages SET compared = 0 WHERE chat_id = ? AND compared", [self.chat_id]
        )
        db.executemany("UPDATE messages SET compared = 1 WHERE id = ?", zip(compared))


def insert_message(
    db: sqlite3.Connection, chat_id: str, parent_id: str | None, message: Message
) -> str:
    cursor = db.execute(
        "INSERT INTO messages"
        " (chat_id, parent_id, depth, role, status, created_at, content, parts, details,"
        " pinned, summary, hidden) VALUES"
        " (:chat, :parent, coalesce((SELECT depth + 1 FROM messages WHERE id = :parent), 0),"
        " :role, :status, :created_at, :content, :parts, :details, :pinned, :summary, :hidden)",
        _columns(message) | {"chat": chat_id, "parent": parent_id},
    )
    message_id = str(cursor.lastrowid)
    _insert_trace(db, message_id, 0, message.trace)
    return message_id


def read_trace(db: sqlite3.Connection, message_id: str) -> Trace:
    rows = db.execute(
        "SELECT entries FROM traces WHERE message_id = ? ORDER BY position", (message_id,)
    )
    # Traces are large, and pydantic's parser is faster than `json`.
    return [entry for row in rows for entry in from_json(zlib.decompress(row["entries"]))]


def _columns(message: Message) -> dict[str, Any]:
    parts = PARTS.dump_python(message.parts)
    return vars(message) | {"details": json.dumps(message.details), "parts": json.dumps(parts)}


def _insert_trace(db: sqlite3.Connection, message_id: str, position: int, entries: Trace) -> None:
    if entries:
        packed = zlib.compress(json.dumps(entries, separators=(",", ":")).encode())
        db.execute("INSERT OR REPLACE INTO traces VALUES (?, ?, ?)", (message_id, position, packed))
