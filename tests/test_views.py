import base64
import functools
import importlib
import inspect
import io
import pkgutil
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

import workbench as wb
from tests import oracles
from tests.pictures import outputs_of, words_in
from tests.recording.marks import between
from tests.recording.test_lines import by_layout, timings
from workbench import orders
from workbench.shards import Collective
from workbench.views.sheet import Sheet
from workbench.views.trees import TreeLayout

FOUR = np.float32([2**24, 1, 1, -(2**24)])
RANKS = np.float32([[1e8, 2.5], [-1e8, 0.5], [1, -1]])
BIG = oracles.sensitive(50_000)

FINDINGS = {
    "0.1 in float32 is 3dcccccd": lambda: wb.Bits(0.1, "float32"),
    "5e-324 in float64": lambda: wb.Bits(5e-324),
    "nan in float8_e4m3fn": lambda: wb.Bits(1e9, "float8_e4m3fn"),
    "1 leaf;": lambda: orders.left_fold(1),
    "more than 999,999 additions": lambda: orders.left_fold(10**6),
    "is 0, with rounding in 2 of 3": lambda: orders.left_fold(4).evaluate(FOUR),
    "The sum is 7": lambda: orders.left_fold(1).evaluate([7.0]),
    "The xor is 7": lambda: orders.halving(3).evaluate([1, 2, 4], "xor"),
    "The sum is inf": lambda: orders.pairwise(3).evaluate(np.float16([6e4] * 3)),
    "sums: 0 and 1": lambda: orders.first_difference(orders.left_fold(4), orders.pairwise(4), FOUR),
    "different sums: ": lambda: orders.first_difference(
        orders.random(len(BIG), 0), orders.canonical(len(BIG)), BIG
    ),
    "12 orders give 3 different sums": lambda: wb.compare(FOUR),
    "All 12 orders": lambda: wb.compare([0.0]),
    "A value is not finite": lambda: wb.compare([np.nan, 1.0]),
    "different sums, up to": lambda: wb.compare(wb.data.cancelling(999, 1e25, "float64") * 1e-200),
    "2 each, and one more for the first 2": lambda: wb.shard_plan(10, 4),
    "0 elements over 3 ranks": lambda: wb.shard_plan(0, 3),
    "over 1,000,000,000 ranks": lambda: wb.shard_plan(10**18, 10**9),
    "All 2 elements keep": lambda: wb.shards.emulate_world(RANKS),
    "All 0 elements keep": lambda: wb.shards.emulate_world(RANKS[:, :0]),
    "The element keeps": lambda: wb.shards.emulate_world([1, 2, 3]),
    "of 1,000 elements change": lambda: wb.shards.counter_example(BIG.reshape(50, -1), "divide"),
    "1 of 4 elements differs": lambda: wb.diff(FOUR, np.float32([2**24, 1, 2, -(2**24)])),
    "known ways give 2 (40000000)": lambda: wb.explain(FOUR, 2),
    "different sums: 0 and 2": lambda: wb.explain(FOUR, 0, 2),
    "gives all 1,000 elements from 4 ranks": lambda: explained(Collective("gloo"), 4),
    "gives all 1,000 elements from 50 ranks": lambda: explained(
        Collective("ring", "divide", 64), 50
    ),
    "None of 210 known collectives": lambda: wb.explain(BIG[:2000].reshape(4, -1), BIG[:500]),
    "The runs part at test_lines.py": lambda: between(by_layout, "C", "F"),
    "The runs agree": lambda: wb.first_divergence(timings, timings),
    "Unknown: no difference": lambda: wb.first_divergence(time.tzset, time.tzset),
    "FAILED tokens: the answer is not a program": lambda: wb.puzzles.check("tokens", None),
    "The A100 gives 0, and the H100 gives 1": lambda: wb.tensor_cores.trace(
        FOUR, np.float32([1, 0.5, 0.5, 1]), gpu=("A100", "H100")
    ),
    "and the B200 gives": lambda: wb.tensor_cores.trace(
        *wb.data.well_behaved(6000, "float8_e5m2").reshape(2, -1), 1.3, gpu=("L40S", "B200")
    ),
    "The A2 gives nan": lambda: wb.tensor_cores.trace(FOUR, np.float32([np.inf] * 4), gpu="A2"),
    "it adds a block of terms at a time": lambda: wb.reveal(
        lambda x, y: wb.tensor_cores.matmul(x, y, gpu="A100"), 20
    ),
    "as written, 2 races; rewritten, race-free": lambda: (
        wb.views.explore_tile_ir(policy="addresses").result
    ),
    "one: ": lambda: wb.tokens.litmus(
        "PTX one\n{}\nP0@cta 0,gpu 0;\nst.weak x, 1;\nexists (x == 1)"
    ),
}


