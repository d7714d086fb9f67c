"""One array, summed in every order of the catalogue."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Final, NamedTuple

import numpy as np

from workbench import orders
from workbench.arrays.adapter import Array, as_count, flat_part
from workbench.backends.cpu.exact import exact_total
from workbench.diagnose.bounds import error_bound
from workbench.diagnose.progress import Progress
from workbench.lazy import drawn_by
from workbench.numerics.bits import hex_of, short_decimal, ulps
from workbench.numerics.exact import ExactTotal
from workbench.numerics.formats import (
    FLOAT64,
    Format,
    FormatLike,
    convert,
    float_format,
    round_fraction,
    settle_nans,
)
from workbench.numerics.jit import ieee_mode
from workbench.numerics.operations import Op, working_formats
from workbench.orders import recipes
from workbench.orders.order import Order
from workbench.orders.recipes import Recipe
from workbench.orders.streaming import STRETCH, Terms, total_of
from workbench.orders.summation import Summation
from workbench.words import ambiguous_truth, counted, layout, printable

RANDOM_UP_TO: Final = 1 << 20  # A random order has no shorter description than its tree.
GRID_LAUNCH: Final = (128, 256)

_RECIPES: Final[dict[str, recipes.Recipe]] = {
    "left_fold": recipes.LEFT_FOLD,
    "right_fold": recipes.RIGHT_FOLD,
    "pairwise": recipes.PAIRWISE,
    "halving": recipes.HALVING,
    "canonical": recipes.CANONICAL,
    "numpy_sum": recipes.NUMPY_SUM,
    "grid": recipes.grid_launch(*GRID_LAUNCH),
}


class Row(NamedTuple):
    """What one order gives."""

    name: str
    result: Any
    bits: str
    ulps: int | None  # Signed steps from the exact sum to the result; None if either is not finite.
    error: float  # The result less the true sum.
    bound: float  # No data of this length and sum(|x|) gives this order a larger error.
    depth: int


@drawn_by("views.diagnoses:paint_comparison")
@ambiguous_truth("`.distinct`")
@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`exact` is the true sum rounded once to the data's format, and `exact_float64` to float64."""

    n: int
    accumulator: Format
    exact: Any
    exact_float64: float
    condition: float  # sum(|x|) / |sum(x)|: how much cancellation magnifies the rounding errors.
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()  # What was taken from a table.
    is_finite: bool = True  # Whether every value is.

    @property
    def results(self) -> dict[str, Any]:
        return {row.name: row.result for row in self.rows}

    @property
    def distinct(self) -> int:
        """How many different results the orders give. It is 1 too if all overflow alike."""
        return len({row.bits for row in self.rows})

    @property
    def overflowed(self) -> list[str]:
        """The orders whose result is not finite, although every value is."""
        return [row.name for row in self.rows if self.is_finite and not math.isfinite(row.result)]

    @property
    def outcome(self) -> str:
        """In words. Results that are not finite never count as agreeing."""
        count, lost = len(self.rows), len(self.overflowed)
        if not self.is_finite:
            return f"a value is not finite, so none of the {count} orders gives a finite sum"
        if lost == count:
            return f"all {count} orders overflow"
        results = counted(
            len({row.bits for row in self.rows if math.isfinite(row.result)}), "result"
        )
        if not lost:
            return f"{count} orders give {results}"
        verb = "overflows" if lost == 1 else "overflow"
        return f"{lost} of {count} orders {verb}, and the rest give {results}"

    def __repr__(self) -> str:
        widened = (
            "" if self.accumulator.dtype == self.exact.dtype else f", added in {self.accumulator}"
        )
        table = [
            ("order", "result", "bits", "ulps", "error", "bound"),
            ("exact", short_decimal(self.exact), hex_of(self.exact), "", "", ""),
        ]
        for row in self.rows:
            bound = "overflows" if row.name in self.overflowed else f"{row.bound:.2e}"
            figures = signed(row.ulps), f"{row.error:+.2e}", bound
            table.append((row.name, short_decimal(row.result), row.bits, *figures))
        return (
            f"{counted(self.n, f'{self.exact.dtype} value')}{widened}: {self.outcome}\n"
            f"true sum {true_sum_of(self)}, condition number {self.condition:.3g}"
            f"\n\n{layout(table)}"
        ) + "".join(f"\n{line}" for line in remarks_on(self))


