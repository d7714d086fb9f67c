"""Slots that outlive a launch."""

from typing import Any, Self

import numpy as np

from workbench.backends.choice import with_kernels
from workbench.backends.device.arrays import DeviceArray
from workbench.backends.device.interface import Device
from workbench.backends.emulator.device import Emulator
from workbench.launches.preparation import carrier_of, fold_totals, kernel_device, prepare
from workbench.numerics.float_mode import ieee_mode
from workbench.numerics.formats import Array, Format, FormatLike
from workbench.numerics.inputs import as_count
from workbench.numerics.operations import Op


class ReductionBuffer:
    """Slots on a device that kernels combine into atomically, for use again and again.

    The slots hold the accumulator's format, which is float32 for a 16-bit float.
    """

    def __init__(
        self,
        op: Op | str = "sum",
        dtype: FormatLike = "float32",
        slots: int = 1,
        *,
        backend: str = "auto",
    ) -> None:
        self._format, self._carrier = Format.of(dtype), carrier_of(op, dtype)
        self._backend = with_kernels(backend)
        self._slots = self._device.empty(
            (as_count(slots, "slots", least=1),), self._carrier.format.dtype
        )
        self.reset()

    @property
    def _device(self) -> Device:
        """Asked for each time, which gives a new thread its context on the GPU."""
        return kernel_device(self._backend, [], None)[0]

    @property
    def op(self) -> Op:
        return self._carrier.op

    @property
    def slots(self) -> int:
        return self._slots.size

    @property
    def pointer(self) -> int:
        return self._slots.pointer

    @property
    def array(self) -> Array | DeviceArray:
        """The slots, to pass to a kernel of your own."""
        accumulator = self._carrier.accumulator
        slots = self._slots.but(dtype=accumulator.dtype) if accumulator.size >= 4 else self._slots
        device = self._device
        return device.view(slots) if isinstance(device, Emulator) else slots

    def reset(self) -> Self:
        """Put the identity in every slot."""
        self._device.overwrite(self._slots, np.full(self.slots, self._carrier.identity))
        return self

    @ieee_mode
    def accumulate(
        self, x: Any, *, blocks: int | None = None, threads: int = 256, seed: int | None = None
    ) -> Self:
        """Combine `x` into the slots, by the atomic strategy."""
        device, [values] = kernel_device(self._backend, [x], seed)
        if Format.of(values.dtype) is not self._format:
            raise TypeError(f"this buffer is for {self._format}, not {values.dtype}")
        if values.size:
            prepare(device, values, self._carrier, blocks, threads, None).into_slots(self._slots)
        return self

    @ieee_mode
    def read(self) -> Any:
        """Slot 0."""
        return fold_totals(
            self._carrier, self._device.download(self._slots.part(0, 1)), self._format
        )

    @ieee_mode
    def read_all(self) -> Any:
        """All the slots, combined from first to last."""
        return fold_totals(self._carrier, self._device.download(self._slots), self._format)

    def synchronize_and_read(self) -> Any:
        """`read_all`, once the work on every stream has finished."""
        self._device.synchronize()
        return self.read_all()

    def __repr__(self) -> str:
        return (
            f"<ReductionBuffer for the {self.op} of {self._format}, {self.slots} slots,"
            f" {self._backend}>"
        )
