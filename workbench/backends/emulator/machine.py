"""The state of a running grid, as arrays of records that compiled code can work on."""

import enum
from typing import Any, Final, NamedTuple

import numpy as np

from workbench.backends.emulator.program import LANES
from workbench.numerics.formats import Array
from workbench.numerics.jit import inlined

# What memory that was never written holds: a NaN in every float format, and a glaring integer.
POISON: Final = 0x7FFF_7FFF_7FFF_7FFF

# Every array has a window of addresses to itself, so a stray index never finds another array.
SMALL_WINDOW: Final = 24  # Bits. Shared and local addresses must fit in 32.
LARGE_WINDOW: Final = 44


def records(*names: str, **others: Any) -> np.dtype[Any]:
    return np.dtype([*((name, np.int64) for name in names), *others.items()], align=True)


Status = enum.IntEnum(
    "Status",
    "RUNNING FINISHED PAUSED PRINTING"
    # The faults.
    " REFUSED OUT_OF_BOUNDS MISALIGNED NOT_A_MEMBER DIVERGENT_BARRIER DEADLOCK ENDLESS",
    start=0,
)


class Event(enum.IntEnum):
    EXECUTED = 0  # For an access, `detail` has each lane's place in memory.
    MET = enum.auto()  # `detail` has 32 * each lane's pc + the lane whose value it took.
    BLOCK_STARTED = enum.auto()
    BLOCK_SYNCED = enum.auto()
    GRID_SYNCED = enum.auto()


class Recording(enum.IntEnum):
    NOTHING = 0
    MEMORY = 1  # Accesses, and whatever orders them.
    EVERYTHING = 2


STATE: Final = records(
    *("blocks", "blocks_x", "blocks_y", "threads", "warps_per_block", "constants", "own_registers"),
    *("shared_start", "shared_bytes", "local_start", "local_bytes", "patience", "recording"),
    *("watched_block", "random", "started", "runnable", "at_grid_barrier", "recorded"),
    *("steps", "last_exit", "last_change", "favoured"),
    *("status", "slot", "lane", "pc", "address"),  # Why it stopped, and where.
)
# `alive`, `meeting` and `parked` are masks of lanes. A waiting lane's pc is one past the wait.
WARP: Final = records("alive", "meeting", "parked", "is_listed", "strain", pcs=(np.int32, LANES))
BLOCK: Final = records("number", "parked", "exited", "barrier")
REGION: Final = records("address", "size", "start", "per_block", "per_thread", "is_written")
# Lanes act in the order first, first + stride, ... modulo 32. `marked` are those for which a swap
# failed, or a selection took its second value.
ENTRY: Final = records(
    "event", "pc", "slot", "block", "lanes", "marked", "first", "stride", detail=(np.int64, LANES)
)


class Machine(NamedTuple):
    """Blocks take turns in a few places, and each place has slots for the block's warps."""

    state: Array
    code: Array
    registers: Array  # A row of 32 lanes for each constant, then for each register of each slot.
    warps: Array
    blocks: Array
    runnable: Array
    regions: Array
    memory: Array
    journal: Array


@inlined
def row(state: Any, slot: int, register: int) -> Any:
    return register if register < state.constants else register + slot * state.own_registers


@inlined
def rows(state: Any, slot: int, ins: Any) -> tuple[int, int, int, int]:
    """Those of an instruction's result and of its three operands."""
    a, b, c = row(state, slot, ins.a), row(state, slot, ins.b), row(state, slot, ins.c)
    return row(state, slot, ins.d), a, b, c


@inlined
def draw(state: Any, limit: int) -> Any:
    """A number below `limit`, from a 64-bit linear congruential generator (Knuth's constants)."""
    scaled = np.uint64(state.random) * np.uint64(6364136223846793005)
    state.random = scaled + np.uint64(1442695040888963407)
    return ((state.random >> 33) & 0x7FFFFFFF) * limit >> 31


@inlined
def note(m: Machine, event: Event, pc: int, slot: int, lanes: int) -> Any:
    """The journal's next entry. It is kept only if the journal is being recorded."""
    state = m.state[0]
    entry = m.journal[state.recorded]
    entry.event, entry.pc, entry.slot, entry.lanes = event.value, pc, slot, lanes
    entry.marked, entry.first, entry.stride = 0, 0, 1
    if state.recording:
        entry.block = m.blocks[slot // state.warps_per_block].number
        state.recorded += 1
    return entry


@inlined
def stop(state: Any, status: Status, slot: int, lane: int, pc: int) -> None:
    state.status, state.slot, state.lane, state.pc = status.value, slot, lane, pc


@inlined
def make_runnable(m: Machine, slot: int) -> None:
    state, warp = m.state[0], m.warps[slot]
    if not warp.is_listed:
        warp.is_listed, m.runnable[state.runnable] = 1, slot
        state.runnable += 1
