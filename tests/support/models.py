"""The real models, downloaded and converted once and then kept in Tiller's own cache."""

from pathlib import Path

from tiller.weights.hub import fetch_model

TEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def cached_model(repo: str = TEST_MODEL, weight_type: str = "q8_0") -> Path:
    return fetch_model(f"{repo}:{weight_type}")
