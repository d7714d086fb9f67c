"""What `compare`, `diff`, `explain` and `reveal` found."""

import math
import textwrap
from typing import Final

import numpy as np

from workbench.arrays.adapter import Array
from workbench.diagnose.compare import Comparison, signed
from workbench.diagnose.compare.orders import remarks_on, true_sum_of
from workbench.diagnose.diff import ArrayDiff, Diff
from workbench.diagnose.explain.reports import Explanation, Parting
from workbench.diagnose.reveal.parts import ADDS_ONLY
from workbench.diagnose.reveal.revelation import Revelation
from workbench.numerics.bits import hex_of, keys_of, short_decimal
from workbench.orders.evaluator import WIDTHS
from workbench.views.palette import (
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PAPER,
    PINK,
    RED,
    SKY,
    tint,
)
from workbench.views.sheet import (
    ADVANCE,
    HEIGHT,
    LEFT,
    LINE,
    RIGHT,
    TOP,
    Chart,
    Scale,
    Sheet,
    clipped,
    decades,
    power_of_ten,
    raised,
    round_numbers,
)
from workbench.views.trees import Tree, edges_for, height_for, paint_difference
from workbench.words import counted, printable

_ROW: Final = 0.24
_SIZE: Final = 8.5
_MAP_LEFT: Final = 5.05
_MOST_NOTES: Final = 9
_MOST_BARS: Final = 31  # So that each has room for its count.
_WIDTH_COLOURS: Final = np.array([PINK, GREEN, BLUE, ORANGE])
_VERDICT_TITLES: Final = {
    "verified": "Every addition was probed",
    "consistent": "A known order fits every probe",
    "exact": "The sum has no order",
    "compensated": "No tree describes the sum",
    "multi-term": "It adds a block of terms at a time",
    "nondeterministic": "The function is not repeatable",
    "unknown": "The order is unknown",
}


def _title(comparison: Comparison) -> str:
    orders, distinct = len(comparison.rows), comparison.distinct
    worst = max((abs(row.ulps) for row in comparison.rows if row.ulps is not None), default=0)
    title = f"{orders} orders give {distinct} different sums"
    if comparison.overflowed or not comparison.is_finite:
        title = comparison.outcome.capitalize()
    elif distinct == 1:
        title = f"All {orders} orders give the same bits"
    return title + (f", up to {counted(worst, 'ulp')} from the exact sum" if worst else "")


def _paint_errors(sheet: Sheet, comparison: Comparison, left: float, ys: np.ndarray) -> None:
    errors = np.array([abs(row.error) for row in comparison.rows])
    bounds = np.array([row.bound for row in comparison.rows])
    with np.errstate(all="ignore"):
        error_logs, bound_logs = np.log10(errors), np.log10(bounds)
    # No bound holds for a sum that overflows.
    overflows = np.array([row.name in comparison.overflowed for row in comparison.rows])
    bound_logs[overflows] = np.nan
    has_error, has_bound = np.isfinite(error_logs), np.isfinite(bound_logs)
    sheet.labels(left + 0.05, ys[overflows], ["overflows"] * overflows.sum(), _SIZE, RED, "left")
    if not has_bound.any():
        return
    ticks = decades(np.append(error_logs, bound_logs), most=int(2 * (RIGHT - left)))
    tick_x, error_x, bound_x = (
        np.interp(logs, ticks[[0, -1]], [left, RIGHT - 0.2])
        for logs in (ticks, error_logs, bound_logs)
    )
    top, bottom = ys[0] - 1.5 * _ROW, ys[-1] + _ROW / 2
    sheet.lines([[(x, top), (x, bottom)] for x in tick_x], FAINT, 0.7)
    for x, tick in zip(tick_x, ticks, strict=True):
        sheet.text(x, bottom + 0.12, power_of_ten(tick), 8, GREY, "center")
    slack = np.transpose([(error_x, ys), (bound_x, ys)], (2, 0, 1))
    sheet.lines(slack[has_bound & np.isfinite(errors)], tint(BLUE, 0.3), 2)
    sheet.dots(bound_x[has_bound], ys[has_bound], 6, PAPER, GREY)
    sheet.dots(error_x[has_error], ys[has_error], 7, BLUE)
    sheet.text(left, TOP + 0.05, "● size of the error, unless 0", _SIZE, BLUE)
    sheet.text(left + 1.8, TOP + 0.05, "○ its bound", _SIZE, GREY)


