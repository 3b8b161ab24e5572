"""Ollama's routes on a server of one model, through Ollama's own client."""

import base64
import json
import signal

import gguf
import numpy as np
import ollama
import pytest

from tests.api.helpers import GREEDY, HELLO, complete, metric, post, saying, unread_request
from tests.support.ollama_clients import ollama_client, refusal
from tests.support.scripted import write_scripted_model
from tests.support.servers import Server, wait_until
from tests.support.tiny_encoders import write_tiny_encoder
from tests.support.tiny_projectors import MARKS, data_url, noise, saved, write_tiny_projector
from tiller.guards.limits import MAX_BODY_BYTES

OPTIONS = {"temperature": 0, "cache_prompt": False, "num_predict": 16}
GUIDED = {"cfg_scale": 4, "cfg_negative_prompt": "a pirate"}
SYSTEM = {"role": "system", "content": "the user is in the chat"}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant\n"
)
CALL = ['{"name": "tides", "arguments": ', '{"port": "Os', 'lo"}}']


def tides(port: str):
    """High water."""


@pytest.fixture
def tiny(api):
    with ollama_client(api) as client:
        yield client


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """It thinks, says a word, and calls `tides`."""
    script = ["<think>", "Hmm", "</think>", "Wait.", "<tool_call>", *CALL, "</tool_call>"]
    path = tmp_path_factory.mktemp("model") / "caller.gguf"
    write_scripted_model(path, script, chat_template=TEMPLATE)
    with Server("backend", "-m", path, "--temp", 0, "-a", "m") as s, ollama_client(s) as client:
        yield client


def said(server, messages=HELLO, **fields):
    """The same conversation's reply on OpenAI's route."""
    answer = post(server, "/v1/chat/completions", {"messages": messages, **GREEDY, **fields})
    return answer["choices"][0]["message"]["content"]


def sent(server, route="chat", **fields):
    """The whole answer, with the fields that Ollama's client drops."""
    asked = {"messages": HELLO} if route == "chat" else {}
    return post(server, f"/api/{route}", {**asked, "stream": False, "options": OPTIONS, **fields})


def ignored(answer):
    return {entry["param"] for entry in answer.get("ignored", ())}


def test_a_reply_is_the_same_whole_streamed_and_on_another_route(api, tiny):
    whole = tiny.chat("tiny", HELLO, options=OPTIONS)
    *pieces, last = tiny.chat("tiny:latest", HELLO, options=OPTIONS, stream=True)
    assert whole.message.content == "".join(p.message.content for p in pieces) == said(api)
    assert len(pieces) > 1 and not any(piece.done for piece in pieces)
    assert (whole.model, last.model, last.message.content) == ("tiny", "tiny:latest", "")
    counted = post(api, "/v1/chat/completions/input_tokens", {"messages": HELLO})["input_tokens"]
    for end in (whole, last):
        assert (end.done, end.done_reason, end.eval_count) == (True, "length", 16)
        assert end.prompt_eval_count == counted
        assert end.total_duration > end.eval_duration > 0


def test_a_request_streams_lines_of_json_unless_it_says_otherwise(api):
    response = api.client.post("/api/generate", json={"prompt": "a", "options": saying("hi")})
    assert response.headers["content-type"] == "application/x-ndjson"
    *lines, rest = response.text.split("\n")
    lines = list(map(json.loads, lines))
    assert ("".join(line["response"] for line in lines), rest) == ("hi", "")
    assert lines[-1]["done_reason"] == "stop"


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        (GUIDED, GUIDED),
        ({"num_predict": 3.0}, {"n_predict": 3}),
        (
            {"repeat_penalty": 0.01, "repeat_last_n": 8.0},
            {"repeat_penalty": 0.01, "repeat_last_n": 8},
        ),
        ({"temperature": 5, "seed": 7, "top_k": 9}, {"temperature": 5, "seed": 7, "top_k": 9}),
        ({"starts_with": "Arr"}, {"starts_with": "Arr"}),
    ],
)
def test_options_act_as_the_settings_do(api, tiny, options, settings):
    reply = tiny.chat("tiny", HELLO, options=OPTIONS | options).message.content
    assert reply == said(api, **settings) != said(api)


