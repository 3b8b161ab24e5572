"""Finding one person's chats by their titles and their text."""

import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from tiller.chats.database import Database

MAX_HITS = 30
MAX_WORDS = 16
# Noncharacters, which ordinary text does not hold, set off the matches in a snippet.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
# Thai to Myanmar, Khmer, kana and Han put no spaces between words, so the index has none to find.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]")

_BY_WORDS = f"""
SELECT chats.id, title, messages.id, snippet(search, 0, '{_OPEN}', '{_CLOSE}', '…', 12)
FROM search CROSS JOIN messages ON messages.id = search.rowid
CROSS JOIN chats ON chats.id = chat_id
WHERE search MATCH :query AND owner = :owner AND deleted_at IS NULL
ORDER BY search.rowid DESC
"""
_BY_SUBSTRING = f"""
SELECT chats.id, title, messages.id, replace(
    substr(content, max(1, instr(content, :query) - 10), 50), :query,
    '{_OPEN}' || :query || '{_CLOSE}')
FROM messages CROSS JOIN chats ON chats.id = chat_id
WHERE instr(content, :query) AND owner = :owner AND deleted_at IS NULL
ORDER BY messages.id DESC
"""


@dataclass(frozen=True)
class Hit:
    chat_id: str
    title: str
    # The message that matched, or None if only the title did.
    message_id: str | None = None
    # Text around the match, in pieces: every second one is a match.
    snippet: tuple[str, ...] = ()


def search(database: Database, owner: str, query: str) -> list[Hit]:
    """Chats with every word of the query in one message or in the title, one hit each."""
    words = query.replace("\0", " ").split()[:MAX_WORDS]
    if not words:
        return []
    with database.reading() as db:
        in_text = _first_of_each_chat(_in_messages(db, owner, words))
        in_title = (in_text.get(hit.chat_id, hit) for hit in _in_titles(db, owner, words))
        return list(_first_of_each_chat(chain(in_title, in_text.values())).values())


def _first_of_each_chat(hits: Iterator[Hit]) -> dict[str, Hit]:
    found: dict[str, Hit] = {}
    for hit in hits:
        found.setdefault(hit.chat_id, hit)
        if len(found) == MAX_HITS:
            break
    return found


def _in_titles(db: sqlite3.Connection, owner: str, words: list[str]) -> Iterator[Hit]:
    rows = db.execute(
        "SELECT id, title FROM chats WHERE owner = ? AND deleted_at IS NULL"
        " ORDER BY updated_at DESC",
        (owner,),
    )
    folded = [word.casefold() for word in words]
    for chat_id, title in rows.fetchall():
        if all(word in title.casefold() for word in folded):
            yield Hit(chat_id, title)


def _in_messages(db: sqlite3.Connection, owner: str, words: list[str]) -> Iterator[Hit]:
    statement, query = _BY_SUBSTRING, " ".join(words)
    if not _UNSPACED.search(query):
        # Quoted, so that nothing typed is read as an operator. The last word may be unfinished.
        quoted = " ".join('"{}"'.format(word.replace('"', '""')) for word in words)
        statement, query = _BY_WORDS, quoted + "*"
    for chat_id, title, message_id, snippet in db.execute(
        statement, {"query": query, "owner": owner}
    ):
        yield Hit(chat_id, title, str(message_id), tuple(re.split(f"[{_OPEN}{_CLOSE}]", snippet)))
