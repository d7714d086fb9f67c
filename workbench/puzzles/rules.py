"""Who did what in a run. The right bits do not show that the work was done as a puzzle asks."""

from typing import Final

import numpy as np

from workbench.backends.emulator.launch import Launch
from workbench.backends.emulator.machine import Event, Machine, Recording
from workbench.backends.emulator.program import LANES, Code
from workbench.numerics.formats import Array
from workbench.puzzles.catalogue import Puzzle
from workbench.puzzles.verdicts import Lines, Mistake, Shares

_ADDITIONS: Final = (Code.FLOAT_ADD, Code.FLOAT_SUBTRACT, Code.FMA)
_ACCESSES: Final = (Code.LOAD, Code.STORE, Code.ATOMIC)


def _deeds(launch: Launch) -> tuple[Array, Array, Array]:
    """Each time that a thread adds, shuffles or touches memory: the pc, the thread, the place."""
    matters = np.isin(launch.program.code["code"], [*_ADDITIONS, *_ACCESSES, Code.SHUFFLE])
    pieces = []

    def listen(_machine: Machine, journal: Array) -> None:
        ran = journal[journal["event"] <= Event.MET]
        ran = ran[matters[ran["pc"]]]
        rows, lanes = np.nonzero(ran["lanes"][:, None] >> np.arange(LANES) & 1)
        first = ran["block"] * launch.threads + ran["slot"] % launch.warps_per_block * LANES
        pieces.append([ran["pc"][rows], first[rows] + lanes, ran["detail"][rows, lanes]])

    launch.replay(Recording.EVERYTHING, listen)
    pcs, threads, places = np.concatenate(pieces, axis=1)
    return pcs, threads, places


def enforce(puzzle: Puzzle, launch: Launch, arrays: dict[str, Array]) -> None:
    """`arrays` are the arguments, by the puzzle's names for them."""
    pcs, threads, places = _deeds(launch)
    codes, blocks = launch.program.code["code"][pcs], threads // launch.threads
    is_access, memory = np.isin(codes, _ACCESSES), launch.memory

    def touches(name: str) -> Array:
        found = memory.places_of(arrays[name]) if name in arrays else None
        return is_access & np.isin(places, [] if found is None else found)

    def who(thread: int) -> str:
        return launch.thread_name(*divmod(int(thread), launch.threads))

    def forbid(is_guilty: Array, deed: str, hint: str) -> None:
        if is_guilty.any():
            first = is_guilty.argmax()
            mark = f"{who(threads[first])} does so", launch.program.location(pcs[first])
            raise Mistake(deed, hint, Lines([mark]))

    def past(limit: int | None, is_counted: Array, by: Array) -> Array:
        counts = np.bincount(by, is_counted)
        return is_counted & (counts[by] > (np.inf if limit is None else limit))

    is_signal = touches("arrivals") | touches("flag")
    forbid(
        (codes == Code.ATOMIC) & ~is_signal,
        "it puts data through an atomic",
        "Atomics act in the order of arrival, which changes from run to run. Give each addition"
        " to one thread; an atomic is only for a counter or a flag.",
    )
    forbid(
        touches("x") & (codes == Code.STORE),
        "it overwrites its input",
        "The caller still needs x. Keep partial totals elsewhere.",
    )
    if not puzzle.has_shared_memory:
        forbid(
            is_access & (places >= memory.shared_start) & (places < memory.local_start),
            "it uses shared memory",
            f"The lanes of a warp need none: they pass registers, by shuffles. {puzzle.order_hint}",
        )
    for name, owner in puzzle.owners.items():
        forbid(
            touches(name) & (blocks != owner),
            f"the wrong block touches {name}",
            f"Only block {owner} may, so the data has to travel. {puzzle.order_hint}",
        )
    forbid(
        past(puzzle.most_looks, is_signal, blocks),
        "a block comes back to the counter again and again",
        "Nobody needs to wait. One thread of each block takes one ticket: cuda.atomic.add gives"
        " back the count that it found, which tells the last block that it is the last.",
    )
    is_addition = np.isin(codes, _ADDITIONS)
    additions = np.bincount(threads[is_addition], minlength=launch.blocks * launch.threads)
    if additions.max() > puzzle.most_additions:
        raise Mistake(
            f"{who(int(additions.argmax()))} does {additions.max():,} additions",
            f"Share the work, so that no thread does more than {puzzle.most_additions}."
            f" {puzzle.order_hint}",
            Shares(additions, puzzle.most_additions),
        )
    forbid(
        past(puzzle.most_shuffles, codes == Code.SHUFFLE, threads),
        f"a lane shuffles more than {puzzle.most_shuffles} times",
        f"No broadcast is needed, and a float64 takes two shuffles. {puzzle.order_hint}",
    )
