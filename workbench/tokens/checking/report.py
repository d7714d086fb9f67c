"""The checker's answers: whether a program races, and which of its barriers can go.

Two accesses that must be ordered, and that no token orders, need one of the barriers between them.
Barriers are tried from the first, and one goes if every such pair still has another. In a program
with no loops or branches, that leaves the fewest possible.
"""

import bisect
import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator
from typing import Final, NamedTuple

from workbench.lazy import drawn_by
from workbench.tokens import playback
from workbench.tokens.checking.execution import Access, Execution, Past
from workbench.tokens.checking.races import (
    MOST_LISTED,
    Race,
    Races,
    Uncovered,
    block_starts,
    find_conflicts,
    find_coverage,
    levels_of,
)
from workbench.tokens.ir.operations import Operation, walk
from workbench.tokens.vocabulary import TokenGraph
from workbench.words import counted, joined

MOST_EDGES: Final = 200_000

Edge = tuple[int, int]


@drawn_by("views.tokens:paint_report")
class Report:
    """What holds for a program at the sizes that it was given.

    `verdict` is "race", "race-free" or "unknown", and `reasons` says what could not be decided.
    `races` has the first 10,000 of the `racing_pairs`, and `overlaps` the stores that race with
    themselves. `depth` is the longest chain of ordered accesses, and `minimum_depth` the longest
    that conflicts, releases and acquires need. The report is true only if it is "race-free".
    """

    def __init__(self, execution: Execution) -> None:
        self.execution, self.name, self.operations = execution, execution.name, execution.accesses
        conflicts, coverage = find_conflicts(execution), find_coverage(execution)
        found = Races(execution, conflicts)
        self.races: list[Race] = found.listed
        self.overlaps: list[Race] = found.overlaps
        self.racing_pairs, self.reasons = found.count, list(found.doubts)
        has_race = self.races or self.overlaps
        self.verdict = "race" if has_race else "unknown" if self.reasons else "race-free"
        missed = (
            Uncovered.among(execution, access, tied & ~past.surely)
            for access, tied, past in zip(self.operations, coverage, execution.pasts, strict=True)
            if tied
        )
        self.uncovered = list(itertools.islice(itertools.chain.from_iterable(missed), MOST_LISTED))
        self._needs = [
            met >> first << first | tied if first or tied else met
            for met, tied, first in zip(conflicts, coverage, block_starts(execution), strict=True)
        ]
        self.levels = levels_of([past.maybe for past in execution.pasts])
        self.depth = max(self.levels, default=0)
        self.minimum_depth = max(levels_of(self._needs), default=0)

    @property
    def is_sound(self) -> bool:
        """No cycle and no race. A program has no cycle, since it takes only tokens that exist."""
        return self.verdict == "race-free"

    def __bool__(self) -> bool:
        return self.is_sound

    @functools.cached_property
    def edges(self) -> list[Edge]:
        """Pairs of access numbers: the second waits for the first, and by no longer path."""
        edges, pasts = [], self.execution.pasts
        for number, past in enumerate(pasts):
            rest = past.maybe
            while rest:
                edges.append((last := rest.bit_length() - 1, number))
                rest &= ~(pasts[last].maybe | 1 << last)
            if len(edges) > MOST_EDGES:
                raise ValueError(f"the graph is past the limit of {MOST_EDGES:,} edges")
        return sorted(edges)

    def is_needed(self, first: int, second: int) -> bool:
        """Whether these accesses conflict, or are tied by a release or an acquire."""
        return bool(self._needs[second] >> first & 1)

    def can_cut(self, edge: Edge) -> bool:
        """Whether every needed order survives the loss of this one edge.

        An edge between two accesses that need no order may still lie on the path of two that do.
        """
        before = self._before(edge)
        pasts = zip(self._needs, self.execution.pasts, before, strict=True)
        return not any(needed & past.maybe & ~left for needed, past, left in pasts)

    def _before(self, *cuts: Edge) -> list[int]:
        """What each access still waits for without these edges."""
        if strangers := set(cuts) - set(self.edges):
            raise ValueError(f"{min(strangers)} is not an edge; pick from the report's `edges`")
        before, gone = [0] * len(self.operations), set(cuts)
        for first, second in self.edges:
            if (first, second) not in gone:
                before[second] |= before[first] | 1 << first
        return before

    @property
    def needless_edges(self) -> list[Edge]:
        """Those whose own two ends need no order."""
        return [edge for edge in self.edges if not self.is_needed(*edge)]

    @property
    def graph(self) -> TokenGraph:
        """A token for each access, in their order."""
        graph = TokenGraph()
        tokens = [graph.create(access.name) for access in self.operations]
        for first, second in self.edges:
            graph.add_dependency(tokens[second], tokens[first])
        return graph

    def cut(self, *edges: Edge) -> "Report":
        """The report without these of its `edges`."""
        before, old = self._before(*edges), self.execution.pasts
        tokens = [Past(now & past.surely, now) for now, past in zip(before, old, strict=True)]
        return Report(dataclasses.replace(self.execution, tokens=tokens, barriers=[]))

    def play(self, *, seed: int = 0, backend: str = "emulator") -> playback.Playback:
        """Run the stores in a CUDA kernel. Each writes its own number; the rest of memory is -1."""
        return playback.play(self.execution, self.levels, seed, backend)

    @property
    def summary(self) -> str:
        operations = counted(len(self.operations), "operation")
        races = counted(self.racing_pairs + len(self.overlaps), "race")
        verdict = {
            "race": f"{races} among {operations}",
            "race-free": f"{operations}, race-free at these sizes",
            "unknown": f"{operations}, not known to be race-free",
        }[self.verdict]
        if self.uncovered and not self.races:
            verdict += ", but a flag misses its data"
        return f"{verdict}; depth {self.depth:,}, minimum {self.minimum_depth:,}"

    def __repr__(self) -> str:
        findings = (*self.races[:1], *self.overlaps[:1], *self.uncovered[:1], *self.reasons[:3])
        return "\n".join([f"{self.name}: {self.summary}", *map(str, findings)])


