"""The exact sum of any array: its rows, cut into blocks, added in slices and rounded once."""

import functools
import threading
from collections.abc import Callable, Sequence

import numba
import numpy as np

from workbench.arrays.adapter import Array
from workbench.backends.cpu.layout import Block, Rows, direct_block_size, plain_rows
from workbench.backends.cpu.limbs import ANY_VALUE, LIMBS, carry_limbs, round_within
from workbench.backends.cpu.slices import FIRST_QUANTUM, add_row, round_short_row
from workbench.backends.cpu.threads import run_all, thread_count
from workbench.backends.cpu.vectors import Arithmetic, address_of, any_array, readable_format
from workbench.backends.protocol import Axes
from workbench.numerics.exact import ExactTotal
from workbench.numerics.formats import FLOAT32, FLOAT64, Format, Grid, convert, settle_nans
from workbench.numerics.jit import specialise

_SIFTED_FROM = 1 << 12  # For fewer elements, a sieve is not worth its compiling.
_SHORT_ROW = 16

Summer = Callable[[Array, Axes, Format, int | None], Array]


def sum_rows(
    how: Arithmetic, x: Array, grid: Grid, out: Array, states: Array, doubts: Array
) -> bool:
    """Add each contiguous row of `x` to its row of `states`, and round the total into `out`.

    Either may be empty: sums then start from zero, or are not rounded. If there are `doubts`, a
    state may be off by its doubt. Returns whether those left the rounding of every total sure.
    """
    limbs, count = np.empty(LIMBS + 1, np.int64), x.shape[1]
    quantum, are_sure = FIRST_QUANTUM, True
    has_spare_digits = how.source_size == 8 or grid.precision < 53
    for row in range(x.shape[0]):
        address = address_of(x) + row * x.strides[0]
        if not len(states):
            quantum, out[row] = round_short_row(how, address, count, quantum, grid)
            if out[row] == out[row]:
                continue
        for may_doubt in (has_spare_digits and (len(doubts) > 0 or not len(states)), False):
            for limb in range(LIMBS + 1):
                limbs[limb] = states[row, limb] if len(states) else 0
            limbs[LIMBS] |= ANY_VALUE
            quantum, doubt = add_row(how, address, count, quantum, may_doubt, limbs)
            carry_limbs(limbs, 1)
            for limb in range(LIMBS + 1 if len(states) else 0):
                states[row, limb] = limbs[limb]
            if len(doubts):
                doubts[row] = doubt = doubt + doubts[row]
            is_sure = True
            if len(out):
                out[row], is_sure = round_within(limbs, doubt, grid)
            if is_sure or len(states):
                are_sure &= is_sure
                break
    return are_sure


_NO_STATES = np.empty((0, LIMBS + 1), np.int64)
_NONE = np.empty(0)


@functools.cache
def _kernel(source: Format) -> Callable[..., bool]:
    how = Arithmetic("sum", source.name, "float64")
    others = map(numba.typeof, (Grid.of(FLOAT64), _NONE, _NO_STATES, _NONE))
    return specialise(sum_rows, how, any_array(2, source.size), *others)


def in_memory_order(arrays: Sequence[Array], axes: Axes) -> Rows:
    """The order of an exact sum is free, so take the elements as they lie in the first array."""
    x = arrays[0]
    reduced = range(x.ndim) if axes is None else axes
    if backwards := tuple(axis for axis in reduced if x.strides[axis] < 0):
        arrays = [np.flip(each, backwards) for each in arrays]
    return Rows(arrays, tuple(sorted(reduced, key=lambda axis: -abs(x.strides[axis]))))


def _are_better_sifted(rows: Rows) -> bool:
    """Whether there are many sums, and they are short or lie side by side, as columns do.

    A sieve gives each a lane, where this module would copy them into rows and round one at a time.
    """
    # A sieve would copy an array of more axes whole.
    if rows.count < 4 or len(rows.kept) > 2 or len(rows.reduced) > 2:
        return False
    strides = [abs(each) for each in rows.views[0].strides]
    # Broadcast rows, with a stride of 0, are read in place.
    are_side_by_side = any(0 < each < strides[-1] for each in strides[: len(rows.kept)])
    return rows.length < _SHORT_ROW or are_side_by_side


