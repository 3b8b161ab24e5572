"""What the steering and IFEval benchmarks share: recipes, replies and intervals."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import httpx
from tqdm import tqdm

from bench.steering_cases import PLAIN_ASSISTANT

RECIPE_HELP = 'each a scale ("1" is no guidance), or a guarded one ("guard:3")'
_AT_ONCE = 24
_Z_95 = 1.96


@dataclass(frozen=True)
class Reply:
    text: str
    ended_itself: bool


def recipe_fields(recipe: str) -> dict[str, Any]:
    return {
        "cfg_negative_prompt": PLAIN_ASSISTANT,
        "cfg_scale": float(recipe.removeprefix("guard:")),
        "cfg_guard": recipe.startswith("guard:"),
    }


def replies(url: str, bodies: Sequence[dict[str, Any]]) -> list[Reply]:
    """Chat completions with the server's default samplers, in the order of `bodies`."""
    with httpx.Client(base_url=url, timeout=None, trust_env=False) as client:

        def ask(body: dict[str, Any]) -> Reply:
            response = client.post("/v1/chat/completions", json=body).raise_for_status()
            choice = response.json()["choices"][0]
            return Reply(choice["message"]["content"] or "", choice["finish_reason"] == "stop")

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(tqdm(pool.map(ask, bodies), total=len(bodies), disable=None, leave=False))


def share(outcomes: Sequence[bool]) -> str:
    """A percentage with Wilson's 95% interval."""
    n, p = len(outcomes), sum(outcomes) / len(outcomes)
    spread = _Z_95**2 / n
    centre = (p + spread / 2) / (1 + spread)
    half = math.sqrt(spread * (p * (1 - p) + spread / 4)) / (1 + spread)
    return f"{100 * p:.0f} ({100 * (centre - half):.0f}–{100 * (centre + half):.0f})"
