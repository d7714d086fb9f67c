"""Mark missed targets in a table. Any miss but the known ones fails the run."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

MARK = "MISSED"


class Known(NamedTuple):
    benchmark: str
    row: str  # How its rows start.
    worst: float  # A higher ratio is a new miss.
    reason: str


_MEMORY = "Both wait for memory, so a run falls on either side of level"
KNOWN = [
    Known("cpu", "`reduce` | Numba `fastmath` |", 1.25, _MEMORY),
    Known(
        "cpu",
        "`reduce` | `torch.sum` |",
        1.25,
        f"{_MEMORY}. Our float64 also pauses to finish each tile",
    ),
    Known(
        "cpu",
        "`reduce`, all of a column-major",
        2.8,
        "The order jumps between columns, which the processor does not read ahead of. Asking for"
        " each line fetches float64 at under half the speed of a stream",
    ),
    Known("cpu", "`exact_sum` | `np.sum` |", 1.15, _MEMORY),
    Known(
        "cpu",
        "`fold_ranks`",
        1.0,
        "Both wait for memory",
    ),
    Known("matmul", "1,000 × 1,000", 1.0, "Both are near the processor's peak of multiply-adds"),
    Known("matmul", "1,024 × 1,024", 1.0, "Both are near the processor's peak of multiply-adds"),
    Known("matmul", "1 × 768", 1.3, "Both wait for the weight, which is read once"),
]


def marked(cell: str, is_met: bool) -> str:
    return cell if is_met else f"{cell} {MARK}"


def judged(ratio: float, target: float | None) -> str:
    """A ratio, in bold. Only such a figure can be a known miss."""
    return marked(f"**{ratio:,.{2 if ratio >= 0.1 else 3}f}**", target is None or ratio <= target)


def show(rows: Iterable[str]) -> int:
    """Print each as it is measured. The exit status is 1 if any has a miss."""
    has_missed = False
    for row in rows:
        print(row, flush=True)
        has_missed |= MARK in row
    return int(has_missed)


def unexplained(benchmark: str, table: str, known: Sequence[Known] = KNOWN) -> list[str]:
    """The rows with a miss that is not known, or that has grown."""

    def is_explained(row: str) -> bool:
        limits = [
            each.worst
            for each in known
            if each.benchmark == benchmark and row.startswith(f"| {each.row}")
        ]
        ratios = re.findall(rf"\*\*([\d.]+)\*\* {MARK}", row)
        are_all_read = len(ratios) == row.count(MARK)
        return are_all_read and max(map(float, ratios)) <= max(limits, default=0)

    return [row for row in table.splitlines() if MARK in row and not is_explained(row)]


def as_table(known: Sequence[Known] = KNOWN) -> str:
    rows = (
        f"| {each.benchmark} | {each.row.removesuffix(' |').replace(' | ', ' against ')}"
        f" | {each.worst:g} | {each.reason} |"
        for each in known
    )
    return "\n".join(["| Benchmark | Rows | Fails above | Why |", "|---|---|---|---|", *rows])
