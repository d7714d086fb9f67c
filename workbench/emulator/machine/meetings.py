"""Where threads wait for one another: shuffles, votes and barriers."""

from typing import Any

from workbench.emulator.machine.arithmetic import any_integer, count_ones, extended, trailing_zeros
from workbench.emulator.machine.state import (
    POISON,
    Machine,
    Occasion,
    Sight,
    Status,
    make_runnable,
    note,
    row,
    sight,
    stop,
)
from workbench.emulator.ptx.bytecode import ALL_LANES, LANES, Code, Mode
from workbench.numerics.jit import spliced


@spliced
def _awaited(m: Machine, slot: int, lane: int) -> Any:
    """The instruction at which a lane waits. Lanes can come to one meeting by different paths."""
    return m.code[m.warps[slot].pcs[lane] - 1]


@spliced
def _value(m: Machine, slot: int, lane: int, register: int) -> Any:
    return m.registers[row(m.state[0], slot, register), lane]


@spliced
def _source(mode: int, lane: int, operand: int, clamp: int) -> int:
    """The lane that a shuffle reads, or -1 if that is out of range."""
    operand, segment = operand & 31, clamp >> 8 & 31
    limit = lane & segment | clamp & 31 & ~segment
    if mode == Mode.UP:
        return lane - operand if lane - operand >= limit else -1
    if mode == Mode.INDEX:
        source = lane & segment | operand & ~segment
    else:
        source = lane + operand if mode == Mode.DOWN else lane ^ operand
    return source if source <= limit else -1


@spliced
def _verdict(mode: int, ayes: int, voters: int) -> int:
    if mode == Mode.ALL:
        return int(ayes == voters)
    if mode == Mode.ANY:
        return int(ayes != 0)
    return int(ayes == 0 or ayes == voters) if mode == Mode.UNIFORM else ayes


@spliced
def _meet(m: Machine, slot: int, lanes: int) -> None:
    state, warp = m.state[0], m.warps[slot]
    pc = warp.pcs[trailing_zeros((lanes,))] - 1
    entry, ayes = note(m, Occasion.MET, pc, slot, lanes), 0
    offered = m.journal[-1].detail  # A spare entry, since a result may overwrite an operand.
    for lane in range(LANES):
        offered[lane] = POISON  # What an absent lane holds is undefined.
        if lanes >> lane & 1:
            ins = _awaited(m, slot, lane)
            offered[lane] = extended(_value(m, slot, lane, ins.a), ins.bits, False)
            ayes |= (offered[lane] != 0) << lane
    for lane in range(LANES):
        if not lanes >> lane & 1:
            continue
        ins, source, is_true = _awaited(m, slot, lane), lane, False
        result = _verdict(ins.mode, ayes, lanes)
        if ins.code == Code.SHUFFLE:
            operand, clamp = _value(m, slot, lane, ins.b), _value(m, slot, lane, ins.c)
            found = _source(ins.mode, lane, operand, clamp)
            source, is_true = found if found >= 0 else lane, found >= 0
            result = offered[source]
        elif ins.code == Code.MATCH:
            alike = 0
            for other in range(LANES):
                alike |= (offered[other] == offered[lane]) << other & lanes
            is_true = alike == lanes
            result = alike if is_true or ins.mode == Mode.ANY else 0
        elif ins.code == Code.REDUCE:
            result = offered[lane]
            for other in range(LANES):
                if other != lane and lanes >> other & 1:
                    result = any_integer(ins.mode, 0, 32, ins.signed, result, offered[other], 0, 0)
        entry.detail[lane] = (warp.pcs[lane] - 1) * LANES + source
        if ins.d:
            m.registers[row(state, slot, ins.d), lane] = result
        if ins.p:
            m.registers[row(state, slot, ins.p), lane] = is_true
    warp.meeting &= ~lanes


@spliced
def hold_meetings(m: Machine, slot: int) -> None:
    """Let each group of lanes go on once all of its members that have not exited are there."""
    warp = m.warps[slot]
    unseen = warp.meeting
    while unseen:
        leader = trailing_zeros((unseen,))
        first = _awaited(m, slot, leader)
        present = 0
        members = _value(m, slot, leader, first.e) & ALL_LANES
        for lane in range(LANES):
            if unseen >> lane & 1:
                ins = _awaited(m, slot, lane)
                is_alike = ins.code == first.code and ins.mode == first.mode
                has_same_members = _value(m, slot, lane, ins.e) & ALL_LANES == members
                present |= (is_alike and has_same_members) << lane
        if present & ~members:
            stranger = trailing_zeros((present & ~members,))
            stop(m.state[0], Status.NOT_IN_MASK, slot, stranger, warp.pcs[stranger] - 1)
            return
        if present == members & warp.alive:
            _meet(m, slot, present)
        unseen &= ~present


@spliced
def _release(m: Machine, first: int, count: int) -> None:
    for slot in range(first, first + count):
        m.warps[slot].parked = 0
        m.blocks[slot // m.state[0].warps_per_block].parked = 0
        make_runnable(m, slot)


@spliced
def _count_votes(m: Machine, first: int, mode: int) -> None:
    state, ayes, voters = m.state[0], 0, 0
    for thread in range(state.threads):
        slot, lane = first + thread // LANES, thread % LANES
        if m.warps[slot].alive >> lane & 1:
            ayes += _value(m, slot, lane, _awaited(m, slot, lane).a) != 0
            voters += 1
    verdict = _verdict(mode, ayes, voters)
    for thread in range(state.threads):
        slot, lane = first + thread // LANES, thread % LANES
        if m.warps[slot].alive >> lane & 1:
            m.registers[row(state, slot, _awaited(m, slot, lane).d), lane] = verdict


@spliced
def arrive_at_barrier(m: Machine, slot: int, pc: int, lanes: int) -> None:
    state, ins = m.state[0], m.code[pc]
    block, leader = m.blocks[slot // state.warps_per_block], trailing_zeros((lanes,))
    other = m.code[block.barrier]
    if block.parked:
        if other.offset != ins.offset or other.code != ins.code or other.mode != ins.mode:
            stop(state, Status.DIVERGENT_BARRIER, slot, leader, pc)
            return
        if other.site != ins.site:
            sight(m, Sight.OTHER_CALL, pc, slot, leader, block.barrier, 0)
    m.warps[slot].parked |= lanes
    block.parked, block.barrier = block.parked + count_ones((lanes,)), pc


@spliced
def open_barrier(m: Machine, place: int) -> None:
    """Once every thread of a block waits at it or has left the kernel."""
    state, block = m.state[0], m.blocks[place]
    first, pc = place * state.warps_per_block, block.barrier
    ins = m.code[pc]
    for thread in range(state.threads if block.exited else 0):
        slot, lane = first + thread // LANES, thread % LANES
        if not m.warps[slot].alive >> lane & 1:
            sight(m, Sight.EARLY_EXIT, pc, slot, lane, block.exited, 0)
    if ins.code == Code.GRID_BARRIER and not m.warps[first].alive & 1:
        stop(state, Status.DIVERGENT_BARRIER, first, 0, pc)
        return
    note(m, Occasion.BLOCK_SYNCED, pc, first, ALL_LANES)
    if ins.mode:
        _count_votes(m, first, ins.mode)
    if ins.code == Code.BARRIER:
        _release(m, first, state.warps_per_block)
        return
    state.at_grid_barrier += 1
    if state.at_grid_barrier == state.blocks:
        state.at_grid_barrier = 0
        note(m, Occasion.GRID_SYNCED, pc, first, ALL_LANES)
        _release(m, 0, len(m.warps))
