"""What stopped an answer, or was found in it, in a student's words and with what to try."""

from collections.abc import Mapping
from typing import Final

import numpy as np

from workbench.arrays.adapter import Array
from workbench.emulator.analyses.remedies import RELAUNCH
from workbench.emulator.errors import KernelError
from workbench.emulator.findings import Finding
from workbench.emulator.machine.launch import Launch
from workbench.emulator.ptx.bytecode import Code, Reach
from workbench.emulator.ptx.mistakes import CompileError
from workbench.puzzles.rules import Deeds
from workbench.puzzles.verdicts import NOT_RUN, Lines, Mistake

_SHUFFLES: Final = "All the lanes in a shuffle's mask must reach it, so keep it out of any branch."
# For each kind of error: its name, and what to try.
_HINTS: Final = {
    "out_of_bounds": (
        "out of bounds",
        "Compare the index with the length first. A thread with no element touches nothing, but"
        " stays for the barriers and brings the identity.",
    ),
    "divergent_barrier": (
        "divergent barrier",
        "Keep cuda.syncthreads() out of any branch or loop that only some threads enter.",
    ),
    "grid_barrier": (
        "a grid barrier would hang",
        "Here not all blocks run at once, so none may wait for the rest.",
    ),
    "endless_loop": (
        "endless loop",
        "Check that the loop's variable changes, and that someone writes what it waits for. A"
        " plain read in a loop may be made only once, and a block cannot wait for one that has"
        " yet to start.",
    ),
    "shared_memory": ("too much shared memory", "A place for each thread of the block is enough."),
    "deadlock": ("deadlock", f"{_SHUFFLES} So must all threads reach a barrier."),
    "not_in_mask": ("a mask leaves a lane out", f"Use the mask 0xFFFFFFFF. {_SHUFFLES}"),
}
_ANY_OTHER: Final = ("the kernel cannot run", "Use only what the lessons' kernels use.")
# For each kind of finding that is an error: a title, given its array.
_TITLES: Final = {
    "lost_update": "a lost update of {}",
    "race": "a race on {}",
    "warp_synchronous": "a race on {}",
    "uninitialised": "a read of {} where nobody wrote it",
    "index": "an index outside {}",
}


def explained(error: KernelError, own_hints: Mapping[str, str]) -> Mistake:
    """`own_hints` are the puzzle's, by the kind of error, where the usual ones do not fit."""
    places, problem = [each for each in error.places[:4] if each.location.text], error.problem
    if isinstance(error, CompileError):
        where = Lines([("Numba stops", places[0].location)]) if places else None
        return Mistake("the kernel does not compile", error.advice, where, NOT_RUN)
    name, hint = _HINTS.get(error.kind, _ANY_OTHER)
    hint = own_hints.get(error.kind, hint)
    marks = [
        ("it stops" if doing == "stops" else f"{len(threads):,} {doing}", at)
        for at, doing, threads in places
    ]
    if len(problem) > 80:  # Too long for a title.
        problem, hint = name, f"{problem[0].upper()}{problem[1:]}. {hint}"
    return Mistake(problem, hint, Lines(marks) if marks else None)


def found(finding: Finding, launch: Launch, across_blocks: str, signal: str = "") -> Mistake:
    """An answer gets no second launch, so `across_blocks` stands in for that advice.

    `signal` names the argument by which blocks are meant to tell each other that data is there.
    """
    problem, remedy = finding.problem, finding.remedy.replace(RELAUNCH, across_blocks)
    if RELAUNCH in finding.remedy and signal:
        if link := _broken_link(finding, launch.checked, signal, across_blocks):
            problem, remedy = problem.partition(", and across blocks")[0], link
    elif "an atomic" in remedy and finding.array != signal:
        remedy += " In these puzzles, an atomic is only for a counter or a flag."
    elif "syncthreads() between the two" in remedy:
        remedy += _way_round(finding, launch)
    title = _TITLES.get(finding.kind, finding.kind.replace("_", " ")).format(finding.array)
    marks = [(each.doing, each.location) for each in finding.places[:4]]
    return Mistake(title, f"Here {problem}. {remedy}", Lines(marks))


