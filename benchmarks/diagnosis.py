"""`explain` and `reveal` at 100,000 float32 values."""

import sys
from functools import partial

import numpy as np

import workbench as wb
from benchmarks.timing import duration, interleaved

N, SECONDS, CALLS = 100_000, 2.0, 5000

if __name__ == "__main__":
    x = wb.data.gradient_like(N)
    work = {"explain": partial(wb.explain, x, x.sum()), "reveal": partial(wb.reveal, np.sum, N)}
    times, found = interleaved(work, rounds=5), wb.reveal(np.sum, N)
    whole = wb.reveal(np.sum, N, whole_tree=True, progress=False)
    print("| At 100,000 values | Takes | Target |\n|---|---|---|")
    tried = wb.explain(x, x.sum()).tried
    print(f"| `explain`, over {tried:,} ways | {duration(times['explain'])} | About 2 s |")
    print(
        f"| `reveal(np.sum)` | {found.calls:,} calls, {duration(times['reveal'])} | 5,000 calls |"
    )
    print(f"| The same with `whole_tree=True` | {whole.calls:,} calls | |")
    sys.exit(times["explain"] > SECONDS or found.calls > CALLS or found != whole)
