"""The seven operations, and the formats that a reduction works in."""

import enum
import functools
import math
from typing import Any

import numpy as np

from workbench.arrays.adapter import Array, as_array
from workbench.numerics.bits import keys_of, patterns_of
from workbench.numerics.formats import FLOAT32, Format, FormatLike, convert, settle_nans, wider
from workbench.numerics.jit import ieee_mode


class Op(enum.StrEnum):
    """A way to combine two values. Wherever an `Op` is taken, so is its name.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.Op("sum").identity("float32"), wb.Op("sum").is_associative("float32")
    (np.float32(-0.0), False)
    """

    SUM = "sum"
    PRODUCT = "product"
    MIN = "min"
    MAX = "max"
    AND = "and"
    OR = "or"
    XOR = "xor"

    @classmethod
    def _missing_(cls, value: object) -> "Op":
        raise ValueError(f"{value!r} is not an operation; use one of {', '.join(cls)}")

    @property
    def display_name(self) -> str:
        return _NAMES[self][0]

    @property
    def c_operator(self) -> str | None:
        """C's infix operator. It has none for `min` and `max`."""
        return _NAMES[self][1]

    def cuda_atomic(self, dtype: FormatLike) -> str | None:
        """CUDA's atomic function for this type, if need be on its bits as an unsigned integer."""
        found = Format.of(dtype)
        if self is Op.SUM:
            exists = found.size >= 2
        else:
            exists = found.size >= 4 if self in BITWISE else not found.is_float
        return _NAMES[self][2] if exists else None

    def wgsl_atomic(self, dtype: FormatLike) -> str | None:
        """WGSL's atomic function. It has them for 32-bit integers only."""
        found = Format.of(dtype)
        return _NAMES[self][2] if found.size == 4 and not found.is_float else None

    def is_commutative(self, dtype: FormatLike) -> bool:
        """True throughout: NaN results have one pattern, and `min` and `max` order the zeros."""
        Format.of(dtype)
        return True

    def is_associative(self, dtype: FormatLike) -> bool:
        """Whether every order gives the same bits: all but a sum or a product of floats."""
        return not (Format.of(dtype).is_float and self in ACCUMULATING)

    def identity(self, dtype: FormatLike) -> Any:
        """The value that leaves the bits of any other unchanged."""
        found = Format.of(dtype)
        if self in BITWISE:
            return found.from_bits(256**found.size - 1 if self is Op.AND else 0)
        lowest: float
        highest: float
        if found.is_float:
            highest = found.largest if math.isnan(found.overflow) else math.inf
            lowest = -highest
        else:
            lowest, highest = np.iinfo(found.dtype).min, np.iinfo(found.dtype).max
        # Adding +0 would turn -0 into +0.
        identities = {Op.SUM: -0.0, Op.PRODUCT: 1, Op.MIN: highest, Op.MAX: lowest}
        return found.dtype.type(identities[self])

    @ieee_mode
    def combine(self, a: Any, b: Any) -> Any:
        """Combine two scalars or arrays of one format, element by element, in that format."""
        first, second = as_array(a), as_array(b)
        found, other = Format.of(first.dtype), Format.of(second.dtype)
        if other is not found:
            raise TypeError(f"cannot combine {found} with {other}; convert one of them")
        first, second = convert(first, found), convert(second, found)
        with np.errstate(all="ignore"):
            if self in BITWISE:
                return _UFUNCS[self](patterns_of(first), patterns_of(second)).view(found.dtype)
            if self in ACCUMULATING or not found.is_float:
                return settle_nans(np.asarray(_UFUNCS[self](first, second)))[()]
        first, second = self.without_nans(first), self.without_nans(second)
        first_is_lower = keys_of(first) < keys_of(second)
        return np.where(first_is_lower == (self is Op.MIN), first, second)[()]

    def without_nans(self, values: Array) -> Array:
        """`values` with the identity for each NaN, which is how `min` and `max` skip them."""
        with np.errstate(invalid="ignore"):
            return np.where(np.isnan(values), self.identity(values.dtype), values)


ACCUMULATING = frozenset({Op.SUM, Op.PRODUCT})
BITWISE = frozenset({Op.AND, Op.OR, Op.XOR})

# Display name, C operator, and the atomic function, which CUDA and WGSL spell alike.
_NAMES: dict[Op, tuple[str, str | None, str | None]] = {
    Op.SUM: ("Sum", "+", "atomicAdd"),
    Op.PRODUCT: ("Product", "*", None),
    Op.MIN: ("Minimum", None, "atomicMin"),
    Op.MAX: ("Maximum", None, "atomicMax"),
    Op.AND: ("Bitwise AND", "&", "atomicAnd"),
    Op.OR: ("Bitwise OR", "|", "atomicOr"),
    Op.XOR: ("Bitwise XOR", "^", "atomicXor"),
}
_UFUNCS: dict[Op, np.ufunc] = {
    Op.SUM: np.add,
    Op.PRODUCT: np.multiply,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
}


def of_nothing(op: Op, found: Format) -> Any:
    """The result for empty input: the identity, except that a sum is +0."""
    return found.dtype.type(0) if op is Op.SUM else op.identity(found)


def finish(op: Op, totals: Array, result: Format) -> Any:
    """Totals whose NaNs are settled, in the result's format. A 0-d array becomes a scalar."""
    converted = convert(totals, result)
    needs_settling = converted is not totals and op in ACCUMULATING
    return (settle_nans(converted) if needs_settling else converted)[()]


@functools.lru_cache(maxsize=256)
def working_formats(
    op: Op,
    source: FormatLike,
    dtype: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    at_least: Format | None = FLOAT32,
) -> tuple[Format, Format]:
    """The accumulator's format and the result's, with the defaults filled in."""
    given = Format.of(source)
    result = given if dtype is None else Format.of(dtype)
    if op not in ACCUMULATING:
        if accumulate is not None:
            raise ValueError(f"{op} never rounds, so it has no accumulator; leave `accumulate` out")
        accumulator = given
    elif accumulate is not None:
        accumulator = Format.of(accumulate)
    else:
        accumulator = wider(given, result)
        if accumulator.is_float and at_least is not None:
            accumulator = wider(accumulator, at_least)
    for start, end in ((given, accumulator), (accumulator, result)):
        if start.is_float and not end.is_float:
            raise TypeError(f"converting {start} to {end} would drop fractions; use a float format")
    return accumulator, result
