"""Users' own kernels, compiled by Numba and run by the emulator."""

import math
from fractions import Fraction

import networkx
import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.oracles import FLOATS, INTEGERS, assert_same_bits, bits

pytest.importorskip("numba_cuda", reason="needs the cuda extra")

from numba import cuda

import workbench_kernels as kernels
from tests import course_kernels as course
from workbench_kernels.pagerank import pagerank

GENERATOR = np.random.default_rng(0)
approximately = pytest.mark.filterwarnings("ignore:a GPU's last bits")


def test_a_tiled_matrix_product_with_its_fused_additions():
    a, b = oracles.sensitive((9, 19)), oracles.sensitive((11, 19), seed=1).T
    c, expected = np.zeros((2, 9, 11), np.float32)
    run = wb.emulate(course.matmul, (2, 2), (8, 8), a, b, c)
    for (row, column), _ in np.ndenumerate(c):
        for p, q in zip(a[row].tolist(), b[:, column].tolist(), strict=True):
            fused = Fraction(p) * Fraction(q) + Fraction(float(expected[row, column]))
            expected[row, column] = oracles.nearest(fused, "float32")
    assert_same_bits(c, expected)
    assert bits(c) != bits(np.cumsum(a[:, :, None] * b, axis=1)[:, -1])
    assert not run.races
    assert run.order(a, c, (3, 4)) == wb.orders.left_fold(19)
    assert run.leaves(b, c, (3, 4)).tolist() == list(range(4, 19 * 11, 11))


def test_a_scan_in_dynamic_shared_memory():
    x = GENERATOR.integers(-99, 99, 100, np.int32)
    expected = np.cumsum(x, dtype=np.int32)
    assert not wb.emulate(course.scan, 1, 100, x, shared_bytes=400).races
    assert_same_bits(x, expected)


def test_a_work_efficient_scan():
    x = GENERATOR.integers(-99, 99, 128, np.int32)
    expected = np.cumsum(x, dtype=np.int32) - x
    assert not wb.emulate(course.exclusive_scan, 1, 64, x).races
    assert_same_bits(x, expected)


def test_a_histogram():
    text, counts = GENERATOR.integers(0, 256, 5000, np.uint8), np.zeros(256, np.int32)
    assert not wb.emulate(course.histogram, 5, 96, text, counts, resident_blocks=2).races
    assert counts.tolist() == np.bincount(text).tolist()


def test_a_softmax_names_the_instruction_that_it_approximates():
    x, out = GENERATOR.standard_normal((3, 32), np.float32), np.zeros((3, 32), np.float32)
    with pytest.warns(
        UserWarning, match=r"ex2.approx.ftz.f32 at course_kernels.py, line \d+: weight = math.exp"
    ):
        run = wb.emulate(course.softmax, 3, 32, x, out)
    weights = np.exp((x - x.max(axis=1, keepdims=True)).astype(float))
    assert wb.ulps(out, np.float32(weights / weights.sum(axis=1, keepdims=True))).max() <= 4
    assert not run.races
    assert "approximated: ex2" in repr(run)


def test_three_dimensions_tuples_and_strided_arrays():
    whole = np.zeros((4, 6, 20), np.int64)
    wb.emulate(course.coordinates, (2, 3, 2), (5, 2, 2), whole[::-1, :, ::2], (7, 100, 10_000))
    z, y, x = np.indices((4, 6, 10))
    assert_same_bits(whole[::-1, :, ::2], 7 + x + 100 * y + 10_000 * z)
    assert not whole[..., 1::2].any()


def test_local_and_constant_arrays():
    x = GENERATOR.integers(0, 99, (70, 9), np.int32)
    expected = np.sort(x)
    assert not wb.emulate(course.sort_rows, 2, 35, x).races
    assert_same_bits(x, expected)
    wb.emulate(course.blur, 1, 4, np.float32([4, 8, 16, 32]), out := np.zeros(4, np.float32))
    assert out.tolist() == [9, 18, 20, 8]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_every_shuffle_and_vote(dtype):
    x, out, lane = (
        (np.arange(32) * 7 % 11).astype(dtype),
        np.zeros((12, 32), np.int64),
        np.arange(32),
    )
    wb.emulate(course.lanes, 1, 32, x, out)
    sources = [5, np.where(lane < 3, lane, lane - 3), np.where(lane > 28, lane, lane + 3), lane ^ 9]
    masks = [(x % 2) @ 2**lane, 2, 1, 1, (x[:, None] == x) @ 2**lane, 2, (x % 2).sum(), lane]
    expected = np.array(np.broadcast_arrays(*(x[each] for each in sources), *masks))
    assert_same_bits(out.astype(np.uint32), expected.astype(np.uint32))


