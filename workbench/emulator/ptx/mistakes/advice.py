"""What a rule says of a failure, and what the rules share."""

import re
from types import FunctionType
from typing import Any, Final, NamedTuple

from workbench.emulator.errors import Location
from workbench.emulator.ptx.failures import Failure
from workbench.words import counted

SCRATCH: Final = "cuda.local.array(size, numba.float32), whose size is a constant"


class Advice(NamedTuple):
    cause: str
    mend: str = ""
    location: Location | None = None  # If it is not where Numba stopped.


def line_of(function: FunctionType, node: Any) -> Location:
    return Location(function.__code__.co_filename, node.lineno)


def first_called(failure: Failure, pattern: re.Pattern[str]) -> str | None:
    """The first function on the line whose last name matches, as the user wrote it."""
    return next((name for name in failure.called if pattern.match(name.rpartition(".")[2])), None)


def miscounted(found: re.Match[str], verb: str) -> str:
    """`found` has the number of axes, and then that of indices."""
    axes, indices = map(int, found.groups())
    has = f"The array has {counted(axes, 'axis', 'axes')}"
    return f"{has}, but {verb} {counted(indices, 'index', 'indices')}."
