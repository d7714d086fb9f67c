"""The orders of compilers and other libraries, which `explain` and `reveal` look for."""

from dataclasses import dataclass

import numpy as np

from workbench.numerics.formats import Array
from workbench.orders.recipes import LEFT_FOLD, Combiner, Reducer


def _then_fold(total: Array, rest: Array, combiner: Combiner) -> Array:
    return combiner.fold(np.concatenate([total[..., None], rest], axis=-1))


def _columns(items: Array, width: int) -> tuple[Array, Array]:
    """The whole rows, with each column along the last axis; and the items that are left over."""
    whole = items.shape[-1] // width * width
    rows = items[..., :whole].reshape(*items.shape[:-1], -1, width)
    return rows.swapaxes(-1, -2), items[..., whole:]


@dataclass(frozen=True)
class WithTail:
    """A vectorised loop: `body` takes whole vectors, and the rest are added one by one."""

    width: int
    body: Reducer

    def __call__(self, items: Array, combiner: Combiner) -> Array:
        if not (whole := items.shape[-1] // self.width * self.width):
            return combiner.fold(items)
        return _then_fold(self.body(items[..., :whole], combiner), items[..., whole:], combiner)


@dataclass(frozen=True)
class LastTakesRest:
    """Equal contiguous parts, of which the last also takes the remainder."""

    parts: int
    local: Reducer
    across: Reducer

    def __call__(self, items: Array, combiner: Combiner) -> Array:
        size = items.shape[-1] // self.parts
        cut = size * (self.parts - 1)
        firsts = self.local(items[..., :cut].reshape(*items.shape[:-1], -1, size), combiner)
        last = self.local(items[..., cut:], combiner)
        return self.across(np.concatenate([firsts, last[..., None]], axis=-1), combiner)


def _cascade(items: Array, combiner: Combiner) -> Array:
    """Four running totals, each of which spills into the next when it has taken a set number."""
    step, totals = 1 << max(4, (items.shape[-1] - 1).bit_length() // 4), []
    for _ in range(3):
        whole = items.shape[-1] // step * step
        totals += [combiner.fold(items[..., whole:])] if whole < items.shape[-1] else []
        runs = items[..., :whole].reshape(*items.shape[:-1], whole // step, step)
        items = combiner.fold(runs) if whole else items[..., :0]
    totals += [combiner.fold(items)] if items.shape[-1] else []
    return combiner.fold(np.stack(totals, axis=-1))


def _four_cascades(items: Array, combiner: Combiner) -> Array:
    if items.shape[-1] < 4:
        return combiner.fold(items)
    columns, rest = _columns(items, 4)
    totals = _cascade(columns, combiner)
    return _then_fold(totals[..., 0], np.concatenate([rest, totals[..., 1:]], axis=-1), combiner)


@dataclass(frozen=True)
class TorchSum:
    """`torch.sum` of contiguous float32 or float64 on a CPU whose vectors have `lanes` lanes."""

    lanes: int
    threads: int = 1

    def __call__(self, items: Array, combiner: Combiner) -> Array:
        n = items.shape[-1]
        if (tasks := min(self.threads, -(-n // 32768))) > 1:
            # With idle threads there are zeros among the totals, which makes for a plain fold.
            alone = TorchSum(self.lanes)
            across: Reducer = alone if tasks == self.threads else LEFT_FOLD
            size = -(-n // tasks)
            totals = [alone(items[..., k : k + size], combiner) for k in range(0, n, size)]
            return across(np.stack(totals, axis=-1), combiner)
        if n < self.lanes:
            return _four_cascades(items, combiner)
        columns, rest = _columns(items, self.lanes)
        return combiner.fold(np.concatenate([rest, _four_cascades(columns, combiner)], axis=-1))


@dataclass(frozen=True)
class Strided:
    """Worker k takes items k, k + workers, and so on. There are more items than workers."""

    workers: int
    local: Reducer
    across: Reducer

    def __call__(self, items: Array, combiner: Combiner) -> Array:
        columns, rest = _columns(items, self.workers)
        extra = rest.shape[-1]
        groups = (
            np.concatenate([columns[..., :extra, :], rest[..., None]], -1),
            columns[..., extra:, :],
        )
        totals = [self.local(group, combiner) for group in groups if group.size]
        return self.across(np.concatenate(totals, axis=-1), combiner)
