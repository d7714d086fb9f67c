"""Search a test's executions for every outcome that the axioms allow."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.numerics.formats import Array
from workbench.tokens.memory_model.axioms import Model, then, with_pair
from workbench.tokens.memory_model.instructions import Event, Formula
from workbench.tokens.memory_model.reading import Test, read_test
from workbench.words import counted


class Witness(NamedTuple):
    """An execution: the write that each read takes, and the orders of writes and of fence.sc."""

    reads_from: dict[Event, Event]
    coherence: list[tuple[Event, Event]]
    fences: list[tuple[Event, Event]]

    def __repr__(self) -> str:
        lines = [f"{read} reads {write}" for read, write in self.reads_from.items()]
        pairs = [*self.coherence, *self.fences]
        return "\n".join([*lines, *(f"{first} comes before {second}" for first, second in pairs)])


class Outcome(NamedTuple):
    """Final values of what the condition mentions, and whether its formula is true of them."""

    values: dict[str, int]
    satisfies: bool
    witness: Witness

    def __repr__(self) -> str:
        return ", ".join(f"{name} = {value}" for name, value in self.values.items()) or "it ends"


@dataclass(frozen=True, repr=False)
class Litmus:
    """What the PTX memory model allows. This is a model, not a measurement of any GPU."""

    test: Test
    outcomes: list[Outcome]
    deadlocks: bool

    @property
    def holds(self) -> bool:
        """Whether the test's `exists`, `~exists` or `forall` is true."""
        truths = [outcome.satisfies for outcome in self.outcomes]
        if self.test.quantifier == "forall":
            return all(truths)
        return any(truths) == (self.test.quantifier == "exists")

    @property
    def summary(self) -> str:
        found = counted(len(self.outcomes), "outcome")
        found = "its barriers deadlock" if self.deadlocks else found
        verdict = "holds" if self.holds else "does not hold"
        return f"{found}; {self.test.quantifier} {self.test.claim} {verdict}"

    def __repr__(self) -> str:
        lines = (f"  {each}{'  <- satisfies it' * each.satisfies}" for each in self.outcomes)
        return "\n".join([f"{self.test.name}: {self.summary}", *lines])


class _Search:
    def __init__(self, test: Test) -> None:
        self._test, self.model = test, Model(test)
        self._reads = [event for event in test.events if event.kind == "R"]
        self._writes: dict[str, list[Event]] = {}
        for event in sorted(test.events, key=lambda event: event.thread):
            if event.kind == "W":
                self._writes.setdefault(event.location, []).append(event)
        fences = [event.number for event in test.events if event.is_sc]
        pairs = itertools.combinations(fences, 2)
        self._fence_pairs = [pair for pair in pairs if self.model.morally_strong[pair]]

    def _orders(self, reads_from: Array, fences: Array) -> tuple[Array, dict[str, Array]] | None:
        """Causality and each location's coherence, if there are any that the axioms allow."""
        if (cause := self.model.causality(reads_from, fences)) is None:
            return None
        orders = {}
        for location in self._writes:
            if (order := self.model.coherence_order(location, reads_from, cause)) is None:
                return None
            orders[location] = order
        return cause, orders

    def _sources(self, reads_from: Array, done: int) -> Iterator[Array]:
        if done == len(self._reads):
            yield reads_from
            return
        read = self._reads[done]
        for write in self._writes[read.location]:
            if self.model.rules_out(reads_from, write.number, read.number):
                continue
            trial = with_pair(reads_from, write.number, read.number)
            cause = self.model.causality(trial, self.model.nothing)
            if cause is not None and self.model.may_cohere(read.location, trial, cause):
                yield from self._sources(trial, done + 1)

    def _executions(
        self, reads_from: Array, fences: Array
    ) -> Iterator[tuple[Array, Array, dict[str, Array]]]:
        if (orders := self._orders(reads_from, fences)) is None:
            return
        cause, given = orders[0], fences
        for a, b in self._fence_pairs:
            if not (fences[a, b] or fences[b, a]):
                # If causality orders them already, there is no choice.
                choices = [(a, b)] * (not cause[b, a]) + [(b, a)] * (not cause[a, b])
                if len(choices) != 1:
                    for choice in choices:
                        yield from self._executions(reads_from, with_pair(fences, *choice))
                    return
                fences = with_pair(fences, *choices[0])
        if orders := orders if fences is given else self._orders(reads_from, fences):
            yield fences, *orders

    def _pairs(self, order: Array) -> list[tuple[Event, Event]]:
        """Those between threads that no others imply."""
        events = self._test.events
        pairs = ((events[a], events[b]) for a, b in np.argwhere(order & ~then(order, order)))
        return [(a, b) for a, b in pairs if 0 <= a.thread != b.thread]

    def _endings(
        self, location: str, reads_from: Array, cause: Array
    ) -> Iterator[tuple[Event, Array]]:
        """Coherence is a partial order, and any write with none after it may be the last."""
        numbers = [write.number for write in self._writes[location]]
        for write in self._writes[location]:
            if not cause[write.number, numbers].any():
                order = self.model.coherence_order(location, reads_from, cause, write)
                yield from [] if order is None else [(write, order)]

    def outcomes(self) -> list[Outcome]:
        test, found = self._test, dict[tuple[int, ...], Outcome]()
        watched = [name for name, formula in test.observed.items() if formula is None]
        for reads_from in self._sources(self.model.nothing, 0):
            writers = reads_from.argmax(axis=0).tolist()
            sources = {read: test.events[writers[read.number]] for read in self._reads}
            evaluate = _Evaluator(sources)
            registers = {name: evaluate(each) for name, each in test.observed.items() if each}
            if not watched and tuple(registers.values()) in found:
                continue
            for fences, cause, orders in self._executions(reads_from, self.model.nothing):
                endings = (self._endings(location, reads_from, cause) for location in watched)
                for lasts in itertools.product(*endings):
                    self.model.spend()
                    final = registers | {last.location: evaluate(last.value) for last, _ in lasts}
                    values = {name: final[name] for name in test.observed}
                    if (key := tuple(values.values())) not in found:
                        chosen = orders | {last.location: order for last, order in lasts}
                        coherence = self._pairs(sum(chosen.values(), self.model.nothing))
                        witness = Witness(sources, coherence, self._pairs(fences))
                        found[key] = Outcome(values, test.conditions["claim"](values), witness)
                if not watched:
                    break
        keeps = test.conditions.get("filter", lambda _: True)
        return [found[key] for key in sorted(found) if keeps(found[key].values)]


class _Evaluator:
    def __init__(self, sources: dict[Event, Event]) -> None:
        self._written = {read.value: write.value for read, write in sources.items()}
        self._known: dict[Formula, int] = {}

    def __call__(self, formula: Formula) -> int:
        """In 64 bits. A value can pass through every row of every thread, too deep to recurse."""
        known, waiting = self._known, [formula]
        while waiting:
            inputs = last.inputs if (last := waiting[-1]).function else [self._written[last]]
            if missing := [each for each in inputs if each not in known]:
                waiting += missing
                continue
            value = (last.function or int)(*map(known.__getitem__, inputs))
            known[waiting.pop()] = (value + 2**63) % 2**64 - 2**63
        return known[formula]


def litmus(text: str) -> Litmus:
    """The outcomes that the PTX memory model allows for a test in `.litmus` form."""
    search = _Search(test := read_test(text))
    return Litmus(test, [] if search.model.deadlocks else search.outcomes(), search.model.deadlocks)
