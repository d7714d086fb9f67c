"""Who waits for whom. Four of the five policies are there to show what goes wrong."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

import numpy as np

from workbench.numerics.formats import Array
from workbench.tokens.ir.operations import Memory
from workbench.tokens.passes.addresses import Loop, Site
from workbench.tokens.passes.forms import LANE, Form, Symbol, can_be_zero

POLICIES: Final = (
    "addresses",
    "one_chain",
    "chain_per_tensor",
    "fork_on_loop_variable",
    "unordered",
)


class Wait(NamedTuple):
    """For a site's runs in the earlier rounds of a loop; or with no loop, in this round."""

    site: Site
    loop: Loop | None


def _can_be_equal(a: Form, b: Form, depth: int, same: list[Symbol], later: Symbol | None) -> bool:
    """Both share the symbols above `depth` and those in `same`. `later` is larger for `b`."""
    left, right, terms = dict((a * 1).terms), dict((b * 1).terms), []
    for symbol in left | right:
        p, q = left.get(symbol, 0), right.get(symbol, 0)
        if symbol.depth < depth or symbol in same:
            terms.append((p - q, symbol.count))
        elif symbol is not later:
            terms += [(p, symbol.count), (-q, symbol.count)]
    constant = a.constant - b.constant
    if later is None:
        return can_be_zero(constant, terms)
    p, q = left.get(later, 0), right.get(later, 0)
    # It is x for `a` and x + 1 + gap for `b`. That forgets the upper bound, so try it freely too.
    stepped = [(p - q, later.count - 1), (-q, later.count - 1)]
    return can_be_zero(constant - q, terms + stepped) and (
        p == q or can_be_zero(constant, [*terms, (p, later.count), (-q, later.count)])
    )


def _can_meet(first: Site, second: Site, depth: int, loop: Loop | None) -> bool:
    if first.cell is None or second.cell is None:
        return True
    pairs = [(first.cell, second.cell)]
    if first.frame and first.frame == second.frame:
        pairs += zip(first.coordinates, second.coordinates, strict=True)
    if loop is None:
        return all(_can_be_equal(a, b, depth + 1, [], None) for a, b in pairs)
    digits = [symbol for symbol, _ in sorted((loop.counter * 1).terms, key=lambda term: -term[1])]
    return any(
        all(_can_be_equal(a, b, depth, digits[:place], digit) for a, b in pairs)
        for place, digit in enumerate(digits)
    )


class _Policy:
    def __init__(self, name: str, sites: list[Site]) -> None:
        self._name, self._sites = name, sites

        def flags(holds: Callable[[Site, Memory], object]) -> Array:
            return np.array([bool((m := s.operation.memory) and holds(s, m)) for s in sites], bool)

        self._is_print = ~flags(lambda _s, _memory: True)
        self._writes = ~flags(lambda _, memory: memory.kind == "load")
        self._acquires = flags(lambda _, memory: memory.ordering.acquires)
        self._may_run = np.array([all(loop.may_run for loop in s.loops) for s in sites], bool)
        self._tensors = np.array([id(site.tensor) for site in sites], np.int64)
        self._low, self._high = np.array(list(map(_extent, sites)), np.int64).reshape(-1, 2).T
        writers = itertools.compress(sites, self._writes & ~self._is_print)
        written = {site.tensor and site.tensor.buffer for site in writers}
        self._is_data = flags(
            lambda s, m: m.scope or not s.tensor or None in written or s.tensor.buffer in written
        )

    def suspects(self, site: Site) -> tuple[int, int]:
        """As sets of bits: all that it may have to wait for, and those that it waits for anyway."""
        number, memory = site.number, site.operation.memory
        if memory is None or self._name == "unordered":
            near = tied = self._is_print & (memory is None)
        elif self._name == "one_chain":
            near = tied = ~self._is_print
        elif self._name != "addresses":
            near = tied = (self._tensors == self._tensors[number]) & ~self._is_print
        else:
            tied = self._is_data if memory.ordering.releases else self._acquires
            near = (self._low <= self._high[number]) & (self._high >= self._low[number])
            near = tied | near & (self._writes | self._writes[number])
            near = near & self._may_run & self._may_run[number]
        return _bits(near), _bits(tied)

    def waits(self, site: Site, other: Site, is_tied: bool) -> Iterator[Wait]:
        shared = [a for a, b in zip(site.loops, other.loops, strict=False) if a is b]
        if other.number < site.number and (is_tied or _can_meet(other, site, len(shared), None)):
            yield Wait(other, None)
        for depth, loop in enumerate(shared, 1):
            if self._name == "fork_on_loop_variable" and loop in site.mentions:
                continue
            if loop.counter.terms and (is_tied or _can_meet(other, site, depth, loop)):
                yield Wait(other, loop)


def _extent(site: Site) -> tuple[int, int]:
    """Its first and last cell, or a range that meets nothing."""
    if site.operation.memory is None:
        return LANE, -1
    if site.tensor is None:
        return 0, LANE - 1
    first, last = site.tensor.buffer.start, site.tensor.buffer.stop - 1
    low, high = site.cell.bounds if site.cell else (first, last)
    return (max(low, first), min(high, last)) if low <= last and high >= first else (LANE, -1)


def _bits(flags: Array) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def find_waits(sites: list[Site], name: str) -> list[list[Wait]]:
    """What each site waits for, less what it inherits through another that it waits for."""
    if name not in POLICIES:
        raise ValueError(f"{name!r} is not a policy; use one of {', '.join(POLICIES)}")
    policy, found = _Policy(name, sites), []
    # For each site: under None and under each loop, the sites that it is known to follow.
    follows: list[dict[Loop | None, int]] = []
    ends = {site.loops[0]: site.number + 1 for site in sites if site.loops}
    for site in sites:
        rest, tied = policy.suspects(site)
        earlier, waits = (1 << site.number) - 1, []
        known: dict[Loop | None, int] = dict.fromkeys((None, *site.loops), 0)
        rest &= (1 << ends[site.loops[0]]) - 1 if site.loops else earlier
        while rest:
            other = sites[(rest & earlier or rest).bit_length() - 1]
            rest ^= (itself := 1 << other.number)
            for wait in policy.waits(site, other, bool(tied & itself)):
                if known[wait.loop] & itself:
                    continue
                waits.append(wait)
                known[wait.loop] |= itself
                # One in a loop or a branch of its own may not run, and then hands nothing on.
                if wait.loop is None and other.regions[-1] in site.regions:
                    for loop, inherited in follows[other.number].items():
                        known[loop] |= inherited
                    rest &= ~functools.reduce(operator.and_, known.values())
        found.append(waits)
        follows.append(known)
    return found
