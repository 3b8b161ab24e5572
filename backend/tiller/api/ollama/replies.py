"""/api/chat and /api/generate."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from fastapi import Request, Response
from pydantic_core import from_json, to_json

from tiller.api import response_fields
from tiller.api.bodies import PromptBody
from tiller.api.chat import ChatHandler, PreparedChat
from tiller.api.content import joined_text
from tiller.api.delivery import CompletionOutput, RouteHandler, deliver, json_response, prepare
from tiller.api.engine_requests import prompt_requests
from tiller.api.errors import ApiError
from tiller.api.infill_requests import suffix_requests
from tiller.api.ollama.bodies import ChatBody, GenerateBody
from tiller.api.ollama.context import encode_turns
from tiller.api.ollama.envelope import (
    NEVER_UNLOADS,
    Envelope,
    finished_without_reply,
    ollama_router,
    timestamp,
)
from tiller.api.ollama.options import ReplyBody
from tiller.api.openapi import generation_spec
from tiller.api.response_fields import Json
from tiller.api.service import Service, ServiceDep
from tiller.api.wishes import deliver_chat
from tiller.engine import EngineRequest, Event, ResultEvent, TextEvent, TextToken
from tiller.engine.output_memory import fit_in_memory
from tiller.parts import Delta, Message
from tiller.protocol.parts import Call, Text
from tiller.settings import SettingError, parse_settings

router = ollama_router()

NDJSON = "application/x-ndjson"
_DONE_REASONS = {"limit": "length", "banned": "banned"}


@router.post("/api/chat", openapi_extra=generation_spec(ChatBody, NDJSON))
async def chat(request: Request, service: ServiceDep) -> Response:
    """Answer a conversation, or continue its final assistant message."""
    return await _answer(request, service, ChatBody)


@router.post("/api/generate", openapi_extra=generation_spec(GenerateBody, NDJSON))
async def generate(request: Request, service: ServiceDep) -> Response:
    """Answer a prompt in the chat template, continue it with `raw`, or fill in to `suffix`."""
    return await _answer(request, service, GenerateBody)


async def _answer(http: Request, service: Service, kind: type[ChatBody | GenerateBody]) -> Response:
    envelope = Envelope(http)

    def read(service: Service, data: bytes, _: str) -> tuple[ChatBody | GenerateBody, Json]:
        body, fields = kind.read(data)
        envelope.accept(service, body)
        return body, body.as_settings(service, fields, envelope.ignored)

    body, settings = await prepare(http, service, read)
    if body.is_empty:
        if body.keep_alive == 0:
            raise SettingError("keep_alive", f"cannot unload the model: {NEVER_UNLOADS}")
        loaded = finished_without_reply(envelope.model, "load", is_chat=kind is ChatBody)
        return json_response(loaded | envelope.ignored.report)
    if isinstance(body, GenerateBody) and body.is_raw:
        return await deliver(
            http, service, lambda view, _, owner: RawHandler(view, body, settings, envelope, owner)
        )
    handler = MessageHandler if isinstance(body, ChatBody) else PromptHandler
    return await deliver_chat(
        http, service, lambda view, _, owner: handler(view, body, settings, envelope, owner)
    )


class LineHandler(RouteHandler):
    """Writes a reply as lines of JSON, or as one object with the same fields."""

    media_type = NDJSON

    def __init__(
        self, service: Service, body: ReplyBody, envelope: Envelope, request: EngineRequest
    ) -> None:
        self.requests = fit_in_memory([request])
        self.envelope = envelope
        self._vocabulary = service.vocabulary
        self._top = body.top_logprobs if body.logprobs else request.settings.n_probs

    @abstractmethod
    def read(self, event: TextEvent | ResultEvent) -> list[Delta]:
        """The text and thoughts that an event adds to the reply."""

    def written(self, text: str, extras: Json) -> Json:
        """The fields that hold a piece of the reply. `extras` has its thoughts and tool calls."""
        return {"response": text, **extras}

    def calls(self) -> Json:
        return {}

    def outcome(self, result: ResultEvent) -> Json:
        return response_fields.outcome(result) | self.envelope.ignored.report

    def frame(self, data: Json) -> bytes:
        return to_json(data, inf_nan_mode="null") + b"\n"

    def failure(self, error: ApiError) -> Json:
        return {"error": error.body["error"]["message"]}

    def chunks(self, event: Event) -> Iterator[Json]:
        if not isinstance(event, TextEvent | ResultEvent):
            return
        deltas, settings = self.read(event), self.requests[0].settings
        tokens = event.tokens if isinstance(event, TextEvent) else []
        has_numbers = tokens and (settings.n_probs or settings.cfg_trace)
        # Some clients read one field of each line, so thoughts, text and calls come apart.
        kinds = [delta.type for delta in deltas if delta.text and delta.type in ("thought", "text")]
        for kind in dict.fromkeys(kinds or ["text"] * bool(has_numbers)):
            yield self._line([delta for delta in deltas if delta.type == kind], tokens, {})
            tokens = []
        if isinstance(event, ResultEvent):
            if calls := self.calls():
                yield self._line([], [], calls)
            yield self._line([], [], {}) | self._ending(event)

    def whole(self, outputs: list[CompletionOutput]) -> Json:
        [output] = outputs
        result, tokens = output.result, output.tokens
        text = TextEvent(result.index, result.slot, tokens, result.prompt_length, result.timings)
        deltas = self.read(text) + self.read(result)
        return self._line(deltas, tokens, self.calls()) | self._ending(result)

    def _line(self, deltas: list[Delta], tokens: list[TextToken], calls: Json) -> Json:
        text = "".join(delta.text for delta in deltas if delta.type == "text")
        thought = "".join(delta.text for delta in deltas if delta.type == "thought")
        written = self.written(text, ({"thinking": thought} if thought else {}) | calls)
        line = {"model": self.envelope.model, "created_at": timestamp(), **written, "done": False}
        settings = self.requests[0].settings
        if tokens and settings.n_probs:
            line["logprobs"] = (
                response_fields.logprobs_entry(self._vocabulary, logprobs, top=self._top)
                for token in tokens
                if (logprobs := token.choice.logprobs)
            )
        return line | (response_fields.traces(self._vocabulary, tokens, settings) if tokens else {})

    def _ending(self, result: ResultEvent) -> Json:
        return {
            "done": True,
            "done_reason": _DONE_REASONS.get(result.stop_type, "stop"),
            **self.envelope.durations(),
            "prompt_eval_count": result.prompt_length,
            "prompt_eval_duration": _nanoseconds(result.timings.prompt_ms),
            "eval_count": len(result.tokens),
            "eval_duration": _nanoseconds(result.timings.predicted_ms),
            **self.outcome(result),
        }


def _nanoseconds(milliseconds: float) -> int:
    """Never 0, since clients divide by it."""
    return max(1, round(milliseconds * 1e6))


class RawHandler(LineHandler):
    def __init__(
        self, service: Service, body: GenerateBody, settings: Json, envelope: Envelope, owner: str
    ) -> None:
        body.check_raw()
        if body.suffix:
            [request] = suffix_requests(service, [body.prompt], body.suffix, settings)
        else:
            [request] = prompt_requests(service, PromptBody(prompt=[body.prompt]), settings)
        super().__init__(service, body, envelope, replace(request, owner=owner))

    def read(self, event: TextEvent | ResultEvent) -> list[Delta]:
        return [Delta(0, "text", event.content)] if isinstance(event, TextEvent) else []


class TemplatedHandler(LineHandler, ChatHandler):
    def __init__(
        self,
        service: Service,
        body: ChatBody | GenerateBody,
        settings: Json,
        envelope: Envelope,
        owner: str,
    ) -> None:
        # With `read_wishes` a request is prepared twice, and its notes must not count twice.
        ignored = deepcopy(envelope.ignored)
        self.asked = body.as_chat(parse_settings(settings, service.options.defaults), ignored)
        self.prepared = prepared = PreparedChat(service, self.asked, owner)
        if body.think and not prepared.can_think:
            # Clients match this wording, and ask again without `think`.
            raise ApiError(400, f'"{envelope.model}" does not support thinking')
        self.reply = prepared.reply()
        super().__init__(service, body, envelope, replace(prepared.request, owner=owner))

    def read(self, event: TextEvent | ResultEvent) -> list[Delta]:
        return self.reply.read(event)

    def outcome(self, result: ResultEvent) -> Json:
        return self.prepared.outcome(result) | self.prepared.ignored


class MessageHandler(TemplatedHandler):
    def written(self, text: str, extras: Json) -> Json:
        return {"message": {"role": "assistant", "content": text, **extras}}

    def calls(self) -> Json:
        """Ollama's calls are whole, so one that the token limit has cut short is left out."""
        calls: list[Any] = []
        for call in (part for part in self.reply.parts if isinstance(part, Call)):
            with suppress(ValueError):
                arguments = from_json(call.arguments)
                function = {"index": len(calls), "name": call.name, "arguments": arguments}
                calls.append({"id": call.id, "function": function})
        return {"tool_calls": calls} if calls else {}


class PromptHandler(TemplatedHandler):
    def outcome(self, result: ResultEvent) -> Json:
        system = [message for message in self.asked.messages if message.role == "system"]
        turns = [message for message in self.asked.messages if message.role != "system"]
        answer = Message("assistant", [Text(text=joined_text(self.reply.parts))])
        kept = [*system, *turns[self.prepared.branches.first_message :], answer]
        return super().outcome(result) | {"context": encode_turns(kept)}
