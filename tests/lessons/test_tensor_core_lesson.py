"""Lesson 19 and its explorer, held against the lesson's own four steps, in fractions."""

import itertools
import math
import re
from fractions import Fraction

import numpy as np
import pytest

import workbench as wb
from tests.lessons.support import corners, extents, says
from tests.oracles import nearest
from tests.pictures import words_in
from workbench.course import tensor_cores
from workbench.tensor_cores import matmul

pytestmark = pytest.mark.slow

# The products in a block, and the digits that the window has below its first.
ADDERS = {"V100": (4, 23), **dict.fromkeys(("A100", "A2", "L40S"), (8, 24))}
ADDERS |= dict.fromkeys(("H100", "H200", "B200"), (16, 25))
A, B = np.float16([4096, 1, -4096, 1]), np.float16([4096, 0.5, 4096, 0.5])
RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def leading(value):
    return math.frexp(value)[1] - 1


def cut(value, place):
    return math.trunc(value / Fraction(2) ** place) * Fraction(2) ** place


def blocks_of(a, b, gpu, dtype):
    """For each block: the total after it, how many terms it cuts, and where its window starts."""
    (size, digits), total, found = ADDERS[gpu], Fraction(0), []
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    products = [(Fraction(x) * Fraction(y), leading(x) + leading(y)) for x, y in pairs]
    for start in range(0, len(a), size):
        terms = products[start : start + size] + ([(total, leading(total))] if total else [])
        top = max(exponent for _, exponent in terms)
        total = sum(cut(value, top - digits) for value, _ in terms)
        if dtype == "float16":
            total = Fraction(float(nearest(total, dtype)))
        else:
            total = cut(total, leading(total) - 23)
        found.append((total, sum(cut(value, top - digits) != value for value, _ in terms), top))
    return found


@pytest.fixture
def vectors(monkeypatch):
    """The explorer's latest two."""
    latest, real = [], tensor_cores.trace

    def trace(a, b, **options):
        latest[:] = a, b
        return real(a, b, **options)

    monkeypatch.setattr(tensor_cores, "trace", trace)
    return latest


def numbers(text, dtype):
    return [
        float(np.dtype(dtype).type(each)) for each in re.findall(r"(?:gives?|is) (\S*\d)", text)
    ]