def test_stop_strings_and_unlimited_lengths(tiny):
    options = saying("one two") | {"stop": [" two"], "num_predict": -2}
    answer = tiny.generate("tiny", "a", options=options)
    assert (answer.response, answer.done_reason) == ("one", "stop")


def test_what_clients_always_send_is_answered_and_what_had_no_effect_is_named(api):
    options = {"num_ctx": 8192.0, "num_thread": 4, "num_keep": 24, "top_a": 1, "mirostat": None}
    answer = sent(
        api, options=OPTIONS | options, keep_alive="30m", think=False, format="", tools=[]
    )
    assert answer["message"]["content"] == said(api)
    named = {f"options.{name}" for name in ("num_ctx", "num_thread", "num_keep", "top_a")}
    assert ignored(answer) == {*named, "keep_alive"}
    assert not ignored(sent(api, options=OPTIONS | {"num_ctx": 512}, keep_alive="-1s"))


def test_format_binds_the_reply(tiny):
    schema = {"properties": {"a": {"const": 1}}, "required": ["a"], "additionalProperties": False}
    options = OPTIONS | {"num_predict": 200}
    bound = tiny.chat("tiny", HELLO, format={"type": "object", **schema}, options=options)
    assert json.loads(bound.message.content) == {"a": 1}
    assert tiny.generate("tiny", "a", format="json", options=OPTIONS).response.startswith("{")


def test_logprobs_come_whole_and_streamed(tiny):
    asked = {"options": OPTIONS, "logprobs": True}
    whole = tiny.chat("tiny", HELLO, top_logprobs=3, **asked).logprobs
    pieces = tiny.chat("tiny", HELLO, top_logprobs=3, stream=True, **asked)
    assert [entry for piece in pieces for entry in piece.logprobs or ()] == whole
    assert [len(entry.top_logprobs) for entry in whole] == [3] * 16
    assert all(entry.logprob == entry.top_logprobs[0].logprob for entry in whole)
    assert not tiny.generate("tiny", "a", raw=True, **asked).logprobs[0].top_logprobs


def test_thoughts_text_and_whole_calls_come_apart(caller):
    whole = caller.chat("m", HELLO, tools=[tides], think=True)
    [call] = whole.message.tool_calls
    assert (whole.message.thinking, whole.message.content) == ("Hmm", "Wait.")
    assert (call.function.name, call.function.arguments) == ("tides", {"port": "Oslo"})
    assert whole.done_reason == "stop"
    pieces = [piece.message for piece in caller.chat("m", HELLO, tools=[tides], stream=True)]
    assert [(m.thinking, m.content, m.tool_calls) for m in pieces] == [
        ("Hmm", "", None),
        (None, "Wait.", None),
        (None, "", [call]),
        (None, "", None),
    ]
    assert caller.show("m").capabilities == ["completion", "tools", "thinking"]


def test_thinking_can_be_switched_off_and_is_not_part_of_a_generated_text(caller):
    assert not caller.chat("m", HELLO, think=False, options={"num_predict": 4}).message.thinking
    answer = caller.generate("m", "a", think="high", options={"num_predict": 4})
    assert (answer.thinking, answer.response) == ("Hmm", "Wait.")


def test_a_call_that_is_cut_short_is_not_given(caller):
    answer = caller.chat("m", HELLO, tools=[tides], options={"num_predict": 7})
    assert (answer.message.tool_calls, answer.done_reason) == (None, "length")


