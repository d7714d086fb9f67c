"""Reductions whose bits depend on the values alone: the canonical order, and the exact sum."""

import os
import threading
from typing import Any, Final, Self

import numpy as np

from workbench.arrays.adapter import Array, Data, as_array
from workbench.backends.choice import choose
from workbench.backends.cpu.exact import exact_total
from workbench.backends.protocol import Axes, Axis, Backend, axes_of, check_factors, kept_shape
from workbench.determinism import run_twice_if_asked
from workbench.numerics.bits import short_decimal
from workbench.numerics.exact import ExactTotal
from workbench.numerics.formats import (
    FLOAT64,
    Format,
    FormatLike,
    float_format,
    result_format,
    settle_nans,
)
from workbench.numerics.jit import ieee_mode
from workbench.numerics.operations import Op, finish, of_nothing, working_formats

# One for all, so that an ExactSum can still be copied and pickled. It is held for one addition.
_MERGING: Final = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_MERGING.acquire, after_in_parent=_MERGING.release, after_in_child=_MERGING.release
    )


def _of_nothing(op: Op, x: Data, axes: Axes, target: Format) -> Array:
    return np.full(kept_shape(x, axes), of_nothing(op, target))


def _reduce(chosen: Backend, op: Op, arrays: list[Data], axis: Axis, accumulator: Format) -> Array:
    axes = axes_of(arrays[0], axis)
    if not arrays[0].size:
        return _of_nothing(op, arrays[0], axes, accumulator)
    return chosen.reduce(op, arrays, axes, accumulator)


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

    Parameters
    ----------
    x : array_like
        A NumPy, torch, JAX, CuPy or pandas value of any layout, or a list.
    op : Op or str
        "sum", "product", "min", "max", "and", "or" or "xor".
    axis : int or tuple of int, optional
        The axes to reduce. By default it is all of them.
    dtype : dtype or str, optional
        The result's format. By default it is that of the input.
    accumulate : dtype or str, optional
        The format to work in. By default it is the wider of the input's and the result's, and for
        floats at least float32.
    backend : {"auto", "cpu", "emulator", "cuda"}
        All give the same bits. "auto" computes where the data lives.
    workers : int, optional
        How many threads. By default a large array gets every core.

    Returns
    -------
    scalar or ndarray
        NumPy's, whatever kind `x` was.

    Examples
    --------
    >>> import workbench as wb
    >>> x = wb.data.gradient_like(6000).reshape(2, 3000)
    >>> print(wb.reduce(x), wb.reduce(x.copy(order="F")))
    0.7660111 0.7660111
    >>> wb.reduce([[1, 5], [4, 2]], "max", axis=0)
    array([4, 5])
    """
    op, (chosen, [values]) = Op(op), choose(backend, [x], workers)
    accumulator, result = working_formats(op, values.dtype, dtype, accumulate)
    return finish(op, _reduce(chosen, op, [values], axis, accumulator), result)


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
    """The canonical sum of `x * y`. Each product is rounded to the accumulator, never fused.

    Parameters
    ----------
    x, y : array_like
        Of one shape and one format.
    axis : int or tuple of int, optional
        The axes to reduce. By default it is all of them.
    dtype : dtype or str, optional
        The result's format. By default it is that of the input.
    accumulate : dtype or str, optional
        The format to work in. By default it is the wider of the input's and the result's, and for
        floats at least float32.
    backend : {"auto", "cpu", "emulator", "cuda"}
        All give the same bits. "auto" computes where the data lives.
    workers : int, optional
        How many threads. By default a large array gets every core.

    Returns
    -------
    scalar or ndarray

    Examples
    --------
    >>> import workbench as wb
    >>> wb.dot([1.0, 2.0, 3.0], [4.0, 5.0, 6.0])
    np.float64(32.0)
    """
    chosen, [left, right] = choose(backend, [x, y], workers)
    check_factors(left, right, "dot")
    accumulator, result = working_formats(Op.SUM, left.dtype, dtype, accumulate)
    return finish(Op.SUM, _reduce(chosen, Op.SUM, [left, right], axis, accumulator), result)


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
    """The square root of `dot(x, x)`, taken in the accumulator's format. It never rescales.

    Parameters
    ----------
    x : array_like
        A NumPy, torch, JAX, CuPy or pandas value of any layout, or a list.
    axis : int or tuple of int, optional
        The axes to reduce. By default it is all of them.
    dtype : dtype or str, optional
        The result's format. By default it is that of the input.
    accumulate : dtype or str, optional
        The format to work in. By default it is the wider of the input's and the result's, and for
        floats at least float32.
    backend : {"auto", "cpu", "emulator", "cuda"}
        All give the same bits. "auto" computes where the data lives.
    workers : int, optional
        How many threads. By default a large array gets every core.

    Returns
    -------
    scalar or ndarray

    Examples
    --------
    >>> import workbench as wb
    >>> wb.norm([[3.0, 4.0], [5.0, 12.0]], axis=1)
    array([ 5., 13.])
    """
    chosen, [values] = choose(backend, [x], workers)
    accumulator, result = working_formats(Op.SUM, values.dtype, dtype, accumulate)
    float_format(accumulator, "norm")
    squares = _reduce(chosen, Op.SUM, [values, values], axis, accumulator)
    with np.errstate(invalid="ignore"):
        return finish(Op.SUM, settle_nans(np.asarray(np.sqrt(squares))), result)


@run_twice_if_asked
@ieee_mode
def exact_sum(
    x: Any,
    *,
    axis: Axis = None,
    dtype: FormatLike | None = None,
    skipna: bool = False,
    backend: str = "auto",
    workers: int | None = None,
) -> Any:
    """The true sum of `x`, rounded once, so that no order and no split can show.

    Parameters
    ----------
    x : array_like
        Floats. A Dask array, bare or in xarray, is summed chunk by chunk on Dask's scheduler.
    axis : int or tuple of int, optional
        The axes to reduce. By default it is all of them.
    dtype : dtype or str, optional
        The result's format. By default it is that of the input.
    skipna : bool
        Whether to leave NaN out. If nothing is left, the sum is +0.
    backend : {"auto", "cpu", "emulator", "cuda"}
        All give the same bits. "auto" computes where the data lives.
    workers : int, optional
        How many threads, or workers of Dask's local scheduler. By default a large array gets
        every core.

    Returns
    -------
    scalar or ndarray

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> x = np.float32([2**24, 1, 1, -(2**24)])
    >>> x.sum(), wb.exact_sum(x)
    (np.float32(0.0), np.float32(2.0))
    """
    chosen, [values] = choose(backend, [x], workers, in_chunks=True)
    result, axes = result_format(values.dtype, dtype, "an exact sum"), axes_of(values, axis)
    if not values.size:
        return _of_nothing(Op.SUM, values, axes, result)[()]
    return chosen.exact_sum(values, axes, result, bool(skipna))[()]


class ExactSum:
    """A running sum that never rounds, so any split of the data gives the same result.

    `add` and `merge` change it in place and return it. Threads may share one.

    Examples
    --------
    >>> import workbench as wb
    >>> stored = wb.ExactSum().add([1e100, 1.0]).to_bytes()
    >>> wb.ExactSum.from_bytes(stored).merge(wb.ExactSum().add(-1e100)).result()
    np.float64(1.0)
    """

    def __init__(self) -> None:
        self._total = ExactTotal()

    @ieee_mode
    def add(self, x: Any) -> Self:
        """Add a float, or all the floats of an array."""
        values = as_array(x)
        float_format(values.dtype, "an exact sum")
        return self._take(exact_total(values, None))

    def merge(self, other: "ExactSum") -> Self:
        """Add all that another holds, which is left as it is."""
        if not isinstance(other, ExactSum):
            raise TypeError(f"merge takes an ExactSum, not a {type(other).__name__}; use add")
        return self._take(other._total)

    def _take(self, total: ExactTotal) -> Self:
        with _MERGING:
            self._total += total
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
        """The sum that `to_bytes` stored, in this release or an earlier one."""
        restored = cls()
        restored._total = ExactTotal.from_bytes(memoryview(data).tobytes())
        return restored

    def __repr__(self) -> str:
        return f"<ExactSum near {short_decimal(self.result(FLOAT64))}>"
