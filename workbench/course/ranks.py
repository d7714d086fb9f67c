"""The lessons on sums across ranks: an exchange of shards, and an all-reduce's routes."""

import dataclasses
import functools
from typing import Any, Final

import numpy as np

from workbench import data
from workbench.arrays.adapter import Array
from workbench.course.explorer import ACCUMULATOR, WIDE_FORMAT, explorer, menu, slider, steps
from workbench.lazy import drawn_by
from workbench.numerics.bits import patterns_of
from workbench.numerics.formats import FLOAT32, Format, convert, wider
from workbench.orders import Order, Trace
from workbench.shards import Collective, Exchange, counter_example, emulate_world, fold_ranks
from workbench.shards.collectives import ALGORITHMS, SCALINGS
from workbench.shards.world import MISTAKES, RANK_FOLD
from workbench.views.palette import GREY, INK, PAPER, RED, tint
from workbench.views.shards import CHUNKS_WIDTH, paint_chunks, paint_exchange
from workbench.views.sheet import INDENT, LEFT, LINE, RIGHT, TOP, Sheet
from workbench.views.trees import Tree

_SAMPLES: Final = 24
_WORLDS: Final = (2, 3, 4, 6, 8, 12)
_ELEMENTS: Final = 48
_FIRST_WORLD: Final = 6  # Not a power of two, by which scaling would be exact.
_CELL: Final = CHUNKS_WIDTH / _ELEMENTS
_STRIP: Final = 0.18
# For each scaling, the same arithmetic at the other end of the additions, and its name.
_TURNED: Final = {
    "after": ("before", "scaling before"),
    "before": ("after", "scaling after"),
    "divide": ("divide_before", "scaling before"),
    "divide_before": ("divide", "scaling after"),
}
_OURS: Final = "wb.allreduce"


@drawn_by("course.ranks:paint_routes")
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Routes:
    """`others` has the result under each other setting."""

    collective: Collective
    chunks: list[tuple[range, Order]]
    result: Array
    others: dict[str, Array]
    element: int
    trace: Trace

    @functools.cached_property
    def changes(self) -> dict[str, Array]:
        """For each other setting, the elements whose bits it moves."""
        ours = patterns_of(self.result)
        return {name: patterns_of(each) != ours for name, each in self.others.items()}

    @property
    def setting(self) -> str:
        """The model, with the format that it adds in."""
        return repr(dataclasses.replace(self.collective, accumulate=self.trace.values.dtype))

    def __repr__(self) -> str:
        counts = (
            f"  {name}: {np.count_nonzero(each)} change" for name, each in self.changes.items()
        )
        overflows = np.count_nonzero(~np.isfinite(self.result))
        return "\n".join([f"{self.setting}; {overflows} of {len(self.result)} overflow", *counts])


def _rank_means(samples: Array, world: int) -> list[Array]:
    """Each rank's mean of its share of the rows."""
    return [fold_ranks(own, mean=True) for own in np.split(samples, world)]


def _routes(collective: Collective, samples: Array, world: int, element: int) -> Routes:
    """The mean of the rows of `samples`, once each rank has averaged its share of them."""
    addends, n = _rank_means(samples, world), samples.shape[1]
    bucket = (collective.bucket if isinstance(collective.bucket, int) else n) // 2
    other = _WORLDS[_WORLDS.index(world) - 1] if world > _WORLDS[0] else _WORLDS[1]
    scaling, turned = _TURNED[collective.scaling]
    others = {
        f"buckets of {bucket}": dataclasses.replace(collective, bucket=bucket).replay(addends),
        f"a world of {other}": collective.replay(_rank_means(samples, other)),
        turned: dataclasses.replace(collective, scaling=scaling).replay(addends),
        _OURS: fold_ranks(addends, mean=True),
    }
    result = collective.replay(addends)
    terms = np.array(collective.terms([np.asarray(rank[element]) for rank in addends]))
    trace = collective.order(world, n, element, samples.dtype).evaluate(terms)
    chunks = list(collective.chunks(world, n, samples.dtype))
    return Routes(collective, chunks, result, others, element, trace)


def _paint_changes(sheet: Sheet, found: Routes, top: float) -> None:
    changed = np.array(list(found.changes.values()))
    strip, element = np.indices(changed.shape).reshape(2, -1)
    fills = np.where(changed.reshape(-1, 1), tint(RED, 0.85), tint(GREY, 0.12))
    # Two overflows have the same bits, but that is no agreement.
    fills[(~changed & ~np.isfinite(found.result)).ravel()] = tint(INK, 0.6)
    sheet.boxes(INDENT + _CELL * element, top + _STRIP * strip, _CELL, _STRIP, fills, PAPER)
    middles = top + _STRIP * (np.arange(len(changed)) + 0.5)
    sheet.labels(INDENT - 0.1, middles, list(found.changes), 7.5, GREY, "right")
    sheet.labels(RIGHT, middles, list(map(str, changed.sum(1))), 8, INK, "right")


