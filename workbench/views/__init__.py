"""Pictures and explorers. Matplotlib and ipywidgets load only when one is first asked for."""

import importlib
from typing import TYPE_CHECKING, Any, Final

from workbench.backends.emulator.stepping import Step
from workbench.diagnose.comparison import Comparison
from workbench.diagnose.differences import Diff
from workbench.diagnose.explanation import Explanation, Parting
from workbench.diagnose.revealing.revelation import Revelation
from workbench.numerics.bits import Bits
from workbench.orders import Difference, Order, Trace
from workbench.puzzles import Verdict
from workbench.shards import Exchange, ShardPlan
from workbench.tokens.checking.barriers import Elimination
from workbench.tokens.checking.report import Report
from workbench.tokens.memory_model.outcomes import Litmus

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from workbench.views.explorers import (
        explore_addition,
        explore_bits,
        explore_condition,
        explore_length,
        explore_orders,
        explore_reveal,
        explore_spread,
        explore_stall,
    )
    from workbench.views.kernel_explorers import explore_drift, explore_schedules, explore_steps
    from workbench.views.rank_explorers import explore_collectives, explore_shards
    from workbench.views.sheet import Painter
    from workbench.views.token_explorers import (
        explore_barriers,
        explore_messages,
        explore_tile_ir,
        explore_tokens,
    )

__all__ = [
    "draw",
    "explore_addition",
    "explore_barriers",
    "explore_bits",
    "explore_collectives",
    "explore_condition",
    "explore_drift",
    "explore_length",
    "explore_messages",
    "explore_orders",
    "explore_reveal",
    "explore_schedules",
    "explore_shards",
    "explore_spread",
    "explore_stall",
    "explore_steps",
    "explore_tile_ir",
    "explore_tokens",
]

# The one place where a result gets its picture: the module and the function that paint it.
_PAINTERS: Final[dict[type, tuple[str, str]]] = {
    Bits: ("digits", "paint_bits"),
    Order: ("trees", "paint_order"),
    Trace: ("trees", "paint_trace"),
    Difference: ("trees", "paint_difference"),
    Comparison: ("comparisons", "paint_comparison"),
    ShardPlan: ("exchanges", "paint_plan"),
    Exchange: ("exchanges", "paint_exchange"),
    Step: ("steps", "paint_step"),
    Report: ("token_graphs", "paint_report"),
    Elimination: ("barrier_lines", "paint_elimination"),
    Litmus: ("litmus_tables", "paint_litmus"),
    Diff: ("diagnoses", "paint_diff"),
    Explanation: ("diagnoses", "paint_explanation"),
    Parting: ("diagnoses", "paint_parting"),
    Revelation: ("revelations", "paint_revelation"),
    Verdict: ("puzzles", "paint_verdict"),
}


def _painter(result: Any) -> "Painter":
    for kind, (module, function) in _PAINTERS.items():
        if isinstance(result, kind):
            painter: Painter = getattr(importlib.import_module(f"{__name__}.{module}"), function)
            return painter
    kinds = ", ".join(kind.__name__ for kind in _PAINTERS)
    raise TypeError(f"there is no picture of a {type(result).__name__}; pass one of {kinds}")


def draw(result: Any, ax: "Axes | None" = None) -> "Figure":
    """Draw a result on `ax`, or on a figure of its own. Returns the figure, for `savefig`."""
    from workbench.views.picture import painted

    return painted(_painter(result), result, ax)


def _notebook_bundle(result: Any, **_filters: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    from workbench.views.picture import still

    return still(draw(result), repr(result))


for _kind in _PAINTERS:
    _kind._repr_mimebundle_ = _notebook_bundle  # type: ignore[attr-defined]


def __getattr__(name: str) -> Any:
    modules = ("explorers", "kernel_explorers", "rank_explorers", "token_explorers")
    for module in modules if name in __all__ else ():
        if explorer := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
            return explorer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