class _ExactBlocks:
    """The blocks of one array, and the two ways to sum them."""

    def __init__(self, rows: Rows, workers: int | None) -> None:
        self.rows, [x] = rows, rows.views
        self.source = readable_format(Format.of(x.dtype), FLOAT64)
        self.threads = thread_count(workers, x.size)
        self.is_direct = x.dtype == self.source.dtype and rows.rows_are_contiguous
        size = direct_block_size(x.size, self.threads)
        self.blocks = rows.blocks(size) if self.is_direct else rows.copied_blocks()

    def _run(self, block: Block, target: Format, *results: Array) -> None:
        [x] = self.rows.in_place(block) if self.is_direct else self.rows.copy(block, self.source)
        _kernel(self.source)(None, x, Grid.of(target), *results)

    def states(self, target: Format = FLOAT64, doubts: Array = _NONE) -> Array:
        """For each output, its limbs and then what was seen. See `sum_rows` for the `doubts`."""
        merged = np.zeros((self.rows.count, LIMBS + 1), np.int64)
        merging = threading.Lock()

        def add(block: Block) -> None:
            part, own = np.zeros_like(merged[block.outputs]), np.zeros_like(doubts[block.outputs])
            self._run(block, target, _NONE, part, own)
            with merging, np.errstate(over="ignore"):
                merged[block.outputs, :LIMBS] += part[:, :LIMBS]
                merged[block.outputs, LIMBS] |= part[:, LIMBS]
                doubts[block.outputs] += own

        run_all(add, self.blocks, self.threads)
        return merged

    def rounded(self, target: Format) -> Array:
        out = np.empty(self.rows.count)

        def add_and_round(block: Block) -> None:
            self._run(block, target, out[block.outputs], _NO_STATES, _NONE)

        if self.blocks[-1].part:
            doubts = np.zeros(len(out))
            if not _round_into(out, self.states(target, doubts), doubts, target, self.source):
                _round_into(out, self.states(), _NONE, target, self.source)
        else:
            run_all(add_and_round, self.blocks, self.threads)
        return settle_nans(convert(out, target))


def _round_into(out: Array, states: Array, doubts: Array, target: Format, source: Format) -> bool:
    """The kernel for any `source` will do, so name one in use."""
    no_values = np.empty((len(out), 0), source.dtype)
    return _kernel(source)(None, no_values, Grid.of(target), out, states, doubts)


def round_states(states: Array, target: Format) -> Array:
    """Round each row of limbs."""
    out = np.empty(len(states))
    _round_into(out, states, _NONE, target, FLOAT32)
    return settle_nans(convert(out, target))


def exact_states(rows: Array) -> Array:
    """For each row, its limbs and then what was seen. It takes one thread."""
    return _ExactBlocks(in_memory_order((rows,), (1,)), 1).states()


def exact_total(x: Array, workers: int | None) -> ExactTotal:
    if not x.size:
        return ExactTotal()
    *limbs, seen = _ExactBlocks(in_memory_order((x,), None), workers).states()[0].tolist()
    return ExactTotal(sum(limb << (32 * place) for place, limb in enumerate(limbs)), seen)


def exact_sum(
    x: Array, axes: Axes, target: Format, workers: int | None, sift: Summer | None = None
) -> Array:
    """The true sums of an array that is not empty, each rounded once to the target format.

    If a sieve would be quicker, the call is passed on to `sift`.
    """
    if axes is None or x.size < _SIFTED_FROM or x.itemsize < 2 or not x.dtype.isnative:
        sift = None
    if (plain := plain_rows(x, axes)) is not None:
        if sift and plain.shape[1] < _SHORT_ROW:
            return sift(x, axes, target, workers)
        source = readable_format(Format.of(x.dtype), FLOAT64)
        if x.dtype == source.dtype and thread_count(workers, x.size) == 1:
            out = np.empty(len(plain))
            _kernel(source)(None, plain, Grid.of(target), out, _NO_STATES, _NONE)
            if axes is not None:
                return settle_nans(convert(out, target)).reshape(x.shape[:-1])
            total = out.item()
            return np.array(total if total == total else target.nan, target.dtype)
    rows = in_memory_order((x,), axes)
    if sift and _are_better_sifted(rows):
        return sift(x, axes, target, workers)
    return _ExactBlocks(rows, workers).rounded(target).reshape(rows.result_shape)
