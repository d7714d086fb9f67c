"""What `reveal` found, and its JSON. That is a stored format: every later release reads it."""

import functools
import itertools
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any, Final

import numpy as np

from workbench.arrays.adapter import Array, as_array
from workbench.diagnose.explain.cores import CoreDot
from workbench.diagnose.explain.methods import COMPENSATED, EXACT
from workbench.lazy import drawn_by
from workbench.numerics.formats import FLOAT32, FLOATS, Format, convert
from workbench.numerics.jit import ieee_mode
from workbench.orders import Order
from workbench.orders.evaluator import WIDTHS
from workbench.orders.fusion import as_factors
from workbench.orders.order import first_unshared
from workbench.orders.summation import Algorithm, Scaling, Summation
from workbench.orders.trees import MAX_LEAVES
from workbench.tensor_cores.gpus import Adder
from workbench.words import ambiguous_truth, counted, printable

FORMAT: Final = "reduction-workbench revealed order"
VERSIONS: Final = (1, 2)  # Only a multi-term adder needs the second.
MULTI_TERM: Final = "multi-term"
VERDICTS: Final = (
    "verified",
    "consistent",
    "exact",
    "compensated",
    MULTI_TERM,
    "nondeterministic",
    "unknown",
)
WIDEST_BLOCK: Final = 256
_ADDER_LIMITS: Final = {
    "block": range(1, WIDEST_BLOCK + 1),
    "fraction_bits": range(1, 41),
    "least_exponent": range(-300, 1),
    "total_bits": range(1, 24),
}
_ALGORITHMS: Final = {each.name: each for each in (EXACT, *COMPENSATED)}


@dataclass(frozen=True, eq=False, kw_only=True)
class RevealedSum(Summation):
    """A Summation, with the input that it was found for."""

    n: int
    source: Format
    operands: int
    cores: CoreDot | None = None

    def leaves(self, x: Array, y: Array | None = None) -> Array:
        if not self.cores:
            return super().leaves(x, y)
        factors = x, np.ones_like(x) if y is None else y
        return as_factors(*(convert(each, FLOAT32) for each in factors))

    @property
    def order(self) -> Order | None:
        return self.way if isinstance(self.way, Order) else None

    @property
    def method(self) -> str:
        return self.way.name if isinstance(self.way, Algorithm) else "tree"

    @property
    def widths(self) -> Array:
        """For each addition, a place in WIDTHS. For an algorithm there is one."""
        given = self.accumulator
        return np.array([WIDTHS.index(given)], np.int8) if isinstance(given, Format) else given


def on_an_adder(cores: CoreDot, **rest: Any) -> RevealedSum:
    way = Algorithm(MULTI_TERM, "", cores)
    return RevealedSum(way, cores.adder.accumulator, cores=cores, **rest)


def _fields_of(model: RevealedSum) -> dict[str, Any]:
    scaling, cores = model.scaling, model.cores
    fields = {
        "method": model.method,
        "n": model.n,
        "dtype": model.source.name,
        "operands": model.operands,
        "tree": model.order and str(model.order),
        "widths": [[WIDTHS[k].name, len(list(run))] for k, run in itertools.groupby(model.widths)],
        "fused": np.flatnonzero(model.fused).tolist(),
        "terms": (model.terms or model.source).name,
        "scaling": scaling
        and ["divide" if scaling.divides else "multiply", scaling.factor, scaling.format.name],
        "starts_at_zero": model.starts_at_zero,
        "result": model.result.name,
    }
    if cores:
        fields |= cores.adder._asdict() | {"factors": cores.factors[0].name, "rounds": cores.rounds}
    return fields


def _written(verdict: str, words: str, calls: int, model: RevealedSum | None) -> str:
    version = VERSIONS[verdict == MULTI_TERM]
    head = {"format": FORMAT, "version": version, "verdict": verdict, "words": words}
    return json.dumps(head | {"calls": calls, "model": model and _fields_of(model)})


def _need(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} is not valid")


