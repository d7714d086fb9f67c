"""Lessons 10 and 11. The oracle is each program as a list of the tiles that it touches."""

import itertools
import re
from unittest import mock

import numpy as np
import pytest

import workbench as wb
from tests.lessons.support import NOTEBOOKS, corners, extents, says, shown, title
from tests.pictures import words_in
from tests.test_written_tile_ir import SCRATCH, SHIFT, TALK
from tests.tile_programs import text_of
from workbench import tokens, views
from workbench.views.palette import INK
from workbench.views.sheet import Sheet

FOUR, SIXTEEN = [*range(4)], [*range(16)]
# The tile that each store writes.
STORES = {
    "straightline_same_index": [0, 0],
    "straightline_disjoint": [0, 1],
    "single_view_loop": FOUR,
    "two_epoch_aliasing": [0, 0],
    "two_epoch_aliasing_in_loop": FOUR * 2,
    "nested_loop": SIXTEEN,
    "two_epoch_nested_loop": SIXTEEN * 2,
    "store_after_loop": [*FOUR, 0],
    "within_iteration_aliasing": sorted(FOUR * 2),
    "const_index_loop": [0] * 4,
    "halved_index": [0, 0, 1, 1],
    "sliding_slice": [3] * 4,
}
# A store or a load and its tiles, or a barrier and its number.
BARRIERS = {
    "either_barrier": "s0 b0 s1 b1 l0",
    "one_buffer": "s0 b0 l0 b1 " * 3,
    "two_buffers": "s0 b0 l0 b1 s1 b0 l1 b1 s0 b0 l0 b1",
    "separate_tiles": "s0 b0 l3 s1 b0 l3 s2 b0 l3 b1 l0123",
}


def conflicts(tiles):
    return {(a, b) for a, b in itertools.combinations(range(len(tiles)), 2) if tiles[a] == tiles[b]}


def unordered(tiles, edges):
    reached = [set() for _ in tiles]
    for a, b in sorted(edges, reverse=True):
        reached[a] |= {b} | reached[b]
    return {(a, b) for a, b in conflicts(tiles) if b not in reached[a]}


def longest_chain(count, edges):
    lengths = [1] * count
    for a, b in sorted(edges):
        lengths[b] = max(lengths[b], lengths[a] + 1)
    return max(lengths)


def races(count):
    return "1 race" if count == 1 else f"{count:,} races"


def summary(tiles, edges):
    count, racing = len(tiles), len(unordered(tiles, edges))
    verdict = f"{races(racing)} among {count} operations"
    verdict = verdict if racing else f"{count} operations, race-free at these sizes"
    return f"{verdict}; depth {longest_chain(count, edges)}, minimum {max(map(tiles.count, tiles))}"


def vital(tiles, edges):
    return {e for e in edges if unordered(tiles, set(edges) - {e}) != unordered(tiles, edges)}


def dark_arrows(result):
    """Each by the numbers of the nodes that are nearest to its two ends."""
    with (
        mock.patch.object(Sheet, "arrows", autospec=True) as arrows,
        mock.patch.object(Sheet, "dots", autospec=True) as dots,
    ):
        views.draw(result)
    nodes = next(np.transpose(c.args[1:3]) for c in dots.call_args_list if c.args[3] >= 14)
    drawn = (c.args[1] for c in arrows.call_args_list if c.args[2] == INK and c.args[3] == 1.1)
    return {
        tuple(int(np.linalg.norm(nodes - end, axis=1).argmin()) for end in ends)
        for ends in itertools.chain(*drawn)
    }


@extents
def test_a_token_graph_says_what_its_edges_do(extent):
    met = set()
    for at, result, words in corners("explore_tokens", extent):
        tiles, edges = STORES[at.program], set(result.report.edges)
        whole = set(tokens.example(at.program).rethread(at.policy).check().edges)
        cut = {"nothing": set(), "every edge": whole}.get(at.cut)
        assert edges == whole - ({tuple(map(int, at.cut.split("→")))} if cut is None else cut)
        assert words.title == f"{at.program}: {summary(tiles, edges)}"
        assert repr(at.policy) in words.subtitle
        assert words.subtitle.endswith(f" {at.cut} cut.") == (edges != whole)
        needed, racing = vital(tiles, edges), len(unordered(tiles, edges))
        assert {edge for edge in edges if not result.report.can_cut(edge)} == needed
        keys = {
            "a wait that must stay": bool(needed),
            "a wait that can be cut alone": needed != edges,
            "the race": racing == 1,
            f"one of {racing} races": racing > 1,
            "in the order of the text": not racing and not at.rewind,
            "in the order of the text, at the start": not racing and at.rewind == len(tiles),
            "Its tokens, before the cut": at.code == "Tile IR" and edges != whole,
        }
        assert {key: key in words.texts for key in keys} == keys
        met |= {re.sub(r"\d+", "", key) for key in keys if keys[key]}
        listed = "\n".join(words.texts)
        assert (f"def {at.program}(" in listed) == (at.code == "Python")
        assert ("store_view_tko" in listed) == (at.code == "Tile IR")
    assert len(met) == len(keys)


