"""What lesson 9 says, in its prose and its answers, of the kernel that it has students edit."""

import json
import linecache
import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.oracles import assert_same_bits

pytest.importorskip("numba_cuda", reason="needs the cuda extra")

from numba import cuda

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*Grid size")]

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "09-your-own-kernel.ipynb"
CELLS = json.loads(NOTEBOOK.read_text("utf-8"))["cells"]
SOURCES = ["".join(cell["source"]) for cell in CELLS]
[KERNEL] = [each for each in SOURCES if "def block_sum" in each]
SYNC = "cuda.syncthreads()"


def launched(values, threads, *changes):
    """The run, its input and its output, once each old text is replaced by the one after it."""
    source, names = KERNEL, {"cuda": cuda, "np": np}
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    file = f"<lesson {hash(source)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    with wb.emulated_gpu() as gpu:
        x, out = cuda.to_device(np.float32(values)), cuda.device_array(1, np.float32)
        names["block_sum"][1, threads](x, out)
        return gpu.runs[0], (x, out), out.copy_to_host()[0]


def kinds(run):
    return [each.kind for each in run.findings]


def saved_output(words):
    [cell] = [cell for cell, source in zip(CELLS, SOURCES, strict=True) if words in source]
    texts = (each.get("text") or each["data"]["text/plain"] for each in cell["outputs"])
    return "".join(map("".join, texts))


def test_the_saved_runs_show_what_the_prose_promises():
    sums = re.findall(r"(?m)^[\d.]+$", hasty := saved_output("ones = cuda.to_device"))
    assert "128.0" in sums
    assert set(sums) != {"128.0"}
    assert "error, race" in hasty
    assert re.search(r"(?s)the sum is 128\.0\n.*error, race", saved_output("Under seed"))
    first, *others = saved_output("pagerank[2, 32]").splitlines()
    assert others == [first] * 2


def test_the_kernel_halves():
    run, arrays, _ = launched(np.ones(128), 128)
    assert (run.order(*arrays), kinds(run)) == (wb.orders.halving(128), [])


def test_a_barrier_inside_the_if_is_a_warning_until_another_follows():
    inside = f"        {SYNC}", f"            {SYNC}"
    run, _, total = launched(np.ones(128), 128, *inside)
    assert (total, kinds(run)) == (128, ["early_exit"])
    with pytest.raises(wb.KernelError, match="divergent barrier"):
        launched(np.ones(128), 128, *inside, "    if t == 0:", f"    {SYNC}\n    if t == 0:")


def test_96_values_need_128_threads_and_the_identity():
    run, arrays, _ = launched(np.ones(96), 96)
    assert (len(run.leaves(*arrays)), kinds(run)) == (64, [])
    load = "cache[t] = x[t]"
    run, *_ = launched(np.ones(96), 128, load, f"if t >= len(x): return\n    {load}")
    assert kinds(run) == ["uninitialised", "early_exit"]
    [answer] = re.findall(r"`(cache\[t\] = x.*?)`", SOURCES[-1])
    run, arrays, total = launched(np.full(96, -0.0), 128, load, answer)
    assert (len(run.leaves(*arrays)), kinds(run)) == (96, [])
    assert_same_bits(total, np.float32(-0.0))


def test_a_rising_distance_is_the_pairwise_order():
    run, arrays, _ = launched(
        *(np.ones(128), 128),
        *("cuda.blockDim.x // 2", "1", "half > 0", "half < 128"),
        *("t < half", "t % (2 * half) == 0", "half //= 2", "half *= 2"),
    )
    assert (run.order(*arrays), kinds(run)) == (wb.orders.pairwise(128), [])
