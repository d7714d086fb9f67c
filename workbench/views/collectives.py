"""An all-reduce as a map of rank against chunk, with what moves its bits and one element's tree."""

from typing import Final

import numpy as np

from workbench.diagnose.routes import Routes
from workbench.numerics.formats import Array
from workbench.orders import Order
from workbench.views.sheet import (
    BLUE,
    GREY,
    INDENT,
    INK,
    LEFT,
    PAPER,
    RED,
    RIGHT,
    TOP,
    Sheet,
    fitting,
    tint,
)
from workbench.views.trees import Tree

ELEMENTS: Final = 48

_CELL: Final = (RIGHT - 0.3 - INDENT) / ELEMENTS
_STRIP: Final = 0.18


def _roundings(order: Order) -> Array:
    """For each rank, the additions that its value goes through."""
    depths = np.zeros(2 * order.n - 1, np.int64)
    for node in range(len(depths) - 1, order.n - 1, -1):
        depths[order.children[node - order.n]] = depths[node] + 1
    return depths[: order.n]


def _paint_map(sheet: Sheet, found: Routes, top: float, row: float) -> None:
    depths = np.array([_roundings(order) for _, order in found.chunks])
    chunk, rank = np.indices(depths.shape).reshape(2, -1)
    starts, widths = (
        _CELL * np.array([(span.start, len(span)) for span, _ in found.chunks])[chunk].T
    )
    x, y, depths = INDENT + starts, top + row * rank, depths.ravel()
    sheet.boxes(x, y, widths, row, tint(BLUE, 0.08 + 0.45 * depths / depths.max()), PAPER)
    sheet.labels(x + widths / 2, y + row / 2, fitting(list(map(str, depths)), widths, 7), 7)
    ranks = np.unique(rank)
    sheet.labels(
        INDENT - 0.1, top + row * (ranks + 0.5), [f"rank {k}" for k in ranks], 7.5, GREY, "right"
    )


def _paint_changes(sheet: Sheet, found: Routes, top: float) -> None:
    changed = np.array(list(found.changes.values()))
    strip, element = np.indices(changed.shape).reshape(2, -1)
    fills = np.where(changed.reshape(-1, 1), tint(RED, 0.85), tint(GREY, 0.12))
    sheet.boxes(INDENT + _CELL * element, top + _STRIP * strip, _CELL, _STRIP, fills, PAPER)
    middles = top + _STRIP * (np.arange(len(changed)) + 0.5)
    sheet.labels(INDENT - 0.1, middles, list(found.changes), 7.5, GREY, "right")
    sheet.labels(RIGHT, middles, list(map(str, changed.sum(1))), 8, INK, "right")


def paint_routes(found: Routes, sheet: Sheet) -> None:
    order, overflows = found.trace.order, np.count_nonzero(~np.isfinite(found.result))
    count = len({each for _, each in found.chunks})
    title = f"{ELEMENTS} elements are added in {count} different orders"
    if overflows:
        title = f"{overflows} of {ELEMENTS} elements overflow"
    elif count == 1:
        title = "Every element is added in the same order"
    row = min(0.19, 1.7 / order.n)
    changes = TOP + 0.5 + row * order.n
    tree = changes + 0.48 + _STRIP * len(found.changes)
    bottom = tree + 1.1 + min(0.24 * order.depth, 1.1)
    sheet.begin(bottom, title, repr(found.collective))
    note = "for each chunk of elements, how many additions each rank's value goes through"
    sheet.heading(TOP + 0.05, "The map", note)
    _paint_map(sheet, found, TOP + 0.22, row)
    sheet.heading(changes, "What moves", "filled where an element's bits change with one setting")
    _paint_changes(sheet, found, changes + 0.17)
    is_scaled = "before" in found.collective.scaling
    note = "its scaled terms" if is_scaled else "its sum, before the scaling"
    note += ", with a leaf for each rank; a coloured addition rounds"
    sheet.heading(tree, f"Element {found.element}", note)
    x = INDENT + _CELL * found.element
    frames = (TOP + 0.22, changes + 0.17), (row * order.n, _STRIP * len(found.changes))
    sheet.boxes(x, frames[0], _CELL, frames[1], "none", INK)
    drawn = Tree(sheet, order, LEFT, RIGHT, tree + 0.18, bottom)
    errors = np.asarray(found.trace.errors)
    drawn.branches()
    drawn.nodes(errors, float(np.nanmax(np.abs(errors), initial=0)))
    drawn.values(found.trace)
