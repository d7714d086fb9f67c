"""Follow the elements of one array through a journal.

Each register and each granule of memory has a tag: 0 if it owes nothing to the array, else a node
of the growing forest. Node i + 1 is element i. What is made from one node, such as half of it or
its square, keeps the tag. Where two meet, a new node joins them.
"""

from typing import Any, Final, NamedTuple

from workbench.backends.emulator.machine import Event, records, row, rows
from workbench.backends.emulator.program import LANES, Code
from workbench.numerics.formats import Array
from workbench.numerics.jit import inlined, kernel

FOREST: Final = records("nodes", "granule", "constants", "own_registers")
JOIN: Final = records("left", "right", "code")
ROOM: Final = 16 * LANES  # The most nodes that one entry can add.


class Tags(NamedTuple):
    state: Array
    code: Array
    registers: Array
    memory: Array
    joins: Array


@inlined
def _new_node(t: Tags, left: int, right: int, code: int) -> Any:
    state = t.state[0]
    node = t.joins[state.nodes]
    node.left, node.right, node.code = left, right, code
    state.nodes += 1
    return state.nodes - 1


@inlined
def _join(t: Tags, left: int, right: int, code: int) -> Any:
    """A node that is added to itself counts twice. Its two halves, put together, do not."""
    if left and right and (left != right or code in (Code.ADD.value, Code.FLOAT_ADD.value)):
        return _new_node(t, left, right, code)
    return max(left, right)


@inlined
def _computed(t: Tags, ins: Any, a: int, b: int, c: int, is_marked: bool) -> Any:
    if ins.code == Code.SELECT:
        return b if is_marked else a
    if ins.code in (Code.COMPARE.value, Code.FLOAT_COMPARE.value):
        return 0
    if ins.code == Code.FMA:
        return _join(t, _join(t, a, b, Code.FLOAT_MULTIPLY.value), c, Code.FLOAT_ADD.value)
    return _join(t, _join(t, a, b, ins.code), c, ins.code)


@inlined
def _accessed(t: Tags, ins: Any, at: int, b: int, c: int, has_failed: bool) -> Any:
    granule, old = t.state[0].granule, 0
    cells = range(at // granule, (at + ins.bits // 8) // granule)
    for cell in cells:
        old = _join(t, old, t.memory[cell], Code.INSERT.value) if ins.code != Code.STORE else 0
    if ins.code == Code.LOAD or has_failed:
        return old
    new = c if ins.mode == Code.COMPARE else b
    if ins.code == Code.ATOMIC and ins.mode > Code.COMPARE:
        new = _join(t, old, b, ins.mode)
    for cell in cells:
        t.memory[cell] = new
    return old


@inlined
def _met(t: Tags, entry: Any) -> None:
    """What a shuffle takes from an absent lane is a node of its own, with no leaves."""
    state, tags, offered = t.state[0], t.registers, t.registers[-1]
    is_shuffle = t.code[entry.pc].code == Code.SHUFFLE
    for lane in range(LANES):  # Into a spare row first, since a result may overwrite an operand.
        if not is_shuffle:
            offered[lane] = 0
        elif entry.lanes >> lane & 1:
            operand = t.code[entry.detail[lane] // LANES].a
            offered[lane] = tags[row(state, entry.slot, operand), lane]
        else:
            offered[lane] = _new_node(t, 0, 0, Code.SHUFFLE.value)
    for lane in range(LANES):
        if entry.lanes >> lane & 1:
            pc, source = divmod(entry.detail[lane], LANES)
            tags[row(state, entry.slot, t.code[pc].d), lane] = offered[source]


@inlined
def _executed(t: Tags, entry: Any) -> None:
    ins, tags = t.code[entry.pc], t.registers
    d, a, b, c = rows(t.state[0], entry.slot, ins)
    for turn in range(LANES):
        lane = (entry.first + turn * entry.stride) % LANES
        if entry.lanes >> lane & 1:
            first, second, third = tags[a, lane], tags[b, lane], tags[c, lane]
            is_marked, tag = entry.marked >> lane & 1 != 0, 0
            if Code.LOAD <= ins.code <= Code.ATOMIC:
                tag = _accessed(t, ins, entry.detail[lane], second, third, is_marked)
            elif first | second | third:
                tag = _computed(t, ins, first, second, third, is_marked)
            tags[d if ins.d else -1, lane] = tag


@kernel
def follow_journal(t: Tags, journal: Array) -> int:
    """Returns how many entries it got through before it needed more room."""
    for index in range(len(journal)):
        if t.state[0].nodes + ROOM > len(t.joins):
            return index
        if journal[index].event == Event.MET:
            _met(t, journal[index])
        elif journal[index].event == Event.EXECUTED:
            _executed(t, journal[index])
    return len(journal)
