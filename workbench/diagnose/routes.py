"""One all-reduce beside the same one with a single setting changed."""

import dataclasses
from typing import Final

import numpy as np

from workbench.numerics.bits import patterns_of
from workbench.numerics.formats import Array
from workbench.orders import Order, Trace
from workbench.shards import Collective, fold_ranks

SAMPLES: Final = 24
WORLDS: Final = (2, 3, 4, 6, 8, 12)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Routes:
    """`changes` maps each other setting to the elements whose bits it moves."""

    collective: Collective
    chunks: list[tuple[range, Order]]
    result: Array
    changes: dict[str, Array]
    element: int
    trace: Trace

    def __repr__(self) -> str:
        counts = (
            f"  {name}: {np.count_nonzero(each)} change" for name, each in self.changes.items()
        )
        overflows = np.count_nonzero(~np.isfinite(self.result))
        return "\n".join(
            [f"{self.collective}; {overflows} of {len(self.result)} overflow", *counts]
        )


def rank_means(samples: Array, world: int) -> list[Array]:
    """Each rank's mean of its share of the rows."""
    return [fold_ranks(own, mean=True) for own in np.split(samples, world)]


def routes(collective: Collective, samples: Array, world: int, element: int) -> Routes:
    """The mean of the rows of `samples`, once each rank has averaged its share of them."""
    addends, n = rank_means(samples, world), samples.shape[1]
    bucket = (collective.bucket if isinstance(collective.bucket, int) else n) // 2
    other = WORLDS[WORLDS.index(world) - 1] if world > WORLDS[0] else WORLDS[1]
    scaling = "after" if "before" in collective.scaling else "before"
    others = {
        f"buckets of {bucket}": dataclasses.replace(collective, bucket=bucket).replay(addends),
        f"a world of {other}": collective.replay(rank_means(samples, other)),
        f"scaling {scaling}": dataclasses.replace(collective, scaling=scaling).replay(addends),
        "wb.allreduce": fold_ranks(addends, mean=True),
    }
    result = collective.replay(addends)
    changes = {name: patterns_of(each) != patterns_of(result) for name, each in others.items()}
    terms = np.array(collective.terms([np.asarray(rank[element]) for rank in addends]))
    trace = collective.order(world, n, element, samples.dtype).evaluate(terms)
    chunks = list(collective.chunks(world, n, samples.dtype))
    return Routes(collective, chunks, result, changes, element, trace)
