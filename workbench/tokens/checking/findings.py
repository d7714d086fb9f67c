"""What can be wrong with a program, each with its evidence."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.numerics.formats import Array
from workbench.tokens.checking.execution import Access, Execution, members


def last_writers(execution: Execution, order: list[Access]) -> Array:
    """For each cell, the number of the last access to write it, or -1."""
    cells = np.full(execution.binding.cells, -1, np.int32)
    for access in order:
        if access.writes and access.footprint:
            cells[access.footprint.cells] = access.number
    return cells


def by_tensor(execution: Execution, cells: Array) -> dict[str, Array]:
    return {tensor.name: cells[tensor.cells()] for tensor in execution.binding.tensors}


def _value_of(writer: Access | None) -> str:
    if writer is None:
        return "its first value"
    return f"{'the value' if writer.value is None else f'the {writer.value}'} of {writer.name}"


class Schedule:
    """One legal order of all the accesses, and what it does to the element of a race."""

    def __init__(self, race: "Race", order: list[Access], pair: tuple[Access, Access]) -> None:
        self.order, self._execution, self._pair = order, race.execution, pair
        self.leaves: Access | None = None  # The last to write the element.
        self.seen: dict[Access, Access | None] = {}  # For each of the two that reads, its writer.
        for access in order:
            if access in pair and access.kind != "store":
                self.seen[access] = self.leaves
            if access.writes and access.footprint and access.footprint.holds(race.cell):
                self.leaves = access

    @property
    def memory(self) -> dict[str, Array]:
        """For each element of each array, the number of the last access to write it, or -1."""
        return by_tensor(self._execution, last_writers(self._execution, self.order))

    def __repr__(self) -> str:
        reads = (f"{each.name} sees {_value_of(by)}, and " for each, by in self.seen.items())
        order = " then ".join(each.name for each in self._pair)
        return f"{order}: {''.join(reads)}it ends as {_value_of(self.leaves)}"


@dataclass(eq=False, repr=False)
class Race:
    """Two accesses that meet at an element, in either order. `first` is the earlier in the text."""

    execution: Execution
    first: Access
    second: Access
    reason: str

    @functools.cached_property
    def cell(self) -> int:
        """-1 if the addresses are not known."""
        if not (self.first.footprint and self.second.footprint):
            return -1
        if self.first is self.second:
            return self.first.footprint.start + (self.first.footprint.repeated or 0)
        return int(np.intersect1d(self.first.footprint.cells, self.second.footprint.cells, True)[0])

    @property
    def element(self) -> str:
        tensor = self.second.tensor
        return tensor.element(self.cell) if tensor and self.cell >= 0 else "an unknown element"

    @functools.cached_property
    def schedules(self) -> tuple[Schedule, Schedule]:
        """They differ only in the order of the two, which run as late as they can."""
        accesses, pasts = self.execution.accesses, self.execution.pasts
        a, b = self.first, self.second
        pair = 1 << a.number | 1 << b.number
        running, excluded = pair, a.excluded | b.excluded
        early, late = list[Access](), list[Access]()
        for access, past in zip(accesses, pasts, strict=True):
            if access.excluded & running or (excluded | pair) >> access.number & 1:
                continue
            running |= 1 << access.number
            (late if past.surely & pair else early).append(access)
        forward, backward = (Schedule(self, [*early, *two, *late], two) for two in ((a, b), (b, a)))
        return forward, backward

    def __repr__(self) -> str:
        lines: list[object] = [f"race on {self.element}: {self.reason}", self.first]
        if self.first is not self.second:
            lines += [self.second, *(self.schedules if self.cell >= 0 else ())]
        return "\n  ".join(map(str, lines))


class Uncovered(NamedTuple):
    """A release that may overtake its data, or an acquire that its data may overtake."""

    flag: Access
    data: Access

    @staticmethod
    def among(execution: Execution, later: Access, earlier: int) -> "Iterator[Uncovered]":
        for other in map(execution.accesses.__getitem__, members(earlier)):
            yield Uncovered(later, other) if later.ordering.releases else Uncovered(other, later)

    def __repr__(self) -> str:
        if self.flag.number > self.data.number:
            problem = "a release does not publish its data: no token leads from the data to it"
        else:
            problem = "an acquire does not guard its data: no token leads from it to the data"
        return f"{problem}\n  {self.flag}\n  {self.data}"
