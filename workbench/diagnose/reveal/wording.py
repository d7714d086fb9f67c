"""A revealed sum, in words."""

from typing import cast

import numpy as np

from workbench import data
from workbench.diagnose.reveal.revelation import RevealedSum
from workbench.numerics.formats import FLOAT32
from workbench.orders import Order, trees
from workbench.orders.catalogue import build
from workbench.orders.evaluator import WIDTHS
from workbench.orders.known import Known, blas_orders, plainest_first
from workbench.orders.summation import Algorithm, Summation
from workbench.words import counted


def _known(order: Order, operands: int) -> Known | None:
    x = data.adversarial(order.n)
    wanted = order.evaluate(x).result
    for each in (*plainest_first(order.n), *(blas_orders(order.n) if operands == 2 else ())):
        if (
            Summation(each.recipe, FLOAT32, FLOAT32)(x) == wanted
            and build(each.recipe, order.n) == order
        ):
            return each
    return None


def _outline(order: Order) -> str:
    """The most common step from one value to the next in a running total."""
    n, children = order.n, order.children
    grows = (children < n).sum(axis=1) == 1
    newest = np.where(grows, children.min(axis=1), children.max(axis=1))
    previous = children.max(axis=1)[grows] - n
    steps = (newest[grows] - newest[previous])[newest[previous] < n]
    depth = f"a tree {int(trees.heights(children)[-1]):,} deep that is none of the known orders"
    if len(steps) < n // 4 or n < 8:
        return depth
    values, counts = np.unique(np.abs(steps), return_counts=True)
    if counts.max() < len(steps) / 2:
        return depth
    totals = counted(int((children < n).all(axis=1).sum()), "running total")
    lanes = int(values[counts.argmax()])
    return f"{totals}, mostly {f'in {lanes} lanes' if lanes > 1 else 'of neighbours'}, in {depth}"


def adder_words(block: int, fraction_bits: int, probed: int) -> str:
    size = f"{probed} or more" if block >= probed else block
    return (
        f"a multi-term adder, which takes blocks of {size} and cuts each term {fraction_bits} bits"
        " below the largest"
    )


def _additions(model: RevealedSum) -> list[str]:
    if cores := model.cores:
        parts = [adder_words(cores.adder.block, cores.adder.fraction_bits, model.n), cores.formats]
        return parts + ([f"as the modelled tensor cores of {cores.owners}"] if cores.owners else [])
    places, counts = np.unique(model.widths, return_counts=True)
    if isinstance(way := model.way, Algorithm):
        parts = [way.words]
    elif known := _known(order := cast(Order, way), model.operands):
        parts = [f"{known.words} ({known.name})" if known.words else known.name]
    else:
        parts = [_outline(order)]
    if len(places) > 1:
        shares = (
            f"{count:,} in {WIDTHS[place]}" for place, count in zip(places, counts, strict=True)
        )
        parts.append(f"of the additions, {' and '.join(shares)}")
    elif len(places) and WIDTHS[places[0]] is not model.source:
        parts.append(f"in {WIDTHS[places[0]]}")
    if model.operands == 2:
        parts.append(
            f"{model.fused.sum():,} of {counted(model.n, 'product')} fused or kept unrounded"
        )
    if model.terms:
        parts.append(f"each term first rounded to {model.terms}")
    return parts


def described(model: RevealedSum) -> str:
    return "; ".join(_additions(model) + ([f"then {model.scaling}"] if model.scaling else []))
