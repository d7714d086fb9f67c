"""What lesson 9 says, in its prose and its answers, of the kernel that it has students edit."""

import json
import linecache
import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.lessons.support import edited, says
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
    says(
        9, "Some of the time.", "The race is found there too.", "Every launch gives the same scores"
    )
    sums = re.findall(r"(?m)^[\d.]+$", hasty := saved_output("ones = cuda.to_device"))
    assert "128.0" in sums
    assert set(sums) != {"128.0"}
    assert "error, race" in hasty
    assert re.search(r"(?s)the sum is 128\.0\n.*error, race", saved_output("Under seed"))
    first, *others = saved_output("pagerank[blocks, 32]").splitlines()
    assert others == [first] * 2


def test_a_finding_counts_lines_from_the_top_of_the_kernel_s_cell():
    says(9, "It counts lines from the top of the kernel's cell.")
    cells = {"ones = cuda": "def hasty_sum", "Under seed": "def hasty_sum"}
    cells |= {"values[:100]": "def block_sum", "wb.emulate_cpp": "%%cuda source\n"}
    for launch, kernel in cells.items():
        [lines] = [each.splitlines() for each in SOURCES if kernel in each]
        cited = re.findall(r"at line (\d+): (.*)", saved_output(launch))
        assert cited
        assert [lines[int(number) - 1].strip() for number, _ in cited] == [t for _, t in cited]


def test_a_warp_s_barrier_mends_the_old_trick():
    says(9, "put `__syncwarp();` at the start of each round, and the finding goes away")
    [source] = [each.partition("\n")[2] for each in SOURCES if each.startswith("%%cuda")]
    mended = re.sub(r"if \(t < half\).*", r"{ __syncwarp(); \g<0> }", source)
    x, total = np.ones(32, np.float32), np.zeros(1, np.float32)
    assert kinds(wb.emulate_cpp(source, 1, 32, x, total)) == ["warp_synchronous"]
    assert (kinds(wb.emulate_cpp(mended, 1, 32, x, total)), total[0]) == ([], 32)


def test_the_kernel_halves():
    says(9, "here, by `halving`")
    run, arrays, _ = launched(np.ones(128), 128)
    assert (run.order(*arrays), kinds(run)) == (wb.orders.halving(128), [])


def test_a_barrier_inside_the_if_is_a_warning_until_another_follows():
    says(9, "The sum is still right, but there is a warning, *early exit*", "a *divergent barrier*")
    inside = f"        {SYNC}", f"            {SYNC}"
    run, _, total = launched(np.ones(128), 128, *inside)
    assert (total, kinds(run)) == (128, ["early_exit"])
    with pytest.raises(wb.KernelError, match="divergent barrier"):
        launched(np.ones(128), 128, *inside, "    if t == 0:", f"    {SYNC}\n    if t == 0:")


def test_96_values_need_128_threads_and_the_identity():
    says(9, "Only 64 of the 96 values are in the sum.", "There is no finding", "*uninitialised*")
    run, arrays, _ = launched(np.ones(96), 96)
    assert (len(run.leaves(*arrays)), kinds(run)) == (64, [])
    assert run.order(*arrays).evaluate(np.ones(96)[run.leaves(*arrays)]).result == 64
    load = "cache[t] = x[t]"
    run, *_ = launched(np.ones(96), 128, load, f"if t >= len(x): return\n    {load}")
    assert kinds(run) == ["uninitialised", "early_exit"]
    [answer] = re.findall(r"`(cache\[t\] = x.*?)`", SOURCES[-1])
    run, arrays, total = launched(np.full(96, -0.0), 128, load, answer)
    assert (len(run.leaves(*arrays)), kinds(run)) == (96, [])
    assert_same_bits(total, np.float32(-0.0))


def test_a_rising_distance_is_the_pairwise_order():
    says(9, "`half = 1`, loop `while half < 128`, add `if t % (2 * half) == 0`", "`half *= 2`")
    run, arrays, _ = launched(
        *(np.ones(128), 128),
        *("cuda.blockDim.x // 2", "1", "half > 0", "half < 128"),
        *("t < half", "t % (2 * half) == 0", "half //= 2", "half *= 2"),
    )
    assert (run.order(*arrays), kinds(run)) == (wb.orders.pairwise(128), [])


def test_the_tree_s_cell_shows_a_fault_that_the_tree_hides(capsys):
    leaving = "    cache[t] = x[t]", "    if t >= len(x):\n        return\n    cache[t] = x[t]"
    names = {"cuda": cuda, "np": np, "wb": wb, "values": np.ones(96, np.float32)}
    with wb.emulated_gpu():
        names |= {"x": cuda.to_device(names["values"]), "out": cuda.device_array(1, np.float32)}
        exec(edited(9, "def block_sum", *leaving), names)
        exec(edited(9, "run.leaves"), names)
    assert re.search(r"(?s)error, uninitialised.*96 of the 96", capsys.readouterr().out)