def test_every_atomic():
    x = oracles.any_bits(96, "uint32") >> 9 | 0x101
    out, floats = (
        np.uint32([0, 0, 2**31, 0, 2**32 - 1, 0, 0, 0, 0, 0, 0]),
        np.float32([1e9, np.nan, 0]),
    )
    assert not wb.emulate(course.atomics, 3, 32, x, out, floats).races
    total, bitwise = (
        int(x.sum()),
        [each.reduce(x) for each in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)],
    )
    assert out[:9].tolist() == [total, 2**32 - total, x.min(), x.max(), *bitwise, 6, 4]
    assert (out[9] + out[10], floats.tolist()) == (total, [x.min(), x.max(), -96])


def test_lanes_of_one_warp_can_take_turns_at_a_lock():
    lock, count = np.zeros((2, 1), np.int32)
    assert not wb.emulate(course.locked_count, 3, 64, lock, count).races
    assert count[0] == 192


def test_grid_sync():
    x = np.arange(320)
    assert not wb.emulate(course.rotate, 5, 64, x, x.copy(), 3).races
    assert_same_bits(x, np.roll(np.arange(320), 111))
    with pytest.raises(wb.KernelError, match="would hang: it needs all 5 blocks resident"):
        wb.emulate(course.rotate, 5, 64, x, x.copy(), 3, resident_blocks=4)


@approximately
def test_complex_numbers():
    counts = np.zeros((8, 8), np.int32)
    wb.emulate(course.mandelbrot, 1, (8, 8), -1.9 - 1.3j, 0.35, counts)
    for (row, column), count in np.ndenumerate(counts):
        orbit = [0j]
        while len(orbit) <= 20 and abs(orbit[-1]) <= 2:
            orbit.append(orbit[-1] ** 2 + complex(-1.9 + 0.35 * column, -1.3 + 0.35 * row))
        assert count == len(orbit) - 1


def test_print_prints_once_however_often_the_run_is_replayed(capsys):
    assert not wb.emulate(course.greet, 1, 2, np.float32([0.5, -3])).races
    assert capsys.readouterr().out == "thread 0 has 0.500000\nthread 1 has -3.000000\n"


@cuda.jit
def float_operations(a, b, c, out):
    i = cuda.grid(1)
    out[0, i], out[1, i], out[2, i], out[3, i] = a[i] + b[i], a[i] - b[i], a[i] * b[i], a[i] / b[i]
    out[4, i], out[5, i] = math.sqrt(abs(a[i])), cuda.fma(a[i], b[i], c[i])


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_float_arithmetic_rounds_once(dtype):
    a, b = (
        np.append(oracles.any_bits(256, dtype, s), oracles.sensitive(256, dtype, s)) for s in (1, 2)
    )
    a, b = (np.where(np.isfinite(each), each, 1) for each in (a, b))
    with np.errstate(all="ignore"):
        c = np.nan_to_num(-a * b)
        if dtype == "float32":  # Rounding to float64 first would make this a tie.
            a[0], b[0], c[0] = 1 + 2**-12, 1 + 2**-12, 2**-80
        expected = [a + b, a - b, a * b, a / b, np.sqrt(abs(a))]
    triples = zip(a.tolist(), b.tolist(), c.tolist(), strict=True)
    fused = [oracles.nearest(Fraction(p) * Fraction(q) + Fraction(r), dtype) for p, q, r in triples]
    wb.emulate(float_operations, 2, 256, a, b, c, out := np.zeros((6, 512), dtype))
    assert_same_bits(out, [*expected, fused])


