"""The flags that choose a model and say how it runs."""

import csv
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click

from tiller.cli.cache_flags import CACHE_FLAGS, prompt_cache_options
from tiller.cli.device_flags import DEVICE_FLAGS, fit_options, placement
from tiller.cli.metadata_flags import METADATA_FLAGS, metadata_overrides, rope_options
from tiller.cli.parsing import Flag, Flags, OnOffAuto, as_cli_error, exclusive_values, user_path
from tiller.cli.speculation_flags import SPECULATION_FLAGS, draft_options, speculates, uses_head
from tiller.engine import EngineOptions
from tiller.llama import ContextOptions, ModelOptions
from tiller.llama.embeddings import Pooling
from tiller.llama.options import CacheType, LoadMode
from tiller.weights.default_model import fetch_default_model
from tiller.weights.errors import WeightsError
from tiller.weights.files import cache_folder, check_gguf
from tiller.weights.hub import fetch_model, fetch_projector
from tiller.weights.local_models import projector_beside

# ctypes would silently overflow a larger number.
_LARGEST = 2**31 - 1


def _count(spellings: str, help: str, *, default: int, least: int = 0, **details: Any) -> Flag:
    least = min(least, default)

    def check(ctx: click.Context, param: click.Parameter, count: int) -> int:
        if not least <= count <= _LARGEST:
            raise click.BadParameter(f"{count} is not between {least} and {_LARGEST}.")
        return count

    return _engine(spellings, help, default=default, callback=check, metavar="N", **details)


def _names(text: str) -> list[str]:
    """As in llama-server, quotes go round a name that holds a comma."""
    return [name.strip() for row in csv.reader(text.splitlines()) for name in row if name.strip()]


def _files(text: str) -> list[tuple[Path, float]]:
    return [(user_path(name), 1.0) for name in _names(text)]


def _scaled_files(text: str) -> list[tuple[Path, float]]:
    files = []
    for entry in _names(text):
        name, _, number = entry.rpartition(":")
        try:
            scale = float(number)
        except ValueError:
            scale = math.nan
        if not name or not math.isfinite(scale):
            raise click.BadParameter(f"write FILE:SCALE, not {entry}.")
        files.append((user_path(name), scale))
    return files


_model = partial(Flag, "Model")
_file_list = partial(_model, type=_files, multiple=True, metavar="FILE,...")
_scaled_list = partial(_model, type=_scaled_files, multiple=True, metavar="FILE:SCALE,...")
_engine = partial(Flag, "Engine")
_cache_type = partial(_engine, default="f16", type=click.Choice(get_args(CacheType)))

MODEL_FLAGS = [
    _model("-m --model", "A GGUF file.", type=user_path, metavar="FILE", env=True),
    _model(
        "-hf -hfr --hf-repo",
        "A model on Hugging Face; one without GGUF files is converted once. "
        "With neither flag: SmolLM3-3B.",
        metavar="OWNER/NAME[:QUANT]",
        env=True,
    ),
    _model(
        "-hff --hf-file",
        "The file to take from --hf-repo, in place of QUANT.",
        metavar="NAME",
        env=True,
    ),
    _model("--offline", "Use only what is downloaded.", is_flag=True, env=True),
    _model(
        "-mm --mmproj",
        "The multimodal projector, for vision. With -hf, the repository's by default.",
        type=user_path,
        metavar="FILE",
        env=True,
    ),
    _model(
        "mmproj_auto --mmproj-auto/--no-mmproj ' /--no-mmproj-auto'",
        "Use a projector that comes with the model.",
        default=True,
        env=True,
    ),
    _count(
        "--image-min-tokens",
        "Fewest tokens for an image, where the model lets that vary. -1 is the model's.",
        default=-1,
        env=True,
    ),
    _count(
        "--image-max-tokens",
        "Most tokens for an image, where the model lets that vary. -1 is the model's.",
        default=-1,
        env=True,
    ),
    _file_list("--lora", "LoRA adapters in GGUF."),
    _scaled_list("--lora-scaled", "LoRA adapters, each with a scale."),
    _model(
        "--lora-init-without-apply",
        "Start every adapter at scale 0, until a request or POST /lora-adapters sets it.",
        is_flag=True,
    ),
    _file_list("--control-vector", "Control vectors in GGUF, which steer every request."),
    _scaled_list(
        "--control-vector-scaled", "Control vectors with scales; below 0 steers the other way."
    ),
    _model(
        "--control-vector-layer-range",
        "The first and the last layer that control vectors act on. By default, all.",
        type=int,
        nargs=2,
        metavar="START END",
    ),
    _model(
        "embeddings --embeddings --embedding",
        "Serve embeddings, and generate no text.",
        is_flag=True,
        env=True,
    ),
    _model(
        "reranking --reranking --rerank",
        "Serve reranking, and generate no text.",
        is_flag=True,
        env=True,
    ),
    _model(
        "--pooling",
        "How the tokens' embeddings become one. By default, as the model says.",
        type=click.Choice(get_args(Pooling)),
        env=True,
    ),
    _count(
        "-c --ctx-size",
        "Context length of one branch, in tokens. 0 is the model's, fitted to memory.",
        default=0,
        env=True,
    ),
    _count(
        "--cache-size",
        "Tokens in the KV cache that all requests share; at least twice the context.",
        default=0,
        envvar="TILLER_CACHE_SIZE",
    ),
    _engine(
        "--swa-full",
        "Give layers with a sliding window a full-size KV cache.",
        is_flag=True,
        env=True,
    ),
    _count(
        "-ctxcp --ctx-checkpoints --swa-checkpoints ctx_checkpoints",
        "Saved states for each sequence of a recurrent or sliding-window model.",
        default=EngineOptions.checkpoints,
        env=True,
    ),
    _count(
        "-np --parallel",
        "Requests that run at once; the others queue. -1 is the default.",
        default=EngineOptions.n_parallel,
        least=-1,
        envvar="LLAMA_ARG_N_PARALLEL",
    ),
    _count(
        "-t --threads", "CPU threads. -1 is the physical performance cores.", default=-1, env=True
    ),
    _count("-tb --threads-batch", "CPU threads for prompt processing. -1 is as -t.", default=-1),
    _count(
        "-b --batch-size",
        "Logical batch size: most tokens in one step, and around the cursor in /infill.",
        default=ContextOptions.batch_size,
        least=1,
        envvar="LLAMA_ARG_BATCH",
    ),
    _count(
        "-ub --ubatch-size",
        "Physical batch size: most tokens computed at once.",
        default=ContextOptions.ubatch_size,
        least=1,
        envvar="LLAMA_ARG_UBATCH",
    ),
    _engine(
        "-fa --flash-attn",
        "Flash attention.",
        default="auto",
        is_flag=False,
        flag_value="on",
        type=OnOffAuto(),
        metavar="[on|off|auto]",
        env=True,
    ),
    _cache_type("-ctk --cache-type-k", "KV cache type for keys.", env=True),
    _cache_type("-ctv --cache-type-v", "KV cache type for values.", env=True),
    _engine(
        "-lm --load-mode",
        "How the weights get into memory.",
        default="auto",
        type=click.Choice(get_args(LoadMode)),
        env=True,
    ),
    _engine("--mlock", "Older form of -lm mmap+mlock.", is_flag=True),
    _engine("--no-mmap", "Older form of -lm none.", is_flag=True),
    _engine("-sp --special", "Show control tokens in replies.", is_flag=True),
    _engine(
        "--kernels/--no-kernels",
        "Use Tiller's CPU kernels where they apply, in place of llama.cpp's. "
        "On by default, except on Arm.",
        default=None,
        envvar="TILLER_KERNELS",
    ),
    *SPECULATION_FLAGS,
    *CACHE_FLAGS,
    *DEVICE_FLAGS,
    *METADATA_FLAGS,
]


