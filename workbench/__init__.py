"""Why floating-point results change in their last bits, and how to make them stay."""

from workbench import data, orders, shards, tokens, views
from workbench.backends.choice import capabilities
from workbench.backends.device.strategies import ReductionConfig
from workbench.backends.emulator.run import emulate
from workbench.backends.errors import KernelError
from workbench.diagnose.comparison import compare
from workbench.files import load, load_all
from workbench.launches.buffer import ReductionBuffer
from workbench.launches.grid import grid_reduce
from workbench.launches.recorded import run_kernel
from workbench.numerics.bits import Bits, ulps
from workbench.numerics.formats import Format
from workbench.numerics.operations import Op
from workbench.orders import Order
from workbench.reduction import ExactSum, dot, exact_sum, norm, reduce
from workbench.shards import Shard, fold_ranks, shard_plan

__version__ = "0.1.0"

__all__ = [
    "Bits",
    "ExactSum",
    "Format",
    "KernelError",
    "Op",
    "Order",
    "ReductionBuffer",
    "ReductionConfig",
    "Shard",
    "capabilities",
    "compare",
    "data",
    "dot",
    "emulate",
    "exact_sum",
    "fold_ranks",
    "grid_reduce",
    "load",
    "load_all",
    "norm",
    "orders",
    "reduce",
    "run_kernel",
    "shard_plan",
    "shards",
    "tokens",
    "ulps",
    "views",
]
