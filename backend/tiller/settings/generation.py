"""Every generation setting: the other groups, then the constraints and the response's options."""

from functools import partial
from typing import Any

from pydantic import StrictStr

from tiller.guards import limits
from tiller.settings.declaration import INT_MAX, setting
from tiller.settings.guidance import GuidanceSettings
from tiller.settings.length import LengthSettings
from tiller.settings.rules import RuleSettings
from tiller.settings.sampling import SamplingSettings
from tiller.settings.values import (
    AdapterScales,
    BannedPatterns,
    BannedStrings,
    Biases,
)

in_constraints = partial(setting, group="Constraints")
in_code = partial(setting, group="Code completion", in_chat=False)
in_response = partial(setting, group="Response")


class GenerationSettings(
    SamplingSettings, RuleSettings, LengthSettings, GuidanceSettings, frozen=True, defer_build=False
):
    # pydantic lists the fields of the last base first. The docs and the chat keep that order.

    grammar: StrictStr = in_constraints(
        "",
        "Grammar",
        "A GBNF grammar, starting at root, that the reply must follow.",
        type="multiline",
    )
    json_schema: dict[str, Any] | None = in_constraints(
        None,
        "JSON schema",
        "A schema that the reply must follow. It cannot go together with a grammar.",
        type="json",
        flags=("-j",),
    )
    logit_bias: Biases = in_constraints(
        [],
        "Logit bias",
        "Pairs of a token id or text and a number to add to its logit; false bans it.",
        type="json",
        flags=("-l",),
        adds_up=True,
    )
    banned_strings: BannedStrings = in_constraints(
        [],
        "Banned phrases",
        "The reply never contains one of these as a person reads it: in any case, spacing or "
        "emphasis, and not even inside a word.",
        type="strings",
        joined_by=("banned_tokens",),
        adds_up=True,
    )
    banned_regex: BannedPatterns = in_constraints(
        [],
        "Banned patterns",
        "Regular expressions, in RE2's syntax, that the reply never matches, in any case.",
        type="strings",
        joined_by=("banned_regex_case_insensitive",),
        adds_up=True,
    )
    lora: AdapterScales = in_constraints(
        [],
        "LoRA adapters",
        "Each LoRA adapter's `id` and `scale`. Those left out are off; empty is the server's.",
        type="json",
        in_chat=False,
    )

    n_indent: int = in_code(
        0,
        "Minimum indentation",
        "A completion ends at the first new line that starts with fewer spaces or tabs. 0 is off.",
        bounds=(0, INT_MAX),
    )
    t_max_predict_ms: int = in_code(
        -1,
        "Time limit",
        "A completion ends at the first line break this many milliseconds after its first token. "
        "0 or -1 is off.",
        bounds=(-1, 2**63 - 1),
    )
    n_cache_reuse: int = in_code(
        0,
        "Reuse moved chunks",
        "A completion reuses cached runs of at least this many tokens after text before them was "
        "removed. That is faster, and not exact. 0 is off.",
        bounds=(0, INT_MAX),
        flags=("--cache-reuse",),
        variable="LLAMA_ARG_CACHE_REUSE",
    )

    stream: bool = in_response(False, "Stream", "Answer with server-sent events.", in_chat=False)
    n_probs: int = in_response(
        0,
        "Probabilities",
        "Report this many of the likeliest tokens at each step.",
        bounds=(0, limits.MAX_N_PROBS),
        in_chat=False,
    )
    post_sampling_probs: bool = in_response(
        False,
        "Probabilities after sampling",
        "Report what is left after the samplers, in place of the guided distribution.",
        in_chat=False,
    )
    cache_prompt: bool = in_response(
        True,
        "Reuse the cache",
        "Reuse cached prefixes and speculate. Off, a request that runs alone is exactly "
        "repeatable.",
        variable="LLAMA_ARG_CACHE_PROMPT",
        in_chat=False,
    )
    spec_draft_n_max: int = in_response(
        15,
        "Longest draft",
        "Most tokens that the draft model proposes at once; 0 is none. Tiller drafts fewer "
        "where more would not pay.",
        bounds=(0, INT_MAX),
        aliases=("speculative.n_max",),
        flags=("--draft", "--draft-n", "--draft-max"),
        variable="LLAMA_ARG_SPEC_DRAFT_N_MAX",
        in_chat=False,
    )
    spec_draft_p_min: float = in_response(
        0.0,
        "Least draft probability",
        "A draft ends before a token to which the draft model gives a lower probability.",
        bounds=(0, 1),
        aliases=("speculative.p_min",),
        flags=("--draft-p-min",),
        variable="LLAMA_ARG_SPEC_DRAFT_P_MIN",
        in_chat=False,
    )
