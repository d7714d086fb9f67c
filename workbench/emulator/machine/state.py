"""The state of a running grid, as arrays of records that compiled code can work on."""

import enum
from typing import Any, Final, NamedTuple

import numpy as np

from workbench.arrays.adapter import Array
from workbench.emulator.ptx.bytecode import LANES
from workbench.numerics.jit import spliced

# What memory that was never written holds: a NaN in every float format, and a glaring integer.
POISON: Final = 0x7FFF_7FFF_7FFF_7FFF
EVERY_BLOCK: Final = -2  # As the watched block. With -1, none is watched.

_LISTED: Final = 8


def records(*names: str, **others: Any) -> np.dtype[Any]:
    return np.dtype([*((name, np.int64) for name in names), *others.items()], align=True)


Status = enum.IntEnum(
    "Status",
    "RUNNING FINISHED PAUSED SERVING"
    # The faults.
    " REFUSED OUT_OF_BOUNDS MISALIGNED NOT_IN_MASK DIVERGENT_BARRIER DEADLOCK ENDLESS",
    start=0,
)


class Occasion(enum.IntEnum):
    EXECUTED = 0  # For an access, `detail` has each lane's place in memory.
    MET = enum.auto()  # `detail` has 32 * each lane's pc + the lane whose value it took.
    BLOCK_STARTED = enum.auto()
    BLOCK_SYNCED = enum.auto()
    GRID_SYNCED = enum.auto()


class Sight(enum.IntEnum):
    """With what a sighting's `first` and `second` then hold."""

    UNWRITTEN = 0  # The place that was read.
    INDEX = enum.auto()  # The index, and the length of its axis.
    EARLY_EXIT = enum.auto()  # How many of the block's threads had left.
    OTHER_CALL = enum.auto()  # The pc of the barrier at which others wait.


class Detail(enum.IntEnum):
    NOTHING = 0
    MEMORY = 1  # Accesses, and whatever orders them.
    EVERYTHING = 2


STATE: Final = records(
    *("blocks", "blocks_x", "blocks_y", "threads", "warps_per_block", "constants", "own_registers"),
    *("shared_start", "shared_bytes", "local_start", "local_bytes", "patience", "recording"),
    *("watched_block", "random", "started", "runnable", "at_grid_barrier", "recorded"),
    *("steps", "last_exit", "last_change", "favoured", "favour_after", "local_marks"),
    *("status", "slot", "lane", "pc", "address"),  # Why it stopped, and where.
)
# `alive`, `meeting` and `parked` are masks of lanes. A waiting lane's pc is one past the wait.
WARP: Final = records("alive", "meeting", "parked", "is_listed", "strain", pcs=(np.int32, LANES))
BLOCK: Final = records("number", "parked", "exited", "barrier")
REGION: Final = records("address", "size", "start", "per_block", "per_thread", "is_written")
# Lanes act in the order first, first + stride, ... modulo 32. `marked` are those for which a swap
# failed, or a selection took its second value. `values` are what a store wrote.
ENTRY: Final = records(
    *("event", "pc", "slot", "block", "lanes", "marked", "first", "stride"),
    detail=(np.int64, LANES),
    values=(np.int64, LANES),
)
SIGHTING: Final = records("count", "first", "second", "listed", threads=(np.int64, _LISTED))


class Machine(NamedTuple):
    """Blocks take turns in a few places, and each place has slots for the block's warps."""

    state: Array
    code: Array
    registers: Array  # A row of 32 lanes for each constant, then for each register of each slot.
    warps: Array
    blocks: Array
    runnable: Array
    regions: Array  # By address.
    memory: Array
    marks: Array  # For each word of memory, a bit for each byte that has been written.
    sightings: Array  # By pc and kind.
    journal: Array


@spliced
def row(state: Any, slot: int, register: int) -> Any:
    return register if register < state.constants else register + slot * state.own_registers


@spliced
def rows(state: Any, slot: int, ins: Any) -> tuple[int, int, int, int]:
    """Those of an instruction's result and of its three operands."""
    a, b, c = row(state, slot, ins.a), row(state, slot, ins.b), row(state, slot, ins.c)
    return row(state, slot, ins.d), a, b, c


@spliced
def draw(state: Any, limit: int) -> Any:
    """A number below `limit`, from a 64-bit linear congruential generator (Knuth's constants)."""
    scaled = np.uint64(state.random) * np.uint64(6364136223846793005)
    state.random = scaled + np.uint64(1442695040888963407)
    return ((state.random >> 33) & 0x7FFFFFFF) * limit >> 31


@spliced
def note(m: Machine, event: Occasion, pc: int, slot: int, lanes: int) -> Any:
    """The journal's next entry. It is kept only if the journal is being recorded."""
    state = m.state[0]
    entry = m.journal[state.recorded]
    entry.event, entry.pc, entry.slot, entry.lanes = event.value, pc, slot, lanes
    entry.marked, entry.first, entry.stride = 0, 0, 1
    if state.recording:
        entry.block = m.blocks[slot // state.warps_per_block].number
        state.recorded += 1
    return entry


@spliced
def stop(state: Any, status: Status, slot: int, lane: int, pc: int) -> None:
    state.status, state.slot, state.lane, state.pc = status.value, slot, lane, pc


@spliced
def make_runnable(m: Machine, slot: int) -> None:
    state, warp = m.state[0], m.warps[slot]
    if not warp.is_listed:
        warp.is_listed, m.runnable[state.runnable] = 1, slot
        state.runnable += 1


@spliced
def sight(m: Machine, kind: Sight, pc: int, slot: int, lane: int, first: int, second: int) -> None:
    """Note something that does not stop the run."""
    state, seen = m.state[0], m.sightings[pc, kind.value]
    block = m.blocks[slot // state.warps_per_block].number
    thread = (block * state.warps_per_block + slot % state.warps_per_block) * LANES + lane
    if not seen.count:
        seen.first, seen.second = first, second
    seen.count += 1
    is_new = seen.listed < _LISTED
    for index in range(seen.listed if is_new else 0):
        is_new &= seen.threads[index] != thread
    if is_new:
        seen.threads[seen.listed] = thread
        seen.listed += 1
