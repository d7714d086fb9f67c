"""The lessons on how rounding errors grow, spread and stall: experiments, pictures, explorers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from workbench import orders
from workbench.arrays.adapter import Array
from workbench.course.explorer import (
    ACCUMULATOR,
    WIDE_FORMAT,
    entry,
    explorer,
    menu,
    powers_of_two,
    slider,
    steps,
)
from workbench.data import adversarial, cancelling, gradient_like, well_behaved
from workbench.diagnose.bounds import growth
from workbench.files.numerals import typed_numeral
from workbench.lazy import drawn_by
from workbench.numerics.bits import hex_of, patterns_of, short_decimal, ulps, with_bits
from workbench.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Format, convert
from workbench.orders import recipes
from workbench.orders.summation import Summation
from workbench.reductions.sums import exact_sum
from workbench.views.diagnoses import paint_distances
from workbench.views.palette import BLUE, GREEN, GREY, PINK, RED, tint
from workbench.views.sheet import (
    HEIGHT,
    LINE,
    Chart,
    Scale,
    Sheet,
    decades,
    power_of_ten,
    round_numbers,
)
from workbench.words import counted, joined

# From a length, a format and a seed.
DATA: Final[dict[str, Callable[[int, str, int], Array]]] = {
    "well_behaved": well_behaved,
    "gradient_like": gradient_like,
    "cancelling": lambda n, dtype, seed: cancelling(n, 1000, dtype, seed),
    "adversarial": adversarial,
}

_TRIALS: Final = 4
_COLOURS: Final = (RED, BLUE, GREEN, PINK)
_RECIPES: Final[dict[str, recipes.Recipe]] = {
    "left_fold": recipes.LEFT_FOLD,
    "pairwise": recipes.PAIRWISE,
    "canonical": recipes.CANONICAL,
}


@drawn_by("course.rounding:paint_curves")
@dataclass(frozen=True, repr=False)
class ErrorCurves:
    """For each order and position, the worst error over some data sets, and its bound."""

    format: Format
    positions: Array
    errors: dict[str, Array]
    bounds: dict[str, Array]
    is_relative: bool  # Then the positions are condition numbers, and otherwise lengths.
    trials: int = _TRIALS

    def __repr__(self) -> str:
        measure = "relative error" if self.is_relative else "error / sum of |x|"
        return "\n".join(
            f"{name} in {self.format} at {self.positions[-1]:.7g}:"
            f" {measure} {errors[-1]:.6e}, bound {self.bounds[name][-1]:.3e}"
            for name, errors in self.errors.items()
        )


def _error_curves(positions: Array, batches: list[Array], is_relative: bool) -> ErrorCurves:
    """Each batch has a data set in each row. An error is a share of |sum(x)|, or of sum(|x|)."""
    found = Format.of(batches[0].dtype)
    errors, bounds = ({name: np.empty(len(batches)) for name in _RECIPES} for _ in range(2))
    for index, batch in enumerate(batches):
        n, wide = batch.shape[1], convert(batch, FLOAT64)
        total, magnitude = exact_sum(wide, axis=1), exact_sum(np.abs(wide), axis=1)
        # What rounding the total to float64 lost: as much as the errors of float64 data.
        rest = exact_sum(np.column_stack([wide, -total]), axis=1)
        scale = np.abs(total) if is_relative else magnitude
        for name, recipe in _RECIPES.items():
            results = Summation(recipe, found, FLOAT64)(batch)
            shares = np.abs(results - total - rest) / scale
            errors[name][index] = np.inf if np.isnan(shares).any() else shares.max()
            bounds[name][index] = growth(n, recipe.depth(n), found) * (magnitude / scale).max()
    return ErrorCurves(found, positions, errors, bounds, is_relative)


def _seeds(seed: int) -> range:
    return range(seed * _TRIALS, (seed + 1) * _TRIALS)


@drawn_by("course.rounding:paint_spread")
@dataclass(frozen=True, repr=False)
class Spread:
    """One data set's sum in many orders."""

    n: int
    exact: Any
    results: Array
    source: str = "random orders"

    @property
    def distinct(self) -> int:
        return len(np.unique(patterns_of(self.results)))

    @property
    def ulps(self) -> Array:
        """The signed distance of each finite result from the exact sum."""
        finite = self.results[np.isfinite(self.results)]
        return np.asarray(ulps(finite, self.exact) * np.where(finite < self.exact, -1.0, 1.0))

    def __repr__(self) -> str:
        return (
            f"{len(self.results)} {self.source} give {self.distinct} sums, from"
            f" {hex_of(self.results.min())} to {hex_of(self.results.max())};"
            f" the exact sum is {hex_of(self.exact)}"
        )


