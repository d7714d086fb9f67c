"""The cells that an access touches."""

from typing import Any

import numpy as np

from workbench.numerics.formats import Array
from workbench.tokens.checking.execution import Footprint
from workbench.tokens.checking.values import Pointer, Unknown, View
from workbench.tokens.ir.operations import Tiling


def _distinct(offsets: Array, width: int) -> tuple[Array, int | None]:
    """From elements to cells, ascending."""
    offsets = np.sort(offsets, axis=None) * width
    is_repeat = offsets[1:] == offsets[:-1]
    repeated = int(offsets[is_repeat.argmax()]) if is_repeat.any() else None
    if repeated is not None:
        offsets = offsets[np.append(True, ~is_repeat)]
    return (offsets[:, None] + np.arange(width)).ravel() if width > 1 else offsets, repeated


class Footprints:
    def __init__(self) -> None:
        self._boxes: dict[Any, tuple[Array, int | None]] = {}
        self.stored = 0  # How many offsets it has had to work out.

    def _of_offsets(self, offsets: Array, width: int) -> tuple[Array, int | None]:
        self.stored += offsets.size * width
        return _distinct(offsets, width)

    def of_pointers(self, pointer: Pointer, mask: Any, shape: tuple[int, ...]) -> Footprint:
        tensor, offsets = pointer.tensor, np.full(shape, pointer.offset)
        if is_bound := type(mask) is Unknown:  # Any lane may be on, of those within the array.
            cells = tensor.origin + offsets * tensor.width
            mask = (cells >= tensor.buffer.start) & (cells < tensor.buffer.stop)
        found = self._of_offsets(offsets[np.full(shape, mask, bool)], tensor.width)
        return Footprint(tensor.origin, *found, is_bound)

    def of_tile(self, view: View, tiling: Tiling, indices: list[Any]) -> Footprint:
        """The part of the tile that lies within the view."""
        start, sizes, strides, rows = view.base.offset, [], [], None
        places = zip(indices, tiling.shape, tiling.steps, tiling.axes, strict=True)
        for place, (index, size, step, axis) in enumerate(places):
            if place == tiling.gathered:
                rows = np.broadcast_to(index, size)
                rows = rows[(rows >= 0) & (rows < view.shape[axis])] * view.strides[axis]
                continue
            low, high = max(index * step, 0), min(index * step + size, view.shape[axis])
            start += low * view.strides[axis]
            sizes.append(max(high - low, 0))
            strides.append(view.strides[axis])
        tensor = view.base.tensor
        key = (*sizes, *strides, tensor.width)
        if rows is not None or (box := self._boxes.get(key)) is None:
            axes = [np.arange(size) * stride for size, stride in zip(sizes, strides, strict=True)]
            grids = np.ix_(*(axes if rows is None else [rows, *axes]))
            box = self._of_offsets(np.asarray(sum(grids)), tensor.width)
            if rows is None:
                self._boxes[key] = box
        return Footprint(tensor.origin + start * tensor.width, *box)
