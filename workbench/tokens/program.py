"""A tile program with its arrays and its grid, and what can be asked of it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from workbench.arrays.adapter import as_count
from workbench.tokens.checking.report import Barrier, Elimination, Report, eliminate
from workbench.tokens.checking.unrolling import unroll
from workbench.tokens.ir import cutile
from workbench.tokens.ir.arguments import Binding, bind, named
from workbench.tokens.ir.builder import Builder
from workbench.tokens.ir.operations import Kernel, Operation, Region, printed, walk
from workbench.tokens.ir.reading import read_kernel
from workbench.tokens.passes.policies import rethreaded


class Program(Builder):
    """Memory operations that only tokens order.

    Write the tokens by hand with `after=`, or leave them out and call `rethread`.

    Parameters
    ----------
    name : str
        One word, for its reports.
    grid : int or tuple of int
        The number of blocks, on up to 3 axes.

    Examples
    --------
    >>> import workbench as wb
    >>> p = wb.tokens.Program("twice")
    >>> tile = p.tensor("out", 64).tiles(64)[0]
    >>> first, second = p.store(tile, 1), p.store(tile, 2)
    >>> p.check().verdict, p.rethread().check().verdict
    ('race', 'race-free')
    """

    def __init__(self, name: str = "program", grid: int | tuple[int, ...] = 1) -> None:
        super().__init__(name)
        sizes = grid if isinstance(grid, tuple | list) else (grid,)
        if not 1 <= len(sizes) <= 3:
            raise ValueError(f"a grid has 1 to 3 axes, not {len(sizes)}")
        self.grid = (*(as_count(size, "grid", least=1) for size in sizes), 1, 1)[:3]

    @staticmethod
    def _of(kernel: Kernel, arguments: Any, grid: int | tuple[int, ...]) -> "Program":
        program = Program(grid=grid)
        program.name, program.arguments = kernel.name, named(arguments)
        program._kernel, program.is_sealed = kernel, True
        program._bound()
        return program

    def _bound(self) -> Binding:
        return bind(self.kernel, self.arguments, self.grid)

    def check(self) -> Report:
        """Unroll every block, down to elements, and look for races."""
        return Report(unroll(self.kernel, self._bound()))

    def rethread(self, policy: str = "addresses") -> "Program":
        """The same operations with new tokens, for these arrays' shapes, strides and aliasing.

        The other `POLICIES` are naive on purpose.
        """
        return self._of(rethreaded(self.kernel, self._bound(), policy), self.arguments, self.grid)

    def eliminable_barriers(self, *, without: Iterable[Barrier | int] = ()) -> Elimination:
        """A list of the barriers that can go, all together. Its `kept` says why the others stay.

        Those in `without` are deleted first, and the rest keep their numbers.
        """
        deleted = self._barriers(without)
        return eliminate(unroll(self.kernel, self._bound()), deleted)

    def _barriers(self, barriers: Iterable[Barrier | int]) -> dict[int, Operation]:
        listed = [each for each in walk(self.kernel.body) if each.name == "barrier"]
        given = (each.number if isinstance(each, Barrier) else each for each in barriers)
        numbers = [as_count(each, "a barrier") for each in given]
        if (last := max(numbers, default=-1)) >= len(listed):
            raise ValueError(f"the program has {len(listed)} barriers, so no barrier {last}")
        return {number: listed[number] for number in numbers}

    def without_barriers(self, *barriers: Barrier | int) -> "Program":
        """They are numbered from 0, in the order of the text. The new program counts afresh."""
        gone = set(self._barriers(barriers).values())

        def pruned(region: Region) -> Region:
            kept = (each for each in region.operations if each not in gone)
            copies = (replace(op, regions=tuple(map(pruned, op.regions))) for op in kept)
            return Region(region.arguments, list(copies))

        kernel = self.kernel._replace(body=pruned(self.kernel.body))
        return self._of(kernel, self.arguments, self.grid)

    def __repr__(self) -> str:
        return printed(self.kernel)


def parse_tile_ir(
    text: Any, arrays: Any, *, grid: int | tuple[int, ...] = 1, entry: str | None = None
) -> Program:
    """A program from NVIDIA's Tile IR.

    Parameters
    ----------
    text : str or function under `@ct.kernel`
        What `tileirdisasm` prints, or the same by hand. A function needs the cutile extra.
    arrays : list or dict
        Its arguments. They give shapes, strides and aliasing; their contents are never read.
    grid : int or tuple of int
        The number of blocks, on up to 3 axes.
    entry : str, optional
        Which kernel, if the text has several.

    Returns
    -------
    Program

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> text = str(wb.tokens.example("halved_index"))
    >>> wb.tokens.parse_tile_ir(text, [np.zeros((1, 256), "float32")]).check().verdict
    'race'
    """
    if cutile.is_cutile_kernel(text):
        text, arrays = cutile.disassembled(text, arrays)
    return Program._of(read_kernel(text, entry), arrays, grid)
