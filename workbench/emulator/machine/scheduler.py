"""Who runs next. A warp picked at random runs for a random while, and blocks start in order.

Each lane has its own program counter, as on Volta and later. The lanes that are furthest behind go
first, which brings a warp together again after a branch.
"""

from typing import Any, Final

from workbench.emulator.machine.arithmetic import count_ones, trailing_zeros
from workbench.emulator.machine.instructions import compute
from workbench.emulator.machine.meetings import arrive_at_barrier, hold_meetings, open_barrier
from workbench.emulator.machine.state import (
    EVERY_BLOCK,
    POISON,
    Detail,
    Machine,
    Occasion,
    Status,
    draw,
    make_runnable,
    note,
    row,
    stop,
)
from workbench.emulator.machine.traffic import access, check
from workbench.emulator.ptx.bytecode import ALL_LANES, LANES, Code
from workbench.numerics.jit import kernel, spliced

LONGEST_TURN: Final = 128
JOURNAL_MARGIN: Final = LONGEST_TURN + 2 * LANES  # The most entries that one turn can add.

_STEPS_BETWEEN_INTERRUPTS: Final = 1 << 20
_BYTES_BETWEEN_INTERRUPTS: Final = 1 << 28
_NOWHERE: Final = 1 << 30


@spliced
def _start_block(m: Machine, place: int) -> None:
    state, block = m.state[0], m.blocks[place]
    number, first = state.started, place * state.warps_per_block
    block.number, block.parked, block.exited = number, 0, 0
    state.started += 1
    row_number, across = divmod(number, state.blocks_x)
    index = across, row_number % state.blocks_y, row_number // state.blocks_y
    for slot in range(first, first + state.warps_per_block):
        warp = m.warps[slot]
        warp.alive = ALL_LANES >> max((slot - first + 1) * LANES - state.threads, 0)
        for lane in range(LANES):
            warp.pcs[lane] = 0
            for axis in range(3):
                m.registers[row(state, slot, state.constants + axis), lane] = index[axis]
        make_runnable(m, slot)
    local_bytes = state.local_bytes * state.warps_per_block * LANES
    for start, size in ((state.shared_start, state.shared_bytes), (state.local_start, local_bytes)):
        for word in range((start + place * size) // 8, (start + (place + 1) * size) // 8):
            m.memory[word] = POISON
            m.marks[word] = state.local_marks if word >= state.local_start // 8 else 0
    note(m, Occasion.BLOCK_STARTED, 0, first, ALL_LANES)


@spliced
def _ready(m: Machine, slot: int) -> Any:
    warp = m.warps[slot]
    return warp.alive & ~(warp.meeting | warp.parked)


@spliced
def _choose_lanes(m: Machine, slot: int) -> tuple[int, int, int]:
    """A program counter, the lanes that are at it, and the next one at which others wait to run."""
    state, warp = m.state[0], m.warps[slot]
    ready = _ready(m, slot)
    pc, floor = _NOWHERE, -1
    # Lanes that spin must not starve the lane for which they wait. So now and then, pass over all
    # lanes below a random one of the program counters, most often the highest.
    if warp.strain > 2:
        warp.strain = 0
        for lane in range(LANES):
            if ready >> lane & 1 and warp.pcs[lane] > floor + 1 and (floor < 0 or draw(state, 2)):
                floor = warp.pcs[lane] - 1
        floor = floor if draw(state, 4) else min(floor, warp.pcs[draw(state, LANES)] - 1)
    for lane in range(LANES):
        pc = min(pc, warp.pcs[lane] if ready >> lane & 1 and warp.pcs[lane] > floor else _NOWHERE)
    lanes, rejoin = 0, _NOWHERE
    for lane in range(LANES):
        lanes |= (warp.pcs[lane] == pc) << lane
        is_ahead = ready >> lane & 1 != 0 and warp.pcs[lane] > pc
        rejoin = min(rejoin, warp.pcs[lane] if is_ahead else _NOWHERE)
    return pc, lanes & ready, rejoin


@spliced
def _move(m: Machine, slot: int, lanes: int, pc: int) -> None:
    pcs = m.warps[slot].pcs
    for lane in range(LANES):
        pcs[lane] = pc if lanes >> lane & 1 else pcs[lane]


@spliced
def _leave(m: Machine, slot: int, pc: int, lanes: int) -> None:
    """The instructions after which these lanes do not simply go on."""
    state, warp, code = m.state[0], m.warps[slot], m.code[pc].code
    place = slot // state.warps_per_block
    block = m.blocks[place]
    if code <= Code.WARP_BARRIER:
        warp.meeting |= lanes
    elif code <= Code.GRID_BARRIER:
        arrive_at_barrier(m, slot, pc, lanes)
    elif code == Code.EXIT:
        state.last_exit = state.steps
        warp.alive &= ~lanes
        block.exited += count_ones((lanes,))
    else:
        stop(state, Status.REFUSED, slot, trailing_zeros((lanes,)), pc)
    if warp.meeting:
        hold_meetings(m, slot)
    if block.parked + block.exited == state.threads:
        if block.parked:
            open_barrier(m, place)
        elif state.started < state.blocks:
            _start_block(m, place)


@spliced
def _take_turn(m: Machine, slot: int) -> None:
    state, warp = m.state[0], m.warps[slot]
    pc, active, rejoin = _choose_lanes(m, slot)
    for _ in range(1 + draw(state, LONGEST_TURN)):
        ins, lanes, here = m.code[pc], active, pc
        pc += 1
        state.steps += 1
        if ins.guard:
            guard, holds = row(state, slot, ins.guard), 0
            for lane in range(LANES):
                holds |= (m.registers[guard, lane] & 1) << lane
            lanes &= ~holds if ins.guard_is_negated else holds
        if not lanes:
            pass
        elif ins.is_hosted:
            _move(m, slot, active, pc)
            if state.recording == Detail.EVERYTHING:
                note(m, Occasion.EXECUTED, here, slot, lanes)
            stop(state, Status.SERVING, slot, trailing_zeros((lanes,)), here)
            state.address = lanes
            return
        elif ins.code < Code.LOAD:
            compute(m, slot, here, lanes)
        elif ins.code < Code.FENCE:
            access(m, slot, here, lanes)
            if ins.scope or state.status:  # Another thread may be waiting for this, or we for it.
                break
        elif ins.code <= Code.AWAIT_COPIES:
            note(m, Occasion.EXECUTED, here, slot, lanes)
        elif ins.code <= Code.FORGET:
            check(m, slot, here, lanes)
            if state.status:
                break
        elif ins.code == Code.ACTIVE_MASK:
            for lane in range(LANES):
                if lanes >> lane & 1:
                    m.registers[row(state, slot, ins.d), lane] = lanes
            note(m, Occasion.EXECUTED, here, slot, lanes)
        elif ins.code == Code.BRANCH and lanes == active:
            pc = ins.offset
        else:
            _move(m, slot, active, pc)
            if ins.code == Code.BRANCH:
                _move(m, slot, lanes, ins.offset)
            else:
                _leave(m, slot, here, lanes)
            return
        if pc >= rejoin:
            break
    warp.strain = warp.strain + 1 if pc < rejoin < _NOWHERE else 0
    _move(m, slot, active, pc)


@spliced
def _with_favour(m: Machine, slot: int) -> int:
    """Once half the patience is gone, one block gets most turns, so that long work can end."""
    state = m.state[0]
    if state.steps - state.last_exit < state.favour_after:
        state.favoured = slot - slot % state.warps_per_block
    elif draw(state, 8):
        start = draw(state, state.warps_per_block)
        for turn in range(start, start + state.warps_per_block):
            other = state.favoured + turn % state.warps_per_block
            if _ready(m, other):
                return int(other)
    return slot


@spliced
def _is_watched(m: Machine, slot: int) -> Any:
    state = m.state[0]
    if state.watched_block < 0:
        return state.watched_block == EVERY_BLOCK
    return state.watched_block == m.blocks[slot // state.warps_per_block].number


@kernel
def advance(m: Machine) -> None:
    """Run until the status changes or the journal fills, or until it is time for an interrupt."""
    state = m.state[0]
    while state.started < len(m.blocks):
        _start_block(m, state.started)
    state.status, goal = Status.RUNNING.value, state.steps + _STEPS_BETWEEN_INTERRUPTS
    # A new block's memory has to be filled, which takes time but no steps.
    filled = 1 + state.shared_bytes + state.local_bytes * state.warps_per_block * LANES
    last = state.started + _BYTES_BETWEEN_INTERRUPTS // filled
    room = len(m.journal) - JOURNAL_MARGIN
    while not state.status and state.steps < goal and state.recorded < room:
        if state.started > last:
            return
        if not state.runnable:
            is_stuck = False
            for slot in range(len(m.warps)):
                is_stuck |= m.warps[slot].alive != 0
            state.status = (Status.DEADLOCK if is_stuck else Status.FINISHED).value
        elif state.steps - state.last_exit > state.patience:
            state.status = Status.ENDLESS.value
        else:
            index = draw(state, state.runnable)
            slot = m.runnable[index]
            if _ready(m, slot):
                slot = _with_favour(m, slot)
                is_watched = _is_watched(m, slot)
                _take_turn(m, slot)
                if is_watched and not state.status:  # Between turns, so the schedule is the same.
                    state.status = Status.PAUSED.value
            else:
                state.runnable -= 1
                m.warps[slot].is_listed, m.runnable[index] = 0, m.runnable[state.runnable]
