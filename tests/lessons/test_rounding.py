from fractions import Fraction

import pytest

import workbench as wb
from tests import oracles
from tests.lessons.support import title
from workbench import views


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
