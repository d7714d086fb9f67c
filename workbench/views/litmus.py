"""A litmus test: its threads side by side, one execution drawn on them, and every outcome."""

import itertools
import math
from typing import Final, NamedTuple

import numpy as np

from workbench.lazy import drawn_by
from workbench.tokens.memory_model.outcomes import Litmus, Outcome
from workbench.views.palette import BLUE, FAINT, GREEN, GREY, INK, ORANGE, PAPER, RED, tint
from workbench.views.sheet import ADVANCE, LEFT, LINE, RIGHT, TOP, Sheet, clipped

_MOST_OUTCOMES: Final = 16
_MOST_ROWS: Final = 12
_MOST_NAMES: Final = 8
_ROW: Final = 0.46
_GAP: Final = 0.6


@drawn_by("views.litmus:paint_told")
class Told(NamedTuple):
    """A test's result under a title of the lesson's own."""

    result: Litmus
    title: str
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return "\n".join([self.title, *self.notes, repr(self.result)])


def _decisive(result: Litmus) -> Outcome | None:
    """One that settles the claim, if one does."""
    wanted = result.test.quantifier != "forall"
    deciding = [each for each in result.outcomes if each.satisfies == wanted]
    return next(iter(deciding or result.outcomes[:_MOST_OUTCOMES][::-1]), None)


def _table(result: Litmus, chosen: Outcome | None) -> list[tuple[tuple[int, ...], bool]]:
    """Values, and whether they are allowed. A small table shows the forbidden mixtures too."""
    allowed = [tuple(each.values.values()) for each in result.outcomes]
    choices = [sorted(set(column)) for column in zip(*allowed, strict=True)]
    is_small = allowed and math.prod(map(len, choices)) <= _MOST_OUTCOMES
    rows = list(itertools.product(*choices)) if is_small else allowed[:_MOST_OUTCOMES]
    if chosen is not None and (drawn := tuple(chosen.values.values())) not in rows:
        rows[-1] = drawn
    return [(row, row in allowed) for row in rows]


def _paint_threads(sheet: Sheet, result: Litmus, outcome: Outcome | None, top: float) -> None:
    test = result.test
    gap = min(_GAP, 2.4 / len(test.threads) - 0.15)
    width = (RIGHT - LEFT + gap) / len(test.threads) - gap
    lefts = LEFT + (width + gap) * np.arange(len(test.threads))
    heads = [f"P{k}: block {t.place[2]}, GPU {t.place[0]}" for k, t in enumerate(test.threads)]
    sheet.labels(lefts, top, heads, min(8.5, width / max(map(len, heads)) / ADVANCE), GREY, "left")
    reads = {} if outcome is None else outcome.witness.reads_from
    # An arrow to any but the next thread would cross the text.
    origins = {
        (read.row, read.thread): " ← first value" if write.thread < 0 else f" ← P{write.thread}"
        for read, write in reads.items()
        if write.thread < 0 or abs(write.thread - read.thread) != 1
    }
    cells = [
        (row, thread, clipped(text, 40) + origins.get((row, thread), ""))
        for row, texts in enumerate(test.rows[:_MOST_ROWS])
        for thread, text in enumerate(texts)
        if text
    ]
    if not cells:
        return
    rows, threads, texts = map(list, zip(*cells, strict=True))
    ys = top + 0.35 + _ROW * np.arange(_MOST_ROWS)
    sheet.boxes(lefts[threads], ys[rows] - 0.16, width, 0.32, tint(FAINT, 0.45))
    size = min(9.5, (width - 0.16) / max(map(len, texts)) / ADVANCE)
    sheet.labels(lefts[threads] + 0.08, ys[rows], texts, size, INK, "left")
    arrows = []
    for read, write in reads.items():
        if (read.row, read.thread) not in origins and max(read.row, write.row) < _MOST_ROWS:
            is_rightward = write.thread < read.thread
            start = lefts[write.thread] + width * is_rightward, ys[write.row]
            arrows.append((start, (lefts[read.thread] + width * (not is_rightward), ys[read.row])))
    sheet.arrows(arrows, BLUE, 1.4)


def _paint_outcomes(sheet: Sheet, result: Litmus, chosen: Outcome | None, top: float) -> None:
    names, table = list(result.test.observed)[:_MOST_NAMES], _table(result, chosen)
    if not table:
        return
    left = LEFT + 0.95
    width = min((RIGHT - left) / len(table), 1.3)
    lefts, height = left + width * np.arange(len(table)), 0.22 * len(names) + 0.36
    drawn = None if chosen is None else tuple(chosen.values.values())
    fills = [
        ORANGE if row == drawn else GREEN if is_allowed else PAPER for row, is_allowed in table
    ]
    sheet.boxes(lefts, top, width - 0.06, height, tint(fills, 0.3), FAINT)
    ys = top + 0.16 + 0.22 * np.arange(len(names) + 1)
    sheet.labels(LEFT, ys[:-1], [clipped(name, 12) for name in names], 8.5, GREY, "left")
    middles = lefts + width / 2 - 0.03
    for place, y in enumerate(ys[:-1]):
        sheet.labels(middles, y, [clipped(str(row[place]), int(width * 12)) for row, _ in table], 9)
    # The model may well allow what the test's own filter leaves out.
    missing = "left out" if "filter" in result.test.conditions else "forbidden"
    verdicts = ["allowed" if is_allowed else missing for _, is_allowed in table]
    colours = [INK if is_allowed else RED for _, is_allowed in table]
    sheet.labels(
        middles, ys[-1] + 0.03, verdicts, min(8.5, width / 10.5 / ADVANCE), colours, bold=True
    )


def paint_told(told: Told, sheet: Sheet) -> None:
    result, chosen = told.result, _decisive(told.result)
    middle = TOP + 0.45 + _ROW * min(len(result.test.rows), _MOST_ROWS)
    subtitle = "By the PTX memory model, not by a GPU."
    if chosen is not None and chosen.witness.reads_from:
        subtitle += " Arrows show where each load reads from, for the orange outcome."
    notes = list(told.notes)
    for count, most, what in (
        (len(result.outcomes), _MOST_OUTCOMES, "outcomes"),
        (len(result.test.rows), _MOST_ROWS, "rows"),
        (len(result.test.observed), _MOST_NAMES, "values of an outcome"),
    ):
        notes += [f"Only {most} of the {count:,} {what} are shown."] * (count > most)
    bottom = middle + 0.22 * min(len(result.test.observed), _MOST_NAMES) + 0.55
    sheet.begin(bottom + LINE * len(notes), told.title, subtitle)
    sheet.notes(bottom + 0.03, notes)
    _paint_threads(sheet, result, chosen, TOP + 0.05)
    _paint_outcomes(sheet, result, chosen, middle)


def paint_litmus(result: Litmus, sheet: Sheet) -> None:
    paint_told(
        Told(result, f"{clipped(result.test.name, 30)}: {clipped(result.summary, 130)}"), sheet
    )
