"""Run a student's kernel on every case of its puzzle, under many schedules."""

import contextlib
import inspect
import io
import itertools
import warnings
from typing import Any, Final

import numpy as np

from workbench import data, extras, orders
from workbench.arrays.adapter import Array
from workbench.backends.emulated import emulate
from workbench.emulator.analyses.tracing import Tracer
from workbench.emulator.errors import KernelError
from workbench.emulator.findings import Finding, without_repeats
from workbench.emulator.run import Run
from workbench.numerics.jit import ieee_mode
from workbench.orders import Order
from workbench.puzzles import hints, rules
from workbench.puzzles.catalogue import PUZZLES, Case, Puzzle
from workbench.puzzles.rules import SIGNALS, UNWRITTEN, Sums, sources_of
from workbench.puzzles.verdicts import Lines, Mistake, Trees, Verdict, passing
from workbench.words import counted

_RACES: Final = ("lost_update", "race", "warp_synchronous")
SEEDS: Final = 16
_PATIENCE: Final = 100_000  # Enough for one thread to do everything, and yet a hang ends at once.


def _require_kernel(answer: Any, parameters: tuple[str, ...]) -> None:
    form = f"Write `@cuda.jit` above `def answer({', '.join(parameters)}):`"
    options = getattr(answer, "targetoptions", None)
    if not isinstance(options, dict) or options.get("device", True) or answer.specialized:
        hint = f"{form}, with no signature and no device=True. Pass its name, and do not launch it."
        raise Mistake("the answer is not a kernel", hint)
    if len(inspect.signature(answer.py_func).parameters) != len(parameters):
        raise Mistake(f"the kernel must take {len(parameters)} arguments", f"{form}.")


def _input(case: Case, seed: int) -> Array:
    x = data.adversarial(int(np.prod(case.shape)), seed=seed).reshape(case.shape)
    return np.full_like(x, -0.0) if case.is_zeros else x


def _run(puzzle: Puzzle, kernel: Any, case: Case, seed: int) -> tuple[Run, dict[str, Array]]:
    x = _input(case, seed)
    sizes = {"totals": case.blocks, "scratch": 1024, "mailbox": x.size}
    arrays: dict[str, Array] = {name: np.full(size, UNWRITTEN) for name, size in sizes.items()}
    arrays |= {name: np.zeros(1, np.int32) for name in SIGNALS}
    arrays |= {"x": x, "out": np.full(sources_of(puzzle, x)[0], UNWRITTEN)}
    arrays = {name: arrays[name] for name in puzzle.parameters}
    # A print or a warning would come once for every run.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        try:
            return emulate(
                kernel,
                case.blocks,
                case.threads,
                *arrays.values(),
                seed=seed,
                shared_bytes=4 * case.threads,
                resident_blocks=case.resident,
                max_steps=_PATIENCE,
            ), arrays
        except KernelError as error:
            raise hints.explained(error, {}) from None


def _found(puzzle: Puzzle, kernel: Any, case: Case, run: Run, finding: Finding) -> Mistake:
    def is_right(order: Any, seed: int) -> bool:
        with contextlib.suppress(Mistake):
            arrays = _run(puzzle, kernel, case, seed)[1]
            return bool(Sums(puzzle, _input(case, seed), arrays["out"], order, "").is_right.all())
        return False

    names = rules.argument_names(puzzle, run.launches[0])
    signal = next((names[each] for each in SIGNALS if each in names), "")
    mistake = hints.found(finding, run.launches[0], puzzle.across_blocks, signal)
    if puzzle.order and finding.kind in _RACES and isinstance(mistake.evidence, Lines):
        seeds = tuple(is_right(puzzle.order, seed) for seed in range(SEEDS))
        mistake.evidence = mistake.evidence._replace(is_right=seeds)
    return mistake


def _own_order(run: Run, x: Array, out: Array) -> Order:
    """Where any order will do. If this is no sum of all of x, a stand-in lets `Sums` say why."""
    with contextlib.suppress(ValueError):
        if (order := run.order(x, out)).n == x.size:
            return order
    return orders.halving(x.size)


def _setting(case: Case, seed: int) -> str:
    values = " × ".join(f"{size:,}" for size in case.shape)
    values += " negative zeros" if case.is_zeros else " values"
    resident = f", {counted(case.resident, 'block')} at a time" if case.resident else ""
    launch = f"{case.blocks} × {case.threads} threads{resident}"
    return f"Emulated on {values}, with {launch}, seed {seed}."


@ieee_mode
def judge_kernel(name: str, kernel: Any) -> Verdict:
    extras.needs("cuda", "checking a kernel")
    puzzle = PUZZLES[name]
    _require_kernel(kernel, puzzle.parameters)
    order, label, lucky, passed = puzzle.order, "wanted", None, []
    warned: list[Finding] = []
    for seed, case in itertools.product(range(SEEDS), puzzle.cases):
        try:
            run, arrays = _run(puzzle, kernel, case, seed)
            x, out = arrays["x"], arrays["out"]
            if errors := [each for each in run.findings if each.is_error]:
                raise _found(puzzle, kernel, case, run, errors[0])
            warned = without_repeats([*warned, *run.findings])
            rules.enforce(puzzle, run.launches[0])
            if order is None:
                order = {x.size: _own_order(run, x, out)}.__getitem__
                label = f"the first run, with {case.blocks} × {case.threads} threads"
            sums = Sums(puzzle, x, out, order, label)
            sums.judge(Tracer(run.launches, x))
            passed.append(sums.traces[0] if sums.traces[0].order.n > 1 else sums.cells)
        except Mistake as mistake:
            mistake.setting = mistake.setting or _setting(case, seed)
            if not (isinstance(mistake.evidence, Trees) and sums.is_right.all()):
                raise
            lucky = lucky or mistake  # A wrong order convinces more where it changes the bits.
    if lucky:
        raise lucky
    setting = (
        f"Emulated on {counted(len(puzzle.cases), 'launch', 'launches')}, under {SEEDS} seeds."
    )
    return passing(name, "the right order and bits", passed[0], setting, warned)
