"""A launch's memory: one buffer that holds a copy of every array, and the address of each.

The kernel never touches the caller's arrays, so a run that fails changes nothing, and a run can be
played again from the start.
"""

from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from workbench.backends.emulator.machine import LARGE_WINDOW, REGION, SMALL_WINDOW
from workbench.backends.emulator.ptx import Variable
from workbench.backends.errors import LaunchError
from workbench.numerics.formats import Array

_ALIGNMENT: Final = 256  # That of a GPU's allocations.
_SMALL_WINDOWS: Final = 1 << (31 - SMALL_WINDOW)
_LOCAL_LIMIT: Final = 1 << 30


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Area(NamedTuple):
    """An array, or a variable of the kernel's."""

    name: str
    address: int
    size: int
    start: int  # Its place in the buffer.
    itemsize: int = 0  # 0 where the type is not known.
    per_block: int = 0
    per_thread: int = 0

    def describe(self, offset: int) -> str:
        return f"element {offset // self.itemsize:,} of {self.name}"


class _Span(NamedTuple):
    """A stretch of the host's memory. Arrays that overlap share one, and so still overlap."""

    low: int
    high: int
    start: int


class Memory:
    def __init__(
        self,
        arrays: Iterable[tuple[str, Array]],
        variables: Mapping[str, Variable],
        dynamic_bytes: int,
        places: int,
        threads: int,
    ) -> None:
        """`places` blocks, of `threads` threads in all, are resident at a time."""
        named = list(arrays)
        self.arrays = [array for _, array in named]
        self._spans: list[_Span] = []
        for low, high in sorted(byte_bounds(array) for array in self.arrays if array.size):
            if self._spans and low < self._spans[-1].high:
                self._spans[-1] = self._spans[-1]._replace(high=max(high, self._spans[-1].high))
            else:
                self._spans.append(_Span(low, high, self._end_of_spans()))
        self.areas = [Area("no array", 0, 0, 0)]
        self.addresses: dict[str | int, int] = {}  # By a variable's name, or an array's id.
        size = self._place_variables(variables, dynamic_bytes, places, threads)
        for name, array in named:
            if id(array) not in self.addresses:
                low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
                start = (self._start_of(array) or 0) - (array.ctypes.data - low)
                address = self._add(LARGE_WINDOW, Area(name, 0, high - low, start, array.itemsize))
                self.addresses[id(array)] = address + array.ctypes.data - low
        self.initial = np.zeros(size, np.uint8)
        for array in self.arrays:
            self.view(self.initial, array)[...] = array
        for name, variable in variables.items():
            start = self.area_at(self.addresses[name]).start
            self.initial.data[start : start + len(variable.initial)] = variable.initial

    def _end_of_spans(self) -> int:
        last = self._spans[-1] if self._spans else _Span(0, 0, 0)
        return _round_up(last.start + last.high - last.low, _ALIGNMENT)

    def _add(self, window_bits: int, area: Area) -> int:
        middle = (2 * len(self.areas) + 1) << (window_bits - 1)
        self.areas.append(area._replace(address=middle + area.start % 16))
        return self.areas[-1].address

    def _place_variables(
        self, variables: Mapping[str, Variable], dynamic_bytes: int, places: int, threads: int
    ) -> int:
        """Returns the size of the buffer."""

        def sizes(*spaces: str) -> dict[str, int]:
            chosen = (name for name, each in variables.items() if each.space in spaces)
            return {name: variables[name].size for name in chosen if variables[name].size}

        def place(chosen: dict[str, int], start: int, title: str, **strides: int) -> None:
            for name, size in chosen.items():
                window = SMALL_WINDOW if strides else LARGE_WINDOW
                self.addresses[name] = self._add(window, Area(title, 0, size, start, **strides))
                start += _round_up(size, 16)

        shared, local = sizes("shared") | {"": dynamic_bytes}, sizes("local")
        fixed = sizes("global", "const")
        self.shared_bytes, self.local_bytes, fixed_bytes = (
            sum(_round_up(size, 16) for size in each.values()) for each in (shared, local, fixed)
        )
        own_bytes = threads * self.local_bytes + fixed_bytes
        if len(shared) + len(local) >= _SMALL_WINDOWS or own_bytes > _LOCAL_LIMIT:
            raise LaunchError(
                f"the emulator takes up to {_SMALL_WINDOWS - 2} shared arrays, and"
                f" {_LOCAL_LIMIT >> 20} MiB of local and constant arrays over all resident threads;"
                " use fewer, or set resident_blocks"
            )
        self.shared_start = self._end_of_spans() + fixed_bytes
        self.local_start = self.shared_start + places * self.shared_bytes
        place(shared, self.shared_start, "a shared array", per_block=self.shared_bytes)
        place(local, self.local_start, "the local arrays", per_thread=self.local_bytes)
        place(fixed, self._end_of_spans(), "a constant array")
        for name in variables:
            self.addresses.setdefault(name, self.addresses[""])
        return self.local_start + threads * self.local_bytes + 16

    def _start_of(self, array: Array) -> int | None:
        low, high = byte_bounds(array)
        within = (span for span in self._spans if span.low <= low and high <= span.high)
        return next((span.start + array.ctypes.data - span.low for span in within), None)

    def view(self, buffer: Array, array: Array) -> Array:
        """The copy of an array, in a buffer like `initial`."""
        if not array.size:
            return np.empty_like(array)
        start = self._start_of(array) or 0
        return np.ndarray(array.shape, array.dtype, buffer.data, start, array.strides)

    def places_of(self, array: Array) -> Array | None:
        """Where each element is in the buffer, in row-major order; None if this launch lacks it."""
        if not array.size or (start := self._start_of(array)) is None:
            return None
        indices: tuple[Array, ...] = np.indices(array.shape, sparse=True)
        steps = (index * stride for index, stride in zip(indices, array.strides, strict=True))
        return np.ravel(sum(steps, np.array(start)))

    def regions(self) -> Array:
        fields = [(a.address, a.size, a.start, a.per_block, a.per_thread, 0) for a in self.areas]
        return np.array(fields, REGION)

    def area_at(self, address: int) -> Area:
        window = address >> (LARGE_WINDOW if address >> 32 else SMALL_WINDOW)
        return self.areas[window if 0 <= window < len(self.areas) else 0]

    def describe_place(self, place: int, itemsize: int) -> str:
        """What is at a place in the buffer. Where its type is not known, `itemsize` stands in."""
        if place >= self.shared_start:
            place = self.shared_start + (place - self.shared_start) % self.shared_bytes
        area = next(each for each in self.areas if 0 <= place - each.start < each.size)
        return area._replace(itemsize=area.itemsize or itemsize).describe(place - area.start)

    def write_back(self, buffer: Array) -> None:
        """Copy what the kernel changed to the caller's arrays."""
        for array in self.arrays:
            # Numba refuses to compile a store to a read-only array.
            if array.flags.writeable and self.view(buffer, array).tobytes() != array.tobytes():
                array[...] = self.view(buffer, array)
