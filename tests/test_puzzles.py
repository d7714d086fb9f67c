"""The starters and solutions come out of the notebook, and most wrong answers are edits of them."""

import functools
import json
import linecache
import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.lessons.support import says
from workbench.puzzles import catalogue, kernels, rules
from workbench.puzzles.verdicts import Cells, Lines, Shares, Trees
from workbench.views.sheet import Sheet

pytest.importorskip("numba_cuda")

NOTEBOOK = Path(__file__).parent.parent / "notebooks" / "17-puzzles.ipynb"
CELLS = ["".join(cell["source"]) for cell in json.loads(NOTEBOOK.read_text("utf-8"))["cells"]]
PREAMBLE = "\n".join(each for each in CELLS if each.startswith(("import ", "%load_ext")))
PREAMBLE = re.sub(r"(?m)^(%|cuda\.config).*", "", PREAMBLE)
STARTERS, SOLUTIONS = {}, {}
for number, cell in enumerate(CELLS):
    if found := re.fullmatch(r'(?s)(.*)\nwb\.puzzles\.check\("(\w+)", \w+\)', cell):
        STARTERS[found[2]] = found[1]
        SOLUTIONS[found[2]] = re.search(r"(?s)```python\n(.*)```", CELLS[number + 1])[1]
# Its folded answer has only the kernel.
SOLUTIONS["tiled_product"] += "".join(STARTERS["tiled_product"].partition("\n\ndef tiled_")[1:])


@functools.cache
def answer_of(name, source):
    """Run the text as a notebook runs a cell."""
    file, names = f"<answer {len(linecache.cache)} {hash(source)}>", {}
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(f"{PREAMBLE}\nfrom workbench_kernels import BLOCK, block_reduce, tree_reduce", names)
    exec(compile(source, file, "exec"), names)
    return names["p" if name == "tokens" else name]


@functools.cache
def verdict_of(name, source):
    return wb.puzzles.check(name, answer_of(name, source))


def edited(name, *changes):
    """The solution, with each old text replaced by the new one that follows it."""
    source = SOLUTIONS[name]
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert source.count(old) == 1, f"{old!r} is not in the solution of {name} exactly once"
        source = source.replace(old, new)
    return name, source


def written(name, body):
    """The solution's first two lines, over another body."""
    head = SOLUTIONS[name].splitlines()[:2]
    return name, "\n    ".join(["\n".join(head), "t = cuda.threadIdx.x", *body.splitlines()]) + "\n"


def test_the_notebook_has_every_puzzle():
    assert tuple(STARTERS) == wb.puzzles.ALL_NAMES
    assert NOTEBOOK.stat().st_size < 1_000_000


@pytest.mark.slow
@pytest.mark.parametrize("name", wb.puzzles.ALL_NAMES)
def test_the_solution_passes(name):
    verdict = verdict_of(name, SOLUTIONS[name])
    verdict.require()
    assert (verdict.passed, bool(verdict), verdict.hint) == (True, True, "")
    assert verdict.warnings == ()
    assert repr(verdict).startswith(f"PASSED {name}: ")


