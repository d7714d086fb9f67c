"""The two things that a recipe can combine: values, or the nodes of a growing tree."""

import numpy as np

from workbench.numerics.formats import Array
from workbench.numerics.operations import Op
from workbench.numerics.rounding import settle_nans
from workbench.orders.recipes import Reducer

_BATCH = 1 << 16


class Values:
    """Sums or multiplies items in their own format."""

    def __init__(self, op: Op = Op.SUM) -> None:
        self._ufunc: np.ufunc = np.multiply if op is Op.PRODUCT else np.add

    def total(self, recipe: Reducer, items: Array) -> Array:
        with np.errstate(all="ignore"):
            return settle_nans(np.asarray(recipe(items, self)))

    def pair(self, first: Array, second: Array) -> Array:
        return np.asarray(self._ufunc(first, second))

    def fold(self, items: Array) -> Array:
        length = items.shape[-1]
        totals = items[..., 0].copy()
        if totals.size >= 128 or length <= 16:
            for index in range(1, length):
                self._ufunc(totals, items[..., index], out=totals)
            return totals
        # `accumulate` must go from left to right, where `reduce` is free to choose.
        step = _BATCH // totals.size
        for start in range(1, length, step):
            batch = np.concatenate([totals[..., None], items[..., start : start + step]], axis=-1)
            totals = self._ufunc.accumulate(batch, axis=-1, dtype=items.dtype)[..., -1]
        return totals


class Nodes:
    """Records each combination as a new node. The leaves are 0 to n - 1."""

    def __init__(self, n: int) -> None:
        self.children = np.empty((n - 1, 2), np.int32)
        self._leaves = self._next = n

    def _reserve(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Numbers for new nodes, and the place for their children."""
        first, count = self._next, int(np.prod(shape))
        self._next += count
        rows = self.children[first - self._leaves :][:count]
        return np.arange(first, self._next, dtype=np.int32).reshape(shape), rows.reshape(*shape, 2)

    def pair(self, first: Array, second: Array) -> Array:
        nodes, children = self._reserve(first.shape)
        children[..., 0], children[..., 1] = first, second
        return nodes

    def fold(self, items: Array) -> Array:
        nodes, children = self._reserve(items[..., 1:].shape)
        running = np.concatenate([items[..., :1], nodes], axis=-1)
        children[..., 0], children[..., 1] = running[..., :-1], items[..., 1:]
        return running[..., -1]

    def graft(self, tree: Array, items: Array) -> Array:
        """Combine the last axis as the tree with these children does."""
        nodes, children = self._reserve(items[..., 1:].shape)
        renamed = np.concatenate([items, nodes], axis=-1)
        children[...] = renamed[..., tree]
        return renamed[..., -1]
