"""The SDKs' request types, and requests of each dialect.

The tests here take their kinds from the installed SDKs. A new one fails until it has a row.
"""

from anthropic.types import MessageCountTokensParams
from anthropic.types.beta import message_count_tokens_params as beta_count
from anthropic.types.beta import message_create_params as beta_create
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.input_token_count_params import InputTokenCountParams
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.api.helpers import GREEDY, HELLO, post
from tests.support.sdk_types import fields

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
REQUESTS = {
    CHAT: [CompletionCreateParamsStreaming],
    RESPONSES: [ResponseCreateParamsStreaming, InputTokenCountParams],
    MESSAGES: [
        MessageCreateParamsStreaming,
        MessageCountTokensParams,
        beta_create.MessageCreateParamsStreaming,
        beta_count.MessageCountTokensParams,
    ],
}
HISTORY = {CHAT: "messages", RESPONSES: "input", MESSAGES: "messages"}
COUNT = {CHAT: "input_tokens", RESPONSES: "input_tokens", MESSAGES: "count_tokens"}
REPLY = {"role": "assistant", "content": "a"}


def declared(path, field):
    return [fields(request)[field] for request in REQUESTS[path] if field in fields(request)]


def inside(typed_dicts, field):
    return [fields(each)[field] for each in typed_dicts if field in fields(each)]


def ask(api, path, **more):
    return api.client.post(path, json={HISTORY[path]: HELLO, "temperature": 0} | more)


def answer(api, path, **more):
    return post(api, path, {HISTORY[path]: HELLO, **GREEDY, "n_predict": 2} | more)


def length(api, path, **more):
    return post(api, f"{path}/{COUNT[path]}", {HISTORY[path]: HELLO} | more)["input_tokens"]


def named(answer):
    return [entry["type"] for entry in answer.get("ignored", [])]
