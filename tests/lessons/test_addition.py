"""Lessons 1 and 2, and the explorers of one sum."""

import functools
import itertools
import math
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.lessons.sums import is_written, loop, nodes_of, reads_as, same, stored
from tests.lessons.support import corners, extents, says, shown, title
from tests.oracles import assert_same_bits
from tests.pictures import words_in
from workbench import orders, views

RAISED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
WAY_IN = r"(\S+) is stored as (\S+): rounded (up|down) by (\S+?)(?:\.$|\. |$)"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "((a + b) + c) + d = 0, but the true sum is 2"),
        ({"order": "right_fold"}, "a + (b + (c + d)) = 2, which is the true sum"),
        (
            {"numbers": "0.1; 0.2", "dtype": "float64"},
            "= 0.30000000000000004, but the true sum is 0.3",
        ),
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


@pytest.mark.parametrize(
    "text", ["1, 200, 3", "1,200,3", "1 200 3", "1; 200;3", "[1, 2e2, 3,]", "2 ** 0, 200.0,3.0"]
)
def test_a_list_takes_any_one_separator(text):
    assert views.explore_addition(numbers=text).result.inputs.tolist() == [1, 200, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("100 200, 300", "'100 200' could be one number or 2, since the list mixes its separators"),
        ("1; 2, 3", "'2, 3' could be one number or 2"),
        ("1 000 2", "'1 000' could be one number or 2"),
        ("1,000", "the comma in '1,000' could mark decimals, thousands or the next number"),
        ("1,500, 2,500", "the comma in '1,500'"),
        ("1,500; 2", "the comma in '1,500'"),
        ("0,1 0,2", "the comma in '0,1'"),
    ],
)
def test_a_list_with_two_readings_is_refused_with_its_cause(text, cause):
    for explore in (views.explore_addition, views.explore_orders):
        with pytest.raises(ValueError, match=re.escape(cause)):
            explore(numbers=text)


def test_one_number_with_a_comma_is_refused_with_its_cause():
    with pytest.raises(ValueError, match="the comma in '0,5'"):
        views.explore_bits(number="0,5")


def test_the_explored_bits_equal_plain_ones():
    assert {views.explore_bits().result} == {wb.Bits(0.1, "float32")} != {wb.Bits(0.1)}


def typed(text):
    return Fraction(float(stored(text, "float64"))) if "**" in text else Fraction(text)


def check_way_in(texts, cells, dtype):
    """Those that it names, in order. Each must be as it says."""
    named = [found for text in texts for found in re.findall(WAY_IN, text)]
    for cell, kept, way, amount in named:
        value = Fraction(float(stored(cell, dtype)))
        assert is_written(kept, value)
        assert is_written(amount, (value - typed(cell)) * (1 if way == "up" else -1))
    finite = [cell for cell in cells if math.isfinite(stored(cell, dtype))]
    rounded = [cell for cell in finite if float(stored(cell, dtype)) != typed(cell)]
    return [cell for cell, *_ in named], rounded


@extents
def test_the_bits_are_captioned_with_their_value_and_their_origin(extent):
    met, numbers = set(), ["0.1", "448", "-0", "1e-9", "-17", "nan", "5e-324"]
    for at, bits, words in corners("explore_bits", extent, number=numbers, step=[-8, 0, 1, 8]):
        text, pattern = re.fullmatch(rf"(\S+) in {at.dtype} is (\w+)", words.title).groups()
        value, start = oracles.from_bits(int(pattern, 16), at.dtype), stored(at.number, at.dtype)
        assert (bits.pattern, reads_as(text, value)) == (oracles.bits(value), True)
        named, rounded = check_way_in(words.texts, [at.number], at.dtype)
        assert named == rounded
        sign = 1 << 8 * value.itemsize - 1
        here, there = (k if k < sign else sign - k - 1 for k in map(oracles.bits, (value, start)))
        assert here - there == at.step or here == sign - 1
        way = f"{abs(here - there)} steps? {'above' if here > there else 'below'}"
        assert bool(re.search(f"This is {way}", " ".join(words.texts))) == (here != there)
        if math.isfinite(value):
            subtitle = words.subtitle.translate(RAISED).replace(",", "")
            pattern = r"(−?)\((\d) \+ (\d+) / 2(\d+)\) × 2(\S+)\. .* is worth 2(\S+) "
            minus, *numbers = re.match(pattern, subtitle).groups()
            whole, fraction, places, exponent, ulp = map(int, numbers)
            size = (whole + Fraction(fraction, 2**places)) * Fraction(2) ** exponent
            assert (size, bool(minus)) == (abs(float(value)), np.signbit(value))
            following = oracles.from_bits(oracles.bits(abs(value)) + 1, at.dtype)
            assert float(following) - abs(float(value)) == 2.0**ulp or not math.isfinite(following)
        else:
            has_infinity = math.isinf(stored(math.inf, at.dtype))
            assert ("has no infinity" in words.subtitle) != has_infinity
        met |= {
            ("finite", math.isfinite(value)),
            ("rounded", bool(named)),
            ("moved", here != there),
        }
    assert len(met) == 6
    assert "has no infinity" in words_in(wb.Bits(480, "float8_e4m3fn")).subtitle


