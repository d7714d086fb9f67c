"""A bar over a file's tensors, which also moves within a large one."""

from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from workbench.numerics.notice import is_watched

Name = TypeVar("Name")
_FORMAT = "{l_bar}{bar}| {n:.1f}/{total} {unit}s [{elapsed}<{remaining}]"


class Progress:
    """It shows on a terminal or in a notebook after `delay` seconds, and with None, never."""

    def __init__(self, delay: float | None = None) -> None:
        self._delay, self._done = delay, 0
        self._bar: Any = None

    def each(self, names: Collection[Name], unit: str = "tensor") -> Iterator[Name]:
        """Only the outermost of these has the bar."""
        if self._delay is None or self._bar is not None:
            yield from names
            return
        from tqdm import tqdm  # Not its widget, which a reopened notebook shows as an error.

        looks: dict[str, Any] = {"unit": unit, "bar_format": _FORMAT, "leave": False, "miniters": 0}
        with tqdm(
            total=len(names), delay=self._delay, disable=not is_watched(), **looks
        ) as self._bar:
            try:
                for self._done, name in enumerate(names):
                    self.reach(0)
                    yield name
            finally:
                self._bar = None

    def reach(self, share: float) -> None:
        """Of the one in hand."""
        if self._bar is not None:
            self._bar.update(max(self._done + min(share, 0.99) - self._bar.n, 0))
