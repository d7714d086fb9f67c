"""Arrays in a device's memory, which the host can describe but not read."""

import dataclasses
import functools
import math
import sys
from typing import Any, Final

import numpy as np

from workbench.numerics.formats import BFLOAT16, Format

_INTERFACE: Final = "__cuda_array_interface__"


@functools.lru_cache(maxsize=1024)
def packed_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def kernel_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.int16) if dtype.name == BFLOAT16.name else dtype


@dataclasses.dataclass(slots=True, eq=False)
class DeviceArray:
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: Any  # Keeps the memory alive.

    @staticmethod
    def packed(
        pointer: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: Any
    ) -> "DeviceArray":
        return DeviceArray(pointer, shape, packed_strides(shape, dtype.itemsize), dtype, owner)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_contiguous(self) -> bool:
        packed = packed_strides(self.shape, self.dtype.itemsize)
        return self.strides == packed or all(
            size == 1 or stride == wanted
            for size, stride, wanted in zip(self.shape, self.strides, packed, strict=True)
        )

    def but(self, **changes: Any) -> "DeviceArray":
        return dataclasses.replace(self, **changes)

    def with_axes(self, axes: list[int]) -> "DeviceArray":
        """These axes in this order, at index 0 of any others."""
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return self.but(shape=shape, strides=strides)

    def reshaped(self, *shape: int) -> "DeviceArray":
        """For a contiguous array."""
        return DeviceArray.packed(self.pointer, shape, self.dtype, self.owner)

    def part(self, start: int, stop: int) -> "DeviceArray":
        """A slice of the first axis."""
        length = min(stop, self.shape[0]) - start
        return self.but(
            pointer=self.pointer + start * self.strides[0], shape=(length, *self.shape[1:])
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.pointer, False),
            "shape": self.shape,
            "strides": None if self.is_contiguous else self.strides,
            "typestr": kernel_type(self.dtype).str,
        }


def is_on_gpu(x: Any) -> bool:
    if type(x) is np.ndarray:
        return False
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        return bool(x.is_cuda)
    # Asking the class is quicker, since a property would build the whole description.
    return hasattr(type(x), _INTERFACE) or hasattr(x, _INTERFACE)


def describe(x: Any, fields: dict[str, Any] | None) -> DeviceArray:
    """An array on a GPU, with no copy. `fields` is its `__cuda_array_interface__`.

    A torch tensor needs none, since torch refuses one for bfloat16 and for tensors with gradients.
    """
    if fields is None:
        x, dtype = x.resolve_neg(), Format.of(x.dtype).dtype
        strides = tuple([stride * dtype.itemsize for stride in x.stride()])
        return DeviceArray(x.data_ptr(), tuple(x.shape), strides, dtype, x)
    if fields.get("mask") is not None:
        raise TypeError("a masked array's mask would be ignored; fill it first")
    if fields["typestr"].startswith(">"):
        raise TypeError("a GPU cannot read a byte-swapped array; convert it with astype")
    dtype = Format.of(getattr(x, "dtype", None) or fields["typestr"]).dtype
    array = DeviceArray.packed(fields["data"][0], tuple(fields["shape"]), dtype, x)
    return array.but(strides=tuple(fields["strides"])) if fields.get("strides") else array
