"""A block's accesses from left to right, with the barriers that stay and those that can go."""

from typing import Final

import numpy as np

from workbench.tokens.checking.barriers import Elimination
from workbench.tokens.checking.findings import Race, Uncovered
from workbench.views.sheet import (
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    LEFT,
    LINE,
    PAPER,
    RED,
    RIGHT,
    TOP,
    Sheet,
    clipped,
    tint,
)

_MOST_ACCESSES: Final = 24
_MOST_ROWS: Final = 8
_MOST_NOTES: Final = 6
_MARGIN: Final = 1.95  # For the names of the rows.
_ROW: Final = 0.46


def _pair(witness: Race | Uncovered | str) -> tuple[int, ...]:
    if isinstance(witness, str):
        return ()
    pair = (witness.first, witness.second) if isinstance(witness, Race) else witness
    return tuple(sorted(access.number for access in pair))


def _why(witness: Race | Uncovered | str | None) -> str:
    if isinstance(witness, Race):
        return f"stays, or {witness.first.name} and {witness.second.name} race on {witness.element}"
    if isinstance(witness, Uncovered):
        return f"stays, or the flag in {witness.flag.name} does not cover {witness.data.name}"
    return "can go" if witness is None else f"stays: {witness}"


def paint_elimination(found: Elimination, sheet: Sheet) -> None:
    shown = [each for each in found.execution.accesses[:_MOST_ACCESSES] if each.block == 0]
    places = sorted({each.place for each in shown})
    rows = {place: min(row, _MOST_ROWS - 1) for row, place in enumerate(places)}
    names = places if len(places) <= _MOST_ROWS else [*places[: _MOST_ROWS - 1], "other tiles"]
    barriers = list(found.barriers.values())
    notes = [
        f"barrier {each.number} {_why(found.kept.get(each))}" for each in barriers[:_MOST_NOTES]
    ]
    notes += [f"and {len(barriers) - _MOST_NOTES:,} more"] * (len(barriers) > _MOST_NOTES)
    races = found.report.races[:1]
    notes += [f"{race.first.name} and {race.second.name} race on {race.element}" for race in races]
    top, bottom = TOP + 0.3, TOP + 0.6 + _ROW * len(names)
    subtitle = (
        "One block, unrolled. A filled circle writes and a hollow one loads. An arc is a pair that"
        " needs a barrier; a red one has none."
    )
    title = f"{clipped(found.execution.name, 30)}: {found.summary}"
    sheet.begin(bottom + 0.35 + LINE * len(notes), title, subtitle)
    step = (RIGHT - _MARGIN) / (len(shown) + 1)
    at = [
        (_MARGIN + step * (each.number + 1), top + 0.4 + _ROW * rows[each.place]) for each in shown
    ]
    ys = top + 0.4 + _ROW * np.arange(len(names))
    sheet.lines([[(_MARGIN, y), (RIGHT, y)] for y in ys], FAINT)
    sheet.labels(LEFT, ys, [clipped(name, 24) for name in names], 8, GREY, "left")
    sheet.text(RIGHT, bottom + 0.06, "program order →", 8, GREY, "right")
    sheet.text(LEFT, top - 0.12, "barrier", 8, GREY)
    passages = [p for p in found.execution.barriers if p.block == 0 and p.position <= len(shown)]
    for place, passage in enumerate(passages := passages[: 2 * _MOST_ACCESSES]):
        beside = [k for k, other in enumerate(passages) if other.position == passage.position]
        x = _MARGIN + step * (passage.position + (beside.index(place) + 1) / (len(beside) + 1))
        stays = (barrier := found.barriers[passage.operation]) in found.kept
        sheet.lines(
            [[(x, top), (x, bottom - 0.08)]], INK if stays else GREEN, 1.8, dashed=not stays
        )
        sheet.labels(x, top - 0.12, [str(barrier.number)], 8.5, INK if stays else GREEN, bold=True)
    for witnesses, colour in ((found.kept.values(), BLUE), (races, RED)):
        pairs = [pair for pair in map(_pair, witnesses) if pair and pair[1] < len(shown)]
        sheet.arcs([(at[a], at[b]) for a, b in pairs], colour, 1.5, rise=0.22)
    x, y = np.reshape(at, (-1, 2)).T
    sheet.dots(x, y, 17, tint([BLUE if each.writes else PAPER for each in shown], 0.35), INK)
    sheet.labels(x, y, [str(each.number) for each in shown], 8.5)
    sheet.notes(bottom + 0.3, notes)
