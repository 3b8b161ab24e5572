"""Tiller's own JSON: every field of every chat and library entry, so that it imports back whole."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from tiller.formats.cards import check_character
from tiller.formats.errors import FormatError, error_location, over_limit
from tiller.formats.foreign_records import LATEST_TIME, text_at
from tiller.formats.import_log import ImportLog
from tiller.formats.native_projects import read_lorebooks, read_projects
from tiller.formats.native_upgrades import upgraded_settings, with_character_description
from tiller.formats.tree import check_message_count
from tiller.guards.limits import MAX_IMPORT_BYTES
from tiller.guards.stored_settings import with_upgraded_adoption, with_upgraded_card
from tiller.records.bundle import Bundle, Defaults
from tiller.records.chat import Chat, Message
from tiller.records.documents import (
    MAX_DOCUMENT_CHARACTERS,
    MAX_TITLE,
    TOO_LONG,
    Document,
    SingleNotebook,
    length_of,
    plain_lines,
)
from tiller.records.library import Character, Persona, Preset, Template

FORMAT = "tiller-chats"
PRESETS_FORMAT = "tiller-presets"
# Fields that a release does not know are passed over, so adding one needs no new version.
VERSION = 1
MAX_IMPORT_ENTRIES = 1000
MAX_IMPORT_DOCUMENTS = 10_000
MAX_EXPORT_PART_BYTES = MAX_IMPORT_BYTES // 4

E = TypeVar("E", Template, Preset, Character, Persona)
Item = TypeVar("Item")
Entry = TypeVar("Entry", bound=BaseModel)

_CHAT = TypeAdapter(Chat)
_MESSAGE = TypeAdapter(Message)
_DOCUMENT = TypeAdapter(Document)
_BUNDLE = TypeAdapter(Bundle)
_LIBRARY_FIELDS = {
    "defaults",
    "templates",
    "presets",
    "documents",
    "characters",
    "persona",
    "lorebooks",
    "projects",
}


class _Export(BaseModel):
    version: int
    chats: list[Any] = []
    templates: list[Any] = []
    presets: list[Any] = []
    documents: list[Any] = []
    # In files from releases without documents.
    notebook: Any = None
    characters: list[Any] = []
    persona: Any = None
    lorebooks: list[Any] = []
    projects: list[Any] = []
    defaults: dict[str, Any] = {}


# Messages are validated one at a time, so that the first fault ends the work.
class _ChatOutline(BaseModel, extra="allow"):
    messages: list[Any]


def to_json(chats: Iterable[Chat], library: Bundle | None = None) -> str:
    """One JSON document, with a line for each chat and for each part of the library."""
    return _document(map(_CHAT.dump_json, chats), library or Bundle()).decode()


def presets_to_json(presets: list[Preset], templates: list[Template], defaults: Defaults) -> str:
    library = Bundle(presets=presets, templates=templates, defaults=defaults)
    fields = _BUNDLE.dump_python(library, include={"presets", "templates", "defaults"})
    document = {"format": PRESETS_FORMAT, "version": VERSION} | fields
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def to_zip(chats: Iterable[Chat], library: Bundle) -> bytes:
    """A ZIP of exports that each import separately, for more chats than one import may hold."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number, document in enumerate(_documents(chats, library), 1):
            archive.writestr(f"{FORMAT}-{number}.json", document)
    return buffer.getvalue()


def _documents(chats: Iterable[Chat], library: Bundle) -> Iterator[bytes]:
    characters, lorebooks, projects = library.characters, library.lorebooks, library.projects
    documents = library.documents
    library = replace(library, documents=[], characters=[], lorebooks=[], projects=[])
    for lines in _batched_by_size(map(_CHAT.dump_json, chats), len):
        yield _document(lines, library)
        library = Bundle(templates=library.templates, defaults=library.defaults)
    for texts in _batched_by_size(documents, lambda document: len(_DOCUMENT.dump_json(document))):
        if texts:
            yield _document([], replace(library, documents=texts))
    yield from (_document([], Bundle(characters=part)) for part in _batched(characters))
    yield from (_document([], Bundle(lorebooks=part)) for part in _batched(lorebooks))
    # Projects come last, since they name chats, documents and lorebooks.
    yield from (_document([], replace(library, projects=part)) for part in _batched(projects))


def _batched(entries: list[Entry]) -> Iterator[list[Entry]]:
    for start in range(0, len(entries), MAX_IMPORT_ENTRIES):
        some = entries[start : start + MAX_IMPORT_ENTRIES]
        yield from _batched_by_size(some, lambda entry: len(entry.model_dump_json()))


