"""Lessons 7 and 8, and their explorers."""

import collections
import functools
import itertools
import re

import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.lessons.support import corners, extents, says
from tests.oracles import assert_same_bits, bits
from workbench.course import schedules
from workbench.data import Draws
from workbench.emulator.machine.state import Detail
from workbench.emulator.ptx.bytecode import Code
from workbench.views.sheet import Chart

pytestmark = pytest.mark.slow

X = wb.data.cancelling(1024, condition=100)
spread_of = wb.views.explore_schedules.__wrapped__


def possible_sums(x, strategy, blocks):
    """None where there are too many to list."""
    if strategy == "canonical":
        return {oracles.canonical(x, np.add)}
    if strategy != "atomic":
        return {oracles.grid(x, np.add, blocks, 32)}
    if blocks > 4:
        return None
    shares = (x[np.arange(len(x)) // 32 % blocks == block] for block in range(blocks))
    totals = [oracles.grid(each, np.add, 1, 32) for each in shares]
    return {functools.reduce(np.add, each) for each in itertools.permutations(totals)}


@extents
def test_the_histogram_counts_the_sums_that_the_strategy_can_give(extent):
    stops = {"count": [10], "blocks": [2, 32]} if extent == "some" else {"blocks": [1, 2, 3, 32]}
    seen = set()
    for at, spread, words in corners("explore_schedules", extent, **stops):
        x, sums = wb.data.cancelling(1024, 100, seed=at.seed), set(spread.results)
        assert sums <= (possible_sums(x, at.strategy, at.blocks) or sums)
        outcome = f"{len(sums)} different sums" if len(sums) > 1 else "the same bits"
        assert words.title == f"{at.count} emulated schedules give {outcome}"
        said = re.search(r"exact sum.*? is (-?[\d.e+-]*\d)", words.subtitle)[1]
        assert_same_bits(np.float32(said), oracles.exact(x))
        seen.add(len(sums) > 1)
    assert seen == {True, False}


def drift_from(danglings):
    """PageRank again, given the two runs' big sums: each page's distance after each round."""
    sources = Draws(0).below(500, 3000).reshape(1000, 3)
    links = np.float32([np.count_nonzero(sources == page) for page in range(1000)])
    ranks, distances = np.full((2, 1000), np.float32(1 / 1000)), []
    for pair in np.reshape(danglings, (-1, 2, 1)):
        assert np.allclose(pair[:, 0], ranks[:, links == 0].sum(axis=1))
        incoming = oracles.halving((ranks[:, k] / links[k] for k in sources.T), np.add, 4)
        ranks = np.float32(0.85) * (incoming + pair / np.float32(1000)) + np.float32(
            (1 - 0.85) / 1000
        )
        distances.append(np.abs(np.subtract(*ranks.view(np.int32))))
    return np.array(distances)


@extents
def test_the_drift_s_words_hold(extent, monkeypatch):
    sums, real, seen = [], schedules._sum, set()
    monkeypatch.setattr(schedules, "_sum", lambda *given: sums.append(real(*given)) or sums[-1])
    stops = {"rounds": [5]} if extent == "some" else {}
    for at, _, words in corners("explore_drift", extent, **stops):
        distances = drift_from(sums[-2 * at.rounds :])
        counts = np.count_nonzero(distances, axis=1)
        assert repr(at.strategy) in words.subtitle
        seen.add(bool(counts.any()))
        if not counts.any():
            assert words.title == "Two runs agree on every bit of 1,000 pages, in every round"
            continue
        first = np.flatnonzero(counts)[0]
        assert words.title == (
            f"Two runs part in round {first + 1}, and up to {counts.max():,} of 1,000 pages differ"
        )
        assert f"The largest gap is {distances.max()} ulp" in words.subtitle
        assert at.strategy == "atomic"
    assert seen == {True, False}
    says(7, "With any other strategy the runs never part.")


@extents
def test_a_last_bit_spreads_and_is_damped(extent):
    says(7, "then so do hundreds of pages", "stay within a few ulps.")
    for seed in range(0, 100, 3) if extent == "all" else [99]:
        distances = wb.views.explore_drift.__wrapped__(rounds=50, seed=seed).distances
        counts = np.trim_zeros(np.count_nonzero(distances, axis=1), "f")
        assert counts[0] >= 200
        assert distances.max() < 10


def test_a_round_in_which_one_page_differs_has_a_bar_that_shows(monkeypatch):
    heights, distances = [], np.zeros((3, 1000), int)
    distances[1, 0], distances[2] = 1, 1
    monkeypatch.setattr(Chart, "bars", lambda _, __, ___, drawn, ____: heights.extend(drawn))
    wb.views.draw(schedules.Drift("atomic", distances))
    assert heights == [0, 5, 1000]


def atomic(seed, x=X, op="sum", slots=1):
    config = wb.ReductionConfig(slots=slots)
    return wb.run_kernel("atomic", x, op, blocks=8, threads=32, seed=seed, config=config)


def test_only_the_chain_of_the_blocks_totals_changes():
    says(7, "Each block's own total is the same every time.")
    chains = [
        [e.write.values[0] for e in atomic(seed).steps(None) if e.write and e.write.verb == "add"]
        for seed in (0, 1)
    ]
    assert chains[0] != chains[1]
    assert sorted(chains[0]) == sorted(chains[1])
    assert_same_bits(functools.reduce(np.add, chains[1]), atomic(1).result)


def test_the_answers_to_lesson_7():
    says(7, "With two blocks, the explorer shows only one result.", "one, two or three sums")
    assert len(possible_sums(X, "atomic", 2)) == len(set(spread_of(blocks=2).results)) == 1
    assert [len(set(spread_of(blocks=3, seed=seed).results)) for seed in (1, 0, 5)] == [1, 2, 3]
    says(7, "Three blocks have three trees")
    runs = (wb.run_kernel("atomic", X[:96], threads=32, seed=seed) for seed in range(20))
    assert len({str(each.order) for each in runs}) == 3

    says(7, "every order gives the same result. The same holds for integer sums.")
    whole = (X * 1e6).astype(np.int32)
    assert {atomic(seed, op="max").result for seed in range(5)} == {X.max()}
    assert {atomic(seed, whole).result for seed in range(5)} == {whole.sum()}

    says(7, "Four. Each slot then gets two blocks", "its tree follows the schedule")
    assert len({str(atomic(seed, slots=4).order) for seed in range(8)}) == 1
    for slots in (1, 2, 3):
        assert len({atomic(seed, slots=slots).result for seed in range(8)}) > 1


def test_places_matter_to_the_canonical_kernel_and_not_to_the_exact_one():
    says(7, "`canonical` | the values, and their places in the array", "`exact` | the values alone")
    layouts = X, X[::-1], np.sort(X)
    assert len({wb.run_kernel("canonical", x).result for x in layouts}) > 1
    assert {wb.run_kernel("exact", x).result for x in layouts} == {oracles.exact(X)}


def instructions(kernel, x):
    """By their code and their width."""
    counts = collections.Counter()

    def listen(machine, journal):
        counts.update(machine.code[["code", "bits"]][journal["pc"]].tolist())

    wb.run_kernel(kernel, x, blocks=1, threads=64).launches[0].replay(Detail.EVERYTHING, listen)
    return counts


def test_where_the_instructions_go():
    says(
        8, "It loads as many values as `last_block`", "most of the arithmetic on indices goes away"
    )
    x = wb.data.gradient_like(1 << 15)
    tiled, strided, exact = (instructions(k, x) for k in ("canonical", "last_block", "exact"))
    assert tiled[Code.LOAD, 32] == pytest.approx(strided[Code.LOAD, 32], rel=0.02)
    whole = [
        sum(n for (code, _), n in e.items() if code < Code.FLOAT_ADD) for e in (tiled, strided)
    ]
    assert whole[0] < whole[1] / 2
    says(8, "The exact one does its arithmetic in `float64`")
    assert exact[Code.FLOAT_ADD, 64] >= len(x) // 32
    assert not exact[Code.FLOAT_ADD, 32]


def test_the_cures_and_the_answers_to_lesson_8():
    x = wb.data.cancelling(20_000, condition=1000)
    says(8, "here 4096 values", "`wb.norm` is the root of a canonical sum of squares")
    assert_same_bits(wb.run_kernel("canonical", x).result, oracles.canonical(x, np.add))
    assert_same_bits(wb.norm(x), np.sqrt(oracles.canonical(x * x, np.add)))

    says(
        8, "For 16,384 values that is 8192", "A cut at 8000 makes another tree, and here other bits"
    )
    cuts = [wb.reduce(x[:cut]) + wb.reduce(x[cut:16384]) for cut in (8192, 8000)]
    assert cuts[0] == oracles.canonical(x[:16384], np.add) != cuts[1]

    says(8, "No. Each part was rounded before the two met.", "That can be cut anywhere.")
    true = oracles.exact(x)
    assert wb.exact_sum(x[:8000]) + wb.exact_sum(x[8000:]) != true
    for cut in (0, 1, 8000, 19_999):
        merged = wb.ExactSum().add(x[:cut]).merge(wb.ExactSum().add(x[cut:]))
        assert_same_bits(merged.result("float32"), true)

    says(8, "Behind, they change nothing.", "`412033fb`. `wb.exact_sum` ignores both.")
    behind, in_front = np.pad(x, (0, 100)), np.pad(x, (100, 0))
    assert bits(wb.reduce(behind)) == bits(wb.reduce(x))
    assert wb.reduce(in_front).view(np.uint32) == 0x412033FB != wb.reduce(x).view(np.uint32)
    assert wb.exact_sum(behind) == wb.exact_sum(in_front) == true
