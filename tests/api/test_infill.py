"""/infill and `suffix`. `python -m bench.infill prompts` compares prompts with llama-server's."""

import openai
import pytest

from tests.api.helpers import (
    GREEDY,
    complete,
    error_of,
    events,
    metric,
    post,
    saying,
    unread_request,
)
from tests.support.scripted import write_scripted_model
from tests.support.servers import Server, wait_until
from tests.support.tiny_models import FIM_TOKENS, write_tiny_model

PRE, SUF, MID = FIM_TOKENS
REPO, FILE = "<|repo_name|>", "<|file_sep|>"
CURSOR = {"input_prefix": "above\n", "prompt": "typed", "input_suffix": "\nbelow"}
EXTRA = [{"filename": "a.py", "text": "first", "time": [1, 2]}, {"text": "second"}]
CODE = ["now", "()", "\n  ", "  ", "go", "\n    on\n  ", "out", "\n"]


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    """Writes CODE, and reads a token for each byte."""
    path = tmp_path_factory.mktemp("coder") / "coder.gguf"
    write_scripted_model(path, CODE, marks=(*FIM_TOKENS, REPO, FILE))
    with Server("backend", "-m", path, "-c", 256, "-b", 64, "--temp", 0) as server:
        yield server


@pytest.fixture(scope="module")
def rope_model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("rope") / "rope.gguf", marks=FIM_TOKENS)


def infill(server, **fields):
    return post(server, "/infill", CURSOR | fields)


def test_the_prompt_names_the_repository_and_each_file(coder):
    assert infill(coder, input_extra=EXTRA)["prompt"] == (
        f"{REPO}myproject\n{FILE}a.py\nfirst{FILE}tmp\nsecond{FILE}filename\n"
        f"<s>{PRE}above\ntyped{SUF}\nbelow{MID}"
    )


def test_without_a_file_token_and_with_the_suffix_first(rope_model):
    with Server("backend", "-m", rope_model, "-b", 64, "--spm-infill") as server:
        answer = infill(server, input_extra=EXTRA[:1], n_predict=1)
    # This tokenizer puts a space before each text.
    expected = f" \n\n--- snippet ---\n\n first<s>{SUF} \nbelow{PRE} above\n typed{MID}"
    assert answer["prompt"] == expected


def test_the_batch_size_bounds_the_text_around_the_cursor_and_the_rest_is_for_snippets(coder):
    texts = {"input_prefix": "x" * 99 + "p" * 48, "input_suffix": "s" * 9 + "x" * 99}
    answer = infill(coder, **texts, input_extra=[{"text": "x" * 300}], n_predict=1)
    assert answer["prompt"].endswith(f"{PRE}{'p' * 48}typed{SUF}{'s' * 9}{MID}")
    assert answer["tokens_evaluated"] == 256 - 16
    answer = infill(coder, input_extra=[{"text": "x" * 300 + "e" * 184}], n_predict=1)
    assert answer["prompt"].startswith(f"{'e' * 184}{FILE}filename\n<s>")


def test_a_control_token_in_a_file_stays_text(coder):
    def length(text):
        fields = {"input_prefix": text, "input_extra": [{"text": text, "filename": text}]}
        return infill(coder, **fields, input_suffix=text[:4], prompt="")["tokens_evaluated"]

    assert length(f"<s>_{MID}") == length("x" * len(f"<s>_{MID}"))


@pytest.mark.parametrize(
    ("fields", "text", "stop_type"),
    [
        ({}, "".join(CODE), "eos"),
        ({"n_indent": 4}, "now()\n    go\n    on\n  ", "limit"),
        ({"n_indent": 5}, "now()\n    ", "limit"),
        ({"n_indent": 2}, "".join(CODE), "eos"),
        ({"n_indent": 4, "stop": ["  out"]}, "now()\n    go\n    on\n", "word"),
        ({"n_indent": 4, "stop": ["ut"]}, "now()\n    go\n    on\n  ", "limit"),
        ({"n_indent": 4, "banned_strings": ["out"]}, "now()\n    go\n    on\n  ", "limit"),
        ({"n_indent": 4, "max_words": 50}, "now()\n    go\n    on\n  ", "limit"),
        ({"t_max_predict_ms": 60_000}, "".join(CODE), "eos"),
    ],
)
def test_where_a_completion_ends(coder, fields, text, stop_type):
    answer = infill(coder, **fields)
    assert (answer["content"], answer["stop_type"]) == (text, stop_type)
    assert "".join(each["content"] for each in events(coder, "/infill", CURSOR | fields)) == text


def test_the_time_limit_lets_the_line_finish(api):
    line = "x" * 150 + "\n"
    answer = complete(api, **saying(line + "next"), t_max_predict_ms=1)
    assert (answer["content"], answer["stop_type"]) == (line, "limit")


