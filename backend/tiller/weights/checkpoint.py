"""Read a folder of safetensors, a few rows at a time."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from tiller.weights.errors import UnsupportedModel, WeightsError
from tiller.weights.files import shards

Floats = NDArray[np.float32]

# NumPy has no bfloat16; its bits are the upper half of a float32's.
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_VALUES_PER_READ = 1 << 20


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        raise WeightsError(f"{path.parent} has no {path.name}.") from None
    except ValueError as error:
        raise WeightsError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise WeightsError(f"{path} does not hold a JSON object.")
    return content


def weight_files(names: list[str]) -> list[str]:
    """Pick the model's own weights from a listing that may hold other formats of them."""
    own = filter(re.compile(r"model(-\d+-of-\d+)?\.safetensors").fullmatch, names)
    return sorted({part for name in own for part in shards(name)})


def list_tensors(folder: Path) -> dict[str, LocalTensor]:
    names = weight_files([path.name for path in folder.iterdir()])
    if not names:
        raise WeightsError(f"{folder} has no model.safetensors.")
    tensors: dict[str, LocalTensor] = {}
    for name in names:
        try:
            tensors |= SafetensorsLocal(folder / name).tensors
        except FileNotFoundError:
            raise WeightsError(f"{folder} has no {name}.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise WeightsError(f"{folder / name} is not a safetensors file.") from error
    for tensor in tensors.values():
        span = tensor.data_range
        if span.offset + span.size > span.filename.stat().st_size:
            raise WeightsError(f"{span.filename} is cut short; download it again.")
    return tensors


def read_rows(tensor: LocalTensor, *, whole: bool = False) -> Iterator[Floats]:
    """Yield the tensor as float32 in blocks of rows, or as one block."""
    if tensor.dtype not in _STORED_AS:
        raise UnsupportedModel(f"{tensor.dtype} weights")
    row_count, *row_shape = tensor.shape
    row_size = math.prod(row_shape)
    step = row_count if whole else max(1, _VALUES_PER_READ // row_size)
    # Read, not mapped: mapped pages would count towards the process's memory.
    with tensor.data_range.filename.open("rb") as file:
        file.seek(tensor.data_range.offset)
        for start in range(0, row_count, step):
            count = min(step, row_count - start) * row_size
            values = np.fromfile(file, _STORED_AS[tensor.dtype], count)
            if tensor.dtype == "BF16":
                values = (values.astype(np.uint32) << 16).view(np.float32)
            yield values.astype(np.float32, copy=False).reshape(-1, *row_shape)
