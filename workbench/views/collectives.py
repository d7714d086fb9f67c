"""An all-reduce as a map of rank against chunk, with what moves its bits and one element's tree."""

from typing import Any, Final

import numpy as np

from workbench import data
from workbench.diagnose.routes import SAMPLES, WORLDS, Routes, routes
from workbench.numerics.formats import Array
from workbench.orders import Order
from workbench.shards.collectives import ALGORITHMS, SCALINGS, Collective
from workbench.views.explorer import Explorer, menu, slider, steps
from workbench.views.sheet import (
    BLUE,
    GREY,
    INK,
    LEFT,
    PAPER,
    PINK,
    RED,
    RIGHT,
    TOP,
    Sheet,
    fitting,
    tint,
)
from workbench.views.trees import Tree

_N: Final = 48
_START: Final = LEFT + 1.2
_END: Final = RIGHT - 0.3
_CELL: Final = (_END - _START) / _N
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
    x, y, depths = _START + starts, top + row * rank, depths.ravel()
    sheet.boxes(x, y, widths, row, tint(BLUE, 0.08 + 0.45 * depths / depths.max()), PAPER)
    sheet.labels(x + widths / 2, y + row / 2, fitting(list(map(str, depths)), widths, 7), 7)
    ranks = np.unique(rank)
    sheet.labels(
        _START - 0.1, top + row * (ranks + 0.5), [f"rank {k}" for k in ranks], 7.5, GREY, "right"
    )


def _paint_changes(sheet: Sheet, found: Routes, top: float) -> None:
    changed = np.array(list(found.changes.values()))
    strip, element = np.indices(changed.shape).reshape(2, -1)
    fills = np.where(changed.reshape(-1, 1), tint(RED, 0.85), tint(GREY, 0.12))
    sheet.boxes(_START + _CELL * element, top + _STRIP * strip, _CELL, _STRIP, fills, PAPER)
    middles = top + _STRIP * (np.arange(len(changed)) + 0.5)
    sheet.labels(_START - 0.1, middles, list(found.changes), 7.5, GREY, "right")
    sheet.labels(RIGHT, middles, list(map(str, changed.sum(1))), 8, INK, "right")


def paint_routes(found: Routes, sheet: Sheet) -> None:
    order, overflows = found.trace.order, np.count_nonzero(~np.isfinite(found.result))
    count = len({each for _, each in found.chunks})
    title = f"{_N} elements are added in {count} different orders"
    if overflows or count == 1:
        title = (
            f"{overflows} of {_N} elements overflow"
            if overflows
            else "Every element is added in the same order"
        )
    row = min(0.22, 1.7 / order.n)
    changes = TOP + 0.5 + row * order.n
    tree = changes + 0.48 + _STRIP * len(found.changes)
    bottom = tree + 1.1 + min(0.3 * order.depth, 1.3)
    sheet.begin(bottom, title, repr(found.collective))
    sums = (
        "its scaled terms"
        if "before" in found.collective.scaling
        else "its sum, before the scaling"
    )
    for y, heading, note in (
        (
            TOP + 0.05,
            "The map",
            "for each chunk of elements, how many additions each rank's value goes through",
        ),
        (changes, "What moves", "filled where an element's bits change with one setting"),
        (
            tree,
            f"Element {found.element}",
            f"{sums}, with a leaf for each rank; a coloured addition rounds",
        ),
    ):
        sheet.text(LEFT, y, heading, 9, bold=True)
        sheet.text(_START, y, note, 8.5, GREY)
    _paint_map(sheet, found, TOP + 0.22, row)
    _paint_changes(sheet, found, changes + 0.17)
    x = _START + _CELL * found.element
    frames = (TOP + 0.22, changes + 0.17), (row * order.n, _STRIP * len(found.changes))
    sheet.boxes(x, frames[0], _CELL, frames[1], "none", PINK)
    drawn = Tree(sheet, order, LEFT, RIGHT, tree + 0.18, bottom)
    errors = np.asarray(found.trace.errors)
    drawn.branches()
    drawn.nodes(errors, float(np.nanmax(np.abs(errors), initial=0)))
    drawn.values(found.trace)


def _routes(
    algorithm: str,
    world: int,
    bucket: int,
    scaling: str,
    values: str,
    accumulate: str,
    element: int,
) -> Routes:
    samples = data.gradient_like(SAMPLES * _N, "float16" if values == "float16" else "float32")
    if values == "large":
        samples = (data.well_behaved(SAMPLES * _N) * 2**15).astype(np.float16)
    collective = Collective(algorithm, scaling, bucket or None, accumulate or None)
    return routes(collective, samples.reshape(SAMPLES, _N), world, element)


def explore_collectives(**settings: Any) -> Explorer:
    """The mean of 24 samples by each kind of all-reduce, and what its bits depend on."""
    values = {"float32": "float32", "float16": "float16", "large float16": "large"}
    controls = {
        "algorithm": menu("algorithm", list(ALGORITHMS), "gloo"),
        "world": steps("world", WORLDS, 6),
        "bucket": menu("bucket", {"everything": 0, "24 elements": 24, "16 elements": 16}, 0),
        "scaling": menu("scaling", list(SCALINGS)[1:], "after"),
        "values": menu("values", values, "float32"),
        "accumulate": menu(
            "add in", {"their own format": "", "float32": "float32", "float64": "float64"}, ""
        ),
        "element": slider("element", 0, _N - 1),
    }
    return Explorer(_routes, paint_routes, controls, settings)
