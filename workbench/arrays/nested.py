"""Results and checkpoints of any shape, as flat tables of arrays on the host."""

import dataclasses
import datetime
import enum
import numbers
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from pathlib import PurePath
from types import NoneType, SimpleNamespace
from typing import Any, Final, TypeVar

import numpy as np

from workbench.arrays.adapter import Array, is_from, is_on_gpu, to_host
from workbench.arrays.frames import Column, as_frame

DEEPEST: Final = 100
MOST_VALUES: Final = 1_000_000

SEQUENCES: Final = (list, tuple, deque)
_PLAIN: Final = (
    *(NoneType, str, bytes, bytearray, numbers.Rational, range, enum.Enum, type, np.dtype),
    *(PurePath, datetime.date, datetime.timedelta),
)
CACHE_MODULE: Final = "transformers.cache_utils"
_CACHE_LAYERS: Final = {"DynamicLayer", "DynamicSlidingWindowLayer"}  # Only keys and values.
BUILT_IN: Final = {np.ndarray, list, tuple, dict, float, int, str}

Keys = tuple[Any, ...]
Value = TypeVar("Value")


def boxed(x: Any) -> Array:
    """As the one object in an array with no axes, even if it is a sequence."""
    (holder := np.empty((), object))[()] = x
    return holder


def host_array(x: Any) -> Array:
    """Any value as an array, from a GPU if need be. What is no number is held as one object."""
    if isinstance(x, Column):
        return x.values
    if hasattr(x, "__array__") or isinstance(x, numbers.Number) or is_on_gpu(x):
        return to_host(x)
    if _is_numbers(x):
        array = np.asarray(x)  # NumPy rounds integers to floats if no one integer type has them.
        return np.array(x, object) if isinstance(x[0], int) and array.dtype.kind == "f" else array
    return boxed(x)


def is_torch_option(x: Any) -> bool:
    return any(is_from(x, "torch", name) for name in ("dtype", "device", "qscheme"))


def is_plain(x: Any) -> bool:
    """Whether `==` tells all that there is to it. It does not for a float, or what may hide one."""
    if isinstance(x, Set):
        return all(map(is_plain, x))
    if isinstance(x, (*SEQUENCES, Mapping)):
        return not len(x)
    return isinstance(x, _PLAIN) or is_torch_option(x)


def comparable(x: Any) -> Array:
    """`host_array`, if that keeps everything that could differ."""
    name = type(x).__name__
    if hasattr(x, "__array__") and hasattr(x, "columns"):
        raise TypeError(f"a {name}'s names and types would be lost; pass a dict of its columns")
    array = host_array(x)
    if array.dtype.hasobject and not array.ndim and array[()] is x and not is_plain(x):
        raise TypeError(f"a {name} cannot be compared by bits; pass its arrays, as in a dict")
    return array


def _is_numbers(x: Any) -> bool:
    """A list that is one array: numbers of one type."""
    if not isinstance(x, SEQUENCES) or hasattr(x, "_fields") or len({*map(type, x)}) != 1:
        return False
    return isinstance(x[0], numbers.Number | np.generic) and not isinstance(x[0], np.void)


def _quantized_parts(x: Any) -> dict[str, Any]:
    if "per_tensor" in str(x.qscheme()):
        return {"integers": x.int_repr(), "scale": x.q_scale(), "zero_point": x.q_zero_point()}
    parts = {"integers": x.int_repr(), "scale": x.q_per_channel_scales()}
    return parts | {"zero_point": x.q_per_channel_zero_points(), "axis": x.q_per_channel_axis()}


def parts_of(x: Any) -> Mapping[Any, Any] | None:
    """What a container holds. None for anything else, or for an empty one."""
    if isinstance(x, Column):
        return None
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return {field.name: getattr(x, field.name) for field in dataclasses.fields(x)} or None
    if isinstance(x, SEQUENCES) and not _is_numbers(x):
        keys: Iterable[Any] = getattr(x, "_fields", range(len(x)))
        return dict(zip(keys, x, strict=True)) or None
    if isinstance(x, np.ndarray | np.void) and x.dtype.names:
        return {name: x[name] for name in x.dtype.names}
    if is_from(x, "torch", "Tensor") and x.is_quantized:
        return _quantized_parts(x)
    x = vars(x) if isinstance(x, SimpleNamespace) or is_from(x, "argparse", "Namespace") else x
    return x if isinstance(x, Mapping) and len(x) else None


def check_depth(keys: Keys) -> None:
    if len(keys) > DEEPEST:
        raise ValueError(f"the values are nested past the limit of {DEEPEST}, or hold themselves")


def _layer_parts(layer: Any) -> Any:
    if type(layer).__name__ in _CACHE_LAYERS:
        return layer.keys, layer.values
    return {name: part for name, part in vars(layer).items() if name != "device"}


def cache_parts(x: Any) -> Any:
    """What a transformers key-value cache holds. Anything else is returned."""
    if is_from(x, CACHE_MODULE, "EncoderDecoderCache"):
        return x.self_attention_cache, x.cross_attention_cache
    if is_from(x, CACHE_MODULE, "Cache") and hasattr(x, "layers"):
        return list(map(_layer_parts, x.layers))
    return x


def unwrapped(x: Any) -> Any:
    """With a frame, a column or a cache in a form whose parts can be compared."""
    return x if type(x) in BUILT_IN else cache_parts(as_frame(x))


def _leaves(x: Any, keys: Keys, change: Callable[[Any], Any]) -> Iterator[tuple[Keys, Any]]:
    check_depth(keys)
    if (parts := parts_of(x := change(x))) is None:
        yield keys, x
    for key in parts or ():
        yield from _leaves((parts or {})[key], (*keys, key), change)


def flattened(x: Any, change: Callable[[Any], Any] = lambda x: x) -> dict[Keys, Any]:
    """`change` is applied to each value, before it is taken apart."""
    found = {}
    for keys, value in _leaves(x, (), change):
        found[keys] = value
        if len(found) > MOST_VALUES:
            raise ValueError(f"it holds more than {MOST_VALUES:,} separate values")
    return found


def by_name(values: Mapping[Keys, Value]) -> dict[str, Value]:
    """Join keys with slashes, since a model's names have dots. Spell out those that would clash."""
    names = {keys: "/".join(map(str, keys)) for keys in values}
    uses = Counter(names.values())
    named = {name if uses[name] == 1 else repr(keys): values[keys] for keys, name in names.items()}
    if len(named) < len(values):
        raise ValueError("two of the keys cannot be told apart by name; rename one")
    return named
