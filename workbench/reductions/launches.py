"""Reductions as a GPU does them: their bits can depend on the launch and on the schedule."""

import functools
from collections.abc import Sequence
from typing import Any, Final, Self, cast

import numpy as np

from workbench.arrays.adapter import Array, Data, DeviceArray, as_count
from workbench.backends.choice import choose, choose_device, with_kernels
from workbench.backends.emulated import Emulator
from workbench.backends.launch import Carrier, Device
from workbench.backends.strategies import (
    BLOCK_KERNELS,
    STRATEGIES,
    WARP_KERNELS,
    Reduction,
    ReductionConfig,
)
from workbench.determinism import run_twice_if_asked
from workbench.emulator.analyses.steps import Step
from workbench.emulator.machine.launch import Launch
from workbench.emulator.run import Run
from workbench.numerics.bits import with_bits
from workbench.numerics.formats import Format, FormatLike, float_format
from workbench.numerics.jit import ieee_mode
from workbench.numerics.operations import Op, finish, of_nothing, working_formats
from workbench.orders import Order, recipes

KERNELS: Final = (*WARP_KERNELS, *BLOCK_KERNELS, *STRATEGIES, "exact")


def prepare(
    device: Device,
    x: Data,
    carrier: Carrier,
    blocks: int | None,
    threads: int,
    config: ReductionConfig | None,
) -> Reduction:
    recipes.grid_launch(1 if blocks is None else blocks, threads)
    if (blocks or 0) >= 2**31:
        raise ValueError(f"blocks={blocks} is more than a grid can hold; use at most {2**31 - 1}")
    if not isinstance(config, ReductionConfig | None):
        raise TypeError(f"config must be a ReductionConfig, not a {type(config).__name__}")
    if not x.size:
        x = np.full(1, of_nothing(carrier.op, Format.of(x.dtype)))
    row = device.as_rows(carrier.carry(x), None)
    vector = row.but(shape=row.shape[1:], strides=row.strides[1:])
    launch = None if blocks is None else int(blocks), int(threads)
    return Reduction(device, carrier, vector, *launch, config or ReductionConfig())


def carrier_of(op: Op | str, dtype: FormatLike) -> Carrier:
    return Carrier(Op(op), working_formats(Op(op), dtype)[0])


def _fold_totals(carrier: Carrier, totals: Array, result: Format) -> Any:
    total = np.asarray(functools.reduce(carrier.op.combine, carrier.restore(totals)))
    return finish(carrier.op, total, result)


@run_twice_if_asked
@ieee_mode
def grid_reduce(
    x: Any,
    op: Op | str = "sum",
    *,
    strategy: str = "auto",
    blocks: int | None = None,
    threads: int = 256,
    config: ReductionConfig | None = None,
    backend: str = "auto",
    seed: int | None = None,
) -> Any:
    """Reduce `x` with a CUDA kernel: on the GPU if there is one, else in the emulator.

    Parameters
    ----------
    x : array_like
        A NumPy, torch, JAX, CuPy or pandas value of any layout, or a list.
    op : Op or str
        Such as "sum", "product" or "max".
    strategy : str
        "multi_launch", "last_block", "cooperative", "software_barrier" and "auto" give the bits of
        `orders.grid(n, blocks, threads)`. "canonical" gives those of `reduce`, and "atomic"
        whatever the schedule makes of it.
    blocks, threads : int
        The launch. By default there is a thread for each element, up to 128 blocks.
    config : ReductionConfig, optional
        The slots, the shared memory, and which strategies are allowed.
    backend : {"auto", "emulator", "cuda"}
        Where the kernel runs.
    seed : int, optional
        Picks the emulator's schedule, which is otherwise new each time.

    Returns
    -------
    scalar

    Examples
    --------
    >>> import workbench as wb
    >>> x = wb.data.gradient_like(1000)
    >>> total = wb.grid_reduce(x, strategy="last_block", blocks=3, threads=64, backend="emulator")
    >>> print(total, wb.orders.grid(1000, 3, 64).evaluate(x).result)
    0.8365277 0.8365277
    """
    if strategy not in STRATEGIES:
        raise ValueError(f"{strategy!r} is not a strategy; use one of {', '.join(STRATEGIES)}")
    device, [values] = choose_device(backend, [x], seed)
    reduction = prepare(device, values, carrier_of(op, values.dtype), blocks, threads, config)
    totals = device.download(reduction.run(reduction.choose(strategy)))
    return _fold_totals(reduction.carrier, totals, Format.of(values.dtype))