def true_sum_of(comparison: Comparison) -> str:
    is_beyond = comparison.is_finite and math.isinf(comparison.exact_float64)
    return "beyond float64" if is_beyond else repr(comparison.exact_float64)


def remarks_on(comparison: Comparison) -> list[str]:
    """The cause of an overflow, and the notes."""
    causes, name = [], comparison.exact.dtype
    if comparison.is_finite and not math.isfinite(comparison.exact):
        causes = [f"The true sum is itself too large for {name}."]
    elif comparison.overflowed:
        causes = [f"The true sum fits {name}, so the overflow is on the way; exact_sum avoids it."]
    return [*causes, *map(printable, comparison.notes)]


def signed(steps: int | None) -> str:
    return "n/a" if steps is None else f"{steps:+,}" if steps else "0"


def _exact_sums(terms: Terms) -> tuple[ExactTotal, Fraction]:
    """Of the values, and of their sizes."""
    total = magnitude = ExactTotal()
    for start in range(0, terms.n, STRETCH):
        values = terms.stretch(start, STRETCH)
        with np.errstate(invalid="ignore"):
            total += exact_total(values, 1)
            magnitude += exact_total(np.abs(values), 1)
    return total, magnitude.fraction


def _orders(n: int, worlds: list[int], seed: int) -> Iterator[tuple[str, Order | Recipe, int]]:
    """Each with its name and its depth."""
    shards = {
        f"sharded_{w}": recipes.Shards(w, recipes.LEFT_FOLD, recipes.LEFT_FOLD) for w in worlds
    }
    for name, recipe in (_RECIPES | shards).items():
        yield name, recipe, recipe.depth(n)
    if n <= RANDOM_UP_TO:
        yield "random", (order := orders.random(n, seed)), order.depth


@ieee_mode
def compare_array(
    values: Array, accumulate: FormatLike | None, worlds: Iterable[int], seed: int, bar: Progress
) -> Comparison:
    """It goes a stretch at a time, so that memory does not grow with the array."""
    source = float_format(values.dtype, "compare")
    accumulator, _ = working_formats(Op.SUM, source, None, accumulate)
    shard_counts = [as_count(world, "a world", least=1) for world in worlds]
    if not (n := values.size):
        raise ValueError("there are no values to compare")
    ways, fetched = list(_orders(n, shard_counts, seed)), 0

    def fetch(start: int, stop: int) -> Array:
        nonlocal fetched
        fetched += stop - start
        bar.reach(fetched / (n * (len(ways) + 1)))
        return convert(flat_part(values, start, stop), source)

    total, magnitude = _exact_sums(Terms(n, fetch))
    exact, true_sum = total.rounded(source), total.fraction
    terms = Terms(n, lambda start, stop: convert(fetch(start, stop), accumulator))
    whole = terms.fetch(0, n) if n <= STRETCH else None

    def summed(order: Order | Recipe) -> Any:
        summation = Summation(order, accumulator, source)
        if whole is not None or isinstance(order, Order):
            return summation(terms.fetch(0, n) if whole is None else whole)
        with np.errstate(all="ignore"):
            return summation.finished(settle_nans(np.asarray(total_of(order, terms))))

    def judge(name: str, order: Order | Recipe, depth: int) -> Row:
        result = summed(order)
        steps, error, bound = None, math.nan, math.nan
        if total.is_finite:
            bound = error_bound(n, depth, true_sum, magnitude, source, accumulator)
            error = float(result)
            if math.isfinite(error):
                error = float(round_fraction(Fraction(error) - true_sum, FLOAT64))
        if math.isfinite(result) and math.isfinite(exact):
            steps = ulps(result, exact) * (1 if result > exact else -1)
        return Row(name, result, hex_of(result), steps, error, bound, depth)

    if not total.is_finite or not magnitude:
        condition = math.nan
    else:
        condition = (
            float(round_fraction(magnitude / abs(true_sum), FLOAT64)) if true_sum else math.inf
        )
    rows = tuple(judge(*each) for each in ways)
    wide = float(total.rounded(FLOAT64))
    return Comparison(n, accumulator, exact, wide, condition, rows, is_finite=total.is_finite)
