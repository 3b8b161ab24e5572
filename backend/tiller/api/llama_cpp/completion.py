"""llama.cpp's completion route."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tiller.api import response_fields
from tiller.api.bodies import PromptBody, RawBody
from tiller.api.completion_report import completion_report
from tiller.api.delivery import CompletionOutput, RouteHandler, deliver
from tiller.api.engine_requests import expand_n, prompt_requests
from tiller.api.openapi import generation_spec
from tiller.api.response_fields import Json
from tiller.api.service import Service, ServiceDep
from tiller.engine import (
    EngineRequest,
    Event,
    HeldEvent,
    ProgressEvent,
    ResultEvent,
    TextEvent,
    TextToken,
)

MAX_RESPONSE_FIELDS = 256

router = APIRouter(tags=["llama.cpp"])


class CompletionOptions(RawBody):
    return_tokens: bool = Field(default=False, description="Fill `tokens` in the final object.")
    return_held: bool = Field(
        default=False, description="Stream the text that is held back, as `held`."
    )
    response_fields: list[str] = Field(
        default=[],
        max_length=MAX_RESPONSE_FIELDS,
        description="Answer with these keys only; a/b picks a nested one.",
    )

    @abstractmethod
    def requests(self, service: Service, fields: Json) -> list[EngineRequest]:
        """One request for each of the body's prompts."""


class CompletionBody(PromptBody, CompletionOptions):
    def requests(self, service: Service, fields: Json) -> list[EngineRequest]:
        return prompt_requests(service, self, fields)


@router.post("/completion", openapi_extra=generation_spec(CompletionBody))
@router.post("/completions", include_in_schema=False)
async def completion(request: Request, service: ServiceDep) -> Response:
    """Continue a prompt."""
    return await deliver(request, service, CompletionHandler)


class CompletionHandler(RouteHandler):
    body_type: type[CompletionOptions] = CompletionBody

    def __init__(self, service: Service, data: bytes, owner: str) -> None:
        self._service = service
        self._body, fields = self.body_type.read(data)
        if fields.get("n_probs") is None:
            fields["n_probs"] = self._body.logprobs
        requests = [
            replace(
                request,
                reply_start=self._body.reply_start,
                report_held=self._body.return_held and request.settings.stream,
            )
            for request in self._body.requests(service, fields)
        ]
        self.requests = expand_n(requests, self._body, owner)
        self._settings = self.requests[0].settings
        self._with_newline: set[int] = set()

    def chunks(self, event: Event) -> Iterator[Json]:
        match event:
            case ProgressEvent():
                yield self._partial(event) | response_fields.progress(event)
            case TextEvent():
                if "\n" in event.content:
                    self._with_newline.add(event.index)
                chunk = self._partial(event)
                if self._body.timings_per_token:
                    chunk["timings"] = response_fields.timings(event.timings)
                yield chunk | self._per_token(event.tokens)
            case HeldEvent():
                held = response_fields.held(event) | self._per_token(event.tokens)
                yield self._partial(event) | {"held": held}
            case ResultEvent():
                yield self._selected(self._final(event, "", event.index in self._with_newline))

    def whole(self, outputs: list[CompletionOutput]) -> Json | list[Json]:
        answers = [
            self._selected(
                self._final(output.result, output.text, "\n" in output.text)
                | {"tokens": output.result.tokens if self._body.return_tokens else []}
                | self._per_token(output.tokens)
            )
            for output in outputs
        ]
        return answers if len(answers) > 1 else answers[0]

    def _partial(self, event: ProgressEvent | TextEvent | HeldEvent) -> Json:
        tokens = event.tokens if isinstance(event, TextEvent) else []
        if isinstance(event, ProgressEvent):
            evaluated, predicted = event.total, 0
        else:
            evaluated, predicted = event.prompt_length, event.timings.predicted_n
        return {
            "index": event.index,
            "content": "".join(token.content for token in tokens),
            "tokens": [token.choice.token for token in tokens],
            "stop": False,
            "id_slot": event.slot,
            "slot_id": event.slot,
            "multimodal": False,
            "tokens_predicted": predicted,
            "tokens_evaluated": evaluated,
        }

    def _per_token(self, tokens: list[TextToken]) -> Json:
        vocabulary, settings = self._service.vocabulary, self._settings
        keys = response_fields.traces(vocabulary, tokens, settings)
        if settings.n_probs:
            entries = response_fields.completion_probabilities(vocabulary, tokens, settings)
            keys["completion_probabilities"] = entries
        return keys

    def _final(self, result: ResultEvent, content: str, has_new_line: bool) -> Json:
        request = self.requests[result.index]
        return completion_report(self._service, request, result, content, has_new_line)

    def _selected(self, answer: Json) -> Json:
        if not self._body.response_fields:
            return answer
        selected = {}
        for path in self._body.response_fields:
            value: object = answer
            for key in path.split("/"):
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                selected[path] = value
        return selected
