"""A painted sheet as a figure, as a notebook's output, and as a file."""

import base64
import io
import itertools
import pkgutil
import re
from pathlib import Path
from typing import Any, Final, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from workbench.numerics.jit import ieee_mode
from workbench.views.palette import PAPER
from workbench.views.sheet import Sheet

SHOWN_PIXELS: Final = 900
_DPI: Final = 150  # Half as many pixels again as are shown, for dense screens.
_SLIDE_DPI: Final = 300

Bundle: TypeAlias = tuple[dict[str, Any], dict[str, Any]]  # A notebook output and its metadata.


class Picture(Figure):
    """A figure that shows itself in a notebook, with no help from pyplot."""

    def _repr_mimebundle_(self, **_filters: Any) -> Bundle:
        return still(self, repr(self))


@ieee_mode
def draw(result: Any, ax: Axes | None = None) -> Figure:
    """Draw any result that draws itself in a notebook, or an explorer's `result`.

    Parameters
    ----------
    result : object
        Such as an Order, a Trace, a Diff or an Explanation.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default it gets a figure of its own.

    Returns
    -------
    matplotlib.figure.Figure
        For `savefig`.

    Examples
    --------
    >>> import workbench as wb
    >>> figure = wb.views.draw(wb.shard_plan(10, 4))
    >>> figure.axes[0].texts[0].get_text()
    '10 elements over 4 ranks: 2 each, and one more for the first 2'
    """
    if not hasattr(type(result), "_painter"):
        raise TypeError(
            f"there is no picture of a {type(result).__name__}; pass a result that draws itself"
            " in a notebook, such as an Order, a Trace, a Diff or an explorer's `result`"
        )
    owns_figure = ax is None
    if ax is None:
        picture = Picture(dpi=_DPI, facecolor=PAPER)
        picture.set_layout_engine("none")
        ax = picture.add_axes((0, 0, 1, 1))
    sheet = Sheet(ax, owns_figure)
    pkgutil.resolve_name(result._painter)(result, sheet)
    return sheet.figure


def notebook_output(result: Any) -> Bundle:
    return still(draw(result), repr(result))


def _finding(figure: Figure) -> str:
    return figure.axes[0].texts[0].get_text()


def png(figure: Figure, is_kept: bool = False) -> bytes:
    """One that is kept in a notebook is made small, and any other quickly."""
    canvas, file = FigureCanvasAgg(figure), io.BytesIO()
    canvas.draw()
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    if is_kept:  # This method keeps a rare colour, such as that of one ring.
        pixels = pixels.quantize(256, Image.Quantize.MAXCOVERAGE)
    pixels.save(file, "png", compress_level=6 if is_kept else 1)
    return file.getvalue()


def still(figure: Figure, text: str) -> Bundle:
    """nbval ignores pictures, so the text carries the bits."""
    data = {"text/plain": text, "image/png": base64.b64encode(png(figure, is_kept=True)).decode()}
    return data, {"image/png": {"width": SHOWN_PIXELS, "alt": _finding(figure)}}


def save_as_new_file(figure: Figure, suffix: str) -> Path:
    """In the working folder, named after its finding, with a number if that name is taken."""
    figure.savefig(content := io.BytesIO(), format=suffix, dpi=_SLIDE_DPI, facecolor=PAPER)
    stem = "-".join(re.findall("[a-z0-9]+", _finding(figure).lower())[:10])
    numbers, path = itertools.count(2), Path(f"{stem}.{suffix}")
    while True:
        try:
            with path.open("xb") as file:
                file.write(content.getvalue())
            return path.resolve()
        except FileExistsError:
            path = Path(f"{stem}-{next(numbers)}.{suffix}")
