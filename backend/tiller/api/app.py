"""The API as an ASGI application."""

import functools
from concurrent.futures import Future

from fastapi import APIRouter, FastAPI
from starlette.exceptions import HTTPException

from tiller.api.access import AuthMiddleware, Cors
from tiller.api.anthropic import messages
from tiller.api.errors import respond_with_error
from tiller.api.llama_cpp import (
    completion,
    embeddings,
    infill,
    lora_adapters,
    metrics,
    rerank,
    slot_files,
    status,
    tokenize,
)
from tiller.api.native import cache, chat, wishes
from tiller.api.ollama import embeddings as ollama_embeddings
from tiller.api.ollama import models as ollama_models
from tiller.api.ollama import replies as ollama_replies
from tiller.api.openai import chat_completions, responses, text_completions
from tiller.api.openai import embeddings as openai_embeddings
from tiller.api.openapi import describe
from tiller.api.service import ApiOptions, Loader, Runner


def create_app(engine: Future[Runner], options: ApiOptions) -> FastAPI:
    """Routes answer 503 until `engine` has loaded. The caller closes it, and checks the Host."""
    app = FastAPI(
        # FastAPI's own pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        exception_handlers={HTTPException: respond_with_error},
    )
    app.state.loader = Loader(engine, options)
    app.state.model_directory = ollama_models.SingleModel(app.state.loader)
    modules = (
        completion,
        infill,
        text_completions,
        chat_completions,
        chat,
        wishes,
        responses,
        messages,
        openai_embeddings,
        embeddings,
        rerank,
        tokenize,
        status,
        slot_files,
        cache,
        lora_adapters,
        metrics,
        ollama_replies,
        ollama_embeddings,
        ollama_models,
    )
    routers: list[APIRouter] = [module.router for module in modules]
    # `include_router` would build each route a second time.
    app.router.routes += [route for router in routers for route in router.routes]
    app.add_middleware(AuthMiddleware, keys=options.keys, origins=options.cors_origins)
    app.add_middleware(Cors, origins=options.cors_origins)
    description = functools.partial(describe, routers, needs_key=bool(options.keys))
    app.openapi = functools.cache(description)  # type: ignore[method-assign]
    return app
