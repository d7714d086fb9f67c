"""From a litmus test's instructions to events, and to formulas for the values that they write."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from workbench.tokens.memory_model.conditions import NUMBER, number_in
from workbench.tokens.vocabulary import MemoryOrdering, legal

MOST_EVENTS: Final = 64

_SCOPES: Final = {"cta": "block", "cluster": "cluster", "gpu": "device", "sys": "system"}
_REACH: Final = {"cta": 3, "cluster": 2, "gpu": 1, "gl": 1, "sys": 0}
_ARITHMETIC: Final[dict[str, Callable[..., int]]] = {
    **{name: getattr(int, f"__{name}__") for name in ("add", "sub", "mul", "and", "or", "xor")},
    "min": min,
    "max": max,
    "div": lambda a, b: abs(a) // abs(b) * (-1 if a * b < 0 else 1) if b else -1,
}
_ATOMICS: Final[dict[str, Callable[..., int]]] = _ARITHMETIC | {
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "cas": lambda old, expected, new: new if old == expected else old,
    "exch": lambda new: new,
    "plus": operator.add,
    "minus": operator.sub,
}
_IGNORED: Final = ("global", "shared", "b64", "s64")
_PROXIES: Final = re.compile(r"\b(proxy|aliases|suld|sust|sured|suatom|tld|tex|cold|ldc)\b")
_BRANCHES: Final = re.compile(r"^(@\S+|\w+:|(beq|bne|blt|ble|bgt|bge|bra|goto|setp)\b)")


@dataclass(eq=False)
class Formula:
    """A function of other formulas. With none, it is whatever its read returns."""

    function: Callable[..., int] | None = None
    inputs: tuple["Formula", ...] = ()
    reads: frozenset[int] = frozenset()  # The numbers of the reads that it depends on.

    @staticmethod
    def of(function: Callable[..., int], *inputs: "Formula") -> "Formula":
        return Formula(function, inputs, frozenset().union(*(each.reads for each in inputs)))


class Event(NamedTuple):
    """A read, a write, a fence or a barrier. An atomic is a read and then a write."""

    number: int
    kind: str  # "R", "W", "F" or "B".
    thread: int  # -1 for the write of a location's first value.
    row: int
    text: str
    location: str = ""  # Or a barrier's id.
    value: Formula = Formula()
    reach: int | None = None  # How much of its thread's place another must share. None if weak.
    acquires: bool = False
    releases: bool = False
    is_sc: bool = False

    def __repr__(self) -> str:
        return f"P{self.thread}'s `{self.text}`" if self.thread >= 0 else "the first value"


@dataclass
class Thread:
    place: tuple[int, int, int]  # Its GPU, cluster and block.
    registers: dict[str, Formula] = field(default_factory=dict)


def refuse_unsupported(text: str) -> None:
    if found := _PROXIES.search(text):
        raise ValueError(f"`{text[:60]}` uses proxies ({found[1]}), which are not supported")
    if found := _BRANCHES.match(text):
        raise ValueError(f"`{text[:60]}` is a branch or a label, and those are not supported")


def _is_register(word: str) -> bool:
    return bool(re.fullmatch(r"%?r\d+", word))


class Translator:
    """Adds one instruction's events to a list."""

    def __init__(self, events: list[Event], thread: Thread, blank: Event) -> None:
        self._events, self._registers, self._blank = events, thread.registers, blank
        refuse_unsupported(blank.text)
        mnemonic, _, rest = blank.text.partition(" ")
        self._verb, *modifiers = mnemonic.split(".")
        self._modifiers = [each for each in modifiers if each not in _IGNORED]
        self._type = self._take("b32", "u32", "s32")
        self._operands = [each.strip().strip("[]") for each in rest.split(",")] if rest else []

    def _problem(self, words: str) -> ValueError:
        return ValueError(f"`{self._blank.text[:60]}` {words}")

    def _take(self, *choices: str) -> str | None:
        found = next((each for each in self._modifiers if each in choices), None)
        if found:
            self._modifiers.remove(found)
        return found

    def _expect(self, *kinds: str) -> list[str]:
        """Each is "register", "location" or "value"."""

        def fits(kind: str, word: str) -> object:
            if _is_register(word):
                return kind != "location"
            if kind == "value":
                return re.fullmatch(NUMBER, word)
            return kind == "location" and word.isidentifier()

        if len(kinds) != len(self._operands) or not all(map(fits, kinds, self._operands)):
            wanted = ", ".join(f"a {kind}" for kind in kinds) or "no operands"
            raise self._problem(f"takes {wanted}")
        return [word.lstrip("%") for word in self._operands]

    def _typed(self, value: Formula) -> Formula:
        """In 32 bits, if the instruction says so."""
        lowest = -(2**31) if self._type == "s32" else 0
        return Formula.of(lambda x: (x - lowest) % 2**32 + lowest, value) if self._type else value

    def _value(self, word: str) -> Formula:
        if not _is_register(word):
            return self._typed(Formula.of(lambda: number_in(word)))
        if word not in self._registers:
            raise self._problem(f"uses {word:.40}, which has no value yet")
        return self._typed(self._registers[word])

    def _add(
        self, kind: str, location: str = "", value: Formula | None = None, **rest: Any
    ) -> Formula:
        if (number := len(self._events)) == MOST_EVENTS:
            raise ValueError(f"the test is past the limit of {MOST_EVENTS} events")
        value = value or Formula(reads=frozenset([number]))
        event = self._blank._replace(number=number, kind=kind, location=location, value=value)
        self._events.append(event._replace(**rest))
        return value

    def _manner(self, kind: str) -> tuple[MemoryOrdering, int | None]:
        is_volatile, scope = self._take("volatile"), self._take(*_SCOPES)
        usual = "relaxed" if kind == "atomic" or is_volatile else "weak"
        stated = self._take(*MemoryOrdering)
        ordering, found = legal(kind, stated or usual, _SCOPES.get(scope or ""))
        if found and not (scope or is_volatile or kind == "atomic"):
            raise self._problem("needs a scope: .cta, .cluster, .gpu or .sys")
        return ordering, _REACH[scope or ("sys" if is_volatile else "gpu")] if found else None

    def translate(self) -> None:
        verb = self._verb
        if verb == "mov" or (verb == "ld" and not (self._operands or ["x"])[-1].isidentifier()):
            register, value = self._expect("register", "value")
            self._registers[register] = self._value(value)
        elif verb in _ARITHMETIC:
            register, *values = self._expect("register", "value", "value")
            result = Formula.of(_ARITHMETIC[verb], *map(self._value, values))
            self._registers[register] = self._typed(result)
        elif verb == "ld":
            register, location = self._expect("register", "location")
            ordering, reach = self._manner("load")
            result = self._add("R", location, reach=reach, acquires=ordering.acquires)
            self._registers[register] = self._typed(result)
        elif verb == "st":
            location, value = self._expect("location", "value")
            ordering, reach = self._manner("store")
            self._add("W", location, self._value(value), reach=reach, releases=ordering.releases)
        elif verb in ("atom", "red"):
            self._atomic()
        elif verb in ("fence", "membar"):
            self._fence()
        elif verb in ("bar", "barrier", "mbarrier"):
            self._barrier()
        else:
            raise self._problem("is not a load, a store, an atomic, a fence or a barrier")
        if self._modifiers:
            raise self._problem(f"cannot take .{self._modifiers[0][:40]}")

    def _atomic(self) -> None:
        if (name := self._take(*_ATOMICS)) is None:
            raise self._problem("needs an operation, such as .add, .exch or .cas")
        (ordering, reach), returns = self._manner("atomic"), self._verb == "atom"
        values = ["value"] * (1 + (name == "cas"))
        words = self._expect(*["register"] * returns, "location", *values)
        location, inputs = words[returns], list(map(self._value, words[returns + 1 :]))
        old = self._typed(self._add("R", location, reach=reach, acquires=ordering.acquires))
        new = Formula.of(_ATOMICS[name], *[old] * (name != "exch"), *inputs)
        self._add("W", location, self._typed(new), reach=reach, releases=ordering.releases)
        if returns:
            self._registers[words[0]] = old

    def _fence(self) -> None:
        self._expect()
        manners = "sc", "acq_rel", "acquire", "release"
        manner = "sc" if self._verb == "membar" else self._take(*manners)
        if (scope := self._take(*_REACH)) is None:
            raise self._problem("needs a scope: .cta, .cluster, .gpu or .sys")
        sides = {"acquires": manner != "release", "releases": manner != "acquire"}
        self._add("F", "", None, reach=_REACH[scope], is_sc=manner == "sc", **sides)

    def _barrier(self) -> None:
        found = re.fullmatch(r"bar(?:\.cta)?\.sync (\d{1,9})", self._blank.text)
        if found is None:
            raise self._problem("is not supported: use bar.cta.sync with a constant id")
        self._modifiers.clear()
        self._add("B", str(int(found[1])))
