"""An unrolled program. A set of its accesses is an int, in which bit k stands for access k."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays.adapter import Array
from workbench.tokens.ir.arguments import Binding, Tensor
from workbench.tokens.ir.operations import Kernel, MemoryEffect, Operation
from workbench.tokens.vocabulary import MemoryOrdering, MemoryScope


def members(accesses: int) -> Iterator[int]:
    """From the first."""
    while accesses:
        yield (lowest := accesses & -accesses).bit_length() - 1
        accesses ^= lowest


def set_of(accesses: Iterable["Access"]) -> int:
    numbers = [access.number for access in accesses]
    flags = np.zeros(max(numbers, default=0) + 1, bool)
    flags[numbers] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


class Footprint(NamedTuple):
    """The cells `start + offsets`, ascending. Tiles of one shape share their offsets."""

    start: int
    offsets: Array
    repeated: int | None  # An offset that several lanes hit.
    is_bound: bool = False  # Whether a mask that is not known may leave some out.

    @property
    def cells(self) -> Array:
        return self.start + self.offsets

    def holds(self, cell: int) -> bool:
        place = self.offsets.searchsorted(cell - self.start)
        return bool(place < len(self.offsets) and self.offsets[place] == cell - self.start)


@dataclass(eq=False, repr=False)
class Guard:
    """A stretch that runs only for some data."""

    operation: Operation


@dataclass(slots=True, eq=False, repr=False)
class Access:
    """One run of a load, a store or an atomic."""

    number: int
    block: int
    iteration: tuple[Any, ...]  # The counters of the loops around it.
    operation: Operation
    memory: MemoryEffect
    tensor: Tensor | None
    place: str
    footprint: Footprint | None  # None if its addresses are not known, and then `place` says why.
    value: Any
    guard: Guard | None
    excluded: int  # The earlier accesses that run only if this one does not.
    follows_data: bool  # Whether loaded data decided that it runs, or when.

    @property
    def kind(self) -> str:
        return self.memory.kind

    @property
    def ordering(self) -> MemoryOrdering:
        return self.memory.ordering

    @property
    def scope(self) -> MemoryScope | None:
        return self.memory.scope

    @property
    def writes(self) -> bool:
        return self.memory.kind != "load"

    @property
    def is_vague(self) -> bool:
        return self.footprint is None or self.footprint.is_bound

    @property
    def where(self) -> str:
        """Its line of Python if that is known, or else of the text."""
        return self.operation.where

    @property
    def name(self) -> str:
        return f"{self.kind} {self.number}"

    def __repr__(self) -> str:
        manner = f" ({self.ordering}, {self.scope})" if self.scope else ""
        rounds = ", ".join(map(str, self.iteration))
        when = f" in block {self.block}" if self.block else ""
        when += f" in round {rounds}" if rounds else ""
        return f"{self.name}{manner} of {self.place}{when}, at {self.where}"


class Past(NamedTuple):
    """What a token has waited for. The two differ after a branch on loaded data."""

    surely: int = 0
    maybe: int = 0

    def join(self, other: "Past") -> "Past":
        surely = self.surely | other.surely
        is_plain = self.surely is self.maybe and other.surely is other.maybe
        return Past(surely, surely if is_plain else self.maybe | other.maybe)


class Passage(NamedTuple):
    """One run of a barrier."""

    operation: Operation
    block: int
    position: int  # The number of the next access.
    is_guarded: bool


@dataclass(eq=False)
class Execution:
    kernel: Kernel
    binding: Binding
    accesses: list[Access] = field(default_factory=list)
    tokens: list[Past] = field(default_factory=list)  # The one that each access takes.
    barriers: list[Passage] = field(default_factory=list)
    gaps: dict[str, None] = field(default_factory=dict)  # Why it may not be all that can happen.

    @property
    def name(self) -> str:
        return self.kernel.name

    def with_barriers(self, kept: set[Operation]) -> "Execution":
        barriers = [each for each in self.barriers if each.operation in kept]
        return replace(self, barriers=barriers)

    @functools.cached_property
    def pasts(self) -> list[Past]:
        """What comes before each access, by tokens and barriers together."""
        if not self.barriers:
            return self.tokens
        pasts, waiting, first, floor = [], self.barriers[::-1], 0, Past()
        for access, token in zip(self.accesses, self.tokens, strict=True):
            if access.block != self.accesses[first].block:
                first, floor = access.number, Past()
            while waiting and waiting[-1].position <= access.number:
                if (barrier := waiting.pop()).block == access.block:
                    earlier = (1 << access.number) - (1 << first)
                    floor = Past(floor.surely if barrier.is_guarded else earlier, earlier)
            pasts.append(token.join(floor))
        return pasts
