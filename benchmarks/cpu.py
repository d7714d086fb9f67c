"""The CPU path against its rivals. Prints Markdown, and exits with 1 if a target is missed."""

import importlib.util
import math
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
import xsum

import workbench as wb
from benchmarks.contests import Contest, N, table
from benchmarks.misses import show
from workbench.arrays.adapter import Array

reduce = partial(wb.reduce, workers=1)
exact_sum = partial(wb.exact_sum, workers=1)
FUNCTIONS: dict[str, Any] = {"reduce": wb.reduce, "exact_sum": wb.exact_sum}


def _loop(x: Array) -> Any:
    total = x.dtype.type(0)
    for index in range(len(x)):
        total += x[index]
    return total


fastmath_sum = numba.njit(fastmath=True)(_loop)


def xsum_large(x: Array) -> Any:
    accumulator = xsum.xsum_large_accumulator()
    xsum.xsum_add(accumulator, x)
    return xsum.xsum_round(accumulator)


def numpy_fold(ranks: list[Array]) -> Array:
    total = ranks[0].copy()
    for rank in ranks[1:]:
        total += rank
    return total


def races(dtype: str) -> Iterator[Contest]:
    generator = np.random.default_rng(0)
    x = generator.standard_normal(N).astype(dtype)
    rivals: dict[str, Any] = {
        "Numba `fastmath`": (partial(fastmath_sum, x), 1.1),
        "`np.sum`": (x.sum, None),
    }
    if importlib.util.find_spec("torch"):
        import torch

        torch.set_num_threads(1)
        rivals["`torch.sum`"] = (torch.from_numpy(x).sum, 1)
    yield Contest("`reduce`", partial(reduce, x), rivals)

    square = generator.standard_normal((4096, 4096)).astype(dtype)
    for axis in (0, 1):
        along = partial(np.sum, square, axis)
        yield Contest(
            f"`reduce`, axis {axis} of 4096×4096",
            partial(reduce, square, axis=axis),
            {"`np.sum`": (along, 1.25)},
        )

    turned = x[: 3000**2].reshape(3000, 3000).T
    yield Contest(
        "`reduce`, all of a column-major 3,000 × 3,000",
        partial(reduce, turned),
        {"`np.sum`": (turned.sum, 2)},
    )

    # xsum and fsum get their input in the form that suits them, converted before the clock starts.
    wide = x.astype(np.float64)
    listed = wide.tolist()
    assert xsum_large(wide) == math.fsum(listed) == exact_sum(x, dtype="float64")
    yield Contest(
        "`exact_sum`",
        partial(exact_sum, x),
        {"`np.sum`": (x.sum, 1), "xsum": (partial(xsum_large, wide), 1 / 3)},
    )
    yield Contest(
        "`exact_sum`",
        partial(exact_sum, x),
        {"`math.fsum`": (partial(math.fsum, listed), 1 / 50)},
        7,
    )
    spread = np.ldexp(x, generator.integers(-100, 101, N, dtype=np.int32))
    yield Contest(
        "`exact_sum`, exponents over 2^±100",
        partial(exact_sum, spread),
        {"`np.sum`": (spread.sum, 3)},
    )
    opposed = generator.permutation(np.concatenate([spread[: N // 2], -spread[: N // 2]]))
    yield Contest(
        "The same, cancelling to zero",
        partial(exact_sum, opposed),
        {"`np.sum`": (opposed.sum, None)},
    )
    for work, shape, axis, target in (
        ("the short axis of 10⁶ × 5", (10**6, 5), 1, 2),
        ("down the columns of 5 × 10⁶", (5, 10**6), 0, 10),
        ("rows of 384", (N // 384, 384), 1, 1.2),
        ("rows of 768", (N // 768, 768), 1, 1.2),
    ):
        table = x[: math.prod(shape)].reshape(shape)
        ours, rival = partial(exact_sum, table, axis=axis), partial(np.sum, table, axis)
        yield Contest(f"`exact_sum`, {work}", ours, {"`np.sum`": (rival, target)})

    ranks = list(generator.standard_normal((8, 4 << 20)).astype(dtype))
    loop = partial(numpy_fold, ranks), 0.9 if dtype == "float32" else None
    yield Contest(
        "`fold_ranks`, 8 ranks of 4 Mi",
        partial(wb.fold_ranks, ranks, workers=1),
        {"NumPy's `+=` loop": loop},
    )

    small = x[:1000].copy()
    for name, function in FUNCTIONS.items():
        yield Contest(
            f"`{name}`, 1,000 values",
            partial(function, small),
            {"`np.sum`": (partial(np.sum, small), 3)},
            calls=500,
        )
    for name, function in FUNCTIONS.items():
        rivals = {"1 thread": (partial(function, x, workers=1), None)}
        if importlib.util.find_spec("torch"):
            torch.set_num_threads(2)
            rivals["`torch.sum`, 2 threads"] = (torch.from_numpy(x).sum, None)
        yield Contest(f"`{name}`, 2 threads", partial(function, x, workers=2), rivals, rest=0.05)


if __name__ == "__main__":
    sys.exit(show(table(races, "Work")))
