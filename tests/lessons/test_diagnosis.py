"""Lessons 12 to 14, and the pictures of what `reveal`, `diff` and `explain` found."""

import collections
import functools
import math
import re
import runpy
from unittest import mock

import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.lessons.support import NOTEBOOKS, corners, extents, says
from tests.oracles import bits
from tests.pictures import words_in
from workbench.views.sheet import Chart

FUNCTIONS = {
    "np.sum(x)": np.sum,
    "np.mean(x)": np.mean,
    "np.cumsum(x)[-1]": lambda x: np.cumsum(x)[-1],
    "x.reshape(-1, 4).sum(0).sum()": lambda x: x.reshape(-1, 4).sum(0).sum(),
    "x.reshape(4, -1).sum(1).sum()": lambda x: x.reshape(4, -1).sum(1).sum(),
    "wb.reduce(x)": wb.reduce,
    "math.fsum(x)": math.fsum,
}
FIT = NOTEBOOKS[13].with_name("fit.py")


def along_the_tree(found, x):
    """The drawn tree, with each addition rounded to the format that its dot is coloured by."""
    values = list(x)
    for (a, b), width in zip(found.order.children, found.widths, strict=True):
        values.append(
            oracles.nearest(oracles.true_sum([float(values[k]) for k in (a, b)]), width.name)
        )
    return values[-1]


@pytest.mark.slow
@extents
def test_a_revealed_tree_gives_the_functions_bits(extent):
    met = set()
    for at, found, words in corners("explore_reveal", extent):
        x = wb.data.gradient_like(at.n, at.dtype, seed=5)
        result = FUNCTIONS[at.function](x)
        met.add(verdict := words.title.split()[0])
        if verdict == "Exact":
            assert bits(result) == bits(oracles.exact(x, "float64"))
            assert not words.texts
            continue
        total = along_the_tree(found, x)
        if divided := re.search(r"then divided by (\d+)", words.subtitle):
            total = oracles.nearest(oracles.true_sum(total) / int(divided[1]), total.dtype)
        assert bits(result) == bits(oracles.nearest(float(total), result.dtype))
        legend = {each for each in words.texts if each.startswith("rounded to")}
        assert legend == {f"rounded to {each.name}" for each in found.widths}
    assert met == {"Verified", "Exact"}


@pytest.mark.slow
def test_numpys_methods():
    says(12, "change its method at 8 values, and again past 128", "one running total at every size")
    says(12, "In float16 it does the same, but adds in a wider format.")

    def in_lanes(items, add):
        return oracles.pairwise([functools.reduce(add, items[k::8]) for k in range(8)], add)

    def ways(n, dtype, wide):
        inputs = [wb.data.adversarial(n, dtype, seed) for seed in range(12)]
        add = oracles.combiner("sum", wide)
        sums = {"fold": lambda x: functools.reduce(add, x)}
        sums |= {"lanes": lambda x: in_lanes(x, add)} if n >= 8 else {}
        return [
            name
            for name, total in sums.items()
            if all(bits(x.sum()) == bits(total(x.astype(wide)).astype(dtype)) for x in inputs)
        ]

    sizes = (7, 8, 128, 136)
    assert [ways(n, "float32", "float32") for n in sizes] == [["fold"], ["lanes"], ["lanes"], []]
    assert [ways(n, "bfloat16", "bfloat16") for n in sizes] == [["fold"]] * 4
    for n in sizes:
        half = wb.reveal(np.sum, n, "float16")
        assert half.order == wb.reveal(np.sum, n).order
        assert {each.name for each in half.widths} == {"float32"}


