"""A chat that offers tools, through the real backend. Its model thinks, speaks and calls twice."""

import html
import json

import pytest

from tests.api.test_thinking import ANSWER, GUIDED, THOUGHT
from tests.support.scripted import write_scripted_model
from tests.support.servers import Server
from tests.support.tiny_models import CHATML
from tests.web.scripted import ChatClient
from tests.web.seeding import first_chat
from tests.web.test_library import upload
from tiller.conversation.tool_calls.typed import read_tools

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TIDES = {"name": "tides", "parameters": SCHEMA}
TOOLS = json.dumps([TIDES])
CALLS = [
    *("<tool_", 'call>{"name": "tides", ', '"arguments": {"port": "Os', 'lo"}}', "</tool_call>\n"),
    *('<tool_call>{"name": ', '"tides", "arguments": {"port": "Rio"}}</tool_call>'),
]
ARGUMENTS = ['{"port": "Oslo"}', '{"port": "Rio"}']


@pytest.fixture(scope="module")
def calling_server(tmp_path_factory):
    path = write_scripted_model(
        tmp_path_factory.mktemp("model") / "caller.gguf",
        ["[THINK]", *THOUGHT, "[/THINK]", *ANSWER, *CALLS],
        chat_template=CHATML + "{# [THINK] #}",
    )
    with Server("serve", "-m", path, "--temp", 0) as server:
        yield server


@pytest.fixture
def caller(calling_server):
    with ChatClient(calling_server.url) as client:
        yield client


def arguments(reply):
    return [part["arguments"] for part in reply["parts"] if part["type"] == "call"]


def prompt(client, address, **fields):
    response = client.act("/ui/prompts", current=address.rpartition("/")[2], **fields)
    return html.unescape(response.raise_for_status().text)


def hand_in(client, address, reply, *texts):
    return client.act(f"{address}/messages/{reply['id']}/results", result=list(texts))


def test_a_reply_thinks_is_steered_and_calls_and_the_results_go_back(caller):
    address = caller.begin(tools=TOOLS, **GUIDED)
    reply = caller.settled(address)[-1]
    assert [part["type"] for part in reply["parts"]] == ["thought", "text", "call", "call"]
    assert arguments(reply) == ARGUMENTS
    assert [entry["content"] for entry in reply["trace"] if entry["guided"]][:4] == ANSWER

    hand_in(caller, address, reply, "At noon", "At six").raise_for_status()
    *_, results, answer = caller.settled(address)
    assert [(each["id"], each["text"]) for each in results["parts"]] == [
        (reply["parts"][2]["id"], "At noon"),
        (reply["parts"][3]["id"], "At six"),
    ]
    assert (answer["status"], answer["parent_id"]) == ("done", results["id"])
    # Once in the main branch, and once in the negative one.
    seen = prompt(caller, address)
    for text in (*ARGUMENTS, "<tool_response>\nAt noon\n", "<tool_response>\nAt six\n"):
        assert seen.count(text) == 2


def test_a_thought_goes_back_with_its_calls_until_the_next_question(client, backend):
    called = {"id": "a", "function": {"name": "tides", "arguments": ARGUMENTS[0]}}
    messages = [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "reasoning_content": "Look it up.", "tool_calls": [called]},
    ]
    address = imported(client, messages)
    hand_in(client, address, client.settled(address)[-1], "Noon").raise_for_status()
    client.settled(address)
    client.act(f"{address}/messages", message="Thanks").raise_for_status()
    client.settled(address)
    during, after = (json.dumps(each.request["messages"]) for each in backend.completions)
    assert "Look it up." in during and "Look it up." not in after
    assert "Noon" in during and "Noon" in after


def imported(client, messages):
    upload(client, json.dumps({"messages": messages}).encode()).raise_for_status()
    return first_chat(client)


