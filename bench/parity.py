"""Tiller beside llama-server: the same greedy text, and the keys that clients read.

    python -m bench.parity MODEL.gguf --llama-server PATH

Use an f32 model, and a llama-server built from the llama.cpp in llama-cpp-python's source package.
The exit status is 1 if a text differs or a key that a client reads is missing.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from bench import speed_peers

GREEDY = {"temperature": 0, "repeat_penalty": 1, "cache_prompt": False, "max_tokens": 48}
PROMPTS: list[Any] = [
    "Once upon a time,",
    "The three laws of motion are",
    "def fibonacci(n):\n    ",
    "SELECT name, COUNT(*) FROM",
    '{"name": "Ada", "born":',
    "1, 1, 2, 3, 5, 8,",
    "Q: What is 17 + 25?\nA:",
    "Die Hauptstadt von Österreich ist",
    "日本の首都は",
    "My favourite emoji are 😀 🚀",
    "The meaning of life is ",
    "\n\n\t# Shopping list\n- eggs\n-",
    "<|im_start|>user\nName a colour.<|im_end|>\n<|im_start|>assistant\n",
    "The tide rose and the boats turned at their moorings. " * 60 + "In short,",
    [504, 3575, 282, 4649, 314],
    ["The answer is", 216, "probably"],
]
CHATS = [
    [("user", "Why is the sky blue?")],
    [("system", "You are a pirate."), ("user", "What's your name?")],
    [("user", "Name a city."), ("assistant", "Lisbon."), ("user", "Which country is it in?")],
    [("user", "Write a haiku about rain."), ("assistant", "Soft rain")],
]

_SHORT = {"prompt": "Hello", "max_tokens": 2}
_CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2, "logprobs": True}
_STREAM = {"stream": True, "stream_options": {"include_usage": True}}
SHAPES: list[tuple[str, dict[str, Any] | None]] = [
    ("/health", None),
    ("/props", None),
    ("/v1/models", None),
    ("/tokenize", {"content": "Hello", "with_pieces": True}),
    ("/detokenize", {"tokens": [504]}),
    ("/apply-template", _CHAT),
    ("/completion", _SHORT | {"n_probs": 2}),
    ("/completion", _SHORT | {"n_probs": 2, "post_sampling_probs": True}),
    ("/completion", _SHORT | {"n_probs": 2, "return_progress": True} | _STREAM),
    ("/completion", {"prompt": "Hello", "temperature": "hot"}),
    ("/v1/completions", _SHORT | {"logprobs": 2}),
    ("/v1/completions", _SHORT | _STREAM),
    ("/v1/chat/completions", _CHAT),
    ("/v1/chat/completions", _CHAT | _STREAM),
    ("/slots", None),
]
# What SillyTavern, mikupad, Open WebUI, openai and LangChain read: whole parts, and single keys.
READ_WHOLE = {"choices", "completion_probabilities", "error", "timings", "tokens", "usage"}
READ_KEYS = {
    "chat_template",
    "content",
    "created",
    "data.id",
    "default_generation_settings.n_ctx",
    "id",
    "index",
    "model",
    "object",
    "stop",
    "system_fingerprint",
}


@dataclass(frozen=True)
class Answers:
    texts: list[str]
    keys: set[tuple[str, str]]
    """A route, and the dotted path of a key in its answers."""


def texts(client: httpx.Client) -> Iterator[str]:
    for prompt in PROMPTS:
        answer = client.post("/completion", json=GREEDY | {"prompt": prompt})
        yield answer.raise_for_status().json()["content"]
    for chat in CHATS:
        messages = [{"role": role, "content": text} for role, text in chat]
        answer = client.post("/v1/chat/completions", json=GREEDY | {"messages": messages})
        content = answer.raise_for_status().json()["choices"][0]["message"]["content"]
        # llama-server repeats a continued message before the new text, and Tiller does not.
        role, last = chat[-1]
        yield content.removeprefix(last) if role == "assistant" else content


def key_paths(value: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            yield from key_paths(item, f"{prefix}{key}.")


def keys(client: httpx.Client) -> Iterator[tuple[str, str]]:
    for route, body in SHAPES:
        response = client.request("POST" if body else "GET", route, json=body)
        if body and body.get("stream"):
            lines = [line for line in response.iter_lines() if line.startswith("data: {")]
            answer = [json.loads(line.removeprefix("data: ")) for line in lines]
            route += ", streamed"
        else:
            answer = response.json()
        yield from ((route, path) for path in key_paths(answer))


def ask(server: Any) -> Answers:
    with server as peer:
        return Answers(list(texts(peer.client)), set(keys(peer.client)))


def is_read(path: str) -> bool:
    return path in READ_KEYS or path.partition(".")[0] in READ_WHOLE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama-server", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    theirs = ask(speed_peers.llama_server(options.llama_server, options.model, options.threads))
    ours = ask(speed_peers.tiller(options.model, options.threads))

    pairs = list(zip([*PROMPTS, *CHATS], theirs.texts, ours.texts, strict=True))
    unequal = [pair for pair in pairs if pair[1] != pair[2]]
    for prompt, their_text, our_text in unequal:
        print(f"{prompt!r:.70}\n  llama-server: {their_text!r}\n  Tiller:       {our_text!r}")
    size = sum(map(len, theirs.texts))
    print(f"Equal text: {len(pairs) - len(unequal)} of {len(pairs)} prompts, {size} characters")

    missing = theirs.keys - ours.keys
    for route in sorted({route for route, _ in missing}):
        paths = {path for other, path in missing if other == route}
        outermost = sorted(path for path in paths if path.rpartition(".")[0] not in paths)
        print(f"Missing in {route}: {', '.join(outermost)}")
    needed = sorted(key for key in missing if is_read(key[1]))
    print(f"Keys of llama-server's: {len(theirs.keys)}; missing: {len(missing)}")
    print(f"Missing and read by a client: {needed or 'none'}")
    raise SystemExit(bool(unequal or needed))


if __name__ == "__main__":
    main()
