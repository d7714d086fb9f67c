"""The explorers of sums across ranks."""

import dataclasses
import functools
from typing import Any, Final

import numpy as np

from workbench import data
from workbench.diagnose.routes import SAMPLES, WORLDS, Routes, rank_means, routes
from workbench.shards import Exchange, counter_example, emulate_world, fold_ranks
from workbench.shards.collectives import ALGORITHMS, SCALINGS, Collective
from workbench.shards.world import MISTAKES, RANK_FOLD
from workbench.views.collectives import ELEMENTS, paint_routes
from workbench.views.exchanges import paint_exchange
from workbench.views.explorer import Explorer, accumulator_menu, format_menu, menu, slider, steps

_FIRST_WORLD: Final = 6  # Not a power of two, by which scaling would be exact.


def explore_shards(**settings: Any) -> Explorer:
    """The mean of 24 samples, split over a world of ranks, beside the bits of a world of 6."""

    def compute(world: int, seed: int, chunk: int, method: str, n: int, dtype: str) -> Exchange:
        samples = data.gradient_like(SAMPLES * n, dtype).reshape(SAMPLES, n)
        ranks = rank_means(samples, world)
        if method == RANK_FOLD:
            exchange = emulate_world(ranks, mean=True, chunk=chunk or None, seed=seed)
        else:
            exchange = counter_example(ranks, method, chunk=chunk or None, seed=seed)
        reference = fold_ranks(rank_means(samples, _FIRST_WORLD), mean=True)
        return dataclasses.replace(exchange, reference=reference)

    methods = {RANK_FOLD: RANK_FOLD} | {label: name for name, label in MISTAKES.items()}
    controls = {
        "seed": slider("shuffle"),
        "chunk": menu("message size", {"a whole shard": 0, "2 elements": 2, "1 element": 1}, 0),
        "world": steps("world", [1, *WORLDS], _FIRST_WORLD),
        "n": steps("elements", [4, 10, 20, 32, 100, 1000], 20),
        "dtype": format_menu(),
        "method": menu("method", methods, RANK_FOLD, wide=True),
    }
    painter = functools.partial(paint_exchange, reference=f"a world of {_FIRST_WORLD}")
    return Explorer(compute, painter, controls, settings)


def _routes(
    algorithm: str,
    world: int,
    bucket: int,
    scaling: str,
    values: str,
    accumulate: str,
    element: int,
) -> Routes:
    if values == "large":
        samples = (data.well_behaved(SAMPLES * ELEMENTS) * 2**15).astype(np.float16)
    else:
        samples = data.gradient_like(SAMPLES * ELEMENTS, values)
    collective = Collective(algorithm, scaling, bucket or None, accumulate or None)
    return routes(collective, samples.reshape(SAMPLES, ELEMENTS), world, element)


def explore_collectives(**settings: Any) -> Explorer:
    """The mean of 24 samples by each kind of all-reduce, and what its bits depend on."""
    values = {"float32": "float32", "float16": "float16", "large float16": "large"}
    controls = {
        "algorithm": menu("algorithm", list(ALGORITHMS), "gloo"),
        "world": steps("world", WORLDS, 6),
        "bucket": menu("bucket", {"everything": 0, "24 elements": 24, "16 elements": 16}, 0),
        "scaling": menu("scaling", list(SCALINGS)[1:], "after"),
        "values": menu("values", values, "float32"),
        "accumulate": accumulator_menu(),
        "element": slider("element", 0, ELEMENTS - 1),
    }
    return Explorer(_routes, paint_routes, controls, settings)
