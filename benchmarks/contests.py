"""Our time over each rival's, in float32 and float64, as a table."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.misses import judged
from benchmarks.timing import duration, interleaved

N = 10**7
ROUNDS = 41


class Contest(NamedTuple):
    work: str
    ours: Callable[[], object]
    rivals: dict[
        str, tuple[Callable[[], object], float | None]
    ]  # Each with the highest ratio allowed.
    rounds: int = ROUNDS
    calls: int = 1
    rest: float = 0


def table(races: Callable[[str], Iterator[Contest]], subject: str) -> Iterator[str]:
    cells: dict[tuple[str, str], list[str]] = {}
    targets: dict[tuple[str, str], float] = {}
    for dtype in ("float32", "float64"):
        for race in races(dtype):
            runs = {"ours": race.ours} | {name: run for name, (run, _) in race.rivals.items()}
            times = interleaved(runs, race.rounds, race.calls, race.rest)
            for name, (_, target) in race.rivals.items():
                ratio, key = times["ours"] / times[name], (race.work, name)
                cell = f"{judged(ratio, target)} ({duration(times['ours'])})"
                cells.setdefault(key, []).append(cell)
                if target is not None:
                    targets[key] = target
    yield f"| {subject} | Against | Target | float32 | float64 |\n|---|---|---|---|---|"
    for key, measured in cells.items():
        target_cell = f"{targets[key]:.3g}" if key in targets else ""
        yield f"| {' | '.join([*key, target_cell, *measured])} |"
