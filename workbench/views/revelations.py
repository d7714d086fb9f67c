"""A revealed order, with each addition coloured by its format."""

import textwrap
from typing import Final

import numpy as np

from workbench.diagnose.revealing.probes import WIDTHS
from workbench.diagnose.revealing.revelation import Revelation
from workbench.views.sheet import BLUE, GREEN, GREY, LEFT, ORANGE, PINK, TOP, Sheet, clipped
from workbench.views.trees import Tree, edges_for, height_for
from workbench.words import counted

_COLOURS: Final = np.array([PINK, GREEN, BLUE, ORANGE])
_TITLES: Final = {
    "verified": "Every addition was probed",
    "consistent": "A known order fits every probe",
    "exact": "The sum has no order",
    "compensated": "No tree describes the sum",
    "nondeterministic": "The function is not repeatable",
    "unknown": "The order is unknown",
}


def paint_revelation(found: Revelation, sheet: Sheet) -> None:
    title = f"{found.verdict.capitalize()} after {counted(found.calls, 'call')}: "
    title += _TITLES[found.verdict].lower()
    subtitle, *more = textwrap.wrap(clipped(found.words, 330), 118) or [""]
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
    used = np.unique(model.widths)
    sheet.legend(bottom - 0.15, [f"rounded to {WIDTHS[each]}" for each in used], _COLOURS[used])
