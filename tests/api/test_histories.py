"""An agent's long or odd history: what is kept, what is named, and what is cut."""

import asyncio
import base64
import json

import pytest

from tests.api.helpers import HELLO, error_of, events, post
from tests.api.test_agent_dialects import streamed
from tests.api.test_pictures import FIRST, projector, seer, showing  # noqa: F401
from tests.support.servers import Server
from tiller.guards import BodyTooLarge, limits
from tiller.guards.bodies import limit_conversation

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
REPLY = {"role": "assistant", "content": "a"}
PDF = base64.b64encode(b"%PDF-1.7").decode()
DOCUMENT = {"type": "document", "source": {"type": "base64", "media_type": "x/y", "data": PDF}}
BRIEF = {"max_tokens": 1}


def user(*content):
    return {"role": "user", "content": list(content)}


def counted(server, path, **body):
    route = "count_tokens" if path == MESSAGES else "input_tokens"
    return post(server, f"{path}/{route}", body)["input_tokens"]


@pytest.mark.parametrize(
    ("path", "part"),
    [
        (CHAT, {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}),
        (CHAT, {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{PDF}"}}),
        (CHAT, {"type": "hologram", "caption": "a"}),
        (RESPONSES, {"type": "input_file", "file_id": "file_1"}),
        (MESSAGES, DOCUMENT),
    ],
)
def test_what_cannot_be_read_is_refused_when_new_and_named_when_old(api, path, part):
    field = "input" if path == RESPONSES else "messages"
    refusal = error_of(api.client.post(path, json={field: [user(part)]}), 400)["message"]
    assert f"'{field}.0'" in refusal and part["type"] in refusal
    body = {field: [user(part, part), REPLY, *HELLO], **BRIEF}
    [entry] = post(api, path, body)["ignored"]
    assert (entry["param"], entry["type"], entry["count"]) == (f"{field}.0", part["type"], 2)
    stream = events(api, path, body) if path == CHAT else streamed(api, path, body)
    assert json.dumps([entry]) in json.dumps(stream)


def test_a_document_beside_a_tools_result_is_not_refused(api):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "read"}]}
    read = user({"type": "tool_result", "tool_use_id": "1", "content": "ok"}, DOCUMENT)
    answer = post(api, MESSAGES, {"messages": [*HELLO, call, read], **BRIEF})
    assert [entry["type"] for entry in answer["ignored"]] == ["document"]


def test_a_built_in_tools_call_and_result_are_history_like_any_other(api):
    call = {"id": "1", "function": {"name": "web_search", "arguments": '{"query": "tides"}'}}
    plain = [*HELLO, {"role": "assistant", "tool_calls": [call]}]
    plain += [{"role": "tool", "tool_call_id": "1", "content": "calm"}, REPLY, *HELLO]
    blocks = [
        {"type": "server_tool_use", "id": "1", "name": "web_search", "input": {"query": "tides"}},
        {"type": "web_search_tool_result", "tool_use_id": "1", "content": "calm"},
        {"type": "text", "text": "a"},
    ]
    item = {"type": "web_search_call", "id": "1", "query": "tides", "results": "calm"}
    assert (
        counted(api, CHAT, messages=plain)
        == counted(api, MESSAGES, messages=[*HELLO, REPLY | {"content": blocks}, *HELLO])
        == counted(api, RESPONSES, input=[*HELLO, item, REPLY, *HELLO])
    )


def test_a_summary_stands_for_what_came_before_it(api):
    compacted = REPLY | {"content": [{"type": "compaction", "content": "hello"}]}
    thread = [{"role": "user", "content": "fox " * 99}, compacted]
    assert counted(api, MESSAGES, messages=thread) == counted(api, MESSAGES, messages=HELLO)


def test_a_system_message_can_be_cleared_and_can_change_the_tools(api):
    def length(*later, tools=(), **system):
        thread = [*HELLO, {"role": "system", **system}, *later]
        return counted(api, MESSAGES, messages=thread, tools=tools)

    passing = {"content": "fox " * 9, "clear_at": "next_user_message"}
    assert length(**passing) > length()
    assert length(REPLY, *HELLO, **passing) == length(REPLY, *HELLO)
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a"}}
    assert length(tools=[{"name": "a"}], content=[removal]) == length()


def test_a_reply_to_be_continued_may_come_in_several_messages(api):
    joined = REPLY | {"content": "a\na"}
    assert counted(api, MESSAGES, messages=[*HELLO, REPLY, REPLY]) == counted(
        api, MESSAGES, messages=[*HELLO, joined]
    )


def test_items_change_the_tools_and_the_format_of_later_responses(api):
    def update(**changes):
        tools = [{"type": "namespace", "name": "sea", "tools": [{"type": "custom", "name": "a"}]}]
        items = [{"type": "configuration_update", **changes}, *HELLO]
        return post(api, f"{RESPONSES}/input_tokens", {"input": items, "tools": tools})

    sea = {"type": "namespace", "name": "sea"}
    bare = post(api, f"{RESPONSES}/input_tokens", {"input": HELLO})
    assert update(tools={"remove": [sea]}) == update(tools={"replace": []}) == bare
    assert update(tools={"replace": [{"reference": sea}]}) == update() != bare
    format = {"type": "json_schema", "schema": {"const": 7}}
    items = [{"type": "configuration_update", "text": {"format": format}}, *HELLO]
    assert post(api, RESPONSES, {"input": items})["output"][0]["content"][0]["text"] == "7"


