"""One reduction by one of the grid strategies."""

from typing import Any

from workbench.backends.device.strategies import (
    STRATEGIES,
    ReductionConfig,
)
from workbench.determinism import run_twice_if_asked
from workbench.launches.preparation import carrier_of, fold_totals, kernel_device, prepare
from workbench.numerics.float_mode import ieee_mode
from workbench.numerics.formats import Format
from workbench.numerics.operations import Op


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

    "canonical" gives the bits of `reduce`. "atomic" gives whatever the schedule makes of it. Every
    other strategy gives the bits of `orders.grid(n, blocks, threads)`. `seed` picks the emulator's
    schedule, which is otherwise new each time.
    """
    if strategy not in STRATEGIES:
        raise ValueError(f"{strategy!r} is not a strategy; use one of {', '.join(STRATEGIES)}")
    device, [values] = kernel_device(backend, [x], seed)
    reduction = prepare(device, values, carrier_of(op, values.dtype), blocks, threads, config)
    totals = device.download(reduction.run(reduction.choose(strategy)))
    return fold_totals(reduction.carrier, totals, Format.of(values.dtype))