def _beside_ours(found: Routes) -> list[str]:
    """What `wb.allreduce` does otherwise, where a reader could take it for this model."""
    model, ours = found.collective, found.others[_OURS]
    overflows = not np.isfinite(found.result).all()
    if model.algorithm != "rank_fold" and not overflows:
        return []
    accumulator = wider(Format.of(ours.dtype), FLOAT32)
    ways = [f"adds in {accumulator}"] if found.trace.values.dtype != accumulator.dtype else []
    ways += ["multiplies by 1/world after"] if model.scaling != "after" else []
    if not ways:
        return []
    note = f"Unlike this model, {_OURS} {' and '.join(ways)}"
    if overflows:
        note += f": {np.count_nonzero(~np.isfinite(ours))} of its {len(ours)} elements overflow"
    return [f"{note}."]


def paint_routes(found: Routes, sheet: Sheet) -> None:
    order, overflows = found.trace.order, np.count_nonzero(~np.isfinite(found.result))
    count = len({each for _, each in found.chunks})
    title = f"{_ELEMENTS} elements are added in {count} different orders"
    if overflows:
        verb = "overflows" if overflows == 1 else "overflow"
        title = (
            f"{overflows} of {_ELEMENTS} elements {verb} when added in {found.trace.values.dtype}"
        )
    elif count == 1:
        title = "Every element is added in the same order"
    row = min(0.19, 1.7 / order.n)
    notes = _beside_ours(found)
    top = TOP + LINE * len(notes)
    changes = top + 0.5 + row * order.n
    tree = changes + 0.48 + _STRIP * len(found.changes)
    bottom = tree + 1.1 + min(0.24 * order.depth, 1.1)
    sheet.begin(bottom, title, found.setting)
    sheet.notes(TOP - 0.07, notes)
    note = "for each chunk of elements, how many additions each rank's value goes through"
    sheet.heading(top + 0.05, "The map", note)
    paint_chunks(sheet, found.chunks, top + 0.22, row)
    note = "red where an element's bits change with that one setting"
    note += "; dark where it overflows either way" if overflows else ""
    sheet.heading(changes, "What moves", note)
    _paint_changes(sheet, found, changes + 0.17)
    is_scaled = "before" in found.collective.scaling
    note = "its scaled terms" if is_scaled else "its sum, before the scaling"
    note += ", with a leaf for each rank; a coloured addition rounds"
    note += "" if np.isfinite(found.trace.result) else ", a black one is not finite"
    sheet.heading(tree, f"Element {found.element}", note)
    x = INDENT + _CELL * found.element
    frames = (top + 0.22, changes + 0.17), (row * order.n, _STRIP * len(found.changes))
    sheet.boxes(x, frames[0], _CELL, frames[1], "none", INK)
    drawn = Tree(sheet, order, LEFT, RIGHT, tree + 0.18, bottom)
    errors = np.asarray(found.trace.errors)
    drawn.branches()
    drawn.nodes(errors, float(np.nanmax(np.abs(errors), initial=0)))
    drawn.values(found.trace)


@drawn_by("course.ranks:paint_regrouped")
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Regrouped(Exchange):
    """An exchange whose `reference` is the rank fold of the same samples in the first world."""

    notes: list[str]  # What a counter-example changes by itself, or why it changes nothing.

    @property
    def other_world(self) -> int | None:
        return None if self.plan.world == _FIRST_WORLD else _FIRST_WORLD

    def __repr__(self) -> str:
        where = f" in a world of {self.other_world}" if self.other_world else ""
        return "\n".join([super().__repr__() + where, *self.notes])


def paint_regrouped(exchange: Regrouped, sheet: Sheet) -> None:
    paint_exchange(exchange, sheet, exchange.other_world, exchange.notes)


def _why_harmless(mistake: str, exchange: Exchange, unrounded: Exchange) -> list[str]:
    """`unrounded` is the same exchange, with its result left in the accumulator's format."""
    world, narrow, wide = exchange.plan.world, exchange.result.dtype, unrounded.result.dtype
    if mistake == "arrival_order" and world <= 2:
        return ["Fewer than three ranks have only one order, since a + b equals b + a."]
    if mistake != "arrival_order" and world.bit_count() == 1:
        return [f"{world} is a power of two, so scaling by it is exact, short of underflow."]
    if narrow == wide:
        return ["That is luck: these values happen to round alike both ways."]
    effect = "Its spare digits give these values the same sum both ways"
    if hidden := len(unrounded.changed):
        effect = f"There the mistake changes {hidden:,}, but rounding to {narrow} hides that"
    cause = f"The owners add in {wide}. {effect}."
    return [cause, 'Set "add in" to the same format to take the spare digits away.']


