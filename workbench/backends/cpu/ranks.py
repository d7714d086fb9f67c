"""The rank fold on any layout."""

import functools
from collections.abc import Callable

import numba
import numpy as np

from workbench.backends.cpu import kernels
from workbench.backends.cpu.layout import COPIED_BLOCK, UNPLANNED, direct_block_size, flat_piece
from workbench.backends.cpu.threads import run_all, thread_count
from workbench.backends.cpu.vectors import Arithmetic, any_array, readable_format
from workbench.numerics.formats import Array, Format
from workbench.numerics.jit import specialise
from workbench.numerics.operations import Op
from workbench.numerics.rounding import convert, settle_nans


@functools.cache
def _kernel(source: Format, accumulator: Format) -> Callable[..., None]:
    how = Arithmetic("sum", source.name, accumulator.name)
    addresses, scale = (
        numba.typeof(np.empty(1, np.intp)),
        numba.typeof(np.ones(1, accumulator.dtype)),
    )
    return specialise(kernels.fold_ranks, how, addresses, scale, any_array(1, accumulator.size))


def fold_ranks(ranks: list[Array], scale: Array, out: Array, workers: int | None) -> None:
    """Add the ranks in the format of `scale`, and multiply by it, into the contiguous `out`."""
    accumulator, result = Format.of(scale.dtype), Format.of(out.dtype)
    source = readable_format(Format.of(ranks[0].dtype), accumulator)
    threads = thread_count(workers, out.size * len(ranks))
    has_kernel = accumulator.size >= 4  # No processor instruction rounds as the narrow formats do.
    is_readable = all(rank.flags.c_contiguous and rank.dtype == source.dtype for rank in ranks)
    is_direct = has_kernel and is_readable and result is accumulator
    direct = UNPLANNED if threads == 1 else direct_block_size(out.size * len(ranks), threads)
    size = direct if is_direct else 4 * COPIED_BLOCK
    span = max(size // len(ranks), 1 << 16 if is_direct else 1 << 12) // 64 * 64

    def fold(start: int) -> None:
        stop = min(start + span, out.size)
        pieces = [convert(flat_piece(rank, start, stop), source) for rank in ranks]
        totals = out[start:stop] if is_direct else np.empty(stop - start, accumulator.dtype)
        if has_kernel:
            addresses = np.array([piece.ctypes.data for piece in pieces], np.intp)
            _kernel(source, accumulator)(None, addresses, scale, totals)
        else:
            totals = Op.PRODUCT.combine(functools.reduce(Op.SUM.combine, pieces), scale)
        if not is_direct:
            out[start:stop] = settle_nans(convert(totals, result))

    run_all(fold, range(0, out.size, span), threads)
