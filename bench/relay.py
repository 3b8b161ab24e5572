"""What a streamed token costs the chat's process: python -m bench.relay

Four people chat at once, with guidance and a page open. The model is a real one, because text
is saved and pushed to pages by the clock, and a faster model would make each token look cheaper.
"""

from contextlib import ExitStack

import psutil

from tests.support.chatting import begin_chat, last_reply
from tests.support.models import cached_model
from tests.support.servers import Server, wait_until

PEOPLE = 4
SETTINGS = {
    "n_predict": 200,
    "ignore_eos": "true",
    "cfg_negative_prompt": "You are a pirate.",
    "cfg_scale": 1.5,
}


def cpu_seconds(server: Server) -> float:
    times = psutil.Process(server.process.pid).cpu_times()
    return times.user + times.system


def main() -> None:
    with (
        Server("backend", "-m", cached_model()) as backend,
        Server("frontend", "--backend", backend.url) as frontend,
        ExitStack() as pages,
    ):
        client = frontend.client
        chat_ids = [begin_chat(client, "Tell me a story.", **SETTINGS) for _ in range(PEOPLE)]
        before = cpu_seconds(frontend)
        for chat_id in chat_ids:
            # A reply's updates fit the socket's buffer, so nobody needs to read them.
            pages.enter_context(client.stream("GET", f"/ui/chats/{chat_id}/events"))

        def busy() -> bool:
            return any(slot["is_processing"] for slot in backend.client.get("/slots").json())

        wait_until(busy, "the replies have begun")
        wait_until(lambda: not busy(), "the replies have ended", timeout=600)
        seconds = cpu_seconds(frontend) - before
        details = [last_reply(client, chat_id)["details"] for chat_id in chat_ids]

    tokens = sum(each["tokens"] for each in details)
    speed = sum(each["tokens_per_second"] for each in details) / PEOPLE
    print(
        f"{tokens} tokens, at {speed:.0f} a second in each chat: "
        f"{1000 * seconds / tokens:.1f} ms of the chat's CPU time for each"
    )


if __name__ == "__main__":
    main()
