"""The tiled product's check. Each answer is an edit of the notebook's solution."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.lessons.support import says
from tests.oracles import assert_same_bits, bits, chains, sensitive
from tests.pictures import words_in
from tests.sweeps import sweep
from tests.test_puzzles import STARTERS, answer_of, edited, verdict_of
from workbench.puzzles import products

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*Grid size")]

NAME = "tiled_product"
STEP = "total = cuda.fma(left[r, k], right[k, c], total)"
LOOP = "range(min(tile, inner - start))"
FULL, SPENT = "cuda.syncthreads()  # The tiles", "cuda.syncthreads()  # Nobody"
LAUNCH = "multiply[blocks, (tile, tile)](cuda.to_device(a), cuda.to_device(b), out)"
RETURN = "return out.copy_to_host()"
START = "a.shape[1], np.float32(0)"


def changed(*changes):
    return edited(NAME, *changes)


def test_the_solution_is_the_chain_at_any_tile_size_and_the_starter_is_not():
    a, b = sensitive((4, 8)), sensitive((8, 4), seed=1)
    solution, starter = answer_of(*changed()), answer_of(NAME, STARTERS[NAME])
    with wb.emulated_gpu() as gpu:
        for tile in (1, 2, 3, 4, 9, 32):
            assert_same_bits(solution(a, b, tile), chains(a, b, "float32"))
        assert bits(starter(a, b, 2)) != bits(starter(a, b, 4))
    assert gpu.findings == []
    says(17, "for any `tile` up to 32", "A partial sum for each tile is what puts the tile size")


def test_each_side_meets_a_tile_that_divides_it_and_one_that_does_not():
    rests = np.array([np.remainder(each.shape, each.tile) for each in products.TILINGS])
    assert (rests == 0).any(axis=0).all()
    assert (rests != 0).any(axis=0).all()


RIGHT = {
    "a plain product": changed(STEP, "total += left[r, k] * right[k, c]"),
    "padding with -0": changed(LOOP, "range(tile)", "c < inner else 0", "c < inner else -0.0"),
    "a device array comes back": changed(RETURN, "return out"),
    "NumPy's arrays as arguments": changed(
        *("cuda.device_array(", "np.empty(", RETURN, "return out"),
        *("cuda.to_device(a), cuda.to_device(b)", "a, b"),
    ),
    "a launch for each tile": changed(
        *(START, "a.shape[1], out[i, j] if i < len(out) and j < out.shape[1] else np.float32(0)"),
        *("cuda.device_array((a.shape[0], b.shape[1]), np.float32)",),
        *("cuda.to_device(np.zeros((len(a), b.shape[1]), np.float32))", LAUNCH),
        "for k in range(0, len(b), tile):\n"
        "        multiply[blocks, (tile, tile)](a[:, k : k + tile].copy(), b[k : k + tile], out)",
    ),
}
RIGHT["a kernel for each size, padded on the host"] = (
    NAME,
    """
