"""Walk a kernel once, and give each memory operation its addresses as a linear form."""

import functools
import operator
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from workbench.tokens.ir.arguments import Binding, Tensor, is_one_to_one
from workbench.tokens.ir.operations import (
    TILE_VIEWS,
    Kernel,
    Memory,
    Operation,
    Region,
    Tiling,
    layout_of,
    tiling_of,
)
from workbench.tokens.passes.forms import LANE, Form
from workbench.tokens.passes.integers import Integers

_ENDLESS: Final = 1 << 62


@dataclass(eq=False)
class Loop:
    operation: Operation
    counter: Form  # The number of the round.
    may_run: bool


@dataclass(eq=False)
class Site:
    """A memory operation, or a print, as it stands in the text."""

    number: int
    operation: Operation
    loops: tuple[Loop, ...]
    regions: tuple[int, ...]  # The ids of those around it, from the outermost.
    mentions: frozenset[Loop]  # The loops whose variable its index is computed from.
    tensor: Tensor | None = None
    cell: Form | None = None  # None where the addresses are not known.
    frame: Any = None  # Sites with equal frames meet only if they meet along every axis.
    coordinates: list[Form] = field(default_factory=list)


class _Pointer(NamedTuple):
    tensor: Tensor
    offset: Form | None


class _View(NamedTuple):
    base: _Pointer
    shape: list[Any]
    strides: list[Any]
    tiling: Tiling | None = None


def _fixed(value: Any) -> int | None:
    return value.constant if isinstance(value, Form) and not value.terms else None


