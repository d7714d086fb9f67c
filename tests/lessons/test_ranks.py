"""Lessons 4, 15 and 16, and the explorers of sums across ranks."""

import itertools
import re
import shutil

import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.lessons.sums import code_of, differing, loop, nodes_of
from tests.lessons.support import NOTEBOOKS, corners, extents, says, title
from tests.oracles import assert_same_bits
from tests.pictures import words_in
from workbench import views
from workbench.shards import Collective, counter_example

MISTAKES = ("arrival_order", "scale_first", "divide")


def test_arrivals_move_nothing_but_the_world_and_the_mistakes_do():
    first, shuffled = views.explore_shards().result, views.explore_shards(seed=5, chunk=1).result
    assert first.messages != shuffled.messages
    assert_same_bits(shuffled.result, first.result)
    assert not len(shuffled.changed)
    for settings in ({"world": 4}, {"method": "scale_first"}, {"method": "arrival_order"}):
        explorer = views.explore_shards(**settings)
        moved = np.flatnonzero(explorer.result.result != first.result)
        assert title(explorer) == f"{len(moved)} of 20 elements change their bits"


def at_least_float32(dtype):
    return "float64" if dtype == "float64" else "float32"


def mean(ranks, wide, method="rank fold"):
    """Down the first axis, and left in the format that it is added in."""
    terms, count = ranks.astype(wide), np.array(len(ranks), wide)
    share = np.ones_like(count) / count
    if method == "scale_first":
        return loop(terms * share)
    return loop(terms) / count if method == "divide" else loop(terms) * share


def dealt(samples, world):
    wide = at_least_float32(samples.dtype)
    return np.array([mean(own, wide) for own in np.split(samples, world)]).astype(samples.dtype)


def check_exchange(at, exchange, words):
    samples = wb.data.gradient_like(24 * at.n, at.dtype).reshape(24, at.n)
    wide = at.dtype if at.accumulate == "same" else at.accumulate or at_least_float32(at.dtype)
    ranks = terms = dealt(samples, at.world)
    if at.method == "arrival_order":
        senders = [[] for _ in range(at.n)]
        for sender, _, start, length in exchange.messages:
            for each in senders[start : start + length]:
                each.append(sender)
        terms = np.take_along_axis(ranks, np.transpose(senders), 0)
    sums = mean(terms, wide, at.method), mean(ranks, wide), mean(dealt(samples, 6), wide)
    result, fold, first = (each.astype(at.dtype) for each in sums)
    assert_same_bits(exchange.result, result)
    moved, alone = differing(result, first).sum(), differing(result, fold).sum()
    assert words.title.startswith(
        f"{moved} of {at.n:,} " if moved else f"All {at.n:,} elements keep"
    )
    against = "fold_ranks on one machine" if at.world == 6 else "the rank fold in a world of 6"
    assert re.fullmatch(
        rf"An emulated world of {at.world} .*, compared with {against}\.", words.subtitle
    )
    assert ("in a world of 6" in repr(exchange).splitlines()[0]) == (at.world != 6)

    notes, is_mistake = " ".join(words.texts), at.method in MISTAKES
    assert (f"alone changes {alone} of {at.n:,}" in notes) == (is_mistake and at.world != 6)
    hidden, is_order = differing(*sums[:2]).sum(), at.method == "arrival_order"
    reasons = {
        "only one order": is_order and at.world < 3,
        "is a power of two": not is_order and at.world in (1, 2, 4, 8),
        "luck": wide == at.dtype,
        "hides that": hidden,
        "the same sum both ways": True,
    }
    expected = [why for why, holds in reasons.items() if holds and is_mistake and not alone][:1]
    assert [why for why in reasons if why in notes] == expected
    if expected == ["hides that"]:
        assert (
            f"add in {wide}. There the mistake changes {hidden}, but rounding to {at.dtype}"
            in notes
        )
    return expected


@extents
def test_an_exchange_is_captioned_by_what_moves_and_why_not(extent):
    sizes = [4, 20] + [1000] * (extent == "all")
    few = {"seed": [0], "chunk": [0], "n": [4], "method": MISTAKES}
    walks = [
        corners("explore_shards", "some", n=[4, 100], world=[1, 2, 3, 4, 6, 8, 12]),
        corners(
            "explore_shards",
            "all",
            world=[2, 6],
            dtype=["float32", "float16"],
            accumulate=[""],
            **few,
        ),
    ]
    if extent == "all":
        walks.append(
            corners("explore_shards", extent, n=sizes, world=[1, 6, 12], seed=[99], chunk=[0, 1])
        )
    assert len({why for corner in itertools.chain(*walks) for why in check_exchange(*corner)}) == 5


def test_an_exchange_that_overflows_says_so():
    exchange = wb.shards.emulate_world(np.float16([[6e4, 1], [6e4, 1]]))
    assert words_in(exchange).title == "All 2 elements keep their bits; 1 is not finite"


