"""What the canonical `reduce` asks of a GPU, counted in the emulator. These are not times.

Global memory moves in sectors of 32 bytes. A warp's load or store costs one for each sector that
its lanes touch, whether or not a cache would have had it. Instructions are the emulator's, for one
lane: near to PTX's, but a vector of four counts as four, and nothing is merged as `ptxas` would.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import workbench as wb
from benchmarks.misses import marked, show
from workbench import extras
from workbench.arrays.adapter import Array
from workbench.backends.emulated import Emulator
from workbench.backends.launch import THREADS, Carrier
from workbench.emulator.machine.launch import Launch, resident_by_default
from workbench.emulator.machine.state import Detail, Machine, Occasion
from workbench.emulator.ptx.bytecode import LANES, Code
from workbench.emulator.run import Run
from workbench.numerics.formats import FLOAT32
from workbench.numerics.operations import Op

N, SECTOR = 1 << 24, 32
MOST_SECTORS = 1.01  # Against those that hold the input, where rows allow wide loads.

# `DeviceReduce::Sum` starts from the host, which NVRTC cannot compile. So this launches the agent
# that its two kernels consist of, with CUB 2.8's tuning for an H100.
CUB = """
#include <cub/agent/agent_reduce.cuh>

using Tuning = cub::AgentReducePolicy<256, 16, float, 4, cub::BLOCK_REDUCE_WARP_REDUCTIONS,
                                      cub::LOAD_LDG>;
using Plus = cuda::std::plus<>;
using Agent = cub::detail::reduce::AgentReduce<Tuning, float *, float *, int, Plus, float>;

__global__ void totals(float *x, int n, float *out) {
    __shared__ Agent::TempStorage shared;
    cub::GridEvenShare<int> share;
    share.DispatchInit(n, gridDim.x, Agent::TILE_ITEMS);
    float total = Agent(shared, x, Plus()).ConsumeTiles(share);
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}"""


class Traffic(NamedTuple):
    sectors: int = 0
    requests: int = 0  # A warp's loads, stores and atomics. A vector counts once.


def _widths(code: Array) -> Array:
    """The bytes that each instruction moves for a lane.

    The emulator does a vector an element at a time. Here the first stands for all of them.
    """
    is_access = np.isin(code["code"], [Code.LOAD, Code.STORE, Code.ATOMIC])
    widths, sizes = code["alignment"] * is_access, code["bits"] // 8
    for pc in np.flatnonzero(is_access & (widths > sizes)):
        widths[pc + 1 : pc + widths[pc] // sizes[pc]] = 0
    return np.asarray(widths)


def traffic(launch: Launch) -> Traffic:
    """That of global memory. No lane's access crosses a sector, since each is aligned."""
    widths, counts = _widths(launch.program.code), np.zeros(2, np.int64)

    def count(_machine: Machine, journal: Array) -> None:
        entries = journal[(journal["event"] == Occasion.EXECUTED) & (widths[journal["pc"]] > 0)]
        is_active = entries["lanes"][:, None] >> np.arange(LANES) & 1 > 0
        is_global = is_active & (entries["detail"] < launch.memory.shared_start)
        sectors = np.sort(np.where(is_global, entries["detail"] // SECTOR, -1))
        counts[:] += np.count_nonzero(np.diff(sectors, prepend=-1)), is_global.any(axis=1).sum()

    launch.replay(Detail.MEMORY, count)
    return Traffic(*counts.tolist())


def reduced(*matrices: Array, is_transposed: bool = False) -> Run:
    """Sum each row, or each column in place, as `reduce` and `dot` do with arrays on a GPU."""
    emulator, axis = Emulator(seed=0), 0 if is_transposed else 1
    rows = [emulator.as_rows(emulator.upload(x), (axis,)) for x in matrices]
    totals = emulator.canonical_totals(Carrier(Op.SUM, FLOAT32), rows, None, THREADS)
    x, *others = matrices
    expected = wb.dot(x, others[0], axis=axis) if others else wb.reduce(x, axis=axis)
    assert emulator.download(totals).tobytes() == expected.tobytes()
    return Run(emulator.launches)


def reduced_by_cub(x: Array) -> Run:
    """With as many blocks as `reduce` gets, and then one block for their totals."""
    totals, out = np.zeros(resident_by_default(THREADS), x.dtype), np.zeros(1, x.dtype)
    first = wb.emulate_cpp(CUB, len(totals), THREADS, x, len(x), totals)
    second = wb.emulate_cpp(CUB, 1, THREADS, totals, len(totals), out)
    assert out[0] == x.sum(dtype=np.float64)
    return Run([*first.launches, *second.launches])


def cases(x: Array) -> Iterator[tuple[str, Run, int, bool]]:
    """Each has a title, its run, how many values it reads, and whether the target applies."""
    yield "`reduce`", reduced(x[None]), N, True
    if extras.has("cuda"):  # Its order differs, so it gets values that any order sums exactly.
        yield "CUB's `DeviceReduce`", reduced_by_cub(np.sign(x)), N, False
    yield "`reduce`, with a ragged end", reduced(x[None, :-3]), N - 3, True
    yield "`dot` of two halves", reduced(*x.reshape(2, 1, -1)), N, True
    yield "Rows of 1,024", reduced(x.reshape(-1, 1024)), N, True
    odd = x[: 256 * 65535].reshape(256, -1)
    yield "Rows of 65,535, most misaligned", reduced(odd), odd.size, False
    yield "64 columns, in place", reduced(x.reshape(-1, 64), is_transposed=True), N, False


def table() -> Iterator[str]:
    yield (
        "| Emulated counts, 2²⁴ float32 | Launches | Sectors | Against the least | Target |"
        " Requests for 1,000 values | Instructions for each value |\n|---|---|---|---|---|---|---|"
    )
    for title, run, values, has_target in cases(wb.data.gradient_like(N)):
        sectors, requests = np.sum([traffic(each) for each in run.launches], axis=0).tolist()
        ratio = sectors / -(-4 * values // SECTOR)
        is_met = not has_target or (ratio <= MOST_SECTORS and len(run.launches) == 1)
        yield (
            f"| {title} | {len(run.launches)} | {sectors:,} |"
            f" {marked(f'{ratio:.3f}', is_met)}"
            f" | {MOST_SECTORS if has_target else ''} | {1000 * requests / values:.1f} |"
            f" {LANES * run.instructions / values:.2f} |"
        )


if __name__ == "__main__":
    sys.exit(show(table()))
