"""Write a tile program in Python. Each call adds lines of Tile IR, and the reader does the rest."""

import contextlib
import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from workbench.arrays.adapter import as_count
from workbench.emulator.errors import Location
from workbench.tokens.ir.arguments import blank
from workbench.tokens.ir.operations import SCOPES, Kernel
from workbench.tokens.ir.reading import DEEPEST, read_kernel
from workbench.tokens.ir.statements import names_in
from workbench.tokens.vocabulary import Token, legal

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


_ATOMICS: Final = ("add", "and", "or", "xor", "min", "max", "xchg")
_SCOPE_WORDS: Final = {scope: word for word, scope in SCOPES.items()}
_HERE: Final = str(Path(__file__).parent)


@dataclass(eq=False)
class Carried:
    """A variable for a token. Loops carry it from round to round, and branches hand it on."""

    token: Token


After: TypeAlias = Token | Carried | list[Token | Carried] | tuple[Token | Carried, ...] | None


@dataclass
class _Nesting:
    names: set[str] = field(default_factory=set)
    carried: list[Carried] = field(default_factory=list)
    constants: dict[str, str] = field(default_factory=dict)
    on_entry: list[Token] | None = None  # Set while `otherwise` may still come.


def _callers_line() -> Location:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((_HERE, contextlib.__file__)):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


