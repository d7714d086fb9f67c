"""Send each of torch's calls to its rule, or let it through as exact, or report it as unpinned."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, Final, NamedTuple, TypeAlias

import torch
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _get_current_dispatch_mode,
    _get_current_dispatch_mode_stack,
    _pop_mode,
    _push_mode,
)

from workbench.determinism import NondeterminismError
from workbench.pinning.calls import (
    PinnedOperator,
    composite_kernel,
    is_view,
    require_plain,
    tensors_in,
)
from workbench.pinning.cores import choosing
from workbench.pinning.operators import (
    ALWAYS_EXACT,
    EXACT_COLLECTIVES,
    EXACT_ON_INTEGERS,
    EXACT_ON_REALS,
    OPENED,
)
from workbench.pinning.operators.optimisers import UNFUSED
from workbench.pinning.rules import RULES, Tensor, UnpinnedError
from workbench.tensor_cores.gpus import GpuModel

Handler: TypeAlias = Callable[[Any, Any], Any]  # Takes an operator's arguments and keywords.
_PLAIN_DISPATCH: Final = torch.Tensor.__torch_dispatch__  # A Parameter has it too.


def _exact(operator: Any, refuses: Callable[[Any], bool]) -> Handler:
    call = operator._op

    def handle(arguments: Any, keywords: Any) -> Any:
        for x in tensors_in(arguments, keywords):
            require_plain(x)
            if refuses(x.dtype):
                raise UnpinnedError(f"is not pinned for {str(x.dtype).removeprefix('torch.')}")
        if (dtype := keywords.get("dtype")) and refuses(dtype):
            raise UnpinnedError(f"is not pinned for {str(dtype).removeprefix('torch.')}")
        return call(*arguments, **keywords)

    return handle


def _unknown(_arguments: Any, _keywords: Any) -> None:
    raise UnpinnedError("is not pinned")


class _Opened(NamedTuple):
    """A kernel that only calls other operators. It runs with our mode on, so we see each."""

    kernel: Callable[..., Any]


def _on_cpu(kernel: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    for x in tensors_in(arguments, keywords):
        require_plain(x)
    return kernel(*arguments, **keywords)


@functools.cache
def _handler(operator: Any) -> Handler | _Opened:
    if kernel := composite_kernel(operator):
        return _Opened(kernel)
    name = operator.overloadpacket.__name__
    is_transfer = operator.namespace == "c10d" and name in EXACT_COLLECTIVES
    if is_transfer or operator.namespace in ("prim", "profiler"):
        return lambda arguments, keywords: operator(*arguments, **keywords)
    if operator.namespace != "aten":
        return _unknown
    if is_view(operator):
        call = operator._op
        return lambda arguments, keywords: call(*arguments, **keywords)
    if name in UNFUSED:
        return _Opened(functools.partial(_on_cpu, UNFUSED[name]))
    stem = name if name in RULES or name.endswith("__") else name.removesuffix("_")
    if stem in RULES:
        return PinnedOperator(operator, RULES[stem])
    if stem in OPENED or stem.startswith("_foreach_"):
        kernel = functools.partial(
            operator.redispatch, torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
        )
        return _Opened(functools.partial(_on_cpu, kernel))
    if stem in ALWAYS_EXACT or torch.Tag.view_copy in operator.tags:
        return _exact(operator, lambda _dtype: False)
    if stem in EXACT_ON_REALS:
        return _exact(operator, lambda dtype: dtype.is_complex)
    if stem in EXACT_ON_INTEGERS:
        return _exact(operator, lambda dtype: dtype.is_complex or dtype.is_floating_point)
    return _unknown


class _Operators(TorchDispatchMode):
    """One serves all of a thread's scopes. A second would take our rules' calls for the user's."""

    def __init__(self) -> None:
        super().__init__()
        self.scopes: list[tuple[bool, collections.Counter[str]]] = []

    def __torch_dispatch__(
        self, operator: Any, subclasses: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if any(each.__torch_dispatch__ is not _PLAIN_DISPATCH for each in subclasses):
            return NotImplemented  # They come back, as calls on the plain tensors inside them.
        handler, keywords = _handler(operator), keywords or {}
        try:
            if isinstance(handler, _Opened):
                with self:
                    return handler.kernel(*arguments, **keywords)
            return handler(arguments, keywords)
        except UnpinnedError as error:
            reason = str(error)
        if not _has_no_values(arguments, keywords):
            self._report(str(operator.overloadpacket), reason)
        return operator(*arguments, **keywords)

    def _report(self, name: str, reason: str) -> None:
        if any(is_strict for is_strict, _ in self.scopes):
            raise NondeterminismError(
                f"{name} {reason}, so its bits might move;"
                " without strict=True it runs as torch's own, and is counted in `.unpinned`"
            )
        with _counting:
            for unpinned in {id(each): each for _, each in self.scopes}.values():
                unpinned[name] += 1


_counting = threading.Lock()


def _has_no_values(arguments: Any, keywords: Any) -> bool:
    """Libraries build a model on the meta device before they load its weights."""
    devices = [x.device for x in tensors_in(arguments, keywords)] or [keywords.get("device")]
    return any(device is not None and device.type == "meta" for device in devices)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, **rest: Any) -> Tensor:
    """torch adds the bias after rounding, unless it sees a matrix and a vector."""
    is_narrow = input.dtype.itemsize < 4 or torch.is_autocast_enabled("cpu")
    if bias is None or not is_narrow or input.is_nested or not input.dim() or weight.dim() != 2:
        return torch._C._nn.linear(input, weight, bias, **rest)
    rows = input.reshape(input.shape[:-1].numel(), input.shape[-1])
    return torch._C._nn.linear(rows, weight, bias, **rest).view(*input.shape[:-1], len(weight))