@pytest.mark.parametrize("policy", ["addresses", "one_chain"])
@pytest.mark.parametrize(
    "name", ["two_epoch_aliasing_in_loop", "store_after_loop", "within_iteration_aliasing"]
)
def test_the_dark_arrows_are_those_that_cannot_be_cut(name, policy):
    says(10, "**Cut** a dark one, and a race appears. Cut a pale one, and none does.")
    report = tokens.example(name).rethread(policy).check()
    dark = dark_arrows(report)
    assert dark == vital(STORES[name], report.edges) != set()
    assert dark == {edge for edge in report.edges if report.cut(edge).races}


def test_the_policies():
    says(10, "an edge between two different tiles can be dark", "Two do. `halved_index`")
    says(10, "The other is `sliding_slice`", "| `unordered` | Nothing waits |")
    says(10, *(f"| `{policy}` |" for policy in tokens.POLICIES))
    fooled = []
    for name, tiles in STORES.items():
        edges = {p: tokens.example(name).rethread(p).check().edges for p in tokens.POLICIES}
        chain = list(itertools.pairwise(range(len(tiles))))
        assert (edges["one_chain"], edges["chain_per_tensor"]) == (chain, chain)
        assert (edges["unordered"], unordered(tiles, edges["addresses"])) == ([], set())
        fooled += [name] * bool(unordered(tiles, edges["fork_on_loop_variable"]))
    assert fooled == ["halved_index", "sliding_slice"]
    assert (1, 2) in dark_arrows(tokens.example("store_after_loop").rethread("one_chain").check())


@extents
def test_pasted_text_always_gets_its_verdict_as_written(extent):
    names, met = ["sliding_slice", "const_index_loop"], set()
    text = "".join(map(text_of, names))
    written = {"sliding_slice": [], "const_index_loop": [(0, 1), (1, 2), (2, 3)]}
    stops = {"text": [text], "entry": names, "blocks": [1, 2, 16]}
    for at, result, words in corners("explore_tile_ir", extent, **stops):
        name = at.entry
        tiles = STORES[name] * at.blocks
        edges = [(a + 4 * k, b + 4 * k) for a, b in written[name] for k in range(at.blocks)]
        if at.policy == "as written":
            assert words.title == f"{name}: {summary_of_blocks(tiles, edges)}"
            assert "policy" not in words.subtitle
        else:
            counts = [len(unordered(tiles, each)) for each in (edges, result.edges)]
            before, after = (races(n) if n else "race-free at these sizes" for n in counts)
            assert words.title == f"{name}: as written, {before}; rewritten, {after}"
            assert f"{at.policy!r} replaced its tokens" in words.subtitle
            assert words.subtitle in repr(result)
            met.add(tuple(map(bool, counts)))
        [store] = [line for line in words.texts if "store_view_tko" in line]
        assert "store_view_tko" in text.splitlines()[int(store.split()[0]) - 1]
        is_partial = any(f"36 of {len(tiles)}" in line for line in words.texts)
        assert is_partial == (len(tiles) > 36)
        assert not (is_partial and "a wait that must stay" in words.texts)
    assert [{*each} for each in zip(*met, strict=True)] == [{True, False}] * 2


def summary_of_blocks(tiles, edges):
    """No token leads out of a block, so the minimum is that of one."""
    return re.sub(r"minimum \d+", "minimum 4", summary(tiles, edges))


def test_the_lesson_pastes_its_kernel_as_written():
    says(10, "It is checked as written.", "it gave them all the same token")
    saved = NOTEBOOKS[10].read_text("utf-8")
    assert "explore_tile_ir(text=text)" in saved
    text = NOTEBOOKS[10].with_name("sliding_slice.mlir").read_text()
    assert text == text_of("sliding_slice")
    assert title(views.explore_tile_ir(text=text)) == f"sliding_slice: {summary([3] * 4, [])}"