class KernelRun(Run):
    """A built-in kernel's run. It knows its input and its result, so no question needs them."""

    def __init__(
        self, launches: Sequence[Launch], kernel: str, result: Any, x: Array, out: Array | None
    ) -> None:
        super().__init__(launches)
        self.kernel, self.result, self._x, self._out = kernel, result, x, out

    def _totals(self) -> Array:
        if self._out is None:
            raise ValueError("an exact sum, or a reduction of nothing, has no order")
        return self._out

    @functools.cached_property
    def order(self) -> Order:  # type: ignore[override]
        """The order that the run followed, for a sum or a product."""
        if (order := super().order(self._x, self._totals(), slice(None))).n != self._x.size:
            raise ValueError("this kernel picks among its values, so its result has no order")
        return order

    def steps(self, block: int | None = 0) -> list[Step]:  # type: ignore[override]
        """A block's shuffles and barriers, then the end. With None, all blocks', and the writes."""
        return super().steps(self._x, self._totals(), slice(None), block=block)

    def __repr__(self) -> str:
        return f"{self.kernel}, emulated: {self.result.dtype} {with_bits(self.result)}"


@ieee_mode
def run_kernel(
    kernel: str,
    x: Any,
    op: Op | str = "sum",
    *,
    blocks: int | None = None,
    threads: int = 256,
    config: ReductionConfig | None = None,
    seed: int = 0,
) -> KernelRun:
    """Run a built-in kernel in the emulator, and keep the run to look into.

    Parameters
    ----------
    kernel : str
        A strategy of `grid_reduce`; "exact"; for one warp, "warp_falling", "warp_rising" or
        "warp_butterfly"; or for one block, "block_tree" or "block_shuffle".
    x : array_like
        A NumPy, torch, JAX, CuPy or pandas value of any layout, or a list.
    op : Op or str
        Such as "sum", "product" or "max".
    blocks, threads : int
        The launch. By default there is a thread for each element, up to 128 blocks.
    config : ReductionConfig, optional
        The slots, the shared memory, and which strategies are allowed.
    seed : int
        Picks the schedule.

    Returns
    -------
    KernelRun
        It has the `result`, the traced `order`, the `races`, and `steps()` that draw themselves.

    Examples
    --------
    >>> import workbench as wb
    >>> run = wb.run_kernel("warp_falling", [1.0, 2.0, 3.0, 4.0])
    >>> run.result, run.order, run.races
    (np.float64(10.0), Order.parse('((0+2)+(1+3))'), [])
    """
    if kernel not in KERNELS:
        raise ValueError(f"{kernel!r} is not a built-in kernel; use one of {', '.join(KERNELS)}")
    if kernel in (*WARP_KERNELS, *BLOCK_KERNELS) and blocks not in (None, 1):
        raise ValueError(f"{kernel} is for a single block; leave `blocks` out")
    emulator, [values] = cast("tuple[Emulator, list[Data]]", choose("emulator", [x], seed=seed))
    reduction = prepare(emulator, values, carrier_of(op, values.dtype), blocks, threads, config)
    if kernel == "exact":
        if Op(op) is not Op.SUM:
            raise ValueError(f"the exact kernel computes a sum, not a {op}")
        target, out = float_format(values.dtype, "an exact sum"), None
        result = emulator.exact_sum(
            reduction.x, None, target, False, reduction.blocks, reduction.threads
        )[()]
    else:
        out = emulator.view(reduction.run(kernel := reduction.choose(kernel)))
        result = _fold_totals(reduction.carrier, out, Format.of(values.dtype))
    return KernelRun(
        emulator.launches, kernel, result, emulator.view(reduction.x), out if values.size else None
    )