@pytest.mark.slow
def test_the_exercises_on_revealing():
    says(12, "6, 5, 4, 3, 2, 1, 0.", "With `axis=1`, leaves 1, 2 and 3", "leaves 4, 8 and 12")
    probes = np.ones((7, 8), np.float32)
    probes[:, 0], probes[range(7), range(1, 8)] = 2.0**100, -(2.0**100)
    assert [np.cumsum(x)[-1] for x in probes] == [6, 5, 4, 3, 2, 1, 0]
    for axis, first in ((1, "(((0+1)+2)+3)"), (0, "(((0+4)+8)+12)")):
        found = wb.reveal(lambda x, axis=axis: x.reshape(4, 4).sum(axis=axis).sum(), 16)
        assert first in str(found.order)


def bars_of(result):
    with mock.patch.object(Chart, "bars", autospec=True) as bars:
        words = words_in(result)
    return words, [dict(zip(c.args[1], c.args[3], strict=True)) for c in bars.call_args_list]


def test_a_bar_of_a_diff_runs_up_to_the_next_power_of_two():
    steps = [0, 1, 2, 3, 4, 7, 8, 40]
    x = np.ones(8, np.float32)
    words, [bars] = bars_of(wb.diff(x, oracles.from_bits(np.add(bits(x), steps), "float32")))
    assert words.title == "7 of 8 elements differ, by up to 40 ulps"
    assert "ulps apart: each bar runs up to the next power of two" in words.texts
    assert bars == collections.Counter(int(math.log2(each)) for each in steps if each)


@pytest.mark.parametrize(("a", "b"), [([np.nan, 0.0, np.inf], [1.0, -0.0, 1.0]), ([1, 2], [1, 3])])
def test_a_diff_with_no_ulps_draws_no_empty_chart(a, b):
    words, bars = bars_of(wb.diff(np.array(a), np.array(b)))
    assert (bars, "No difference here can be counted in ulps." in words.texts) == ([], True)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3000,), (2, 3000)])
def test_an_explanation_says_what_its_bars_hold(shape):
    x = wb.data.well_behaved(math.prod(shape), "float16").reshape(shape)
    found = wb.explain(x, x.sum(-1))
    words, [bars] = bars_of(found)
    [note] = [each for each in words.texts if each.startswith("The bars count")]
    counted, hidden = map(int, re.findall(r"\d+", note.replace(",", "")))
    assert (counted, counted + hidden) == (sum(bars.values()), len(found.landings))
    assert ("for the first" in note) == (len(shape) == 2)


@pytest.fixture
def rows():
    return wb.data.gradient_like(1000 * 64).reshape(1000, 64)


def fit_with(total, folder):
    path = folder / f"fit{len(list(folder.iterdir()))}.py"
    path.write_text(FIT.read_text().replace("errors.sum(axis=0)", total))
    return runpy.run_path(str(path), {"wb": wb})["fit"]


@pytest.mark.slow
def test_where_the_fits_part(rows):
    says(13, "every line that was compared wrote the same bits", "in the first of them")
    says(13, "The old run folded from the left, and the new one added pairwise.")
    fit, columns = runpy.run_path(str(FIT))["fit"], np.asfortranarray(rows)
    found = wb.first_divergence(lambda: fit(rows), lambda: fit(columns))
    words = words_in(found)
    assert FIT.read_text().splitlines()[found.line - 1].strip() == words.subtitle
    assert not any("stands for several" in each for each in words.texts)
    shares = found._search.spread
    first = min(number for number, share in shares.items() if share > 0)
    errors = np.clip(-rows, -1, 1)
    folded, paired = np.cumsum(errors, axis=0)[-1], np.float32([x.sum() for x in errors.T.copy()])
    assert first == found._search.finding.match.a
    assert shares[first] == np.not_equal(bits(folded), bits(paired)).mean()
    assert (
        bits(errors.sum(0))
        == bits(folded)
        != bits(paired)
        == bits(np.asfortranarray(errors).sum(0))
    )
    words = words_in(found.explanation)
    assert words.title.endswith(f": {folded[0]!s} and {paired[0]!s}")
    assert {"left_fold, for result [0]", "numpy_sum, for result [0]"} < set(words.texts)


