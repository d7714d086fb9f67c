"""torch's files. Its `weights_only` reader builds tensors and plain values, and runs no code."""

import functools
import importlib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from workbench import extras
from workbench.files.binary import Reader, UnreadableTypeError
from workbench.numerics.formats import Array
from workbench.numerics.nested import by_name, comparable, flattened


def _read(value: Any) -> Array:
    try:
        return comparable(value)
    except TypeError as error:
        raise UnreadableTypeError(str(error)) from None


def open_torch(path: Path, stated: np.dtype | None) -> dict[str, Reader]:
    if not extras.has("torch"):
        raise ValueError("reading a torch file needs torch; install it, or use .safetensors")
    if stated is not None:
        raise ValueError("a torch file records its types; leave the dtype out")
    torch = importlib.import_module("torch")
    try:
        contents = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # A damaged pickle can raise anything.
        raise ValueError(
            "it is damaged, or its pickle holds more than tensors and plain values, which could run"
            f" code; save a state_dict, or .safetensors ({type(error).__name__})"
        ) from None
    values = flattened(contents)
    named = {path.stem: contents} if () in values else by_name(values)
    return {name: functools.partial(_read, value) for name, value in named.items()}
