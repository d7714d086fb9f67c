"""Run a computation again, and hold it to its first bits."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, runtime_checkable

from workbench.determinism import DeterministicConfig, NondeterminismError, deterministic
from workbench.diagnose.differences import diff_values
from workbench.numerics.inputs import as_count
from workbench.numerics.nested import Keys, check_depth, comparable, parts_of

Result = TypeVar("Result", covariant=True)


def snapshot(result: Any, keys: Keys = ()) -> Any:
    """A copy in dicts and arrays, since the next run may write into the same arrays."""
    check_depth(keys)
    if (parts := parts_of(result)) is None:
        return copy.deepcopy(comparable(result))
    return {key: snapshot(part, (*keys, key)) for key, part in parts.items()}


def verify_deterministic(
    f: Callable[[], Result], *, runs: int = 2, config: DeterministicConfig | None = None
) -> Result:
    """Call `f` `runs` times and return its result, or raise NondeterminismError with the `diff`.

    Results are compared by bits, however they are nested. Whether to verify never depends on the
    ambient mode. With `config`, `f` runs under that, and only once if its verification is off.
    """
    runs = as_count(runs, "runs", least=2)
    with contextlib.nullcontext() if config is None else deterministic(config):
        result = f()
        if config is not None and not config.verify_determinism:
            return result
        first = snapshot(result)
        for run in range(2, runs + 1):
            if (found := diff_values(first, snapshot(result := f()))).count:
                raise NondeterminismError(f"run {run} differs from run 1: {found}", found)
    return result


@runtime_checkable
class DeterministicComputation(Protocol[Result]):
    """Any object with this method. It is told the configuration, so that it can honour it."""

    def compute(self, config: DeterministicConfig) -> Result: ...


def run_deterministic(
    computation: DeterministicComputation[Result],
    config: DeterministicConfig | None = None,
    seed: int | None = None,
) -> Result:
    """Compute inside `deterministic(config, seed)`: twice, each from the seed, if it verifies."""
    if not isinstance(computation, DeterministicComputation):
        raise TypeError(f"a {type(computation).__name__} has no method compute(config)")
    scope = deterministic(config, seed)
    return verify_deterministic(
        scope(lambda: computation.compute(scope.config)), config=scope.config
    )
