"""How much of a running reply `kill -9` loses: python -m bench.chat_crash

A scripted backend writes the time of day, 50 times a second, until the chat is killed. What the
chat has after its restart tells how old its last saved word was.
"""

import random
import signal
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from tests.support.chatting import begin_chat, last_reply
from tests.support.servers import Server
from tests.support.tiny_models import write_tiny_model
from tests.web.scripted import ScriptedBackend

KILLS = 10


def seconds_lost(frontend: Server, backend: ScriptedBackend, life: float) -> float:
    chat_id = begin_chat(frontend.client, "What is the time?")
    completion, start = backend.next(), time.time()
    while (now := time.time()) < start + life:
        completion.say(f" {now}")
        time.sleep(0.02)
    frontend.stop(signal.SIGKILL)
    frontend.start()
    saved = last_reply(frontend.client, chat_id)["content"].split()
    return now - float(saved[-1] if saved else start)


def main() -> None:
    dice = random.Random(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("backend", "-m", write_tiny_model(Path(folder, "tiny.gguf"))) as real,
        closing(ScriptedBackend(real.url)) as backend,
        Server("frontend", "--backend", backend.url) as frontend,
    ):
        backend.hold()
        lost = [seconds_lost(frontend, backend, dice.uniform(1.5, 3)) for _ in range(KILLS)]
    print(f"{KILLS} kills lost {median(lost):.2f} s of text at the median, {max(lost):.2f} at most")


if __name__ == "__main__":
    main()
