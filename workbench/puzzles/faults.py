"""An answer that does not run to its end, put in a student's words."""

import inspect
import re
from pathlib import Path
from typing import Any, Final

from workbench.backends.emulator.ptx import Location
from workbench.backends.errors import KernelError
from workbench.puzzles.verdicts import NOT_RUN, Lines, Mistake

_SHUFFLES: Final = "All the lanes in a shuffle's mask must reach it, so keep it out of any branch."
# The first of these phrases that the emulator's message has picks the hint.
_HINTS: Final = {
    "out of bounds": "Compare the index with the length first. A thread with no element touches"
    " nothing, but stays for the barriers and brings the identity.",
    "divergent barrier": "Keep cuda.syncthreads() out of any branch or loop that only some threads"
    " enter, and let no thread return before it.",
    "a grid barrier would hang": "Here not all blocks run at once, so none may wait for the rest.",
    "endless loop": "Check that the loop's variable changes, and that someone writes what it waits"
    " for. A plain read in a loop may be made only once, and a block cannot wait for one that has"
    " yet to start.",
    "bytes of shared memory": "A place for each thread of the block is enough.",
    "deadlock": f"{_SHUFFLES} So must all threads reach a barrier.",
    "mask leaves it out": f"Use the mask 0xFFFFFFFF. {_SHUFFLES}",
}
_PLACE: Final = re.compile(r"^ +(.*?) ?at ((?:[^\n:]+, )?line (\d+).*)$", re.MULTILINE)
# Colours, addresses and paths differ from one machine to the next.
_LOCAL: Final = re.compile(r"\x1b\[[\d;]*m| at 0x[\da-fA-F]+| from '[^']*'")
_PREFACE: Final = re.compile(r"Numba cannot compile \w+: |Failed in .*\n")
_SEQUEL: Final = re.compile(r'\n\s*(?:There are \d|During:|File "|raised from)| Raised from')


def require_kernel(answer: Any, parameters: tuple[str, ...]) -> None:
    form = f"Write `@cuda.jit` above `def answer({', '.join(parameters)}):`"
    options = getattr(answer, "targetoptions", None)
    if not isinstance(options, dict) or options.get("device", True) or answer.specialized:
        hint = f"{form}, with no signature and no device=True. Pass its name, and do not launch it."
        raise Mistake("the answer is not a kernel", hint)
    if len(inspect.signature(answer.py_func).parameters) != len(parameters):
        raise Mistake(f"the kernel must take {len(parameters)} arguments", f"{form}.")


def _not_compiled(text: str, file: str) -> Mistake:
    reason = " ".join(_SEQUEL.split(_PREFACE.split(text)[-1])[0].split())
    line = re.search(rf'{re.escape(Path(file).name)}(?:", line | \()(\d+)', text)
    where = Lines([("Numba stops", Location(file, int(line[1])))]) if line else None
    return Mistake("the kernel does not compile", f"Numba says: {reason[:300]}", where, NOT_RUN)


def explained(error: Exception, kernel: Any) -> Mistake:
    text, file = _LOCAL.sub("", str(error) or repr(error)), kernel.py_func.__code__.co_filename
    if not isinstance(error, KernelError) or text.startswith("Numba cannot compile"):
        return _not_compiled(text, file)
    problem = re.split(r"\.? (?:If the kernel is just long|Threads:)|\n", text)[0]
    kind = next((each for each in _HINTS if each in problem), "the kernel cannot run")
    hint = _HINTS.get(kind, "Use only what the lessons' kernels use.")
    places = [(what, said, Location(file, int(n))) for what, said, n in _PLACE.findall(text)]
    # The message names no folder, so a line counts only if it reads the same in the kernel's file.
    marks = [(what or "it stops", at) for what, said, at in places if str(at) == said]
    if len(problem) > 80:  # Too long for a title.
        problem, hint = kind, f"{problem[0].upper()}{problem[1:]}. {hint}"
    return Mistake(problem, hint, Lines(marks) if marks else None)
