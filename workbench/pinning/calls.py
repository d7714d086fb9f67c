"""One call of a pinned operator: torch says what the results look like, and a rule fills them in.

The first time that an operator meets some shapes, strides, formats and options, torch's own kernel
runs on them as a rehearsal. So its errors and its results' layouts are torch's by construction.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Final

import torch

from workbench.pinning.rules import PINNED_TYPES, Result, Rule, Tensor, UnpinnedError, is_plain

_MOST_REHEARSALS: Final = 1024  # Remembered for one operator.
_Tensor: Final = torch.Tensor


def tensors_in(arguments: Any, keywords: Any) -> Iterator[Tensor]:
    for value in (*arguments, *keywords.values()):
        if isinstance(value, _Tensor):
            yield value
        elif type(value) in (list, tuple):
            yield from (each for each in value if isinstance(each, _Tensor))


@functools.cache
def composite_kernel(operator: Any) -> Callable[..., Any] | None:
    """If torch builds it from other operators. Autograd opens those, unless it is off."""
    name, keys = operator.name(), torch._C.DispatchKey
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    if (
        torch._C._dispatch_has_kernel(name)
        and has(keys.CompositeImplicitAutograd)
        and not has(keys.CPU)
    ):
        return functools.partial(operator._op_dk, keys.CompositeImplicitAutograd)
    return None


@functools.cache
def is_view(operator: Any) -> bool:
    name = operator.overloadpacket.__name__
    return bool(
        operator.is_view or torch.Tag.inplace_view in operator.tags or name == "_unsafe_view"
    )


def require_plain(x: Tensor) -> None:
    if not x.is_cpu:
        raise UnpinnedError(f"is not pinned on {x.device.type}")
    if not is_plain(x):
        raise UnpinnedError("is pinned for dense tensors only")


def _outline(value: Any) -> Any:
    """All that torch looks at before it reads a tensor's values."""
    if isinstance(value, _Tensor):
        require_plain(value)
        return value.shape, value.stride(), value.dtype
    if type(value) in (list, tuple):
        return tuple(map(_outline, value))
    return type(value), value


def _has_floats(dtypes: list[Any]) -> bool:
    """Whether any is one of ours. Integers are fine, and any other type is not pinned."""
    for dtype in dtypes:
        is_integer = not (dtype.is_floating_point or dtype.is_complex or "q" in dtype.abbr)
        if not is_integer and dtype not in PINNED_TYPES:
            raise UnpinnedError(f"is not pinned for {str(dtype).removeprefix('torch.')}")
    return not PINNED_TYPES.isdisjoint(dtypes)


def _shaped(values: Tensor, result: Result | None) -> Tensor | None:
    if result is None:
        return None
    shape, strides, dtype = result
    if values.shape != shape:
        values = values.reshape(shape)
    if values.dtype is dtype and values.stride() == strides and not values.storage_offset():
        return values
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu").copy_(values)


class PinnedOperator:
    """One overload of an operator, run by its rule."""

    def __init__(self, operator: Any, rule: Rule) -> None:
        self._call, self._rule, self._takes_result = operator._op, rule, rule.takes_result
        parameters = operator._schema.arguments
        self._outs = [each.name for each in parameters if each.is_out]
        self._is_in_place = operator.overloadpacket.__name__.endswith("_")
        self._written = {0} if self._is_in_place else set(rule.updates)
        self._shortcut = rule.shortcut and functools.partial(rule.shortcut, self._call)
        self._results: dict[Any, list[Result | None]] = {}

    def __call__(self, arguments: Any, keywords: Any) -> Any:
        if self._shortcut and (quick := self._shortcut(arguments, keywords)) is not None:
            return quick
        results = self._expected(arguments, keywords)
        if not results:
            return self._call(*arguments, **keywords)
        values = self._computed(arguments, keywords, results)
        if self._is_in_place:
            return _written_into(arguments[0], values[0].reshape(results[0].shape))
        made = list(map(_shaped, values, results))
        if self._outs:
            outs = zip(self._outs, made, strict=True)
            made = [_written_into(keywords[name], value) for name, value in outs]
        return made[0] if len(made) == 1 else tuple(made)

    def _expected(self, arguments: Any, keywords: Any) -> list[Any]:
        """What torch would give. It is empty if torch's own result will do."""
        outline = (_outline(arguments), _outline([*keywords.items()]) if keywords else ())
        if self._rule.draws:
            generator = keywords.get("generator") or torch.default_generator
            state = generator.get_state()
            try:
                return self._rehearse(arguments, keywords)
            finally:
                generator.set_state(state)
        if self._rule.checks_values:
            return self._rehearse(arguments, keywords)
        key = outline, torch.get_default_dtype()
        if (results := self._results.get(key)) is None:
            if len(self._results) == _MOST_REHEARSALS:
                self._results.clear()
            results = self._results[key] = self._rehearse(arguments, keywords)
        return results

    def _rehearse(self, arguments: Any, keywords: Any) -> list[Result | None]:
        if (device := keywords.get("device")) and device.type != "cpu":
            raise UnpinnedError(f"is not pinned on {device.type}")
        given = list(tensors_in(arguments, keywords))
        # A float64 with no axes is like a Python number: it does not make the result float64.
        has_floats = _has_floats([x.dtype for x in given if x.dim() or x.dtype != torch.float64])
        if any(type(value) is complex for value in (*arguments, *keywords.values())):
            raise UnpinnedError("is not pinned for complex numbers")
        copies = (
            value.clone() if place in self._written and isinstance(value, _Tensor) else value
            for place, value in enumerate(arguments)
        )
        made = self._call(*copies, **keywords | {n: keywords[n].clone() for n in self._outs})
        made = made if isinstance(made, tuple) else (made,)
        # With a `dtype`, torch converts before it computes.
        has_floats &= keywords.get("dtype") is None
        has_floats |= _has_floats([x.dtype for x in made if x is not None])
        if not has_floats and not self._rule.takes_integers:
            _has_floats([x.dtype for x in given])
            return []
        if not self._rule.updates and not any(x is not None and x.numel() for x in made):
            return []
        return [x if x is None else Result(x.shape, x.stride(), x.dtype) for x in made]

    def _computed(self, arguments: Any, keywords: Any, results: list[Any]) -> Any:
        rule = self._rule
        if keywords:
            keywords = {name: each for name, each in keywords.items() if name not in self._outs}
        if rule.widens != "none":
            arguments = [
                value if place in rule.updates else self._widened(value)
                for place, value in enumerate(arguments)
            ]
        if self._takes_result:
            keywords = keywords | {"result": results[0]}
        values = rule.compute(*arguments, **keywords)
        return values if type(values) is tuple else (values,)

    def _widened(self, value: Any) -> Any:
        if not isinstance(value, _Tensor) or (dtype := value.dtype) is torch.float32:
            return value
        return value.float() if self._rule.widens == "all" or dtype.is_floating_point else value


def _written_into(out: Tensor, values: Tensor) -> Tensor:
    if out.shape != values.shape:
        out.resize_(values.shape).as_strided_(values.shape, values.stride())
    return out.copy_(values)
