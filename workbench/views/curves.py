"""How rounding errors grow, spread and stall."""

from typing import Final

import numpy as np

from workbench.diagnose.divergence import ErrorCurves, Spread, Stall
from workbench.diagnose.schedules import Drift
from workbench.numerics.bits import short_decimal
from workbench.numerics.formats import Array
from workbench.views.chart import HEIGHT, Chart, Scale, decades, power_of_ten, round_numbers
from workbench.views.sheet import BLUE, GREEN, GREY, INK, PINK, RED, SKY, Sheet, tint
from workbench.words import counted

_COLOURS: Final = (RED, BLUE, GREEN, PINK)
_MOST_BARS: Final = 61


def _paint_curves(curves: ErrorCurves, sheet: Sheet, title: str, across: str, up: str) -> None:
    subtitle = f"Added in {curves.format}; the worst of {curves.trials} data sets."
    sheet.begin(HEIGHT, title, f"{subtitle} Dashed: the bound that no data can pass.")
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


def paint_growth(curves: ErrorCurves, sheet: Sheet) -> None:
    fold, tree = curves.errors["left_fold"][-1], curves.errors["pairwise"][-1]
    title = f"At {curves.positions[-1]:,} values, "
    if np.isinf([fold, tree]).any():
        title += f"the sum overflows {curves.format}"
    elif tree:
        title += f"a left fold's error is {fold / tree:,.1f} times a pairwise sum's"
    else:
        title += "a pairwise sum is still exact"
    _paint_curves(curves, sheet, title, "number of values", "error / sum of |x|")


def paint_cancellation(curves: ErrorCurves, sheet: Sheet) -> None:
    lost = curves.positions[curves.errors["pairwise"] >= 1]
    title = "Each tenfold rise in the condition number costs about one digit"
    if len(lost):
        first = power_of_ten(round(np.log10(lost[0])))
        title = f"By a condition number of {first}, even a pairwise sum has no digit right"
    _paint_curves(
        curves, sheet, title, "condition number: sum of |x| / |sum of x|", "relative error"
    )


def paint_spread(spread: Spread, sheet: Sheet) -> None:
    outcome = f"{spread.distinct:,} different sums" if spread.distinct > 1 else "the same bits"
    title = f"{len(spread.results):,} {spread.source} give {outcome}"
    subtitle = f"The same {spread.n:,} {spread.exact.dtype} values each time."
    subtitle += f" Their exact sum is {short_decimal(spread.exact)}."
    if overflowed := len(spread.results) - len(spread.ulps):
        subtitle += f" {counted(overflowed, 'sum')} overflowed."
    sheet.begin(HEIGHT, title, subtitle)
    paint_distances(sheet, spread.ulps, "exact sum", spread.source)


def paint_distances(
    sheet: Sheet, ulps: Array, exact: str, counts_of: str, including: float = 0
) -> Chart:
    """A histogram of signed distances from an exact value."""
    low, high = ulps.min(initial=min(including, -2)), ulps.max(initial=max(including, 2))
    # An odd number of ulps to a bar, so that one bar is centred on the exact sum.
    width = 2 * np.ceil(((high - low + 1) / _MOST_BARS - 1) / 2) + 1
    centres, counts = np.unique(np.round(ulps / width) * width, return_counts=True)
    across = Scale(
        f"distance from the {exact}, in ulps", round_numbers(low - width, high + width, True)
    )
    chart = Chart(sheet, across, Scale.of_counts(counts_of, 1.1 * counts.max(initial=1)), 0.3)
    chart.bars(centres, width, counts, SKY)
    zero = float(chart.x(0))
    sheet.lines([[(zero, chart.top), (zero, chart.bottom)]], INK, 1, dashed=True)
    sheet.text(zero + 0.06, chart.top + 0.1, "exact", 8.5)
    return chart


def paint_stall(stall: Stall, sheet: Sheet) -> None:
    stuck = [f"{name} at {short_decimal(stall.totals[name][-1])}" for name in stall.stuck]
    title = f"The total stops growing: {', '.join(stuck)}" if stuck else "No total stops growing"
    subtitle = f"A loop adds {stall.addend:g} to its total {stall.n:,} times"
    subtitle += f", in a {stall.accumulator} accumulator." if stall.accumulator else "."
    if lost := [name for name, totals in stall.totals.items() if np.isinf(totals[-1])]:
        subtitle += f" It overflows in {' and '.join(lost)}."
    sheet.begin(HEIGHT, title, subtitle)
    steps = np.unique(np.linspace(1, stall.n, 400).astype(int))
    curves = {name: totals[steps - 1].astype(float) for name, totals in stall.totals.items()}
    true_sums = stall.addend * steps
    reached = np.concatenate([true_sums, *curves.values()])
    up = Scale("running total", round_numbers(0, reached[np.isfinite(reached)].max()))
    chart = Chart(sheet, Scale.of_counts("values added", stall.n), up, 1.75)
    named = [(chart.points(steps, true_sums), f"true sum {true_sums[-1]:.6g}", GREY)]
    sheet.lines([named[0][0]], tint(GREY, 0.3), 6)
    for (name, curve), colour in zip(curves.items(), _COLOURS, strict=False):
        points = chart.points(steps, curve)
        sheet.lines([points], colour, 1.8)
        named.append((points, f"{name} {short_decimal(stall.totals[name][-1])}", colour))
        if name in stall.stuck:
            sheet.dots(chart.x(stall.stuck[name]), chart.y(curve[-1]), 6, colour)
    chart.name_lines(named)


def paint_drift(drift: Drift, sheet: Sheet) -> None:
    rounds, pages = drift.distances.shape
    counts, numbers = np.count_nonzero(drift.distances, axis=1), np.arange(1, rounds + 1)
    title = f"Two runs agree on every bit of {pages:,} pages, in every round"
    subtitle = f"PageRank in float32, with one sum by the strategy {drift.strategy!r}, emulated."
    if counts.any():
        title = f"Two runs part in round {numbers[counts > 0][0]},"
        title += f" and up to {counts.max():,} of {pages:,} pages differ"
        subtitle += f" The largest gap is {counted(int(drift.distances.max()), 'ulp')}."
    sheet.begin(HEIGHT, title, subtitle)
    ticks = round_numbers(0, rounds, True)
    across = Scale("round", ticks[(ticks > 0) & (ticks <= rounds)], limits=(0.4, rounds + 0.6))
    chart = Chart(sheet, across, Scale.of_counts("pages whose bits differ", pages), 0.3)
    chart.bars(numbers, 1, counts, RED)
