"""Integers as linear forms over bounded symbols, and whether such a form can be zero."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final

LANE: Final = 1 << 30  # The depth of a symbol that may differ even within one access.
_PATIENCE: Final = 2000


@dataclass(eq=False)
class Symbol:
    """A number from 0 to `count` - 1 that stays the same within a round of the loop at `depth`."""

    count: int
    depth: int
    digits: "Form | None" = None  # Set when a division has split it in two.


@dataclass(frozen=True)
class Form:
    constant: int = 0
    terms: tuple[tuple[Symbol, int], ...] = ()

    @staticmethod
    def between(low: int, high: int, depth: int) -> "Form":
        return Form(low, ((Symbol(high - low + 1, depth), 1),) if high > low else ())

    @staticmethod
    def of(constant: int, terms: Iterable[tuple[Symbol, int]]) -> "Form":
        """With like terms gathered, and split symbols written out."""
        factors: dict[Symbol, int] = {}
        for symbol, factor in _written_out(terms):
            factors[symbol] = factors.get(symbol, 0) + factor
        return Form(constant, tuple(each for each in factors.items() if each[1]))

    def __add__(self, other: "Form") -> "Form":
        return Form.of(self.constant + other.constant, self.terms + other.terms)

    def __sub__(self, other: "Form") -> "Form":
        return self + other * -1

    def __mul__(self, factor: int) -> "Form":
        return Form.of(self.constant * factor, ((s, each * factor) for s, each in self.terms))

    @property
    def bounds(self) -> tuple[int, int]:
        reaches = [factor * (symbol.count - 1) for symbol, factor in self.terms]
        low = self.constant + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches))

    @property
    def depth(self) -> int:
        return max((symbol.depth for symbol, _ in self.terms), default=0)

    def with_new_lanes(self) -> "Form":
        """After a change of shape, a lane is no longer the lane that it was."""
        fresh = ((Symbol(s.count, LANE) if s.depth == LANE else s, k) for s, k in self.terms)
        return Form(self.constant, tuple(fresh))

    def split(self, divisor: int) -> tuple["Form", "Form"]:
        """A quotient and a rest, where `self` is `quotient * divisor + rest`.

        A symbol becomes two digits if that helps, so `j // 4` and `j % 4` act as nested loops.
        """
        for symbol, factor in (self * 1).terms:
            if divisor % factor == 0 and 1 < (radix := divisor // abs(factor)) < symbol.count:
                high = Form.between(0, (symbol.count - 1) // radix, symbol.depth)
                symbol.digits = high * radix + Form.between(0, radix - 1, symbol.depth)
        terms = (self * 1).terms
        whole = tuple((s, factor // divisor) for s, factor in terms if factor % divisor == 0)
        rest = Form(self.constant, tuple(each for each in terms if each[1] % divisor))
        carry = rest.bounds[0] // divisor
        return Form(carry, whole), rest - Form(carry * divisor)


def _written_out(terms: Iterable[tuple[Symbol, int]]) -> Iterator[tuple[Symbol, int]]:
    for symbol, factor in terms:
        if symbol.digits is None:
            yield symbol, factor
        else:
            yield from _written_out((digit, k * factor) for digit, k in symbol.digits.terms)


def can_be_zero(constant: int, terms: Iterable[tuple[int, int]]) -> bool:
    """Whether `constant + sum(factor * x)` can, where each term is a factor and a count for its x.

    A search that takes too long says yes.
    """
    spans: dict[int, int] = {}
    for factor, count in terms:
        constant += min(factor, 0) * (count - 1)
        if factor and count > 1:
            spans[abs(factor)] = spans.get(abs(factor), 0) + count - 1
    factors, reaches, divisors = sorted(spans), [0], [0]
    for factor in factors:
        reaches.append(reaches[-1] + factor * spans[factor])
        divisors.append(math.gcd(divisors[-1], factor))
    waiting = [(len(factors), -constant)]  # How many of the smallest factors must make what sum.
    for _ in range(_PATIENCE):
        if not waiting:
            return False
        count, wanted = waiting.pop()
        if wanted == 0:
            return True
        if 0 < wanted <= reaches[count] and wanted % divisors[count] == 0:
            factor = factors[count - 1]
            least = max(-((reaches[count - 1] - wanted) // factor), 0)
            choices = range(least, min(wanted // factor, spans[factor]) + 1)
            waiting += [(count - 1, wanted - factor * x) for x in choices[:_PATIENCE]]
    return True
