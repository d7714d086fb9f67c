"""Changes to how a function is called that ought to leave its bits alone."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Final, NamedTuple, TypeAlias

import numba
import numpy as np

from workbench.numerics.formats import Array
from workbench.numerics.nested import by_name, flattened
from workbench.words import counted

Subject: TypeAlias = Callable[[Array], Any]

_REPEATS: Final = 3
_THREADS: Final = (2, 3, 4)
_BATCH: Final = 8
_ZEROS: Final = (4, 1, 29, 8, 64)  # The last two are for functions that cut into equal parts.


class Change(NamedTuple):
    """`pair` gives a function's results without the change and with it.

    `control` is a drastic change of its kind, which shows whether the answer ought to stay at all.
    """

    kind: str
    how: str
    pair: Callable[[Subject, Array], tuple[Any, Any]]
    control: "Change | None" = None


def placed(x: Array, offset: int = 0, order: Any = "C") -> Array:
    """A copy that starts this many bytes after a multiple of 64."""
    memory = np.empty(x.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    copy = np.ndarray(x.shape, x.dtype.newbyteorder("="), memory.data, start, order=order)
    copy[...] = x
    return copy


@contextlib.contextmanager
def thread_count(count: int) -> Iterator[None]:
    from threadpoolctl import threadpool_limits

    with contextlib.ExitStack() as stack:
        # These two go back last, since threadpoolctl may reach the same OpenMP library.
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
        with contextlib.suppress(ValueError):
            numba.threading_layer()  # It raises if nothing has started Numba's threads.
            stack.callback(numba.set_num_threads, numba.get_num_threads())
            numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
        stack.enter_context(threadpool_limits(count))
        if torch:
            torch.set_num_threads(count)
        yield


def _threads(count: int, f: Subject, x: Array) -> tuple[Any, Any]:
    with thread_count(1):
        alone = f(placed(x))
    with thread_count(count):
        return alone, f(placed(x))


def _rearranged(arrange: Callable[[Array], Array], f: Subject, x: Array) -> tuple[Any, Any]:
    return f(placed(x)), f(arrange(x))


def _padded(axis: int, count: int | None, x: Array) -> Array:
    shape = list(x.shape)
    shape[axis] = shape[axis] if count is None else count
    return placed(np.concatenate([x, np.zeros(shape, x.dtype)], axis))


def _first_rows(f: Subject, x: Array, rows: int, of: int) -> dict[str, Array]:
    """From the parts of the result that have a row for each row of a batch."""
    parts = by_name(flattened(f(placed(x[np.arange(of) % len(x)]))))
    return {name: part[:rows] for name, part in parts.items() if part.shape[:1] == (of,)}


def _batches(smaller: int, larger: int | None, f: Subject, x: Array) -> tuple[Any, Any]:
    alone, among = (_first_rows(f, x, smaller, size) for size in (smaller, larger or len(x)))
    # A part that has the length of only one batch has it by chance.
    if not (names := [name for name in alone if name in among]):
        raise ValueError("the result has no row for each row of the input")
    return {name: alone[name] for name in names}, {name: among[name] for name in names}


def changes_for(x: Array) -> Iterator[Change]:
    def layout(kind: str, how: str, arrange: Callable[[Array], Array]) -> Change:
        return Change(kind, how, partial(_rearranged, arrange))

    for _ in range(_REPEATS):
        yield layout("repeats", "the same call again", placed)
    for threads in _THREADS:
        yield Change("threads", f"{threads} threads against 1", partial(_threads, threads))
    if x.ndim > 1:
        yield layout("layout", "column-major", partial(placed, order="F"))
    yield layout("layout", "every other element", lambda x: placed(x.repeat(2, -1))[..., ::2])
    yield layout("layout", "stored backwards", lambda x: placed(x[..., ::-1])[..., ::-1])
    if x.dtype.kind in "fiu":
        yield layout(
            "layout", "byte-swapped", lambda x: placed(x).astype(x.dtype.newbyteorder("S"))
        )
    for offset in dict.fromkeys((x.itemsize, 16, 32, 1)):
        how = f"{counted(offset, 'byte')} past a multiple of 64"
        yield layout("alignment", how, partial(placed, offset=offset))
    for axis in {x.ndim - 1: None, 0: None}:
        along = f" along axis {axis}" * (x.ndim > 1)
        doubling = layout("zeros", f"as many zeros appended{along}", partial(_padded, axis, None))
        for count in _ZEROS:
            how = f"{counted(count, 'zero')} appended{along}"
            yield layout("zeros", how, partial(_padded, axis, count))._replace(control=doubling)
        yield doubling._replace(control=doubling)
    if x.ndim > 1:
        alone = Change("batch", "", partial(_batches, 1, _BATCH))
        for smaller, larger in ((1, _BATCH), (1, None), (2, 3), (_BATCH, 8 * _BATCH)):
            how = f"a batch of {smaller} against {larger or 'the whole'}"
            yield Change("batch", how, partial(_batches, smaller, larger), alone)
