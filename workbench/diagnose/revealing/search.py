"""From repeatability to a verdict, with the cheap questions first."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from workbench.diagnose import compensated
from workbench.diagnose.explanation import explain
from workbench.diagnose.revealing.black_box import BlackBox, Settled, Undecided, Varies, same
from workbench.diagnose.revealing.model import Model
from workbench.diagnose.revealing.probes import NOT_A_TREE, WIDTHS, Prober
from workbench.diagnose.revealing.revelation import Revelation
from workbench.diagnose.revealing.trials import EXACT_UP_TO, Trials, completed
from workbench.diagnose.revealing.wording import described
from workbench.numerics.float_mode import ieee_mode
from workbench.numerics.formats import FLOAT16, FLOAT64, Array, FormatLike, float_format
from workbench.numerics.inputs import as_count
from workbench.numerics.rounding import convert
from workbench.numerics.seeds import Draws
from workbench.orders.trees import check_size

WHOLE_UP_TO: Final = 4096
BUDGET: Final = 2_000_000
_SAMPLE: Final = 12


class _Search:
    def __init__(self, box: BlackBox) -> None:
        self._box, self._everything = box, np.arange(box.n)

    def run(self, is_whole: bool) -> tuple[str, Model, str]:
        """The verdict, the model, and a note. The same results always lead to the same calls."""
        self._repeat(seed=2)
        verdict, model, note = self._identified(is_whole)
        is_positive = same(self._box.sparse((self._everything, -0.0)), float(model.finished(0.0)))
        self._repeat(seed=5)
        return verdict, dataclasses.replace(model, starts_at_zero=is_positive), note

    def _repeat(self, seed: int) -> None:
        trials = Trials(self._box, self._box.source is FLOAT16, seed)
        for kind in (1, 2, 3, 2, 3, 4):
            trials.at(self._everything, kind)
            self._box.again()
            self._box.again()

    def _identified(self, is_whole: bool) -> tuple[str, Model, str]:
        box, prober = self._box, Prober(self._box)
        trials = Trials(box, prober.is_narrow, seed=3, scale=prober.scale)
        sample = np.sort(Draws(4).permutation(box.n)[:_SAMPLE])
        for leaf in sample.tolist():
            if not same(box.sparse((leaf, 2.0**10)), box.sparse((0, 2.0**10))):
                raise Undecided(
                    "it weighs its elements differently; for a dot product, take both operands"
                )
        fresh = trials.among(self._everything, 48 if box.n > WHOLE_UP_TO else 120)
        hard = trials.hard(sample)
        fresh += hard + trials.towering(self._everything)
        if box.n > 2 and (model := self._without_tree("exact", prober, hard + fresh)):
            # A lost bit may show only on inputs that are made for the order.
            doubt = prober.is_narrow and box.n > EXACT_UP_TO
            return "exact", model, "float64 additions in an unusual order could pass too" * doubt
        try:
            # A few leaves show cheaply whether it is a tree at all, and how far it can count.
            small = self._probed(prober, sample, trials.among(sample, 60) + hard)
            prober.narrow_to(*(WIDTHS[place] for place in small.widths))
        except Settled:
            raise
        except Undecided:
            # Only a replay tells compensation from a wider format or from scaled terms.
            for name in compensated.NAMES:
                model = self._without_tree(name, prober, fresh)
                # Within the range of float16, plain float64 additions give the same bits.
                if model and not (prober.is_narrow and WIDTHS[model.widths[0]] is FLOAT64):
                    return "compensated", model, ""
            if prober.capacity:
                raise
        if not is_whole and box.operands == 1 and (found := self._from_catalogue(prober, fresh)):
            return "consistent", *found
        model = self._probed(prober, self._everything, fresh)
        # One stray result can bend a tree in a way that no trial shows.
        if box.n > 2 and model.order and not prober.confirms(model.order, box.n):
            raise Undecided(NOT_A_TREE)
        return "verified", model, ""

    def _without_tree(self, method: str, prober: Prober, trials: list[Any]) -> Model | None:
        box = self._box
        sketch = Model(method, box.n, box.source, box.operands, np.zeros(1, np.int8))
        return completed(sketch, prober, self._everything, trials)

    def _probed(self, prober: Prober, leaves: Array, trials: list[Any]) -> Model:
        box, order = self._box, prober.tree(leaves)
        fused = prober.fused(order, leaves) if box.operands == 2 else np.zeros(len(leaves), bool)
        widths = prober.widths(order, leaves)
        sketch = Model("tree", len(leaves), box.source, box.operands, widths, order, fused)
        if (model := completed(sketch, prober, leaves, trials)) is None:
            raise Undecided(NOT_A_TREE)
        return model

    def _from_catalogue(self, prober: Prober, fresh: list[Any]) -> tuple[Model, str] | None:
        box, dense = self._box, [fresh[k] for k in (5, 3, 2, 1, 0, 11)]
        results = [each.result for each in dense]
        given = convert(np.array(results), box.result) if box.result else results
        orders = set()
        for match in explain([each.x for each in dense], given).matches[:20]:
            if (order := match.order) is None or (order, match.accumulator) in orders:
                continue
            orders.add((order, match.accumulator))
            widths = np.full(box.n - 1, WIDTHS.index(match.accumulator), np.int8)
            sketch = Model("tree", box.n, box.source, 1, widths, order, np.zeros(box.n, bool))
            if (model := completed(sketch, prober, self._everything, fresh)) is None:
                continue
            if not prober.capacity:
                return model, "only whole sums were compared"
            most = min(box.n if box.n <= 2 * WHOLE_UP_TO else WHOLE_UP_TO, box.calls_left - 50)
            if share := prober.confirms(order, max(most, 1)):
                return model, f"{math.floor(100 * share)}% of the additions were checked"
        return None


def _operands(f: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(getattr(f, "py_func", f)).parameters.values()
    except (TypeError, ValueError):
        return 1
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    return 2 if len(required) == 2 else 1


def _revealed(box: BlackBox, is_whole: bool) -> tuple[str, Model | None, str]:
    try:
        try:
            return _Search(box).run(is_whole)
        except Undecided as reason:
            # Any earlier result may be the stray one that spoiled the search, so repeat them all.
            box.rewind()
            with contextlib.suppress(Undecided):
                _Search(box).run(is_whole)
            return "unknown", None, str(reason)
    except Varies:
        return "nondeterministic", None, "the same input gave different bits"


@ieee_mode
def reveal(
    f: Callable[..., Any],
    n: int,
    dtype: FormatLike = "float32",
    *,
    operands: int | None = None,
    whole_tree: bool | None = None,
    budget: int = BUDGET,
    progress: bool = True,
) -> Revelation:
    """Find how `f` adds up a NumPy array of `n` values, from its results alone.

    With two `operands`, which is the default if `f` needs two, it is a dot product `f(x, y)`. Up to
    4,096 values, or with `whole_tree=True`, every addition is probed. Above that the known orders
    are tried first. It gives up after `budget` calls.
    """
    source, n = float_format(dtype, "reveal"), as_count(n, "n", least=1)
    check_size(n)
    if not callable(f):
        raise TypeError(f"f must be a function, such as np.sum, not a {type(f).__name__}")
    if source not in WIDTHS:
        raise TypeError(f"{source} has too little range to be probed; use a wider format")
    if operands not in (None, 1, 2):
        raise ValueError(f"operands is 1 for a sum or 2 for a dot product, not {operands!r}")
    box = BlackBox(f, n, source, operands or _operands(f), as_count(budget, "budget", 1), progress)
    try:
        with np.errstate(all="ignore"):
            verdict, model, note = _revealed(
                box, n <= WHOLE_UP_TO if whole_tree is None else whole_tree
            )
    finally:
        box.close()
    words = described(model) if model else ""
    return Revelation(verdict, "; ".join(filter(None, (words, note))), box.calls, model)