def _in_brief(report: Report) -> str:
    if report.verdict == "race":
        return counted(report.racing_pairs + len(report.overlaps), "race")
    found = "race-free at these sizes" if report else "not known to be race-free"
    return found + (", but a flag misses its data" if report.uncovered else "")


@drawn_by("views.tokens:paint_rewriting")
class Rewriting(Report):
    """The report on a program whose tokens a `policy` replaced, beside the one `as_written`."""

    def __init__(self, execution: Execution, policy: str, as_written: Report) -> None:
        super().__init__(execution)
        self.policy, self.as_written = policy, as_written

    @property
    def summary(self) -> str:
        return f"as written, {_in_brief(self.as_written)}; rewritten, {_in_brief(self)}"

    @property
    def subject(self) -> str:
        return (
            f"This is not the program as written: the policy {self.policy!r} replaced its tokens."
            f" Depth {self.depth:,}, minimum {self.minimum_depth:,}."
        )

    def __repr__(self) -> str:
        summary, *findings = super().__repr__().splitlines()
        return "\n".join([summary, self.subject, *findings])


class Barrier(NamedTuple):
    number: int
    where: str

    def __repr__(self) -> str:
        return f"barrier {self.number}, at {self.where}"


@drawn_by("views.barriers:paint_elimination")
class Elimination(list[Barrier]):
    """The barriers that can go, all together.

    `kept` maps each of the others to what goes wrong if it goes too: a race, a release or acquire
    that misses its data, or in words why that is not known. Any that were `deleted` beforehand
    keep their numbers.
    """

    def __init__(
        self, whole: Execution, barriers: dict[Operation, Barrier], deleted: Collection[int] = ()
    ) -> None:
        self.barriers = {op: each for op, each in barriers.items() if each.number not in deleted}
        self.deleted = {op: each for op, each in barriers.items() if each.number in deleted}
        self.passages, self.execution = whole.barriers, whole.with_barriers(set(self.barriers))
        self.kept: dict[Barrier, Race | Uncovered | str] = {}

    @functools.cached_property
    def report(self) -> Report:
        """On the program with all the barriers that were not deleted."""
        return Report(self.execution)

    @property
    def summary(self) -> str:
        found = f"{len(self):,} of {counted(len(self.barriers), 'barrier')} can go"
        if not self.deleted:
            return f"it races as it is; {found}" if self.report.verdict == "race" else found
        numbers = [str(each.number) for each in self.deleted.values()]
        without = f"without barrier{'s' if len(numbers) > 1 else ''} {joined(numbers)}"
        left = f"; {len(self):,} of the {len(self.barriers):,} left can go" if self.barriers else ""
        state = {"race": "races", "race-free": "is race-free", "unknown": "may race"}
        return f"{without}, it {state[self.report.verdict]}{left}"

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


def eliminate(whole: Execution, deleted: Collection[int] = ()) -> Elimination:
    listed = (each for each in walk(whole.kernel.body) if each.name == "barrier")
    barriers = {each: Barrier(k, each.where) for k, each in enumerate(listed)}
    execution = (found := Elimination(whole, barriers, deleted)).execution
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
