"""llama.cpp's routes and OpenAI's, with their errors, keys and metrics."""

from tiller.api.app import create_app
from tiller.api.service import ApiOptions

__all__ = ["ApiOptions", "create_app"]
