"""Every flag of llama-server is implemented, accepted with a line in the log, or refused."""

import re
from contextlib import closing
from typing import NamedTuple

import click
import pytest

from tests.api.helpers import HELLO, complete, post
from tests.cli.test_flags import no_variables, parsed, refusal  # noqa: F401
from tests.engine.harness import Rig, request, tokens
from tests.support.llama_cpp_source import argument_parser
from tiller.cli import frontend, serve
from tiller.cli.arguments import Arguments
from tiller.cli.llama_server_flags import find_key, foreign_flags
from tiller.cli.model_flags import engine_options
from tiller.cli.parsing import options_by_spelling
from tiller.cli.preset_file import read_sections
from tiller.llama import LlamaError, Model

OPTIONS = options_by_spelling(serve.command.get_params(click.Context(serve.command)))


class Declared(NamedTuple):
    spellings: list[str]
    values: int
    variable: str


def declared_flags():
    for source in argument_parser().split("add_opt(common_arg(")[1:]:
        programs = re.search(r"set_examples\((.*?)\)", source, re.DOTALL)
        is_excluded = re.search(r"set_excludes\([^)]*SERVER", source)
        if is_excluded or (programs and not re.search("SERVER|COMMON|mmproj", programs[1])):
            continue
        names = "".join(re.findall(r'\{ *"-[^}]*\}', source.partition("](common_params")[0])[:2])
        parameters = re.search(r"\]\(common_params &[^,)]*(.*?)\)", source)[1]
        variable = re.search(r'set_env\("(\w+)"', source)
        yield Declared(
            re.findall(r'"(-[^"]+)"', names),
            0 if "bool" in parameters else parameters.count(","),
            variable[1] if variable else "",
        )


def test_every_flag_and_variable_of_llama_server_is_known_with_its_number_of_values():
    declared = list(declared_flags())
    values = {name: int(flag.takes_value) for name, flag in foreign_flags().items()}
    values |= {name: 0 if option.is_flag else option.nargs for name, option in OPTIONS.items()}
    variables = {option.envvar for option in OPTIONS.values()} | {"", "HF_TOKEN"}

    assert len(declared) > 250 and all(flag.spellings for flag in declared)
    assert [s for flag in declared for s in flag.spellings if values.get(s) != flag.values] == []
    assert [f for f in declared if f.variable not in variables and not find_key(f.variable)] == []


def test_a_posted_command_line_starts_and_logs_what_has_no_effect(start_tiller, tiny_model_path):
    line = "--jinja -fa --no-warmup --prio -1 -md heads.gguf -Cd=3 --spec-type draft-mtp"
    line += " --log-verbosity 4 --no-mmproj-auto --embd-normalize 2 --no-agent --no-webui -c 300"
    variables = {"LLAMA_ARG_THREADS_HTTP": "4"}
    server = start_tiller("backend", "-m", tiny_model_path, *line.split(), env=variables)

    assert server.client.get("/props").json()["default_generation_settings"]["n_ctx"] == 300
    ignored = ", ".join(re.findall(r": (\S.*) ha(?:s|ve) no effect: ", server.log)).split(", ")
    assert sorted(ignored) == [
        *("--embd-normalize", "--jinja", "--log-verbosity", "--model-draft", "--no-agent"),
        *("--no-warmup", "--no-webui", "--prio", "--spec-type draft-mtp", "-Cd"),
        "LLAMA_ARG_THREADS_HTTP",
    ]


def test_a_router_passes_on_only_tillers_own_flags():
    words = ["--prio", "2", "-fa", "--no-warmup", "-sys", "--prio", "-fa", "off", "--temp=-1"]
    expected = ["-fa", "-sys", "--prio", "-fa", "off", "--temp", "-1"]
    assert Arguments("tiller", OPTIONS, words).words == expected


