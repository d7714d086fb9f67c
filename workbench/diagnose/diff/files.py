"""Two files, or a file and a value: which of their arrays are paired, and what is left out."""

import dataclasses
from typing import Any

from workbench.arrays.frames import Column
from workbench.diagnose.diff.nests import diff_values
from workbench.diagnose.diff.report import Diff
from workbench.diagnose.progress import Progress
from workbench.files.arrays import Arrays, listing
from workbench.files.checkpoints import THE_REST
from workbench.files.options import option


def _by_column(side: Arrays, other: Arrays) -> Arrays:
    """A table that was read as one array, if the other has its names in another arrangement."""
    names = other.headings or ([] if other.is_unnamed else list(other))
    is_rearranged = {*names} & {*side.headings} and list(other.headings) != list(side.headings)
    return side.by_column() if side.by_column and is_rearranged else side


def _without(memory: Arrays, file: Arrays) -> Arrays:
    """Less the objects that the file could not give either. Their arrays stay."""
    starts = tuple(f"{name}/".removesuffix(f"{THE_REST}/") for name in file.left_out)
    if memory.source or not starts:
        return memory

    def is_kept(name: str) -> bool:
        value = memory.read(name)
        is_array = isinstance(value, Column) or getattr(value, "ndim", 0) > 0
        return is_array or name in file or not f"{name}/".startswith(starts)

    readers = {name: read for name, read in memory.readers.items() if is_kept(name)}
    return dataclasses.replace(memory, readers=readers)


def _check_gaps(a: Arrays, b: Arrays) -> None:
    """pandas and polars write a row of missing values as spreadsheets write a spacer."""
    places = [{place for place, _ in side.gaps} for side in (a, b)]
    for side, others in ((a, places[1]), (b, places[0])):
        for line in (line for place, line in side.gaps if place not in others):
            raise ValueError(
                f"{side.source}: line {line} is empty, and could be missing values or a spacer;"
                f" state {option('missing', 'nan')} or {option('missing', 'skip')}"
            )


def _hints(a: Arrays, b: Arrays) -> list[str]:
    """How to pair the names that only one side has."""
    first, second = ([name for name in x if name not in y] for x, y in ((a, b), (b, a)))
    if not (first and second):
        return []
    if a.is_unnamed or b.is_unnamed:
        named = b if a.is_unnamed else a
        return [f"to compare one of {listing(list(named))} with the lone array, name it"]
    pairs = [(x[0], name) for x, y in ((first, second), (second, first)) for name in y]
    starts = [
        name.removesuffix(end) for end, name in pairs if name.endswith((f".{end}", f"/{end}"))
    ]

    def gain(part: str) -> int:
        return len({x.replace(part, "") for x in first} & {x.replace(part, "") for x in second})

    best = max(["module.", "_orig_mod.", *starts[:8]], key=gain)
    return (
        [f"{gain(best):,} more would pair up with {option('rename', best)}"] if gain(best) else []
    )


def diff_arrays(a: Arrays, b: Arrays, bar: Progress) -> Diff:
    _check_gaps(a, b)
    a, b = _by_column(a, b), _by_column(b, a)
    a, b = _without(a, b), _without(b, a)
    sides: list[Any] = [a.nest(), b.nest()]
    is_lone = len(a) == len(b) == 1 and (a.is_unnamed or b.is_unnamed)
    is_matrix = [
        x.is_unnamed and bool(y.labels or y.notes) and not y.is_unnamed for x, y in ((a, b), (b, a))
    ]
    for place, side in enumerate((a, b)):  # A lone array needs no name to be paired.
        if is_lone or is_matrix[place]:
            sides[place] = side.read(next(iter(side)))
    if is_lone:
        [found] = [diff_values(sides[0], sides[1], bar) for _ in bar.each(a)]
    else:
        found = diff_values(sides[0], sides[1], bar) if a or b else Diff({})
    hints = [] if is_lone or not found.kinds["mismatched"] else _hints(a, b)
    notes = list(dict.fromkeys([*a.notes, *b.notes, *hints]))
    return dataclasses.replace(found, left_out=a.left_out | b.left_out, notes=notes)
