"""A step of a kernel: its source, the growing tree, the lanes and memory."""

import linecache
from typing import Any, Final, NamedTuple

import numpy as np

from workbench.arrays.adapter import Array
from workbench.emulator.analyses.steps import Shuffle, Step, WarpWrite
from workbench.emulator.errors import Location
from workbench.emulator.machine.state import POISON
from workbench.emulator.ptx.bytecode import LANES
from workbench.numerics.bits import patterns_of, short_decimal
from workbench.views.palette import BLUE, FAINT, GREEN, GREY, INK, ORANGE, SKY, tint
from workbench.views.sheet import ADVANCE, LEFT, RIGHT, TOP, Sheet, clipped, fitting
from workbench.views.trees import Tree
from workbench.words import counted

_LINES: Final = 12
_LINE: Final = 0.155
_MOST_CHARACTERS: Final = 71
_MIDDLE: Final = RIGHT - 4.0
_CELL: Final = (RIGHT - LEFT) / LANES
_SHARED_ROWS: Final = 2
_MOST_ARRAYS: Final = 3
_ROW: Final = 0.27
_SHORT: Final = 8


class _Strip(NamedTuple):
    """Some memory, as it is drawn."""

    title: str
    values: Array
    written: Array  # The elements that this step writes.


def _excerpt(location: Location) -> list[tuple[int, str]]:
    """The numbered lines around this one, within its function, and without the docstring."""
    lines = list(enumerate(linecache.getlines(location.path), start=1))
    starts = [number for number, text in lines if text.startswith(("def ", "@"))]
    first = max((each for each in starts if each <= location.line), default=1)
    last = min((each for each in starts if each > location.line), default=len(lines) + 1)
    kept, is_docstring = [], False
    for number, text in lines[first - 1 : last - 1]:
        if text.strip() and not is_docstring and '"""' not in text:
            kept.append((number, text.rstrip().expandtabs(4)))
        is_docstring ^= text.count('"""') % 2 == 1
    before = sum(number < location.line for number, _ in kept)
    return kept[max(min(before - _LINES // 2, len(kept) - _LINES), 0) :][:_LINES]


def _paint_source(sheet: Sheet, location: Location | None) -> None:
    width = _MIDDLE - 0.2 - LEFT
    sheet.boxes(LEFT, TOP, width, _LINES * _LINE + 0.14, tint(GREY, 0.07))
    if location is None or not (excerpt := _excerpt(location)):
        return
    ys = TOP + 0.07 + _LINE * (np.arange(len(excerpt)) + 0.5)
    is_here = np.array([number == location.line for number, _ in excerpt])
    sheet.boxes(LEFT, ys[is_here] - _LINE / 2, width, _LINE, tint(ORANGE, 0.4))
    texts = [clipped(text, _MOST_CHARACTERS) for _, text in excerpt]
    size = min(9, (width - 0.12) / max(map(len, texts)) / ADVANCE)
    sheet.labels(LEFT + 0.06, ys, texts, size, np.where(is_here, INK, GREY), "left")


def _number(value: Any) -> str:
    return short_decimal(value) if value.dtype.kind == "f" else str(value)


def _paint_cells(
    sheet: Sheet, top: float, texts: list[str], is_strong: Array, colours: Any, first: int = 0
) -> None:
    rows, columns = np.divmod(first + np.arange(len(texts)), LANES)
    x, y = LEFT + _CELL * columns, top + _ROW * rows
    fills = np.where(is_strong[:, None], tint(colours, 0.45), tint(GREY, 0.1))
    sheet.boxes(x + 0.01, y, _CELL - 0.02, 0.24, fills)
    sheet.labels(
        x + _CELL / 2, y + 0.12, fitting(texts, _CELL, 7), 7, np.where(is_strong, INK, GREY)
    )


def _texts(values: Array, is_shown: Array) -> list[str]:
    return [_number(each) if shown else "" for each, shown in zip(values, is_shown, strict=True)]


def _paint_lane_numbers(sheet: Sheet, top: float) -> Array:
    middles = LEFT + _CELL * (np.arange(LANES) + 0.5)
    sheet.labels(middles, top - 0.08, list(map(str, range(LANES))), 6, GREY)
    return middles


def _paint_shuffle(sheet: Sheet, shuffle: Shuffle, top: float) -> None:
    is_there, middles = shuffle.sources >= 0, _paint_lane_numbers(sheet, top)
    ends = zip(middles[shuffle.sources], middles, strict=True)
    lines = np.array([[(source, top + 0.24), (lane, top + 0.75)] for source, lane in ends])
    sheet.lines(lines[is_there & ~shuffle.counts], FAINT, 0.6)
    sheet.lines(lines[shuffle.counts], BLUE, 0.9)
    _paint_cells(sheet, top, _texts(shuffle.values, is_there), shuffle.is_live, SKY)
    is_given = is_there & is_there[shuffle.sources]  # An absent lane has nothing to give.
    taken = _texts(shuffle.values[shuffle.sources], is_given)
    _paint_cells(sheet, top + 0.75, taken, shuffle.counts, SKY)


def _paint_write(sheet: Sheet, write: WarpWrite, top: float) -> None:
    is_writing, middles = write.indices >= 0, _paint_lane_numbers(sheet, top)
    # The other lanes are left hollow, since grey would say that their values are spent.
    fills = np.where(is_writing[:, None], tint(ORANGE, 0.45), tint(ORANGE, 0))
    sheet.boxes(middles - _CELL / 2 + 0.01, top, _CELL - 0.02, 0.24, fills, FAINT)
    if write.values is not None:
        sheet.labels(middles, top + 0.12, fitting(_texts(write.values, is_writing), _CELL, 7), 7)


def _strips(step: Step) -> list[_Strip]:
    def written(array: str | None, is_own: bool = True) -> Array:
        if is_own and step.write and step.write.array == array:
            return step.write.indices
        return np.zeros(0, int)

    def part(shown: Array, size: int) -> str:
        return f", the first {len(shown)} of {size:,} places" if len(shown) < size else ""

    memories = {step.block: step.shared}
    if step.neighbour is not None:
        memories[step.block ^ 1] = step.neighbour
    strips = []
    for block, memory in sorted(memories.items()) if len(step.shared) else []:
        shown = memory[: _SHARED_ROWS * LANES]
        title = f"Shared memory of block {block}{part(shown, len(memory))}"
        strips.append(_Strip(title, shown, written(None, block == step.block)))
    for name, size, first in step.arrays[:_MOST_ARRAYS]:
        title = f"Global memory: {clipped(name, 14)}{part(first, size)}"
        strips.append(_Strip(title, first, written(name)))
    return strips


def _laid_out(strips: list[_Strip]) -> tuple[list[tuple[float, int]], float]:
    """Each one's top and first column, and the height of all. Short ones stand side by side."""
    places, top, bottom, column = [], 0.0, 0.0, 0
    for strip in strips:
        if column + (width := _SHORT if len(strip.values) < _SHORT else LANES) > LANES:
            top, column = bottom, 0
        places.append((top, column))
        column, bottom = column + width, top + 0.25 + _ROW * -(-len(strip.values) // LANES)
    return places, bottom


def _paint_strip(sheet: Sheet, strip: _Strip, top: float, column: int) -> None:
    values = strip.values
    is_set = np.ones(len(values), bool)
    if values.dtype.kind == "f" or values.itemsize > 2:
        is_set = patterns_of(values) != POISON % 256**values.itemsize
    if values.dtype.kind == "f":  # The built-in kernels' arrays start with every bit set.
        is_set &= patterns_of(values) != 256**values.itemsize - 1
    is_new = np.isin(range(len(values)), strip.written)
    sheet.text(LEFT + _CELL * column, top, strip.title, 8.5, bold=True)
    colours = np.where(is_new, ORANGE, GREEN).tolist()
    is_set |= is_new
    _paint_cells(sheet, top + 0.13, _texts(values, is_set), is_set, colours, column)


def _write_title(write: WarpWrite, where: str) -> str:
    lanes, array = np.flatnonzero(write.indices >= 0), clipped(write.array or "shared memory", 30)
    who, what = f"Warp {write.warp}{where}", counted(len(lanes), "value")
    if len(lanes) == 1:
        who, index = f"Thread {LANES * write.warp + lanes[0]}{where}", write.indices[lanes[0]]
        array = f"{array}[{index}]" if array.isidentifier() else f"place {index} of {array}"
        what = "a value" if write.values is None else _number(write.values[lanes[0]])
    deed = {
        "store": f"stores {what} in {array}",
        "add": f"atomically adds {what} to {array}",
        "update": f"atomically updates {array}",
    }[write.verb]
    return f"{who} {deed}{', which completes the result' if write.is_result else ''}"


def _words(step: Step) -> tuple[str, str]:
    """The title, and the note on the lanes."""
    where = f" of block {step.block}" if step.blocks > 1 else ""
    if shuffle := step.shuffle:
        purpose = f"for {counted(shuffle.additions, 'more addition')}"
        purpose = purpose if shuffle.additions else "but no two parts of the sum meet"
        if shuffle.additions and shuffle.counts.sum() > shuffle.additions:
            purpose += " in this tree, and others beside it"
        note = "each lane's value, and below it the one that it takes;"
        note += " grey ones carry no data to a result"
        return f"Warp {shuffle.warp}{where} shuffles, {purpose}", note
    if step.write:
        return _write_title(
            step.write, where
        ), "those that write, each with the value that it brings"
    if step.results is None:
        who = f"Block {step.block}" if where else "The block"
        return (
            f"{who} has reached a barrier",
            "they pass nothing here, and each keeps its own value",
        )
    left = f"{len(step.results):,} totals for the host to combine"
    left = f"the result {_number(step.results[0])}" if len(step.results) == 1 else left
    return f"The kernel has ended, with {left}", "all have exited"


def paint_step(step: Step, sheet: Sheet) -> None:
    lanes, order, (title, note) = TOP + _LINES * _LINE + 0.72, step.order, _words(step)
    done, strips = np.count_nonzero(step.is_done[order.n :]), _strips(step)
    subtitle = f"Step {step.number} of an emulated run:"
    subtitle += f" {done:,} of the tree's {counted(order.n - 1, 'addition')} done (blue)."
    if strips:
        subtitle += " Grey memory holds no value yet."
    places, height = _laid_out(strips)
    sheet.begin(lanes + 1.25 + height, title, subtitle)
    _paint_source(sheet, step.location)
    tree = Tree(sheet, order, _MIDDLE, RIGHT, TOP - 0.1, lanes - 0.2)
    tree.branches()
    tree.progress(step.is_done)

    sheet.heading(lanes - 0.3, "Lanes", note)
    if step.shuffle:
        _paint_shuffle(sheet, step.shuffle, lanes)
    elif step.write:
        _paint_write(sheet, step.write, lanes)
    elif step.location:
        sheet.boxes(LEFT, lanes, RIGHT - LEFT, 0.24, tint(SKY, 0.25))
    for strip, (top, column) in zip(strips, places, strict=True):
        _paint_strip(sheet, strip, lanes + 1.25 + top, column)
