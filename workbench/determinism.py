"""Deterministic mode: what it is set to, for the process or for a scope, and what it refuses."""

import contextlib
import contextvars
import dataclasses
import functools
import importlib
import inspect
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Reversible, Set
from typing import Any, Final, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np

from workbench.arrays.adapter import as_count
from workbench.numerics.jit import Function

Item = TypeVar("Item")


class NondeterminismError(RuntimeError):
    """Deterministic mode refused something, or two runs differed. Then `diff` may say how.

    Examples
    --------
    >>> import workbench as wb
    >>> results = iter([0.1 + 0.2, 0.3])
    >>> try:
    ...     wb.verify_deterministic(lambda: next(results))
    ... except wb.NondeterminismError as error:
    ...     print(error.diff.max_ulps)
    1
    """

    def __init__(self, message: str, diff: Any = None) -> None:
        super().__init__(message)
        self.diff = diff


@dataclasses.dataclass(frozen=True)
class DeterministicConfig:
    """What deterministic mode enforces.

    Parameters
    ----------
    strict_order : bool
        Refuse a reduction whose bits depend on the launch shape.
    deterministic_rng : bool
        Fix our unseeded choices; and given a seed, the global generators too.
    no_gpu_nondeterminism : bool
        Refuse float atomics, and set torch's own switches.
    verify_determinism : bool
        Run each reduction twice, and compare.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.DeterministicConfig(strict_order=False).is_deterministic
    False
    """

    strict_order: bool = True
    deterministic_rng: bool = True
    no_gpu_nondeterminism: bool = True
    verify_determinism: bool = False

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not isinstance(value, bool | np.bool_):
                raise TypeError(f"{name} is True or False, not {value!r}")

    @classmethod
    def strict(cls) -> Self:
        """All four flags on."""
        return cls(True, True, True, True)

    @classmethod
    def relaxed(cls) -> Self:
        """All four flags off."""
        return cls(False, False, False, False)

    @property
    def is_deterministic(self) -> bool:
        """Whether the first three flags are on. The fourth only checks."""
        return self.strict_order and self.deterministic_rng and self.no_gpu_nondeterminism

    def apply(self, seed: int | None = None) -> None:
        """Set it for the whole process, outside any scope. `relaxed().apply()` turns it off."""
        global _process
        before, _process = _process, _ActiveMode(self, _checked(seed))
        try:
            _shared.update()
        except BaseException:
            _process = before
            _shared.update()
            raise
        _process.seed_generators()


def _checked(seed: int | None) -> int | None:
    if seed is not None and as_count(seed, "seed") >= 2**32:
        raise ValueError(f"seed must be below 2**32, as NumPy's global generator needs, not {seed}")
    return None if seed is None else int(seed)


@dataclasses.dataclass(eq=False)
class _ActiveMode:
    config: DeterministicConfig
    seed: int | None = None
    outer: "_ActiveMode | None" = None
    owner: object = None
    undo: list[Callable[[], object]] = dataclasses.field(default_factory=list)

    def seed_generators(self) -> None:
        if self.seed is None or not self.config.deterministic_rng:
            return
        generators: list[Any] = [(random.getstate, random.setstate, random.seed)]
        generators.append((np.random.get_state, np.random.set_state, np.random.seed))
        if torch := sys.modules.get("torch"):
            generators.append(
                (torch.get_rng_state, torch.set_rng_state, torch.default_generator.manual_seed)
            )
            if (gpu := torch.cuda).is_available():
                generators.append(
                    (gpu.get_rng_state_all, gpu.set_rng_state_all, gpu.manual_seed_all)
                )
        for get_state, set_state, seed in generators:
            self.undo.append(functools.partial(set_state, get_state()))
            seed(self.seed)


class _Switches(NamedTuple):
    """torch's, which belong to the process."""

    algorithms: bool = True
    only_warns: bool = False
    cudnn: bool = True
    cudnn_benchmark: bool = False
    mkldnn: bool = True
    fills_empty: bool = True


