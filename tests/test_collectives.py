"""Models of collectives, and explain on them. test_distributed.py holds them to real ones."""

import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.oracles import assert_same_bits
from workbench.shards import Collective, ddp_gradients
from workbench.shards.collectives import ALGORITHMS

RANKS = oracles.sensitive((6, 600))


@pytest.mark.parametrize(
    ("algorithm", "element", "text"),
    [
        ("rank_fold", 9, "((((0+1)+2)+3)+4)"),
        ("ring", 0, "((((1+2)+3)+4)+0)"),
        ("ring", 5, "((((3+4)+0)+1)+2)"),
        ("gloo", 5, "((((1+0)+4)+3)+2)"),
        ("binomial_tree", 0, "(((0+1)+(2+3))+4)"),
        ("recursive_doubling", 0, "(((0+1)+2)+(3+4))"),
    ],
)
def test_the_order_of_an_element(algorithm, element, text):
    assert Collective(algorithm).order(5, 10, element) == wb.Order.parse(text)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_replay_follows_each_elements_order(algorithm):
    model, ranks = Collective(algorithm, bucket=17), RANKS[:, :40]
    each = [model.order(6, 40, k).evaluate(ranks[:, k]).result for k in range(40)]
    assert_same_bits(model.replay(ranks), np.array(each))


@pytest.mark.parametrize("n", [1, 4, 5, 6, 23, 40])
def test_the_textbook_rings_chunks_are_a_shard_plans(n):
    spans = [(span.start, len(span)) for span, _ in Collective("ring").chunks(5, n)]
    assert spans == [shard for shard in wb.shard_plan(n, 5) if shard.len]


def test_the_order_of_a_late_element_costs_no_more_than_the_first():
    assert Collective("gloo").order(16384, 2**26, 2**26 - 1).n == 16384
    model = Collective("ring", bucket=8)
    assert model.order(4, 10**13, 10**13 - 3) == model.order(4, 8, 5) != model.order(4, 8, 7)


def test_explain_takes_a_thousand_ranks():
    ranks, model = oracles.sensitive((1000, 2000)), Collective("gloo")
    reduced, last = model.replay(ranks), model.order(1000, 2000, 1999)
    assert_same_bits(reduced[-1], last.evaluate(ranks[:, -1]).result)
    assert model in wb.explain(ranks, reduced).matches


def test_the_scalings_are_four_different_sums():
    third, (a, b, c) = np.float32(1) / np.float32(3), RANKS[:3]
    expected = {
        "after": (a + b + c) * third,
        "divide": (a + b + c) / 3,
        "before": a * third + b * third + c * third,
        "divide_before": a / 3 + b / 3 + c / 3,
    }
    assert len({each.tobytes() for each in expected.values()}) == 4
    for scaling, result in expected.items():
        assert_same_bits(Collective("rank_fold", scaling).replay(RANKS[:3]), result)


def test_float16_overflows_if_scaled_last_and_underflows_if_first_unless_widened():
    ranks = np.tile(np.float16([2000, 2**-20]), (64, 1))
    assert Collective("ring", "after").replay(ranks).tolist() == [np.inf, 2**-20]
    assert Collective("ring", "before").replay(ranks)[1] == 0
    assert_same_bits(Collective("ring", "after", accumulate="float32").replay(ranks), ranks[0])


def test_a_model_says_what_it_was_held_against():
    assert "not held against any library" in repr(Collective("ring"))
    assert "held against gloo" in repr(Collective("gloo"))


@pytest.mark.parametrize(
    "model",
    [
        *map(Collective, ALGORITHMS),
        Collective("gloo", "before", 128),
        Collective("ring", "divide", 100),
        Collective("binomial_tree", "after"),
    ],
    ids=lambda each: each.name,
)
def test_explain_names_the_collective_and_no_other(model):
    found = wb.explain(list(RANKS[:5]), model.replay(RANKS[:5]))
    assert found.matches == [model]
    assert found.chance < 0.01
    assert model.name in repr(found)


def test_explain_admits_that_two_ranks_show_nothing():
    found = wb.explain(RANKS[:2], RANKS[0] + RANKS[1])
    assert {each.algorithm for each in found.matches} == set(ALGORITHMS)
    assert found.chance > 0.99


def test_explain_fits_buckets_that_follow_the_parameters():
    gradients = [np.split(rank, [250, 440]) for rank in RANKS[:3]]
    reduced = np.concatenate(ddp_gradients(gradients))
    match = wb.explain(RANKS[:3], reduced).matches[0]
    assert "before" in match.name
    assert_same_bits(match.replay(RANKS[:3]), reduced)


def test_explain_tells_an_unknown_order_from_a_missing_rank():
    shuffled = wb.fold_ranks(RANKS[[3, 0, 5, 1, 4, 2]])
    assert wb.explain(RANKS, shuffled).verdict == "rounding"
    assert wb.explain(RANKS, wb.fold_ranks(RANKS[1:])).verdict == "bug"


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_nans_and_overflows_do_not_hide_a_wrong_element(value):
    ranks = RANKS.copy()
    ranks[:2, :200] = value
    reduced = wb.fold_ranks(ranks[[3, 0, 5, 1, 4, 2]])
    assert wb.explain(ranks, reduced).verdict == "rounding"
    for wrong in (1e6, np.nan):
        reduced[400] = wrong
        assert wb.explain(ranks, reduced).verdict == "bug"


def test_a_ring_that_was_fitted_to_sparse_noise_is_no_evidence():
    ranks, generator = RANKS[:3] * (np.arange(600) % 6 == 0), np.random.default_rng(0)
    reduced = wb.fold_ranks(generator.permuted(ranks, axis=0))
    found = wb.explain(ranks, reduced)
    assert found.matches
    assert found.chance > 0.5


def test_the_row_sums_of_a_square_are_still_several_results():
    square = oracles.sensitive((20, 20))
    assert "numpy_sum" in [each.name for each in wb.explain(square, square.sum(1)).matches]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Collective("nccl"), "not an algorithm; use one of rank_fold"),
        (lambda: Collective("ring", "last"), "not a scaling"),
        (lambda: Collective("ring", bucket=0), "at least 1"),
        (lambda: Collective("ring", bucket=(3, 4)).replay(RANKS), "hold 7 elements, not 600"),
        (lambda: Collective("ring").order(4, 10, 10), "no element 10"),
        (lambda: ddp_gradients([[RANKS[0]], []]), "a gradient for each parameter"),
        (lambda: ddp_gradients([[RANKS[0], None]]), "give zeros for one that was unused"),
        (lambda: ddp_gradients([RANKS], ready=[]), "each parameter from 0 to 5 once"),
        (lambda: ddp_gradients([RANKS], bucket_cap_mb=-1), "at least 0"),
        (lambda: Collective("recursive_doubling").order(10**9, 9, 0), "up to 131,072 ranks"),
        (lambda: Collective("ring").order(4, 10**30, 0), "elements, not 1,000"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