def test_a_history_with_calls_gives_the_prompt_that_it_does_on_another_route(api, tiny):
    function = {"name": "tides", "arguments": {"port": "Oslo"}}
    history = [*HELLO, {"role": "assistant", "tool_calls": [{"function": function}]}]
    result = {"role": "tool", "content": "at noon"}
    asked = {"logprobs": True, "top_logprobs": 1}
    ours = tiny.chat("tiny", [*history, result | {"tool_name": "tides"}], options=OPTIONS, **asked)
    other = post(api, "/v1/chat/completions", {"messages": [*history, result], **GREEDY, **asked})
    assert ours.prompt_eval_count == other["usage"]["prompt_tokens"]
    assert ours.logprobs[0].logprob == other["choices"][0]["logprobs"]["content"][0]["logprob"]


def test_a_raw_prompt_gets_no_template(api, tiny):
    expected = complete(api, "once upon", **GUIDED)["content"]
    for raw in ({"raw": True}, {"template": "{{ .Prompt }}"}):
        answer = tiny.generate("tiny", "once upon", options=OPTIONS | GUIDED, **raw)
        assert (answer.response, answer.context) == (expected, None)


def test_a_suffix_fills_in_the_middle(start_tiller, make_tiny_model, tiny):
    model = make_tiny_model(marks=("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"))
    coder = start_tiller("backend", "-m", model, "-a", "coder")
    other = post(coder, "/v1/completions", {"prompt": "once", "suffix": "a time", **GREEDY})
    with ollama_client(coder) as client:
        answer = client.generate("coder", "once", suffix="a time", options=OPTIONS)
        assert answer.response == other["choices"][0]["text"]
        assert answer.prompt_eval_count == other["usage"]["prompt_tokens"]
        shown = client.show("coder")
        assert "insert" in shown.capabilities and ".Suffix" in shown.template
    assert "fill-in-the-middle" in refusal(501, tiny.generate, "tiny", "a", suffix="b")


def test_context_carries_a_conversation_on_in_every_branch(api, tiny):
    first = tiny.generate("tiny", "hello", system=SYSTEM["content"], options=saying("hé 😀"))
    second = tiny.generate("tiny", "world", context=first.context, options=OPTIONS | GUIDED)
    turns = [{"role": "assistant", "content": "hé 😀"}, {"role": "user", "content": "world"}]
    messages = [SYSTEM, *HELLO, *turns]
    assert second.response == said(api, messages, **GUIDED)
    counted = post(api, "/v1/chat/completions/input_tokens", {"messages": messages})
    assert second.prompt_eval_count == counted["input_tokens"]
    assert all(0 <= number < 2**31 for number in second.context)


def test_old_turns_go_from_a_full_context_and_the_answer_says_so(api, tiny):
    messages = [*[*HELLO, {"role": "assistant", "content": "a pirate " * 20}] * 30, *HELLO]
    answer = sent(api, messages=messages)
    assert answer["prompt_eval_count"] < 512 and ignored(answer) == {"messages"}
    whole = api.client.post("/api/chat", json={"messages": messages, "truncate": False})
    assert whole.status_code == 400 and "context" in whole.json()["error"]
    assert "512" in refusal(400, tiny.generate, "tiny", "a pirate " * 600)

    context, lengths = [], []
    for _ in range(12):
        context = tiny.generate("tiny", "x" * 100, context=context, options=saying("a")).context
        lengths.append(len(context))
    assert max(lengths) < 6 * lengths[0]