def check_longhand(at, words):
    cells = at.numbers.split()
    values = {name: stored(cell, at.dtype) for name, cell in zip("abcdef", cells, strict=False)}
    formula, sign, text, verdict = re.fullmatch(
        r"(.+) ([=≈]) (\S+), (.+?)", words.title.replace("sum, ", "sum: ")
    ).groups()
    expected = getattr(orders, at.order)(len(cells))
    assert wb.Order.parse(formula.translate(str.maketrans("abcdef", "012345"))) == expected
    nodes = nodes_of(expected, values.values())
    with np.errstate(all="ignore"):
        result = eval(formula, values.copy())
    assert reads_as(text, result)
    named, rounded = check_way_in(words.texts, cells, at.dtype)
    assert named == rounded
    notes = [each for each in words.texts if re.match("exact:|digits below|overflows|an op", each)]
    for note, (a, b), total in zip(notes, expected.children, nodes[len(cells) :], strict=True):
        if not math.isfinite(total):
            assert note.startswith("overflows" if np.isfinite([nodes[a], nodes[b]]).all() else "an")
        elif lost := oracles.true_sum([nodes[a], nodes[b]]) - Fraction(float(total)):
            assert note.split()[-3] == ("down" if lost > 0 else "up")
            assert is_written(note.split()[-1], abs(lost))
        else:
            assert note.startswith("exact")
    if not all(map(math.isfinite, values.values())):
        assert verdict == "since a number is not finite"
        return "since"
    total = sum(map(typed, cells))
    if rounded:
        [line] = [each for each in words.texts if each.startswith("as they are stored")]
        assert is_written(line.split()[-1], oracles.true_sum(list(values.values())))
    if float(result) == total:
        assert verdict == "which is the true sum"
    elif math.isfinite(result) and result == stored(total, at.dtype):
        start, _, figure = verdict.partition(": ")
        assert start == f"the {at.dtype} nearest to the true sum"
        assert not figure or is_written(figure, total)
        assert is_written(sign.strip("=") + text, Fraction(float(result)))
    else:
        assert verdict.startswith("but the true sum is ")
        assert is_written(verdict.split()[-1], total)
    return verdict.split()[0]


@extents
def test_the_longhand_is_held_to_the_numbers_as_typed(extent):
    lists = [
        "0.1 0.2 0.3",
        "1 2",
        "448 448 -448",
        "nan 1",
        "1e-9 -1e-10",
        "0.7 -0.1 3 -17 96 2**-9",
    ]
    lists += ["0.1 -0.1"]
    met = {check_longhand(at, w) for at, _, w in corners("explore_addition", extent, numbers=lists)}
    assert met == {"since", "which", "the", "but"}


def leaf_sets(order):
    sets = [(leaf, 1, hash((leaf,))) for leaf in range(order.n)]  # Least, count, and a checksum.
    for a, b in order.children.tolist():
        sets.append((min(sets[a][0], sets[b][0]), sets[a][1] + sets[b][1], sets[a][2] + sets[b][2]))
    return sets


