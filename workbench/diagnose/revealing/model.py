"""All that decides a revealed function's bits, and the replay of it."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from workbench.backends import cpu
from workbench.diagnose.compensated import compensated_sum
from workbench.diagnose.revealing.probes import WIDTHS
from workbench.numerics.formats import FLOAT64, Array, Format
from workbench.numerics.jit import helper, kernel
from workbench.numerics.rounding import Grid, convert, round_to_grid, settle_nans
from workbench.orders import Order


class Scaling(NamedTuple):
    """The total is converted to `format`, and then divided or multiplied in it."""

    divides: bool
    factor: float
    format: Format

    def apply(self, total: Array) -> Array:
        total, factor = (convert(np.asarray(each), self.format) for each in (total, self.factor))
        return np.asarray(total / factor if self.divides else total * factor)

    def __repr__(self) -> str:
        return f"{'divided' if self.divides else 'multiplied'} by {self.factor:.9g}"


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """`method` is "tree", "exact", "kahan" or "neumaier". For all but a tree there is one width.

    An addition is done in the widest format of its operands and itself, then rounded to its own.
    """

    method: str
    n: int
    source: Format
    operands: int
    widths: Array  # For each addition, a place in WIDTHS.
    order: Order | None = None
    fused: Array = dataclasses.field(default_factory=lambda: np.zeros(0, bool))  # For each leaf.
    terms: Format | None = None  # What each value or product is first rounded to, if not `source`.
    scaling: Scaling | None = None
    starts_at_zero: bool = False  # Then a total of -0 becomes +0.
    result: Format = FLOAT64

    def total(self, x: Array, y: Array | None) -> float:
        with np.errstate(all="ignore"):
            terms = convert(x if y is None else x * y, self.terms or self.source)
        if self.order is None:
            accumulator = WIDTHS[self.widths[0]]
            if self.method == "exact":
                return float(cpu.exact_total(terms, 1).rounded(accumulator))
            return compensated_sum(self.method, terms, accumulator)
        nodes = np.append(convert(terms, FLOAT64), np.empty(self.n - 1))
        factors = np.array([x, y], np.float64) if self.fused.any() else np.empty((2, 0))
        grids = np.array([Grid.of(each) for each in WIDTHS], np.float64)
        _add_each_node(self.order.children, nodes, self.widths, grids, self.fused, factors)
        return float(nodes[-1])

    def finished(self, total: float) -> Any:
        value = np.array(total + 0.0 if self.starts_at_zero else total)
        with np.errstate(all="ignore"):
            value = self.scaling.apply(value) if self.scaling else value
        return settle_nans(convert(value, self.result))[()]


@intrinsic
def _fused_multiply_add(_typing: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda _context, builder, _signature, values: builder.fma(*values)


@helper
def _rounded(value: float, grid: Array) -> float:
    return round_to_grid(value, Grid(int(grid[0]), int(grid[1]), grid[2], grid[3]))


@helper
def _sticky_sum(a: float, b: float) -> float:
    """In float64, rounded to odd, so that rounding it again does no harm."""
    total = a + b
    lost = b - (total - a) if abs(a) >= abs(b) else a - (total - b)
    is_even = math.ldexp(math.frexp(total)[0], 52) % 1 == 0
    return np.nextafter(total, lost * math.inf) if abs(lost) > 0 and is_even else total


@kernel
def _add_each_node(
    children: Array, nodes: Array, widths: Array, grids: Array, fused: Array, factors: Array
) -> None:
    n, has_products = len(children) + 1, factors.shape[1] > 0
    for row in range(n - 1):
        first, second, widest = children[row, 0], children[row, 1], widths[row]
        for child in (first, second):
            if child >= n:
                widest = max(widest, widths[child - n])
        if has_products and second < n and fused[second]:
            first, second = second, first
        a, b = nodes[first], nodes[second]
        if has_products and second < n and fused[second]:
            b = factors[0, second] * factors[1, second]
        is_fused = has_products and first < n and fused[first]
        if is_fused and grids[widest, 0] == 53:
            total = _fused_multiply_add(factors[0, first], factors[1, first], b)
        elif is_fused:
            total = _sticky_sum(factors[0, first] * factors[1, first], b)
        else:
            total = a + b
        nodes[n + row] = _rounded(_rounded(total, grids[widest]), grids[widths[row]])
