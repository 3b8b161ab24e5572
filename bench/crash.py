"""kill -9 at random moments while people chat: python -m bench.crash

After each kill the server starts again on the same data. Every message that it had acknowledged
must be there exactly once, no reply may still claim to run, and SQLite must find the file sound.
"""

import argparse
import random
import signal
import sqlite3
import sys
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import httpx

from tests.support.chatting import begin_chat, send
from tests.support.servers import Server
from tests.support.tiny_models import write_tiny_model

PEOPLE = 4
LONGEST_LIFE = 2.0


def chat_until_the_end(url: str, dice: random.Random) -> list[str]:
    """Send messages until the server dies, and return those that it acknowledged."""
    acknowledged: list[str] = []
    chat_id = ""
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        while True:
            message = f"hello {uuid.UUID(int=dice.getrandbits(128))}"
            settings = {"n_predict": dice.choice([4, 200]), "cfg_scale": dice.choice([1, 2])}
            try:
                if chat_id and dice.random() < 0.7:
                    send(client, chat_id, message, **settings)
                else:
                    chat_id = begin_chat(client, message, **settings)
            except httpx.TransportError:
                return acknowledged
            acknowledged.append(message)
            time.sleep(dice.uniform(0, 0.2))


def live_and_die(server: Server, dice: random.Random) -> list[str]:
    with ThreadPoolExecutor(PEOPLE) as pool:
        people = [
            pool.submit(chat_until_the_end, server.url, random.Random(dice.random()))
            for _ in range(PEOPLE)
        ]
        time.sleep(dice.uniform(0, LONGEST_LIFE))
        server.stop(signal.SIGKILL)
    return [message for person in people for message in person.result()]


def stored_messages(server: Server) -> list[dict[str, Any]]:
    chats = server.client.get("/ui/export.json").raise_for_status().json()["chats"]
    return [message for chat in chats for message in chat["messages"]]


def faults(server: Server, acknowledged: list[str]) -> list[str]:
    messages = stored_messages(server)
    copies = Counter(message["content"] for message in messages)
    with closing(sqlite3.connect(server.data_dir / "chats.db")) as database:
        verdicts = [verdict for [verdict] in database.execute("PRAGMA integrity_check")]
    return [
        *(f"{copies[text]} copies of {text}" for text in acknowledged if copies[text] != 1),
        *(f"{each['id']} is still running" for each in messages if each["status"] == "running"),
        *(f"SQLite: {verdict}" for verdict in verdicts if verdict != "ok"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    kills = parser.parse_args().kills

    dice = random.Random(0)
    acknowledged: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        model = write_tiny_model(Path(folder, "tiny.gguf"))
        with Server("serve", "-m", model) as server:
            for kill in range(1, kills + 1):
                acknowledged += live_and_die(server, dice)
                server.start()
                if found := faults(server, acknowledged):
                    sys.exit("\n".join([f"After kill {kill}:", *found]))
            statuses = Counter(message["status"] for message in stored_messages(server))

    if not acknowledged:
        sys.exit("No message was acknowledged, so nothing was shown.")
    print(
        f"{kills} kills: all {len(acknowledged)} acknowledged messages are there once, "
        f"{statuses['interrupted']} replies are marked interrupted, and the database is sound."
    )


if __name__ == "__main__":
    main()
