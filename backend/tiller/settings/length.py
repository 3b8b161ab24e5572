"""The settings that decide how long a thought and a reply go on."""

from functools import partial
from typing import Annotated, Literal

from pydantic import Field, StrictStr

from tiller.guards import limits
from tiller.settings.declaration import INT_MAX, SettingsGroup, setting
from tiller.settings.values import (
    StopStrings,
)

in_thinking = partial(setting, group="Thinking")
in_length = partial(setting, group="Length")


class LengthSettings(SettingsGroup, frozen=True):
    # Other APIs have an object named `reasoning`, so only the flag can have llama-server's name.
    reasoning_mode: Literal["auto", "on", "off"] = in_thinking(
        "auto",
        "Thinking",
        "Whether a model that can think does so before it answers in a chat.",
        choices=(("auto", "Automatic"), ("on", "On"), ("off", "Off")),
        flags=("-rea", "--reasoning"),
        variable="LLAMA_ARG_REASONING",
    )
    reasoning_effort: StrictStr = in_thinking(
        "",
        "Effort",
        "A level such as low or high, for templates that know one. none turns thinking off.",
        variable="LLAMA_ARG_REASONING_EFFORT",
    )
    reasoning_budget: int = in_thinking(
        -1,
        "Thinking budget",
        "The thought is closed after this many tokens, and the answer begins. -1 sets no limit.",
        bounds=(-1, INT_MAX),
        aliases=("reasoning_budget_tokens", "thinking_budget_tokens"),
        variable="LLAMA_ARG_THINK_BUDGET",
    )
    reasoning_budget_message: Annotated[StrictStr, Field(max_length=limits.MAX_STOP_LENGTH)] = (
        in_thinking(
            "",
            "Last words of a thought",
            "Ends a thought that has spent its budget, such as: Time to answer.",
            variable="LLAMA_ARG_THINK_BUDGET_MESSAGE",
        )
    )
    steer_thought: bool = in_thinking(
        False,
        "Steer the thought too",
        "Guidance and bans act on the thought as well. Off, they begin with the answer.",
    )

    n_predict: int = in_length(
        -1,
        "Maximum tokens",
        "The most tokens to generate. -1 goes on to the server's ceiling; 0 only reads the prompt.",
        bounds=(-1, INT_MAX),
        aliases=("max_completion_tokens", "max_tokens", "max_new_tokens"),
        flags=("-n", "--predict"),
        variable="LLAMA_ARG_N_PREDICT",
    )
    stop: StopStrings = in_length(
        [],
        "Stop strings",
        "The reply ends before the first of these.",
        type="strings",
        flags=("-r", "--reverse-prompt"),
        adds_up=True,
    )
    ignore_eos: bool = in_length(False, "Never end the turn", "Ban every end-of-generation token.")
    n_keep: int = in_length(
        0,
        "Kept tokens",
        "Leading prompt tokens that survive a full context. -1 keeps the whole prompt.",
        bounds=(-1, INT_MAX),
        flags=("--keep",),
    )
    context_shift: bool = in_length(
        False,
        "Context shift",
        "Cut a long prompt and drop old tokens from a full context. Off: refuse the prompt, end "
        "the reply. Where it is not given, an n_keep or cfg_n_keep other than 0 turns it on.",
        variable="LLAMA_ARG_CONTEXT_SHIFT",
        in_chat=False,
    )
