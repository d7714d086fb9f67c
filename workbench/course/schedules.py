"""The lessons on what a schedule does to the bits. They run the real kernels, emulated."""

import functools
from dataclasses import dataclass
from typing import Final

import numpy as np

from workbench import data
from workbench.arrays.adapter import Array
from workbench.backends.strategies import BLOCK_KERNELS, STRATEGIES, WARP_KERNELS
from workbench.course.explorer import Controls, explorer, menu, slider, steps
from workbench.course.rounding import Spread
from workbench.data import Draws
from workbench.emulator.analyses.steps import Step
from workbench.lazy import drawn_by
from workbench.numerics.bits import ulps
from workbench.reductions.launches import grid_reduce, run_kernel
from workbench.reductions.sums import exact_sum, reduce
from workbench.views.palette import RED
from workbench.views.sheet import HEIGHT, Chart, Scale, Sheet, round_numbers
from workbench.words import counted

_THREADS: Final = 32
_PAGES: Final = 1000
_DAMPING: Final = 0.85
_GRID_KERNELS: Final = ("atomic", "last_block", "cooperative", "software_barrier")


def _sum(x: Array, strategy: str, blocks: int, seed: int) -> np.float32:
    total: np.float32 = grid_reduce(
        x, strategy=strategy, blocks=blocks, threads=_THREADS, backend="emulator", seed=seed
    )
    return total


@drawn_by("course.schedules:paint_drift")
@dataclass(frozen=True, repr=False)
class Drift:
    """Two runs of PageRank: after each round, how many ulps apart each page's ranks are."""

    strategy: str
    distances: Array

    def __repr__(self) -> str:
        counts = np.count_nonzero(self.distances, axis=1)
        return f"{self.strategy}: pages that differ after each round: {', '.join(map(str, counts))}"


@functools.lru_cache(maxsize=8)
def _steps(kernel: str, seed: int) -> list[Step]:
    """One value to a thread, and small ones, so that the totals fit in a lane's box."""
    x = np.arange(32 if kernel in WARP_KERNELS else 64, dtype=np.float32) % 9 + 1
    blocks = 2 if kernel in _GRID_KERNELS else 1
    run = run_kernel(kernel, x, blocks=blocks, threads=len(x) // blocks, seed=seed)
    # The shipped PTX only numbers its arguments, and the picture shows the source that names them.
    name = "out" if kernel in WARP_KERNELS else "slots" if kernel == "atomic" else "totals"
    return [
        each._renamed({"argument 2": name, "argument 3": "arrivals"}) for each in run.steps(None)
    ]


def paint_drift(drift: Drift, sheet: Sheet) -> None:
    rounds, pages = drift.distances.shape
    counts, numbers = np.count_nonzero(drift.distances, axis=1), np.arange(1, rounds + 1)
    title = f"Two runs agree on every bit of {pages:,} pages, in every round"
    subtitle = f"PageRank in float32, with one sum by the strategy {drift.strategy!r}, emulated."
    if counts.any():
        title = f"Two runs part in round {numbers[counts > 0][0]},"
        title += f" and up to {counts.max():,} of {pages:,} pages differ"
        subtitle += f" The largest gap is {counted(int(drift.distances.max()), 'ulp')}."
    sheet.begin(HEIGHT, title, subtitle)
    ticks = round_numbers(0, rounds, True)
    across = Scale("round", ticks[(ticks > 0) & (ticks <= rounds)], limits=(0.4, rounds + 0.6))
    chart = Chart(sheet, across, Scale.of_counts("pages whose bits differ", pages), 0.3)
    # One page in a thousand would be under a pixel high, and look like agreement.
    chart.bars(numbers, 1, np.where(counts, np.maximum(counts, pages / 200), 0), RED)


def _count_steps(controls: Controls) -> None:
    controls["step"].max = len(_steps(controls["kernel"].value, controls["seed"].value)) - 1


@explorer(
    _count_steps,
    kernel=menu("kernel", [*WARP_KERNELS, *BLOCK_KERNELS, *_GRID_KERNELS]),
    step=slider("step"),
    seed=slider("schedule"),
)
def explore_steps(*, kernel: str = "block_shuffle", step: int = 0, seed: int = 0) -> Step:
    """A kernel's run, one shuffle, barrier, store or atomic at a time. A grid has two blocks.

    Parameters
    ----------
    kernel : str
        A name that `run_kernel` takes, as the menu has it.
    step : int
        Which step to show.
    seed : int
        Picks the schedule.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_steps(kernel="warp_falling", step=1)
    step 1: warp 0 shuffles; 16 of 31 additions are done
    """
    return _steps(kernel, seed)[step]


@explorer(
    strategy=menu("strategy", STRATEGIES[1:]),
    blocks=steps("blocks", [1, 2, 3, 4, 8, 12, 16, 32]),
    count=steps("schedules", [10, 20, 50, 100, 300]),
    seed=slider("data"),
)
def explore_schedules(
    *, strategy: str = "atomic", blocks: int = 12, count: int = 20, seed: int = 0
) -> Spread:
    """The sums that one kernel gives on one input under many schedules.

    Parameters
    ----------
    strategy : str
        One of `grid_reduce`'s.
    blocks : int
        How many blocks of 32 threads.
    count : int
        How many schedules.
    seed : int
        Picks the data.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_schedules(strategy="last_block").result.distinct
    1
    """
    x = data.cancelling(1024, 100, seed=seed)
    results = [_sum(x, strategy, blocks, schedule) for schedule in range(count)]
    return Spread(len(x), exact_sum(x), np.array(results), "emulated schedules")


@explorer(
    strategy=menu("strategy", STRATEGIES[1:]),
    rounds=steps("rounds", [5, 10, 25, 50]),
    seed=slider("schedules"),
)
def explore_drift(*, strategy: str = "atomic", rounds: int = 10, seed: int = 0) -> Drift:
    """Two runs of PageRank that differ only in the schedule of one sum.

    Parameters
    ----------
    strategy : str
        One of `grid_reduce`'s, for that sum.
    rounds : int
        How many rounds.
    seed : int
        Picks the schedules.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_drift(strategy="canonical", rounds=5)
    canonical: pages that differ after each round: 0, 0, 0, 0, 0
    """
    sources = Draws(0).below(_PAGES // 2, 3 * _PAGES).reshape(_PAGES, 3)
    links = np.bincount(sources.ravel(), minlength=_PAGES).astype(np.float32)
    runs, distances = np.full((2, _PAGES), 1 / _PAGES, np.float32), []
    for seeds in Draws(seed).below(1 << 32, 2 * rounds).reshape(rounds, 2).tolist():
        for ranks, schedule in zip(runs, seeds, strict=True):
            # Only the total rank of the dangling pages goes through a kernel. All else is fixed.
            dangling = _sum(ranks[links == 0], strategy, 12, schedule)
            incoming = reduce(ranks[sources] / links[sources], axis=1) + dangling / _PAGES
            ranks[:] = _DAMPING * incoming + (1 - _DAMPING) / _PAGES
        distances.append(ulps(*runs))
    return Drift(strategy, np.array(distances))
