"""`explain` and `reveal` at 100,000 float32 values."""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

import workbench as wb
from benchmarks.misses import marked, show
from benchmarks.timing import duration, interleaved

N, SECONDS, CALLS = 100_000, 2.0, 5000
FPREV_CALLS = 744_016  # What FPRev (Xie et al., 2025) needs for the whole tree of this sum.


def table() -> Iterator[str]:
    x = wb.data.gradient_like(N)
    work = {"explain": partial(wb.explain, x, x.sum()), "reveal": partial(wb.reveal, np.sum, N)}
    times, found = interleaved(work, rounds=5), wb.reveal(np.sum, N)
    whole = wb.reveal(np.sum, N, whole_tree=True, progress=False)
    # No known order fits this one, so it shows what the search costs without their help.
    places = np.arange(N)
    places[[16, 24]] = 24, 16
    swapped = wb.reveal(lambda x: x[places].sum(), N, whole_tree=True, progress=False)
    rows = [
        (
            f"`explain`, over {wb.explain(x, x.sum()).tried:,} ways",
            duration(times["explain"]),
            times["explain"] <= SECONDS,
            "About 2 s",
        ),
        (
            "`reveal(np.sum)`",
            f"{found.calls:,} calls, {duration(times['reveal'])}",
            found.calls <= CALLS,
            f"{CALLS:,} calls",
        ),
        (
            "The same with `whole_tree=True`",
            f"{whole.calls:,} calls",
            whole.calls < FPREV_CALLS and whole.verdict == "verified" and whole == found,
            f"Below FPRev's {FPREV_CALLS:,} calls",
        ),
        (
            "The same with two values swapped, which is no known order",
            f"{swapped.calls:,} calls",
            swapped.calls < FPREV_CALLS and swapped.verdict == "verified",
            f"Below {FPREV_CALLS:,} calls too",
        ),
    ]
    yield "| At 100,000 values | Takes | Target |\n|---|---|---|"
    for name, figure, is_met, target in rows:
        yield f"| {name} | {marked(figure, is_met)} | {target} |"


if __name__ == "__main__":
    sys.exit(show(table()))
