"""A checked tile program: its token graph beside memory."""

import collections
import math
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from workbench.arrays.adapter import Array
from workbench.lazy import drawn_by
from workbench.tokens.checking.execution import Access, members, set_of
from workbench.tokens.checking.races import Race, last_writers
from workbench.tokens.checking.report import Report, Rewriting
from workbench.tokens.ir.arguments import Tensor
from workbench.tokens.ir.operations import outline
from workbench.views.keys import PALE, Key, at_most, paint_keys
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
from workbench.views.sheet import LEFT, LINE, RIGHT, TOP, Sheet, clipped

_MOST_NODES: Final = 36
_MOST_ROWS: Final = 8
_MOST_BANDS: Final = 64
_MOST_CELLS: Final = 1 << 24
_GRAPH_RIGHT: Final = 5.3
_MEMORY_LEFT: Final = 5.75
_BY_LINE: Final = tint([GREEN, PINK, SKY], 0.3)
_MOST_LINES: Final = 18


_Places: TypeAlias = dict[int, tuple[float, float]]


class Listing(NamedTuple):
    heading: str
    lines: list[str]


_WAITS: Final = {
    "needed": Key("arrow", INK, "a wait that must stay"),
    "spare": Key("arrow", PALE, "a wait that can be cut alone"),
    "unjudged": Key("arrow", GREY, "a wait"),
}
_JOIN: Final = Key("dot", GREY, "a join of several tokens")
_LOAD: Final = Key("hollow", PAPER, "a load")


@drawn_by("views.tokens:paint_replay")
class Replay(NamedTuple):
    """A report, with its schedules wound back by some accesses, and what it is a report on."""

    report: Report
    rewind: int
    subject: str = ""
    code: Listing | None = None

    def __repr__(self) -> str:
        return "\n".join(filter(None, (repr(self.report), self.subject)))


def token_listing(report: Report, heading: str, is_numbered: bool) -> Listing:
    """The lines of its Tile IR that handle tokens."""
    lines = list(outline(report.execution.kernel.body))
    width = len(str(max((number for number, _ in lines), default=0)))
    texts = [f"{number or '':>{width}}  {text}" if is_numbered else text for number, text in lines]
    return Listing(heading, texts)


def _shown(report: Report, race: Race | None) -> list[Access]:
    """Those nearest to the race, or else the first."""
    centres = (race.first.number, race.second.number) if race else (0,)
    near = sorted(report.operations, key=lambda each: min(abs(each.number - c) for c in centres))
    return sorted(near[:_MOST_NODES], key=lambda each: each.number)


def _colours(report: Report, race: Race | None) -> Array:
    """For each access, by its line; and last, for memory that nothing wrote."""
    lines: dict[Any, int] = {}
    kinds = [lines.setdefault(each.operation, len(lines)) % 3 for each in report.operations]
    colours = np.concatenate([_BY_LINE[kinds].reshape(-1, 4), tint(FAINT, 0.4)])
    if race:
        colours[[race.first.number, race.second.number]] = tint([ORANGE, BLUE], [0.75, 0.5])
    return colours