def _batched_by_size(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    part: list[Item] = []
    total = 0
    for item in items:
        size = size_of(item)
        if part and total + size > MAX_EXPORT_PART_BYTES:
            yield part
            part, total = [], 0
        part.append(item)
        total += size
    yield part


def _document(chats: Iterable[bytes], library: Bundle) -> bytes:
    fields = _BUNDLE.dump_python(library, mode="json", include=_LIBRARY_FIELDS)
    head = f'{{"format": "{FORMAT}", "version": {VERSION},\n' + "".join(
        f'"{name}": {json.dumps(value, ensure_ascii=False)},\n'
        for name, value in fields.items()
        if value
    )
    return b'%b"chats": [\n%b\n]}\n' % (head.encode(), b",\n".join(chats))


def read_export(value: Any, log: ImportLog) -> Bundle:
    export = _Export.model_validate(value)
    if export.version > VERSION:
        raise FormatError("A newer release of Tiller wrote this file; upgrade to import it.")
    check_entry_count(len(export.templates) + len(export.presets) + len(export.characters))
    check_entry_count(len(export.lorebooks) + len(export.projects))
    bundle = _read_library(export, log)
    bundle.is_backup = value.get("format") != PRESETS_FORMAT
    for number, item in enumerate(export.chats, 1):
        with log.entry(f"chat {number}"):
            bundle.chats.append(_read_chat(item, export.defaults))
    return bundle


def check_entry_count(count: int) -> None:
    if count > MAX_IMPORT_ENTRIES:
        kinds = "presets and other entries, such as templates and characters"
        raise over_limit(f"{MAX_IMPORT_ENTRIES:,} {kinds}")


def _read_library(export: _Export, log: ImportLog) -> Bundle:
    def read(kind: type[E], values: list[Any]) -> list[E]:
        entries = []
        for value in values:
            with log.entry(f'{kind.kind} "{text_at(value, "name")[:60]}"'):
                entry = kind.model_validate(value)
                if isinstance(entry, Preset):
                    steering = entry.steering
                    steering.settings = upgraded_settings(steering.settings, export.defaults)
                if isinstance(entry, Character):
                    check_character(entry)
                    if "cfg_schedule" in export.defaults:
                        entry = kind.model_validate(with_upgraded_card(value))
                entries.append(entry)
        return entries

    defaults = upgraded_settings(export.defaults, {}, "defaults")
    personas = read(Persona, [export.persona] if export.persona else [])
    return Bundle(
        templates=read(Template, export.templates),
        presets=read(Preset, export.presets),
        documents=_read_documents(export, log),
        defaults=defaults,
        characters=read(Character, export.characters),
        persona=next(iter(personas), None),
        lorebooks=read_lorebooks(export.lorebooks, log),
        projects=read_projects(export.projects, export.defaults, log),
    )


def _read_documents(export: _Export, log: ImportLog) -> list[Document]:
    if len(export.documents) > MAX_IMPORT_DOCUMENTS:
        raise over_limit(f"{MAX_IMPORT_DOCUMENTS:,} documents")
    documents = []
    for number, value in enumerate(export.documents, 1):
        with log.entry(f"document {number}"):
            documents.append(_checked(_DOCUMENT.validate_python(value), export.defaults))
    if export.notebook:
        with log.entry("the Notebook"):
            converted = SingleNotebook.model_validate(export.notebook).as_documents()
            documents += [_checked(each, export.defaults) for each in converted]
    return documents


def _checked(document: Document, defaults: Defaults) -> Document:
    _check_times(document.created_at, document.updated_at)
    document.text = plain_lines(document.text)
    if length_of(document.text) > MAX_DOCUMENT_CHARACTERS:
        raise FormatError(TOO_LONG)
    document.id = document.id or hashlib.sha256(document.text.encode()).hexdigest()[:16]
    document.title = " ".join(document.title.split())[:MAX_TITLE]
    document.steering.settings = upgraded_settings(document.steering.settings, defaults)
    return document


def _read_chat(value: Any, defaults: Defaults) -> Chat:
    outline = _ChatOutline.model_validate(value)
    check_message_count(len(outline.messages))
    chat = _CHAT.validate_python(with_character_description(outline.model_extra or {}))
    _check_times(chat.created_at, chat.updated_at)
    chat.steering.settings = upgraded_settings(chat.steering.settings, defaults)
    earlier: set[str] = set()
    for number, item in enumerate(outline.messages, 1):
        with error_location(f"message {number}"):
            chat.messages.append(_read_message(item, earlier))
        earlier.add(chat.messages[-1].id)
    if chat.current_id is not None and chat.current_id not in earlier:
        raise FormatError('"current_id" names no message of this chat.')
    attached = {attachment.id for attachment in chat.attachments}
    for file in (file for message in chat.messages for file in message.files):
        if file.id not in attached:
            raise FormatError(f'The file "{file.name[:60]}" is not among its "attachments".')
    return chat


def _read_message(value: Any, earlier: set[str]) -> Message:
    message = _MESSAGE.validate_python(value)
    if message.id in earlier:
        raise FormatError("An earlier message has the same id.")
    if message.parent_id is not None and message.parent_id not in earlier:
        raise FormatError('"parent_id" names no earlier message.')
    _check_times(message.created_at)
    message.details = with_upgraded_adoption(message.details)
    # A reply that was exported while it streamed will never be finished here.
    if message.status == "running":
        message.status = "interrupted"
    return message


def _check_times(*times: float) -> None:
    if not all(0 <= time < LATEST_TIME for time in times):
        raise FormatError("A time is out of range; times are seconds since 1970.")
