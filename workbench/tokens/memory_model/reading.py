"""Read a test in the `.litmus` form of herd and Dat3M."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from workbench.tokens.memory_model import conditions, instructions
from workbench.tokens.memory_model.conditions import NUMBER, Condition, name_in, number_in
from workbench.tokens.memory_model.instructions import MOST_EVENTS, Event, Formula, Thread

MOST_CHARACTERS: Final = 20_000
MOST_THREADS: Final = 8
MOST_ROWS: Final = 32

_COMMENT: Final = re.compile(r'"[^"]*"|\(\*.*?\*\)|//[^\n]*', re.DOTALL)
_CLAUSE: Final = re.compile(r"(?:~\s*|\bnot\s+)exists\b|\b(?:exists|forall|filter|locations)\b")
_THREAD: Final = re.compile(r"P(\d+)@cta(\d{1,9}),(?:cluster(\d{1,9}),)?gpu(\d{1,9})")


@dataclass
class Test:
    name: str
    threads: list[Thread] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    observed: dict[str, Formula | None] = field(default_factory=dict)  # None for a location.
    quantifier: str = ""  # "exists", "~exists" or "forall".
    claim: str = ""
    conditions: dict[str, Condition] = field(default_factory=dict)  # For "claim" and "filter".


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = _COMMENT.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)
        self._firsts: dict[str, int] = {}
        self.test = Test("")

    @contextlib.contextmanager
    def _at(self, start: int) -> Iterator[None]:
        """An error names the line of the first word from here on."""
        try:
            yield
        except ValueError as error:
            place = len(self._text) - len(self._text[start:].lstrip())
            line = self._text.count("\n", 0, min(place, len(self._text.rstrip()))) + 1
            raise ValueError(f"line {line}: {error!s:.300}") from None

    def _pieces(self, start: int, stop: int) -> list[tuple[int, str]]:
        found = re.compile("[^;]+").finditer(self._text, start, stop)
        return [(each.start(), " ".join(each[0].split())) for each in found if each[0].strip()]

    def read(self) -> Test:
        text = self._text
        opening, closing = text.find("{"), text.find("}")
        with self._at(0):
            if not (title := re.match(r"\s*PTX\b([^\n{]*)", text)) or not 0 <= opening < closing:
                raise ValueError("a test begins with `PTX name`, and then first values in { }")
        self.test.name = title[1].strip() or "test"
        clauses = list(_CLAUSE.finditer(text, closing))
        rows = self._pieces(closing + 1, clauses[0].start() if clauses else len(text))
        with self._at(closing + 1):
            self._read_threads(rows[0][1] if rows else "")
        for start, piece in self._pieces(opening + 1, closing):
            with self._at(start):
                self._read_first_value(piece)
        for start, piece in rows[1:]:
            with self._at(start):
                self._read_row(piece)
        for clause, stop in zip(clauses, [*(c.start() for c in clauses[1:]), None], strict=False):
            with self._at(clause.start()):
                self._read_clause(clause[0], " ".join(text[clause.end() : stop].split()))
        with self._at(len(text)):
            if not self.test.quantifier:
                raise ValueError("the test has no final condition: exists, ~exists or forall")
            self._add_first_writes()
        return self.test

    def _read_threads(self, row: str) -> None:
        for number, cell in enumerate(row.replace(" ", "").split("|")):
            if not (found := _THREAD.fullmatch(cell)) or found[1] != str(number):
                raise ValueError(f"expected `P{number}@cta 0,gpu 0`, not {cell[:60]!r}")
            if number == MOST_THREADS:
                raise ValueError(f"the test is past the limit of {MOST_THREADS} threads")
            block = int(found[2])  # With no cluster named, the block is one by itself.
            self.test.threads.append(Thread((int(found[4]), int(found[3] or ~block), block)))

    def _registers_of(self, name: str) -> tuple[dict[str, Formula], str]:
        thread, _, register = name.partition(":")
        if thread not in (f"P{number}" for number in range(len(self.test.threads))):
            raise ValueError(f"{name[:40]} belongs to no thread of the test")
        return self.test.threads[int(thread[1:])].registers, register

    def _read_first_value(self, piece: str) -> None:
        if "aliases" in piece:
            instructions.refuse_unsupported(piece)
        found = re.fullmatch(rf"(?:int )?(P?\d+ ?: ?r\d+|[A-Za-z_]\w*)(?: ?= ?({NUMBER}))?", piece)
        if found is None:
            raise ValueError(f"expected a first value such as x=0 or P0:r1=0, not {piece[:60]!r}")
        name, number = name_in(found[1]), number_in(found[2] or "0")
        if self._firsts.setdefault(name, number) != number:
            raise ValueError(f"{name} has two first values")
        if ":" in name:
            registers, register = self._registers_of(name)
            registers[register] = Formula.of(lambda: number)

    def _read_row(self, row: str) -> None:
        test, cells = self.test, [cell.strip() for cell in row.split("|")]
        if len(cells) != len(test.threads):
            raise ValueError(
                f"this row has {len(cells)} columns for {len(test.threads)} threads;"
                " put | between columns and ; after each row"
            )
        if len(test.rows) == MOST_ROWS:
            raise ValueError(f"the test is past the limit of {MOST_ROWS} rows")
        for number, (thread, cell) in enumerate(zip(test.threads, cells, strict=True)):
            if cell:
                blank = Event(0, "", number, len(test.rows), cell)
                instructions.Translator(test.events, thread, blank).translate()
        test.rows.append(cells)

    def _locations(self) -> list[str]:
        return [event.location for event in self.test.events if event.kind in "RW"]

    def _observe(self, name: str) -> None:
        registers, register = self._registers_of(name) if ":" in name else ({}, "")
        if register not in registers and name not in (*self._firsts, *self._locations()):
            raise ValueError(f"the condition mentions {name[:40]}, and nothing else does")
        self.test.observed[name] = registers.get(register)

    def _read_clause(self, word: str, rest: str) -> None:
        test, role = self.test, "filter" if word == "filter" else "claim"
        if word == "locations":
            for name in filter(str.strip, rest.strip("[] ").split(";")):
                self._observe(name_in(name.strip()))
            return
        if role in test.conditions:
            raise ValueError("the test has two conditions")
        test.conditions[role] = conditions.Parser(rest, self._observe).whole()
        if role == "claim":
            test.quantifier, test.claim = word if word in ("exists", "forall") else "~exists", rest

    def _add_first_writes(self) -> None:
        test = self.test
        watched = [name for name, formula in test.observed.items() if formula is None]
        for name in dict.fromkeys([*self._locations(), *watched]):
            value = Formula.of(self._firsts.get(name, 0).__int__)
            test.events.append(Event(len(test.events), "W", -1, -1, "", name, value))
        if len(test.events) > 2 * MOST_EVENTS:
            raise ValueError(f"the test is past the limit of {MOST_EVENTS} locations")


def read_test(text: str) -> Test:
    if not isinstance(text, str):
        raise TypeError(f"expected a test as text, not a {type(text).__name__}; read it first")
    if len(text) > MOST_CHARACTERS:
        line = text.count("\n", 0, MOST_CHARACTERS) + 1
        raise ValueError(f"line {line}: it is past the limit of {MOST_CHARACTERS:,} characters")
    return _Reader("\n".join(text.removeprefix("\ufeff").splitlines())).read()
