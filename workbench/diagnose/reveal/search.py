"""`reveal`: from repeatability to a verdict, with the cheap questions first."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, Final

import numpy as np

from workbench.arrays.adapter import Array, as_count
from workbench.data import Draws
from workbench.diagnose.explain.cases import cases_of
from workbench.diagnose.explain.matching import Matcher
from workbench.diagnose.explain.methods import COMPENSATED, EXACT
from workbench.diagnose.explain.readings import Reading
from workbench.diagnose.reveal.adders import revealed_adder
from workbench.diagnose.reveal.growth import GUESSED_FROM, grown_tree
from workbench.diagnose.reveal.parts import Part, added_places
from workbench.diagnose.reveal.probes import (
    NOT_A_TREE,
    BlackBox,
    Prober,
    Settled,
    Undecided,
    Varies,
    same,
)
from workbench.diagnose.reveal.revelation import MULTI_TERM, RevealedSum, Revelation
from workbench.diagnose.reveal.trials import EXACT_UP_TO, Trials, completed
from workbench.diagnose.reveal.wording import described
from workbench.numerics.formats import (
    FLOAT16,
    FLOAT64,
    Format,
    FormatLike,
    convert,
    float_format,
)
from workbench.numerics.jit import ieee_mode
from workbench.orders import Order
from workbench.orders.evaluator import NOTHING_FUSED, WIDTHS
from workbench.orders.summation import Algorithm
from workbench.orders.trees import check_size

WHOLE_UP_TO: Final = 4096
BUDGET: Final = 2_000_000
_SAMPLE: Final = 12
_KNOWN_FROM: Final = 256  # Below it, trying the known orders takes much time to save few calls.


class _Search:
    def __init__(self, box: BlackBox) -> None:
        self._box, self._everything = box, np.arange(box.n)

    def run(self, is_whole: bool) -> tuple[str, RevealedSum, str]:
        """The verdict, the model, and a note. The same results always lead to the same calls."""
        self._repeat(seed=2)
        try:
            verdict, model, note = self._identified(is_whole)
        except Undecided as reason:
            if isinstance(reason, Settled) or not (found := revealed_adder(self._box)):
                raise
            self._repeat(seed=5)
            return MULTI_TERM, found, ""
        is_positive = same(
            self._box.sparse((self._everything, -0.0)), float(model.finished(np.zeros(())))
        )
        self._repeat(seed=5)
        return verdict, dataclasses.replace(model, starts_at_zero=is_positive), note

    def _repeat(self, seed: int) -> None:
        trials = Trials(self._box, self._box.source is FLOAT16, seed)
        for kind in (1, 2, 3, 2, 3, 4):
            trials.at(self._everything, kind)
            self._box.again()
            self._box.again()

    def _identified(self, is_whole: bool) -> tuple[str, RevealedSum, str]:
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
        if box.n > 2 and (model := self._without_tree(EXACT, prober, hard + fresh)):
            # A lost bit may show only on inputs that are made for the order.
            doubt = "float64 additions in an unusual order could pass too"
            return "exact", model, doubt if prober.is_narrow and box.n > EXACT_UP_TO else ""
        try:
            # A few leaves show cheaply whether it is a tree at all, and how far it can count.
            small = self._probed(prober, sample, trials.among(sample, 60) + hard)
            prober.narrow_to(*(WIDTHS[place] for place in small.widths))
        except Settled:
            raise
        except Undecided:
            # Only a replay tells compensation from a wider format or from scaled terms.
            for algorithm in COMPENSATED:
                model = self._without_tree(algorithm, prober, fresh)
                # Within the range of float16, plain float64 additions give the same bits.
                if model and not (prober.is_narrow and WIDTHS[model.widths[0]] is FLOAT64):
                    return "compensated", model, ""
            if prober.capacity:
                raise
        if not is_whole and box.operands == 1 and (found := self._from_catalogue(prober, fresh)):
            return "consistent", *found
        likely = None
        if is_whole and box.operands == 1 and box.n >= _KNOWN_FROM:
            likely = next((order for order, _ in self._known(prober, fresh)), None)
        model = self._probed(prober, self._everything, fresh, likely)
        # One stray result can bend a tree in a way that no trial shows.
        if box.n > 2 and model.order and not prober.confirms(model.order, box.n):
            raise Undecided(NOT_A_TREE)
        return "verified", model, ""

    def _without_tree(
        self, way: Algorithm, prober: Prober, trials: list[Any]
    ) -> RevealedSum | None:
        return completed(self._sketch(way, FLOAT64, self._box.n), prober, self._everything, trials)

    def _sketch(self, way: Order | Algorithm, formats: Format | Array, n: int) -> RevealedSum:
        source, operands = self._box.source, self._box.operands
        return RevealedSum(way, formats, FLOAT64, n=n, source=source, operands=operands)

    def _probed(
        self, prober: Prober, leaves: Array, trials: list[Any], likely: Order | None = None
    ) -> RevealedSum:
        box, order = self._box, grown_tree(prober, leaves, likely)
        widths = prober.widths(order, leaves)
        if len(leaves) >= GUESSED_FROM and prober.is_narrow and WIDTHS.index(FLOAT64) in widths:
            # Such an addition swallows nothing in this range, so a wrong guess could have passed.
            order = grown_tree(prober, leaves, may_guess=False)
            widths = prober.widths(order, leaves)
        fused = prober.fused(order, leaves) if box.operands == 2 else NOTHING_FUSED
        sketch = self._sketch(order, widths, len(leaves))
        sketch = dataclasses.replace(sketch, fused=fused)
        if (model := completed(sketch, prober, leaves, trials)) is None:
            raise Undecided(NOT_A_TREE)
        return model

    def _known(self, prober: Prober, fresh: list[Any]) -> Iterator[tuple[Order, RevealedSum]]:
        """The known orders that replay the trials. It makes no call."""
        box, dense = self._box, [fresh[k] for k in (5, 3, 2, 1, 0, 11)]
        results = [each.result for each in dense]
        given = convert(np.array(results), box.result) if box.result else results
        orders = set()
        cases = cases_of([each.x for each in dense], given)
        for match in Matcher()(cases, Reading()).matches[:20]:
            if (order := match.order) is None or (order, match.accumulator) in orders:
                continue
            orders.add((order, match.accumulator))
            widths = np.full(box.n - 1, WIDTHS.index(match.accumulator), np.int8)
            sketch = self._sketch(order, widths, box.n)
            if model := completed(sketch, prober, self._everything, fresh):
                yield order, model

    def _from_catalogue(self, prober: Prober, fresh: list[Any]) -> tuple[RevealedSum, str] | None:
        box = self._box
        for order, model in self._known(prober, fresh):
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


def _of_a_part(box: BlackBox, is_whole: bool) -> str:
    """What it is, if it adds only some of its values. No model could say which."""
    with contextlib.suppress(Undecided):
        if 0 < len(places := added_places(box)) < box.n:
            part = Part(box, places)
            inner = BlackBox(part, len(places), box.source, box.operands, box.calls_left, False)
            _, model, note = _Search(inner).run(is_whole or inner.n <= WHOLE_UP_TO)
            return "; ".join(filter(None, (f"{part}; over those alone: {described(model)}", note)))
    return ""


def _revealed(box: BlackBox, is_whole: bool) -> tuple[str, RevealedSum | None, str]:
    try:
        try:
            return _Search(box).run(is_whole)
        except Undecided as reason:
            # Any earlier result may be the stray one that spoiled the search, so repeat them all.
            box.rewind()
            with contextlib.suppress(Undecided):
                _Search(box).run(is_whole)
            part = "" if isinstance(reason, Settled) else _of_a_part(box, is_whole)
            return "unknown", None, part or str(reason)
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
    """Find how `f` adds up a NumPy array, from its results alone.

    Parameters
    ----------
    f : callable
        A sum or a mean `f(x)`, or a dot product `f(x, y)`.
    n : int
        How many values it is given.
    dtype : dtype or str
        Their format, of 16 bits or more.
    operands : {1, 2}, optional
        By default, as many as `f` needs.
    whole_tree : bool, optional
        Whether the probes must leave only one possible tree, or a known order that passes a check
        will do. By default it is True up to 4,096 values.
    budget : int
        It gives up after so many calls.
    progress : bool
        Whether a slow search shows a bar.

    Returns
    -------
    Revelation

    Examples
    --------
    >>> import workbench as wb
    >>> found = wb.reveal(lambda x: x.reshape(2, 2).sum(axis=0).sum(), 4)
    >>> found.verdict, found.order
    ('verified', Order.parse('((0+2)+(1+3))'))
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
            is_whole = n <= WHOLE_UP_TO if whole_tree is None else whole_tree
            verdict, model, note = _revealed(box, is_whole or n < 3)  # Two have only one tree.
    finally:
        box.close()
    words = described(model) if model else ""
    return Revelation(verdict, "; ".join(filter(None, (words, note))), box.calls, model)
