"""The database's schema migrations. Add steps; never edit a released one.

A database's `user_version` is the number of steps applied to it.
"""

import json

from tiller.guards.stored_settings import (
    with_upgraded_adoption,
    with_upgraded_card,
    without_schedule,
)

_CHATS = """
CREATE TABLE chats (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    origin TEXT NOT NULL,  -- what exports call the chat
    title TEXT NOT NULL,
    steering TEXT NOT NULL,
    current_id INTEGER,
    pinned INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    deleted_at REAL
);
CREATE INDEX chats_by_recency ON chats (owner, pinned DESC, updated_at DESC);
CREATE INDEX chats_by_origin ON chats (owner, origin);

CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    chat_id TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
    parent_id INTEGER,
    depth INTEGER NOT NULL,
    role TEXT NOT NULL,
    status TEXT NOT NULL,
    compared INTEGER NOT NULL DEFAULT 0,  -- shown beside its siblings until one is kept
    created_at REAL NOT NULL,
    content TEXT NOT NULL,
    details TEXT NOT NULL
);
CREATE INDEX messages_by_parent ON messages (chat_id, parent_id);
CREATE INDEX messages_running ON messages (status) WHERE status = 'running';

-- A reply's trace grows by a row at each save, so that saving never rewrites it.
CREATE TABLE traces (
    message_id INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    position INTEGER NOT NULL,
    entries BLOB NOT NULL,  -- a JSON list, compressed with zlib
    PRIMARY KEY (message_id, position)
);
"""

# A streaming reply stays out of the search index, which each save would otherwise rewrite.
_SEARCH = """
CREATE VIRTUAL TABLE search USING fts5 (
    content, content = messages, content_rowid = id, tokenize = 'unicode61 remove_diacritics 2'
);
INSERT INTO search (rowid, content) SELECT id, content FROM messages WHERE status != 'running';

CREATE TRIGGER search_insert AFTER INSERT ON messages WHEN new.status != 'running' BEGIN
    INSERT INTO search (rowid, content) VALUES (new.id, new.content);
END;
CREATE TRIGGER search_delete AFTER DELETE ON messages WHEN old.status != 'running' BEGIN
    INSERT INTO search (search, rowid, content) VALUES ('delete', old.id, old.content);
END;
CREATE TRIGGER search_update AFTER UPDATE OF content, status ON messages BEGIN
    INSERT INTO search (search, rowid, content)
        SELECT 'delete', old.id, old.content WHERE old.status != 'running';
    INSERT INTO search (rowid, content) SELECT new.id, new.content WHERE new.status != 'running';
END;
"""

_LIBRARY = """
CREATE TABLE library (
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (owner, kind, name)
);
"""

# When the branch that ends in a message was last shown, so that switching versions returns to it.
_VIEWED = """
ALTER TABLE messages ADD COLUMN viewed_at REAL NOT NULL DEFAULT 0;
"""

# The model that answers in a chat, by the backend's name for it. Empty is the backend's default.
_CHAT_MODEL = """
ALTER TABLE chats ADD COLUMN model TEXT NOT NULL DEFAULT '';
"""

_PARTS = """
ALTER TABLE messages ADD COLUMN parts TEXT NOT NULL DEFAULT '[]';
"""

_ATTACHMENTS = """
CREATE TABLE attachments (
    id TEXT NOT NULL,
    chat_id TEXT REFERENCES chats ON DELETE CASCADE,  -- NULL until its message is sent
    uploader TEXT,  -- whose it is until then
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    created_at REAL NOT NULL,
    pages TEXT NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (chat_id, id)
);
"""

_MEMORY = """
ALTER TABLE chats ADD COLUMN memory TEXT NOT NULL DEFAULT '{}';
ALTER TABLE messages ADD COLUMN pinned INTEGER NOT NULL DEFAULT 0;
ALTER TABLE messages ADD COLUMN summary TEXT NOT NULL DEFAULT '';
"""

# Each chat's character. A lorebook can be large, so it is not in `chats`, which all pages read.
_CASTS = """
CREATE TABLE casts (
    chat_id TEXT PRIMARY KEY REFERENCES chats ON DELETE CASCADE,
    body TEXT NOT NULL
);
"""

