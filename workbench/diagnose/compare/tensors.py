"""Every tensor of a file, or every column of a frame, summed in every order."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

from workbench.arrays.adapter import ML_DTYPES, Array
from workbench.arrays.frames import Column
from workbench.arrays.nested import host_array
from workbench.diagnose.compare.orders import Comparison, signed
from workbench.diagnose.progress import Progress
from workbench.files.arrays import Arrays, UnreadableTypeError, left_out_lines
from workbench.files.options import option
from workbench.numerics.bits import hex_of
from workbench.numerics.formats import holds_floats
from workbench.words import counted, layout, printable

_TABLES_UP_TO: Final = 4  # More tensors than this get one line each.
_SUMMARY_ORDERS: Final = ("left_fold", "numpy_sum", "canonical", "sharded_8")


def _results(comparison: Comparison) -> str:
    if not comparison.is_finite:
        return "not finite"
    return "overflow" if comparison.overflowed else str(comparison.distinct)


def _summary(compared: Mapping[str, Comparison]) -> str:
    table: list[tuple[str, ...]] = [
        ("tensor", "values", "exact bits", "condition", "results", *_SUMMARY_ORDERS)
    ]
    for name, each in compared.items():
        steps = {row.name: signed(row.ulps) for row in each.rows}
        facts = f"{each.n:,}", hex_of(each.exact), f"{each.condition:.3g}", _results(each)
        shown = name if len(name) <= 80 else f"{name[:38]}...{name[-39:]}"
        table.append((printable(shown), *facts, *(steps[order] for order in _SUMMARY_ORDERS)))
    varying = sum(each.distinct > 1 for each in compared.values())
    troubles = {
        "Some order overflows in": sum(bool(each.overflowed) for each in compared.values()),
        "A value is not finite in": sum(not each.is_finite for each in compared.values()),
    }
    trouble = "".join(f" {words} {count:,}." for words, count in troubles.items() if count)
    return (
        f"{layout(table)}\n\n{sum(each.n for each in compared.values()):,} values in"
        f" {len(compared):,} tensors. The order changes the bits of {varying:,} of their sums."
        f"{trouble}\n"
        "The last four columns are errors in ulps. For every order, use --name TENSOR or --json."
    )


@dataclass(frozen=True, eq=False, repr=False)
class Comparisons(Mapping[str, Comparison]):
    """A Comparison for each array of floats, by name. `skipped` says why each other has none.

    Of those, `faulty` names the ones that should have had one, such as a damaged tensor.
    """

    compared: dict[str, Comparison]
    skipped: dict[str, str]
    notes: list[str]
    faulty: list[str]

    def __getitem__(self, name: str) -> Comparison:
        return self.compared[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.compared)

    def __len__(self) -> int:
        return len(self.compared)

    def __repr__(self) -> str:
        if len(self) > _TABLES_UP_TO:
            parts = [_summary(self)]
        else:
            parts = [f"{printable(name)}\n{each}" for name, each in self.items()]
        if len(self.skipped) > 2 * _TABLES_UP_TO:
            lines = left_out_lines(self.skipped)
        else:
            lines = [f"skipped {name}: {why}" for name, why in self.skipped.items()]
        parts.append("\n".join(map(printable, [*lines, *self.notes])))
        return "\n\n".join(filter(None, parts))


def _why_not(values: Array) -> str | None:
    if values.dtype.name in ML_DTYPES and not holds_floats(values):
        return f"there are no sums in {values.dtype.name}"
    if not holds_floats(values):
        kind = "/".join(values.dtype.names or ()) or values.dtype.name
        return "it holds no numbers" if kind == "object" else f"{kind} is not a float format"
    return None if values.size else "it is empty"


def compare_each(
    arrays: Arrays, summed: Callable[[Array], Comparison], bar: Progress
) -> Comparisons:
    found = Comparisons({}, dict(arrays.left_out), list(arrays.notes), [])
    for name in bar.each(arrays):
        if name in arrays.label_columns:
            found.skipped[name] = f"it labels the rows; to sum it, state {option('index', False)}"
            continue
        try:
            value: Any = arrays.read(name)
            values = value.stacked().present if isinstance(value, Column) else host_array(value)
        except (ValueError, TypeError) as error:
            if len(arrays) == 1:
                raise
            found.skipped[name] = getattr(error, "reason", str(error))
            if not isinstance(error, UnreadableTypeError | TypeError):
                found.faulty.append(name)
            continue
        if reason := _why_not(values):
            found.skipped[name] = reason
            continue
        found.compared[name] = summed(values)
        if isinstance(value, Column) and value.missing is not None:
            gaps = counted(int(value.missing.sum()), "missing value")
            found.notes.append(f"left out of {name!r}: {gaps}")
    if found.faulty and not found:
        raise ValueError(found.skipped[found.faulty[0]])
    return found
