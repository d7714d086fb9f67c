"""Reading what an explorer and a lesson say, so that a test can hold it to the data."""

import functools
import itertools
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import nbformat
import pytest

from tests.pictures import Words, words_in
from tests.sweeps import sweep
from workbench import views
from workbench.numerics.jit import ieee_mode

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))

extents = pytest.mark.parametrize("extent", sweep(["some", "all"], kept=["some"]))


class Corner(NamedTuple):
    at: SimpleNamespace  # Each control's value, by its keyword.
    result: Any
    words: Words


def shown(explorer):
    """The message and the picture that a user sees."""
    _, message, image, _ = explorer.widget.children
    return message.value, bytes(image.value)


def title(explorer):
    return explorer.figure.axes[0].texts[0].get_text()


def _stops(control):
    """A menu's every entry, a slider's two ends, or the text that a box starts with."""
    if hasattr(control, "options"):
        values = [value for _, value in control.options]
        return [values[0], values[-1]] if hasattr(control, "readout") else values
    return [control.min, control.max] if hasattr(control, "max") else [control.value]


def _places(sizes, extent):
    if extent == "all":
        return itertools.product(*map(range, sizes))
    # Any two controls differ in some bit of their numbers, so these hold every pair of ends.
    bits = range(len(sizes).bit_length() + 1)
    ends = [[-(k >> bit & 1 ^ flip) for k in range(len(sizes))] for bit in bits for flip in (0, 1)]
    return ends + [[turn + k for k in range(len(sizes))] for turn in range(max(sizes))]


def corners(name, extent, **stops):
    """An explorer at the ends of its sliders and the entries of its menus.

    "all" takes every combination. "some" takes every stop, and every pair of ends. A keyword gives
    a control's stops itself. Choices that follow from earlier controls are read as they come.
    """
    explorer, seen = getattr(views, name)(), set()
    controls = explorer.controls
    assert stops.keys() <= controls.keys()
    stops = {key: [c.value] for key, c in controls.items() if len(_stops(c)) == 1} | stops
    for control in controls.values():
        control.unobserve(explorer._respond, "value")  # Pixels would take most of the time.
    sizes = [len(stops.get(key) or _stops(control)) for key, control in controls.items()]
    for places in _places(sizes, extent):
        for place, (key, control) in zip(places, controls.items(), strict=True):
            choices = stops.get(key) or _stops(control)
            control.value = choices[place % len(choices)]
            explorer._adjust(controls)
        values = {key: control.value for key, control in controls.items()}
        if repr(values) not in seen:
            seen.add(repr(values))
            print(name, values)  # The last line shows where a test failed.
            result = ieee_mode(explorer._compute)(**values)
            yield Corner(SimpleNamespace(**values), result, words_in(result))


@functools.cache
def _prose(lesson):
    cells = nbformat.read(NOTEBOOKS[lesson], as_version=4).cells
    return " ".join(" ".join(cell.source for cell in cells if cell.cell_type == "markdown").split())


def edited(lesson, words, *changes):
    """The one cell of code that has `words`, with each old text replaced by the one after it."""
    cells = nbformat.read(NOTEBOOKS[lesson], as_version=4).cells
    [source] = [cell.source for cell in cells if cell.cell_type == "code" and words in cell.source]
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source, old
        source = source.replace(old, new)
    return source


def says(lesson, *claims):
    """Ties a test to the words that it backs, so that neither can change without the other."""
    for claim in claims:
        assert claim in _prose(lesson), f"lesson {lesson} no longer says {claim!r}"