def test_a_long_run_says_that_its_marks_stand_for_several_lines():
    def count():
        total = np.zeros(1)
        for step in range(400):
            total = total + step
        return total

    assert any("stands for several" in t for t in words_in(wb.first_divergence(count, count)).texts)


@pytest.mark.slow
def test_the_exercises_on_two_runs(rows, tmp_path):
    says(13, "blames no order", "that this shows at the sum", "none can be that far off")
    fit, third = runpy.run_path(str(FIT))["fit"], rows[:-1]
    found = wb.first_divergence(lambda: fit(rows), lambda: fit(third))
    assert found.explanation is None
    assert "`rows` (shapes (1000, 64) and (999, 64)) already differs" in repr(found)
    assert "It shows at fit.py:13" in repr(found)
    explained = wb.explain(rows[:, 0], third[:, 0].sum())
    assert (explained.matches, explained.verdict) == ([], "bug")
    says(13, "a small bug can hide within the bound")
    assert (
        wb.explain(rows[:, 0], np.delete(rows[:, 0], abs(rows[:, 0]).argmin()).sum()).verdict
        != "bug"
    )

    says(13, "It does, and it gives the old bits.", "it changes the results once")
    copied = fit_with("np.ascontiguousarray(errors).sum(axis=0)", tmp_path)
    reduced, columns = fit_with("wb.reduce(errors, axis=0)", tmp_path), np.asfortranarray(rows)
    assert bits(copied(rows)) == bits(copied(columns)) == bits(fit(rows))
    assert bits(reduced(rows)) == bits(reduced(columns)) != bits(fit(rows))


def test_padding_moves_a_fixed_number_of_splits_but_not_splits_of_a_fixed_size():
    says(14, "Padding moves the cuts", "Splits of a fixed *size* would not move.")
    says(14, "finds this with appended zeros, and `wb.reduce` passes the same check")

    def in_splits(w, shape):
        return np.cumsum(np.cumsum(w.reshape(shape), axis=1)[:, -1])[-1]

    weights = wb.data.well_behaved(4096)
    padded = np.pad(weights, (0, 1024))
    assert bits(in_splits(weights, (8, -1))) != bits(in_splits(padded, (8, -1)))
    assert bits(in_splits(weights, (-1, 512))) == bits(in_splits(padded, (-1, 512)))
    wb.verify_deterministic(lambda: in_splits(weights, (8, -1)))
    assert not wb.check_invariance(
        lambda w: w.reshape(8, -1).sum(1).sum(), weights, changes="zeros"
    )
    assert wb.check_invariance(wb.reduce, weights, changes="zeros")


def test_what_the_mode_refuses_and_what_it_leaves_alone():
    says(14, "The first. It is the same from run to run, but its bits follow the launch shape.")
    says(14, "a maximum is the same in every order", "cannot change the order of `np.sum`")
    x = wb.data.adversarial(5000)

    def last_block(blocks, seed):
        return bits(
            wb.grid_reduce(x, strategy="last_block", blocks=blocks, seed=seed, backend="emulator")
        )

    assert last_block(2, 0) == last_block(2, 1) != last_block(3, 0)
    outside = np.sum(x)
    with wb.deterministic():
        with pytest.raises(wb.NondeterminismError, match="launch shape"):
            last_block(2, 0)
        assert bits(wb.grid_reduce(x, "max", strategy="atomic")) == bits(x.max())
        assert bits(np.sum(x)) == bits(outside) != bits(wb.reduce(x))


def test_the_lesson_shows_every_flag_change_what_happens():
    flags = list(vars(wb.DeterministicConfig()))
    printed = re.findall(r'"(\w+)=(False|True) +(.*)\\n"', NOTEBOOKS[14].read_text("utf-8"))
    assert {flag for flag, _, _ in printed} == set(flags)
    for off, on in zip(printed[::2], printed[1::2], strict=True):
        assert (off[0], off[1], on[1]) == (on[0], "False", "True")
        assert off[2] != on[2]
