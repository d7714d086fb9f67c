"""Numbers, tuples and arrays that are taken for one another."""

import ast
import math
import re
from typing import Final

from workbench.emulator.ptx.failures import Failure
from workbench.emulator.ptx.mistakes.advice import (
    SCRATCH,
    Advice,
    first_called,
    miscounted,
)

_NUMBER: Final = re.compile(r"(u?int|float|complex)\d+$|bool$|Literal\[(int|bool)\]")
_ARRAY: Final = re.compile(r"(?:\w+ )*array\(.*, (\d+)d, \w\)$")
_TUPLE: Final = re.compile(r"(Uni)?Tuple\(")
_ALLOCATES: Final = re.compile(r"NRT required|Only accept returning of array")
_COMPARISONS: Final = ("lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC: Final = re.compile(r"i?(add|sub|mul|truediv|floordiv|mod)$")
_MAKERS: Final = re.compile(r"(zeros|ones|empty|full)(_like)?$|(as)?array$|arange$|linspace$|copy$")
_REDUCERS: Final = r"(?:arg|nan)?(?:sum|prod|mean|std|var|min|max)|dot|norm|matmul"


def float_index(failure: Failure) -> Advice | None:
    if failure.call not in ("getitem", "setitem") or "index type float" not in failure.text:
        return None
    indices = (ast.walk(each.slice) for each in failure.on_the_line(ast.Subscript))
    names = {node.id for nodes in indices for node in nodes if isinstance(node, ast.Name)}
    divided = [
        f" {ast.unparse(node.targets[0])} is set with / on line {node.lineno}."
        for node in failure.nodes()
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in names
        if isinstance(node.value, ast.BinOp) and isinstance(node.value.op, ast.Div)
    ]
    return Advice(
        f"An index must be a whole number, and this one is a float.{''.join(divided[:1])}",
        "Divide with //, since / always gives a float, or wrap the index in int(...).",
    )


def indexing(failure: Failure) -> Advice | None:
    if failure.call not in ("getitem", "setitem"):
        return None
    target, value = failure.types[0], failure.types[-1]
    if "CUDADispatcher" in target:
        return Advice(
            "A kernel cannot launch another kernel.",
            "Launch both from the host, or mark the other @cuda.jit(device=True) and call it"
            " without the square brackets.",
        )
    if target.startswith("Function("):
        return Advice("This is a function, not an array.", "Call it with round brackets.")
    if _NUMBER.match(target):
        return Advice(
            "This indexes a single number, which has no elements.",
            "Leave the index out, or pass an array in its place.",
        )
    if found := re.search(r"cannot index .*?(\d+)d, \w\) with (\d+) indices", failure.text):
        return Advice(
            miscounted(found, "is given"),
            "Give one index for each axis: x[i] for one, and table[i, j] for two.",
        )
    if failure.call == "getitem":
        return None
    if _TUPLE.match(target):
        return Advice("A tuple cannot be changed.", f"Use {SCRATCH}.")
    if target.startswith("readonly "):
        return Advice(
            "This array is read-only, as is any that a kernel takes from outside its arguments.",
            "Pass a writable array as an argument.",
        )
    if _ARRAY.match(target) and value == "none":
        return Advice(
            "The value is None, as from a function that returns nothing.",
            "End that function with a return of its result.",
        )
    if _ARRAY.match(target) and _ARRAY.match(value) and "slice<" not in str(failure.types):
        return Advice(
            "The right side is a whole array or row, and the left has no room for it.",
            "Index the right side down to one element: x[i] for one axis, and table[i, j] for two.",
        )
    return None


def not_a_function(failure: Failure) -> Advice | None:
    if found := re.search(r"Invalid use of getiter with parameters \((.*)\)", failure.text):
        if _NUMBER.match(found[1]):
            return Advice("A loop cannot run over a number.", "Write for k in range(n).")
    elif found := re.search(r"Invalid use of (.*) with parameters.*\s+No type info", failure.text):
        if _NUMBER.match(found[1]):
            return Advice(
                "This calls a number as if it were a function.",
                "Leave out the round brackets, as in x.size, or put * before them to multiply.",
            )
        if _ARRAY.match(found[1]) or _TUPLE.match(found[1]):
            return Advice(
                "This calls an array or a tuple as if it were a function.",
                "Index it with square brackets, as in x[i] or x.shape[0].",
            )
        if space := re.search(r"stubs\.(shared|local)'", found[1]):
            return Advice(
                f"cuda.{space[1]} is not a function.",
                f"Write cuda.{space[1]}.array(256, numba.float32).",
            )
    return None


def operands(failure: Failure) -> Advice | None:
    call, types = failure.call, failure.types
    takes_numbers = call in (*_COMPARISONS, "range") or _ARITHMETIC.match(call)
    if takes_numbers and any(map(_TUPLE.match, types)) and not all(map(_TUPLE.match, types)):
        return Advice(
            "This uses a tuple, such as x.shape or cuda.grid(2), as if it were one number.",
            "Pick one part, as in x.shape[0], or unpack it, as in i, j = cuda.grid(2).",
        )
    if call == "range" and any(map(_ARRAY.match, types)):
        return Advice("range takes a count, not an array.", "Write range(len(x)).")
    if re.match(r"i?(xor|and_?|or_?|[lr]shift)$", call) and any(
        each.startswith("float") for each in types
    ):
        return Advice(
            "^, &, |, << and >> work on the bits of whole numbers, and this is a float.",
            "For a power write **. For bits, divide with // or convert with int(...).",
        )
    if re.search(r"tuple index out of range\s+During: typing of static-get", failure.text):
        return Advice(
            "The tuple has no such part. A shape has one for each axis, counted from 0.",
            "For an array with one axis, write x.shape[0].",
        )
    if (call == "len" and _NUMBER.match(types[0])) or re.search(
        r"attribute '(size|shape)' of type (u?int|float)\d", failure.text
    ):
        return Advice(
            "This asks for the size of a single number.",
            "Use the number itself, or ask the array, as in len(x).",
        )
    if found := re.search(r"Cannot unify (.*) and (.*) for '(\w+)", failure.text):
        return Advice(
            f"{found[3]!r} is {found[1]} on one path and {found[2]} on another, but a variable has"
            " one type.",
            "Give it the same kind of value on every path, or use two names.",
        )
    return None


def whole_arrays(failure: Failure) -> Advice | None:
    """A thread works on elements. NumPy's functions and operators need whole arrays, and memory."""
    elementwise = "Let each thread work on its own element, as in out[i] = 2 * x[i]."
    allocates, has_array = _ALLOCATES.search(failure.text), any(map(_ARRAY.match, failure.types))
    if isinstance(failure.error, KeyError) and (found := re.match(r"<ufunc '(\w+)'", failure.text)):
        ufunc = {"absolute": "abs", "maximum": "max", "minimum": "min"}.get(found[1], found[1])
        plain = f"math.{ufunc}" if hasattr(math, ufunc) else ufunc if ufunc != found[1] else ""
        if name := first_called(failure, re.compile(rf"({ufunc}|{found[1]})$")):
            mend = f"Use {plain}, on one element at a time." if plain else ""
            return Advice(f"This use of {name} is not available in a kernel.", mend)
        if failure.on_the_line(ast.BinOp | ast.AugAssign):
            return Advice("A kernel cannot do this arithmetic on a whole array.", elementwise)
    if allocates and (name := first_called(failure, _MAKERS)):
        return Advice(
            f"{name} makes a new array, and a kernel cannot allocate one.",
            f"Make it on the host and pass it in, or use {SCRATCH}.",
        )
    # Numba's own name for it may be such as npy_max or gen_sum_axis_impl.
    reducer = re.search(
        rf"function (?:\w+_)?({_REDUCERS})[_>]", failure.text.partition("\n >>>")[0]
    )
    if has_array and reducer and (name := first_called(failure, re.compile(f"a?{reducer[1]}$"))):
        return Advice(
            f"This use of {name} on a whole array is not available in a kernel.",
            "Write the loop yourself, with for k in range(len(x)).",
        )
    if allocates and not failure.call and "Only accept returning" in failure.text:
        return Advice(
            "A device function cannot return an array of its own.",
            "Make the array in the caller and pass it in, or return a tuple.",
        )
    if has_array and (failure.call == "bool" or hasattr(math, failure.call)):
        return Advice("This needs one number, and is given a whole array.", elementwise)
    if allocates and failure.call == "_ol_array_allocate":
        return Advice("This makes a new array, and a kernel cannot allocate one.", elementwise)
    return None