def check_side_by_side(at, pair, words):
    x, wide = pair.traces[0].inputs, at.accumulate or at.dtype
    if cells := at.numbers.split():
        assert all(
            same(stored(cell, at.dtype), value) for cell, value in zip(cells, x, strict=True)
        )
        named, rounded = check_way_in(words.texts, cells, at.dtype)
        assert named == rounded[:1]
    assert re.match(rf"{len(x):,} {at.dtype} values?\b", words.subtitle)
    assert (f"combined in {wide}" in words.subtitle) == (wide != at.dtype)
    trees, leaves = [trace.order for trace in pair.traces], x.astype(wide)
    changed = np.count_nonzero((leaves.astype(float) != x.astype(float)) & np.isfinite(x))
    assert (f"Converting to {wide} changes {changed:,} value" in " ".join(words.texts)) == bool(
        changed
    )
    nodes = [nodes_of(tree, leaves) for tree in trees]
    roots = [float(each[-1]) for each in nodes]
    results = [stored(root, at.dtype) for root in roots]
    is_rounded = any(
        math.isfinite(a) and a != float(b) for a, b in zip(roots, results, strict=True)
    )
    assert any("at the end" in text for text in words.texts) == is_rounded

    ours, theirs = (
        dict(zip(leaf_sets(t), n, strict=True)) for t, n in zip(trees, nodes, strict=True)
    )
    parted = [(v, theirs[k]) for k, v in ours.items() if k in theirs and v != theirs[k]]
    parted = next((each for each in parted if not same(*each)), None)
    if parted:
        totals = re.search(r"come to (\S+) and (\S+)\.$", words.subtitle).groups()
        assert all(map(reads_as, totals, parted))
    else:
        assert (
            "the same tree" if ours.keys() == theirs.keys() else "the same bits"
        ) in words.subtitle

    overflows = sum(not math.isfinite(each) for each in results) * np.isfinite(x).all()
    figures = re.findall(r"-?(?:\d[\d.e+-]*|\binf\b|\bnan\b)", words.title)
    assert all(map(reads_as, (figures * 2)[:2], results))
    assert figures
    if overflows == 2:
        start = "Both orders overflow"
    elif not same(*results):
        start = "Same values, different sums"
    else:
        start = "The orders part, yet both give" if parted else "Both orders give"
    assert words.title.startswith(start)
    assert words.title.endswith("one overflows") == (overflows == 1)
    assert words.title.endswith("not finite") == (same(*results) and not np.isfinite(x).all())
    return start


@extents
def test_two_trees_are_captioned_by_their_totals(extent):
    few = {
        "first": ["left_fold", "random"],
        "second": ["pairwise", "sharded, 3 ranks"],
        "seed": [0],
    }
    lists = ["", "1", "448 448 -448", "448 448 448 448", "nan 1", "0.1 0.2 0.3 0.7"]
    own = {"first": ["left_fold"], "second": ["right_fold"], "n": [4], "data": ["adversarial"]}
    walks = [
        corners("explore_orders", "some", n=[3, 7, 100, 1000]),
        corners("explore_orders", extent, n=[3, 100], **few),
        corners("explore_orders", extent, numbers=lists, seed=[0], **own),
        corners(
            "explore_orders", "all", numbers=lists[2:4], seed=[0], dtype=["float8_e4m3fn"], **own
        ),
    ]
    # Both trees total the first four, and then the large value swallows the difference.
    hidden = {"numbers": ["2**24 1 1 1 2**60"], "second": ["pairwise"], "dtype": ["float32"]}
    walks.append(corners("explore_orders", "some", seed=[0], accumulate=[""], **own | hidden))
    walks += [corners("explore_orders", "some")] if extent == "all" else []
    assert len({check_side_by_side(*corner) for corner in itertools.chain(*walks)}) == 4


def test_an_overflow_is_not_counted_as_a_rounding():
    trace = orders.left_fold(4).evaluate(np.float16([6e4, 1, 6e4, 1]))
    assert repr(trace).endswith("1 of 3 additions rounded, 2 not finite")
    assert words_in(trace).title == "The sum is inf: it overflows"
    assert words_in(orders.left_fold(2).evaluate([np.inf, 1])).title == "The sum is inf"


@extents
def test_a_revealed_tree_gives_its_functions_bits(extent):
    met, sizes = set(), [4, 24] + [136, 256] * (extent == "all")
    for at, found, words in corners("explore_reveal", extent, n=sizes):
        verdict = "Exact" if at.function == "math.fsum(x)" else "Verified"
        assert words.title.startswith(f"{verdict} after {found.calls:,} calls")
        widths = [each.name for each in found.widths]
        legend = {text.removeprefix("rounded to ") for text in words.texts if "rounded to" in text}
        assert legend == (set(widths) if verdict == "Verified" else set())
        for seed in range(5):
            x = oracles.sensitive(at.n, at.dtype, seed)
            if verdict == "Exact":
                total = oracles.true_sum(x)
            else:
                nodes = [Fraction(float(each)) for each in x]
                for (a, b), width in zip(found.order.children, widths, strict=True):
                    nodes.append(Fraction(float(stored(nodes[a] + nodes[b], width))))
                total = nodes[-1]
            if f"divided by {at.n}" in words.subtitle:
                total = Fraction(float(stored(total / at.n, widths[-1])))
            result = np.asarray(eval(at.function, {"np": np, "wb": wb, "math": math, "x": x}))[()]
            assert_same_bits(stored(total, result.dtype.name), result)
        met.add(verdict)
    assert len(met) == 2


