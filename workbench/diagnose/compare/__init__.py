"""`compare`: an array, or each one of a file, summed in every order of the catalogue."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from workbench.arrays.adapter import as_array
from workbench.arrays.frames import Column, LazyValues
from workbench.arrays.nested import unwrapped
from workbench.diagnose.compare.orders import Comparison, compare_array, signed
from workbench.diagnose.compare.tensors import Comparisons, compare_each
from workbench.diagnose.progress import Progress
from workbench.files.arrays import arrays_in
from workbench.files.loading import open_path, selected
from workbench.files.options import LoadOptions
from workbench.files.selection import Patterns, Renames, Selection
from workbench.numerics.formats import FormatLike

__all__ = ["Comparison", "Comparisons", "compare", "compare_all", "signed"]


def compare_all(
    x: Any,
    name: str | None,
    options: LoadOptions,
    selection: Selection,
    bar: Progress,
    accumulate: FormatLike | None = None,
    worlds: Iterable[int] = (2, 4, 8, 64),
    seed: int = 0,
) -> Comparisons:
    """Of a path, a frame or a mapping."""
    is_path = isinstance(x, str | os.PathLike)
    arrays = selected(
        open_path(x, options, selection, name) if is_path else arrays_in(x), selection, name
    )
    notes = selection.check(len(arrays))
    if not arrays:
        raise ValueError(f"{arrays.source or 'x'}: it holds no arrays")
    counts = list(worlds)
    found = compare_each(arrays, lambda x: compare_array(x, accumulate, counts, seed, bar), bar)
    found.notes.extend(notes)
    return found


def _is_one_array(x: Any) -> bool:
    """A frame counts, if its columns are floats of one format with none missing."""
    if isinstance(x, str | os.PathLike):
        return False
    if isinstance(found := unwrapped(x), LazyValues):
        kinds = {each.values.dtype if each.missing is None else None for each in found.values()}
        return [getattr(kind, "kind", "") for kind in kinds] == ["f"] and as_array(x).ndim == 2
    return not isinstance(found, Mapping) and (found is x or isinstance(found, Column))


def compare(
    x: Any,
    *,
    accumulate: FormatLike | None = None,
    worlds: Iterable[int] = (2, 4, 8, 64),
    seed: int = 0,
    name: str | None = None,
    only: Patterns = None,
    ignore: Patterns = None,
    rename: Renames = None,
    dtype: FormatLike | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    header: int | None = None,
    index: bool | None = None,
    footer: int | None = None,
    missing: str | None = None,
    comments: bool | None = None,
) -> Any:
    """Sum `x` in every order of the catalogue, and judge each result.

    Parameters
    ----------
    x : array_like, frame, dict of arrays, or path
        Floats, taken in row-major order. Memory does not grow with their number.
    accumulate : dtype or str, optional
        The format to add in. By default it is that of `x`, and at least float32.
    worlds : iterable of int
        There is a sharded order for each.
    seed : int
        For the random order, which is left out above 2**20 values.
    name : str, optional
        Only this array or column.
    only, ignore, rename
        Patterns of names, as for `load_all`.
    dtype, decimal, delimiter, header, index, footer, missing, comments
        How to read a file, as for `load`.

    Returns
    -------
    Comparison, or mapping of str to Comparison
        It has the `exact` sum, the `condition` number and a row for each order, and draws itself.
        `overflowed` names the orders whose sum of finite values is not finite.
        A dict, a file of several arrays or a frame of several types gives one for each array of
        floats, and lists the rest in `skipped`.

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> found = wb.compare(np.float32([2**24, 1, 1, -(2**24)]))
    >>> found.exact, found.results["left_fold"], found.distinct
    (np.float32(2.0), np.float32(0.0), 3)
    >>> found = wb.compare({"w": [0.1, 0.2, 0.3], "step": 7})
    >>> found["w"].distinct, found.skipped
    (2, {'step': 'int64 is not a float format'})
    """
    options = LoadOptions(dtype, decimal, delimiter, header, index, footer, missing, comments)
    selection, is_path = Selection(only, ignore, rename), isinstance(x, str | os.PathLike)
    if not is_path:
        options.check_unused()
    if name is None and not selection and _is_one_array(x):
        return compare_array(as_array(x), accumulate, worlds, seed, Progress())
    bar = Progress(1 if is_path else None)
    found = compare_all(x, name, options, selection, bar, accumulate, worlds, seed)
    if name is None and not (is_path and len(found) == 1 and not found.skipped and not selection):
        return found
    if not found:
        raise TypeError(
            f"compare needs floats in {name!r}, but {next(iter(found.skipped.values()))}"
        )
    [alone] = found.values()
    return dataclasses.replace(alone, notes=tuple(found.notes))
