"""The checks behind the puzzle notebook. They judge what an answer does, and never its text."""

from typing import Any, Final

from workbench.puzzles.catalogue import PUZZLES
from workbench.puzzles.kernels import judge_kernel
from workbench.puzzles.products import judge_product
from workbench.puzzles.programs import judge_program
from workbench.puzzles.verdicts import NOT_RUN, Mistake, Verdict

__all__ = ["ALL_NAMES", "NAMES", "Verdict", "check"]

NAMES: Final = (*PUZZLES, "tokens")  # The first ten. Marking scripts loop over it, so it stays.
ALL_NAMES: Final = (*NAMES, "tiled_product")


def check(name: str, answer: Any) -> Verdict:
    """Judge an answer to a puzzle by what it does. No answer makes this raise.

    Parameters
    ----------
    name : str
        One of `ALL_NAMES`.
    answer : function under `@cuda.jit`
        Or for "tokens", a `Program`. For "tiled_product", a plain function of `(a, b, tile)` that
        launches its own kernel and returns the product.

    Returns
    -------
    Verdict

    Examples
    --------
    >>> import workbench as wb
    >>> from numba import cuda
    >>> @cuda.jit
    ... def answer(x, out):
    ...     out[0] = x[cuda.laneid]
    >>> wb.puzzles.check("warp_sum", answer).headline
    'FAILED warp_sum: a race on out'
    """
    if not isinstance(name, str) or name not in ALL_NAMES:
        raise ValueError(f"the first argument names a puzzle, one of {', '.join(ALL_NAMES)}")
    try:
        if name == "tiled_product":
            return judge_product(name, answer)
        return judge_program(answer) if name == "tokens" else judge_kernel(name, answer)
    except Mistake as found:
        setting = found.setting or NOT_RUN
        return Verdict(name, False, found.finding, found.hint, found.evidence, setting)
