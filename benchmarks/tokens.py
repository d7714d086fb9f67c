"""Reading and checking tile programs of 10,000 memory operations."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.misses import marked, show
from benchmarks.timing import duration, interleaved
from workbench import tokens

N, TARGET = 10_000, 2.0


def in_loops(side: int, index: Callable[..., tuple[object, object]]) -> tokens.Program:
    program = tokens.Program()
    tiles = program.tensor("out", (100 * side, 100 * side)).tiles(side, side)
    with program.loop(100) as i, program.loop(N // 100) as j:
        program.store(tiles[index(i, j)])
    return program


def written_out() -> tokens.Program:
    """With a view for each store, as NVIDIA's compiler prints it."""
    program = tokens.Program()
    out = program.tensor("out", (1, 32 * N))
    for k in range(N):
        program.store(out.tiles(1, 64)[0, k // 2], k)
    return program


def by_pointer() -> tokens.Program:
    program = tokens.Program()
    out = program.tensor("out", 64 * N)
    with program.loop(N) as j:
        lanes = program.arange(64) + 48 * j
        program.store(out.pointers(lanes, lanes < out.shape[0]))
    return program


def accumulating() -> tokens.Program:
    program = tokens.Program()
    tile = program.tensor("out", 64).tiles(64)[0]
    with program.loop(N // 2):
        program.store(tile, program.load(tile)[0] + 1)
    return program


def read_and_check(text: str, program: tokens.Program) -> None:
    assert len(tokens.parse_tile_ir(text, program.arguments).check().operations) == N


def table() -> Iterator[str]:
    programs = {
        "Distinct 64 × 64 tiles, in loops": in_loops(64, lambda i, j: (i, j)).rethread(),
        "One tile, chained": in_loops(8, lambda i, j: (0, 0)).rethread(),
        "One tile, all pairs racing": in_loops(8, lambda i, j: (0, 0)),
        "One tile, loaded and stored in turn": accumulating().rethread(),
        "Overlapping tiles of pointers": by_pointer().rethread(),
        "No loops: 40,000 lines of text": written_out().rethread(),
    }
    work = {name: partial(read_and_check, str(each), each) for name, each in programs.items()}
    times = interleaved(work, rounds=5)
    yield "| 10,000 operations | Read and checked (2 s) |\n|---|---|"
    for name, seconds in times.items():
        yield f"| {name} | {marked(duration(seconds), seconds <= TARGET)} |"


if __name__ == "__main__":
    sys.exit(show(table()))
