"""The values of a program that is being written. Using one adds lines of Tile IR to it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from workbench.numerics.inputs import as_count

if TYPE_CHECKING:
    from workbench.tokens.ir.builder import Builder

ELEMENTS: Final = {
    **{f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
}


def tile_type(shape: tuple[int, ...], element: str) -> str:
    return f"tile<{''.join(f'{size}x' for size in shape)}{element}>"


def _operator(stem: str, flags: str = "", is_reversed: bool = False) -> Any:
    def apply(self: "Tile", other: Any) -> "Tile":
        if self.element == "i1" and stem in ("add", "sub", "mul", "div"):
            self = self.fitted(self.shape, "i32")  # As Python counts truths.
        a, b = self.builder.alike(self, other)[:: -1 if is_reversed else 1]
        if a.is_float and stem not in ("add", "sub", "mul"):
            raise TypeError("only +, - and * and comparisons apply to floats")
        return a.gives(f"{stem}{'f' if a.is_float else 'i'} {a.name}, {b.name}{flags} : {a.type}")

    return apply


def _comparison(relation: str) -> Any:
    def apply(self: "Tile", other: Any) -> "Tile":
        a, b = self.builder.alike(self, other)
        text = f"cmpi {relation} {a.name}, {b.name}, signed"
        if a.is_float:
            text = f"cmpf {relation} ordered {a.name}, {b.name}"
        return a.gives(f"{text} : {a.type} -> {tile_type(a.shape, 'i1')}", element="i1")

    return apply


@dataclass(frozen=True, eq=False)
class Tile:
    """A loop variable, a block id, loaded data, or arithmetic on those. A scalar has shape ()."""

    builder: "Builder"
    name: str
    shape: tuple[int, ...]
    element: str

    @property
    def type(self) -> str:
        return tile_type(self.shape, self.element)

    @property
    def is_float(self) -> bool:
        return self.element[0] in "fb"

    def gives(self, text: str, shape: tuple[int, ...] | None = None, element: str = "") -> "Tile":
        shape = self.shape if shape is None else shape
        return Tile(self.builder, self.builder.emit(text), shape, element or self.element)

    def reshaped(self, shape: tuple[int, ...], verb: str = "reshape") -> "Tile":
        if shape == self.shape:
            return self
        wanted = tile_type(shape, self.element)
        return self.gives(f"{verb} {self.name} : {self.type} -> {wanted}", shape)

    def fitted(self, shape: tuple[int, ...], element: str) -> "Tile":
        """Converted, and broadcast if it is a single number."""
        tile, wanted = self, tile_type(self.shape, element)
        if element != self.element:
            verb = f"{'f' if self.is_float else 'i'}to{'f' if element[0] in 'fb' else 'i'}"
            if verb == "itoi":
                verb = "exti" if int(element[1:]) > int(self.element[1:]) else "trunci"
            sign = " unsigned" if self.element == "i1" else " signed"
            text = f"{verb} {self.name}{sign * (verb not in ('ftof', 'trunci'))}"
            tile = self.gives(f"{text} : {self.type} -> {wanted}", element=element)
        if shape == self.shape:
            return tile
        if any(size != 1 for size in self.shape):
            raise ValueError(f"a tile of shape {self.shape} stands where one of {shape} is needed")
        return tile.reshaped((1,) * len(shape)).reshaped(shape, "broadcast")

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", is_reversed=True)
    __floordiv__ = _operator("div", " signed rounding<negative_inf>")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")
    __lt__, __le__ = _comparison("less_than"), _comparison("less_than_or_equal")
    __gt__, __ge__ = _comparison("greater_than"), _comparison("greater_than_or_equal")
    __array_ufunc__ = None  # So that a NumPy integer on the left leaves the work to us.

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        raise TypeError("a tile has no value yet; write `with program.when(condition):`")

    def __repr__(self) -> str:
        return f"{self.name} : {self.type}"


class Place(NamedTuple):
    """What a load, a store or an atomic works on: a tile of a view, or a tile of pointers."""

    text: str
    types: str
    shape: tuple[int, ...]
    element: str
    mask: Tile | None = None

    @property
    def is_view(self) -> bool:
        return self.text.endswith("]")


@dataclass(frozen=True, eq=False)
class TensorView:
    base: Tile
    shape: tuple[Tile, ...]
    strides: tuple[Tile, ...]

    @property
    def _element(self) -> str:
        return self.base.element[4:-1]

    def _offset(self, amounts: Tile) -> Tile:
        base = self.base.fitted(amounts.shape, self.base.element)
        types = f"{base.type}, {amounts.type} -> {base.type}"
        return base.gives(f"offset {base.name}, {amounts.name} : {types}")

    def slice(self, axis: int, start: Any, stop: Any) -> "TensorView":
        """Part of one axis. The bounds may be computed, as from a loop variable."""
        if as_count(axis, "axis") >= len(self.shape):
            raise ValueError(f"the tensor has {len(self.shape)} axes, so no axis {axis}")
        start, stop = (self.base.builder.tile(each, (), "i32") for each in (start, stop))
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return TensorView(self._offset(start * self.strides[axis]), shape, self.strides)

    def tiles(self, *shape: Any) -> "PartitionView":
        """Cut it into tiles of this shape. Each call makes a new view, and so a new epoch."""
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        tile = tuple(as_count(size, "a tile's size", least=1) for size in sizes)
        if len(tile) != len(self.shape):
            raise ValueError(f"the tensor has {len(self.shape)} axes, and the tile {len(tile)}")
        lists = (", ".join(each.name for each in items) for items in (self.shape, self.strides))
        axes = len(tile)
        kind = f"tensor_view<{'?x' * axes}{self._element}, strides=[{','.join('?' * axes)}]>"
        text = "make_tensor_view {}, shape = [{}], strides = [{}]".format(self.base.name, *lists)
        builder = self.base.builder
        whole = builder.emit(f"{text} : tile<i32> -> {kind}", "tview")
        kind = f"partition_view<tile=({'x'.join(map(str, tile))}), {kind}>"
        name = builder.emit(f"make_partition_view {whole} : {kind}", "pview")
        return PartitionView(builder, name, kind, tile, self._element)

    def pointers(self, offsets: Any, mask: Tile | None = None) -> Place:
        """The elements at these offsets in memory from the first, where `mask` holds."""
        shape = offsets.shape if isinstance(offsets, Tile) else ()
        found = self._offset(self.base.builder.tile(offsets, shape, "i32"))
        mask = None if mask is None else self.base.builder.truth(mask, shape)
        return Place(found.name, found.type, shape, self._element, mask)


@dataclass(frozen=True, eq=False)
class PartitionView:
    builder: "Builder"
    name: str
    type: str
    shape: tuple[int, ...]
    element: str

    def __getitem__(self, index: Any) -> Place:
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) != len(self.shape):
            raise ValueError(f"the view has {len(self.shape)} axes, and the index {len(indices)}")
        names = ", ".join(self.builder.tile(each, (), "i32").name for each in indices)
        return Place(f"{self.name}[{names}]", f"{self.type}, tile<i32>", self.shape, self.element)