class ReductionBuffer:
    """Slots on a device that kernels combine into atomically, for use again and again.

    Parameters
    ----------
    op : Op or str
        Such as "sum", "product" or "max".
    dtype : dtype or str
        The data's format. The slots hold the accumulator's, which is float32 for a 16-bit float.
    slots : int
        How many there are. With more, fewer blocks queue for each.
    backend : {"auto", "emulator", "cuda"}
        "auto" is the GPU if there is one.

    Examples
    --------
    >>> import workbench as wb
    >>> buffer = wb.ReductionBuffer("max", "int64", backend="emulator")
    >>> buffer.accumulate([3, 9, 4]).accumulate([7]).read_all()
    np.int64(9)
    """

    def __init__(
        self,
        op: Op | str = "sum",
        dtype: FormatLike = "float32",
        slots: int = 1,
        *,
        backend: str = "auto",
    ) -> None:
        self._format, self._carrier = Format.of(dtype), carrier_of(op, dtype)
        self._backend = with_kernels(backend)
        self._slots = choose_device(self._backend, [], None)[0].empty(
            (as_count(slots, "slots", least=1),), self._carrier.format.dtype
        )
        self.reset()

    @property
    def _device(self) -> Device:
        """Asked for each time, which gives a new thread its context on the GPU."""
        return self._beside_slots([], None)[0]

    def _beside_slots(self, values: list[Any], seed: int | None) -> tuple[Device, list[Data]]:
        device, arrays = choose_device(self._backend, values, seed)
        if not isinstance(device, Emulator):
            device.adopt(self._slots)  # It refuses them if the current GPU has changed.
        return device, arrays

    @property
    def op(self) -> Op:
        return self._carrier.op

    @property
    def slots(self) -> int:
        return self._slots.size

    @property
    def pointer(self) -> int:
        return self._slots.pointer

    @property
    def array(self) -> Array | DeviceArray:
        """The slots, to pass to a kernel of your own."""
        accumulator = self._carrier.accumulator
        slots = self._slots.but(dtype=accumulator.dtype) if accumulator.size >= 4 else self._slots
        device = self._device
        return device.view(slots) if isinstance(device, Emulator) else slots

    def reset(self) -> Self:
        """Put the identity in every slot."""
        device = self._device
        device.overwrite(self._slots, np.full(self.slots, self._carrier.identity))
        device.drain()
        return self

    @ieee_mode
    def accumulate(
        self, x: Any, *, blocks: int | None = None, threads: int = 256, seed: int | None = None
    ) -> Self:
        """Combine `x` into the slots, by the atomic strategy."""
        device, [values] = self._beside_slots([x], seed)
        if Format.of(values.dtype) is not self._format:
            raise TypeError(f"this buffer is for {self._format}, not {values.dtype}")
        if values.size:
            prepare(device, values, self._carrier, blocks, threads, None).into_slots(self._slots)
            device.drain()  # The caller may free `x`, or write to it on another stream.
        return self

    @ieee_mode
    def read(self) -> Any:
        """Slot 0."""
        return _fold_totals(
            self._carrier, self._device.download(self._slots.part(0, 1)), self._format
        )

    @ieee_mode
    def read_all(self) -> Any:
        """All the slots, combined from first to last."""
        return _fold_totals(self._carrier, self._device.download(self._slots), self._format)

    def synchronize_and_read(self) -> Any:
        """`read_all`, once the work on every stream has finished."""
        self._device.synchronize()
        return self.read_all()

    def __repr__(self) -> str:
        return (
            f"<ReductionBuffer for the {self.op} of {self._format}, {self.slots} slots,"
            f" {self._backend}>"
        )
