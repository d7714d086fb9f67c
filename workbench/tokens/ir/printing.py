"""A kernel as text that reads back."""

from collections.abc import Iterator

from workbench.tokens.ir.operations import Kernel, Operation, Region


def _pairs(names: tuple[str, ...], firsts: tuple[str, ...]) -> str:
    pairs = ", ".join(f"{name} = {first}" for name, first in zip(names, firsts, strict=True))
    return f" iter_values({pairs})" if names else ""


def _header(operation: Operation) -> str:
    name, operands, carried = operation.name, operation.operands, ", ".join(operation.carried)
    gives = f" -> ({carried})" if carried else ""
    if name == "if":
        return f"if {operands[0]}{gives} {{"
    if name == "for":
        counter, *names = operation.regions[0].arguments
        bounds = "({} to {}, step {})".format(*operands)
        pairs = _pairs(tuple(names), operands[3:])
        return f"for {operation.text}{counter} in {bounds} : {operation.types}{pairs}{gives} {{"
    types = f" : {operation.types}" if operation.types else ""
    if name == "loop":
        pairs = _pairs(operation.regions[0].arguments, operands)
        return f"loop{pairs}{types}{f' -> {carried}' * bool(carried)} {{"
    text, hints, rest = operation.text.partition(" optimization_hints")
    token = f" token = {operation.token}" if operation.token else ""
    return f"{name} {text}".rstrip() + token + hints + rest + types


def _lines(region: Region, indent: str, usual_end: str) -> Iterator[str]:
    for operation in region.operations:
        if operation.name == usual_end and not operation.operands:
            continue
        target = ", ".join(operation.results) + " = " * bool(operation.results)
        yield indent + target + _header(operation)
        end = "continue" if operation.name in ("for", "loop") else "yield"
        for place, inner in enumerate(operation.regions):
            lines = list(_lines(inner, indent + "  ", end))
            yield from [indent + "} else {"] * bool(place and lines) + lines
        if operation.regions:
            yield indent + "}"


def printed(kernel: Kernel) -> str:
    parameters = ", ".join(map("{}: {}".format, kernel.body.arguments, kernel.types))
    name = kernel.name if kernel.name.isidentifier() else f'"{kernel.name}"'
    return "\n".join([f"entry @{name}({parameters}) {{", *_lines(kernel.body, "  ", ""), "}"])
