"""The orders of people, compilers and libraries, which `explain` and `reveal` look for."""

import itertools
from collections.abc import Iterator
from typing import Final, NamedTuple

from workbench.orders import blas, libraries, recipes
from workbench.orders.libraries import TORCH_GRAIN, TORCH_THREADS, TorchSum
from workbench.orders.loops import LastTakesRest, Strided, WithTail
from workbench.orders.recipes import (
    HALVING,
    LEFT_FOLD,
    NUMPY_SUM,
    PAIRWISE,
    WARP,
    Chunks,
    Columns,
    Reducer,
    Shards,
    Splits,
)

_FOLD: Final[tuple[str, recipes.Recipe]] = ("a left fold", LEFT_FOLD)
_PAIRS: Final[tuple[str, recipes.Recipe]] = ("pairwise", PAIRWISE)
_HALVES: Final[tuple[str, recipes.Recipe]] = ("halving", HALVING)
_NUMPY: Final[tuple[str, recipes.Recipe]] = ("numpy_sum", NUMPY_SUM)
_WORKERS: Final = (*range(2, 17), 20, 24, 32, 48, 64, 128, 256)
_CHUNKS: Final = sorted({*(2**k for k in range(2, 21)), *(10**k for k in range(1, 7))})
_DEPTHS: Final = (384, 256, 192, 128, 320, 448, 512, 240, 64, 768, 1024)  # Of a block along k.
_BLOCKS: Final = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)


class Known(NamedTuple):
    name: str
    recipe: Reducer
    words: str = ""  # Where the name does not say what it does.
    is_common: bool = False  # Such a one is also tried in other formats.


def _named(n: int) -> Iterator[Known]:
    numpy_words = "8 lanes in blocks of 128, then pairwise"
    yield Known("left_fold", LEFT_FOLD, "one running total, from the first value to the last", True)
    yield Known("numpy_sum", NUMPY_SUM, numpy_words, True)
    if n > 8192:
        words = f"a left fold over buffers, each by {numpy_words}"
        yield Known("numpy_sum in buffers of 8192", Chunks(8192, NUMPY_SUM, LEFT_FOLD), words, True)
    yield Known("pairwise", PAIRWISE, "adjacent pairs, level by level", True)
    yield Known(
        "right_fold",
        recipes.RIGHT_FOLD,
        "one running total, from the last value to the first",
        True,
    )
    yield Known("halving", HALVING, "the upper half onto the lower, again and again", True)
    yield Known(
        "canonical", recipes.CANONICAL, "128 lanes in tiles of 4096, halved, then pairwise", True
    )
    for block in (1, 8, 16, 32, 64, 128)[: 1 + 5 * (n > 8)]:
        folds = f", down to folds of {block}" if block > 1 else ""
        yield Known(f"split in the middle{folds}", Splits(block, 1))


def _torch(n: int) -> Iterator[Known]:
    for threads in (each for each in TORCH_THREADS if n > TORCH_GRAIN * (each - 1)):
        on = f" on {threads} threads" if threads > 1 else ""
        parts = f", in each of {threads} contiguous parts" if threads > 1 else ""
        for lanes in (8, 4, 16, 2):
            words = f"{4 * lanes} lanes, each a cascade of running totals{parts}"
            is_common = (threads, lanes) == (1, 8)
            yield Known(
                f"torch_sum with {lanes} lanes{on}", TorchSum(lanes, threads), words, is_common
            )
        words = f"4 lanes, each a cascade of running totals{parts}"
        yield Known(f"torch_sum of strided values{on}", TorchSum(8, threads, True), words)
    for lanes in (8, 4, 16):
        words = f"pairs {lanes} apart, then {4 * lanes} lanes, each a cascade of running totals"
        name = f"torch_sum of 16-bit values with {lanes} lanes"
        yield Known(name, TorchSum(lanes, is_half=True), words)
    yield Known("torch_sum down a wide matrix", libraries.cascade, "a cascade of running totals")


def _libraries(n: int) -> Iterator[Known]:
    yield from _torch(n)
    words = "16 lanes in blocks of 128, then split in the middle"
    yield Known("polars_sum", libraries.polars_sum, words, True)
    words = "the first value, plus numpy_sum of the others"
    yield Known("numpy_reduceat", libraries.reduceat, words, True)


def _lanes(n: int) -> Iterator[Known]:
    shapes = [
        (1, 2),
        (1, 4),
        (1, 8),
        (1, 16),
        (1, 32),
        (1, 64),
        *itertools.product((2, 4, 8), (2, 4, 8, 16)),
    ]
    for (vectors, lanes), (after, across) in itertools.product(shapes, (_HALVES, _PAIRS, _FOLD)):
        if (width := vectors * lanes) >= n or (lanes == 2 and across is not HALVING):
            continue
        name = f"{f'{vectors} vectors of ' if vectors > 1 else ''}{lanes} lanes, then {after}"
        yield Known(name, body := Columns(width, Columns(lanes, across)))
        if n % width:
            yield Known(f"{name}, then the rest one by one", WithTail(width, body))