def test_prewarming_reads_the_prompt_and_writes_nothing(api):
    body = {"input": "the fox " * 9, "prompt_cache_options": {"prewarm": True}}
    assert post(api, RESPONSES, body)["output"] == []


def test_verbosity_is_an_instruction(api):
    def prompt(**more):
        return post(api, "/apply-template", {"messages": HELLO} | more)["prompt"]

    assert "short" in prompt(verbosity="low") and prompt(verbosity="medium") == prompt()
    assert counted(api, RESPONSES, input="hello", text={"verbosity": "low"}) == counted(
        api, CHAT, messages=HELLO, verbosity="low"
    )


@pytest.mark.parametrize("url", ["data:image/png;base64,AAAA", "picture.png"])
def test_an_old_picture_that_cannot_be_shown_is_named(api, seer, url):  # noqa: F811
    for server in (api, seer):
        body = {"messages": [showing(url), REPLY, *HELLO], **BRIEF}
        assert [entry["type"] for entry in post(server, CHAT, body)["ignored"]] == ["image"]


def test_the_oldest_of_too_many_pictures_go(seer):  # noqa: F811
    thread = [showing(FIRST), REPLY] * 100 + [showing(FIRST)]
    answer = post(seer, f"{RESPONSES}/input_tokens", {"input": [as_item(m) for m in thread]})
    assert [(entry["type"], entry["count"]) for entry in answer["ignored"]] == [("image", 20)]


def as_item(message):
    return message if message is REPLY else user({"type": "input_image", "image_url": FIRST})


def test_screenshots_pass_the_body_limit_and_text_does_not(api):
    data = "A" * (limits.MAX_BODY_BYTES // 2)
    shot = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    thread = [*HELLO, REPLY, user({"type": "tool_result", "content": [shot] * 3})]
    assert post(api, MESSAGES, {"messages": thread, **BRIEF})["ignored"][0]["count"] == 3
    refused = api.client.post(MESSAGES, json={"messages": HELLO, "metadata": [data] * 3})
    assert "8 MiB" in error_of(refused, 413)["message"]


@pytest.mark.parametrize("split", range(1, 24, 2))
def test_a_picture_is_told_from_text_wherever_the_body_is_split(split):
    async def read(head):
        rest = b"A" * limits.MAX_BODY_BYTES
        chunks = [head[:split], head[split:], b"", rest, b'"}']
        unread = iter(chunks)

        async def receive():
            return {"type": "http.request", "body": next(unread)}

        limited = limit_conversation({"type": "http", "headers": []}, receive)
        return [(await limited())["body"] for _ in chunks] == chunks

    assert asyncio.run(read(b'{"url": "data:;base64,A\\/'))
    assert asyncio.run(read(b'{"images": ["", "\\/9j\\/4'))
    with pytest.raises(BodyTooLarge):
        asyncio.run(read(b'{"url": "data:;base64,A", "a": "'))


def turns(count):
    said = [[{"role": "user", "content": f"{n} fox"}, REPLY] for n in range(count)]
    return [message for turn in said for message in turn] + HELLO


def rounds(count):
    """One question, and an agent's work on it."""
    call = {"type": "function_call", "name": "f"}
    return HELLO + [call, {"type": "function_call_output", "output": "calm"}] * count


@pytest.fixture(scope="module")
def roomy(tiny_model_path):
    with Server("backend", "-m", tiny_model_path, "-c", 2048, "-t", 1) as server:
        yield server


@pytest.mark.parametrize("history", [turns, rounds])
def test_truncation_cuts_only_what_does_not_fit_and_the_cut_stays_put(roomy, history):
    first, second = (counted(roomy, RESPONSES, input=history(count)) for count in (20, 21))
    step = second - first
    cuts = []
    for count in range(1700 // step, 3000 // step):
        whole = counted(roomy, RESPONSES, input=history(count))
        body = {"input": history(count), "truncation": "auto", "max_output_tokens": 1}
        answer = post(roomy, f"{RESPONSES}/input_tokens", body)
        cuts.append(whole - answer["input_tokens"])
        assert 1024 < answer["input_tokens"] < 2048
        assert (whole >= 2048) == (cuts[-1] > 0) == ("ignored" in answer)
    assert cuts == sorted(cuts) and len(set(cuts)) <= 4
    post(roomy, RESPONSES, body | {"input": history(count - 1)})
    usage = post(roomy, RESPONSES, body)["usage"]
    if cuts[-1] == cuts[-2]:
        assert usage["input_tokens_details"]["cached_tokens"] > usage["input_tokens"] - 3 * step


def test_truncation_keeps_the_question_that_an_agent_works_on(roomy):
    def length(question):
        history = [{"role": "user", "content": question}, *rounds(99)[1:]]
        return roomy.client.post(
            f"{RESPONSES}/input_tokens", json={"input": history, "truncation": "auto"}
        )

    assert length("hello").status_code == 200
    assert error_of(length("7 " * 2048), 400)["type"] == "exceed_context_size_error"


@pytest.mark.parametrize("more", [{}, {"truncation": "auto"}, {"instructions": "a" * 2**21}])
def test_a_stream_that_does_not_fit_fails_as_codex_expects(api, more):
    body = {"input": "7 " * 600} | more
    created, failed = streamed(api, RESPONSES, body)
    assert (created["type"], failed["type"]) == ("response.created", "response.failed")
    assert failed["response"]["error"]["code"] == "context_length_exceeded"
    error_of(api.client.post(RESPONSES, json=body), 400)
