"""The six axioms of the PTX memory model, and the search for every outcome that they allow.

They follow the PTX manual, and Lustig, Sahasrabuddhe and Giroux, "A Formal Analysis of the NVIDIA
PTX Memory Consistency Model" (ASPLOS 2019). A relation is a matrix of booleans over the events. No
axiom can be mended by adding to a relation, so a half-made execution that breaks one is dropped.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from workbench.arrays.adapter import Array
from workbench.lazy import drawn_by
from workbench.tokens.memory_model.reading import Formula, LitmusEvent, Test, read_test
from workbench.words import ambiguous_truth, counted

MOST_TRIALS: Final = 20_000


@functools.lru_cache(maxsize=1024)
def _closure(pairs: bytes, size: int) -> Array:
    # NumPy multiplies floats far faster than booleans.
    paths = np.frombuffer(pairs, bool).reshape(size, size).astype(np.float32)
    while True:
        longer = np.minimum(paths + paths @ paths, 1)
        if longer.tobytes() == paths.tobytes():
            return paths > 0
        paths = longer


def closure(relation: Array) -> Array:
    """A search meets the same few again and again."""
    return _closure(relation.tobytes(), len(relation))


def then(*relations: Array) -> Array:
    """One step of each, in turn."""
    paths = relations[0].astype(np.float32)
    for relation in relations[1:]:
        paths = paths.dot(relation.astype(np.float32))
    return paths > 0


def has_cycle(relation: Array) -> bool:
    return bool(np.count_nonzero(closure(relation).diagonal()))


def _are_morally_strong(a: LitmusEvent, b: LitmusEvent, test: Test) -> bool:
    if a is b or min(a.thread, b.thread) < 0 or (a.location and b.location not in ("", a.location)):
        return False
    if a.thread == b.thread:
        return True
    if a.reach is None or b.reach is None:
        return False
    shared = max(a.reach, b.reach)
    return test.threads[a.thread].place[:shared] == test.threads[b.thread].place[:shared]


class Axioms:
    """What follows from the text alone, and the axioms for what does not."""

    def __init__(self, test: Test) -> None:
        events, self._trials = test.events, 0

        def relation(holds: Callable[[LitmusEvent, LitmusEvent], object]) -> Array:
            rows = [[bool(holds(a, b)) for b in events] for a in events]
            return np.array(rows, bool).reshape(len(events), len(events))

        self._same = np.eye(len(events), dtype=bool)
        self.nothing = np.zeros_like(self._same)
        self.program_order = np.triu(relation(lambda a, b: a.thread == b.thread >= 0), 1)
        self._one_location = relation(lambda a, b: a.location == b.location and a.kind in "RW")
        self.morally_strong = relation(lambda a, b: _are_morally_strong(a, b, test))
        self._writes = self._one_location & relation(lambda a, b: a.kind == b.kind == "W")
        self._first_values = self._writes & relation(lambda a, b: a.thread < 0 <= b.thread)
        self._atomics = self.program_order & relation(lambda a, b: a.row == b.row)
        self._is_atomic = np.count_nonzero(self._atomics, axis=1) > 0
        self._dependencies = relation(lambda a, b: b.kind == "W" and a.number in b.value.reads)
        by_location = (self.program_order | self._same) & self._one_location
        self._releases = relation(lambda a, b: a.releases and b.kind == "W" and b.reach is not None)
        self._releases &= by_location | self.program_order & relation(lambda a, _: a.kind == "F")
        self._acquires = relation(lambda a, b: a.kind == "R" and a.reach is not None and b.acquires)
        self._acquires &= by_location | self.program_order & relation(lambda _, b: b.kind == "F")
        turns, counts = {}, collections.Counter[tuple[int, str]]()
        for event in events:
            if event.kind == "B":  # A thread's k-th arrival meets the others' k-th.
                counts[key := (event.thread, event.location)] += 1
                turns[event.number] = test.threads[event.thread].place, event.location, counts[key]
        self._barriers = relation(lambda a, b: turns.get(a.number, 0) == turns.get(b.number))
        self.deadlocks = has_cycle(then(self.program_order, self._barriers))
        self._spans = {
            event.location: np.ix_(*[np.flatnonzero(self._one_location[event.number])] * 2)
            for event in events
            if event.thread < 0
        }

    def spend(self) -> None:
        self._trials += 1
        if self._trials > MOST_TRIALS:
            limit = f"{MOST_TRIALS:,} trials"
            raise ValueError(f"the search is past the limit of {limit}; use a smaller test")

    def causality(self, reads_from: Array, fence_order: Array) -> Array | None:
        """The causality order, or None if an axiom that needs no coherence order fails."""
        self.spend()
        if has_cycle(then(self._dependencies, reads_from)):  # No thin air.
            return None
        seen = reads_from & self.morally_strong
        observation = then(seen, closure(then(self._atomics, seen)) | self._same)
        synchronises = self.morally_strong & then(self._releases, observation, self._acquires)
        meetings = self._barriers & ~self._same
        base = closure(self.program_order | synchronises | fence_order | meetings)
        cause = base | then(observation, base)
        # Fence-SC, and causality for what is read.
        return None if ((fence_order | reads_from) & cause.T).any() else cause

    def rules_out(self, reads_from: Array, write: int, read: int) -> bool:
        """Two quick tests: the write is still to come, or a rival atomic has already read it."""
        if self.program_order[read, write]:
            return True
        # Their writes are in some order, and the later one would have skipped the earlier.
        rivals = reads_from[write] & self._is_atomic & self.morally_strong[read]
        is_ordered: Array = self.morally_strong[write] | bool(self._first_values[write].any())
        return bool(self._is_atomic[read] and is_ordered[read] and (rivals & is_ordered).any())

    def _coherence_orders(
        self, location: str, reads_from: Array, cause: Array, last: LitmusEvent | None
    ) -> Iterator[tuple[Array, bool]]:
        """Each order that the search accepts on its way, and whether it is complete."""
        span = self._spans[location]
        strong, writes, sources, cause = (
            each[span] for each in (self.morally_strong, self._writes, reads_from, cause)
        )
        atomics, in_thread = self._atomics[span], self.program_order[span]
        is_last = span[0].ravel() == (-1 if last is None else last.number)
        # Coherence. Beyond that, only morally strong writes have to be ordered at all.
        waiting = [writes & cause | self._first_values[span]]
        while waiting:
            self.spend()
            order = closure(waiting.pop())
            overwritten = then(sources.T, order)  # From a read to the writes after its own.
            communication = strong & (sources | order | overwritten)
            if (
                order.trace()
                or order[is_last].any()
                or (overwritten & cause.T).any()  # Causality.
                or (atomics & then(strong & overwritten, strong & order)).any()  # Atomicity.
                or has_cycle(in_thread | communication)  # SC by location.
            ):
                continue
            open_pairs = np.argwhere(writes & strong & ~order & ~order.T)
            yield order, not len(open_pairs)
            for a, b in open_pairs[:1]:
                waiting += [with_pair(order, b, a), with_pair(order, a, b)]

    def may_cohere(self, location: str, reads_from: Array, cause: Array) -> bool:
        """Whether the pairs that are forced break no axiom."""
        return any(self._coherence_orders(location, reads_from, cause, None))

    def coherence_order(
        self, location: str, reads_from: Array, cause: Array, last: LitmusEvent | None = None
    ) -> Array | None:
        """One for this location that the axioms allow, with nothing after `last`; or None."""
        for order, is_complete in self._coherence_orders(location, reads_from, cause, last):
            if is_complete:
                (whole := self.nothing.copy())[self._spans[location]] = order
                return whole
        return None


def with_pair(relation: Array, first: int, second: int) -> Array:
    (larger := relation.copy())[first, second] = True
    return larger


class Witness(NamedTuple):
    """An execution: the write that each read takes, and the orders of writes and of fence.sc."""

    reads_from: dict[LitmusEvent, LitmusEvent]
    coherence: list[tuple[LitmusEvent, LitmusEvent]]
    fences: list[tuple[LitmusEvent, LitmusEvent]]

    def __repr__(self) -> str:
        lines = [f"{read} reads {write}" for read, write in self.reads_from.items()]
        pairs = [*self.coherence, *self.fences]
        return "\n".join([*lines, *(f"{first} comes before {second}" for first, second in pairs)])


@ambiguous_truth("`.satisfies`")
class Outcome(NamedTuple):
    """Final values of what the condition mentions, and whether its formula is true of them."""

    values: dict[str, int]
    satisfies: bool
    witness: Witness

    def __repr__(self) -> str:
        return ", ".join(f"{name} = {value}" for name, value in self.values.items()) or "it ends"


@drawn_by("views.litmus:paint_litmus")
@ambiguous_truth("`.holds`")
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
        lines = (
            f"  {each}{'  <- satisfies it' if each.satisfies else ''}" for each in self.outcomes
        )
        return "\n".join([f"{self.test.name}: {self.summary}", *lines])


class _OutcomeSearch:
    def __init__(self, test: Test) -> None:
        self._test, self.model = test, Axioms(test)
        self._reads = [event for event in test.events if event.kind == "R"]
        self._writes: dict[str, list[LitmusEvent]] = {}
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

    def _pairs(self, order: Array) -> list[tuple[LitmusEvent, LitmusEvent]]:
        """Those between threads that no others imply."""
        events = self._test.events
        pairs = ((events[a], events[b]) for a, b in np.argwhere(order & ~then(order, order)))
        return [(a, b) for a, b in pairs if 0 <= a.thread != b.thread]

    def _endings(
        self, location: str, reads_from: Array, cause: Array
    ) -> Iterator[tuple[LitmusEvent, Array]]:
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
            writers = reads_from.argmax(axis=0).tolist() if reads_from.size else []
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
    def __init__(self, sources: dict[LitmusEvent, LitmusEvent]) -> None:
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
    r"""The outcomes that the PTX memory model allows for a small concurrent program.

    Parameters
    ----------
    text : str
        A test in the `.litmus` form of herd and Dat3M.

    Returns
    -------
    Litmus
        It has the `outcomes`, says whether the final condition `holds`, and draws itself.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.tokens.litmus(r'''PTX stale
    ... {}
    ... P0@cta 0,gpu 0  | P1@cta 1,gpu 0;
    ... st.weak data, 1 | ld.weak r0, flag;
    ... st.weak flag, 1 | ld.weak r1, data;
    ... exists (P1:r0 == 1 /\ P1:r1 == 0)''').holds
    True
    """
    search = _OutcomeSearch(test := read_test(text))
    return Litmus(test, [] if search.model.deadlocks else search.outcomes(), search.model.deadlocks)
