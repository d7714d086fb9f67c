"""The emulator in the part of a GPU, for the built-in kernels."""

from typing import Any

import numpy as np

from workbench.backends.device.arrays import DeviceArray
from workbench.backends.device.interface import Call, Capabilities
from workbench.backends.device.source import key_of
from workbench.backends.emulator import archive
from workbench.backends.emulator.decoder import decode
from workbench.backends.emulator.launch import Addresses, Launch, resident_by_default
from workbench.determinism import schedule_seed
from workbench.numerics.formats import Array


class Emulator:
    capabilities = Capabilities("emulator", True, True)

    def __init__(self, seed: int | None = None, keeps_launches: bool = False) -> None:
        """With no seed, the schedule is new each time, as on a GPU, unless the mode fixes it."""
        self._seed = schedule_seed() if seed is None else seed
        self._keeps_launches = keeps_launches
        self.launches: list[Launch] = []

    def upload(self, values: Array) -> DeviceArray:
        array = self.empty(values.shape, values.dtype)
        self.overwrite(array, values)
        return array

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        memory = np.full(int(np.prod(shape)) * dtype.itemsize, 0xFF, np.uint8)  # As a float, a NaN.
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

    def launch(self, call: Call, blocks: int | tuple[int, int]) -> None:
        program = decode(archive.contents()["kernels"][key_of(call)])
        arguments = {
            f"argument {place}": self._argument(each) for place, each in enumerate(call.arguments)
        }
        across, down = blocks if isinstance(blocks, tuple) else (blocks, 1)
        shapes = (across, down, 1), (call.threads, 1, 1)
        limits = call.shared_bytes, self.resident_blocks(call), 1 << 62
        launch = Launch(program, *shapes, arguments, self._seed, *limits)
        launch.run()
        if self._keeps_launches:
            self.launches.append(launch)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, list):
            return Addresses([self.view(each) for each in value])
        if isinstance(value, str):
            return ()
        return self.view(value) if isinstance(value, DeviceArray) else value

    def synchronize(self) -> None:
        """A launch has always finished by the time that it returns."""
