"""/api/embed, and the older /api/embeddings."""

from typing import Annotated, Any

import numpy as np
from fastapi import Request, Response
from pydantic import BeforeValidator, Field
from starlette.concurrency import run_in_threadpool

from tiller.api.delivery import json_response, while_connected
from tiller.api.embedding_inputs import (
    EmbedderBody,
    EmbeddingBody,
    input_tokens,
    normalized,
    within_limits,
)
from tiller.api.errors import ApiError
from tiller.api.ollama.envelope import Envelope, KeepAliveBody, ollama_router
from tiller.api.ollama.options import Options, note_load_options
from tiller.api.openapi import body_spec
from tiller.api.response_fields import Json
from tiller.api.service import EmbeddingService, EmbeddingServiceDep
from tiller.protocol.fields import without_nulls

router = ollama_router()


def _as_list(value: Any) -> Any:
    return [value] * bool(value) if isinstance(value, str) else within_limits(value)


class VectorBody(KeepAliveBody, EmbedderBody):
    options: Options = Options()
    truncate: bool = Field(default=True, description="Cut a text that is too long.")
    dimensions: int = Field(default=0, ge=0, description="Keep the first values only. 0 is all.")


class EmbedBody(VectorBody):
    input: Annotated[
        list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])
    ] = Field(default=[], description="None only loads the model.")


class PromptEmbeddingBody(VectorBody):
    prompt: str = ""


@router.post("/api/embed", openapi_extra=body_spec(EmbedBody))
async def embed(request: Request, service: EmbeddingServiceDep) -> Response:
    """One vector of length 1 for each input. It needs `--embeddings`."""
    envelope = Envelope(request)
    body, _ = await run_in_threadpool(EmbedBody.read, await request.body())
    answer = await _embedded(request, service, envelope, body, body.input, norm=2)
    return await run_in_threadpool(json_response, answer)


@router.post("/api/embeddings", include_in_schema=False)
async def embed_prompt(request: Request, service: EmbeddingServiceDep) -> Response:
    """As in Ollama, this route's vector is not normalized."""
    envelope = Envelope(request)
    body, _ = await run_in_threadpool(PromptEmbeddingBody.read, await request.body())
    answer = await _embedded(request, service, envelope, body, _as_list(body.prompt), norm=-1)
    return json_response({"embedding": next(answer["embeddings"], []), **envelope.ignored.report})


async def _embedded(
    http: Request,
    service: EmbeddingService,
    envelope: Envelope,
    body: VectorBody,
    texts: list[str],
    norm: int,
) -> Json:
    envelope.accept(service, body)
    note_load_options(without_nulls(dict(body.options)), service.engine.n_ctx, envelope.ignored)
    if service.engine.pooling == "none":
        raise ApiError(400, "One vector for a text needs --pooling mean, cls or last.")
    asked = EmbeddingBody.model_construct(
        input=texts, dimensions=body.dimensions or None, embd_normalize=norm
    )
    cuts = envelope.ignored if body.truncate else None
    inputs = await run_in_threadpool(input_tokens, service, asked, cuts)
    vectors: Any = []
    if inputs:
        results = await while_connected(http, service.engine.embed(inputs))
        vectors = await run_in_threadpool(normalized, np.concatenate(results), asked)
    return {
        "model": envelope.model,
        "embeddings": (vector.tolist() for vector in vectors),
        **envelope.durations(),
        "prompt_eval_count": sum(map(len, inputs)),
        **envelope.ignored.report,
    }
