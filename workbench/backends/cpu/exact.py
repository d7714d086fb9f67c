"""The exact sum on any layout."""

import functools
import threading
from collections.abc import Callable

import numba
import numpy as np

from workbench.backends.cpu.exact_kernel import LIMBS, sum_rows
from workbench.backends.cpu.layout import UNPLANNED, Block, Rows, direct_block_size
from workbench.backends.cpu.threads import run_all, thread_count
from workbench.backends.cpu.vectors import Arithmetic, any_array, readable_format
from workbench.numerics.exact import ExactTotal
from workbench.numerics.formats import FLOAT32, FLOAT64, Array, Format
from workbench.numerics.jit import specialise
from workbench.numerics.rounding import Grid, convert, settle_nans

_NO_STATES = np.empty((0, LIMBS + 1), np.int64)
_NO_RESULTS = np.empty(0)


@functools.cache
def _kernel(source: Format) -> Callable[..., None]:
    how = Arithmetic("sum", source.name, "float64")
    others = map(numba.typeof, (Grid.of(FLOAT64), _NO_RESULTS, _NO_STATES))
    return specialise(sum_rows, how, any_array(2, source.size), *others)


class _Summation:
    """The blocks of one array, and the two ways to sum them."""

    def __init__(self, x: Array, axes: tuple[int, ...] | None, workers: int | None) -> None:
        self.source = readable_format(Format.of(x.dtype), FLOAT64)
        # The order is free, so take the elements as they lie in memory.
        backwards = [
            axis for axis in (range(x.ndim) if axes is None else axes) if x.strides[axis] < 0
        ]
        x = np.flip(x, tuple(backwards)) if backwards else x
        axes = tuple(sorted(range(x.ndim) if axes is None else axes, key=lambda a: -x.strides[a]))
        self.rows = rows = Rows((x,), axes)
        self.threads = thread_count(workers, x.size)
        self.is_direct = x.dtype == self.source.dtype and rows.rows_are_contiguous
        size = direct_block_size(x.size, self.threads)
        self.blocks = rows.blocks(size) if self.is_direct else rows.copied_blocks()

    def _run(self, block: Block, target: Format, out: Array, states: Array) -> None:
        [x] = self.rows.in_place(block) if self.is_direct else self.rows.copy(block, self.source)
        _kernel(self.source)(None, x, Grid.of(target), out, states)

    def states(self) -> Array:
        """For each output, its limbs and then what was seen."""
        merged = np.zeros((self.rows.count, LIMBS + 1), np.int64)
        merging = threading.Lock()

        def add(block: Block) -> None:
            part = np.zeros_like(merged[block.outputs])
            self._run(block, FLOAT64, _NO_RESULTS, part)
            with merging:
                merged[block.outputs, :LIMBS] += part[:, :LIMBS]
                merged[block.outputs, LIMBS] |= part[:, LIMBS]

        run_all(add, self.blocks, self.threads)
        return merged

    def rounded(self, target: Format) -> Array:
        if self.blocks[-1].part:
            return round_states(self.states(), target, self.source)
        out = np.empty(self.rows.count)

        def add_and_round(block: Block) -> None:
            self._run(block, target, out[block.outputs], _NO_STATES)

        run_all(add_and_round, self.blocks, self.threads)
        return settle_nans(convert(out, target))


def round_states(states: Array, target: Format, source: Format = FLOAT32) -> Array:
    """Round each row of limbs. The kernel for any `source` will do, so name one in use."""
    out = np.empty(len(states))
    _kernel(source)(None, np.empty((len(out), 0), source.dtype), Grid.of(target), out, states)
    return settle_nans(convert(out, target))


def exact_states(rows: Array) -> Array:
    """For each row, its limbs and then what was seen. It takes one thread."""
    return _Summation(rows, (1,), 1).states()


def exact_total(x: Array, workers: int | None) -> ExactTotal:
    if not x.size:
        return ExactTotal()
    *limbs, seen = _Summation(x, None, workers).states()[0].tolist()
    return ExactTotal(sum(limb << (32 * place) for place, limb in enumerate(limbs)), seen)


def exact_sum(x: Array, axes: tuple[int, ...] | None, target: Format, workers: int | None) -> Array:
    """The true sums of an array that is not empty, each rounded once to the target format."""
    source = readable_format(Format.of(x.dtype), FLOAT64)
    is_flat = axes is None and x.flags.c_contiguous and x.dtype == source.dtype
    if is_flat and x.size <= UNPLANNED and thread_count(workers, x.size) == 1:
        out = np.empty(1)
        _kernel(source)(None, x.reshape(1, -1), Grid.of(target), out, _NO_STATES)
        total = out.item()
        return np.array(total if total == total else target.nan, target.dtype)
    summation = _Summation(x, axes, workers)
    return summation.rounded(target).reshape(summation.rows.result_shape)
