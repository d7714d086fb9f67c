"""`load` against `np.loadtxt`, on a million numbers in text."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.misses import judged, show
from benchmarks.timing import duration

N, ROUNDS, TARGET = 10**6, 11, 1.5


def least_cpu_times(*rivals: Callable[[], object]) -> list[float]:
    """Both run on one thread, so CPU time is fair, and other work on the machine hardly shows."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(ROUNDS):
        for run, seconds in zip(rivals, times, strict=True):
            start = time.process_time()
            run()
            seconds.append(time.process_time() - start)
    return list(map(min, times))


def files() -> Iterator[tuple[str, Any, dict[str, Any], dict[str, Any], dict[str, Any]]]:
    """What it is, its values, and the options of np.savetxt, np.loadtxt and load."""
    x = wb.data.gradient_like(N, "float64") * 1000
    plain, headed = {"delimiter": ","}, {"delimiter": ",", "comments": ""}
    yield "One column, as `np.savetxt` writes it", x, {}, {}, {}
    yield "One column, 3 decimals", x, {"fmt": "%.3f"}, {}, {}
    yield "Two columns, 3 decimals", x.reshape(-1, 2), {"fmt": "%.3f"} | plain, plain, {}
    yield "1,000 columns, with spaces", x.reshape(-1, 1000), {"fmt": "%.9g"}, {}, {}
    yield "One row", x[None], {"fmt": "%.9g"} | plain, plain, {}
    ten, written = x.reshape(-1, 10), headed | {"fmt": "%.17g", "header": ",".join("abcdefghij")}
    read = plain | {"skiprows": 1}
    yield "Ten columns with a heading", ten, written, read, {}
    yield "The same as float32", ten, written, read | {"dtype": "f4"}, {"dtype": "f4"}
    yield "One of those columns, by name", ten, written, read | {"usecols": 3}, {"name": "d"}
    whole = {"dtype": "int64"}
    yield "Ten columns of integers", (ten * 1000).astype(int), {"fmt": "%d"}, whole, whole


def table() -> Iterator[str]:
    yield "| 10⁶ numbers in text | Over `np.loadtxt` | Target |\n|---|---|---|"
    with tempfile.TemporaryDirectory() as folder:
        for words, values, saving, theirs, ours in files():
            np.savetxt(path := Path(folder, "x.csv"), values, **saving)
            rivals = partial(wb.load, path, quiet=True, **ours), partial(np.loadtxt, path, **theirs)
            assert not wb.diff(rivals[0](), rivals[1]()).count
            mine, numpys = least_cpu_times(*rivals)
            figure = f"{judged(mine / numpys, TARGET)} ({duration(mine)})"
            yield f"| {words} | {figure} | {TARGET} |"


if __name__ == "__main__":
    sys.exit(show(table()))
