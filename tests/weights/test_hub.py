"""The real hub client against a stand-in on loopback, in a process with empty caches."""

import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.weights.checkpoints import Hub, write_checkpoint
from tiller.weights import WeightsError
from tiller.weights.hub import choose_gguf

FETCH = """
import sys
from tiller.weights import WeightsError, fetch_model
try:
    print(fetch_model(sys.argv[1], sys.argv[2], offline=sys.argv[3] == "True"))
except WeightsError as error:
    print(error)
"""


@pytest.fixture
def hub(tmp_path):
    write_checkpoint(tmp_path / "source")
    with closing(Hub()) as hub:
        hub.repos["owner/raw"] = {path.name: path.read_bytes() for path in tmp_path.glob("*/*")}
        hub.repos["owner/ready"] = {
            "m-Q8_0.gguf": b"GGUF eight",
            "big/m-Q4_K_M-00001-of-00002.gguf": b"GGUF first",
            "big/m-Q4_K_M-00002-of-00002.gguf": b"GGUF second",
        }
        yield hub


@pytest.fixture
def start_fetch(hub, tmp_path):
    environment = hub.client_environment(tmp_path / "home")

    def start(spec, file="", offline=False):
        arguments = [sys.executable, "-c", FETCH, spec, file, str(offline)]
        return subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, text=True)

    return start


@pytest.fixture
def fetch(start_fetch):
    return lambda *arguments, **options: start_fetch(*arguments, **options).communicate()[0].strip()


def test_safetensors_are_converted_once_even_by_two_at_a_time(hub, start_fetch, fetch):
    both = [start_fetch("owner/raw"), start_fetch("owner/raw")]
    [path] = {Path(process.communicate()[0].strip()) for process in both}
    assert path.read_bytes().startswith(b"GGUF")
    assert hub.downloads.count("model.safetensors") == 1

    hub.repos.clear()
    assert fetch("owner/raw:Q8_0") == str(path)


def test_a_split_gguf_comes_whole_and_is_found_again_without_the_hub(hub, fetch):
    first = Path(fetch("owner/ready"))
    assert sorted(path.read_text() for path in first.parent.iterdir()) == [
        "GGUF first",
        "GGUF second",
    ]
    assert "m-Q8_0.gguf" not in hub.downloads
    assert fetch("owner/ready", offline=True) == str(first)

    hub.close()
    assert fetch("owner/ready") == str(first)


@pytest.mark.parametrize(
    ("repo", "file"),
    [("owner/raw", "model.safetensors"), ("owner/ready", "big/m-Q4_K_M-00002-of-00002.gguf")],
)
def test_a_killed_download_is_not_taken_for_a_model(hub, start_fetch, fetch, repo, file):
    hub.stalled_file = file
    with start_fetch(repo) as process:
        assert hub.stalled.wait(60)
        process.send_signal(signal.SIGKILL)
    hub.resume.set()

    assert "has not been downloaded" in fetch(repo, offline=True)
    assert Path(fetch(repo)).read_bytes().startswith(b"GGUF")


def test_an_unknown_architecture_is_refused_before_its_weights_move(hub, fetch):
    hub.repos["owner/raw"]["config.json"] = b'{"architectures": ["BertModel"]}'

    assert "use a ready GGUF" in fetch("owner/raw")
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["owner/unknown"], "Hugging Face has no repository owner/unknown that you may read"),
        (["not a/repo/name"], "is not a repository name"),
        (["owner/ready", "other.gguf"], "owner/ready has no file named other.gguf."),
        (["owner/raw:Q4_K_M"], "converts to f32, f16, q8_0 only"),
        (["owner/raw", "", True], "has not been downloaded"),
    ],
)
def test_failures_are_one_sentence(fetch, arguments, sentence):
    [line] = fetch(*arguments).splitlines()

    assert sentence in line


NAMES = ["m-BF16.gguf", "m-IQ4_K.gguf", "m-Q4_K_M.gguf", "m-f16.gguf", "m.q4_k.gguf", "mmproj.gguf"]


@pytest.mark.parametrize(
    ("quant", "chosen"), [("", "m-Q4_K_M.gguf"), ("F16", "m-f16.gguf"), ("Q4_K", "m.q4_k.gguf")]
)
def test_a_quantisation_matches_whole_words(quant, chosen):
    assert choose_gguf("owner/ready", NAMES, quant) == chosen


def test_a_missing_quantisation_lists_those_there_are():
    with pytest.raises(WeightsError, match=r"no Q2_K file \(it has: m-BF16.gguf, "):
        choose_gguf("owner/ready", NAMES, "Q2_K")
