"""Calls of the function under study, each of which answers one question about its sum.

A huge value at leaf i and its negative at j swallow every small value that joins either before they
cancel. So the result counts the small values outside their smallest common subtree. That is the
method of FPRev (Xie et al., 2025). Here only as many are set as the format can count.
"""

import collections
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Final

import numpy as np

from workbench.arrays.adapter import Array
from workbench.arrays.nested import host_array
from workbench.data import Draws
from workbench.diagnose.invariance import placed
from workbench.numerics.formats import BFLOAT16, FLOAT16, FLOAT64, Format, convert, float_format
from workbench.orders import Order, trees
from workbench.orders.evaluator import WIDTHS

_QUIET_SECONDS: Final = 3
_WIDTHS_TOGETHER: Final = 8  # Among fewer additions, a shared probe saves too little.
NOT_A_TREE: Final = (
    "its results fit no tree of rounded additions that can be probed; it may scale or sort its "
    "values first, compensate, or add in a much wider format"
)


class Undecided(Exception):
    """Why no model was found. It never leaves `reveal`."""


class Settled(Undecided):
    """No other approach would do better."""


class Varies(Exception):
    """The same input gave different bits. It never leaves `reveal`."""


def same(a: float, b: float) -> bool:
    return (a == b and math.copysign(1, a) == math.copysign(1, b)) or (a != a and b != b)


