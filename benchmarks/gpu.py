"""The kernels on a real GPU, beside CuPy (CUB) and torch. It needs at least one of those two.

Each time is that of the whole call, from Python until the result is on the host or the GPU is idle.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.misses import judged, marked, show
from benchmarks.timing import duration, interleaved
from workbench.backends import cuda as backend
from workbench.backends.strategies import STRATEGIES

N, WORLD, ROUNDS = 1 << 28, 8, 51
SHORTER = (1 << 16, 1 << 20, 1 << 24)


def library_sums(x: Any) -> dict[str, Callable[[], object]]:
    sums: dict[str, Callable[[], object]] = {}
    if importlib.util.find_spec("cupy"):
        os.environ["CUPY_ACCELERATORS"] = "cub"  # Its default, but the shell may say otherwise.
        array = importlib.import_module("cupy").asarray(x)
        sums["`cupy.sum` (CUB)"] = lambda: array.sum().item()
    if (
        importlib.util.find_spec("torch")
        and (torch := importlib.import_module("torch")).cuda.is_available()
    ):
        tensor = torch.as_tensor(x, device="cuda")
        sums["`torch.sum`"] = lambda: tensor.sum().item()
    return sums


def shorter_sums(x: Any) -> Iterator[str]:
    """Here the launch and the Python around it weigh more than the memory. There is no target."""
    yield "\n| Values | `reduce` | The faster library | Ratio |\n|---|---|---|---|"
    for n in SHORTER:
        times = interleaved({"ours": partial(wb.reduce, x[:n]), **library_sums(x[:n])}, ROUNDS)
        ours, theirs = times.pop("ours"), min(times.values())
        yield f"| {n:,} | {duration(ours)} | {duration(theirs)} | {ours / theirs:.2f} |"


def table(cuda: Any) -> Iterator[str]:
    values = np.random.default_rng(0).standard_normal(N, np.float32)
    x, copy = cuda.to_device(values), cuda.device_array(N, np.float32)
    if not (rivals := library_sums(x)):
        sys.exit("This benchmark needs CuPy or a CUDA build of torch to compare with.")
    share = N // WORLD
    ranks, out = [x[rank * share : (rank + 1) * share] for rank in range(WORLD)], copy[:share]
    for function in (wb.reduce, wb.exact_sum):
        assert function(x).tobytes() == function(values).tobytes()
    wb.fold_ranks(ranks, out=out)
    assert out.copy_to_host().tobytes() == wb.fold_ranks(values.reshape(WORLD, -1)).tobytes()

    sums = {"`reduce`": partial(wb.reduce, x), "`exact_sum`": partial(wb.exact_sum, x)}
    sums |= {
        f"`grid_reduce`, {name}": partial(wb.grid_reduce, x, strategy=name)
        for name in STRATEGIES[1:-1]
    }
    moves: dict[str, Callable[[], object]] = {
        "fold": partial(wb.fold_ranks, ranks, out=out),
        "copy": lambda: (copy.copy_to_device(x), cuda.synchronize()),
    }
    times = interleaved({**rivals, **sums, **moves}, ROUNDS)
    fastest, targets = min(times[name] for name in rivals), {"`reduce`": 1.05, "`exact_sum`": 1.5}
    yield "| Sum of 2²⁸ float32 | Time | Against the faster library | Target |\n|---|---|---|---|"
    for name in (*rivals, *sums):
        target = targets.get(name)
        ratio = judged(times[name] / fastest, target)
        yield f"| {name} | {duration(times[name])} | {ratio} | {target or ''} |"
    folding, copying = 4 * (N + share) / times["fold"], 8 * N / times["copy"]
    against = marked(f"{folding / copying:.0%}", folding >= 0.85 * copying)
    yield (
        f"\n`fold_ranks` moves {folding / 1e9:,.0f} GB/s:"
        f" {against} of a copy's {copying / 1e9:,.0f} (target 85%)."
    )
    yield from shorter_sums(x)


if __name__ == "__main__":
    if not backend.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU, its driver and the cuda extra.")
    module = importlib.import_module("numba.cuda")
    print(module.get_current_device().name, end="\n\n")
    sys.exit(show(table(module)))
