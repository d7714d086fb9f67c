"""Whether a run keeps its puzzle's rules: who did what, and which sums came out, in what order."""

import functools
import math
from collections.abc import Callable
from typing import Any, Final, NamedTuple

import numpy as np

from workbench.arrays.adapter import Array
from workbench.emulator.analyses.tracing import Tracer
from workbench.emulator.errors import NoOrderError
from workbench.emulator.machine.launch import Launch
from workbench.emulator.machine.state import POISON, Detail, Machine, Occasion
from workbench.emulator.ptx.bytecode import LANES, Code
from workbench.numerics.bits import patterns_of, with_bits
from workbench.numerics.formats import FLOAT32
from workbench.orders import Order, Trace
from workbench.orders.order import first_unshared
from workbench.orders.summation import Scaling
from workbench.puzzles.catalogue import Puzzle
from workbench.puzzles.verdicts import Cells, Lines, Mistake, Shares, Trees

_ADDITIONS: Final = (Code.FLOAT_ADD, Code.FLOAT_SUBTRACT, Code.FMA)
_ACCESSES: Final = (Code.LOAD, Code.STORE, Code.ATOMIC)
SIGNALS: Final = ("arrivals", "flag")
UNWRITTEN: Final = np.uint32(POISON % 2**32).view(np.float32)
WIDENING: Final = "A plain 0.0 is a float64 and widens all that it meets, so wrap it in np.float32."


class Deeds(NamedTuple):
    """Each time that a thread computes with floats, touches memory, or meets others, in order."""

    pcs: Array
    codes: Array
    threads: Array  # Of the grid. A barrier is listed for the block's first warp.
    places: Array

    @staticmethod
    def of(launch: Launch) -> "Deeds":
        codes, pieces = launch.program.code["code"], []
        others = Code.FLOAT_MULTIPLY, Code.SHUFFLE, Code.FENCE, Code.BARRIER
        matters = np.isin(codes, [*_ADDITIONS, *_ACCESSES, *others])

        def listen(_machine: Machine, journal: Array) -> None:
            ran = journal[(journal["event"] != Occasion.BLOCK_STARTED) & matters[journal["pc"]]]
            rows, lanes = np.nonzero(ran["lanes"][:, None] >> np.arange(LANES) & 1)
            first = (
                ran["block"] * launch.geometry.counts[1]
                + ran["slot"] % launch.geometry.warps_per_block * LANES
            )
            pieces.append([ran["pc"][rows], first[rows] + lanes, ran["detail"][rows, lanes]])

        launch.replay(Detail.EVERYTHING, listen)
        pcs, threads, places = np.concatenate(pieces, axis=1)
        return Deeds(pcs, codes[pcs], threads, places)

    def touch(self, launch: Launch, name: str) -> Array:
        """Which are accesses to the argument that the kernel calls so."""
        is_inside = np.zeros(len(self.pcs), bool)
        for each in launch.memory.snapshot.labels:
            if each.name == name:
                is_inside |= (each.start <= self.places) & (self.places < each.start + each.size)
        return is_inside & np.isin(self.codes, _ACCESSES)

    def forbid(self, launch: Launch, is_guilty: Array, deed: str, hint: str) -> None:
        if is_guilty.any():
            first = is_guilty.argmax()
            who = _thread_name(launch, self.threads[first])
            mark = f"{who} does so", launch.program.location(self.pcs[first])
            raise Mistake(deed, hint, Lines([mark]))


def _thread_name(launch: Launch, thread: Any) -> str:
    return launch.geometry.thread_name(*divmod(int(thread), launch.geometry.counts[1]))


def argument_names(puzzle: Puzzle, launch: Launch) -> dict[str, str]:
    """What the answer calls each of the puzzle's parameters."""
    labels = launch.memory.snapshot.labels
    return {ours: label.name for ours, label in zip(puzzle.parameters, labels, strict=True)}


