"""Lesson 6 and its stepper, held against warps that are worked out here, lane by lane."""

import collections
import functools
import re

import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.lessons.support import corners, extents, says, shown
from tests.oracles import assert_same_bits, bits
from tests.pictures import words_in
from workbench import views
from workbench.course.schedules import _steps

pytestmark = pytest.mark.slow

STEPPED = ["warp_falling", "warp_rising", "warp_butterfly", "block_tree", "block_shuffle"]
STEPPED += ["atomic", "last_block", "cooperative", "software_barrier"]
FALLING = 16, 8, 4, 2, 1


def values_of(kernel):
    return [index % 9 + 1 for index in range(32 if kernel.startswith("warp") else 64)]


def five_shuffles(kernel, values):
    """For each: the values, the lanes that are live, those whose take is, and the tree's share.

    All data is positive, so a lane holds some unless it holds 0.
    """
    offsets = FALLING[::-1] if kernel == "warp_rising" else FALLING
    is_swap = kernel == "warp_butterfly"
    sources = [[k ^ by if is_swap else k + by * (k + by < 32) for k in range(32)] for by in offsets]
    states = [values]
    for source in sources:
        states.append([states[-1][k] + states[-1][source[k]] for k in range(32)])
    needed, in_tree, found = set(range(32)) if is_swap else {0}, {0}, []
    for source, state in zip(sources[::-1], states[-2::-1], strict=True):
        takes = {k for k in needed if state[source[k]]}
        additions = sum(bool(state[k] and state[source[k]]) for k in in_tree)
        needed, in_tree = (lanes | {source[k] for k in lanes} for lanes in (needed, in_tree))
        found.append((state, {k for k in needed if state[k]}, takes, additions))
    return found[::-1]


@functools.cache
def shuffles_of(kernel, block, warp):
    x = values_of(kernel)
    own = x[32 * (block + warp) :][:32]
    totals = [sum(x[:32]), sum(x[32:])] if kernel == "block_shuffle" else [sum(own)]
    return five_shuffles(kernel, own) + five_shuffles(kernel, (totals + [0] * 32)[:32])


def expected_shuffle(kernel, steps, step):
    who = step.block, step.shuffle.warp
    earlier = [e for e in steps[: step.number] if e.shuffle and (e.block, e.shuffle.warp) == who]
    return shuffles_of(kernel, *who)[len(earlier)]


@pytest.mark.parametrize("kernel", STEPPED)
def test_just_the_lanes_whose_data_reaches_a_result_are_live(kernel):
    steps = _steps(kernel, 1)
    for step in (each for each in steps if each.shuffle):
        values, live, takes, additions = expected_shuffle(kernel, steps, step)
        assert step.shuffle.values.tolist() == values
        assert set(np.flatnonzero(step.shuffle.is_live)) == live
        assert set(np.flatnonzero(step.shuffle.counts)) == takes
        assert step.shuffle.additions == additions


def cell(step, name, index, block):
    if name != "shared memory":
        return {each.name: each.first for each in step.arrays}[name][index]
    return (step.shared if step.block == block else step.neighbour)[index]


def check_words(kernel, steps, step, words):
    """Returns the kind of title that it was."""
    x, is_grid = values_of(kernel), kernel in STEPPED[5:]
    where = f" of block {step.block}" if is_grid else ""
    assert words.subtitle.startswith(f"Step {step.number} of an emulated run: ")
    assert f"of the tree's {len(x) - 1} additions done" in words.subtitle
    if step is steps[-1]:
        assert words.title == f"The kernel has ended, with the result {sum(x)}"
        assert f": {len(x) - 1} of" in words.subtitle
        return "end"
    line = step.location.text
    assert any(line[:40] in each for each in words.texts)
    if step.shuffle:
        _, _, takes, additions = expected_shuffle(kernel, steps, step)
        assert "shuffle" in line
        said = re.fullmatch(rf"Warp {step.shuffle.warp}{where} shuffles, (.*)", words.title)[1]
        if not additions:
            assert said == "but no two parts of the sum meet"
            return "idle shuffle"
        assert said.startswith(f"for {additions} more addition")
        assert ("and others beside it" in said) == (len(takes) > additions)
        return "swap" if len(takes) > additions else "shuffle"
    if words.title.endswith("has reached a barrier"):
        assert "sync" in line
        assert words.title.startswith(f"Block {step.block}" if is_grid else "The block")
        return "barrier"
    said, is_last = (
        words.title.removesuffix(last := ", which completes the result"),
        last in words.title,
    )
    index = {"last_block": 2, "cooperative": 2, "software_barrier": 2}.get(kernel, 0)
    assert is_last == (
        cell(step, step.arrays[0].name, index, 0)
        == sum(x)
        != cell(steps[max(step.number - 1, 0)], step.arrays[0].name, index, 0)
    )
    if many := re.fullmatch(r"Warp (\d) stores (\d+) values in (.*)", said):
        first = 32 * int(many[1])
        stored = [cell(step, many[3], first + k, 0) for k in range(int(many[2]))]
        size = len(x) if step.number < 2 else 1 if is_last else int(many[2])
        assert stored == [sum(x[(first + k) % size :: size]) for k in range(int(many[2]))]
        return "stores"
    pattern = rf"Thread \d+{where} (stores|atomically adds) (\d+) (?:in|to) "
    found = re.fullmatch(pattern + r"(?:(\w+)\[(\d+)\]|place (\d+) of (shared memory))", said)
    place = found[3] or found[6], int(found[4] or found[5]), step.block
    before = cell(steps[step.number - 1], *place) if found[1] != "stores" else 0
    assert cell(step, *place) == before + int(found[2])
    assert int(found[2]) in (1, sum(x[:32]), sum(x[32:]), sum(x))
    assert ("atomic" in line) == (found[1] != "stores")
    assert kernel == "atomic" or (found[3] or "shared") + "[" in line or f"({found[3]}," in line
    return found[1]


