"""Two results compared, and a result among those of the known orders."""

from typing import Final

import numpy as np

from workbench.diagnose.differences import ArrayDiff, Diff
from workbench.diagnose.explanation import Explanation, Parting
from workbench.numerics.bits import keys_of
from workbench.views.chart import HEIGHT, Chart, Scale
from workbench.views.curves import paint_distances
from workbench.views.sheet import (
    FAINT,
    GREY,
    LEFT,
    LINE,
    PAPER,
    RED,
    RIGHT,
    SKY,
    TOP,
    Sheet,
    clipped,
    raised,
    tint,
)
from workbench.views.trees import paint_difference

_MAP_LEFT: Final = 5.05
_MOST_NOTES: Final = 9


def _paint_histogram(sheet: Sheet, histogram: dict[int, int]) -> None:
    powers = np.array([steps.bit_length() - 1 for steps in histogram], int)
    last = max(powers.max(initial=0), 4)
    ticks = np.arange(0, last + 1, last // 8 + 1)

    def write(power: float) -> str:
        return str(2 ** int(power)) if power < 10 else f"2{raised(power)}"

    across = Scale("ulps apart, at least", ticks, write, (-0.6, last + 0.6))
    up = Scale.of_counts("elements", max(histogram.values(), default=1))
    Chart(sheet, across, up, RIGHT - _MAP_LEFT + 0.55).bars(powers, 1, [*histogram.values()], SKY)


def _paint_map(sheet: Sheet, name: str, found: ArrayDiff) -> None:
    if found.map is None:
        return
    (rows, columns), (down, across) = found.sheet_shape, found.map.shape
    top, width = TOP + 0.3, RIGHT - _MAP_LEFT
    height = min(HEIGHT - 0.62 - top, 0.6 * down)
    where = f"Where {clipped(name, 26)} differs" if name else "Where they differ"
    sheet.text(_MAP_LEFT, TOP + 0.08, where, bold=True)
    sheet.boxes(_MAP_LEFT, top, width, height, PAPER, FAINT)
    y, x = np.nonzero(found.map)
    shades = tint(RED, 0.3 + 0.7 * found.map[y, x] / found.map.max())
    is_shaded = len(np.unique(found.map[y, x])) > 1
    wide, tall = width / across, height / down
    sheet.boxes(_MAP_LEFT + wide * x, top + tall * y, wide, tall, shades)
    sheet.text(_MAP_LEFT, top + height + 0.16, "0", 8.5, GREY)
    sheet.text(RIGHT, top + height + 0.16, f"{columns - 1:,}", 8.5, GREY, "right")
    axis = "index along the last axis" + "; darker where more differ" * is_shaded
    sheet.text(_MAP_LEFT + width / 2, top + height + 0.4, axis, align="center")
    if rows > 1:
        sheet.text(_MAP_LEFT - 0.05, top + 0.06, "0", 8.5, GREY, "right")
        sheet.text(_MAP_LEFT - 0.05, top + height - 0.06, f"{rows - 1:,}", 8.5, GREY, "right")


def paint_diff(found: Diff, sheet: Sheet) -> None:
    notes = [line for line in repr(found).splitlines()[2:] if not line.startswith("ulps apart")]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES - 1 :] = ["... print it for more"]
    mapped = [(name, each) for name, each in found.differing.items() if each.map is not None]
    top = HEIGHT if mapped else TOP
    subtitle = "; ".join(found.causes) or "Every name, shape, type and bit is the same."
    sheet.begin(top + LINE * len(notes) + 0.05, found.summary, subtitle)
    if mapped:
        _paint_histogram(sheet, found.histogram)
        _paint_map(sheet, *mapped[0])
    sheet.notes(top + 0.05, notes)


def paint_explanation(found: Explanation, sheet: Sheet) -> None:
    notes = repr(found).splitlines()[1:-1]
    can_place = np.isfinite([float(found.result), float(found.exact)]).all()
    top = HEIGHT if can_place else TOP
    sheet.begin(top + LINE * len(notes) + 0.05, found.summary, found.judgement)
    sheet.notes(top + 0.05, notes)
    if not can_place:
        return
    finite = found.landings[np.isfinite(found.landings.astype(float))]
    keys = keys_of(np.append(finite, [found.result, found.exact])).tolist()
    *distances, result = (float(key - keys[-1]) for key in keys[:-1])
    # A stalled sum would squeeze all the others into one bar.
    reach = max(3 * np.quantile(np.abs([0, *distances]), 0.9), 1.5 * abs(result), 4)
    near = np.array([each for each in distances if abs(each) <= reach])
    exact = f"exact {'mean' if found.is_mean else 'sum'}"
    chart = paint_distances(sheet, near, exact, "known ways", including=result)
    x = float(chart.x(result))
    sheet.lines([[(x, chart.top + 0.25), (x, chart.bottom)]], RED, 1.8)
    is_right = x > (LEFT + RIGHT) / 2
    x += -0.06 if is_right else 0.06
    sheet.text(x, chart.top + 0.33, "your result", 8.5, RED, "right" if is_right else "left", True)


def paint_parting(found: Parting, sheet: Sheet) -> None:
    if found.difference and found.methods:
        first, second = (clipped(method.name, 48) for method in found.methods)
        paint_difference(found.difference, sheet, (first, second))
        return
    notes = repr(found).splitlines()[:-2]
    sheet.begin(
        TOP + LINE * len(notes), "No two orders are known that part here", "Each result by itself:"
    )
    sheet.notes(TOP, notes)
