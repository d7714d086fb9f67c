"""The barriers of a tile program, and the accesses that need them."""

from typing import Final

import numpy as np

from workbench.tokens.checking.execution import Access
from workbench.tokens.checking.races import Race, Uncovered
from workbench.tokens.checking.report import Elimination
from workbench.views.keys import PALE, Key, at_most, paint_keys
from workbench.views.palette import (
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    PAPER,
    RED,
    tint,
)
from workbench.views.sheet import LEFT, LINE, RIGHT, TOP, Sheet, clipped

_MOST_ROWS: Final = 8
_MOST_NOTES: Final = 6
_MOST_ACCESSES: Final = 24
_NAMES_MARGIN: Final = 1.95  # For the names of the rows.
_PLACE_ROW: Final = 0.46

_STAYS: Final = Key("line", INK, "a barrier that stays")
_GOES: Final = Key("line", GREEN, "a barrier that can go")
_DELETED: Final = Key("dashes", PALE, "a deleted barrier")
_GUARDED: Final = Key("line", BLUE, "one pair that needs a barrier")
_UNGUARDED: Final = Key("line", RED, "a race")


def _pair(witness: Race | Uncovered | str) -> tuple[int, ...]:
    if isinstance(witness, str):
        return ()
    pair = (witness.first, witness.second) if isinstance(witness, Race) else witness
    return tuple(sorted(access.number for access in pair))


def _why(witness: Race | Uncovered | str | None) -> str:
    if isinstance(witness, Race):
        a, b = witness.first, witness.second
        fault = "are unordered" if a.scope and b.scope else "race"
        return f"stays, or {a.name} and {b.name} {fault} on {witness.element}"
    if isinstance(witness, Uncovered):
        return f"stays, or the flag in {witness.flag.name} does not cover {witness.data.name}"
    return "can go" if witness is None else f"stays: {witness}"


def _row_names(accesses: list[Access]) -> list[str]:
    """Tiles of two sizes can have one index. The later is then named by its two ends."""
    firsts: dict[str, tuple[int, int]] = {}
    names = []
    for access in accesses:
        name, tensor = access.place, access.tensor
        if tensor and access.footprint and len(cells := access.footprint.cells):
            ends = int(cells[0]), int(cells[-1])
            if firsts.setdefault(name, ends) != ends:
                first, last = map(tensor.element, ends)
                name = f"{first} to {last.removeprefix(tensor.name)}"
        names.append(name)
    return names


def paint_elimination(found: Elimination, sheet: Sheet) -> None:
    shown = [each for each in found.execution.accesses[:_MOST_ACCESSES] if each.block == 0]
    row_names = _row_names(shown)
    places = sorted({*row_names})
    rows = {place: min(row, _MOST_ROWS - 1) for row, place in enumerate(places)}
    names = places if len(places) <= _MOST_ROWS else [*places[: _MOST_ROWS - 1], "other tiles"]
    every = found.barriers | found.deleted
    fates = {each: _why(found.kept.get(each)) for each in found.barriers.values()}
    notes = [f"barrier {b.number} {fates.get(b, 'is deleted')}" for b in sorted(every.values())]
    notes, races = at_most(notes, _MOST_NOTES + 1), found.report.races[:1]
    notes += [f"{race.first.name} and {race.second.name} race on {race.element}" for race in races]
    top, bottom = TOP + 0.3, TOP + 0.6 + _PLACE_ROW * len(names)
    count = sum(each.block == 0 for each in found.execution.accesses)
    part = f": the first {len(shown)} of its {count:,} accesses" if len(shown) < count else ""
    subtitle = (
        f"One block, with any loop unrolled{part}. A filled circle writes, and a hollow one loads."
    )
    title = f"{clipped(found.execution.name, 30)}: {found.summary}"
    sheet.begin(bottom + 0.65 + LINE * len(notes), title, subtitle)
    step = (RIGHT - _NAMES_MARGIN) / (len(shown) + 1)
    at = [
        (
            _NAMES_MARGIN + step * (each.number + 1),
            top + 0.4 + _PLACE_ROW * rows[row_names[each.number]],
        )
        for each in shown
    ]
    ys = top + 0.4 + _PLACE_ROW * np.arange(len(names))
    sheet.lines([[(_NAMES_MARGIN, y), (RIGHT, y)] for y in ys], FAINT)
    sheet.labels(LEFT, ys, [clipped(name, 24) for name in names], 8, GREY, "left")
    sheet.text(RIGHT, bottom + 0.06, "program order →", 8, GREY, "right")
    sheet.text(LEFT, top - 0.12, "barrier", 8, GREY)
    passages, keys = [p for p in found.passages if p.block == 0 and p.position <= len(shown)], []
    for place, passage in enumerate(passages := passages[: 2 * _MOST_ACCESSES]):
        beside = [k for k, other in enumerate(passages) if other.position == passage.position]
        x = _NAMES_MARGIN + step * (
            passage.position + (beside.index(place) + 1) / (len(beside) + 1)
        )
        barrier, is_deleted = every[passage.operation], passage.operation in found.deleted
        keys.append(key := _DELETED if is_deleted else _STAYS if barrier in found.kept else _GOES)
        sheet.lines([[(x, top), (x, bottom - 0.08)]], key.colour, 1.8, dashed=is_deleted)
        sheet.labels(x, top - 0.12, [str(barrier.number)], 8.5, key.colour, bold=True)
    for witnesses, key in ((found.kept.values(), _GUARDED), (races, _UNGUARDED)):
        pairs = [pair for pair in map(_pair, witnesses) if pair and pair[1] < len(shown)]
        sheet.arcs([(at[a], at[b]) for a, b in pairs], key.colour, 1.5, rise=0.22)
        keys += [key] * bool(pairs)
    paint_keys(sheet, bottom + 0.3, list(dict.fromkeys(keys)))
    x, y = np.reshape(at, (-1, 2)).T
    sheet.dots(x, y, 17, tint([BLUE if each.writes else PAPER for each in shown], 0.35), INK)
    sheet.labels(x, y, [str(each.number) for each in shown], 8.5)
    sheet.notes(bottom + 0.6, notes)
