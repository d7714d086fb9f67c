"""What a check says, and the evidence that it keeps for a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple, TypeAlias

from workbench.arrays.adapter import Array
from workbench.emulator.errors import Location
from workbench.emulator.findings import Finding
from workbench.lazy import drawn_by
from workbench.orders import Trace
from workbench.tokens.checking.report import Report
from workbench.words import counted

NOT_RUN: Final = "The answer was not run."


class Lines(NamedTuple):
    """What happened at some lines of the answer."""

    marks: list[tuple[str, Location]]
    is_right: tuple[bool, ...] = ()  # For a race: under each seed, whether the bits survived it.

    def __str__(self) -> str:
        return "\n".join(f"{what} at {location}" for what, location in self.marks)


class Cells(NamedTuple):
    """The elements of an array. Each is 0 if it plays no part, 1 if it is right, 2 or 3 if not."""

    name: str
    kinds: Array
    legend: tuple[str, ...]  # From kind 1.


class Shares(NamedTuple):
    additions: Array  # For each thread of the grid.
    limit: int


class Trees(NamedTuple):
    names: tuple[str, str]
    traces: tuple[Trace, Trace]

    def __str__(self) -> str:
        return "\n".join(f"{name}: {trace}" for name, trace in zip(*self, strict=True))


Evidence: TypeAlias = Lines | Cells | Shares | Trees | Trace | Report | None


@drawn_by("puzzles.picture:paint_verdict")
@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """What a check says. It is true only on a pass, `require()` raises if not, and it draws itself.

    `finding` is the first thing that was wrong, and `hint`, empty on a pass, what to try.
    `warnings` has the findings that a kernel passed in spite of.

    Examples
    --------
    >>> import workbench as wb
    >>> verdict = wb.puzzles.check("tokens", None)
    >>> bool(verdict), verdict.finding
    (False, 'the answer is not a program')
    """

    puzzle: str
    passed: bool
    finding: str
    hint: str
    evidence: Evidence
    setting: str  # How the answer was run.
    warnings: tuple[Finding, ...] = ()

    @property
    def headline(self) -> str:
        return f"{'PASSED' if self.passed else 'FAILED'} {self.puzzle}: {self.finding}"

    def require(self) -> None:
        """Raise an AssertionError unless it passed. Unlike `assert`, this survives `python -O`."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(repr(self))

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        has_text = isinstance(self.evidence, Lines | Trees | Trace | Report)
        details = str(self.evidence).splitlines() if has_text else []
        hint = [f"Hint: {self.hint}"] if self.hint else []
        warned = [line for each in self.warnings for line in repr(each).splitlines()]
        return "\n  ".join([self.headline, self.setting, *details, *warned, *hint])


def passing(
    puzzle: str, merit: str, evidence: Evidence, setting: str, warnings: Sequence[Finding]
) -> Verdict:
    rest = f"but {counted(len(warnings), 'warning')}" if warnings else "and no race"
    return Verdict(puzzle, True, f"{merit}, {rest}", "", evidence, setting, tuple(warnings))


@dataclass
class Mistake(Exception):
    """Ends a check, which turns it into a verdict."""

    finding: str
    hint: str
    evidence: Evidence = None
    setting: str = ""
