"""Why a kernel does not compile, in five lines: where, the source, the cause and the mend.

Each rule knows one family of mistakes, and the first that recognises the failure speaks. They match
the wording of the pinned numba-cuda. What none recognises gets Numba's own sentence, and no mend.
"""

import textwrap
from collections.abc import Callable
from types import FunctionType
from typing import Final

from workbench.emulator.errors import KernelError, Location, Whereabouts
from workbench.emulator.ptx.failures import Failure
from workbench.emulator.ptx.mistakes import arguments, names, statements, values
from workbench.emulator.ptx.mistakes.advice import Advice
from workbench.words import printable


class CompileError(KernelError):
    """Numba refused a kernel. `advice` is the cause with any mend, and `details` Numba's text."""

    advice = details = ""


_RULES: Final[tuple[Callable[[Failure], Advice | None], ...]] = (
    statements.returned_value,
    statements.division_in_place,
    names.undefined_name,
    names.misspelt_attribute,
    statements.statement,
    statements.text_in_print,
    arguments.declared_array,
    arguments.grid,
    arguments.atomic,
    arguments.missing_axis,
    values.float_index,
    values.indexing,
    values.not_a_function,
    values.operands,
    names.host_function,
    arguments.argument_count,
    values.whole_arrays,
    statements.container,
)


def _shortened(cause: str) -> str:
    return textwrap.shorten(cause, 300, placeholder=" ...")


def _worded(
    compiler: str, subject: str, advice: Advice, details: str, widest: int | None = None
) -> CompileError:
    """The line of source is cut to `widest` characters."""
    cause, mend, location = advice
    at = f", at {location}".removesuffix(f": {location.text}") if location else ""
    source = f"    {location.text[:widest]}" if location and location.text else ""
    heading, rest = f"{compiler} cannot compile {subject}{at}:", "is in this error's .details."
    lines = heading, source, cause, mend, f"{compiler}'s whole text {rest}"
    mistake = CompileError(
        "\n".join(printable(line) for line in lines if line),
        kind="compile",
        problem=cause,
        places=[Whereabouts(location, "stops")] if location else [],
    )
    mistake.advice, mistake.details = f"{cause} {mend}".strip(), details
    return mistake


def compile_error(function: FunctionType, error: Exception) -> KernelError:
    """`error` is whatever numba-cuda raised on compiling `function`, with its traceback.

    Raise the result `from None`, or Python prints all of Numba's text above it.
    """
    if isinstance(error, KernelError):
        return error
    failure = Failure(function, error)
    unknown = Advice(f"Numba says: {_shortened(failure.sentence)}")
    advice = next(filter(None, (rule(failure) for rule in _RULES)), unknown)
    location = advice.location or failure.location
    inside = failure.function_at(location) or function
    subject = function.__name__ + (f", in {inside.__name__}" if inside is not function else "")
    return _worded("Numba", subject, advice._replace(location=location), failure.details)


def refused_by(
    compiler: str, location: Location | None, cause: str, mend: str, details: str
) -> KernelError:
    """The same for another compiler, in its own words."""
    advice = Advice(_shortened(cause), mend, location)
    return _worded(compiler, "this", advice, details, widest=200)