@cuda.jit
def integer_operations(a, b, unsigned, out):
    i = cuda.grid(1)
    p, q = a[i], b[i]
    out[0, i], out[1, i], out[2, i], out[3, i] = p // q, p % q, p * q, max(p, q)
    out[4, i], out[5, i], out[6, i], out[7, i] = (
        cuda.brev(unsigned[i]),
        cuda.clz(p),
        cuda.popc(p),
        cuda.ffs(p),
    )
    out[8, i], out[9, i] = p // a.dtype.type(7), p >> a.dtype.type(q & a.dtype.type(31))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic(dtype):
    a, shifts = oracles.any_bits(256, dtype), np.arange(256).astype(dtype) % 31
    b, width = oracles.any_bits(256, dtype, 1) >> shifts | 1, 8 * a.itemsize
    a[:64] >>= shifts[:64]
    wb.emulate(
        integer_operations,
        1,
        256,
        a,
        b,
        a.view(f"u{a.itemsize}"),
        out := np.zeros((10, 256), dtype),
    )
    for p, q, found in zip(a.tolist(), b.tolist(), out.T, strict=True):
        digits = f"{p % 2**width:0{width}b}"
        counts = int(digits[::-1], 2), digits.find("1"), digits.count("1"), (p & -p).bit_length()
        expected = [p // q, p % q, p * q, max(p, q), *counts, p // 7, p >> (q & 31)]
        assert bits(found) == [each % 2**width for each in expected]


@cuda.jit
def copy(x, out):
    out[cuda.grid(1)] = x[cuda.grid(1)]


@pytest.mark.slow
@pytest.mark.parametrize("target", [*FLOATS[:3], "int8", *INTEGERS])
@pytest.mark.parametrize("source", [*FLOATS[:3], "int8", "uint16", "int64", "uint64"])
def test_conversions(source, target):
    x = oracles.any_bits(512, source)
    with np.errstate(all="ignore"):
        if source in FLOATS:
            x = np.append(x[np.isfinite(x)], oracles.sensitive(512, source))
            x = x if target in FLOATS else x[(x > -100 * (target[0] == "i")) & (x < 100)]
        is_rounded = source == "float16" and target not in FLOATS  # Numba truncates the others.
        expected = (np.rint(x) if is_rounded else x).astype(target)
    wb.emulate(copy, len(x), 1, x, out := np.zeros(len(x), target))
    assert_same_bits(out, expected)


@cuda.jit
def halves(a, b, out):
    i = cuda.grid(1)
    out[0, i], out[1, i], out[2, i] = a[i] + b[i], a[i] * b[i], a[i] < b[i]


def test_float16_arithmetic_which_numba_links_in_from_cpp():
    a, b = oracles.sensitive((2, 64), "float16")
    wb.emulate(halves, 1, 64, a, b, out := np.zeros((3, 64), np.float16))
    assert_same_bits(out, np.float16([a + b, a * b, a < b]))


@cuda.jit
def functions(x, out):
    i = cuda.grid(1)
    out[0, i], out[1, i], out[2, i] = math.sin(x[i]), math.log(x[i]), math.tanh(x[i])
    out[3, i], out[4, i], out[5, i] = math.exp(-1 / x[i]), x[i] ** x[0], math.floor(x[i])


@approximately
@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_nvidias_math_library_runs_with_its_calls_and_carries(dtype):
    x = np.array([0.75, 3.5, 1e3, 1e7, 1e12, 3e18], dtype)
    wb.emulate(functions, 1, 6, x, out := np.zeros((6, 6), dtype))
    rules = math.sin, math.log, math.tanh, lambda v: math.exp(-1 / v), lambda v: v**0.75, math.floor
    # The library is not correctly rounded, so it has no one right answer.
    assert (
        wb.ulps(out, np.array([[rule(v) for v in x.tolist()] for rule in rules], dtype)).max() <= 2
    )


@cuda.jit
def odds_and_ends(x, narrow, out):
    t = cuda.threadIdx.x
    out[t] = x.reshape(2, -1)[t // cuda.warpsize, 1]
    narrow[t] = math.exp(narrow[t])


@approximately
def test_the_warp_size_reshape_and_float16_functions():
    narrow, out = np.linspace(-3, 3, 64, dtype=np.float16), np.zeros(64)
    expected = np.exp(narrow.astype(float)).astype(np.float16)
    wb.emulate(odds_and_ends, 1, 64, np.arange(6.0), narrow, out)
    assert out.tolist() == [1] * 32 + [4] * 32
    assert_same_bits(narrow, expected)


@cuda.jit
def long_loop(out):
    for _ in range(300):
        out[cuda.grid(1)] = out[cuda.grid(1)] * 5 % 1009


def test_many_warps_of_long_work_are_not_taken_for_an_endless_loop():
    run = wb.emulate(long_loop, 64, 32, out := np.ones(2048, np.int64), max_steps=50_000)
    assert run.instructions > 4 * 50_000
    assert set(out) == {pow(5, 300, 1009)}


@cuda.jit
def by_two_paths(x):
    lane = cuda.laneid
    if lane % 2:
        x[lane] = cuda.shfl_xor_sync(0xFFFFFFFF, x[lane], 1)
    else:
        x[lane] = -cuda.shfl_xor_sync(0xFFFFFFFF, 10 * x[lane], 3)


def test_lanes_can_reach_a_shuffle_by_different_paths():
    wb.emulate(by_two_paths, 1, 32, x := np.arange(32))
    assert x[:4].tolist() == [-3, 0, -1, 20]


@cuda.jit
def atomic_sum(x, out):
    cuda.atomic.add(out, 0, x[cuda.grid(1)])


def test_a_seed_picks_the_schedule_and_the_order_is_read_from_it():
    x, results = wb.data.adversarial(128), []
    for seed in (0, 1, 2, 3, 0):
        run = wb.emulate(atomic_sum, 2, 64, x, out := np.zeros(1, np.float32), seed=seed)
        assert_same_bits(run.order(x, out).evaluate(x).result, out[0])
        results.append(bits(out[0]))
    assert (len(set(results)), results[-1]) == (4, results[0])


def test_the_order_of_each_block_and_of_what_has_none():
    x, out = wb.data.adversarial(256), np.zeros(2, np.float32)
    run = wb.emulate(course.tree_sum, 2, 128, x, out)
    assert (run.order(x, out, 1), run.leaves(x, out, -1)[0]) == (wb.orders.halving(128), 128)
    for arguments, cause in (
        ((x.copy(), out), "x must be an array that was passed"),
        ((x, out.copy()), "out must be an array that was passed"),
        ((x, out, 2), "no element 2"),
        ((x[:128], out, 1), "no element of x"),
    ):
        with pytest.raises(ValueError, match=cause):
            run.order(*arguments)


@cuda.jit
def not_sums(x, out):
    out[0], out[1] = (x[0] + x[1]) + (x[1] + x[2]), x[0] * x[1] + x[2]
    out[2] = cuda.fma(x[0], 3.0, x[0] * 5.0)
    out[3] = x[0] + cuda.shfl_down_sync(0xFFFFFFFF, x[0], 1)


def test_a_result_that_is_no_plain_sum_gets_no_tree():
    run = wb.emulate(not_sums, 1, 1, x := np.ones(3), out := np.zeros(4))
    with pytest.raises(ValueError, match="element 1 of x reaches that result more than once"):
        run.order(x, out, 0)
    with pytest.raises(ValueError, match="they meet in add and multiply"):
        run.order(x, out, 1)
    with pytest.raises(ValueError, match="element 0 of x reaches that result more than once"):
        run.order(x, out, 2)
    with pytest.raises(ValueError, match="shuffled from a lane that had exited"):
        run.order(x, out, 3)


@cuda.jit
def broadcast_twice(x, totals, out):
    shared, i = cuda.shared.array(32, x.dtype), cuda.grid(1)
    out[0, i] = kernels.reduce_and_broadcast(kernels.SUM, x[i], shared, totals)
    out[1, i] = kernels.reduce_and_broadcast(kernels.MAX, x[i], shared, totals)


@cuda.jit
def spin_twice(x, totals, out, arrivals):
    shared, i = cuda.shared.array(32, x.dtype), cuda.grid(1)
    out[0, i] = kernels.reduce_and_broadcast_by_spinning(
        kernels.SUM, x[i], shared, totals, arrivals
    )
    out[1, i] = kernels.reduce_and_broadcast_by_spinning(
        kernels.MAX, x[i], shared, totals, arrivals
    )


@pytest.mark.parametrize("kernel", [broadcast_twice, spin_twice])
def test_every_thread_gets_the_total_and_the_scratch_can_be_reused(kernel):
    x, out = wb.data.adversarial(480), np.zeros((2, 480), np.float32)
    counter = [np.zeros(1, np.int64)] * (kernel is spin_twice)
    assert not wb.emulate(kernel, 5, 96, x, np.zeros(6, np.float32), out, *counter).races
    assert_same_bits(out, np.repeat([[oracles.grid(x, np.add, 5, 96)], [x.max()]], 480, axis=1))


def test_spinning_does_not_make_the_launch_cooperative():
    x = np.zeros(32, np.float32)
    wb.emulate(broadcast_twice, 1, 32, x, x.copy(), np.zeros((2, 32), np.float32))
    wb.emulate(spin_twice, 1, 32, x, x.copy(), np.zeros((2, 32), np.float32), np.zeros(1, np.int64))
    functions = kernels.reduce_and_broadcast, kernels.reduce_and_broadcast_by_spinning
    flags = [{each.library.use_cooperative for each in f.overloads.values()} for f in functions]
    assert flags == [{True}, {False}]


@cuda.jit
def into_buffer(x, slots):
    total = kernels.butterfly(kernels.PRODUCT, x[cuda.grid(1)])
    if cuda.laneid == 31:
        kernels.atomic_combine(kernels.PRODUCT, slots, cuda.blockIdx.x % 2, total)


def test_your_own_kernel_can_use_a_buffer():
    x, buffer = (
        oracles.suited_to("product", "int32", 128),
        wb.ReductionBuffer("product", "int32", 2, backend="emulator"),
    )
    wb.emulate(into_buffer, 4, 32, x, buffer.array)
    assert_same_bits(buffer.read_all(), np.prod(x, dtype=np.int32))
    assert buffer.pointer == buffer.array.ctypes.data


def test_pagerank_agrees_with_networkx_and_ignores_the_schedule():
    graph = networkx.gnp_random_graph(150, 0.01, seed=1, directed=True)
    links = np.array([graph.out_degree(page) for page in graph])
    starts = np.cumsum([0, *(graph.in_degree(page) for page in graph)])
    sources = np.array([source for page in graph for source in graph.predecessors(page)])
    assert (links == 0).sum() > 20
    results = np.full((2, 150), 1 / 150)
    for seed, ranks in enumerate(results):
        run = wb.emulate(
            pagerank,
            3,
            32,
            starts,
            sources,
            links,
            ranks,
            np.zeros(150),
            np.zeros(4),
            200,
            seed=seed,
        )
    assert not run.races
    assert_same_bits(results[0], results[1])
    # NetworkX adds in another order, so the two agree once rounded to float32.
    expected = networkx.pagerank(graph, tol=1e-16, max_iter=1000)
    assert_same_bits(np.float32(ranks), np.float32(list(expected.values())))


def test_arguments_that_are_refused():
    x = np.zeros(4)
    for arguments, cause in (
        ((print, 1, 1), "takes a kernel"),
        ((course.warp_total, 1, 1, x), "takes a kernel"),
        ((copy, 1, 1, x), r"takes 2 arguments \(x, out\), not 1"),
        ((copy, 1, 1, [1.0], x), "x is a list"),
        ((copy, 1, 1, x.astype(">f8"), x), "byte-swapped"),
        ((copy, 1, (64, 32), x, x), "at most 1024"),
        ((copy, (1, 1, 1, 1), 1, x, x), "no launch shape"),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            wb.emulate(*arguments)
    with pytest.raises(ValueError, match="has 1 block, so no block 1"):
        wb.emulate(copy, 1, 1, x, out := x.copy()).steps(x, out, block=1)
    with pytest.raises(TypeError, match=r"takes 1 argument \(x\), not 0"):
        wb.emulate(cuda.jit(lambda x: None), 1, 1)
    with pytest.raises(wb.KernelError, match="Numba cannot compile copy"):
        wb.emulate(copy, 1, 1, x, 3)
    with pytest.raises(wb.KernelError, match="bytes of shared memory"):
        wb.emulate(copy, 1, 1, x, x, shared_bytes=50_000)
