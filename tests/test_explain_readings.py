"""`explain` on what is not one plain sum: its relatives, narrower formats, and matrices."""

import io

import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.oracles import assert_same_bits, bits
from tests.pictures import words_in

XS = np.random.default_rng(0).standard_normal((9, 300), np.float32)
HOLED = np.where(np.random.default_rng(1).random(XS.shape) < 0.1, np.nan, XS)
SQUARES, DEVIATIONS = "numpy_sum, of the squares", "numpy_sum, of the squared deviations"


@pytest.mark.parametrize(
    ("f", "xs", "quantity", "name"),
    [
        (np.nansum, HOLED, "sum", "numpy_sum, NaNs as zeros"),
        (np.nanmean, HOLED, "mean", "numpy_sum, NaNs as zeros, divided by n"),
        (lambda x: x[x == x].sum(), HOLED, "sum", "numpy_sum, NaNs left out"),
        (lambda x: np.sqrt((x * x).sum()), XS, "norm", f"{SQUARES}, then the root"),
        (lambda x: (x * x).mean(), XS, "mean square", f"{SQUARES}, divided by n"),
        (lambda x: abs(x).sum(), XS, "sum of magnitudes", "numpy_sum, of the magnitudes"),
        (np.std, XS, "standard deviation", f"{DEVIATIONS}, divided by n, then the root"),
        (lambda x: x.var(ddof=1), XS, "sample variance", f"{DEVIATIONS}, divided by (n - 1)"),
        (np.nanvar, HOLED, "variance", f"{DEVIATIONS}, NaNs as zeros, divided by n"),
    ],
)
def test_the_relatives_of_a_sum_are_named(f, xs, quantity, name):
    found = wb.explain(xs[1:], [f(x) for x in xs[1:]])
    assert (found.quantity, found.matches[0].name) == (quantity, name)
    assert_same_bits(found.matches[0].replay(xs[0]), f(xs[0]))
    assert wb.explain(xs[0], f(xs[0]) * np.float32(1.25)).verdict == "bug"


def test_a_relative_is_measured_from_its_own_exact_value():
    assert "That is the sum of x without its NaNs." in repr(wb.explain([1, 2, np.nan, 4.5], 7.5))
    norm = oracles.statistic("norm", XS[0])
    found = wb.explain(XS[0], norm * np.float32(1 + 2**-18))
    assert_same_bits(found.exact, norm)
    assert found.judgement == (
        "Some order could be that far from the norm of x, so it may be rounding."
    )
    assert "distance from the exact norm, in ulps" in " ".join(words_in(found).texts)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_values_that_were_saved_wider(dtype):
    xs = XS.astype(dtype)
    totals = xs.cumsum(axis=1)[:, -1]
    found = wb.explain(xs.astype("float32"), totals.astype("float32"))
    assert found.matches[0].name == f"left_fold, x as {dtype}"
    unknown = wb.orders.random(300, 0).evaluate(xs[0]).result
    assert wb.explain(xs[0].astype("float32"), float(unknown)).verdict != "bug"
    assert wb.explain(XS[0] + np.float32(1e-4), float(totals[0])).verdict == "bug"


@pytest.mark.parametrize("unit", [4, 0.25])
def test_small_integers_do_not_excuse_a_lost_one(unit):
    x = np.arange(33, dtype=np.float32) * unit
    short = x[:-1].sum()
    assert all(np.array_equal(each, each.astype("bfloat16")) for each in (x, short))
    assert wb.explain(x, short).verdict == "bug"


@pytest.mark.parametrize("style", ["%s", "%.9g"])
def test_float32_that_went_through_text(style):
    np.savetxt(text := io.StringIO(), np.column_stack([XS, XS.sum(axis=1)]), style)
    table = np.loadtxt(io.StringIO(text.getvalue()))
    assert (table[:, :-1] != XS).mean() > 0.9
    found = wb.explain(table[:, :-1], table[:, -1])
    assert found.matches[0].name == "numpy_sum, x as float32"


def test_a_running_total_that_remembers_a_large_value():
    x = XS[0, :20].astype(float) / 3
    x[3] = 1e10
    total = x[:5].sum()
    for old, new in zip(x, x[5:], strict=False):
        total = total - old + new
    found = wb.explain(x[-5:], total / 5)
    assert (found.verdict, found.quantity) == ("unknown", "mean")
    assert found.judgement.startswith("If this is a plain float64 mean of x, no order can")
    assert "as in a rolling window" in repr(found)
    x[-1] = total - x[-5:].sum()  # As small a gap, but now it is that of one value.
    assert wb.explain(x[-5:], x[-5:-1].sum()).verdict == "bug"