def _splits(n: int) -> Iterator[Known]:
    for workers in (each for each in _WORKERS if each < n):
        finishes = (_FOLD, _PAIRS) if workers > 3 else (_FOLD,)
        for (each, local), (after, across) in itertools.product((_FOLD, _NUMPY), finishes):
            ending = f", each by {each}, then {after}"
            yield Known(f"{workers} contiguous parts{ending}", Shards(workers, local, across))
            if n % workers and (size := -(-n // workers)) * (workers - 1) < n - 1:
                yield Known(f"{workers} parts of up to {size}{ending}", Chunks(size, local, across))
            if n % workers:
                name = f"{workers} parts with the remainder in the last{ending}"
                yield Known(name, LastTakesRest(workers, local, across))
            yield Known(f"round-robin over {workers}{ending}", Strided(workers, local, across))


def _chunks(n: int) -> Iterator[Known]:
    for size in (each for each in _CHUNKS if each < n):
        for (each, local), (after, across) in itertools.product(
            (_FOLD, _NUMPY, _PAIRS), (_FOLD, _PAIRS, _NUMPY)
        ):
            is_plain = local is across is PAIRWISE and size & size - 1 == 0
            if not (is_plain or (size, local, across) == (8192, NUMPY_SUM, LEFT_FOLD)):
                yield Known(
                    f"chunks of {size}, each by {each}, then {after}", Chunks(size, local, across)
                )


def _launches(n: int) -> Iterator[Known]:
    for threads in (each for each in (32, 64, 128, 256, 512, 1024) if each < 2 * n):
        enough = -(-n // threads)
        for blocks in sorted({enough, *(each for each in _BLOCKS if each < enough)}):
            launch = f"grid of {blocks} × {threads}"
            yield Known(launch, recipes.grid_launch(blocks, threads))
            tree = Chunks(threads, HALVING, LEFT_FOLD)
            yield Known(
                f"{launch} with shared-memory trees, then a left fold",
                Columns(blocks * threads, tree),
            )
            rising = Chunks(threads, Chunks(WARP, PAIRWISE, LEFT_FOLD), LEFT_FOLD)
            yield Known(
                f"{launch} with rising shuffles, then left folds", Columns(blocks * threads, rising)
            )


def known_orders(n: int) -> list[Known]:
    """General shapes come before a library's, which for a few values is often one of them."""
    return [*_named(n), *_lanes(n), *_splits(n), *_chunks(n), *_libraries(n), *_launches(n)]


def plainest_first(n: int) -> list[Known]:
    """Where several give one tree, the first is the one with the least that it does not need."""
    elaborate = ("numpy", "canonical", "torch", "polars", "grid")
    return sorted(known_orders(n), key=lambda each: any(word in each.name for word in elaborate))


def _chains(n: int) -> Iterator[tuple[str, blas.Links]]:
    yield "left_fold", blas.each_product
    seen: set[tuple[int, ...]] = {(n,)}
    for size, step in itertools.product(_DEPTHS, (0, 1, 4, 8, 16)):
        if (sizes := blas.block_sizes(n, size, step)) not in seen:
            seen.add(sizes)
            last = f", the last two of {sizes[-2]} and {sizes[-1]}" if step else ""
            yield f"chains of {size}{last}, then a left fold", blas.Blocks(sizes)
    for lanes in (each for each in (16, 8, 4) if each < n):
        yield f"the first product, then {lanes} lanes, then halving", blas.PeeledLanes(lanes)
    if n >= 8:
        yield "one chain, unrolled by 8 with partial sums", blas.unrolled


def blas_orders(n: int, bias: int | None = None) -> Iterator[Known]:
    """A matrix product's shapes. The term at `bias`, 0 or -1, is not one of the products."""
    if bias is None:
        yield from (Known(name, blas.Chain(links)) for name, links in _chains(n))
        return
    shapes = [*_chains(n - 1)]
    shapes += [(each.name, blas.Whole(each.recipe)) for each in _lanes(n - 1)]
    term = "the last term" if bias else "the first term"
    for name, links in shapes:
        yield Known(f"{name}, plus {term} as a bias", blas.Chain(links, bias))
        if not isinstance(links, blas.Whole):
            yield Known(f"{name}, from {term} as a bias", blas.Chain(links, bias, True))


def fusing_orders(n: int) -> list[Known]:
    """Those of `known_orders` in which products meet running totals, and so can be fused."""
    folding = (each for each in (*_splits(n), *_chunks(n)) if "each by a left fold" in each.name)
    return [*_lanes(n), *folding, *_launches(n)]
