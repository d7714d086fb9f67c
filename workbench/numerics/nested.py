"""Results and checkpoints of any shape, as flat tables of arrays on the host."""

import dataclasses
import numbers
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

import numpy as np

from workbench.numerics.formats import Array
from workbench.numerics.inputs import as_array

DEEPEST: Final = 100
MOST_VALUES: Final = 1_000_000

Keys = tuple[Any, ...]


def host_array(x: Any) -> Array:
    """Any value as an array, from a GPU if need be. What is no number is held as one object."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        x = (x.int_repr() if x.is_quantized else x.detach().to_dense()).cpu()
        is_foreign = x.is_floating_point() and x.dtype != torch.float16 and x.element_size() <= 2
        return as_array(x) if is_foreign else np.asarray(x.numpy(force=True))
    if hasattr(x, "__cuda_array_interface__"):
        return np.asarray(x.get() if hasattr(x, "get") else x.copy_to_host())
    if isinstance(x, np.ma.MaskedArray):
        return as_array(x)
    if hasattr(x, "__array__") or isinstance(x, numbers.Number) or _is_numbers(x):
        return np.asarray(x)
    (holder := np.empty((), object))[()] = x
    return holder


def _is_numbers(x: Any) -> bool:
    """A list that is one array: numbers of one type."""
    is_flat = isinstance(x, list | tuple) and len({*map(type, x)}) == 1
    return is_flat and not hasattr(x, "_fields") and isinstance(x[0], numbers.Number | np.generic)


def parts_of(x: Any) -> Mapping[Any, Any] | None:
    """What a container holds. None for anything else, or for an empty one."""
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return {field.name: getattr(x, field.name) for field in dataclasses.fields(x)} or None
    if isinstance(x, list | tuple) and not _is_numbers(x):
        keys: Iterable[Any] = getattr(x, "_fields", range(len(x)))
        return dict(zip(keys, x, strict=True)) or None
    return x if isinstance(x, Mapping) and len(x) else None


def check_depth(keys: Keys) -> None:
    if len(keys) > DEEPEST:
        raise ValueError(f"the values are nested past the limit of {DEEPEST}, or hold themselves")


def _leaves(x: Any, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    check_depth(keys)
    if (parts := parts_of(x)) is None:
        yield keys, x
    for key in parts or ():
        yield from _leaves((parts or {})[key], (*keys, key))


def flattened(x: Any) -> dict[Keys, Any]:
    found = {}
    for keys, value in _leaves(x, ()):
        found[keys] = value
        if len(found) > MOST_VALUES:
            raise ValueError(f"it holds more than {MOST_VALUES:,} separate values")
    return found


def path_name(keys: Keys) -> str:
    """With slashes, since the names in a model already have dots."""
    return "/".join(map(str, keys))
