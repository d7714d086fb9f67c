"""Nothing about the process may show in the bits: threads, forks, or the floating-point mode."""

import ctypes
import ctypes.util
import itertools
import multiprocessing
import os
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.oracles import assert_same_bits, bits
from workbench.testing import assert_invariant

X = oracles.sensitive((9000, 1000))


def everything(workers):
    results = [
        wb.reduce(X, workers=workers),
        wb.reduce(X, axis=0, workers=workers),
        wb.reduce(X, axis=1, workers=workers),
        wb.reduce(X.T, workers=workers),
        wb.dot(X, X, workers=workers),
        wb.exact_sum(X, dtype="float64", workers=workers),
        wb.exact_sum(X, axis=0, workers=workers),
        wb.fold_ranks(X.reshape(9, -1), mean=True, workers=workers),
    ]
    return [result.tobytes() for result in results]


@pytest.fixture(scope="module")
def expected():
    assert_same_bits(wb.reduce(X, workers=1), oracles.canonical_sums(X.reshape(1, -1))[0])
    # A plain split over threads does move these bits.
    assert len({sum(part.sum() for part in np.array_split(X, count)) for count in (1, 2, 3, 7)}) > 1
    return everything(1)


@pytest.mark.parametrize("workers", [None, 2, 3, 7, 1000])
def test_workers(expected, workers):
    assert everything(workers) == expected


