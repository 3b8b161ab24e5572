"""`tiller worker`."""

import logging
import os
import socket
from functools import partial
from ipaddress import ip_address

import click

from tiller.cli.parsing import Command, Flag, Flags, as_cli_error, comma_list
from tiller.guards.limits import MIB
from tiller.llama import LlamaError
from tiller.llama.cores import usable_cores
from tiller.llama.devices import cpu, default_gpus, local_gpus
from tiller.llama.kernels import use_kernels
from tiller.llama.placement import find_device
from tiller.llama.rpc_server import RpcServer
from tiller.protocol.devices import format_bytes
from tiller.weights.files import cache_folder


def run_worker(flags: Flags) -> None:
    """Lend this machine's GPUs, or else its CPU, to a `tiller --rpc` elsewhere."""
    logging.basicConfig(format="%(message)s", level="DEBUG" if flags["verbose"] else "INFO")
    host = _bindable(flags["host"], flags["port"])
    if not ip_address(host).is_loopback:
        click.echo(
            f"Warning: a worker has no authentication. Whoever can reach {host} can read the "
            "model's work and run code as you. An SSH tunnel to 127.0.0.1 is safe.",
            err=True,
        )
    cache = cache_folder() / ".rpc" if flags["cache"] else None
    with as_cli_error(LlamaError, OSError):
        if cache:
            cache.mkdir(parents=True, exist_ok=True)
        names = comma_list([flags["device"] or ""])
        named = [find_device(name, [*local_gpus(), cpu()], "--device") for name in names]
        devices = [*dict.fromkeys(named)] or default_gpus() or [cpu()]
        use_kernels(cpu() in devices and flags["kernels"])
        server = RpcServer(
            (host, flags["port"]),
            devices,
            threads=flags["threads"] if flags["threads"] > 0 else usable_cores(),
            most_memory=flags["memory"] and flags["memory"] * MIB,
            cache=cache,
        )
        lent = " and ".join(f"{d.name} ({format_bytes(d.memory()[0])} free)" for d in devices)
        try:
            click.echo(f"Tiller's worker, with {lent}, is ready at {host}:{server.port}")
            server.wait()
        except KeyboardInterrupt:
            # A normal exit would free the devices under the server's thread.
            os._exit(0)


def _bindable(host: str, port: int) -> str:
    """The host's IPv4 address. llama.cpp takes no names, and does not say why it cannot listen."""
    try:
        with socket.socket(socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host or "127.0.0.1", port))
            return str(trial.getsockname()[0])
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {host}:{port}: {error.strerror}.") from error


_flag = partial(Flag, "Worker")

command = Command(
    run_worker,
    [
        _flag("-H --host", "The IPv4 address to listen on.", default="127.0.0.1", metavar="HOST"),
        _flag(
            "-p --port",
            "The port. 0 takes a free one.",
            default=50052,
            type=click.IntRange(0, 65535),
            metavar="N",
        ),
        _flag(
            "-d -dev --device",
            "The devices to lend, such as CUDA0 or CPU. By default all GPUs, or else the CPU.",
            metavar="NAME,...",
        ),
        _flag(
            "-t --threads",
            "CPU threads. -1 is the physical performance cores.",
            default=-1,
            type=click.IntRange(-1, 512),
            metavar="N",
        ),
        _flag(
            "--memory",
            "The most that a device reports as free, for the server's --fit.",
            type=click.IntRange(1),
            metavar="MIB",
        ),
        _flag(
            "-c --cache",
            "Keep large tensors on disk, so that they cross the network only once.",
            is_flag=True,
        ),
        _flag(
            "--kernels/--no-kernels",
            "Use Tiller's CPU kernels where they apply. On by default, except on Arm.",
            default=None,
        ),
        _flag("-v --verbose", "Show llama.cpp's log.", is_flag=True),
    ],
)