def enforce(puzzle: Puzzle, launch: Launch) -> None:
    _, codes, threads, places = deeds = Deeds.of(launch)
    blocks, names = threads // launch.geometry.counts[1], argument_names(puzzle, launch)
    is_access, memory = np.isin(codes, _ACCESSES), launch.memory
    forbid = functools.partial(deeds.forbid, launch)

    def touches(name: str) -> Array:
        return deeds.touch(launch, names.get(name, ""))

    def past(limit: int | None, is_counted: Array, by: Array) -> Array:
        counts = np.bincount(by, is_counted)
        return is_counted & (counts[by] > (np.inf if limit is None else limit))

    is_signal = np.logical_or.reduce([touches(name) for name in SIGNALS])
    forbid(
        (codes == Code.ATOMIC) & ~is_signal,
        "it puts data through an atomic",
        "Atomics act in the order of arrival, which changes from run to run. Give each addition"
        " to one thread; an atomic is only for a counter or a flag.",
    )
    forbid(
        touches("x") & (codes == Code.STORE),
        "it overwrites its input",
        "The caller still needs x. Keep partial totals elsewhere.",
    )
    if not puzzle.has_shared_memory:
        forbid(
            is_access & (places >= memory.shared_start) & (places < memory.local_start),
            "it uses shared memory",
            f"The lanes of a warp need none: they pass registers, by shuffles. {puzzle.order_hint}",
        )
    for name, owner in puzzle.owners.items():
        forbid(
            touches(name) & (blocks != owner),
            f"the wrong block touches {name}",
            f"Only block {owner} may, so the data has to travel. {puzzle.order_hint}",
        )
    forbid(
        past(puzzle.most_looks, is_signal, blocks),
        "a block comes back to the counter again and again",
        "Nobody needs to wait. One thread of each block takes one ticket: cuda.atomic.add gives"
        " back the count that it found, which tells the last block that it is the last.",
    )
    is_addition = np.isin(codes, _ADDITIONS)
    additions = np.bincount(threads[is_addition], minlength=math.prod(launch.geometry.counts))
    if additions.max() > puzzle.most_additions:
        raise Mistake(
            f"{_thread_name(launch, additions.argmax())} does {additions.max():,} additions",
            f"Share the work, so that no thread does more than {puzzle.most_additions}."
            f" {puzzle.order_hint}",
            Shares(additions, puzzle.most_additions),
        )
    forbid(
        past(puzzle.most_shuffles, codes == Code.SHUFFLE, threads),
        f"a lane shuffles more than {puzzle.most_shuffles} times",
        f"No broadcast is needed, and a float64 takes two shuffles. {puzzle.order_hint}",
    )


def named(name: str, shape: tuple[int, ...], positions: Any, joint: str = ", ") -> str:
    """Such as `x[3], x[5], x[7] and 14 more`."""
    first = [f"{name}{list(map(int, np.unravel_index(at, shape)))}" for at in positions[:3]]
    return joint.join(first) + (f" and {len(positions) - 3:,} more" if len(positions) > 3 else "")


def sources_of(puzzle: Puzzle, x: Array) -> tuple[tuple[int, ...], list[Array]]:
    """The shape of out, and for each of its elements the positions in x that it sums."""
    sources = puzzle.sources(np.arange(x.size).reshape(x.shape))
    if isinstance(sources, np.ndarray):
        return sources.shape[:-1], list(sources.reshape(-1, sources.shape[-1]))
    return (len(sources),), list(sources)


def cells_of(out: Array, is_right: Array) -> Cells:
    is_blank = patterns_of(out) == patterns_of(np.asarray(UNWRITTEN))
    kinds = np.select([is_right, is_blank], [1, 3], 2)
    return Cells("out", kinds, ("the wanted bits", "other bits", "never written"))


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

    def _scaled(self, trace: Trace, divides: bool = False) -> Any:
        count = trace.order.n if self._puzzle.is_mean else 1
        return Scaling.for_mean(count, FLOAT32, divides=divides).apply(trace.result)[()]

    @property
    def cells(self) -> Cells:
        return cells_of(self._out, self.is_right.reshape(self._out.shape))

    def judge(self, tracer: Tracer) -> None:
        roots, tree = tracer.roots(self._out), functools.cache(lambda root: tracer.tree([root]))
        hint = self._puzzle.order_hint
        # Wrong bits first, since they make the plainer example.
        indices = np.argsort(self.is_right, kind="stable").tolist()
        names = [named("out", self._out.shape, [index]) for index in indices]
        misordered = []
        for index, name in zip(indices, names, strict=True):
            if not roots[index]:
                is_blank = self.cells.kinds.flat[index] == 3
                problem = "is never written" if is_blank else "does not come from x"
                raise Mistake(f"{name} {problem}", f"Compute it from x. {hint}", self.cells)
            try:
                order, leaves, _ = tree(roots[index])
            except NoOrderError as error:
                reason = error.reason.capitalize()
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
            f"{name} {verb} {named('x', self._x.shape, culprits)}",
            self._puzzle.order_hint,
            Cells("x", kinds, (f"in {name}", "left out", "does not belong")),
        )

    def _misordered(self, name: str, index: int, theirs: Trace) -> Mistake:
        wanted = self.traces[index]
        group = self._sources[index][first_unshared(theirs.order, wanted.order)]
        problem = "the wrong order" if self._puzzle.order else "an order that is not fixed"
        return Mistake(
            f"{name} is added in {problem}",
            f"This run forms {named('x', self._x.shape, group, ' + ')}, which the other tree"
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
            return f"You add in float64. {WIDENING}"
        if not self._puzzle.is_mean:
            return f"The order is right, so some value is changed on its way. {WIDENING}"
        if got == trace.result:
            return "That is the sum; the mean is wanted."
        if got == self._scaled(trace, divides=True):
            return "Do not divide, or scale in float64. Multiply by np.float32(1 / world)."
        return f"Scale once, after the last addition, by np.float32(1 / world). {WIDENING}"
