"""What every picture is drawn on: a sheet of one width, measured in inches from its top left.

An explorer has 150 ms to redraw, and Matplotlib spends most of its time on each artist and on
automatic layout. So painters place things themselves and draw all of a kind in one collection, and
text below the title is stamped from outlines that are kept between redraws.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Final, Literal, NamedTuple, TypeAlias, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike

from workbench.arrays.adapter import Array
from workbench.views.palette import FAINT, GREY, INK

WIDTH: Final = 9.0
LEFT: Final = 0.25
RIGHT: Final = WIDTH - LEFT
INDENT: Final = LEFT + 1.25  # Leaves room for the names of rows.
TOP: Final = 0.85  # Where the room under the title starts.
LINE: Final = 0.19  # From one of the `notes` to the next.


ADVANCE: Final = 0.602 / 72  # The width of a `labels` character, in inches per point of size.

_SANS, _MONO = "DejaVu Sans", "DejaVu Sans Mono"
_SUPERSCRIPTS: Final = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SHIFTS: Final = {"left": 0, "center": 0.5, "right": 1}

Align: TypeAlias = Literal["left", "center", "right"]


def fitting(texts: list[str], widths: Array | float, size: float = 8) -> list[str]:
    """The texts, or blanks if any is too wide for its place."""
    needed = np.array([len(text) for text in texts]) * size * ADVANCE + 0.03
    return texts if np.all(needed <= widths) else [""] * len(texts)


def clipped(text: str, length: int) -> str:
    """Users' text, on one line of at most this length."""
    shown = "".join(each if each.isprintable() else "?" for each in text[: length + 1])
    return shown if len(shown) <= length else shown[: length - 1] + "…"


def raised(exponent: float) -> str:
    return str(int(exponent)).translate(_SUPERSCRIPTS)


@functools.lru_cache(maxsize=2048)
def _outline(text: str, family: str, is_bold: bool) -> Path:
    """Text one em high, with the middle of a digit at height 0."""
    font = FontProperties(family=family, weight="bold" if is_bold else "normal", style="normal")
    vertices, codes = text_to_path.get_text_path(font, text, ismath=False)
    scaled = np.reshape(vertices, (-1, 2)) / text_to_path.FONT_SCALE
    return Path(scaled - (0, 0.365), np.array(codes, Path.code_type))


