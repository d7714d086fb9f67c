"""Nothing about the process may show in the bits: threads, forks, or the floating-point mode."""

import ctypes
import ctypes.util
import multiprocessing
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.oracles import assert_same_bits, bits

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
