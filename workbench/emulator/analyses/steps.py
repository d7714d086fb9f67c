"""A run's shuffles, barriers and writes, each with how far the sum had come."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, NamedTuple

import numpy as np

from workbench.arrays.adapter import Array
from workbench.emulator.analyses.tracing import Tracer, numbers_in
from workbench.emulator.errors import Location
from workbench.emulator.machine.launch import Launch
from workbench.emulator.machine.state import EVERY_BLOCK, POISON, Machine, Occasion, Status
from workbench.emulator.ptx.bytecode import LANES, Code
from workbench.lazy import drawn_by
from workbench.numerics.jit import kernel
from workbench.orders import Order

MOST_STEPS: Final = 2000

_LANES: Final = np.arange(LANES)
_FOR_EVER: Final = 1 << 62


class Shuffle(NamedTuple):
    warp: int
    values: Array  # What each lane offers.
    sources: Array  # Whose value each lane takes, or -1 if it is absent.
    counts: Array  # Whether what a lane takes is on its way to a result.
    is_live: Array  # Whether what it offers is, be it through this shuffle or a later one.
    additions: int = 0  # Those that it prepares in the step's own tree.


class WarpWrite(NamedTuple):
    """A warp's store or atomic."""

    warp: int
    array: str | None  # None for the block's shared memory.
    indices: Array  # The element that each lane writes, or -1.
    values: Array | None  # What each lane brings. None unless it is one whole element.
    verb: str  # "store", or for an atomic "add" or "update".
    is_result: bool  # Whether it puts the finished sum in its place.


class WrittenArray(NamedTuple):
    """An array in global memory that the launch writes to."""

    name: str
    size: int
    first: Array  # A warp's worth of its elements.


@drawn_by("views.steps:paint_step")
@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """A shuffle, a barrier, a write, or the end of the run. Memory is as the step leaves it."""

    number: int
    location: Location | None  # None at the end.
    shuffle: Shuffle | None
    shared: Array  # The block's shared memory, read in the type of the data.
    order: Order
    is_done: Array  # For each node of the order, whether it has been computed yet.
    write: WarpWrite | None
    block: int
    blocks: int  # In the launch.
    neighbour: Array | None  # The shared memory of block `block ^ 1`, if that is followed too.
    arrays: tuple[WrittenArray, ...]
    results: Array | None  # At the end, what the sum came to: one total, or a few to be folded.

    def _renamed(self, names: Mapping[str, str]) -> "Step":
        arrays = tuple(each._replace(name=names[each.name]) for each in self.arrays)
        if (write := self.write) and write.array:
            write = write._replace(array=names[write.array])
        return replace(self, arrays=arrays, write=write)

    def __repr__(self) -> str:
        where = f" of block {self.block}" if self.blocks > 1 else ""
        what = "the end" if self.location is None else f"a barrier{where}"
        if self.shuffle:
            what = f"warp {self.shuffle.warp}{where} shuffles"
        elif write := self.write:
            deed = "stores to" if write.verb == "store" else "does an atomic on"
            what = f"warp {write.warp}{where} {deed} {write.array or 'shared memory'}"
        done = np.count_nonzero(self.is_done[self.order.n :])
        return f"step {self.number}: {what}; {done} of {self.order.n - 1} additions are done"


class _Pause(NamedTuple):
    """What is known of a step while the run is still going."""

    location: Location | None
    shuffle: Shuffle | None  # With tags in place of `counts` and `is_live`.
    write: WarpWrite | None
    block: int
    blocks: int
    shared: Array
    neighbour: Array | None
    arrays: tuple[WrittenArray, ...]
    nodes: int
    result_tag: int  # What the result's place holds, if this step wrote it.


@kernel
def _find_last_uses(joins: Array, last_uses: Array) -> None:
    """From the nodes that are kept, mark each below with the latest join that needs it."""
    for node in range(len(last_uses) - 1, 0, -1):
        if last_uses[node]:
            for child in (joins[node].left, joins[node].right):
                last_uses[child] = max(last_uses[child], node)
    last_uses[0] = 0


