"""The exact sum, in explicit vectors.

Adding 1.5 * 2**(q + 52) to a small enough value rounds it to a multiple of 2**q, and leaves that
multiple in the low bits of the sum. So adding up the sums' *bit patterns*, as integers, totals one
slice of 51 binary digits without error. What the rounding left over goes to the next slice down.
The slices' totals are kept in a long fixed-point integer, 32 bits to a limb.
"""

import math
from typing import Any

import numpy as np

from workbench.backends.cpu.vectors import (
    Arithmetic,
    Vector,
    address_of,
    decrement,
    halve,
    load,
    load_magnitudes,
    load_partial,
    rough_extreme,
    scalar,
    scratch,
    splat,
    store,
    view,
)
from workbench.numerics.exact import UNIT_EXPONENT, Seen
from workbench.numerics.formats import Array
from workbench.numerics.jit import helper
from workbench.numerics.rounding import Grid

LIMBS = 70  # 2098 bits of float64 range, and room for carries. What was `Seen` follows them.

_SLICE = 51
_LANES = 8
_BLOCK = 2048  # Times 2**51 still fits an int64.
_BLOCK_BYTES = 8 * _BLOCK
_MAX_SLICES = 12  # Past this, one value at a time is quicker.
_HIGHEST = 1020  # Above 2 to this power, the constant that is added could overflow.
_NAN, _PLUS_INFINITY, _MINUS_INFINITY, _ANY_VALUE, _NOT_MINUS_ZERO = (int(flag) for flag in Seen)


@helper
def _deposit(limbs: Array, multiple: int, exponent: int) -> None:
    """Add multiple * 2**exponent. Carries wait: a limb has room for 2**31 deposits."""
    limb, shift = (exponent - UNIT_EXPONENT) >> 5, (exponent - UNIT_EXPONENT) & 31
    above = multiple >> (32 - shift)
    limbs[limb] += (multiple & (0xFFFFFFFF >> shift)) << shift
    limbs[limb + 1] += above & 0xFFFFFFFF
    limbs[limb + 2] += above >> 32


@helper
def _add_one_by_one(how: Arithmetic, address: int, count: int, limbs: Array) -> None:
    seen = 0
    for index in range(count):
        bits = scalar(view(load(how, address + index * how.source_size, 1), "int64"))
        field, fraction = (bits >> 52) & 0x7FF, bits & ((1 << 52) - 1)
        if field == 0x7FF:
            seen |= _NAN if fraction else _MINUS_INFINITY if bits < 0 else _PLUS_INFINITY
        else:
            significand = fraction | (1 << 52) if field else fraction
            sign = bits >> 63
            _deposit(limbs, (significand ^ sign) - sign, max(field, 1) - 1 + UNIT_EXPONENT)
        if bits >= 0 or field or fraction:
            seen |= _NOT_MINUS_ZERO
    limbs[LIMBS] |= seen


@helper
def _rounder(quantum: int) -> Vector:
    """The constant that rounds what is added to it to a multiple of 2**quantum."""
    rounder: Vector = view(splat(((quantum + 1075) << 52) | (1 << 51), _LANES), "float64")
    return rounder


@helper
def _multiples(patterns: Vector, rounder: Vector, count: int) -> int:
    """What `count` summed bit patterns hold, once the constant's own are taken out again."""
    own = splat(count, 1) * splat(scalar(view(rounder, "int64")), 1)
    total: int = scalar(halve("sum", patterns) - own)
    return total


@helper
def _scan(how: Arithmetic, address: int, count: int, quantum: int) -> tuple[int, int, Any, Any]:
    """Total the slice at `quantum`, and for float64 the one below, in the hope that they suffice.

    Also returns the exponent fields of the largest and the smallest value but zero, which tell.
    """
    upper_rounder, lower_rounder = _rounder(quantum), _rounder(quantum - _SLICE)
    upper = lower = splat(0, _LANES)
    largest = load_magnitudes(how, address, _LANES)
    smallest = decrement(largest)  # Zero wraps round to the top, and so out of the way.
    for at in range(address, address + count * how.source_size, _LANES * how.source_size):
        magnitudes = load_magnitudes(how, at, _LANES)
        largest = rough_extreme("max", largest, magnitudes)
        smallest = rough_extreme("min", smallest, decrement(magnitudes))
        values = load(how, at, _LANES)
        rounded = values + upper_rounder
        upper = upper + view(rounded, "int64")
        if how.source_size == 8:
            lower = lower + view(values - (rounded - upper_rounder) + lower_rounder, "int64")
    return (
        _multiples(upper, upper_rounder, count),
        _multiples(lower, lower_rounder, count),
        np.int64(scalar(halve("max", largest)) >> how.fraction_bits),
        np.int64(scalar(halve("min", smallest)) >> how.fraction_bits),
    )


