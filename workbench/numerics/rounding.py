"""Conversions between formats. Each rounds once, to nearest, with ties to even."""

import functools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from workbench.numerics.formats import FLOAT16, FLOAT32, FLOAT64, Array, Format
from workbench.numerics.jit import helper, kernel


class Grid(NamedTuple):
    """The values of a float format, as compiled code needs to know them."""

    precision: int
    min_exponent: int
    largest: float
    overflow: float

    @staticmethod
    @functools.cache
    def of(target: Format) -> "Grid":
        return Grid(target.precision, target.min_exponent, target.largest, target.overflow)


@helper
def round_to_grid(value: float, grid: Grid) -> float:
    """The nearest value of the format, still as a float64."""
    if grid.precision == 53:
        return value
    if math.isfinite(value):
        exponent = max(math.frexp(value)[1] - 1, grid.min_exponent)
        spacing = math.ldexp(1.0, exponent - grid.precision + 1)
        value = np.rint(value / spacing) * spacing
    return math.copysign(grid.overflow, value) if abs(value) > grid.largest else value


@kernel
def _round_in_place(values: Array, grid: Grid) -> None:
    for index in range(len(values)):
        values[index] = round_to_grid(values[index], grid)


def convert(values: Array, target: Format) -> Array:
    """`values` in the target format. Integers wrap; an array that is already there is returned."""
    if values.dtype == target.dtype:
        return values
    source = Format.of(values.dtype)
    with np.errstate(all="ignore"):
        if target in (source, FLOAT64, FLOAT32) or not target.is_float:
            return values.astype(target.dtype)
        if source is FLOAT32 or (source is FLOAT64 and target is FLOAT16):
            return values.astype(target.dtype)
        # Some releases of ml_dtypes narrow a float64 by way of float32, which rounds twice.
        wide = np.array(values if source.is_float else _keep_53_bits(values), np.float64, order="C")
        _round_in_place(wide.reshape(-1), Grid.of(target))
        return wide.astype(target.dtype)


def _keep_53_bits(integers: Array) -> Array:
    """Fold the bits that float64 would drop into one sticky bit, so that they still break ties."""
    if integers.itemsize < 8:
        return integers
    low = integers & 0x7FF
    sticky = (integers - low) | np.where(low != 0, 0x800, 0).astype(integers.dtype)
    return np.where(np.abs(integers.astype(np.float64)) >= 2.0**53, sticky, integers)


def settle_nans(values: Array) -> Array:
    """Give every NaN the one pattern that sums and products return."""
    found = Format.of(values.dtype)
    if not found.is_float or (values.size == 1 and not math.isnan(values.item())):
        return values
    with np.errstate(invalid="ignore"):
        missing = np.isnan(values)
    return np.where(missing, found.nan, values) if missing.any() else values


def round_fraction(value: Fraction, target: Format) -> Any:
    """The scalar of a float format that is nearest to an exact rational number."""
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    if size < Fraction(2) ** exponent:
        exponent -= 1
    spacing = Fraction(2) ** (max(exponent, target.min_exponent) - target.precision + 1)
    rounded = round(size / spacing) * spacing
    nearest = float(rounded) if rounded <= target.largest else target.overflow
    return settle_nans(convert(np.array(-nearest if value < 0 else nearest), target))[()]
