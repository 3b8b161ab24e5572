"""The settings of the samplers and penalties."""

from functools import partial
from typing import Any

from tiller.protocol.chat import MAX_SCALE
from tiller.settings.declaration import INT_MAX, MAX_MAGNITUDE, SettingsGroup, setting
from tiller.settings.values import (
    DEFAULT_SAMPLERS,
    Breakers,
    Prompt,
    SamplerOrder,
    Seed,
)

UNIT_INTERVAL: dict[str, Any] = {"bounds": (0, 1), "clamped": True, "slider": (0, 1, 0.01)}

in_sampling = partial(setting, group="Sampling")
in_repetition = partial(setting, group="Repetition")
in_dry = partial(setting, group="DRY")
in_more_samplers = partial(setting, group="More samplers")
in_mirostat = partial(setting, group="Mirostat")


class SamplingSettings(SettingsGroup, frozen=True):
    temperature: float = in_sampling(
        0.8,
        "Temperature",
        "Higher is more random. 0 always takes the likeliest token.",
        bounds=(0, MAX_MAGNITUDE),
        clamped=True,
        slider=(0, 2, 0.05),
        flags=("--temp",),
        variable="LLAMA_ARG_TEMPERATURE",
    )
    top_k: int = in_sampling(
        40,
        "Top K",
        "Keep this many of the likeliest tokens. 0 is off.",
        bounds=(0, INT_MAX),
        clamped=True,
        slider=(0, 200, 1),
        variable="LLAMA_ARG_TOP_K",
    )
    top_p: float = in_sampling(
        0.95,
        "Top P",
        "Keep the likeliest tokens that add up to this probability. 1 is off.",
        **UNIT_INTERVAL,
        variable="LLAMA_ARG_TOP_P",
    )
    min_p: float = in_sampling(
        0.05,
        "Min P",
        "Keep tokens at least this likely, relative to the best one. 0 is off.",
        **UNIT_INTERVAL,
        variable="LLAMA_ARG_MIN_P",
    )
    seed: Seed = in_sampling(
        -1,
        "Seed",
        "Fixes the random draws. -1 picks a new seed each time.",
        bounds=(-(2**63), 2**64),
        flags=("-s",),
    )

    loop_penalty: float = in_repetition(
        0.0,
        "Loop penalty",
        "Turns prose out of repeating itself. It spares code, tables, tool calls, grammars and "
        "text that is copied from the prompt. 0 is off.",
        bounds=(0, MAX_SCALE),
        slider=(0, 3, 0.1),
        chat_default=1.0,
    )
    repeat_penalty: float = in_repetition(
        1.0,
        "Repeat penalty",
        "Makes recent tokens less likely, also in code and in copied text. 1 is off.",
        bounds=(0.001, MAX_MAGNITUDE),
        slider=(1, 2, 0.01),
        aliases=("repetition_penalty",),
        variable="LLAMA_ARG_REPEAT_PENALTY",
    )
    repeat_last_n: int = in_repetition(
        64,
        "Penalty window",
        "How many recent tokens the penalties see, even beyond the context. 0 is off; -1 is the "
        "context size.",
        bounds=(-1, INT_MAX),
    )
    presence_penalty: float = in_repetition(
        0.0,
        "Presence penalty",
        "Subtracted once from every token in the window.",
        bounds=(-MAX_MAGNITUDE, MAX_MAGNITUDE),
        slider=(-2, 2, 0.05),
        variable="LLAMA_ARG_PRESENCE_PENALTY",
    )
    frequency_penalty: float = in_repetition(
        0.0,
        "Frequency penalty",
        "Subtracted for each time that a token is in the window.",
        bounds=(-MAX_MAGNITUDE, MAX_MAGNITUDE),
        slider=(-2, 2, 0.05),
        variable="LLAMA_ARG_FREQUENCY_PENALTY",
    )
    penalize_nl: bool = in_repetition(
        True, "Penalise newlines", "Whether the penalties apply to the newline token."
    )
    penalty_prompt: Prompt | None = in_repetition(
        None,
        "Penalty prompt",
        "Stands in for the prompt as the history that the penalties see.",
        in_chat=False,
    )

    dry_multiplier: float = in_dry(
        0.0,
        "DRY multiplier",
        "Penalises a token that would extend a repeated passage. 0 is off.",
        bounds=(0, MAX_MAGNITUDE),
        slider=(0, 3, 0.05),
    )
    dry_base: float = in_dry(
        1.75,
        "DRY base",
        "How fast the penalty grows with the length of the repeat. Below 1 is off.",
        bounds=(0, MAX_MAGNITUDE),
        slider=(1, 4, 0.05),
    )
    dry_allowed_length: int = in_dry(
        2,
        "DRY allowed length",
        "Repeats shorter than this go free.",
        bounds=(0, INT_MAX),
    )
    dry_penalty_last_n: int = in_dry(
        64,
        "DRY window",
        "How many recent tokens DRY sees. 0 is off; -1 is the context size.",
        bounds=(-1, INT_MAX),
    )
    dry_sequence_breakers: Breakers = in_dry(
        ["\n", ":", '"', "*"],
        "DRY breakers",
        "A repeat does not reach across these.",
        type="strings",
        flags=("--dry-sequence-breaker",),
    )

    typical_p: float = in_more_samplers(
        1.0,
        "Typical P",
        "Locally typical sampling. 1 is off.",
        **UNIT_INTERVAL,
        flags=("--typical",),
    )
    tfs_z: float = in_more_samplers(
        1.0, "Tail-free Z", "Tail-free sampling. 1 is off.", **UNIT_INTERVAL, flags=("--tfs",)
    )
    top_n_sigma: float = in_more_samplers(
        -1.0,
        "Top N sigma",
        "Keep logits within this many standard deviations of the best. 0 or less is off.",
        bounds=(-MAX_MAGNITUDE, MAX_MAGNITUDE),
        slider=(-1, 4, 0.1),
        flags=("--top-nsigma",),
    )
    xtc_probability: float = in_more_samplers(
        0.0,
        "XTC probability",
        "How often to remove the most obvious tokens. 0 is off.",
        **UNIT_INTERVAL,
    )
    xtc_threshold: float = in_more_samplers(
        0.1,
        "XTC threshold",
        "Tokens this likely count as obvious. Above 0.5 is off.",
        **UNIT_INTERVAL,
    )
    dynatemp_range: float = in_more_samplers(
        0.0,
        "Dynamic temperature range",
        "Lets the temperature move this far with the model's uncertainty. 0 is off.",
        bounds=(0, MAX_MAGNITUDE),
        clamped=True,
        slider=(0, 2, 0.05),
    )
    dynatemp_exponent: float = in_more_samplers(
        1.0,
        "Dynamic temperature exponent",
        "Shapes how uncertainty maps to temperature.",
        bounds=(0, MAX_MAGNITUDE),
        slider=(0, 4, 0.05),
        flags=("--dynatemp-exp",),
    )
    adaptive_target: float = in_more_samplers(
        -1.0,
        "Adaptive P target",
        "With adaptive_p among the samplers, prefer tokens near this probability. Below 0 is off.",
        bounds=(-1, 1),
        clamped=True,
        slider=(-1, 1, 0.01),
    )
    adaptive_decay: float = in_more_samplers(
        0.9,
        "Adaptive P decay",
        "How long adaptive_p remembers earlier tokens.",
        bounds=(0, 0.99),
        clamped=True,
        slider=(0, 0.99, 0.01),
    )
    min_keep: int = in_more_samplers(
        0,
        "Minimum candidates",
        "The fewest tokens that a filter may leave.",
        bounds=(0, INT_MAX),
    )
    samplers: SamplerOrder = in_more_samplers(
        DEFAULT_SAMPLERS,
        "Sampler order",
        "The samplers to apply, in order. One left out is off.",
        type="strings",
        flags=("--sampling-seq", "--sampler-seq"),
    )

    mirostat: int = in_mirostat(
        0,
        "Mirostat",
        "Hold the surprise at a target, in place of the filters. 0 is off; 1 and 2 are its "
        "versions.",
        bounds=(0, 2),
        clamped=True,
    )
    mirostat_tau: float = in_mirostat(
        5.0,
        "Mirostat target",
        "The surprise to hold, in bits.",
        bounds=(0, MAX_MAGNITUDE),
        slider=(0, 10, 0.1),
        flags=("--mirostat-ent",),
    )
    mirostat_eta: float = in_mirostat(
        0.1,
        "Mirostat rate",
        "How fast Mirostat corrects itself.",
        bounds=(0, MAX_MAGNITUDE),
        slider=(0, 1, 0.01),
        flags=("--mirostat-lr",),
    )