# Moves a character's description out of the system prompt, which presets replace.
# The key is renamed in the JSON text, since json_extract ends a string at a NUL.
_CAST_DESCRIPTIONS = """
UPDATE casts SET body = json_patch(body, (
    SELECT '{"description"'
        || substr(json_remove(steering, '$.template', '$.settings'), length('{"system_prompt"') + 1)
    FROM chats WHERE id = chat_id
));
UPDATE chats SET steering = json_set(steering, '$.system_prompt', '')
    WHERE id IN (SELECT chat_id FROM casts);
"""

# The search index is emptied whenever a message is erased, and `search` fills it again. So a
# message may be missing from it, and `search_docsize`, a table of FTS5's, lists those that are not.
_ERASURE = """
CREATE TABLE upkeep (vacuum_due INTEGER NOT NULL);
INSERT INTO upkeep VALUES (1);

DROP TRIGGER search_delete;
DROP TRIGGER search_update;
CREATE TRIGGER search_delete AFTER DELETE ON messages BEGIN
    INSERT INTO search (search, rowid, content)
        SELECT 'delete', old.id, old.content FROM search_docsize WHERE id = old.id;
END;
CREATE TRIGGER search_update AFTER UPDATE OF content, status ON messages BEGIN
    INSERT INTO search (search, rowid, content)
        SELECT 'delete', old.id, old.content FROM search_docsize WHERE id = old.id;
    INSERT INTO search (rowid, content) SELECT new.id, new.content WHERE new.status != 'running';
END;
INSERT INTO search (search) VALUES ('delete-all');
"""

# Earlier releases left a deleted file's passages in the details of later replies.
_PASSAGES_OF_DELETED_FILES = """
UPDATE messages SET details = json_set(details, '$.consulted', (
    SELECT json_group_array(json(file.value)) FROM json_each(details, '$.consulted') AS file
    WHERE iif(file.type = 'object', json_extract(file.value, '$.name'), NULL)
        IN (SELECT name FROM attachments WHERE chat_id = messages.chat_id)
)) WHERE iif(json_valid(details), json_type(details, '$.consulted'), NULL) = 'array';
"""

_HIDDEN = """
ALTER TABLE messages ADD COLUMN hidden INTEGER NOT NULL DEFAULT 0;
"""

# A preset was saved with every setting, so one with the default of that time never chose a penalty.
# Where only some settings are stored, each was chosen.
_UNCHOSEN_PENALTY = """
UPDATE library SET body = json_remove(body, '$.steering.settings.repeat_penalty')
WHERE json_extract(body, '$.steering.settings.repeat_penalty') = 1.1
    AND json_type(body, '$.steering.settings.mirostat_eta') IS NOT NULL
    AND json_type(body, '$.steering.settings.loop_penalty') IS NULL;
UPDATE chats SET steering = json_remove(steering, '$.settings.repeat_penalty')
WHERE json_extract(steering, '$.settings.repeat_penalty') = 1.1
    AND json_type(steering, '$.settings.mirostat_eta') IS NOT NULL
    AND json_type(steering, '$.settings.loop_penalty') IS NULL;
"""

# `without_schedules` is the function below.
_SCHEDULES = """
UPDATE chats SET steering = without_schedules(steering) WHERE json_valid(steering);
UPDATE library SET body = without_schedules(body)
    WHERE kind IN ('preset', 'notebook', 'character') AND json_valid(body);
UPDATE messages SET details = without_schedules(details)
    WHERE iif(json_valid(details), json_type(details, '$.adopt'), NULL) = 'object';
"""