def test_the_entries_follow_the_text():
    says(10, "pick the **entry**")
    explorer = views.explore_tile_ir(text=TALK + SHIFT, arguments="[32], [32], 0", entry="shift")
    text, entry = explorer.controls["text"], explorer.controls["entry"]
    assert [label for label, _ in entry.options] == ["talk", "shift"]
    text.value = SCRATCH + TALK + SHIFT
    assert (entry.label, title(explorer)[:6], shown(explorer)[0]) == ("shift", "shift:", "")
    text.value = "nonsense"
    assert ">Tile IR: line 1" in shown(explorer)[0]
    text.value, explorer.controls["arguments"].value = SCRATCH, ""
    assert (entry.label, shown(explorer)[0]) == ("scratch", "")
    assert "Not all that is written is known." in words_in(explorer.result).texts


def test_the_exercises_on_tokens():
    says(10, "Depth 2.", "draws a graph of that depth", "leaves three races")
    p = tokens.Program("neighbours")
    tiles = p.tensor("out", (1, 320)).tiles(1, 64)
    with p.loop(4) as j:
        p.store(tiles[0, j], 1)
        p.store(tiles[0, j + 1], 2)
    places = [0, 1, 1, 2, 2, 3, 3, 4]
    assert conflicts(places) == {(1, 2), (3, 4), (5, 6)}
    edges = p.rethread().check().edges
    assert (unordered(places, edges), longest_chain(8, edges)) == (set(), 2)
    assert len(unordered(places, p.rethread("fork_on_loop_variable").check().edges)) == 3

    says(10, "With only the second, it races with the first load. The depth is 2.")
    for first, racing in ((0, []), (1, [(0, 2)])):
        p = tokens.Program()
        tile = p.tensor("out", 64).tiles(64)[0]
        p.store(tile, 1, after=[p.load(tile)[1], p.load(tile)[1]][first:])
        report = p.check()
        assert [(race.first.number, race.second.number) for race in report.races] == racing
        assert report.depth == 2


def unguarded(name, gone):
    """The names of the pairs that conflict with no barrier between them."""
    pairs, since, numbers = set(), [], itertools.count()
    for kind, *digits in BARRIERS[name].split():
        if kind == "b":
            since = since if int(digits[0]) in gone else []
            continue
        own = f"{'store' if kind == 's' else 'load'} {next(numbers)}"
        pairs |= {(it, own) for it, k, ds in since if "s" in (k, kind) and {*ds} & {*digits}}
        since.append((own, kind, digits))
    return pairs


def test_barriers_keep_their_numbers_and_their_verdicts_hold():
    says(11, "it keeps its number when another is deleted")
    deleting, met = {"neither": [], "the first": [0], "the second": [1], "both": [0, 1]}, set()
    # There are few enough to take them all.
    for at, _, words in corners("explore_barriers", "all"):
        deleted = deleting[at.delete]
        fates = dict(re.findall(r"^barrier (\d) (.*)", "\n".join(words.texts), re.MULTILINE))
        assert list(fates) == ["0", "1"]
        assert [int(k) for k in fates if fates[k] == "is deleted"] == deleted
        going = [int(k) for k in fates if fates[k] == "can go"]
        racing = unguarded(at.program, deleted)
        assert unguarded(at.program, deleted + going) == racing
        for number, fate in fates.items():
            if pair := re.match(r"stays, or (\w+ \d) and (\w+ \d) race", fate):
                assert (
                    pair.groups() in unguarded(at.program, [*deleted, *going, int(number)]) - racing
                )
        without = (
            f"without barrier {deleted and deleted[0]}, it {'races' if racing else 'is race-free'}"
        )
        assert (
            words.title.removeprefix(f"{at.program}: ")
            == [
                f"{len(going)} of 2 barriers can go",
                f"{without}; {len(going)} of the 1 left can go",
                "without barriers 0 and 1, it races",
            ][len(deleted)]
        )
        assert bool(racing) == ("a race" in words.texts) >= (len(deleted) == 2)
        assert bool(deleted) == ("a deleted barrier" in words.texts)
        met.add((len(deleted), bool(racing)))
    assert met == {(0, False), (1, False), (1, True), (2, True)}


def test_the_buffers():
    says(11, "until the next round's store comes to overwrite", "needs one barrier a round")
    assert ("load 1", "store 2") in unguarded("one_buffer", [1])
    assert [
        len(tokens.example(n).eliminable_barriers()) for n in ("one_buffer", "two_buffers")
    ] == [0, 1]
    assert not unguarded("two_buffers", [1])


def test_a_wider_tile_is_not_drawn_on_the_row_of_a_narrow_one():
    texts = words_in(tokens.example("separate_tiles").eliminable_barriers()).texts
    assert {"shared's tile [0, 0]", "shared[0, 0] to [0, 255]"} < set(texts)


