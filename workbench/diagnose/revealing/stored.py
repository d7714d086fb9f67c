"""A revealed order as JSON. This is a stored format: every later release reads it."""

import functools
import itertools
import json
import sys
from types import NoneType
from typing import Any, Final

import numpy as np

from workbench.diagnose.methods import ALGORITHMS
from workbench.diagnose.revealing.model import Model, Scaling
from workbench.diagnose.revealing.probes import WIDTHS
from workbench.numerics.formats import Format
from workbench.orders import Order
from workbench.orders.trees import MAX_LEAVES

FORMAT: Final = "reduction-workbench revealed order"
VERSION: Final = 1
VERDICTS: Final = ("verified", "consistent", "exact", "compensated", "nondeterministic", "unknown")


def fields_of(model: Model) -> dict[str, Any]:
    scaling = model.scaling
    return {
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


def written(verdict: str, words: str, calls: int, model: Model | None) -> str:
    head = {"format": FORMAT, "version": VERSION, "verdict": verdict, "words": words}
    return json.dumps(head | {"calls": calls, "model": model and fields_of(model)})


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


def _model(fields: dict[str, Any]) -> Model:
    field = functools.partial(_field, fields)
    _need(0 < (n := field("n", int)) <= MAX_LEAVES, "n")
    _need((method := field("method", str)) in ("tree", *ALGORITHMS), "method")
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
    rest = None if terms is source else terms, scaling, field("starts_at_zero", bool), result
    return Model(method, n, source, operands, widths, order, fused, *rest)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f" at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"its JSON is malformed{where}") from None


def read(text: str) -> tuple[str, str, int, Model | None]:
    try:
        field = functools.partial(_field, _parsed(text))
        _need(field("format", str) == FORMAT, "format's name")
        if (version := field("version", int)) != VERSION:
            raise ValueError(f"it is version {version!r:.20}; this release reads {VERSION}")
        _need((verdict := field("verdict", str)) in VERDICTS, "verdict")
        model = None if (fields := field("model", dict, NoneType)) is None else _model(fields)
        return verdict, field("words", str), field("calls", int), model
    except ValueError as error:
        raise ValueError(f"this is no revealed order that can be read: {error}") from None
