"""Where a tree's nodes go in a picture, and which of a big tree's nodes are shown at all.

The leaves stand as in the order's text, so no lines cross. Each addition then owns one gap between
neighbouring leaves, and is drawn under it. A big tree keeps the highest addition in each stretch of
gaps. That set holds the common ancestor of any two of its members, so it has the true tree's shape.
"""

import numpy as np

from workbench.numerics.formats import Array
from workbench.orders import Order
from workbench.orders.trees import heights, spans


class TreeLayout:
    """x runs from 0 to 1 across the leaves, and y from 0 at the leaves to 1 at the root."""

    def __init__(self, order: Order, most_tips: int) -> None:
        self._n = n = order.n
        self._children = order.children
        self._start, self._size = spans(order.children)
        self._heights = heights(order.children)
        self.leaves = np.empty(n, np.int32)  # From left to right.
        self.leaves[self._start[:n]] = np.arange(n, dtype=np.int32)

        # A power of two, so that the tips of a pairwise tree are whole subtrees.
        self.stretch = 1 << ((n - 1) // most_tips).bit_length()
        by_gap = np.zeros(-(-(n - 1) // self.stretch) * self.stretch, np.int32)  # Leaf 0 pads it.
        by_gap[self._start[order.children[:, 1]] - 1] = np.arange(n, 2 * n - 1, dtype=np.int32)
        self._stretches = by_gap.reshape(-1, self.stretch)
        self.nodes = self.largest_in_each_stretch(self._heights)
        self._levels = np.unique(np.append(self._heights[self.nodes], 0))
        self.x, self.y = self.place(self.nodes)
        # Between two cuts lies a tip: a run of leaves.
        self.cuts = np.concatenate([[0], self.x, [1]])
        self.tips = (self.cuts[:-1] + self.cuts[1:]) / 2

    def largest_in_each_stretch(self, sizes: Array) -> Array:
        """For each node that is shown, the one of greatest size among those that it stands for."""
        measured = np.where(self._stretches, sizes[self._stretches], -1)
        return np.asarray(self._stretches[np.arange(len(measured)), measured.argmax(axis=1)])

    def place(self, additions: Array) -> tuple[Array, Array]:
        x = self._start[self._children[additions - self._n, 1]] / self._n
        return x, np.interp(
            self._heights[additions], self._levels, np.linspace(0, 1, len(self._levels))
        )

    def span(self, node: int) -> tuple[float, float]:
        """From where to where its leaves lie."""
        return self._start[node] / self._n, (self._start[node] + self._size[node]) / self._n

    def elbows(self) -> Array:
        """For each tip and node but the root, a line: down, and then across to its parent."""
        points = np.zeros((2 * len(self.x) + 1, 2))
        points[0::2, 0], points[1::2, 0], points[1::2, 1] = self.tips, self.x, self.y
        lines = []
        for index, (x, y) in enumerate(points):
            # Of the nearest deeper point on either side, the parent is the less deep one.
            deeper = np.flatnonzero(points[:, 1] > y)
            after = int(np.searchsorted(deeper, index))
            if len(beside := points[deeper[max(after - 1, 0) : after + 1]]):
                parent_x, parent_y = beside[beside[:, 1].argmin()]
                lines.append([(x, y), (x, parent_y), (parent_x, parent_y)])
        return np.reshape(lines, (-1, 3, 2))
