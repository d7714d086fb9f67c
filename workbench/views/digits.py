"""Binary digits: the fields of one float, and additions written out in longhand."""

import decimal
import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Final, NamedTuple

import numpy as np

from workbench.files.numerals import Numeral
from workbench.lazy import drawn_by
from workbench.numerics.bits import Bits, short_decimal
from workbench.numerics.formats import Format, round_fraction
from workbench.orders import Trace
from workbench.views.palette import BLUE, GREEN, GREY, INK, ORANGE, RED, SKY, tint
from workbench.views.sheet import ADVANCE, LEFT, LINE, RIGHT, TOP, Sheet, clipped, raised
from workbench.words import counted

MAX_LONGHAND: Final = 6  # Values in one picture.

_ROW: Final = 0.21
_STEP: Final = 4 * _ROW + 0.42
_SPARE_COLUMNS: Final = 20  # Digits shown beyond those that the format keeps.


def _decimal(value: Fraction | float, digits: int) -> str:
    """It starts with ≈ if it has more digits than that."""
    if isinstance(value, float) and not (value and math.isfinite(value)):
        return f"{value:.0f}"
    context = decimal.Context(prec=digits)
    text = f"{context.divide(*Fraction(value).as_integer_ratio()):g}"
    return ("≈" if context.flags[decimal.Inexact] else "") + text


def _in_full(value: Fraction | float, found: Format) -> str:
    """With a few digits more than the format has."""
    return _decimal(value, found.precision * 3 // 10 + 4)


def _rounded(lost: Fraction) -> str:
    return f"rounded {'down' if lost > 0 else 'up'} by {_decimal(abs(lost), 3)}"


def _way_in(numeral: Numeral, found: Format) -> str:
    stored = _in_full(float(numeral.stored), found)
    return f"{clipped(numeral.text, 28)} is stored as {stored}: {_rounded(numeral.lost)}"


def rounded_on_the_way_in(numerals: Sequence[Numeral], found: Format) -> str:
    """One line about those that the format cannot hold, if there are any."""
    if not (rounded := [each for each in numerals if each.lost]):
        return ""
    others = counted(len(rounded) - 1, "other number")
    more = f". {found} rounds {others} too" if rounded[1:] else ""
    return f"On the way in, {_way_in(rounded[0], found)}{more}."


@drawn_by("views.digits:paint_typed_bits")
class TypedBits(Bits):
    """The float that lies `steps` above the one that stores a typed number."""

    def __init__(self, value: Any, numeral: Numeral, steps: int) -> None:
        super().__init__(value)
        self.numeral, self.steps = numeral, steps

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bits) and (self.format, self.hex) == (other.format, other.hex)

    __hash__ = Bits.__hash__


def paint_typed_bits(bits: TypedBits, sheet: Sheet) -> None:
    notes = [rounded_on_the_way_in([bits.numeral], bits.format)]
    if bits.steps:
        way = f"{counted(abs(bits.steps), 'step')} {'above' if bits.steps > 0 else 'below'}"
        notes.append(f"This is {way} {short_decimal(bits.numeral.stored)}.")
    paint_bits(bits, sheet, list(filter(None, notes)))


def paint_bits(bits: Bits, sheet: Sheet, notes: Sequence[str] = ()) -> None:
    found, value, fields = bits.format, float(bits.value), bits.binary.split()
    places = found.precision - 1
    if math.isfinite(value):
        title = f"{short_decimal(bits.value)} in {found} is {bits.hex}"
        whole = int(bits.biased_exponent > 0)
        product = f"({whole} + {bits.fraction:,} / 2{raised(places)}) × 2{raised(bits.exponent)}"
        subtitle = f"{'−' if bits.sign else ''}{product}. Its last digit, one ulp, is worth"
        ulp = math.ldexp(1, bits.exponent - places)
        sign = "=" if float(f"{ulp:.3g}") == ulp >= 1e-3 else "≈"
        subtitle += f" 2{raised(bits.exponent - places)} {sign} {ulp:.3g}."
        exact = textwrap.wrap(f"exactly {bits.decimal}", 120)
    else:
        title, exact = f"{value} in {found} is {bits.hex}", []
        subtitle = "An exponent field of all ones holds the values that are not finite."
        if math.isnan(found.overflow):
            subtitle = f"{found} has no infinity. With every bit but the sign set, it is NaN."
    bottom = TOP + 0.8 + 0.18 * len(exact)
    sheet.begin(bottom + LINE * len(notes), title, subtitle)
    sheet.notes(bottom, notes)
    gap, left = 0.1, LEFT
    cell = min((RIGHT - LEFT - 2 * gap) / (8 * found.size), 0.42)
    names = ("sign", "exponent", "fraction")
    for name, digits, colour in zip(names, fields, (GREY, GREEN, BLUE), strict=True):
        lefts = left + cell * np.arange(len(digits))
        fills = tint(colour, [0.38 if digit == "1" else 0.1 for digit in digits])
        sheet.boxes(lefts, TOP, cell - 0.02, 0.34, fills)
        sheet.labels(lefts + cell / 2 - 0.01, TOP + 0.17, digits, min(12, 72 * cell))
        sheet.text(left + cell * len(digits) / 2, TOP + 0.48, name, 8.5, colour, "center")
        left += cell * len(digits) + gap
    sheet.labels(LEFT, TOP + 0.77 + 0.18 * np.arange(len(exact)), exact, 8.3, align="left")


