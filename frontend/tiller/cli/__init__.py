"""The `tiller` command: flags, and the one place that wires the parts together."""

from tiller.cli.commands import main

__all__ = ["main"]
