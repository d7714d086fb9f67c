"""A puzzle's verdict: the finding on top, its evidence, and the hint below."""

import linecache
import re
import textwrap
from typing import Any, Final, cast

import numpy as np

from workbench.orders import Trace
from workbench.orders.order import difference_of
from workbench.puzzles.verdicts import Cells, Lines, Shares, Trees, Verdict
from workbench.tokens.checking.report import Report
from workbench.views.palette import BLUE, FAINT, GREEN, GREY, INK, ORANGE, PAPER, RED, SKY, tint
from workbench.views.picture import SHOWN_PIXELS, Picture
from workbench.views.sheet import LEFT, LINE, RIGHT, TOP, WIDTH, Sheet, clipped, fitting
from workbench.views.tokens import paint_report
from workbench.views.trees import SideBySide, paint_side_by_side, paint_trace

_ROW: Final = 0.17
_CONTEXT: Final = 6  # Lines of source on either side of a marked one.
_IN_A_KERNEL: Final = re.compile(r"def | +\S")
_NOTES_LEFT: Final = 5.75
_KINDS: Final = tint([FAINT, SKY, RED, ORANGE], [0.5, 0.55, 0.85, 0.35])


class _Framed:
    """A sheet on which another painter's picture gets the verdict for its title, and a hint."""

    def __init__(self, sheet: Sheet, verdict: Verdict) -> None:
        self._sheet, self._verdict = sheet, verdict

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sheet, name)

    def begin(self, height: float, _title: str, subtitle: str) -> None:
        sheet, verdict = self._sheet, self._verdict
        colour = GREEN if verdict.passed else RED
        warned = [f"Line {e.location.line}: {e.problem}. {e.remedy}" for e in verdict.warnings]
        advice = [verdict.hint.replace("`", ""), *warned]
        lines = [line for each in advice for line in textwrap.wrap(each, 116)]
        lines += [verdict.setting] * bool(subtitle)
        band = LINE * len(lines) + 0.16 * bool(lines)
        sheet.begin(height + band + 0.1, verdict.headline, subtitle or verdict.setting)
        sheet.boxes(0, 0, 0.11, height + band + 0.1, colour)
        sheet.boxes(LEFT, height, RIGHT - LEFT, band, tint(colour, 0.1))
        sheet.text(LEFT + 0.1, height + 0.08 + LINE / 2, ("Hint" if any(advice) else ""), bold=True)
        for row, line in enumerate(lines):
            ink = GREY if line == verdict.setting else INK
            sheet.text(LEFT + 0.55, height + 0.08 + LINE * (row + 0.5), line, 9, ink)


def _paint_legend(sheet: Sheet, left: float, y: float, entries: dict[str, Any]) -> None:
    for place, (name, colour) in enumerate(entries.items()):
        sheet.boxes(left + 1.4 * place, y - 0.07, 0.14, 0.14, colour)
        sheet.text(left + 1.4 * place + 0.2, y, name, 8.5, GREY)


def _paint_row(sheet: Sheet, top: float, kinds: Any, first: int | None, width: float) -> None:
    left = LEFT + width * np.arange(len(kinds))
    sheet.boxes(left, top, width - 0.02, 0.22, _KINDS[kinds])
    if first is None:
        return
    numbers = fitting([str(first + place) for place in range(len(kinds))], width, 6.5)
    inks = np.where(kinds == 2, PAPER, INK)
    sheet.labels(left + width / 2 - 0.01, top + 0.11, numbers, 6.5, inks)


def _paint_cells(cells: Cells, sheet: Sheet) -> None:
    rows = cells.kinds.reshape(-1, cells.kinds.shape[-1])
    across = 32 if rows.size <= 256 else 128
    starts = [(r, start) for r in range(len(rows)) for start in range(0, rows.shape[1], across)]
    tops = [TOP + 0.2 + 0.24 * place + 0.08 * row for place, (row, _) in enumerate(starts)]
    sheet.begin(tops[-1] + 0.65, "", "")
    by_row = ", row by row" if len(rows) > 1 else ""
    by_row += f", {across} to a line" if across > 32 else ""
    sheet.text(LEFT, TOP + 0.03, f"The elements of {cells.name}{by_row}", bold=True)
    for top, (row, start) in zip(tops, starts, strict=True):
        first = None if row and len(starts) == len(rows) else start  # Columns are numbered once.
        _paint_row(sheet, top, rows[row, start : start + across], first, (RIGHT - LEFT) / across)
    named = enumerate(cells.legend, 1)
    _paint_legend(sheet, LEFT, tops[-1] + 0.42, {name: _KINDS[k] for k, name in named if k in rows})


