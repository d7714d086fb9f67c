"""A pair of labelled axes on a sheet. Matplotlib's own ticks would take most of a redraw."""

import math
from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from workbench.numerics.formats import Array
from workbench.views.sheet import FAINT, GREY, INK, LEFT, RIGHT, TOP, Sheet, raised

HEIGHT: Final = 4.3


def power_of_ten(exponent: float) -> str:
    return "1" if exponent == 0 else "10" + raised(exponent) * bool(exponent != 1)


def decades(logarithms: Array, most: int = 8) -> Array:
    """Evenly spaced whole exponents that enclose the finite ones of these."""
    finite = logarithms[np.isfinite(logarithms)]
    low, high = (math.floor(finite.min()), math.ceil(finite.max())) if len(finite) else (0, 1)
    step = max(math.ceil((high - low) / most), 1)
    return np.arange(low, max(high, low + 1) + step, step)


def round_numbers(low: float, high: float, whole: bool = False) -> Array:
    """Evenly spaced round numbers that enclose this range."""
    locator = MaxNLocator(7, steps=[1, 2, 5, 10], integer=whole)
    return np.asarray(np.add(locator.tick_values(low, high), 0.0))  # Adding 0 turns -0 into 0.


class Scale(NamedTuple):
    title: str
    ticks: Array
    write: Callable[[float], str] = "{:,.6g}".format
    limits: tuple[float, float] | None = None  # By default, the first tick and the last.

    @classmethod
    def of_counts(cls, title: str, most: float) -> "Scale":
        return cls(title, round_numbers(0, most, whole=True))

    def place(self, values: ArrayLike, start: float, end: float) -> Array:
        low, high = self.limits or self.ticks[[0, -1]]
        return np.asarray(start + (np.asarray(values) - low) / (high - low) * (end - start))


class Chart:
    """It fills a sheet of `HEIGHT`, but for a margin on the right where lines can be named."""

    def __init__(self, sheet: Sheet, across: Scale, up: Scale, margin: float) -> None:
        self._sheet, self._across, self._up = sheet, across, up
        self.left, self.right = LEFT + 0.85, RIGHT - margin
        self.top, self.bottom = TOP + 0.05, HEIGHT - 0.62
        xs, ys = self.x(across.ticks), self.y(up.ticks)
        sheet.lines([[(self.left, y), (self.right, y)] for y in ys], FAINT, 0.7)
        marks = [[(x, self.bottom), (x, self.bottom + 0.05)] for x in xs]
        sheet.lines([[(self.left, self.bottom), (self.right, self.bottom)], *marks], GREY, 0.8)
        for x, tick in zip(xs, across.ticks, strict=True):
            sheet.text(x, self.bottom + 0.16, across.write(tick), 8.5, GREY, "center")
        for y, tick in zip(ys, up.ticks, strict=True):
            sheet.text(self.left - 0.08, y, up.write(tick), 8.5, GREY, "right")
        sheet.text((self.left + self.right) / 2, self.bottom + 0.4, across.title, 9, INK, "center")
        sheet.text(
            LEFT + 0.05, (self.top + self.bottom) / 2, up.title, 9, INK, "center", rotation=90
        )

    def x(self, values: ArrayLike) -> Array:
        return self._across.place(values, self.left, self.right)

    def y(self, values: ArrayLike) -> Array:
        return self._up.place(values, self.bottom, self.top)

    def points(self, x: Array, y: Array) -> Array:
        """The finite ones, as places on the sheet."""
        return np.column_stack([self.x(x), self.y(y)])[np.isfinite(y)]

    def bars(self, centres: Array, width: float, heights: ArrayLike, colour: str) -> None:
        lefts, rights = self.x(centres - 0.42 * width), self.x(centres + 0.42 * width)
        tops = self.y(heights)
        self._sheet.boxes(lefts, tops, rights - lefts, self.bottom - tops, colour)

    def name_lines(self, lines: list[tuple[Array, str, str]]) -> None:
        """Write each line's name, in its colour, level with its end, as far as the others allow."""
        ends = sorted(
            (points[-1, 1] if len(points) else self.bottom, name, colour)
            for points, name, colour in lines
        )
        spacing = 0.17 * np.arange(len(ends))
        ys = np.maximum.accumulate(np.array([end[0] for end in ends]) - spacing) + spacing
        ys = np.minimum(ys, self.bottom - spacing[::-1])
        for y, (_, name, colour) in zip(ys, ends, strict=True):
            self._sheet.text(self.right + 0.12, y, name, 8.5, colour)
