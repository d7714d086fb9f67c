"""What a value holds, whichever library holds it: named parts, or one block of elements.

Fingerprints are made of this, so what it gives for a value may never change. docs/guarantees.md
has the rules.
"""

import datetime
import enum
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from types import NoneType
from typing import Any, Final, NamedTuple

import numpy as np

from workbench.arrays.adapter import Array, is_from
from workbench.arrays.frames import Column, LazyValues, as_frame, labels_of
from workbench.arrays.nested import (
    BUILT_IN,
    CACHE_MODULE,
    SEQUENCES,
    Keys,
    boxed,
    cache_parts,
    check_depth,
    comparable,
    is_torch_option,
    parts_of,
)

_X87: Final = np.finfo(np.longdouble).nmant == 63


class NamedParts(NamedTuple):
    kind: str
    parts: Mapping[Any, Any]


class ElementBlock(NamedTuple):
    """An array, or a list that stacks into one. Its `pieces` are fetched one at a time."""

    format: str
    shape: tuple[int, ...]
    pieces: Callable[[], Iterable[Array]]


def _nanoseconds(x: datetime.timedelta) -> int:
    whole = (x.days * 86_400 + x.seconds) * 10**6 + x.microseconds
    return whole * 1000 + getattr(x, "nanoseconds", 0)


_SPELLINGS: Final[tuple[tuple[type, str, Callable[[Any], Any]], ...]] = (
    (str, "str", str.__str__),
    (NoneType, "none", lambda x: ""),
    (bytes, "bytes", memoryview),
    (bytearray, "bytearray", memoryview),
    (int, "int", hex),  # Python refuses to write a huge integer in decimal.
    (Fraction, "fraction", lambda x: f"{x.numerator:#x}/{x.denominator:#x}"),
    (Decimal, "decimal", str),
    (range, "range", lambda x: ",".join(map(hex, [*x[:2], *x[-1:]]))),
    (enum.Enum, "enum", lambda x: f"{type(x).__name__}.{x.name or x.value}"),
    (type, "type", lambda x: x.__qualname__),
    (np.dtype, "dtype", str),
    (PurePath, "path", PurePath.as_posix),
    (datetime.date, "date", lambda x: x.isoformat()),
    (datetime.timedelta, "timedelta", lambda x: hex(_nanoseconds(x))),
)


def spelled(x: Any) -> tuple[str, str | memoryview] | None:
    """The kind and the text, or bytes, of a value that no array of numbers can hold, or None."""
    if isinstance(x, float | np.ndarray) or (isinstance(x, int) and -(2**63) <= x < 2**64):
        return None
    for kind, name, spell in _SPELLINGS:
        if isinstance(x, kind):
            return name, spell(x)
    return ("torch", str(x)) if is_torch_option(x) else None


class _Gapped(NamedTuple):
    """NumPy would turn each gap into a NaN, and round a column of integers to make room for it."""

    missing: Any
    values: Any


def _from_pandas(x: Any) -> Any:
    if is_from(x, "pandas", "DataFrame"):
        if not x.columns.is_unique:
            raise TypeError("two of a DataFrame's columns have the same name; rename one")
        return {name: _Unlabelled(column) for name, column in x.items()}
    is_column = is_from(x, "pandas", "Series") or is_from(x, "pandas", "Index")
    is_column |= is_from(x, "pandas.api.extensions", "ExtensionArray")
    if is_column and not isinstance(x.dtype, np.dtype):
        missing = np.asarray(x.isna())
        return _Gapped(missing, _Unlabelled(x.dropna())) if missing.any() else x
    return x


def _from_polars(x: Any) -> Any:
    if is_from(x, "polars", "DataFrame"):
        return x.to_dict()
    if not is_from(x, "polars", "Series"):
        return x
    if x.null_count():
        return _Gapped(x.is_null(), x.drop_nulls())
    return x.struct.unnest().to_dict() if is_from(x.dtype, "polars", "Struct") else x.to_numpy()


class _Labelled(NamedTuple):
    labels: Any
    values: Any


