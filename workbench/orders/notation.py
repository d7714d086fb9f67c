"""An order as text, such as ((0+1)+(2+3)). This is a stored format."""

import re

import numpy as np

from workbench.numerics.formats import Array
from workbench.orders.trees import check_size, spans

_TOKEN = re.compile(r"([0-9]+)|\S")


def write(children: Array) -> str:
    n = len(children) + 1
    start, size = spans(children)
    opens = np.bincount(start[n:], minlength=n).tolist()
    closes = np.bincount(start[n:] + size[n:] - 1, minlength=n).tolist()
    leaves = np.argsort(start[:n]).tolist()
    terms = zip(opens, leaves, closes, strict=True)
    return "+".join(f"{'(' * before}{leaf}{')' * after}" for before, leaf, after in terms)


def parse(text: str) -> Array:
    """The children of each addition. White space is free, and the outermost brackets optional."""
    if not isinstance(text, str):
        raise TypeError(f"an order's text is a str such as '(0+1)', not a {type(text).__name__}")
    text = text.removeprefix("\ufeff")
    n = text.count("+") + 1
    check_size(n)

    def fail(position: int, problem: str) -> ValueError:
        near = text[max(0, position - 12) : position + 12]
        return ValueError(f"malformed order at character {position + 1}, near {near!r}: {problem}")

    children: list[int] = []
    used = bytearray(n)
    firsts: list[int | None] = [None]  # For each open bracket, what stands before its plus sign.
    operand: int | None = None
    for match in _TOKEN.finditer(text):
        token, position = match.group(), match.start()
        if operand is None and match.group(1):
            operand = int(token) if len(token) <= 12 else n
            if operand >= n:
                raise fail(position, f"{n - 1} plus signs join the leaves 0 to {n - 1}, no others")
            if used[operand]:
                raise fail(position, f"leaf {operand} appears twice")
            used[operand] = True
        elif operand is None:
            if token != "(":
                raise fail(position, f"expected a leaf's number or '(', not {token!r}")
            if len(firsts) >= n:
                raise fail(position, "there are more brackets than plus signs")
            firsts.append(None)
        elif token == "+":
            if firsts[-1] is not None:
                raise fail(position, "three terms in a row; bracket the two that are added first")
            firsts[-1], operand = operand, None
        elif token == ")":
            if len(firsts) == 1:
                raise fail(position, "this ')' closes nothing")
            if (first := firsts.pop()) is None:
                raise fail(position, "brackets hold two terms, with '+' between them")
            children += first, operand
            operand = n + len(children) // 2 - 1
        else:
            raise fail(position, f"expected '+' or ')', not {token[:12]!r}")
    if operand is None:
        raise fail(len(text), "the text ends where a term should be; an example is ((0+1)+2)")
    if len(firsts) > 1:
        raise fail(len(text), f"{len(firsts) - 1} more ')' needed")
    if firsts[0] is not None:
        children += firsts[0], operand
    return np.array(children, np.int32).reshape(-1, 2)
