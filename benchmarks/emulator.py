"""The emulator against Numba's simulator on a shared-memory reduction, and on a tiled product."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numba import cuda

import workbench as wb
from benchmarks.misses import marked, show
from benchmarks.timing import duration, interleaved
from workbench.arrays.adapter import Array

N, THREADS = 1 << 16, 256
SIDE, TILE = 256, 16


def _tree_sum(x: Array, out: Array) -> None:
    cache = cuda.shared.array(THREADS, np.float32)
    t, half = cuda.threadIdx.x, THREADS // 2
    cache[t] = x[cuda.grid(1)]
    while half > 0:
        cuda.syncthreads()
        if t < half:
            cache[t] += cache[t + half]
        half //= 2
    if t == 0:
        out[cuda.blockIdx.x] = cache[0]


def _tiled_product(a: Array, b: Array, out: Array) -> None:
    left = cuda.shared.array((TILE, TILE), np.float32)
    right = cuda.shared.array((TILE, TILE), np.float32)
    (column, row), x, y = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y
    total = np.float32(0)
    for start in range(0, a.shape[1], TILE):
        left[y, x], right[y, x] = a[row, start + x], b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    out[row, column] = total


def checked_product() -> None:
    """From the kernel's source to its findings."""
    a, out = np.ones((SIDE, SIDE), np.float32), np.zeros((SIDE, SIDE), np.float32)
    with wb.emulated_gpu() as gpu:
        cuda.jit(_tiled_product)[(SIDE // TILE,) * 2, (TILE, TILE)](
            cuda.to_device(a), cuda.to_device(a), there := cuda.to_device(out)
        )
        assert (there.copy_to_host() == SIDE).all()
    assert not gpu.findings


tree_sum = cuda.jit(_tree_sum)
X, OUT = wb.data.gradient_like(N), np.zeros(N // THREADS, np.float32)


def emulated(is_checked: bool) -> Any:
    run = wb.emulate(tree_sum, len(OUT), THREADS, X, OUT)
    return is_checked and (run.findings, run.order(X, OUT))


def simulate() -> None:
    start = time.perf_counter()
    tree_sum[len(OUT), THREADS](X, OUT)
    print(time.perf_counter() - start, OUT.tobytes().hex())


def table() -> Iterator[str]:
    rivals = {
        "plain": partial(emulated, False),
        "checked": partial(emulated, True),
        "lesson": partial(wb.grid_reduce, X[:4096], strategy="atomic", backend="emulator"),
    }
    before = interleaved(rivals, rounds=5)
    # The simulator replaces numba.cuda, so it needs a process of its own.
    command, environment = (
        [sys.executable, "-m", "benchmarks.emulator"],
        {"NUMBA_ENABLE_CUDASIM": "1"},
    )
    seconds, totals = subprocess.check_output(
        command, env=os.environ | environment, text=True
    ).split()
    assert totals == OUT.tobytes().hex()
    times = {name: max(after, before[name]) for name, after in interleaved(rivals, 5).items()}
    yield "| Work | Time | Times as fast as the simulator | Target |\n|---|---|---|---|"
    yield f"| Numba's simulator | {duration(float(seconds))} | | |"
    for name, title, target in (
        ("plain", "`emulate`", 500),
        ("checked", "with `.findings` and `.order`", 50),
    ):
        ratio = float(seconds) / times[name]
        speed = marked(f"**{ratio:,.0f}**", ratio >= target)
        yield f"| {title} | {duration(times[name])} | {speed} | {target} |"
    yield f"| A lesson's launch: `grid_reduce` of 4,096 values | {duration(times['lesson'])} | | |"
    product = interleaved({"product": checked_product}, rounds=3)["product"]
    title = f"A {SIDE} × {SIDE} tiled product on the emulated GPU, compiled, run and checked"
    yield f"| {title} | {marked(duration(product), product <= 5)} | | 5 s |"


if __name__ == "__main__":
    if os.environ.get("NUMBA_ENABLE_CUDASIM"):
        simulate()
    else:
        sys.exit(show(table()))
