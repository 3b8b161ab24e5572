"""Reading the INI file of --models-preset."""

import codecs

import pytest

from tiller.cli.preset_file import read_sections
from tiller.cli.serve import command

pytestmark = pytest.mark.filterwarnings("error")


def sections_of(tmp_path, data, given=()):
    (tmp_path / "m.ini").write_bytes(data)
    return read_sections(tmp_path / "m.ini", command.params, given)


def test_llama_servers_spellings_in_a_file_from_windows(tmp_path):
    lines = ["[a/b:Q8_0] ; note", "LLAMA_ARG_CTX_SIZE=64", "ngl = 8", "no-speculation = true"]
    lines += [
        "mlock = false",
        "fa = on",
        "port = 1",
        "load-on-startup = true",
        "hf = o/n",
        "sys = é",
    ]
    [section] = sections_of(tmp_path, codecs.BOM_UTF8 + "\r\n".join(lines).encode()).values()

    words = " ".join(word for each in section.flags.values() for word in each)
    assert words == "--ctx-size 64 --n-gpu-layers 8 --no-speculation --flash-attn on"
    assert (section.hub_name, section.system_prompt, section.load_on_startup) == ("o/n", "é", True)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"c = 1", "line 1 needs a"),
        (b"[a]\nwords", "line 2 is neither"),
        (b"[a]\nc = many", r"section \[a\].*--ctx-size"),
        (b"[a]\ncfg-scale = 1000", r"section \[a\].*--cfg-scale"),
        (b"[a]\nmlock = perhaps", "mlock"),
        (b"GGUF\3\0\0\0\0\1\0\0\xff\0", "not a text file"),
        (b"[a]\n\nembd-normalize = 1", "line 3: embd-normalize is not supported"),
        (b"[a]\nLLAMA_ARG_NO_PREFILL_ASSISTANT = 1", "is not supported"),
        (b"[a]\napi-key = secret", "api-key is for the whole server"),
        (b"[*]\nmodel = a", "needs a section with a name"),
    ],
)
def test_a_faulty_file_says_where(tmp_path, data, words):
    with pytest.raises(ValueError, match=words):
        sections_of(tmp_path, data)


def section_of(tmp_path, *lines, given=()):
    return sections_of(tmp_path, "\n".join(["[a]", *lines]).encode(), given)["a"]


@pytest.mark.parametrize(
    "text",
    [
        "You are the #1 bard",
        "### Instruction:",
        "Be brief ; be kind",
        ";",
        '"Ahoy" is the #1 word',
        '"Ahoy" #1',
        "a = b [c] 100%",
    ],
)
def test_a_text_is_kept_whole(tmp_path, text):
    keys = ("system-prompt", "cfg-negative-prompt", "stop", "banned-strings", "banned-regex")
    section = section_of(tmp_path, *(f"{key} = {text}" for key in keys))

    assert section.system_prompt == section.settings.pop("cfg_negative_prompt") == text
    assert list(section.settings.values()) == [[text]] * 3


def test_comments_on_their_own_line_and_after_all_but_bare_text(tmp_path):
    (tmp_path / "take #2.txt").write_text("From a file")
    section = section_of(
        tmp_path,
        "; a note",
        "  # another",
        "model = smol ; the base",
        "temp = 0.5 # cooler",
        "load-on-startup = enabled ; at once",
        "chat-template = chatml ; as trained",
        r'cfg-negative-prompt = "One; two\n#3" ; quoted',
        'json-schema = {"const": "a #1 ; b"} # fixed',
        "samplers = top_k ; temperature",
        f"system-prompt-file = {tmp_path}/take #2.txt",
    )

    assert (section.model, section.system_prompt) == ("smol", "From a file")
    assert section.load_on_startup and section.flags["chat_template"][-1] == "chatml"
    assert section.settings == {
        "temperature": 0.5,
        "cfg_negative_prompt": "One; two\n#3",
        "json_schema": {"const": "a #1 ; b"},
        "samplers": ["top_k", "temperature"],
    }


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("no-mmproj-auto = true", ("--no-mmproj",)),
        ("mmproj-auto = true", ("--mmproj-auto",)),
        ("LLAMA_ARG_NO_ENDPOINT_SLOTS = 1", ("--no-slots",)),
        ("no-slots = false", ("--slots",)),
        ("no-mmap = true", ("--no-mmap",)),
    ],
)
def test_a_switch_in_either_sense(tmp_path, line, words):
    assert list(section_of(tmp_path, line).flags.values()) == [words]


def test_an_adapter_is_a_flag_though_a_setting_has_its_name(tmp_path):
    assert section_of(tmp_path, "lora = a.gguf").flags == {"lora": ("--lora", "a.gguf")}


def test_a_template_keeps_its_own_comments(tmp_path):
    source = "{{ messages }} {# note #} ### Response:"
    assert section_of(tmp_path, f"chat-template = {source}").flags["chat_template"][-1] == source


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_as_notepad_saves_it(tmp_path, encoding):
    text = "You are the café’s bard, and don’t rhyme."
    sections = sections_of(tmp_path, f"[a]\r\nsys = {text}\r\n".encode(encoding))
    assert sections["a"].system_prompt == text


@pytest.mark.parametrize(
    "key",
    ["prio", "LLAMA_ARG_THREADS_HTTP", "no-warmup", "numa", "spec-draft-n-min", "port"],
)
def test_a_key_that_cannot_change_a_reply_is_accepted_and_logged(tmp_path, caplog, key):
    assert section_of(tmp_path, f"{key} = 1").flags == {}
    assert f"line 2: {key} has no effect" in caplog.text


def test_the_command_line_replaces_neither_a_names_steering_nor_a_list(tmp_path):
    lines = ["sys = Arr", "cfg-scale = 2", "banned-strings = x", "temp = 1"]
    given = ("system_prompt", "cfg_scale", "banned_strings", "temperature")
    sections = sections_of(tmp_path, "\n".join(["[*]", *lines, "[a]", *lines]).encode(), given)

    assert (sections["*"].system_prompt, sections["*"].settings) == ("", {"banned_strings": ["x"]})
    assert sections["a"].system_prompt == "Arr"
    assert sections["a"].settings == {"cfg_scale": 2, "banned_strings": ["x"]}
