"""Reductions in Numba CUDA, in layers: `warp`, `block`, `grid`; `canonical`, `exact`, `ranks`.
`stores` shows memory ordering.

One source serves every operation and type. The operation is the first argument, such as `SUM`, and
the compiler makes a separate kernel for each.
"""

from workbench_kernels.block import block_reduce, tree_reduce
from workbench_kernels.grid import (
    atomic_combine,
    reduce_and_broadcast,
    reduce_and_broadcast_by_spinning,
)
from workbench_kernels.intrinsics import AND, MAX, MIN, OR, PRODUCT, SUM, XOR, combine, identity
from workbench_kernels.scopes import (
    BLOCK,
    CLUSTER,
    DEVICE,
    SYSTEM,
    THREAD,
    load_acquire,
    store_release,
)
from workbench_kernels.warp import butterfly, warp_reduce, warp_reduce_rising

__all__ = [
    "AND",
    "BLOCK",
    "CLUSTER",
    "DEVICE",
    "MAX",
    "MIN",
    "OR",
    "PRODUCT",
    "SUM",
    "SYSTEM",
    "THREAD",
    "XOR",
    "atomic_combine",
    "block_reduce",
    "butterfly",
    "combine",
    "identity",
    "load_acquire",
    "reduce_and_broadcast",
    "reduce_and_broadcast_by_spinning",
    "store_release",
    "tree_reduce",
    "warp_reduce",
    "warp_reduce_rising",
]
