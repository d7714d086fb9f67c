"""The one kind of node, and its text. Values are known by their names, such as `%pview`."""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Final, NamedTuple

from workbench.emulator.errors import Location
from workbench.tokens.vocabulary import MemoryOrdering, MemoryScope

# Tile IR has the first three. The others let a program written in Python read back.
SCOPES: Final = {
    "tl_blk": MemoryScope.BLOCK,
    "device": MemoryScope.DEVICE,
    "sys": MemoryScope.SYSTEM,
    "thread": MemoryScope.THREAD,
    "cluster": MemoryScope.CLUSTER,
}
ONLY_A_TOKEN: Final = "-> token"  # The types of a print with no values. No colon comes before them.
TILE_VIEWS: Final = ("make_partition_view", "make_strided_view", "make_gather_scatter_view")


class MemoryEffect(NamedTuple):
    """What an operation does to memory."""

    kind: str  # "load", "store" or "atomic".
    ordering: MemoryOrdering
    scope: MemoryScope | None
    target: str  # A view, or a tile of pointers.
    indices: tuple[str, ...] | None  # None for pointers.
    value: str | None
    mask: str | None


@dataclass(slots=True, eq=False)
class Operation:
    """It prints as `results = name text token=token : types`, unless it has a structure of its own.

    The operands of a loop end with the first values of what it carries, and its region's arguments
    with their names. `types` is then the type of the counter, and `carried` has theirs.
    """

    name: str
    results: tuple[str, ...] = ()
    operands: tuple[str, ...] = ()
    text: str = ""
    types: str = ""
    line: int = 0
    token: str | None = None
    memory: MemoryEffect | None = None
    regions: tuple["Region", ...] = ()
    carried: tuple[str, ...] = ()
    source: Location | None = None

    @property
    def where(self) -> str:
        return str(self.source or f"line {self.line}")


class Region(NamedTuple):
    arguments: tuple[str, ...]
    operations: list[Operation]


class Kernel(NamedTuple):
    name: str
    types: tuple[str, ...]
    body: Region
    globals: tuple[tuple[str, str], ...] = ()  # Each that it uses: its `@name` and its declaration.


def walk(region: Region) -> Iterator[Operation]:
    for operation in region.operations:
        yield operation
        for inner in operation.regions:
            yield from walk(inner)


class TileType(NamedTuple):
    shape: tuple[int, ...]
    element: str  # Such as "i32", "f32" or "ptr<f32>".
    bits: int  # Of an integer; otherwise 0.


@functools.lru_cache(maxsize=1024)
def tile_types(types: str) -> tuple[TileType, ...]:
    """Every tile type in the text. An operation's result comes last."""
    found = re.findall(r"\btile<((?:\d{1,9}x){0,16})(ptr<\w+>|i(\d\d?)|\w+)>", types)
    return tuple(
        TileType(tuple(map(int, shape.split("x")[:-1])), element, int(bits or 0))
        for shape, element, bits in found
    )


def _number(word: str, is_whole: bool = True) -> Any:
    with contextlib.suppress(ValueError):
        if not is_whole:
            return float(word)
        if abs(number := int(word, 0)) < 2**64:
            return number
    raise ValueError(f"{word[:40]!r} is not a number that fits here")


class Tiling(NamedTuple):
    """Along tile axis k, index i starts at `i * steps[k]` of the tensor's axis `axes[k]`."""

    shape: tuple[int, ...]
    steps: tuple[int, ...]
    axes: tuple[int, ...]
    gathered: int | None  # The axis whose index is a tile of coordinates.


@functools.lru_cache(maxsize=1024)
def tiling_of(types: str) -> Tiling:
    def numbers(pattern: str) -> tuple[int, ...] | None:
        found = re.search(pattern, types.replace(" ", ""))
        return None if found is None else tuple(map(_number, re.findall(r"\d+", found[1])))

    shape, sparse = numbers(r"tile=\(([\dx]*)\)"), numbers(r"sparse_dim=(\d+)")
    if shape is None or 0 in shape:
        raise ValueError("the view has no tile shape, such as tile=(1x64)")
    steps = numbers(r"traversal_strides=\[([\d,]*)\]") or ((1,) * len(shape) if sparse else shape)
    axes = numbers(r"dim_map=\[([\d,]*)\]") or tuple(range(len(shape)))
    if sorted(axes) != list(range(len(shape))) or len(steps) != len(shape) or 0 in steps:
        raise ValueError("the view's dim_map or traversal_strides do not fit its tile")
    return Tiling(shape, steps, axes, sparse[0] if sparse else None)


@functools.lru_cache(maxsize=1024)
def layout_of(text: str) -> tuple[tuple[Any, ...], ...]:
    """The shape and the strides in a `make_tensor_view`, each a value's name or a number."""
    found = re.search(r"shape\s*=\s*\[([^][]*)\],\s*strides\s*=\s*\[([^][]*)\]", text)
    if found is None:
        raise ValueError("a tensor view needs shape = [...], strides = [...]")
    lists = (re.findall(r"[^\s,]+", each) for each in found.groups())
    return tuple(
        tuple(item if item[0] == "%" else _number(item) for item in each) for each in lists
    )


@functools.lru_cache(maxsize=1 << 15)
def literals_of(text: str) -> tuple[int | float, ...]:
    """The numbers in a constant such as `<i32: [1, 2]>`. Empty for a float given by its bits."""
    element, _, rest = text.strip("<> ").partition(":")
    words = re.findall(r"[^\s,\[\]]+", rest.replace("true", "1").replace("false", "0"))
    if "0x" in rest and (element[:1] != "i" or '"' in rest):
        return ()
    if not words:
        raise ValueError("the constant has no value")
    return tuple(_number(word, element[:1] == "i") for word in words)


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
    is_bare = name == "print_tko" and operation.types == ONLY_A_TOKEN
    types = operation.types and (" " if is_bare else " : ") + operation.types
    if name == "loop":
        pairs = _pairs(operation.regions[0].arguments, operands)
        return f"loop{pairs}{types}{f' -> {carried}' if carried else ''} {{"
    text, hints, rest = operation.text.partition(" optimization_hints")
    token = f" token = {operation.token}" if operation.token else ""
    return f"{name} {text}".rstrip() + token + hints + rest + types


def _lines(region: Region, indent: str, usual_end: str) -> Iterator[str]:
    for operation in region.operations:
        if operation.name == usual_end and not operation.operands:
            continue
        target = ", ".join(operation.results) + (" = " if operation.results else "")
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
    lines = [f"entry @{name}({parameters}) {{", *_lines(kernel.body, "  ", ""), "}"]
    return "\n".join([*(declaration for _, declaration in kernel.globals), *lines])


def outline(region: Region, indent: str = "") -> Iterator[tuple[int, str]]:
    """Only what handles tokens, and the loops and branches, without their types.

    A line comes with its number if a finding can cite it, and otherwise with 0.
    """
    for operation in region.operations:
        name, target = operation.name, ", ".join(operation.results)
        start = f"{indent}{target} = " if target else indent
        if name in ("for", "loop", "if"):
            yield (
                operation.line,
                start + re.sub(r" (: tile<i\d+>|-> .*(?= ))", "", _header(operation)),
            )
            for place, inner in enumerate(operation.regions):
                lines = list(outline(inner, indent + "  "))
                yield from [(0, indent + "} else {")] * bool(place and lines) + lines
            yield 0, indent + "}"
        elif name.endswith("_tko") or name in ("barrier", "break") or "token" in operation.types:
            line = operation.line if name.endswith("_tko") or name == "barrier" else 0
            yield line, start + _header(replace(operation, types=""))