def paint_comparison(comparison: Comparison, sheet: Sheet) -> None:
    rows, exact = comparison.rows, hex_of(comparison.exact)
    subtitle = counted(comparison.n, f"{comparison.exact.dtype} value")
    subtitle += f", added in {comparison.accumulator}. True sum {true_sum_of(comparison)}"
    if not math.isnan(comparison.condition):
        subtitle += f", condition number {comparison.condition:.3g}"
    ys = TOP + 0.05 + _ROW * np.arange(len(rows) + 2)
    notes = remarks_on(comparison)
    sheet.begin(ys[-1] + 0.45 + LINE * len(notes), _title(comparison), f"{subtitle}.")
    sheet.notes(ys[-1] + 0.5, notes)
    sheet.boxes(LEFT - 0.08, ys[1::2] - _ROW / 2, RIGHT - LEFT + 0.16, _ROW, tint(GREY, 0.06))
    columns = [
        ["order", "exact", *(row.name for row in rows)],
        ["result", short_decimal(comparison.exact), *(short_decimal(row.result) for row in rows)],
        ["bits", exact, *(row.bits for row in rows)],
        ["ulps", "", *(signed(row.ulps) for row in rows)],
    ]
    widths = [max(map(len, column)) for column in columns]
    size = min(_SIZE, 5.4 / (sum(widths) + 9) / ADVANCE)
    rights = LEFT + (np.cumsum(np.add(widths, 3)) - 3) * size * ADVANCE
    columns[0] = [name.ljust(widths[0]) for name in columns[0]]
    # The digits from the first wrong one onward get a colour of their own.
    shared = [
        len(exact) - ((int(row.bits, 16) ^ int(exact, 16)).bit_length() + 3) // 4 for row in rows
    ]
    wrong = [row.bits[count:] for row, count in zip(rows, shared, strict=True)]
    columns[2][2:] = [exact[:count].ljust(len(exact)) for count in shared]
    for right, column in zip(rights, columns, strict=True):
        sheet.labels(right, ys, column, size, [GREY] + [INK] * (len(ys) - 1), "right")
    sheet.labels(rights[2], ys[2:], wrong, size, RED, "right", bold=True)
    _paint_errors(sheet, comparison, rights[-1] + 0.35, ys[2:])


