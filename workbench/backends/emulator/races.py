"""The data races of a launch."""

from typing import Final, NamedTuple

import numpy as np

from workbench.backends.emulator import race_kernel
from workbench.backends.emulator.causality import CARRIED, History
from workbench.backends.emulator.launch import Launch
from workbench.backends.emulator.machine import Machine, Recording
from workbench.backends.emulator.program import LANES, Code
from workbench.backends.emulator.ptx import Location
from workbench.backends.emulator.race_kernel import KINDS, ROOM, SHADOW, Shadow, check_journal
from workbench.numerics.formats import Array

MOST_RACES: Final = 64
_VERBS: Final = {Code.LOAD: "reads", Code.STORE: "writes", Code.ATOMIC: "atomically updates"}


class Access(NamedTuple):
    thread: str
    verb: str
    location: Location

    def __str__(self) -> str:
        return f"{self.thread} {self.verb} it at {self.location}"


class Race(NamedTuple):
    """One example, for a pair of lines that race."""

    space: str  # "shared" or "global".
    element: str
    first: Access
    second: Access
    reason: str

    def __repr__(self) -> str:
        return f"race on {self.element}: {self.reason}\n  {self.first}\n  {self.second}"


def _doubled_if_full(array: Array, used: int) -> Array:
    return np.concatenate([array, np.zeros_like(array)]) if used + ROOM > len(array) else array


class _Checker:
    def __init__(self, launch: Launch) -> None:
        memory, granule = launch.memory, launch.program.granule
        cells = len(memory.initial) // granule
        is_watched = np.zeros(cells, bool)  # Memory that nobody writes cannot be raced on.
        is_watched[memory.shared_start // granule : memory.local_start // granule] = True
        for area, is_written in zip(memory.areas, launch.written, strict=True):
            if is_written and area.start < memory.shared_start:
                is_watched[area.start // granule : (area.start + area.size) // granule] = True
        per_block = launch.warps_per_block * LANES
        self.history = History.empty(launch.blocks, launch.places, per_block, 4 * ROOM)
        self.shadow = Shadow(
            np.array([(granule, memory.shared_start, launch.warps_per_block, 1, 0, 0)], SHADOW),
            launch.program.code,
            is_watched,
            np.zeros((cells, KINDS), np.int32),
            np.zeros((cells, KINDS), race_kernel.CLEARED),
            np.zeros((cells, CARRIED), np.int32),
            np.zeros(4 * ROOM, race_kernel.ACCESS),
            np.zeros(MOST_RACES, race_kernel.RACE),
        )

    def listen(self, _machine: Machine, journal: Array) -> None:
        while len(journal := journal[check_journal(self.shadow, self.history, journal) :]):
            history, shadow = self.history, self.shadow
            accesses = _doubled_if_full(shadow.accesses, shadow.state["accesses"][0])
            nodes = _doubled_if_full(history.nodes, history.clock["nodes"][0])
            self.shadow = shadow._replace(accesses=accesses)
            if nodes is not history.nodes:
                self.history = history._replace(nodes=nodes, stack=np.tile(history.stack, 2))


def _describe(
    launch: Launch, first_pc: int, first: int, second_pc: int, second: int, place: int
) -> Race:
    code, per_block = launch.program.code, launch.warps_per_block * LANES

    def access(pc: int, thread: int) -> Access:
        who = launch.thread_name(*divmod(thread, per_block))
        return Access(who, _VERBS[code["code"][pc]], launch.program.location(pc))

    if first // LANES == second // LANES:
        reason = "nothing orders these lanes; a warp need not run in step"
    elif first // per_block == second // per_block:
        reason = "no barrier stands between the two"
    elif code["scope"][first_pc] and code["scope"][second_pc]:
        reason = "both are atomic, but only within a block"
    else:
        reason = "across blocks, one side must release and the other acquire, both at device scope"
    space = "shared" if place >= launch.memory.shared_start else "global"
    element = launch.memory.describe_place(place, int(code["bits"][second_pc]) // 8)
    return Race(space, element, access(first_pc, first), access(second_pc, second), reason)


def find_races(launch: Launch) -> list[Race]:
    checker = _Checker(launch)
    launch.replay(Recording.MEMORY, checker.listen)
    found = checker.shadow.races[: checker.shadow.state["races"][0]]
    return [_describe(launch, *each) for each in found.tolist()]
