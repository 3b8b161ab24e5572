"""The OpenAPI description. Routes read their own bodies, so their schemas are attached here."""

from collections import UserDict
from collections.abc import Callable, Iterable
from functools import cached_property
from importlib.metadata import version
from typing import Any, cast

from fastapi import APIRouter, FastAPI

from tiller.api.access import PUBLIC_PATHS
from tiller.api.bodies import Body
from tiller.api.response_fields import Json
from tiller.protocol.errors import ErrorResponse
from tiller.settings import request_schema

ERROR_RESPONSES: dict[int | str, Json] = {
    "4XX": {"model": ErrorResponse, "description": "The request is at fault."},
    "5XX": {"model": ErrorResponse, "description": "Loading, busy, switched off or failed."},
}


class _Deferred(UserDict[str, Any]):
    """A route's `openapi_extra`, built when it is first read. Schemas would slow every start."""

    def __init__(self, build: Callable[[], Json]) -> None:
        self._build = build

    @cached_property
    def data(self) -> Json:  # type: ignore[override]
        return self._build()


def body_spec(body: type[Body], *, with_settings: bool = False) -> Json:
    return cast(Json, _Deferred(lambda: _body_spec(body, with_settings)))


def _body_spec(body: type[Body], with_settings: bool) -> Json:
    schemas = [request_schema()] if with_settings else []
    schemas.append(body.model_json_schema())
    definitions = {
        name: part for schema in schemas for name, part in schema.get("$defs", {}).items()
    }
    properties = {name: part for schema in schemas for name, part in schema["properties"].items()}
    schema = {
        "type": "object",
        "required": schemas[-1].get("required", []),
        "properties": _inlined(properties, definitions),
    }
    return json_body(schema)


def json_body(schema: Json, *, required: bool = True) -> Json:
    return {
        "requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}
    }


def generation_spec(body: type[Body], stream_type: str = "text/event-stream") -> Json:
    streamed: Json = {"200": {"content": {stream_type: {}}}}
    return cast(Json, _Deferred(lambda: _body_spec(body, True) | {"responses": streamed}))


def describe(routers: Iterable[APIRouter], *, needs_key: bool) -> Json:
    app = FastAPI(
        title="Tiller",
        version=version("tiller"),
        description="llama.cpp's and OpenAI's completion APIs, with classifier-free guidance.",
        responses=ERROR_RESPONSES,
    )
    for router in routers:
        app.include_router(router)
    description = app.openapi()
    if needs_key:
        _add_security_schemes(description)
    return description


def _add_security_schemes(description: Json) -> None:
    """Marks the operations that need an API key. FastAPI cannot infer that from a middleware."""
    description["components"]["securitySchemes"] = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "header": {"type": "apiKey", "in": "header", "name": "X-Api-Key"},
    }
    for path, operations in description["paths"].items():
        for operation in operations.values():
            if path not in PUBLIC_PATHS:
                operation["security"] = [{"bearer": []}, {"header": []}]


def _inlined(schema: Any, definitions: Json) -> Any:
    """Inlines each `$ref`, since `#/$defs` would not resolve inside the OpenAPI document."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        rest = {key: value for key, value in schema.items() if key != "$ref"}
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]] | rest, definitions)
    return {key: _inlined(value, definitions) for key, value in schema.items()}