def test_a_raw_prompt_shifts_only_when_asked(api):
    asked = {"prompt": "a pirate " * 600, "raw": True}
    assert api.client.post("/api/generate", json=asked).status_code == 400
    assert sent(api, "generate", shift=True, **asked)["prompt_eval_count"] < 512


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        ("chat", {"think": True}, '"tiny:latest" does not support thinking'),
        ("chat", {"think": "hard"}, "think"),
        ("chat", {"format": "yaml"}, "format"),
        ("chat", {"format": {"type": "nonsense"}}, "json_schema"),
        ("chat", {"keep_alive": "soon"}, "keep_alive"),
        ("chat", {"top_logprobs": 2}, "needs logprobs"),
        ("chat", {"options": {"num_predict": 1.5}}, "options.num_predict"),
        ("chat", {"options": {"temperature": "hot"}}, "temperature"),
        ("chat", {"options": {"temprature": 1}}, "did you mean 'temperature'"),
        ("chat", {"options": {"cfg_negative": "a"}}, "did you mean"),
        ("chat", {"messages": [{"role": "narrator"}]}, "messages.0.role"),
        ("chat", {"messages": [{"role": "user", "images": ["AAAA"]}]}, "cannot see"),
        ("chat", {"messages": [], "keep_alive": "0s"}, "cannot unload"),
        ("generate", {"images": ["AAAA"]}, "cannot see"),
        ("generate", {"template": "{{ .System }}"}, "Go templates"),
        ("generate", {"raw": True, "system": "a"}, "system"),
        ("generate", {"raw": True, "images": ["AAAA"]}, "images"),
        ("generate", {"context": [1, 2, 3]}, "context"),
        ("generate", {"context": [-1]}, "context"),
        ("generate", {"width": 512}, "only text"),
    ],
)
def test_what_cannot_be_done_is_refused_before_the_stream(api, route, fields, cause):
    response = api.client.post(f"/api/{route}", json={"messages": HELLO, "prompt": "a"} | fields)
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_an_empty_request_only_loads(tiny):
    assert tiny.generate("tiny").done_reason == tiny.chat("tiny").done_reason == "load"


def test_another_models_name_is_not_found(tiny):
    assert "'llama3' not found" in refusal(404, tiny.chat, "llama3", HELLO, stream=True)
    assert "tiny:latest" in refusal(404, tiny.show, "tiny:7b")
    assert "--embeddings" in refusal(501, tiny.embed, "tiny", "a")
    assert tiny.pull("tiny").status == "success"
    assert "Models" in refusal(501, tiny.pull, "llama3")
    assert "Models" in refusal(501, tiny.delete, "tiny")


def test_the_model_is_described_as_its_file_and_flags_have_it(api, tiny, tiny_model_path):
    [listed], [running], shown = tiny.list().models, tiny.ps().models, tiny.show("tiny:latest")
    assert listed.model == running.name == "tiny:latest"
    assert (listed.size, len(listed.digest)) == (tiny_model_path.stat().st_size, 64)
    assert (running.context_length, running.size_vram) == (512, 0) and running.size > 0
    weights = sum(tensor.n_elements for tensor in gguf.GGUFReader(tiny_model_path).tensors)
    assert shown.modelinfo["general.parameter_count"] == weights
    assert shown.modelinfo["general.architecture"] == listed.details.family == "llama"
    assert shown.template == api.client.get("/props").json()["chat_template"]
    assert shown.capabilities == ["completion", "tools"]
    assert shown.parameters.split() == ["num_ctx", "512"]
    assert api.client.post("/api/show", json={"model": "", "name": "other"}).status_code == 404