def _rounds(loop: Operation, start: Any, stop: Any, step: Any) -> int | None:
    """The most that it can run, if its variable is a linear form."""
    size = _fixed(step) or 0
    if not (isinstance(start, Form) and isinstance(stop, Form) and size > 0):
        return None
    if "unsigned" in loop.text and min(start.bounds[0], stop.bounds[0]) < 0:
        return None
    return -(-(stop - start).bounds[1] // size)


class _Walker:
    """A value is a form, a pointer, a view, or None if nothing is known of it."""

    def __init__(self, binding: Binding) -> None:
        self.sites, self._integers, self._grid = list[Site](), Integers(), binding.grid
        self._block = [Form.between(0, size - 1, 0) for size in binding.grid]
        given = binding.values.items()
        self._values: dict[str, Any] = {name: Form(v) for name, v in given if type(v) is int}
        self._values |= {name: _Pointer(v, Form()) for name, v in given if isinstance(v, Tensor)}
        self._mentions: dict[str, frozenset[Loop]] = {}

    def _mentioned(self, names: tuple[str, ...]) -> frozenset[Loop]:
        return frozenset().union(*(self._mentions.get(name, ()) for name in names))

    def walk(self, region: Region, loops: tuple[Loop, ...], outer: tuple[int, ...]) -> None:
        regions = (*outer, id(region))
        for operation in region.operations:
            operands = [self._values.get(name) for name in operation.operands]
            results: list[Any] = []
            if operation.name in ("for", "loop"):
                loop = self._enter(operation, operands, len(loops) + 1)
                self.walk(operation.regions[0], (*loops, loop), regions)
            elif operation.name == "if":
                for inner in operation.regions:
                    self.walk(inner, loops, regions)
            elif operation.name.endswith("_tko"):
                memory = operation.memory
                spelled = () if memory is None else memory.indices or (memory.target,)
                site = Site(len(self.sites), operation, loops, regions, self._mentioned(spelled))
                self.sites.append(site)
                if memory:
                    self._locate(site, memory)
            else:
                results = self._evaluate(operation, operands)
            mentions = self._mentioned(operation.operands)
            for place, name in enumerate(operation.results):
                self._values[name] = results[place] if place < len(results) else None
                self._mentions[name] = mentions

    def _enter(self, operation: Operation, operands: list[Any], depth: int) -> Loop:
        names = operation.regions[0].arguments
        self._values |= dict.fromkeys(names)
        self._mentions |= dict.fromkeys(names, frozenset())
        rounds = _rounds(operation, *operands[:3]) if operation.name == "for" else None
        last = _ENDLESS if rounds is None else rounds - 1
        loop = Loop(operation, Form.between(0, max(last, 0), depth), last >= 0)
        if operation.name == "for":
            self._mentions[names[0]] = frozenset([loop])
        if rounds is not None:
            self._values[names[0]] = operands[0] + loop.counter * operands[2].constant
        return loop

    def _evaluate(self, operation: Operation, operands: list[Any]) -> list[Any]:
        name, first = operation.name, next(iter(operands), None)
        if name == "get_tile_block_id":
            return self._block
        if name == "get_num_tile_blocks":
            return [Form(size) for size in self._grid]
        if name == "assume":
            return [first]
        if isinstance(first, _View):
            if name in TILE_VIEWS:
                return [first._replace(tiling=tiling_of(operation.types))]
            if name == "get_tensor_shape":
                return first.shape
            if name == "get_index_space_shape" and first.tiling:
                sizes = dict(enumerate(map(_fixed, first.shape)))
                pairs = zip(map(sizes.get, first.tiling.axes), first.tiling.steps, strict=True)
                return [None if size is None else Form(-(-size // step)) for size, step in pairs]
        if not isinstance(first, _Pointer):
            return [self._integers.evaluate(operation, operands)]
        if name == "make_tensor_view":
            shape, strides = (
                [self._values.get(each) if isinstance(each, str) else Form(each) for each in items]
                for items in layout_of(operation.text)
            )
            return [_View(first, shape, strides)]
        if name in ("reshape", "broadcast", "permute"):
            return [_Pointer(first.tensor, first.offset and first.offset.with_new_lanes())]
        if name == "offset":
            is_known = first.offset and isinstance(operands[-1], Form)
            return [_Pointer(first.tensor, first.offset + operands[-1] if is_known else None)]
        return []

    def _locate(self, site: Site, memory: Memory) -> None:
        """A mask is left out, which can only make the footprint larger."""
        target = self._values.get(memory.target)
        pointer = target.base if isinstance(target, _View) else target
        if not isinstance(pointer, _Pointer):
            return
        site.tensor, offset = pointer.tensor, pointer.offset
        if offset and isinstance(target, _View):
            indices = [self._values.get(name) for name in memory.indices or ()]
            within = self._within_view(site, target, indices)
            offset = within and offset + within
        if offset:
            part = Form.between(0, pointer.tensor.width - 1, LANE)
            site.cell = Form(pointer.tensor.origin) + offset * pointer.tensor.width + part

    def _within_view(self, site: Site, view: _View, indices: list[Any]) -> Form | None:
        tiling = view.tiling
        shape: list[Any] = list(map(_fixed, view.shape))
        strides: list[Any] = list(map(_fixed, view.strides))
        if not tiling or not len(indices) == len(strides) == len(shape) == len(tiling.shape):
            return None
        if None in strides or not all(isinstance(index, Form) for index in indices):
            return None
        site.coordinates = [Form()] * len(indices)
        for place, index in enumerate(indices):
            size = 1 if place == tiling.gathered else tiling.shape[place]
            start = index.with_new_lanes() * tiling.steps[place]
            site.coordinates[tiling.axes[place]] = start + Form.between(0, size - 1, LANE)
        # A ragged last tile seems to run on into the next row. Axis by axis, it does not.
        if _fixed(view.base.offset) is not None and None not in shape:
            site.frame = (view.base, shape, strides) if is_one_to_one(shape, strides) else None
        return functools.reduce(operator.add, map(operator.mul, site.coordinates, strides), Form())


def find_sites(kernel: Kernel, binding: Binding) -> list[Site]:
    (walker := _Walker(binding)).walk(kernel.body, (), ())
    return walker.sites
