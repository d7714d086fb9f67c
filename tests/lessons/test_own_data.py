"""Lesson 5 on files that a reader might bring, and what a comparison says of them."""

import json
import math
import re

import numpy as np
import pytest

import workbench as wb
from tests import oracles
from tests.lessons.sums import code_of, nodes_of, stored
from tests.lessons.support import NOTEBOOKS, says
from tests.oracles import assert_same_bits
from tests.pictures import words_in
from tests.test_compare import trees
from workbench.cli import main

X = oracles.sensitive(1000)


def lesson(path, **settings):
    """Run every cell, with the first one's settings changed. It gives the array that was taken."""
    first, *rest = code_of(5)
    exec(first, names := {})
    assert settings.keys() <= names.keys()
    exec("\n".join(rest), names := names | settings | {"PATH": str(path)})
    return names["x"]


def test_a_decimal_comma_can_be_stated(tmp_path):
    says(5, "numbers in text or CSV")
    (path := tmp_path / "run.csv").write_text("step;loss\n1;1,250\n2;2,500\n")
    with pytest.raises(ValueError, match="state the decimal mark"):
        lesson(path)
    for name in (None, "loss"):
        assert lesson(path, DECIMAL=",", NAME=name).tolist() == [1.25, 2.5]
    assert lesson(path, DECIMAL=".").tolist() == [1250, 2500]


def test_any_other_option_can_be_stated(tmp_path):
    (path := tmp_path / "run.csv").write_text("step,loss\n1,0.5\n2,NA\n3,0.25\n")
    assert lesson(path, OTHERS={"missing": "skip"}).tolist() == [0.5, 0.25]


@pytest.fixture
def flawed(tmp_path):
    odd = {"objects": np.array([{}]), "empty": X[:0], "complex": 1j * X, "count": np.arange(2000)}
    np.savez(path := tmp_path / "run.npz", **odd, damaged=-X, sound=X[:50])
    content = bytearray(path.read_bytes())
    content[content.index((-X).tobytes())] ^= 1
    path.write_bytes(content)
    return path


def test_a_tensor_that_cannot_be_read_stops_nothing(flawed, capsys):
    says(5, "A tensor that cannot be read is skipped, with the reason")
    assert_same_bits(lesson(flawed), X[:50])
    printed = capsys.readouterr().out
    assert re.search("skipped 'objects': .*pickled", printed)
    assert re.search("skipped 'damaged': .*checksum", printed)


def test_compare_goes_on_past_damage_and_the_command_then_fails(flawed, capsys):
    found = wb.compare(flawed)
    assert (list(found), found.faulty) == (["sound"], ["damaged"])
    assert main(["compare", str(flawed)]) == 2
    printed, error = capsys.readouterr()
    assert "50 float32 values" in printed
    assert re.search("damaged.*checksum", error)
    assert main(["compare", str(flawed), "--ignore", "damaged"]) == 0
    with pytest.raises(ValueError, match="checksum"):
        wb.compare(flawed, ignore="sound")


CASES = [
    np.float16([6e4, 6e4]),
    np.array([448, 448], "float8_e4m3fn"),
    np.float64([1e308, 1e308]),
    np.float32([3e38, 3e38, -3e38]),
    np.float32([3e38, 3e38, -3e38, -3e38, 1e32, 3e31]),
    np.float32([np.inf, 1]),
    np.float32([np.nan, 1]),
    np.float32([0]),
    X[:100],
]


@pytest.mark.parametrize("x", CASES, ids=lambda x: f"{x.dtype} {x[:3]}")
def test_a_comparison_is_captioned_by_its_results(x):
    wide = x.astype("float64" if x.itemsize == 8 else "float32")
    sums = {k: stored(float(nodes_of(t, wide)[-1]), x.dtype.name) for k, t in trees(len(x)).items()}
    finite = [each for each in sums.values() if math.isfinite(each)]
    lost = {name for name in sums if np.isfinite(x).all() and not math.isfinite(sums[name])}
    found, count = wb.compare(x), len(set(map(oracles.bits, finite)))
    words, text = words_in(found), repr(found)
    assert set(found.overflowed) == lost
    assert words.texts.count("overflows") == text.count("overflows") == len(lost)
    if not finite:
        said = "all 12 orders overflow" if lost else "a value is not finite"
    elif lost:
        said = f"{len(lost)} of 12 orders overflow, and the rest give {count} result"
    else:
        said = f"12 orders give {count} "
    assert said in text.splitlines()[0]
    agree = len(finite) == 12 and count == 1
    assert words.title.lower().startswith("all 12 orders give the same bits" if agree else said)
    exact = oracles.exact(x)
    worst = max((wb.ulps(each, exact) for each in finite), default=0)
    assert (f"up to {worst:,} ulp" in words.title) == bool(worst)
    for shown in (text, " ".join([words.subtitle, *words.texts])):
        assert ("itself too large" in shown) == (bool(lost) and not math.isfinite(exact))
        assert ("The true sum fits" in shown) == (bool(lost) and math.isfinite(exact))
        assert ("beyond float64" in shown) == (bool(lost) and oracles.true_sum(x) > 2**1024)


def test_the_command_names_overflow_in_a_table_a_summary_and_json(tmp_path, capsys):
    says(5, "An order that overflows says so", "run `workbench compare FILE` in a terminal")
    tensors = {"large": CASES[0], "nan": CASES[6], "a": X, "b": X[:1], "c": X[:2]}
    np.savez(path := str(tmp_path / "run.npz"), **tensors)
    printed = []
    for flags in ([], ["--name", "large"], ["--json"]):
        assert main(["compare", path, *flags]) == 0
        printed.append(capsys.readouterr().out)
    assert re.search(r"^large .* overflow ", printed[0], re.MULTILINE)
    assert re.search(r"^nan .* not finite ", printed[0], re.MULTILINE)
    assert "Some order overflows in 1. A value is not finite in 1." in printed[0]
    assert "all 12 orders overflow" in printed[1]
    counts = [len(each["overflowed"]) for each in json.loads(printed[2])["tensors"].values()]
    assert counts == [12, 0, 0, 0, 0]


def test_the_exercises():
    x = lesson(NOTEBOOKS[5].with_name("sample.safetensors"))
    signed, positive = wb.compare(x), wb.compare(abs(x))
    says(
        5, "falls from 64.2 to 1", "`pairwise`, `halving`, `numpy_sum` and `grid` all hit the exact"
    )
    assert (f"{signed.condition:.3g}", positive.condition) == ("64.2", 1)
    for name in ("pairwise", "halving", "numpy_sum", "grid"):
        assert_same_bits(positive.results[name], oracles.exact(abs(x)))
    says(5, "The bounds stay as they were")
    assert [row.bound for row in signed.rows] == [row.bound for row in positive.rows]
    says(
        5,
        "One, but it is no promise",
        "when values cancel badly, or when the sum lies next to a tie",
    )
    inputs = x, wb.data.cancelling(1000, 1e15), np.float32([1, 2**-24, 2**-53, 2**-53])
    assert [wb.compare(each, accumulate="float64").distinct > 1 for each in inputs] == [0, 1, 1]
    says(5, "it gives `c053e5c4`, not `c053e5bf`")
    assert [wb.Bits(wb.reduce(each)).hex for each in (x.T, x)] == ["c053e5c4", "c053e5bf"]
