"""One pair of arrays, element by element and a batch at a time."""

import collections
import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from workbench.arrays.adapter import ML_DTYPES, Array, flat_part
from workbench.arrays.frames import Column
from workbench.arrays.nested import is_plain
from workbench.diagnose.diff.bias import SAMPLE, SIGNIFICANT, Bias, find_bias
from workbench.diagnose.diff.sizes import is_far, noise_floor
from workbench.diagnose.progress import Progress
from workbench.numerics.bits import ulps, with_bits
from workbench.numerics.formats import FORMATS, holds_floats
from workbench.words import ambiguous_truth

MAP_SHAPE: Final = (32, 128)
_DATE: Final = re.compile(r"[\d-]+(?:[T ][\d:.]+)?")
_BATCH: Final = 1 << 18
NestsDiffer = Callable[[Any, Any], bool]  # For the elements of an array of objects.


@ambiguous_truth("`.count`")
@dataclass(eq=False, repr=False)
class ArrayDiff:
    """One pair of arrays. `mismatch` says why, if they could not be compared element by element."""

    shape: tuple[int, ...]
    mismatch: str = ""
    kinds: collections.Counter[str] = field(default_factory=collections.Counter)
    histogram: collections.Counter[int] = field(default_factory=collections.Counter)
    max_ulps: int = 0
    first: tuple[int, ...] | None = None
    values: tuple[Any, Any] | None = None  # At `first`.
    map: Array | None = None  # The share that differs in each part. Columns are the last axis.
    bias: Bias | None = None
    label: str = ""  # What a table calls the place `first`.

    @property
    def count(self) -> int:
        return self.kinds.total()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sheet_shape(self) -> tuple[int, int]:
        """The rows and columns that `map` covers."""
        return (math.prod(self.shape[:-1]), self.shape[-1]) if self.shape else (1, 1)

    def __repr__(self) -> str:
        if self.mismatch or self.values is None:
            return self.mismatch or "the same bits"
        a, b = map(_spelled, self.values)
        place = self.label or (self.first and list(self.first))
        return (f"at {place}, " if place else "") + f"{a} and {b}"


class _Gap:
    def __repr__(self) -> str:
        return "missing"


def _spelled(value: Any) -> str:
    if not isinstance(value, np.generic) or isinstance(value, np.longdouble):
        return repr(value)[:80]
    return (
        with_bits(value)
        if holds_floats(np.asarray(value))
        else f"{value} ({value.tobytes().hex()})"
    )


def mismatched(shape: tuple[int, ...], words: str, kind: str = "mismatched") -> ArrayDiff:
    return ArrayDiff(shape, words, collections.Counter({kind: max(math.prod(shape), 1)}))


def _batches(x: Array) -> Iterator[Array]:
    """In row-major order and native byte order."""
    for start in range(0, x.size, _BATCH):
        yield np.asarray(flat_part(x, start, start + _BATCH), x.dtype.newbyteorder("="))


