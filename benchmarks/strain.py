"""Each public function at a usual size and at ten times that, and how soon Ctrl-C stops it."""

import functools
import signal
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Final

import numpy as np

import workbench as wb
from benchmarks.misses import marked, show
from benchmarks.timing import duration, interleaved

Work = Callable[[], object]

MOST_GROWTH: Final = 25  # Ten times the work, a logarithm, and falling out of the cache.
MOST_DELAY: Final = 2.0

values = functools.cache(wb.data.gradient_like)


def ranks(n: int) -> Any:
    return values(n).reshape(8, -1)


def described(work: Callable[..., object], *arguments: Any) -> Work:
    """Printing a result is part of using it."""
    return lambda: repr(work(*arguments))


def explained_ring(n: int) -> Work:
    return partial(wb.explain, ranks(n), wb.shards.Collective("gloo").replay(ranks(n)))


def first_difference(n: int) -> Work:
    return partial(
        wb.orders.first_difference, wb.orders.left_fold(n), wb.orders.halving(n), values(n)
    )


JOBS: Final[dict[str, tuple[int, Callable[[int], Work]]]] = {
    "reduce": (10**7, lambda n: partial(wb.reduce, values(n))),
    "reduce, by columns": (10**7, lambda n: partial(wb.reduce, values(n).reshape(-1, 100), axis=0)),
    "dot": (10**7, lambda n: partial(wb.dot, values(n), values(n))),
    "norm": (10**7, lambda n: partial(wb.norm, values(n))),
    "exact_sum": (10**7, lambda n: partial(wb.exact_sum, values(n))),
    "ExactSum.add": (10**7, lambda n: partial(wb.ExactSum().add, values(n))),
    "fold_ranks": (10**7, lambda n: partial(wb.fold_ranks, ranks(n))),
    "ulps": (10**6, lambda n: partial(wb.ulps, values(n), values(n)[::-1])),
    "data.cancelling": (10**5, lambda n: partial(wb.data.cancelling, n)),
    "orders.canonical": (10**6, lambda n: partial(wb.orders.canonical, n)),
    "orders.random": (10**5, lambda n: partial(wb.orders.random, n, 0)),
    "Order.parse": (10**5, lambda n: partial(wb.Order.parse, str(wb.orders.right_fold(n)))),
    "Order.evaluate": (10**6, lambda n: partial(wb.orders.left_fold(n).evaluate, values(n))),
    "orders.first_difference": (10**5, first_difference),
    "views.draw": (10**5, lambda n: partial(wb.views.draw, wb.orders.left_fold(n))),
    "shards.emulate_world": (10**6, lambda n: partial(wb.shards.emulate_world, ranks(n), chunk=99)),
    "Collective.replay": (10**7, lambda n: partial(wb.shards.Collective("gloo").replay, ranks(n))),
    "grid_reduce, emulated": (
        10**6,
        lambda n: partial(wb.grid_reduce, values(n), backend="emulator"),
    ),
    "compare": (10**7, lambda n: described(wb.compare, values(n))),
    "diff": (10**6, lambda n: described(wb.diff, values(n), values(n)[::-1])),
    "explain": (10**5, lambda n: described(wb.explain, values(n), values(n).sum())),
    "explain, a collective": (10**6, explained_ring),
    "reveal": (10**4, lambda n: partial(wb.reveal, np.sum, n, progress=False)),
    "check_invariance": (10**5, lambda n: described(wb.check_invariance, np.sum, values(n))),
    "verify_deterministic": (10**6, lambda n: partial(wb.verify_deterministic, values(n).copy)),
}


def peak_bytes(work: Work) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def longest_deafness(work: Work) -> float:
    """The longest time for which Python could not run a signal handler, such as Ctrl-C's."""
    heard = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: heard.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    work()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return float(np.diff([*heard, time.perf_counter()]).max())


def table(names: list[str]) -> Iterator[str]:
    yield "| Call | Values | Time at 10 × | Growth | Memory at 10 × | Growth | Ctrl-C waits |"
    yield "|---|---|---|---|---|---|---|"
    for name in names:
        n, prepare = JOBS[name]
        usual, large = prepare(n), prepare(10 * n)
        short, long = interleaved({"usual": usual, "large": large}, rounds=3).values()
        little, much, delay = peak_bytes(usual), peak_bytes(large), longest_deafness(large)
        growths = long / short, much / max(little, 10**5)
        is_met = max(growths) <= MOST_GROWTH and delay <= MOST_DELAY
        yield (
            f"| {marked(name, is_met)} | {n:,} | {duration(long)} | {growths[0]:.1f}"
            f" | {much / 1e6:,.1f} MB | {growths[1]:.1f} | {duration(delay)} |"
        )


if __name__ == "__main__":
    sys.exit(show(table(sys.argv[1:] or list(JOBS))))