@explorer(
    seed=slider("shuffle"),
    chunk=menu("message size", {"a whole shard": 0, "2 elements": 2, "1 element": 1}),
    world=steps("world", [1, *_WORLDS]),
    n=steps("elements", [4, 10, 20, 32, 100, 1000]),
    dtype=WIDE_FORMAT,
    method=menu("method", {RANK_FOLD: RANK_FOLD} | {v: k for k, v in MISTAKES.items()}, wide=True),
    accumulate=menu(
        "add in", {"float32 at least": "", "the same format": "same", "float64": "float64"}
    ),
)
def explore_shards(
    *,
    seed: int = 0,
    chunk: int = 0,
    world: int = _FIRST_WORLD,
    n: int = 20,
    dtype: str = "float32",
    method: str = RANK_FOLD,
    accumulate: str = "",
) -> Regrouped:
    """The mean of 24 samples, split over a world of ranks, beside the rank fold of a world of 6.

    Parameters
    ----------
    seed : int
        Shuffles the arrivals.
    chunk : {0, 1, 2}
        The elements in a message, or 0 for a whole shard.
    world : int
        How many ranks.
    n : int
        How many elements a sample has.
    dtype : str
        The format's name.
    method : {"rank fold", "arrival_order", "scale_first", "divide"}
        The fold, or one of its counter-examples.
    accumulate : {"", "same", "float64"}
        The format that the owners add in. Blank is float32 at least, as for `fold_ranks`.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> len(wb.views.explore_shards(world=4).result.changed)
    9
    """
    samples = data.gradient_like(_SAMPLES * n, dtype).reshape(_SAMPLES, n)
    ranks, found = _rank_means(samples, world), Format.of(dtype)
    accumulator = found if accumulate == "same" else wider(found, Format.of(accumulate or FLOAT32))
    options: dict[str, Any] = {"accumulate": accumulator, "chunk": chunk or None, "seed": seed}
    notes = []
    if method == RANK_FOLD:
        exchange = emulate_world(ranks, mean=True, **options)
    else:
        exchange = counter_example(ranks, method, **options)
        if world != _FIRST_WORLD:
            alone = f"The mistake alone changes {len(exchange.changed):,} of {n:,}"
            notes.append(f"{alone}, against the rank fold in this same world of {world}.")
        if not len(exchange.changed):
            widened = [convert(rank, accumulator) for rank in ranks]
            notes += _why_harmless(method, exchange, counter_example(widened, method, **options))
    reference = fold_ranks(_rank_means(samples, _FIRST_WORLD), mean=True, accumulate=accumulator)
    return Regrouped(**vars(exchange) | {"reference": reference}, notes=notes)


@explorer(
    algorithm=menu("algorithm", list(ALGORITHMS)),
    world=steps("world", _WORLDS),
    bucket=menu("bucket", {"everything": 0, "24 elements": 24, "16 elements": 16}),
    scaling=menu("scaling", list(SCALINGS)[1:]),
    values=menu("values", {"float32": "float32", "float16": "float16", "large float16": "large"}),
    accumulate=ACCUMULATOR,
    element=slider("element", 0, _ELEMENTS - 1),
)
def explore_collectives(
    *,
    algorithm: str = "gloo",
    world: int = _FIRST_WORLD,
    bucket: int = 0,
    scaling: str = "after",
    values: str = "float32",
    accumulate: str = "",
    element: int = 0,
) -> Routes:
    """The mean of 24 samples by each kind of all-reduce, and what its bits depend on.

    Parameters
    ----------
    algorithm, scaling : str
        As for `shards.Collective`.
    world : int
        How many ranks.
    bucket : {0, 16, 24}
        The elements in each all-reduce, or 0 for all 48.
    values : {"float32", "float16", "large"}
        The samples' format. "large" is float16 that is near overflow.
    accumulate : {"", "float32", "float64"}
        The format to add in. Blank is that of the values.
    element : int
        Whose tree to show.

    Returns
    -------
    Explorer
        Its controls start at these values. It has the `result` and the `figure` on show.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.views.explore_collectives(algorithm="ring", world=3).result.trace.order
    Order.parse('(0+(1+2))')
    """
    if values == "large":
        samples = (data.well_behaved(_SAMPLES * _ELEMENTS) * 2**15).astype(np.float16)
    else:
        samples = data.gradient_like(_SAMPLES * _ELEMENTS, values)
    collective = Collective(algorithm, scaling, bucket or None, accumulate or None)
    return _routes(collective, samples.reshape(_SAMPLES, _ELEMENTS), world, element)
