"""Tile IR as people write it, in forms that NVIDIA's documentation uses."""

import numpy as np
import pytest

from workbench import tokens

X, Y = np.zeros((2, 32), np.float32)
SQUARE = np.zeros((32, 32), np.float32)

# Bare pointers, unnamed stores, and statements that run over several lines.
SHIFT = """
cuda_tile.module @shifting {
  entry @shift(
      %from : !cuda_tile.tile<!cuda_tile.ptr<f32>>,
      %to: !cuda_tile.tile<ptr<f32>>, %num_tokens: tile<i32>)
{
    %lane = cuda_tile.iota : tile<16xi32>  // 0 to 15
    %one = constant <i32: 1> : tile<i32>
    %gap = muli %num_tokens, %one : tile<i32>
    %moved = offset %to, %gap
        : tile<ptr<f32>>, tile<i32>
            -> tile<ptr<f32>>
    %aligned = assume #cuda_tile.div_by<4>, %from : tile<ptr<f32>>
    %a =reshape %aligned :
        tile<ptr<f32>> -> tile<1xptr<f32>>
    %b = reshape %moved : tile<ptr<f32>> -> tile<1xptr<f32>>
    %as = broadcast %a : tile<1xptr<f32>> -> tile<16xptr<f32>>
    %bs = broadcast %b : tile<1xptr<f32>> -> tile<16xptr<f32>>
    %sources = offset %as, %lane : tile<16xptr<f32>>, tile<16xi32> -> tile<16xptr<f32>>
    %targets = offset %bs, %lane : tile<16xptr<f32>>, tile<16xi32> -> tile<16xptr<f32>>
    %x, %unnamed0 = load_ptr_tko weak %sources : tile<16xptr<f32>> -> tile<16xf32>, token
    store_ptr_tko weak %targets, %x :
        tile<16xptr<f32>>, tile<16xf32> -> token
  }
}
"""
VIEW = "partition_view<tile=(8x16), tensor_view<?x?xf32, strides=[?,1]>, dim_map=[1, 0]>"
STRIPES = f"""
entry @stripes(%p: tile<ptr<f32>>, %n: tile<i32>) {{
  %whole = make_tensor_view %p,
      shape = [%n, %n], strides = [%n, 1]
      : tile<i32> -> tensor_view<?x?xf32, strides=[?,1]>
  make_partition_view %whole :
    partition_view<
      tile=(2x2),
      tensor_view<?x?xf32, strides=[?,1]>
    >
  %parts = make_partition_view %whole : {VIEW}
  %count:2 = get_index_space_shape %parts : {VIEW} -> tile<i32>
  %me, %row, %layer = get_tile_block_id : tile<i32>
  %zero = constant <i32: 0> : tile<i32>
  %one = constant <i32: 1> : tile<i32>
  %ones = constant <f32: 1.000000e+00> : !cuda_tile.tile<8x16xf32>
  for %k in (%zero to %count#0, step %one) : tile<i32>
      iter_values(
          %last = %ones
      ) -> (tile<8x16xf32>)
  {{
    store_view_tko weak %last, %parts [%k, %me] : tile<8x16xf32>, {VIEW}, tile<i32> -> token
    continue %last : tile<8x16xf32>
  }}
}}
"""
TALK = r"""
module @talk {
  entry @talk() {
    %x, %y, %z = cuda_tile.get_num_tile_blocks : tile<i32>
    print "no values // and no comment\n"
    cuda_tile.print "% by %: ",
        %x, %y
        : tile<i32>,
          tile<i32>
    print_tko "a -> b\n" -> token
    %said = print_tko "%d", %z : tile<i32> -> token
    print_tko "then" token=%said -> token
    print_tko "%d", %x : tile<i32>
    %yes = constant <i1: true> : tile<i1>
    if %yes {} else {}
  }
}
"""
GLOBALS = """
cuda_tile.module @m {
  global private @left alignment = 8 <i32: [0, 0]> : tile<2xi32>
  entry @globals() {
    %l = get_global @left : tile<ptr<i32>>
    %r = get_global @right : tile<ptr<i32>>
    %one = constant <i32: 1> : tile<i32>
    store_ptr_tko weak %l, %one : tile<ptr<i32>>, tile<i32> -> token
    store_ptr_tko weak %r, %one : tile<ptr<i32>>, tile<i32> -> token
    %start = make_token : token
    atomic_rmw_tko relaxed device %r, add, %one, token = %start :
        tile<ptr<i32>>, tile<i32> -> tile<i32>, token
  }
  global @right <i32: [7]> : tile<1xi32>
}
"""
SCRATCH = """
entry @scratch() {
  %p = alloca num_elem = 4, alignment = 16 : tile<ptr<f32>>
  %x, %t = load_ptr_tko weak %p : tile<ptr<f32>> -> tile<f32>, token
  store_ptr_tko weak %p, %x : tile<ptr<f32>>, tile<f32> -> token
}
"""


@pytest.mark.parametrize(
    ("text", "arguments", "grid", "operations", "verdict", "elements"),
    [
        (SHIFT, [X, Y, 0], 1, 2, "race-free", []),
        (SHIFT, [X, X, 16], 1, 2, "race-free", []),
        (SHIFT, [X, X, 15], 1, 2, "race", ["arg1[15]"]),
        (STRIPES, [SQUARE, 32], 2, 8, "race-free", []),
        (STRIPES.replace("[%k,", "[%one,"), [SQUARE, 32], 1, 4, "race", ["arg0[0, 8]"] * 6),
        (TALK, [], 3, 0, "race-free", []),
        ("entry @idle() {}", [], 1, 0, "race-free", []),
        (GLOBALS, [], 1, 3, "race", ["@right[0]"]),
        (SCRATCH, [], 1, 2, "unknown", []),
    ],
    ids=lambda value: "" if isinstance(value, str) else None,
)
def test_it_is_checked_printed_and_rethreaded(text, arguments, grid, operations, verdict, elements):
    program = tokens.parse_tile_ir(text, arguments, grid=grid)
    for each in (program, tokens.parse_tile_ir(str(program), arguments, grid=grid)):
        report = each.check()
        assert (len(report.operations), report.verdict) == (operations, verdict)
        assert [race.element for race in report.races] == elements
    mended = tokens.parse_tile_ir(str(program.rethread()), arguments, grid=grid).check()
    assert (mended.verdict, mended.depth) == ("race-free", report.minimum_depth)


def test_a_print_takes_its_token_before_its_result_type():
    assert 'print_tko "then" token = %said -> token' in str(tokens.parse_tile_ir(TALK, []))


def test_a_wrong_count_of_arguments_lists_the_parameters():
    with pytest.raises(ValueError, match=r"It takes ptr<f32>, ptr<f32>, i32$"):
        tokens.parse_tile_ir(SHIFT, [SQUARE])
