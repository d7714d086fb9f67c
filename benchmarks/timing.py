"""Time rivals side by side, so that a change in the machine's load hits them all alike."""

import random
import statistics
import time
from collections.abc import Callable, Mapping


def interleaved(
    rivals: Mapping[str, Callable[[], object]], rounds: int, calls: int = 1, rest: float = 0
) -> dict[str, float]:
    """The median seconds for one call of each. Every round runs them all, in a new order.

    With `rest`, each first waits that long for a rival's threads to stop spinning, and runs untimed
    once to wake its own.
    """
    names, shuffler = list(rivals), random.Random(0)
    times: dict[str, list[float]] = {name: [] for name in names}
    for run in rivals.values():
        run()
    for _ in range(rounds):
        shuffler.shuffle(names)
        for name in names:
            if rest:
                time.sleep(rest)
                rivals[name]()
            run, start = rivals[name], time.perf_counter()
            for _ in range(calls):
                run()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(each) for name, each in times.items()}


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"
