"""The three reference servers, found on PATH, and a repository for the one that reads Git."""

import json
import os
import subprocess
from pathlib import Path

# Author, message, file and its text.
COMMITS = [
    ("Deckhand", "Add the tide table", "tides.txt", "High water is at 06:42.\n"),
    ("Purser", "Record the berth", "berth.txt", "The Tern lies at berth 83.\n"),
    ("Navigator", "Chart the lighthouse", "light.txt", "The light flashes every 37 seconds.\n"),
]


def make_repository(folder: Path) -> Path:
    """Three commits, a second branch, a changed file and an untracked one."""
    folder.mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    environment |= dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2024-03-09T12:00:00Z")

    def git(*words: str) -> None:
        subprocess.run(
            ["git", *words], cwd=folder, env=environment, check=True, capture_output=True
        )

    git("init", "-b", "main")
    for author, message, name, text in COMMITS:
        (folder / name).write_text(text)
        git("add", name)
        git(
            "-c",
            f"user.name={author}",
            "-c",
            "user.email=crew@example.com",
            "commit",
            "-m",
            message,
        )
    git("branch", "storm-sails")
    (folder / "berth.txt").write_text("The Tern lies at berth 59.\n")
    (folder / "anchor.md").write_text("Not yet added.\n")
    return folder


def declaration(repository: Path, **more: dict[str, object]) -> str:
    servers = {
        "time": {"command": "mcp-server-time", "args": ["--local-timezone", "UTC"]},
        "git": {"command": "mcp-server-git", "args": ["--repository", str(repository)]},
        "everything": {"command": "mcp-server-everything"},
    }
    return json.dumps({"mcpServers": servers | more})