def engine_options(flags: Flags) -> EngineOptions:
    """Check the files, and download and convert the model if need be."""
    with as_cli_error(WeightsError):
        adapters, vectors = _with_scales(flags, "lora"), _with_scales(flags, "control_vector")
        path = model_path(flags)
        projector = projector_path(flags, path)
    if flags["lora_init_without_apply"]:
        adapters = tuple((file, 0.0) for file, _ in adapters)
    older_modes = {(True, True): "mlock", (True, False): "mmap+mlock", (False, True): "none"}
    load_mode = older_modes.get((flags["mlock"], flags["no_mmap"]), flags["load_mode"])
    options = EngineOptions(
        model=ModelOptions(
            path,
            placement(flags),
            load_mode,  # type: ignore[arg-type]
            adapters,
            vectors,
            flags["control_vector_layer_range"] or ModelOptions.control_vector_layers,
            kernels=flags["kernels"],
            head=uses_head(flags),
            rope=rope_options(flags),
            metadata=metadata_overrides(flags),
        ),
        context=ContextOptions(
            threads=flags["threads"],
            threads_batch=flags["threads_batch"],
            batch_size=flags["batch_size"],
            ubatch_size=flags["ubatch_size"],
            flash_attention=flags["flash_attn"],
            cache_type_k=flags["cache_type_k"],
            cache_type_v=flags["cache_type_v"],
            swa_full=flags["swa_full"],
            kv_offload=flags["kv_offload"],
            op_offload=flags["op_offload"],
        ),
        fit=fit_options(flags),
        prompt_cache=prompt_cache_options(flags),
        n_ctx=flags["ctx_size"],
        n_parallel=flags["parallel"] if flags["parallel"] > 0 else EngineOptions.n_parallel,
        cache_size=flags["cache_size"],
        special=flags["special"],
        speculate=speculates(flags),
        draft_limit=flags["draft_limit"],
        checkpoints=flags["ctx_checkpoints"],
        projector=projector,
        image_token_range=(flags["image_min_tokens"], flags["image_max_tokens"]),
    )
    with as_cli_error(WeightsError):
        return replace(options, draft=draft_options(flags, options.model, options.context))


def embeds(flags: Flags) -> bool:
    return bool(flags["embeddings"] or flags["reranking"])


def model_path(flags: Flags) -> Path:
    path, repo = exclusive_values(flags, "model", "hf_repo")
    if path:
        return check_gguf(path)
    if flags["hf_file"] and not repo:
        raise click.UsageError("--hf-file needs the repository too: add -hf OWNER/NAME.")
    if not repo:
        return fetch_default_model(offline=flags["offline"])
    return fetch_model(repo, flags["hf_file"], offline=flags["offline"])


def projector_path(flags: Flags, model: Path) -> Path | None:
    if flags["mmproj"]:
        return check_gguf(flags["mmproj"])
    _, repo = exclusive_values(flags, "model", "hf_repo")
    if not repo or not flags["mmproj_auto"]:
        return None
    # A model in Tiller's own cache has its projector, if any, in the same folder.
    if model.is_relative_to(cache_folder()):
        return projector_beside(model)
    return fetch_projector(repo, offline=flags["offline"])


def _with_scales(flags: Flags, name: str) -> tuple[tuple[Path, float], ...]:
    """The files of a flag and of its -scaled variant."""
    lists = (*flags[name], *flags[f"{name}_scaled"])
    return tuple((check_gguf(path), scale) for files in lists for path, scale in files)
