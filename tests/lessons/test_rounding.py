"""Lesson 3 and its explorers."""

import collections
import math
import re
from fractions import Fraction

import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.lessons.sums import in_pairs, loop, nodes_of, reads_as, stored
from tests.lessons.support import corners, extents, says, title
from tests.pictures import words_in
from workbench import orders, views
from workbench.course.rounding import DATA, ErrorCurves, Spread
from workbench.views.sheet import power_of_ten


@pytest.mark.parametrize("dtype", oracles.FLOATS[:4])
def test_the_curves_show_true_errors_under_their_bounds(dtype):
    curves = views.explore_length(n=256, dtype=dtype).result
    sets = [wb.data.well_behaved(256, dtype, seed) for seed in range(curves.trials)]
    sums = [oracles.pairwise(x, oracles.combiner("sum", dtype)) for x in sets]
    errors = [Fraction(float(s)) / oracles.true_sum(x) - 1 for s, x in zip(sums, sets, strict=True)]
    assert f"{curves.errors['pairwise'][-1]:.9e}" == f"{float(max(map(abs, errors))):.9e}"
    for each in (curves, views.explore_condition(dtype=dtype).result):
        assert all((each.errors[name] <= each.bounds[name]).all() for name in each.errors)


def test_overflow_is_named():
    assert "overflows float16" in title(views.explore_length(n=2**18, dtype="float16"))


def test_the_spread_counts_ulps_from_the_exact_sum():
    spread = views.explore_spread(data="well_behaved").result
    exact = oracles.exact(wb.data.well_behaved(spread.n))
    assert spread.ulps.tolist() == [
        each - oracles.bits(exact) for each in oracles.bits(spread.results)
    ]
    assert spread.ulps.min() < 0 < spread.ulps.max()


def test_the_stall_and_its_cure():
    assert "bfloat16 at 256, float16 at 2048" in title(views.explore_stall())
    assert "bfloat16 at 128" in title(views.explore_stall(addend="0.3"))
    assert title(views.explore_stall(accumulate="float32")) == "No total stops growing"


def worst(add, sets, is_relative):
    """`fsum` is exact until its one rounding."""
    shares = []
    for x in sets:
        values, result = x.astype(float).tolist(), float(add(x))
        scale = abs(math.fsum(values)) if is_relative else math.fsum(map(abs, values))
        shares.append(abs(math.fsum([*values, -result])) / scale if result == result else math.inf)
    return max(shares)


def assert_under_the_bounds(curves, words):
    assert f"Added in {curves.format}; the worst of 4 data sets" in words.subtitle
    for name, errors in curves.errors.items():
        assert ((errors <= curves.bounds[name]) | np.isinf(errors)).all()
        assert (f"{name} (overflows)" in words.texts) == np.isinf(errors).any()
    assert ("0 has no dot" in words.subtitle) == (0 in np.array(list(curves.errors.values())))


@extents
def test_the_growth_of_errors_is_captioned_by_them(extent):
    met, sizes = set(), [2**8, 2**11] + [2**20] * (extent == "all")
    large = {"n": [2**17], "data": ["well_behaved"], "dtype": ["float16"], "seed": [0]}
    for stops in ({"n": sizes}, large):
        for at, curves, words in corners("explore_length", extent, **stops):
            sets = [DATA[at.data](at.n, at.dtype, 4 * at.seed + k) for k in range(4)]
            fold, tree = (worst(add, sets, is_relative=False) for add in (loop, in_pairs))
            assert "error / sum of |x|" in words.texts
            assert f"{curves.errors['pairwise'][-1]:.6e}" == f"{tree:.6e}"
            assert_under_the_bounds(curves, words)
            finding = words.title.removeprefix(f"At {at.n:,} values, ")
            if math.isinf(tree):
                assert finding == f"a pairwise sum overflows {at.dtype}"
            else:
                ratio = re.fullmatch(
                    r"a left fold's error is (\S+) times a pairwise sum's", finding
                )
                figure = f"{fold / tree:,.1f}" if fold >= tree else f"{fold / tree:.2g}"
                assert ratio[1] == figure
            met.add(math.isinf(tree))
    assert len(met) == 2


