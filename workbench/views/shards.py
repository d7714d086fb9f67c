"""Sums across ranks: who owns what, what arrives when, and the order that each chunk gets."""

import itertools
from collections.abc import Sequence
from typing import Final

import numpy as np

from workbench.arrays.adapter import Array
from workbench.diagnose.bounds import listed
from workbench.diagnose.explain.ranks import CollectiveExplanation
from workbench.numerics.bits import hex_of
from workbench.orders.order import Order
from workbench.shards import Exchange, ShardPlan
from workbench.shards.world import MISTAKES
from workbench.views.palette import BLUE, GREEN, GREY, INK, ORANGE, PAPER, PINK, RED, tint
from workbench.views.sheet import ADVANCE, INDENT, LEFT, LINE, RIGHT, TOP, Sheet, fitting
from workbench.words import counted

_OWNERS: Final = np.array([BLUE, ORANGE, GREEN, PINK])
_MOST_SHARDS: Final = 64
_MOST_SENDERS: Final = 16
_MOST_COLUMNS: Final = 240
_MOST_CHUNKS: Final = 24
_CHUNK_ROW: Final = 0.19
CHUNKS_WIDTH: Final = RIGHT - 0.3 - INDENT


def _paint_owners(sheet: Sheet, plan: ShardPlan, left: float, top: float) -> None:
    busy = min(plan.world, plan.n)
    group = max(-(-busy // _MOST_SHARDS), 1)
    ranks = range(0, busy, group)
    starts = [*(plan[rank].start for rank in ranks), plan.n]
    edges = left + (RIGHT - left) * np.array([start / max(plan.n, 1) for start in starts])
    widths, middles = np.diff(edges), (edges[:-1] + edges[1:]) / 2
    sheet.boxes(edges[:-1], top, widths, 0.3, tint(_OWNERS[np.arange(len(ranks)) % 4], 0.45), PAPER)
    if group == 1:
        names = fitting([f"rank {rank}" for rank in ranks], widths)
        sheet.labels(
            middles, top + 0.15, names if any(names) else fitting(list(map(str, ranks)), widths), 8
        )
    marks = [f"{start:,}" for start in starts]
    every = int(np.ceil((len(marks[-1]) + 3) * 7.5 * ADVANCE / widths.min(initial=9)))
    last = RIGHT - (2 * len(marks[-1]) + 1) * 7.5 * ADVANCE  # Any later would touch the total.
    shown = [index for index in range(0, len(ranks), every) if edges[index] < last or not index]
    sheet.labels(edges[shown], top - 0.1, [marks[index] for index in shown], 7.5, GREY, "left")
    sheet.labels(RIGHT, top - 0.1, marks[-1:], 7.5, GREY, "right")


def paint_plan(plan: ShardPlan, sheet: Sheet) -> None:
    each, longer = divmod(plan.n, plan.world)
    title = f"{counted(plan.n, 'element')} over {counted(plan.world, 'rank')}: {each:,} each"
    if longer:
        title += f", and one more for {'rank 0' if longer == 1 else f'the first {longer:,}'}"
    subtitle = "Each rank owns one contiguous shard. The numbers above are element indices."
    if plan.n < plan.world:
        subtitle += f" From rank {plan.n:,} on, the shards are empty."
    if (group := -(-min(plan.world, plan.n) // _MOST_SHARDS)) > 1:
        subtitle += f" A box stands for {group:,} ranks."
    sheet.begin(TOP + 0.65, title, subtitle)
    _paint_owners(sheet, plan, LEFT, TOP + 0.15)


def _paint_messages(sheet: Sheet, exchange: Exchange, left: float, top: float, row: float) -> bool:
    """It tells whether they had room for their numbers."""
    plan, senders = exchange.plan, min(exchange.plan.world, _MOST_SENDERS)
    names = [f"from rank {rank}" for rank in range(senders)]
    sheet.labels(left - 0.1, top + row * (np.arange(senders) + 0.5), names, 7.5, GREY, "right")
    sender, owner, start, length = np.array(exchange.messages, np.int64).reshape(-1, 4).T
    # Of many narrow messages, only those under one of a fixed set of columns are drawn.
    columns = (np.arange(_MOST_COLUMNS) + 0.5) * plan.n / _MOST_COLUMNS
    first, last = np.searchsorted(columns, start), np.searchsorted(columns, start + length)
    arrivals = np.flatnonzero((sender < senders) & (first < last))
    x, widths = left + (RIGHT - left) * np.array([start, length])[:, arrivals] / max(plan.n, 1)
    widths = np.maximum(widths - left, (RIGHT - left) / _MOST_COLUMNS)
    y = top + row * sender[arrivals]
    fills = tint(_OWNERS[owner[arrivals] % 4], 0.08 + 0.5 * arrivals / max(len(sender), 1))
    sheet.boxes(x, y, widths, row, fills, PAPER if widths.min(initial=1) > 0.08 else "none")
    numbers = fitting(list(map(str, arrivals + 1)), widths)
    sheet.labels(x + widths / 2, y + row / 2, numbers, 8)
    return any(numbers)


def _paint_folds(sheet: Sheet, exchange: Exchange, left: float, y: float) -> None:
    """Under each shard, the order in which its owner adds the ranks to its first element."""
    plan = exchange.plan
    if plan.world > _MOST_SENDERS:
        return
    shards, folds = plan[: plan.n], []
    for shard in shards:
        senders = [each.sender for each in exchange.messages if each.start == shard.start]
        as_they_come = exchange.label == MISTAKES["arrival_order"]
        folds.append("+".join(map(str, senders if as_they_come else sorted(senders))))
    starts, lengths = np.reshape(shards, (-1, 2)).T * (RIGHT - left) / max(plan.n, 1)
    room = int(lengths.min(initial=9) / (7.5 * ADVANCE)) - 1
    folds = [fold if len(fold) <= room else fold[:room].rpartition("+")[0] + "…" for fold in folds]
    sheet.labels(left + starts + lengths / 2, y, folds, 7.5)


def _paint_results(
    sheet: Sheet, exchange: Exchange, left: float, top: float, reference: str
) -> bool:
    """Returns whether it wrote only the last digits of each."""
    n, changed = exchange.plan.n, exchange.changed
    cells = min(n, _MOST_COLUMNS)
    width = (RIGHT - left) / max(cells, 1)
    # Where a cell stands for several elements, its shade is the share of them that changed.
    share = np.bincount(changed * cells // max(n, 1), minlength=cells) * cells / max(n, 1)
    is_changed, x = share > 0, left + width * np.arange(cells)
    fills = np.where(is_changed[:, None], tint(RED, np.clip(share, 0.3, 1)), tint(GREY, 0.12))
    sheet.boxes(x, top, width, 0.28, fills, PAPER if width > 0.08 else "none")
    sheet.labels(left - 0.1, top + 0.14, ["result"], 7.5, GREY, "right")
    digits = min(int(width / (8 * ADVANCE) - 0.6), 2 * exchange.result.itemsize, 4)
    if digits > 0:
        ours, theirs = (
            [hex_of(value)[-digits:] for value in each.reshape(-1)]
            for each in (exchange.result, exchange.reference)
        )
        sheet.labels(x + width / 2, top + 0.14, ours, 8, np.where(is_changed, PAPER, INK))
        sheet.labels(x + width / 2, top + 0.42, theirs, 8, GREY)
        sheet.labels(left - 0.1, top + 0.42, [reference], 7.5, GREY, "right")
    return 0 < digits < 2 * exchange.result.itemsize


def paint_exchange(
    exchange: Exchange, sheet: Sheet, other_world: int | None = None, notes: Sequence[str] = ()
) -> None:
    """`other_world` is the size of the world that the reference comes from, if it is another."""
    plan, changed = exchange.plan, len(exchange.changed)
    title = (
        f"All {plan.n:,} elements keep their bits" if plan.n != 1 else "The element keeps its bits"
    )
    if changed:
        verb = "changes its" if changed == 1 else "change their"
        title = f"{changed:,} of {counted(plan.n, 'element')} {verb} bits"
    reference = f"a world of {other_world}" if other_world else "fold_ranks"
    against = f"the rank fold in {reference}" if other_world else "fold_ranks on one machine"
    subtitle = f"An emulated world of {plan.world:,} ({exchange.label}), compared with {against}."
    if lost := np.count_nonzero(~np.isfinite(exchange.result)):
        title += f"; {lost:,} {'is' if lost == 1 else 'are'} not finite"
    senders = min(plan.world, _MOST_SENDERS)
    row = min(0.24, 2.2 / senders)
    exchanged, folded = TOP + 1.02, TOP + 1.32 + row * senders
    sheet.begin(folded + 1.05 + LINE * len(notes), title, subtitle)
    sheet.notes(folded + 1.07, notes)
    some = f", from the first {senders} ranks" if senders < plan.world else ""
    messages = counted(len(exchange.messages), "message")
    sheet.heading(TOP + 0.05, "Who owns what")
    _paint_owners(sheet, plan, INDENT, TOP + 0.28)
    numbered = "numbered and " if _paint_messages(sheet, exchange, INDENT, exchanged, row) else ""
    note = f"{messages} to the owners{some}, {numbered}shaded as they arrive"
    sheet.heading(exchanged - 0.17, "The exchange", note)
    is_cut = _paint_results(sheet, exchange, INDENT, folded + 0.37, reference)
    note = f"the result{', by its last hex digits' if is_cut else ''}: red where its bits change"
    if plan.world <= _MOST_SENDERS:
        note = f"the ranks' order in each shard's first element, and {note}"
    sheet.heading(folded, "The fold", note)
    _paint_folds(sheet, exchange, INDENT, folded + 0.23)


def _roundings(order: Order) -> Array:
    """For each rank, the additions that its value goes through."""
    depths = np.zeros(2 * order.n - 1, np.int64)
    for node in range(len(depths) - 1, order.n - 1, -1):
        depths[order.children[node - order.n]] = depths[node] + 1
    return depths[: order.n]


def paint_chunks(
    sheet: Sheet, chunks: Sequence[tuple[range, Order]], top: float, row: float
) -> None:
    """For each chunk of elements and each of the first ranks, the additions on its way."""
    depths = np.array([_roundings(order)[:_MOST_SENDERS] for _, order in chunks])
    chunk, rank = np.indices(depths.shape).reshape(2, -1)
    cell = CHUNKS_WIDTH / chunks[-1][0].stop
    starts, widths = cell * np.array([(span.start, len(span)) for span, _ in chunks])[chunk].T
    x, y, depths = INDENT + starts, top + row * rank, depths.ravel()
    sheet.boxes(x, y, widths, row, tint(BLUE, 0.08 + 0.45 * depths / depths.max()), PAPER)
    sheet.labels(x + widths / 2, y + row / 2, fitting(list(map(str, depths)), widths, 7), 7)
    ranks = np.unique(rank)
    names = [f"rank {k}" for k in ranks]
    sheet.labels(INDENT - 0.1, top + row * (ranks + 0.5), names, 7.5, GREY, "right")


def paint_collective_explanation(found: CollectiveExplanation, sheet: Sheet) -> None:
    notes, ranks = listed(found.matches), min(found.world, _MOST_SENDERS)
    chunks = list(itertools.islice(found.chunks(), _MOST_CHUNKS))
    bottom = TOP + (0.75 + _CHUNK_ROW * ranks) * bool(chunks)
    sheet.begin(bottom + LINE * len(notes), found.summary, found.judgement)
    sheet.notes(bottom, notes)
    if not chunks:
        return
    some = f", for {ranks} of the ranks" if ranks < found.world else ""
    note = f"in each chunk, how many additions a rank's value goes through{some}"
    sheet.heading(TOP + 0.05, "The first match", note)
    paint_chunks(sheet, chunks, TOP + 0.22, _CHUNK_ROW)
    shown, y = chunks[-1][0].stop, bottom - 0.41
    last = f"element {shown - 1:,}" + (f", of {found.n:,}" if shown < found.n else "")
    sheet.text(INDENT, y, "element 0", 8, GREY)
    sheet.text(INDENT + CHUNKS_WIDTH, y, last, 8, GREY, "right")
