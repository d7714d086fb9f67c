"""Which harmless-looking change moves a function's bits."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import numpy as np

from workbench.diagnose.changes import Change, Subject, changes_for, placed
from workbench.diagnose.differences import Diff, diff_values
from workbench.diagnose.verification import snapshot
from workbench.numerics.formats import FORMATS, Array, holds_floats
from workbench.numerics.nested import flattened, host_array
from workbench.numerics.seeds import Draws

KINDS: Final = ("repeats", "threads", "layout", "alignment", "zeros", "batch")
_TRIES: Final = 4


class Variation(NamedTuple):
    """`example` is a small input on which the change moves the bits, and `diff` is for that."""

    kind: str
    how: str
    example: Array
    diff: Diff

    def __repr__(self) -> str:
        shown = f"{self.example.dtype.name} of shape {self.example.shape}"
        first = next(iter(self.diff.differing.values()))
        return f"{self.kind}: {self.how}. On `example`, {shown}: {first}"


@dataclass(frozen=True, eq=False, repr=False)
class Invariance:
    """Each kind of change is in one of `varied`, `held` and `skipped`."""

    varied: dict[str, Variation] = field(default_factory=dict)
    held: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def invariant(self) -> bool:
        return not self.varied

    def __repr__(self) -> str:
        lines = ["Nothing that was tried moved the bits" if self.invariant else "The bits moved"]
        lines += [f"  moved by {each}" for each in self.varied.values()]
        lines += [f"  not moved by: {', '.join(self.held)}"] * bool(self.held)
        return "\n".join([*lines, *(f"  skipped {k}: {why}" for k, why in self.skipped.items())])


def _taking_arrays(f: Callable[[Any], Any], like: Any) -> Subject:
    """`f`, handed a tensor if it was given one, with its result copied."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(like, torch.Tensor):
        return lambda x: snapshot(f(x))

    def call(x: Array) -> Any:
        if x.ctypes.data % x.itemsize or not x.dtype.isnative:
            raise ValueError("a tensor cannot lie like that")
        tensor = torch.from_numpy(x if x.dtype.kind == "c" else x.view(f"i{x.itemsize}"))
        return snapshot(
            f(tensor.view(like.dtype).to(like.device).requires_grad_(like.requires_grad))
        )

    return call


def _like(x: Array) -> Iterator[Array]:
    """`x`, and then others with its signs and sizes, since round numbers can hide an order."""
    yield x
    for seed in range(1, _TRIES if x.dtype.kind not in "iub" else 1):
        factors = 1 - Draws(seed).uniform(x.size).reshape(x.shape) / 2
        yield (x * factors).astype(x.dtype)


def _is_about_the_same(a: Any, b: Any, x: Array) -> bool:
    tolerance = 2.0 ** -(FORMATS[x.dtype.name].precision // 2 if holds_floats(x) else 12)
    for p, q in zip(flattened(a).values(), flattened(b).values(), strict=True):
        if p.shape != q.shape:
            return False
        if not p.dtype.hasobject:
            p, q = np.nan_to_num(p.astype(complex)), np.nan_to_num(q.astype(complex))
            if np.abs(p - q).max(initial=0) > tolerance * np.abs(p).max(initial=0):
                return False
    return True


def _changes_the_question(change: Change, f: Subject, x: Array) -> bool:
    """Zeros change a mean, and its neighbours change a row's batch norm. That is no rounding."""
    few = np.zeros(x.shape, x.dtype)
    few.reshape(-1)[: min(3, x.size)] = 1
    if change.kind == "batch":
        plain = (1 + Draws(0).below(4, x.size)).reshape(x.shape).astype(x.dtype)
        return not _is_about_the_same(*change.pair(f, plain), x)
    ones = np.ones_like(few)  # A zero is the least among these, and the greatest among -1s.
    probes = (few, ones) if x.dtype.kind == "b" else (few, ones, -ones)
    return not all(_is_about_the_same(*change.pair(f, probe), x) for probe in probes)


def _shown(change: Change, f: Subject, x: Array) -> Variation | None:
    for candidate in _like(x):
        if (found := diff_values(*change.pair(f, candidate))).count:
            return Variation(change.kind, change.how, placed(candidate), found)
    return None


def _shrunk(change: Change, f: Subject, variation: Variation) -> Variation:
    """Along each axis in turn, the shortest of a few lengths that still shows it."""
    for axis, length in enumerate(variation.example.shape):
        sizes = sorted({k << shift for shift in range(40) for k in (1, 3, 5, 7)})
        for size in itertools.takewhile(length.__gt__, sizes):
            try:
                smaller = _shown(change, f, variation.example.take(range(size), axis))
            except Exception:  # The function need not take every shape.
                continue
            if smaller and not smaller.diff.kinds["mismatched"]:
                variation = smaller
                break
    return variation


def _try_kind(changes: list[Change], f: Subject, x: Array) -> Variation | str | None:
    """What moved the bits; or why nothing could be tried; or None."""
    excuse: str | None = "the input has no batch axis"
    is_unfit = functools.cache(lambda control: _changes_the_question(control, f, x))
    for change in changes:
        try:
            if change.control and is_unfit(change.control):
                excuse = excuse and "that changes the answer, not just its rounding"
                continue
            found = _shown(change, f, x)
        except Exception as error:  # It may refuse a layout or a shape, in any way.
            excuse = excuse and f"it cannot be tried: {str(error)[:80]}"
            continue
        if found:
            return _shrunk(change, f, found)
        excuse = None
    return excuse


def check_invariance(
    f: Callable[[Any], Any], x: Any, *, changes: Iterable[str] = KINDS
) -> Invariance:
    """Call `f(x)` under each kind of change, and report those that move its bits.

    The first axis of `x` counts as the batch. `f` also gets scaled copies of `x`, and parts of it.
    """
    wanted, values = [changes] if isinstance(changes, str) else list(changes), host_array(x)
    if strangers := [kind for kind in wanted if kind not in KINDS]:
        raise ValueError(f"{strangers[0]!r} is not a kind of change; use {', '.join(KINDS)}")
    if not (values.ndim and values.size) or values.dtype.kind in "OSU":
        raise ValueError("x must be an array of numbers with at least one axis and one element")
    values, subject, report = placed(values), _taking_arrays(f, x), Invariance()
    subject(placed(values))  # An error here is the user's to see. It also starts any thread pools.
    everything = list(changes_for(values))
    for kind in (kind for kind in KINDS if kind in wanted):
        if "repeats" in report.varied:
            report.skipped[kind] = "it varies with no change at all"
            continue
        with np.errstate(all="ignore"):
            found = _try_kind([each for each in everything if each.kind == kind], subject, values)
        if isinstance(found, Variation):
            report.varied[kind] = found
        elif found:
            report.skipped[kind] = found
        else:
            report.held.append(kind)
    return report