# What each explorer's result says at first.
EXPLORED = {
    "addition": "((a + b) + c) + d = 0, but the true sum is 2",
    "barriers": "1 of 2 barriers can go",
    "bits": "0.1 in float32 is 3dcccccd",
    "collectives": "48 elements are added in 6 different orders",
    "condition": "even a pairwise sum has no digit right",
    "drift": "Two runs part in round",
    "length": "At 16,384 values, a left fold's error is",
    "messages": "A reader that sees the flag is sure to see the data",
    "orders": "Same values, different sums",
    "reveal": "every addition was probed",
    "schedules": "20 emulated schedules give",
    "shards": "All 20 elements keep their bits",
    "spread": "100 random orders give",
    "stall": "bfloat16 at 256, float16 at 2048",
    "steps": "shuffles, for 16 more additions",
    "tensor_cores": "The A100 gives",
    "tile_ir": "2 races among 4 operations",
    "tokens": "race-free at these sizes",
}


def explained(collective, world):
    ranks = BIG[: world * 1000].reshape(world, 1000)
    return wb.explain(ranks, collective.replay(ranks))


def pixels_of(result):
    data, _ = DisplayFormatter().format(result)
    assert data["text/plain"] == repr(result)
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).convert("RGB"))


@pytest.mark.parametrize("finding", FINDINGS)
def test_a_result_draws_itself_within_its_sheet_under_its_finding(finding):
    result = FINDINGS[finding]()
    assert finding in words_in(result).title
    is_inked = (pixels_of(result) != 255).any(axis=2)
    if isinstance(result, wb.puzzles.Verdict):  # Its band of colour runs down the left edge.
        is_inked = is_inked[:, 15:]
    assert is_inked[110:].any() or not words_in(result).texts
    assert not is_inked[[0, -1]].any()
    assert not is_inked[:, [0, -1]].any()
    assert len(is_inked) < 1000


@functools.cache
def explorer(name):
    return getattr(wb.views, f"explore_{name}")()


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPLORED)
def test_an_explorers_result_draws_the_picture_that_it_shows(name):
    assert EXPLORED[name] in words_in(explorer(name).result).title
    (widget, _), _, still = outputs_of(explorer(name))
    assert widget["application/vnd.jupyter.widget-view+json"]
    assert still == DisplayFormatter().format(explorer(name).result)


@pytest.mark.slow
def test_every_painter_is_registered_and_drawn_above():
    paths = (each.name for each in pkgutil.walk_packages(wb.__path__, "workbench."))
    modules = [importlib.import_module(path) for path in paths if path != "workbench.__main__"]
    values = [value for module in modules for value in vars(module).values()]
    kinds = {each for each in values if isinstance(each, type) and "_painter" in vars(each)}
    painters = {
        each
        for each in filter(inspect.isfunction, values)
        if list(inspect.signature(each).parameters)[1:2] == ["sheet"]
        and each.__name__.startswith("paint_")
    }
    assert {pkgutil.resolve_name(kind._painter) for kind in kinds} == painters
    assert [f"explore_{name}" for name in EXPLORED] == wb.views.__all__[1:]
    results = [make() for make in FINDINGS.values()] + [explorer(name).result for name in EXPLORED]
    assert set(map(type, results)) == kinds


def test_an_explained_collective_shows_the_additions_on_each_ranks_way():
    title, _, texts = words_in(explained(Collective("gloo"), 3))
    assert " all 1,000 elements from 3 ranks" in title
    # Chunk c goes over ranks c - 1, c - 2 and c, so rank c's value meets only the last addition.
    assert [text for text in texts if text.isdigit()] == list("122212221")
    assert {"rank 2", "element 999"} < set(texts)
    cut_short = words_in(explained(Collective("ring", bucket=64), 50)).texts
    assert {"rank 15", "element 37, of 1,000"} < set(cut_short)


