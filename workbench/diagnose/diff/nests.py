"""Go through two nests side by side, down to their pairs of arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Final

import numpy as np

from workbench.arrays.adapter import Array
from workbench.arrays.frames import Column, Labels, LazyValues
from workbench.arrays.nested import (
    SEQUENCES,
    Keys,
    by_name,
    check_depth,
    comparable,
    host_array,
    parts_of,
    unwrapped,
)
from workbench.diagnose.diff.elements import ArrayDiff, compared, mismatched
from workbench.diagnose.diff.labels import RowPairing, paired_rows
from workbench.diagnose.diff.report import Diff
from workbench.diagnose.progress import Progress
from workbench.files.arrays import UnreadableTypeError
from workbench.numerics.jit import ieee_mode

INDEX: Final = "(index)"
Found = Iterator[tuple[Keys, ArrayDiff]]


def _stacked(x: Any, keys: Keys) -> Array | None:
    """Lists as one array, if that converts nothing."""
    check_depth(keys)
    if parts_of(x) is None:
        return comparable(x)
    rows: list[Any] = [_stacked(row, (*keys, 0)) for row in x] if isinstance(x, SEQUENCES) else []
    forms = {None if row is None else (row.shape, row.dtype.name) for row in rows}
    return np.stack(rows) if len(forms) == 1 and None not in forms else None


def _as_matrix(x: Any, other: Any) -> Any:
    """A frame of one type, to go beside an array with its number of columns."""
    shape = getattr(other.values if isinstance(other, Column) else other, "shape", ())
    if not isinstance(x, LazyValues) or tuple(shape[1:]) != (len(x),):
        return x
    columns = list(x.values())
    if not all(isinstance(each, Column) and each.missing is None for each in columns):
        return x
    if len({(each.values.dtype, each.values.shape) for each in columns}) > 1:
        return x
    return Column(np.stack([each.values for each in columns], 1), None, x.labels, list(x))


def _with_index(x: Any, other: Any) -> Any:
    """With its index as a column too, if the other has it as one, as polars and CSV would."""
    if not (isinstance(x, LazyValues) and isinstance(other, Mapping) and (labels := x.labels)):
        return x
    if labels.name is None or labels.name in x or labels.name not in other:
        return x
    shown = Labels(labels.values, labels.name, False, labels.is_from_text)
    columns = {name: (lambda name=name: replace(x[name], labels=shown)) for name in x}
    index = Column(np.asarray(labels.values), is_from_text=labels.is_from_text)
    return LazyValues({labels.name: lambda: index, **columns}, shown)


def _is_bytes(x: Any) -> bool:
    """Whether it stands for a format that NumPy lacks."""
    return isinstance(x, np.ndarray) and (x.dtype.names or [""])[0].endswith(" as bytes")


def _listed(x: Any) -> Mapping[Any, Any]:
    if isinstance(x, SEQUENCES):
        return dict(enumerate(x))
    return {} if isinstance(x, Mapping) else {"": x}


def _kind(x: Any) -> str:
    if isinstance(x, Column | LazyValues):
        return "column or array" if isinstance(x, Column) else "set of named arrays"
    return type(x).__name__


def _label(first: tuple[int, ...], a: Column, b: Column) -> str:
    names, labels = a.names or b.names, a.labels or b.labels
    if not (names or labels):
        return ""
    row = labels.spell(first[0]) if labels else f"row {first[0]}"
    if names:
        return f"{row}, column {names[first[1]]!r}"
    return f"{row} {list(first[1:])}" if first[1:] else row


class _NestWalk:
    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._pairings: dict[tuple[Labels, Labels], RowPairing] = {}

    def _new_labels(self, a: Any, b: Any, keys: Keys) -> Found:
        """A frame's columns share their labels, whose difference is reported once."""
        p, q = (x.labels if isinstance(x, Column | LazyValues) else None for x in (a, b))
        if p and q and p.is_index and q.is_index and (p, q) not in self._pairings:
            self._pairings[p, q] = pairing = paired_rows(p, q)
            if pairing.difference is not None:
                yield (*keys, INDEX), pairing.difference

    def _arrays(self, p: Any, q: Any) -> ArrayDiff:
        a, b = (x if isinstance(x, Column) else Column(comparable(x)) for x in (p, q))
        rows = None
        if a.labels and b.labels:
            rows = self._pairings.get((a.labels, b.labels), RowPairing()).rows
        if rows:
            a, b = a.taken(rows[0]), b.taken(rows[1])
        found = compared(a, b, lambda x, y: diff_values(x, y).count > 0, self._bar)
        if found.first:
            found.first = (int(rows[0][found.first[0]]), *found.first[1:]) if rows else found.first
            found.label = _label(found.first, a, b)
        return found

    def pairs(self, a: Any, b: Any, keys: Keys) -> Found:
        check_depth(keys)
        kinds, a, b = (_kind(a), _kind(b)), unwrapped(a), unwrapped(b)
        a, b = _as_matrix(_with_index(a, b), b), _as_matrix(_with_index(b, a), a)
        yield from self._new_labels(a, b, keys)
        left, right = (None if _is_bytes(x) else parts_of(x) for x in (a, b))
        leaf = a if left is None else b
        if left is None and right is None:
            yield keys, self._arrays(a, b)
        elif isinstance(a, Mapping) != isinstance(b, Mapping):
            yield keys, mismatched((), "one is a {}, the other a {}".format(*kinds))
        elif (left is None or right is None) and (
            isinstance(leaf, Column) or hasattr(leaf, "__array__")
        ):
            p, q = (x if x is leaf else _stacked(x, keys) for x in (a, b))
            words = "one is an array, the other has named parts, or parts of mixed shapes or types"
            yield keys, mismatched((), words) if p is None or q is None else self._arrays(p, q)
        else:
            left, right = left or _listed(a), right or _listed(b)
            for key in self._bar.each({**dict.fromkeys(left), **dict.fromkeys(right)}):
                yield from self._parts(left, right, key, (*keys, key))

    def _parts(
        self, left: Mapping[Any, Any], right: Mapping[Any, Any], key: Any, keys: Keys
    ) -> Found:
        is_shared = key in left and key in right
        try:
            values = [side[key] for side in (left, right) if key in side]
        except UnreadableTypeError as error:
            if is_shared:
                yield keys, mismatched((), str(error), "unread")
                return
            values = [None]
        if is_shared:
            yield from self.pairs(values[0], values[1], keys)
        else:
            lone = unwrapped(values[0])
            shape = () if parts_of(lone) else host_array(lone).shape
            yield keys, mismatched(shape, f"only the {'first' if key in left else 'second'} has it")


@ieee_mode
def diff_values(a: Any, b: Any, bar: Progress | None = None) -> Diff:
    """Here a string is a value, not a path."""
    return Diff(by_name(dict(_NestWalk(bar or Progress()).pairs(a, b, ()))))
