"""Names that are undefined, misspelt, or for the host alone."""

import ast
import difflib
import math
import re
import sys
from collections.abc import Iterable

from workbench.emulator.ptx.failures import Failure
from workbench.emulator.ptx.mistakes.advice import (
    SCRATCH,
    Advice,
)


def _closest(name: str, known: Iterable[str]) -> str | None:
    def plain(text: str) -> str:
        return text.lower().replace("_", "")

    spellings = {plain(each): each for each in known if not each.startswith("_") and each != name}
    close = difflib.get_close_matches(plain(name), spellings, 1, 0.8)
    return spellings[close[0]] if close else None


def _cuda_name(name: str) -> str | None:
    """What Numba calls a name from CUDA C, or a misspelt one of its own."""
    cuda = sys.modules["numba.cuda"]
    if name.startswith("atomic") and (close := _closest(name[6:], dir(cuda.atomic))):
        return f"cuda.atomic.{close}"
    close = name if hasattr(cuda, name) else _closest(name, dir(cuda))
    return close and f"cuda.{close}"


def undefined_name(failure: Failure) -> Advice | None:
    if found := re.search(r"Variable '(\w+)[.\d]*' is not defined", failure.text):
        return Advice(
            f"{found[1]!r} is read before it has a value.",
            f"Give it one first, as in {found[1]} = 0.",
        )
    if not (found := re.search(r"NameError: name '(\w+)' is not defined", failure.text)):
        return None
    name = found[1]
    line = failure.undefined_use(name) or failure.location
    function = failure.function_at(line) or failure.kernel
    cuda_name = _cuda_name(name) or ""
    if hasattr(math, name) and len(name) > 1:
        mend = f"If you mean math.{name}, write that, and import math above the kernel."
    elif re.fullmatch(r"(u?int|float)(16|32|64)", name):
        mend = f"Write numba.{name}, and import numba above the kernel."
    elif close := _closest(name, [*function.__code__.co_varnames, *function.__globals__]):
        mend = f"Did you mean {close}?"
    elif cuda_name.endswith(f".{name.strip('_')}") or cuda_name.startswith("cuda.atomic."):
        mend = f"Did you mean {cuda_name}?"
    else:
        mend = "Define or import it above the kernel, or pass it as an argument."
    return Advice(f"The name {name!r} is not defined.", mend, line)


def misspelt_attribute(failure: Failure) -> Advice | None:
    error = failure.error
    if not isinstance(error, AttributeError) or not error.name:
        return None
    uses = [each for each in failure.on_the_line(ast.Attribute) if each.attr == error.name]
    if not uses or not re.match(r"module |type object ", failure.text):
        return None  # It is one of Numba's own objects that lacks it.
    owner = ast.unparse(uses[0].value)
    if error.obj is sys.modules["numba.cuda"]:
        close = _cuda_name(error.name)
    else:
        close = (member := _closest(error.name, dir(error.obj))) and f"{owner}.{member}"
    return Advice(f"{owner} has no {error.name!r}.", f"Did you mean {close}?" if close else "")


def host_function(failure: Failure) -> Advice | None:
    draw = "Draw the numbers on the host and pass them in, or use numba.cuda.random."
    # Once Numba has compiled for the CPU it knows these names, and fails inside them.
    if "randomimpl.py" in failure.text:
        name = next((each for each in failure.called if "random" in each), "A random function")
        return Advice(f"{name} cannot be used inside a kernel.", draw)
    found = re.search(r"Untyped global name '(\w+)'.*<class 'function'>", failure.text)
    if found and not failure.call:
        return Advice(
            f"{found[1]} is a plain Python function, which a kernel cannot call.",
            "If it is your own, put @cuda.jit(device=True) above its def.",
        )
    if found := re.search(
        r"Unknown attribute '(\w+)' of type Module\(<module '(.*?)'", failure.text
    ):
        name, module = found.groups()
        mends = {"synchronize": "To wait for the block's threads, write cuda.syncthreads()."}
        mend = ""
        if module in ("random", "numpy.random"):
            mend = draw
        elif module == "numba.cuda":
            allocates = name.startswith(("device_array", "to_device"))
            mend = f"Pass the array in, or use {SCRATCH}." if allocates else mends.get(name, "")
        return Advice(f"{module}.{name} cannot be used inside a kernel.", mend)
    if found := re.search(r"Unknown attribute '(len|length)' of type array", failure.text):
        return Advice(f"An array has no .{found[1]}.", "Write len(x) or x.size.")
    return None
