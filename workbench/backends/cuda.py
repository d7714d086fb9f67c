"""A real GPU. Numba compiles and allocates, and all work goes on the default stream.

Launches and copies go straight to the driver. Numba's way to either takes longer than summing
millions of values.
"""

import array
import collections
import ctypes
import functools
import importlib
import math
import os
import sys
from typing import Any, Final, NamedTuple

import numpy as np

from workbench import extras
from workbench.backends.device.arrays import DeviceArray, describe
from workbench.backends.device.interface import Call, Capabilities
from workbench.backends.device.source import kernel_and_signature, key_of
from workbench.backends.errors import KernelError
from workbench.numerics.formats import Array

_POOLED_UP_TO: Final = 1 << 22  # Allocating takes longer than a small kernel, so these are kept.
_DEFAULT_STREAMS: Final = (None, 1)  # As `__cuda_array_interface__` numbers them.


class _Loan:
    """Memory that goes back to its pool when nothing refers to it.

    One stream runs in order, so the next user cannot overtake the last.
    """

    def __init__(self, memory: DeviceArray, pool: list[DeviceArray]) -> None:
        self._memory, self._pool = memory, pool

    def __del__(self) -> None:
        self._pool.append(self._memory)


class _Loaded(NamedTuple):
    kernel: Any
    handle: Any
    is_cooperative: bool


def _check(answer: tuple[Any, ...]) -> None:
    if answer[0]:
        raise KernelError(f"the GPU's driver reports {answer[0].name}")


class Gpu:
    def __init__(self, cuda: Any, driver: Any) -> None:
        """The arguments are the modules `numba.cuda` and `cuda.bindings.driver`."""
        self._cuda, self._driver, device = cuda, driver, cuda.get_current_device()
        self._number = device.id
        self.capabilities = Capabilities("cuda", tuple(device.compute_capability) >= (6, 0), True)
        self._pools: dict[int, list[DeviceArray]] = collections.defaultdict(list)
        self._loaded = functools.cache(self._load)
        self._resident: dict[tuple[str, int, int], int] = {}

    def adopt(self, x: Any) -> DeviceArray:
        """Another library's array, once that library has finished writing it."""
        place = getattr(x, "device", None)
        number = getattr(place, "index", getattr(place, "id", self._number))
        if number != self._number:
            raise ValueError(
                f"the array is on GPU {number}, but Numba is using GPU {self._number};"
                f" call numba.cuda.select_device({number}) first"
            )
        if hasattr(x, "data_ptr"):
            if (stream := sys.modules["torch"].accelerator.current_stream(number)).stream_id:
                stream.synchronize()
            return describe(x, None)
        fields = x.__cuda_array_interface__
        if fields.get("stream") not in _DEFAULT_STREAMS:
            _check(self._driver.cuStreamSynchronize(fields["stream"]))
        return describe(x, fields)

    def _allocate(self, size: int) -> DeviceArray:
        return self.adopt(self._cuda.device_array(size, np.uint32))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        words = math.prod(shape) * dtype.itemsize // 4 + 1
        if 4 * words > _POOLED_UP_TO:
            memory = self._allocate(words)
            return DeviceArray.packed(memory.pointer, shape, dtype, memory)
        pool = self._pools[words := 1 << words.bit_length()]
        try:
            memory = pool.pop()
        except IndexError:
            memory = self._allocate(words)
        return DeviceArray.packed(memory.pointer, shape, dtype, _Loan(memory, pool))

    def upload(self, values: Array) -> DeviceArray:
        self.overwrite(copy := self.empty(values.shape, values.dtype), values)
        return copy

    def overwrite(self, array: DeviceArray, values: Array) -> None:
        packed = np.ascontiguousarray(values)
        _check(self._driver.cuMemcpyHtoD(array.pointer, packed.ctypes.data, packed.nbytes))

    def download(self, array: DeviceArray) -> Array:
        values = np.empty(array.shape, array.dtype)
        _check(self._driver.cuMemcpyDtoH(values.ctypes.data, array.pointer, values.nbytes))
        return values

    def _load(self, key: str) -> _Loaded:
        source, signature = kernel_and_signature(key)
        # Without link-time optimisation, what runs is assembled from PTX like the emulator's.
        [kernel] = self._cuda.jit(signature, lto=False)(source.py_func).overloads.values()
        handle = self._driver.CUfunction(int(kernel.library.get_cufunc().handle))
        return _Loaded(kernel, handle, kernel.cooperative)

    def resident_blocks(self, call: Call) -> int:
        question = key_of(call), call.threads, call.shared_bytes
        if question not in self._resident:
            kernel = self._loaded(question[0]).kernel
            self._resident[question] = kernel.max_cooperative_grid_blocks(*question[1:])
        return self._resident[question]

    def launch(self, call: Call, blocks: int | tuple[int, int]) -> None:
        _, handle, is_cooperative = self._loaded(key_of(call))
        words, tables = array.array("q"), []
        for value in call.arguments:
            if isinstance(value, list):
                pointers = np.array([each.pointer for each in value])
                tables.append(value := self.upload(pointers))
            if isinstance(value, DeviceArray):  # In Numba's calling convention.
                words.extend((0, 0, value.size, value.dtype.itemsize, value.pointer))
                words.extend(value.shape + value.strides)
            elif isinstance(value, int):
                words.append(value)
        first, count = words.buffer_info()
        addresses = array.array("q", range(first, first + 8 * count, 8))
        across, down = blocks if isinstance(blocks, tuple) else (blocks, 1)
        shape = across, down, 1, call.threads, 1, 1, call.shared_bytes
        if is_cooperative:
            start = self._driver.cuLaunchCooperativeKernel
            _check(start(handle, *shape, 0, addresses.buffer_info()[0]))
        else:
            _check(self._driver.cuLaunchKernel(handle, *shape, 0, addresses.buffer_info()[0], 0))

    def synchronize(self) -> None:
        _check(self._driver.cuCtxSynchronize())


@functools.cache
def is_available() -> bool:
    try:  # Far quicker than importing numba-cuda to find that there is no driver.
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return extras.has("cuda") and bool(importlib.import_module("numba.cuda").is_available())


_gpus: dict[int, Gpu] = {}


@functools.cache
def _modules() -> tuple[Any, Any]:
    if not is_available():
        extras.needs("cuda", "the back end 'cuda'")
        raise RuntimeError(
            "the back end 'cuda' needs an NVIDIA GPU and its driver, and none was found;"
            " install the driver, or use backend='emulator' to run the same kernels on the CPU"
        )
    return importlib.import_module("numba.cuda"), importlib.import_module("cuda.bindings.driver")


def current_gpu() -> Gpu:
    """That of this thread's context. One that was reset has a new id, and so starts afresh."""
    cuda, driver = _modules()
    has_none, context = driver.cuCtxGetId(0)
    if has_none:
        cuda.current_context()
        _, context = driver.cuCtxGetId(0)
    if context not in _gpus:
        _gpus[context] = Gpu(cuda, driver)
    return _gpus[context]