def test_pictures_are_seen_and_may_be_large(start_tiller, make_tiny_model, tmp_path):
    projector = write_tiny_projector(tmp_path / "mmproj.gguf")
    seer = start_tiller("backend", "-m", make_tiny_model(marks=MARKS), "--mmproj", projector)
    first, second = saved(noise(1)), saved(noise(2))
    image = {"type": "image_url", "image_url": {"url": data_url(first)}}
    expected = said(seer, [{"role": "user", "content": [image, {"type": "text", "text": "hello"}]}])
    with ollama_client(seer) as client:
        model = client.list().models[0].model
        assert "vision" in client.show(model).capabilities
        showing = [HELLO[0] | {"images": [first]}]
        assert client.chat(model, showing, options=OPTIONS).message.content == expected
        assert (
            client.generate(model, "hello", images=[second], options=OPTIONS).response != expected
        )
        padded = first + bytes(MAX_BODY_BYTES)
        assert (
            client.generate(model, "hello", images=[padded], options=OPTIONS).response == expected
        )
        assert "PNG" in refusal(400, client.generate, model, "a", images=[b"no picture"])
        text = base64.b64encode(b"text" * (MAX_BODY_BYTES // 4)).decode()
        assert "without its pictures" in refusal(413, client.generate, model, text)


def test_embeddings_are_those_of_the_other_routes(start_tiller, tmp_path):
    path = write_tiny_encoder(tmp_path / "encoder.gguf")
    server = start_tiller("backend", "-m", path, "--embeddings", "-a", "e", "-c", 64)
    texts = ["hello world", "once upon a time"]
    other = post(server, "/v1/embeddings", {"input": texts})
    expected = np.array([entry["embedding"] for entry in other["data"]])
    with ollama_client(server) as client:
        answer = client.embed("e:latest", texts, options={"num_ctx": 2048, "temperature": None})
        assert np.allclose(answer.embeddings, expected, atol=5e-3)
        assert answer.prompt_eval_count == other["usage"]["prompt_tokens"]
        [short] = client.embed("e", texts[0], dimensions=4).embeddings
        assert np.allclose(short, expected[0, :4] / np.linalg.norm(expected[0, :4]), atol=5e-3)
        older = np.array(client.embeddings("e", texts[0]).embedding)
        assert np.allclose(older / np.linalg.norm(older), expected[0], atol=5e-3)
        assert np.linalg.norm(older) != pytest.approx(1)
        assert client.embed("e", "").embeddings == client.embeddings("e", "").embedding == []
        assert client.show("e").capabilities == ["embedding"]

        cut = post(server, "/api/embed", {"input": ["hello", "hello " * 500]})
        assert ignored(cut) == {"input.1"}
        assert np.allclose(
            cut["embeddings"][1], client.embed("e", "hello " * 62).embeddings, atol=5e-3
        )
        assert "too large" in refusal(400, client.embed, "e", "hello " * 63, truncate=False)
        assert "writes none" in refusal(501, client.chat, "e", HELLO)


def test_clients_find_the_server_beside_the_chat(tiny_server):
    http = tiny_server.client
    assert http.head("/").status_code == http.head("/api/tags").status_code == 200
    assert http.get("/ollama").text == http.get("/ollama/").text == "Ollama is running"
    assert [int(part) for part in http.get("/api/version").json()["version"].split(".")] > [0, 12]
    with ollama_client(tiny_server, base="/ollama") as client:
        model = client.list().models[0].model
        assert client.generate(model, "a", options=saying("hi")).response == "hi"


def test_the_guards_refuse_in_ollamas_shape(start_tiller, tiny_model_path):
    flags = ["-m", tiny_model_path, "--api-key", "secret", "--api-prefix", "/llm"]
    server = start_tiller("backend", *flags)
    with ollama_client(server, base="/llm") as stranger:
        assert refusal(401, stranger.list) == "Invalid API Key"
    with ollama_client(server, "secret", base="/llm/ollama") as client:
        assert len(client.list().models) == 1
    key = {"X-Api-Key": "secret"}
    for header, flag in (("Host", "--allowed-hosts"), ("Origin", "--cors-origins")):
        foreign = {header: "http://other.example" if header == "Origin" else "other.example"}
        response = server.client.post("/llm/api/chat", json={}, headers=key | foreign)
        assert response.status_code == 403 and flag in response.json()["error"]
    assert server.client.get("/llm/api/other", headers=key).json() == {"error": "Not Found"}
    assert server.client.get("/llm/props").json()["error"]["code"] == 401


def test_a_client_that_leaves_ends_its_reply(api):
    options = {"ignore_eos": True, "num_predict": -1}
    asked = {"prompt": "a", "raw": True, "shift": True, "options": options}
    with unread_request(api, asked, "/api/generate"):
        wait_until(lambda: metric(api, "requests_processing"), "the reply has begun")
    wait_until(lambda: not metric(api, "requests_processing"), "the reply has ended", timeout=5)


def test_a_stream_that_the_server_ends_is_an_error(start_tiller, endless_flags):
    server = start_tiller("backend", *endless_flags, "-a", "m")
    with ollama_client(server) as client:
        pieces = client.chat("m", HELLO, stream=True)
        next(pieces)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ollama.ResponseError, match=r"^The server is shutting down"):
            list(pieces)
