"""The flags of speculative decoding."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

import click

from tiller.cli.device_flags import draft_placement
from tiller.cli.parsing import Flag, Flags, comma_list, exclusive_values, user_path
from tiller.engine.options import DraftOptions, EngineOptions
from tiller.guards.limits import MAX_PROMPT_TOKENS
from tiller.llama import ContextOptions, ModelOptions
from tiller.llama.options import CacheType
from tiller.weights.files import check_gguf
from tiller.weights.hub import fetch_model

logger = logging.getLogger(__name__)

_WITH_MODEL = {"draft-simple", "draft"}
_WITH_HEAD = {"draft-mtp", "mtp"}

_flag = partial(Flag, "Speculative decoding")
_threads = partial(_flag, default=-1, type=click.IntRange(-1, 2**31 - 1), metavar="N")
_tokens = partial(_flag, type=click.IntRange(0, MAX_PROMPT_TOKENS), metavar="N")
_cache_type = partial(_flag, default="f16", type=click.Choice(get_args(CacheType)), env=True)


def _types(text: str) -> str:
    for name in comma_list([text]):
        if name not in ("none", "mtp") and not name.startswith(("ngram-", "draft")):
            raise click.BadParameter(f"{name} is not none, an ngram-* type or a draft-* type.")
    return text


SPECULATION_FLAGS = [
    _flag(
        "--speculation/--no-speculation",
        "Draft tokens from text that repeats in the context, and with a draft model if given.",
        default=True,
    ),
    _flag(
        "--spec-type",
        "none is --no-speculation. With other types Tiller's n-gram drafts are on, and the "
        "draft model needs draft-simple among them. draft-mtp uses the model's own head.",
        type=_types,
        multiple=True,
        metavar="TYPE,...",
        env=True,
    ),
    _flag(
        "draft_limit --spec-ngram-mod-n-max --spec-ngram-simple-size-m --spec-ngram-map-k-size-m "
        "--spec-ngram-map-k4v-size-m --spec-ngram-size-m",
        "Most tokens in an n-gram draft. Tiller drafts fewer where more would not pay.",
        default=EngineOptions.draft_limit,
        type=click.IntRange(0),
        metavar="N",
    ),
    _flag(
        "spec_draft_model -md --spec-draft-model --model-draft",
        "A draft model: a GGUF file of a much smaller model with the same vocabulary.",
        type=user_path,
        metavar="FILE",
        env=True,
    ),
    _flag(
        "spec_draft_hf -hfd -hfrd --spec-draft-hf --hf-repo-draft",
        "A draft model on Hugging Face, as for -hf.",
        metavar="OWNER/NAME[:QUANT]",
        envvar="LLAMA_ARG_SPEC_DRAFT_HF_REPO",
    ),
    _tokens(
        "ctx_size_draft -cd --spec-draft-ctx-size --ctx-size-draft",
        "Most tokens that the draft model sees. Of a longer text it sees the end.",
        default=DraftOptions.n_ctx,
    ),
    _threads(
        "threads_draft -td --spec-draft-threads --threads-draft",
        "CPU threads for the draft model. -1 is as -t.",
    ),
    _threads(
        "threads_batch_draft -tbd --spec-draft-threads-batch --threads-batch-draft",
        "CPU threads with which it reads prompts. -1 is as -td, or else -tb.",
    ),
    _tokens("--spec-draft-n-ubatch", "Its physical batch size. 0 is as -ub.", default=0, env=True),
    _cache_type(
        "spec_draft_cache_type_k -ctkd --spec-draft-type-k --cache-type-k-draft",
        "Its KV cache type for keys.",
    ),
    _cache_type(
        "spec_draft_cache_type_v -ctvd --spec-draft-type-v --cache-type-v-draft",
        "Its KV cache type for values.",
    ),
]


def speculates(flags: Flags) -> bool:
    return bool(flags["speculation"]) and set(comma_list(flags["spec_type"])) != {"none"}


def draft_path(flags: Flags) -> Path | None:
    """The draft model's file, if it is to be used. Downloads and converts it if need be."""
    path, repo = exclusive_values(flags, "spec_draft_model", "spec_draft_hf")
    if not (path or repo) or _why_no_draft(flags):
        return None
    return check_gguf(path) if path else fetch_model(repo, offline=flags["offline"])


def uses_head(flags: Flags) -> bool:
    """Whether the model's own prediction head is to draft. A draft model goes before it."""
    types = set(comma_list(flags["spec_type"]))
    has_model = (flags["spec_draft_model"] or flags["spec_draft_hf"]) and not _why_no_draft(flags)
    generates = not (flags["embeddings"] or flags["reranking"])
    return bool(types & _WITH_HEAD) and speculates(flags) and generates and not has_model


def log_unused_drafts(flags: Flags) -> None:
    types = comma_list(flags["spec_type"])
    has_model = flags["spec_draft_model"] or flags["spec_draft_hf"]
    for name in types:
        if name in _WITH_MODEL and not has_model:
            logger.warning("--spec-type %s has no effect: it needs --model-draft.", name)
        elif not (name in _WITH_MODEL | _WITH_HEAD or name.startswith(("none", "ngram-"))):
            logger.warning(
                "--spec-type %s has no effect: Tiller drafts with whole models, with a "
                "model's own prediction head and from repeated text.",
                name,
            )
    if has_model and (reason := _why_no_draft(flags)):
        logger.warning("--model-draft has no effect: %s.", reason)


def _why_no_draft(flags: Flags) -> str | None:
    types = comma_list(flags["spec_type"])
    if flags["embeddings"] or flags["reranking"]:
        return "this server generates no text"
    if not speculates(flags):
        return "speculation is off"
    if types and not set(types) & _WITH_MODEL:
        return "--spec-type lacks draft-simple"
    return None


def draft_options(
    flags: Flags, model: ModelOptions, context: ContextOptions
) -> DraftOptions | None:
    """What no flag of the draft model sets is as for the main `model` and its `context`."""
    path = draft_path(flags)
    if not (path or model.head):
        return None
    own_threads = max(0, flags["threads_draft"])
    return DraftOptions(
        ModelOptions(path, draft_placement(flags), model.load_mode, kernels=model.kernels)
        if path
        else None,
        replace(
            context,
            threads=own_threads or context.threads,
            threads_batch=max(0, flags["threads_batch_draft"])
            or own_threads
            or context.threads_batch,
            ubatch_size=flags["spec_draft_n_ubatch"] or context.ubatch_size,
            cache_type_k=flags["spec_draft_cache_type_k"],
            cache_type_v=flags["spec_draft_cache_type_v"],
        ),
        flags["ctx_size_draft"] or DraftOptions.n_ctx,
    )
