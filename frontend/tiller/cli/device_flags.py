"""The flags that place a model on GPUs and RPC workers."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import get_args

import click

from tiller.cli.parsing import SWITCH_WORDS, Flag, Flags, as_cli_error, comma_list
from tiller.engine.options import FitOptions
from tiller.guards.limits import MIB
from tiller.llama import LlamaError
from tiller.llama.options import Overrides, Placement, SplitMode
from tiller.llama.placement import available_devices, on_cpu
from tiller.protocol.devices import CPU

_ALL_LAYERS = -1
# More layers than llama.cpp allows a model.
_MOST_LAYERS = 1024
_ADDRESS = re.compile(r"[\w-]{1,63}(?:\.[\w-]{1,63})*\.?:([0-9]{1,5})", re.ASCII)


def _layers(text: str) -> int | None:
    """As in llama-server, -1 is auto, and a lower number is all."""
    try:
        count = int({"auto": "-1", "all": "-2"}.get(text, text))
    except ValueError:
        raise click.BadParameter(f"{text} is not a number, auto or all.") from None
    return None if count == -1 else min(max(count, _ALL_LAYERS), _MOST_LAYERS)


def _amounts(text: str) -> tuple[float, ...]:
    try:
        amounts = tuple(map(float, re.split(r"[,/]+", text.strip(",/"))))
    except ValueError:
        amounts = (math.nan,)
    if not all(0 <= amount < 2**31 for amount in amounts):
        raise click.BadParameter(f"{text} is not a list of numbers from 0 up, such as 3,1.")
    return amounts


def _addresses(text: str) -> tuple[str, ...]:
    addresses = tuple(comma_list([text]))
    for address in addresses:
        if not (found := _ADDRESS.fullmatch(address)) or not 0 < int(found[1]) < 2**16:
            raise click.BadParameter(f"{address} is not HOST:PORT, with a name or IPv4 address.")
    return addresses


def _overrides(text: str) -> Overrides:
    overrides = []
    # A comma can also be part of a pattern, as in {1,2}.
    for entry in re.split(r",(?!\d*})", text.strip(",")):
        pattern, _, device = entry.strip().rpartition("=")
        if not pattern or not device:
            raise click.BadParameter(f"write PATTERN=DEVICE, such as exps=CPU, not {entry}.")
        try:
            re.compile(pattern)
        except re.error as error:
            raise click.BadParameter(f"{pattern} is not a regular expression: {error}.") from None
        overrides.append((pattern, device))
    return tuple(overrides)


def _switch(text: str) -> str:
    return "on" if click.BOOL.convert(SWITCH_WORDS.get(text, text), None, None) else "off"


def _list_devices(ctx: click.Context, _param: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    with as_cli_error(LlamaError):
        devices = available_devices(workers(ctx.params))
    click.echo("Available devices:" if devices else "Available devices:\n  (none)")
    for device in devices:
        free, total = (amount // MIB for amount in device.memory())
        click.echo(f"  {device.name}: {device.description} ({total} MiB, {free} MiB free)")
    ctx.exit()


_flag = partial(Flag, "Devices")
_layer_count = partial(_flag, default=0, type=click.IntRange(0), metavar="N", env=True)

DEVICE_FLAGS = [
    _flag(
        "--list-devices",
        "List the GPUs and the workers' devices, and exit.",
        is_flag=True,
        callback=_list_devices,
    ),
    _flag(
        "-dev --device",
        "The devices to use. none is the CPU alone. By default, all workers and GPUs.",
        metavar="NAME,...",
        env=True,
    ),
    _flag(
        "--rpc",
        "Workers to spread the model over, each a `tiller worker` or a ggml-rpc-server.",
        type=_addresses,
        multiple=True,
        # --list-devices needs it, wherever that stands.
        is_eager=True,
        metavar="HOST:PORT,...",
        env=True,
    ),
    _flag(
        "--rpc-timeout",
        "How long one answer of a worker may take before it counts as frozen. 0 waits for ever.",
        default=120,
        type=click.IntRange(0, 86_400),
        metavar="SECONDS",
        env=True,
    ),
    _flag(
        "-ngl --n-gpu-layers --gpu-layers gpu_layers",
        "Layers on the GPU. auto is as many as --fit finds room for.",
        default="auto",
        type=_layers,
        metavar="N|auto|all",
        envvar="LLAMA_ARG_N_GPU_LAYERS",
    ),
    _flag(
        "-fit --fit",
        "Fit the context, the layers and the experts to free memory, where no flag sets them.",
        default="on",
        is_flag=False,
        flag_value="on",
        type=_switch,
        metavar="[on|off]",
        env=True,
    ),
    _flag(
        "-fitt --fit-target",
        "The memory that --fit leaves free on each GPU. The last number holds for the rest.",
        default=str(FitOptions.margins[0] // MIB),
        type=_amounts,
        metavar="MIB,...",
        env=True,
    ),
    _flag(
        "-fitc --fit-ctx",
        "The shortest context that --fit may choose.",
        default=FitOptions.min_context,
        type=click.IntRange(1),
        metavar="N",
        env=True,
    ),
    _flag("-cmoe --cpu-moe", "Keep all experts (MoE) on the CPU.", is_flag=True, env=True),
    _layer_count("-ncmoe --n-cpu-moe", "Keep the experts of the first N layers on the CPU."),
    _layer_count(
        "-ncffn --n-cpu-ffn", "Keep the dense feed-forward part of the first N layers on the CPU."
    ),
    _flag(
        "-ot --override-tensor",
        "Put the tensors whose names match a regular expression on a device. The first match wins.",
        type=_overrides,
        multiple=True,
        metavar="PATTERN=DEVICE,...",
        env=True,
    ),
    _flag(
        "-sm --split-mode",
        "How several devices share the model. none uses only --main-gpu.",
        default="layer",
        type=click.Choice(get_args(SplitMode)),
        env=True,
    ),
    _flag(
        "-ts --tensor-split",
        "Each device's share of the model, such as 3,1. By default, by free memory.",
        type=_amounts,
        metavar="N,...",
        env=True,
    ),
    _flag(
        "-mg --main-gpu",
        "The device for -sm none, counted from 0.",
        default=0,
        type=click.IntRange(-1, _MOST_LAYERS),
        metavar="INDEX",
        env=True,
    ),
    _flag(
        "kv_offload --kv-offload/--no-kv-offload -kvo/-nkvo",
        "Keep each layer's KV cache on its device, rather than in main memory.",
        default=True,
        env=True,
    ),
    _flag(
        "--op-offload/--no-op-offload",
        "Read long prompts on the GPU, also for weights that lie in main memory.",
        default=True,
    ),
    _flag(
        "device_draft -devd --spec-draft-device --device-draft",
        "The draft model's devices. By default, those of -dev that are not workers.",
        metavar="NAME,...",
    ),
    _flag(
        "gpu_layers_draft -ngld --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft",
        "As -ngl, for the draft model, which --fit places first.",
        default="auto",
        type=_layers,
        metavar="N|auto|all",
        envvar="LLAMA_ARG_N_GPU_LAYERS_DRAFT",
    ),
    _flag(
        "spec_draft_cpu_moe -cmoed --spec-draft-cpu-moe --cpu-moe-draft",
        "As -cmoe, for the draft model.",
        is_flag=True,
        env=True,
    ),
    _layer_count(
        "spec_draft_n_cpu_moe -ncmoed --spec-draft-n-cpu-moe --spec-draft-ncmoe --n-cpu-moe-draft",
        "As -ncmoe, for the draft model.",
    ),
    _flag(
        "override_tensor_draft -otd --spec-draft-override-tensor --override-tensor-draft",
        "As -ot, for the draft model.",
        type=_overrides,
        multiple=True,
        metavar="PATTERN=DEVICE,...",
    ),
    _flag(
        "--mmproj-offload/--no-mmproj-offload",
        "Run the multimodal projector on a GPU.",
        default=True,
        env=True,
    ),
    _flag(
        "-mmdev --mmproj-device",
        "The projector's GPU, or none. By default, the model's first on this machine.",
        metavar="NAME",
        envvar="MTMD_BACKEND_DEVICE",
    ),
]


def workers(flags: Flags) -> tuple[str, ...]:
    return tuple(address for addresses in flags["rpc"] for address in addresses)


def _tensor_overrides(given: Sequence[Overrides], cpu_moe: bool, n_cpu_moe: int) -> Overrides:
    overrides: Overrides = sum(given, ())
    if cpu_moe:
        overrides += ((r"\.ffn_(up|gate_up|gate|down)_(ch|)exps", CPU),)
    return overrides + on_cpu(range(min(n_cpu_moe, _MOST_LAYERS)))


def _device_names(text: str | None) -> tuple[str, ...] | None:
    names = tuple(comma_list([text or ""]))
    return () if names == ("none",) else names or None


def placement(flags: Flags) -> Placement:
    overrides = _tensor_overrides(flags["override_tensor"], flags["cpu_moe"], flags["n_cpu_moe"])
    overrides += on_cpu(range(min(flags["n_cpu_ffn"], _MOST_LAYERS)), r"(up|gate|down)\.")
    return Placement(
        gpu_layers=flags["gpu_layers"],
        devices=_device_names(flags["device"]),
        workers=workers(flags),
        split_mode=flags["split_mode"],
        tensor_split=flags["tensor_split"] or (),
        main_gpu=flags["main_gpu"],
        overrides=overrides,
        projector_device=flags["mmproj_device"] if flags["mmproj_offload"] else "none",
    )


def draft_placement(flags: Flags) -> Placement:
    """A draft takes many small steps, so it crosses the network only if -devd says so."""
    own, devices = _device_names(flags["device_draft"]), _device_names(flags["device"])
    local = devices and tuple(name for name in devices if not name.upper().startswith("RPC"))
    return Placement(
        gpu_layers=flags["gpu_layers_draft"],
        devices=local if own is None else own,
        workers=workers(flags) if own else (),
        overrides=_tensor_overrides(
            flags["override_tensor_draft"],
            flags["spec_draft_cpu_moe"],
            flags["spec_draft_n_cpu_moe"],
        ),
    )


def fit_options(flags: Flags) -> FitOptions:
    margins = tuple(int(margin * MIB) for margin in flags["fit_target"])
    return FitOptions(flags["fit"] == "on", margins, flags["fit_ctx"])
