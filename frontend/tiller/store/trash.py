"""Soft deletion: a deleted chat or document can be restored for a while."""

import math
import time
from dataclasses import dataclass
from typing import ClassVar

from tiller.store.database import Database, NotFound

MAX_DELETED_DAYS = 30
DAY = 24 * 3600
UNDO_SECONDS = MAX_DELETED_DAYS * DAY


@dataclass(frozen=True)
class DeletedItem:
    id: str
    title: str
    days_left: int


def expiry_time() -> float:
    """What was deleted before this time can no longer be restored."""
    return time.time() - UNDO_SECONDS


class SoftDeleting:
    """The base of a store of one owner's rows in a table that has a `deleted_at` column."""

    _table: ClassVar[str]
    _noun: ClassVar[str]
    _title_sql: ClassVar[str] = "title"

    def __init__(self, database: Database, owner: str) -> None:
        self._database = database
        self._owner = owner

    def delete(self, id: str) -> None:
        self._set_deleted(id, "coalesce(deleted_at, :now)")

    def restore(self, id: str) -> None:
        self._set_deleted(id, "NULL")

    def deleted(self, limit: int = -1, offset: int = 0) -> list[DeletedItem]:
        """What can be restored, the last deleted first."""
        with self._database.reading() as db:
            rows = db.execute(
                f"SELECT id, {self._title_sql}, deleted_at - ? AS rest FROM {self._table}"
                " WHERE owner = ? AND rest > 0 ORDER BY deleted_at DESC LIMIT ? OFFSET ?",
                (expiry_time(), self._owner, limit, offset),
            )
            return [DeletedItem(id, title, math.ceil(rest / DAY)) for id, title, rest in rows]

    def _set_deleted(self, id: str, value: str) -> None:
        with self._database.writing() as db:
            found = db.execute(
                f"UPDATE {self._table} SET deleted_at = {value} WHERE id = :id AND owner = :owner",
                {"now": time.time(), "id": id, "owner": self._owner},
            ).rowcount
        if not found:
            raise NotFound(f"There is no such {self._noun}. It may have been erased.")
