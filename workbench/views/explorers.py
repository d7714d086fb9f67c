"""The explorers of numbers and orders. A keyword sets a control: `explore_orders(n=64)`."""

import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from workbench import data, orders, reduction
from workbench.diagnose import divergence
from workbench.diagnose.revealing.revelation import Revelation
from workbench.diagnose.revealing.search import reveal
from workbench.files.numerals import typed_numbers
from workbench.numerics.bits import Bits, keys_of
from workbench.numerics.formats import FLOATS, Format
from workbench.orders import Order, Trace
from workbench.orders.difference import difference_of
from workbench.views import curves, digits, revelations, trees
from workbench.views.explorer import (
    Explorer,
    accumulator_menu,
    entry,
    format_menu,
    menu,
    slider,
    steps,
)

_DATA: Final[dict[str, divergence.MakeData]] = {
    "well_behaved": data.well_behaved,
    "gradient_like": data.gradient_like,
    "cancelling": lambda n, dtype, seed: data.cancelling(n, 1000, dtype, seed),
    "adversarial": data.adversarial,
}
_ORDERS: Final[dict[str, Callable[[int], Order]]] = {
    "left_fold": orders.left_fold,
    "right_fold": orders.right_fold,
    "pairwise": orders.pairwise,
    "halving": orders.halving,
    "canonical": orders.canonical,
    "numpy_sum": orders.numpy_sum,
    "grid, 2 × 32": lambda n: orders.grid(n, 2, 32),
    "sharded, 3 ranks": lambda n: orders.sharded(n, 3),
    "sharded, 4 ranks": lambda n: orders.sharded(n, 4),
    "random": lambda n: orders.random(n, 0),
}
_FUNCTIONS: Final[dict[str, Callable[[Any], Any]]] = {
    "np.sum(x)": np.sum,
    "np.mean(x)": np.mean,
    "np.cumsum(x)[-1]": lambda x: np.cumsum(x)[-1],
    "x.reshape(-1, 4).sum(0).sum()": lambda x: x.reshape(-1, 4).sum(0).sum(),
    "x.reshape(4, -1).sum(1).sum()": lambda x: x.reshape(4, -1).sum(1).sum(),
    "wb.reduce(x)": reduction.reduce,
    "math.fsum(x)": math.fsum,
}


def _powers_of_two(low: int, high: int) -> list[int]:
    return [2**power for power in range(low, high + 1)]


def _one_number(text: str, dtype: str) -> np.ndarray:
    values = typed_numbers(text, Format.of(dtype))
    if len(values) != 1:
        raise ValueError(f"type one number, such as 0.1 or 2**-24, not {len(values)}")
    return values


def explore_bits(**settings: Any) -> Explorer:
    """One number in each format, and its neighbours."""

    def compute(number: str, dtype: str, step: int) -> Bits:
        found = Format.of(dtype)
        key = keys_of(_one_number(number, dtype)).item() + step
        sign = 1 << (8 * found.size - 1)
        return Bits(found.from_bits(min(key, sign - 1) if key >= 0 else sign + min(~key, sign - 1)))

    controls = {
        "number": entry("number", "0.1"),
        "dtype": format_menu(FLOATS),
        "step": slider("step in ulps", -8, 8),
    }
    return Explorer(compute, digits.paint_bits, controls, settings)


def explore_addition(**settings: Any) -> Explorer:
    """A few numbers added in longhand, with the digits that fall off."""

    def compute(numbers: str, dtype: str, order: str) -> Trace:
        found = Format.of(dtype)
        example = f"2**{found.precision}, 1, 1, -2**{found.precision}"
        controls["numbers"].placeholder = example
        x = typed_numbers(numbers.strip() or example, found)
        if not 2 <= len(x) <= digits.MAX_LONGHAND:
            raise ValueError(f"type from 2 to {digits.MAX_LONGHAND} numbers, not {len(x)}")
        return _ORDERS[order](len(x)).evaluate(x)

    controls = {
        "numbers": entry("your numbers"),
        "dtype": format_menu(FLOATS),
        "order": menu("order", list(_ORDERS)[:4], "left_fold"),
    }
    return Explorer(compute, digits.paint_longhand, controls, settings)


