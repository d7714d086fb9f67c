"""What can be asked of a run. Built-in kernels, users' own and puzzles all give this one kind."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.arrays.adapter import Array, as_count
from workbench.emulator.analyses.examination import Examination, examine
from workbench.emulator.analyses.races import ThreadRace
from workbench.emulator.analyses.steps import Step, steps
from workbench.emulator.analyses.tracing import Tracer
from workbench.emulator.errors import Location, Whereabouts
from workbench.emulator.findings import Finding, in_a_library, summary, without_repeats
from workbench.emulator.machine.launch import Launch
from workbench.emulator.ptx.bytecode import Approximation
from workbench.orders import Order
from workbench.words import ambiguous_truth, counted


@ambiguous_truth("`.findings`")
class Run:
    """A finished run. Each question is answered by playing it again, under the same seed."""

    def __init__(
        self,
        launches: Sequence[Launch],
        on_host: Callable[[Any], Any] = lambda array: array,
        call: Location | None = None,
    ) -> None:
        """`on_host` gives the emulator's array for one that the user passed, at the line `call`."""
        self.launches, self._on_host, self._call = launches, on_host, call
        self._unchecked: list[Finding] = []  # What it has in place of findings, if it is too large.
        self._shapes = [each.geometry.counts for each in launches]
        # How many of the emulator's instructions ran, each for one warp. It is work, not time.
        self.instructions = sum(launch.steps for launch in launches)
        # The instructions for which a GPU's last bits may differ.
        self.approximations: list[Approximation] = [
            each for launch in launches for each in launch.program.approximations
        ]

    @functools.cached_property
    def _examinations(self) -> list[Examination]:
        if self._shapes and not self.launches:
            raise ValueError("this run was past the limit of max_checked, and is no longer kept")
        return [examine(launch) for launch in self.launches]

    @functools.cached_property
    def races(self) -> list[ThreadRace]:
        """One example for each pair of lines that race."""
        return [race for each in self._examinations for race in each.races]

    @functools.cached_property
    def findings(self) -> list[Finding]:
        """One for each fault, with its lines, its threads and its remedy."""
        examined = self._unchecked or [f for each in self._examinations for f in each.findings]
        return without_repeats(in_a_library(examined, self._call) if self._call else examined)

    def _leave_unchecked(self, problem: str, remedy: str) -> None:
        place = Whereabouts(self.launches[0].program.location(0), "the kernel starts")
        self._unchecked = [Finding("unchecked", problem, remedy, None, (place,))]

    def _forget(self) -> None:
        """Keep what was found, and let go of the memory that a replay needs."""
        _ = self._unchecked or self._examinations
        self.launches, self._on_host = (), lambda array: array

    def order(self, x: Any, out: Any, index: Any = 0) -> Order:
        """The order in which `x` was added into `out[index]`. Leaf k is `leaves(...)[k]`."""
        return self._tree(x, out, index)[0]

    def leaves(self, x: Any, out: Any, index: Any = 0) -> Array:
        """The row-major positions of the elements of `x` that went into `out[index]`, ascending."""
        return self._tree(x, out, index)[1]

    def steps(self, x: Any, out: Any, index: Any = 0, *, block: int | None = 0) -> list[Step]:
        """One block's shuffles and barriers, as it helps to add `x` into `out[index]`.

        With `block=None`, those of every block, and their stores and atomics too.
        """
        if block is not None and as_count(block, "block") >= (blocks := self._shapes[0][0]):
            raise ValueError(f"the launch has {counted(blocks, 'block')}, so no block {block}")
        return steps(self.launches, self._array(x, "x"), self._element(out, index), block)

    def _tree(self, x: Any, out: Any, index: Any) -> tuple[Order, Array, Array]:
        result, tracer = self._element(out, index), Tracer(self.launches, self._array(x, "x"))
        return tracer.tree(tracer.roots(result))

    def _array(self, value: Any, name: str) -> Array:
        if self._shapes and not self.launches:
            raise ValueError(
                "only the latest runs can be played again; ask sooner after the launch"
            )
        if not isinstance(array := self._on_host(value), np.ndarray):
            kind = type(value).__name__
            raise TypeError(f"{name} must be an array that was passed to the kernel, not a {kind}")
        return array

    def _element(self, out: Any, index: Any) -> Array:
        """A view of it. A number counts in row-major order; a slice is folded from the left."""
        array = self._array(out, "out")
        try:
            if not isinstance(index, tuple | slice):
                index = np.unravel_index(range(array.size)[index], array.shape)
            return array[(*np.index_exp[index], ...)]
        except IndexError:
            raise ValueError(f"out has shape {array.shape}, so it has no element {index}") from None

    def __repr__(self) -> str:
        shapes = ", then ".join(f"{blocks:,} × {threads:,}" for blocks, threads in self._shapes)
        lines = [f"Emulated {shapes} threads: {summary(self.findings)}", *map(repr, self.findings)]
        return "\n".join([*lines, *(f"approximated: {each}" for each in self.approximations)])


def approximations_warning(run: Run) -> str:
    listed = "".join(f"\n  {each}" for each in run.approximations)
    return f"a GPU's last bits may differ from the emulator's in:{listed}"