def test_what_kahans_sum_keeps_of_a_large_value_and_a_variance_in_one_pass():
    x = XS[0, :20].astype(float) / 3
    assert [wb.explain(x, x.sum() + gap).verdict for gap in (768, 768.1)] == ["unknown", "bug"]
    x += 1e3
    found = wb.explain(x, (x * x).mean() - x.mean() ** 2)
    assert (found.verdict != "bug", found.quantity) == (True, "variance")
    assert wb.explain(x, x.var() * 1.0001).verdict == "unknown"


@pytest.mark.parametrize("rows", [250, 1500])
def test_the_column_sums_of_a_matrix_are_no_collective(rows):
    matrix = oracles.sensitive((rows, 12))
    found = wb.explain(matrix, matrix.sum(0))
    assert (found.matches[0].name, found.summary.endswith("all 12 columns")) == ("left_fold", True)
    assert wb.explain(matrix, np.asfortranarray(matrix).mean(0)).quantity == "mean"
    assert wb.explain(matrix, matrix[: rows // 2].sum(0)).verdict == "bug"


def test_few_rows_may_be_ranks_and_a_list_always_is():
    matrix = oracles.sensitive((40, 12))
    assert "left fold down each of its columns" in repr(wb.explain(XS, XS.sum(0)))
    assert wb.explain(list(matrix), matrix.sum(0)).world == 40
    assert wb.explain(HOLED, np.nansum(HOLED, axis=0)).verdict == "matched"


@pytest.mark.slow
def test_one_wrong_column_is_found_among_many():
    matrix = oracles.sensitive((40, 5000))
    sums = matrix.sum(0)
    assert wb.explain(matrix, sums).summary.endswith("columns sampled")
    sums[4321] *= 1.01
    assert wb.explain(matrix, sums).verdict == "bug"


def test_the_difference_is_of_the_first_column_that_differs():
    matrix = oracles.sensitive((250, 8))
    matrix[:, :2] = 1
    folded, pairwise = matrix.sum(0), np.asfortranarray(matrix).sum(0)
    found = wb.explain(matrix, folded, pairwise)
    assert found.index == np.flatnonzero(folded != pairwise)[0] > 1
    column = matrix[found.difference.leaves, found.index]
    assert found.difference.values == (column.cumsum()[-1], column.sum())
    assert f"That is for column {found.index}." in repr(found)


def test_the_difference_is_worked_out_in_the_format_that_matched():
    xs = XS.astype(float) / 3
    narrow = xs.astype("float32")
    found = wb.explain(xs, narrow.cumsum(1)[:, -1].astype(float), narrow.sum(1).astype(float))
    values = narrow[found.index, found.difference.leaves]
    assert_same_bits(
        np.array(found.difference.values), np.array([values.cumsum()[-1], values.sum()])
    )
    found = wb.explain(XS, XS.cumsum(1)[:, -1].astype(float), XS.sum(1).astype(float))
    assert found.difference.values[0].dtype == np.float32


def test_a_mistake_inside_a_wide_bound_is_pointed_out():
    x = np.random.default_rng(0).standard_normal(9000, np.float32)
    wrong = wb.explain(x, x[1:].sum())
    assert (wrong.verdict, "look for a mistake too" in repr(wrong)) == ("rounding", True)
    assert "mistake" not in repr(wb.explain(x, wb.orders.random(9000, 0).evaluate(x).result))


def test_a_match_by_chance_is_not_given_as_the_cause():
    x = XS[1]
    assert bits(x.sum()) != bits(x.cumsum()[-1])
    found = wb.explain(x, x.sum(), x.cumsum()[-1])
    counts = len(found.first.matches), len(found.second.matches)
    assert found.first.judgement.startswith(f"With {counts[0]} that fit, the cause is open")
    assert repr(found).endswith("of {} and {}, so the cause may be another.".format(*counts))


@pytest.mark.parametrize(("dtype", "narrow"), [("float64", "float32"), ("float32", "bfloat16")])
def test_ranks_that_were_added_in_a_narrower_format(dtype, narrow):
    ranks, model = list(XS[:4].astype(dtype) / 3), wb.shards.Collective("gloo", accumulate=narrow)
    assert wb.explain(ranks, model.replay(ranks)).matches[0].name == f"gloo, in {narrow}"
    other = np.array(ranks)[[2, 0, 3, 1]].astype(narrow).cumsum(0)[-1].astype(dtype)
    assert wb.explain(ranks, other).verdict == "rounding"


def test_asserting_a_report_warns():
    x = XS[0]
    for report, instead in (
        (wb.explain(x, 1e6), "verdict"),
        (wb.explain(x, x.sum(), 1e6), "difference"),
        (wb.explain(list(XS), XS[0]), "verdict"),
    ):
        words_in(report)  # Any warning here would be an error.
        with pytest.warns(UserWarning, match=f"test `.{instead}` instead"):
            assert report
