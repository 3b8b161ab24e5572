"""The message tree in SQLite, presets, import and export."""