# The Notebook. `documents.convert_single_notebooks` fills it from the library.
_DOCUMENTS = """
CREATE TABLE documents (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    origin TEXT NOT NULL,  -- what exports call the document
    title TEXT NOT NULL,  -- empty until it is renamed
    first_line TEXT NOT NULL DEFAULT '',
    steering TEXT NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    deleted_at REAL,
    revision TEXT NOT NULL DEFAULT '',  -- the id of its latest edit
    window_start INTEGER NOT NULL DEFAULT 0,  -- where the model last began to read
    chunks TEXT NOT NULL DEFAULT '[]'  -- each chunk's id and length, in reading order
);
CREATE INDEX documents_by_recency ON documents (owner, updated_at DESC);

CREATE TABLE chunks (
    id INTEGER PRIMARY KEY,
    document_id TEXT NOT NULL REFERENCES documents ON DELETE CASCADE,
    folded TEXT NOT NULL,  -- the text in lower case and without accents, for search
    text TEXT NOT NULL
);
CREATE INDEX chunks_by_document ON chunks (document_id);

CREATE TABLE edits (
    document_id TEXT NOT NULL REFERENCES documents ON DELETE CASCADE,
    number INTEGER NOT NULL,
    id TEXT NOT NULL,
    spans TEXT NOT NULL,  -- each change's start, end and inserted length
    PRIMARY KEY (document_id, number),
    UNIQUE (document_id, id)
) WITHOUT ROWID;

-- A place where the model wrote. Its tries are alternative texts for that place.
CREATE TABLE passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    document_id TEXT NOT NULL REFERENCES documents ON DELETE CASCADE,
    start INTEGER NOT NULL,
    original TEXT NOT NULL  -- what stood there before
);
CREATE INDEX passages_by_document ON passages (document_id);

CREATE TABLE tries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    passage_id INTEGER NOT NULL REFERENCES passages ON DELETE CASCADE,
    details TEXT NOT NULL,
    tokens TEXT NOT NULL,  -- each token's text and probabilities
    trace BLOB NOT NULL  -- a JSON list, compressed with zlib
);
CREATE INDEX tries_by_passage ON tries (passage_id);
"""

# Projects, and lorebooks that belong to no card. `inheritance` explains `own_steering`.
_PROJECTS = """
CREATE TABLE projects (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    origin TEXT NOT NULL,  -- what exports call the project
    name TEXT NOT NULL,
    notes TEXT NOT NULL,
    steering TEXT NOT NULL,
    created_at REAL NOT NULL
);

CREATE TABLE project_files (
    project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    characters INTEGER NOT NULL,  -- the length of its text
    pages TEXT NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (id, project_id)
);

CREATE TABLE lorebooks (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    origin TEXT NOT NULL,  -- what exports and the records of replies call the lorebook
    name TEXT NOT NULL,
    body TEXT NOT NULL
);

CREATE TABLE project_lorebooks (
    project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
    lorebook_id TEXT NOT NULL REFERENCES lorebooks ON DELETE CASCADE,
    UNIQUE (project_id, lorebook_id)
);
""" + "".join(
    f"""
ALTER TABLE {table} ADD COLUMN project_id TEXT REFERENCES projects ON DELETE SET NULL;
ALTER TABLE {table} ADD COLUMN own_steering TEXT NOT NULL DEFAULT '[]';
CREATE INDEX {table}_by_project ON {table} (project_id, updated_at);
"""
    for table in ("chats", "documents")
)

_VECTORS = """
CREATE TABLE vectors (
    file_id TEXT NOT NULL,  -- of an attachment or a project's file
    digest BLOB NOT NULL,  -- of the embedding model's name and the passage
    vector BLOB NOT NULL,  -- little-endian float16
    UNIQUE (file_id, digest)
);
""" + "".join(
    f"""
CREATE TRIGGER {table}_erase_vectors AFTER DELETE ON {table} BEGIN
    DELETE FROM vectors WHERE file_id = old.id;
END;
"""
    for table in ("attachments", "project_files")
)

_STALE_CACHES = """
CREATE TABLE stale_caches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner TEXT NOT NULL,
    conversation TEXT NOT NULL,  -- the id of a chat or a document
    evict INTEGER NOT NULL,
    UNIQUE (owner, conversation, evict)
);
"""

MIGRATIONS = (
    _CHATS,
    _SEARCH,
    _LIBRARY,
    _VIEWED,
    _CHAT_MODEL,
    _PARTS,
    _ATTACHMENTS,
    _MEMORY,
    _CASTS,
    _CAST_DESCRIPTIONS,
    _ERASURE,
    _PASSAGES_OF_DELETED_FILES,
    _HIDDEN,
    _UNCHOSEN_PENALTY,
    _SCHEDULES,
    _DOCUMENTS,
    _PROJECTS,
    _VECTORS,
    _STALE_CACHES,
)


def without_schedules(text: str) -> str:
    """A reply's details, a chat's steering or a library entry, without the removed settings."""
    match record := json.loads(text):
        case {"adopt": _}:
            record = with_upgraded_adoption(record)
        case {"data": _}:
            record = with_upgraded_card(record)
        case {"steering": {"settings": dict()} as steering} | ({"settings": dict()} as steering):
            steering["settings"] = without_schedule(steering["settings"])
    return json.dumps(record, separators=(",", ":"))