def _unrounded_sum(values: Iterable[Any]) -> Fraction | float:
    """It is a float only where it is not finite."""
    numbers = [float(value) for value in values]
    if not all(map(math.isfinite, numbers)):
        return sum(number for number in numbers if not math.isfinite(number))
    return sum(map(Fraction, numbers), Fraction(0))


@drawn_by("views.digits:paint_longhand")
@dataclass(frozen=True, eq=False, repr=False)
class Longhand(Trace):
    """A short sum that shows its digits, where any other trace shows its tree."""

    numerals: Sequence[Numeral]

    def __repr__(self) -> str:
        rounded = sum(bool(each.lost) for each in self.numerals)
        way_in = f"; {counted(rounded, 'number')} rounded on the way in" if rounded else ""
        return super().__repr__() + way_in


class _Addition(NamedTuple):
    operands: tuple[Any, Any]
    result: Any
    names: tuple[str, str, str]

    @property
    def rows(self) -> list[Fraction]:
        """The operands, their sum in full, and the result."""
        first, second = (Fraction(float(each)) for each in self.operands)
        return [first, second, first + second, Fraction(float(self.result))]

    def decimals(self, found: Format) -> list[str]:
        """Of the rows. The shortest that read back would make 0.1 + 0.2 look like 0.3."""
        values = [*map(float, self.operands), _unrounded_sum(self.operands), float(self.result)]
        return [_in_full(each, found) for each in values]

    @property
    def is_finite(self) -> bool:
        return all(math.isfinite(each) for each in (*self.operands, self.result))


def highest_digit(value: Fraction) -> int:
    """The power of two of the leading digit, for a value whose denominator is a power of two."""
    return value.numerator.bit_length() - value.denominator.bit_length()


def lowest_digit(value: Fraction) -> int:
    return (value.numerator & -value.numerator).bit_length() - value.denominator.bit_length()


def _last_kept(total: Fraction, found: Format) -> int:
    return max(highest_digit(total), found.min_exponent) - found.precision + 1


def _powers(additions: list[_Addition], found: Format) -> range:
    """The columns that these additions need, from the left."""
    values = [value for each in additions if each.is_finite for value in each.rows if value]
    top = max(map(highest_digit, values), default=0)
    return range(top, min([top - found.precision, *map(lowest_digit, values)]) - 1, -1)


