"""Use the chat over HTTP, without a browser, and read it back through its export."""

import httpx

from tests.support.servers import wait_until


def begin_chat(client: httpx.Client, message: str, **settings) -> str:
    response = client.post("/ui/chats", data={"message": message, **settings})
    return response.raise_for_status().headers["HX-Push-Url"].rpartition("/")[2]


def send(client: httpx.Client, chat_id: str, message: str, **settings) -> None:
    form = {"message": message, **settings}
    client.post(f"/ui/chats/{chat_id}/messages", data=form).raise_for_status()


def continue_reply(client: httpx.Client, chat_id: str, reply: dict, **settings) -> None:
    address = f"/ui/chats/{chat_id}/messages/{reply['id']}/continue"
    client.post(address, data=settings).raise_for_status()


def last_reply(client: httpx.Client, chat_id: str) -> dict:
    [chat] = client.get(f"/ui/chats/{chat_id}/export.json").raise_for_status().json()["chats"]
    return next(message for message in chat["messages"] if message["id"] == chat["current_id"])


def wait_for_reply(client: httpx.Client, chat_id: str, condition) -> dict:
    def matching():
        reply = last_reply(client, chat_id)
        return condition(reply) and reply

    return wait_until(matching, f"the reply {condition.__name__}")


def has_text(reply: dict) -> bool:
    return bool(reply["content"])


def has_ended(reply: dict) -> bool:
    return reply["status"] != "running"