class BlackBox:
    """Every call of the function goes through here, and is counted."""

    def __init__(
        self,
        f: Callable[..., Any],
        n: int,
        source: Format,
        operands: int,
        budget: int,
        progress: bool,
    ) -> None:
        self.n, self.source, self.operands, self.calls = n, source, operands, 0
        self.result: Format | None = None  # None while it returns Python floats.
        self._f, self._budget = f, budget
        self._bar: Any = None
        self._results: list[float] = []
        self._expected: Iterator[float] = iter(())
        self._patience = _QUIET_SECONDS if progress else float("inf")
        # Always the same memory, since alignment can change an order.
        self._buffers = [placed(np.zeros(n, source.dtype)) for _ in range(operands)]

    @property
    def calls_left(self) -> int:
        return self._budget - self.calls

    def sparse(self, *entries: tuple[Any, Any], y: Array | None = None) -> float:
        """With these places and values, the later over the earlier, and zeros elsewhere."""
        self._buffers[0].view(np.uint8).fill(0)
        for places, values in entries:
            self._buffers[0][places] = values
        result = self._call(y)
        if not same(result, next(self._expected, result)):
            raise Varies
        self._results.append(result)
        self._last = entries, y
        return result

    def again(self) -> None:
        """The last call once more, which must give the same bits."""
        entries, y = self._last
        if not same(self._results[-1], self.sparse(*entries, y=y)):
            raise Varies

    def rewind(self) -> None:
        """The calls so far are about to be made again, and must give the same bits."""
        self._expected, self._results = iter(self._results), []

    def _call(self, y: Array | None) -> float:
        if not self.calls_left:
            raise Settled(f"the budget of {self._budget:,} calls ran out; raise `budget`")
        if self.operands == 2:
            self._buffers[1][...] = 1 if y is None else y
        self.calls, start = self.calls + 1, time.perf_counter()
        found = self._f(*self._buffers)
        self._show_progress(time.perf_counter() - start)
        if type(found) is float:
            return found
        if not isinstance(found, np.floating):
            if (found := host_array(found)).size != 1 or found.dtype.hasobject:
                raise TypeError(f"the function must return one number, not {found!r:.60}")
            found = found.reshape(())
        self.result = float_format(found.dtype, "reveal")
        return float(found)

    def _show_progress(self, seconds: float) -> None:
        self._patience -= seconds * (self.calls > 1)  # The first call may compile.
        if self._bar is not None:
            self._bar.update()
        elif self._patience < 0:
            from tqdm import tqdm

            self._bar = tqdm(desc="Probing", unit=" calls", initial=self.calls, leave=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class Prober:
    def __init__(self, box: BlackBox) -> None:
        self.box, self._draws = box, Draws(1)
        self._huge, unit, self.is_narrow = 1.5 * 2.0**120, 2.0**-90, box.source is FLOAT16
        if self.is_narrow or not math.isfinite(box.sparse((0, self._huge))):
            self._huge, unit, self.is_narrow = 1.5 * 2.0**15, 2.0**-24, True
        self._top = self._huge / 1.5
        self.scale = box.sparse((0, self._top)) / self._top
        if math.isinf(self.scale):
            self.scale = box.sparse((0, 1.0))
        if not (math.isfinite(self.scale) and self.scale) or box.sparse() != 0:
            raise Undecided("it is no sum: zeros must give 0, and one value a multiple of itself")
        if self.is_narrow:
            unit *= 2.0 ** max(math.ceil(-math.log2(abs(self.scale)) - 2**-9), 0)
            unit = unit if box.sparse((0, unit)) else max(unit, 2.0**-14 / min(abs(self.scale), 1))
        self._unit = unit
        # What a float32 accumulator swallows, and what the result can tell apart.
        self.capacity = math.ceil(2.0**-9 / unit) - 1 if self.is_narrow else 1 << 20
        self.narrow_to(box.source, box.result or FLOAT64)

    def narrow_to(self, *formats: Format) -> None:
        self.capacity = min([self.capacity, *map(_countable, formats)])

    def _count(self, result: float, most: int) -> int:
        count = result / self.scale / self._unit
        if not (-0.5 < count < most + 0.5):
            raise Undecided(NOT_A_TREE)
        return round(count)

    def split(self, leaves: Array, pivot: int | None) -> tuple[int, list[list[int]], bool]:
        """A pivot, the others grouped by how soon they join it, and whether each is one subtree."""
        others = leaves[self._draws.permutation(len(leaves))].tolist()
        others.remove(pivot := others[0] if pivot is None else pivot)
        live, groups = np.array(others[: self.capacity]), collections.defaultdict(list)
        for leaf in others:
            result = self.box.sparse((live, self._unit), (pivot, self._huge), (leaf, -self._huge))
            groups[self._count(result, len(live))].append(leaf)
        counts, outside = sorted(groups, reverse=True), len(others)
        if is_whole := len(live) == len(others):
            for count in counts:
                if count != (outside := outside - len(groups[count])):
                    raise Undecided(NOT_A_TREE)
        return pivot, [groups[count] for count in counts], is_whole

    def _shuffled(self, order: Order, size: int) -> list[Array]:
        batches = [batch for level in _levels(order) for batch in _batches(level, size)]
        return [batches[k] for k in self._draws.permutation(len(batches))]

    def _spares(self, a: Array, b: Array, huge: Array | float, small: Array) -> bool:
        """Whether huge values at `a` and their negatives at `b` leave every small value."""
        result = self.box.sparse((a, huge), (b, -huge), (small, self._unit))
        return self._counts(result, self._unit, len(small))

    def _counts(self, result: float, unit: float, count: int) -> bool:
        if not (is_right := abs(result / self.scale / unit - count) < 0.5):
            self.box.again()  # Another approach would succeed, and hide a stray result.
        return is_right

    def confirms(self, order: Order, most_calls: int) -> float:
        """The share of the additions that it checked, or 0 if one is not as `order` says.

        A huge pair cancels in the addition, and a small value in its sibling must survive. A level
        shares one call, where two errors could by chance hide each other: see `proves`.
        """
        checked = 0
        for batch in self._shuffled(order, self.capacity)[:most_calls]:
            # Unequal sizes, so that one pair's huge value seldom cancels another's.
            huge = convert(
                self._top * (1.05 + 0.9 * self._draws.uniform(len(batch))),
                FLOAT16 if self.is_narrow else BFLOAT16,
            )
            _, a, b, witness = batch.T
            if not self._spares(a, b, huge, witness):
                return 0
            checked += len(batch)
        return checked / (order.n - 2)

    def proves(self, order: Order, leaves: Array) -> bool:
        """Whether `order` is the tree among these leaves. No other tree of additions passes.

        The pairs of a level take turns to be huge, while their other leaves are all small. Suppose
        that some pair's leaf meets anything before its partner, and take the deepest such leaf.
        What it meets holds a witness or another pair, and no pair that has yet to cancel. In some
        turn that is small while the leaf is huge, so it is lost, and nothing makes up for a loss.
        """
        for batch in self._shuffled(order, max(self.capacity // 3, 1)):
            a, b, witness = leaves[batch[:, 1:]].T
            for is_huge in _turns(len(batch)):
                small = np.concatenate([witness, a[~is_huge], b[~is_huge]])
                if not self._spares(a[is_huge], b[is_huge], self._huge, small):
                    return False
        return True

    def widths(self, order: Order, leaves: Array) -> Array:
        """For each addition but the last, the place in WIDTHS of what its result is rounded to."""
        found, widest = np.zeros(order.n - 1, np.int8), 2 if self.is_narrow else 3
        # In a narrow range, float64 is too fine to show, so it is never the first guess.
        place, most = WIDTHS.index(self.box.source), self.capacity
        # From the top, so that the formats which a count must pass through are known.
        for level in _levels(order)[::-1]:
            for batch in _batches(level, most):
                triples = leaves[batch[:, 1:]]
                for k, (row, triple) in enumerate(zip(batch[:, 0], triples.tolist(), strict=True)):
                    found[row] = place = self._width(triple, min(place, widest))
                    most = min(most, _countable(WIDTHS[place]))
                    if k == 0 and self._share_a_width(triples[1:], place):
                        found[batch[:, 0]] = place
                        break
        return found

    def _share_a_width(self, triples: Array, place: int) -> bool:
        """None keeps a quarter of an ulp, and all keep a whole one.

        It takes two calls, because in one a wider addition could make up for a narrower.
        """
        ulp, (a, b, witness) = self._ulp(WIDTHS[place].precision), triples.T
        if len(triples) < _WIDTHS_TOGETHER or ulp / 4 < self._unit:
            return False
        for value, count in ((ulp / 4, 0), (ulp, len(triples))):
            kept = self.box.sparse((a, self._top), (b, value), (witness, -self._top))
            if not self._counts(kept, value, count):
                return False
        return True

    def _ulp(self, precision: int) -> float:
        return self._top * 2.0 ** (1 - precision)

    def _width(self, triple: list[int], place: int) -> int:
        """Add 1.25 ulps of the guess to a power of two, and then take that away again."""
        (a, b, witness), tried = triple, set()
        while place not in tried and 0 <= place < len(WIDTHS):
            tried.add(place)
            ulp = self._ulp(WIDTHS[place].precision)
            if ulp / 4 < self._unit:  # Too fine for float16 to show, so it will do.
                return place
            kept = self.box.sparse((a, self._top), (b, 1.25 * ulp), (witness, -self._top))
            ulps = kept / self.scale / ulp
            if 0.875 < ulps < 1.125:
                return place
            place += 1 if ulps >= 1.125 else -1
        for bits in (64, 113) if place == len(WIDTHS) else ():
            ulp = self._ulp(bits)
            if (
                self.box.sparse((a, self._top), (b, 1.25 * ulp), (witness, -self._top))
                == ulp * self.scale
            ):
                raise Settled(f"it adds in a long double of {bits} bits, which cannot be replayed")
        raise Undecided("it scales its values first, or adds in a format of some other precision")

    def fused(self, order: Order, leaves: Array) -> Array:
        """For each leaf, whether its product reaches its addition unrounded."""
        some_leaf, found = leaves[_a_leaf_of_each(order)], np.zeros(order.n, bool)
        step = 2.0 ** (1 - self.box.source.precision)
        size, y = (128.0 if self.is_narrow else 1.0), np.ones(self.box.n, self.box.source.dtype)
        for row, side in np.argwhere(order.children < order.n).tolist():
            leaf, sibling = order.children[row, side], order.children[row, 1 - side]
            y[leaves[leaf]] = factor = size * (1 + step)
            rounded = size * size * (1 + 2 * step)
            found[leaf] = (
                self.box.sparse((leaves[leaf], factor), (some_leaf[sibling], -rounded), y=y) != 0
            )
            self.box.again()  # No other probe would contradict this one.
            y[leaves[leaf]] = 1
        return found


def _countable(width: Format) -> int:
    return 1 << width.precision - 2


def _a_leaf_of_each(order: Order) -> Array:
    """For each node, its first leaf. The probes of these fix the whole tree (Steel, 1992)."""
    return trees.extremes(order.children, np.arange(order.n, dtype=np.int32))[0]


def _levels(order: Order) -> list[Array]:
    """For each addition but the last: its row, a leaf of each operand, and one of its sibling.

    Those of a level lie on one side of parents of one height, so they cannot disturb each other.
    """
    n, children, some_leaf = order.n, order.children, _a_leaf_of_each(order)
    parents, sides = np.nonzero(children >= n)
    rows, keys = children[parents, sides] - n, 2 * trees.heights(children)[n + parents] + sides
    table = np.column_stack(
        [rows, some_leaf[children[rows]], some_leaf[children[parents, 1 - sides]]]
    )
    ranked = np.argsort(keys, kind="stable")
    return np.split(table[ranked], np.flatnonzero(np.diff(keys[ranked])) + 1)


def _batches(level: Array, size: int) -> list[Array]:
    return [level[k : k + size] for k in range(0, len(level), size)]


def _turns(count: int) -> Array:
    """For each turn, who takes part. Of any two, each has a turn that the other sits out.

    Each takes another half of the turns, so 20 need 6 turns, and 10,000 need 16.
    """
    turns = next(k for k in itertools.count(1) if math.comb(k, (k + 1) // 2) >= count)
    halves = itertools.combinations(range(turns), (turns + 1) // 2)
    takes_part = np.zeros((turns, count), bool)
    takes_part[np.array(list(itertools.islice(halves, count))).T, np.arange(count)] = True
    return takes_part