def _paint_lines(lines: Lines, sheet: Sheet) -> None:
    marked = [(at.path, at.line) for _, at in lines.marks]
    near = {(path, line + by) for path, line in marked for by in range(-_CONTEXT, _CONTEXT + 1)}
    rows = sorted(at for at in near if at in marked or _IN_A_KERNEL.match(linecache.getline(*at)))
    ys = TOP + 0.05 + _ROW * (np.arange(len(rows)) + 0.5)
    bottom = ys[-1] + 0.2
    sheet.begin(bottom + 0.1 + 0.6 * bool(lines.is_right), "", "")
    sheet.boxes(LEFT, TOP, _NOTES_LEFT - 0.3 - LEFT, bottom - TOP - 0.07, tint(GREY, 0.07))
    free = TOP  # Notes on one line, or on neighbours, must not cover each other.
    for (what, _), at in sorted(zip(lines.marks, marked, strict=True), key=lambda each: each[1]):
        colour, y = ORANGE if free == TOP else BLUE, ys[rows.index(at)]
        level = max(y, free + 0.1)
        free = level + 0.14
        sheet.boxes(LEFT, y - _ROW / 2, _NOTES_LEFT - 0.3 - LEFT, _ROW, tint(colour, 0.3))
        sheet.arrows([[(_NOTES_LEFT + 0.05, level), (_NOTES_LEFT - 0.28, y)]], colour, 1.4)
        sheet.text(_NOTES_LEFT + 0.12, level, what, 9)
    texts = [f"{at[1]:3} {clipped(linecache.getline(*at).rstrip(), 76)}" for at in rows]
    sheet.labels(
        LEFT + 0.03, ys, texts, 7.5, [INK if at in marked else GREY for at in rows], "left"
    )
    if lines.is_right:
        right, seeds = sum(lines.is_right), len(lines.is_right)
        luck = f"The bits were right under {right} of {seeds} seeds"
        sheet.text(
            LEFT, bottom + 0.12, luck + (", but nothing promises that" if right else ""), bold=True
        )
        _paint_row(sheet, bottom + 0.28, 2 - np.array(lines.is_right), 0, 0.3)
        _paint_legend(sheet, _NOTES_LEFT, bottom + 0.39, {"right": _KINDS[1], "wrong": _KINDS[2]})


def _paint_shares(shares: Shares, sheet: Sheet) -> None:
    (additions, limit), left, base = shares, LEFT + 0.55, TOP + 1.6
    sheet.begin(base + 0.4, "", "")
    scale, width = 1.3 / additions.max(), (RIGHT - left) / len(additions)
    sheet.text(LEFT, TOP + 0.03, "Additions by each thread", bold=True)
    colours = np.where(additions > limit, RED, SKY)
    lefts, heights = left + width * np.arange(len(additions)), additions * scale
    sheet.boxes(lefts, base - heights, max(0.85 * width, 0.03), heights, colours)
    sheet.lines([[(left, base), (RIGHT, base)]], GREY)
    sheet.lines([[(left, base - limit * scale), (RIGHT, base - limit * scale)]], INK, dashed=True)
    sheet.text(RIGHT, base - limit * scale - 0.11, f"the limit: {limit}", 8.5, INK, "right")
    sheet.labels(left - 0.08, [base, base - 1.3], ["0", str(additions.max())], 8, GREY, "right")
    sheet.text(left, base + 0.14, "thread 0", 8.5, GREY)
    sheet.text(RIGHT, base + 0.14, f"thread {len(additions) - 1:,} of the grid", 8.5, GREY, "right")


def paint_verdict(verdict: Verdict, sheet: Sheet) -> None:
    if isinstance(sheet.figure, Picture):  # Eleven of these must fit in a notebook of 1 MB.
        sheet.figure.set_dpi(SHOWN_PIXELS / WIDTH)
    sheet = cast(Sheet, _Framed(sheet, verdict))
    match evidence := verdict.evidence:
        case Trees(names, traces):
            paint_side_by_side(SideBySide(names, traces, difference_of(*traces)), sheet)
        case Trace():
            paint_trace(evidence, sheet)
        case Report():
            paint_report(evidence, sheet)
        case Lines():
            _paint_lines(evidence, sheet)
        case Cells():
            _paint_cells(evidence, sheet)
        case Shares():
            _paint_shares(evidence, sheet)
        case None:
            sheet.begin(TOP - 0.05, "", "")