def _paint_histogram(sheet: Sheet, histogram: dict[int, int]) -> None:
    if not histogram:
        sheet.text(LEFT, TOP + 0.08, "No difference here can be counted in ulps.", 9, GREY)
        return
    powers = np.array([steps.bit_length() - 1 for steps in histogram], int)
    last = max(powers.max(initial=0), 4)
    ticks = np.arange(0, last + 1, last // 8 + 1)

    def write(power: float) -> str:
        return str(2 ** int(power)) if power < 10 else f"2{raised(power)}"

    across = Scale(
        "ulps apart: each bar runs up to the next power of two", ticks, write, (-0.6, last + 0.6)
    )
    up = Scale.of_counts("elements", max(histogram.values(), default=1))
    Chart(sheet, across, up, RIGHT - _MAP_LEFT + 0.55).bars(powers, 1, [*histogram.values()], SKY)


def _paint_map(sheet: Sheet, name: str, found: ArrayDiff) -> None:
    if found.map is None:
        return
    (rows, columns), (down, across) = found.sheet_shape, found.map.shape
    top, width = TOP + 0.3, RIGHT - _MAP_LEFT
    height = min(HEIGHT - 0.62 - top, 0.6 * down)
    where = f"Where {clipped(name, 26)} differs" if name else "Where they differ"
    sheet.text(_MAP_LEFT, TOP + 0.08, where, bold=True)
    sheet.boxes(_MAP_LEFT, top, width, height, PAPER, FAINT)
    y, x = np.nonzero(found.map)
    shades = tint(RED, 0.3 + 0.7 * found.map[y, x] / found.map.max())
    is_shaded = len(np.unique(found.map[y, x])) > 1
    wide, tall = width / across, height / down
    sheet.boxes(_MAP_LEFT + wide * x, top + tall * y, wide, tall, shades)
    sheet.text(_MAP_LEFT, top + height + 0.16, "0", 8.5, GREY)
    sheet.text(RIGHT, top + height + 0.16, f"{columns - 1:,}", 8.5, GREY, "right")
    axis = "index along the last axis" + ("; darker where more differ" if is_shaded else "")
    sheet.text(_MAP_LEFT + width / 2, top + height + 0.4, axis, align="center")
    if rows > 1:
        sheet.text(_MAP_LEFT - 0.05, top + 0.06, "0", 8.5, GREY, "right")
        sheet.text(_MAP_LEFT - 0.05, top + height - 0.06, f"{rows - 1:,}", 8.5, GREY, "right")


def paint_diff(found: Diff, sheet: Sheet) -> None:
    notes = [printable(found.headline)] * bool(found.headline) + found.remarks + found.details
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES - 1 :] = ["... print it for more"]
    notes += found.conditions[:_MOST_NOTES]
    mapped = [(name, each) for name, each in found.differing.items() if each.map is not None]
    top = HEIGHT if mapped else TOP
    subtitle = "; ".join(found.causes) or "Every name, shape, type and bit is the same."
    sheet.begin(top + LINE * len(notes) + 0.05, found.summary, subtitle)
    if mapped:
        _paint_histogram(sheet, found.histogram)
        _paint_map(sheet, *mapped[0])
    sheet.notes(top + 0.05, notes)


def paint_distances(
    sheet: Sheet, ulps: Array, exact: str, counts_of: str, including: float = 0
) -> Chart:
    """A histogram of signed distances from an exact value."""
    low, high = ulps.min(initial=min(including, -2)), ulps.max(initial=max(including, 2))
    # An odd number of ulps to a bar, so that one bar is centred on the exact sum.
    width = 2 * np.ceil(((high - low + 1) / _MOST_BARS - 1) / 2) + 1
    distances, repeats = np.unique(ulps, return_counts=True)
    centres, firsts, bar = np.unique(
        np.round(distances / width) * width, return_index=True, return_inverse=True
    )
    counts = np.bincount(bar, repeats).astype(int)
    axis = f"distance from the {exact}, in ulps"
    if width > 1:
        axis += f". A bar spans {width:,.0f} ulps, and has a stripe for each different result"
    across = Scale(axis, round_numbers(low - width, high + width, True))
    chart = Chart(sheet, across, Scale.of_counts(counts_of, 1.1 * counts.max(initial=1)), 0.3)
    # Each stripe reaches down to the axis, so the highest are drawn first.
    tops = np.cumsum(repeats) - (np.cumsum(counts) - counts)[bar]
    shades = np.where((np.arange(len(bar)) - firsts[bar]) % 2, BLUE, SKY)
    chart.bars(centres[bar][::-1], width, tops[::-1], shades[::-1])
    zero, peak = float(chart.x(0)), float(chart.y(counts[centres == 0].sum()))
    gap = 0.17 if peak < chart.bottom else 0  # For that bar's count.
    pieces = [(chart.top, peak - gap), (peak, chart.bottom)]
    sheet.lines([[(zero, y) for y in piece] for piece in pieces], INK, 1, dashed=True)
    sheet.labels(chart.x(centres), chart.y(counts) - 0.08, list(map(str, counts)), 7)
    sheet.text(zero, chart.top - 0.09, "exact", 8.5, INK, "center")
    return chart


