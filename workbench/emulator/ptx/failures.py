"""Read an exception from Numba's compiler: what it says, and which of the user's lines it means.

Some name their line only in their text, and many not at all. For those, the frames of the
traceback still hold the instruction that was being compiled.
"""

import ast
import contextlib
import dis
import inspect
import operator
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Final

from workbench.emulator.errors import Location

_COLOUR: Final = re.compile(r"\x1b\[[\d;]*m")
_LOCAL: Final = re.compile(r" at 0x[\da-fA-F]+| from '[^']*'")  # They differ between machines.
_PREFACE: Final = re.compile(r"Failed in .* pipeline .*\n|raised a specific error:\s+(?:\w+: )?")
_SEQUEL: Final = re.compile(
    r'\n\s*(?:There are \d|During:|File "|raised from|Known sig|Return of:)|\.? Raised from'
)
_HOLDERS: Final = ("self", "constraint", "inst", "expr")  # Numba's names for what has a `loc`.


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _lines(function: FunctionType) -> set[int | None]:
    return {line for code in _codes(function.__code__) for *_, line in code.co_lines()}


def _attributes(value: Any) -> dict[str, Any]:
    """Without running any `__getattr__`."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


def _callees(function: FunctionType) -> Iterator[FunctionType]:
    """The user's own jitted functions that it names, directly or in a module."""
    names = [name for code in _codes(function.__code__) for name in code.co_names]
    values = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            values.append(cell.cell_contents)
    for value in values:
        if isinstance(value, ModuleType):
            members = [vars(value)[name] for name in names if name in vars(value)]
            values += [each for each in members if not any(each is old for old in values)]
        callee = _attributes(value).get("py_func")
        if isinstance(callee, FunctionType) and not str(callee.__module__).startswith("numba."):
            yield callee


def _split(arguments: str) -> list[str]:
    """At the commas that are outside all brackets."""
    parts, depth = [""], 0
    for character in arguments:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part]


class Failure:
    """`text` is Numba's, and `location` the innermost line of the user's that it can be traced to.

    Where Numba found no way to make a call, `call` is the name, such as "getitem", and `types` are
    those of the arguments, as Numba prints them.
    """

    def __init__(self, kernel: FunctionType, error: BaseException) -> None:
        self.kernel, self.error, self.functions = kernel, error, [kernel]
        for function in self.functions:
            self.functions += dict.fromkeys(
                each for each in _callees(function) if each not in self.functions
            )
        self.text = _LOCAL.sub("", _COLOUR.sub("", str(error)))
        call = re.search(r">>> (\w+)\((.*?)\)\s+There are \d", self.text, re.DOTALL)
        self.call, self.types = (call[1], _split(call[2])) if call else ("", [])
        self._held = [
            _attributes(frame.f_locals.get(name))
            for frame, _ in traceback.walk_tb(error.__traceback__)
            for name in _HOLDERS
        ]
        self.location = self._innermost()

    @property
    def details(self) -> str:
        return _COLOUR.sub("", "".join(traceback.format_exception(self.error)))

    @property
    def sentence(self) -> str:
        """Numba nests its reasons. This is the deepest of the first that it gives."""
        deepest = _PREFACE.split(self.text.partition("raised from")[0])[-1]
        words = " ".join(_SEQUEL.split(deepest)[0].split()).replace(">>> ", "")
        kind = type(self.error)
        return words if kind.__module__.startswith("numba") else f"{kind.__name__}: {words}"

    def function_at(self, location: Location | None) -> FunctionType | None:
        file, line = location or ("", 0)
        in_file = (each for each in self.functions if each.__code__.co_filename == file)
        return next((each for each in in_file if line in _lines(each)), None)

    def _innermost(self) -> Location | None:
        held = (each["loc"] for each in self._held if hasattr(each.get("loc"), "line"))
        in_frames = [
            place for loc in held if self.function_at(place := Location(loc.filename, loc.line))
        ]
        in_text = sorted(
            (found.start(), place)
            for file in {each.__code__.co_filename for each in self.functions}
            for found in re.finditer(
                rf'(?<![\w.-]){re.escape(Path(file).name)}(?:", line | \()(\d+)', self.text
            )
            if self.function_at(place := Location(file, int(found[1])))
        )
        # The text starts from the inside. It goes deeper than the frames if Numba raised it anew.
        if in_text and in_text[0][1] not in in_frames:
            return in_text[0][1]
        return in_frames[-1] if in_frames else None

    def nodes(self, function: FunctionType | None = None) -> list[Any]:
        """The syntax of `function`, by default that of the failure. Empty if it has no source."""
        function = function or self.function_at(self.location) or self.kernel
        try:
            lines, first = inspect.getsourcelines(function.__code__)
            opening = "if 1:\n" if lines[0][0].isspace() else "\n"
            tree = ast.increment_lineno(ast.parse("".join([opening, *lines])), first - 2)
        except (OSError, SyntaxError):
            return []
        placed = [node for node in ast.walk(tree) if isinstance(node, ast.expr | ast.stmt)]
        return sorted(placed, key=lambda node: (node.lineno, node.col_offset))

    def on_the_line(self, kind: Any) -> list[Any]:
        line = self.location.line if self.location else 0
        return [
            node
            for node in self.nodes()
            if isinstance(node, kind) and node.lineno <= line <= node.end_lineno
        ]

    @property
    def called(self) -> list[str]:
        """The functions that the line calls, as the user wrote them."""
        return [ast.unparse(call.func) for call in self.on_the_line(ast.Call)]

    def undefined_use(self, name: str) -> Location | None:
        """Numba drops this line if it is in a device function, but says which function that is."""
        callee = re.search(r"resolving callee type: .*<function (\S+)>\)", self.text)
        uses = (
            Location(code.co_filename, each.positions.lineno or 0)
            for function in self.functions
            if callee and function.__qualname__ == callee[1]
            for code in _codes(function.__code__)
            for each in dis.get_instructions(code)
            if (each.opname, each.argval) == ("LOAD_GLOBAL", name) and each.positions
        )
        return next(uses, None)

    def integer_division_in_place(self) -> Location | None:
        """A `/=` that numba-cuda has typed as an integer, though it goes on to compute a float."""
        lowerings = [each["fndesc"] for each in self._held if "fndesc" in each]
        for expression, signature in lowerings[-1].calltypes.items() if lowerings else ():
            is_in_place = _attributes(expression).get("op") == "inplace_binop"
            is_division = is_in_place and expression.fn is operator.itruediv
            if is_division and str(signature.return_type).startswith(("int", "uint")):
                return Location(expression.loc.filename, expression.loc.line)
        return None
