"""Find, download and convert models."""

from tiller.weights.convert import WEIGHT_TYPES, convert
from tiller.weights.errors import WeightsError
from tiller.weights.files import check_gguf
from tiller.weights.hub import DEFAULT_MODEL, fetch_checkpoint, fetch_model

__all__ = [
    "DEFAULT_MODEL",
    "WEIGHT_TYPES",
    "WeightsError",
    "check_gguf",
    "convert",
    "fetch_checkpoint",
    "fetch_model",
]
