"""Launch the kernels whose bits are the same everywhere: canonical, exact and the rank fold."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from workbench.backends import cpu
from workbench.backends.cpu.exact_kernel import LIMBS
from workbench.backends.device.arrays import DeviceArray
from workbench.backends.device.inputs import (
    THREADS,
    WIDENINGS,
    Carrier,
    Data,
    as_rows,
    check_conversion,
    contiguous,
    filling,
    kept_shape,
)
from workbench.backends.device.interface import Call, Device
from workbench.numerics.exact import Seen
from workbench.numerics.formats import FLOAT32, Array, Format
from workbench.numerics.operations import Op
from workbench.numerics.rounding import convert, settle_nans
from workbench.orders.recipes import TILE, WARP

_RUN: Final = 8 * WARP  # The totals that a warp takes in `pair_up`.
_MOST_ROWS: Final = 65535  # The height of a grid.
_FOR_A_THREAD: Final = 32  # With fewer elements, merging the threads would take most of the time.
_MOST_FOR_A_BLOCK: Final = 1 << 30  # Its limbs have room for 2**31 deposits.


def pair_up(device: Device, op: Op, totals: DeviceArray) -> DeviceArray:
    """Combine each row pairwise, in as many launches as it takes."""
    while totals.shape[1] > 1:
        fewer = device.empty((totals.shape[0], -(-totals.shape[1] // _RUN)), totals.dtype)
        call = Call("canonical.pair_up", min(THREADS, WARP * fewer.size), (op, totals, fewer))
        device.launch(call, filling(device, call, WARP * fewer.size))
        totals = fewer
    return totals


def canonical_totals(
    device: Device, carrier: Carrier, rows: Sequence[DeviceArray], blocks: int | None, threads: int
) -> DeviceArray:
    """A column with the total of each row of one matrix, or of the product of two."""
    count, length = rows[0].shape
    totals = device.empty((count, -(-length // TILE)), carrier.format.dtype)
    if len(rows) == 1:
        call = Call("canonical.reduce_tiles", threads, (carrier.op, *rows, totals))
    else:
        call = Call("canonical.dot_tiles", threads, (*rows, totals))
    device.launch(call, blocks or filling(device, call, WARP * totals.size))
    return pair_up(device, carrier.op, totals)


def reduce(
    device: Device,
    op: Op,
    arrays: Sequence[Data],
    axes: tuple[int, ...] | None,
    accumulator: Format,
) -> Array:
    carrier = Carrier(op, accumulator)
    keeps_source = op is Op.SUM and (Format.of(arrays[0].dtype), accumulator) in WIDENINGS
    rows: list[DeviceArray] = []
    for x in arrays:
        is_repeat = bool(rows) and x is arrays[0]  # As for a norm, which needs only one upload.
        rows.append(rows[0] if is_repeat else as_rows(device, carrier.carry(x, keeps_source), axes))
    totals = canonical_totals(device, carrier, rows, None, THREADS)
    return carrier.restore(device.download(totals)).reshape(kept_shape(arrays[0], axes))


def _exact_states(
    device: Device, rows: DeviceArray, blocks: int | None, threads: int | None
) -> Array:
    count, length = rows.shape
    states = np.zeros((count, LIMBS + 1), np.int64)
    states[:, LIMBS] = Seen.ANY_VALUE
    threads = threads or (THREADS if length > _FOR_A_THREAD * WARP else WARP)
    call = Call("exact.exact_rows", threads, (rows, totals := device.upload(states)))
    blocks = blocks or filling(device, call, -(-length // _FOR_A_THREAD) * count) // count
    device.launch(call, (max(blocks, -(-length // _MOST_FOR_A_BLOCK)), count))
    return device.download(totals)


def exact_sum(
    device: Device,
    x: Data,
    axes: tuple[int, ...] | None,
    target: Format,
    launch: tuple[int | None, int | None] = (None, None),
) -> Array:
    """`launch` is the blocks and the threads for each output."""
    source = Format.of(x.dtype)
    if isinstance(x, np.ndarray):
        x = convert(x, source if source.size > 1 else FLOAT32)
    else:
        check_conversion(source, FLOAT32)
        if axes is None:  # The order is free, so take the elements as they lie in memory.
            x = x.with_axes(np.argsort(x.strides)[::-1].tolist())
    rows = as_rows(device, x, axes)
    batches = (
        rows.part(first, first + _MOST_ROWS) for first in range(0, rows.shape[0], _MOST_ROWS)
    )
    results = [cpu.round_states(_exact_states(device, each, *launch), target) for each in batches]
    return np.concatenate(results).reshape(kept_shape(x, axes))


def check_target(totals: DeviceArray, addends: Sequence[DeviceArray]) -> None:
    apart = (abs(each.pointer - totals.pointer) for each in addends)
    if not totals.is_contiguous or any(
        0 < gap < totals.size * totals.dtype.itemsize for gap in apart
    ):
        raise ValueError(
            "on a GPU, out must be contiguous, and either one of the addends or clear of them"
        )


def fold_ranks(
    device: Device, ranks: Sequence[Data], scale: Array, out: DeviceArray | None
) -> Data:
    """Into `out`, or else into a new array on the host."""
    source, carrier = Format.of(ranks[0].dtype), Carrier(Op.SUM, Format.of(scale.dtype))
    is_on_host = out is None and all(isinstance(rank, np.ndarray) for rank in ranks)
    keeps_source = not is_on_host or (source, carrier.accumulator) in WIDENINGS
    if not is_on_host:
        check_conversion(source, carrier.format)
    carried = (carrier.carry(rank, keeps_source) for rank in ranks)
    addends = [
        device.upload(each) if isinstance(each, np.ndarray) else contiguous(device, each)
        for each in carried
    ]
    totals = out or device.empty(ranks[0].shape, addends[0].dtype)
    check_target(totals, addends)
    is_aligned = all(each.pointer % 16 == 0 for each in (*addends, totals))
    wide = totals.size // 4 * 4 * is_aligned
    arguments = (
        addends,
        device.upload(convert(scale, carrier.format)),
        wide,
        totals.reshaped(totals.size),
    )
    call = Call("ranks.fold_ranks", THREADS, arguments)
    device.launch(call, filling(device, call, -(-totals.size // 4)))
    if out is not None:
        device.synchronize()
        return out
    folded = device.download(totals)
    return settle_nans(convert(folded if keeps_source else carrier.restore(folded), source))
