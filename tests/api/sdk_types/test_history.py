"""Every item and block of a history in the SDKs' request types has a decided result."""

import base64

import pytest

from tests.api.helpers import HELLO
from tests.api.sdk_types.helpers import (
    CHAT,
    HISTORY,
    MESSAGES,
    REPLY,
    RESPONSES,
    answer,
    declared,
    inside,
    length,
    named,
)
from tests.support.sdk_types import fields, kinds, sample

# A row says how to put a text into one, and that text must reach the prompt.
# NOTED is for one that is named in `ignored`, and NOTHING for one that has nothing to say.

NOTED, NOTHING = "noted", "nothing"


def at(key):
    return lambda text: {key: text}


def text_blocks(text, kind="text"):
    return [{"type": kind, "text": text}]


def text_file(text):
    return f"data:text/plain;base64,{base64.b64encode(text.encode()).decode()}"


def function(text):
    return {"type": "function", "name": "f", "description": text}


def document(text):
    return {"source": {"type": "text", "media_type": "text/plain", "data": text}}


ITEMS = {
    "message": at("content"),
    "reasoning": lambda text: {"summary": text_blocks(text, "summary_text")},
    "function_call": at("arguments"),
    "function_call_output": at("output"),
    "custom_tool_call": at("input"),
    "custom_tool_call_output": at("output"),
    "additional_tools": lambda text: {"tools": [function(text)]},
    "configuration_update": lambda text: {"tools": {"add": [{"definition": function(text)}]}},
    "tool_search_call": lambda text: {"arguments": {"query": text}},
    "tool_search_output": lambda text: {"tools": [function(text)]},
    "file_search_call": lambda text: {"results": [{"file_id": "file_1", "text": text}]},
    "web_search_call": lambda text: {"action": {"type": "search", "query": text}},
    "computer_call": lambda text: {"action": {"type": "type", "text": text}},
    "computer_call_output": NOTED,
    "code_interpreter_call": lambda text: {"outputs": [{"type": "logs", "logs": text}]},
    "image_generation_call": at("revised_prompt"),
    "local_shell_call": lambda text: {"action": {"type": "exec", "command": [text], "env": {}}},
    "local_shell_call_output": at("output"),
    "shell_call": lambda text: {"action": {"commands": [text]}},
    "shell_call_output": lambda text: {"output": [{"stdout": text, "stderr": ""}]},
    "apply_patch_call": lambda text: {"operation": {"type": "delete_file", "path": text}},
    "apply_patch_call_output": at("output"),
    "clock_call": NOTHING,
    "clock_call_output": at("output"),
    "mcp_call": at("output"),
    "mcp_list_tools": lambda text: {"tools": [{"name": text, "input_schema": {}}]},
    "mcp_approval_request": at("arguments"),
    "mcp_approval_response": at("reason"),
    "program": at("code"),
    "program_output": at("result"),
    "video_metadata_call": at("video_id"),
    "video_metadata_call_output": at("output"),
    "video_read_call": at("video_id"),
    "video_read_call_output": at("output"),
    "current_time_reminder": at("current_time"),
    "reasoning_deadline": at("deadline"),
    "compaction": NOTED,
    "compaction_trigger": NOTED,
    "item_reference": NOTED,
}
CONTENTS = {
    "input_text": at("text"),
    "output_text": at("text"),
    "refusal": at("refusal"),
    "input_file": lambda text: {"file_data": text_file(text)},
    "input_image": NOTED,
    "input_audio": NOTED,
    "input_video_reference": NOTED,
    "computer_screenshot": NOTED,
}
CHAT_PARTS = {
    "text": at("text"),
    "refusal": at("refusal"),
    "file": lambda text: {"file": {"file_data": text_file(text)}},
    "image_url": NOTED,
    "input_audio": NOTED,
}
BLOCKS = {
    "text": at("text"),
    "image": NOTED,
    "document": document,
    "search_result": lambda text: {"content": text_blocks(text)},
    "thinking": at("thinking"),
    "redacted_thinking": NOTED,
    "tool_use": lambda text: {"input": {"a": text}},
    "server_tool_use": lambda text: {"input": {"a": text}},
    "mcp_tool_use": lambda text: {"input": {"a": text}},
    "tool_result": at("content"),
    "mcp_tool_result": at("content"),
    "web_search_tool_result": lambda text: {"content": [{"title": text}]},
    "web_fetch_tool_result": lambda text: {"content": {"content": document(text)}},
    "advisor_tool_result": lambda text: {"content": {"type": "advisor_result", "text": text}},
    "code_execution_tool_result": lambda text: {"content": {"stdout": text}},
    "bash_code_execution_tool_result": lambda text: {"content": {"stdout": text}},
    "text_editor_code_execution_tool_result": lambda text: {"content": {"content": text}},
    "tool_search_tool_result": lambda t: {"content": {"tool_references": [{"tool_name": t}]}},
    "tool_reference": at("tool_name"),
    "browser_state": lambda text: {"tabs": [{"title": text}]},
    "mcp_tool_listing": lambda text: {"tools": [{"name": text, "input_schema": {}}]},
    "compaction": at("content"),
    "container_upload": NOTED,
    "tool_addition": lambda text: {
        "tool": {"type": "tool_definition", "definition": {"name": "f", "description": text}}
    },
    "tool_removal": NOTHING,
    "fallback": NOTHING,
}


