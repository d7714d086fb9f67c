"""Reductions whose bits depend on the values alone: the canonical order, and the exact sum."""

from typing import Any, Self, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from workbench.backends import chunked, cpu
from workbench.backends.choice import choose
from workbench.backends.device import reductions as kernels
from workbench.backends.device.inputs import Data, kept_shape
from workbench.backends.device.interface import Device
from workbench.determinism import run_twice_if_asked
from workbench.numerics.bits import short_decimal
from workbench.numerics.exact import ExactTotal
from workbench.numerics.float_mode import ieee_mode
from workbench.numerics.formats import FLOAT64, Array, Format, FormatLike, float_format
from workbench.numerics.inputs import as_array
from workbench.numerics.operations import Op, finish, of_nothing, working_formats
from workbench.numerics.rounding import settle_nans

Axis = int | tuple[int, ...] | None


def _axes(x: Data, axis: Axis) -> tuple[int, ...] | None:
    return None if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim, "axis")))


def _of_nothing(op: Op, x: Data, axes: tuple[int, ...] | None, target: Format) -> Array:
    return np.full(kept_shape(x, axes), of_nothing(op, target))


def _reduce(
    device: Device | None,
    op: Op,
    arrays: list[Data],
    axis: Axis,
    accumulator: Format,
    workers: int | None,
) -> Array:
    axes = _axes(arrays[0], axis)
    if not arrays[0].size:
        return _of_nothing(op, arrays[0], axes, accumulator)
    if device is not None:
        return kernels.reduce(device, op, arrays, axes, accumulator)
    return cpu.reduce(op, cast("list[Array]", arrays), axes, accumulator, workers)


@run_twice_if_asked
@ieee_mode
def reduce(
    x: Any,
    op: Op | str = "sum",
    *,
    axis: Axis = None,
    dtype: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    backend: str = "auto",
    workers: int | None = None,
) -> Any:
    """Reduce `x` in the canonical order, so that threads, layout and batch size never show.

    The result has the format `dtype`, by default that of `x`. Sums and products work in
    `accumulate`: by default the wider of those two, and at least float32 for floats.
    """
    op, (device, [values]) = Op(op), choose(backend, [x], workers)
    accumulator, result = working_formats(op, values.dtype, dtype, accumulate)
    return finish(op, _reduce(device, op, [values], axis, accumulator, workers), result)


@run_twice_if_asked
@ieee_mode
def dot(
    x: Any,
    y: Any,
    *,
    axis: Axis = None,
    dtype: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    backend: str = "auto",
    workers: int | None = None,
) -> Any:
    """The canonical sum of `x * y`. Each product is rounded to the accumulator, never fused."""
    device, [left, right] = choose(backend, [x, y], workers)
    if left.shape != right.shape:
        raise ValueError(f"dot needs equal shapes, not {left.shape} and {right.shape}")
    if Format.of(left.dtype) is not Format.of(right.dtype):
        raise TypeError(f"dot needs equal types, not {left.dtype} and {right.dtype}")
    accumulator, result = working_formats(Op.SUM, left.dtype, dtype, accumulate)
    return finish(
        Op.SUM, _reduce(device, Op.SUM, [left, right], axis, accumulator, workers), result
    )


@run_twice_if_asked
@ieee_mode
def norm(
    x: Any,
    *,
    axis: Axis = None,
    dtype: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    backend: str = "auto",
    workers: int | None = None,
) -> Any:
    """The square root of `dot(x, x)`, taken in the accumulator's format. It never rescales."""
    device, [values] = choose(backend, [x], workers)
    accumulator, result = working_formats(Op.SUM, values.dtype, dtype, accumulate)
    float_format(accumulator, "norm")
    squares = _reduce(device, Op.SUM, [values, values], axis, accumulator, workers)
    with np.errstate(invalid="ignore"):
        return finish(Op.SUM, settle_nans(np.asarray(np.sqrt(squares))), result)


@run_twice_if_asked
@ieee_mode
def exact_sum(
    x: Any,
    *,
    axis: Axis = None,
    dtype: FormatLike | None = None,
    backend: str = "auto",
    workers: int | None = None,
) -> Any:
    """The true sum of `x`, rounded once to `dtype`, by default the format of `x`.

    A Dask array, bare or inside an xarray one, is summed chunk by chunk on Dask's scheduler.
    """
    lazy = chunked.dask_array_in(x) if backend in ("auto", "cpu") else None
    device, [values] = choose(backend, [x], workers) if lazy is None else (None, [lazy])
    source = float_format(values.dtype, "an exact sum")
    result = source if dtype is None else float_format(dtype, "an exact sum")
    axes = _axes(values, axis)
    if lazy is not None:
        return chunked.exact_sum(lazy, axes, result)[()]
    if not values.size:
        return _of_nothing(Op.SUM, values, axes, result)[()]
    if device is not None:
        return kernels.exact_sum(device, values, axes, result)[()]
    return cpu.exact_sum(cast("Array", values), axes, result, workers)[()]


class ExactSum:
    """A running sum that never rounds, so any split of the data gives the same result.

    `add` and `merge` change it in place and return it. Give each thread its own, and merge them.
    """

    def __init__(self) -> None:
        self._total = ExactTotal()

    @ieee_mode
    def add(self, x: Any) -> Self:
        """Add a float, or all the floats of an array."""
        values = as_array(x)
        float_format(values.dtype, "an exact sum")
        self._total += cpu.exact_total(values, None)
        return self

    def merge(self, other: "ExactSum") -> Self:
        if not isinstance(other, ExactSum):
            raise TypeError(f"merge takes an ExactSum, not a {type(other).__name__}; use add")
        self._total += other._total
        return self

    @ieee_mode
    def result(self, dtype: FormatLike = "float64") -> Any:
        """The sum so far, rounded once."""
        return self._total.rounded(float_format(dtype, "an exact sum"))

    def to_bytes(self) -> bytes:
        """The whole state. Equal sums give equal bytes, which every later release reads."""
        return self._total.to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        restored = cls()
        restored._total = ExactTotal.from_bytes(memoryview(data).tobytes())
        return restored

    def __repr__(self) -> str:
        return f"<ExactSum near {short_decimal(self.result(FLOAT64))}>"
