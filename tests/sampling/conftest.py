import numpy as np
import pytest

from tiller.llama import Model, ModelOptions
from tiller.sampling import Sampler
from tiller.settings import parse_settings

NEUTRAL = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1, "seed": 1}


@pytest.fixture(scope="session")
def vocabulary(tiny_model_path):
    return Model(ModelOptions(tiny_model_path)).vocabulary


@pytest.fixture
def sampler(vocabulary):
    """A sampler with everything off but the given settings."""

    def make(prompt=(), weights=(), **settings):
        parsed = parse_settings(NEUTRAL | settings)
        return Sampler(parsed, vocabulary, prompt=list(prompt), weights=weights, n_ctx=64)

    return make


@pytest.fixture
def row(vocabulary):
    """Logits from `{token: probability}`; all other tokens are next to impossible."""

    def make(probabilities, offset=10.0):
        logits = np.full(vocabulary.size, -40, np.float32)
        logits[list(probabilities)] = np.log(list(probabilities.values()))
        return logits + np.float32(offset)

    return make
