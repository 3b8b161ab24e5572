"""--model-draft and its flags, from the command line to a server."""

from contextlib import closing

import pytest

from tests.api.helpers import complete
from tests.cli.test_flags import no_variables, parsed, refusal  # noqa: F401
from tests.support.servers import Server
from tests.weights.checkpoints import Hub
from tiller.cli import serve
from tiller.cli.model_flags import engine_options
from tiller.cli.router import _server_options
from tiller.cli.setting_flags import default_settings
from tiller.engine import Engine
from tiller.engine.estimator import estimate
from tiller.llama import LlamaError


def options(model, *flags):
    return parsed("-m", model, "-t", 1, "-c", 256, *flags, into=engine_options)


def test_the_draft_model_follows_the_main_one_where_no_flag_says_otherwise(tiny_model_path):
    def draft(line):
        return options(tiny_model_path, "-md", tiny_model_path, *line.split()).draft

    plain = draft("-tb 3 -ub 128 -ctk q8_0 -ngl 5 -dev CUDA1,RPC0 --rpc 127.0.0.1:1")
    assert (plain.context.threads, plain.context.threads_batch) == (1, 3)
    assert (plain.context.ubatch_size, plain.context.cache_type_k) == (128, "f16")
    placement = plain.model.placement
    assert (placement.devices, placement.workers, placement.gpu_layers) == (("CUDA1",), (), None)

    own = draft("-td 2 -tb 3 -ctkd q8_0 -ngld 7 -devd none -cd 512 --spec-draft-n-ubatch 64")
    assert (own.context.threads, own.context.threads_batch, own.context.ubatch_size) == (2, 2, 64)
    assert (own.context.cache_type_k, own.n_ctx) == ("q8_0", 512)
    assert (own.model.placement.gpu_layers, own.model.placement.devices) == (7, ())


@pytest.mark.parametrize(
    ("line", "is_used"),
    [
        ("--spec-type draft-simple,ngram-mod", True),
        ("--spec-type ngram-mod", False),
        ("--spec-type draft-eagle3", False),
        ("--no-speculation", False),
        ("--embeddings", False),
    ],
)
def test_when_the_draft_model_is_used(tiny_model_path, line, is_used):
    assert bool(options(tiny_model_path, "-md", tiny_model_path, *line.split()).draft) == is_used


def test_the_limits_of_a_draft_are_defaults_for_requests():
    settings = parsed("--draft-max", 8, "--spec-draft-p-min", 0.5, into=default_settings)
    assert (settings.spec_draft_n_max, settings.spec_draft_p_min) == (8, 0.5)


def test_a_missing_draft_model_is_named(tiny_model_path):
    assert "gone.gguf" in refusal("-m", tiny_model_path, "-md", "gone.gguf", into=engine_options)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [({"pre_tokenizer": "gpt-2"}, "another vocabulary"), ({"architecture": "mamba"}, "recurrent")],
)
def test_a_model_that_cannot_draft_is_refused(tiny_model_path, make_tiny_model, kind, cause):
    draft = make_tiny_model(**kind)
    with pytest.raises(LlamaError, match=cause) as raised:
        Engine(options(tiny_model_path, "-md", draft))
    assert str(draft) in str(raised.value)


def test_a_recurrent_model_runs_without_its_draft(tiny_model_path, make_tiny_model, caplog):
    Engine(options(make_tiny_model(architecture="mamba"), "-md", tiny_model_path)).close()
    assert "--model-draft has no effect" in caplog.text


def test_the_router_counts_the_draft_model_and_downloads_none(tiny_model_path):
    def host(*flags):
        words = map(str, ["-m", tiny_model_path, "-c", 256, *flags])
        return estimate(_server_options(serve.command.params, list(words))).host

    assert host("-md", tiny_model_path) > host() + tiny_model_path.stat().st_size
    assert host("-hfd", "nobody/not-downloaded") == host()


def test_a_router_fetches_a_draft_model_from_the_hub_once(tiny_model_path, tmp_path):
    with closing(Hub()) as hub:
        hub.repos["some/draft"] = {"draft-Q8_0.gguf": tiny_model_path.read_bytes()}
        variables = hub.client_environment(tmp_path) | {"HF_HOME": str(tmp_path), "HF_TOKEN": ""}
        flags = ["-m", tiny_model_path, "-c", 256, "-hfd", "some/draft"]
        with Server("backend", *flags, "--sleep-idle-seconds", 600, env=variables) as server:
            assert complete(server)["content"]
            assert "draft-Q8_0.gguf drafts" in server.log
    assert hub.downloads == ["draft-Q8_0.gguf"]
