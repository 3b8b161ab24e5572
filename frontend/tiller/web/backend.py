"""The chat's client of the backend, and the shapes that it reads."""

import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from tiller.web.errors import BackendAway, Refusal

PROPS_TIMEOUT = 3.0
CALL_TIMEOUT = 30.0
DOWN = "The model server is not answering."


class Choice(BaseModel):
    id: str | int
    label: str


class Control(BaseModel):
    name: str
    label: str
    help: str
    group: str
    type: str
    min: int | float | None = None
    max: int | float | None = None
    step: float | None = None
    slider_min: float | None = None
    slider_max: float | None = None
    choices: list[Choice] | None = None


class BuiltInTemplate(BaseModel):
    id: str
    label: str
    definition: dict[str, Any]


class Props(BaseModel):
    default_generation_settings: dict[str, Any]
    controls: list[Control]
    templates: list[BuiltInTemplate]
    cfg_suggested_scale: float
    user_name: str = ""
    assistant_name: str = ""
    eos_token: str = ""

    @property
    def model(self) -> str:
        return str(self.default_generation_settings["model"])

    @property
    def defaults(self) -> dict[str, Any]:
        """The default of every setting that has a control."""
        return {
            each.name: self.default_generation_settings.get(each.name) for each in self.controls
        }


class WeightedPrompt(BaseModel):
    prompt: str
    tokens: list[int]
    weight: float


@dataclass(frozen=True)
class Branch:
    label: str
    prompt: str
    tokens: list[int]


class Prompts(BaseModel):
    """The answer of /apply-template."""

    prompt: str
    tokens: list[int]
    cfg_negative_prompt: str | None
    cfg_negative_tokens: list[int] | None
    cfg_prompts: list[WeightedPrompt]
    stop: list[str]
    first_message: int
    n_ctx: int
    thinking_open: bool

    @property
    def branches(self) -> list[Branch]:
        branches = [Branch("Main", self.prompt, self.tokens)]
        if self.cfg_negative_tokens is not None:
            text = self.cfg_negative_prompt or ""
            branches.append(Branch("Negative", text, self.cfg_negative_tokens))
        for number, row in enumerate(self.cfg_prompts, 1):
            branches.append(Branch(f"Prompt {number}", row.prompt, row.tokens))
        return branches


@dataclass(frozen=True)
class Caller:
    """Whose work a request is. A balancer routes by conversation; caches are kept per person."""

    person: str
    conversation: str

    @property
    def headers(self) -> dict[str, str]:
        return {
            "X-Tiller-Person": quote(self.person, safe=""),
            "X-Tiller-Conversation": quote(self.conversation, safe=""),
        }


Shape = TypeVar("Shape", bound=BaseModel)


class Backend:
    """Every method raises BackendAway, or a Refusal in the backend's words."""

    def __init__(self, url: str, key: str | None) -> None:
        self._client = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            # The backend queues work itself, and a proxy meant for downloads must not see chats.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
            trust_env=False,
        )
        # So that pages keep their controls while the backend is away.
        self.last_props: Props | None = None

    async def props(self) -> Props:
        with _reachable():
            response = await self._client.get("props", timeout=PROPS_TIMEOUT)
        self.last_props = _read(response, Props)
        return self.last_props

    async def apply_template(self, body: dict[str, Any], caller: Caller) -> Prompts:
        return _read(await self._post("apply-template", body, caller), Prompts)

    async def detokenize(self, tokens: list[int], caller: Caller) -> str:
        response = await self._post("detokenize", {"tokens": tokens}, caller)
        _check(response)
        return str(response.json()["content"])

    async def complete(
        self, body: dict[str, Any], caller: Caller
    ) -> AsyncGenerator[dict[str, Any], None]:
        """The events of a completion, up to the final one. Closing this cancels the work."""
        # A queued request is silent for as long as it waits.
        timeout = httpx.Timeout(CALL_TIMEOUT, read=None)
        body = body | {"stream": True, "context_shift": False, "return_progress": True}
        with _reachable():
            async with self._client.stream(
                "POST", "completion", json=body, headers=caller.headers, timeout=timeout
            ) as response:
                if response.is_error:
                    await response.aread()
                    _check(response)
                async for event in _events(response):
                    if "error" in event:
                        raise Refusal(event["error"]["message"], 502)
                    yield event
                    if event.get("stop"):
                        return
        raise BackendAway(DOWN)

    async def close(self) -> None:
        await self._client.aclose()

    async def _post(self, path: str, body: dict[str, Any], caller: Caller) -> httpx.Response:
        with _reachable():
            return await self._client.post(
                path, json=body, headers=caller.headers, timeout=CALL_TIMEOUT
            )


async def _events(response: httpx.Response) -> AsyncGenerator[dict[str, Any], None]:
    # Not aiter_lines, which also breaks at U+2028 and other signs that JSON leaves unescaped.
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                yield json.loads(line.removeprefix(b"data:"))


@contextmanager
def _reachable() -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as error:
        raise BackendAway(DOWN) from error


def _check(response: httpx.Response) -> None:
    if response.is_success:
        return
    if response.status_code == 401:
        raise BackendAway("The model server wants a key that this chat lacks: see --backend-key.")
    try:
        message = str(response.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        # Not the backend's own answer, but a proxy's.
        raise BackendAway(f"{DOWN} Its address gives status {response.status_code}.") from None
    if message.startswith("Loading model"):
        raise BackendAway("The model is loading.")
    raise Refusal(message, 400 if response.is_client_error else 502)


def _read(response: httpx.Response, shape: type[Shape]) -> Shape:
    _check(response)
    try:
        return shape.model_validate_json(response.content)
    except ValidationError:
        raise BackendAway("What answers at the backend's address is not Tiller.") from None
