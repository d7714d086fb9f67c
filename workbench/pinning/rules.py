"""What it is to pin an operator: a rule that computes its values, and the formula that says how.

A rule takes the operator's own arguments, with narrow floats widened to float32. It may use our
primitives, and those of torch's operators that are exact. It gives new tensors with the right
values in row-major order; `calls` gives them torch's shape, strides and format.
"""

import ast
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import torch

from workbench.numerics.jit import Function

Tensor: TypeAlias = Any
PINNED_TYPES: Final = frozenset({torch.float32, torch.bfloat16, torch.float16})


class Result(NamedTuple):
    """One of the tensors that torch's own operator would give."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any


class UnpinnedError(Exception):
    """A rule does not cover this call. The message says why, to follow the operator's name."""


@dataclasses.dataclass(frozen=True)
class Rule:
    compute: Callable[..., Any]
    # Which tensors reach it as float32. With "all", integers do too.
    widens: Literal["floats", "all", "none"] = "floats"
    # Tried first, on the operator, its arguments and its keywords. None if it does not apply.
    shortcut: Callable[[Any, Any, Any], Tensor | None] | None = None
    updates: tuple[int, ...] = ()  # Arguments that it writes, though the schema may not say so.
    draws: bool = False
    checks_values: bool = False  # torch's errors depend on the values, so every call is rehearsed.
    takes_integers: bool = False  # torch's own might move even where nothing is a float.

    @property
    def takes_result(self) -> bool:
        """Whether it has the keyword `result`, for the first Result that is wanted of it."""
        return "result" in inspect.signature(self.compute).parameters

    @property
    def formula(self) -> str:
        """Its docstring, or else the one expression that it returns."""
        if self.compute.__doc__:
            return " ".join(self.compute.__doc__.split())
        definition: Any = ast.parse(inspect.getsource(self.compute)).body[0]
        [statement] = definition.body
        return f"`{ast.unparse(statement.value)}`"


RULES: Final[dict[str, Rule]] = {}


def pins(names: str = "", **options: Any) -> Callable[[Function], Function]:
    """Make the function the rule for these aten operators, or for the one of its own name.

    That covers each overload, and the forms that work in place or into `out`.
    """

    def register(compute: Function) -> Function:
        RULES.update(dict.fromkeys(names.split() or [compute.__name__], Rule(compute, **options)))
        return compute

    return register


def is_plain(x: Tensor) -> bool:
    """Whether its values lie at strides in the host's memory."""
    return bool(x.is_cpu and x.layout is torch.strided and not x.is_nested)
