"""A release and an acquire at any scope, which Numba does not have. A flag is an int32 array."""

from collections import namedtuple
from typing import Any, TypeAlias

from llvmlite import ir
from numba.cuda import types

from workbench_kernels.intrinsics import intrinsic

Scope: TypeAlias = Any

# Like the operations, each is all type and no value.
THREAD, BLOCK, CLUSTER, DEVICE, SYSTEM = (
    namedtuple(name, ())() for name in ("thread", "block", "cluster", "device", "system")
)

_MODIFIERS = {
    "thread": "cta",
    "block": "cta",
    "cluster": "cluster",
    "device": "gpu",
    "system": "sys",
}
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _access(text: str, result: Any, constraints: str, scope: Any, flag: Any) -> Any:
    if flag.dtype.bitwidth != 32:
        raise TypeError(f"a flag is an array of int32, not of {flag.dtype}")
    text = text.format(_MODIFIERS[scope.instance_class.__name__])

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        address = builder.ptrtoint(context.make_array(flag)(context, builder, values[1]).data, _I64)
        operands = [address, *values[2:]]
        signature = ir.FunctionType(result, [each.type for each in operands])
        found = builder.asm(signature, text, constraints + ",~{memory}", operands, side_effect=True)
        return found if result == _I32 else None

    return emit


@intrinsic
def store_release(_typing: Any, scope: Any, flag: Any, _value: Any) -> Any:
    """Set `flag[0]`. Whoever acquires this value sees all that this thread did before."""
    emit = _access("st.release.{}.b32 [$0], $1;", ir.VoidType(), "l,r", scope, flag)
    return types.void(scope, flag, types.int32), emit


@intrinsic
def load_acquire(_typing: Any, scope: Any, flag: Any) -> Any:
    """Read `flag[0]`. Nothing that this thread does later can overtake the read."""
    return types.int32(scope, flag), _access(
        "ld.acquire.{}.b32 $0, [$1];", _I32, "=r,l", scope, flag
    )
