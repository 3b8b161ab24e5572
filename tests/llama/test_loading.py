import pytest

from tiller.llama import LlamaError, Model, ModelOptions
from tiller.llama.options import usable_cores


def test_a_damaged_model_is_one_sentence_with_the_cause(tiny_model_path, tmp_path):
    damaged = tmp_path / "half.gguf"
    damaged.write_bytes(tiny_model_path.read_bytes()[:-9000])
    with pytest.raises(LlamaError, match=r"^llama.cpp cannot load \S+half.gguf \(.+\)\.$"):
        Model(ModelOptions(damaged))


def test_markers_are_tokens_only_when_asked(tiny_model_path):
    vocabulary = Model(ModelOptions(tiny_model_path)).vocabulary
    assert vocabulary.tokenize("</s>", add_special=True) == [vocabulary.bos, vocabulary.eos]
    assert vocabulary.detokenize(vocabulary.tokenize("</s>歪", parse_special=False)) == " </s>歪"
    assert vocabulary.piece(vocabulary.eos, special=False) == b""


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "150000 100000\n"},
        {"cpu.max": "20000 100000\n"},
        {"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"},
    ],
)
def test_threads_respect_a_containers_limit(tmp_path, files):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == 1


def test_no_limit_leaves_all_cores(tmp_path):
    unlimited = usable_cores(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path) == unlimited