def _way_round(finding: Finding, launch: Launch) -> str:
    """Told to put a barrier between two lines, a student may see that one is there already."""
    first, last = sorted(each.location for each in finding.places[:2])
    barriers = map(
        launch.program.location,
        np.flatnonzero(launch.program.code["code"] == Code.BARRIER).tolist(),
    )
    if first.file != last.file or not (between := [at for at in barriers if first < at < last]):
        return ""
    return (
        f" The one at line {min(between).line} is not enough: if a loop leads back from line"
        f" {last.line} to line {first.line}, that way needs one too."
    )


def _broken_link(finding: Finding, launch: Launch, signal: str, recipe: str) -> str | None:
    """Data goes from block to block by a write, a barrier, a release, a look, a barrier, a read.

    This follows the two racing threads along that chain, and names the first link that is missing.
    """
    if finding.array == signal:
        return (
            f"Blocks may touch {signal} only atomically. It starts at 0, so nobody need clear it."
        )
    deeds, threads = Deeds.of(launch), launch.geometry.counts[1]
    code, times = launch.program.code[deeds.pcs], np.arange(len(deeds.pcs))
    is_data, sides = deeds.touch(launch, str(finding.array)), []
    for location, _, [(block, thread), *_] in finding.places[:2]:
        there = [k for k, each in enumerate(launch.program.locations) if each == location]
        is_own = is_data & (deeds.threads == block * threads + thread)
        sides.append(times[is_own & np.isin(code["location"], there)])
    stores = [Code.STORE in deeds.codes[each] for each in sides]
    if sum(stores) != 1 or not all(map(len, sides)):
        return None
    wrote, read = sides if stores[0] else sides[::-1]
    writer, reader = deeds.threads[[wrote[0], read[0]]]
    is_signal, blocks = deeds.touch(launch, signal), deeds.threads // threads

    def nearest(who: int, is_wanted: Array) -> int | None:
        """The last such deed of this thread, or else of its block."""
        own = is_wanted & (deeds.threads == who), is_wanted & (blocks == who // threads)
        return next((int(times[each][-1]) for each in own if each.any()), None)

    def barriers(who: int, start: int, stop: int) -> Array:
        is_there = (deeds.codes == Code.BARRIER) & (blocks == who // threads)
        return np.flatnonzero(is_there & (start < times) & (times < stop))

    def line(time: int) -> str:
        return f"line {launch.program.location(deeds.pcs[time]).line}"

    if (told := nearest(writer, is_signal & (deeds.codes != Code.LOAD))) is None:
        return f"The writing block never writes {signal}. {recipe}"
    teller, since = deeds.threads[told], wrote[-1]
    if teller != writer:
        if not len(passed := barriers(writer, since, told)):
            return (
                f"Thread {teller % threads} writes {signal} at {line(told)}, but speaks only for"
                f" itself: it has not waited for thread {writer % threads}. Call"
                " cuda.syncthreads() after the data is written, and before the release."
            )
        since = passed[0]
    if told < since:
        return f"The thread writes {signal} at {line(told)}, before the data. Write the data first."
    is_release = code["releases"] & (code["scope"] == Reach.DEVICE) & (deeds.threads == teller)
    if not is_release[since : told + 1].any():
        return (
            f"The write to {signal} at {line(told)} publishes nothing, since no release with the"
            " device's scope comes between it and the data. Call cuda.threadfence() just before."
        )
    if (looked := nearest(reader, is_signal & (deeds.codes != Code.STORE))) is None:
        return (
            f"The reading block never looks at {signal}, so it cannot know that the data is there."
        )
    if (looker := deeds.threads[looked]) != reader and not len(barriers(reader, looked, read[0])):
        return (
            f"Thread {looker % threads} looks at {signal} at {line(looked)}, but thread"
            f" {reader % threads} does not wait for it. Call cuda.syncthreads() after the acquire,"
            " and before the data is read."
        )
    return None