def all_reduce(at, samples, **changed):
    """Each element goes down the tree that the model names for it."""
    world, scaling = changed.get("world", at.world), changed.get("scaling", at.scaling)
    model = Collective(at.algorithm, bucket=changed.get("bucket", at.bucket or None))
    terms = dealt(samples, world).astype(at.accumulate or samples.dtype)
    is_ours = (at.algorithm, scaling) == ("rank_fold", "after")
    count = np.array(world, terms.dtype if is_ours else at_least_float32(terms.dtype))

    def scaled(x):
        wide = x.astype(count.dtype)
        return (wide / count if "divide" in scaling else wide * (1 / count)).astype(x.dtype)

    terms = scaled(terms) if "before" in scaling else terms
    trees = [model.order(world, 48, k, samples.dtype) for k in range(48)]
    totals = np.array([nodes_of(tree, terms[:, k])[-1] for k, tree in enumerate(trees)])
    return (totals if "before" in scaling else scaled(totals)).astype(samples.dtype), trees


def check_routes(at, routes, words):
    if at.values == "large":
        samples = (wb.data.well_behaved(24 * 48) * 2**15).astype(np.float16).reshape(24, 48)
    else:
        samples = wb.data.gradient_like(24 * 48, at.values).reshape(24, 48)
    result, trees = all_reduce(at, samples)
    assert_same_bits(routes.result, result)
    wide, lost, count = at.accumulate or samples.dtype, np.isinf(result).sum(), len(set(trees))
    if lost:
        assert re.fullmatch(f"{lost} of 48 elements overflows? when added in {wide}", words.title)
    elif count > 1:
        assert words.title == f"48 elements are added in {count} different orders"
    else:
        assert words.title == "Every element is added in the same order"
    assert re.search(rf", in {wide} \((order|not) held against", words.subtitle)

    turned = {"after": "before", "before": "after", "divide": "divide_before"}.get(
        at.scaling, "divide"
    )
    ours = mean(dealt(samples, at.world), "float32").astype(samples.dtype)
    first = next(k for k, text in enumerate(words.texts) if text.startswith("buckets of"))
    names, counts = words.texts[first : first + 4], words.texts[first + 4 : first + 8]
    assert names[2:] == ["scaling " + ("before" if "before" in turned else "after"), "wb.allreduce"]
    bucket, world = (int(name.split()[-1]) for name in names[:2])
    settings = {"bucket": bucket}, {"world": world}, {"scaling": turned}
    others = [*(all_reduce(at, samples, **each)[0] for each in settings), ours]
    assert counts == [str(differing(each, result).sum()) for each in others]

    note = "".join(text for text in words.texts if text.startswith("Unlike this model"))
    if at.algorithm == "rank_fold" or lost:
        assert ("adds in float32" in note) == (wide != "float32")
        assert ("multiplies by 1/world after" in note) == (at.scaling != "after")
        assert note.endswith(f": {np.isinf(ours).sum()} of its 48 elements overflow.") == bool(lost)
        assert note or not differing(ours, result).any()
    return "overflow" if lost else count > 1


@extents
def test_an_all_reduce_is_captioned_by_its_results(extent):
    fold = {"algorithm": ["rank_fold"], "world": [6], "values": ["large", "float32"]}
    walks = [
        corners("explore_collectives", "some", world=[2, 3, 4, 6, 8, 12]),
        corners("explore_collectives", "all", bucket=[0], element=[0], accumulate=[""], **fold),
    ]
    if extent == "all":
        walks.append(corners("explore_collectives", extent, element=[47], bucket=[0, 16]))
    assert len({check_routes(*corner) for corner in itertools.chain(*walks)}) == 3


def test_lesson_4s_things_to_try():
    says(4, "they are repeatable, but they are other sums")
    says(4, "in these 20 elements its spare digits hide the mistake", "and it shows again")
    explore = views.explore_shards.__wrapped__
    for method in MISTAKES:
        first, shuffled = (explore(method=method, seed=seed) for seed in (0, 1))
        assert differing(first.result, shuffled.result).any() == (method == "arrival_order")
        narrow = [explore(method=method, dtype="float16", accumulate=k) for k in ("", "same")]
        assert [bool(len(each.changed)) for each in (first, *narrow)] == [True, False, True]


def test_lesson_4s_exercises():
    gradients = wb.data.gradient_like(6000).reshape(6, 1000)
    says(4, "For 2 and 4.", "once the scaled values fall among the subnormals")
    moved = {k: len(counter_example(gradients[:k], "scale_first").changed) for k in range(2, 7)}
    assert [world for world, count in moved.items() if not count] == [2, 4]
    assert len(counter_example(gradients[:2] * np.float32(2**-125), "scale_first").changed)
    says(4, "Two ranks give one result", "Three give 20 results in 20 runs")
    for world, count in ((2, 1), (3, 20)):
        ranks = gradients[:world]
        runs = [counter_example(ranks, "arrival_order", chunk=64, seed=s) for s in range(20)]
        assert len({run.result.tobytes() for run in runs}) == count
    says(4, "The first three ranks own one element each, and the last two own none")
    assert [shard.len for shard in wb.shard_plan(3, 5)] == [1, 1, 1, 0, 0]


