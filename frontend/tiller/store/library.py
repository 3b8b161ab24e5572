"""The `library` table: each person's presets, templates, characters and persona."""

import operator
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tiller.records.chat import Steering
from tiller.records.library import (
    MAX_NAME_LENGTH,
    OWN_TEMPLATE,
    Character,
    ChosenModel,
    LibraryEntry,
    Persona,
    Preset,
    Template,
    ToolPermission,
)
from tiller.store.database import Database, NotFound

E = TypeVar("E", bound=LibraryEntry)

_ONE_ENTRY = "owner = ? AND kind = ? AND name = ?"


@dataclass(frozen=True)
class TemplateUses:
    """The chats and presets that use a template."""

    chat_ids: list[str]
    presets: list[Preset]


class Library:
    """One user's library entries. Within a kind, the name is the key."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database = database
        self._owner = owner

    def all(self, kind: type[E]) -> list[E]:
        with self._database.reading() as db:
            return EntryTable(db, self._owner, kind).entries

    def get(self, kind: type[E], name: str) -> E:
        with self._database.reading() as db:
            query = f"SELECT body FROM library WHERE {_ONE_ENTRY}"
            row = db.execute(query, (self._owner, kind.kind, name)).fetchone()
        if row is None:
            raise NotFound(f"You have no {kind.kind} named “{name}”. It may have been deleted.")
        return kind.model_validate_json(row["body"])

    def persona(self) -> Persona:
        return next(iter(self.all(Persona)), Persona())

    def chosen_model(self) -> str:
        return next(iter(self.all(ChosenModel)), ChosenModel()).model

    def save(self, entry: LibraryEntry) -> None:
        with self._database.writing() as db:
            put_entry(db, self._owner, entry)

    def delete(self, kind: type[Preset | Character | ToolPermission], name: str) -> None:
        with self._database.erasing() as db:
            delete_entry(db, self._owner, kind, name)

    def uses(self, template_name: str) -> TemplateUses:
        with self._database.reading() as db:
            return self._uses(db, template_name)

    def replace_template(self, name: str, successor: Template | None) -> TemplateUses:
        """Replace or delete a template. Its chats and presets get `successor` or the default."""
        new = OWN_TEMPLATE + successor.name if successor else Steering().template
        with self._database.erasing() as db:
            uses = self._uses(db, name)
            delete_entry(db, self._owner, Template, name)
            if successor:
                put_entry(db, self._owner, successor)
            db.executemany(
                "UPDATE chats SET steering = json_set(steering, '$.template', ?) WHERE id = ?",
                [(new, chat_id) for chat_id in uses.chat_ids],
            )
            for table in ("projects", "documents"):
                db.execute(
                    f"UPDATE {table} SET steering = json_set(steering, '$.template', ?)"
                    " WHERE owner = ? AND json_extract(steering, '$.template') = ?",
                    (new, self._owner, OWN_TEMPLATE + name),
                )
            for preset in uses.presets:
                preset.steering.template = new
                put_entry(db, self._owner, preset)
        return uses

    def templates_of(self, steerings: Iterable[Steering]) -> list[Template]:
        used = {steering.template for steering in steerings}
        return [each for each in self.all(Template) if OWN_TEMPLATE + each.name in used]

    def _uses(self, db: sqlite3.Connection, template_name: str) -> TemplateUses:
        template = OWN_TEMPLATE + template_name
        # Deleted chats too, since they may be restored.
        rows = db.execute(
            "SELECT id FROM chats WHERE owner = ? AND json_extract(steering, '$.template') = ?",
            (self._owner, template),
        )
        presets = EntryTable(db, self._owner, Preset).entries
        return TemplateUses(
            [row["id"] for row in rows],
            [each for each in presets if each.steering.template == template],
        )


class EntryTable(Generic[E]):
    """A person's entries of one kind, within a transaction."""

    def __init__(self, db: sqlite3.Connection, owner: str, kind: type[E]) -> None:
        self._db = db
        self._owner = owner
        rows = db.execute(
            "SELECT body FROM library WHERE owner = ? AND kind = ? ORDER BY name COLLATE NOCASE",
            (owner, kind.kind),
        )
        entries = (kind.model_validate_json(row["body"]) for row in rows)
        self.by_name = {entry.name: entry for entry in entries}

    @property
    def entries(self) -> list[E]:
        return list(self.by_name.values())

    def add(self, entry: E, same: Callable[[E, E], bool] = operator.eq) -> tuple[str, bool]:
        """Store an entry unless it is there, numbering its name if another entry has that.

        Returns the name under which the entry is stored, and whether it is new.
        """
        candidate, number = entry, 1
        while taken := self.by_name.get(candidate.name):
            if same(taken, candidate):
                return taken.name, False
            number += 1
            name = f"{entry.name[: MAX_NAME_LENGTH - 10]} ({number})"
            candidate = entry.model_copy(update={"name": name})
        put_entry(self._db, self._owner, candidate)
        self.by_name[candidate.name] = candidate
        return candidate.name, True


def put_entry(db: sqlite3.Connection, owner: str, entry: LibraryEntry) -> None:
    db.execute(
        "INSERT OR REPLACE INTO library VALUES (?, ?, ?, ?)",
        (owner, entry.kind, entry.name, entry.model_dump_json()),
    )


def delete_entry(db: sqlite3.Connection, owner: str, kind: type[LibraryEntry], name: str) -> None:
    db.execute(f"DELETE FROM library WHERE {_ONE_ENTRY}", (owner, kind.kind, name))
