"""The time to a first result, in a new process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import workbench as wb
from benchmarks.misses import marked, show
from workbench.cli.lab import LESSONS

N = 10**7
COLD, WARM = 10, 2  # The most seconds for a call. The tour has no limit.
SUMS = ("reduce", "exact_sum")
CALLS = {
    **{name: f"workbench.{name}(numpy.ones({N}, 'float32'))" for name in SUMS},
    "matmul": "workbench.matmul(*numpy.ones((2, 256, 256), 'float32'))",
    "grid_reduce": "workbench.grid_reduce(numpy.ones(4096, 'float32'), backend='emulator')",
}
TOUR = (
    "import nbclient, nbformat;"
    f" nbclient.execute(nbformat.read({str(LESSONS / '00-tour.ipynb')!r}, as_version=4))"
)


class Wait(NamedTuple):
    seconds: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f})"


def first_result(statements: str, cache: str) -> Wait:
    program = f"import os; {statements}; os._exit(0)"  # Shutting down does not count.
    settings = {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}  # As in an install.
    start, before = time.perf_counter(), os.times()
    subprocess.run([sys.executable, "-c", program], env=os.environ | settings, check=True)
    after = os.times()
    user = after.children_user - before.children_user
    return Wait(time.perf_counter() - start, user + after.children_system - before.children_system)


def cold_and_warm(statements: str) -> tuple[Wait, Wait]:
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (first_result(statements, cache) for _ in range(6))
    return cold, Wait(*map(statistics.median, zip(*warm, strict=True)))


def allocated_by(name: str, x: np.ndarray) -> int:
    getattr(wb, name)(x)  # Importing and loading the kernel do not count.
    tracemalloc.start()
    getattr(wb, name)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def table() -> Iterator[str]:
    yield (
        f"| First result in a new process (CPU seconds) | Cold, at most {COLD} s |"
        f" Compiled, at most {WARM} s | Allocated for 40 MB |\n|---|---|---|---|"
    )
    x = np.ones(N, np.float32)
    for name, call in CALLS.items():
        cold, warm = cold_and_warm(f"import numpy, workbench; {call}")
        allocated = allocated_by(name, x) if name in SUMS else 0
        is_met = cold.seconds <= COLD and warm.seconds <= WARM and allocated < x.nbytes // 100
        size = f"{allocated / 1000:.0f} kB" if name in SUMS else ""
        yield f"| {marked(f'`{name}`', is_met)} | {cold} | {warm} | {size} |"
    cold, warm = cold_and_warm(TOUR)
    yield f"| The whole tour, with Jupyter's start; no limit | {cold} | {warm} | |"


if __name__ == "__main__":
    sys.exit(show(table()))
