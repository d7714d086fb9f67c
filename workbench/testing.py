"""Assertions for your own tests. `assert_array_equal` and `torch.equal` take -0 for +0."""

from collections.abc import Callable, Iterable
from typing import Any

from workbench.diagnose.differences import diff_values
from workbench.diagnose.invariance import KINDS, check_invariance

__all__ = ["assert_invariant", "assert_same_bits"]


def assert_same_bits(actual: Any, expected: Any) -> None:
    """The same names, shapes, types and bits, in arrays, tensors, or any nest of them."""
    __tracebackhide__ = True
    if (found := diff_values(actual, expected)).count:
        raise AssertionError(repr(found))


def assert_invariant(f: Callable[[Any], Any], x: Any, *, changes: Iterable[str] = KINDS) -> None:
    """No change that `check_invariance` tries moves the bits of `f(x)`."""
    __tracebackhide__ = True
    report = check_invariance(f, x, changes=changes)
    if not (report.invariant and report.held):
        small = (each.example for each in report.varied.values() if each.example.size <= 64)
        raise AssertionError("\n".join([repr(report), *(f"example = {x.tolist()}" for x in small)]))
