"""`emulate`, and what can be asked of a run afterwards."""

import functools
import inspect
import math
import warnings
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from workbench import extras
from workbench.backends.emulator import compiler, stepping
from workbench.backends.emulator.decoder import decode
from workbench.backends.emulator.launch import PATIENCE, Launch, Shape
from workbench.backends.emulator.program import Approximation
from workbench.backends.emulator.races import Race, find_races
from workbench.backends.emulator.tracing import Tracer
from workbench.numerics.formats import Array
from workbench.numerics.inputs import as_count
from workbench.orders import Order
from workbench.words import counted

_LARGEST_GRID: Final = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK: Final = (1024, 1024, 64)


class Run:
    """A finished run. Each question is answered by playing it again, under the same schedule."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self._launches = launches

    @functools.cached_property
    def races(self) -> list[Race]:
        """One example for each pair of lines that race."""
        return [race for launch in self._launches for race in find_races(launch)]

    @property
    def instructions(self) -> int:
        """How many of the emulator's instructions ran, each for one warp. It is work, not time."""
        return sum(launch.steps for launch in self._launches)

    @property
    def approximations(self) -> list[Approximation]:
        """The instructions for which a GPU's last bits may differ."""
        return [each for launch in self._launches for each in launch.program.approximations]

    def order(self, x: Array, out: Array, index: Any = 0) -> Order:
        """The order in which `x` was added into `out[index]`. Leaf k is `leaves(...)[k]`."""
        return self._tree(x, out, index)[0]

    def leaves(self, x: Array, out: Array, index: Any = 0) -> Array:
        """The row-major positions of the elements of `x` that went into `out[index]`, ascending."""
        return self._tree(x, out, index)[1]

    def steps(self, x: Array, out: Array, index: Any = 0, *, block: int = 0) -> list[stepping.Step]:
        """One block's shuffles and barriers, as it helps to add `x` into `out[index]`."""
        if as_count(block, "block") >= (blocks := self._launches[0].blocks):
            raise ValueError(f"the launch has {blocks} blocks, so no block {block}")
        return stepping.steps(self._launches, _array(x, "x"), _element(out, index), block)

    def _tree(self, x: Array, out: Array, index: Any) -> tuple[Order, Array, Array]:
        result, tracer = _element(out, index), Tracer(self._launches, _array(x, "x"))
        return tracer.tree(tracer.roots(result))

    def __repr__(self) -> str:
        shapes = (f"{each.blocks:,} × {each.threads:,}" for each in self._launches)
        found = counted(len(self.races), "race") if self.races else "no races"
        lines = [f"Emulated {', then '.join(shapes)} threads: {found}", *map(repr, self.races)]
        return "\n".join([*lines, *(f"approximated: {each}" for each in self.approximations)])


def _array(value: Any, name: str) -> Array:
    if not isinstance(value, np.ndarray):
        kind = type(value).__name__
        raise TypeError(f"{name} must be an array that was passed to the kernel, not a {kind}")
    return value


def _element(out: Array, index: Any) -> Array:
    """A view of it. A single number counts in row-major order; a slice is folded from the left."""
    shape = _array(out, "out").shape
    try:
        if not isinstance(index, tuple | slice):
            index = np.unravel_index(range(out.size)[index], shape)
        return out[(*np.index_exp[index], ...)]
    except IndexError:
        raise ValueError(f"out has shape {shape}, so it has no element {index}") from None


def _shape(value: Any, name: str, largest: Shape) -> Shape:
    listed = value if isinstance(value, tuple | list) else [value]
    sizes = [as_count(each, name, least=1) for each in listed]
    if not 1 <= len(sizes) <= 3 or any(map(int.__gt__, sizes, largest)):
        raise ValueError(
            f"{name}={value} is no launch shape: it takes up to three sizes, of at most {largest}"
        )
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def _argument(value: Any, name: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_argument(each, name) for each in value)
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biufcmMV"
    is_array = is_array and not value.dtype.hasobject
    if not is_array and not isinstance(value, int | float | complex | np.number | np.bool_):
        raise TypeError(
            f"{name} is a {type(value).__name__}; a kernel takes NumPy arrays of numbers, numbers,"
            " and tuples of those"
        )
    if is_array and not value.dtype.isnative:
        raise TypeError(f"{name} is byte-swapped, which a GPU cannot read; convert it with astype")
    return value


def _named(kernel: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    names = list(inspect.signature(kernel.py_func).parameters)
    if len(names) != len(arguments):
        takes = f"{kernel.__name__} takes {len(names)} arguments ({', '.join(names)})"
        raise TypeError(f"{takes}, not {len(arguments)}")
    return {name: _argument(value, name) for name, value in zip(names, arguments, strict=True)}


def emulate(
    kernel: Any,
    blocks: Any,
    threads: Any,
    *arguments: Any,
    seed: int = 0,
    shared_bytes: int = 0,
    resident_blocks: int | None = None,
    max_steps: int = PATIENCE,
) -> Run:
    """Run `kernel[blocks, threads](*arguments)` with no GPU. NumPy arguments are updated in place.

    `seed` picks the schedule. At most `resident_blocks` run at a time. The run counts as endless
    once `max_steps` instructions, each for one warp, pass without any thread finishing.
    """
    extras.needs("cuda", "emulating your own kernel")
    if not hasattr(kernel, "py_func") or kernel.targetoptions.get("device", True):
        raise TypeError("emulate takes a kernel: a function under @cuda.jit, without device=True")
    if kernel.specialized:
        raise TypeError(
            "emulate compiles for the arguments that it is given;"
            " leave the signature out of @cuda.jit"
        )
    grid = _shape(blocks, "blocks", _LARGEST_GRID)
    block = _shape(threads, "threads", _LARGEST_BLOCK)
    if math.prod(block) > 1024:
        raise ValueError(f"threads={threads} is more than a block can hold; use at most 1024")
    if resident_blocks is not None:
        resident_blocks = as_count(resident_blocks, "resident_blocks", least=1)
    shared_bytes = as_count(shared_bytes, "shared_bytes")
    limits = shared_bytes, resident_blocks, as_count(max_steps, "max_steps", least=1)
    named = _named(kernel, arguments)
    program = decode(*compiler.compile_kernel(kernel, tuple(map(kernel.typeof_pyval, arguments))))
    launch = Launch(program, grid, block, named, seed, *limits)
    launch.run()
    if program.approximations:
        listed = "".join(f"\n  {each}" for each in program.approximations)
        warnings.warn(f"a GPU's last bits may differ from the emulator's in:{listed}", stacklevel=2)
    return Run([launch])
