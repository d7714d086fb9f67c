"""A whole way to sum: an order or an algorithm, an accumulator, and any scaling."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, Final

import numpy as np

from workbench.backends import cpu
from workbench.diagnose import compensated
from workbench.diagnose.known_orders import Known, known_orders
from workbench.numerics.float_mode import ieee_mode
from workbench.numerics.formats import FLOAT32, FLOAT64, Array, Format, float_format, wider
from workbench.numerics.inputs import as_array
from workbench.numerics.rounding import convert, settle_nans
from workbench.orders import Order
from workbench.orders.catalogue import build
from workbench.orders.combiners import Values

SCALINGS: Final = ("", "divided by n", "multiplied by 1/n")
_SCALED_FIRST: Final = "each value divided by n first"
ALGORITHMS: Final = {
    "exact": "the true sum, rounded once",
    "kahan": "Kahan's compensated sum",
    "neumaier": "Neumaier's compensated sum, as in Python's sum from 3.12",
}


def scaled(totals: Array, scaling: str, n: int) -> Array:
    """In float32 at least, as libraries do."""
    if scaling not in SCALINGS[1:]:
        return totals
    totals = convert(totals, wider(Format.of(totals.dtype), FLOAT32))
    count = totals.dtype.type(n)
    with np.errstate(all="ignore"):
        return np.asarray(totals / count if scaling == SCALINGS[1] else totals * (1 / count))


@dataclasses.dataclass(frozen=True, repr=False)
class Method:
    way: Known | str  # An order, or the name of an algorithm.
    n: int
    source: Format
    accumulator: Format
    result: Format
    scaling: str = ""
    follows_memory: bool = False

    @property
    def name(self) -> str:
        is_usual = self.accumulator is self.source or self.way == "exact"
        return ", ".join(
            [self.way if isinstance(self.way, str) else self.way.name]
            + ["in memory order"] * self.follows_memory
            + [f"in {self.accumulator}"] * (not is_usual)
            + [self.scaling] * bool(self.scaling)
        )

    @property
    def words(self) -> str:
        return ALGORITHMS[self.way] if isinstance(self.way, str) else self.way.words

    @functools.cached_property
    def order(self) -> Order | None:
        """None for an exact or a compensated sum, which is no tree."""
        return None if isinstance(self.way, str) else build(self.way.recipe, self.n)

    def terms(self, x: Array) -> Array:
        """What it adds, in the order of its leaves."""
        terms = convert(x.ravel("K" if self.follows_memory else "C"), self.accumulator)
        return (
            scaled(terms, SCALINGS[1], self.n).astype(terms.dtype)
            if self.scaling == _SCALED_FIRST
            else terms
        )

    def total(self, terms: Array) -> Array:
        """Before the scaling, and still in the accumulator's format."""
        if self.way == "exact":
            return np.asarray(cpu.exact_total(terms, 1).rounded(self.accumulator))
        if isinstance(self.way, str):
            wide = compensated.compensated_sum(self.way, terms, self.accumulator)
            return convert(np.array(wide), self.accumulator)
        return Values().total(self.way.recipe, terms)

    def finished(self, total: Array) -> Any:
        return settle_nans(convert(scaled(total, self.scaling, self.n), self.result))[()]

    @ieee_mode
    def replay(self, x: Any) -> Any:
        """Its result on any data of the same length."""
        values = as_array(x)
        if values.size != self.n:
            raise ValueError(f"this sums {self.n:,} values, but x has {values.size:,}")
        if float_format(values.dtype, "a replay") is not self.source:
            raise TypeError(f"this sums {self.source}, but x holds {values.dtype.name}")
        return self.finished(self.total(self.terms(values)))

    def __repr__(self) -> str:
        return f"{self.name} ({self.words})" if self.words else self.name


def unscaled_methods(x: Array, result: Format) -> Iterator[Method]:
    """From the simplest: all orders in the usual accumulator, and the common ones in others."""
    source, orders = Format.of(x.dtype), known_orders(x.size)
    usual, common = wider(source, FLOAT32), [each for each in orders if each.is_common]
    others = [each for each in dict.fromkeys((source, FLOAT64, FLOAT32)) if each is not usual]

    def method(way: Known | str, accumulator: Format = usual, **rest: Any) -> Method:
        return Method(way, x.size, source, accumulator, result, **rest)

    yield from map(method, common)
    yield method("exact", wider(source, result))
    yield from (method(each, accumulator) for accumulator in others for each in common)
    strides = [abs(stride) for stride, size in zip(x.strides, x.shape, strict=True) if size > 1]
    if strides != sorted(strides, reverse=True):
        yield from (method(each, follows_memory=True) for each in common)
    for accumulator in dict.fromkeys((usual, source, FLOAT64)):
        yield from (method(name, accumulator) for name in compensated.NAMES)
    yield from (method(each) for each in orders if not each.is_common)
    yield from (method(each, scaling=_SCALED_FIRST) for each in common)