def explore_orders(**settings: Any) -> Explorer:
    """Two trees over the same data. Typed numbers replace the data, and a typed tree the second."""

    def compute(
        first: str,
        second: str,
        n: int,
        data: str,
        dtype: str,
        accumulate: str,
        seed: int,
        numbers: str,
        tree: str,
    ) -> trees.SideBySide:
        own = Order.parse(tree) if tree.strip() else None
        typed = typed_numbers(numbers, Format.of(dtype))
        for name in ("data", "seed"):
            controls[name].disabled = len(typed) > 0
        controls["second"].disabled = own is not None
        controls["n"].disabled = len(typed) > 0 or own is not None
        if own and len(typed) not in (0, own.n):
            raise ValueError(f"your tree has {own.n} leaves, but you typed {len(typed)} numbers")
        x = typed if len(typed) else _DATA[data](own.n if own else n, dtype, seed)
        chosen = _ORDERS[first](len(x)), own or _ORDERS[second](len(x))
        left, right = (order.evaluate(x, accumulate=accumulate or None) for order in chosen)
        names = first, "your tree" if own else second
        return trees.SideBySide(names, (left, right), difference_of(left, right))

    sizes = sorted([*_powers_of_two(2, 16), 3, 5, 6, 7, 12, 24, 100, 1000, 10_000])
    controls = {
        "first": menu("left", list(_ORDERS), "left_fold"),
        "second": menu("right", list(_ORDERS), "pairwise"),
        "n": steps("size", sizes, 16),
        "data": menu("data", list(_DATA), "gradient_like"),
        "dtype": format_menu(FLOATS),
        "accumulate": accumulator_menu(),
        "seed": slider("seed"),
        "numbers": entry("your numbers", example="2**24, 1, 1, -2**24"),
        "tree": entry("your tree", example="((0+3)+(1+2))"),
    }
    return Explorer(compute, trees.paint_side_by_side, controls, settings)


def explore_length(**settings: Any) -> Explorer:
    """Error against the number of values, with the bounds."""

    def compute(n: int, data: str, dtype: str, seed: int) -> divergence.ErrorCurves:
        return divergence.error_against_length(_DATA[data], n, Format.of(dtype), seed)

    controls = {
        "n": steps("up to", _powers_of_two(8, 20), 2**14),
        "data": menu("data", list(_DATA), "well_behaved"),
        "dtype": format_menu(),
        "seed": slider("seed"),
    }
    return Explorer(compute, curves.paint_growth, controls, settings)


def explore_condition(**settings: Any) -> Explorer:
    """Error against the condition number, with the bounds."""

    def compute(n: int, dtype: str, seed: int) -> divergence.ErrorCurves:
        return divergence.error_against_condition(n, Format.of(dtype), seed)

    controls = {
        "n": steps("size", _powers_of_two(4, 16), 512),
        "dtype": format_menu(),
        "seed": slider("seed"),
    }
    return Explorer(compute, curves.paint_cancellation, controls, settings)


def explore_spread(**settings: Any) -> Explorer:
    """The sums that one data set gives in many random orders."""

    def compute(n: int, count: int, data: str, dtype: str, seed: int) -> divergence.Spread:
        return divergence.spread(_DATA[data](n, dtype, seed), count)

    controls = {
        "n": steps("size", _powers_of_two(3, 14), 512),
        "count": steps("orders", [50, 100, 200, 500, 1000, 2000], 100),
        "seed": slider("seed"),
        "data": menu("data", list(_DATA), "gradient_like"),
        "dtype": format_menu(),
    }
    return Explorer(compute, curves.paint_spread, controls, settings)


def explore_stall(**settings: Any) -> Explorer:
    """A running total in float16 and bfloat16, which stops growing."""

    def compute(addend: str, n: int, accumulate: str) -> divergence.Stall:
        wider = Format.of(accumulate) if accumulate else None
        return divergence.stall(_one_number(addend, "float64").item(), n, wider)

    controls = {
        "addend": entry("add", "1"),
        "n": steps("times", [100, 200, 500, 1000, 2000, 5000, 10_000, 50_000], 5000),
        "accumulate": accumulator_menu(),
    }
    return Explorer(compute, curves.paint_stall, controls, settings)


def explore_reveal(**settings: Any) -> Explorer:
    """The order of a function, found from its results alone."""

    def compute(function: str, n: int, dtype: str) -> Revelation:
        return reveal(_FUNCTIONS[function], n, dtype, progress=False)

    controls = {
        "function": menu("function", list(_FUNCTIONS), "np.sum(x)", wide=True),
        "n": steps("values", [4, 8, 12, 16, 24, 32, 64, 128, 136, 256], 24),
        "dtype": format_menu(),
    }
    return Explorer(compute, revelations.paint_revelation, controls, settings)
