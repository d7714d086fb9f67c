"""A revealed order, with each addition coloured by its format."""

import math
import textwrap
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from workbench import reduction
from workbench.diagnose.revealing.probes import WIDTHS
from workbench.diagnose.revealing.revelation import Revelation
from workbench.diagnose.revealing.search import reveal
from workbench.views.explorer import Explorer, menu, steps
from workbench.views.sheet import BLUE, GREEN, GREY, LEFT, ORANGE, PINK, TOP, Sheet, clipped
from workbench.views.trees import Tree, edges_for, height_for
from workbench.words import counted

_COLOURS: Final = np.array([PINK, GREEN, BLUE, ORANGE])
_TITLES: Final = {
    "verified": "Every addition was probed",
    "consistent": "A known order fits every probe",
    "exact": "The sum is exact, and so has no order",
    "compensated": "The sum is compensated, and so is no tree",
    "nondeterministic": "The function is not repeatable",
    "unknown": "The order is unknown",
}
_FUNCTIONS: Final[dict[str, Callable[[Any], Any]]] = {
    "np.sum(x)": np.sum,
    "np.mean(x)": np.mean,
    "np.cumsum(x)[-1]": lambda x: np.cumsum(x)[-1],
    "x.reshape(-1, 4).sum(0).sum()": lambda x: x.reshape(-1, 4).sum(0).sum(),
    "x.reshape(4, -1).sum(1).sum()": lambda x: x.reshape(4, -1).sum(1).sum(),
    "wb.reduce(x)": reduction.reduce,
    "math.fsum(x)": math.fsum,
}


def paint_revelation(found: Revelation, sheet: Sheet) -> None:
    title = f"{found.verdict.capitalize()} after {counted(found.calls, 'call')}: "
    title += _TITLES[found.verdict].lower()
    subtitle, *more = textwrap.wrap(clipped(found.words, 330), 118) or [" "]
    top, model = TOP + 0.18 * len(more), found.model
    bottom = top + (height_for(found.order) if found.order else 0)
    sheet.begin(bottom + (0.05 if found.order else -0.05), title, subtitle)
    for line, text in enumerate(more):
        sheet.text(LEFT, 0.73 + 0.18 * line, text, 9.5, GREY)
    if not (model and model.order):
        return
    tree = Tree(sheet, model.order, *edges_for(model.n), top - 0.1, bottom)
    tree.branches()
    tree.kinds(model.widths, _COLOURS)
    for count, place in enumerate(np.unique(model.widths)):
        sheet.dots(LEFT + 0.08 + 1.7 * count, bottom - 0.15, 8, _COLOURS[place])
        sheet.text(
            LEFT + 0.2 + 1.7 * count, bottom - 0.15, f"rounded to {WIDTHS[place]}", 8.5, GREY
        )


def _revealed(function: str, n: int, dtype: str) -> Revelation:
    return reveal(_FUNCTIONS[function], n, dtype, progress=False)


def explore_reveal(**settings: Any) -> Explorer:
    """The order of a function, found from its results alone."""
    controls = {
        "function": menu("function", list(_FUNCTIONS), "np.sum(x)", 340),
        "n": steps("values", [4, 8, 12, 16, 24, 32, 64, 128, 136, 256], 24),
        "dtype": menu("format", [each.name for each in WIDTHS[::-1]], "float32", 220),
    }
    return Explorer(_revealed, paint_revelation, controls, settings)
