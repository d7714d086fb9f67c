"""The lessons on one sum: the bits of a number, addition in longhand, and orders as trees."""

import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from workbench import orders
from workbench.course.explorer import (
    ACCUMULATOR,
    ANY_FORMAT,
    WIDE_FORMAT,
    Controls,
    entry,
    explorer,
    menu,
    powers_of_two,
    slider,
    steps,
)
from workbench.course.rounding import DATA
from workbench.diagnose.reveal.revelation import Revelation
from workbench.diagnose.reveal.search import reveal
from workbench.files.numerals import stored_values, typed_numeral, typed_numerals
from workbench.numerics.bits import Bits, keys_of
from workbench.numerics.formats import Format
from workbench.orders import Order
from workbench.orders.order import difference_of
from workbench.reductions.sums import reduce
from workbench.views.digits import MAX_LONGHAND, Longhand, TypedBits, rounded_on_the_way_in
from workbench.views.trees import SideBySide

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
    "wb.reduce(x)": reduce,
    "math.fsum(x)": math.fsum,
}


@explorer(number=entry("number"), dtype=ANY_FORMAT, step=slider("step in ulps", -8, 8))
def explore_bits(*, number: str = "0.1", dtype: str = "float32", step: int = 0) -> Bits:
    """One number in each format, and its neighbours.

    Parameters
    ----------
    number : str
        As it is typed, such as "0.1" or "2**-24".
    dtype : str
        The format's name.
    step : int
        How many ulps to move from it, up to 8 either way.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_bits(number="1", step=-1).result.hex
    '3f7fffff'
    """
    found = Format.of(dtype)
    numeral, sign = typed_numeral(number, found), 1 << (8 * found.size - 1)
    start = keys_of(stored_values([numeral])).item()
    key = min(max(start + step, -sign), sign - 1)
    return TypedBits(found.from_bits(key if key >= 0 else sign + ~key), numeral, key - start)


def _example(dtype: str) -> str:
    return "2**{0}, 1, 1, -2**{0}".format(Format.of(dtype).precision)


def _show_example(controls: Controls) -> None:
    controls["numbers"].placeholder = _example(controls["dtype"].value)


@explorer(
    _show_example,
    numbers=entry("your numbers"),
    dtype=ANY_FORMAT,
    order=menu("order", list(_ORDERS)[:4]),
)
def explore_addition(
    *, numbers: str = "", dtype: str = "float32", order: str = "left_fold"
) -> Longhand:
    """A few numbers added in longhand: what each loses on the way in, and in each addition.

    Parameters
    ----------
    numbers : str
        From 2 to 6, as they are typed. Blank gives an example for the format.
    dtype : str
        The format's name.
    order : {"left_fold", "right_fold", "pairwise", "halving"}
        The order of the additions.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_addition(numbers="2048, 1, 1", dtype="float16")
    sum = float16 2048 (6800); 2 of 2 additions rounded
    """
    typed = typed_numerals(numbers.strip() or _example(dtype), Format.of(dtype))
    if not 2 <= len(typed) <= MAX_LONGHAND:
        raise ValueError(f"type from 2 to {MAX_LONGHAND} numbers, not {len(typed)}")
    trace = _ORDERS[order](len(typed)).evaluate(stored_values(typed))
    return Longhand(**vars(trace), numerals=typed)


class _OfRoundedNumbers(SideBySide):
    """Its format cannot hold all that was typed."""

    rounding: str

    @property
    def notes(self) -> list[str]:
        return [self.rounding]


def _disable_the_replaced(controls: Controls) -> None:
    has_numbers = bool(
        typed_numerals(controls["numbers"].value, Format.of(controls["dtype"].value))
    )
    controls["data"].disabled = controls["seed"].disabled = has_numbers
    controls["second"].disabled = bool(controls["tree"].value.strip())
    controls["n"].disabled = has_numbers or controls["second"].disabled


@explorer(
    _disable_the_replaced,
    first=menu("left", list(_ORDERS)),
    second=menu("right", list(_ORDERS)),
    n=steps("size", sorted([*powers_of_two(2, 16), 3, 5, 6, 7, 12, 24, 100, 1000, 10_000])),
    data=menu("data", list(DATA)),
    dtype=ANY_FORMAT,
    accumulate=ACCUMULATOR,
    seed=slider("seed"),
    numbers=entry("your numbers", example="2**24, 1, 1, -2**24"),
    tree=entry("your tree", example="((0+3)+(1+2))"),
)
def explore_orders(
    *,
    first: str = "left_fold",
    second: str = "pairwise",
    n: int = 16,
    data: str = "gradient_like",
    dtype: str = "float32",
    accumulate: str = "",
    seed: int = 0,
    numbers: str = "",
    tree: str = "",
) -> SideBySide:
    """Two trees over the same data, with their first difference ringed.

    Parameters
    ----------
    first, second : str
        The names of the orders, as the menus have them.
    n : int
        How many values.
    data : {"well_behaved", "gradient_like", "cancelling", "adversarial"}
        Which function of `workbench.data` makes the values.
    dtype : str
        The format's name.
    accumulate : {"", "float32", "float64"}
        The format to add in. Blank is that of the values.
    seed : int
        Picks the data.
    numbers : str
        Your own, in place of the data.
    tree : str
        An order's text, in place of the second.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_orders(numbers="2**24, 1, 1, -2**24").result.difference
    The orders first part at the sum of leaves 0 to 3: 0 (00000000) and 1 (3f800000)
    """
    own = Order.parse(tree) if tree.strip() else None
    typed = typed_numerals(numbers, Format.of(dtype))
    if own and len(typed) not in (0, own.n):
        raise ValueError(f"your tree has {own.n} leaves, but you typed {len(typed)} numbers")
    x = stored_values(typed) if typed else DATA[data](own.n if own else n, dtype, seed)
    chosen = _ORDERS[first](len(x)), own or _ORDERS[second](len(x))
    left, right = (order.evaluate(x, accumulate=accumulate or None) for order in chosen)
    names = first, "your tree" if own else second
    pair = SideBySide(names, (left, right), difference_of(left, right))
    if rounding := rounded_on_the_way_in(typed, Format.of(dtype)):
        pair = _OfRoundedNumbers(*pair)
        pair.rounding = rounding
    return pair


@explorer(
    function=menu("function", list(_FUNCTIONS), wide=True),
    n=steps("values", [4, 8, 12, 16, 24, 32, 64, 128, 136, 256]),
    dtype=WIDE_FORMAT,
)
def explore_reveal(
    *, function: str = "np.sum(x)", n: int = 24, dtype: str = "float32"
) -> Revelation:
    """The order of a function, found from its results alone.

    Parameters
    ----------
    function : str
        As the menu has it, such as "np.mean(x)".
    n : int
        How many values.
    dtype : str
        The format's name.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_reveal(function="np.cumsum(x)[-1]", n=4).result.order
    Order.parse('(((0+1)+2)+3)')
    """
    return reveal(_FUNCTIONS[function], n, dtype, progress=False)
