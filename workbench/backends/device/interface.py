"""What the launching code needs of a GPU or of the emulator."""

from typing import Any, Final, NamedTuple, Protocol

import numpy as np

from workbench.backends.device.arrays import DeviceArray
from workbench.numerics.formats import Array

SHARED_LIMIT: Final = 48 << 10  # The bytes that a block can have on any GPU.


class Capabilities(NamedTuple):
    backend: str
    supports_cooperative_launch: bool
    supports_grid_reduction: bool


class Call(NamedTuple):
    """A kernel by its name in `workbench_kernels`, such as "grid.atomic", and all but its grid.

    An argument is an operation, a scope, an int, a DeviceArray, or a list of those for addresses.
    """

    kernel: str
    threads: int
    arguments: tuple[Any, ...]
    shared_bytes: int = 0


class Device(Protocol):
    @property
    def capabilities(self) -> Capabilities: ...

    def upload(self, values: Array) -> DeviceArray:
        """A contiguous copy."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray: ...

    def download(self, array: DeviceArray) -> Array:
        """A copy of a contiguous array, once all launches have finished."""

    def overwrite(self, array: DeviceArray, values: Array) -> None: ...

    def resident_blocks(self, call: Call) -> int:
        """How many blocks can run at once."""

    def launch(self, call: Call, blocks: int | tuple[int, int]) -> None: ...

    def synchronize(self) -> None: ...
