"""A comparison as a table, with each order's error beside its bound."""

import math
from typing import Final

import numpy as np

from workbench.diagnose.comparison import Comparison, signed
from workbench.numerics.bits import hex_of, short_decimal
from workbench.views.chart import decades, power_of_ten
from workbench.views.sheet import (
    ADVANCE,
    BLUE,
    FAINT,
    GREY,
    INK,
    LEFT,
    PAPER,
    RED,
    RIGHT,
    TOP,
    Sheet,
    tint,
)
from workbench.words import counted

_ROW: Final = 0.24
_SIZE: Final = 8.5


def _title(comparison: Comparison) -> str:
    orders, distinct = len(comparison.rows), comparison.distinct
    worst = max((abs(row.ulps) for row in comparison.rows if row.ulps is not None), default=0)
    title = f"{orders} orders give {distinct} different sums"
    if distinct == 1:
        title = f"All {orders} orders give the same bits"
    return title + (f", up to {counted(worst, 'ulp')} from the exact sum" if worst else "")


def _paint_errors(sheet: Sheet, comparison: Comparison, left: float, ys: np.ndarray) -> None:
    errors = np.array([abs(row.error) for row in comparison.rows])
    bounds = np.array([row.bound for row in comparison.rows])
    with np.errstate(all="ignore"):
        error_logs, bound_logs = np.log10(errors), np.log10(bounds)
    has_error, has_bound = np.isfinite(error_logs), np.isfinite(bound_logs)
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
    sheet.text(left, TOP + 0.05, "● size of the error", _SIZE, BLUE)
    sheet.text(left + 1.3, TOP + 0.05, "○ its bound", _SIZE, GREY)


def paint_comparison(comparison: Comparison, sheet: Sheet) -> None:
    rows, exact = comparison.rows, hex_of(comparison.exact)
    subtitle = counted(comparison.n, f"{comparison.exact.dtype} value")
    subtitle += f", added in {comparison.accumulator}. True sum {comparison.exact_float64!r}"
    if not math.isnan(comparison.condition):
        subtitle += f", condition number {comparison.condition:.3g}"
    ys = TOP + 0.05 + _ROW * np.arange(len(rows) + 2)
    sheet.begin(ys[-1] + 0.45, _title(comparison), f"{subtitle}.")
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
