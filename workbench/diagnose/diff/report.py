"""What `diff` found, in figures and in words."""

import collections
from dataclasses import dataclass, field
from typing import Any, Final

from workbench.diagnose.diff.bias import SIGNIFICANT
from workbench.diagnose.diff.elements import ArrayDiff
from workbench.files.arrays import left_out_lines
from workbench.lazy import drawn_by
from workbench.words import ambiguous_truth, counted, layout, printable

_LISTED: Final = 20
_REMARKED: Final = 3
_WHAT_LEANS: Final = (
    "Another formula or input does that. So can rounding in a shared value or a long running total."
)
_KINDS: Final = {
    "rounding": "small enough to be rounding",
    "large": "by more than rounding is likely to",
    "signed_zeros": "only in the sign of a zero",
    "nan_payloads": "only in a NaN's payload",
    "non_finite": "in being infinite or NaN",
    "values": "as values that never round",
    "bytes": "in a format that is compared as bytes",
    "missing": "in being missing on one side",
    "mismatched": "for want of a match",
    "unread": "that could not be read",
}


@drawn_by("views.diagnoses:paint_diff")
@ambiguous_truth("`.count`")
@dataclass(frozen=True, eq=False, repr=False)
class Diff:
    """`arrays` has every pair by name; a lone pair has the name "". The rest are their totals."""

    arrays: dict[str, ArrayDiff]
    left_out: dict[str, str] = field(default_factory=dict)  # What is no array, and why not.
    notes: list[str] = field(default_factory=list)  # How files were read, and names chosen.
    first_step: int | None = None  # Of two folders of steps, the first that differs.
    headline: str = ""  # The same in words.

    @property
    def verdict(self) -> str:
        """It is "same", "differ", or "unknown" if only what could not be read might differ."""
        kinds = self.kinds.keys()
        return "same" if not kinds else "unknown" if kinds == {"unread"} else "differ"

    @property
    def differing(self) -> dict[str, ArrayDiff]:
        return {name: each for name, each in self.arrays.items() if each.count}

    @property
    def count(self) -> int:
        """How many elements differ, or have nothing to be compared with. 0 means the same bits."""
        return self.kinds.total()

    @property
    def size(self) -> int:
        return sum(each.size for each in self.arrays.values())

    @property
    def kinds(self) -> collections.Counter[str]:
        return sum((each.kinds for each in self.arrays.values()), collections.Counter[str]())

    @property
    def histogram(self) -> dict[int, int]:
        """For each power of two, how many elements are from that many ulps apart to below twice."""
        total = sum((each.histogram for each in self.arrays.values()), collections.Counter[int]())
        return dict(sorted(total.items()))

    @property
    def max_ulps(self) -> int:
        """Among finite values."""
        return max((each.max_ulps for each in self.arrays.values()), default=0)

    @property
    def first(self) -> Any:
        """The first index that differs; for mappings, its name and index. Otherwise None."""
        for name, each in self.differing.items():
            return (name, each.first) if name else each.first
        return None

    @property
    def systematic(self) -> dict[str, str]:
        """By name, how an array's differences lean, if independent errors would hardly do that."""
        differing = self.differing
        biases = ((name, each.bias) for name, each in differing.items() if each.bias)
        # Among many arrays, one would lean by luck.
        return {name: b.words for name, b in biases if b.chance * len(differing) < SIGNIFICANT}

    @property
    def remarks(self) -> list[str]:
        """Lines on what is systematic."""
        found = list(self.systematic.items())
        lines = [
            f"systematic{f' in {printable(name)}' if name else ''}: where they differ, {words}"
            for name, words in found[:_REMARKED]
        ]
        if len(found) > _REMARKED:
            lines.append(f"systematic in {counted(len(found) - _REMARKED, 'more array')}")
        return [*lines, _WHAT_LEANS] if lines else []

    @property
    def summary(self) -> str:
        if not self.count:
            return f"The same bits, in {counted(self.size, 'element')}"
        if self.verdict == "unknown":
            return (
                f"Unknown: {counted(self.count, 'array')} could not be read; the rest is the same"
            )
        if self.kinds.keys() <= {"mismatched", "unread"}:
            return f"They do not match up, in {counted(len(self.differing), 'array')}"
        verb = "differs" if self.count == 1 else "differ"
        words = f"{self.count:,} of {counted(self.size, 'element')} {verb}"
        if len(self.arrays) > 1:
            words += f", in {len(self.differing):,} of {len(self.arrays):,} arrays"
        return f"{words}, by up to {counted(self.max_ulps, 'ulp')}" if self.max_ulps else words

    @property
    def causes(self) -> list[str]:
        kinds = self.kinds
        return [f"{kinds[kind]:,} {words}" for kind, words in _KINDS.items() if kinds[kind]]

    @property
    def details(self) -> list[str]:
        """Lines on each array that differs."""
        if list(differing := self.differing) in ([], [""]):
            return [printable(f"first: {each}") for each in differing.values()]
        shown = list(differing.items())[:_LISTED]
        rows = [
            (printable(name or "values"), f"{d.count:,} of {d.size:,}", f"{d.max_ulps:,}")
            for name, d in shown
        ]
        table = layout([("array", "differ", "most ulps"), *rows]).splitlines()
        firsts = ["first", *(printable(repr(each)) for _, each in shown)]
        more = [f"and {len(differing) - _LISTED:,} more"] if len(differing) > _LISTED else []
        return [*map("{}  {}".format, table, firsts), *more]

    @property
    def conditions(self) -> list[str]:
        """Lines on what was taken, and what was not."""
        return [*left_out_lines(self.left_out), *map(printable, self.notes)]

    def __repr__(self) -> str:
        steps = self.histogram
        spans = (f"{k:,}{f'–{2 * k - 1:,}' if k > 1 else ''}: {n:,}" for k, n in steps.items())
        apart = f"ulps apart  {'  '.join(spans)}" if 0 < len(steps) <= 8 else ""
        lines = [self.summary, "; ".join(self.causes), *self.remarks, apart, *self.details]
        return "\n".join(filter(None, [printable(self.headline), *lines, *self.conditions]))
