"""Model files on disk: recognising one, and writing one whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tiller.weights.errors import WeightsError


def check_gguf(path: Path) -> Path:
    """Return `path` if it is a GGUF file, else say what it is."""
    if path.is_dir():
        raise WeightsError(
            f"{path} is a folder, not a GGUF file; `tiller convert` makes one from safetensors."
        )
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except FileNotFoundError:
        raise WeightsError(f"The file {path} does not exist.") from None
    except OSError as error:
        raise WeightsError(f"Cannot read {path}: {error.strerror}.") from error
    if magic != b"GGUF":
        raise WeightsError(f"{path} is not a GGUF file.")
    return path


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the name `path` only if the block completes."""
    # A fixed name, so that the next attempt overwrites what a killed one left behind.
    partial = path.with_name(f"{path.name}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
