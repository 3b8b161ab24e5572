"""The router's flags, and which other flags it passes on to its child processes."""

from collections.abc import Mapping
from functools import partial

import click

from tiller.cli.parsing import (
    SWITCH_WORDS,
    Flag,
    Flags,
    came_from_variable,
    comma_list,
    options_by_spelling,
    user_path,
)

FlagArguments = dict[str, tuple[str, ...]]


def _idle_seconds(text: str) -> int:
    seconds = click.IntRange(-1, 2**31 - 1)(text)
    if seconds == 0:
        raise click.BadParameter("give at least 1, or -1 for never.")
    return int(seconds)


_several = partial(Flag, "Several models", env=True)

ADMIN_FLAG = Flag(
    "Access",
    "--models-admin",
    "With keys: the names that may fetch, unload and delete models, and set LoRA scales "
    "for everyone. * is everyone with a key.",
    multiple=True,
    metavar="NAME,...",
    envvar="TILLER_MODELS_ADMIN",
)

ROUTER_FLAGS = [
    _several(
        "--models-dir",
        "A folder of GGUF files to serve, beside those that have been downloaded.",
        type=user_path,
        metavar="FOLDER",
    ),
    _several(
        "--models-preset",
        "An INI file whose sections are models, and whose keys are flags.",
        type=user_path,
        metavar="FILE",
    ),
    _several(
        "--models-max",
        "Models that are loaded at once. 0 is no limit.",
        default=4,
        type=click.IntRange(0),
        metavar="N",
    ),
    _several(
        "--models-memory-margin",
        "Memory to leave free when loading a model.",
        default=0,
        type=click.IntRange(0),
        metavar="MIB",
    ),
    _several(
        "--models-autoload/--no-models-autoload",
        "Load a model when a request names it.",
        default=True,
    ),
    ADMIN_FLAG,
    Flag(
        "Engine",
        "--sleep-idle-seconds",
        "Unload a model after this long without a request; the next one wakes it. -1 is never.",
        default=-1,
        type=_idle_seconds,
        metavar="SECONDS",
    ),
]

_ROUTER_SECTIONS = ("Several models", "Network", "Access", "Chat")
MODEL_CHOICE_FLAGS = ("model", "hf_repo", "hf_file", "alias")


def has_one_model(flags: Flags) -> bool:
    has_others = flags["models_dir"] or flags["models_preset"]
    return bool(flags["model"] or flags["hf_repo"]) and not has_others


def wants_router(flags: Flags) -> bool:
    """One process serves one model, unless that model's process has to end and start again."""
    return not has_one_model(flags) or flags["sleep_idle_seconds"] > 0 or bool(flags["rpc"])


def is_child_flag(option: click.Option) -> bool:
    is_routers = getattr(option, "section", "Network") in _ROUTER_SECTIONS
    return option.name == "verbose" or not (
        is_routers or option.name in (*MODEL_CHOICE_FLAGS, "list_devices")
    )


def as_arguments(option: click.Option, value: str, *, negated: bool = False) -> tuple[str, ...]:
    """The command-line arguments that set `option` to `value`."""
    own = max(option.opts, key=len)
    if not option.is_flag:
        return (own, *(value.split() if option.nargs > 1 else [value]))
    is_on = click.BOOL.convert(SWITCH_WORDS.get(value, value), option, None) != negated
    return (own,) if is_on else tuple(option.secondary_opts[:1])


def command_line_arguments(ctx: click.Context) -> FlagArguments:
    """The command line's flags for child processes, each in its canonical spelling."""
    options = options_by_spelling(ctx.command.params)
    found: FlagArguments = {}
    words = list(ctx.meta["words"])
    while words:
        spelling = words.pop(0)
        option = options[spelling]
        if option.is_flag:
            more = as_arguments(option, "on", negated=spelling in option.secondary_opts)
        else:
            # Only -fa may stand without its value.
            is_bare = isinstance(option.flag_value, str) and (not words or words[0] in options)
            values = [option.flag_value] if is_bare else [words.pop(0) for _ in range(option.nargs)]
            more = (max(option.opts, key=len), *values)
        if option.name and is_child_flag(option):
            found[option.name] = (found.get(option.name, ()) if option.multiple else ()) + more
    return found


def environment_arguments(ctx: click.Context, given: Mapping[str, object]) -> FlagArguments:
    """The environment's flags for child processes, unless `given` has them or their -file form."""
    overridden = {name.removesuffix("_file") for name in given}
    return {
        option.name: as_arguments(option, str(option.resolve_envvar_value(ctx)))
        for option in options_by_spelling(ctx.command.params).values()
        if option.name
        and is_child_flag(option)
        and came_from_variable(ctx, option.name)
        and option.name.removesuffix("_file") not in overridden
    }


def admins(flags: Flags) -> list[str]:
    return comma_list(flags["models_admin"])