class Builder:
    def __init__(self, name: str) -> None:
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"a program's name is one word, such as 'copy', not {name!r}")
        self.name, self.arguments = name, dict[str, Any]()
        self._parameters, self._lines = list[str](), list[tuple[str, Location]]()
        self._scopes, self._numbers = [_Nesting()], itertools.count()
        self._tokens: dict[Token, str] = {}
        self._kernel: Kernel | None = None
        self.is_sealed = False  # True if it was read or rethreaded, and so takes no more lines.

    @property
    def kernel(self) -> Kernel:
        if len(self._scopes) > 1:
            raise ValueError("the program is not finished; leave its `with` blocks first")
        if self._kernel is None:
            header = f"entry @{self.name}({', '.join(self._parameters)}) {{"
            text = "\n".join([header, *(line for line, _ in self._lines), "}"])
            sources = {number: source for number, (_, source) in enumerate(self._lines, 2)}
            self._kernel = read_kernel(text, sources=sources)
        return self._kernel

    def _fresh(self, stem: str = "") -> str:
        self._scopes[-1].names.add(name := f"%{stem}{next(self._numbers)}")
        return name

    def _check_open(self, text: str = "") -> None:
        if self.is_sealed:
            raise ValueError("only a program that is written in Python can be added to")
        for name in names_in(text):
            if not any(name in scope.names for scope in self._scopes):
                raise ValueError(
                    "this uses a value or token from inside a loop or branch that has ended;"
                    " to bring a token out, keep it in program.carried(...)"
                )
        self._kernel = None

    def _add(self, line: str) -> None:
        self._check_open(line)
        self._lines.append((line, _callers_line()))

    def emit(self, text: str, stem: str = "") -> str:
        """Add an operation with one result, and return that result's name."""
        self._add(f"{(name := self._fresh(stem))} = {text}")
        return name

    def tile(self, value: Any, shape: tuple[int, ...], element: str) -> Tile:
        """A number or a tile, as a tile of this shape and type."""
        if isinstance(value, Tile):
            if value.builder is not self:
                raise ValueError("this value belongs to another program")
            return value.fitted(shape, element)
        is_float = element[0] in "fb"
        if not hasattr(value, "__float__" if is_float else "__index__"):
            wanted = "a number" if is_float else "a whole number"
            raise TypeError(f"expected {wanted} or a tile, not {value!r}")
        number = float(value) if is_float else int(value)
        if not is_float and not -(2 ** (bits := int(element[1:])) // 2) <= number < 2**bits:
            raise ValueError(f"{number} does not fit in {element}")
        text = f"constant <{element}: {number}> : {tile_type(shape, element)}"
        name = next((each.constants[text] for each in self._scopes if text in each.constants), None)
        if name is None:
            name = self._scopes[-1].constants[text] = self.emit(text, "cst")
        return Tile(self, name, shape, element)

    def alike(self, a: Tile, b: Any) -> tuple[Tile, Tile]:
        """Both in the larger shape and the wider type."""
        tiles = [a, b] if isinstance(b, Tile) else [a]
        shape = max((each.shape for each in tiles), key=math.prod)
        widest = max(tiles, key=lambda each: (each.is_float, int(each.element.lstrip("ifb"))))
        return self.tile(a, shape, widest.element), self.tile(b, shape, widest.element)

    def truth(self, value: Any, shape: tuple[int, ...]) -> Tile:
        """A mask of that shape, true where the value is not zero."""
        is_number = isinstance(value, Tile) and value.element != "i1"
        return self.tile(value != 0 if is_number else value, shape, "i1")

    def tensor(self, name: str, like: Any, dtype: Any = "float32") -> TensorView:
        """An argument. `like` is a shape, or an array, which also gives strides and aliasing."""
        self._check_open()
        if not (isinstance(name, str) and name.isidentifier()) or name in self.arguments:
            raise ValueError(f"a tensor's name is one word that no other has, not {name!r}")
        array = like if isinstance(like, np.ndarray) else blank(like, dtype)
        if array.dtype.name not in ELEMENTS:
            raise TypeError(f"a tensor cannot hold {array.dtype}; use one of {', '.join(ELEMENTS)}")
        base = Tile(self, f"%{name}.ptr", (), f"ptr<{ELEMENTS[array.dtype.name]}>")
        sizes, strides = (
            tuple(Tile(self, f"%{name}.{part}{axis}", (), "i32") for axis in range(array.ndim))
            for part in ("size", "stride")
        )
        for parameter in (base, *sizes, *strides):
            self._parameters.append(f"{parameter.name}: {parameter.type}")
            self._scopes[0].names.add(parameter.name)
        self.arguments[name] = array
        return TensorView(base, sizes, strides)

    def block_id(self, axis: int = 0) -> Tile:
        """This block's place along an axis of the grid."""
        if as_count(axis, "axis") > 2:
            raise ValueError(f"a grid has the axes 0, 1 and 2, not {axis}")
        names = [self._fresh("block") for _ in range(3)]
        self._add(f"{', '.join(names)} = get_tile_block_id : tile<i32>")
        return Tile(self, names[axis], (), "i32")

    def arange(self, n: int) -> Tile:
        """A tile of the integers from 0 to `n - 1`."""
        shape = (as_count(n, "n", least=1),)
        return Tile(self, self.emit(f"iota : {tile_type(shape, 'i32')}"), shape, "i32")

    def _token(self, name: str) -> Token:
        self._tokens[token := Token(name=name)] = name
        return token

    def _name_of(self, after: After) -> str:
        if isinstance(after, list | tuple):
            after = self.join(*after)
        token = after.token if isinstance(after, Carried) else after
        if not isinstance(token, Token):
            raise TypeError(f"expected a token, not {token!r}; a load gives a value and a token")
        if token not in self._tokens:
            raise ValueError(f"{token!r} is not a token of this program")
        return self._tokens[token]

    def make_token(self) -> Token:
        """A token that waits for nothing."""
        return self._token(self.emit("make_token : token", "t"))

    def join(self, *tokens: Token | Carried) -> Token:
        """A token that waits for all of these."""
        if len(names := list(map(self._name_of, tokens))) < 2:
            return self._token(names[0]) if names else self.make_token()
        return self._token(self.emit(f"join_tokens {', '.join(names)} : token", "t"))

    def carried(self, first: After = None) -> Carried:
        """Pass it as `after`, and assign to its `token`, in loops and branches or after them."""
        variable = Carried(self._token(self._name_of(first or ())))
        self._scopes[-1].carried.append(variable)
        return variable

    def _access(
        self,
        kind: str,
        place: Place,
        value: Any,
        after: After,
        manner: tuple[Any, Any],
        op: str = "",
    ) -> tuple[Any, Token]:
        if not isinstance(place, Place):
            raise TypeError("expected a tile such as view[0, j], or tensor.pointers(...)")
        ordering, scope = legal(kind, *manner)
        operands, types = [place.text, *[op] * bool(op)], [place.types]
        if kind != "load":
            tile = self.tile(value, place.shape, place.element)
            operands.insert(0 if kind == "store" and place.is_view else len(operands), tile.name)
            types.insert(0 if place.is_view else 1, tile.type)
        if place.mask is not None:
            operands, types = [*operands, place.mask.name], [*types, place.mask.type]
        token = "" if after is None else f" token = {self._name_of(after)}"
        name = f"{kind}_{'view' if place.is_view else 'ptr'}_tko"
        if kind == "atomic":
            name = "atomic_red_view_tko" if place.is_view else "atomic_rmw_tko"
        found = None
        if kind == "load" or name == "atomic_rmw_tko":
            found = Tile(self, self._fresh("tile"), place.shape, place.element)
        words = f"{ordering} {_SCOPE_WORDS[scope]}" if scope else ordering
        gives, done = ([] if found is None else [found]), self._fresh("t")
        results = ", ".join([*(each.name for each in gives), done])
        signature = f"{', '.join(types)} -> {', '.join([*(each.type for each in gives), 'token'])}"
        self._add(f"{results} = {name} {words} {', '.join(operands)}{token} : {signature}")
        return found, self._token(done)

    def load(
        self, place: Place, *, after: After = None, ordering: str = "weak", scope: str | None = None
    ) -> tuple[Tile, Token]:
        """The data, and a token. `after` is a token or a list; without it, nothing is awaited."""
        return self._access("load", place, None, after, (ordering, scope))

    def store(
        self,
        place: Place,
        value: Any = 0,
        *,
        after: After = None,
        ordering: str = "weak",
        scope: str | None = None,
    ) -> Token:
        """Write a value once the tokens in `after` are done, and give a token for that."""
        return self._access("store", place, value, after, (ordering, scope))[1]

    def atomic(
        self,
        place: Place,
        op: str = "add",
        value: Any = 1,
        *,
        after: After = None,
        ordering: str = "relaxed",
        scope: str | None = None,
    ) -> tuple[Tile | None, Token]:
        """What was there, which only pointers give back, and a token."""
        if op not in _ATOMICS:
            raise ValueError(f"{op!r} is not an atomic operation; use one of {', '.join(_ATOMICS)}")
        op += "f" if op == "add" and isinstance(place, Place) and place.element[0] in "fb" else ""
        return self._access("atomic", place, value, after, (ordering, scope), op)

    def barrier(self) -> None:
        """All that the block did before it comes before all that the block does after it."""
        self._add("barrier")

    def _variables(self, scopes: list[_Nesting]) -> list[Carried]:
        return [variable for scope in scopes for variable in scope.carried]

    def _hand_on(self, verb: str) -> None:
        names = [self._name_of(each) for each in self._variables(self._scopes[:-1])]
        types = ", ".join(["token"] * len(names))
        self._add(f"{verb} {', '.join(names)} : {types}" if names else verb)

    @contextlib.contextmanager
    def _nested(self) -> Iterator[tuple[list[Carried], str, str]]:
        """The variables, and what goes before and after a header. An error undoes the block."""
        if len(self._scopes) == DEEPEST:
            raise ValueError(f"loops and branches are nested past the limit of {DEEPEST}")
        variables, size = self._variables(self._scopes), len(self._lines)
        results, tokens = [self._fresh("t") for _ in variables], [each.token for each in variables]
        gives = f" -> ({', '.join(['token'] * len(results))})" if results else ""
        self._scopes.append(_Nesting())
        try:
            yield variables, ", ".join(results) + (" = " if results else ""), gives + " {"
            self._add("}")
            tokens, size = list(map(self._token, results)), len(self._lines)
        finally:
            del self._lines[size:], self._scopes[-1]
            for variable, token in zip(variables, tokens, strict=True):
                variable.token = token

    @contextlib.contextmanager
    def loop(self, start: Any, stop: Any = None, step: int = 1) -> Iterator[Tile]:
        """`with program.loop(4) as j:` is `for j in range(4)`. Its body is written once."""
        limits = (0, start) if stop is None else (start, stop)
        bounds = [self.tile(each, (), "i32").name for each in (*limits, as_count(step, "step", 1))]
        with self._nested() as (variables, before, after):
            counter, firsts = self._fresh("i"), [self._name_of(each) for each in variables]
            for variable in variables:
                variable.token = self._token(self._fresh("carried"))
            pairs = ", ".join(map("{0.token.name} = {1}".format, variables, firsts))
            header = "for {} in ({} to {}, step {}) : tile<i32>".format(counter, *bounds)
            self._add(before + header + (f" iter_values({pairs})" if pairs else "") + after)
            yield Tile(self, counter, (), "i32")
            self._hand_on("continue")

    @contextlib.contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        """A branch. Call `otherwise()` inside it to begin the other side."""
        name = self.truth(condition, ()).name
        with self._nested() as (variables, before, after):
            self._scopes[-1].on_entry = [each.token for each in variables]
            self._add(f"{before}if {name}{after}")
            yield
            if self._scopes[-1].on_entry is not None:
                self.otherwise()
            self._hand_on("yield")

    def otherwise(self) -> None:
        """Start the other branch of the `when` that it stands in."""
        if (tokens := self._scopes[-1].on_entry) is None:
            raise ValueError("otherwise() stands once, directly inside `with program.when(...):`")
        self._hand_on("yield")
        self._add("} else {")
        self._scopes[-1] = _Nesting()
        for variable, token in zip(self._variables(self._scopes), tokens, strict=True):
            variable.token = token
