"""Which accesses meet in memory, and which must therefore be ordered."""

import collections
import operator
from typing import Final

import numpy as np

from workbench.numerics.formats import Array
from workbench.tokens.checking.execution import Access, Execution, set_of

MOST_OVERLAPS: Final = 2_000_000


class _Histories:
    """Cells that the same accesses have touched form a group, and are dealt with as one."""

    def __init__(self, cells: int) -> None:
        self._group_of = np.zeros(cells, np.int32)
        # For each group: its size, the accesses that touched it, and the writers.
        self._groups = {0: (cells, 0, 0)}
        self._made = self._visits = 0

    def touch(self, access: Access, cells: Array) -> int:
        """Returns the earlier accesses that it conflicts with."""
        found, itself, conflicts = self._group_of[cells], 1 << access.number, 0
        first = int(found[0])
        if (found == first).all():
            groups, counts = [first], [len(cells)]
        else:
            ordered = np.sort(found)
            lasts = [*(ordered[1:] != ordered[:-1]).nonzero()[0].tolist(), len(cells) - 1]
            distinct, counts = ordered[lasts], list(map(operator.sub, lasts, [-1, *lasts]))
            groups = distinct.tolist()
        self._visits += len(groups)
        if self._visits > MOST_OVERLAPS:
            raise ValueError(
                f"{access.where}: unrolling goes past the limit of {MOST_OVERLAPS:,} partial"
                " overlaps between tiles; check smaller arrays, fewer rounds or a smaller grid"
            )
        made, writes = self._made, access.writes
        for place, (group, count) in enumerate(zip(groups, counts, strict=True)):
            size, touchers, writers = self._groups[group]
            conflicts |= touchers if writes else writers
            if count < size:
                self._groups[group] = size - count, touchers, writers
                groups[place] = group = self._made = self._made + 1
            is_same = writes and touchers is writers
            touchers |= itself
            writers = touchers if is_same else writers | itself if writes else writers
            self._groups[group] = count, touchers, writers
        if self._made > made:
            self._group_of[cells] = (
                groups[0] if len(groups) == 1 else np.array(groups)[distinct.searchsorted(found)]
            )
        return conflicts


def find_conflicts(execution: Execution) -> list[int]:
    """For each access, the earlier ones that may share an element with it, where either writes."""
    histories, accesses = _Histories(execution.binding.cells), execution.accesses
    found = [
        histories.touch(access, access.footprint.cells)
        if access.footprint and len(access.footprint.offsets)
        else 0
        for access in accesses
    ]
    if vague := set_of(access for access in accesses if access.footprint is None):
        writers, in_buffer = set_of(each for each in accesses if each.writes), _by_buffer(accesses)
        for number, access in enumerate(accesses):
            near = in_buffer[access.tensor.buffer] | in_buffer[None] if access.tensor else -1
            near &= (vague if access.footprint else -1) & (-1 if access.writes else writers)
            found[number] |= near & (1 << number) - 1
    return [
        conflicts & ~access.excluded if access.excluded else conflicts
        for access, conflicts in zip(accesses, found, strict=True)
    ]


def _by_buffer(accesses: list[Access]) -> dict[range | None, int]:
    listed = collections.defaultdict(list)
    for access in accesses:
        listed[access.tensor.buffer if access.tensor else None].append(access)
    return collections.defaultdict(int, {buffer: set_of(each) for buffer, each in listed.items()})


def block_starts(execution: Execution) -> list[int]:
    """The number of the first access of each access's block."""
    firsts: dict[int, int] = {}
    return [firsts.setdefault(access.block, access.number) for access in execution.accesses]


def find_coverage(execution: Execution) -> list[int]:
    """For each access, the earlier ones of its block that a release or an acquire ties it to.

    A release publishes all that came before, and an acquire guards all that comes after. Only a
    weak load from an array that nothing writes needs no publishing.
    """
    accesses = execution.accesses
    if not any(access.scope for access in accesses):
        return [0] * len(accesses)
    written = {each.tensor and each.tensor.buffer for each in accesses if each.writes}
    acquires = set_of(each for each in accesses if each.ordering.acquires)
    data = set_of(
        each
        for each in accesses
        if each.scope or None in written or not each.tensor or each.tensor.buffer in written
    )
    return [
        (data if access.ordering.releases else acquires)
        & (1 << access.number) - (1 << first)
        & ~access.excluded
        for access, first in zip(accesses, block_starts(execution), strict=True)
    ]


def levels_of(waits: list[int]) -> list[int]:
    """The length of the longest chain that ends at each access, if it waits for those."""
    levels, at_level = list[int](), collections.defaultdict[int, int](int)
    behind: list[int] = []  # For each access, some that are known to be less deep.
    for number, rest in enumerate(waits):
        level, known = 0, rest
        while rest:
            last = rest.bit_length() - 1
            level, known = max(level, levels[last]), known | behind[last]
            rest &= ~(behind[last] | at_level[levels[last]])
        behind.append(waits[number] if known == waits[number] else known)
        levels.append(level + 1)
        at_level[level + 1] |= 1 << number
    return levels
