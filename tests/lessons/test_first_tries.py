"""The lessons' own cells, after the first changes that a curious reader makes."""

import re
import runpy
import sys
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest

import workbench as wb
from tests.lessons.support import NOTEBOOKS, edited, says
from tests.oracles import assert_same_bits
from tests.pictures import words_in
from workbench import views


def run(*sources, **names):
    names |= {"np": np, "wb": wb}
    for source in sources:
        exec(source, names)
    return names


def test_a_box_takes_no_arithmetic():
    says(1, "other arithmetic, such as `1/3` or `2**24 + 3`, does not")
    for text in ("1/3", "2**24 + 3"):
        with pytest.raises(ValueError, match="is not a number"):
            views.explore_bits(number=text)


def test_a_count_of_rounded_numbers_does_not_read_as_one_of_them():
    words = words_in(views.explore_orders.__wrapped__(numbers="1e30, 1, -1e30, 1"))
    assert any(text.endswith("float32 rounds 1 other number too.") for text in words.texts)


def test_float16_needs_the_trees_to_add_in_float32():
    says(2, 'give the `numpy_sum` and `grid` trees `accumulate="float32"`')
    x = wb.data.gradient_like(1000, "float16")
    kernel = wb.run_kernel("last_block", x, blocks=2, threads=64).result
    for real, tree in ((x.sum(), wb.orders.numpy_sum(1000)), (kernel, wb.orders.grid(1000, 2, 64))):
        assert_same_bits(tree.evaluate(x, accumulate="float32").result, real)
        assert tree.evaluate(x).result != real


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_the_tree_models_the_kernel_in_other_formats(dtype, capsys):
    says(3, "A kernel adds in `float32` at least")
    data = "np.full(200_000, 0.1, np.float32)", f"wb.data.well_behaved(5000, {dtype!r})"
    run(edited(3, "multi_launch", *data, ", (32, 256)", ""))
    assert len(re.findall(r"kernel (\w+), model \1,", capsys.readouterr().out)) == 2


def test_a_wide_accumulator_s_total_overflows_only_as_it_is_shown():
    for accumulate in ("", "float32"):
        words = words_in(views.explore_stall.__wrapped__(addend="1000", accumulate=accumulate))
        assert "overflows in float16" in words.title
        assert ("shown in the data's format" in words.subtitle) == bool(accumulate)


def test_atomic_runs_that_all_agree_are_no_error():
    *before, last = edited(7, "runs[0].races").splitlines()
    names = run(edited(7, "for run in runs:", "blocks=8", "blocks=2"), *before)
    assert len({each.result for each in names["runs"]}) == 1
    assert eval(last, names) == "These runs all agree"


@pytest.mark.parametrize(
    ("typed", "listed"), [("(1, 256)", "[1, 256]"), ("( 1, 128, )", "[1, 128]")]
)
def test_a_shape_can_be_typed_as_the_lesson_writes_it(typed, listed):
    check = views.explore_tile_ir.__wrapped__
    text = NOTEBOOKS[10].with_name("sliding_slice.mlir").read_text("utf-8")
    assert repr(check(text=text, arguments=typed)) == repr(check(text=text, arguments=listed))


def test_the_litmus_exercise_runs_as_it_is_worded():
    says(11, "Try to forbid it with `st.release.gpu` and `ld.acquire.gpu`.")
    changes = "st.relaxed.gpu", "st.release.gpu", "ld.relaxed.gpu", "ld.acquire.gpu"
    assert wb.tokens.litmus(run(edited(11, "store-buffering", *changes))["test"]).holds


@pytest.mark.slow
def test_a_recorded_script_that_fails_says_why(tmp_path):
    helper = edited(13, "def run(").partition("\n\n\n")[0]
    names = run("import subprocess, sys", helper, folder=tmp_path)
    with pytest.raises(AssertionError, match="name 'wb' is not defined"):
        names["run"]("wb.reduce([1.0])", "new")


def test_splits_need_not_divide_the_keys():
    cells = edited(14, "KEYS = ", "2**21", "2**10"), edited(14, "def attend_in", "(1, 2,", "(1, 3,")
    answers = run(*cells)["answers"]
    assert 0 < wb.ulps(answers[1], answers[3]).max() < 100


def test_a_longer_chunk_is_listed_as_a_range(capsys):
    run(edited(15, "gloo.chunks", "n=8", "n=16"), gloo=wb.shards.Collective("gloo"))
    assert capsys.readouterr().out.startswith("elements 0 to 3: ")


def test_large_values_overflow_only_if_they_are_scaled_after():
    says(15, "with **scaling** back at `after`, set **values** to large float16")
    for scaling in ("after", "before"):
        found = views.explore_collectives.__wrapped__(values="large", scaling=scaling)
        assert np.isinf(found.result).tolist() == [scaling == "after"] * 48


def test_more_processes_than_logical_ranks_are_refused(monkeypatch):
    says(16, "Twelve is the most")
    mpi = SimpleNamespace(COMM_WORLD=SimpleNamespace(size=13, rank=12))
    monkeypatch.setitem(sys.modules, "mpi4py", SimpleNamespace(MPI=mpi))
    with pytest.raises(SystemExit, match="12 logical ranks cannot keep 13 processes busy"):
        runpy.run_path(NOTEBOOKS[16].with_name("train.py"))


def test_the_longer_vectors_of_the_exercise_fit_the_kernel(capsys):
    says(19, "`a = np.float16([4096, -4096, 0, 0, 0, 0, 0, 0, 1, 1])`, and `b` to match")
    a, b = np.float16([[4096, -4096, *[0] * 6, 1, 1], [4096, 4096, *[0] * 6, 0.5, 0.5]])
    run(edited(19, ".entry multiply"), edited(19, "wb.emulate_ptx"), a=a, b=b)
    assert capsys.readouterr().out == "A100 1.0\nH100 1.0\n"


def test_the_histogram_s_title_follows_the_data(monkeypatch):
    monkeypatch.setattr(plt, "show", plt.close)
    signed = edited(19, "too low", "well_behaved", "gradient_like", "400", "20")
    names = run(signed, edited(19, "ax.hist"))
    low = sum((names["results"][gpu] < names["true"]).sum() for gpu in ("H100", "A100", "V100"))
    assert 0 < low < 60
    assert names["ax"].get_title("left") == f"The tensor cores come out low in {low} of 60 results"