def tiled_product(a, b, tile):
    @cuda.jit
    def multiply(a, b, out):
        left = cuda.shared.array((tile, tile), np.float32)
        right = cuda.shared.array((tile, tile), np.float32)
        (j, i), c, r = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y
        total = np.float32(0)
        for start in range(0, len(b), tile):
            left[r, c], right[r, c] = a[i, start + c], b[start + r, j]
            cuda.syncthreads()
            for k in range(tile):
                total = cuda.fma(left[r, k], right[k, c], total)
            cuda.syncthreads()
        out[i, j] = total

    def padded(x, zero):
        return np.pad(x, [(0, -side % tile) for side in x.shape], constant_values=zero)

    wide_a, wide_b = padded(a, -0.0), padded(b, 0.0)
    out = np.empty((len(wide_a), wide_b.shape[1]), np.float32)
    multiply[(out.shape[1] // tile, len(out) // tile), (tile, tile)](wide_a, wide_b, out)
    return out[: len(a), : b.shape[1]]
""",
)


@pytest.mark.parametrize("way", sweep(RIGHT, kept=["a plain product"]))
def test_another_right_answer_passes(way):
    verdict = verdict_of(*RIGHT[way])
    verdict.require()
    assert verdict.warnings == ()
    says(17, "A plain `total += left[r, k] * right[k, c]` passes too")


# The edits, words of the finding, and words of the hint.
WRONG = {
    "no barrier after the loads": (
        (FULL, "#"),
        "a race on",
        "between the two, outside any branch.$",
    ),
    "no barrier before the next": (
        (SPENT, "#"),
        "a race on",
        "leads back from line 12 to line [89]",
    ),
    "an unguarded load": (
        (" if i < a.shape[0] and start + c < inner else 0", ""),
        "out of bounds",
        "hang over an edge",
    ),
    "a load past the end of a row": (
        ("i < a.shape[0] and start + c < inner", "i * inner + start + c < a.size"),
        "an index outside a",
        "hang over an edge",
    ),
    "an unguarded store": (
        ("if i < out.shape[0] and j < out.shape[1]", "if True"),
        "out of bounds",
        "before the store",
    ),
    "an early return": (
        ("    for start", "    if i >= len(out) or j >= out.shape[1]: return\n    for start"),
        "where nobody wrote it",
        "return early",
    ),
    "whole tiles only": (
        ("range(0, inner, tile)", "range(0, inner // tile * tile, tile)"),
        "leaves out a[0, 21], a[0, 22], a[0, 23]",
        "only partly filled",
    ),
    "too few blocks": (
        ("math.ceil(b.shape[1] / tile)", "b.shape[1] // tile"),
        "out[0, 18] is never written",
        "round the number of blocks up",
    ),
    "unfused": (
        (STEP, "total += cuda.libdevice.fmul_rn(left[r, k], right[k, c])"),
        "), not ",
        "rounded before it is added",
    ),
    "backward": (
        (LOOP, "range(min(tile, inner - start) - 1, -1, -1)"),
        "the wrong order",
        r"a\[\d, 2\] and a\[\d, 3\] by themselves",
    ),
    "a skew against bank conflicts": (
        (STEP, f"k = (k + c) % tile; {STEP}"),
        "the wrong order",
        "let k rise",
    ),
    "a float64 total": ((START, "a.shape[1], 0.0"), "), not ", "add in float64"),
    "a float64 total of plain products": (
        (START, "a.shape[1], 0.0", STEP, "total += left[r, k] * right[k, c]"),
        "), not ",
        "add in float64",
    ),
    "a start of -0": (
        (START, "a.shape[1], np.float32(-0.0)"),
        "is -0 (80000000), not 0",
        r"starts from \+0",
    ),
    "running over the padding": ((LOOP, "range(tile)"), "is 0 (00000000), not -0", "underflows"),
    "a's tile transposed": (("left[r, k]", "left[k, r]"), "wrongly takes in a[1, 0]", "is the row"),
    "b's tile transposed": (("right[k, c]", "right[c, k]"), "), not ", r"b\[k, j\]"),
    "one tile again and again": (
        ("a[i, start + c]", "a[i, c]"),
        "not a chain of distinct",
        "Element 0 of a .* afresh",
    ),
    "no tiles": (
        (STEP, "total = cuda.fma(a[i, start + k], b[start + k, j], total)"),
        "loads from global memory",
        "shared memory",
    ),
    "an atomic": (
        ("out[i, j] = total", "out[i, j] = 0; cuda.atomic.add(out, (i, j), total)"),
        "an atomic",
        "order of arrival",
    ),
    "one tile size": (
        ("    out = cuda", "    tile = 8\n    out = cuda"),
        "64 threads",
        "set the launch",
    ),
    "on the host": ((LAUNCH, "return wb.matmul(a, b)"), "launches no kernel", "cuda.to_device"),
    "a kernel for show": (
        (STEP, "pass", RETURN, "return wb.matmul(a, b, backend='cpu')"),
        "no kernel multiplies",
        "on the GPU",
    ),
    "nothing comes back": ((RETURN, "pass"), "returns no array", "copy_to_host"),
    "a float64 result": (("b.shape[1]), np.float32)", "b.shape[1]))"), "float64", "np.float32"),
    "a slip on the host": (("math.ceil(a", "maths.ceil(a"), "raises NameError", "'maths'"),
    "a slip in the kernel": ((STEP, "total = totl"), "does not compile", "'totl'"),
    "no tile size": (("b, tile):", "b):"), "not a function of a, b and tile", "def answer"),
    "the kernel itself": (
        (RETURN, f"{RETURN}\ntiled_product = multiply"),
        "is a kernel",
        "launches your kernel",
    ),
}
CLASSIC = ["no barrier after the loads", "no barrier before the next", "an unguarded load"]
CLASSIC += ["unfused", "backward", "running over the padding", "on the host", "a slip on the host"]


@pytest.mark.parametrize("mistake", sweep(WRONG, kept=CLASSIC))
def test_a_mistake_gets_a_hint_that_fits(mistake):
    changes, finding, hint = WRONG[mistake]
    verdict = verdict_of(*changed(*changes))
    assert not verdict.passed
    assert finding in verdict.finding
    assert re.search(hint, verdict.hint), verdict.hint
    assert not re.search(r"\x1b|0x[\da-f]{6}|<answer|site-packages", repr(verdict))
    assert words_in(verdict).title == verdict.headline
    says(17, "0 × 0 is +0, which turns a total that has underflowed to −0 into +0")


def test_the_picture_marks_just_the_elements_that_are_wrong():
    a, b = products._factors(first := products.TILINGS[0])
    with wb.emulated_gpu():
        out = answer_of(NAME, STARTERS[NAME])(a, b, first.tile)
    is_wrong = out.view(np.uint32) != chains(a, b, "float32").view(np.uint32)
    assert 0 < is_wrong.sum() < out.size
    assert np.array_equal(verdict_of(NAME, STARTERS[NAME]).evidence.kinds, 1 + is_wrong)


@pytest.mark.parametrize("answer", [None, 55, np.zeros(3), np.sum, print, lambda a, b, tile: a @ b])
def test_anything_else_gets_a_verdict(answer):
    assert not wb.puzzles.check(NAME, answer)
