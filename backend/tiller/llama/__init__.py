"""The only importer of llama_cpp: model, context, vocabulary and native samplers."""

from tiller.llama.context import Batch, Context, Logits
from tiller.llama.library import LlamaError
from tiller.llama.model import Model
from tiller.llama.options import ContextOptions, ModelOptions
from tiller.llama.samplers import Candidates, NativeSampler
from tiller.llama.vocabulary import Vocabulary

__all__ = [
    "Batch",
    "Candidates",
    "Context",
    "ContextOptions",
    "LlamaError",
    "Logits",
    "Model",
    "ModelOptions",
    "NativeSampler",
    "Vocabulary",
]
