"""The request bodies of OpenAI's two completion routes."""

from typing import Annotated, Any, Literal

from pydantic import Field

from tiller.api.bodies import Body, GenerationBody, NamedSchema, PromptBody, TopCount
from tiller.api.chat_bodies import ConversationFields
from tiller.api.ignored_items import unsupported

_ONLY_TEXT = "Tiller writes only text"


class StreamOptions(Body):
    include_usage: bool = False


class ResponseFormat(NamedSchema):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None

    @property
    def constraint(self) -> dict[str, Any]:
        """The generation settings that enforce this format."""
        return {} if self.type == "text" else {"json_schema": (self.json_schema or self).definition}


class OpenAiBody(GenerationBody):
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat = ResponseFormat()
    verbose: bool | None = Field(
        default=None, description="Add what /completion would answer, as `__verbose`."
    )


class TextCompletionBody(PromptBody, OpenAiBody):
    echo: bool = Field(default=False, description="Put the prompt before the completion.")
    suffix: str = Field(default="", description="The text after the completion, for a code model.")
    best_of: int = Field(default=1, description="Not supported beyond n.")


class ChatCompletionBody(ConversationFields, OpenAiBody):
    audio: Annotated[Any, unsupported(_ONLY_TEXT)] = None
    modalities: Annotated[Any, unsupported(_ONLY_TEXT, harmless=(["text"],))] = None
    moderation: Annotated[Any, unsupported("Tiller has no moderation model")] = None
    logprobs: bool = False
    top_logprobs: TopCount | None = None
    reasoning_format: Literal["auto", "none", "deepseek", "deepseek-legacy"] | None = Field(
        default=None, description="`none` leaves thinking in the content."
    )