REACH = {"one block": 0, "two blocks": 3, "two GPUs": 4}
SCOPES = ["thread", "block", "cluster", "device", "system"]


def check_message(at, words):
    """Against the manual's patterns for a release and an acquire. Returns whether it is safe."""
    is_safe = (
        "weak" not in (at.store, at.load)
        and (at.store == "release" or at.fences in ("the writer's", "both"))
        and (at.load == "acquire" or at.fences in ("the reader's", "both"))
        and SCOPES.index(at.scope) >= REACH[at.threads]
    )
    assert ("sure to see the data" in words.title) == is_safe != ("stale data" in words.title)
    verdicts = [each for each in words.texts if each in ("allowed", "forbidden")]
    assert verdicts == ["allowed", "allowed", "forbidden" if is_safe else "allowed", "allowed"]
    has_cta = any(re.match(r"(st|ld|fence)\.\w+\.cta", each) for each in words.texts)
    is_explained = any("no scope narrower than a block" in each for each in words.texts)
    assert is_explained == (has_cta and at.scope == "thread")
    return is_safe


@extents
def test_a_message_is_safe_only_with_all_that_it_needs(extent):
    found = {check_message(at, words) for at, _, words in corners("explore_messages", extent)}
    assert found == {True, False}


@pytest.mark.parametrize(
    ("change", "is_safe"),
    [
        ({}, True),
        *(
            (each, False)
            for each in ({"store": "relaxed"}, {"load": "relaxed"}, {"scope": "block"})
        ),
        ({"scope": "thread", "threads": "one block"}, True),
        ({"store": "relaxed", "load": "relaxed", "fences": "both"}, True),
        ({"store": "relaxed", "load": "relaxed", "fences": "the writer's"}, False),
    ],
)
def test_what_the_lesson_says_of_messages(change, is_safe):
    says(11, "Take away any one, and the old data is back.", "They can, but it takes both.")
    start = {
        key: [value] for key, value in views.explore_messages.__wrapped__.__kwdefaults__.items()
    }
    [(at, _, words)] = corners(
        "explore_messages", "all", **start | {k: [v] for k, v in change.items()}
    )
    assert check_message(at, words) == is_safe


@pytest.mark.parametrize("scope", SCOPES)
def test_the_kernel_that_passes_a_message(scope):
    says(11, "the data arrives at every scope", "acts as `block` does", "Yes, there are no races")
    apart, together = (tokens.pass_message(scope, across_blocks=each) for each in (True, False))
    assert apart.memory["received"].tolist() == list(range(8))
    assert (bool(apart.races), together.races) == (scope not in ("device", "system"), [])


@pytest.mark.parametrize(
    ("store", "load", "fence", "can_miss"),
    [
        ("release", "acquire", "", True),
        ("relaxed", "relaxed", "fence.acq_rel.gpu", True),
        ("relaxed", "relaxed", "fence.sc.gpu", False),
    ],
)
def test_store_buffering(store, load, fence, can_miss):
    says(11, "Releases and acquires do not help.", "Nor does `fence.acq_rel.gpu`.")
    says(11, "It takes the row `fence.sc.gpu | fence.sc.gpu ;`")
    found = wb.tokens.litmus(
        f"PTX both\n{{}}\nP0@cta 0,gpu 0 | P1@cta 1,gpu 0;\n"
        f"st.{store}.gpu x, 1 | st.{store}.gpu y, 1;\n{fence} | {fence};\n"
        f"ld.{load}.gpu r0, y | ld.{load}.gpu r0, x;\nexists (P0:r0 == 0 /\\ P1:r0 == 0)"
    )
    assert found.holds == can_miss == ("forbidden" not in words_in(found).texts)


def test_a_litmus_picture_says_what_it_leaves_out():
    head = "PTX some\n{}\nP0@cta 0,gpu 0 | P1@cta 1,gpu 0;\n"
    rows = "st.weak x, 1 | ld.weak r0, x;\nst.weak y, 1 | ld.weak r1, y;\n"
    ending = "filter (P1:r0 == 0 \\/ P1:r1 == 0)\nexists (P1:r0 == 1 /\\ P1:r1 == 1)"
    texts = words_in(tokens.litmus(head + rows + ending)).texts
    assert ("left out" in texts, "forbidden" in texts) == (True, False)
    long = words_in(tokens.litmus(head + "mov r0, 1 | ;\n" * 13 + "exists (P0:r0 == 1)"))
    assert "Only 12 of the 13 rows are shown." in long.texts
    assert "Arrows" not in long.subtitle
