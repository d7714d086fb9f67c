"""The tiled product. Its answer is a host function, which launches on the emulated GPU."""

import contextlib
import functools
import inspect
import io
import math
import traceback
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from workbench import data, extras, orders
from workbench.arrays.adapter import Array
from workbench.emulator.analyses.tracing import Tracer
from workbench.emulator.driver.device import is_the_users
from workbench.emulator.driver.scope import emulated_gpu
from workbench.emulator.errors import KernelError, Location, NoOrderError
from workbench.emulator.findings import Finding, without_repeats
from workbench.emulator.machine.launch import Launch
from workbench.emulator.ptx.bytecode import Code
from workbench.emulator.run import Run
from workbench.numerics.bits import patterns_of, with_bits
from workbench.numerics.jit import ieee_mode
from workbench.orders import Order
from workbench.orders.order import first_unshared
from workbench.puzzles import hints
from workbench.puzzles.rules import WIDENING, Deeds, cells_of, named
from workbench.puzzles.verdicts import Cells, Lines, Mistake, Verdict, passing
from workbench.reductions.products import matmul
from workbench.words import counted, printable


class ProductCase(NamedTuple):
    tile: int
    shape: tuple[int, int, int] = (8, 24, 20)  # The rows of a, its columns, and the columns of b.
    values: str = "values"


# The first tile divides every side, so that one fault is met at a time. The second divides only
# the chain, and the last of the five is larger than the matrices.
TILINGS: Final = (
    *map(ProductCase, (4, 3, 7, 16, 32)),
    ProductCase(5, (11, 13, 3)),
    ProductCase(2, (2, 4, 2), "zeros"),
    ProductCase(3, (2, 4, 2), "tiny values"),
)
_PATIENCE: Final = 1_000_000
_MOST_LAUNCHES: Final = 100
_FORM: Final = (
    "Write a plain `def answer(a, b, tile):` that copies a and b with cuda.to_device, launches your"
    " kernel as kernel[blocks, (tile, tile)](...), and returns out.copy_to_host()."
)
_CHAIN: Final = (
    "Keep one total, and let k rise through all the tiles: total = cuda.fma(x, y, total)."
)
_EDGES: Final = (
    "A tile can hang over an edge. Compare both indices with the shape before each load from a or"
    " b, and before the store to out. A thread with nothing to do still stays for the barriers."
)
_STAY: Final = (
    " Some threads return early, but even one with no element of out has to load its share of"
    " each tile."
)
_ONE_WRITER: Final = "Give each element of out to one thread, which follows the whole chain."


def _factors(tiling: ProductCase) -> tuple[Array, Array]:
    rows, inner, columns = tiling.shape
    if tiling.values != "values":  # Every product is -0, at once or when it has been rounded.
        size = np.float32(0 if tiling.values == "zeros" else 2**-100)
        return np.full((rows, inner), -size), np.full((inner, columns), size)
    a, b = data.gradient_like(rows * inner), data.gradient_like(inner * columns, seed=1)
    return a.reshape(rows, inner), b.reshape(inner, columns)


def _require_host_function(answer: Any) -> None:
    if hasattr(answer, "py_func") or hasattr(answer, "dispatcher"):
        raise Mistake("the answer is a kernel, and not the function that launches it", _FORM)
    try:
        inspect.signature(answer).bind("a", "b", "tile")
    except (TypeError, ValueError):
        raise Mistake("the answer is not a function of a, b and tile", _FORM) from None


def _raised(error: BaseException) -> Mistake:
    frames = traceback.extract_tb(error.__traceback__)
    places = [Location(e.filename, e.lineno or 0) for e in frames if is_the_users(e.filename)]
    marks = [("it is raised", each) for each in places[-1:] if each.text]
    said = printable(str(error).strip().partition("\n")[0])[:300]
    hint = f"Python says: {said.rstrip('.')}. Call your function yourself to see the traceback."
    return Mistake(f"it raises {type(error).__name__}", hint, Lines(marks) if marks else None)


