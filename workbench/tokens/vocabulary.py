"""The terms of memory ordering: orderings, scopes, tokens, and graphs of what waits for what."""

import enum
import graphlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from workbench.arrays.adapter import as_count
from workbench.words import counted


class MemoryOrdering(enum.StrEnum):
    """What an access orders besides itself. Wherever one is taken, so is its name.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.tokens.MemoryOrdering("acq_rel").releases
    True
    """

    WEAK = "weak"
    RELAXED = "relaxed"
    ACQUIRE = "acquire"
    RELEASE = "release"
    ACQ_REL = "acq_rel"

    @classmethod
    def _missing_(cls, value: object) -> "MemoryOrdering":
        raise ValueError(f"{value!r} is not an ordering; use one of {', '.join(cls)}")

    @property
    def ptx_modifier(self) -> str:
        return f".{self}"

    @property
    def acquires(self) -> bool:
        return self in ("acquire", "acq_rel")

    @property
    def releases(self) -> bool:
        return self in ("release", "acq_rel")


class MemoryScope(enum.StrEnum):
    """The threads that a strong access can synchronise with. Wherever one is taken, so is its name.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.tokens.MemoryScope("device").ptx_modifier
    '.gpu'
    """

    THREAD = "thread"
    BLOCK = "block"
    CLUSTER = "cluster"
    DEVICE = "device"
    SYSTEM = "system"

    @classmethod
    def _missing_(cls, value: object) -> "MemoryScope":
        raise ValueError(f"{value!r} is not a scope; use one of {', '.join(cls)}")

    @property
    def ptx_modifier(self) -> str:
        """PTX has nothing narrower than a block."""
        return {"cluster": ".cluster", "device": ".gpu", "system": ".sys"}.get(self, ".cta")

    @property
    def spans_blocks(self) -> bool:
        """A cluster is a single block unless the launch says otherwise."""
        return self in ("device", "system")


_ORDERINGS: Final = {
    "load": ("a load", "weak", "relaxed", "acquire"),
    "store": ("a store", "weak", "relaxed", "release"),
    "atomic": ("an atomic", "relaxed", "acquire", "release", "acq_rel"),
}


def legal(kind: str, ordering: str, scope: str | None) -> tuple[MemoryOrdering, MemoryScope | None]:
    """The ordering and scope of a "load", "store" or "atomic". A strong one defaults to device."""
    found, (noun, *allowed) = MemoryOrdering(ordering), _ORDERINGS[kind]
    if found not in allowed:
        choices = f"{', '.join(allowed[:-1])} or {allowed[-1]}"
        raise ValueError(f"{noun} cannot be {found}: it is {choices}")
    if found is not MemoryOrdering.WEAK:
        return found, MemoryScope("device" if scope is None else scope)
    if scope is not None:
        raise ValueError(f"a weak {kind} takes no scope; leave it out, or make the {kind} relaxed")
    return found, None


_ids = itertools.count()


@dataclass(frozen=True)
class Token:
    """`Token()` is a new one. Tokens with the same id are equal, whatever their names.

    Examples
    --------
    >>> import workbench as wb
    >>> token = wb.tokens.Token(name="load")
    >>> token == wb.tokens.Token.from_id(token.id), token == wb.tokens.Token(name="load")
    (True, False)
    """

    id: int = field(default_factory=lambda: next(_ids))
    name: str = field(default="", compare=False)

    @classmethod
    def from_id(cls, number: int) -> "Token":
        """The token with that number."""
        return cls(as_count(number, "a token's id"))

    def __repr__(self) -> str:
        return self.name or f"token {self.id}"


class TokenGraph:
    """Each token stands for work that starts only when all its dependencies have finished.

    Examples
    --------
    >>> import workbench as wb
    >>> graph = wb.tokens.TokenGraph()
    >>> both = graph.join(graph.create("load"), graph.create("store"))
    >>> graph
    3 tokens, 2 dependencies, no cycle
    """

    def __init__(self) -> None:
        self._waits: dict[Token, dict[Token, None]] = {}  # The inner ones are ordered sets.
        self._named: dict[Token, Token] = {}

    def _own(self, token: Token) -> Token:
        """The graph's own copy, which has the name."""
        if token not in self:
            raise ValueError(f"{token!r} is not a token of this graph; use create or join")
        return self._named[token]

    def create(self, name: str = "") -> Token:
        """A token that waits for nothing."""
        token = Token(name=name)
        self._waits[token], self._named[token] = {}, token
        return token

    def add_dependency(self, token: Token, *dependencies: Token) -> None:
        """Make `token` wait for these, as well as for what it already waits for."""
        self._waits[self._own(token)] |= dict.fromkeys(map(self._own, dependencies))

    def join(self, *tokens: Token, name: str = "") -> Token:
        """A new token that waits for all of these."""
        inputs = list(map(self._own, tokens))
        self.add_dependency(joined := self.create(name), *inputs)
        return joined

    def dependencies(self, token: Token) -> set[Token]:
        """Those that it waits for directly."""
        return set(self._waits[self._own(token)])

    def transitive_dependencies(self, token: Token) -> set[Token]:
        """All that it waits for, by any path. That includes itself only on a cycle."""
        found, frontier = set[Token](), [self._own(token)]
        while frontier:
            frontier += (fresh := self._waits[frontier.pop()].keys() - found)
            found |= fresh
        return found

    def find_cycle(self) -> list[Token] | None:
        """Tokens of which each waits for the next, and the last for the first."""
        try:
            graphlib.TopologicalSorter(self._waits).prepare()
        except graphlib.CycleError as error:
            return list(error.args[1][:0:-1])
        return None

    def __len__(self) -> int:
        return len(self._waits)

    def __iter__(self) -> Iterator[Token]:
        return iter(self._waits)

    def __contains__(self, token: object) -> bool:
        return token in self._waits

    def __repr__(self) -> str:
        edges = counted(sum(map(len, self._waits.values())), "dependency", "dependencies")
        cycle = self.find_cycle() or []
        names = [*map(repr, cycle[:8]), *["..."] * (len(cycle) > 8), *map(repr, cycle[:1])]
        ending = f"a cycle: {' waits for '.join(names)}" if cycle else "no cycle"
        return f"{counted(len(self), 'token')}, {edges}, {ending}"
