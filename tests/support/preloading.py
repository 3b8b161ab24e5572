"""What the fork server does once, so that no `tiller` that it forks has to."""

import gc
import importlib

import tiller.cli.child
import tiller.cli.serve
import tiller.cli.worker  # noqa: F401
from tiller.protocol.fields import RequestFields
from tiller.web.rendering import PageRenderer


def _build_validators(model):
    model.model_rebuild()
    for subclass in model.__subclasses__():
        _build_validators(subclass)


# multiprocessing runs the parent's main module, which is pytest's, again in each child.
# The others are imported when a server starts, or at its first request.
for name in ("pytest", "anyio._backends._asyncio", "httpcore", "uvicorn.protocols.http.auto"):
    importlib.import_module(name)
_build_validators(RequestFields)
PageRenderer(prefix="")
gc.freeze()
