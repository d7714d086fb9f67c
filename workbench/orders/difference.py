"""Where two orders first part on the same data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.numerics.bits import patterns_of, with_bits
from workbench.numerics.formats import Array, Format, FormatLike, wider
from workbench.numerics.operations import Op
from workbench.numerics.rounding import convert
from workbench.orders import trees
from workbench.orders.order import Order, Trace


@dataclass(frozen=True, eq=False, repr=False)
class Difference:
    """The first set of leaves that both orders total, and for which they get different bits."""

    traces: tuple[Trace, Trace]
    nodes: tuple[int, int]  # Where each trace holds that total.
    leaves: Array

    @property
    def values(self) -> tuple[Any, Any]:
        return self.traces[0].values[self.nodes[0]], self.traces[1].values[self.nodes[1]]

    @property
    def where(self) -> str:
        """The leaves, in words."""
        count, lowest, highest = len(self.leaves), self.leaves[0], self.leaves[-1]
        if highest - lowest + 1 == count:
            return f"leaves {lowest} to {highest}"
        if count <= 6:
            return f"leaves {', '.join(map(str, self.leaves))}"
        return f"{count:,} leaves between {lowest} and {highest}"

    def __repr__(self) -> str:
        first, second = map(with_bits, self.values)
        total = f"the {self.traces[0].op} of {self.where}"
        return f"The orders first part at {total}: {first} and {second}"


def first_difference(
    first: Order, second: Order, x: Any, op: Op | str = "sum", accumulate: FormatLike | None = None
) -> Difference | None:
    """Where the orders first disagree on `x`, or None if every total that they share agrees.

    "First" is by the text of `first`, so no smaller shared total inside it differs. Two orders can
    part and still end on the same bits.
    """
    if not (isinstance(first, Order) and isinstance(second, Order)):
        raise TypeError("first_difference takes two orders, such as orders.left_fold(n), then x")
    if first.n != second.n:
        raise ValueError(f"the orders have {first.n} and {second.n} leaves; they must match")
    return difference_of(first.evaluate(x, op, accumulate), second.evaluate(x, op, accumulate))


def _shared(first: Order, second: Order) -> tuple[Array, Array]:
    """The nodes of each that total the same leaves."""
    n = first.n
    # Named by their places in the first order's text, the leaves of each of its nodes are a range.
    start, size = trees.spans(first.children)
    least, greatest = trees.extremes(second.children, start[:n])
    ranges = np.flatnonzero(greatest - least + 1 == trees.spans(second.children)[1])
    _, ours, theirs = np.intersect1d(
        start.astype(np.int64) * n + (start + size - 1),
        least[ranges].astype(np.int64) * n + greatest[ranges],
        assume_unique=True,
        return_indices=True,
    )
    return ours, ranges[theirs]


def _leaves_of(order: Order, node: int) -> Array:
    start, size = trees.spans(order.children)
    return np.flatnonzero(
        (start[: order.n] >= start[node]) & (start[: order.n] < start[node] + size[node])
    )


def first_unshared(first: Order, second: Order) -> Array:
    """For two different orders, the leaves of the first total that only `first` forms."""
    return _leaves_of(first, np.setdiff1d(np.arange(2 * first.n - 1), _shared(first, second)[0])[0])


def difference_of(first: Trace, second: Trace) -> Difference | None:
    ours, theirs = _shared(first.order, second.order)
    common = wider(Format.of(first.values.dtype), Format.of(second.values.dtype))
    a, b = convert(first.values[ours], common), convert(second.values[theirs], common)
    differs = patterns_of(a) != patterns_of(b)
    if not differs.any():
        return None
    node, other = ours[differs].min(), theirs[differs][ours[differs].argmin()]
    return Difference((first, second), (int(node), int(other)), _leaves_of(first.order, node))
