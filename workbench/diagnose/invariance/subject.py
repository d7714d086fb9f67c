"""The function under test: how it is called, what it gives, and how many digits it works in."""

import contextlib
import copy
import functools
import sys
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Final, TypeAlias

import numpy as np

from workbench.arrays.adapter import Array, is_from, of_the_kind
from workbench.arrays.nested import Keys, by_name, comparable, flattened
from workbench.diagnose.invariance.inputs import CallInputs, placed
from workbench.numerics.formats import FORMATS

CACHE_NAMES: Final = ("cache", "past_key_values")  # transformers has used both.
Parts: TypeAlias = dict[str, Array]


def _is_polars(x: Any) -> bool:
    return is_from(x, "polars", "Series") or is_from(x, "polars", "DataFrame")


def _like(like: Any, values: Array) -> Any:
    if not _is_polars(like):
        return of_the_kind(like, values)
    if hasattr(like, "columns"):
        return type(like)(values, like.columns[: values.shape[1]], orient="row")
    return type(like)(like.name, values)


def _arrays_in(result: Any) -> Iterator[tuple[Keys, Array]]:
    for keys, value in flattened(result).items():
        if is_from(value, "pandas", "DataFrame") or (_is_polars(value) and len(value.shape) > 1):
            yield keys, value.to_numpy()
        elif not hasattr(value, "get_seq_length"):  # A model's cache is no part of its answer.
            yield keys, comparable(value)


def parts_in(result: Any) -> Parts:
    """A copy, since the next call may write into the same arrays."""
    return by_name({keys: copy.deepcopy(array) for keys, array in _arrays_in(result)})


def _precision_of(name: str) -> int:
    name = {"complex64": "float32", "complex128": "float64"}.get(name, name)
    return FORMATS[name].precision if name in FORMATS else 0


def _was_bfloat16(part: Array) -> bool:
    """Whether it has been widened: fractions do not all end after eight bits by chance."""
    if part.dtype.name not in ("float32", "float64") or len(np.unique(part[part % 1 > 0])) < 16:
        return False
    return not (np.frexp(part[np.isfinite(part)])[0] * 2**8 % 1).any()


@contextlib.contextmanager
def _formats_in_torch() -> Iterator[set[str]]:
    """Those of the tensors that its functions make meanwhile."""
    names: set[str] = set()

    def note(_mode: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        names.add(str(getattr(result, "dtype", "")).removeprefix("torch."))
        return result

    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            if "torch._dynamo" in sys.modules:  # Or it would compile the spy too.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            spy = type("Spy", (torch.overrides.TorchFunctionMode,), {"__torch_function__": note})
            stack.enter_context(spy())
        yield names


@dataclass(frozen=True, eq=False)
class Subject:
    """`f`, to be handed values of the kind that it was `given`, which are the `inputs`."""

    f: Callable[..., Any]
    given: Any
    inputs: CallInputs
    takes_keywords: bool = False
    takes_numpy: bool = False

    @staticmethod
    def of(f: Callable[..., Any], x: Any) -> "Subject":
        """Its first call starts any thread pools, and an error in that is the user's to see."""
        ways = [plain := Subject(f, x, CallInputs.of(x))]
        if isinstance(x, Mapping):
            ways.insert(0 if hasattr(f, "forward") else 1, replace(plain, takes_keywords=True))
        elif not (plain.has_tensors or isinstance(x, np.ndarray | list | tuple)):
            ways.append(replace(plain, takes_numpy=True))  # It may be written for NumPy.
        errors = []
        for way in ways:
            try:
                result = way.call(way.inputs)
            except Exception as error:
                errors.append(error)
                continue
            parts_in(result)
            return way
        raise errors[0]

    @property
    def _given_by_name(self) -> Mapping[str, Any]:
        return self.given if isinstance(self.given, Mapping) else {"": self.given}

    @property
    def has_tensors(self) -> bool:
        return any(is_from(each, "torch", "Tensor") for each in self._given_by_name.values())

    def call(self, x: CallInputs, arrange: Callable[[Array], Array] = placed, **extras: Any) -> Any:
        """`extras` go into a dict, or beside a lone array."""
        given, values = self._given_by_name, {name: arrange(a) for name, a in x.arrays.items()}
        if not self.takes_numpy:
            lead = given[x.lead_name]
            lead = lead.detach() if is_from(lead, "torch", "Tensor") else lead
            values = {name: _like(given.get(name, lead), a) for name, a in values.items()}
        if not isinstance(self.given, Mapping):
            return self.f(values[""], **extras)
        values = {**given, **values, **extras}
        if self.takes_keywords:
            return self.f(**values)
        return self.f(type(given)(values) if isinstance(given, UserDict) else values)

    def __call__(self, x: CallInputs, arrange: Callable[[Array], Array] = placed) -> Parts:
        return parts_in(self.call(x, arrange))

    @functools.cached_property
    def precision(self) -> int:
        """Of the narrowest format that it is seen to use. Token ids say nothing of that."""
        with _formats_in_torch() as names:
            result = self.call(self.inputs)
        parts = parts_in(result).values()
        names |= {"bfloat16" if _was_bfloat16(part) else part.dtype.name for part in parts}
        names |= {array.dtype.name for array in self.inputs.arrays.values()}
        if not _precision_of(self.inputs.lead.dtype.name):
            names.add("float32")
        return min(filter(None, map(_precision_of, names)))
