"""Sort the conflicts that nothing orders into races, and those that hang on the data."""

import collections
import itertools
import math
from typing import Final

from workbench.tokens.checking.conflicts import block_starts
from workbench.tokens.checking.execution import Access, Execution, members, set_of
from workbench.tokens.checking.findings import Race
from workbench.tokens.ir.operations import tile_types

MOST_LISTED: Final = 10_000
_MOST_DOUBTS: Final = 10


class Races:
    """`listed` holds the first of the `count` racing pairs. `doubts` are in words."""

    def __init__(self, execution: Execution, conflicts: list[int]) -> None:
        self._execution, accesses = execution, execution.accesses
        self.listed, self.overlaps, self.count = list[Race](), list[Race](), 0
        self.doubts = dict(execution.gaps)
        self._strong = set_of(each for each in accesses if each.scope)
        self._wide = set_of(each for each in accesses if each.scope and each.scope.spans_blocks)
        self._vague = set_of(each for each in accesses if each.is_vague)
        by_guard = collections.defaultdict(list)
        for access in accesses:
            by_guard[access.guard].append(access)
        self._by_guard = {guard: set_of(each) for guard, each in by_guard.items()}
        self._find_handovers()
        for access, first, met in zip(accesses, block_starts(execution), conflicts, strict=True):
            self._check_lanes(access)
            if met:
                self._sort(access, met, (1 << first) - 1)

    def _find_handovers(self) -> None:
        """What a block may have published, and what it touches only after waiting for a flag."""
        self._published, acquires, awaited = 0, 0, []
        for access, past in zip(self._execution.accesses, self._execution.pasts, strict=True):
            if access.follows_data and past.maybe & acquires:
                awaited.append(access)
            if access.scope and access.scope.spans_blocks:
                self._published |= past.maybe if access.ordering.releases else 0
                acquires |= access.ordering.acquires << access.number
        self._awaited = set_of(awaited)

    def _check_lanes(self, access: Access) -> None:
        if not access.writes or access.scope:
            return
        if access.footprint and access.footprint.repeated is None:
            return
        if access.is_vague:
            lanes = math.prod(next(iter(tile_types(access.operation.types)), ((2,),))[0])
            if lanes > 1 and not self._execution.gaps:
                self._doubt(f"several lanes may write one element in {access}")
        elif len(self.overlaps) < MOST_LISTED:
            reason = "several lanes of one store write it, and no token can order those"
            self.overlaps.append(Race(self._execution, access, access, reason))

    def _doubt(self, words: str) -> None:
        if len(self.doubts) < _MOST_DOUBTS:
            self.doubts[words] = None

    def _sort(self, access: Access, met: int, other_blocks: int) -> None:
        past, number = self._execution.pasts[access.number], access.number
        met &= ~past.surely
        if met and access.scope:
            met &= ~(self._strong & ~other_blocks | self._wide * access.scope.spans_blocks)
        if not met:
            return
        handed = self._published * (self._awaited >> number & 1)
        handed |= self._awaited * (self._published >> number & 1)
        apart = ~(self._by_guard.get(None, 0) | self._by_guard[access.guard]) if access.guard else 0
        for doubtful, words in (
            (-1 if access.is_vague else self._vague, "they may meet"),
            (past.maybe, "they are ordered only on some paths"),
            (handed & other_blocks, "they are ordered only if an acquire sees the other's release"),
            (apart, "they race if the data can make both run"),
        ):
            if (found := met & doubtful) and len(self.doubts) < _MOST_DOUBTS:
                other_access = self._execution.accesses[next(members(found))]
                self._doubt(f"{words}:\n  {other_access}\n  {access}")
            met ^= found
        self.count += met.bit_count()
        for other in itertools.islice(members(met), MOST_LISTED - len(self.listed)):
            first = self._execution.accesses[other]
            self.listed.append(Race(self._execution, first, access, _reason(first, access)))


def _reason(first: Access, second: Access) -> str:
    if first.block == second.block:
        reason = "no token orders the two"
    elif first.scope and second.scope:
        reason = "both are strong, but a scope stops at its own block"
    else:
        reason = "the blocks differ, and neither waits to acquire what the other releases"
    guard = first.guard or second.guard
    return f"{reason}, if the data leads into {guard.operation.where}" if guard else reason
