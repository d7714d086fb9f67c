"""Python that a kernel cannot run: statements, text and containers."""

import ast
import re

from workbench.emulator.ptx.failures import Failure
from workbench.emulator.ptx.mistakes.advice import (
    SCRATCH,
    Advice,
    line_of,
)


def returned_value(failure: Failure) -> Advice | None:
    if not re.search(r"must have void return|No conversion from .* to none for", failure.text):
        return None
    nodes = failure.nodes(failure.kernel)
    inner = [each for each in nodes if isinstance(each, ast.FunctionDef)]
    inner = [each for each in inner if each.name != failure.kernel.__name__]
    returns = [
        line_of(failure.kernel, node)
        for node in nodes
        if isinstance(node, ast.Return) and ast.unparse(node) not in ("return", "return None")
        if not any(node in ast.walk(each) for each in inner)
    ]
    if failure.function_at(failure.location) not in (None, failure.kernel):
        return None  # A device function whose signature says void.
    return Advice(
        "A kernel cannot return a value.",
        "Store it in an array that you pass in, as in out[i] = value. A bare return is allowed.",
        returns[0] if returns else None,
    )


def division_in_place(failure: Failure) -> Advice | None:
    mend = "//= to divide and round down. If you want the fraction, start from a float."
    if "double" in failure.sentence and (line := failure.integer_division_in_place()):
        cause = "/= makes a float of a whole number, and Numba needs it to stay whole."
        return Advice(cause, f"Write {mend}", line)
    if "ERROR_INVALID_IR" not in failure.text:
        return None
    # By now the types are gone, so these are only suspects.
    suspects = [
        line_of(function, node)
        for function in failure.functions
        for node in failure.nodes(function)
        if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Div)
    ]
    if not suspects:
        return None
    others = "".join(f" Line {each.line} has a /= too." for each in suspects[1:4])
    return Advice(
        f"Numba made invalid code, as it does when /= divides a whole number.{others}",
        f"If that is so here, write {mend}",
        suspects[0],
    )


def statement(failure: Failure) -> Advice | None:
    if "opcode (IMPORT_NAME)" in failure.text:
        return Advice("A kernel cannot import.", "Move the import to the top of the file.")
    if "opcode (STORE_GLOBAL)" in failure.text:
        return Advice(
            "A kernel cannot change a global variable.",
            "Keep the value in an array that you pass in. To count, use cuda.atomic.add.",
        )
    if failure.call == "exception_match":
        return Advice("A kernel cannot catch exceptions.", "Test for the case with an if.")
    if "yield in a closure" in failure.text and failure.on_the_line(ast.GeneratorExp):
        return Advice(
            "A kernel cannot run a generator expression.",
            "Write the loop yourself, with for k in range(n).",
        )
    if "'with (context manager)" in failure.text:
        function = failure.function_at(failure.location) or failure.kernel
        lines = [line_of(function, each) for each in failure.nodes() if isinstance(each, ast.With)]
        return Advice(
            "A kernel cannot use `with`.", "Do that on the host.", next(iter(lines), None)
        )
    return None


def text_in_print(failure: Failure) -> Advice | None:
    if "print" not in failure.called:
        return None
    plain = "as in print('thread', i, 'has', x[i])"
    if "printing unimplemented for values of type" in failure.text:
        return Advice("A kernel prints only numbers and fixed text.", f"Print elements, {plain}.")
    if "does not support keyword arguments" in failure.text:
        return Advice("In a kernel, print takes no keywords.", f"Leave them out, {plain}.")
    is_text = any(re.match(r"Literal\[str\]|unicode_type", each) for each in failure.types)
    if (
        failure.call == "str"
        or (is_text and failure.call in ("add", "mod"))
        or re.search(r"in f-strings|attribute 'format' of type Literal\[str", failure.text)
    ):
        return Advice(
            "A kernel cannot build text, with an f-string, %, + or format.",
            f"Give print the pieces, {plain}.",
        )
    return None


def container(failure: Failure) -> Advice | None:
    global_name = re.search(
        r"global\((\w+): \[|Untyped global name '(\w+)'.*<class '(?:list|dict|set)'>", failure.text
    )
    if global_name:
        return Advice(
            f"{global_name[1] or global_name[2]} is a Python list, dict or set, which a kernel"
            " cannot read.",
            "Make it an array with np.array outside the kernel, or a tuple.",
        )
    kinds = r"(reflected )?(list|set)\(|DictType\["
    is_built = not failure.call and re.search(
        rf"of type ({kinds})|lowering \"\S+ = build_(list|map|set)", failure.text
    )
    if is_built or any(re.match(kinds, each) for each in failure.types):
        return Advice(
            "A kernel cannot use a Python list, dict or set.",
            f"Use a tuple for fixed values, or else {SCRATCH}.",
        )
    return None
