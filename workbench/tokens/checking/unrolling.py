"""Run every block of a program at the given sizes, and list its accesses."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, Final

import numpy as np

from workbench.tokens.checking import values
from workbench.tokens.checking.execution import Access, Execution, Footprint, Guard, Passage, Past
from workbench.tokens.checking.values import Footprints, Pointer, Unknown, View, first_unknown
from workbench.tokens.ir.arguments import Binding, Tensor
from workbench.tokens.ir.operations import (
    Kernel,
    MemoryEffect,
    Operation,
    Region,
    layout_of,
    tile_types,
    walk,
)
from workbench.tokens.ir.statements import split_types

MOST_ACCESSES: Final = 50_000
MOST_STEPS: Final = 1_000_000
MOST_ELEMENTS: Final = 1 << 28
LARGEST_TILE: Final = 1 << 22
_COMPUTED: Final = 4  # An address that is worked out costs this many that are only touched.
_ENDS: Final = {"return", "yield", "continue", "break"}
_GROWING: Final = {"iota", "broadcast", "cat", "extract"}

Exit = tuple[str, list[Any]]


class _Refusal(ValueError):
    """It already names its line."""


def _past_limit(operation: Operation, limit: int, what: str) -> _Refusal:
    return _Refusal(
        f"{operation.where}: unrolling goes past the limit of {limit:,} {what};"
        " check smaller arrays, fewer rounds or a smaller grid"
    )


class _Unroller:
    def __init__(self, kernel: Kernel, binding: Binding) -> None:
        self.execution = Execution(kernel, binding)
        self._known: dict[str, Any] = {
            name: Pointer(value, 0) if isinstance(value, Tensor) else value
            for name, value in binding.values.items()
        }
        self._footprints, self._steps, self._elements = Footprints(), 0, 0
        self._iteration: tuple[Any, ...] = ()
        self._guard: Guard | None = None
        self._detour: Guard | None = None  # Over the rest of a block, once one path was chosen.
        self._loops: list[Operation] = []
        self._excluded, self._block, self._follows_data = 0, 0, False

    def run_grid(self, body: Region) -> None:
        blocks = math.prod(self.execution.binding.grid)
        self._foresee(body.operations[0], blocks, body)
        for self._block in range(blocks):
            self._follows_data, self._detour = False, None
            self._run(body, ())

    def _foresee(self, operation: Operation, rounds: int, body: Region) -> None:
        """Refuse at once what is bound to go past a limit."""
        if self._steps + rounds * len(body.operations) > MOST_STEPS:
            raise _past_limit(operation, MOST_STEPS, "steps")

    def _run(self, region: Region, arguments: Iterable[Any]) -> Exit:
        known = self._known
        known.update(zip(region.arguments, arguments, strict=False))
        self._steps += len(region.operations)
        for operation in region.operations:
            name, operands = operation.name, [known[each] for each in operation.operands]
            if name in _ENDS:
                if self._steps > MOST_STEPS:
                    raise _past_limit(operation, MOST_STEPS, "steps")
                return name, operands
            try:
                if name in ("for", "loop", "if"):
                    end, found = getattr(self, f"_{name}")(operation, operands)
                    if end != "yield":
                        return end, found
                else:
                    found = self._evaluate(operation, operands)
                if type(found) is list:
                    known.update(zip(operation.results, found, strict=True))
                else:
                    for result in operation.results:
                        known[result] = found
            except _Refusal:
                raise
            except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
                problem = f"{operation.where}: `{name}` does not fit its operands or their types"
                raise _Refusal(problem) from error
        raise AssertionError("the reader gives every region an end")

    def _spend(self, operation: Operation, elements: int) -> None:
        self._elements += elements
        if self._elements + _COMPUTED * self._footprints.stored > MOST_ELEMENTS:
            raise _past_limit(operation, MOST_ELEMENTS, "elements")

    def _check_size(self, operation: Operation, shape: tuple[int, ...]) -> None:
        if math.prod(shape) > LARGEST_TILE:
            raise _past_limit(operation, LARGEST_TILE, "elements in a tile")

    def _evaluate(self, operation: Operation, operands: list[Any]) -> Any:
        name, grid = operation.name, self.execution.binding.grid
        if rule := values.RULES.get(name):
            if name in _GROWING:
                for kind in tile_types(operation.types):
                    self._check_size(operation, kind.shape)
            elif len(operands) > 1 and type(operands[-1]) is np.ndarray:
                tiles = (each.offset if type(each) is Pointer else each for each in operands)
                if len({each.shape for each in tiles if type(each) is np.ndarray}) > 1:
                    raise TypeError  # NumPy would broadcast them, to any size.
            found = rule(operation, operands)
            if type(found) is np.ndarray or (type(found) is Pointer and name == "offset"):
                self._spend(operation, _COMPUTED * math.prod(tile_types(operation.types)[-1].shape))
            return found
        if operation.memory:
            return self._access(operation, operation.memory)
        if name == "get_global":
            return self._known[operation.text]
        if name == "make_tensor_view":
            return self._tensor_view(operation, operands[0])
        if name in ("make_token", "join_tokens", "print_tko"):
            past = self._known[operation.token] if operation.token else Past()
            for each in operands if name == "join_tokens" else ():
                past = past.join(each)
            return past
        if name == "barrier":
            position, is_guarded = len(self.execution.accesses), self._guard is not None
            self.execution.barriers.append(Passage(operation, self._block, position, is_guarded))
        elif name == "get_tile_block_id":
            return [int(each) for each in np.unravel_index(self._block, grid, order="F")]
        elif name == "get_num_tile_blocks":
            return list(grid)
        return first_unknown(operands) or Unknown(operation)

    def _tensor_view(self, operation: Operation, base: Any) -> Any:
        """If any part is not known, then just a pointer to somewhere in the array."""
        (sizes, steps), value_of = layout_of(operation.text), self._known.get
        shape, strides = tuple(map(value_of, sizes, sizes)), tuple(map(value_of, steps, steps))
        if type(base) is Unknown:
            return base
        if unknown := first_unknown((base.offset, *shape, *strides)):
            return Pointer(base.tensor, unknown)
        if len(shape) != len(strides) or {*map(type, (base.offset, *shape, *strides))} != {int}:
            raise TypeError
        return View(base, shape, strides)

    def _reach(
        self, operation: Operation, memory: MemoryEffect
    ) -> tuple[Tensor | None, str, Footprint | Unknown]:
        target = self._known[memory.target]
        if type(target) is Unknown:
            return None, "any array", target
        tensor = (target.base if type(target) is View else target).tensor
        if type(target) is Pointer:
            if type(target.offset) is Unknown:
                return tensor, tensor.name, target.offset
            if memory.indices is not None:
                raise TypeError
            self._check_size(operation, shape := tile_types(operation.types)[0].shape)
            mask = 1 if memory.mask is None else self._known[memory.mask]
            return tensor, tensor.name, self._footprints.of_pointers(target, mask, shape)
        indices = [self._known[each] for each in memory.indices or ()]
        if unknown := first_unknown(indices):
            return tensor, tensor.name, unknown
        self._check_size(operation, target.tiling.shape)
        footprint = self._footprints.of_tile(target, target.tiling, indices)
        if target.tiling.gathered is not None:
            return tensor, tensor.name, footprint
        place = f"{tensor.name}'s tile {indices}"
        if not len(footprint.offsets):
            self._note(
                f"{place} is wholly outside its view, which is undefined, at {operation.where}"
            )
        return tensor, place, footprint

    def _access(self, operation: Operation, memory: MemoryEffect) -> list[Any]:
        accesses = self.execution.accesses
        if (number := len(accesses)) == MOST_ACCESSES:
            raise _past_limit(operation, MOST_ACCESSES, "memory operations")
        tensor, place, reach = self._reach(operation, memory)
        footprint = reach if isinstance(reach, Footprint) else None
        if footprint is None:
            place += f", wherever {reach} says"
        elif tensor and len(offsets := footprint.offsets):
            self._spend(operation, len(offsets))
            low, high = footprint.start + int(offsets[0]), footprint.start + int(offsets[-1])
            if low < tensor.buffer.start or high >= tensor.buffer.stop:
                footprint, place = None, f"memory outside {tensor.name}"
                self._note(f"the {memory.kind} at {operation.where} reaches outside {tensor.name}")
        value = self._known[memory.value] if memory.value and memory.kind == "store" else None
        # An integer has no sign in Tile IR, so a negative one may be a large one.
        value = value if type(value) is float or (type(value) is int and value >= 0) else None
        guard = self._guard or self._detour
        what = number, self._block, self._iteration, operation, memory, tensor, place, footprint
        follows_data = self._follows_data or guard is not None
        accesses.append(Access(*what, value, guard, self._excluded, follows_data))
        token = self._known[operation.token] if operation.token else Past()
        self.execution.tokens.append(token)
        after = token.join(Past(itself := 1 << number, itself))
        return [Unknown(operation), after] if len(operation.results) == 2 else [after]

    def _note(self, gap: str) -> None:
        if len(self.execution.gaps) < 10:
            self.execution.gaps[gap] = None

    def _rounds(self, loop: Operation, counters: Iterable[Any], carried: list[Any]) -> Exit:
        outer, end = self._iteration, "continue"
        self._loops.append(loop)
        for counter in counters:
            self._iteration = (*outer, "?" if type(counter) is Unknown else counter)
            arguments = [counter, *carried] if loop.name == "for" else carried
            end, carried = self._run(loop.regions[0], arguments)
            if end != "continue":
                break
        self._iteration = outer
        self._loops.pop()
        return "return" if end == "return" else "yield", carried

    def _for(self, loop: Operation, operands: list[Any]) -> Exit:
        start, stop, step, *carried = operands
        if unknown := first_unknown(operands[:3]):
            self._note(f"the loop at {loop.where} depends on {unknown}; two rounds were checked")
            first = first_unknown((start, step))
            outer, self._guard = self._guard, Guard(loop)
            counters = [first] * 2 if first else [start, start + step]
            _, results = self._rounds(loop, counters, carried)
            self._guard = outer
            return "yield", [
                after if type(after) is Past else values.either(unknown, before, after)
                for before, after in zip(carried, results, strict=True)
            ]
        if loop.text:
            bits = tile_types(loop.types)[0].bits
            start, stop = values.unsigned(start, bits), values.unsigned(stop, bits)
        if step <= 0:
            raise _Refusal(f"{loop.where}: the step of a `for` must be positive, not {step}")
        self._foresee(loop, -((start - stop) // step), loop.regions[0])
        return self._rounds(loop, range(start, stop, step), carried)

    def _loop(self, loop: Operation, operands: list[Any]) -> Exit:
        return self._rounds(loop, itertools.count(), operands)

    def _if(self, branch: Operation, operands: list[Any]) -> Exit:
        [condition] = operands
        if type(condition) is not Unknown:
            return self._run(branch.regions[0 if int(condition) else 1], ())
        exits = [_ways_out(region) for region in branch.regions]
        if not any(exits):
            return "yield", self._both(branch, condition)
        self._note(f"the way out at {branch.where} depends on {condition}; one path was checked")
        self._follows_data = True
        # Leave a loop that would otherwise spin. Stay in anything else, where there is more to see.
        costs = [-1 if "break" in each else len(each) for each in exits]
        if not self._only_waits(exits):
            self._detour = Guard(branch)
        return self._run(branch.regions[costs[1] < costs[0]], ())

    def _only_waits(self, exits: list[set[str]]) -> bool:
        """Whether every path comes to the same: the loop's one way out, with nothing but tokens."""
        if sorted(map(sorted, exits)) not in ([[], ["break"]], [["break"], ["continue"]]):
            return False
        loop = self._loops[-1]
        ways_out = sum(each.name in ("break", "return") for each in walk(loop.regions[0]))
        return ways_out == 1 and {*split_types(loop.types), *loop.carried} <= {"token"}

    def _both(self, branch: Operation, condition: Unknown) -> list[Any]:
        outer, ran, results = (self._guard, self._excluded), [], []
        for region in branch.regions:
            first, self._guard = len(self.execution.accesses), Guard(branch)
            results.append(self._run(region, ())[1])
            ran.append((1 << len(self.execution.accesses)) - (1 << first))
            self._excluded |= ran[0]
        self._guard, self._excluded = outer
        return [
            Past(a.surely & (b.surely | ran[0]) | b.surely & ran[1], a.maybe | b.maybe)
            if type(a) is Past
            else values.either(condition, a, b)
            for a, b in zip(*results, strict=True)
        ]


def _ways_out(region: Region) -> set[str]:
    ways = {region.operations[-1].name} - {"yield"}
    for operation in region.operations:
        for inner in operation.regions:
            returns = {each.name for each in walk(inner)} & {"return"}
            ways |= _ways_out(inner) if operation.name == "if" else returns
    return ways


def unroll(kernel: Kernel, binding: Binding) -> Execution:
    with np.errstate(all="ignore"):
        (unroller := _Unroller(kernel, binding)).run_grid(kernel.body)
    return unroller.execution