def _call(answer: Any, tiling: ProductCase, seed: int) -> tuple[Any, list[Run]]:
    with (
        emulated_gpu(seed, max_steps=_PATIENCE) as gpu,
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            out = answer(*_factors(tiling), tiling.tile)
            out = out.copy_to_host() if hasattr(out, "copy_to_host") else out
        except KernelError as error:
            shared = "Two tiles of 32 × 32 are enough."
            raise hints.explained(
                error, {"out_of_bounds": _EDGES, "shared_memory": shared}
            ) from None
        except (Exception, SystemExit) as error:
            raise _raised(error) from None
    if not gpu.runs:
        raise Mistake("it launches no kernel", f"{_FORM} The check brings the emulated GPU.")
    if len(gpu.runs) > _MOST_LAUNCHES or not all(each.launches for each in gpu.runs):
        raise Mistake("its launches are too many, or too large", "One launch is enough.")
    return out, gpu.runs


def _require_no_error(runs: Sequence[Run]) -> None:
    for run in runs:
        if error := next((each for each in run.findings if each.is_error), None):
            mistake = hints.found(error, run.launches[0], _ONE_WRITER)
            if error.kind == "index":
                mistake.hint += f" {_EDGES}"
            if any(each.kind == "early_exit" for each in run.findings):
                mistake.hint += _STAY
            raise mistake


def _require_tiles(tiling: ProductCase, launches: Sequence[Launch]) -> None:
    """Any order of work will do, if it is done in blocks of that size that share what they load."""
    tile, products, loads = tiling.tile, 0, 0
    for launch in launches:
        deeds, snapshot = Deeds.of(launch), launch.memory.snapshot
        deeds.forbid(
            launch,
            deeds.codes == Code.ATOMIC,
            "it puts data through an atomic",
            f"Atomics act in the order of arrival, which changes from run to run. {_ONE_WRITER}",
        )
        made = np.isin(deeds.codes, (Code.FMA, Code.FLOAT_MULTIPLY)).sum()
        if made and (threads := launch.geometry.counts[1]) != tile * tile:
            raise Mistake(
                f"a block has {counted(threads, 'thread')}, not {tile} × {tile}",
                "Let `tile` set the launch: kernel[blocks, (tile, tile)](...).",
            )
        read = deeds.places[deeds.codes == Code.LOAD]
        inputs = (each for each in snapshot.areas if each.address not in launch.written)
        loads += sum(int(np.sum((e.start <= read) & (read < e.start + e.size))) for e in inputs)
        products += made
    if not products:
        raise Mistake("no kernel multiplies anything", f"Compute the product on the GPU. {_CHAIN}")
    tiles = math.prod(-(-side // tile) for side in tiling.shape)
    if loads > (most := 2 * tiles * tile * tile):
        raise Mistake(
            f"it loads from global memory {loads:,} times, and {most:,} is enough",
            "Let each thread load one element of a and one of b into shared memory, for each tile."
            " After a barrier, the whole block can use them.",
        )


def _corners(launches: Sequence[Launch], values: Array) -> Iterator[Array]:
    """Where the emulator holds these values: as an argument, or as the corner of a padded one."""
    for array in (each for launch in launches for each in launch.memory.snapshot.arrays):
        if array.ndim == 2 and array.dtype == values.dtype:
            corner = array[: values.shape[0], : values.shape[1]]
            if np.array_equal(patterns_of(corner), patterns_of(values)):
                yield corner


def _by_tiles(n: int, tile: int) -> Order:
    def chained(terms: Any) -> str:
        return str(functools.reduce("({}+{})".format, terms))

    parts = (map(str, range(start, min(start + tile, n))) for start in range(0, n, tile))
    return Order.parse(chained(map(chained, parts)))


def _fault_in_order(
    launches: Sequence[Launch], a: Array, out: Array, at: tuple[int, int], tile: int
) -> tuple[str, str] | None:
    """A product counts as its factor from `a`, so the tracer gives the order of the chain."""
    held, result = (next(_corners(launches, each), None) for each in (a, out))
    if held is None or result is None:
        return None
    tracer, inner = Tracer(launches, held), a.shape[1]
    try:
        order, leaves, _ = tracer.tree(tracer.roots(result[at[0], at[1], ...]))
    except NoOrderError as error:
        return "is not a chain of distinct products", (
            f"{error.reason.replace(' of x', ' of a').capitalize()}. Each round has to load both"
            " tiles afresh, and to stop where the matrices end."
        )
    row = at[0] * inner + np.arange(inner)
    if len(extra := np.setdiff1d(leaves, row)):
        return f"wrongly takes in {named('a', a.shape, extra)}", (
            f"It needs row {at[0]} of a. Check which index of each tile is the row."
        )
    if len(missing := np.setdiff1d(row, leaves)):
        return f"leaves out {named('a', a.shape, missing)}", (
            "The chain runs along the whole row. Its last tile may be only partly filled, and"
            " counts all the same."
        )
    if order == orders.left_fold(inner):
        return None
    if order == _by_tiles(inner, tile):
        return "has a partial sum for each tile", (
            f"Each tile's {tile} products are added up first, and so the tile size decides where"
            f" the rounding falls. {_CHAIN}"
        )
    group = row[first_unshared(order, orders.left_fold(inner))]
    return "is added in the wrong order", (
        f"This run adds up the products of {named('a', a.shape, group, ' and ')} by themselves,"
        f" which the chain never does. {_CHAIN}"
    )


def _why_other_bits(tiling: ProductCase, a: Array, b: Array, out: Array) -> str:
    """Look for the slip that gives these very bits."""
    if tiling.values == "zeros":
        return "Unlike a sum, the chain starts from +0, and so products of -0 leave it at +0."
    if tiling.values == "tiny values":
        return (
            "Every product underflows, so the total is -0, and a product of padding, 0 × 0, turns"
            " that into +0. Stop the chain where the matrices end, or pad one tile with -0.0."
        )
    rounded = a.T[:, :, None] * b[:, None]
    unfused = "Each product is rounded before it is added, and the chain rounds once for both."
    slips = (
        (functools.reduce(np.add, rounded), f"{unfused} Use cuda.fma(x, y, total)."),
        (matmul(a, b, accumulate="float64", backend="cpu"), f"You add in float64. {WIDENING}"),
        (
            functools.reduce(np.add, rounded.astype(np.float64)).astype(np.float32),
            f"You add in float64. {WIDENING}",
        ),
    )
    for bits, hint in slips:
        if np.array_equal(patterns_of(bits), patterns_of(out)):
            return hint
    return f"The k-th product of out[i, j] is a[i, k] * b[k, j], all in float32. {_CHAIN}"


def _judge_bits(tiling: ProductCase, out: Any, launches: Sequence[Launch]) -> Cells:
    a, b = _factors(tiling)
    wanted = matmul(a, b, backend="cpu")
    if not isinstance(out, np.ndarray):
        raise Mistake("it returns no array", _FORM)
    if (out.shape, out.dtype) != (wanted.shape, wanted.dtype):
        raise Mistake(
            f"it returns {out.dtype} of shape {out.shape}, not float32 of {wanted.shape}",
            "Make out with cuda.device_array((a.shape[0], b.shape[1]), np.float32).",
        )
    out = np.ascontiguousarray(out)
    cells = cells_of(out, patterns_of(out) == patterns_of(wanted))
    if (cells.kinds == 1).all():
        return cells
    first = int(cells.kinds.argmax())  # What was never written comes before what is wrong.
    name, at = named("out", out.shape, [first]), divmod(first, out.shape[1])
    if cells.kinds[at] == 3:
        raise Mistake(
            f"{name} is never written",
            "The grid has to cover out: round the number of blocks up, and check which of its two"
            " axes the kernel takes for the rows.",
            cells,
        )
    if tiling.values == "values" and (fault := _fault_in_order(launches, a, out, at, tiling.tile)):
        raise Mistake(f"{name} {fault[0]}", fault[1], cells)
    finding = f"{name} is {with_bits(out[at])}, not {with_bits(wanted[at])}"
    raise Mistake(finding, _why_other_bits(tiling, a, b, out), cells)


@ieee_mode
def judge_product(name: str, answer: Any) -> Verdict:
    extras.needs("cuda", "checking a kernel")
    _require_host_function(answer)
    warned, passed = list[Finding](), []
    for seed, tiling in enumerate(TILINGS):
        try:
            out, runs = _call(answer, tiling, seed)
            _require_no_error(runs)
            warned = without_repeats([*warned, *(each for run in runs for each in run.findings)])
            launches = [run.launches[0] for run in runs]
            _require_tiles(tiling, launches)
            passed.append(_judge_bits(tiling, out, launches))
        except Mistake as mistake:
            rows, inner, columns = tiling.shape
            sizes = f"{rows} × {inner} times {inner} × {columns} {tiling.values}"
            mistake.setting = mistake.setting or f"Emulated on {sizes}, with tile={tiling.tile}."
            raise
    tiles = sorted({each.tile for each in TILINGS})
    setting = f"Emulated on {len(TILINGS)} products, with tiles of {', '.join(map(str, tiles))}."
    return passing(name, f"the chain's bits at {len(tiles)} tile sizes", passed[0], setting, warned)
