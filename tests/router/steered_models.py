"""A router whose preset file has steered models, and ways to ask them."""

import openai
import pytest

from tests.support.routing import routed
from tests.support.tiny_models import write_tiny_model

PRESETS = """
version = 1
[*]
c = 512  ; for all
temp = 0

[pirate]
model = plain
alias = buccaneer
system-prompt = "You are a pirate; the #1 of the world."
cfg-negative-prompt = You are an assistant.
cfg-scale = 3
banned-strings = the
banned-strings = you
top-k = 7

[short]
model = {folder}/plain.gguf
n = 2

[deckhand]
model = mate
banned-strings = ship

[mate]
model = plain
system-prompt = Be a mate.
cfg-prompts = [{"prompt": "Be dull.", "weight": 2}]
banned-strings = sea
banned-regex = a+h
stop = END
logit-bias = 5+1
logit-bias = 6+1
grammar = root ::= [a-z ]+

[averse]
model = plain
cfg-negative-prompt = Be dull.

[roomy]
model = plain
ctx-size = 1024
"""
PIRATE = {"cfg_negative_prompt": "You are an assistant.", "cfg_scale": 3}
BANS = {"banned_strings": ["the", "you"]}
SYSTEM = {"role": "system", "content": "You are a pirate; the #1 of the world."}
HELLO = [{"role": "user", "content": "hello world"}]


def key(name):
    return {"Authorization": f"Bearer {name}-key"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_tiny_model(folder / "plain.gguf")
    (folder / "models.ini").write_text(PRESETS.replace("{folder}", str(folder)))
    flags = ["--models-dir", folder, "--models-preset", folder / "models.ini", "--top-k", 5]
    flags += ["--api-key", "ada:ada-key,bo:bo-key,root:root-key", "--models-admin", "root"]
    home = tmp_path_factory.mktemp("home")
    with routed(home, *flags) as server:
        server.client.headers.update(key("ada"))
        server.published = home / "tiller" / ".published"
        server.presets = folder / "models.ini"
        yield server


@pytest.fixture
def ask(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="bo-key") as client:

        def ask(model, messages=HELLO, **fields):
            fields |= {"cache_prompt": False}
            answer = client.chat.completions.create(
                model=model, messages=messages, max_tokens=24, extra_body=fields
            )
            return answer.choices[0].message.content

        yield ask


def defaults(server, model):
    return server.client.get("/props", params={"model": model}).json()[
        "default_generation_settings"
    ]


def complete(server, model, prompt="hello world", **fields):
    body = {"model": model, "prompt": prompt, "n_predict": 24, "cache_prompt": False}
    return server.client.post("/completion", json=body | fields).raise_for_status().json()
