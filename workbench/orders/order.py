"""An order of addition, which is a tree; its trace on data; and where two traces first part."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from workbench.arrays.adapter import Array, as_array
from workbench.lazy import drawn_by
from workbench.numerics.bits import patterns_of, with_bits
from workbench.numerics.formats import Format, FormatLike, convert, wider
from workbench.numerics.jit import ieee_mode
from workbench.numerics.operations import Op, working_formats
from workbench.orders import trees
from workbench.orders.evaluator import evaluate_nodes
from workbench.orders.trees import parse, write


@drawn_by("views.trees:paint_order")
class Order:
    """An immutable binary tree over the leaves 0 to n - 1, in which a+b is the same as b+a.

    Get one from `Order.parse` or from `workbench.orders`. It draws itself.

    Parameters
    ----------
    children : array_like of int
        Row k holds the two operands of node n + k. The nodes are then numbered afresh, as the text
        is read, so the last one is the root.

    Examples
    --------
    >>> import workbench as wb
    >>> order = wb.Order.parse("(2+(1+0))")
    >>> order, order.n, order.depth
    (Order.parse('((0+1)+2)'), 3, 2)
    """

    def __init__(self, children: Any) -> None:
        self._children = trees.normalise(children)
        self._children.flags.writeable = False

    @staticmethod
    def parse(text: str) -> "Order":
        """Read an order such as `((0+1)+(2+3))`."""
        return Order(parse(text))

    @property
    def children(self) -> Array:
        return self._children.view()  # A view of a read-only array cannot be made writable.

    @property
    def n(self) -> int:
        return len(self._children) + 1

    @property
    def depth(self) -> int:
        """The most additions that any leaf goes through."""
        return self._depth

    @cached_property
    def _depth(self) -> int:
        return int(trees.heights(self._children)[-1])

    @ieee_mode
    def evaluate(
        self,
        x: Any,
        op: Op | str = "sum",
        accumulate: FormatLike | None = None,
        *,
        dtype: FormatLike | None = None,
    ) -> "Trace":
        """Combine `x` in this order, and keep every node.

        Parameters
        ----------
        x : array_like
            A value for each leaf, taken in row-major order.
        op : Op or str
            Such as "sum", "product" or "max".
        accumulate : dtype or str, optional
            What every node is rounded to. Unlike `reduce`, by default it keeps a narrow format.
        dtype : dtype or str, optional
            The result's format. By default it is that of the input.

        Returns
        -------
        Trace

        Examples
        --------
        >>> import numpy as np
        >>> import workbench as wb
        >>> wb.orders.left_fold(3).evaluate(np.float16([2048, 1, 1]))
        sum = float16 2048 (6800); 2 of 2 additions rounded
        """
        op, values = Op(op), as_array(x)
        accumulator, result = working_formats(op, values.dtype, dtype, accumulate, at_least=None)
        if values.size != self.n:
            raise ValueError(f"this order has {self.n} leaves, but x has {values.size} values")
        inputs = values.astype(Format.of(values.dtype).dtype, order="C").reshape(-1)
        nodes = evaluate_nodes(self._children, inputs, op, accumulator, result)
        return Trace(self, op, inputs, *nodes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Order) and np.array_equal(self._children, other._children)

    def __hash__(self) -> int:
        return hash(self._children.tobytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return Order, (self._children,)

    def __str__(self) -> str:
        return write(self._children)

    def __repr__(self) -> str:
        if self.n <= 32:
            return f"Order.parse({str(self)!r})"
        return f"<Order of {self.n:,} leaves, {self.depth:,} deep>"


@drawn_by("views.trees:paint_trace")
@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """An order evaluated on data. It draws itself.

    `values` holds the 2n - 1 nodes in the accumulator's format: the leaves, then the additions.
    For a float sum, `errors` holds what each node lost (at a leaf, in converting the input), and
    last what converting the root to the result lost: 2n in all. While the sum is finite, the result
    plus all the errors is exactly the true sum. For other reductions `errors` is None.

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> trace = wb.orders.left_fold(2).evaluate(np.float32([2**24, 1]))
    >>> print(trace.result, trace.errors)
    1.6777216e+07 [0. 0. 1. 0.]
    """

    order: Order
    op: Op
    inputs: Array
    result: Any
    values: Array
    errors: Array | None

    def __repr__(self) -> str:
        result = f"{self.result.dtype} {with_bits(self.result)}"
        if self.errors is None:
            return f"{self.op} = {result}"
        errors = self.errors[self.order.n : -1]
        beyond = np.count_nonzero(np.isnan(errors))
        rounded = f"{np.count_nonzero(errors) - beyond:,} of {len(errors):,} additions rounded"
        return f"{self.op} = {result}; {rounded}" + (f", {beyond:,} not finite" if beyond else "")


@drawn_by("views.trees:paint_difference")
@dataclass(frozen=True, eq=False, repr=False)
class Difference:
    """The first set of leaves that both orders total, and for which they get different bits.

    Examples
    --------
    >>> import workbench as wb
    >>> both = wb.orders.left_fold(3), wb.orders.right_fold(3)
    >>> found = wb.orders.first_difference(*both, [0.1, 0.2, 0.3])
    >>> found.leaves, found.where
    (array([0, 1, 2]), 'leaves 0 to 2')
    """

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
    """Where two orders first disagree on `x`. They can part and still end on the same bits.

    Parameters
    ----------
    first, second : Order
        Of one size. "First" is by the text of `first`, so no smaller shared total inside differs.
    x : array_like
        A value for each leaf.
    op : Op or str
        Such as "sum", "product" or "max".
    accumulate : dtype or str, optional
        What every node is rounded to. By default it is the format of `x`.

    Returns
    -------
    Difference or None
        None if every total that they share agrees.

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> x = np.float32([2**24, 1, 1, -(2**24)])
    >>> wb.orders.first_difference(wb.orders.left_fold(4), wb.orders.pairwise(4), x)
    The orders first part at the sum of leaves 0 to 3: 0 (00000000) and 1 (3f800000)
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
