"""What all of Ollama's routes share: model names, `keep_alive`, durations and error shape."""

import re
import time
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from fastapi import APIRouter, Request
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from tiller.api.bodies import Body
from tiller.api.errors import ApiError
from tiller.api.ignored_items import IgnoredItems
from tiller.api.openapi import ERROR_RESPONSES
from tiller.api.response_fields import Json
from tiller.api.service import EmbeddingService, Service
from tiller.api.steered import SCOPE_KEY

LATEST = ":latest"
# A router tells its child when the request arrived, and whether it follows `keep_alive`.
RECEIVED_HEADER = "x-tiller-received-ns"
EXPIRES_HEADER = "x-tiller-expires"
NEVER_UNLOADS = (
    "a server of one model keeps it loaded; start it with --sleep-idle-seconds or --models-dir"
)
_LONGEST_QUOTED_NAME = 200
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_TERM = f"({_NUMBER})({'|'.join(_SECONDS)})"


class PlainError(BaseModel):
    error: str


def ollama_router() -> APIRouter:
    errors = {status: each | {"model": PlainError} for status, each in ERROR_RESPONSES.items()}
    return APIRouter(tags=["Ollama"], responses=errors)


def _seconds(value: Any) -> Any:
    """Reads a duration as Go writes it, such as 1h30m."""
    if not isinstance(value, str):
        return value
    if not value:
        return None
    if re.fullmatch(f"[+-]?{_NUMBER}", value):
        return float(value)
    if not re.fullmatch(f"[+-]?(?:{_TERM}){{1,{len(_SECONDS)}}}", value):
        raise ValueError('must be seconds, or a duration such as "5m" or "1h30m"')
    total = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, value))
    return -total if value.startswith("-") else total


class ModelBody(Body):
    model: str = Field(
        default="", description="A name from /api/tags. Without one, the default model."
    )
    name: str = Field(default="", description="The older name of `model`.")

    @model_validator(mode="after")
    def _either_name(self) -> Self:
        """Go's client sends both fields, and one of them empty."""
        self.model = self.model or self.name
        return self


class KeepAliveBody(ModelBody):
    keep_alive: Annotated[
        float | None, BeforeValidator(_seconds, json_schema_input_type=float | str | None)
    ] = Field(default=None, description="Unload the model after this long. Below 0 is never.")


def tagged(name: str) -> str:
    """Ollama's names all have a tag, and its clients add the default one before they compare."""
    return name if ":" in name else name + LATEST


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.fromtimestamp(time.time() if seconds is None else seconds, UTC)
    return moment.isoformat().replace("+00:00", "Z")


def check_name(http: Request, service: Service | EmbeddingService, name: str) -> None:
    """Refuses the name of another model. A router has chosen its child by the name already."""
    if name and SCOPE_KEY not in http.scope and tagged(name) not in map(tagged, service.aliases):
        raise ApiError(
            404,
            f"model '{name[:_LONGEST_QUOTED_NAME]}' not found; the only one here is "
            f"{tagged(service.name)}, and --alias gives it more names.",
        )


class Envelope:
    """The fields around one request's answer."""

    def __init__(self, http: Request) -> None:
        self._http = http
        self._started = time.time_ns()
        self._from_router = http.headers if SCOPE_KEY in http.scope else {}
        self.ignored = IgnoredItems()
        self.model = ""

    @property
    def is_routed(self) -> bool:
        return bool(self._from_router)

    def accept(self, service: Service | EmbeddingService, body: KeepAliveBody) -> None:
        check_name(self._http, service, body.model)
        self.model = body.model or tagged(service.name)
        wants_expiry = body.keep_alive is not None and body.keep_alive >= 0
        if wants_expiry and EXPIRES_HEADER not in self._from_router:
            reason = "it needs a key in --models-admin, and a server that loads models on demand"
            self.ignored.add(
                "keep_alive", "keep_alive", reason if self.is_routed else NEVER_UNLOADS
            )

    def durations(self) -> Json:
        """In nanoseconds. The load is the time that the request has waited in a router."""
        received = int(self._from_router.get(RECEIVED_HEADER, self._started))
        return {
            "total_duration": time.time_ns() - received,
            "load_duration": self._started - received,
        }


def finished_without_reply(model: str, reason: str, *, is_chat: bool) -> Json:
    """The answer to a request that only loads or unloads."""
    empty = {"message": {"role": "assistant", "content": ""}} if is_chat else {"response": ""}
    return {"model": model, "created_at": timestamp(), **empty, "done": True, "done_reason": reason}