@drawn_by("course.rounding:paint_stall")
@dataclass(frozen=True, repr=False)
class Stall:
    """The running totals of a loop that adds one value `n` times, in each of a few formats."""

    addend: float
    n: int
    accumulator: Format | None  # None if each format adds in itself.
    totals: dict[str, Array]
    stuck: dict[str, int]  # For the formats in which it stops growing: after how many values.
    rounded: dict[str, Any]  # For those that cannot hold the addend: what they add instead.

    def __repr__(self) -> str:
        return "\n".join(
            f"{name}: {with_bits(totals[-1])}"
            + (f", unchanged since value {self.stuck[name]:,}" if name in self.stuck else "")
            for name, totals in self.totals.items()
        )


def _growth_words(curves: ErrorCurves) -> tuple[str, str, str]:
    fold, tree = curves.errors["left_fold"][-1], curves.errors["pairwise"][-1]
    title = f"At {curves.positions[-1]:,} values, "
    if np.isinf([fold, tree]).any():
        title += f"a {'pairwise sum' if np.isinf(tree) else 'left fold'} overflows {curves.format}"
    elif tree:
        ratio = f"{fold / tree:,.1f}" if fold >= tree else f"{fold / tree:.2g}"
        title += f"a left fold's error is {ratio} times a pairwise sum's"
    else:
        title += "a pairwise sum is still exact"
    return title, "number of values", "error / sum of |x|"


def _cancellation_words(curves: ErrorCurves) -> tuple[str, str, str]:
    errors = curves.errors["pairwise"]
    lost = np.flatnonzero(errors >= 1)
    condition = power_of_ten(round(np.log10(curves.positions[lost[0] if len(lost) else -1])))
    title = f"At a condition number of {condition}, "
    if len(lost):
        title += "even a pairwise sum has no digit right"
    else:
        title += f"a pairwise sum's relative error is {errors[-1]:.2g}"
    return title, "condition number: sum of |x| / |sum of x|", "relative error: error / |sum of x|"


def paint_curves(curves: ErrorCurves, sheet: Sheet) -> None:
    title, across, up = (_cancellation_words if curves.is_relative else _growth_words)(curves)
    subtitle = f"Added in {curves.format}; the worst of {curves.trials} data sets."
    subtitle += " Dashed: the bound, which only an overflow can pass."
    if not all(each.all() for each in curves.errors.values()):
        subtitle += " An error of 0 has no dot."
    sheet.begin(HEIGHT, title, subtitle)
    with np.errstate(divide="ignore"):
        x = np.log10(curves.positions)
        errors, bounds = (np.log10(list(each.values())) for each in (curves.errors, curves.bounds))
    ticks = decades(x, 10)
    ticks = ticks[(ticks >= x[0]) & (ticks <= x[-1] + 1e-9)]
    horizontal = Scale(across, ticks, power_of_ten, (x[0], x[-1]))
    chart = Chart(
        sheet, horizontal, Scale(up, decades(np.append(errors, bounds)), power_of_ten), 1.45
    )
    named = []
    for name, error, bound, colour in zip(curves.errors, errors, bounds, _COLOURS, strict=False):
        points, limit = chart.points(x, error), chart.points(x, bound)
        sheet.lines([limit], tint(colour, 0.7), 1, dashed=True)
        sheet.lines([points], colour, 1.8)
        sheet.dots(points[:, 0], points[:, 1], 4.5, colour)
        overflows = " (overflows)" if np.isinf(curves.errors[name]).any() else ""
        named += [(points, name + overflows, colour), (limit, f"{name} bound", colour)]
    chart.name_lines(named)


