"""The canonical order on any layout: pick a kernel, and feed it blocks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.backends.cpu import kernels
from workbench.backends.cpu.layout import UNPLANNED, Block, Rows, direct_block_size
from workbench.backends.cpu.threads import run_all, thread_count
from workbench.backends.cpu.vectors import Arithmetic, any_array, readable_format
from workbench.numerics.formats import FLOAT32, Array, Format
from workbench.numerics.jit import specialise
from workbench.numerics.operations import ACCUMULATING, BITWISE, Op
from workbench.numerics.rounding import convert
from workbench.orders.combiners import Values
from workbench.orders.recipes import CANONICAL


class _Reducer:
    """The kernels for one operation, from one format into another."""

    def __init__(self, op: Op, source: Format, accumulator: Format, multiplies: bool) -> None:
        self.op = op
        is_narrow = accumulator.size < 4 and op not in BITWISE
        # Narrow floats compare as they do in float32, but do not round as they do there.
        self.has_kernel = not (is_narrow and op in ACCUMULATING)
        self.accumulator = FLOAT32 if is_narrow and self.has_kernel else accumulator
        self.source = readable_format(source, self.accumulator)
        names = self.source.name, self.accumulator.name
        if op in BITWISE:
            names = source.unsigned.name, source.unsigned.name
        self._how = Arithmetic(op.value, *names, multiplies)

    @functools.cached_property
    def _rows(self) -> Callable[..., None]:
        matrix, out = any_array(2, self.source.size), any_array(1, self.accumulator.size)
        return specialise(kernels.reduce_rows, self._how, matrix, matrix, out)

    @functools.cached_property
    def _columns(self) -> Callable[..., None]:
        planes, out = any_array(3, self.source.size), any_array(1, self.accumulator.size)
        return specialise(kernels.reduce_columns, self._how, planes, out)

    def rows(self, matrices: list[Array], out: Array) -> None:
        if self.has_kernel:
            self._rows(None, matrices[0], matrices[-1], out)
        else:
            terms = functools.reduce(Op.PRODUCT.combine, matrices)
            out[:] = Values(self.op).total(CANONICAL, terms)

    def columns(self, matrices: list[Array], out: Array) -> None:
        self._columns(None, matrices[0] if matrices[0].ndim == 3 else matrices[0][None], out)


_reducer = functools.cache(_Reducer)


def reduce(
    op: Op,
    arrays: Sequence[Array],
    axes: tuple[int, ...] | None,
    accumulator: Format,
    workers: int | None,
) -> Array:
    """Reduce one array, or the products of two, which are not empty, in the canonical order."""
    x, y = arrays[0], arrays[-1]
    reducer = _reducer(op, Format.of(x.dtype), accumulator, len(arrays) == 2)
    is_readable = reducer.has_kernel and x.dtype == y.dtype == reducer.source.dtype
    is_flat = axes is None and x.flags.c_contiguous and y.flags.c_contiguous
    threads = thread_count(workers, x.size)
    if is_flat and is_readable and threads == 1 and x.size <= UNPLANNED:
        total = np.empty(1, reducer.accumulator.dtype)
        reducer.rows([x.reshape(1, -1), y.reshape(1, -1)], total)
        return convert(total.reshape(()), accumulator)

    rows = Rows(arrays, tuple(range(x.ndim)) if axes is None else axes)
    size = direct_block_size(x.size, threads)
    read: Callable[[Block], Any] = rows.in_place
    run = reducer.rows
    if is_readable and rows.rows_are_contiguous:
        blocks = rows.blocks(size)
    elif is_readable and rows.outputs_are_contiguous and len(arrays) == 1:
        strip = min(
            rows.kept[-1], kernels.STRIP_BYTES // reducer.accumulator.size // min(threads, 4)
        )
        blocks, run = rows.blocks(size, least_outputs=strip), reducer.columns
    else:
        blocks, read = rows.copied_blocks(), functools.partial(rows.copy, target=reducer.source)

    totals = np.empty((blocks[-1].part + 1, rows.count), reducer.accumulator.dtype)
    run_all(lambda block: run(read(block), totals[block.part, block.outputs]), blocks, threads)
    while len(totals) > 1:
        paired = len(totals) // 2 * 2
        level = op.combine(totals[0:paired:2], totals[1:paired:2])
        totals = np.concatenate([level, totals[paired:]])
    return convert(totals.reshape(rows.result_shape), accumulator)
