"""From repeatability to a verdict, with the cheap questions first."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from workbench.diagnose import compensated
from workbench.diagnose.explanation import explain
from workbench.diagnose.revealing.black_box import BlackBox, Settled, Undecided
from workbench.diagnose.revealing.model import Model
from workbench.diagnose.revealing.probes import NOT_A_TREE, WIDTHS, Prober
from workbench.diagnose.revealing.revelation import Revelation
from workbench.diagnose.revealing.trials import Trials, completed, same
from workbench.diagnose.revealing.wording import described
from workbench.numerics.float_mode import ieee_mode
from workbench.numerics.formats import FLOAT16, Array, FormatLike, float_format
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
        self._trials = Trials(box, box.source is FLOAT16, seed=2)

    def is_repeatable(self) -> bool:
        for kind in (1, 2, 3, 2, 3, 4):
            first = self._trials.at(self._everything, kind)
            if not all(same(self._trials.run(*first[:3]).result, first.result) for _ in range(3)):
                return False
        return True

    def run(self, is_whole: bool) -> tuple[str, Model | None, str]:
        """The verdict, the model, and a note."""
        box, prober = self._box, Prober(self._box)
        self._trials = trials = Trials(box, prober.is_narrow, seed=3)
        sample = np.sort(Draws(4).permutation(box.n)[:_SAMPLE])
        for leaf in sample.tolist():
            if not same(box.sparse((leaf, 2.0**10)), box.sparse((0, 2.0**10))):
                raise Undecided(
                    "it weighs its elements differently; for a dot product, take both operands"
                )
        fresh = trials.among(self._everything, 48 if box.n > WHOLE_UP_TO else 120)
        if box.n > 2 and (
            model := self._without_tree("exact", prober, trials.hard(sample) + fresh)
        ):
            return "exact", model, ""
        try:
            # A few leaves show cheaply whether it is a tree at all, and how far it can count.
            small = self._probed(prober, sample, trials.among(sample, 60) + trials.hard(sample))
            prober.narrow_to(*(WIDTHS[place] for place in small.widths))
        except Settled:
            raise
        except Undecided:
            if self._is_compensated(sample):
                known = (self._without_tree(name, prober, fresh) for name in compensated.NAMES)
                return "compensated", next(filter(None, known), None), ""
            if prober.capacity:
                raise
        if not is_whole and box.operands == 1 and (found := self._from_catalogue(prober, fresh)):
            return "consistent", *found
        return "verified", self._probed(prober, self._everything, fresh), ""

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

    def _is_compensated(self, sample: Array) -> bool:
        """Two small values add up to an ulp of a large one. A tree keeps them only side by side."""
        box, kept = self._box, 0
        small = 0.75 * 2.0 ** (10 - box.source.precision)
        triples = [sample[Draws(seed).permutation(len(sample))[:3]] for seed in range(8)]
        for triple in triples if box.n > 2 else ():
            results = (box.sparse((triple, small), (large, 2.0**10)) for large in triple)
            kept += all(abs(result) > abs(box.sparse((0, 2.0**10))) for result in results)
        return kept >= 6 and self._minds_the_order(sample)

    def _minds_the_order(self, sample: Array) -> bool:
        """A function that sorts its input can pass for compensated, but does not."""
        trials = self._trials.hard(sample) + [self._trials.at(sample, 3 + k % 3) for k in range(24)]
        return any(
            not same(self._box.sparse((np.roll(each.places[::-1], 1), each.x)), each.result)
            for each in trials
            if each.y is None
        )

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
    search, varies = _Search(box), ("nondeterministic", None, "the same input gave different bits")
    try:
        if not search.is_repeatable():
            return varies
        try:
            verdict, model, note = search.run(is_whole)
        except Settled:
            raise
        except Undecided as reason:
            verdict, model, note = "unknown", None, str(reason)
        if model:
            is_positive = same(box(np.full(box.n, -0.0)), float(model.finished(0.0)))
            model = dataclasses.replace(model, starts_at_zero=is_positive)
        return (verdict, model, note) if search.is_repeatable() else varies
    except Settled as reason:
        return "unknown", None, str(reason)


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
    words = described(model) if model else "a compensated sum of some other kind" * (not note)
    return Revelation(verdict, "; ".join(filter(None, (words, note))), box.calls, model)
