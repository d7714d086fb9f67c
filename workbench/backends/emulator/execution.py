"""One instruction for the lanes of one warp: arithmetic, or an access to memory."""

from typing import Any

from workbench.backends.emulator.arithmetic import any_float, any_integer, common_integer, extended
from workbench.backends.emulator.machine import (
    LARGE_WINDOW,
    SMALL_WINDOW,
    Event,
    Machine,
    Recording,
    Status,
    draw,
    note,
    row,
    rows,
    stop,
)
from workbench.backends.emulator.program import LANES, Code
from workbench.numerics.formats import Array
from workbench.numerics.jit import inlined


@inlined
def _in_all_lanes(
    code: Code, ins: Any, registers: Array, places: tuple[int, ...], lanes: int
) -> None:
    """With a constant `code` and no branch on the lane, this loop becomes a few vector steps."""
    d, a, b, c = places
    mode, bits, is_signed = ins.mode, ins.bits, ins.signed
    for lane in range(LANES):
        operands = registers[a, lane], registers[b, lane], registers[c, lane]
        result = common_integer(code.value, mode, bits, is_signed, *operands)
        registers[d, lane] = result if lanes >> lane & 1 else registers[d, lane]


@inlined
def _try_in_all_lanes(ins: Any, registers: Array, places: tuple[int, ...], lanes: int) -> bool:
    if ins.code == Code.MOVE:
        _in_all_lanes(Code.MOVE, ins, registers, places, lanes)
    elif ins.code == Code.ADD:
        _in_all_lanes(Code.ADD, ins, registers, places, lanes)
    elif ins.code == Code.COMPARE:
        _in_all_lanes(Code.COMPARE, ins, registers, places, lanes)
    elif ins.code == Code.SELECT:
        _in_all_lanes(Code.SELECT, ins, registers, places, lanes)
    elif ins.code == Code.SHIFT_LEFT:
        _in_all_lanes(Code.SHIFT_LEFT, ins, registers, places, lanes)
    elif ins.code == Code.SHIFT_RIGHT:
        _in_all_lanes(Code.SHIFT_RIGHT, ins, registers, places, lanes)
    elif ins.code == Code.AND:
        _in_all_lanes(Code.AND, ins, registers, places, lanes)
    else:
        return False
    return True


@inlined
def compute(m: Machine, slot: int, pc: int, lanes: int) -> None:
    state, ins, registers = m.state[0], m.code[pc], m.registers
    d, a, b, c = rows(state, slot, ins)
    if state.recording == Recording.EVERYTHING:
        entry = note(m, Event.EXECUTED, pc, slot, lanes)
        for lane in range(LANES if ins.code == Code.SELECT else 0):
            entry.marked |= (not registers[c, lane]) << lane
    if _try_in_all_lanes(ins, registers, (d, a, b, c), lanes):
        return
    code, mode, bits, e = ins.code, ins.mode, ins.bits, row(state, slot, ins.e)
    flags = ins.signed, ins.flushes, ins.saturates
    for lane in range(LANES):
        if lanes >> lane & 1:
            x, y, z = registers[a, lane], registers[b, lane], registers[c, lane]
            if code >= Code.FLOAT_ADD:
                result = any_float(code, mode, bits, ins.to_bits, flags, x, y, z)
            else:
                result = any_integer(code, mode, bits, flags[0], x, y, z, registers[e, lane])
            registers[d, lane] = result


@inlined
def _load(memory: Array, at: int, bits: int) -> Any:
    return extended(memory[at >> 3] >> (8 * (at & 7)), bits, False)


@inlined
def _store(memory: Array, at: int, bits: int, value: int) -> Any:
    """Returns whether anything changed."""
    change = extended(_load(memory, at, bits) ^ value, bits, False)
    memory[at >> 3] ^= change << (8 * (at & 7))
    return change != 0


@inlined
def _atomically(ins: Any, old: int, value: int, swapped: int, is_global: bool) -> Any:
    if ins.mode == Code.MOVE:
        return value
    if ins.mode == Code.COMPARE:
        return swapped if old == extended(value, ins.bits, False) else old
    if ins.mode < Code.FLOAT_ADD:
        return any_integer(ins.mode, ins.mode, ins.bits, ins.signed, old, value, 0, 0)
    # The hardware flushes subnormals in this one case.
    flags = False, is_global and ins.bits == 32, False
    return any_float(Code.FLOAT_ADD.value, 0, ins.bits, ins.bits, flags, old, value, 0)


@inlined
def access(m: Machine, slot: int, pc: int, lanes: int) -> None:
    state, ins, registers = m.state[0], m.code[pc], m.registers
    d, a, b, c = rows(state, slot, ins)
    place, entry = slot // state.warps_per_block, note(m, Event.EXECUTED, pc, slot, lanes)
    if ins.code != Code.LOAD:  # Lanes that write to one address do so in no set order.
        entry.first, entry.stride = draw(state, LANES), 2 * draw(state, LANES // 2) + 1
    for turn in range(LANES):
        lane = (entry.first + turn * entry.stride) & (LANES - 1)
        if not lanes >> lane & 1:
            continue
        address = registers[a, lane] + ins.offset
        window = address >> (LARGE_WINDOW if address >> 32 else SMALL_WINDOW)
        region = m.regions[window if 0 <= window < len(m.regions) else 0]
        offset = address - region.address
        is_outside = offset < 0 or offset > region.size - ins.bits // 8
        if is_outside or address & (ins.alignment - 1):
            stop(state, Status.OUT_OF_BOUNDS if is_outside else Status.MISALIGNED, slot, lane, pc)
            state.address = address
            return
        own = place * region.per_block + (slot * LANES + lane) * region.per_thread
        entry.detail[lane] = at = region.start + own + offset
        old, new = _load(m.memory, at, ins.bits), registers[b, lane]
        if ins.code == Code.ATOMIC:
            has_failed = ins.mode == Code.COMPARE and old != extended(new, ins.bits, False)
            entry.marked |= has_failed << lane
            new = _atomically(ins, old, new, registers[c, lane], region.per_block == 0)
        if ins.code != Code.STORE:
            registers[d, lane] = extended(old, ins.bits, ins.signed)
        if ins.code != Code.LOAD:
            region.is_written = 1
            if _store(m.memory, at, ins.bits, new):
                state.last_change = state.steps
