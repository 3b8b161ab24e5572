"""llama.cpp's route for code completion in an editor."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tiller.api.bodies import Body
from tiller.api.delivery import deliver
from tiller.api.infill_requests import editor_request
from tiller.api.llama_cpp.completion import CompletionHandler, CompletionOptions
from tiller.api.openapi import generation_spec
from tiller.api.service import Service, ServiceDep
from tiller.engine import EngineRequest
from tiller.prompts.infill import Snippet
from tiller.settings import Prompt

MAX_INPUT_EXTRA = 1024

router = APIRouter(tags=["llama.cpp"])


class ExtraChunk(Body):
    text: str
    filename: str = "tmp"


class InfillBody(CompletionOptions):
    input_prefix: Prompt = Field(description="The text before the cursor.")
    input_suffix: Prompt = Field(description="The text after the cursor.")
    prompt: str = Field(default="", description="Follows input_prefix: the line being typed.")
    input_extra: list[ExtraChunk] = Field(
        default=[], max_length=MAX_INPUT_EXTRA, description="Text from other files, oldest first."
    )

    def requests(self, service: Service, fields: dict[str, Any]) -> list[EngineRequest]:
        snippets = [Snippet(chunk.filename, chunk.text) for chunk in self.input_extra]
        prefix, suffix = self.input_prefix, self.input_suffix
        return [editor_request(service, prefix, self.prompt, suffix, snippets, fields)]


class InfillHandler(CompletionHandler):
    body_type = InfillBody


@router.post("/infill", openapi_extra=generation_spec(InfillBody))
async def infill(request: Request, service: ServiceDep) -> Response:
    """Fill in the text between a prefix and a suffix."""
    return await deliver(request, service, InfillHandler)
