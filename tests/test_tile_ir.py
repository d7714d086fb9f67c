"""Reading Tile IR, from text and from cuTile."""

import re

import numpy as np
import pytest

from tests.tile_programs import text_of
from workbench import tokens

OUT = np.zeros((1, 256), np.float32)
TEXT = text_of("store_after_loop")


def summary(text, arrays=OUT, **options):
    return tokens.parse_tile_ir(text, arrays, **options).check().summary


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("token = ", "token=").replace("  ", "\t"),
        lambda text: "// entry {\n\n" + text.replace("\n", "  // }\n\n"),
        lambda text: text.replace(" : ", "\n : ").replace(", %", ",\n %"),
        lambda text: "cuda_tile.module @m {\n" + text.replace("= make", "= cuda_tile.make") + "}",
        lambda text: text.replace("%for =", "%5:1 =").replace("= %for", "= %5#0"),
    ],
)
def test_text_as_people_save_it(saved):
    assert (
        summary(saved(TEXT))
        == summary(TEXT)
        == "5 operations, race-free at these sizes; depth 2, minimum 2"
    )


def test_arguments_in_every_form_and_their_aliasing():
    assert summary(TEXT, [OUT]) == summary(TEXT, (OUT,)) == summary(TEXT, {"out": OUT})
    overlapping = np.lib.stride_tricks.as_strided(OUT, (1, 256), (0, 0))
    assert len(tokens.parse_tile_ir(TEXT, overlapping).check().races) == 6
    assert len(tokens.parse_tile_ir(TEXT, OUT, grid=2).check().races) == 7
    both = TEXT + text_of("const_index_loop")
    assert summary(both, entry="const_index_loop").endswith("depth 4, minimum 4")
    for arrays, cause in (
        ([OUT, OUT], "has 5 parameters, and these arguments make 10"),
        (OUT.astype(float), "64-bit elements, but the kernel takes ptr<f32>"),
        ([OUT[0], 1.5, 2], "arg1 does not fit a parameter of type tile<i32>"),
        ("out", "pass NumPy arrays and numbers"),
    ):
        with pytest.raises((ValueError, TypeError), match=cause):
            summary(TEXT, arrays)
    with pytest.raises(ValueError, match="pick one with entry="):
        summary(both)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        (
            "%2 = store_view_tko",
            "%2 = multimem_store_view_tko",
            15,
            "`multimem_store_view_tko` may touch memory",
        ),
        ("%0 = make_token : token", "%0 = my$map : tile<ptr<f32>>", 2, "`my$map` may touch memory"),
        ("  return", "  get_global @lock : tile<ptr<i32>>", 25, "there is no global @lock"),
        ("entry @", "global @g <i32: 1> : token\nentry @", 1, "'token' is no type for a global"),
        ("step %cst_1_i32", "step %cst_0_i32", 14, "the step of a `for` must be positive, not 0"),
        ("  return", "  prefetch %arg1 : tile<i32>", 25, "`prefetch` may touch memory"),
        ("tko weak %cst_0", "tko acquire device %cst_0", 15, "a store cannot be acquire"),
        ("tko weak %cst_0", "tko release %cst_0", 15, "release needs a scope"),
        ("tko weak %cst_0", "tko weak sys %cst_0", 15, "takes no scope"),
        ("token = %for", "token = %3", 24, "%3 is not defined"),
        ("token = %for", "token = %1", 24, "%1 is not defined"),
        ("token = %for", "token = %arg1", 24, "%arg1 is not a token"),
        ("%cst_0_i32_4 = constant <i32: 0> : tile<i32>", "%c = iota :", 20, "run on into another"),
        ("strides = [%assume_1", "strides = [one", 12, "'one' is not a number"),
        ("%3 = join", "%2 = join", 16, "%2 is defined twice"),
        ("%arg0: tile<", "%arg0: til <", 1, "is no type for a parameter"),
        ("%arg0: tile<ptr<f32", "%arg0: tile<ptr<\x1b", 1, r"ptr<\x1b"),
        ("    continue %3 : token\n", "", 17, "must end with `continue`"),
        ("  return\n}", "  return", 25, "ends before the } for line 1"),
        ("%cst_0_i32_3, %loopIdx]", "%loopIdx]", 15, "does not fit its operands"),
        ("<i32: 4>", "<i32: 2000000000>", 14, "past the limit of 1,000,000 steps"),
        ("<i32: 4>", "<i32: 60000>", 15, "past the limit of 50,000 memory operations"),
        ("tile=(1x64)", "tile=(65536x65536)", 15, "elements in a tile"),
        ("  return", "if %arg1 {\n" * 40, 56, "nested past the limit of 32"),
        ("  return", "\n" * 200_000, 200_001, "past the limit of 200,000 lines"),
        ("  return", "loop {\n}", 26, "past the limit of 1,000,000 steps"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_refused_with_its_line(old, new, line, cause):
    assert old in TEXT
    with pytest.raises(ValueError, match=rf"^line {line}: .*{re.escape(cause)}"):
        summary(TEXT.replace(old, new))