def paint_spread(spread: Spread, sheet: Sheet) -> None:
    outcome = f"{spread.distinct:,} different sums" if spread.distinct > 1 else "the same bits"
    title = f"{len(spread.results):,} {spread.source} give {outcome}"
    if not len(spread.ulps):
        title = f"All {len(spread.results):,} {spread.source} overflow"
    subtitle = f"The same {spread.n:,} {spread.exact.dtype} values each time."
    subtitle += f" Their exact sum is {short_decimal(spread.exact)}."
    if overflowed := len(spread.results) - len(spread.ulps):
        subtitle += f" {counted(overflowed, 'sum')} overflowed."
    sheet.begin(HEIGHT, title, subtitle)
    paint_distances(sheet, spread.ulps, "exact sum", spread.source)


def paint_stall(stall: Stall, sheet: Sheet) -> None:
    stuck = [f"{name} at {short_decimal(stall.totals[name][-1])}" for name in stall.stuck]
    lost = [name for name, totals in stall.totals.items() if np.isinf(totals[-1])]
    findings = [f"stops growing: {', '.join(stuck)}"] if stuck else []
    findings += [f"overflows in {joined(lost)}"] if lost else []
    title = f"The total {'. It '.join(findings)}" if findings else "No total stops growing"
    subtitle = f"A loop adds {short_decimal(stall.addend)} to its total {stall.n:,} times"
    wide = f", in a {stall.accumulator} accumulator. Each total is shown in the data's format."
    subtitle += wide if stall.accumulator else "."
    added = [f"{float(value):.9g} in {name}" for name, value in stall.rounded.items()]
    notes = [f"On the way in, it is rounded to about {joined(added)}."] if added else []
    sheet.begin(HEIGHT + LINE * len(notes), title, subtitle)
    sheet.notes(HEIGHT + 0.02, notes)
    counts = np.unique(np.linspace(1, stall.n, 400).astype(int))
    curves = {name: totals[counts - 1].astype(float) for name, totals in stall.totals.items()}
    true_sums = stall.addend * counts
    reached = np.concatenate([true_sums, *curves.values()])
    up = Scale("running total", round_numbers(0, reached[np.isfinite(reached)].max()))
    chart = Chart(sheet, Scale.of_counts("values added", stall.n), up, 1.75)
    named = [(chart.points(counts, true_sums), f"true sum {true_sums[-1]:.10g}", GREY)]
    sheet.lines([named[0][0]], tint(GREY, 0.3), 6)
    for (name, curve), colour in zip(curves.items(), _COLOURS, strict=False):
        points = chart.points(counts, curve)
        sheet.lines([points], colour, 1.8)
        end = "overflows" if name in lost else short_decimal(stall.totals[name][-1])
        named.append((points, f"{name} {end}", colour))
        if name in stall.stuck:
            sheet.dots(chart.x(stall.stuck[name]), chart.y(curve[-1]), 6, colour)
    chart.name_lines(named)


@explorer(
    n=steps("up to", powers_of_two(8, 20)),
    data=menu("data", list(DATA)),
    dtype=WIDE_FORMAT,
    seed=slider("seed"),
)
def explore_length(
    *, n: int = 2**14, data: str = "well_behaved", dtype: str = "float32", seed: int = 0
) -> ErrorCurves:
    """Error against the number of values, as a share of sum(|x|), with the bounds.

    Parameters
    ----------
    n : int
        The most values: a power of two from 2**8 to 2**20.
    data : {"well_behaved", "gradient_like", "cancelling", "adversarial"}
        Which function of `workbench.data` makes the values.
    dtype : str
        The format's name.
    seed : int
        Picks the data.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> errors = wb.views.explore_length(n=1024).result.errors
    >>> print(errors["left_fold"][-1] > errors["pairwise"][-1])
    True
    """
    lengths = 2 ** np.arange(3, n.bit_length())
    batches = [
        np.stack([DATA[data](int(k), dtype, each) for each in _seeds(seed)]) for k in lengths
    ]
    return _error_curves(lengths, batches, is_relative=False)


