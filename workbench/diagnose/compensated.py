"""Sums that keep a second number for what the first has lost."""

from typing import Final

from workbench.numerics.formats import FLOAT64, Array, Format
from workbench.numerics.jit import kernel
from workbench.numerics.rounding import Grid, convert, round_to_grid

NAMES: Final = ("kahan", "neumaier")


@kernel
def _kahan(values: Array, grid: Grid) -> float:
    total = excess = 0.0
    for value in values:
        corrected = round_to_grid(value - excess, grid)
        larger = round_to_grid(total + corrected, grid)
        excess = round_to_grid(round_to_grid(larger - total, grid) - corrected, grid)
        total = larger
    return total


@kernel
def _neumaier(values: Array, grid: Grid) -> float:
    total = lost = 0.0
    for value in values:
        big, small = (total, value) if abs(total) >= abs(value) else (value, total)
        total = round_to_grid(total + value, grid)
        lost = round_to_grid(lost + ((big - total) + small), grid)
    return round_to_grid(total + lost, grid) if lost - lost == 0 else total


def compensated_sum(name: str, values: Array, accumulator: Format) -> float:
    wide = convert(convert(values, accumulator), FLOAT64).copy()
    return (_kahan if name == "kahan" else _neumaier)(wide, Grid.of(accumulator))
