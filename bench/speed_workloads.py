"""What the speed benchmark asks of a server. Each measurement takes a peer and a seed."""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from bench.speed_peers import Peer, Timed

Measure = Callable[[Peer, int], float]

PIRATE = "You are a pirate. Always talk like a pirate."
PLAIN = "You are a helpful assistant."
TOPICS = ["a lighthouse", "a glacier", "a market", "an orchestra", "a desert", "a library"]
PASSAGE = (
    "The harbour office opens at seven and closes at four. Boats longer than twelve metres must "
    "book a berth two days ahead, and pay the fee before they tie up. Fuel is sold on the north "
    "quay, where smoking is forbiden. Fresh water is free, but hoses must be put back after use. "
    "Rubbish goes in the green bins behind the crane, and old oil in the tank beside them. In a "
    "storm the outer gate is shut, and a red light shows on the pier until it is safe to leave."
)
REPLY_TOKENS = 48
LONG_TOKENS = 3000
# Roughly how many KV cells a branch does not share, in the middle of a reply.
_OWN_CELLS = 55
# The settings that the chat sends at a high strength, which cost most.
_GUIDANCE = {"cfg_scale": 2, "cfg_plausibility": 0.1}


def turn(message: str) -> str:
    return f"<|im_start|>user\n{message}<|im_end|>\n<|im_start|>assistant\n"


def chat(system: str, message: str) -> str:
    return f"<|im_start|>system\n{system}<|im_end|>\n{turn(message)}"


def prompts(guided: bool, render: Callable[[str], Any], system: str = PIRATE) -> dict[str, Any]:
    negative = {"cfg_negative_prompt": render(PLAIN), **_GUIDANCE} if guided else {}
    return {"prompt": render(system), **negative}


def story(seed: int) -> str:
    return f"Write a long story about {TOPICS[seed % len(TOPICS)]}."


def filler(length: int, seed: int) -> list[int]:
    """Tokens that no cache has seen."""
    return random.Random(f"{length} {seed}").choices(range(300, 20_000), k=length)


@dataclass(frozen=True)
class Writing:
    """Tokens a second, of all users together, once the last of them has a first token."""

    guided: bool = False
    users: int = 1
    context: int = 0
    shares_context: bool = True
    """Whether the branches share the context as a prefix. In a chat they diverge before it."""

    @property
    def rows(self) -> int:
        return self.users * (1 + self.guided)

    @property
    def cells_per_row(self) -> int:
        return self.context + _OWN_CELLS

    @property
    def cells(self) -> int:
        copies = 1 if self.shares_context else self.rows
        return copies * self.context + self.rows * _OWN_CELLS

    def __call__(self, peer: Peer, seed: int) -> float:
        def user(number: int) -> Timed:
            fields = prompts(self.guided, lambda system: self._prompt(system, seed + number))
            return peer.complete(**fields, max_tokens=REPLY_TOKENS, seed=self.users * seed + number)

        with ThreadPoolExecutor(self.users) as pool:
            replies = list(pool.map(user, range(self.users)))
        start = max(reply.arrivals[0] for reply in replies)
        end = min(reply.arrivals[-1] for reply in replies)
        return sum(reply.tokens_between(start, end) for reply in replies) / (end - start)

    def _prompt(self, system: str, seed: int) -> list[int | str]:
        is_apart = system == PLAIN and not self.shares_context
        return [*filler(self.context, is_apart), chat(system, story(seed))]


def rewriting(peer: Peer, seed: int) -> float:
    message = f"Repeat this text with its spelling corrected:\n\n{PASSAGE}"
    fields = prompts(True, lambda system: chat(system, message), "You are a careful proofreader.")
    sampling = {"temperature": 0, "repeat_penalty": 1, "ignore_eos": False}
    return peer.complete(**fields, **sampling, max_tokens=128, seed=seed).rate


@dataclass(frozen=True)
class Reading:
    """A prompt's tokens, divided by the time to the reply's first token."""

    tokens: int

    def __call__(self, peer: Peer, seed: int) -> float:
        return self.tokens / peer.complete(prompt=filler(self.tokens, seed), max_tokens=1).wait


def resident(peer: Peer, seed: int) -> float:
    """Megabytes after a prompt that fills a batch, and touches every expert."""
    peer.complete(prompt=filler(512, 0), max_tokens=1)
    return peer.megabytes


@dataclass(frozen=True)
class FirstToken:
    """Seconds until a reply starts, after a message of about 30 tokens that is new to the cache."""

    guided: bool = False
    second_turn: bool = False
    warmed: bool = False
    """Whether the message, less its last three words, was prefilled while it was typed."""

    def __call__(self, peer: Peer, seed: int) -> float:
        chance = random.Random(f"{self} {seed}")
        first, second = (chance.choices(PASSAGE.split(), k=24) for _ in range(2))
        history = ""

        def saying(words: list[str]) -> dict[str, Any]:
            if not history:
                return prompts(self.guided, lambda system: chat(system, " ".join(words)))
            new = history + turn(" ".join(words))
            return prompts(self.guided, lambda system: chat(system, " ".join(first)) + new)

        if self.second_turn:
            reply = peer.post(**saying(first), n_predict=8, seed=seed)
            history = reply["content"] + "<|im_end|>\n"
        if self.warmed:
            peer.post(**saying(second[:-3]), n_predict=0)
        return peer.complete(**saying(second), max_tokens=1, seed=seed).wait