def test_lesson_1_on_what_a_float_holds():
    says(1, "At this size one ulp is worth 2", "`1e-3`, `2**-24` and `0x1.8p3` all work")
    assert np.spacing(np.float32(2**24)) == 2
    for text, value in (("1e-3", 1e-3), ("2**-24", 2**-24), ("0x1.8p3", 12)):
        assert_same_bits(views.explore_bits(number=text).result.value, np.float32(value))
    says(1, "`float8_e4m3fn` has no `inf`, and overflows to NaN")
    assert np.isnan(orders.left_fold(2).evaluate(np.array([448, 448], "float8_e4m3fn")).result)
    says(1, "2049 and 257")
    for dtype, first in (("float16", 2049), ("bfloat16", 257)):
        assert next(k for k in itertools.count(1) if wb.Bits(k, dtype).decimal != k) == first
        assert ml_dtypes.finfo(dtype).nmant + 1 == math.log2(first - 1)


def test_lesson_1_on_the_digits_that_fall_off():
    def folds(numbers, dtype="float32"):
        return [
            float(views.explore_addition(numbers=numbers, dtype=dtype, order=order).result.result)
            for order in ("left_fold", "right_fold")
        ]

    says(1, "see both ones survive", "All three are rounded on the way in", "would not give 0.6")
    assert folds("") == [0, 2]
    found = views.explore_addition(numbers="0.1, 0.2, 0.3").result
    assert repr(found).endswith("3 numbers rounded on the way in")
    assert oracles.true_sum(found.inputs) != Fraction("0.6")
    says(1, "In `float64`, the two folds then disagree")
    assert folds("0.1, 0.2, 0.3", "float64") == [0.6000000000000001, 0.6]
    says(1, "the first sum is 2 and the second is 4", "From the right the sum is 60000")
    assert (folds("2**24, 1, 2, -2**24")[0], folds("2**24, 2, 1, -2**24")[0]) == (2, 4)
    assert folds("60000, 60000, -60000", "float16") == [math.inf, 60000]


def test_lesson_2s_table_of_orders():
    def dealt(x, hands):
        return [loop(x[k::hands]) for k in range(hands)]

    says(2, "8 running totals in each piece of up to 128 values, then pairs")
    says(2, "128 running totals in each piece of 4096 values, halving, then pairs")
    x, add = oracles.sensitive(8192), np.add
    expected = {
        orders.left_fold(8192): functools.reduce(add, x),
        orders.pairwise(8192): oracles.pairwise(x, add),
        orders.halving(8192): oracles.halving(x, add),
        orders.numpy_sum(8192): oracles.pairwise(
            [total for piece in x.reshape(-1, 128) for total in dealt(piece, 8)], add
        ),
        orders.sharded(8192, 4): loop(loop(x.reshape(4, -1).T)),
        orders.grid(8192, 2, 32): oracles.grid(x, add, 2, 32),
        orders.canonical(8192): oracles.canonical(x, add),
    }
    assert len(set(expected.values())) > 4
    assert_same_bits([order.evaluate(x).result for order in expected], list(expected.values()))


def test_lesson_2s_things_to_try():
    says(2, "The nodes turn white", "`1e30, 1, -1e30, 1`, and `left_fold` parts from `pairwise`")
    for numbers, rounds in (("", False), ("1e30, 1, -1e30, 1", True)):
        traces = views.explore_orders(accumulate="float64", numbers=numbers).result.traces
        assert (traces[0].result != traces[1].result) == rounds
        assert [each.errors[each.order.n : -1].any() for each in traces] == [rounds] * 2
    says(2, "`((0+((1+2)+(3+4)))+5)` is one")
    x = np.float32([2**24, 1, 1, 1, 1, -(2**24)])
    assert not wb.Order.parse("((0+((1+2)+(3+4)))+5)").evaluate(x).errors.any()
    says(2, "`((0+2)+(1+3))` and `((0+1)+(2+3))`. They already differ for three values")
    assert (str(orders.halving(4)), str(orders.pairwise(4))) == ("((0+2)+(1+3))", "((0+1)+(2+3))")
    assert [orders.halving(n) == orders.pairwise(n) for n in (2, 3)] == [True, False]
    says(2, "agree for 49 seeds of the 100, and for 17 with `adversarial` data")
    for make, count in ((wb.data.gradient_like, 49), (wb.data.adversarial, 17)):
        inputs = [make(8, seed=seed) for seed in range(100)]
        assert sum(same(loop(x), oracles.pairwise(x, np.add)) for x in inputs) == count
