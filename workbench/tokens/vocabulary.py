"""Orderings and scopes, and which combinations are legal."""

import enum
from typing import Final


class MemoryOrdering(enum.StrEnum):
    """What an access orders besides itself. Wherever one is taken, so is its name."""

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
    """The threads that a strong access can synchronise with."""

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
