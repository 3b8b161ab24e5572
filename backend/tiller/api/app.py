"""The API as an ASGI application."""

from concurrent.futures import Future
from importlib.metadata import version

from fastapi import FastAPI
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
from tiller.api.openai import chat_completions, responses, text_completions
from tiller.api.openai import embeddings as openai_embeddings
from tiller.api.openapi import ERROR_RESPONSES, add_security_schemes
from tiller.api.service import ApiOptions, Loader, Runner


def create_app(engine: Future[Runner], options: ApiOptions) -> FastAPI:
    """Routes answer 503 until `engine` has loaded. The caller closes it, and checks the Host."""
    app = FastAPI(
        title="Tiller",
        version=version("tiller"),
        description="llama.cpp's and OpenAI's completion APIs, with classifier-free guidance.",
        responses=ERROR_RESPONSES,
        # FastAPI's own pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        exception_handlers={HTTPException: respond_with_error},
    )
    app.state.loader = Loader(engine, options)
    for routes in (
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
    ):
        app.include_router(routes.router)
    app.add_middleware(AuthMiddleware, keys=options.keys, origins=options.cors_origins)
    app.add_middleware(Cors, origins=options.cors_origins)
    add_security_schemes(app.openapi(), needs_key=bool(options.keys))
    return app
