"""The model of tensor cores, against its reference. Prints Markdown, and exits with 1 on a miss."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Final

import workbench as wb
from benchmarks.misses import marked, show
from benchmarks.timing import duration, interleaved

SIDE: Final = 512
TARGET: Final = 2.0  # Seconds.
CASES: Final = (
    ("V100", "float16", "float32"),
    ("V100", "float16", "float16"),
    ("A100", "float16", "float32"),
    ("A100", "float32", "float32"),
    ("H100", "bfloat16", "float32"),
    ("H100", "float8_e4m3fn", "float32"),
    ("B200", "float8_e4m3fn", "float32"),
)


def row(gpu: str, factors: str, dtype: str) -> str:
    a, b = wb.data.well_behaved(2 * SIDE**2, factors).reshape(2, SIDE, SIDE)
    rivals = {
        "compiled": partial(wb.tensor_cores.matmul, a, b, gpu=gpu, dtype=dtype),
        "reference": partial(wb.tensor_cores.trace, a[0], b[:, 0], gpu=gpu, dtype=dtype),
        "chain": partial(wb.matmul, a.astype("float32"), b.astype("float32"), workers=1),
    }
    ours, element, chain = interleaved(rivals, rounds=7).values()
    seconds = marked(f"**{duration(ours)}**", ours <= TARGET)
    ratios = f"{ours / chain:.0f}", f"1/{round(element * SIDE**2 / ours, -2):,.0f}"
    return f"| {' | '.join((gpu, factors, dtype, seconds, *ratios))} |"


def table() -> Iterator[str]:
    yield (
        f"| GPU | Factors | Accumulator | {SIDE}³ ({TARGET:g} s) | To `matmul` | To the reference |"
    )
    yield "|---|---|---|---|---|---|"
    yield from (row(*case) for case in CASES)


if __name__ == "__main__":
    sys.exit(show(table()))
