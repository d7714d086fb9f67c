"""The six axioms of the PTX memory model. A relation is a matrix of booleans over the events.

It follows the PTX manual, and Lustig, Sahasrabuddhe and Giroux, "A Formal Analysis of the NVIDIA
PTX Memory Consistency Model" (ASPLOS 2019). No axiom can be mended by adding to a relation, so a
half-made execution that breaks one can be dropped at once.
"""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Final

import numpy as np

from workbench.numerics.formats import Array
from workbench.tokens.memory_model.instructions import Event
from workbench.tokens.memory_model.reading import Test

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


def _are_morally_strong(a: Event, b: Event, test: Test) -> bool:
    if a is b or min(a.thread, b.thread) < 0 or (a.location and b.location not in ("", a.location)):
        return False
    if a.thread == b.thread:
        return True
    if a.reach is None or b.reach is None:
        return False
    shared = max(a.reach, b.reach)
    return test.threads[a.thread].place[:shared] == test.threads[b.thread].place[:shared]


class Model:
    """What follows from the text alone, and the axioms for what does not."""

    def __init__(self, test: Test) -> None:
        events, self._trials = test.events, 0

        def relation(holds: Callable[[Event, Event], object]) -> Array:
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
        self, location: str, reads_from: Array, cause: Array, last: Event | None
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
        self, location: str, reads_from: Array, cause: Array, last: Event | None = None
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
