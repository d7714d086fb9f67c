"""The emulator in the part of a GPU, and `emulate`, which launches a user's kernel on it."""

import enum
import inspect
import math
import warnings
from typing import Any

import numpy as np

from workbench.arrays.adapter import Array, DeviceArray, as_count
from workbench.backends.launch import Call, Device
from workbench.backends.protocol import Capabilities
from workbench.determinism import schedule_seed
from workbench.emulator import seam
from workbench.emulator.machine.geometry import Geometry
from workbench.emulator.machine.inputs import Addresses, numba_inputs
from workbench.emulator.machine.launch import PATIENCE, Launch, Setting, resident_by_default
from workbench.emulator.ptx.archive import built_in_ptx
from workbench.emulator.ptx.compiler import compile_kernel
from workbench.emulator.ptx.decoder import decode
from workbench.emulator.run import Run, approximations_warning
from workbench.words import counted


def _argument(value: Any, name: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_argument(each, name) for each in value)
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biufcmMV"
    is_array = is_array and not value.dtype.hasobject
    is_scalar = isinstance(value, int | float | complex | np.number | np.bool_ | np.datetime64)
    is_record = isinstance(value, np.void) and not value.dtype.hasobject
    if not (is_array or is_scalar or is_record or isinstance(value, enum.Enum)):
        raise TypeError(
            f"{name} is a {type(value).__name__}; a kernel takes NumPy arrays of numbers, numbers,"
            " records, enums, and tuples of those"
        )
    if is_array and not value.dtype.isnative:
        raise TypeError(f"{name} is byte-swapped, which a GPU cannot read; convert it with astype")
    return value


def _named(kernel: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    names = list(inspect.signature(kernel.py_func).parameters)
    if len(names) != len(arguments):
        takes = f"{counted(len(names), 'argument')} ({', '.join(names)})"
        raise TypeError(f"{kernel.__name__} takes {takes}, not {len(arguments)}")
    return {name: _argument(value, name) for name, value in zip(names, arguments, strict=True)}


class Emulator(Device):
    """It keeps its `launches`, so that they can be played again."""

    capabilities = Capabilities("emulator", True, True)

    def __init__(
        self, seed: int | None = None, resident_blocks: int | None = None, max_steps: int = 1 << 62
    ) -> None:
        """With no seed, the schedule is new each time, as on a GPU, unless the mode fixes it."""
        self._seed = schedule_seed() if seed is None else seed
        self._limits = resident_blocks, max_steps
        self.launches: list[Launch] = []

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        memory = np.full(math.prod(shape) * dtype.itemsize, 0xFF, np.uint8)  # As a float, a NaN.
        return DeviceArray.packed(memory.ctypes.data, shape, dtype, memory)

    def view(self, array: DeviceArray) -> Array:
        offset = array.pointer - array.owner.ctypes.data
        return np.ndarray(array.shape, array.dtype, array.owner.data, offset, array.strides)

    def download(self, array: DeviceArray) -> Array:
        return self.view(array).copy()

    def overwrite(self, array: DeviceArray, values: Array) -> None:
        self.view(array)[...] = values

    def resident_blocks(self, call: Call) -> int:
        return resident_by_default(call.threads)

    def launch(self, call: Call, blocks: Any) -> None:
        geometry, checked = Geometry.of(blocks, call.threads), None
        if isinstance(call.kernel, str):
            named = {
                f"argument {k}": self._in_memory(each) for k, each in enumerate(call.arguments)
            }
            program = decode(*built_in_ptx(call.key))
        else:
            named = _named(call.kernel, call.arguments)
            signature = tuple(map(call.kernel.typeof_pyval, call.arguments))
            compiled = compile_kernel(call.kernel, signature)
            program, checked = compiled.program, compiled.checked_program
        setting = Setting(self._seed, call.shared_bytes, *self._limits)
        launch = Launch(program, geometry, numba_inputs(named), setting, checked)
        launch.run()
        self.launches.append(launch)

    def _in_memory(self, value: Any) -> Any:
        if isinstance(value, list):
            return Addresses([self.view(each) for each in value])
        if isinstance(value, str):
            return ()
        return self.view(value) if isinstance(value, DeviceArray) else value

    def synchronize(self) -> None:
        """A launch has always finished by the time that it returns."""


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
    """Run `kernel[blocks, threads](*arguments)` with no GPU.

    Parameters
    ----------
    kernel : function under `@cuda.jit`
        With no signature.
    blocks, threads : int or tuple of int
        The launch, on up to three axes.
    *arguments
        NumPy arrays, which are updated in place, numbers, records, enums, and tuples of those.
    seed : int
        Picks the schedule. The same seed replays it.
    shared_bytes : int
        The size of dynamic shared memory.
    resident_blocks : int, optional
        The most blocks that run at a time.
    max_steps : int
        The run counts as endless once so many instructions, each for one warp, pass without any
        thread finishing.

    Returns
    -------
    Run
        It has the `findings` and the `races`, and traces the `order(x, out)` of a sum.

    Raises
    ------
    KernelError
        If the kernel does not compile, or does what has no meaning. The arrays stay as they were.

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> from numba import cuda
    >>> @cuda.jit
    ... def count(out):
    ...     out[0] += 1
    >>> run = wb.emulate(count, 1, 64, np.zeros(1))
    >>> run.races[0].element, run.races[0].reason
    ('element 0 of out', 'no barrier stands between the two')
    """
    seam.check_numba_cuda("emulating your own kernel")
    if not hasattr(kernel, "py_func") or kernel.targetoptions.get("device", True):
        raise TypeError("emulate takes a kernel: a function under @cuda.jit, without device=True")
    if kernel.specialized:
        raise TypeError(
            "emulate compiles for the arguments that it is given;"
            " leave the signature out of @cuda.jit"
        )
    if resident_blocks is not None:
        resident_blocks = as_count(resident_blocks, "resident_blocks", least=1)
    emulator = Emulator(
        as_count(seed, "seed"), resident_blocks, as_count(max_steps, "max_steps", least=1)
    )
    emulator.launch(
        Call(kernel, threads, arguments, as_count(shared_bytes, "shared_bytes")), blocks
    )
    if (run := Run(emulator.launches)).approximations:
        warnings.warn(approximations_warning(run), stacklevel=2)
    return run
