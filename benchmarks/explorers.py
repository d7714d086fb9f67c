"""How long each explorer takes from a control's move to its new PNG, at its default size."""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.misses import marked, show
from benchmarks.timing import duration, interleaved
from workbench import views

TARGET = 0.150


def mover(explorer: Any) -> Callable[[], None]:
    """Moves one control to a new value each time, so that no text is drawn from a cache."""
    typed = [name for name in ("seed", "number", "numbers", "addend") if name in explorer.controls]
    if not typed:  # Then it goes round the first menu.
        control = next(each for each in explorer.controls.values() if hasattr(each, "options"))
        return lambda: setattr(control, "index", (control.index + 1) % len(control.options))
    name = typed[0]
    template = {"number": "0.{}", "numbers": "2**24, {}, 1, -2**24", "addend": "1.{}"}.get(name)
    odd_numbers = itertools.count(3, 2)

    def move() -> None:
        number = next(odd_numbers)
        explorer.controls[name].value = template.format(number) if template else number

    return move


def table() -> Iterator[str]:
    names = [name for name in views.__all__ if name.startswith("explore_")]
    times = interleaved({name: mover(getattr(views, name)()) for name in names}, rounds=21)
    yield "| Explorer | Redraw (150 ms) |\n|---|---|"
    for name, seconds in times.items():
        yield f"| `{name}` | {marked(duration(seconds), seconds <= TARGET)} |"


if __name__ == "__main__":
    sys.exit(show(table()))
