"""The exact family against NumPy. Prints Markdown, and exits with 1 if a target is missed."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import workbench as wb
from benchmarks.contests import Contest, N, table
from benchmarks.misses import show

ROUNDS = 15


def _contest(
    work: str, ours: "partial[object]", rival: str, theirs: Callable[[], object], target: float = 0
) -> Contest:
    rivals = {f"`{rival}`": (theirs, target or None)}
    return Contest(f"`{ours.func.__name__}`{work}", partial(ours, workers=1), rivals, ROUNDS)


def races(dtype: str) -> Iterator[Contest]:
    generator = np.random.default_rng(0)
    x, y = generator.standard_normal((2, N)).astype(dtype)
    yield _contest("", partial(wb.exact_var, x), "np.var", x.var, 1 if dtype == "float32" else 0)
    far = x + 1e6
    yield _contest(", about a mean of 10⁶", partial(wb.exact_var, far), "np.var", far.var)
    for shape, axis in ((2500, 4000), 0), ((2500, 4000), 1), ((N // 4, 4), 0), ((N // 4, 4), 1):
        table, work = x.reshape(shape), f", axis {axis} of {shape[0]:,}×{shape[1]:,}"
        ours = partial(wb.exact_var, table, axis=axis)
        yield _contest(work, ours, "np.var", partial(table.var, axis))
    yield _contest("", partial(wb.exact_std, x), "np.std", x.std)
    yield _contest("", partial(wb.exact_mean, x), "np.mean", x.mean)
    yield _contest("", partial(wb.exact_dot, x, y), "np.dot", partial(np.dot, x, y))
    yield _contest("", partial(wb.exact_norm, x), "np.linalg.norm", partial(np.linalg.norm, x))
    yield _contest("", partial(wb.exact_cumsum, x), "np.cumsum", x.cumsum)

    groups = generator.integers(0, 1000, N)
    ours = partial(wb.exact_group_sum, x, groups)
    yield _contest(", 1,000 groups", ours, "np.bincount", partial(np.bincount, groups, x))
    rows, labels = x.reshape(-1, 500), groups[: N // 500]
    add_at = partial(np.add.at, np.zeros((1000, 500), dtype), labels, rows)
    yield _contest(", rows of 500", partial(wb.exact_group_sum, rows, labels), "np.add.at", add_at)

    gaps = np.where(groups < 100, np.nan, x)
    for exact, rival in (wb.exact_sum, np.nansum), (wb.exact_var, np.nanvar):
        ours = partial(exact, gaps, skipna=True)
        yield _contest(", skipping a tenth", ours, f"np.{rival.__name__}", partial(rival, gaps))
    yield _contest(
        ", 1,000 values", partial(wb.exact_var, x[:1000]), "np.var", x[:1000].var
    )._replace(calls=200)


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(show(table(races, "Statistic")))