@helper
def _add_slices(
    how: Arithmetic, address: int, count: int, lowest: int, slices: int, limbs: Array
) -> None:
    """Peel off one slice after another, from the top down, while the block is in the cache."""
    residues = scratch(_BLOCK_BYTES)
    for index in range(0, count, _LANES):
        store(residues + 8 * index, load(how, address + index * how.source_size, _LANES))
    for quantum in range(lowest + (slices - 1) * _SLICE, lowest - 1, -_SLICE):
        rounder, patterns = _rounder(quantum), splat(0, _LANES)
        for at in range(residues, residues + 8 * count, 8 * _LANES):
            values = load_partial(how, at, _LANES)
            rounded = values + rounder
            patterns = patterns + view(rounded, "int64")
            store(at, values - (rounded - rounder))
        _deposit(limbs, _multiples(patterns, rounder, count), quantum)


@helper
def _add_row(how: Arithmetic, address: int, count: int, quantum: int, limbs: Array) -> int:
    """Add a contiguous row. A wrong guess of `quantum` only costs time. Returns the next guess."""
    special = (1 << (8 * how.source_size - 1 - how.fraction_bits)) - 1
    bias = special >> 1
    below = _SLICE if how.source_size == 8 else 0
    whole = count - count % _LANES
    for first in range(0, whole, _BLOCK):
        at, length = address + first * how.source_size, min(_BLOCK, whole - first)
        upper, lower, largest, smallest = _scan(how, at, length, quantum)
        # Every value is below 2**top, and a multiple of 2**lowest.
        top, lowest = largest + 1 - bias, max(smallest, 1) - bias - how.fraction_bits
        slices = (top - lowest + _SLICE - 1) // _SLICE
        all_zero = smallest > special
        if all_zero and limbs[LIMBS] & _NOT_MINUS_ZERO:
            continue
        too_high = largest == special or lowest + slices * _SLICE > _HIGHEST
        if all_zero or too_high or slices > _MAX_SLICES:
            _add_one_by_one(how, at, length, limbs)
            continue
        limbs[LIMBS] |= _NOT_MINUS_ZERO
        if top <= quantum + _SLICE and quantum - below <= lowest:
            _deposit(limbs, upper, quantum)
            _deposit(limbs, lower if below else 0, quantum - below)
        else:
            _add_slices(how, at, length, lowest, slices, limbs)
            quantum = max(top + 1 - _SLICE, UNIT_EXPONENT + _SLICE)
    _add_one_by_one(how, address + whole * how.source_size, count - whole, limbs)
    return quantum


@helper
def _carry(limbs: Array, sign: int) -> None:
    """Multiply by `sign`, and leave 32 bits in each limb but the last, which holds the sign."""
    carry = 0
    for limb in range(LIMBS - 1):
        carry += sign * limbs[limb]
        limbs[limb], carry = carry & 0xFFFFFFFF, carry >> 32
    limbs[LIMBS - 1] = sign * limbs[LIMBS - 1] + carry


@helper
def _round_magnitude(limbs: Array, grid: Grid) -> float:
    top = LIMBS - 1
    while top > 0 and limbs[top] == 0:
        top -= 1
    length = 32 * top + math.frexp(float(limbs[top]))[1]
    dropped = max(length, grid.min_exponent + 1 - UNIT_EXPONENT) - grid.precision
    if dropped == 0:
        return math.ldexp(float(limbs[0] | (limbs[1] << 32)), UNIT_EXPONENT)
    limb, shift = (dropped - 1) >> 5, (dropped - 1) & 31
    window = (limbs[limb] >> shift) | ((limbs[limb + 1] | (limbs[limb + 2] << 32)) << (32 - shift))
    sticky = limbs[limb] & ((1 << shift) - 1)
    for lower in range(limb):
        sticky |= limbs[lower]
    kept = window >> 1
    if window & 1 and (sticky or kept & 1):
        kept += 1
    value = math.ldexp(float(kept), dropped + UNIT_EXPONENT)
    return grid.overflow if value > grid.largest else value


@helper
def _round(limbs: Array, grid: Grid) -> float:
    """The total, rounded once to the grid. This uses up the limbs."""
    seen, infinities = limbs[LIMBS], _PLUS_INFINITY | _MINUS_INFINITY
    if seen & _NAN or seen & infinities == infinities:
        return math.nan
    if seen & infinities:
        return grid.overflow if seen & _PLUS_INFINITY else -grid.overflow
    if seen == _ANY_VALUE:
        return -0.0
    is_negative = limbs[LIMBS - 1] < 0
    if is_negative:
        _carry(limbs, -1)
    magnitude = _round_magnitude(limbs, grid)
    return -magnitude if is_negative else magnitude


def sum_rows(how: Arithmetic, x: Array, grid: Grid, out: Array, states: Array) -> None:
    """Add each contiguous row of `x` to its row of `states`, and round the total into `out`.

    Either may be empty: sums then start from zero, or are not rounded.
    """
    limbs = np.empty(LIMBS + 1, np.int64)
    quantum = 4 - _SLICE
    for row in range(x.shape[0]):
        for limb in range(LIMBS + 1):
            limbs[limb] = states[row, limb] if len(states) else 0
        limbs[LIMBS] |= _ANY_VALUE
        quantum = _add_row(how, address_of(x) + row * x.strides[0], x.shape[1], quantum, limbs)
        _carry(limbs, 1)
        for limb in range(LIMBS + 1 if len(states) else 0):
            states[row, limb] = limbs[limb]
        if len(out):
            out[row] = _round(limbs, grid)
