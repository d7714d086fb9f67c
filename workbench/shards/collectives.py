"""Models of the all-reduces that people use: the order that each gives to each element."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Final

import numpy as np

from workbench import orders
from workbench.arrays.adapter import Array, as_count
from workbench.numerics.formats import FLOAT32, Format, FormatLike, float_format, wider
from workbench.numerics.jit import ieee_mode
from workbench.orders import Order
from workbench.orders.recipes import LEFT_FOLD, Reducer
from workbench.orders.summation import Scaling, Summation
from workbench.shards.fold import as_ranks

# What each has been held against, bit for bit.
ALGORITHMS: Final = {
    "rank_fold": "wb.allreduce",
    "gloo": "gloo in torch 2.13, at 2 to 4 ranks",
    "recursive_doubling": "MPICH 5's recursive doubling, at 2 to 4 ranks",
    "binomial_tree": "MPICH 5's binomial reduce, at 2 to 4 ranks",
    "ring": None,
}
SCALINGS: Final = {
    "none": "",
    "after": "multiplied by 1/world after",
    "before": "multiplied by 1/world before",
    "divide": "divided by the world after",
    "divide_before": "divided by the world before",
}
MOST_WORLD: Final = 1 << 17
MOST_ELEMENTS: Final = 1 << 56  # Their bytes can be counted in an int64.
_RING_STEPS: Final = {"gloo": -1, "ring": 1}
_BLOCK: Final = 1 << 18  # Values that a replay holds at once.
_SEGMENT_BYTES: Final = 1 << 20  # The most that gloo sends at once.
_MIB: Final = 1 << 20


def _relabelled(order: Order, ranks: Sequence[int]) -> Order:
    return Order(np.append(ranks, np.arange(order.n, 2 * order.n - 1))[order.children])


@functools.lru_cache(maxsize=256)
def ring_order(world: int, last: int, step: int) -> Order:
    """A running total that is passed round the ring by `step`, and ends at rank `last`."""
    return _relabelled(
        orders.left_fold(world), [(last + step * (k + 1)) % world for k in range(world)]
    )


def _doubling_order(world: int) -> Order:
    """The first ranks pair up until a power of two is left. Those then combine pairwise."""
    extra = world - (1 << world.bit_length() - 1)
    level = [f"({2 * k}+{2 * k + 1})" for k in range(extra)] + list(
        map(str, range(2 * extra, world))
    )
    while len(level) > 1:
        level = [f"({a}+{b})" for a, b in zip(level[::2], level[1::2], strict=True)]
    return Order.parse(level[0])


@functools.lru_cache(maxsize=16)
def _shared_order(algorithm: str, world: int) -> Order:
    """For a ring, that of the ranks as they are met on the way round."""
    makers = {"recursive_doubling": _doubling_order, "binomial_tree": orders.pairwise}
    return makers.get(algorithm, orders.left_fold)(world)


def _sizes(world: int, n: int) -> tuple[int, int]:
    world, n = as_count(world, "world", least=1), as_count(n, "n")
    for count, most, noun in ((world, MOST_WORLD, "ranks"), (n, MOST_ELEMENTS, "elements")):
        if count > most:
            raise ValueError(f"a model takes up to {most:,} {noun}, not {count:,}")
    return world, n


def columns_of(ranks: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    """The ranks' vectors a block at a time: some elements, and a row of them for each rank."""
    n, width = len(ranks[0]), max(_BLOCK // len(ranks), 1024)
    for start in range(0, n, width):
        block = np.array([rank[start : start + width] for rank in ranks])
        yield np.arange(start, min(start + width, n)), block


@dataclasses.dataclass(frozen=True, repr=False)
class Collective:
    """A model of an all-reduce: the order that it gives to each element, and its arithmetic.

    Parameters
    ----------
    algorithm : {"rank_fold", "gloo", "recursive_doubling", "binomial_tree", "ring"}
        `held_against` says which library's bits each has matched.
    scaling : {"none", "after", "before", "divide", "divide_before"}
        For a mean: a product with 1 / world or a division, after the additions or before them.
    bucket : int or tuple of int, optional
        The elements in each separate all-reduce: one size, or a size for each.
    accumulate : dtype or str, optional
        The format to add in. By default it is the data's own, as in the libraries.

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> gloo = wb.shards.Collective("gloo")
    >>> print(gloo.order(world=3, n=6, element=0), gloo.order(world=3, n=6, element=5))
    (0+(1+2)) ((0+1)+2)
    >>> gloo.replay(np.float32([[1e8] * 6, [-1e8] * 6, [1] * 6]))
    array([0., 0., 0., 0., 1., 1.], dtype=float32)
    """

    algorithm: str
    scaling: str = "none"
    bucket: int | tuple[int, ...] | None = None
    accumulate: FormatLike | None = None

    def __post_init__(self) -> None:
        for value, known, noun in (
            (self.algorithm, ALGORITHMS, "an algorithm"),
            (self.scaling, SCALINGS, "a scaling"),
        ):
            if not isinstance(value, str) or value not in known:
                raise ValueError(f"{value!r} is not {noun}; use one of {', '.join(known)}")
        if isinstance(self.bucket, list | tuple):
            object.__setattr__(self, "bucket", tuple(as_count(k, "a bucket") for k in self.bucket))
        elif self.bucket is not None:
            object.__setattr__(self, "bucket", as_count(self.bucket, "bucket", least=1))
        if self.accumulate is not None:
            float_format(self.accumulate, "a model of a collective")

    @property
    def name(self) -> str:
        buckets = [] if self.bucket is None else [f"in buckets of {self.bucket}"]
        return ", ".join([self.algorithm, *buckets, *arithmetic_in_words(self)])

    @property
    def held_against(self) -> str | None:
        """The real library whose order the algorithm has matched, if there is one.

        That library may scale otherwise, or add in another format: `wb.allreduce` uses float32
        at least.
        """
        return ALGORITHMS[self.algorithm]

    def _bucket_of(self, n: int, elements: Any) -> tuple[Any, Any]:
        """Its start and its length."""
        if not isinstance(self.bucket, tuple):
            width = min(self.bucket or n, n)
            start = elements // width * width if width < n else 0
            return start, np.minimum(width, n - start)
        if sum(self.bucket) != n:
            raise ValueError(f"the buckets hold {sum(self.bucket):,} elements, not {n:,}")
        cuts = np.cumsum((0, *self.bucket))
        place = cuts.searchsorted(elements, "right")
        return cuts[place - 1], cuts[place] - cuts[place - 1]

    def _chunk_of(self, world: int, n: int, elements: Any, dtype: FormatLike) -> tuple[Any, Any]:
        """For an element or an array of them: the rank that ends its ring, and its chunk's stop."""
        start, length = self._bucket_of(n, elements)
        offset = elements - start
        if self.algorithm == "gloo":
            segments = np.maximum(-(-length * Format.of(dtype).size // (_SEGMENT_BYTES * world)), 2)
            share = segments * -(-length // (segments * world))
            last = offset // share
            return last, start + np.minimum((last + 1) * share, length)
        if self.algorithm == "ring":  # Its chunks are a shard plan's.
            share, extra = divmod(length, world)
            last = np.maximum(offset // (share + 1), (offset - extra) // np.maximum(share, 1))
            return last, start + (last + 1) * share + np.minimum(last + 1, extra)
        return 0, start + length

    def chunks(
        self, world: int, n: int, dtype: FormatLike = "float32"
    ) -> Iterator[tuple[range, Order]]:
        """Runs of elements, each with its order. The leaves are the ranks."""
        (world, n), start = _sizes(world, n), 0
        while start < n:
            stop = int(self._chunk_of(world, n, start, dtype)[1])
            yield range(start, stop), self.order(world, n, start, dtype)
            start = stop

    def order(self, world: int, n: int, element: int, dtype: FormatLike = "float32") -> Order:
        """How the ranks' values are added, for one of `n` elements."""
        (world, n), element = _sizes(world, n), as_count(element, "element")
        if element >= n:
            raise ValueError(f"there are {n:,} elements, so no element {element:,}")
        last, _ = self._chunk_of(world, n, element, dtype)
        if step := _RING_STEPS.get(self.algorithm):
            return ring_order(world, int(last), step)
        return _shared_order(self.algorithm, world)

    def _summation(self, order: Order | Reducer, ranks: Sequence[Array] | Array) -> Summation:
        source = float_format(ranks[0].dtype, "a model of a collective")
        accumulator, scaling = Format.of(self.accumulate or source), None
        if self.scaling != "none":
            # The libraries scale in float32 at least. Our own mean stays in its accumulator.
            is_ours = (self.algorithm, self.scaling) == ("rank_fold", "after")
            scaling = Scaling.for_mean(
                len(ranks),
                accumulator if is_ours else wider(accumulator, FLOAT32),
                divides="divide" in self.scaling,
                is_first="before" in self.scaling,
                rounds_back=True,
            )
        return Summation(order, accumulator, source, scaling, terms=accumulator)

    def terms(self, ranks: Sequence[Array] | Array) -> Array:
        """What is added: the ranks' values in the accumulator, scaled if that comes first."""
        return self._summation(LEFT_FOLD, ranks).leaves(np.asarray(ranks))

    def total(self, order: Order, ranks: Sequence[Array] | Array) -> Array:
        """For vectors that all go in one order."""
        return np.asarray(self._summation(order, ranks)(np.moveaxis(np.asarray(ranks), 0, -1)))

    def totals_at(self, n: int, elements: Array, columns: Array) -> Array:
        """For some of `n` elements, given a row of their values for each rank."""
        world, n = _sizes(len(columns), n)
        last, _ = self._chunk_of(world, n, elements, columns.dtype)
        if step := _RING_STEPS.get(self.algorithm):
            # Turn each column to start where its ring does, and one order then serves them all.
            met = step * np.arange(1, world + 1)[:, None] % world + last - world
            columns = np.take_along_axis(columns, met, axis=0)
        return self.total(_shared_order(self.algorithm, world), columns)

    @ieee_mode
    def replay(self, addends: Any) -> Any:
        """What it makes of the ranks' arrays."""
        ranks = as_ranks(addends)
        result = np.empty(ranks[0].size, Format.of(ranks[0].dtype).dtype)
        for elements, columns in columns_of([rank.reshape(-1) for rank in ranks]):
            result[elements] = self.totals_at(len(result), elements, columns)
        return result.reshape(ranks[0].shape)[()]

    def __repr__(self) -> str:
        evidence = (
            f"order held against {self.held_against}"
            if self.held_against
            else "not held against any library"
        )
        return f"{self.name} ({evidence})"


def arithmetic_in_words(model: Collective) -> list[str]:
    accumulator = f"in {Format.of(model.accumulate)}" if model.accumulate else ""
    return [words for words in (SCALINGS[model.scaling], accumulator) if words]


def ddp_gradients(
    gradients: Sequence[Sequence[Any]],
    *,
    step: int = 1,
    bucket_cap_mb: float | None = None,
    ready: Sequence[int] | None = None,
) -> list[Array]:
    """What DistributedDataParallel over gloo makes of each rank's gradients.

    Parameters
    ----------
    gradients : list of list of array_like
        For each rank, a gradient for each parameter.
    step : int
        At step 0 they go in one bucket, in the order of the parameters. After that they go as they
        were `ready`, and a bucket closes once it reaches the cap.
    bucket_cap_mb : float, optional
        DDP's option of that name.
    ready : list of int, optional
        The parameters, as their gradients became ready. By default it is from the last.

    Returns
    -------
    list of ndarray
        The mean gradient of each parameter.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.shards.ddp_gradients([[[1.0, 2.0], [8.0]], [[3.0, 4.0], [0.0]]])
    [array([2., 3.]), array([4.])]
    """
    gradients = [list(each) for each in gradients]
    is_missing = any(x is None for each in gradients for x in each)
    if is_missing or len({len(each) for each in gradients}) != 1 or not gradients[0]:
        raise ValueError(
            "every rank needs a list with a gradient for each parameter; give zeros for one that"
            " was unused, and leave out one that is frozen"
        )
    parameters = [as_ranks(each) for each in zip(*gradients, strict=True)]
    places = list(range(len(parameters)))
    ready = places[::-1] if ready is None else list(ready)
    if len({each[0].dtype.name for each in parameters}) != 1:
        raise ValueError("the gradients must have one type; DDP keeps each type in its own buckets")
    if sorted(ready) != places:
        raise ValueError(f"`ready` must name each parameter from 0 to {places[-1]} once")
    if bucket_cap_mb is not None and not 0 <= bucket_cap_mb < np.inf:
        raise ValueError(f"bucket_cap_mb must be finite and at least 0, not {bucket_cap_mb}")
    caps = [np.inf] * 2
    if as_count(step, "step"):
        places = list(ready)
        caps = [_MIB, 25 * _MIB] if bucket_cap_mb is None else [int(bucket_cap_mb * _MIB)] * 2
    sizes = [0]
    for first, *_ in map(parameters.__getitem__, places):
        sizes[-1] += first.size
        sizes += [0] * (sizes[-1] * first.itemsize >= caps[len(sizes) > 1])
    flat = [
        np.concatenate([parameters[k][rank].reshape(-1) for k in places])
        for rank in range(len(gradients))
    ]
    means = Collective("gloo", "before", tuple(sizes)).replay(flat)
    parts = np.split(means, np.cumsum([parameters[k][0].size for k in places])[:-1])
    return [parts[places.index(k)].reshape(each[0].shape) for k, each in enumerate(parameters)]