@explorer(n=steps("size", powers_of_two(4, 16)), dtype=WIDE_FORMAT, seed=slider("seed"))
def explore_condition(*, n: int = 512, dtype: str = "float32", seed: int = 0) -> ErrorCurves:
    """Relative error against the condition number, up to one past the format's digits.

    Parameters
    ----------
    n : int
        How many values: a power of two from 2**4 to 2**16.
    dtype : str
        The format's name.
    seed : int
        Picks the data.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_condition(dtype="float16").result.positions.tolist()
    [1.0, 10.0, 100.0, 1000.0, 10000.0, 100000.0, 1000000.0]
    """
    digits = math.ceil(Format.of(dtype).precision * math.log10(2)) + 2
    conditions = np.array([float(10**power) for power in range(0, digits + 1, 1 + digits // 12)])
    batches = [
        np.stack([cancelling(n, k, dtype, each) for each in _seeds(seed)]) for k in conditions
    ]
    return _error_curves(conditions, batches, is_relative=True)


@explorer(
    n=steps("size", powers_of_two(3, 14)),
    count=steps("orders", [50, 100, 200, 500, 1000, 2000]),
    seed=slider("seed"),
    data=menu("data", list(DATA)),
    dtype=WIDE_FORMAT,
)
def explore_spread(
    *,
    n: int = 512,
    count: int = 100,
    seed: int = 0,
    data: str = "gradient_like",
    dtype: str = "float32",
) -> Spread:
    """The sums that one data set gives in many random orders.

    Parameters
    ----------
    n : int
        How many values: a power of two from 2**3 to 2**14.
    count : int
        How many orders.
    seed : int
        Picks the data.
    data : {"well_behaved", "gradient_like", "cancelling", "adversarial"}
        Which function of `workbench.data` makes the values.
    dtype : str
        The format's name.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_spread(count=50).result.distinct
    5
    """
    x = DATA[data](n, dtype, seed)
    results = [orders.random(n, each).evaluate(x).result for each in range(count)]
    return Spread(n, exact_sum(x), np.array(results))


@explorer(
    addend=entry("add"),
    n=steps("times", [100, 200, 500, 1000, 2000, 5000, 10_000, 50_000]),
    accumulate=ACCUMULATOR,
)
def explore_stall(*, addend: str = "1", n: int = 5000, accumulate: str = "") -> Stall:
    """A running total in float16 and bfloat16, which stops growing.

    Parameters
    ----------
    addend : str
        The number that is added, as it is typed.
    n : int
        How many times.
    accumulate : {"", "float32", "float64"}
        The format to add in. Blank is that of the values.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_stall(addend="1").result.stuck
    {'bfloat16': 256, 'float16': 2048}
    """
    typed, accumulator = (
        typed_numeral(addend, FLOAT64),
        Format.of(accumulate) if accumulate else None,
    )
    value = float(typed.stored)
    least, most = 2.0 ** (FLOAT16.min_exponent - FLOAT16.precision + 1), FLOAT16.largest
    if not least <= value <= most:
        raise ValueError(f"add a positive number that float16 holds: from {least:.1g} to {most:g}")
    loop, totals, stuck, rounded = orders.left_fold(n), {}, {}, {}
    for found in (BFLOAT16, FLOAT16, FLOAT32):
        numeral = typed_numeral(typed.text, found)
        if numeral.lost:
            rounded[found.name] = numeral.stored
        nodes = loop.evaluate(np.full(n, numeral.stored), accumulate=accumulator).values
        running = np.concatenate([nodes[:1], nodes[n:]])
        totals[found.name] = convert(running, found)
        if np.isfinite(running[-1]) and running[-1] == running[-2]:
            stuck[found.name] = int(np.argmax(running == running[-1])) + 1
    return Stall(value, n, accumulator, totals, stuck, rounded)