def _attention(*arguments: Any, **keywords: Any) -> Tensor:
    """torch takes another formula if a head's values are not adjacent."""

    def adjacent(x: Tensor) -> Tensor:
        is_strided = isinstance(x, torch.Tensor) and not x.is_nested and x.dim() > 0
        is_apart = is_strided and x.stride(-1) != 1
        return x.clone(memory_format=torch.contiguous_format) if is_apart else x

    keywords |= {name: adjacent(keywords[name]) for name in {"query", "key", "value"} & {*keywords}}
    return torch._C._nn.scaled_dot_product_attention(
        *map(adjacent, arguments[:3]), *arguments[3:], **keywords
    )


_STEADIED: Final = {
    torch._C._nn.linear: _linear,
    torch._C._nn.scaled_dot_product_attention: _attention,
}
# Written in Python, these call the two above, or run code that does.
_CALLERS: Final = {
    torch.nn.functional.multi_head_attention_forward,
    torch.Tensor.backward,
    torch.autograd.backward,
    torch.autograd.grad,
}


class _Functions(TorchFunctionMode):
    """Keeps layout from choosing between formulas, which torch does before any operator runs.

    Being there, it also turns `torch.nn`'s transformer layers away from their fused fast path.
    """

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if type(function) is FunctionType and function in _CALLERS:
            with self:
                return redispatch_function(function, types, arguments, keywords)
        return _STEADIED.get(function, function)(*arguments, **keywords or {})


def _refuse_flushing() -> None:
    """Each of torch's threads gets a share, since one keeps the mode in which it was started."""
    count = torch.get_num_threads() << 15
    smallest = torch.ones(count, dtype=torch.int32, device="cpu").view(torch.float32)
    if not (smallest + smallest).view(torch.int32).min():
        raise RuntimeError(
            "torch is flushing subnormals to zero, which would change the bits; leave out"
            " torch.set_flush_denormal(True), which threads that start under it keep for good"
        )


class _Uncompiled:
    """torch gives up for good on compiling a function that it meets under a mode, so it meets none.

    That switch is the whole process's, and goes back when the last thread leaves.
    """

    def __init__(self) -> None:
        self._threads, self._lock, self._stance = 0, threading.Lock(), contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._threads:
                self._stance.enter_context(torch.compiler.set_stance("force_eager"))
            self._threads += 1

    def __exit__(self, *_exception: object) -> None:
        with self._lock:
            self._threads -= 1
            if not self._threads:
                self._stance.close()


_uncompiled: Final = _Uncompiled()


def _beneath_watchers(change: Callable[[], Any]) -> None:
    """A recording is of the user's calls, and not of those that our rules make."""
    watchers = []
    while getattr(_get_current_dispatch_mode(), "stays_on_top", False):
        watchers.append(_pop_mode())
    change()
    for each in reversed(watchers):
        _push_mode(each)


@contextlib.contextmanager
def pinning(
    is_strict: bool, unpinned: collections.Counter[str], gpu: GpuModel | None
) -> Iterator[None]:
    with contextlib.ExitStack() as leaving:
        leaving.enter_context(choosing(gpu))
        modes = [each for each in _get_current_dispatch_mode_stack() if type(each) is _Operators]
        if not modes:
            with torch._C._DisableTorchDispatch():
                _refuse_flushing()
            leaving.enter_context(_uncompiled)
            leaving.enter_context(_Functions())
            modes = [_Operators()]
            _beneath_watchers(modes[0].__enter__)
            leaving.callback(_beneath_watchers, lambda: modes[0].__exit__(None, None, None))
        modes[0].scopes.append((is_strict, unpinned))
        leaving.callback(modes[0].scopes.pop)
        yield
