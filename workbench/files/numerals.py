"""One number, as people write it."""

import itertools
import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any, Final, NamedTuple

import numpy as np

from workbench.arrays.adapter import Array
from workbench.numerics.formats import Format, convert, round_fraction
from workbench.numerics.jit import ieee_mode

_EXPONENT: Final = r"(?:[eEdD][+-]?[0-9]{1,6})?"
_SPACES: Final = " '\u2019\u00a0\u202f"  # Between thousands, in either convention.


def _convention(point: str, comma: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{comma}{_SPACES}][0-9]{{3}})+"
    return re.compile(rf"[+\u2212-]?(?:(?:{whole})(?:[{point}][0-9]*)?|[{point}][0-9]+){_EXPONENT}")


_DECIMAL: Final = {".": _convention(".", ","), ",": _convention(",", ".")}
_PLAIN: Final = {
    point: str.maketrans(f"{point}\u2212dD", ".-ee", comma + _SPACES)
    for point, comma in (".,", ",.")
}
_SPECIAL: Final = re.compile(r"[+-]?(?:inf|infinity|nan)", re.I | re.A)
_HEX: Final = re.compile(
    r"([+-]?)0x(?=\.?[0-9a-f])([0-9a-f]*)(?:\.([0-9a-f]*))?(?:p([+-]?\d{1,5}))?", re.I | re.A
)
_POWER: Final = re.compile(r"([+-]?)2(?:\*\*|\^)([+-]?[0-9]{1,4})")
_ZERO_GROUP: Final = re.compile(r"[0-9][,\s]0[0-9]+")  # As in 1,000 or 0,05.


def fits(cell: str, decimal: str) -> bool:
    """Whether this is a decimal number, given that decimal mark."""
    return _DECIMAL[decimal].fullmatch(cell) is not None


def is_special(cell: str) -> bool:
    return _SPECIAL.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return any(each.fullmatch(cell) for each in (*_DECIMAL.values(), _SPECIAL, _HEX, _POWER))


def exact_value(cell: str, decimal: str) -> Decimal | Fraction:
    """A finite number, not rounded at all."""
    if fits(cell, decimal):
        return Decimal(cell.translate(_PLAIN[decimal]))
    if match := _POWER.fullmatch(cell):
        return int(match[1] + "1") * Fraction(2) ** int(match[2])
    if match := _HEX.fullmatch(cell):
        sign, whole, fraction, exponent = match.groups()
        if fraction is None and exponent is None:
            raise ValueError(f"{cell[:40]!r} could be a bit pattern; a hex float is like 0x1.8p+0")
        scale = Fraction(2) ** (int(exponent or 0) - 4 * len(fraction or ""))
        return int(sign + whole + (fraction or ""), 16) * scale
    if fits(cell, "," if decimal == "." else "."):
        raise ValueError(
            f"{cell[:40]!r} does not use {decimal!r} as its decimal mark, as the rest does"
        )
    raise ValueError(f"{cell[:40]!r} is not a number")


def nearest_float(cell: str, decimal: str) -> float:
    if fits(cell, decimal):
        value = float(cell.translate(_PLAIN[decimal]))
    elif is_special(cell):
        return float(cell)
    else:
        size = abs(Fraction(exact_value(cell, decimal)))
        value = float(size) if size < 2**1024 - 2**970 else math.inf
        value = -value if cell.startswith("-") else value
    if math.isinf(value) or (value == 0 and exact_value(cell, decimal)):
        raise ValueError(f"{cell[:40]!r} is out of float64's range")
    return value


def nearest_in(target: Format, cell: str, decimal: str) -> Any:
    """The cell's value in a float format, rounded once. One that overflows it is refused."""
    wide = nearest_float(cell, decimal)
    if wide and math.isfinite(wide):
        value = round_fraction(Fraction(exact_value(cell, decimal)), target)
    else:
        value = convert(np.array(wide), target)[()]
    if not (math.isfinite(value) or math.isnan(wide) or float(value) == wide):
        raise ValueError(f"{cell[:40]!r} is too large for {target}")
    return value


def whole_number(target: Format, cell: str, decimal: str) -> int:
    limits, value = np.iinfo(target.dtype), exact_value(cell, decimal)
    if not limits.min <= value <= limits.max or value != int(value):
        raise ValueError(f"{cell[:40]!r} is not a whole number that fits {target}")
    return int(value)


class Numeral(NamedTuple):
    """A number as it was typed, and as a format stores it."""

    text: str
    stored: Any

    @property
    def lost(self) -> Fraction:
        """What was typed, less what is stored."""
        if is_special(self.text):
            return Fraction(0)
        return Fraction(exact_value(self.text, ".")) - Fraction(float(self.stored))


def _check_comma(word: str) -> None:
    if "," in word and is_number(word):
        raise ValueError(
            f"the comma in {word[:40]!r} could mark decimals, thousands or the next number; write"
            " 1.5 or 1000, and put a space after a comma between numbers"
        )


def _cells(text: str) -> list[str]:
    """A list that could be read in two ways is refused."""
    text = re.sub(r"\s*\*\*\s*", "**", text.strip().strip("[]()"))
    words = [word for each in re.split(r"[;\s]", text) if (word := each.strip(","))]
    for word in words:
        if len(words) > 1 or _ZERO_GROUP.search(word):  # On its own, 1,2 is a list.
            _check_comma(word)
    mark = ";" if ";" in text else "," if "," in text else None
    cells = [cell for each in text.split(mark) if (cell := each.strip())]
    for cell in cells:
        parts = re.split(r"[,\s]+", cell)
        if len(parts) > 1 and all(map(is_number, parts)):
            raise ValueError(
                f"{cell[:40]!r} could be one number or {len(parts)}, since the list mixes its"
                f" separators; put {mark!r} between all the numbers, and no space inside one"
            )
    for pair in map(" ".join, itertools.pairwise(cells if mark is None else [])):
        if _ZERO_GROUP.search(pair) and is_number(pair):
            raise ValueError(f"{pair[:40]!r} could be one number or 2; put no space inside one")
    return cells


@ieee_mode
def typed_numerals(text: str, target: Format) -> list[Numeral]:
    """A typed list, such as `2**24, 0.1, -1`. Semicolons or spaces can separate it too."""
    return [Numeral(cell, nearest_in(target, cell, ".")) for cell in _cells(text)]


def typed_numeral(text: str, target: Format) -> Numeral:
    _check_comma(text.strip())
    if len(numerals := typed_numerals(text, target)) != 1:
        found = f"there are {len(numerals)}" if numerals else "there is none"
        raise ValueError(f"type one number, such as 0.1 or 2**-24; {found}")
    return numerals[0]


def stored_values(numerals: list[Numeral]) -> Array:
    return np.array([each.stored for each in numerals])
