"""OpenAI's completion route."""

import codecs
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from tiller.api import response_fields
from tiller.api.delivery import CompletionOutput, deliver
from tiller.api.engine_requests import prompt_requests
from tiller.api.infill_requests import suffix_requests
from tiller.api.openai.bodies import TextCompletionBody
from tiller.api.openai.envelope import OpenAiHandler, openai_fields
from tiller.api.openapi import generation_spec
from tiller.api.response_fields import Json
from tiller.api.service import Service, ServiceDep
from tiller.engine import Event, ProgressEvent, PromptLogprobs, TextEvent, TextToken
from tiller.sampling import TokenLogprobs
from tiller.settings import SettingError

router = APIRouter(tags=["OpenAI"])


@router.post("/v1/completions", openapi_extra=generation_spec(TextCompletionBody))
async def text_completions(request: Request, service: ServiceDep) -> Response:
    """Continue a prompt."""
    return await deliver(request, service, TextCompletionHandler)


class ChoiceToken(NamedTuple):
    token: int
    text: str
    logprobs: TokenLogprobs | None


class TextCompletionHandler(OpenAiHandler):
    full_object = chunk_object = "text_completion"

    def __init__(self, service: Service, data: bytes, owner: str) -> None:
        body, fields = TextCompletionBody.read(data)
        if body.best_of > body.copies:
            raise SettingError("best_of", "is not supported beyond n")
        if body.echo and body.suffix:
            raise SettingError("echo", "cannot go with suffix")
        fields = openai_fields(body, fields, body.logprobs)
        if body.suffix:
            requests = suffix_requests(service, body.prompt, body.suffix, fields)
        else:
            requests = prompt_requests(service, body, fields)
        self._scored = body.echo and requests[0].settings.n_probs > 0
        if self._scored and requests[0].settings.context_shift:
            raise SettingError("context_shift", "cannot go with echo and logprobs")
        requests = [
            replace(request, score_prompt=self._scored, reply_start=body.reply_start)
            for request in requests
        ]
        super().__init__(service, body, requests, owner, body.logprobs)
        self._echo = body.echo
        self._prompts = [prompt for prompt in body.prompt for _ in range(body.copies)]
        # For each started choice, the `text_offset` of its next token, counting the prompt.
        self._offsets: dict[int, int] = {}

    def full_choice(self, output: CompletionOutput) -> Json:
        echoed = self._begin(output.result.index, output.prompt_logprobs)
        return self._choice(output.result.index, echoed + _choice_tokens(output.tokens))

    def partial_choices(self, event: Event) -> Iterator[Json]:
        if isinstance(event, ProgressEvent):
            yield {"text": ""}
            return
        if event.index not in self._offsets:
            logprobs = event.logprobs if isinstance(event, PromptLogprobs) else []
            if echoed := self._begin(event.index, logprobs):
                yield self._choice(event.index, echoed)
        if isinstance(event, TextEvent):
            yield self._choice(event.index, _choice_tokens(event.tokens))
        elif not isinstance(event, PromptLogprobs):
            yield {"text": ""}

    def _begin(self, index: int, logprobs: list[TokenLogprobs]) -> list[ChoiceToken]:
        """Starts a choice, and returns the prompt's tokens if `echo` is on."""
        tokens = self.requests[index].prompt
        texts = self._prompt_texts(index)
        self._offsets[index] = 0 if self._echo else sum(map(len, texts))
        # The prompt's first token has no logprob, since nothing precedes it.
        known = [None, *logprobs] if self._scored else [None] * len(tokens)
        return list(map(ChoiceToken, tokens, texts, known)) if self._echo else []

    def _prompt_texts(self, index: int) -> list[str]:
        """The text of each prompt token, without the BOS or space that the tokenizer added."""
        decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        request = self.requests[index]
        tokens = request.prompt if request.before_cursor is None else request.before_cursor
        texts = [decode(self.vocabulary.piece(token)) for token in tokens]
        sent = self._prompts[index]
        if isinstance(sent, str) and (decoded := "".join(texts)).endswith(sent):
            added = len(decoded) - len(sent)
            for position, text in enumerate(texts):
                texts[position], added = text[added:], max(0, added - len(text))
        return texts

    def _choice(self, index: int, pieces: list[ChoiceToken]) -> Json:
        offsets = []
        for piece in pieces:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(piece.text)
        choice: Json = {"text": "".join(piece.text for piece in pieces)}
        if self.settings.n_probs:
            choice["logprobs"] = self._logprobs(pieces) | {"text_offset": offsets}
        return choice

    def _logprobs(self, pieces: list[ChoiceToken]) -> Json:
        """OpenAI's keys, and llama.cpp's `content` beside them."""
        vocabulary = self.vocabulary

        def top_logprobs(logprobs: TokenLogprobs) -> dict[str, float]:
            # Two tokens can have the same text. The likelier comes first, and is kept.
            best: dict[str, float] = {}
            for token, logprob in [*logprobs.top[: self.top], (logprobs.token, logprobs.logprob)]:
                best.setdefault(response_fields.token_text(vocabulary, token), logprob)
            return best

        return {
            "tokens": [response_fields.token_text(vocabulary, piece.token) for piece in pieces],
            "token_logprobs": [
                piece.logprobs.logprob if piece.logprobs else None for piece in pieces
            ],
            "top_logprobs": (
                top_logprobs(piece.logprobs) if piece.logprobs else None for piece in pieces
            ),
            "content": (
                response_fields.logprobs_entry(vocabulary, piece.logprobs, top=self.top)
                for piece in pieces
                if piece.logprobs
            ),
        }


def _choice_tokens(tokens: list[TextToken]) -> list[ChoiceToken]:
    return [
        ChoiceToken(token.choice.token, token.content, token.choice.logprobs) for token in tokens
    ]