def test_imported_calls_and_results_are_sent_only_while_tools_are_offered(client):
    called = {"id": "a", "function": {"name": "tides", "arguments": ARGUMENTS[0]}}
    address = imported(
        client,
        [
            {"role": "user", "content": "When?"},
            {"role": "assistant", "tool_calls": [called]},
            {"role": "tool", "tool_call_id": "a", "content": "12:04"},
            {"role": "assistant", "content": "At noon."},
        ],
    )
    without, offered = (prompt(client, address, message="Sure?", tools=t) for t in ("", TOOLS))
    assert "At noon." in without and "12:04" not in without
    assert offered.index("Oslo") < offered.index("12:04") < offered.index("At noon.")


def test_a_call_without_a_result_and_a_result_without_a_call_are_not_sent(caller):
    address = caller.begin(tools=TOOLS)
    reply = caller.settled(address)[-1]
    passed_over = prompt(caller, address, message="Never mind")
    assert "".join(ANSWER) in passed_over and "Oslo" not in passed_over
    hand_in(caller, address, reply, "At noon", "At six").raise_for_status()
    caller.settled(address)
    caller.act(f"{address}/messages/{reply['id']}/delete").raise_for_status()
    assert "At noon" not in prompt(caller, address, message="Well?")


@pytest.mark.parametrize(("length", "versions"), [(1, 2), (4, 1), (12, 1)])
def test_a_reply_that_stopped_inside_a_call_goes_on(caller, length, versions):
    """Half a call's mark reads as words, so going on from there makes a new version."""
    address = caller.begin(tools=TOOLS, n_predict=length)
    while (reply := caller.settled(address)[-1])["status"] == "limit":
        assert "Send result" not in caller.get(address).text
        caller.act(f"{address}/messages/{reply['id']}/continue").raise_for_status()
    assert (reply["status"], arguments(reply)) == ("done", ARGUMENTS)
    assert len(caller.chat(address)["messages"]) == 1 + versions


def test_results_must_match_the_calls(caller):
    address = caller.begin(tools=TOOLS)
    question, reply = caller.settled(address)
    for response in (hand_in(caller, address, reply, "One"), hand_in(caller, address, question)):
        assert (response.status_code, "do not go with the calls" in response.text) == (400, True)
    assert len(caller.chat(address)["messages"]) == 2


def test_a_result_that_is_too_long_is_named(caller):
    address = caller.begin(tools=TOOLS)
    response = hand_in(caller, address, caller.settled(address)[-1], "x" * 20_000, "")
    assert (response.status_code, "The result is too long" in response.text) == (400, True)


def test_tools_calls_and_results_come_back_from_an_export(caller, client):
    address = caller.begin(tools=TOOLS)
    hand_in(caller, address, caller.settled(address)[-1], "At noon", "").raise_for_status()
    before = caller.settled(address)
    upload(client, caller.get(f"{address}/export.json").content).raise_for_status()
    [chat] = client.chats()
    assert chat["memory"]["tools"] == TOOLS
    assert [each.get("parts") for each in chat["messages"]] == [m.get("parts") for m in before]


@pytest.mark.parametrize(
    "typed",
    [
        TIDES,
        [{"type": "function", "function": TIDES | {"description": None, "strict": True}}],
        [{"type": "function", **TIDES}],
        {"model": "any", "tools": [{"name": "tides", "input_schema": SCHEMA}]},
        {"tools": [{"name": "tides", "inputSchema": SCHEMA}]},
    ],
)
def test_tools_are_read_in_the_forms_that_people_have_them(typed):
    assert read_tools(json.dumps(typed, indent=2)) == [{"type": "function", "function": TIDES}]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ('[{"name": "tides",\n', "line 2"),
        ('[{"name": "a"}, {"description": "b"}]', "tool 2 is not valid. name"),
        ('["tides"]', "must be an object"),
        ('[{"name": "a"}, {"name": "a"}]', "two tools named a"),
        ('{"name": "high tide"}', "name"),
    ],
)
def test_unfinished_tools_are_saved_but_nothing_is_sent_with_them(client, typed, cause):
    address = client.begin()
    client.settled(address)
    response = client.act(f"{address}/messages", message="When?", tools=typed)
    assert response.status_code == 400
    assert "tools" in response.text.lower() and cause in response.text
    chat = client.chat(address)
    assert (chat["memory"]["tools"], len(chat["messages"])) == (typed, 2)
