"""Where everything is: each array's addresses, and its place in the one buffer that a run works on.

The kernel never touches the caller's arrays. So a run that fails changes nothing, and a run can be
played again from the start.
"""

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from workbench.arrays.adapter import Array
from workbench.emulator.errors import LaunchError
from workbench.emulator.machine.state import REGION
from workbench.emulator.ptx.bytecode import SPACES, Bytecode, round_up
from workbench.emulator.ptx.parser import Variable

# Arrays lie this far apart, so that a stray index never finds another.
GAP: Final = 1 << 36
FIRST_ADDRESS: Final = 1 << 48  # Above the host's, some of which a kernel can reach too.

_OWN_ADDRESSES: Final = 1 << 62
_GAPS: Final = {"shared": 1 << 23, "local": 1 << 16}  # These addresses must fit in 32 bits.
_MOST_SHARED_ARRAYS: Final = 251
_ALIGNMENT: Final = 256  # That of a GPU's allocations.
_LOCAL_LIMIT: Final = 1 << 30


def element_of(array: str, index: int) -> str:
    return f"element {index:,} of {array}"


class Placed(NamedTuple):
    """An array of the host's that stands for global memory, from this address up."""

    name: str
    array: Array
    address: int
    is_set: Array | None = None  # For each byte, whether it has been written. None if all have.


class Area(NamedTuple):
    """An array, or a variable of the kernel's."""

    name: str
    address: int
    size: int
    start: int  # Its place in the buffer.
    itemsize: int = 0  # 0 where the type is not known.
    per_block: int = 0
    per_thread: int = 0
    shape: tuple[int, ...] = ()  # Only if it is packed in row-major order.


class _Span(NamedTuple):
    """A stretch of the host's memory. Arrays that overlap share one, and so still overlap."""

    low: int
    high: int
    start: int


