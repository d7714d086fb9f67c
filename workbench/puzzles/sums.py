"""Whether each result is the right elements, in the right order, with the right bits."""

import functools
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from workbench.backends.emulator.machine import POISON
from workbench.backends.emulator.tracing import Tracer
from workbench.numerics.bits import patterns_of, with_bits
from workbench.numerics.formats import Array
from workbench.orders import Order, Trace
from workbench.orders.difference import first_unshared
from workbench.puzzles.catalogue import Puzzle
from workbench.puzzles.verdicts import Cells, Mistake, Trees

UNWRITTEN: Final = np.uint32(POISON % 2**32).view(np.float32)

_WIDENING: Final = (
    "A plain 0.0 is a float64 and widens all that it meets, so wrap it in np.float32."
)


def _named(name: str, shape: tuple[int, ...], positions: Any, joint: str = ", ") -> str:
    """Such as `x[3], x[5], x[7] and 14 more`."""
    first = [f"{name}{list(map(int, np.unravel_index(at, shape)))}" for at in positions[:3]]
    return joint.join(first) + f" and {len(positions) - 3:,} more" * (len(positions) > 3)


def sources_of(puzzle: Puzzle, x: Array) -> tuple[tuple[int, ...], list[Array]]:
    """The shape of out, and for each of its elements the positions in x that it sums."""
    sources = puzzle.sources(np.arange(x.size).reshape(x.shape))
    if isinstance(sources, np.ndarray):
        return sources.shape[:-1], list(sources.reshape(-1, sources.shape[-1]))
    return (len(sources),), list(sources)


class Sums:
    """The results of one run, beside those that `order` gives. `label` is that order's name."""

    def __init__(
        self, puzzle: Puzzle, x: Array, out: Array, order: Callable[[int], Order], label: str
    ) -> None:
        self._puzzle, self._x, self._out, self._label = puzzle, x, out, label
        self._sources, order = sources_of(puzzle, x)[1], functools.cache(order)
        self.traces = [order(len(at)).evaluate(x.ravel()[at]) for at in self._sources]
        self._wanted = np.array([self._scaled(each) for each in self.traces])
        self.is_right = patterns_of(out.ravel()) == patterns_of(self._wanted)

    def _scaled(self, trace: Trace) -> Any:
        return trace.result * np.float32(1 / trace.order.n if self._puzzle.is_mean else 1)

    @property
    def cells(self) -> Cells:
        is_blank = patterns_of(self._out.ravel()) == patterns_of(np.asarray(UNWRITTEN))
        kinds = np.select([self.is_right, is_blank], [1, 3], 2).reshape(self._out.shape)
        return Cells("out", kinds, ("the wanted bits", "other bits", "never written"))

    def judge(self, tracer: Tracer) -> None:
        roots, tree = tracer.roots(self._out), functools.cache(lambda root: tracer.tree([root]))
        hint = self._puzzle.order_hint
        # Wrong bits first, since they make the plainer example.
        indices = np.argsort(self.is_right, kind="stable").tolist()
        names = [_named("out", self._out.shape, [index]) for index in indices]
        misordered = []
        for index, name in zip(indices, names, strict=True):
            if not roots[index]:
                is_blank = self.cells.kinds.flat[index] == 3
                problem = "is never written" if is_blank else "does not come from x"
                raise Mistake(f"{name} {problem}", f"Compute it from x. {hint}", self.cells)
            try:
                order, leaves, _ = tree(roots[index])
            except ValueError as error:
                reason = str(error).partition(", so it has no order")[0].capitalize()
                finding = f"{name} is not a sum of distinct elements"
                raise Mistake(finding, f"{reason}. {hint}", self.cells) from None
            self._judge_leaves(name, leaves, self._sources[index])
            if order != self.traces[index].order:
                misordered.append((name, index, order.evaluate(self.traces[index].inputs)))
        if misordered:
            telling = (each for each in misordered if each[2].result != self.traces[each[1]].result)
            raise self._misordered(*next(telling, misordered[0]))
        if not self.is_right[worst := indices[0]]:
            got, wanted = with_bits(self._out.flat[worst]), with_bits(self._wanted[worst])
            finding = f"{names[0]} is {got}, not {wanted}"
            raise Mistake(finding, self._why_other_bits(worst), self.cells)

    def _judge_leaves(self, name: str, leaves: Array, wanted: Array) -> None:
        if np.array_equal(leaves, wanted):
            return
        kinds = np.zeros(self._x.shape, int)
        kinds.flat[wanted] = 2
        kinds.flat[leaves] = np.where(np.isin(leaves, wanted), 1, 3)
        missing, extra = np.flatnonzero(kinds == 2), np.flatnonzero(kinds == 3)
        verb, culprits = ("leaves out", missing) if len(missing) else ("wrongly takes in", extra)
        raise Mistake(
            f"{name} {verb} {_named('x', self._x.shape, culprits)}",
            self._puzzle.order_hint,
            Cells("x", kinds, (f"in {name}", "left out", "does not belong")),
        )

    def _misordered(self, name: str, index: int, theirs: Trace) -> Mistake:
        wanted = self.traces[index]
        group = self._sources[index][first_unshared(theirs.order, wanted.order)]
        problem = "the wrong order" if self._puzzle.order else "an order that is not fixed"
        return Mistake(
            f"{name} is added in {problem}",
            f"This run forms {_named('x', self._x.shape, group, ' + ')}, which the other tree"
            f" never does. {self._puzzle.order_hint}",
            Trees((self._label, "this run"), (wanted, theirs)),
        )

    def _why_other_bits(self, index: int) -> str:
        """The order is right, so look for the slip that gives these very bits."""
        got, trace = self._out.flat[index], self.traces[index]
        if np.isnan(got):
            return "It takes in memory that was never written. Neither out nor scratch starts at 0."
        if got == self._wanted[index]:
            return "+0 is not the identity, since +0 + -0 is +0. Use -0.0, or skip the addition."
        wide = trace.order.evaluate(trace.inputs, accumulate="float64", dtype="float32")
        if got == self._scaled(wide):
            return f"You add in float64. {_WIDENING}"
        if not self._puzzle.is_mean:
            return f"The order is right, so some value is changed on its way. {_WIDENING}"
        if got == trace.result:
            return "That is the sum; the mean is wanted."
        if got == trace.result / np.float32(trace.order.n):
            return "Do not divide, or scale in float64. Multiply by np.float32(1 / world)."
        return f"Scale once, after the last addition, by np.float32(1 / world). {_WIDENING}"
