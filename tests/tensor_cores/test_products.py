"""The compiled path against the reference; shapes, arguments, the picture and the script."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.oracles import assert_same_bits
from tests.pictures import words_in
from workbench.numerics.formats import FLOAT8_E5M2, FLOAT16, FLOAT32
from workbench.tensor_cores import compiled
from workbench.tensor_cores.gpus import GPUS, UnsettledError, gpu_named

matmul, trace = wb.tensor_cores.matmul, wb.tensor_cores.trace
KINDS = {
    (adder, factor.name): (gpu.name, factor.name, total.name)
    for gpu in GPUS[::-1]
    for (factor, total), adder in gpu.adders.items()
}.values()


def normal(shape, dtype="float16", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def by_reference(a, b, c, gpu, dtype="float32"):
    return trace(a, b, c, gpu=gpu, dtype=dtype).results[gpu]


def outcome(call, *arguments, **keywords):
    try:
        return call(*arguments, **keywords).tobytes()
    except UnsettledError:
        return "refused"


@pytest.mark.parametrize(("gpu", "factors", "dtype"), KINDS)
def test_the_compiled_path_has_the_references_bits_over_the_whole_range(gpu, factors, dtype):
    rng, found = np.random.default_rng(0), wb.Format.of(factors)
    for seed in range(120):
        n = rng.integers(1, 70) if seed % 2 else rng.integers(1, 5)
        centre = rng.integers(found.min_exponent - 3, 1 - found.min_exponent) // (1 + seed % 3)
        with np.errstate(all="ignore"):
            a, b = np.ldexp(rng.normal(size=(2, n)), centre + rng.integers(-3, 2, (2, n))).astype(
                factors
            )
            c = np.ldexp(rng.normal() * (seed % 5 > 1), 2 * centre).astype(dtype)
        if seed % 8 == 0:
            a, b = oracles.any_bits(2 * n, factors, seed).reshape(2, n)
        ours = outcome(matmul, a, b, c, gpu=gpu, dtype=dtype)
        assert ours == outcome(by_reference, a, b, c, gpu, dtype), seed


@pytest.mark.parametrize(("gpu", "factors"), [("A100", "float16"), ("B200", "float8_e4m3fn")])
def test_each_element_is_its_own_dot_product(gpu, factors, monkeypatch):
    monkeypatch.setattr(compiled, "_TERMS_IN_A_CALL", 1)
    a, c = normal((70, 150), factors), normal((70, 67), "float32", 2)
    b = normal((67, 150), "float8_e5m2" if gpu == "B200" else factors, 1).T
    product = matmul(a, b, c, gpu=gpu)
    for i, j in [(0, 0), (63, 64), (64, 63), (69, 66)]:
        assert_same_bits(product[i, j], by_reference(a[i], b[:, j], c[i, j], gpu))
    assert_same_bits(matmul(a[::-1], np.asfortranarray(b), c[::-1], gpu=gpu)[::-1], product)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 3, 5), (4, 5, 2)),
        ((3, 0), (0, 2)),
        ((0, 3, 5), (5, 2)),
    ],
)
def test_shapes_are_numpys(left, right):
    a, b = (np.round(4 * normal(shape, seed=seed)) for seed, shape in enumerate((left, right)))
    assert_same_bits(matmul(a, b, 3, gpu="H100"), a.astype("f4") @ b.astype("f4") + np.float32(3))


def test_taking_k_an_instruction_at_a_time_changes_nothing():
    a, b, adder = (
        normal((16, 48)),
        normal((48, 8), seed=1),
        gpu_named("A100").warp_adder("mma.sync", FLOAT16, FLOAT16, FLOAT32),
    )
    total = start = normal((16, 8), "float32", 2)
    for k in (0, 16, 32):
        total = compiled.multiply_tiles(a[:, k : k + 16], b[k : k + 16], total, adder)
    assert_same_bits(total, matmul(a, b, start, gpu="A100"))
    assert (total != matmul(a, b, start, gpu="H100")).any()


def test_a_warps_instructions_differ_from_the_usual_in_two_cases():
    hopper, float8 = gpu_named("H100"), (FLOAT8_E5M2, FLOAT8_E5M2, FLOAT32)
    assert hopper.warp_adder("mma.sync", *float8) == gpu_named("B200").adder(*float8)
    assert hopper.adder(*float8).fraction_bits == 13
    assert [hopper.warp_adder(each, *[FLOAT32] * 3).block for each in ("mma.sync", "wmma")] == [
        8,
        4,
    ]


def test_an_architecture_stands_for_its_first_gpu():
    names = ["volta", "Ampere", "Ada", "Ada Lovelace", "HOPPER", " h200", "Blackwell"]
    assert [gpu_named(each).name for each in names] == [
        "V100",
        "A100",
        "L40S",
        "L40S",
        "H100",
        "H200",
        "B200",
    ]


def test_tensors_and_either_byte_order_give_the_same_bits():
    torch = pytest.importorskip("torch")
    a = normal((3, 40))
    wanted = matmul(a, a.T, gpu="A100")
    assert_same_bits(matmul(torch.from_numpy(a), a.astype(">f2").T, gpu="A100"), wanted)


@pytest.mark.parametrize(
    ("factors", "options", "error", "cause"),
    [
        ("bfloat16", {"gpu": "V100"}, TypeError, "modelled for float16, not for bfloat16"),
        ("float8_e5m2", {"gpu": "A100"}, TypeError, "not for float8_e5m2"),
        ("float64", {}, TypeError, "not for float64; convert"),
        ("bfloat16", {"dtype": "float16"}, TypeError, "lack bfloat16 with a float16 accumulator"),
        ("float8_e5m2", {"dtype": "float16"}, TypeError, "not modelled for float8_e5m2 with a"),
        ("float16", {"gpu": "T4"}, ValueError, "no model of the GPU 'T4'; use V100, "),
        ("float16", {"gpu": 90}, TypeError, "by its name"),
        ("float16", {"c": np.ones(3)}, ValueError, r"c has the shape \(3,\)"),
    ],
)
def test_what_is_not_modelled_is_refused(factors, options, error, cause):
    x = np.ones(4, factors)
    for call in (matmul, trace):
        with pytest.raises(error, match=cause):
            call(x, x, **{"gpu": "H100"} | options)


def test_operands_that_do_not_fit_are_refused():
    x = np.ones((4, 4), np.float16)
    with pytest.raises(TypeError, match="not float16 and float32"):
        matmul(x, x.astype(np.float32), gpu="A100")
    with pytest.raises(ValueError, match="a row of a has 4 values, and a column of b 3"):
        matmul(x, x[:3], gpu="A100")
    with pytest.raises(ValueError, match=r"pass a\[i\] and b\[:, j\]"):
        trace(x, x, gpu="A100")
    with pytest.raises(ValueError, match="one GPU or two, not 3"):
        trace(x[0], x[0], gpu=["V100", "A100", "H100"])


def test_the_picture_shows_the_block_where_two_gpus_part():
    a, b = np.zeros((2, 64), np.float16)
    a[33:37], b[33:37] = [4096, 1, 1, -4096], [4096, 0.5, 0.5, 4096]
    texts = words_in(trace(a, b, gpu=("A100", "H100"))).texts
    assert "Products 32 to 47 (framed), where the totals first part." in " ".join(texts)
    assert "8 blocks of up to 8 products; 2 terms cut (orange)" in texts
    cuts = [each.partition(";")[0] for each in texts if each.startswith("aligned")]
    assert cuts == ["aligned to 2²⁴, cut below 2⁰", "aligned to 2²⁴, cut below 2⁻¹"]
    assert texts.count("p34") == 2


@pytest.mark.slow
def test_the_script_counts_a_sample_that_does_not_match(tmp_path):
    def check():
        script = Path(__file__).parents[2] / "scripts/check_tensor_cores.py"
        return subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)

    assert "holds no recordings" in check().stderr
    sample = {"a": [[4096, 1, 1, -4096]], "b": [[4096, 0.5, 0.5, 4096]], "c": [0], "d": [1]}
    for gpu, status, words in (("H100", 0, "1 of 1 samples"), ("A100", 1, "1 of 2 samples")):
        np.savez(tmp_path / gpu, **{f"float16/{k}": np.float32(v) for k, v in sample.items()})
        ran = check()
        assert (ran.returncode, words in ran.stdout) == (status, True)