class _Unlabelled:
    """A frame or a column whose labels have been taken already."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unlabelled(frame: LazyValues, name: Any) -> _Unlabelled:
    return _Unlabelled(frame[name])


def _from_files(x: Any) -> Any:
    if isinstance(x, LazyValues) and x.labels:
        return LazyValues({name: functools.partial(_unlabelled, x, name) for name in x}, None)
    if not isinstance(x, Column):
        return x
    return x.values if x.missing is None else _Gapped(x.missing, x.present)


def _from_libraries(x: Any) -> Any:
    if isinstance(x, _Unlabelled):
        x = x.value
    else:
        x = as_frame(x) if type(x).__module__.startswith("pyarrow") else x
        labels = x.labels if isinstance(x, Column | LazyValues) else labels_of(x)
        if labels and labels.is_index and not labels.is_default:
            return _Labelled(np.asarray(labels.values), _Unlabelled(x))
    return cache_parts(_from_polars(_from_pandas(_from_files(x))))


def _way_out(x: Any) -> str:
    if hasattr(x, "state_dict"):
        return "pass its state_dict()"
    if is_from(x, CACHE_MODULE, "Cache"):
        return "call the model with use_cache=False, or pass only its logits"
    if is_from(x, "polars", "LazyFrame"):
        return "collect() it first"
    return "make a list of it" if isinstance(x, Iterable) else "pass its arrays, as in a dict"


def _array_of(x: Any) -> Array:
    if spelled(x):
        return boxed(x)
    try:
        return comparable(x)
    except TypeError:
        if hasattr(x, "__array__"):  # The adapter knows best what is wrong with an array.
            raise
        raise TypeError(f"this {type(x).__name__} has no bits to read; {_way_out(x)}") from None


def _block(array: Array) -> ElementBlock:
    name = "object" if array.dtype.kind in "OSUT" else array.dtype.name
    # NumPy's name for a long double counts the padding.
    if _X87 and array.dtype.type in (np.longdouble, np.clongdouble):
        name = "float80" if array.dtype.char == "g" else "complex160"
    return ElementBlock(name, array.shape, lambda: [array])


def _stack(rows: Any, keys: Keys) -> ElementBlock | None:
    """Rows of one format and shape as one block, as `diff` pairs them with an array."""
    if all(type(row) is str for row in rows):  # The same block, sooner.
        return _block(np.fromiter(rows, object))

    def blocks() -> Iterator[Any]:  # Twice, rather than keep a copy of each from a GPU.
        return (contents(row, (*keys, place)) for place, row in enumerate(rows))

    forms = set()
    for block in blocks():
        if isinstance(block, NamedParts):
            return None
        forms.add((block.format, block.shape))
        if len(forms) > 1:
            return None
    [(name, shape)] = forms
    return ElementBlock(
        name, (len(rows), *shape), lambda: (piece for each in blocks() for piece in each.pieces())
    )


def contents(x: Any, keys: Keys = ()) -> NamedParts | ElementBlock:
    """One level of a value. `keys` says where it is in its nest, for errors."""
    check_depth(keys)
    try:
        if type(x) not in BUILT_IN:
            x = _from_libraries(x)
        if isinstance(x, Set):
            kind = "frozenset" if isinstance(x, frozenset) else "set"
            return NamedParts(kind, dict.fromkeys(x))
        parts = parts_of(x)
        if isinstance(x, Mapping):
            return NamedParts("mapping", parts or {})
        if isinstance(x, SEQUENCES) and not x:
            kind = "list" if isinstance(x, list) else "deque" if isinstance(x, deque) else "tuple"
            return NamedParts(kind, {})
        if parts is None:
            return _block(_array_of(x))
    except TypeError as error:
        place = f"at {'/'.join(map(str, keys))!r}, " if keys else ""
        raise TypeError(f"{place}{error}") from None
    is_list = isinstance(x, SEQUENCES) and not hasattr(x, "_fields")
    return (_stack(x, keys) if is_list else None) or NamedParts("record", parts)