def check_words(at, words, a, b):
    """Returns which title and which reason for the frame it met."""
    runs = {gpu: blocks_of(a, b, gpu, at.dtype) for gpu in (at.first, at.second)}
    results = list(dict.fromkeys(each[-1][0] for each in runs.values()))
    assert numbers(words.title, at.dtype) == results
    assert re.findall(r"[Tt]he (\w+)", words.title) == list(runs)
    assert ("both" in words.title) == (len(results) < len(runs))
    true = sum(Fraction(x) * Fraction(y) for x, y in zip(a.tolist(), b.tolist(), strict=True))
    assert words.subtitle.startswith(f"{at.n} float16 products into {at.dtype}, as modelled.")
    assert numbers(words.subtitle, at.dtype) == [nearest(true, at.dtype)]

    span = max(ADDERS[gpu][0] for gpu in runs)

    def over(gpu, start):
        return runs[gpu][start // ADDERS[gpu][0] : (start + span) // ADDERS[gpu][0]]

    starts = range(0, at.n, span)
    parted = [k for k in starts if len({over(gpu, k)[-1][0] for gpu in runs}) > 1]
    lossy = [k for k in starts if any(lost for gpu in runs for _, lost, _ in over(gpu, k))]
    start = [*parted, *lossy, 0][0]
    reason = "where the totals first part" if parted else "where a term is first cut"
    reason = "" if at.n <= span else reason if parted or lossy else "the first"
    frame = f"Products {start} to {min(start + span, at.n) - 1} (framed), {reason}. Binary"
    assert any(each.startswith(frame if reason else "Binary") for each in words.texts)

    strips, headings = [], []
    end = "rounded to float16" if at.dtype == "float16" else "cut to float32"
    for gpu, blocks in runs.items():
        strips.append((len(blocks), ADDERS[gpu][0], sum(lost for _, lost, _ in blocks)))
        for _, _, top in over(gpu, start):
            first, last = (str(each).translate(RAISED) for each in (top, top - ADDERS[gpu][1]))
            headings.append(f"aligned to 2{first}, cut below 2{last}; the sum is {end}")
    said = re.findall(r"(\d+) blocks? of up to (\d+) products; (\d+) term", "\n".join(words.texts))
    assert [tuple(map(int, each)) for each in said] == strips
    assert [each for each in words.texts if each.startswith("aligned")] == headings
    return {(len(runs), len(results)), reason}


@extents
def test_the_picture_s_words_hold(extent, vectors):
    met, stops = set(), {"second": ["V100", "A100", "H100"]} if extent == "all" else {}
    for at, _, words in corners("explore_tensor_cores", extent, **stops):
        met |= check_words(at, words, *vectors)
    at.first, at.second, at.n, at.spread, at.seed, at.dtype = "A2", "A100", 12, 0, 1, "float32"
    for at.second, at.spread in (("A100", 0), ("A2", 12)):
        words = words_in(wb.views.explore_tensor_cores.__wrapped__(**vars(at)))
        met |= check_words(at, words, *vectors)
    reasons = {"", "the first", "where the totals first part", "where a term is first cut"}
    assert met == {(1, 1), (2, 1), (2, 2), *reasons}


def test_which_gpus_never_differ_and_what_the_spread_does(vectors):
    says(
        19, "The A100, A2 and L40S add `float16` products alike, and so do the H100, H200 and B200"
    )
    says(19, "on the whole more of them are cut", "step 4 rounds to nearest and does not cut")
    results, lost = {gpu: [] for gpu in ADDERS}, dict.fromkeys((0, 6, 12), 0)
    for spread, seed in itertools.product(lost, range(10)):
        wb.views.explore_tensor_cores.__wrapped__(spread=spread, seed=seed)
        lost[spread] += blocks_of(*vectors, "H100", "float32")[0][1]
        for gpu, found in results.items():
            found.append(matmul(*vectors, gpu=gpu))
    assert lost[0] < lost[6] < lost[12]
    for one, other in itertools.combinations(ADDERS, 2):
        assert (results[one] == results[other]) == (ADDERS[one] == ADDERS[other])


def test_no_tree_loses_both_halves_however_they_are_arranged():
    says(19, "The A100 loses both, however you arrange the four. No one order of `float32`")
    arrangements = list(map(list, itertools.permutations(range(4))))
    assert {matmul(A[each], B[each], gpu="A100") for each in arrangements} == {0}
    products = [A[each].astype(np.float32) * B[each] for each in arrangements]
    # With every arrangement tried, these two shapes stand for all 15 trees.
    assert any(((p + q) + r) + s for p, q, r, s in products)
    assert any((p + q) + (r + s) for p, q, r, s in products)
    says(19, "The H100's window is one digit longer, and both halves fit in it.")
    assert [blocks_of(A, B, gpu, "float32") for gpu in ("A100", "H100")] == [
        [(0, 2, 24)],
        [(1, 0, 24)],
    ]


@pytest.mark.parametrize("gpu", ["V100", "A100", "H100"])
def test_whole_numbers_are_safe_by_their_sizes_and_not_by_their_total(gpu):
    says(19, "while their sizes, without signs, add up to less than 2²⁴")
    a, b = np.float16([4096, 2047, 2047, 1]), np.float16([2048, 2048, 2047, 1])
    assert 2**24 - 2**13 < a.astype(int) @ b.astype(int) == matmul(a, b, gpu=gpu) < 2**24
    assert matmul(np.float16([8192, 1, -8192]), np.float16([8192, 1, 8192]), gpu=gpu) == 0


def test_the_answers_to_lesson_19():
    says(19, "Quarters fall outside the H100's window.", "[4096, -4096, 0, 0, 0, 0, 0, 0, 1, 1]")
    assert matmul(A, np.float16([4096, 0.25, 4096, 0.25]), gpu="H100") == 0
    a, b = np.float16([[4096, -4096, *[0] * 6, 1, 1], [4096, 4096, *[0] * 6, 0.5, 0.5]])
    assert matmul(a, b, gpu="A100") == 1

    says(19, "all four products count, and the result is above 1", "and the result is 1.")
    small = np.full(4, 2**-12, np.float16)
    assert (
        matmul(small, small, c=1 - 2**-24, gpu="V100") > matmul(small, small, c=1, gpu="V100") == 1
    )

    says(19, "At 16,384, which is 2¹⁴", "in pieces, of say 128 terms")
    x = np.ones(100_000).astype(wb.Format.of("float8_e4m3fn").dtype)
    assert matmul(x, x, gpu="H100") == 16_384
    pieces = np.split(x, range(128, len(x), 128))
    assert sum(matmul(each, each, gpu="H100") for each in pieces) == len(x)
