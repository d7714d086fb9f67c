"""`record` against a plain run: distilgpt2, which is downloaded, NumPy and plain Python."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Final

import numpy as np
import torch
import transformers

import workbench as wb
from benchmarks.misses import judged, show
from benchmarks.timing import duration, interleaved

TARGET: Final = 3.0


def jobs() -> Iterator[tuple[str, Callable[[], object], float | None]]:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    ids = torch.randint(40_000, (8, 1024), generator=torch.Generator().manual_seed(0))
    for batch, length in ((1, 1), (1, 8), (1, 128), (8, 128), (1, 1024)):
        forward = functools.partial(torch.no_grad()(model), ids[:batch, :length])
        yield f"distilgpt2, {batch} × {length:,} tokens", forward, TARGET
    matrix = wb.data.gradient_like(10**6).reshape(1000, 1000)

    def iterate() -> None:
        x = matrix[0]
        for _ in range(100):
            x = matrix @ x
            x /= np.linalg.norm(x)

    def add_up() -> None:
        total = 0.0
        for count in range(1, 5001):
            total += 1 / count

    yield "NumPy: 100 products of a 1,000² matrix and a vector", iterate, None
    yield "Python: 10,000 lines of scalar arithmetic", add_up, None


def table() -> Iterator[str]:
    yield "| Run | Plain | Recorded | Ratio | Target |\n|---|--:|--:|--:|--:|"
    for name, run, target in jobs():
        recording = functools.partial(wb.record, run)
        plain, recorded = interleaved({"plain": run, "recorded": recording}, 11).values()
        times = f"{duration(plain)} | {duration(recorded)} | {judged(recorded / plain, target)}"
        yield f"| {name} | {times} | {target or ''} |"


if __name__ == "__main__":
    sys.exit(show(table()))
