"""A dot product inside a tensor core: its blocks, and the digits of a few of them."""

import math
from fractions import Fraction
from typing import Final, NamedTuple

import numpy as np

from workbench.numerics.bits import hex_of, short_decimal, with_bits
from workbench.numerics.formats import FLOAT32
from workbench.tensor_cores.reference import AddedBlock, Exact, exact_value, exponent_of, span_of
from workbench.tensor_cores.traces import DotTrace, GpuSteps, cut_addends
from workbench.views.digits import highest_digit, lowest_digit
from workbench.views.palette import BLUE, FAINT, GREY, INK, ORANGE, PAPER, RED, SKY, tint
from workbench.views.sheet import LEFT, RIGHT, TOP, Sheet, raised
from workbench.words import counted

_GAP: Final = 0.3
_NAMES: Final = 1.3  # The room for a row's name and its value.
_DIGITS_TOP: Final = TOP + 0.85
_MOST_HEIGHT: Final = 4.55
_MOST_BOXES: Final = 64
_BELOW: Final = 6  # Digits shown beyond the furthest cut.


class _DigitRow(NamedTuple):
    name: str
    value: Exact
    cut: int | None = None  # Its digits below this power of two are lost.


def _rows(block: AddedBlock, steps: GpuSteps) -> list[_DigitRow]:
    """Zeros take no part in the alignment, so they get no row."""
    least = steps.adder.accumulator.min_exponent
    last_kept = exponent_of(block.total, least) - steps.adder.total_bits
    return [
        *(
            _DigitRow(each.name, each.value, block.last_place)
            for each in block.addends
            if each.value
        ),
        _DigitRow("sum", block.total, last_kept),
        _DigitRow("result", exact_value(block.result), last_kept),
    ]


def _window(trace: DotTrace) -> tuple[int, int, str]:
    """The products whose digits are shown, and why those."""
    span, n = max(span_of(each.adder) for each in trace._steps), trace._length
    windows = [(start, min(start + span, n)) for start in range(0, n, span)]
    for window in windows:
        if len({each.over(*window)[-1].result.hex() for each in trace._steps}) > 1:
            return *window, "where the totals first part"
    for window in windows:
        if any(cut_addends(block) for each in trace._steps for block in each.over(*window)):
            return *window, "where a term is first cut"
    return *windows[0], "the first"


