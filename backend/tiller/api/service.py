"""The service behind every dialect: the server's options and the loaded model."""

import copy
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from fastapi import Depends, Request

from tiller.api.errors import ApiError
from tiller.api.gguf_defaults import with_gguf_defaults
from tiller.api.request_preparer import RequestPreparer
from tiller.api.steered import SCOPE_KEY, SteeredModel
from tiller.api.vision import PictureEncoder
from tiller.engine import Embedder, Engine
from tiller.guards import KeyRing
from tiller.prompts import PromptService
from tiller.prompts.tokenizer import Tokenizer
from tiller.protocol.errors import ErrorReason
from tiller.settings import GenerationSettings, parse_settings, settings_report

Runner = TypeVar("Runner", bound=Engine | Embedder)


@dataclass(frozen=True)
class ApiOptions:
    defaults: GenerationSettings = field(default_factory=GenerationSettings)
    alias: str | None = None
    """The model's name in answers; further names may follow after commas."""
    keys: KeyRing = field(default_factory=KeyRing)
    admins: Collection[str] = ()
    """With keys, the names that may change the server for everyone."""
    cors_origins: Sequence[str] = ()
    chat_template: str | None = None
    """Jinja source or a built-in's name, in place of the model's own template."""
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    reasoning_format: Literal["auto", "none"] = "auto"
    user_name: str = ""
    assistant_name: str = ""
    slots: bool = True
    slot_save_path: Path | None = None
    cache_disk_path: Path | None = None
    """Where cached prompts are erased, also those of earlier runs and other models."""
    metrics: bool = False
    verbose: bool = False
    """The default of a request's `verbose` field."""
    system_prompt: str = ""
    """The server's system prompt, which goes before that of any conversation."""
    infill_size: int = 2048
    """How many tokens around the cursor /infill keeps: the batch size, as in llama-server."""
    spm_infill: bool = False
    """Whether a fill-in-the-middle prompt has the suffix before the prefix."""
    is_named: bool = False
    """Whether these are the options of a steered model, and not only the server's flags."""


class BaseService(Generic[Runner]):
    """A loaded model, for generation or for embeddings."""

    tokenizer: Tokenizer
    purpose = "completion"
    has_vision = False

    def __init__(self, engine: Runner, options: ApiOptions) -> None:
        self.engine: Runner = engine
        self.options = options
        self.vocabulary = engine.vocabulary
        aliases = [name.strip() for name in (options.alias or "").split(",") if name.strip()]
        self.aliases = aliases or [engine.model.path.name]
        self.name = self.aliases[0]
        self.build = f"tiller-{version('tiller')}-llama.cpp-{engine.model.library_version}"
        self.build += f"-kernels-{engine.model.kernels or 'off'}"
        self.started = int(time.time())

    def with_options(self, **changes: Any) -> Self:
        """A view of this service with other options. It shares the engine."""
        view = copy.copy(self)
        view.options = replace(self.options, **changes)
        return view

    def as_steered(self, steered: SteeredModel) -> Self:
        """A view of this service with a steered model's name and defaults. It shares the engine."""
        view = self.with_options(
            defaults=parse_settings(steered.settings, self.options.defaults),
            system_prompt=steered.system_prompt or self.options.system_prompt,
            is_named=True,
        )
        view.name, view.aliases = steered.name, [steered.name]
        return view


class EmbeddingService(BaseService[Embedder]):
    def __init__(self, engine: Embedder, options: ApiOptions) -> None:
        super().__init__(engine, options)
        self.tokenizer = Tokenizer(engine.vocabulary)
        self.purpose = "reranking" if engine.pooling == "rank" else "embedding"


class Service(BaseService[Engine]):
    def __init__(self, engine: Engine, options: ApiOptions) -> None:
        defaults = with_gguf_defaults(options.defaults, engine.model)
        super().__init__(engine, replace(options, defaults=defaults))
        self.prompts = PromptService(
            engine.vocabulary, options.chat_template or engine.model.chat_template
        )
        self.tokenizer = self.prompts.tokenizer
        self.preparer = RequestPreparer()
        self.picture_encoder = PictureEncoder(engine.projector)
        self.has_vision = engine.projector is not None

    def report(self, settings: GenerationSettings) -> dict[str, Any]:
        return settings_report(
            self.engine.resolve(settings), model=self.name, n_ctx=self.engine.n_ctx
        )


class Loader:
    def __init__(self, engine: Future[Runner], options: ApiOptions) -> None:
        self._engine: Future[Any] = engine
        self.options = options
        self._service: Service | EmbeddingService | None = None
        self.steered = lru_cache(maxsize=32)(self._steered)

    def service(self) -> Service | EmbeddingService:
        if self._service is None:
            if not self._engine.done():
                raise ApiError(503, "Loading model", reason=ErrorReason.MODEL_LOADING)
            if self._engine.exception():
                raise ApiError(500, "The model failed to load.")
            engine = self._engine.result()
            kind = EmbeddingService if isinstance(engine, Embedder) else Service
            self._service = kind(engine, self.options)
        return self._service

    def _steered(self, steered_json: bytes) -> Service | EmbeddingService:
        steered = SteeredModel.model_validate_json(steered_json)
        return self.service() if steered.is_sole else self.service().as_steered(steered)


async def _any_service(request: Request) -> Service | EmbeddingService:
    loader: Loader = request.app.state.loader
    steered_json = request.scope.get(SCOPE_KEY)
    return loader.steered(steered_json) if steered_json else loader.service()


async def _service(request: Request) -> Service:
    if isinstance(service := await _any_service(request), Service):
        return service
    raise ApiError(501, f"{service.name} is loaded to embed or rank texts, and writes none.")


async def _embedding_service(request: Request) -> EmbeddingService:
    if isinstance(service := await _any_service(request), EmbeddingService):
        return service
    raise ApiError(
        501,
        f"{service.name} is loaded to write, and does not serve {request.url.path}; "
        "see --embeddings and --reranking.",
    )


ServiceDep = Annotated[Service, Depends(_service)]
EmbeddingServiceDep = Annotated[EmbeddingService, Depends(_embedding_service)]
AnyServiceDep = Annotated[Service | EmbeddingService, Depends(_any_service)]