def _paint_addition(
    sheet: Sheet, addition: _Addition, top: float, powers: range, left: float, found: Format
) -> None:
    cell = min((RIGHT - 0.15 - left) / len(powers), 0.26)
    ys = top + _ROW * np.array([0.5, 1.5, 2.6, 3.6])
    first, second, total = addition.names
    sheet.labels(
        LEFT, ys, [f"  {first}", f"+ {second}", "in full", f"= {total}"], 8.5, GREY, "left"
    )
    sheet.labels(left - 0.15, ys, addition.decimals(found), align="right")
    sheet.lines(
        [[(LEFT, top + 2.05 * _ROW), (left + cell * len(powers), top + 2.05 * _ROW)]], GREY, 0.7
    )
    if not addition.is_finite:
        note = "an operand is not finite"
        if all(map(math.isfinite, addition.operands)):
            note = f"overflows: the largest {found} is {_in_full(found.largest, found)}"
        sheet.text(left, ys[3], note, 8.5, RED)
        return
    rows = addition.rows
    last = _last_kept(rows[2], found) if rows[2] else powers[-1]
    start = powers[0] - highest_digit(rows[2]) if rows[2] else len(powers)
    end = min(powers[0] - last + 1, len(powers))
    if start < end:
        sheet.boxes(
            left + cell * start, ys[2] - _ROW / 2, cell * (end - start), 2 * _ROW, tint(SKY, 0.25)
        )
    marks = []
    for row, value in enumerate(rows):
        lowest = min(lowest_digit(value), _last_kept(value, found))
        for column, power in enumerate(powers):
            if value and lowest <= power <= highest_digit(value):
                digit = int(abs(value) / Fraction(2) ** power) % 2
                is_cut = row == 2 and power < last
                marks.append((left + cell * (column + 0.5), ys[row], str(digit), is_cut))
        if value and lowest_digit(value) < powers[-1]:
            marks.append((left + cell * (len(powers) + 0.5), ys[row], "…", row == 2))
    if marks:
        x, y, digits, cut = map(np.array, zip(*marks, strict=True))
        sheet.boxes(x[cut] - cell / 2, ys[2] - _ROW / 2, cell, _ROW, tint(ORANGE, 0.65))
        sheet.labels(x, y, list(digits), min(10, 100 * cell), np.where(digits == "0", GREY, INK))
    if lost := rows[2] - rows[3]:
        note = f"digits below 2{raised(last)} fall off: {_rounded(lost)}"
    else:
        note = "exact: nothing falls off"
    sheet.text(
        left + cell * len(powers), top + 4.55 * _ROW, note, 8.5, RED if lost else GREY, "right"
    )


def _outcome(trace: Longhand, found: Format) -> str:
    """The result, beside the sum of the numbers as they were typed."""
    stored, result = _unrounded_sum(trace.inputs), short_decimal(trace.result)
    if isinstance(stored, float):
        return f"= {result}, since a number is not finite"
    total = stored + sum(each.lost for each in trace.numerals)
    if float(trace.result) == total:
        return f"= {result}, which is the true sum"
    if math.isfinite(trace.result) and trace.result == round_fraction(total, found):
        digits = _in_full(float(trace.result), found)
        equals = f"≈ {digits[1:]}" if digits.startswith("≈") else f"= {digits}"
        named = "" if (true_sum := _in_full(total, found)).startswith("≈") else f", {true_sum}"
        return f"{equals}, the {found} nearest to the true sum{named}"
    return f"= {result}, but the true sum is {_in_full(total, found)}"


def _paint_way_in(sheet: Sheet, trace: Longhand, lines: list[str], found: Format) -> None:
    stored = _in_full(_unrounded_sum(trace.inputs), found)
    sheet.heading(TOP + 0.05, "On the way in", f"as they are stored, the numbers come to {stored}")
    sheet.labels(LEFT, TOP + 0.28 + LINE * np.arange(len(lines)), lines, 8.5, RED, "left")


def paint_longhand(trace: Longhand, sheet: Sheet) -> None:
    """Each addition of a short sum, in binary, with the digits that its format cannot keep."""
    found, n = Format.of(trace.values.dtype), trace.order.n
    values, names = trace.values, [*"abcdef"[:n], *(f"s{k}" for k in range(1, n - 1)), "result"]
    additions = [
        _Addition((values[a], values[b]), values[node], (names[a], names[b], names[node]))
        for node, (a, b) in enumerate(trace.order.children, start=n)
    ]
    formula = (
        str(trace.order)[1:-1].translate(str.maketrans("012345", "abcdef")).replace("+", " + ")
    )
    rounded = [
        f"  {name}: {_way_in(each, found)}"
        for name, each in zip(names, trace.numerals, strict=False)
        if each.lost
    ]
    top = TOP + (0.35 + LINE * len(rounded) if rounded else 0)
    subtitle = f"In binary, without signs. {found} keeps up to {found.precision} digits of each sum"
    subtitle += " (blue); the rest fall off (orange)."
    sheet.begin(top + _STEP * len(additions), f"{formula} {_outcome(trace, found)}", subtitle)
    if rounded:
        _paint_way_in(sheet, trace, rounded, found)

    longest = max(len(text) for each in additions for text in each.decimals(found))
    left = LEFT + (longest + 10) * 8.5 * ADVANCE + 0.15
    most, shared = found.precision + _SPARE_COLUMNS, _powers(additions, found)
    for step, addition in enumerate(additions):
        powers = shared if len(shared) <= most else _powers([addition], found)[:most]
        _paint_addition(sheet, addition, top + _STEP * step, powers, left, found)
