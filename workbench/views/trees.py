"""Orders as trees: leaves on top, the result at the bottom, and additions coloured by error."""

import math
from typing import Final, NamedTuple

import numpy as np
from matplotlib import colormaps

from workbench.arrays.adapter import Array
from workbench.lazy import drawn_by
from workbench.numerics.bits import hex_of, short_decimal
from workbench.orders import Difference, Order, Trace
from workbench.orders.trees import heights, spans
from workbench.views.palette import BLUE, FAINT, GREY, INK, PAPER, PINK, RED, tint
from workbench.views.sheet import ADVANCE, LEFT, LINE, RIGHT, TOP, Sheet
from workbench.words import counted

_TIPS_PER_INCH: Final = 16
_LABEL: Final = 8.0
_SMALLEST: Final = 6.0


class TreeLayout:
    """x runs from 0 to 1 across the leaves, and y from 0 at the leaves to 1 at the root.

    The leaves stand as in the order's text, so no lines cross. Each addition then owns one gap
    between neighbouring leaves, and is drawn under it. A big tree keeps the highest addition in
    each stretch of gaps. That set holds the common ancestor of any two of its members, so it has
    the true tree's shape.
    """

    def __init__(self, order: Order, most_tips: int) -> None:
        self._n = n = order.n
        self._children = order.children
        self._start, self._size = spans(order.children)
        self._heights = heights(order.children)
        self.leaves = np.empty(n, np.int32)  # From left to right.
        self.leaves[self._start[:n]] = np.arange(n, dtype=np.int32)

        # A power of two, so that the tips of a pairwise tree are whole subtrees.
        self.stretch = 1 << ((n - 1) // most_tips).bit_length()
        by_gap = np.zeros(-(-(n - 1) // self.stretch) * self.stretch, np.int32)  # Leaf 0 pads it.
        by_gap[self._start[order.children[:, 1]] - 1] = np.arange(n, 2 * n - 1, dtype=np.int32)
        self._stretches = by_gap.reshape(-1, self.stretch)
        self.nodes = self.largest_in_each_stretch(self._heights)
        self._levels = np.unique(np.append(self._heights[self.nodes], 0))
        self.x, self.y = self.place(self.nodes)
        # Between two cuts lies a tip: a run of leaves.
        self.cuts = np.concatenate([[0], self.x, [1]])
        self.tips = (self.cuts[:-1] + self.cuts[1:]) / 2

    def largest_in_each_stretch(self, sizes: Array) -> Array:
        """For each node that is shown, the one of greatest size among those that it stands for."""
        measured = np.where(self._stretches, sizes[self._stretches], -1)
        return np.asarray(self._stretches[np.arange(len(measured)), measured.argmax(axis=1)])

    def place(self, additions: Array) -> tuple[Array, Array]:
        x = self._start[self._children[additions - self._n, 1]] / self._n
        return x, np.interp(
            self._heights[additions], self._levels, np.linspace(0, 1, len(self._levels))
        )

    def span(self, node: int) -> tuple[float, float]:
        """From where to where its leaves lie."""
        return self._start[node] / self._n, (self._start[node] + self._size[node]) / self._n

    def elbows(self) -> Array:
        """For each tip and node but the root, a line: down, and then across to its parent."""
        points = np.zeros((2 * len(self.x) + 1, 2))
        points[0::2, 0], points[1::2, 0], points[1::2, 1] = self.tips, self.x, self.y
        lines = []
        for index, (x, y) in enumerate(points):
            # Of the nearest deeper point on either side, the parent is the less deep one.
            deeper = np.flatnonzero(points[:, 1] > y)
            after = int(np.searchsorted(deeper, index))
            if len(beside := points[deeper[max(after - 1, 0) : after + 1]]):
                parent_x, parent_y = beside[beside[:, 1].argmin()]
                lines.append([(x, y), (x, parent_y), (parent_x, parent_y)])
        return np.reshape(lines, (-1, 3, 2))


@drawn_by("views.trees:paint_side_by_side")
class SideBySide(NamedTuple):
    names: tuple[str, str]
    traces: tuple[Trace, Trace]
    difference: Difference | None

    @property
    def notes(self) -> list[str]:
        """What the traces cannot tell of their values."""
        return []

    def __repr__(self) -> str:
        lines = [f"{name}: {trace}" for name, trace in zip(self.names, self.traces, strict=True)]
        return "\n".join([*lines, str(self.difference or "The orders never part")])


class Tree:
    """One tree, in a part of the sheet."""

    def __init__(
        self, sheet: Sheet, order: Order, left: float, right: float, top: float, bottom: float
    ) -> None:
        self._sheet, self._n = sheet, order.n
        self._left, self._width = left, right - left
        self._top, self._leaf_line, self._bottom = top, top + 0.42, bottom - 0.42
        self._layout = TreeLayout(order, int(self._width * _TIPS_PER_INCH))
        self._pitch = self._width / len(self._layout.tips)
        self._dot = float(np.clip(44 * self._pitch, 4.2, 10))
        self.stretch = self._layout.stretch

    def _x(self, x: Array | float) -> Array:
        return np.asarray(self._left + self._width * x)

    def _y(self, y: Array | float) -> Array:
        return np.asarray(self._leaf_line + (self._bottom - self._leaf_line) * y)

    def _size_for(self, texts: list[str]) -> float:
        """The largest type at which each fits between two leaves."""
        return min(_LABEL, (self._pitch - 0.07) / max(map(len, texts), default=1) / ADVANCE)

    def branches(self) -> None:
        sheet, layout = self._sheet, self._layout
        elbows = layout.elbows()
        elbows[..., 0], elbows[..., 1] = self._x(elbows[..., 0]), self._y(elbows[..., 1])
        sheet.lines(elbows, GREY, 1.1 if self._pitch > 0.15 else 0.6)
        if self.stretch > 1:
            line = np.full(len(layout.tips), self._leaf_line)
            corners = [
                (self._x(layout.cuts[:-1]), line - 0.1),
                (self._x(layout.cuts[1:]), line - 0.1),
            ]
            sheet.shapes(np.transpose([*corners, (self._x(layout.tips), line)], (2, 0, 1)), GREY)
        prefix = "x" if self._pitch > 0.3 else ""  # So that an index cannot pass for a value.
        if self.stretch == 1 and (size := self._size_for([f"{prefix}{self._n - 1}"])) >= _SMALLEST:
            indices = [f"{prefix}{leaf}" for leaf in layout.leaves]
            sheet.labels(self._x(layout.tips), self._leaf_line - 0.12, indices, size, GREY)
            return
        # Too many to number, so a strip shades each leaf by its index: strides show as stripes.
        count = min(self._n, 256)
        starts = np.arange(count) * self._n // count
        # Evenly spaced samples could all land on the same place in a stride, and hide it.
        sampled = layout.leaves[starts + np.arange(count) % (self._n // count)]
        shades = colormaps["cividis"](sampled / (self._n - 1))
        lefts = self._x(np.arange(count) / count)
        sheet.boxes(lefts, self._top + 0.2, self._width / count, 0.09, shades, shades)
        note = f"leaves, shaded from 0 (dark) to {self._n - 1:,} (light)"
        sheet.text(self._left, self._top + 0.08, note, _LABEL, GREY)

    def nodes(self, errors: Array | None = None, largest: float = 0) -> None:
        layout = self._layout
        x, y = self._x(layout.x), self._y(layout.y)
        if errors is None:
            self._sheet.dots(x, y, 0.7 * self._dot, GREY)
        else:
            worst = layout.largest_in_each_stretch(np.nan_to_num(np.abs(errors), nan=np.inf))
            self._sheet.dots(x, y, self._dot, *_error_colours(errors[worst], largest))

    def progress(self, is_done: Array) -> None:
        layout = self._layout
        fills, edges = (np.where(is_done[layout.nodes], BLUE, other) for other in (PAPER, GREY))
        self._sheet.dots(self._x(layout.x), self._y(layout.y), self._dot, fills, edges)

    def kinds(self, kinds: Array, colours: Array) -> None:
        """Colour each addition by its kind. A dot for several shows the highest."""
        layout = self._layout
        shown = layout.largest_in_each_stretch(np.append(np.zeros(self._n, kinds.dtype), kinds))
        self._sheet.dots(
            self._x(layout.x), self._y(layout.y), 0.8 * self._dot, colours[kinds[shown - self._n]]
        )

    def values(self, trace: Trace) -> None:
        sheet, layout = self._sheet, self._layout
        root = float(self._x(layout.x[layout.y.argmax()] if self._n > 1 else 0.5))
        result = f"{short_decimal(trace.result)} (bits {hex_of(trace.result)})"
        half = len(result) * 9.5 * ADVANCE / 2
        centre = np.clip(root, self._left + half, self._left + self._width - half)
        sheet.labels(centre, self._bottom + 0.26, [result], 9.5, bold=True)
        if self._pitch < 0.3:
            return
        leaves = [short_decimal(value) for value in trace.values[layout.leaves]]
        inner = layout.y < 1
        totals = [short_decimal(value) for value in trace.values[layout.nodes[inner]]]
        if (size := self._size_for(leaves)) >= _SMALLEST:
            sheet.labels(self._x(layout.tips), self._top + 0.1, leaves, size)
        if (size := self._size_for(totals)) >= _SMALLEST:
            # No branch passes within half a pitch of the gap above an addition.
            x, y = self._x(layout.x[inner]), self._y(layout.y[inner]) - 0.15
            sheet.labels(x, y, totals, size)

    def mark(self, node: int) -> None:
        """Ring a node, and shade the leaves under it."""
        x, y = self._layout.place(np.array([node]))
        start, end = self._layout.span(node)
        depth = self._y(y) - self._leaf_line + 0.05
        width = max((end - start) * self._width, 0.03)
        self._sheet.boxes(self._x(start), self._leaf_line - 0.05, width, depth, tint(PINK, 0.16))
        self._sheet.dots(self._x(x), self._y(y), self._dot + 8, PAPER, PINK, 2)
        self._sheet.dots(self._x(x), self._y(y), 3, PINK)  # A collapsed tree may have none here.


def _error_colours(errors: Array, largest: float) -> tuple[Array, Array]:
    """Fills and outlines. Even the least error is tinted, to tell it from none."""
    hues = [BLUE if e > 0 else RED if e < 0 else GREY if e == 0 else INK for e in errors]
    share = np.nan_to_num(np.abs(errors) / (largest or 1), nan=1)
    return tint(hues, np.where(errors == 0, 0, 0.25 + 0.75 * share)), tint(hues, 1)


def _addition_errors(traces: tuple[Trace, ...]) -> Array:
    parts = [each.errors[each.order.n : -1] for each in traces if each.errors is not None]
    return np.concatenate([[], *parts])


def _legend(sheet: Sheet, y: float, errors: Array, largest: float, stretch: int) -> None:
    entries = {0.0: "exact", 1.0: "rounded down", -1.0: "rounded up"}
    if np.isnan(errors).any():
        entries[np.nan] = "not finite"
    sheet.legend(y, list(entries.values()), *_error_colours(np.array(list(entries)), 1))
    notes = [f"full colour: an error of {largest:.3g}"] if largest else []
    notes += [f"a dot shows the worst of up to {stretch:,} additions"] if stretch > 1 else []
    sheet.text(RIGHT, y, "; ".join(notes), 8.5, GREY, "right")


def height_for(*shown: Order) -> float:
    return float(np.clip(0.9 + 0.42 * max(order.depth for order in shown), 1.3, 3.1))


def edges_for(n: int) -> tuple[float, float]:
    """A small tree stands in the middle, and is not stretched across the sheet."""
    spare = max(RIGHT - LEFT - 1.2 * max(n, 3), 0) / 2
    return LEFT + spare, RIGHT - spare


def paint_order(order: Order, sheet: Sheet) -> None:
    bottom = TOP + height_for(order)
    tree = Tree(sheet, order, *edges_for(order.n), TOP - 0.1, bottom)
    if order.n <= 16:
        subtitle = str(order)
    elif tree.stretch > 1:
        subtitle = f"Collapsed: each dot stands for up to {tree.stretch:,} additions"
    else:
        subtitle = "Each dot is one addition"
    title = f"{counted(order.n, 'leaf', 'leaves')}; none goes through more than"
    sheet.begin(bottom - 0.15, f"{title} {counted(order.depth, 'addition')}", subtitle)
    tree.branches()
    tree.nodes()


def _paint_evaluated(
    sheet: Sheet, trees: list[Tree], traces: tuple[Trace, ...], bottom: float
) -> None:
    errors = _addition_errors(traces)
    largest = float(np.nanmax(np.abs(errors), initial=0))
    for tree, trace in zip(trees, traces, strict=True):
        tree.branches()
        tree.nodes(trace.errors, largest)
        tree.values(trace)
    if len(errors):
        sheet.lines([[(LEFT, bottom + 0.05), (RIGHT, bottom + 0.05)]], FAINT)
        _legend(sheet, bottom + 0.24, errors, largest, trees[0].stretch)


def _described(trace: Trace) -> str:
    values = counted(trace.order.n, f"{trace.inputs.dtype} value")
    is_widened = trace.values.dtype != trace.inputs.dtype
    return f"{values}, combined in {trace.values.dtype}" if is_widened else values


def _conversions(traces: tuple[Trace, ...]) -> list[str]:
    """The roundings that are in no addition, and so have no dot."""
    first, notes = traces[0], []
    if first.errors is None:
        return []
    is_changed = (first.errors[: first.order.n] != 0) & np.isfinite(first.inputs)
    if changed := int(is_changed.sum()):
        notes.append(f"Converting to {first.values.dtype} changes {counted(changed, 'value')}.")
    ends = [
        f"{short_decimal(each.values[-1])} becomes {short_decimal(each.result)}"
        for each in traces
        if math.isfinite(each.values[-1]) and float(each.values[-1]) != float(each.result)
    ]
    if ends:
        notes.append(f"In {first.result.dtype} at the end, {' and '.join(dict.fromkeys(ends))}.")
    return notes


def _overflows(trace: Trace) -> bool:
    return not math.isfinite(trace.result) and bool(np.isfinite(trace.inputs).all())


def paint_trace(trace: Trace, sheet: Sheet) -> None:
    bottom, errors = TOP + height_for(trace.order), _addition_errors((trace,))
    title = f"The {trace.op} is {short_decimal(trace.result)}"
    if _overflows(trace):
        title += ": it overflows"
    elif len(errors) and math.isfinite(trace.result):
        title += (
            f", with rounding in {np.count_nonzero(errors):,} of {counted(len(errors), 'addition')}"
        )
    notes, end = _conversions((trace,)), bottom + (0.45 if len(errors) else 0.1)
    sheet.begin(end + LINE * len(notes), title, _described(trace))
    sheet.notes(end + 0.03, notes)
    tree = Tree(sheet, trace.order, *edges_for(trace.order.n), TOP, bottom)
    _paint_evaluated(sheet, [tree], (trace,), bottom)


def _finding(pair: SideBySide) -> str:
    first, second = pair.traces
    results = [short_decimal(trace.result) for trace in pair.traces]
    overflows = sum(map(_overflows, pair.traces))
    if overflows == 2:
        return f"Both orders overflow, to {' and '.join(dict.fromkeys(results))}"
    if hex_of(first.result) != hex_of(second.result):
        title = f"Same values, different {first.op}s: {results[0]} and {results[1]}"
        return title + ("; one overflows" if overflows else "")
    title = f"{'The orders part, yet both' if pair.difference else 'Both orders'} give {results[0]}"
    return title + ("" if math.isfinite(first.result) else ", since a value is not finite")


def paint_side_by_side(pair: SideBySide, sheet: Sheet) -> None:
    (first, second), difference = pair.traces, pair.difference
    subtitle = f"{_described(first)}. "
    if difference is not None:
        totals = " and ".join(map(short_decimal, difference.values))
        subtitle += f"First difference (ringed): {difference.where} come to {totals}."
    elif first.order == second.order:
        subtitle += "The two orders are the same tree here, so no data could part them."
    else:
        subtitle += "Every partial total that the orders share has the same bits."
    bottom = TOP + 0.25 + height_for(first.order, second.order)
    notes = pair.notes + _conversions(pair.traces)
    sheet.begin(bottom + 0.45 + LINE * len(notes), _finding(pair), subtitle)
    sheet.notes(bottom + 0.48, notes)
    width, trees = (RIGHT - LEFT - 0.4) / 2, []
    for side, left in enumerate((LEFT, RIGHT - width)):
        sheet.text(left, TOP + 0.08, pair.names[side], 10, bold=True)
        trees.append(Tree(sheet, pair.traces[side].order, left, left + width, TOP + 0.25, bottom))
        if difference is not None:
            trees[side].mark(difference.nodes[side])
    _paint_evaluated(sheet, trees, pair.traces, bottom)


def paint_difference(
    difference: Difference, sheet: Sheet, names: tuple[str, str] = ("first order", "second order")
) -> None:
    paint_side_by_side(SideBySide(names, difference.traces, difference), sheet)