@pytest.mark.parametrize(
    ("fold", "tree", "finding"),
    [(np.inf, 1, "a left fold overflows float16"), (1, 0, "a pairwise sum is still exact")],
)
def test_the_captions_of_growth_that_the_seeded_data_does_not_reach(fold, tree, finding):
    errors = {"left_fold": np.array([1.0, fold]), "pairwise": np.array([1.0, tree])}
    bounds = dict.fromkeys(errors, np.ones(2))
    curves = ErrorCurves(wb.Format.of("float16"), np.array([8, 16]), errors, bounds, False)
    words = words_in(curves)
    assert words.title == f"At 16 values, {finding}"
    assert_under_the_bounds(curves, words)


@extents
def test_the_cost_of_cancellation_is_captioned_by_the_errors(extent):
    met, sizes = set(), [16, 512] + [2**16] * (extent == "all")
    for stops in ({"n": sizes}, {"n": [2**16], "dtype": ["float64"], "seed": [0]}):
        for at, curves, words in corners("explore_condition", extent, **stops):
            for condition in curves.positions:
                seeds = range(4 * at.seed, 4 * at.seed + 4)
                sets = [wb.data.cancelling(at.n, condition, at.dtype, seed) for seed in seeds]
                if (error := worst(in_pairs, sets, is_relative=True)) >= 1:
                    break
            assert error < math.inf
            finding = "even a pairwise sum has no digit right"
            finding = finding if error >= 1 else f"a pairwise sum's relative error is {error:.2g}"
            where = power_of_ten(round(math.log10(condition)))
            assert words.title == f"At a condition number of {where}, {finding}"
            assert_under_the_bounds(curves, words)
            met.add(error >= 1)
    assert len(met) == 2


def place(value):
    """Among the floats of its format, counted from zero."""
    return oracles.bits(abs(value)) * (-1 if value < 0 else 1)


@extents
def test_the_histogram_says_what_each_bar_holds(extent):
    met, stops = set(), {"n": [8, 256], "count": [50] + [500] * (extent == "all")}
    for at, _, words in corners("explore_spread", extent, **stops):
        x = DATA[at.data](at.n, at.dtype, at.seed)
        sums = [nodes_of(orders.random(at.n, seed), x)[-1] for seed in range(at.count)]
        distinct, exact = len(set(map(oracles.bits, sums))), oracles.exact(x)
        outcome = f"{distinct} different sums" if distinct > 1 else "the same bits"
        assert words.title == f"{at.count} random orders give {outcome}"
        assert reads_as(words.subtitle.split()[-1].rstrip("."), exact)
        span = re.search(r"A bar spans (\S+) ulps", " ".join(words.texts))
        width = int(span[1].replace(",", "")) if span else 1
        bars = collections.Counter(round(Fraction(place(s) - place(exact), width)) for s in sums)
        assert words.texts[-len(bars) :] == [str(bars[k]) for k in sorted(bars)]
        met.add(width > 1)
    assert len(met) == 2


def test_a_bar_has_a_stripe_for_each_different_sum():
    results = np.float32(1) + np.float32([0, 0, 1, 2, 2, 2, 200]) * np.float32(2**-23)
    drawn = views.draw(Spread(9, np.float32(1), results)).axes[0].collections
    [bars] = [each for each in drawn if type(each).__name__ == "PolyCollection"]
    heights = np.array([np.ptp(path.vertices[:, 1]) for path in bars.get_paths()])
    assert np.round(heights / heights[0]).tolist() == [1, 6, 3, 2]
    assert (np.diff(bars.get_facecolor()[1:], axis=0) != 0).any(axis=1).all()


def test_sums_that_all_overflow_are_not_said_to_agree():
    spread = Spread(3, np.float16(6e4), np.float16([np.inf] * 5))
    assert words_in(spread).title == "All 5 random orders overflow"
    assert words_in(Spread(3, np.float16(1), np.float16([1] * 5))).title.endswith("the same bits")