class _Stepper(Tracer):
    """The run pauses after each turn. A turn ends at any meeting or atomic, but not at a store.

    So stores are played from the journal into a copy of memory, and the rest is read off directly.
    """

    def __init__(self, launches: Sequence[Launch], x: Array, out: Array, block: int) -> None:
        self._dtype, self._out, self._block = x.dtype, out, block
        self.pauses: list[_Pause] = []
        self.results, self.final_arrays = out.flatten(), tuple[WrittenArray, ...]()
        super().__init__(launches, x, block)

    def _begin(self, launch: Launch, x: Array) -> None:
        super()._begin(launch, x)
        snapshot = launch.memory.snapshot
        written = [each for each in snapshot.areas if each.address in launch.written]
        self._arrays = {
            label.name: array
            for label, array in zip(snapshot.labels, snapshot.arrays, strict=True)
            if array.dtype.kind in "iuf"
            and any(0 <= label.start - each.start < each.size for each in written)
        }
        self._copy = np.zeros(launch.memory.local_start, np.uint8)
        self._copy[: len(snapshot.contents)] = snapshot.contents
        self._shared_size = sum(area.size for area in launch.memory.areas if area.per_block)
        self._shared: dict[int, Array] = {}  # By block, as last seen.
        self._result_places = snapshot.places_of(self._out)

    def _listen(self, machine: Machine, journal: Array) -> None:
        events, codes = journal["event"], machine.code["code"][journal["pc"]]
        is_step = (events == Occasion.BLOCK_SYNCED) | (events == Occasion.MET) & (
            codes == Code.SHUFFLE
        )
        if self._block == EVERY_BLOCK:
            is_write = (codes == Code.STORE) | (codes == Code.ATOMIC)
            is_step |= (events == Occasion.EXECUTED) & is_write | (events == Occasion.BLOCK_STARTED)
        else:
            is_step &= journal["block"] == self._block
        start = 0
        for stop in (np.flatnonzero(is_step) + 1).tolist():
            super()._listen(machine, journal[start:stop])
            self._take(machine, journal[stop - 1])
            start = stop
        super()._listen(machine, journal[start:])
        if self._result_places is not None and machine.state[0]["status"] == Status.FINISHED:
            self.results = self._view(machine.memory.view(np.uint8), self._out).flatten()
            self.final_arrays = self._contents(machine.memory.view(np.uint8))

    def _view(self, buffer: Array, array: Array) -> Array:
        return self._launch.memory.snapshot.view(buffer, array)

    def _contents(self, buffer: Array) -> tuple[WrittenArray, ...]:
        return tuple(
            WrittenArray(name, array.size, self._view(buffer, array).flat[:LANES])
            for name, array in self._arrays.items()
        )

    def _take(self, machine: Machine, entry: Any) -> None:
        launch, ins = self._launch, machine.code[entry["pc"]]
        place, warp = divmod(int(entry["slot"]), launch.geometry.warps_per_block)
        start = launch.memory.shared_start + place * launch.memory.shared_bytes
        own = slice(start, start + self._shared_size // 4 * 4)
        if entry["event"] == Occasion.BLOCK_STARTED:
            self._copy[own].view(np.uint32)[:] = POISON % 2**32
            return
        is_there = entry["lanes"] >> _LANES & 1 > 0
        if ins["code"] == Code.STORE:
            self._store(entry, is_there, ins["bits"] // 8)
        else:
            memory = machine.memory.view(np.uint8)
            self._copy[own] = memory[own]
            for array in self._arrays.values():
                self._view(self._copy, array).flat[:LANES] = self._view(memory, array).flat[:LANES]
        shuffle, write, result_tag = None, None, 0
        if ins["code"] == Code.SHUFFLE:
            shuffle = self._shuffle(machine, entry, is_there, warp)
        elif entry["event"] == Occasion.EXECUTED:
            if not (write := self._write(ins, entry, is_there, warp, own)):
                return
            places = self._result_places
            if places is not None and len(places) == 1 and places[0] in entry["detail"][is_there]:
                result_tag = int(self.tags.memory[places[0] // launch.program.granule])
        if len(self.pauses) == MOST_STEPS:
            who = "the grid" if self._block == EVERY_BLOCK else f"block {self._block}"
            raise ValueError(f"{who} has over {MOST_STEPS:,} steps; use a smaller launch")
        block, blocks = int(entry["block"]), launch.geometry.counts[0]
        shared = self._shared[block] = self._copy[own].view(self._dtype).copy()
        neighbour = self._shared.get(block ^ 1)
        if neighbour is None and self._block == EVERY_BLOCK and block ^ 1 < blocks:
            neighbour = np.full(len(shared), POISON % 2**32, np.uint32).view(self._dtype)
        where = launch.program.location(entry["pc"]), shuffle, write, block, blocks
        memories = shared, neighbour, self._contents(self._copy)
        self.pauses.append(_Pause(*where, *memories, self.nodes, result_tag))

    def _store(self, entry: Any, is_there: Array, size: int) -> None:
        lanes = (entry["first"] + _LANES * entry["stride"]) % LANES  # The last of them wins.
        for lane in lanes[is_there[lanes]]:
            if (at := entry["detail"][lane]) < len(self._copy):  # Local memory is not shown.
                self._copy[at : at + size] = entry["values"][lane : lane + 1].view(np.uint8)[:size]

    def _shuffle(self, machine: Machine, entry: Any, is_there: Array, warp: int) -> Shuffle:
        state = machine.state[0]
        pcs, sources = np.divmod(np.where(is_there, entry["detail"], -1), LANES)
        rows = machine.code["a"][pcs]
        rows += (rows >= state["constants"]) * entry["slot"] * state["own_registers"]
        values = machine.registers[rows, _LANES].astype(np.uint32).view(self._dtype)
        tags = np.where(is_there, self.tags.registers[rows, _LANES], 0)
        return Shuffle(warp, values, np.where(is_there, sources, -1), tags, tags)

    def _write(
        self, ins: Any, entry: Any, is_there: Array, warp: int, own: slice
    ) -> WarpWrite | None:
        """None if it goes to no memory that is shown."""
        verb = "add" if ins["mode"] in (Code.ADD, Code.FLOAT_ADD) else "update"
        verb = "store" if ins["code"] == Code.STORE else verb
        for name in (None, *self._arrays):
            if name is None:
                dtype, places = self._dtype, np.arange(own.start, own.stop, 4)
            else:
                dtype, snapshot = self._arrays[name].dtype, self._launch.memory.snapshot
                places = np.asarray(snapshot.places_of(self._arrays[name]))
            lanes, elements = np.nonzero((entry["detail"][:, None] == places) & is_there[:, None])
            if len(lanes):
                indices = np.full(LANES, -1)
                indices[lanes] = elements
                values = entry["values"].astype(f"u{dtype.itemsize}").view(dtype)
                is_whole = ins["bits"] == 8 * dtype.itemsize
                return WarpWrite(warp, name, indices, values if is_whole else None, verb, False)
        return None

    def last_uses(self, roots: Sequence[int]) -> Array:
        """For each node, the last join that takes it toward global memory; 0 if none does."""
        last_uses = np.zeros(self.nodes, np.int64)
        for launch, tags in zip(self._launches, self._finals, strict=True):
            kept = tags[: len(launch.memory.snapshot.contents) // launch.program.granule]
            last_uses[kept[kept > self._leaves]] = _FOR_EVER
        last_uses[roots] = _FOR_EVER
        _find_last_uses(self._joins, last_uses)
        return last_uses

    def pairs(self, nodes: Array) -> Array:
        """A key for the two operands of each of these joins."""
        return self.key(self._joins["left"][nodes], self._joins["right"][nodes])

    def key(self, one: Array, other: Array) -> Array:
        one, other = self.unrounded(one), self.unrounded(other)
        keys = np.minimum(one, other) * self.nodes + np.maximum(one, other)
        return np.where(np.minimum(one, other), keys, 0)


def steps(launches: Sequence[Launch], x: Array, out: Array, block: int | None) -> list[Step]:
    """`out` is a view of the result. Writes are steps only where every block is followed."""
    if x.itemsize != 4:
        raise TypeError(f"stepping shows 32-bit values, not {x.dtype}: wider ones go in halves")
    stepper = _Stepper(launches, x, out, EVERY_BLOCK if block is None else block)
    order, _, joins = stepper.tree(roots := stepper.roots(out))
    made = np.zeros(2 * order.n - 1, np.int64)
    made[numbers_in(order, joins)] = joins[:, 0]
    last_uses = stepper.last_uses(roots)
    in_tree = set(stepper.pairs(made[made < stepper.nodes]).tolist()) - {0}
    needed = set(stepper.pairs(np.flatnonzero(last_uses)).tolist()) - {0}

    def settled(shuffle: Shuffle, nodes: int) -> Shuffle:
        tags, is_there = shuffle.counts, shuffle.sources >= 0
        taken = np.where(is_there, tags[shuffle.sources], 0)
        keys, is_live = stepper.key(tags, taken).tolist(), last_uses[tags] >= nodes
        # A broadcast adds nothing: it hands a finished total round, or fills a lane that is spent.
        is_handed_on = (last_uses[taken] == _FOR_EVER) | (last_uses[taken] >= nodes) & ~is_live
        counts = np.array([key in needed for key in keys]) | is_handed_on
        additions = len(in_tree.intersection(keys))
        return shuffle._replace(counts=counts, is_live=is_live, additions=additions)

    def step(number: int, pause: _Pause, results: Array | None = None) -> Step:
        shuffle = pause.shuffle and settled(pause.shuffle, pause.nodes)
        write = pause.write and pause.write._replace(is_result=[pause.result_tag] == roots)
        return Step(
            number,
            pause.location,
            shuffle,
            pause.shared,
            order,
            made < pause.nodes,
            write,
            pause.block,
            pause.blocks,
            pause.neighbour,
            pause.arrays,
            results,
        )

    blank = _Pause(None, None, None, block or 0, 1, x[:0].ravel(), None, (), 0, 0)
    end = [blank, *stepper.pauses][-1]._replace(
        location=None, shuffle=None, write=None, arrays=stepper.final_arrays, nodes=_FOR_EVER
    )
    listed = [step(number, pause) for number, pause in enumerate(stepper.pauses)]
    return [*listed, step(len(listed), end, stepper.results)]