class Snapshot:
    """A copy of the global memory that a launch starts from.

    `named` are the arguments, each of them one of the `placed` arrays or a view of one.
    """

    def __init__(self, placed: Sequence[Placed], named: Sequence[tuple[str, Array]]) -> None:
        self.placed, self.arrays = placed, [array for _, array in named]
        self._spans, end = list[_Span](), 0
        for low, high in sorted(byte_bounds(each.array) for each in placed if each.array.size):
            if self._spans and low < self._spans[-1].high:
                self._spans[-1] = self._spans[-1]._replace(high=max(high, self._spans[-1].high))
            else:
                self._spans.append(_Span(low, high, end))
            last = self._spans[-1]
            end = round_up(last.start + last.high - last.low, _ALIGNMENT)
        self.labels = [self._area(name, array) for name, array in named]
        self.areas = [self._area(each.name, each.array, each.address) for each in placed]
        self.contents = np.zeros(end, np.uint8)
        self.marks = np.full(end // 8, 0xFF, np.uint8)  # A bit for each byte that has been written.
        for each, area in zip(placed, self.areas, strict=True):
            self.view(self.contents, each.array)[...] = each.array
            if each.is_set is not None:
                bits = np.packbits(each.is_set, bitorder="little")
                self.marks[area.start // 8 :][: len(bits)] = bits

    def _area(self, name: str, array: Array, address: int = 0) -> Area:
        low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        start = (self._start_of(array) or 0) - (array.ctypes.data - low)
        shape = array.shape if array.flags.c_contiguous else ()
        return Area(name, address + start % 16, high - low, start, array.itemsize, shape=shape)

    def _start_of(self, array: Array) -> int | None:
        low, high = byte_bounds(array)
        index = bisect.bisect(self._spans, low, key=lambda span: span.low) - 1
        if index < 0 or high > (span := self._spans[index]).high:
            return None
        return int(span.start + array.ctypes.data - span.low)

    def view(self, buffer: Array, array: Array) -> Array:
        """The copy of an array, in a buffer that starts like `contents`."""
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

    def write_back(self, buffer: Array, marks: Array, written: set[int]) -> None:
        """Copy the arrays at the `written` addresses to the caller's."""
        for each, area in zip(self.placed, self.areas, strict=True):
            if area.address in written and not each.array.flags.writeable:
                raise ValueError(f"the kernel writes {each.name}, which is read-only; pass a copy")
        for each, area in zip(self.placed, self.areas, strict=True):
            if area.address in written:
                each.array[...] = self.view(buffer, each.array)
                if each.is_set is not None:
                    own = marks[area.start // 8 :]
                    each.is_set[:] = np.unpackbits(own, count=area.size, bitorder="little")


class Memory:
    """The buffer holds the snapshot, then the kernel's own variables: global, shared and local."""

    def __init__(
        self,
        snapshot: Snapshot,
        program: Bytecode,
        symbols: Mapping[str, int],
        dynamic_bytes: int,
        places: int,
        threads: int,
    ) -> None:
        """`places` blocks, of `threads` threads in all, are resident at a time.

        `symbols` has the addresses of any variables that are in the snapshot already.
        """
        self.snapshot, self.addresses = snapshot, {**symbols, **program.code_addresses}
        self._own = {name: each for name, each in program.variables.items() if name not in symbols}
        dynamic = {name: each for name, each in self._own.items() if not each.size}
        shared, local = (self._in(space) for space in ("shared", "local"))
        shared[""] = _dynamic(list(dynamic.values()), dynamic_bytes)
        fixed = self._in("global", "const", "param", "heap")
        self.shared_bytes, self.local_bytes, fixed_bytes = (
            sum(round_up(each.size, 16) for each in some.values())
            for some in (shared, local, fixed)
        )
        own_bytes = threads * self.local_bytes + fixed_bytes
        if len(shared) > _MOST_SHARED_ARRAYS or max(own_bytes, len(local) << 17) > _LOCAL_LIMIT:
            raise LaunchError(
                f"the emulator takes up to {_MOST_SHARED_ARRAYS - 1} shared arrays, and"
                f" {_LOCAL_LIMIT >> 20} MiB of local and constant arrays over all resident threads;"
                " use fewer, or set resident_blocks"
            )
        self.shared_start = len(snapshot.contents) + fixed_bytes
        self.local_start = self.shared_start + places * self.shared_bytes
        self.size = self.local_start + threads * self.local_bytes + 16
        self.own_areas = [
            *self._place(fixed, "global", len(snapshot.contents), "a constant array"),
            *self._place(shared, "shared", self.shared_start, "a shared array"),
            *self._place(local, "local", self.local_start, "the local arrays"),
        ]
        self.addresses |= dict.fromkeys(dynamic, self.addresses[""])
        areas = Area("no array", -(2**63), 0, 0), *snapshot.areas, *self.own_areas
        self.areas = sorted(areas, key=lambda area: area.address)

    def _in(self, *spaces: str) -> dict[str, Variable]:
        return {name: v for name, v in self._own.items() if v.space in spaces and v.size}

    def _place(
        self, variables: dict[str, Variable], space: str, start: int, otherwise: str
    ) -> Iterator[Area]:
        gap, address = _GAPS.get(space, GAP), SPACES[space][0] if space in _GAPS else _OWN_ADDRESSES
        strides = self.shared_bytes * (space == "shared"), self.local_bytes * (space == "local")
        for name, each in variables.items():
            self.addresses[name] = address = address + gap
            title = each.title or otherwise
            yield Area(title, address, each.size, start, each.itemsize, *strides, each.shape)
            start += round_up(each.size, 16)
            address += each.size // gap * gap + (gap if space == "local" else 0)

    def fresh(self, parameters: Mapping[str, bytes]) -> tuple[Array, Array]:
        """The buffer as a run finds it, and a bit for each byte of it that has been written."""
        buffer, marks = np.zeros(self.size, np.uint8), np.zeros(self.size // 8, np.uint8)
        buffer[: len(self.snapshot.contents)] = self.snapshot.contents
        marks[: len(self.snapshot.marks)] = self.snapshot.marks
        for name, variable in self._in("global", "const", "param").items():
            start = self.area_at(self.addresses[name]).start
            data = parameters.get(name) or variable.contents(self.addresses)
            buffer.data[start : start + len(data)] = data
            marks[start // 8 : round_up(start + variable.size, 8) // 8] = 0xFF
        return buffer, marks

    def regions(self) -> Array:
        fields = [(a.address, a.size, a.start, a.per_block, a.per_thread, 0) for a in self.areas]
        return np.array(fields, REGION)

    def area_at(self, address: int) -> Area:
        """The one that holds it, or else the nearest, or the first if all are far."""

        def distance(area: Area) -> int:
            return max(area.address - address, address - area.address - area.size + 1, 0)

        after = bisect.bisect(self.areas, address, key=lambda area: area.address)
        area = min(self.areas[after - 1 : after + 1], key=distance)
        reach = GAP if area.address >> 32 else _GAPS["shared"]
        return area if distance(area) < reach // 2 else self.areas[0]

    def holder(self, place: int) -> tuple[Area, int]:
        """The array at a place in the buffer, and how many bytes into it that is."""
        for start, size in (
            (self.local_start, self.local_bytes),
            (self.shared_start, self.shared_bytes),
        ):
            if place >= start:
                place = start + (place - start) % size
                break
        areas = *self.snapshot.labels, *self.areas
        area = next(each for each in areas if 0 <= place - each.start < each.size)
        return area, place - area.start

    def element_at(self, place: int, itemsize: int) -> tuple[str, int]:
        """The array's name and the element's number. `itemsize` is for an unknown type."""
        area, offset = self.holder(place)
        return area.name, offset // (area.itemsize or itemsize)

    def subscript_at(self, place: int, itemsize: int) -> str:
        """Such as `tile[3, 2]`, where the name and the shape are known."""
        area, (name, index) = self.holder(place)[0], self.element_at(place, itemsize)
        if not name.isidentifier() or (area.itemsize and not area.shape):
            return element_of(name, index)
        indices = np.unravel_index(index, area.shape) if len(area.shape) > 1 else [index]
        return f"{name}[{', '.join(map(str, indices))}]"


def _dynamic(declared: list[Variable], size: int) -> Variable:
    """All arrays whose size the launch gives are one."""
    if len({(each.title, each.itemsize) for each in declared}) != 1:
        return Variable("shared", size, title="the dynamic shared memory" if declared else "")
    itemsize = declared[0].itemsize
    return declared[0]._replace(size=size, shape=(math.ceil(size / itemsize),) if itemsize else ())
