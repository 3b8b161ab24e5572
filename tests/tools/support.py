"""The stand-in server, and a chat whose model calls what a test dictates."""

import html
import json
import sys
from pathlib import Path

from tests.support.servers import wait_until
from tiller.tools.config import read_servers


class StandIn:
    def __init__(self, folder):
        self._log = folder / "received.jsonl"
        self._log.touch()

    def declaration(self, **more):
        arguments = ["-S", str(Path(__file__).with_name("stand_in.py")), str(self._log)]
        return json.dumps(
            {"mcpServers": {"s": {"command": sys.executable, "args": arguments} | more}}
        )

    def servers(self, **more):
        return read_servers(self.declaration(**more))

    def received(self, method):
        messages = map(json.loads, self._log.read_text().split("\n")[:-1])
        return [each.get("params") for each in messages if each.get("method") == method]

    @property
    def calls(self):
        return [(each["name"], each["arguments"]) for each in self.received("tools/call")]


def make_calls(completion, *calls):
    """Ends a scripted reply with calls, each a name and its arguments."""
    for part, (name, arguments) in enumerate(calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        delta = {"part": part, "type": "call", "id": f"c{part}", "name": name, "text": text}
        completion.events.put({"type": "delta", "deltas": [delta]})
    completion.finish()


class ToolChat:
    def __init__(self, client, backend, message="Hello", server_tools="s", **fields):
        self.client, self.backend = client, backend
        backend.hold()
        self.address = client.begin(message, server_tools=server_tools, **fields)

    @property
    def page(self):
        return html.unescape(self.client.get(self.address).text)

    @property
    def messages(self):
        return self.client.chat(self.address)["messages"]

    def idle(self):
        wait_until(lambda: 'id="stop-reply"' not in self.page, "the turn has ended")
        return self.messages

    def model_calls(self, *calls):
        make_calls(self.backend.next(), *calls)

    def waits_with(self, *calls):
        self.model_calls(*calls)
        self.reply = f"{self.address}/messages/{self.idle()[-1]['id']}"
        assert "Run once" in self.page

    def answer(self, answer="once", call=(0,), **fields):
        return self.client.act(f"{self.reply}/calls?answer={answer}", call=list(call), **fields)

    def model_reads(self):
        """The results that the next reply is shown. It then answers in words."""
        completion = self.backend.next()
        completion.say("Done.").finish()
        self.idle()
        return [
            part["text"] for part in completion.request["messages"][-1]["parts"] if "text" in part
        ]

    def run(self, name, arguments):
        self.waits_with((name, arguments))
        self.answer().raise_for_status()
        [text] = self.model_reads()
        return text

    def send(self, message="Again", **fields):
        self.client.act(f"{self.address}/messages", message=message, **fields).raise_for_status()
