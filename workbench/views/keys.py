"""What stands under a picture of a tile program: a legend of lines and dots, and some notes."""

from typing import Any, Final, NamedTuple

from workbench.views.palette import (
    GREY,
    INK,
)
from workbench.views.sheet import LEFT, Sheet
from workbench.words import counted

PALE: Final = "#aab0ba"


class Key(NamedTuple):
    """An entry of a legend."""

    mark: str  # "arrow", "line", "dashes", "dot" or "hollow".
    colour: Any
    words: str


def paint_keys(sheet: Sheet, y: float, keys: list[Key]) -> None:
    x = LEFT
    for mark, colour, words in keys:
        ends = [[(x, y), (x + 0.22, y)]]
        if mark == "arrow":
            sheet.arrows(ends, colour, 1.2)
        elif mark in ("line", "dashes"):
            sheet.lines(ends, colour, 1.6, dashed=mark == "dashes")
        else:
            sheet.dots(x + 0.15, y, *((6, colour) if mark == "dot" else (10, colour, INK)))
        sheet.text(x + 0.28, y, words, 8, GREY)
        x += 0.42 + 0.059 * len(words)


def at_most(lines: list[str], count: int) -> list[str]:
    more = f"and {counted(len(lines) - count + 1, 'more line')}"
    return lines if len(lines) <= count else [*lines[: count - 1], more]