def _is_row(value: Any, *kinds: type) -> bool:
    return type(value) is list and tuple(map(type, value)) == kinds


def _field(fields: Any, key: str, *kinds: type) -> Any:
    if type(fields) is not dict or key not in fields:
        raise ValueError(f"it has no {key!r}")
    _need(type(fields[key]) in kinds, key)
    return fields[key]


def _width(name: str) -> Format:
    _need(name in [each.name for each in WIDTHS], f"format {name!r:.40}")
    return Format.of(name)


def _scaling(row: list[Any]) -> Scaling:
    _need(_is_row(row, str, float, str) or _is_row(row, str, int, str), "scaling")
    _need(row[0] in ("divide", "multiply") and abs(row[1]) <= sys.float_info.max, "scaling")
    return Scaling(row[0] == "divide", float(row[1]), _width(row[2]))


def _cores(fields: dict[str, Any]) -> CoreDot:
    field = functools.partial(_field, fields)
    for key, allowed in _ADDER_LIMITS.items():
        _need(field(key, int) in allowed, key)
    flags = field("is_half", bool), field("is_paired", bool)
    adder = Adder._make([*map(fields.get, _ADDER_LIMITS), *flags])
    _need(not adder.is_paired or (adder.block % 2 == 0 and not adder.is_half), "is_paired")
    _need((name := field("factors", str)) in [each.name for each in FLOATS[1:]], "factors")
    _need(not (rounds := field("rounds", bool)) or name == FLOAT32.name, "rounds")
    return CoreDot(adder, (Format.of(name), Format.of(name)), rounds)


def _model(fields: dict[str, Any]) -> RevealedSum:
    field = functools.partial(_field, fields)
    _need(0 < (n := field("n", int)) <= MAX_LEAVES, "n")
    _need((method := field("method", str)) in ("tree", MULTI_TERM, *_ALGORITHMS), "method")
    _need((operands := field("operands", int)) in (1, 2), "operands")
    order = Order.parse(field("tree", str)) if method == "tree" else None
    _need(order is None or order.n == n, "tree")
    runs, leaves = field("widths", list), field("fused", list)
    _need(all(_is_row(run, str, int) and run[1] > 0 for run in runs), "list of widths")
    _need(sum(counts := [count for _, count in runs]) == (n - 1 if order else 1), "list of widths")
    widths = np.repeat(np.array([WIDTHS.index(_width(name)) for name, _ in runs], np.int8), counts)
    _need(
        all(type(k) is int and 0 <= k < n * (operands - 1) for k in leaves), "list of fused leaves"
    )
    (fused := np.zeros(n, bool))[leaves] = True
    source, terms, result = (_width(field(key, str)) for key in ("dtype", "terms", "result"))
    scaling = None if (row := field("scaling", list, NoneType)) is None else _scaling(row)
    if method == MULTI_TERM:
        given = {"n": n, "source": source, "operands": operands}
        return on_an_adder(_cores(fields), result=result, scaling=scaling, **given)
    return RevealedSum(
        way=order or _ALGORITHMS[method],
        accumulator=widths if order else WIDTHS[widths[0]],
        result=result,
        scaling=scaling,
        terms=None if terms is source else terms,
        fused=fused,
        starts_at_zero=field("starts_at_zero", bool),
        n=n,
        source=source,
        operands=operands,
    )


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f" at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"its JSON is malformed{where}") from None


def _read(text: str) -> tuple[str, str, int, RevealedSum | None]:
    try:
        field = functools.partial(_field, _parsed(text))
        _need(field("format", str) == FORMAT, "format's name")
        if (version := field("version", int)) not in VERSIONS:
            raise ValueError(f"it is version {version!r:.20}; this release reads 1 and 2")
        _need((verdict := field("verdict", str)) in VERDICTS, "verdict")
        model = None if (fields := field("model", dict, NoneType)) is None else _model(fields)
        return verdict, field("words", str), field("calls", int), model
    except ValueError as error:
        raise ValueError(f"this is no revealed order that can be read: {error}") from None


