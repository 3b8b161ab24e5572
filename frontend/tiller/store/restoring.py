"""Merges a backup's note, tools and character into an existing chat, replacing nothing."""

import json
import sqlite3
from dataclasses import replace
from typing import Any

from tiller.guards import JsonError, parse_json
from tiller.records.chat import Chat, ChatCharacter, Memory
from tiller.store.chat_characters import insert_chat_character, read_chat_character
from tiller.store.chats import as_json, memory_of


def restore_memory(db: sqlite3.Connection, chat_id: str, backup: Chat) -> tuple[bool, bool]:
    """Merge in the backup's note, tools, switches, model and character.

    Returns whether the chat changed, and whether conflicting tools of the backup were left out.
    """
    row = db.execute("SELECT memory, model FROM chats WHERE id = ?", (chat_id,)).fetchone()
    own, own_character = memory_of(row), read_chat_character(db, chat_id)
    tools, tools_refused = _merged_tools(own.tools, backup.memory.tools)
    memory = Memory(
        note=merged_text(own.note, backup.memory.note),
        summarise=own.summarise or backup.memory.summarise,
        stick_to_files=own.stick_to_files or backup.memory.stick_to_files,
        tools=tools,
        server_tools=own.server_tools or backup.memory.server_tools,
    )
    model, cast = row["model"] or backup.model, _merged_character(own_character, backup.cast)
    changed = (memory, model, cast) != (own, row["model"], own_character)
    if changed:
        query = "UPDATE chats SET memory = ?, model = ? WHERE id = ?"
        db.execute(query, (as_json(memory), model, chat_id))
        if cast:
            insert_chat_character(db, chat_id, cast)
    return changed, tools_refused


def merged_text(own: str, other: str) -> str:
    """`own`, followed by the lines of `other` that it lacks."""
    if not own.strip() or other.startswith(own.rstrip() + "\n"):
        return other or own
    known = {line.strip() for line in own.splitlines()} | {""}
    new = [line for line in other.splitlines() if line.strip() not in known]
    return "\n".join([own.rstrip(), *new]) if new else own


def _merged_character(
    own: ChatCharacter | None, other: ChatCharacter | None
) -> ChatCharacter | None:
    if own is None or other is None:
        return own or other
    return replace(
        own,
        description=merged_text(own.description, other.description),
        closing=merged_text(own.closing, other.closing),
        note=merged_text(own.note, other.note),
    )


def _merged_tools(own: str, other: str) -> tuple[str, bool]:
    """`own` plus the tools of `other` with new names, and whether any of `other` is left out."""
    if not own.strip():
        return other or own, False
    if other.strip() in ("", own.strip()):
        return own, False
    mine, theirs = _tools_by_name(own), _tools_by_name(other)
    if mine is None or theirs is None:
        return own, True
    new = [tool for name, tool in theirs.items() if name not in mine]
    text = json.dumps([*mine.values(), *new], indent=2, ensure_ascii=False) if new else own
    return text, any(mine.get(name, tool) != tool for name, tool in theirs.items())


def _tools_by_name(text: str) -> dict[str, Any] | None:
    """Parse a tool, a list of tools or a request body. None if invalid or a name repeats."""
    try:
        value = parse_json(text)
    except JsonError:
        return None
    value = value.get("tools", value) if isinstance(value, dict) else value
    tools: dict[str, Any] = {}
    for tool in value if isinstance(value, list) else [value]:
        match tool:
            case {"function": {"name": str(name)}} | {"name": str(name)} if name not in tools:
                tools[name] = tool
            case _:
                return None
    return tools