STARTER_FINDINGS = {
    "warp_sum": "out[0] leaves out x[1], x[2], x[3] and 27 more",
    "butterfly": "out[1] is not a sum of distinct elements",
    "block_tree": "thread 0 of block 0 does 63 additions",
    "missing_barrier": "a race on cache",
    "ragged_block": "out of bounds",
    "last_block": "a race on totals",
    "any_launch": "an order that is not fixed",
    "rank_fold": "the wrong order",
    "release_acquire": "a race on mailbox",
    "tokens": "a race on data[0, 0]",
    "tiled_product": "has a partial sum for each tile",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", wb.puzzles.ALL_NAMES)
def test_the_starter_fails_with_evidence(name):
    verdict = verdict_of(name, STARTERS[name])
    assert not verdict.passed
    assert STARTER_FINDINGS[name] in verdict.finding
    assert verdict.evidence is not None


SYNC = "cuda.syncthreads()"
RELEASE = "cuda.threadfence()  # Release"
ACQUIRE = "cuda.threadfence()  # Acquire"
TICKET = "if cuda.atomic.add(arrivals, 0, 1) == cuda.gridDim.x - 1:"
WAIT = "cuda.atomic.add(arrivals, 0, 1)\n        if cuda.blockIdx.x == {}:\n" + (
    "            while cuda.atomic.add(arrivals, 0, 0) < cuda.gridDim.x: pass"
)
SHUFFLE = "value += cuda.shfl_down_sync(FULL, value, offset)"

OTHER_WAYS = {
    "the library's warp": written("warp_sum", "v = warp_reduce(SUM, x[t])\nif t == 0: out[0] = v"),
    "another lane writes": edited("warp_sum", "_down_", "_xor_", "lane == 0", "lane == 31"),
    "indexed shuffles": edited(
        "butterfly", "_xor_sync(FULL, value, ", "_sync(FULL, value, lane ^ "
    ),
    "dynamic shared memory": written(
        "block_tree",
        "v = tree_reduce(SUM, x[t], cuda.shared.array(0, np.float32))\nif t == 0: out[0] = v",
    ),
    "the barrier on top": edited(
        "missing_barrier",
        *(f"cache[0]\n        {SYNC}", "cache[0]"),
        *("cache[t] = x[row, t]", f"{SYNC}; cache[t] = x[row, t]"),
    ),
    "skipping for padding": edited(
        "ragged_block",
        *("cache[t] = x[i] if i < len(x) else -0.0", "if i < len(x): cache[t] = x[i]"),
        *("t < half", "t < half and i + half < len(x)"),
    ),
    "a counter that resets": edited(
        "last_block", "out[0] = total", "out[0] = total; arrivals[0] = 0"
    ),
    "columns of its own": written(
        "any_launch",
        "if cuda.grid(1) < 32:\n v = np.float32(0)\n for i in range(t, len(x), 32): v += x[i]\n"
        " v = warp_reduce(SUM, v)\n if t == 0: out[0] = v",
    ),
    "from the identity": edited(
        "rank_fold", "x[0, i]", "np.float32(-0.0)", "(1, world)", "(world)"
    ),
    "fences": edited(
        "release_acquire",
        *("store_release(DEVICE, flag, 1)", "cuda.threadfence(); cuda.atomic.exch(flag, 0, 1)"),
        *("load_acquire(DEVICE, flag)", "cuda.atomic.add(flag, 0, 0)"),
        *("pass\n", "pass\n            cuda.threadfence()\n"),
    ),
    "lines that move": edited(
        "tokens",
        *("t3 = p.store(halves[0, 1], left, after=t1)\n", ""),
        *("t2 = ", "t3 = p.store(halves[0, 1], left, after=p.join(t0, t1))\nt2 = "),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", OTHER_WAYS)
def test_another_right_answer_passes(way):
    verdict = verdict_of(*OTHER_WAYS[way])
    verdict.require()
    assert verdict.warnings == ()


EARLY_RETURN = "    cache[t] = x", "    if i >= len(x): return\n    cache[t] = x"
WARNED = {
    "early_exit": edited(
        "ragged_block", *EARLY_RETURN, "t < half", "t < half and i + half < len(x)"
    ),
    "missing_acquire": edited("last_block", ACQUIRE, "#"),
    "same_value": edited("warp_sum", "_down_", "_xor_", "lane == 0", "True"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", WARNED)
def test_a_warning_is_shown_and_fails_nothing(kind, monkeypatch):
    verdict = verdict_of(*WARNED[kind])
    [warning] = verdict.warnings
    assert (verdict.passed, warning.kind) == (True, kind)
    assert verdict.finding == "the right order and bits, but 1 warning"
    assert warning.remedy in repr(verdict)
    drawn = []
    monkeypatch.setattr(Sheet, "text", lambda _, x, y, text, *__, **___: drawn.append(text))
    wb.views.draw(verdict)
    assert warning.remedy in " ".join(drawn)


# An answer, words of its finding, and words of its hint.
MISTAKES = {
    "rising offsets": (
        edited("warp_sum", "16, 8, 4, 2, 1", "1, 2, 4, 8, 16"),
        "wrong order",
        "forms x[0] + x[1],",
    ),
    "every lane writes": (edited("warp_sum", "lane == 0", "True"), "race", "let one thread write"),
    "every lane adds": (
        written("warp_sum", "out[0] += x[t]"),
        "a lost update of out",
        "an atomic is only for a counter",
    ),
    "past the end of a row": (
        edited("missing_barrier", "x[row, t]", "x[0, 64 * row + t]"),
        "an index outside x",
        "below x.shape[1]",
    ),
    "a shuffle under an if": (
        edited("warp_sum", SHUFFLE, f"if lane < offset: {SHUFFLE}"),
        "not a sum",
        "not in the mask",
    ),
    "a number": (written("warp_sum", "if t == 0: out[0] = 55"), "not come from x", "from x"),
    "nothing": (written("warp_sum", "pass"), "never written", "from x"),
    "atomics": (written("warp_sum", "cuda.atomic.add(out, 0, x[t])"), "atomic", "order of arrival"),
    "the right tree in one lane": (
        written(
            "warp_sum",
            "if t == 0:\n a = cuda.local.array(32, np.float32)\n for i in range(32): a[i] = x[i]\n"
            " for half in (16, 8, 4, 2, 1):\n  for i in range(half): a[i] += a[i + half]\n"
            " out[0] = a[0]",
        ),
        "does 31 additions",
        "Share the work",
    ),
    "shared memory for a warp": (
        written(
            "warp_sum",
            "v = tree_reduce(SUM, x[t], cuda.shared.array(32, np.float32))\nif t == 0: out[0] = v",
        ),
        "shared memory",
        "shuffles",
    ),
    "float64": (edited("warp_sum", "x[lane]", "0.0 + x[lane]"), "out[0] is", "add in float64"),
    "a broadcast": (
        written("butterfly", "out[t] = cuda.shfl_sync(FULL, warp_reduce(SUM, x[t]), 0)"),
        "more than 5",
        "swap",
    ),
    "no barrier": (edited("block_tree", SYNC, "pass"), "race", "cuda.syncthreads()"),
    "a barrier under an if": (
        edited(
            "block_tree", SYNC, f"if t < 2 * half: {SYNC}", "if t == 0", f"{SYNC}\n    if t == 0"
        ),
        "divergent barrier",
        "out of any branch",
    ),
    "one size": (
        edited("block_tree", "cuda.blockDim.x // 2", "32"),
        "leaves out x[64]",
        "blockDim",
    ),
    "a loop that never ends": (edited("block_tree", "half //= 2", "pass"), "endless", "variable"),
    "in place": (
        edited("block_tree", "cuda.shared.array(256, np.float32)", "x"),
        "overwrites its input",
        "elsewhere",
    ),
    "a warp's barrier": (
        edited("missing_barrier", f"cache[0]\n        {SYNC}", "cache[0]; cuda.syncwarp(FULL)"),
        "race",
        "leads back from line 12 to line 6",
    ),
    "padding with +0": (edited("ragged_block", "-0.0", "0.0"), "not -0 (80000000)", "identity"),
    "no padding": (
        edited(
            "ragged_block",
            "cache[t] = x[i] if i < len(x) else -0.0",
            "if i < len(x): cache[t] = x[i]",
        ),
        "a read of cache where nobody wrote it",
        "the identity",
    ),
    "an early return": (
        edited("ragged_block", *EARLY_RETURN),
        "a read of cache where nobody wrote it",
        "Write every element of cache",
    ),
    "wrapping round": (
        edited("ragged_block", "x[i] if i < len(x) else -0.0", "x[i % len(x)]"),
        "wrongly takes in x[0]",
        "identity",
    ),
    "no release": (edited("last_block", RELEASE, "#"), "race", "at line 7 publishes nothing"),
    "the ticket before the total": (
        edited(
            "last_block",
            *("totals[cuda.blockIdx.x] = total", "ticket = cuda.atomic.add(arrivals, 0, 1)"),
            *(RELEASE, f"totals[cuda.blockIdx.x] = total; {RELEASE}"),
            *("if cuda.atomic.add(arrivals, 0, 1)", "if ticket"),
        ),
        "a race on totals",
        "at line 5, before the data",
    ),
    "no ticket": (("last_block", STARTERS["last_block"]), "race", "never writes arrivals"),
    "a relaxed flag": (
        edited("release_acquire", "store_release(DEVICE, flag,", "cuda.atomic.exch(flag, 0,"),
        "a race on mailbox",
        "flag at line 8 publishes nothing",
    ),
    "an acquire for one thread": (
        edited("release_acquire", f"{SYNC}  # So that the whole", "#"),
        "a race on mailbox",
        "after the acquire",
    ),
    "no wait": (
        edited("release_acquire", "load_acquire(DEVICE, flag) == 0", "False"),
        "a race on mailbox",
        "never looks at flag",
    ),
    "no barrier in the writer's block": (
        edited(
            "release_acquire",
            "mailbox[t] = x[t]",
            "mailbox[t] = x[t]; mailbox[t] = mailbox[63 - t]",
        ),
        "a race on mailbox",
        "cuda.syncthreads()",
    ),
    "its own total first": (
        edited(
            "last_block",
            *("total = totals[0]", "pass"),
            *("range(1, cuda", "range(cuda"),
            *("total += ", "if block != cuda.blockIdx.x: total += "),
        ),
        "wrong order",
        "totals[0], totals[1]",
    ),
    "waiting": (edited("last_block", TICKET, WAIT.format(0)), "again and again", "Nobody needs"),
    "a grid barrier": (
        edited(
            "last_block",
            *(TICKET, "cuda.cg.this_grid().sync()\n    if cuda.grid(1) == 0:\n        if True:"),
            *(f"    {RELEASE}", "#"),
            *("        cuda.cg", "    cuda.cg"),
        ),
        "would hang",
        "none may wait",
    ),
    "a block's barrier": (edited("any_launch", "grid.sync()", SYNC), "race", "grid.sync()"),
    "one thread": (
        written(
            "any_launch",
            "if cuda.grid(1) == 0:\n v = x[0]\n for i in range(1, len(x)): v += x[i]\n out[0] = v",
        ),
        "does 999 additions",
        "Share the work",
    ),
    "half of the values": (edited("any_launch", "512, ", ""), "leaves out x[512]", "indices"),
    "dividing": (
        edited("rank_fold", "* np.float32(1 / world)", "/ world"),
        "out[4] is 3246515.5",
        "not divide",
    ),
    "scaling first": (
        edited(
            "rank_fold",
            *(" * np.float32(1 / world)", ""),
            *("x[0, i]", "x[0, i] * np.float32(1 / world)"),
            *("x[rank, i]", "x[rank, i] * np.float32(1 / world)"),
        ),
        "out[0] is",
        "Scale once",
    ),
    "no mean": (
        edited("rank_fold", " * np.float32(1 / world)", ""),
        "out[0] is",
        "the mean is wanted",
    ),
    "no stride": (
        edited("rank_fold", "cuda.gridsize(1)", "len(out)"),
        "out[32] is never written",
        "more elements than threads",
    ),
    "too narrow a scope": (
        edited("release_acquire", "release(DEVICE", "release(BLOCK"),
        "a race on flag",
        "Give both the device's scope",
    ),
    "a release for one thread": (
        edited("release_acquire", f"{SYNC}  # So that thread", "#"),
        "race",
        "before the release",
    ),
    "a flag that stays down": (
        edited("release_acquire", "flag, 1)", "flag, 0)"),
        "endless loop",
        "writes what it waits for",
    ),
    "a grid barrier for a flag": (
        written(
            "release_acquire",
            "if cuda.blockIdx.x == 0: mailbox[t] = x[t]\ncuda.cg.this_grid().sync()\n"
            "if cuda.blockIdx.x == 1: out[t] = mailbox[t]",
        ),
        "would hang",
        "none may wait",
    ),
    "a deadlock": (
        edited("warp_sum", SHUFFLE, f"if lane < 16: {SHUFFLE}\n        {SYNC}"),
        "deadlock",
        "shuffle's mask",
    ),
    "a narrow mask": (edited("warp_sum", "FULL", "1"), "mask", "0xFFFFFFFF"),
    "a counter that is cleared too soon": (
        edited(
            "last_block",
            "    total = warp",
            "    if cuda.grid(1) == 0: arrivals[0] = 0\n    total = warp",
        ),
        "a race on arrivals",
        "nobody need clear it",
    ),
    "no message": (
        written("release_acquire", "if cuda.blockIdx.x == 1: out[t] = x[t]"),
        "wrong block touches x",
        "Only block 0",
    ),
    "an unknown name": (written("warp_sum", "out[0] = totl"), "not compile", "'totl'"),
    "a wrong type": (written("warp_sum", "out[0] = x[0.5]"), "not compile", "whole number"),
    "an import": (written("warp_sum", "import math"), "not compile", "cannot import"),
    "no decorator": (edited("warp_sum", "@cuda.jit", ""), "not a kernel", "@cuda.jit"),
    "a device function": (edited("warp_sum", "jit", "jit(device=True)"), "not a kernel", "device"),
    "an argument too many": (edited("warp_sum", "out):", "out, n):"), "2 arguments", "(x, out)"),
    "a needless token": (
        edited("tokens", "both)", "both, after=t4)"),
        "depth is 5",
        "5 for load 4",
    ),
    "a hasty flag": (edited("tokens", "[t4, t5]", "t4"), "too soon", "store 5"),
    "half a join": (edited("tokens", "[t2, t3]", "t2"), "race", "store 3 to load 4"),
    "a barrier for a token": (edited("tokens", "t5 =", "p.barrier(); t5 ="), "barrier", "after="),
    "no release of the flag": (edited("tokens", '"release"', '"relaxed"'), "not the", "as they"),
    "a load that moves too far": (
        edited(
            "tokens",
            *("both, t4 = p.load(data.tiles(1, 128)[0, 0], after=[t2, t3])\n", ""),
            *("left, t0 =", "both, t4 = p.load(data.tiles(1, 128)[0, 0])\nleft, t0 ="),
        ),
        "not the puzzle's accesses",
        "as they were given",
    ),
    "the pass": (("tokens", STARTERS["tokens"] + "p = p.rethread()"), "not your own", "by hand"),
    "an empty program": (("tokens", "p = wb.tokens.Program()"), "not the puzzle's", "seven"),
}


@pytest.mark.slow
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_its_own_hint(mistake):
    answer, finding, hint = MISTAKES[mistake]
    verdict = verdict_of(*answer)
    assert not verdict.passed
    assert finding in verdict.finding
    assert hint in verdict.hint
    assert not re.search(r"\x1b|0x[\da-f]{6}|<answer|site-packages", repr(verdict))


@pytest.mark.parametrize("name", ["warp_sum", "tokens"])
@pytest.mark.parametrize("answer", [None, 55, "text", np.zeros(3), np.sum, wb.tokens.Program])
def test_anything_else_gets_a_verdict(name, answer):
    assert "the answer is not a" in wb.puzzles.check(name, answer).finding


def test_an_unknown_puzzle_is_an_error():
    with pytest.raises(ValueError, match="one of warp_sum, butterfly"):
        wb.puzzles.check("warp", None)


def test_a_failure_fails_an_assertion():
    verdict = verdict_of("missing_barrier", STARTERS["missing_barrier"])
    assert not verdict
    with pytest.raises(AssertionError, match=r"(?s)^FAILED missing_barrier.*Hint: "):
        verdict.require()


def test_a_race_names_both_lines_even_if_the_bits_were_right():
    lines = verdict_of("release_acquire", STARTERS["release_acquire"]).evidence
    assert {at.text for _, at in lines.marks} == {"mailbox[t] = x[t]", "out[t] = mailbox[t]"}
    assert lines.is_right == (True,) * kernels.SEEDS
    assert not all(verdict_of(*MISTAKES["no barrier"][0]).evidence.is_right)


@pytest.mark.slow
def test_each_race_in_one_puzzle_gets_its_own_remedy_and_no_other():
    names = "a release for one thread", "a relaxed flag", "an acquire for one thread", "no wait"
    cases = [MISTAKES[name] for name in (*names, "too narrow a scope")]
    hints = [verdict_of(*answer).hint for answer, _, _ in cases]
    is_said = [[words in hint for hint in hints] for _, _, words in cases]
    assert np.array_equal(is_said, np.eye(len(cases)))
    assert "two launches" not in " ".join(hints)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_an_answer_can_be_launched_and_checked_on_one_emulated_gpu():
    from numba import cuda

    kernel = answer_of.__wrapped__(*edited("warp_sum"))
    with wb.emulated_gpu() as gpu:
        x, out = cuda.to_device(np.ones(32, np.float32)), cuda.device_array(1, np.float32)
        kernel[1, 32](x, out)
        assert out.copy_to_host()[0] == 32
        wb.puzzles.check("warp_sum", kernel).require()
        assert "do not launch it" in wb.puzzles.check("warp_sum", kernel[1, 32]).hint
        assert not wb.puzzles.check(
            "tiled_product", answer_of("tiled_product", STARTERS["tiled_product"])
        )
    assert len(gpu.runs) == 1  # The checks keep their launches, and their findings, to themselves.


@pytest.mark.slow
def test_an_answer_may_name_its_arguments_as_it_likes():
    name, source = MISTAKES["a relaxed flag"][0]
    assert "to bell at line 8" in verdict_of(name, source.replace("flag", "bell")).hint


@pytest.mark.slow
def test_the_folded_answers_say_what_the_check_says():
    says(17, "also add everything, but in the `pairwise` order", "and adds it twice")
    assert "more than once" in verdict_of("butterfly", STARTERS["butterfly"]).hint
    says(17, "Without the second fence the check passes with a warning, *missing acquire*")
    assert verdict_of(*WARNED["missing_acquire"]).warnings[0].kind == "missing_acquire"
    says(17, "Starting from the block's own `total` would save a read")
    assert "wrong order" in verdict_of(*MISTAKES["its own total first"][0]).finding
    says(17, "A `cuda.threadfence()` before the `exch` and another after the loop would also do")
    fenced = STARTERS["release_acquire"].replace(
        "cuda.atomic.exch", "cuda.threadfence(); cuda.atomic.exch"
    )
    fenced = fenced.replace("out[t] =", "cuda.threadfence(); out[t] =")
    assert verdict_of("release_acquire", fenced).finding.endswith("and no race")


@pytest.mark.long
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (("x[0, i]", "x[i % world, i]", "x[rank, i]", "x[(i + rank) % world, i]"), "from rank 0"),
        (("x[0, i]", "np.float64(x[0, i])"), "float64"),
        (("x[0, i]", "np.float32(0) + x[0, i]"), "+0 is not the identity"),
        (("* np.float32(1 / world)", "/ np.float32(world)"), "not divide"),
    ],
)
def test_each_of_the_rank_fold_s_four_faults_fails_alone(changes, words):
    says(17, "There were four faults")
    assert words in verdict_of(*edited("rank_fold", *changes)).hint


def test_a_wrong_order_is_shown_where_it_changes_the_bits():
    wanted, theirs = verdict_of(*MISTAKES["rising offsets"][0]).evidence.traces
    assert (wanted.order, theirs.order) == (wb.orders.halving(32), wb.orders.pairwise(32))
    assert wb.diff(wanted.result, theirs.result).count == 1


def test_a_wrong_order_fails_even_if_no_data_shows_it(monkeypatch):
    monkeypatch.setattr(kernels, "_input", lambda case, seed: np.ones(case.shape, np.float32))
    assert "wrong order" in verdict_of.__wrapped__(*MISTAKES["rising offsets"][0]).finding


def test_a_fault_names_its_line():
    assert "at line 5: cache[t] = x[i]" in repr(
        verdict_of("ragged_block", STARTERS["ragged_block"])
    )
    assert "at line 4: import math" in repr(verdict_of(*MISTAKES["an import"][0]))


def test_the_wanted_mean_is_the_rank_fold():
    puzzle = catalogue.PUZZLES["rank_fold"]
    x = kernels._input(puzzle.cases[0], 0)

    def is_right(out):
        return rules.Sums(puzzle, x, out, puzzle.order, "").is_right.all()

    assert is_right(wb.fold_ranks(x, mean=True))
    assert not is_right(wb.fold_ranks(x[::-1], mean=True))
    assert not is_right(wb.fold_ranks(x) / np.float32(len(x)))


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (MISTAKES["rising offsets"][0], Trees),
        (MISTAKES["no barrier"][0], Lines),
        (MISTAKES["a flag that stays down"][0], Lines),
        (MISTAKES["half of the values"][0], Cells),
        (MISTAKES["one thread"][0], Shares),
        (MISTAKES["no decorator"][0], type(None)),
        (MISTAKES["an empty program"][0], wb.tokens.checking.report.Report),
        (edited("warp_sum"), wb.orders.Trace),
        (edited("release_acquire"), Cells),
    ],
    ids=lambda each: getattr(each, "__name__", None) or each[0],
)
def test_a_picture_has_the_verdict_for_its_title(answer, kind):
    verdict = verdict_of(*answer)
    assert isinstance(verdict.evidence, kind)
    assert wb.views.draw(verdict).axes[0].texts[0].get_text() == verdict.headline
