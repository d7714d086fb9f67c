"""What the lessons on sums are held to: NumPy's own additions, and Fractions."""

import math
from decimal import Decimal
from fractions import Fraction

import nbformat
import numpy as np

from tests import oracles
from tests.lessons.support import NOTEBOOKS


def stored(value, dtype):
    """A Fraction, a float or a decimal's text, as a format stores it."""
    if isinstance(value, str):
        base, _, power = value.partition("**")
        if power:
            value = (-1 if base == "-2" else 1) * Fraction(2) ** int(power)
        else:
            value = (
                Fraction(value) if math.isfinite(float(value)) and float(value) else float(value)
            )
    return oracles.nearest(value, dtype)


def same(a, b):
    """The same bits, or both NaN."""
    return oracles.bits(a) == oracles.bits(b) or (math.isnan(a) and math.isnan(b))


def reads_as(text, value):
    return same(stored(text, value.dtype.name), value)


def is_written(text, value):
    """Whether the text is that Fraction or, after a ≈, is it rounded to the digits shown."""
    shown = Decimal(text.removeprefix("≈"))
    gap = abs(Fraction(shown) - value)
    return 0 < gap <= Fraction(10) ** shown.as_tuple().exponent / 2 if "≈" in text else gap == 0


def nodes_of(order, leaves):
    """The leaves and then each total, in the leaves' format."""
    nodes = list(leaves)
    with np.errstate(all="ignore"):
        for a, b in order.children.tolist():
            nodes.append(nodes[a] + nodes[b])
    return nodes


def loop(x):
    """Down the first axis."""
    with np.errstate(all="ignore"):
        return np.add.accumulate(x, dtype=x.dtype)[-1]


def in_pairs(x):
    """Of a power of two of values."""
    with np.errstate(all="ignore"):
        while len(x) > 1:
            x = x[::2] + x[1::2]
    return x[0]


def differing(a, b):
    return np.not_equal(*np.array([oracles.bits(a), oracles.bits(b)], np.uint64))


def code_of(lesson):
    cells = nbformat.read(NOTEBOOKS[lesson], as_version=4).cells
    return [cell.source for cell in cells if cell.cell_type == "code"]