def test_lesson_15s_things_to_try():
    explore = views.explore_collectives.__wrapped__
    says(15, "watch the tree turn", "A change of bucket size moves the chunks")
    assert explore(element=7).trace.order != explore(element=8).trace.order
    assert explore().changes["buckets of 24"].any()
    says(15, "scaling these `float32` values first changes the bits unless the world is a power")
    for world in (2, 3, 4, 6, 8, 12):
        assert explore(world=world).changes["scaling before"].any() == (world % 3 == 0)
    says(15, "No order escapes, not even `rank_fold`", "A wider accumulator mends both")
    for algorithm in ("gloo", "ring", "binomial_tree", "recursive_doubling", "rank_fold"):
        assert np.isinf(explore(algorithm=algorithm, values="large").result).all()
        assert np.isfinite(
            explore(algorithm=algorithm, values="large", accumulate="float32").result
        ).all()


def test_lesson_15s_exercises():
    gradients = wb.data.gradient_like(15_000).reshape(5, 3000)
    says(15, "so every algorithm matches", "It takes four.")
    found = wb.explain(gradients[:2], Collective("gloo").replay(gradients[:2]))
    every = {"gloo", "ring", "binomial_tree", "recursive_doubling", "rank_fold"}
    assert {each.algorithm for each in found.matches} == every
    tree, fold = Collective("binomial_tree"), Collective("rank_fold")
    assert [tree.order(k, 1, 0) == fold.order(k, 1, 0) for k in (2, 3, 4)] == [True, True, False]
    says(15, "Under the last two", "1,021 of the 3,000 elements change")
    for name, count in (("gloo", 1021), ("binomial_tree", 0), ("rank_fold", 0)):
        results = [Collective(name, bucket=size).replay(gradients) for size in (256, 1024)]
        assert differing(*results).sum() == count
    says(15, "33 and 32.")
    agreeing, worlds = np.tile(np.float16([2000, 2**-20]), (64, 1)), range(1, 65)
    late, early = (
        np.array([Collective("ring", scaling).replay(agreeing[:k]) for k in worlds])
        for scaling in ("after", "before")
    )
    assert np.isinf(late[:, 0]).tolist() == [k >= 33 for k in worlds]
    assert (early[:, 1] == 0).tolist() == [k >= 32 for k in worlds]


def test_lesson_16_quotes_its_script():
    script = (NOTEBOOKS[16].parent / "train.py").read_text("utf-8")
    quoted = script[script.index("def ordinary") : script.index("def train")]
    says(16, " ".join(quoted.split()), "12 **logical ranks**", "After 250 steps")
    assert "RANKS, BATCH, HIDDEN, STEPS, RATE = 12, 16, 32, 250," in script
    says(
        16, "gives two processes three logical ranks each, and the others two", "Twelve is the most"
    )
    assert [shard.len for shard in wb.shard_plan(12, 5)] == [3, 3, 2, 2, 2]
    assert wb.shard_plan(12, 13)[12].len == 0


@pytest.mark.long
def test_lesson_16s_exercises_on_real_processes(tmp_path, monkeypatch):
    pytest.importorskip("mpi4py")
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "train.py"
    shutil.copy(NOTEBOOKS[16].with_name(script.name), script)

    def run(counts):
        names = {}
        exec("\n".join(code_of(16)[:4]).replace("in (1, 2, 3, 4)", f"in {counts}"), names)
        return names["runs"], names["ax"].get_title("left")

    says(16, "Does `ours` still give the same fingerprint?", "It does.")
    runs, finding = run((1, 5))
    assert_same_bits(runs[5]["ours"], runs[1]["ours"])
    gap = abs(runs[5]["ordinary"] - runs[1]["ordinary"]).max()
    assert gap
    assert finding == f"The ordinary all-reduce drifts by up to {gap:.2g}, and ours by 0"

    cheap = "wb.allreduce([sum(gradients)], comm) / RANKS"
    says(16, cheap, "From run to run, yes. On any number of processes, no")
    script.write_text(script.read_text().replace("wb.allreduce(gradients, comm, mean=True)", cheap))
    (runs, finding), (again, _) = run((1, 3)), run((1, 3))
    assert_same_bits(again[3]["ours"], runs[3]["ours"])
    assert oracles.bits(runs[3]["ours"][-1]) != oracles.bits(runs[1]["ours"][-1])
    assert not finding.endswith("ours by 0")
