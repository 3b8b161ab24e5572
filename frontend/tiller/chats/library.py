"""What a person keeps besides chats: presets, prompt templates and the notebook."""

import json
import sqlite3
import tomllib
from functools import cache
from importlib.resources import files
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import BaseModel, Field, StringConstraints

from tiller.chats.database import Database, NotFound
from tiller.chats.records import Steering

# A steering's `template` is one of the backend's ids, or this and the name of a Template.
OWN_TEMPLATE = "own:"

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]


class Entry(BaseModel):
    kind: ClassVar[str]
    name: Name


class Preset(Entry):
    kind = "preset"
    steering: Steering
    # Shown on an empty chat, and put in the composer when the preset is tried there.
    description: str = ""
    example: str = ""


class Template(Entry):
    kind = "template"
    source: Annotated[str, StringConstraints(min_length=1)]
    stop: list[str] = []
    default_system: str = ""


class Notebook(Entry):
    kind = "notebook"
    name: Name = "Notebook"
    prompt: str = ""
    # A base model seldom ends by itself.
    steering: Steering = Field(default_factory=lambda: Steering(settings={"n_predict": 200}))


class PresetFile(BaseModel):
    """Exported presets, with the templates that they use."""

    format: Literal["tiller-presets"]
    version: Literal[1]
    presets: list[Preset]
    templates: list[Template] = []


E = TypeVar("E", bound=Entry)


@cache
def built_in_presets() -> list[Preset]:
    text = files("tiller.chats").joinpath("presets.toml").read_text(encoding="utf-8")
    return [Preset.model_validate(table) for table in tomllib.loads(text)["preset"]]


class Library:
    """One person's entries. Within a kind, the name is the key."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database = database
        self._owner = owner

    def all(self, kind: type[E]) -> list[E]:
        with self._database.reading() as db:
            rows = db.execute(
                "SELECT body FROM library WHERE owner = ? AND kind = ?"
                " ORDER BY name COLLATE NOCASE",
                (self._owner, kind.kind),
            )
            return [kind.model_validate_json(row["body"]) for row in rows]

    def get(self, kind: type[E], name: str) -> E:
        with self._database.reading() as db:
            entry = self._find(db, kind, name)
        if entry is None:
            raise NotFound(f"You have no {kind.kind} named “{name}”. It may have been deleted.")
        return entry

    def notebook(self) -> Notebook:
        return next(iter(self.all(Notebook)), Notebook())

    def save(self, entry: Entry) -> None:
        with self._database.writing() as db:
            self._put(db, entry)

    def delete(self, kind: type[Entry], name: str) -> None:
        with self._database.writing() as db:
            db.execute(
                "DELETE FROM library WHERE owner = ? AND kind = ? AND name = ?",
                (self._owner, kind.kind, name),
            )

    def export_presets(self) -> str:
        presets = self.all(Preset)
        used = {preset.steering.template for preset in presets}
        templates = [each for each in self.all(Template) if OWN_TEMPLATE + each.name in used]
        file = PresetFile(format="tiller-presets", version=1, presets=presets, templates=templates)
        return json.dumps(file.model_dump(), indent=2, ensure_ascii=False) + "\n"

    def import_presets(self, file: PresetFile) -> int:
        """Add the file's entries, replacing none of the person's. Returns how many are new."""
        with self._database.writing() as db:
            before = db.total_changes
            renamed = {
                OWN_TEMPLATE + template.name: OWN_TEMPLATE + self._put_beside(db, template)
                for template in file.templates
            }
            for preset in file.presets:
                template = preset.steering.template
                preset.steering.template = renamed.get(template, template)
                self._put_beside(db, preset)
            return db.total_changes - before

    def _put_beside(self, db: sqlite3.Connection, entry: Entry) -> str:
        """Store an entry unless it is there, numbering its name if another entry has that."""
        candidate, number = entry, 1
        while (taken := self._find(db, type(entry), candidate.name)) not in (None, candidate):
            number += 1
            candidate = entry.model_copy(update={"name": f"{entry.name[:70]} ({number})"})
        if taken is None:
            self._put(db, candidate)
        return candidate.name

    def _find(self, db: sqlite3.Connection, kind: type[E], name: str) -> E | None:
        row = db.execute(
            "SELECT body FROM library WHERE owner = ? AND kind = ? AND name = ?",
            (self._owner, kind.kind, name),
        ).fetchone()
        return None if row is None else kind.model_validate_json(row["body"])

    def _put(self, db: sqlite3.Connection, entry: Entry) -> None:
        db.execute(
            "INSERT OR REPLACE INTO library VALUES (?, ?, ?, ?)",
            (self._owner, entry.kind, entry.name, entry.model_dump_json()),
        )