@extents
def test_a_stall_is_captioned_by_the_totals(extent):
    met = set()
    for at, _, words in corners(
        "explore_stall", extent, addend=["1", "0.3", "6e-8", "65504", "20"]
    ):
        stuck, lost, rounded = {}, [], {}
        for dtype in ("bfloat16", "float16", "float32"):
            addend = stored(at.addend, dtype)
            terms = np.full(at.n, addend).astype(at.accumulate or dtype)
            total, [label] = loop(terms), [t for t in words.texts if t.startswith(f"{dtype} ")]
            if math.isinf(result := stored(float(total), dtype)):
                lost.append(dtype)
                assert label.endswith("overflows")
            else:
                assert reads_as(label.split()[1], result)
                stuck |= {dtype: result} if loop(terms[1:]) == total else {}
            if float(addend) != Fraction(at.addend):
                rounded[dtype] = addend
        named = dict(re.findall(r"(\w+) at ([^\s,]+?)(?:,|\. |$)", words.title))
        assert named.keys() == stuck.keys()
        assert all(reads_as(named[dtype], total) for dtype, total in stuck.items())
        assert re.findall(r"overflows in (.*)", words.title) == lost
        assert (words.title == "No total stops growing") == (not stuck and not lost)
        note = "".join(text for text in words.texts if text.startswith("On the way in"))
        added = {dtype: text for text, dtype in re.findall(r"(\S+) in (b?float\d+)", note)}
        assert added.keys() == rounded.keys()
        assert all(reads_as(added[dtype], value) for dtype, value in rounded.items())
        assert f"true sum {float(at.n * Fraction(at.addend)):.10g}" in words.texts
        met.add((bool(stuck), bool(lost)))
    assert len(met) == 4


def test_lesson_3_on_depth_and_cancellation():
    says(3, "The picture divides each error by", "the bound is the same for all data")
    plain, other = (
        views.explore_length(n=2048, data=k).result for k in ("well_behaved", "cancelling")
    )
    assert plain.bounds["pairwise"].tolist() == other.bounds["pairwise"].tolist()
    says(3, "The `well_behaved` values are all positive", "Real errors are mostly far under it")
    assert (wb.data.well_behaved(2**14) > 0).all()
    assert np.median([plain.errors[k] / plain.bounds[k] for k in plain.errors]) < 0.25
    says(3, "try `bfloat16`, where the left fold's roundings stop cancelling")
    assert views.explore_length(dtype="bfloat16").result.errors["left_fold"][-1] > 0.9
    says(3, "It belongs to the data, and no order escapes it")
    assert all(
        each[-1] > 1e6 * each[0] for each in views.explore_condition().result.errors.values()
    )


def test_lesson_3_on_the_spread():
    says(3, "A bar then spans several ulps")
    for data, is_wide in (("gradient_like", False), ("cancelling", True)):
        texts = words_in(views.explore_spread(data=data).result).texts
        assert any("A bar spans" in text for text in texts) == is_wide
    says(3, "Random trees are shallow", "a long loop can land far outside it")
    assert max(orders.random(2**14, seed).depth for seed in range(5)) < 50
    spread = views.explore_spread(n=2**14, count=50, data="well_behaved").result
    assert wb.ulps(loop(wb.data.well_behaved(2**14)), spread.exact) > 3 * abs(spread.ulps).max()


def test_lesson_3_on_the_stall_and_its_exercises():
    says(3, "less than half an ulp", "enough to stop a total whose last digit is 0")
    assert (np.float16([2050, 2048, 2050]) + np.float16([0.9, 1, 1])).tolist() == [2050, 2048, 2052]
    says(3, "At 128.", "adding 0.3 rounds up and the total races ahead of the truth")
    totals = views.explore_stall(addend="0.3").result.totals["bfloat16"].astype(float)
    assert set(np.diff(totals)[(totals[:-1] >= 64) & (totals[:-1] < 128)]) == {0.5}
    assert totals[-1] == 128 > 0.3 * (totals.argmax() + 1)
    says(3, "4096: each of the two shards stalls at 2048. Three are enough")
    ones = np.ones(5000, np.float16)
    assert [orders.sharded(5000, k).evaluate(ones).result for k in (2, 3)] == [4096, 5000]
    says(3, "Here it makes most orders worse", "The bounds stay the same")
    x = wb.data.cancelling(10_000)
    pairs = list(zip(wb.compare(x).rows, wb.compare(np.sort(x)).rows, strict=True))
    assert sum(abs(after.error) > abs(before.error) for before, after in pairs) > len(pairs) / 2
    assert all(before.bound == after.bound for before, after in pairs)