def _positions(levels: dict[int, int], top: float, height: float) -> tuple[_Places, _Places]:
    """Of each access, and of the number of each level.

    A level is a row. A deep graph goes on in further columns, as a newspaper does.
    """
    rows = {
        level: [n for n in levels if levels[n] == level] for level in sorted({*levels.values()})
    }
    columns = -(-len(rows) // _MOST_ROWS) or 1
    length, width = -(-len(rows) // columns), (_GRAPH_RIGHT - LEFT) / columns
    places, labels, room = {}, {}, width - 0.45
    for count, (level, row) in enumerate(rows.items()):
        column, down = divmod(count, length)
        left, y = LEFT + width * column, top + height * (down / (length - 1) if length > 1 else 0.5)
        labels[level] = left + 0.3, y
        stagger = 0.24 * (room / len(row) < 0.22)
        for place, number in enumerate(row):
            x = left + 0.45 + room * (place + 0.5) / len(row)
            places[number] = x, y + stagger * (place % 2 - 0.5)
    return places, labels


def _paint_edges(
    sheet: Sheet, report: Report, shown: list[Access], at: dict[int, Any], radius: float
) -> list[Key]:
    pasts, visible = report.execution.pasts, set_of(shown)
    waiting = collections.defaultdict(list)
    for access in shown:
        direct = pasts[access.number].maybe & visible
        for other in members(direct):
            direct &= ~pasts[other].maybe
        waiting[tuple(members(direct))].append(access.number)

    def kind_of(a: int, b: int) -> str:
        if len(shown) < len(report.operations):  # An arrow may then stand for a longer path.
            return "unjudged"
        return "spare" if not report.is_needed(a, b) and report.can_cut((a, b)) else "needed"

    arrows: dict[str, list[Any]] = {kind: [] for kind in reversed(_WAITS)}
    joins = []
    for sources, targets in waiting.items():
        kinds = {(a, b): kind_of(a, b) for a in sources for b in targets}
        bundled = {*kinds.values()} - {"needed"} if min(len(sources), len(targets)) > 1 else set()
        for (a, b), kind in kinds.items():
            if kind not in bundled:
                arrows[kind].append((at[a], at[b]))
        for kind in bundled:  # They meet in a dot, and those that must stay are drawn over it.
            middle = (max(at[a][1] for a in sources) + min(at[b][1] for b in targets)) / 2
            joins.append(join := (np.mean([at[n][0] for n in (*sources, *targets)]), middle))
            sheet.lines([(at[a], join) for a in sources], _WAITS[kind].colour, 1.1)
            arrows[kind] += [(join, at[b]) for b in targets]
    for kind, ends in arrows.items():
        if ends:
            start, tip = np.swapaxes(ends, 0, 1)
            tip -= radius * (tip - start) / np.linalg.norm(tip - start, axis=1, keepdims=True)
            sheet.arrows(np.stack([start, tip], 1), _WAITS[kind].colour, 1.1)
    x, y = np.reshape(joins, (-1, 2)).T
    sheet.dots(x, y, 6, GREY)
    return [key for kind, key in _WAITS.items() if arrows[kind]] + [_JOIN] * bool(joins)


def _paint_graph(
    sheet: Sheet, report: Report, race: Race | None, colours: Array, top: float, height: float
) -> list[Key]:
    shown = _shown(report, race)
    levels = {each.number: report.levels[each.number] for each in shown}
    at, rows = _positions(levels, top + 0.5, height - 0.75)
    part = (
        f", {len(shown)} of {len(report.operations):,}"
        if len(shown) < len(report.operations)
        else ""
    )
    if not shown:
        sheet.text(LEFT, top, "Nothing is loaded or stored.", 9, GREY)
        return []
    sheet.heading(top, f"Token graph{part}: an arrow leads to the one that waits")
    x, y = np.transpose(list(rows.values()))
    sheet.labels(x, y, list(map(str, rows)), 7.5, GREY, "right")
    sheet.text(LEFT, top + 0.24, "depth", 7.5, GREY)
    size = 20 if len(shown) <= 12 and len(rows) <= 4 else 14
    keys = _paint_edges(sheet, report, shown, at, size / 144)
    if race and race.first is not race.second:
        sheet.arcs([(at[race.first.number], at[race.second.number])], RED, 1.6, rise=0.26)
        count = report.racing_pairs + len(report.overlaps)
        keys.append(Key("line", RED, f"one of {count:,} races" if count > 1 else "the race"))
    x, y = np.reshape([at[number] for number in levels], (-1, 2)).T
    fills = [colours[each.number] if each.writes else tint(PAPER, 1)[0] for each in shown]
    sheet.dots(x, y, size, fills, INK)
    longest = max(len(str(number)) for number in [0, *at])
    sheet.labels(x, y, list(map(str, levels)), min(size / 2, 1.35 * size / longest))
    return keys + [_LOAD] * (not all(each.writes for each in shown))


def _bands(changes: Array) -> Array:
    """Where runs of equal rows or columns start, and the end."""
    edges = np.flatnonzero(np.concatenate([[True], changes, [True]]))
    return (
        edges if len(edges) <= _MOST_BANDS else np.linspace(0, edges[-1], _MOST_BANDS).astype(int)
    )


def _paint_map(sheet: Sheet, writers: Array, colours: Array, top: float, height: float) -> None:
    rows = _bands((writers[1:] != writers[:-1]).any(1))
    columns = _bands((writers[:, 1:] != writers[:, :-1]).any(0))
    ys = top + height * rows / rows[-1]
    xs = _MEMORY_LEFT + (RIGHT - _MEMORY_LEFT) * columns / columns[-1]
    left, upper = (each.ravel() for each in np.meshgrid(xs[:-1], ys[:-1]))
    across, down = (each.ravel() for each in np.meshgrid(np.diff(xs), np.diff(ys)))
    numbers = writers[np.ix_(rows[:-1], columns[:-1])].ravel()
    is_roomy = min(across.min(), down.min()) > 0.1
    sheet.boxes(left, upper, across, down, colours[numbers], PAPER if is_roomy else "none")
    texts = [
        str(number) * bool(number >= 0 and tall > 0.13 and wide > 0.08 * len(str(number)) + 0.02)
        for number, wide, tall in zip(numbers, across, down, strict=True)
    ]
    sheet.labels(left + across / 2, upper + down / 2, texts, 8)
    sheet.labels(_MEMORY_LEFT, top + height + 0.09, ["0"], 7, GREY, "left")
    sheet.labels(RIGHT, top + height + 0.09, [f"column {columns[-1] - 1}"], 7, GREY, "right")


def _why_no_map(report: Report, tensor: Tensor | None) -> str:
    writers = [each for each in report.operations if each.writes]
    near = (a for a in writers if not (a.tensor and tensor) or a.tensor.buffer == tensor.buffer)
    if any(each.is_vague for each in near):
        return "Not all that is written is known."
    if tensor is None or not math.prod(tensor.shape):
        return "Nothing is written."
    is_large = max(math.prod(tensor.shape), report.execution.binding.cells) > _MOST_CELLS
    return "The arrays are too large to draw." if is_large else ""


def _paint_memory(
    sheet: Sheet, replay: Replay, race: Race | None, colours: Array, top: float, height: float
) -> None:
    report, execution = replay.report, replay.report.execution
    writers = [race.second] if race else [each for each in report.operations if each.writes]
    tensor = next((each.tensor for each in writers if each.tensor), None)
    if note := _why_no_map(report, tensor):
        sheet.text(_MEMORY_LEFT, top, note, 9, GREY)
        return
    assert tensor is not None
    title = f"{clipped(tensor.name, 14)}: who wrote each part last"
    sheet.text(_MEMORY_LEFT, top, title, bold=True)
    orders = {"in the order of the text": report.operations}
    if race and race.first is not race.second:
        a, b = race.first.name, race.second.name
        names = f"if {a} runs before {b}", f"if {b} runs before {a}"
        orders = {name: each.order for name, each in zip(names, race.schedules, strict=True)}
    cells = tensor.cells().reshape(-1, tensor.shape[-1] if tensor.shape else 1)
    room = (height - 0.15) / len(orders)
    for place, (name, order) in enumerate(orders.items()):
        done = order[: max(len(order) - replay.rewind, 0)]
        if replay.rewind:
            name += f", up to {done[-1].name}" if done else ", at the start"
        sheet.text(_MEMORY_LEFT, (y := top + 0.28 + place * room), name, 8, GREY)
        tall = min(room - 0.42, 0.5 * len(cells))
        _paint_map(sheet, last_writers(execution, done)[cells], colours, y + 0.12, tall)


def paint_replay(replay: Replay, sheet: Sheet) -> None:
    report = replay.report
    race = next(iter(report.races or report.overlaps), None)
    notes = [line for line in repr(report).splitlines()[1:] if line != replay.subject]
    notes = at_most(notes, 9)
    heading, code = replay.code or ("", [])
    code = at_most(code, _MOST_LINES)
    is_flat = all(math.prod(each.shape[:-1]) == 1 for each in report.execution.binding.tensors)
    height = 2.2 if is_flat and report.depth <= 4 else 3.6
    subtitle = (
        replay.subject
        or "Loads and stores are numbered in the order of the text, with any loop unrolled."
    )
    notes_top = TOP + height + 0.5
    code_top = notes_top + LINE * len(notes) + 0.1 * bool(notes)
    bottom = code_top + (0.25 + LINE * len(code) if code else 0)
    sheet.begin(bottom, f"{clipped(report.name, 30)}: {report.summary}", subtitle)
    colours = _colours(report, race)
    keys = _paint_graph(sheet, report, race, colours, TOP + 0.05, height)
    _paint_memory(sheet, replay, race, colours, TOP + 0.05, height)
    paint_keys(sheet, TOP + height + 0.18, keys)
    sheet.notes(notes_top, notes)
    if code:
        sheet.heading(code_top, heading)
        sheet.notes(code_top + 0.25, code)


def paint_report(report: Report, sheet: Sheet) -> None:
    """Findings in a program that was read cite lines of its text, so those are listed."""
    is_read = not any(each.operation.source for each in report.operations)
    code = token_listing(report, "Its tokens, by line", True) if is_read else None
    paint_replay(Replay(report, 0, code=code), sheet)


def paint_rewriting(report: Rewriting, sheet: Sheet) -> None:
    code = token_listing(report, "Its new tokens, by line", True)
    paint_replay(Replay(report, 0, report.subject, code), sheet)
