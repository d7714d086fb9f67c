"""Why floating-point results change in their last bits, and how to make them stay."""

from workbench import data, orders, puzzles, shards, testing, tokens, views
from workbench.backends.choice import capabilities
from workbench.backends.device.strategies import ReductionConfig
from workbench.backends.emulator.run import emulate
from workbench.backends.errors import KernelError
from workbench.determinism import (
    DeterministicConfig,
    NondeterminismError,
    StrictOrderIterator,
    deterministic,
    is_deterministic_mode,
)
from workbench.diagnose.comparison import compare
from workbench.diagnose.differences import diff
from workbench.diagnose.explanation import explain
from workbench.diagnose.invariance import check_invariance
from workbench.diagnose.revealing.revelation import Revelation
from workbench.diagnose.revealing.search import reveal
from workbench.diagnose.verification import (
    DeterministicComputation,
    run_deterministic,
    verify_deterministic,
)
from workbench.extras import needs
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
from workbench.shards.distributed import allreduce, allreduce_exact_sum, ddp_hook

__version__ = "0.1.0"

__all__ = [
    "Bits",
    "DeterministicComputation",
    "DeterministicConfig",
    "ExactSum",
    "Format",
    "KernelError",
    "NondeterminismError",
    "Op",
    "Order",
    "ReductionBuffer",
    "ReductionConfig",
    "Revelation",
    "Shard",
    "StrictOrderIterator",
    "allreduce",
    "allreduce_exact_sum",
    "capabilities",
    "check_invariance",
    "compare",
    "data",
    "ddp_hook",
    "deterministic",
    "diff",
    "dot",
    "emulate",
    "exact_sum",
    "explain",
    "fold_ranks",
    "grid_reduce",
    "is_deterministic_mode",
    "load",
    "load_all",
    "needs",
    "norm",
    "orders",
    "puzzles",
    "reduce",
    "reveal",
    "run_deterministic",
    "run_kernel",
    "shard_plan",
    "shards",
    "testing",
    "tokens",
    "ulps",
    "verify_deterministic",
    "views",
]
