import numpy as np
import pytest

from tests.lessons.support import shown, title
from tests.oracles import assert_same_bits
from workbench import views


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "((a + b) + c) + d = 0, but the true sum is 2"),
        ({"order": "right_fold"}, "a + (b + (c + d)) = 2, which is the true sum"),
        ({"numbers": "0.1; 0.2", "dtype": "float64"}, "= 0.30000000000000004, the float64 nearest"),
        ({"numbers": "6e4 6e4 -6e4", "dtype": "float16"}, "= inf, but the true sum is 60000"),
        ({"numbers": "inf, -inf"}, "= nan, since a number is not finite"),
        ({"numbers": "0, -0"}, "= 0, which is the true sum"),
        ({"numbers": "1e308, 5e-324, 1e308", "dtype": "float64"}, "= inf, but"),
    ],
)
def test_the_longhand_states_its_finding(settings, expected):
    assert expected in title(views.explore_addition(**settings))


def test_steps_go_to_the_neighbours():
    assert views.explore_bits(number="1", step=-1).result.hex == "3f7fffff"
    assert views.explore_bits(number="-1", step=1).result.hex == "bf7fffff"
    assert views.explore_bits(number="0", step=-2).result.hex == "80000001"


def test_your_own_numbers_and_tree():
    explorer = views.explore_orders(numbers="2**24, 1, 1, -2**24", tree="(0+3)+(1+2)")
    assert_same_bits([trace.result for trace in explorer.result.traces], np.float32([0, 2]))
    assert explorer.controls["n"].disabled
    explorer.controls["numbers"].value = "1, 2"
    assert "4 leaves, but you typed 2 numbers" in shown(explorer)[0]
