"""Integer operations on linear forms. What is not linear becomes a new symbol, with its bounds."""

import itertools
import operator
from typing import Any, Final

from workbench.tokens.ir.operations import Operation, literals_of, tile_types
from workbench.tokens.passes.forms import LANE, Form

_BITWISE: Final = {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}
# The signs of a - b for which each holds.
_SIGNS: Final = {
    "equal": {0},
    "not_equal": {-1, 1},
    "less_than": {-1},
    "less_than_or_equal": {-1, 0},
    "greater_than": {1},
    "greater_than_or_equal": {0, 1},
}


class Integers:
    def __init__(self) -> None:
        self._opaque: dict[Any, Form] = {}

    def _some(self, name: str, operands: list[Form], low: int, high: int) -> Form:
        """The same function of the same forms is the same symbol, however they were spelled."""
        key = name, low, high, *((each.constant, frozenset(each.terms)) for each in operands)
        depth = max(each.depth for each in operands)
        return self._opaque.setdefault(key, Form.between(low, high, depth))

    def evaluate(self, operation: Operation, operands: list[Any]) -> Form | None:
        types = tile_types(operation.types)
        if not (types and types[0].bits and types[-1].bits and len(operation.results) == 1):
            return None
        if not all(isinstance(each, Form) for each in operands):
            return None
        bits, text = types[-1].bits, operation.text
        if " unsigned" in text and any(each.bounds[0] < 0 for each in operands):
            return None
        if types[0].bits == 1 and " signed" in text:
            return None
        found = self._exactly(operation, operands)
        least, most = (0, 1) if bits == 1 else (-(1 << bits - 1), (1 << bits - 1) - 1)
        may_wrap = found and not least <= found.bounds[0] <= found.bounds[1] <= most
        return None if may_wrap else found

    def _exactly(self, operation: Operation, operands: list[Form]) -> Form | None:
        match operation.name, operands:
            case "constant", []:
                literals = [int(each) for each in literals_of(operation.text) if type(each) is int]
                return Form.between(min(literals), max(literals), LANE) if literals else None
            case "iota", []:
                size = max(tile_types(operation.types)[-1].shape, default=1)
                return Form.between(0, size - 1, LANE)
            case "reshape" | "broadcast" | "permute", [a]:
                return a.with_new_lanes()
            case "exti" | "trunci" | "bitcast", [a]:
                return a
            case "negi", [a]:
                return a * -1
            case "select", [condition, a, b]:
                if not condition.terms:
                    return a if condition.constant else b
                ends = a.bounds + b.bounds
                return self._some("select", operands, min(ends), max(ends))
            case name, [a, b]:
                return self._binary(name, operation.text, a, b)
        return None

    def _binary(self, name: str, text: str, a: Form, b: Form) -> Form | None:
        if name in ("addi", "subi"):
            return a + b if name == "addi" else a - b
        if name in ("cmpi", "mini", "maxi"):
            return self._compared(name, text, a, b)
        if (name == "muli" or name in _BITWISE) and not a.terms:
            a, b = b, a
        if b.terms:
            ends = [p * q for p, q in itertools.product(a.bounds, b.bounds)]
            return self._some(name, [a, b], min(ends), max(ends)) if name == "muli" else None
        number = b.constant
        if name == "muli":
            return a * number
        if name in _BITWISE and not a.terms:
            return Form(_BITWISE[name](a.constant, number))
        if name in ("ori", "xori") and number == 0:
            return a
        if name == "andi" and number >= 0 and not number & number + 1:
            return self._divided(a, number + 1)[1]
        if name in ("shli", "shri") and 0 <= number < 64:
            return a * (1 << number) if name == "shli" else self._divided(a, 1 << number)[0]
        if name in ("divi", "remi") and number > 0:
            a += Form(number - 1 if "positive_inf" in text else 0)
            if a.bounds[0] >= 0 or "_inf>" in text:
                return self._divided(a, number)[name == "remi"]
        return None

    def _divided(self, a: Form, divisor: int) -> tuple[Form, Form]:
        """As `divmod` does."""
        quotient, rest = a.split(divisor)
        if (most := rest.bounds[1] // divisor) == 0:
            return quotient, rest
        operands = [rest, Form(divisor)]
        carry = self._some("div", operands, 0, most)
        return quotient + carry, self._some("mod", operands, 0, divisor - 1)

    def _compared(self, name: str, text: str, a: Form, b: Form) -> Form | None:
        low, high = (a - b).bounds
        if name != "cmpi":
            pick = min if name == "mini" else max
            if high <= 0 or low >= 0:
                return a if (high <= 0) == (name == "mini") else b
            return self._some(name, [a, b], *map(pick, a.bounds, b.bounds))
        if (holding := _SIGNS.get(relation := text.partition(" ")[0])) is None:
            return None
        signs = set(range((low > 0) - (low < 0), (high > 0) - (high < 0) + 1))
        return self._some(relation, [a - b], int(signs <= holding), int(bool(signs & holding)))
