"""Kernels as NVIDIA's compiler threads them: cuda-tile 1.9.0, printed by tileirdisasm 13.5."""

from pathlib import Path

import numpy as np

from workbench import tokens

# Operations, racing pairs, depth and minimum depth.
TABLE = {
    "straightline_same_index": (2, 0, 2, 2),
    "straightline_disjoint": (2, 0, 2, 1),
    "single_view_loop": (4, 0, 1, 1),
    "two_epoch_aliasing": (2, 0, 2, 2),
    "two_epoch_aliasing_in_loop": (8, 0, 2, 2),
    "nested_loop": (16, 0, 4, 1),
    "two_epoch_nested_loop": (32, 0, 8, 2),
    "store_after_loop": (5, 0, 2, 2),
    "within_iteration_aliasing": (8, 0, 8, 2),
    "const_index_loop": (4, 0, 4, 4),
    "sliding_slice": (4, 6, 1, 4),
}
TEN = list(TABLE)[:10]


def text_of(name):
    return (Path(__file__).with_name("tile_ir") / f"{name}.mlir").read_text()


def compiled(name):
    out = np.zeros((256 if "nested" in name else 1, 256), np.float32)
    return tokens.parse_tile_ir(text_of(name), {"out": out})
