"""`matmul` against `torch.mm` and NumPy's BLAS. Prints Markdown, and exits with 1 on a miss."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Final

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

import workbench as wb
from benchmarks.misses import judged, show
from benchmarks.timing import duration, interleaved

ROUNDS: Final = 21
# m, k, n, and the highest ratio allowed to `torch.mm` in float32.
SHAPES: Final = (
    (1000, 1000, 1000, 0.9),
    (1024, 1024, 1024, 0.9),
    (100, 768, 3072, 1.0),
    (128, 1536, 576, 1.0),
    (1, 768, 50257, 1.2),
)


def operands(m: int, k: int, n: int, dtype: str, is_transposed: bool) -> tuple[Tensor, Tensor]:
    a, b = torch.randn(m, k), torch.randn(n, k).T if is_transposed else torch.randn(k, n)
    return a.to(getattr(torch, dtype)), b.to(getattr(torch, dtype))


def against_torch(a: Tensor, b: Tensor, threads: int) -> tuple[float, float]:
    """The ratio, and our time."""
    torch.set_num_threads(threads)
    rivals = {"ours": partial(wb.matmul, a, b, workers=threads), "torch": partial(torch.mm, a, b)}
    times = interleaved(rivals, ROUNDS, rest=0.02 * (threads > 1))
    return times["ours"] / times["torch"], times["ours"]


def against_numpy(a: Tensor, b: Tensor) -> float:
    x, y = a.numpy(), b.numpy()
    with threadpool_limits(1):
        rivals = {"ours": partial(wb.matmul, x, y, workers=1), "numpy": partial(np.matmul, x, y)}
        ours, theirs = interleaved(rivals, ROUNDS).values()
    return ours / theirs


def cells(m: int, k: int, n: int, target: float, is_transposed: bool) -> Iterator[str]:
    of = partial(operands, m, k, n, is_transposed=is_transposed)
    yield from (f"{m:,} × {k:,} × {n:,}", "`[n, k]`" if is_transposed else "`[k, n]`", f"{target}")
    for threads in (1, 2):
        ratio, seconds = against_torch(*of("float32"), threads)
        yield f"{judged(ratio, target)} ({duration(seconds)})"
    for dtype in ("float64", "bfloat16"):
        yield f"{against_torch(*of(dtype), 1)[0]:.2f}"
    yield f"{against_numpy(*of('float32')):.2f}"


def table() -> Iterator[str]:
    yield (
        "| m × k × n | Weight | Target | float32 | On 2 threads | float64 | bfloat16 | To NumPy |"
    )
    yield "|---|---|---|---|---|---|---|---|"
    for shape in SHAPES:
        for is_transposed in (False, True):
            yield f"| {' | '.join(cells(*shape, is_transposed))} |"


if __name__ == "__main__":
    sys.exit(show(table()))