def test_all_refusals_come_in_one_message(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_PREFILL_ASSISTANT", "false")
    line = "--ssl-key-file k.pem --hf-token hf_secret --zzzz 5 -c many --embd-normalize -1 --prio 2"
    heading, *lines = refusal(*line.split()).splitlines()

    assert heading == "There are 6 problems:" and "hf_secret" not in "".join(lines)
    names = ["--ssl-key-file", "HF_TOKEN", "--zzzz", "embd_normalize", "LLAMA_ARG_PREFILL", "--ctx"]
    assert all(name in line for name, line in zip(names, lines, strict=True))


def test_all_refusals_of_a_preset_file_come_in_one_message(tmp_path):
    lines = ["[a]", "agent = true", "prefill-assistant = true", "zzzz = 1", "skip-chat-parsing = 0"]
    lines += ["[b]", "no-escape = true", "ui-config = {}", "c = many"]
    (tmp_path / "m.ini").write_text("\n".join(lines))
    with pytest.raises(ValueError, match="There are 4 problems") as raised:
        read_sections(tmp_path / "m.ini", serve.command.params, ())

    assert re.findall(r"line (\d)", str(raised.value)) == ["2", "4", "7"]


def test_the_chat_alone_takes_no_flags_for_a_model(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_AGENT", "1")
    with pytest.raises(click.UsageError, match=r"^`chat` has no flag --prio"):
        frontend.command.make_context("chat", ["--backend", "http://127.0.0.1:1", "--prio", "1"])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--fit-targt", "--fit-target"),
        ("--tmep", "--temp"),
        ("--topk", "--top-k"),
        ("--repeat-penality", "--repeat-penalty"),
        *((word, None) for word in ("--top-a", "--max-tokens", "--no-metrics", "-mli", "--ctx")),
        *((word, None) for word in ("--context-size", "--max-model-len", "--gpu", "--color")),
    ],
)
def test_a_hint_names_only_a_typo(typed, meant):
    assert refusal(typed).endswith(f"did you mean {meant}?" if meant else "see --help.")


@pytest.mark.parametrize(
    ("line", "speculates"),
    [("--spec-type none", False), ("--spec-type none --spec-type ngram-mod,draft-mtp", True)],
)
def test_the_type_of_speculation(tiny_model_path, line, speculates):
    assert parsed("-m", tiny_model_path, *line.split(), into=engine_options).speculate == speculates


def test_the_length_of_drafts_and_earlier_thoughts(start_tiller, tiny_model_path):
    template = "{{ preserve_thinking }} {{ clear_thinking }} {{ messages[0].content }}"
    flags = ["--spec-ngram-mod-n-max", 0, "--reasoning-preserve", "--chat-template", template]
    limited = start_tiller("backend", "-m", tiny_model_path, *flags)
    free = start_tiller("backend", "-m", tiny_model_path)

    def drafted(server):
        reply = complete(server, cache_prompt=True, n_predict=200, logit_bias=[[70, 100]])
        return reply["timings"].get("draft_n", 0)

    assert drafted(limited) == 0 < drafted(free)
    assert post(limited, "/apply-template", {"messages": HELLO})["prompt"] == "True False hello"


def run_model(path, line=""):
    """The model's context length, and its probabilities after a long prompt."""
    with closing(Model(parsed("-m", path, *line.split(), into=engine_options).model)) as model:
        rig = Rig.real(model)
        with closing(rig.context):
            run = rig.run(request(tokens(200), n_probs=3, n_predict=1))
        return model.n_ctx_train, run.choices[0].logprobs


@pytest.mark.parametrize(
    ("line", "metadata", "length"),
    [
        ("--rope-freq-base 500", {"freq_base": 500.0}, 2048),
        ("--override-kv llama.rope.freq_base=float:500", {"freq_base": 500.0}, 2048),
        ("--rope-freq-scale 0.5", {"scaling.type": "linear", "scaling.factor": 2.0}, 4096),
        (
            "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 1024",
            {
                "scaling.type": "yarn",
                "scaling.factor": 4.0,
                "scaling.original_context_length": 1024,
            },
            4096,
        ),
    ],
)
def test_a_flag_acts_as_the_same_metadata_in_the_file(
    make_tiny_model, tiny_model_path, line, metadata, length
):
    in_file = make_tiny_model(metadata={f"llama.rope.{k}": value for k, value in metadata.items()})
    _, expected = run_model(in_file)

    assert run_model(tiny_model_path, line) == (length, expected)
    assert run_model(tiny_model_path)[1] != expected


def test_an_override_that_llama_cpp_would_skip_is_named(tiny_model_path, caplog):
    line = "--override-kv llama.context_length=int:9000,llama.contxt=bool:true,general.name=str:x"
    assert run_model(tiny_model_path, line)[0] == 9000
    assert re.findall(r"(\S+) has no effect", caplog.text) == ["llama.contxt"]
    with pytest.raises(LlamaError, match="wrong type: expected int but got str"):
        run_model(tiny_model_path, "--override-kv llama.context_length=str:long")


@pytest.mark.parametrize(
    "line",
    [
        *("--override-kv a=1", "--override-kv a=int:x", "--rope-scale 0", "--rope-scale nan"),
        *("--spec-type fast", "--sleep-idle-seconds 0"),
    ],
)
def test_a_bad_value_is_named(line):
    assert f"Invalid value for {line.split()[0]}" in refusal(*line.split())
