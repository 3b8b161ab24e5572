"""The settings of classifier-free guidance."""

from functools import partial

from tiller.protocol.chat import MAX_SCALE
from tiller.settings.declaration import INT_MAX, SettingsGroup, setting
from tiller.settings.values import (
    NegativeMode,
    Prompt,
    WeightedPrompts,
)

in_guidance = partial(setting, group="Guidance")


class GuidanceSettings(SettingsGroup, frozen=True):
    cfg_negative_prompt: Prompt = in_guidance(
        "",
        "Negative prompt",
        "What to steer away from. It has no effect at a scale of 1.",
        type="multiline",
        aliases=("negative_prompt",),
    )
    cfg_scale: float = in_guidance(
        1.0,
        "Guidance scale",
        "How hard to steer away from the negative prompt. 1 is off; below 1 steers toward it.",
        bounds=(-MAX_SCALE, MAX_SCALE),
        slider=(0, 6, 0.1),
        aliases=("guidance_scale",),
    )
    cfg_negative_mode: NegativeMode = in_guidance(
        "replace",
        "Negative mode",
        "What the negative prompt does in a chat: replace the system prompt, be appended to it, "
        "or stand raw as the whole prompt.",
        choices=(
            ("replace", "Replaces the system prompt"),
            ("append", "Adds to the system prompt"),
            ("raw", "Is the whole prompt"),
        ),
    )
    cfg_prompts: WeightedPrompts = in_guidance(
        [],
        "More prompts",
        "Up to four more prompts, each with a weight: positive steers away, negative toward.",
        type="json",
    )
    cfg_plausibility: float = in_guidance(
        0.0,
        "Plausibility cut-off",
        "Guide only among tokens at least this likely, relative to the best one, without "
        "guidance. 0 is off.",
        bounds=(0, 1),
        slider=(0, 0.5, 0.01),
    )
    cfg_max_tokens: int = in_guidance(
        -1,
        "Guided tokens",
        "Guide only the first tokens of a reply. -1 guides all.",
        bounds=(-1, INT_MAX),
    )
    cfg_n_keep: int = in_guidance(
        0,
        "Kept negative tokens",
        "Leading tokens of the other prompts that survive a full context. -1 keeps them all.",
        bounds=(-1, INT_MAX),
    )
    cfg_offset: int = in_guidance(
        0,
        "Reply tokens so far",
        "How many tokens of the reply the prompts hold already, so that guidance goes on where "
        "it was.",
        bounds=(0, INT_MAX),
        in_chat=False,
    )
    cfg_trace: bool = in_guidance(
        False,
        "Trace",
        "Report each token's probability under every branch and after guidance.",
        in_chat=False,
    )
