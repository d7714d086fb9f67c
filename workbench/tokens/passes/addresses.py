"""Walk a kernel once, and give each memory operation its addresses as a linear form."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from workbench.tokens.ir.arguments import Binding, Tensor, is_one_to_one
from workbench.tokens.ir.operations import (
    TILE_VIEWS,
    Kernel,
    MemoryEffect,
    Operation,
    Region,
    Tiling,
    layout_of,
    literals_of,
    tile_types,
    tiling_of,
)

LANE: Final = 1 << 30  # The depth of a symbol that may differ even within one access.
_PATIENCE: Final = 2000


@dataclass(eq=False)
class Symbol:
    """A number from 0 to `count` - 1 that stays the same within a round of the loop at `depth`."""

    count: int
    depth: int
    digits: "Form | None" = None  # Set when a division has split it in two.


@dataclass(frozen=True)
class Form:
    constant: int = 0
    terms: tuple[tuple[Symbol, int], ...] = ()

    @staticmethod
    def between(low: int, high: int, depth: int) -> "Form":
        return Form(low, ((Symbol(high - low + 1, depth), 1),) if high > low else ())

    @staticmethod
    def of(constant: int, terms: Iterable[tuple[Symbol, int]]) -> "Form":
        """With like terms gathered, and split symbols written out."""
        factors: dict[Symbol, int] = {}
        for symbol, factor in _written_out(terms):
            factors[symbol] = factors.get(symbol, 0) + factor
        return Form(constant, tuple(each for each in factors.items() if each[1]))

    def __add__(self, other: "Form") -> "Form":
        return Form.of(self.constant + other.constant, self.terms + other.terms)

    def __sub__(self, other: "Form") -> "Form":
        return self + other * -1

    def __mul__(self, factor: int) -> "Form":
        return Form.of(self.constant * factor, ((s, each * factor) for s, each in self.terms))

    @property
    def bounds(self) -> tuple[int, int]:
        reaches = [factor * (symbol.count - 1) for symbol, factor in self.terms]
        low = self.constant + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches))

    @property
    def depth(self) -> int:
        return max((symbol.depth for symbol, _ in self.terms), default=0)

    def with_new_lanes(self) -> "Form":
        """After a change of shape, a lane is no longer the lane that it was."""
        fresh = ((Symbol(s.count, LANE) if s.depth == LANE else s, k) for s, k in self.terms)
        return Form(self.constant, tuple(fresh))

    def split(self, divisor: int) -> tuple["Form", "Form"]:
        """A quotient and a rest, where `self` is `quotient * divisor + rest`.

        A symbol becomes two digits if that helps, so `j // 4` and `j % 4` act as nested loops.
        """
        for symbol, factor in (self * 1).terms:
            if divisor % factor == 0 and 1 < (radix := divisor // abs(factor)) < symbol.count:
                high = Form.between(0, (symbol.count - 1) // radix, symbol.depth)
                symbol.digits = high * radix + Form.between(0, radix - 1, symbol.depth)
        terms = (self * 1).terms
        whole = tuple((s, factor // divisor) for s, factor in terms if factor % divisor == 0)
        rest = Form(self.constant, tuple(each for each in terms if each[1] % divisor))
        carry = rest.bounds[0] // divisor
        return Form(carry, whole), rest - Form(carry * divisor)


def _written_out(terms: Iterable[tuple[Symbol, int]]) -> Iterator[tuple[Symbol, int]]:
    for symbol, factor in terms:
        if symbol.digits is None:
            yield symbol, factor
        else:
            yield from _written_out((digit, k * factor) for digit, k in symbol.digits.terms)


def can_be_zero(constant: int, terms: Iterable[tuple[int, int]]) -> bool:
    """Whether `constant + sum(factor * x)` can, where each term is a factor and a count for its x.

    A search that takes too long says yes.
    """
    spans: dict[int, int] = {}
    for factor, count in terms:
        constant += min(factor, 0) * (count - 1)
        if factor and count > 1:
            spans[abs(factor)] = spans.get(abs(factor), 0) + count - 1
    factors, reaches, divisors = sorted(spans), [0], [0]
    for factor in factors:
        reaches.append(reaches[-1] + factor * spans[factor])
        divisors.append(math.gcd(divisors[-1], factor))
    waiting = [(len(factors), -constant)]  # How many of the smallest factors must make what sum.
    for _ in range(_PATIENCE):
        if not waiting:
            return False
        count, wanted = waiting.pop()
        if wanted == 0:
            return True
        if 0 < wanted <= reaches[count] and wanted % divisors[count] == 0:
            factor = factors[count - 1]
            least = max(-((reaches[count - 1] - wanted) // factor), 0)
            choices = range(least, min(wanted // factor, spans[factor]) + 1)
            waiting += [(count - 1, wanted - factor * x) for x in choices[:_PATIENCE]]
    return True


_BITWISE: Final = {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}
# The signs of a - b for which each holds.
_SIGNS: Final = {
    "equal": {0},
    "not_equal": {-1, 1},
    "less_than": {-1},
    "less_than_or_equal": {-1, 0},
    "greater_than": {1},
    "greater_than_or_equal": {0, 1},
}


class Integers:
    def __init__(self) -> None:
        self._opaque: dict[Any, Form] = {}

    def _some(self, name: str, operands: list[Form], low: int, high: int) -> Form:
        """The same function of the same forms is the same symbol, however they were spelled."""
        key = name, low, high, *((each.constant, frozenset(each.terms)) for each in operands)
        depth = max(each.depth for each in operands)
        return self._opaque.setdefault(key, Form.between(low, high, depth))

    def evaluate(self, operation: Operation, operands: list[Any]) -> Form | None:
        types = tile_types(operation.types)
        if not (types and types[0].bits and types[-1].bits and len(operation.results) == 1):
            return None
        if not all(isinstance(each, Form) for each in operands):
            return None
        bits, text = types[-1].bits, operation.text
        if " unsigned" in text and any(each.bounds[0] < 0 for each in operands):
            return None
        if types[0].bits == 1 and " signed" in text:
            return None
        found = self._exactly(operation, operands)
        least, most = (0, 1) if bits == 1 else (-(1 << bits - 1), (1 << bits - 1) - 1)
        may_wrap = found and not least <= found.bounds[0] <= found.bounds[1] <= most
        return None if may_wrap else found

    def _exactly(self, operation: Operation, operands: list[Form]) -> Form | None:
        match operation.name, operands:
            case "constant", []:
                literals = [int(each) for each in literals_of(operation.text) if type(each) is int]
                return Form.between(min(literals), max(literals), LANE) if literals else None
            case "iota", []:
                size = max(tile_types(operation.types)[-1].shape, default=1)
                return Form.between(0, size - 1, LANE)
            case "reshape" | "broadcast" | "permute", [a]:
                return a.with_new_lanes()
            case "exti" | "trunci" | "bitcast", [a]:
                return a
            case "negi", [a]:
                return a * -1
            case "select", [condition, a, b]:
                if not condition.terms:
                    return a if condition.constant else b
                ends = a.bounds + b.bounds
                return self._some("select", operands, min(ends), max(ends))
            case name, [a, b]:
                return self._binary(name, operation.text, a, b)
        return None

    def _binary(self, name: str, text: str, a: Form, b: Form) -> Form | None:
        if name in ("addi", "subi"):
            return a + b if name == "addi" else a - b
        if name in ("cmpi", "mini", "maxi"):
            return self._compared(name, text, a, b)
        if (name == "muli" or name in _BITWISE) and not a.terms:
            a, b = b, a
        if b.terms:
            ends = [p * q for p, q in itertools.product(a.bounds, b.bounds)]
            return self._some(name, [a, b], min(ends), max(ends)) if name == "muli" else None
        number = b.constant
        if name == "muli":
            return a * number
        if name in _BITWISE and not a.terms:
            return Form(_BITWISE[name](a.constant, number))
        if name in ("ori", "xori") and number == 0:
            return a
        if name == "andi" and number >= 0 and not number & number + 1:
            return self._divided(a, number + 1)[1]
        if name in ("shli", "shri") and 0 <= number < 64:
            return a * (1 << number) if name == "shli" else self._divided(a, 1 << number)[0]
        if name in ("divi", "remi") and number > 0:
            a += Form(number - 1 if "positive_inf" in text else 0)
            if a.bounds[0] >= 0 or "_inf>" in text:
                return self._divided(a, number)[name == "remi"]
        return None

    def _divided(self, a: Form, divisor: int) -> tuple[Form, Form]:
        """As `divmod` does."""
        quotient, rest = a.split(divisor)
        if (most := rest.bounds[1] // divisor) == 0:
            return quotient, rest
        operands = [rest, Form(divisor)]
        carry = self._some("div", operands, 0, most)
        return quotient + carry, self._some("mod", operands, 0, divisor - 1)

    def _compared(self, name: str, text: str, a: Form, b: Form) -> Form | None:
        low, high = (a - b).bounds
        if name != "cmpi":
            pick = min if name == "mini" else max
            if high <= 0 or low >= 0:
                return a if (high <= 0) == (name == "mini") else b
            return self._some(name, [a, b], *map(pick, a.bounds, b.bounds))
        if (holding := _SIGNS.get(relation := text.partition(" ")[0])) is None:
            return None
        signs = set(range((low > 0) - (low < 0), (high > 0) - (high < 0) + 1))
        return self._some(relation, [a - b], int(signs <= holding), int(bool(signs & holding)))


_ENDLESS: Final = 1 << 62


@dataclass(eq=False)
class Loop:
    operation: Operation
    counter: Form  # The number of the round.
    may_run: bool


@dataclass(eq=False)
class AccessSite:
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


class _LinearPointer(NamedTuple):
    tensor: Tensor
    offset: Form | None


class _LinearView(NamedTuple):
    base: _LinearPointer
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
        self.sites, self._integers, self._grid = list[AccessSite](), Integers(), binding.grid
        self._block = [Form.between(0, size - 1, 0) for size in binding.grid]
        given = binding.values.items()
        self._values: dict[str, Any] = {name: Form(v) for name, v in given if type(v) is int}
        self._values |= {
            name: _LinearPointer(v, Form()) for name, v in given if isinstance(v, Tensor)
        }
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
                site = AccessSite(
                    len(self.sites), operation, loops, regions, self._mentioned(spelled)
                )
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
        if name == "get_global":
            return [self._values[operation.text]]
        if name == "assume":
            return [first]
        if isinstance(first, _LinearView):
            if name in TILE_VIEWS:
                return [first._replace(tiling=tiling_of(operation.types))]
            if name == "get_tensor_shape":
                return first.shape
            if name == "get_index_space_shape" and first.tiling:
                sizes = dict(enumerate(map(_fixed, first.shape)))
                pairs = zip(map(sizes.get, first.tiling.axes), first.tiling.steps, strict=True)
                return [None if size is None else Form(-(-size // step)) for size, step in pairs]
        if not isinstance(first, _LinearPointer):
            return [self._integers.evaluate(operation, operands)]
        if name == "make_tensor_view":
            shape, strides = (
                [self._values.get(each) if isinstance(each, str) else Form(each) for each in items]
                for items in layout_of(operation.text)
            )
            return [_LinearView(first, shape, strides)]
        if name in ("reshape", "broadcast", "permute"):
            return [_LinearPointer(first.tensor, first.offset and first.offset.with_new_lanes())]
        if name == "offset":
            is_known = first.offset and isinstance(operands[-1], Form)
            return [_LinearPointer(first.tensor, first.offset + operands[-1] if is_known else None)]
        return []

    def _locate(self, site: AccessSite, memory: MemoryEffect) -> None:
        """A mask is left out, which can only make the footprint larger."""
        target = self._values.get(memory.target)
        pointer = target.base if isinstance(target, _LinearView) else target
        if not isinstance(pointer, _LinearPointer):
            return
        site.tensor, offset = pointer.tensor, pointer.offset
        if offset and isinstance(target, _LinearView):
            indices = [self._values.get(name) for name in memory.indices or ()]
            within = self._within_view(site, target, indices)
            offset = within and offset + within
        if offset:
            part = Form.between(0, pointer.tensor.width - 1, LANE)
            site.cell = Form(pointer.tensor.origin) + offset * pointer.tensor.width + part

    def _within_view(self, site: AccessSite, view: _LinearView, indices: list[Any]) -> Form | None:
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


def find_sites(kernel: Kernel, binding: Binding) -> list[AccessSite]:
    (walker := _Walker(binding)).walk(kernel.body, (), ())
    return walker.sites