def test_a_ban_sees_what_was_typed_before_the_cursor(coder):
    ban = {"banned_strings": ["utcnow("]}
    assert infill(coder, prompt="datetime.", **ban)["content"].startswith("now()")
    assert not infill(coder, prompt="datetime.utc", **ban)["content"].startswith("now(")


def test_the_requests_of_llama_vim(coder):
    common = {"id_slot": 0, "model": "", "input_extra": EXTRA, "t_max_prompt_ms": 1}
    warming = {"input_prefix": "", "input_suffix": "", "prompt": "", "n_predict": 0, "samplers": []}
    assert infill(coder, **common, **warming, t_max_predict_ms=1, response_fields=[""]) == {}
    wanted = ["content", "timings/prompt_n", "timings/predicted_per_second", "tokens_cached"]
    samplers = ["top_k", "top_p", "infill"]
    answer = infill(coder, **common, samplers=samplers, stop=[], response_fields=wanted)
    assert list(answer) == wanted and answer["content"] == "".join(CODE)
    assert answer["timings/prompt_n"] == len("above\ntyped\nbelow") + 2


def test_the_infill_sampler_ends_an_unsure_reply_unless_it_must_go_on(api):
    flat = {"samplers": ["temperature", "infill"], "temperature": 100, "top_k": 0}
    assert complete(api, **flat)["tokens_predicted"] == 1
    assert complete(api, **flat, ignore_eos=True)["tokens_predicted"] == GREEDY["n_predict"]
    assert complete(api, **flat, grammar="root ::= [a-z]{9}")["content"].isalpha()


def test_a_suffix_on_openais_route_is_never_shortened(coder):
    prefix, suffix = "p" * 90, "s" * 90
    with openai.OpenAI(base_url=f"{coder.url}/v1", api_key="none") as client:
        answer = client.completions.create(
            model="any", prompt=prefix, suffix=suffix, logprobs=1, extra_body={"verbose": True}
        )
    [choice] = answer.choices
    assert choice.text == "".join(CODE) and choice.logprobs.text_offset[0] == len(prefix)
    assert answer.model_extra["__verbose"]["prompt"].endswith(f"{PRE}{prefix}{SUF}{suffix}{MID}")
    too_long = coder.client.post("/v1/completions", json={"prompt": prefix, "suffix": suffix * 2})
    assert "exceeds the available context" in error_of(too_long, 400)["message"]


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("/infill", {"input_prefix": ""}, "input_suffix"),
        ("/infill", CURSOR | {"prompt": [1]}, "prompt"),
        ("/infill", CURSOR | {"input_prefix": [10**6]}, "input_prefix"),
        ("/infill", CURSOR | {"input_extra": [{"filename": "a"}]}, "input_extra.0.text"),
        ("/infill", CURSOR | {"input_extra": [{"text": ""}] * 1025}, "input_extra"),
        ("/infill", CURSOR | {"input_extra": [{"text": "x" * 2**20}] * 3}, "input_extra"),
        ("/infill", CURSOR | {"n_indent": -1}, "n_indent"),
        ("/completion", CURSOR, "input_prefix"),
        ("/v1/completions", {"prompt": "a", "suffix": "b", "echo": True}, "echo"),
    ],
)
def test_a_bad_field_is_named(coder, route, body, field):
    assert error_of(coder.client.post(route, json=body), 400)["param"] == field


def test_a_model_without_the_tokens_says_so(api):
    for route, body in [("/infill", CURSOR), ("/v1/completions", {"prompt": "a", "suffix": "b"})]:
        message = error_of(api.client.post(route, json=body), 501)["message"]
        assert "tiny has no fill-in-the-middle token for the prefix, suffix, middle" in message


def test_an_editor_behind_the_router(rope_model):
    """The server's guidance and system prompt stay out, and its bans and --cache-reuse hold."""
    flags = ["--cache-reuse", 32, "--metrics", "-np", 1, "--banned-strings", "pirate"]
    flags += ["-sys", "Be kind.", "--cfg-negative-prompt", "Be rude.", "--sleep-idle-seconds", 600]
    lines = [f"line_{number} = {number}\n" for number in range(40)]
    with Server("backend", "-m", rope_model, *flags, fork_models=True) as server:
        endless = {"n_predict": -1, "ignore_eos": True, "context_shift": True}
        with unread_request(server, CURSOR | endless, "/infill"):
            wait_until(lambda: metric(server, "requests_processing"), "the request runs")
        first = infill(server, model="", input_prefix="".join(lines[:-1]), n_predict=1)
        moved = infill(server, model="", input_prefix="".join(lines[1:]), n_predict=1)
        assert server.stop() == 0 and not list(server.cache_dir.rglob("*.kv"))
    assert moved["timings"]["prompt_n"] < 40 < 400 < moved["timings"]["cache_n"]
    assert "kind" not in first["prompt"] and not first["timings"]["cfg_prompt_n"]
    assert first["generation_settings"]["banned_strings"] == ["pirate"]
