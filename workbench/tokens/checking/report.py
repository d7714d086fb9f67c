"""The checker's answer."""

import dataclasses
import functools
import itertools
from typing import Final

from workbench.tokens import playback
from workbench.tokens.checking.conflicts import (
    block_starts,
    find_conflicts,
    find_coverage,
    levels_of,
)
from workbench.tokens.checking.execution import Execution, Past
from workbench.tokens.checking.findings import Race, Uncovered
from workbench.tokens.checking.races import MOST_LISTED, Races
from workbench.tokens.graph import TokenGraph
from workbench.words import counted

MOST_EDGES: Final = 200_000

Edge = tuple[int, int]


class Report:
    """What holds for a program at the sizes that it was given.

    `verdict` is "race", "race-free" or "unknown", and `reasons` says what could not be decided.
    `races` has the first 10,000 of the `racing_pairs`, and `overlaps` the stores that race with
    themselves. `depth` is the longest chain of ordered accesses, and `minimum_depth` the longest
    that conflicts, releases and acquires need.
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

    @property
    def needless_edges(self) -> list[Edge]:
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
        if strangers := set(edges) - set(self.edges):
            raise ValueError(f"{min(strangers)} is not an edge; pick from the report's `edges`")
        before, old = [0] * len(self.operations), self.execution.pasts
        for first, second in sorted(set(self.edges) - set(edges)):
            before[second] |= before[first] | 1 << first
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