def test_concurrent_callers(expected):
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(everything, [1, 2, 3, 4, 2, 3])) == [expected] * 6


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_forked_child(expected):
    everything(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(everything, [3]).get(timeout=120) == expected


@pytest.fixture(params=["flush subnormals", "round upward"])
def foreign_mode(request):
    """A function that turns a mode on or off, as another library might."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("this sets the mode through glibc's x86-64 layout")
    libm, saved = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    changed = (ctypes.c_uint32 * 8)(*saved)
    changed[7] |= 0x8040 if request.param == "flush subnormals" else 0x4000
    yield lambda is_on: libm.fesetenv(changed if is_on else saved)
    libm.fesetenv(saved)


def test_a_foreign_floating_point_mode(foreign_mode):
    x = oracles.from_bits(np.random.default_rng(0).integers(1, 1 << 20, 1 << 21), "float32")

    def ours():
        results = [
            wb.reduce(x, workers=3),
            wb.exact_sum(x, workers=3),
            wb.ExactSum().add(x[:5]).result("float32"),
            wb.fold_ranks(x[:64].reshape(4, -1)),
            wb.orders.left_fold(999).evaluate(x[:999]).result,
            wb.compare(x[:999]).results["halving"],
            wb.data.gradient_like(99),
        ]
        return [bits(result) for result in results]

    expected, numpys = ours(), bits(x.sum())
    foreign_mode(True)
    results, numpys_afterwards = ours(), bits(x.sum())
    foreign_mode(False)
    assert results == expected
    assert numpys_afterwards != numpys  # The mode matters here, and it was put back.


def test_importing_loads_nothing_heavy():
    program = "import sys, workbench; workbench.reduce([1.0]); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "numba" in loaded
    assert not loaded & {"matplotlib", "IPython", "ipywidgets", "torch", "ml_dtypes"}


def test_zeros_are_appended_in_counts_that_survive_a_reshape():
    def in_splits(x):
        return x.reshape(8, -1).sum(1).sum()

    moved = wb.check_invariance(in_splits, X.ravel()[:4096], changes="zeros").varied["zeros"]
    assert (moved.how, moved.example.size <= 64) == ("8 zeros appended", True)
    assert bits(in_splits(moved.example)) != bits(in_splits(np.pad(moved.example, (0, 8))))


@pytest.mark.parametrize("f", [np.min, np.argmin, np.max, np.argmax])
def test_zeros_that_change_an_extreme_are_not_blamed(f):
    report = wb.check_invariance(f, np.abs(X[0]) + 1)
    assert report.invariant
    assert "changes the answer" in report.skipped["zeros"]


def test_the_batch_is_tried_on_the_parts_that_have_rows():
    def steady(x):
        # The totals of 8 columns look like the rows of a batch of 8.
        return {"rows": wb.reduce(x, axis=1), "columns": x.sum(0), "loss": x.sum()}

    def fickle(x):
        return steady(x) | ({"rows": x.cumsum(1)[:, -1]} if len(x) == 1 else {})

    assert wb.check_invariance(steady, X[:4, :8], changes="batch").held == ["batch"]
    moved = wb.check_invariance(fickle, X[:4], changes="batch").varied["batch"]
    assert list(moved.diff.differing) == ["rows"]


def test_tensors_keep_their_gradients_and_may_be_complex():
    torch = pytest.importorskip("torch")

    def gradient(x):
        return torch.autograd.grad((x * x).sum(), x)

    assert "layout" in wb.check_invariance(gradient, torch.tensor(X[:4], requires_grad=True)).held
    z = (X[:4] + 1j * X[4:8]).astype(np.complex128)
    for x in (z, torch.from_numpy(z)):
        assert {"layout", "batch"} <= {*wb.check_invariance(lambda x: x + x, x).held}


def test_a_report_with_nothing_tried_is_not_invariant():
    for changes in ("zeros", []):
        report = wb.check_invariance(np.mean, X[0], changes=changes)
        assert (report.invariant, bool(report), report.varied) == (False, False, {})
        assert repr(report).startswith("Unknown")


def test_new_kinds_come_only_by_name():
    assert_invariant(wb.reduce, X[0])
    report = wb.check_invariance(wb.reduce, X[0])
    assert f'not tried without changes="all": {", ".join(report.untried)}' in repr(report)
    assert report.untried == [
        "permutation",
        "left_padding",
        "decoding",
        "lengths",
        "instruction_set",
    ]
    with pytest.raises(AssertionError, match="moved by permutation"):
        assert_invariant(wb.reduce, X[0], changes=["permutation"])


def test_a_function_that_never_repeats_does_not_blame_the_change():
    calls = itertools.count()
    report = wb.check_invariance(lambda x: x[0] + next(calls), X[0], changes="layout")
    assert (list(report.varied), list(report.skipped)) == (["repeats"], ["layout"])


def test_a_dict_is_cut_and_shuffled_together_and_may_be_keywords():
    def weighted(x, weights, scale):
        return wb.exact_dot(x, weights) * scale

    inputs = {"x": X[0], "weights": X[1], "scale": 2.0}
    changes = ["zeros", "permutation", "left_padding"]
    assert wb.check_invariance(weighted, inputs, changes=changes).held == changes
    with pytest.raises(AssertionError, match=r"(?s)permutation.*example\['weights'\] = \["):
        assert_invariant(lambda d: (d["x"] * d["weights"]).cumsum()[-1], inputs, changes=changes)
    with pytest.raises(ValueError, match="padding=True"):
        wb.check_invariance(len, {"input_ids": [[1, 2], [3]]})


def test_a_count_that_takes_in_the_padding_is_another_question():
    def mean(batch):
        return (batch["input_ids"] * batch["attention_mask"]).mean(1)

    ids = np.array([[3, 4, 5, 6], [7, 8, 9, 2]])
    batch = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    report = wb.check_invariance(mean, batch, changes="zeros")
    assert report.skipped["zeros"].endswith("f reads a fixed place, or counts the padding")


def test_token_ids_that_give_drifting_bfloat16_in_numpy():
    embedding = oracles.sensitive((9, 64), "bfloat16")

    def model(ids):
        hidden = np.abs(embedding)[ids].transpose(0, 2, 1)
        return (hidden if len(ids) > 1 else hidden[..., ::-1]).cumsum(-1)[..., -1]

    ids = np.arange(24).reshape(2, 12) % 9
    for f in (model, lambda ids: model(ids).astype(np.float32)):
        assert "batch" in wb.check_invariance(f, ids, changes="batch").varied


@pytest.mark.slow
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_tables_own_methods_are_the_ones_that_are_tried(library):
    frame, kinds = pytest.importorskip(library).DataFrame(X[:99, :4]), set()

    def doubled(table):
        kinds.add(type(table))
        return table + table

    assert wb.check_invariance(doubled, frame, changes=["layout", "batch", "permutation"])
    assert kinds == {type(frame)}
    assert "given NumPy" in repr(wb.check_invariance(lambda x: x.flat[0], frame))


def instruction_set(f, x=X[:64, :500]):
    if not np.show_config(mode="dicts")["SIMD Extensions"].get("found"):
        pytest.skip("needs a processor with vector instructions to turn off")
    return wb.check_invariance(f, x, changes="instruction_set")


@pytest.mark.slow
def test_an_older_instruction_set_is_tried_in_a_fresh_process():
    moved = instruction_set(lambda x: x @ x[::-1].copy().T).varied["instruction_set"]
    assert (moved.how, moved.diff.kinds["mismatched"]) == ("a fresh process without AVX", 0)
    assert instruction_set(lambda x: x.cumsum(1)).held == ["instruction_set"]


@pytest.mark.slow
def test_what_a_fresh_process_cannot_do_is_said_and_not_blamed():
    lock, home = threading.Lock(), os.getpid()
    excuses = {
        "cannot be sent to a fresh process: cannot pickle": lambda x: lock.locked(),
        "failed in a fresh process: ZeroDivisionError": lambda x: 1 // (os.getpid() == home),
        "other bits with no change at all": lambda x: os.getpid(),
    }
    for excuse, f in excuses.items():
        report = instruction_set(f)
        assert (excuse in report.skipped["instruction_set"], bool(report)) == (True, False)


@pytest.mark.slow
@pytest.mark.long
def test_numbas_vectors_follow_the_instruction_set():
    @numba.njit(fastmath=True)
    def total(x):
        found = np.float32(0)
        for k in range(len(x)):
            found += x[k]
        return found

    assert instruction_set(lambda x: total(x), X[0]).varied
