"""Running a computation twice, and holding it to its first bits."""

import contextlib
import copy
import os
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar, runtime_checkable

from workbench.arrays.adapter import as_count
from workbench.arrays.frames import Column
from workbench.arrays.nested import Keys, check_depth, comparable, flattened, parts_of, unwrapped
from workbench.determinism import DeterministicConfig, NondeterminismError, deterministic
from workbench.diagnose.diff import diff_values

Result = TypeVar("Result", covariant=True)


def _snapshot(result: Any, keys: Keys = ()) -> Any:
    """A copy in dicts and arrays, since the next run may write into the same arrays."""
    check_depth(keys)
    if isinstance(result := unwrapped(result), Column):
        return copy.deepcopy(result)
    if (parts := parts_of(result)) is None:
        return copy.deepcopy(comparable(result))
    return {key: _snapshot(part, (*keys, key)) for key, part in parts.items()}


def _repeated(f: Callable[[], Result], runs: int) -> Result:
    first = _snapshot(result := f())
    if all(isinstance(each, os.PathLike | None) for each in flattened(result).values()):
        warnings.warn(
            "no bits are verified: f returns only None or paths; return its arrays", stacklevel=3
        )
    for run in range(2, runs + 1):
        if (found := diff_values(first, _snapshot(result := f()))).count:
            raise NondeterminismError(f"run {run} differs from run 1: {found}", found)
    return result


def verify_deterministic(
    f: Callable[[], Result], *, runs: int = 2, config: DeterministicConfig | None = None
) -> Result:
    """Call `f` again and again, and hold it to its first bits, however they are nested.

    Parameters
    ----------
    f : callable
        It takes no arguments.
    runs : int
        How many calls. The ambient mode never changes that.
    config : DeterministicConfig, optional
        A mode to run under. If its verification is off, `f` is called only once, with a warning.

    Returns
    -------
    object
        What `f` returns.

    Raises
    ------
    NondeterminismError
        With the `diff` of the two runs.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.verify_deterministic(lambda: wb.reduce([0.1, 0.2]), runs=3)
    np.float64(0.30000000000000004)
    """
    runs = as_count(runs, "runs", least=2)
    with contextlib.nullcontext() if config is None else deterministic(config):
        if config is None or config.verify_determinism:
            return _repeated(f, runs)
        warnings.warn(
            "nothing is verified: this config's verify_determinism is off, so f runs only once;"
            " pass DeterministicConfig.strict(), or no config",
            stacklevel=2,
        )
        return f()


@runtime_checkable
class DeterministicComputation(Protocol[Result]):
    """Any object with this method. It is told the configuration, so that it can honour it.

    Examples
    --------
    >>> import workbench as wb
    >>> class Total:
    ...     def compute(self, config):
    ...         return wb.reduce([0.1, 0.2])
    >>> isinstance(Total(), wb.DeterministicComputation)
    True
    """

    def compute(self, config: DeterministicConfig) -> Result:
        """Do the work once, and return what is to be compared."""


def run_deterministic(
    computation: DeterministicComputation[Result],
    config: DeterministicConfig | None = None,
    seed: int | None = None,
) -> Result:
    """Compute inside `deterministic(config, seed)`: twice, each from the seed, if it verifies.

    Parameters
    ----------
    computation : DeterministicComputation
        Any object with a method `compute(config)`.
    config : DeterministicConfig, optional
        By default, all is on but verification.
    seed : int, optional
        For the global generators of Python, NumPy and, if it is loaded, torch.

    Returns
    -------
    object
        What `compute` returns.

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> class Noise:
    ...     def compute(self, config):
    ...         return np.random.randint(100)
    >>> wb.run_deterministic(Noise(), wb.DeterministicConfig.strict(), seed=0)
    44
    """
    if not isinstance(computation, DeterministicComputation):
        raise TypeError(f"a {type(computation).__name__} has no method compute(config)")
    scope = deterministic(config, seed)
    compute = scope(partial(computation.compute, scope.config))
    return _repeated(compute, 2) if scope.config.verify_determinism else compute()
