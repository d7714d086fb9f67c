"""Which barriers can go.

Two accesses that must be ordered, and that no token orders, need one of the barriers between them.
Barriers are tried from the first, and one goes if every such pair still has another. In a program
with no loops or branches, that leaves the fewest possible.
"""

import bisect
import functools
from collections.abc import Iterator
from typing import NamedTuple

from workbench.tokens.checking.conflicts import block_starts, find_conflicts, find_coverage
from workbench.tokens.checking.execution import Access, Execution
from workbench.tokens.checking.findings import Race, Uncovered
from workbench.tokens.checking.report import Report
from workbench.tokens.ir.operations import Kernel, Operation, walk
from workbench.words import counted


class Barrier(NamedTuple):
    number: int
    where: str

    def __repr__(self) -> str:
        return f"barrier {self.number}, at {self.where}"


class Elimination(list[Barrier]):
    """The barriers that can go, all together.

    `kept` maps each of the others to what goes wrong if it goes too: a race, a release or acquire
    that misses its data, or in words why that is not known.
    """

    def __init__(self, execution: Execution, barriers: dict[Operation, Barrier]) -> None:
        self.execution, self.barriers = execution, barriers
        self.kept: dict[Barrier, Race | Uncovered | str] = {}

    @functools.cached_property
    def report(self) -> Report:
        """On the program as it is, with all its barriers."""
        return Report(self.execution)

    @property
    def summary(self) -> str:
        found = f"{len(self):,} of {counted(len(self.barriers), 'barrier')} can go"
        return f"it races as it is; {found}" if self.report.verdict == "race" else found

    def __repr__(self) -> str:
        lines = [f"{self.execution.name}: {self.summary}"]
        for barrier in self.barriers.values():
            witness = self.kept.get(barrier)
            lines.append(f"can go: {barrier}" if witness is None else f"stays: {barrier}")
            lines += [f"  {line}" for line in str(witness or "").splitlines()]
        return "\n".join(lines)


class _Need(NamedTuple):
    first: Access
    second: Access
    is_conflict: bool
    between: set[Operation]


def _needs(execution: Execution) -> Iterator[_Need]:
    """For each access, only the nearest that it needs, since a barrier there serves the rest."""
    passages = [each for each in execution.barriers if not each.is_guarded]
    places = [(each.block, each.position) for each in passages]
    count = len({each.operation for each in passages})
    for access, token, met, tied, first in zip(
        execution.accesses,
        execution.tokens,
        find_conflicts(execution),
        find_coverage(execution),
        block_starts(execution),
        strict=True,
    ):
        stop = bisect.bisect(places, (access.block, access.number))
        if not stop or places[stop - 1][0] != access.block:
            continue
        behind = (1 << places[stop - 1][1]) - (1 << first)
        if (nearest := ((met | tied) & ~token.surely & behind).bit_length() - 1) >= 0:
            between = set[Operation]()
            for place in range(stop - 1, bisect.bisect(places, (access.block, nearest)) - 1, -1):
                between.add(passages[place].operation)
                if len(between) == count:
                    break
            yield _Need(execution.accesses[nearest], access, bool(met >> nearest & 1), between)


def _witness(execution: Execution, need: _Need) -> Race | Uncovered:
    first, second = need.first, need.second
    if not need.is_conflict:
        return next(Uncovered.among(execution, second, 1 << first.number))
    reason = "nothing else orders the two"
    if first.scope and second.scope:
        reason += "; both are strong, so it is defined, but the result varies"
    return Race(execution, first, second, reason)


def eliminate(kernel: Kernel, execution: Execution) -> Elimination:
    listed = (each for each in walk(kernel.body) if each.name == "barrier")
    found = Elimination(execution, {each: Barrier(k, each.where) for k, each in enumerate(listed)})
    guarded = {each.operation for each in execution.barriers if each.is_guarded}
    needs: dict[Operation, list[_Need]] = {operation: [] for operation in found.barriers}
    for need in _needs(execution):
        for operation in need.between:
            needs[operation].append(need)
    staying, reasons = set(found.barriers), dict[Operation, _Need | str]()
    for operation, barrier in found.barriers.items():
        if execution.gaps or operation in guarded:
            reasons[operation] = next(iter(execution.gaps), "whether it runs depends on the data")
        elif alone := [need for need in needs[operation] if len(need.between & staying) == 1]:
            reasons[operation] = alone[0]
        else:
            staying.remove(operation)
            found.append(barrier)
    for operation, reason in reasons.items():
        if isinstance(reason, _Need):
            witness = _witness(execution.with_barriers(staying - {operation}), reason)
        found.kept[found.barriers[operation]] = reason if isinstance(reason, str) else witness
    return found
