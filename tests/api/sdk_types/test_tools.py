"""Every tool, choice and format in the SDKs' request types has a decided result."""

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
    inside,
    length,
    named,
)
from tests.support.sdk_types import kinds, literals, options, sample

OFFERED = {CHAT: "function custom", RESPONSES: "function custom namespace", MESSAGES: "custom"}
# Anthropic's are listed without their dates.
BUILT_IN = {
    CHAT: "",
    RESPONSES: """apply_patch clock code_interpreter computer computer_use_preview file_search
        image_generation local_shell mcp programmatic_tool_calling shell tool_search video_read
        web_search web_search_preview""",
    MESSAGES: """advisor bash browser_toolset code_execution computer computer_toolset mcp_toolset
        memory text_editor tool_search_tool_bm25 tool_search_tool_regex wait web_fetch
        web_search""",
}
TOOLS = {
    CHAT: [
        {"type": "function", "function": {"name": "a"}},
        {"type": "custom", "custom": {"name": "b"}},
    ],
    RESPONSES: [{"type": "function", "name": "a"}, {"type": "custom", "name": "b"}],
    MESSAGES: [{"name": "a", "input_schema": {}}],
}
SERVED_CHOICES = {
    CHAT: {
        "function": TOOLS[CHAT][0],
        "custom": TOOLS[CHAT][1],
        "allowed_tools": {"allowed_tools": {"mode": "required", "tools": TOOLS[CHAT][:1]}},
    },
    RESPONSES: {
        "function": {"name": "a"},
        "custom": {"name": "b"},
        "allowed_tools": {"mode": "required", "tools": TOOLS[RESPONSES][:1]},
    },
    MESSAGES: {"auto": {}, "any": {}, "none": {}, "tool": {"name": "a"}},
}
REFUSED_CHOICES = """apply_patch code_interpreter computer computer_use computer_use_preview
    file_search image_generation mcp programmatic_tool_calling shell web_search_preview"""


def undated(kind):
    return kind.partition("_20")[0]


@pytest.mark.parametrize("path", REQUESTS)
def test_every_tool_is_offered_or_named(api, path):
    found = kinds(*declared(path, "tools"))
    assert set(map(undated, found)) == {*OFFERED[path].split(), *BUILT_IN[path].split()}
    for kind, alike in found.items():
        tools = [sample(alike[0]) | {"type": kind}]
        is_offered = kind in OFFERED[path].split()
        assert named(answer(api, path, tools=tools)) == ([] if is_offered else [kind])
        assert (length(api, path, tools=tools) > length(api, path)) == is_offered


@pytest.mark.parametrize("path", REQUESTS)
def test_every_tool_choice_is_served_or_refused(api, path):
    annotations = declared(path, "tool_choice")
    found = kinds(*annotations)
    refused = REFUSED_CHOICES.split() if path == RESPONSES else []
    assert set(map(undated, found)) == {*SERVED_CHOICES[path], *refused}
    for word in {word for annotation in annotations for word in literals(annotation)}:
        answer(api, path, tools=TOOLS[path], tool_choice=word)
    for kind, alike in found.items():
        choice = sample(alike[0]) | {"type": kind} | SERVED_CHOICES[path].get(kind, {})
        if kind in SERVED_CHOICES[path]:
            answer(api, path, tools=TOOLS[path], tool_choice=choice)
        else:
            message = error_of(ask(api, path, tools=TOOLS[path], tool_choice=choice), 400)[
                "message"
            ]
            assert "tool_choice" in message and kind in message


def test_every_kind_of_thinking_and_of_format_is_served(api):
    for alike in kinds(*declared(MESSAGES, "thinking")).values():
        answer(api, MESSAGES, thinking=sample(alike[0]))
    for alike in kinds(*declared(CHAT, "response_format")).values():
        answer(api, CHAT, response_format=sample(alike[0]))
    texts = [option for each in declared(RESPONSES, "text") for option in options(each)]
    for alike in kinds(*inside(texts, "format")).values():
        answer(api, RESPONSES, text={"format": sample(alike[0])})
