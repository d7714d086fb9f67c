"""From a `@ct.kernel` function to its Tile IR, by NVIDIA's own compiler and disassembler."""

import importlib.metadata
import inspect
import subprocess
import tempfile
import typing
from pathlib import Path
from typing import Any

import numpy as np

from workbench.numerics.inputs import as_array
from workbench.tokens.ir.arguments import is_one_to_one


def is_cutile_kernel(kernel: Any) -> bool:
    return type(kernel).__module__.startswith("cuda.tile")


def _disassembler() -> Path:
    try:
        files = importlib.metadata.files("nvidia-cuda-tileiras") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    for file in files:
        if file.stem == "tileirdisasm":
            return Path(file.locate())
    raise ImportError(
        "reading a cuTile kernel needs NVIDIA's disassembler; install the extra with"
        ' `pip install ".[cutile]"` in the clone of reduction-workbench'
    )


def _array_constraint(name: str, arrays: dict[str, Any]) -> Any:
    """What a launch with these arrays would tell the compiler."""
    from cuda import tile

    x = arrays[name]
    sharing = [other for other, y in arrays.items() if other != name and np.may_share_memory(x, y)]
    element = getattr(tile, x.dtype.name.replace("bool", "bool_"), None)
    if element is None:
        raise TypeError(f"{name} holds {x.dtype}, which cuTile does not have")
    return tile.compilation.ArrayConstraint(
        element,
        x.ndim,
        index_dtype=tile.int32,
        stride_lower_bound_incl=0 if min(x.strides, default=0) >= 0 else None,
        alias_groups=[" ".join(sorted((name, other))) for other in sharing],
        may_alias_internally=not is_one_to_one(x.shape, x.strides),
    )


def disassembled(kernel: Any, arguments: Any) -> tuple[str, dict[str, Any]]:
    """The text, and the arguments that are still parameters in it: all but the constants."""
    from cuda import tile

    function, program = kernel._pyfunc, _disassembler()
    signature = inspect.signature(function)
    if isinstance(arguments, dict):
        named = signature.bind(**arguments).arguments
    else:
        named = signature.bind(
            *arguments if isinstance(arguments, list | tuple) else [arguments]
        ).arguments
    hints, constraints, remaining = typing.get_type_hints(function, include_extras=True), [], {}
    arrays = {name: as_array(x) for name, x in named.items() if getattr(x, "ndim", 0)}
    for name, value in named.items():
        notes = getattr(hints.get(name), "__metadata__", ())
        if any(isinstance(note, tile.ConstantAnnotation) for note in notes):
            constraints.append(value.item() if isinstance(value, np.generic) else value)
            continue
        if name in arrays:
            constraints.append(_array_constraint(name, arrays))
        elif isinstance(value, int | float | np.number):
            kinds = {bool: tile.bool_, int: tile.int32, float: tile.float32}
            kind = kinds[type(value.item() if isinstance(value, np.generic) else value)]
            constraints.append(tile.compilation.ScalarConstraint(kind))
        else:
            raise TypeError(f"{name} is a {type(value).__name__}; pass NumPy arrays and numbers")
        remaining[name] = arrays.get(name, value)
    convention = tile.compilation.CallingConvention.cutile_python_v1()
    signatures = [tile.compilation.KernelSignature(constraints, convention, function.__name__)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.tileirbc"
        target = {
            "gpu_code": "sm_100",
            "output_format": "tileir_bytecode",
            "bytecode_version": "13.3",
        }
        tile.compilation.export_kernel(kernel, signatures, path, **target)
        return subprocess.check_output([program, "-g", path], encoding="utf-8"), remaining
