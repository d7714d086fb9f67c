"""The function under study: every call of it goes through here, and is counted."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Final

import numpy as np

from workbench.diagnose.changes import placed
from workbench.numerics.formats import Array, Format, float_format
from workbench.numerics.nested import host_array

_QUIET_SECONDS: Final = 3


class Undecided(Exception):
    """Why no model was found. It never leaves `reveal`."""


class Settled(Undecided):
    """No other approach would do better."""


class Varies(Exception):
    """The same input gave different bits. It never leaves `reveal`."""


def same(a: float, b: float) -> bool:
    return (a == b and math.copysign(1, a) == math.copysign(1, b)) or (a != a and b != b)


class BlackBox:
    def __init__(
        self,
        f: Callable[..., Any],
        n: int,
        source: Format,
        operands: int,
        budget: int,
        progress: bool,
    ) -> None:
        self.n, self.source, self.operands, self.calls = n, source, operands, 0
        self.result: Format | None = None  # None while it returns Python floats.
        self._f, self._budget = f, budget
        self._bar: Any = None
        self._results: list[float] = []
        self._expected: Iterator[float] = iter(())
        self._patience = _QUIET_SECONDS if progress else float("inf")
        # Always the same memory, since alignment can change an order.
        self._buffers = [placed(np.zeros(n, source.dtype)) for _ in range(operands)]

    @property
    def calls_left(self) -> int:
        return self._budget - self.calls

    def sparse(self, *entries: tuple[Any, Any], y: Array | None = None) -> float:
        """With these places and values, the later over the earlier, and zeros elsewhere."""
        self._buffers[0].view(np.uint8).fill(0)
        for places, values in entries:
            self._buffers[0][places] = values
        result = self._call(y)
        if not same(result, next(self._expected, result)):
            raise Varies
        self._results.append(result)
        self._last = entries, y
        return result

    def again(self) -> None:
        """The last call once more, which must give the same bits."""
        entries, y = self._last
        if not same(self._results[-1], self.sparse(*entries, y=y)):
            raise Varies

    def rewind(self) -> None:
        """The calls so far are about to be made again, and must give the same bits."""
        self._expected, self._results = iter(self._results), []

    def _call(self, y: Array | None) -> float:
        if not self.calls_left:
            raise Settled(f"the budget of {self._budget:,} calls ran out; raise `budget`")
        if self.operands == 2:
            self._buffers[1][...] = 1 if y is None else y
        self.calls, start = self.calls + 1, time.perf_counter()
        found = self._f(*self._buffers)
        self._show_progress(time.perf_counter() - start)
        if type(found) is float:
            return found
        if not isinstance(found, np.floating):
            if (found := host_array(found)).size != 1 or found.dtype.hasobject:
                raise TypeError(f"the function must return one number, not {found!r:.60}")
            found = found.reshape(())
        self.result = float_format(found.dtype, "reveal")
        return float(found)

    def _show_progress(self, seconds: float) -> None:
        self._patience -= seconds * (self.calls > 1)  # The first call may compile.
        if self._bar is not None:
            self._bar.update()
        elif self._patience < 0:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc="Probing", unit=" calls", initial=self.calls, leave=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
