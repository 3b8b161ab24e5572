"""Say it once, on every chat route."""

import json

import pytest

from tests.api.helpers import GREEDY, error_of, events, post
from tests.support.scripted import write_scripted_model
from tests.support.servers import Server

ASKED = "Tell me of the harbour, and never say omit."
# The model writes this both as its reading and as its reply.
SCRIPT = ['"avoid', ": omit", '"']
READ = [{"label": "avoid: omit", "quote": ASKED, "settings": {"banned_regex": [r"\bomit\b"]}}]
MESSAGES = [{"role": "user", "content": ASKED}]
ROUTES = {
    "/v1/chat/completions": {"messages": MESSAGES},
    "/v1/responses": {"input": ASKED},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 16},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("model") / "reader.gguf", SCRIPT)


@pytest.fixture(scope="module")
def reader(model):
    with Server("backend", "-m", model, "-c", 8192) as server:
        yield server


def answer(server, path="/v1/chat/completions", **fields):
    """The reply's text and its `wishes`."""
    response = post(server, path, ROUTES[path] | GREEDY | {"cache_prompt": True} | fields)
    match response:
        case {"choices": [choice]}:
            return choice["message"]["content"], choice.get("wishes")
        case {"output": [{"content": content}]} | {"content": content}:
            return "".join(each["text"] for each in content), response.get("wishes")
    return "", response.get("wishes")


@pytest.mark.parametrize("path", ROUTES)
def test_the_switch_reads_the_message_holds_the_reply_to_it_and_returns_what_it_read(reader, path):
    assert answer(reader, path) == ("".join(SCRIPT), None)
    text, wishes = answer(reader, path, read_wishes=True)
    assert wishes == READ
    assert "omit" not in text


@pytest.mark.parametrize("path", ["/chat", "/v1/chat/completions"])
def test_a_stream_ends_with_the_wishes(reader, path):
    last = events(reader, path, {"messages": MESSAGES, "read_wishes": True, "n_predict": 4})[-1]
    assert last.get("choices", [last])[0]["wishes"] == READ


def test_only_the_newest_user_message_is_read(reader):
    later = [{"role": "assistant", "content": "Aye."}, {"role": "user", "content": "And then?"}]
    assert answer(reader, read_wishes=True, messages=MESSAGES + later) == ("".join(SCRIPT), [])


def test_wishes_that_are_sent_back_take_the_place_of_a_reading(reader):
    assert post(reader, "/wishes", {"message": ASKED}) == {"wishes": READ}
    assert answer(reader, read_wishes=True, wishes=[]) == ("".join(SCRIPT), [])
    assert "omit" not in answer(reader, wishes=READ)[0]


def test_a_server_with_the_switch_on_reads_in_chats_alone(start_tiller, model):
    flags = ["-m", model, "-c", 8192, "--read-wishes", "-sys", "Aye. " * 1500]
    server = start_tiller("backend", *flags)
    # The system prompt and the reading's own would not fit into one context.
    assert answer(server)[1] == READ
    assert answer(server, read_wishes=False)[1] is None
    assert post(server, "/completion", {"prompt": ASKED})["content"] == "".join(SCRIPT)


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/completion", {"prompt": "Hi", "read_wishes": True}, "read_wishes"),
        ("/v1/completions", {"prompt": "Hi", "wishes": READ}, "wishes"),
        ("/chat", {"messages": MESSAGES, "wishes": [{"settings": {"n_predict": 1}}]}, "wishes.0"),
        ("/chat", {"messages": MESSAGES, "wishes": [{"settings": {"max_words": -1}}]}, "wishes.0"),
        ("/chat", {"messages": MESSAGES, "wishes": READ * 17}, "wishes"),
        ("/wishes", {"messages": MESSAGES}, "message"),
    ],
)
def test_refusals_name_their_field(reader, path, body, param):
    assert error_of(reader.client.post(path, json=body), 400)["param"].startswith(param)


def test_a_context_too_small_for_the_reading_is_refused(api):
    response = api.client.post("/chat", json={"messages": MESSAGES, "read_wishes": True})
    assert "needs a context of" in error_of(response, 400)["message"]


def test_a_schema_of_the_request_is_not_broken_by_a_wish(reader):
    text, [wish] = answer(reader, read_wishes=True, json_schema={"type": "string"})
    assert json.loads(text) == "avoid: omit"
    assert "schema" in wish["skipped"]


@pytest.mark.parametrize(
    ("wish", "own", "told"),
    [
        ({"quote": ASKED, "settings": {"max_words": 9}}, {}, ""),
        ({"quote": ASKED, "settings": {"max_words": 9}}, {"no_emoji": True}, "Do not use emoji."),
        ({"quote": ASKED, "settings": {"max_words": 9}}, {"max_words": 5}, "at most 5 words"),
        ({"quote": "Elsewhere", "settings": {"max_words": 9}}, {}, "at most 9 words"),
        ({"quote": ASKED, "settings": {"min_words": 400}}, {}, "6 paragraphs"),
    ],
)
def test_the_model_is_told_only_what_the_message_does_not_say(reader, wish, own, told):
    body = {"messages": MESSAGES, "wishes": [wish], "template": "chatml"} | own
    prompt = post(reader, "/apply-template", body)["prompt"]
    added = prompt.partition(ASKED)[2].partition("<|im_end|>")[0].strip()
    assert told in added and added.count(".") == bool(told)
