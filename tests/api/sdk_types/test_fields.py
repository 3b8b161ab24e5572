"""Every top-level field in the SDKs' request types has a decided result."""

import pytest

from tests.api.helpers import error_of
from tests.api.sdk_types.helpers import (
    CHAT,
    MESSAGES,
    REQUESTS,
    RESPONSES,
    answer,
    ask,
    declared,
    named,
)
from tests.support.sdk_types import fields, sample

DONE = {
    CHAT: """messages frequency_penalty presence_penalty function_call functions logit_bias logprobs
        top_logprobs max_completion_tokens max_tokens n parallel_tool_calls reasoning_effort
        response_format seed stop stream stream_options temperature tool_choice tools top_p
        verbosity""",
    RESPONSES: """input include instructions max_output_tokens parallel_tool_calls reasoning stream
        prompt_cache_options temperature text tool_choice tools top_logprobs top_p truncation""",
    MESSAGES: """messages max_tokens output_config stop_sequences stream system thinking tool_choice
        tools""",
}
# The router reads `model`. The others concern accounts, storage, speed, or built-in tools.
CANNOT_CHANGE_THE_REPLY = {
    CHAT: """model metadata prediction prompt_cache_key prompt_cache_options prompt_cache_retention
        safety_identifier service_tier store user""",
    RESPONSES: """model access_programs background_options image max_tool_calls metadata
        prompt_cache_key prompt_cache_retention safety_identifier service_tier storage_routing store
        stream_options user""",
    MESSAGES: """model betas billing_policy cache_control diagnostics fallback_credit_token
        fallbacks inference_geo metadata server_timeout_minutes service_tier speed
        user_profile_id workspace_id""",
}
REFUSED = {
    CHAT: "audio modalities moderation",
    RESPONSES: """background context_management conversation moderation personality
        previous_response_id prompt""",
    MESSAGES: "compaction container resumption thread",
}
NAMED = {CHAT: "web_search_options", RESPONSES: "", MESSAGES: "context_management mcp_servers"}
# Where the least value of the type asks for nothing.
ASKING = {
    "modalities": ["text", "audio"],
    "background": True,
    "store": True,
    "container": "container_1",
    "context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]},
}


def rows(table):
    return [(path, name) for path, names in table.items() for name in names.split()]


def asking(path, field):
    return {field: ASKING.get(field) or sample(declared(path, field)[0])}


@pytest.mark.parametrize("path", REQUESTS)
def test_every_field_is_decided(path):
    tables = (DONE, CANNOT_CHANGE_THE_REPLY, REFUSED, NAMED)
    decided = [name for table in tables for name in table[path].split()]
    assert sorted(decided) == sorted({name for each in REQUESTS[path] for name in fields(each)})


@pytest.mark.parametrize(("path", "field"), rows(DONE))
def test_a_field_that_is_done_is_read(api, path, field):
    nonsense = 7 if field == "logit_bias" else [[[True]]]
    assert field in error_of(ask(api, path, **{field: nonsense}), 400)["message"]


@pytest.mark.parametrize(("path", "field"), rows(CANNOT_CHANGE_THE_REPLY))
def test_a_field_that_cannot_change_the_reply_passes(api, path, field):
    def said(answer):
        [reply] = answer.get("choices") or answer.get("output") or [answer]
        return reply.get("message", reply)["content"], named(answer)

    assert said(answer(api, path, **asking(path, field))) == said(answer(api, path))


@pytest.mark.parametrize(("path", "field"), rows(REFUSED))
def test_a_refused_field_is_named_and_passes_when_empty(api, path, field):
    assert f"'{field}'" in error_of(ask(api, path, **asking(path, field)), 400)["message"]
    answer(api, path, **{field: None})


@pytest.mark.parametrize(("path", "field"), rows(NAMED))
def test_a_field_that_agents_always_send_is_named_in_the_answer(api, path, field):
    [entry] = answer(api, path, **asking(path, field))["ignored"]
    assert entry["param"].startswith(field)
