"""The tuned CPU path: Numba kernels in explicit vectors, on a pool of threads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.arrays.adapter import Array, as_array
from workbench.backends.cpu import exact, ordered
from workbench.backends.cpu.layout import can_write_directly
from workbench.backends.protocol import Axes, Capabilities
from workbench.numerics.formats import Format
from workbench.numerics.operations import Op
from workbench.numerics.statistics import Statistic


def _sifted_sum(
    x: Array, axes: Axes, target: Format, workers: int | None, skips_nan: bool = False
) -> Array:
    from workbench.backends.cpu.statistics import exact_statistic  # A plain sum loads less.

    return exact_statistic(Statistic(skips_nan=skips_nan), [x], axes, target, workers)


class Cpu:
    capabilities = Capabilities("cpu", False, False)

    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers

    def adopt(self, x: Any) -> Array:
        return as_array(x)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.empty(shape, dtype)

    def download(self, array: Array) -> Array:
        return array

    def reduce(self, op: Op, arrays: Sequence[Array], axes: Axes, accumulator: Format) -> Array:
        return ordered.reduce(op, arrays, axes, accumulator, self.workers)

    def exact_sum(self, x: Array, axes: Axes, target: Format, skips_nan: bool) -> Array:
        if skips_nan:
            return _sifted_sum(x, axes, target, self.workers, skips_nan=True)
        return exact.exact_sum(x, axes, target, self.workers, _sifted_sum)

    def fold_ranks(self, ranks: Sequence[Array], scale: Array, out: Array | None) -> Array:
        if out is None or not can_write_directly(out, ranks):
            out = np.empty(ranks[0].shape, Format.of(ranks[0].dtype).dtype)
        ordered.fold_ranks(ranks, scale, out.reshape(-1), self.workers)
        return out

    def matmul(self, a: Array, b: Array, accumulator: Format, result: Format) -> Array:
        from workbench.backends.cpu.multiplying import matmul  # A sum need not load all that.

        return matmul(a, b, accumulator, result, self.workers)
