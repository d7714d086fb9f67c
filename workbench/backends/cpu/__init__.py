"""The tuned CPU path: Numba kernels in explicit vectors, on a pool of threads."""

from workbench.backends.cpu.canonical import reduce
from workbench.backends.cpu.exact import exact_states, exact_sum, exact_total, round_states
from workbench.backends.cpu.ranks import fold_ranks

__all__ = ["exact_states", "exact_sum", "exact_total", "fold_ranks", "reduce", "round_states"]
