"""The order in which a run added the elements of one array, from the `tags` that they leave."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from workbench.arrays.adapter import Array
from workbench.emulator.analyses.tags import FOREST, JOIN, ROOM, Tags, follow_journal
from workbench.emulator.errors import NoOrderError
from workbench.emulator.machine.launch import Launch
from workbench.emulator.machine.state import Detail, Machine, Occasion
from workbench.emulator.ptx.bytecode import BFLOAT, LANES, Code
from workbench.numerics.jit import kernel
from workbench.orders import Order
from workbench.orders.traced import TracedOrder
from workbench.orders.trees import check_size

_WIDTHS: Final = (BFLOAT, 16, 32, 64)  # As `orders.evaluator.WIDTHS` has them.
_COMBINING: Final = {Code.ADD, Code.MULTIPLY, Code.FLOAT_ADD, Code.FLOAT_MULTIPLY}
_COMBINING.update((Code.AND, Code.OR, Code.XOR))


@kernel
def _count_uses(joins: Array, leaves: int, root: int) -> Array:
    """How often each node goes into the root, up to 2."""
    uses = np.zeros(max(root, leaves) + 1, np.int64)
    uses[root] = 1
    for node in range(root, leaves, -1):
        for child in (joins[node].left, joins[node].right):
            uses[child] = min(uses[child] + uses[node], 2)
    return uses


class Tracer:
    """Plays the launches again, with the elements of `x` tagged."""

    def __init__(self, launches: Sequence[Launch], x: Array, watched_block: int = -1) -> None:
        check_size(x.size)
        if not any(launch.memory.snapshot.places_of(x) is not None for launch in launches):
            raise ValueError("x must be an array that was passed to the kernel, or a view of one")
        self._launches, self._leaves = launches, x.size
        self._joins, self.nodes = np.zeros(2 * x.size + 2 * ROOM, JOIN), x.size + 1
        self._finals: list[Array] = []  # After each launch, the tags of its memory.
        for launch in launches:
            self._begin(launch, x)
            launch.replay(Detail.EVERYTHING, self._listen, watched_block)
            self._finals.append(self.tags.memory)

    def _begin(self, launch: Launch, x: Array) -> None:
        program, self._launch = launch.program, launch
        granule, constants = program.granule, len(program.constants)
        memory = np.zeros(launch.memory.size // granule, np.int64)
        given = ((each, self.tags_of(each)) for each in launch.memory.snapshot.arrays)
        for array, tags in [(x, np.arange(1, x.size + 1)), *given]:
            if tags is not None and (places := launch.memory.snapshot.places_of(array)) is not None:
                for part in range(0, array.itemsize, granule):
                    memory[(places + part) // granule] = tags
        own, slots = program.registers - constants, launch.places * launch.geometry.warps_per_block
        registers = np.zeros((constants + slots * own + 1, LANES), np.int64)
        state = np.array([(self.nodes, granule, constants, own)], FOREST)
        self.tags = Tags(state, program.code, registers, memory, self._joins)

    def _listen(self, _machine: Machine, journal: Array) -> None:
        memory, granule = self._launch.memory, self._launch.program.granule
        # A block must not inherit the tags that the last one in its place left in shared memory.
        starts = np.flatnonzero(journal["event"] == Occasion.BLOCK_STARTED)
        for piece in filter(len, np.split(journal, starts)):
            if piece["event"][0] == Occasion.BLOCK_STARTED:
                place = piece["slot"][0] // self._launch.geometry.warps_per_block
                start = memory.shared_start + place * memory.shared_bytes
                self.tags.memory[start // granule : (start + memory.shared_bytes) // granule] = 0
            while len(piece := piece[follow_journal(self.tags, piece) :]):
                self._joins = np.concatenate([self._joins, np.zeros_like(self._joins)])
                self.tags = self.tags._replace(joins=self._joins)
        self.nodes = int(self.tags.state["nodes"][0])

    def tags_of(self, array: Array) -> Array | None:
        """The tags of an array's elements after the last launch so far that had it."""
        for launch, tags in reversed(list(zip(self._launches, self._finals, strict=False))):
            if (places := launch.memory.snapshot.places_of(array)) is not None:
                return np.asarray(tags[places // launch.program.granule])
        return None

    def roots(self, out: Array) -> list[int]:
        if (tags := self.tags_of(out)) is None:
            raise ValueError("out must be an array that was passed to the kernel, or a view of one")
        return [int(tag) for tag in tags]

    def tree(self, roots: Sequence[int]) -> tuple[Order, Array, Array]:
        """The order that folds these nodes, the elements that are its leaves, and its joins."""
        present = [root for root in roots if root]
        if not present:
            raise NoOrderError("no element of x was added into that result")
        root, joins = present[0], np.append(self._joins[: self.nodes], np.zeros(len(present), JOIN))
        for node, other in enumerate(present[1:], start=self.nodes):
            joins[node], root = (root, other, 0, 0), node
        uses = _count_uses(joins, self._leaves, root)
        nodes = np.flatnonzero(uses[1:]) + 1
        if (joins["code"][nodes] == Code.SHUFFLE).any():
            raise NoOrderError(
                "that result is undefined: a value in it was shuffled from a lane that had exited"
                " or was not in the mask"
            )
        if (joins["code"][nodes] == Code.SERVICE).any():
            raise NoOrderError(
                "that result comes out of a tensor core, which adds many terms in one step",
                ", so no tree of pairs describes it; wb.tensor_cores shows how it adds",
            )
        if len(twice := np.flatnonzero(uses[1 : self._leaves + 1] > 1)):
            raise NoOrderError(
                f"element {twice[0]} of x reaches that result more than once",
                ", so it has no order: it is counted twice, or goes through a function such as exp",
            )
        leaves, inner = np.split(nodes, [np.searchsorted(nodes, self._leaves + 1)])
        is_rounding = joins["code"][inner] == Code.CONVERT
        roundings, inner = inner[is_rounding], inner[~is_rounding]
        codes = set(np.unique(joins["code"][inner]).tolist()) - {0}
        if len(codes) > 1 or not codes <= _COMBINING:
            names = sorted(Code(code).name.lower().removeprefix("float_") for code in codes)
            met = f"they meet in {' and '.join(names)}"
            raise NoOrderError(f"that result is not one sum or product of elements of x: {met}")
        nodes = np.concatenate([leaves, inner])
        pairs = _unrounded(joins, np.column_stack([joins["left"][inner], joins["right"][inner]]))
        order = Order(children := np.searchsorted(nodes, pairs))
        table = np.column_stack([inner, children])
        if codes and codes <= {Code.FLOAT_ADD, Code.FLOAT_MULTIPLY}:
            numbers = np.concatenate([np.arange(order.n), numbers_in(order, table)])
            bits = np.full((2, len(nodes)), 64)  # What each is computed in, and then rounded to.
            bits[0, numbers[order.n :]] = joins["bits"][inner]
            rounded = numbers[np.searchsorted(nodes, _unrounded(joins, roundings))]
            np.minimum.at(bits[1], rounded, joins["bits"][roundings])
            if bits.all():  # A fold of several results was never done in any format.
                order = TracedOrder(order.children, *np.searchsorted(_WIDTHS, bits))
        return order, leaves - 1, table

    def unrounded(self, tags: Array) -> Array:
        return _unrounded(self._joins, tags)


def _unrounded(joins: Array, tags: Array) -> Array:
    while (is_rounding := joins["code"][tags] == Code.CONVERT).any():
        tags = np.where(is_rounding, joins["left"][tags], tags)
    return tags


def numbers_in(order: Order, joins: Array) -> Array:
    """The number that `order` gives each join: it renumbers them, but keeps the leaves."""
    parents = np.empty(2 * order.n - 1, np.int64)
    parents[order.children] = np.arange(order.n, 2 * order.n - 1)[:, None]
    numbers = np.arange(2 * order.n - 1)
    for node, child in enumerate(joins[:, 1], start=order.n):
        numbers[node] = parents[numbers[child]]
    return numbers[order.n :]