@extents
def test_the_stepper_s_words_hold_at_its_corners(extent):
    for at, step, words in corners("explore_steps", extent):
        check_words(at.kernel, _steps(at.kernel, at.seed), step, words)


@extents
def test_its_words_hold_at_each_kind_of_step(extent):
    kinds, seen = set(), set()
    for kernel in STEPPED if extent == "all" else ("warp_butterfly", "atomic"):
        for step in (steps := _steps(kernel, 2)):
            key = kernel, step.location, step.shuffle and min(step.shuffle.additions, 1)
            if extent == "all" or key not in seen or step.write:
                kinds.add(check_words(kernel, steps, step, words_in(step)))
            seen.add(key)
    assert kinds == {
        "end",
        "idle shuffle",
        "swap",
        "shuffle",
        "barrier",
        "stores",
        "atomically adds",
    }


def test_the_slider_reaches_both_blocks_their_atomics_and_the_end():
    explorer = views.explore_steps(kernel="atomic")
    assert [name for _, name in explorer.controls["kernel"].options] == STEPPED
    explorer.controls["step"].value = explorer.controls["step"].max
    assert (explorer.result.results.tolist(), shown(explorer)[0]) == ([316], "")
    atomics = [e.block for e in _steps("atomic", 0) if e.write and e.write.verb == "add"]
    assert sorted(atomics) == [0, 1]
    explorer.controls["kernel"].value = "warp_rising"
    assert (explorer.result.results.tolist(), shown(explorer)[0]) == ([150], "")


def test_following_every_block_only_adds_steps():
    x = wb.data.gradient_like(200)
    for kernel in ("last_block", "multi_launch"):
        run = wb.run_kernel(kernel, x, blocks=3, threads=64, seed=4)
        *whole, end = run.steps(None)
        assert_same_bits(end.results[0], run.result)
        assert [each.write.is_result for each in whole if each.write].count(True) == 1
        for block in range(3):
            own = [each for each in whole if each.block == block and not each.write]
            alone = run.steps(block)[:-1]
            assert [(e.location, bits(e.shared)) for e in own] == [
                (e.location, bits(e.shared)) for e in alone
            ]


def test_several_slots_are_not_called_the_result():
    config = wb.ReductionConfig(slots=2)
    steps = wb.run_kernel("atomic", np.ones(96, "f4"), threads=32, config=config).steps(None)
    assert not any(each.write.is_result for each in steps if each.write)
    assert steps[-1].results.tolist() == [64, 32]
    assert words_in(steps[-1]).title.endswith("with 2 totals for the host to combine")


def test_what_the_lesson_says_of_each_kernel_s_steps():
    def live(kernel):
        return [int(e.shuffle.is_live.sum()) for e in _steps(kernel, 0) if e.shuffle]

    says(6, "Both do 31 useful additions in five steps", "fewer and fewer of them matter")
    assert live("warp_falling") == live("warp_rising") == [32, 16, 8, 4, 2]
    says(6, "so all of them end with it")
    assert _steps("warp_butterfly", 0)[-1].arrays[0].first.tolist() == [150] * 32
    says(6, "with two totals only the last shuffle joins anything", "The tree stays the same.")
    runs = [_steps("block_shuffle", seed) for seed in range(3)]
    assert [e.shuffle.additions for e in runs[0] if e.shuffle][-5:] == [0, 0, 0, 0, 1]
    assert runs[0][0].order == runs[1][0].order == runs[2][0].order
    assert len({tuple(map(repr, each)) for each in runs}) > 1
    says(6, "no shuffles, and a barrier for each level")
    lines = collections.Counter(e.location.text for e in _steps("block_tree", 0)[:-1])
    assert (lines["cuda.syncthreads()"], live("block_tree")) == (1 + 6, [])
    says(6, "under some schedules block 0 adds the two totals, and under others block 1")
    assert {_steps("last_block", seed)[-2].block for seed in range(6)} == {0, 1}


def test_the_answers_to_lesson_6():
    x = wb.data.gradient_like(10_000)
    says(6, "`block_tree` starts by adding thread 32's value to thread 0's", "and here it does")
    tree, shuffled = (wb.run_kernel(k, x[:64], threads=64) for k in ("block_tree", "block_shuffle"))
    assert "(0+32)" in str(tree.order)
    assert_same_bits(tree.result, oracles.halving(x[:64], np.add))
    assert_same_bits(shuffled.result, oracles.grid(x[:64], np.add, 1, 64))
    assert tree.result != shuffled.result

    says(6, "That of `warp_falling`.", "every lane builds the same tree")
    falling, rising, swapped = (wb.run_kernel(each, x[:32]) for each in STEPPED[:3])
    assert swapped.order == falling.order != rising.order
    assert bits(swapped.steps()[-1].arrays[0].first) == bits(np.full(32, falling.result))

    says(6, "No: `bfcec9b0` and `bfcec9b1`.", "thread `t` takes element `t`, and then jumps on")
    for blocks, threads, pattern in ((6, 64, 0xBFCEC9B0), (3, 128, 0xBFCEC9B1)):
        result = wb.run_kernel("last_block", x, blocks=blocks, threads=threads).result
        assert_same_bits(result, oracles.grid(x, np.add, blocks, threads))
        assert result.view(np.uint32) == pattern
