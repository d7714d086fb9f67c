"""Python's values as a kernel's parameters: an array is a pointer, and the rest go by value."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from workbench.arrays.adapter import Array, as_array, dtype_named, is_from, is_on_gpu
from workbench.emulator.foreign.declarations import Declaration
from workbench.emulator.machine.inputs import HostArrays, Inputs, word
from workbench.emulator.machine.memory import Snapshot
from workbench.emulator.ptx.bytecode import round_up


class _Mismatch(Exception):
    """Its argument says what is wrong with a value, as the rest of a sentence."""


def as_view(value: Any) -> Any:
    """A tensor as a view of its memory. Anything else stays as it is."""
    return as_array(value) if is_from(value, "torch", "Tensor") and not is_on_gpu(value) else value


def _arrays_in(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, tuple):
        for number, each in enumerate(value):
            yield from _arrays_in(f"field {number} of {name}", each)
    elif isinstance(value, np.ndarray):
        if value.dtype.hasobject or value.dtype.kind in "SUT" or np.ma.isMaskedArray(value):
            raise TypeError(f"{name} is not a plain array of numbers")
        if not value.dtype.isnative:
            raise TypeError(
                f"{name} is byte-swapped, which a GPU cannot read; convert it with astype"
            )
        yield name, value


def _with_gaps(array: Array) -> Array:
    """All that lies between a view's ends, since a pointer knows no strides."""
    low, high = byte_bounds(array)
    if array.flags.forc or (high - low) % array.itemsize:
        return array
    lowest = array[tuple(slice(-1, None) if step < 0 else slice(1) for step in array.strides)]
    shape, strides = ((high - low) // array.itemsize,), (array.itemsize,)
    bits = lowest.view(f"V{array.itemsize}")  # The formats of ml_dtypes have no other way through.
    return np.lib.stride_tricks.as_strided(bits, shape, strides).view(array.dtype)


class Arguments:
    """Those of one launch, each with its name. Every array among them has an address."""

    def __init__(self, named: Sequence[tuple[str, Any]]) -> None:
        def viewed(value: Any) -> Any:
            if isinstance(value, tuple):
                return getattr(value, "_make", tuple)(map(viewed, value))
            return as_view(value)

        self.values = [viewed(value) for _, value in named]
        pairs = zip((name for name, _ in named), self.values, strict=True)
        arrays = [each for pair in pairs for each in _arrays_in(*pair)]
        self._spans = {id(array): _with_gaps(array) for _, array in arrays}
        self._memory = HostArrays([(name, self._spans[id(array)]) for name, array in arrays])

    def address(self, array: Array) -> int:
        """That of its first element."""
        span = self._spans[id(array)]
        return self._memory.address(span) + int(array.ctypes.data - span.ctypes.data)

    @property
    def snapshot(self) -> Snapshot:
        return self._memory.snapshot

    def inputs(self, kernel: str, declared: Sequence[Declaration], values: Sequence[Any]) -> Inputs:
        parameters = []
        for each, value in zip(declared, values, strict=True):
            try:
                parameters.append(self._parameter(each, value))
            except _Mismatch as error:
                raise TypeError(
                    f"{each.name} {error}\n  in {signature(kernel, declared)}"
                ) from None
        return Inputs(parameters, self.snapshot)

    def _parameter(self, wanted: Declaration, value: Any) -> bytes:
        if value is None or isinstance(value, np.ndarray):
            return self._pointer(wanted, value)
        if not isinstance(value, int | float | np.generic | tuple | bytes):
            raise _Mismatch(
                f"is a {type(value).__name__}; a kernel takes NumPy arrays, tensors on the CPU,"
                " numbers, None for a null pointer, and for a struct a record, a tuple or bytes"
            )
        if wanted.is_pointer:
            raise _Mismatch(f"is a pointer, so it takes an array or None, not {value!r:.60}")
        if isinstance(value, tuple | bytes | np.void) or (wanted.is_struct and not wanted.dtype):
            data = value if isinstance(value, bytes) else self._struct(value)[0]
        else:
            data = _number(wanted, value)
        if len(data) != wanted.size:
            raise _Mismatch(f"has {wanted.size} bytes, and {value!r:.60} has {len(data)}")
        return data

    def _pointer(self, wanted: Declaration, array: Array | None) -> bytes:
        if wanted.is_pointer is False:
            raise _Mismatch(
                f"is no pointer, so it cannot take {'None' if array is None else 'an array'}"
            )
        if array is None:
            return word(0)
        if wanted.dtype and _unsigned(wanted.dtype) != _unsigned(array.dtype.name):
            raise _Mismatch(
                f"points to {wanted.dtype}, and the array holds {array.dtype};"
                " convert it with astype, or pass its bits with view"
            )
        return word(self.address(array))

    def _struct(self, value: Any) -> tuple[bytes, int]:
        """Laid out as in C, with its alignment."""
        if value is None or isinstance(value, np.ndarray):
            return word(0 if value is None else self.address(value)), 8
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return value.tobytes(), value.dtype.alignment
        if not isinstance(value, tuple):
            raise _Mismatch(
                f"is a struct, whose fields' types PTX does not have, and {value!r:.60} has no"
                " size; use NumPy's scalars, such as np.float32(1)"
            )
        data, widest = b"", 1
        for field, alignment in map(self._struct, value):
            data = data.ljust(round_up(len(data), alignment), b"\0") + field
            widest = max(widest, alignment)
        return data.ljust(round_up(len(data), widest), b"\0"), widest


def _unsigned(dtype: str) -> str:
    return dtype.removeprefix("u")


def _number(wanted: Declaration, value: Any) -> bytes:
    """Where PTX has only bits, as in `b32`, the value's own kind decides."""
    is_whole, bits = isinstance(value, int | np.integer | np.bool_), 8 * wanted.size
    if "float" in wanted.dtype or (wanted.is_untyped and not (is_whole or wanted.dtype)):
        dtype = dtype_named(wanted.dtype or f"float{max(bits, 16)}")
        if not (is_whole or isinstance(value, float)):
            if wanted.dtype and value.dtype != dtype:
                raise _Mismatch(f"is a {dtype}, not a {value.dtype}; convert it")
            return bytes(value.tobytes())
        with np.errstate(over="ignore"):
            rounded = np.float64(np.inf if is_whole and abs(int(value)) >> 1023 else value).astype(
                dtype
            )
        if abs(value) < np.inf and not np.isfinite(rounded):
            raise _Mismatch(f"is a {dtype}, which cannot hold {value!r:.60}")
        return bytes(rounded.tobytes())
    if not is_whole:
        raise _Mismatch(f"is an integer, so it cannot take {value!r:.60}")
    # PTX calls every integer unsigned.
    low = 0 if wanted.dtype.startswith(("u", "bool")) else -(1 << bits - 1)
    high = 2 if wanted.dtype == "bool" else 1 << bits - wanted.dtype.startswith("int")
    if not low <= int(value) < high:
        raise _Mismatch(f"holds {low:,} to {high - 1:,}, and so not {value!r:.60}")
    return word(int(value))[: wanted.size]


def signature(kernel: str, declared: Sequence[Declaration]) -> str:
    return f"{kernel:.100}({', '.join(map(str, declared)):.400})"
