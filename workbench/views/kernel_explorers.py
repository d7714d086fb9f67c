"""The explorers that run kernels in the emulator."""

import functools
from typing import Any, Final

import numpy as np

from workbench import data
from workbench.backends.device.strategies import BLOCK_KERNELS, STRATEGIES, WARP_KERNELS
from workbench.backends.emulator.stepping import Step
from workbench.diagnose import schedules
from workbench.diagnose.divergence import Spread
from workbench.launches.recorded import run_kernel
from workbench.views import curves
from workbench.views.explorer import Explorer, menu, slider, steps
from workbench.views.steps import paint_step

_GRID_KERNELS: Final = ("atomic", "last_block", "cooperative", "software_barrier")


@functools.lru_cache(maxsize=8)
def _steps(kernel: str, seed: int) -> list[Step]:
    """One value to a thread, and small ones, so that the totals fit in a lane's box."""
    x = np.arange(32 if kernel in WARP_KERNELS else 64, dtype=np.float32) % 9 + 1
    blocks = 2 if kernel in _GRID_KERNELS else 1
    return run_kernel(kernel, x, blocks=blocks, threads=len(x) // blocks, seed=seed).steps()


def explore_steps(**settings: Any) -> Explorer:
    """A kernel's run, one shuffle or barrier at a time. Of a grid, it follows block 0."""

    def compute(kernel: str, step: int, seed: int) -> Step:
        found = _steps(kernel, seed)
        controls["step"].max = len(found) - 1
        return found[min(step, len(found) - 1)]

    controls = {
        "kernel": menu("kernel", [*WARP_KERNELS, *BLOCK_KERNELS, *_GRID_KERNELS], "block_shuffle"),
        "step": slider("step"),
        "seed": slider("schedule"),
    }
    return Explorer(compute, paint_step, controls, settings)


def explore_schedules(**settings: Any) -> Explorer:
    """The sums that one kernel gives on one input under many schedules."""

    def compute(strategy: str, blocks: int, count: int, seed: int) -> Spread:
        return schedules.over_schedules(
            data.cancelling(1024, 100, seed=seed), strategy, blocks, count
        )

    controls = {
        "strategy": menu("strategy", STRATEGIES[1:], "atomic"),
        "blocks": steps("blocks", [1, 2, 3, 4, 8, 12, 16, 32], 12),
        "count": steps("schedules", [10, 20, 50, 100, 300], 20),
        "seed": slider("data"),
    }
    return Explorer(compute, curves.paint_spread, controls, settings)


def explore_drift(**settings: Any) -> Explorer:
    """Two runs of PageRank that differ only in the schedule of one sum."""
    controls = {
        "strategy": menu("strategy", STRATEGIES[1:], "atomic"),
        "rounds": steps("rounds", [5, 10, 25, 50], 10),
        "seed": slider("schedules"),
    }
    return Explorer(schedules.pagerank_drift, curves.paint_drift, controls, settings)
