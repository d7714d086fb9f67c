"""Models of the all-reduces that people use: the order that each gives to each element."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Final

import numpy as np

from workbench import orders
from workbench.numerics.float_mode import ieee_mode
from workbench.numerics.formats import FLOAT32, Array, Format, FormatLike, float_format, wider
from workbench.numerics.inputs import as_count
from workbench.numerics.rounding import convert, settle_nans
from workbench.orders import Order
from workbench.shards.fold import as_ranks
from workbench.shards.plans import shard_plan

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


def combined(order: Order, terms: Sequence[Array]) -> Array:
    """The ranks' vectors, added element by element in one order."""
    nodes: list[Any] = list(terms)
    for first, second in order.children.tolist():
        nodes.append(nodes[first] + nodes[second])
        nodes[first] = nodes[second] = None
    return np.asarray(nodes[-1])


@dataclasses.dataclass(frozen=True, repr=False)
class Collective:
    """`bucket` is the elements in each separate all-reduce: one size, or a size for each.

    Unless `accumulate` says otherwise, it adds in the data's own format, as the libraries do.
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
            if value not in known:
                raise ValueError(f"{value!r} is not {noun}; use one of {', '.join(known)}")
        if isinstance(self.bucket, list | tuple):
            object.__setattr__(self, "bucket", tuple(as_count(k, "a bucket") for k in self.bucket))
        elif self.bucket is not None:
            object.__setattr__(self, "bucket", as_count(self.bucket, "bucket", least=1))

    @property
    def name(self) -> str:
        parts = [
            self.algorithm,
            SCALINGS[self.scaling],
            self.accumulate and f"in {Format.of(self.accumulate)}",
        ]
        if self.bucket is not None:
            parts.insert(1, f"in buckets of {self.bucket}")
        return ", ".join(map(str, filter(None, parts)))

    @property
    def held_against(self) -> str | None:
        """The real library whose bits the algorithm's model has matched, if there is one."""
        return ALGORITHMS[self.algorithm]

    def _buckets(self, n: int) -> Iterator[range]:
        if isinstance(self.bucket, tuple):
            if sum(self.bucket) != n:
                raise ValueError(f"the buckets hold {sum(self.bucket):,} elements, not {n:,}")
            cuts = [0, *itertools.accumulate(self.bucket)]
        else:
            cuts = [*range(0, n, self.bucket or n or 1), n]
        return itertools.starmap(range, itertools.pairwise(cuts))

    def chunks(
        self, world: int, n: int, dtype: FormatLike = "float32"
    ) -> Iterator[tuple[range, Order]]:
        """Runs of elements, each with its order. The leaves are the ranks."""
        world, size = as_count(world, "world", least=1), Format.of(dtype).size
        if self.algorithm not in ("gloo", "ring"):
            makers = {"rank_fold": orders.left_fold, "binomial_tree": orders.pairwise}
            order = makers.get(self.algorithm, _doubling_order)(world)
            yield from ((bucket, order) for bucket in self._buckets(as_count(n, "n")) if bucket)
            return
        for bucket in self._buckets(as_count(n, "n")):
            segments = max(-(-len(bucket) * size // (_SEGMENT_BYTES * world)), 2)
            share = segments * -(-len(bucket) // (segments * world))
            for rank, (start, length) in enumerate(shard_plan(len(bucket), world)):
                if self.algorithm == "gloo":
                    start, length = rank * share, share
                if span := bucket[start : start + length]:
                    yield span, ring_order(world, rank, -1 if self.algorithm == "gloo" else 1)

    def order(self, world: int, n: int, element: int, dtype: FormatLike = "float32") -> Order:
        """How the ranks' values are added, for one of `n` elements."""
        if as_count(element, "element") >= n:
            raise ValueError(f"there are {n:,} elements, so no element {element:,}")
        return next(order for span, order in self.chunks(world, n, dtype) if element in span)

    def _scaled(self, values: Array, world: int) -> Array:
        """Worked out in float32 at least, and rounded back."""
        own = Format.of(values.dtype)
        wide = convert(values, wider(own, FLOAT32))
        count = wide.dtype.type(world)
        return convert(wide / count if "divide" in self.scaling else wide * (1 / count), own)

    def terms(self, ranks: Sequence[Array]) -> list[Array]:
        """What is added: the ranks' values in the accumulator, scaled if that comes first."""
        source = float_format(ranks[0].dtype, "a model of a collective")
        terms = [convert(rank, float_format(self.accumulate or source, "a sum")) for rank in ranks]
        with np.errstate(all="ignore"):
            return (
                [self._scaled(x, len(ranks)) for x in terms] if "before" in self.scaling else terms
            )

    def total(self, order: Order, ranks: Sequence[Array]) -> Array:
        """For vectors that all go in one order."""
        source, terms = Format.of(ranks[0].dtype), self.terms(ranks)
        with np.errstate(all="ignore"):
            total = combined(order, terms)
            if self.scaling in ("after", "divide"):
                total = self._scaled(total, len(ranks))
        return settle_nans(convert(total, source))

    @ieee_mode
    def replay(self, addends: Any) -> Any:
        """What it makes of the ranks' arrays."""
        ranks = as_ranks(addends)
        flat, source = [rank.reshape(-1) for rank in ranks], Format.of(ranks[0].dtype)
        result = np.empty(flat[0].size, source.dtype)
        for span, order in self.chunks(len(ranks), len(result), source):
            part = slice(span.start, span.stop)
            result[part] = self.total(order, [rank[part] for rank in flat])
        return result.reshape(ranks[0].shape)[()]

    def __repr__(self) -> str:
        evidence = (
            f"held against {self.held_against}"
            if self.held_against
            else "not held against any library"
        )
        return f"{self.name} ({evidence})"


def ddp_gradients(
    gradients: Sequence[Sequence[Any]],
    *,
    step: int = 1,
    bucket_cap_mb: float | None = None,
    ready: Sequence[int] | None = None,
) -> list[Array]:
    """What DistributedDataParallel over gloo makes of each rank's list of gradients.

    At step 0 they go in one bucket, in the order of the parameters. After that they go in the order
    in which they were `ready`, by default the reverse, and a bucket closes once it reaches the cap.
    """
    if len({len(each) for each in gradients}) != 1:
        raise ValueError("every rank needs a list with a gradient for each parameter")
    parameters = [as_ranks(each) for each in zip(*gradients, strict=True)]
    places = list(range(len(parameters)))
    if len({each[0].dtype.name for each in parameters}) != 1 or sorted(ready or places) != places:
        raise ValueError(
            "the gradients must have one type, and `ready` must name each of them once"
        )
    caps = [np.inf] * 2
    if as_count(step, "step"):
        places = list(ready or places[::-1])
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