def paint_explanation(found: Explanation, sheet: Sheet) -> None:
    notes = repr(found).splitlines()[1:-1]
    can_place = np.isfinite([float(found.result), float(found.exact)]).all()
    top = HEIGHT + LINE if can_place else TOP
    sheet.begin(top + LINE * len(notes) + 0.05, found.summary, found.judgement)
    sheet.notes(top + 0.05, notes)
    if not can_place:
        return
    finite = found.landings[np.isfinite(found.landings.astype(float))]
    keys = keys_of(np.append(finite, [found.result, found.exact])).tolist()
    *distances, result = (float(key - keys[-1]) for key in keys[:-1])
    # A stalled sum would squeeze all the others into one bar.
    reach = max(3 * np.quantile(np.abs([0, *distances]), 0.9), 1.5 * abs(result), 4)
    near = np.array([each for each in distances if abs(each) <= reach])
    exact = f"exact {found.quantity}"
    chart = paint_distances(sheet, near, exact, "known ways", including=result)
    bars = f"The bars count {counted(len(near), 'way')} to get the {found.quantity}"
    bars += f", for the first {found.noun}" if len(found.cases) > 1 else ""
    if hidden := len(found.landings) - len(near):
        bars += f", and leave out {hidden:,} that land far off or are not finite"
    sheet.text(LEFT, HEIGHT + 0.02, f"{bars}.", 8.5, GREY)
    x = float(chart.x(result))
    sheet.lines([[(x, chart.top + 0.25), (x, chart.bottom)]], RED, 1.8)
    is_right = x > (LEFT + RIGHT) / 2
    x += -0.06 if is_right else 0.06
    sheet.text(x, chart.top + 0.33, "your result", 8.5, RED, "right" if is_right else "left", True)


def paint_parting(found: Parting, sheet: Sheet) -> None:
    if found.difference and found.methods:
        first, second = (
            f"{clipped(method.name, 30)} (1 of {len(each.matches):,} that fit)"
            if len(each.matches) > 1
            else clipped(method.name, 48)
            for method, each in zip(found.methods, (found.first, found.second), strict=True)
        )
        if len(found.first.cases) > 1:
            first, second = (
                f"{name}, for {found.first.noun} [{found.index}]" for name in (first, second)
            )
        paint_difference(found.difference, sheet, (first, second))
        return
    notes = repr(found).splitlines()[:-2]
    sheet.begin(
        TOP + LINE * len(notes), "No two orders are known that part here", "Each result by itself:"
    )
    sheet.notes(TOP, notes)


def paint_revelation(found: Revelation, sheet: Sheet) -> None:
    title = f"{found.verdict.capitalize()} after {counted(found.calls, 'call')}: "
    is_part = found.words.startswith(ADDS_ONLY)
    title += "it sums a part of its input" if is_part else _VERDICT_TITLES[found.verdict].lower()
    subtitle, *more = textwrap.wrap(clipped(found.words, 330), 118) or [""]
    top, model = TOP + 0.18 * len(more), found.model
    bottom = top + (height_for(found.order) if found.order else 0)
    sheet.begin(bottom + (0.05 if found.order else -0.05), title, subtitle)
    for line, text in enumerate(more):
        sheet.text(LEFT, 0.73 + 0.18 * line, text, 9.5, GREY)
    if not (model and model.order):
        return
    tree = Tree(sheet, model.order, *edges_for(model.n), top - 0.1, bottom)
    tree.branches()
    tree.kinds(model.widths, _WIDTH_COLOURS)
    used = np.unique(model.widths)
    sheet.legend(
        bottom - 0.15, [f"rounded to {WIDTHS[each]}" for each in used], _WIDTH_COLOURS[used]
    )
