"""Bring data of any layout and format into the shape and the types that the kernels take."""

import math
from typing import Any, Final, TypeAlias

import numpy as np

from workbench.backends.cpu.layout import merged_shape
from workbench.backends.device.arrays import DeviceArray
from workbench.backends.device.interface import Call, Device
from workbench.numerics.bits import patterns_of
from workbench.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, Format
from workbench.numerics.operations import ACCUMULATING, BITWISE, Op
from workbench.numerics.rounding import convert, settle_nans

Data: TypeAlias = Array | DeviceArray

THREADS: Final = 256
# Sums of these widen as they load. Other data from the host is converted before it is uploaded.
WIDENINGS: Final = ((FLOAT16, FLOAT32), (BFLOAT16, FLOAT32), (FLOAT32, FLOAT64))


def filling(device: Device, call: Call, threads_wanted: int) -> int:
    """Blocks for that many threads, but no more than can run at once: the kernels loop."""
    return min(-(-threads_wanted // call.threads), device.resident_blocks(call))


def contiguous(device: Device, x: DeviceArray) -> DeviceArray:
    if x.is_contiguous:
        return x
    copy, bits = device.empty(x.shape, x.dtype), Format.of(x.dtype).unsigned
    layout = device.upload(np.array([*zip(x.shape, x.strides, strict=True)][::-1], np.int64))
    flat = x.reshaped(1).but(dtype=bits), layout, copy.reshaped(x.size).but(dtype=bits)
    call = Call("copies.copy_in_order", THREADS, flat)
    device.launch(call, filling(device, call, x.size))
    return copy


def kept_shape(x: Data, axes: tuple[int, ...] | None) -> list[int]:
    return [] if axes is None else [size for axis, size in enumerate(x.shape) if axis not in axes]


def _one_stride(x: DeviceArray) -> int | None:
    """The stride that walks all of `x` in row-major order, if there is one."""
    if len(merged_shape(x.shape, x.strides)) > 1:
        return None
    strides = [stride for size, stride in zip(x.shape, x.strides, strict=True) if size > 1]
    return strides[-1] if strides else x.dtype.itemsize


def as_rows(device: Device, x: Data, axes: tuple[int, ...] | None) -> DeviceArray:
    """A matrix with a row for each output. On the device it is a view if two strides will do."""
    if axes is None and isinstance(x, DeviceArray) and x.is_contiguous:
        return x.reshaped(1, x.size)
    reduced = list(range(x.ndim) if axes is None else axes)
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    shape = tuple(math.prod(x.shape[axis] for axis in group) for group in (kept, reduced))
    if isinstance(x, np.ndarray):
        return device.upload(x.transpose(kept + reduced).reshape(shape))
    strides = _one_stride(x.with_axes(kept)), _one_stride(x.with_axes(reduced))
    if None in strides:
        return contiguous(device, x.with_axes(kept + reduced)).reshaped(*shape)
    return x.but(shape=shape, strides=strides)


def check_conversion(source: Format, accumulator: Format) -> None:
    if min(source.size, accumulator.size) < 2 or (not source.is_float and accumulator.size < 4):
        raise TypeError(
            f"the kernels cannot reduce {source} in {accumulator}; use a wider format,"
            " or the back end 'cpu'"
        )


class Carrier:
    """The type that a kernel works in. Where the bits come out the same, types share one kernel."""

    def __init__(self, op: Op, accumulator: Format) -> None:
        self.op, self.accumulator = op, accumulator
        if op in BITWISE or (op in ACCUMULATING and not accumulator.is_float):
            self.format = Format.of(f"uint{max(8 * accumulator.size, 32)}")
        else:
            self.format = (
                FLOAT32 if accumulator.size < 4 and op not in ACCUMULATING else accumulator
            )
        check_conversion(self.format, self.format)

    @property
    def identity(self) -> Any:
        return self.op.identity(self.format)

    def carry(self, x: Any, keeps_source: bool = False) -> Any:
        """Data as a kernel should get it. On the host it is converted, unless `keeps_source`."""
        source = Format.of(x.dtype)
        if isinstance(x, DeviceArray):
            check_conversion(source, self.format)
            return x.but(dtype=source.unsigned) if self.op in BITWISE else x
        if self.op in BITWISE:
            return patterns_of(x).astype(self.format.dtype)
        return (
            convert(x, source)
            if keeps_source
            else convert(convert(x, self.accumulator), self.format)
        )

    def restore(self, totals: Array) -> Array:
        if self.op in BITWISE:
            return totals.astype(self.accumulator.unsigned).view(self.accumulator.dtype)
        restored = convert(totals, self.accumulator)
        return settle_nans(restored) if self.op in ACCUMULATING else restored
