"""Give a kernel's parameters their values, and lay its arrays out in one row of cells."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from workbench.arrays.adapter import Array, as_array, as_count
from workbench.tokens.ir.operations import Kernel, tile_types

MOST_CELLS: Final = 1 << 28


class Tensor(NamedTuple):
    """An array argument. Arrays that overlap in memory share a buffer, and so share cells."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    origin: int  # The first cell of element 0.
    width: int  # Cells in an element: 1, unless a narrower type shares the buffer.
    buffer: range

    def cells(self) -> Array:
        """The first cell of each element."""
        axes = np.indices(self.shape, sparse=True)
        offsets = sum(axis * stride for axis, stride in zip(axes, self.strides, strict=True))
        return np.asarray(self.origin + self.width * offsets)

    def element(self, cell: int) -> str:
        offset = (cell - self.origin) // self.width
        axes = list(zip(self.shape, self.strides, strict=True))
        rest = offset - sum((size - 1) * min(stride, 0) for size, stride in axes)
        index = [0] * len(axes)
        for axis, (size, stride) in sorted(enumerate(axes), key=lambda each: -abs(each[1][1])):
            steps = min(max(rest // abs(stride), 0), size - 1) if stride else 0
            index[axis] = size - 1 - steps if stride < 0 else steps
            rest -= steps * abs(stride)
        return f"{self.name} + {offset}" if rest else f"{self.name}{index}"


class Binding(NamedTuple):
    values: dict[str, Tensor | int | float]  # For each parameter, and each global.
    tensors: list[Tensor]
    grid: tuple[int, ...]  # Of three axes.

    @property
    def cells(self) -> int:
        return max((tensor.buffer.stop for tensor in self.tensors), default=0)


def is_one_to_one(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether it is plain from the strides that no two elements share memory."""
    reach = 0
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += stride * (size - 1)
    return True


def _overlapping(arrays: Mapping[str, Array]) -> list[tuple[int, int, list[str]]]:
    """The buffers: the first byte, the byte after the last, and the arrays."""
    buffers: list[tuple[int, int, list[str]]] = []
    for (low, high), name in sorted((byte_bounds(x), name) for name, x in arrays.items()):
        if buffers and low < buffers[-1][1]:
            start, stop, names = buffers.pop()
            buffers.append((start, max(stop, high), [*names, name]))
        else:
            buffers.append((low, max(high, low), [name]))
    # In the order of the arguments, so that nothing depends on where NumPy put them.
    return sorted(buffers, key=lambda each: min(map(list(arrays).index, each[2])))


def _laid_out(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    tensors, first = {}, 0
    for low, high, names in _overlapping(arrays):
        starts = {name: arrays[name].ctypes.data - low for name in names}
        cell = math.gcd(*starts.values(), *(arrays[name].itemsize for name in names))
        buffer = range(first, first := first + (high - low) // cell)
        for name in names:
            x = arrays[name]
            if any(stride % x.itemsize for stride in x.strides):
                raise ValueError(f"the strides of {name} are not whole elements")
            strides, origin = tuple(s // x.itemsize for s in x.strides), starts[name] // cell
            width = x.itemsize // cell
            tensors[name] = Tensor(name, x.shape, strides, buffer.start + origin, width, buffer)
    if first > MOST_CELLS:
        raise ValueError(f"the arrays are past the limit of {MOST_CELLS:,} elements; use fewer")
    return tensors


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def named(arguments: Any) -> dict[str, Any]:
    if not isinstance(arguments, Mapping):
        listed = arguments if isinstance(arguments, Sequence) else [arguments]
        arguments = {f"arg{place}": value for place, value in enumerate(listed)}
    for name, value in arguments.items():
        if not (_is_number(value) or hasattr(value, "shape")):
            raise TypeError(f"{name} is a {type(value).__name__}; pass NumPy arrays and numbers")
    return {str(k): v if _is_number(v) else as_array(v) for k, v in arguments.items()}


def _fitted(name: str, value: Any, kind: str, itemsize: int) -> Tensor | int | float:
    """The value, if a parameter of this type can take it."""
    _, element, bits = (*tile_types(kind), ((), "", 0))[0]
    if isinstance(value, Tensor):
        pointee = re.fullmatch(r"ptr<[a-z]+(\d+)\w*>", element)
        if pointee and (pointee[1] == "1" or int(pointee[1]) >= 8):
            if max(int(pointee[1]) // 8, 1) == itemsize:
                return value
            raise TypeError(
                f"{name} has {8 * itemsize}-bit elements, but the kernel takes {element}"
            )
    elif bits and isinstance(value, int | np.integer | np.bool_):
        if not -(1 << bits - 1) <= (number := int(value)) < 1 << bits:
            raise ValueError(f"{name} has a size, stride or value too large for i{bits}: {number}")
        return number - (1 << bits) * (bits > 1 and number >> bits - 1 == 1)
    elif element and not bits and not element.startswith("ptr"):
        return float(value)
    raise TypeError(
        f"{name} does not fit a parameter of type {kind:.60};"
        " check its place and its number of axes"
    )


def bind(kernel: Kernel, named: Mapping[str, Any], grid: tuple[int, ...]) -> Binding:
    """An array is a pointer, then its shape, then its strides; or, if that fits, only a pointer."""
    parameters = kernel.body.arguments
    own = {name: _global_array(declaration) for name, declaration in kernel.globals}
    tensors = _laid_out({name: x for name, x in named.items() if not _is_number(x)} | own)
    flat = []
    for name, value in named.items():
        flat.append((name, tensor := tensors.get(name, value)))
        if name in tensors and len(named) != len(parameters):
            flat += [(name, number) for number in (*tensor.shape, *tensor.strides)]
    if len(flat) != len(parameters):
        kinds = ", ".join(kind[5:-1] for kind in kernel.types) or "nothing"
        raise ValueError(
            f"the kernel has {len(parameters)} parameters, and these arguments make {len(flat)}:"
            " an array counts as a pointer, and a size and a stride for each axis, unless there is"
            f" one argument for each parameter. It takes {kinds:.200}"
        )
    values = {
        parameter: _fitted(name, value, kind, getattr(named[name], "itemsize", 0))
        for parameter, kind, (name, value) in zip(parameters, kernel.types, flat, strict=True)
    }
    values |= {name: tensors[name] for name in own}
    return Binding(values, [tensors[name] for name in (*named, *own) if name in tensors], grid)


def _global_array(declaration: str) -> Array:
    """It shares memory with nothing, so the width of its elements does not matter."""
    return blank(tile_types(declaration)[-1].shape, np.uint8)


def blank(shape: Any, dtype: Any) -> Array:
    """An array whose contents nobody reads."""
    sizes = [as_count(size, "a size") for size in (shape if np.iterable(shape) else [shape])]
    if math.prod(filter(None, sizes)) > MOST_CELLS:
        raise ValueError(f"the shape {sizes} is past the limit of {MOST_CELLS:,} elements")
    return np.zeros(sizes, dtype)


def blank_arguments(kernel: Kernel, shapes: list[Any]) -> list[Any]:
    """Each list becomes an array of that shape, as wide as the kernel's next pointer wants."""
    widths = iter(re.findall(r"ptr<[a-z]+(8|16|32|64|)", " ".join(kernel.types)))
    return [blank(x, f"uint{next(widths, 8) or 8}") if isinstance(x, list) else x for x in shapes]