_DETERMINISTIC: Final = _Switches()
_INDUCTOR: Final = "torch._inductor.config"


class _SharedState:
    """torch's switches and the global generators, which all threads and tasks have in common."""

    def __init__(self) -> None:
        self._active: list[_ActiveMode] = []
        self._saved: _Switches | None = None
        self._lock = threading.RLock()

    def enter(self, mode: _ActiveMode) -> None:
        with self._lock:
            self._active.append(mode)
            try:
                mode.seed_generators()
                self.update()
            except BaseException:  # No `__exit__` will follow.
                self.leave(mode)
                raise

    def leave(self, mode: _ActiveMode) -> None:
        with self._lock:
            later = self._active[self._active.index(mode) + 1 :]
            self._active.remove(mode)
            # A later scope saved this one's seeded state, so it must go on to restore the earlier.
            if heir := next((each for each in later if each.undo), None):
                heir.undo += mode.undo
            else:
                for restore in mode.undo:
                    restore()
            self.update()

    def update(self) -> None:
        with self._lock:
            if (torch := sys.modules.get("torch")) is None:
                return
            # Outer modes count too: another thread or task may be running directly under one.
            is_wanted = any(each.config.no_gpu_nondeterminism for each in (_process, *self._active))
            if is_wanted and self._saved is None:
                self._saved = _switches_of(torch)
            if self._saved is not None:
                _set_switches(torch, _DETERMINISTIC if is_wanted else self._saved)
                self._saved = self._saved if is_wanted else None
            _update_inductor()


def _switches_of(torch: Any) -> _Switches:
    return _Switches(
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.backends.cudnn.deterministic,
        torch.backends.cudnn.benchmark,
        torch.backends.mkldnn.deterministic,
        torch.utils.deterministic.fill_uninitialized_memory,
    )


def _set_switches(torch: Any, to: _Switches) -> None:
    inductor: Any = importlib.import_module(_INDUCTOR)
    before = getattr(inductor, "deterministic", None)
    torch.use_deterministic_algorithms(to.algorithms, warn_only=to.only_warns)
    if before is not None:
        inductor.deterministic = before  # That call overwrote it.
    with _thawed(torch.backends):
        for owner, name, value in (
            (torch.backends.cudnn, "deterministic", to.cudnn),
            (torch.backends.cudnn, "benchmark", to.cudnn_benchmark),
            (torch.backends.mkldnn, "deterministic", to.mkldnn),
            (torch.utils.deterministic, "fill_uninitialized_memory", to.fills_empty),
        ):
            if getattr(owner, name) != value:  # So one that cannot be set does not stop a restore.
                setattr(owner, name, value)


def _thawed(backends: Any) -> Any:
    """torch's test helpers freeze its flags, for all but code that puts them back, as ours does."""
    if not backends.flags_frozen():
        return contextlib.nullcontext()
    return backends.__allow_nonbracketed_mutation()  # As in torch's own `cudnn.flags`.


def _update_inductor() -> None:
    """torch keeps this flag for each thread and task, so only their own scopes count."""
    inductor: Any = sys.modules.get(_INDUCTOR)
    if not hasattr(inductor, "deterministic"):
        return
    if any(each.config.no_gpu_nondeterminism for each in (_process, *_open_modes())):
        if not inductor.deterministic:
            inductor.deterministic = True
            _has_set_inductor.set(True)
    elif _has_set_inductor.get():
        inductor.deterministic = False
        _has_set_inductor.set(False)


def _open_modes() -> Iterator[_ActiveMode]:
    """Of this thread or task, from the innermost."""
    mode = _scoped.get()
    while mode:
        yield mode
        mode = mode.outer


_process = _ActiveMode(DeterministicConfig.relaxed())
_scoped = contextvars.ContextVar[_ActiveMode | None]("deterministic mode", default=None)
_has_set_inductor = contextvars.ContextVar("inductor's flag is ours", default=False)
_shared = _SharedState()


def current_config() -> DeterministicConfig:
    return (_scoped.get() or _process).config


