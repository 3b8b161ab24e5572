"""The message tree in SQLite, presets, import and export."""

from tiller.chats.database import StorageError

__all__ = ["StorageError"]
