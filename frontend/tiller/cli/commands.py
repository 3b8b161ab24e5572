"""Pick the command, and turn an expected failure into one sentence."""

import gc
import importlib
import signal
import sys

import click

from tiller.cli.arguments import suggestion

# Each is a module of this package, imported on demand so that the chat alone loads no backend.
COMMANDS = ("serve", "backend", "frontend", "worker", "convert")


def main() -> None:
    # Until a server takes the signals over, SIGTERM cleans up after a download as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        name, arguments = _split(sys.argv[1:])
        # Modules live to the end, and searching them for garbage is a tenth of the start.
        gc.disable()
        command: click.Command = importlib.import_module(f"tiller.cli.{name}").command
        gc.freeze()
        gc.enable()
        command.main(arguments, f"tiller {name}", standalone_mode=False)
    except click.ClickException as error:
        click.echo(f"Error: {error.format_message()}", err=True)
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(128 + signal.SIGINT)


def _split(arguments: list[str]) -> tuple[str, list[str]]:
    if not arguments or arguments[0].startswith("-"):
        return "serve", arguments
    name, *rest = arguments
    if name.endswith(".gguf"):
        raise click.UsageError(f"Give the model with its flag: tiller -m {name}")
    if name == "distil":
        advice = "Its files still load with --control-vector; llama-cvector-generator makes others"
        raise click.UsageError(f"`tiller distil` was removed. {advice}.")
    if name not in COMMANDS:
        raise click.UsageError(f"There is no command {name}{suggestion(name, COMMANDS)}")
    return name, rest