def test_nodes_are_coloured_by_the_direction_of_their_error():
    def hues(values):
        tree = pixels_of(orders.left_fold(2).evaluate(np.float32(values)))[:-70]  # No legend.
        gaps = (abs(tree - colour).max(axis=2) for colour in ((0, 114, 178), (213, 94, 0)))
        return [each.min() < 10 for each in gaps]  # The palette may move a colour a little.

    assert hues([2**24, 1]) == [True, False]
    assert hues([2**24, 3]) == [False, True]
    assert hues([2**24, 2]) == [False, False]


@pytest.mark.parametrize("n", [2, 9, 64, 65, 3000])
@pytest.mark.parametrize("make", [orders.left_fold, orders.halving, lambda n: orders.random(n, 1)])
def test_each_drawn_line_leads_to_the_nearest_ancestor_that_is_shown(make, n):
    order = make(n)
    layout = TreeLayout(order, 64)
    assert len(layout.tips) == n if n <= 64 else 32 <= len(layout.tips) <= 65
    parents = {child: n + row for row, pair in enumerate(order.children) for child in pair}
    places = dict(zip(layout.nodes, zip(layout.x, layout.y, strict=True), strict=True))
    ends = {tuple(line[0]): tuple(line[2]) for line in layout.elbows()}
    if n <= 64:
        places |= {leaf: (x, 0) for leaf, x in zip(layout.leaves, layout.tips, strict=True)}
    for node in set(places) - {2 * n - 2}:
        ancestor = parents[node]
        while ancestor not in places:
            ancestor = parents[ancestor]
        assert ends[places[node]] == places[ancestor]


def test_drawing_on_your_own_axes_leaves_the_rest_of_the_figure_alone():
    figure = Figure((10, 4))
    left, right = figure.subplots(1, 2)
    right.set_axis_off()
    assert wb.views.draw(wb.compare(FOUR), left) is figure
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    is_inked = (np.asarray(canvas.buffer_rgba()) != 255).any(axis=2)
    assert (is_inked.shape, is_inked[:, :500].any(), is_inked[:, 500:].any()) == ((400, 1000), 1, 0)
    figure.savefig(file := io.StringIO(), format="svg")
    assert "12 orders give 3" in file.getvalue()


def test_a_name_is_never_read_as_a_formula_or_as_markup():
    name = r"$\nothing{$<b>"  # Matplotlib would fail to parse it.
    found = wb.diff({name: FOUR}, {name: FOUR[::-1]})
    data, _ = DisplayFormatter().format(found)
    assert set(data) == {"text/plain", "image/png"}
    figure = Figure()
    Sheet(figure.subplots(), True).begin(1, name, name)
    figure.savefig(file := io.StringIO(), format="svg")
    assert not ElementTree.fromstring(file.getvalue()).findall(".//{*}b")


def test_the_strip_of_leaves_shows_a_stride_in_a_large_tree():
    def shades(order):
        strip = pixels_of(order)[150, 50:-50].astype(int).sum(axis=1)
        return np.count_nonzero(np.diff(strip) < -100)  # From light back to dark.

    assert shades(orders.pairwise(1024)) == 0
    assert shades(orders.halving(1024)) > 30


def test_what_has_no_picture_is_refused():
    with pytest.raises(TypeError, match="no picture of a list; pass a result that draws itself"):
        wb.views.draw([1])


def test_a_load_is_the_hollow_node_wherever_its_depth_puts_it():
    program = wb.tokens.Program()
    tiles = program.tensor("out", (1, 8)).tiles(1, 4)
    program.load(tiles[0, 0], after=program.store(tiles[0, 0], 1))
    program.store(tiles[0, 1], 2)  # Written last, but drawn in the first row.
    drawn = wb.views.draw(program.check()).axes[0].collections
    nodes = next(each for each in drawn if len(each.get_offsets()) == len(each.get_fc()) == 3)
    depths, is_hollow = nodes.get_offsets()[:, 1], (nodes.get_fc() == 1).all(axis=1)
    assert depths[is_hollow].tolist() == [depths.max()]