class Sheet:
    def __init__(self, ax: Axes, owns_figure: bool) -> None:
        self._ax, self._owns_figure = ax, owns_figure
        self.figure = cast(Figure, ax.get_figure(root=True))
        self._scale = 1.0

    def begin(self, height: float, title: str, subtitle: str) -> None:
        """Set the height, and state the finding."""
        if self._owns_figure:
            self.figure.set_size_inches(WIDTH, height)
        room = self._ax.bbox
        self._scale = min(room.width / WIDTH, room.height / height) / self.figure.dpi
        self._ax.set(xlim=(0, WIDTH), ylim=(height, 0), aspect="equal")
        self._ax.set_axis_off()
        # Long numbers make long titles, which shrink so as not to run off the sheet.
        for y, text, size, room_for, colour, weight in (
            (0.27, title, 12.5, 980, INK, "bold"),
            (0.55, subtitle, 9.5, 1120, GREY, "normal"),
        ):
            size = min(size, room_for / max(len(text), 1)) * self._scale
            font = FontProperties(family=_SANS, weight=weight, size=size)
            self._ax.text(LEFT, y, text, font=font, color=colour, va="center", parse_math=False)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: float = 9,
        colour: Any = INK,
        align: Align = "left",
        bold: bool = False,
        rotation: float = 0,
    ) -> None:
        if text.strip():
            outline = _outline(text, _SANS, bold)
            shift = _SHIFTS[align] * np.asarray(outline.vertices)[:, 0].max()
            turned = outline.transformed(Affine2D().translate(-shift, 0).rotate_deg(rotation))
            self._stamp([turned], x, y, size, facecolors=colour, linewidths=0)

    def labels(
        self,
        x: ArrayLike,
        y: ArrayLike,
        texts: Sequence[str],
        size: float = 8.5,
        colours: Any = INK,
        align: Align = "center",
        bold: bool = False,
    ) -> None:
        """Many short texts in a fixed-width font, for the price of one."""
        marks = [
            (number, place - _SHIFTS[align] * len(text), _outline(character, _MONO, bold))
            for number, text in enumerate(texts)
            for place, character in enumerate(text)
            if character != " "
        ]
        if marks:
            owners, places, glyphs = map(list, zip(*marks, strict=True))
            xs, ys = (np.broadcast_to(each, len(texts))[owners] for each in (x, y))
            inks = np.broadcast_to(to_rgba_array(colours), (len(texts), 4))[owners]
            xs = xs + np.multiply(places, size * ADVANCE)
            self._stamp(glyphs, xs, ys, size, facecolors=inks, linewidths=0)

    def heading(self, y: float, title: str, note: str = "") -> None:
        """Above one part of a picture. The note starts where rows with names do."""
        self.text(LEFT, y, title, bold=True)
        self.text(INDENT, y, note, 8.5, GREY)

    def legend(self, y: float, names: Sequence[str], fills: Any, edges: Any = "none") -> None:
        xs = LEFT + 0.08 + np.cumsum([0, *(0.4 + 0.068 * len(name) for name in names[:-1])])
        self.dots(xs, y, 8, fills, edges)
        for x, name in zip(xs, names, strict=True):
            self.text(x + 0.12, y, name, 8.5, GREY)

    def notes(self, top: float, lines: Sequence[str]) -> None:
        """Lines across the whole sheet."""
        texts = [clipped(line, int((RIGHT - LEFT) / (8 * ADVANCE))) for line in lines]
        self.labels(LEFT, top + LINE * np.arange(len(texts)), texts, 8, INK, "left")

    def dots(
        self,
        x: ArrayLike,
        y: ArrayLike,
        size: float,
        fill: Any,
        edge: Any = "none",
        width: float = 0.8,
    ) -> None:
        style = {"facecolors": fill, "edgecolors": edge, "linewidths": width * self._scale}
        self._stamp([Path.unit_circle()], x, y, size / 2, **style)

    def _stamp(
        self, paths: list[Path], x: ArrayLike, y: ArrayLike, size: float, **style: Any
    ) -> None:
        offsets = np.column_stack(np.broadcast_arrays(np.atleast_1d(x), y))
        if not len(offsets):  # Some releases of Matplotlib would draw one at the origin.
            return
        sizes = [(size * self._scale) ** 2]
        placing = {"offsets": offsets, "offset_transform": self._ax.transData}
        self._add(
            PathCollection(paths, sizes, transform=Affine2D(), snap=False, **placing, **style)
        )

    def lines(self, lines: Any, colour: Any = GREY, width: float = 1, dashed: bool = False) -> None:
        """Each line is a sequence of points."""
        dashes: Any = [(0, (4, 3)) if dashed else "solid"]
        width *= self._scale
        self._add(LineCollection(lines, colors=colour, linewidths=width, linestyles=dashes))

    def arcs(self, ends: Any, colour: Any, width: float, rise: float) -> None:
        """Each is a pair of points. It bows out, so as to clear what lies between them."""
        start, stop = np.reshape(ends, (-1, 2, 1, 2)).swapaxes(0, 1)
        along, share = stop - start, np.linspace(0, 1, 24)[:, None]
        normal = along[..., ::-1] * (1, -1) / np.linalg.norm(along, axis=2, keepdims=True)
        self.lines(start + along * share + normal * 4 * rise * share * (1 - share), colour, width)

    def arrows(self, ends: Any, colour: Any, width: float) -> None:
        start, tip = np.reshape(ends, (-1, 2, 2)).swapaxes(0, 1)
        back = 0.11 * (start - tip) / np.linalg.norm(start - tip, axis=1, keepdims=True)
        side = back[:, ::-1] * (0.4, -0.4)
        self.lines(np.stack([start, tip + back], 1), colour, width)
        self.shapes(np.stack([tip, tip + back + side, tip + back - side], 1), colour)

    def shapes(self, corners: Any, fill: Any, edge: Any = "none") -> None:
        width = 0.8 * self._scale
        self._add(PolyCollection(corners, facecolors=fill, edgecolors=edge, linewidths=width))

    def boxes(
        self,
        left: ArrayLike,
        top: ArrayLike,
        width: ArrayLike,
        height: ArrayLike,
        fill: Any,
        edge: Any = "none",
    ) -> None:
        x, y, across, down = np.broadcast_arrays(np.atleast_1d(left), top, width, height)
        corners = [(x, y), (x + across, y), (x + across, y + down), (x, y + down)]
        self.shapes(np.transpose(corners, (2, 0, 1)), fill, edge)

    def _add(self, collection: Any) -> None:
        collection.set(zorder=1, clip_on=False)  # So they stack in the order of drawing.
        self._ax.add_collection(collection, autolim=False)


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
    """It fills a sheet of `HEIGHT`, but for a margin on the right where lines can be named.

    Matplotlib's own ticks would take most of a redraw.
    """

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

    def bars(self, centres: Array, width: float, heights: ArrayLike, colour: Any) -> None:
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