def _gaps(x: Column, start: int, count: int) -> Array:
    """For these of its elements."""
    if x.missing is None:
        return np.zeros(count, bool)
    return x.missing[np.arange(start, start + count) // (x.values.size // len(x.missing))]


def _element(x: Array, place: int, is_missing: bool) -> Any:
    if is_missing:
        return _Gap()
    if x.dtype.names or x.dtype.kind in "mM":  # As Python's values, these would be bare numbers.
        return x[place].tobytes() if x.dtype.names else str(x[place])
    return (
        x[place]
        if holds_floats(x) or x.dtype.name in ML_DTYPES
        else x[place : place + 1].tolist()[0]
    )


def _differs(a: Array, b: Array, nests_differ: NestsDiffer) -> Array:
    def objects_differ(p: Any, q: Any) -> bool:
        if type(p) is not type(q):
            return True
        return bool(p != q) if type(p) is str or is_plain(p) else nests_differ(p, q)

    if a.dtype.hasobject:
        return np.array(list(map(objects_differ, a, b)))
    if a.dtype.kind in "US":
        return np.asarray(a != b)
    if a.dtype.type is np.longdouble:  # A long double has bytes of padding.
        return np.asarray(((a != b) & ((a == a) | (b == b))) | (np.signbit(a) != np.signbit(b)))
    raw = f"{'u' if a.itemsize in (1, 2, 4, 8) else 'V'}{a.itemsize}"
    return np.asarray(a.view(raw) != b.view(raw))


class _Comparer:
    def __init__(self, a: Column, b: Column) -> None:
        self._columns, self._a, self._b = (a, b), a.values, b.values
        self.found = ArrayDiff(a.values.shape)
        self._sample: Array | None = None
        self._seen, self._stride, self._excused = 0, 1, 0

    def run(self, nests_differ: NestsDiffer, bar: Progress) -> ArrayDiff:
        found, (rows, columns) = self.found, self.found.sheet_shape
        for number, (a, b) in enumerate(zip(_batches(self._a), _batches(self._b), strict=True)):
            bar.reach((start := number * _BATCH) / found.size)
            gaps = [_gaps(each, start, len(a)) for each in self._columns]
            is_lone = gaps[0] != gaps[1]
            if not len(places := np.flatnonzero(_differs(a, b, nests_differ) | is_lone)):
                continue
            if found.map is None:
                found.first = tuple(map(int, np.unravel_index(start + places[0], found.shape)))
                p, q = (
                    _element(x, places[0], g[places[0]]) for x, g in zip((a, b), gaps, strict=True)
                )
                found.values = p, q
                found.map = np.zeros(np.minimum((rows, columns), MAP_SHAPE), np.int64)
            paired, places = places[~is_lone[places]], places + start
            down, across = found.map.shape
            parts = places // columns * down // rows * across + places % columns * across // columns
            found.map += np.bincount(parts, minlength=found.map.size).reshape(down, across)
            found.kinds["missing"] += len(places) - len(paired)
            if holds_floats(a):
                self._sort_floats(a[paired], b[paired])
            else:
                is_opaque = a.dtype.name in ML_DTYPES or a.dtype.names
                found.kinds["bytes" if is_opaque else "values"] += len(paired)
        if found.map is not None:
            pairs = zip((rows, columns), found.map.shape, strict=True)
            sizes = (np.diff(-(-np.arange(parts + 1) * length // parts)) for length, parts in pairs)
            found.map = found.map / np.outer(*sizes)
        if self._sample is not None:
            self._judge_the_sample(*self._sample)
        found.kinds = +found.kinds
        return found

    @functools.cached_property
    def _noise_floor(self) -> float:
        batches = zip(_batches(self._a), _batches(self._b), strict=True)
        return noise_floor(batches, FORMATS[self._a.dtype.name], self._a.size)

    def _keep_a_sample(self, a: Array, b: Array) -> None:
        """Every `_stride`th pair, which doubles whenever there are too many."""
        fresh = np.stack([each[-self._seen % self._stride :: self._stride] for each in (a, b)])
        self._seen += len(a)
        self._sample = fresh if self._sample is None else np.hstack([self._sample, fresh])
        while self._sample.shape[1] > SAMPLE:
            self._sample, self._stride = self._sample[:, ::2], 2 * self._stride

    def _judge_the_sample(self, a: Array, b: Array) -> None:
        found = self.found
        found.bias = find_bias(a, b)
        if found.bias and (factor := found.bias.factor) is not None:
            # A large factor that they all share is large for the values near zero too.
            of = FORMATS[a.dtype.name]
            if is_far(np.ones(()), np.array(factor), of) and found.bias.chance < SIGNIFICANT**2:
                found.kinds.update(large=self._excused, rounding=-self._excused)

    def _sort_floats(self, a: Array, b: Array) -> None:
        found, (p, q) = self.found, (each.astype(np.float64) for each in (a, b))
        are_zeros, are_nans = p == q, np.isnan(p) & np.isnan(q)
        is_near = np.isfinite(p) & np.isfinite(q) & ~are_zeros
        a, b, p, q = (each[is_near] for each in (a, b, p, q))
        self._keep_a_sample(a, b)
        steps = ulps(a, b)
        is_large = is_far(p, q, FORMATS[a.dtype.name]) & (steps > 4)  # Subnormals have few digits.
        if is_large.any():
            is_excused = is_large & (np.abs(p - q) <= self._noise_floor)
            is_large, self._excused = is_large & ~is_excused, self._excused + int(is_excused.sum())
        counts = {"large": is_large, "rounding": ~is_large, "signed_zeros": are_zeros}
        counts |= {"nan_payloads": are_nans, "non_finite": ~(is_near | are_zeros | are_nans)}
        found.kinds.update({kind: int(flags.sum()) for kind, flags in counts.items()})
        found.max_ulps = max(found.max_ulps, int(steps.max(initial=0)))
        powers = np.searchsorted(2 ** np.arange(64, dtype=np.uint64), steps, "right") - 1
        found.histogram.update({1 << k: n for k, n in enumerate(np.bincount(powers).tolist()) if n})


def as_written(values: Array, other: Array) -> Array:
    """Text does not say that 7 is an integer, or what is a date, so the other side's word holds."""
    kinds = {values.dtype.kind, other.dtype.kind}
    if values.dtype.hasobject and other.dtype.kind == "M":
        words = [
            each.removesuffix("+00:00").removesuffix("Z") if each else "1970" for each in values
        ]
        if all(map(_DATE.fullmatch, words)):
            with contextlib.suppress(ValueError):
                dates = np.array(words, "M8")
                if (dates.astype(other.dtype) == dates).all():
                    return dates.astype(other.dtype)
    if kinds not in ({"f", "i"}, {"f", "u"}):
        return values
    changed = values.astype(other.dtype)
    is_exact = (changed == values).all() and (np.abs(values) < np.float64(2**53)).all()
    return changed if is_exact and (np.signbit(changed) == np.signbit(values)).all() else values


def _retyped(x: Column, other: Column) -> Column:
    values = as_written(x.values, other.values) if x.is_from_text else x.values
    return dataclasses.replace(x, values=values)


def _type_of(x: Array) -> str:
    return "/".join(x.dtype.names or ()) or x.dtype.name


def _as_pairs(x: Column) -> Column:
    """With a last axis for the real and the imaginary part."""
    return dataclasses.replace(x, values=x.values[..., None].view(x.values.real.dtype))


def compared(a: Column, b: Column, nests_differ: NestsDiffer, bar: Progress) -> ArrayDiff:
    with np.errstate(all="ignore"):
        a = _retyped(a.stacked(), b := b.stacked())
        p, q = a.values, (b := _retyped(b, a)).values
        if p.shape != q.shape:
            larger = max(p, q, key=np.size).shape
            return mismatched(larger, f"the shapes differ: {p.shape} and {q.shape}")
        if _type_of(p) != _type_of(q) and {p.dtype.kind, q.dtype.kind} not in ({"U"}, {"S"}):
            return mismatched(p.shape, f"the types differ: {_type_of(p)} and {_type_of(q)}")
        if p.dtype.type in (np.complex64, np.complex128, np.clongdouble):
            a, b = _as_pairs(a), _as_pairs(b)
        return _Comparer(a, b).run(nests_differ, bar)