def is_deterministic_mode() -> bool:
    """Whether this thread or task runs under a mode whose first three flags are all on.

    Returns
    -------
    bool

    Examples
    --------
    >>> import workbench as wb
    >>> with wb.deterministic():
    ...     print(wb.is_deterministic_mode())
    True
    >>> wb.is_deterministic_mode()
    False
    """
    return current_config().is_deterministic


def schedule_seed() -> int:
    """For an emulated launch that was given none."""
    if (mode := _scoped.get() or _process).config.deterministic_rng:
        return mode.seed or 0
    return int(np.random.default_rng().integers(1 << 62))


class Scope:
    """What `deterministic` gives. It can be entered again, and from any thread."""

    def __init__(self, config: DeterministicConfig, seed: int | None) -> None:
        self.config, self.seed = config, seed

    @property
    def is_active(self) -> bool:
        """Whether this thread or task is inside it."""
        return any(mode.owner is self for mode in _open_modes())

    def __enter__(self) -> Self:
        mode = _ActiveMode(self.config, self.seed, _scoped.get(), self)
        _shared.enter(mode)
        _scoped.set(mode)
        _update_inductor()
        return self

    def __exit__(self, *_exception: object) -> None:
        mode = _scoped.get()
        if mode is None or mode.owner is not self:
            raise RuntimeError(
                "a deterministic scope must be left in the thread or task that entered it"
            )
        _scoped.set(mode.outer)
        _shared.leave(mode)

    def __call__(self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "a generator runs after the call has ended; put `with` round the loop over it"
            )

        def scoped(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        async def awaited(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return await function(*arguments, **keywords)

        wrapper = awaited if inspect.iscoroutinefunction(function) else scoped
        return cast(Function, functools.wraps(function)(wrapper))


def deterministic(config: DeterministicConfig | None = None, seed: int | None = None) -> Scope:
    """A scope of deterministic mode, for `with` or as a decorator. Leaving it restores everything.

    It does not keep torch's bits from following the batch or the threads. `pin_torch` does.

    Parameters
    ----------
    config : DeterministicConfig, optional
        By default, all is on but verification.
    seed : int, optional
        For the global generators of Python, NumPy and, if it is loaded, torch.

    Returns
    -------
    Scope

    Examples
    --------
    >>> import workbench as wb
    >>> with wb.deterministic():
    ...     print(wb.run_kernel("auto", [1.0, 2.0]).kernel)
    canonical
    """
    if not isinstance(config, DeterministicConfig | None):
        hint = "; as a decorator, write @wb.deterministic()" if callable(config) else ""
        raise TypeError(
            f"config must be a DeterministicConfig, not a {type(config).__name__}{hint}"
        )
    return Scope(config or DeterministicConfig(), _checked(seed))


def require_same(first: Any, second: Any, name: str) -> None:
    if np.asarray(first).tobytes() != np.asarray(second).tobytes():
        raise NondeterminismError(
            f"two runs of {name} gave different bits: {first!r} and {second!r}"
        )


def run_twice_if_asked(reduction: Function) -> Function:
    @functools.wraps(reduction)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        result = reduction(*arguments, **keywords)
        if current_config().verify_determinism:
            require_same(result, reduction(*arguments, **keywords), reduction.__name__)
        return result

    return cast(Function, checked)


class StrictOrderIterator(Generic[Item]):
    """Each index and item, in order. `position` is how many it has given.

    Parameters
    ----------
    items : iterable
        A set is refused, since another run need not repeat its order.

    Examples
    --------
    >>> import workbench as wb
    >>> list(wb.StrictOrderIterator("ab"))
    [(0, 'a'), (1, 'b')]
    """

    def __init__(self, items: Iterable[Item]) -> None:
        if isinstance(items, Set) and not isinstance(items, Reversible):
            raise NondeterminismError(
                "a set has no order that another run would repeat; sort it first"
            )
        self._items: Iterator[Item] = iter(items)
        self.position = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[int, Item]:
        item = next(self._items)
        self.position += 1
        return self.position - 1, item