@ambiguous_truth("`.verdict`")
@drawn_by("views.diagnoses:paint_revelation")
@dataclass(frozen=True, eq=False, repr=False)
class Revelation:
    """What `reveal` found. Two are equal if they compute the same bits in the same way.

    `verdict` is "verified", "consistent", "exact", "compensated", "multi-term", "nondeterministic"
    or "unknown".

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> stored = wb.reveal(np.mean, 3).to_json()
    >>> wb.Revelation.from_json(stored).replay(np.float32([1, 2, 4]))
    np.float32(2.3333333)
    """

    verdict: str
    words: str
    calls: int
    model: RevealedSum | None

    @property
    def order(self) -> Order | None:
        return self.model.order if self.model else None

    @property
    def widths(self) -> list[Format]:
        """What each addition of `order` is rounded to, in the order of its `children`."""
        return [WIDTHS[place] for place in self.model.widths] if self.model else []

    @property
    def fused(self) -> list[int]:
        """The leaves whose products are not rounded before they are added."""
        return np.flatnonzero(self.model.fused).tolist() if self.model else []

    @property
    def block(self) -> int | None:
        """How many terms a multi-term adder takes in one step, as far as `n` of them show."""
        model = self.model
        return min(model.cores.adder.block, model.n) if model and model.cores else None

    @property
    def gpus(self) -> list[str]:
        """Those whose tensor cores, as modelled, add like that."""
        return self.model.cores.gpus if self.model and self.model.cores else []

    @ieee_mode
    def replay(self, x: Any, y: Any = None) -> Any:
        """The bits that the function gives for `x`, or for `x` and `y`."""
        if (model := self.model) is None:
            raise ValueError(f"there is nothing to replay: {self.words}")
        operands = [as_array(each) for each in ([x] if y is None else [x, y])]
        if len(operands) != model.operands:
            raise TypeError(f"this function takes {counted(model.operands, 'operand')}")
        for each in operands:
            if each.size != model.n:
                raise ValueError(f"this order is for {model.n:,} values, not {each.size:,}")
            if Format.of(each.dtype) is not model.source:
                raise TypeError(f"this order is for {model.source}, not {each.dtype.name}")
        return model(*(convert(each.reshape(-1), model.source) for each in operands))

    def differences(self, other: "Revelation") -> list[str]:
        """In words, how another computes differently. Empty if it does not."""
        if not isinstance(other, Revelation):
            raise TypeError(f"expected another result of reveal, not a {type(other).__name__}")
        if not (self.model and other.model):
            return [
                f"they cannot be compared: one is {self.verdict}, and the other {other.verdict}"
            ]
        ours, theirs = _fields_of(self.model), _fields_of(other.model)
        changed = [key for key in ours if key in theirs and ours[key] != theirs[key]]
        found = [
            f"{key}: {ours[key]!s:.70} against {theirs[key]!s:.70}"
            for key in changed
            if key != "tree"
        ]
        if "tree" in changed and self.order and other.order and "n" not in changed:
            leaves = first_unshared(self.order, other.order).tolist()
            listed = ", ".join(map(str, leaves[:6])) + (", ..." if len(leaves) > 6 else "")
            found.insert(0, f"tree: only the first has a total of just the leaves {listed}")
        return found

    def to_json(self) -> str:
        """All of it, as text that every later release reads."""
        return _written(self.verdict, self.words, self.calls, self.model)

    @classmethod
    def from_json(cls, text: str) -> "Revelation":
        """What `to_json` wrote."""
        return cls(*_read(text))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write its JSON, in place of any file at that path."""
        Path(path).expanduser().write_text(self.to_json() + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Revelation":
        """What `save` wrote."""
        return cls.from_json(Path(path).expanduser().read_text(encoding="utf-8-sig"))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Revelation) and not self.differences(other))

    def __repr__(self) -> str:
        return f"{self.verdict}, in {counted(self.calls, 'call')}: {printable(self.words)}"