def _paint_strip(
    sheet: Sheet, steps: GpuSteps, n: int, window: tuple[int, int], left: float, width: float
) -> None:
    """A box for each block along k, or for a run of them."""
    span, top = span_of(steps.adder), TOP + 0.24
    size = span * -(-n // (span * _MOST_BOXES))
    starts = np.arange(0, n, size)
    sizes = np.minimum(size, n - starts)
    lost = [sum(map(cut_addends, steps.over(start, start + size))) for start in starts.tolist()]
    shades = np.where(lost, 0.25 + 0.75 * np.minimum(lost / sizes, 1), 0)[:, None]
    fills = np.where(shades, tint(ORANGE, shades), tint(SKY, 0.3))
    sheet.boxes(left + width * starts / n, top, width * sizes / n, 0.17, fills, PAPER)
    start, stop = window
    sheet.boxes(left + width * start / n, top, width * (stop - start) / n, 0.17, "none", INK)
    blocks = counted(sum(each.last_place is not None for each in steps.blocks), "block")
    words = f"{blocks} of up to {steps.adder.block} products; {counted(sum(lost), 'term')} cut"
    words += " (orange)" if any(lost) else ""
    sheet.text(left, top + 0.3, words, 8, GREY)


def _powers(blocks: list[AddedBlock], rows: list[_DigitRow], most: int) -> range:
    """The columns, from the left: as many as fit."""
    values = [row.value for row in rows if isinstance(row.value, Fraction) and row.value]
    places = [each.last_place for each in blocks if each.last_place is not None]
    top = max(map(highest_digit, values), default=0)
    cuts = [place for place in places if place > top - most] or [top - most // 2]
    return range(top, max(min(cuts) - _BELOW, top - most) - 1, -1)


class _DigitColumns(NamedTuple):
    """Where one GPU's digits go."""

    left: float
    right: float
    row: float
    powers: range

    @property
    def cell(self) -> float:
        return min((self.right - self.left - _NAMES) / (len(self.powers) + 1), 0.2)

    def edge(self, power: float) -> float:
        """The right edge of that digit."""
        column = min(max(self.powers[0] - power + 1, 0), len(self.powers))
        return self.left + _NAMES + self.cell * column


def _digits(row: _DigitRow, powers: range) -> str:
    if isinstance(row.value, float) or not row.value:
        return ""
    whole = math.trunc(abs(row.value) / Fraction(2) ** powers[-1])
    digits = f"{whole:b}".lstrip("0").rjust(len(powers))
    if (lowest := lowest_digit(row.value)) < powers[-1]:
        return digits + "…"
    return digits[: powers[0] + 1 - min(lowest, lowest if row.cut is None else row.cut)]


def _heading(block: AddedBlock, steps: GpuSteps) -> str:
    found, adder = steps.adder.accumulator, steps.adder
    kept = found if adder.total_bits == found.precision - 1 else f"{adder.total_bits + 1} digits"
    end = f"the sum is {'rounded' if block.is_nearest else 'cut'} to {kept}"
    if block.last_place is None:
        return f"a plain addition; {end}"
    if not any(each.value for each in block.addends):
        return "every term is zero"
    if isinstance(block.total, float):
        return "a term is not finite"
    top = raised(block.last_place + adder.fraction_bits)
    return f"aligned to 2{top}, cut below 2{raised(block.last_place)}; {end}"


def _paint_blocks(
    sheet: Sheet, steps: GpuSteps, blocks: list[AddedBlock], grid: _DigitColumns
) -> None:
    size, top = min(8.5, 58 * grid.row), _DIGITS_TOP
    rows, ys, kept, rules, cuts = list[_DigitRow](), list[float](), [], [], []
    for block in blocks:
        sheet.text(grid.left, top + grid.row / 2, _heading(block, steps), min(size, 7.5), BLUE)
        top, some = top + grid.row, _rows(block, steps)
        line = top + grid.row * (len(some) - 2)
        rules.append([(grid.left, line), (grid.right, line)])
        if (place := block.last_place) is not None and isinstance(block.total, Fraction):
            kept.append(
                (grid.edge(math.inf), top, grid.edge(place) - grid.edge(math.inf), line - top)
            )
            cuts.append([(grid.edge(place), top), (grid.edge(place), line)])
        rows += some
        ys += [top + grid.row * (k + 0.5) for k in range(len(some))]
        top += grid.row * (len(some) + 0.3)
    if kept:
        lefts, tops, widths, heights = np.transpose(kept)
        sheet.boxes(lefts, tops, widths, heights, tint(SKY, 0.18))
    texts, starts = [_digits(row, grid.powers) for row in rows], grid.edge(math.inf)
    for row, text, y in zip(rows, texts, ys, strict=True):
        if isinstance(row.value, float) or not row.value or row.cut is None:
            continue
        if lowest_digit(row.value) < row.cut:
            start = max(grid.edge(row.cut), grid.edge(highest_digit(row.value) + 1))
            across = starts + grid.cell * len(text) - start
            sheet.boxes(start, y - 0.46 * grid.row, across, 0.92 * grid.row, tint(ORANGE, 0.6))
    sheet.lines(rules, FAINT, 0.9)
    sheet.lines(cuts, RED, 1)
    sheet.labels(grid.left, ys, [row.name for row in rows], min(size, 7), GREY, "left")
    values = [f"{float(row.value):.8g}" for row in rows]
    sheet.labels(starts - 0.08, ys, values, min(size, 7), INK, "right")
    marks = [
        (starts + grid.cell * (column + 0.5), y, digit)
        for text, y in zip(texts, ys, strict=True)
        for column, digit in enumerate(text)
    ]
    if marks:
        across_at, down_at, digits = map(np.array, zip(*marks, strict=True))
        inks = np.where(digits == "0", GREY, INK)
        sheet.labels(across_at, down_at, list(digits), min(size, 108 * grid.cell), inks)


def _title(trace: DotTrace) -> str:
    (name, result), *others = trace.results.items()
    said = f"The {name} gives {short_decimal(result)}"
    for other, theirs in others:
        if hex_of(theirs) == hex_of(result):
            return f"The {name} and the {other} both give {short_decimal(result)}"
        said += f", and the {other} gives {short_decimal(theirs)}"
    return said


def paint_dot_trace(trace: DotTrace, sheet: Sheet) -> None:
    start, stop, reason = _window(trace)
    shown = [each.over(start, stop) for each in trace._steps]
    rows = [
        [row for block in blocks for row in _rows(block, steps)]
        for steps, blocks in zip(trace._steps, shown, strict=True)
    ]
    count = max(len(some) + 1.3 * len(blocks) for some, blocks in zip(rows, shown, strict=True))
    row = min(0.19, _MOST_HEIGHT / count)
    factors = ", from factors that are cut first" if FLOAT32 in trace._factors else ""
    subtitle = f"{trace._subject}{factors}, as modelled. The true value, rounded once, is"
    bottom = _DIGITS_TOP + row * count
    sheet.begin(bottom + 0.3, _title(trace), f"{subtitle} {short_decimal(trace.exact)}.")
    width = (RIGHT - LEFT + _GAP) / len(shown) - _GAP
    # Both have the same columns, so that their cuts can be compared.
    powers = _powers([b for some in shown for b in some], [r for some in rows for r in some], 40)
    for column, (steps, blocks) in enumerate(zip(trace._steps, shown, strict=True)):
        left = LEFT + column * (width + _GAP)
        sheet.text(left, TOP + 0.06, f"{steps.gpu}: {with_bits(steps.result)}", 10, bold=True)
        _paint_strip(sheet, steps, trace._length, (start, stop), left, width)
        _paint_blocks(sheet, steps, blocks, _DigitColumns(left, left + width, row, powers))
    words = f"Binary digits without signs, from 2{raised(powers[0])} down. Orange ones are lost."
    if stop - start < trace._length:
        words = f"Products {start:,} to {stop - 1:,} (framed), {reason}. {words}"
    sheet.text(LEFT, bottom + 0.1, words, 8.5, GREY)
