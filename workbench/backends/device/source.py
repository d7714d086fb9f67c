"""A built-in kernel and its argument types as one line of text, and back."""

import functools
import importlib
import inspect
import sys
from typing import Any

import numpy as np

from workbench.backends.device.arrays import DeviceArray, kernel_type
from workbench.backends.device.interface import Call


@functools.cache
def _array_name(dtype: np.dtype[Any], axes: int) -> str:
    return f"{kernel_type(dtype).name}/{axes}"


def _type_name(argument: Any) -> str:
    if isinstance(argument, DeviceArray):
        return _array_name(argument.dtype, len(argument.shape))
    if isinstance(argument, str):
        return argument
    return "int64/1" if isinstance(argument, list) else "int64"


def key_of(call: Call) -> str:
    """Such as `grid.atomic sum float32/1 float32/1`, where 1 is an array's number of axes."""
    return " ".join([call.kernel, *map(_type_name, call.arguments)])


def kernel_and_signature(key: str) -> tuple[Any, tuple[Any, ...]]:
    """The data, `x` and `y`, may have any strides. All other arrays are contiguous."""
    from numba.cuda import types

    path, *names = key.split()
    module, function = path.split(".")
    kernel = getattr(importlib.import_module(f"workbench_kernels.{module}"), function)

    def numba_type(parameter: str, name: str) -> Any:
        if parameter in ("op", "scope"):
            return kernel.typeof_pyval(getattr(sys.modules["workbench_kernels"], name.upper()))
        element, _, axes = name.partition("/")
        layout = "A" if parameter in ("x", "y") else "C"
        return (
            types.Array(getattr(types, element), int(axes), layout)
            if axes
            else getattr(types, element)
        )

    return kernel, tuple(map(numba_type, inspect.signature(kernel.py_func).parameters, names))
