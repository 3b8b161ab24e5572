"""The real hub client against a stand-in on loopback, in a process with empty caches."""

import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.weights.checkpoints import Hub, write_checkpoint
from tiller.weights.errors import WeightsError
from tiller.weights.hub import choose_gguf

FETCH = """
import sys, time
# The hub's client pauses for 23 s in all between its tries.
time.sleep = lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.05))
from tiller.weights.errors import WeightsError
from tiller.weights.hub import fetch_model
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

    def start(spec, file="", offline=False, **variables):
        arguments = [sys.executable, "-c", FETCH, spec, file, str(offline)]
        env = environment | variables
        return subprocess.Popen(arguments, env=env, stdout=subprocess.PIPE, text=True)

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
    "failures", [{"tree": 429, "resolve": 429}, {"tree": 503, "resolve": 503}, {"resolve": 429}]
)
def test_a_busy_hub_does_not_keep_a_downloaded_model_from_starting(hub, fetch, failures):
    first = fetch("owner/ready")
    hub.failures = failures
    assert fetch("owner/ready") == first
    assert hub.refusals == 1
    assert Path(first).read_text() == "GGUF first"


def test_a_busy_hub_is_not_said_to_lack_what_was_never_downloaded(hub, fetch):
    hub.failures = {"tree": 503}
    assert "has not been downloaded yet, and Hugging Face is offline, busy" in fetch("owner/ready")
    assert hub.refusals > 1
    hub.failures = {}
    fetch("owner/ready")
    hub.failures = {"tree": 429}
    assert "Q8_0 file of owner/ready has not been downloaded yet" in fetch("owner/ready:Q8_0")


def test_a_repositorys_projector_comes_too_and_is_found_again(hub, tmp_path):
    def projector(offline=False):
        call = f"fetch_projector('owner/ready:Q8_0', offline={offline})"
        script = f"from tiller.weights.hub import fetch_projector; print({call})"
        environment = hub.client_environment(tmp_path / "home")
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    assert projector() == "None\n"
    hub.repos["owner/ready"] |= {f"mmproj-{kind}.gguf": b"GGUF" for kind in ("BF16", "F16", "Q8_0")}
    assert projector().endswith("mmproj-F16.gguf\n")
    assert projector(offline=True) == projector()


def test_a_projector_beside_safetensors_is_not_the_model(hub, fetch):
    hub.repos["owner/raw"]["mmproj-Q8_0.gguf"] = b"GGUF projector"
    assert fetch("owner/raw").endswith("raw-q8_0.gguf")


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


def test_a_download_that_breaks_off_says_so_and_can_be_tried_again(hub, fetch):
    hub.broken_file = "m-Q8_0.gguf"
    hub.repos["owner/ready"]["m-Q8_0.gguf"] = data = b"GGUF" + bytes(range(250))

    assert fetch("owner/ready:Q8_0") == "The download of owner/ready broke off; try again."
    assert "has not been downloaded" in fetch("owner/ready:Q8_0", offline=True)
    hub.broken_file = None
    assert Path(fetch("owner/ready:Q8_0")).read_bytes() == data
    assert hub.starts[-1] == len(data) // 2


def test_a_connection_that_broke_after_good_progress_is_opened_again(hub, fetch):
    hub.broken_file = "m-Q8_0.gguf"
    hub.repos["owner/ready"]["m-Q8_0.gguf"] = b"GGUF".ljust(4 << 20)

    assert "broke off" in fetch("owner/ready:Q8_0")
    assert [start >> 20 for start in hub.starts if start] == [2, 3]


def test_a_model_that_an_earlier_release_downloaded_is_not_fetched_again(hub, fetch, tmp_path):
    path = tmp_path / "home/tiller/.pulled/owner%2Fready/m-Q8_0.gguf/m-Q8_0.gguf"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"GGUF eight")

    assert fetch("owner/ready:Q8_0") == fetch("owner/ready", offline=True) == str(path)
    assert not hub.downloads


def test_nothing_is_written_outside_the_repositorys_folder(hub, fetch, tmp_path):
    hub.etags["m-Q8_0.gguf"] = "../../outside"

    assert "no valid commit and ETag" in fetch("owner/ready:Q8_0")
    assert not list(tmp_path.rglob("outside*"))


@pytest.mark.parametrize("repo", ["owner/ready", "owner/raw"])
def test_a_gated_model_needs_a_token_whose_owner_accepted_its_terms(hub, fetch, repo):
    hub.gates[repo] = "accepted"
    advice = f"{repo} is gated: accept its terms on Hugging Face and set HF_TOKEN."

    assert fetch(repo) == fetch(repo, HF_TOKEN="other") == advice
    assert Path(fetch(repo, HF_TOKEN="accepted")).read_bytes().startswith(b"GGUF")


def test_what_was_downloaded_outlasts_changes_on_the_hub(hub, fetch):
    eight = fetch("owner/ready:Q8_0")
    hub.commit = "d" * 40
    four = fetch("owner/ready:Q4_K_M")
    assert hub.commit in four and fetch("owner/ready:Q8_0", offline=True) == eight

    del hub.repos["owner/ready"]["m-Q8_0.gguf"]
    assert fetch("owner/ready:Q8_0") == eight
    hub.repos.clear()
    assert fetch("owner/ready") == four


def test_safetensors_of_an_earlier_commit_are_converted_without_the_hub(hub, fetch, tmp_path):
    fetch("owner/raw")
    hub.commit = "d" * 40
    script = "import huggingface_hub as h; h.hf_hub_download('owner/raw', 'config.json')"
    subprocess.check_call(
        [sys.executable, "-c", script], env=hub.client_environment(tmp_path / "home")
    )

    assert fetch("owner/raw:f16", offline=True).endswith("raw-f16.gguf")


def test_an_unknown_architecture_is_refused_before_its_weights_move(hub, fetch):
    hub.repos["owner/raw"]["config.json"] = b'{"architectures": ["T5Model"]}'

    assert "use a ready GGUF" in fetch("owner/raw")
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["owner/unknown"], "Hugging Face has no repository owner/unknown that you may read"),
        (["not a/repo/name"], "is not a repository name"),
        (["owner/ready", "other.gguf"], "owner/ready has no file named other.gguf."),
        (["owner/raw:Q2_K"], "converts to f32, f16, q8_0, q6_k, q5_k_m, q4_k_m only"),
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


@pytest.mark.parametrize(
    ("names", "quant", "chosen"),
    [
        ("mmproj-Q8_0 m-Q8_0", "", "m-Q8_0"),
        ("imatrix m-Q2_K", "", "m-Q2_K"),
        ("dflash-m-Q8_0 eagle3-m-Q8_0 dspark-m-Q8_0 mtp-m-Q8_0 z-Q8_0", "q8_0", "z-Q8_0"),
        ("with-mmproj/m-Q8_0", "", "with-mmproj/m-Q8_0"),
        ("m-Q8_0-00002-of-00002 m-Q8_0-00001-of-00002", "", "m-Q8_0-00001-of-00002"),
        ("m-Q4_0_4_8 m-Q4_0", "Q4_0", "m-Q4_0"),
        ("a-MXFP4_F16 m-F16", "F16", "m-F16"),
        ("m-Q4_K_M UD/m-UD-Q4_K_XL", "ud-q4_k_xl", "UD/m-UD-Q4_K_XL"),
        ("z-Q2_K a-Q3_K", "", "z-Q2_K"),
        ("m_Q2_K m_Q8_0", "Q8_0", "m_Q8_0"),
    ],
)
def test_the_choice_is_the_one_that_llama_server_makes(names, quant, chosen):
    files = [f"{name}.gguf" for name in names.split()]
    assert choose_gguf("owner/ready", files, quant) == f"{chosen}.gguf"


def test_a_missing_quantisation_lists_those_there_are():
    with pytest.raises(WeightsError, match=r"no Q2_K file \(it has: m-BF16.gguf, "):
        choose_gguf("owner/ready", NAMES, "Q2_K")