def every(found):
    return [each for alike in found.values() for each in alike]


def sdk_items():
    return kinds(*declared(RESPONSES, "input"))


def sdk_contents():
    items = sdk_items()
    outputs = ("function_call_output", "custom_tool_call_output", "computer_call_output")
    holders = [each for kind in outputs for each in items[kind]]
    return kinds(*inside(items["message"], "content"), *inside(holders, "output"))


def sdk_messages(path):
    return kinds(*declared(path, "messages"), key="role")


def sdk_blocks():
    top = kinds(*inside(every(sdk_messages(MESSAGES)), "content"))
    return kinds(*inside(top["tool_result"], "content")) | top


def in_message(block):
    is_said = block["type"] == "thinking" or block["type"].endswith("tool_use")
    return {"role": "assistant" if is_said else "user", "content": [block]}


WALKS = {
    "item": (RESPONSES, ITEMS, sdk_items, lambda item: item),
    "content": (RESPONSES, CONTENTS, sdk_contents, in_message),
    "part": (
        CHAT,
        CHAT_PARTS,
        lambda: kinds(*inside(every(sdk_messages(CHAT)), "content")),
        in_message,
    ),
    "block": (MESSAGES, BLOCKS, sdk_blocks, in_message),
}


@pytest.mark.parametrize("walk", WALKS)
def test_every_kind_of_history_is_decided(walk):
    _, table, sdk_kinds, _ = WALKS[walk]
    assert sorted(table) == sorted(sdk_kinds())


@pytest.mark.parametrize(("walk", "kind"), [(w, kind) for w in WALKS for kind in WALKS[w][1]])
def test_no_history_blocks_a_session_and_its_text_is_kept(api, walk, kind):
    path, table, sdk_kinds, as_entry = WALKS[walk]
    decided = table[kind]

    def history(value):
        return {HISTORY[path]: [*HELLO, as_entry(value), REPLY, *HELLO]}

    for typed_dict in sdk_kinds()[kind]:
        least = sample(typed_dict) | {"type": kind}
        noted = named(answer(api, path, **history(least)))
        if decided in (NOTED, NOTHING):
            assert bool(noted) == (decided == NOTED)
            continue
        short, long = (history(least | decided(text)) for text in ("7", "7 " * 30))
        assert length(api, path, **long) > length(api, path, **short) + 25


CHAT_MESSAGE_FIELDS = {
    "content": lambda text: text,
    "refusal": lambda text: text,
    "function_call": lambda text: {"name": "f", "arguments": text},
    "tool_calls": lambda text: [
        {"id": "1", "type": "custom", "custom": {"name": "f", "input": text}}
    ],
}


def test_every_chat_message_is_decided(api):
    messages = sdk_messages(CHAT)
    assert set(messages) == {"system", "developer", "user", "assistant", "tool", "function"}
    keys = {key for each in every(messages) for key in fields(each)}
    assert keys == {*CHAT_MESSAGE_FIELDS, "role", "name", "tool_call_id", "audio"}
    assert set(kinds(*inside(messages["assistant"], "tool_calls"))) == {"function", "custom"}

    def grows(role, key, value):
        least = sample(messages[role][0])
        short, long = ([*HELLO, least | {key: value(text)}, *HELLO] for text in ("7", "7 " * 30))
        return length(api, CHAT, messages=long) > length(api, CHAT, messages=short) + 25

    assert all(grows(role, "content", str) for role in messages)
    assert all(grows("assistant", *row) for row in CHAT_MESSAGE_FIELDS.items())
    heard = [*HELLO, {"role": "assistant", "audio": {"id": "audio_1"}}, *HELLO]
    assert named(answer(api, CHAT, messages=heard)) == ["audio"]
