"""The routes that describe the server. None waits for the engine, and none shows user text."""

from fastapi import APIRouter, Request, Response

from tiller.api.access import owner_of
from tiller.api.delivery import json_response
from tiller.api.errors import ApiError
from tiller.api.llama_cpp.model_events import model_events
from tiller.api.response_fields import Json
from tiller.api.service import AnyServiceDep, EmbeddingService, Service, ServiceDep
from tiller.engine import SlotState
from tiller.parts import can_think
from tiller.prompts import MODEL_TEMPLATE
from tiller.protocol.props import BuiltInTemplate, Control, ModelProps, Props
from tiller.settings import SUGGESTED_GUIDANCE, chat_defaults, controls

router = APIRouter(tags=["Status"])


@router.get("/health")
@router.get("/v1/health", include_in_schema=False)
async def health(service: AnyServiceDep) -> Response:
    """200 once the model has loaded, and while the engine lives. It needs no key."""
    if not service.engine.healthy:
        raise ApiError(503, "The engine has stopped.")
    return json_response({"status": "ok"})


@router.get("/props")
async def props(service: AnyServiceDep) -> Response:
    """The model, and if it generates text, its default settings, controls and chat templates."""
    model, vocabulary = service.engine.model, service.vocabulary
    common = ModelProps(
        default_generation_settings={"n_ctx": service.engine.n_ctx},
        model_alias=service.name,
        model_path=str(model.path),
        model_ftype=model.ftype,
        bos_token="" if vocabulary.bos is None else vocabulary.detokenize([vocabulary.bos]),
        eos_token="" if vocabulary.eos is None else vocabulary.detokenize([vocabulary.eos]),
        modalities={"vision": service.has_vision, "video": False, "audio": False},
        build_info=service.build,
        devices=service.engine.devices,
    )
    if isinstance(service, Service):
        return json_response(_generation_props(service, common).model_dump())
    return json_response(common.model_dump() | {"pooling": service.engine.pooling})


def _generation_props(service: Service, common: ModelProps) -> Props:
    options, model, templates = service.options, service.engine.model, service.prompts.templates
    return Props(
        **common.model_dump(exclude={"default_generation_settings"}),
        default_generation_settings=service.report(options.defaults),
        system_prompt=options.system_prompt,
        user_name=options.user_name,
        assistant_name=options.assistant_name,
        total_slots=service.engine.n_parallel,
        chat_template=templates[MODEL_TEMPLATE].definition.source,
        endpoint_slots=options.slots,
        endpoint_metrics=options.metrics,
        can_warm=not (model.is_recurrent or model.sliding_window),
        controls=[Control(**control) for control in controls()],
        chat_defaults=chat_defaults(options.defaults),
        cfg_suggested=SUGGESTED_GUIDANCE,
        templates=[
            BuiltInTemplate(
                id=name,
                label=each.label,
                definition=each.definition.model_dump(),
                can_think=can_think(each.definition.source),
            )
            for name, each in templates.items()
        ],
        can_think=can_think(templates[MODEL_TEMPLATE].definition.source),
    )


@router.get("/v1/models", tags=["OpenAI"])
@router.get("/models", include_in_schema=False)
async def models(service: AnyServiceDep) -> Response:
    """The one model, in OpenAI's shape and in Ollama's."""
    ollama = {
        "name": service.name,
        "model": service.name,
        "type": "model",
        "capabilities": [service.purpose, *(["multimodal"] if service.has_vision else [])],
        "details": {"format": "gguf"},
    }
    return json_response({"object": "list", "data": [_model(service)], "models": [ollama]})


@router.get("/models/sse", include_in_schema=False)
async def events(request: Request) -> Response:
    async def statuses() -> dict[str, Json]:
        try:
            service = request.app.state.loader.service()
        except ApiError:
            return {}  # Until it has loaded, the model has no name.
        return {service.name: {"status": "loaded", "info": _model(service)}}

    return model_events(statuses)


@router.get("/v1/models/{name:path}", tags=["OpenAI"])
async def model(name: str, service: AnyServiceDep) -> Response:
    """The model, by its name."""
    if name not in service.aliases:
        raise ApiError(404, f"The only model here is {service.name}.")
    return json_response(_model(service))


def _model(service: Service | EmbeddingService) -> Json:
    loaded = service.engine.model
    return {
        "id": service.name,
        "aliases": service.aliases,
        "object": "model",
        "created": service.started,
        # Clients recognise the dialect by this.
        "owned_by": "llamacpp",
        "meta": {
            "vocab_type": service.vocabulary.type,
            "n_vocab": service.vocabulary.size,
            "n_ctx": service.engine.n_ctx,
            "n_ctx_train": loaded.n_ctx_train,
            "n_embd": loaded.n_embd,
            "n_params": loaded.n_params,
            "size": loaded.size,
            "devices": [each.model_dump() for each in service.engine.devices],
        },
    }


@router.get("/slots")
async def slots(request: Request, service: ServiceDep, fail_on_no_slot: str = "") -> Response:
    """Which slots are busy, with the progress of the caller's own requests."""
    if not service.options.slots:
        raise ApiError(501, "This server was started with --no-slots.")
    engine = service.engine
    busy = {state.slot: state for state in engine.slots()}
    if fail_on_no_slot and len(busy) >= engine.n_parallel:
        raise ApiError(503, "no slot available")
    own = {slot: _task(state) for slot, state in busy.items() if state.owner == owner_of(request)}
    common = {"n_ctx": engine.n_ctx, "speculative": engine.speculates}
    return json_response(
        [
            {"id": slot, **common, "is_processing": slot in busy} | own.get(slot, {})
            for slot in range(engine.n_parallel)
        ]
    )


def _task(state: SlotState) -> Json:
    settings = state.settings
    # Numbers and switches only, so that a new text setting cannot leak by being forgotten here.
    numbers = {name: value for name, value in settings if isinstance(value, int | float)}
    remaining = settings.n_predict - state.decoded if settings.n_predict >= 0 else -1
    return {
        "id_task": state.task,
        "speculative": state.speculative,
        "params": numbers | {"max_tokens": settings.n_predict, "samplers": settings.samplers},
        "n_prompt_tokens": state.prompt_length,
        "next_token": [{"has_next_token": True, "n_remain": remaining, "n_decoded": state.decoded}],
    }
