"""A revealed order as JSON. This is a stored format: every later release reads it."""

import itertools
import json
import math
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
    head = {
        "format": FORMAT,
        "version": VERSION,
        "verdict": verdict,
        "words": words,
        "calls": calls,
    }
    return json.dumps(head | {"model": model and fields_of(model)})


def _need(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} is not valid")


def _width(name: str) -> Format:
    _need(name in [each.name for each in WIDTHS], f"format {name!r:.40}")
    return Format.of(name)


def _model(fields: dict[str, Any]) -> Model:
    n, method, scaling = fields["n"], fields["method"], fields["scaling"]
    _need(type(n) is int and 0 < n <= MAX_LEAVES, "n")
    _need(method in ("tree", *ALGORITHMS), "method")
    _need(
        fields["operands"] in (1, 2) and type(fields["starts_at_zero"]) is bool,
        "operands or starts_at_zero",
    )
    order = Order.parse(fields["tree"]) if method == "tree" else None
    _need(order is None or order.n == n, "tree")
    runs = {
        place: (WIDTHS.index(_width(name)), count)
        for place, (name, count) in enumerate(fields["widths"])
    }
    counts = [count for _, count in runs.values()]
    _need(
        all(type(c) is int and c > 0 for c in counts) and sum(counts) == (n - 1 if order else 1),
        "list of widths",
    )
    _need(
        all(type(leaf) is int and 0 <= leaf < n for leaf in fields["fused"]), "list of fused leaves"
    )
    _need(fields["operands"] == 2 or not fields["fused"], "list of fused leaves")
    (fused := np.zeros(n, bool))[fields["fused"]] = True
    if scaling is not None:
        verb, factor, name = scaling
        _need(verb in ("divide", "multiply") and math.isfinite(factor), "scaling")
        scaling = Scaling(verb == "divide", float(factor), _width(name))
    source, terms, result = (_width(fields[key]) for key in ("dtype", "terms", "result"))
    widths = np.repeat(np.array([place for place, _ in runs.values()], np.int8), counts)
    return Model(
        *(method, n, source, int(fields["operands"]), widths, order, fused),
        *(None if terms is source else terms, scaling, fields["starts_at_zero"], result),
    )


def read(text: str) -> tuple[str, str, int, Model | None]:
    try:
        fields = json.loads(text)
        _need(fields["format"] == FORMAT, "format's name")
        if fields["version"] != VERSION:
            raise ValueError(
                f"it is version {fields['version']!r:.20}; this release reads {VERSION}"
            )
        _need(fields["verdict"] in VERDICTS, "verdict")
        model = None if fields["model"] is None else _model(fields["model"])
        return fields["verdict"], str(fields["words"]), int(fields["calls"]), model
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"this is no revealed order that can be read: {problem}") from None
