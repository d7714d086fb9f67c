"""Zeros after the values or before them. Where the input has a mask, they are masked tokens."""

from collections.abc import Iterator
from functools import partial
from typing import Final

import numpy as np

from workbench.arrays.adapter import Array
from workbench.diagnose.invariance.inputs import POSITIONS, CallInputs
from workbench.diagnose.invariance.questions import (
    OTHER_ANSWER,
    Change,
    Untriable,
    distance,
    is_another_answer,
    ones,
    require_one_answer,
    tolerance,
)
from workbench.diagnose.invariance.subject import Parts, Subject
from workbench.words import counted

_COUNTS: Final = (4, 1, 29, 8, 64)  # The last two are for functions that cut into equal parts.
_DRASTIC: Final = 29


def blanked(part: Array, axis: int, real: Array | None) -> Array:
    """Without what a model gives at padding, which means nothing."""
    if real is None or not axis or (len(part), part.shape[axis]) != real.shape:
        return part
    np.moveaxis(part := part.copy(), axis, 1)[~real] = 0
    return part


def _unpadded(
    x: CallInputs, count: int, at: int, plain: Parts, padded: Parts
) -> tuple[Parts, Parts]:
    """Both results, with the padding cut out of each axis that grew by it."""
    plain, padded = dict(plain), dict(padded)
    for name in plain.keys() & padded.keys():
        sizes = zip(plain[name].shape, padded[name].shape, strict=False)
        for axis, (size, grown) in enumerate(sizes):
            if grown == size + count and at <= size:
                padded[name] = np.delete(padded[name], range(at, at + count), axis)
                for parts in (plain, padded):
                    parts[name] = blanked(parts[name], axis, x.real)
    return plain, padded


def _with_zeros(
    axis: int, count: int | None, is_left: bool, f: Subject, x: CallInputs
) -> tuple[Parts, Parts]:
    length = x.lead.shape[axis]
    plain, padded = f(x), f(x.padded(count or length, axis, 0 if is_left else length))
    return _unpadded(x, count or length, 0, plain, padded) if is_left else (plain, padded)


def _zeros_are_no_question(axis: int, is_left: bool, f: Subject, x: CallInputs) -> None:
    try:
        require_one_answer(f, partial(_with_zeros, axis, None, is_left), ones(x))
    except Untriable:
        if x.lead.dtype.kind in "iu" and x.lead.ndim == 2:
            hint = "for tokens, pass a dict with an attention_mask"
            raise Untriable(f"{OTHER_ANSWER}; {hint}") from None
        raise


def _zeros_along(axes: list[int], is_left: bool, x: CallInputs) -> Iterator[Change]:
    for axis in dict.fromkeys(axes):
        where = "put in front" if is_left else "appended"
        where += f" along axis {axis}" if x.lead.ndim > 1 else ""
        control = partial(_zeros_are_no_question, axis, is_left)
        for count in (*_COUNTS, None):
            how = f"{counted(count, 'zero') if count else 'as many zeros'} {where}"
            yield Change(how, partial(_with_zeros, axis, count, is_left), control)


def _with_tokens(
    count: int, at: int | None, has_positions: bool, f: Subject, x: CallInputs
) -> tuple[Parts, Parts]:
    """`at` is None for the end. `has_positions` says whether to hand `f` positions."""
    at = x.lead.shape[1] if at is None else at
    both = x, x.padded(count, 1, at)
    return _unpadded(
        x, count, at, *(f(each.with_positions() if has_positions else each) for each in both)
    )


def _reads_masked_tokens(at: int | None, f: Subject, x: CallInputs) -> bool:
    at = x.lead.shape[1] if at is None else at
    padded = x.padded(_DRASTIC, 1, at)
    filling = (others := padded.lead.copy())[:, at : at + _DRASTIC]
    filling[...] = np.resize(x.lead[x.real], filling.shape)
    plain, results = f(x), (f(padded), f(padded.but(x.lead_name, others)))
    a, b = (_unpadded(x, _DRASTIC, at, plain, each)[1] for each in results)
    return is_another_answer(f, a, b)


def heeds_positions(f: Subject, x: CallInputs) -> bool:
    if POSITIONS not in (x := x.with_positions()).arrays:
        return False
    given = x.arrays[POSITIONS]
    try:
        return distance(f(x), f(x.but(POSITIONS, (given == 0).astype(given.dtype)))) > 0
    except Exception:  # It need not take them.
        return False


def _tokens_are_no_question(at: int | None, has_positions: bool, f: Subject, x: CallInputs) -> None:
    if _reads_masked_tokens(at, f, x):
        raise Untriable(f"{OTHER_ANSWER}: f does not ignore masked tokens")
    results = _with_tokens(_DRASTIC, at, has_positions, f, x)
    shifts = "positions shift with the padding; have f pass on position_ids"
    if is_another_answer(f, *results):
        why = "f reads a fixed place, or counts the padding"
        raise Untriable(
            f"{OTHER_ANSWER}: {why}{f', or {shifts}' if at == 0 and not has_positions else ''}"
        )
    # Rotary positions hide a shift within rounding. Padding amid the tokens brings it out.
    if at == 0 and not has_positions and (moved := distance(*results)):
        assert x.real is not None
        middle = int(np.median(np.nonzero(x.real)[1]) + 0.5)
        gap = distance(*_with_tokens(_DRASTIC, middle, False, f, x))
        if gap > max(3 * moved, min(tolerance(f), 2.0**-7)):
            raise Untriable(f"that changes the question: {shifts}")


def _masked_tokens(at: int | None, has_positions: bool) -> Iterator[Change]:
    where = "appended" if at is None else "put in front"
    where += ", with position_ids that skip them" if has_positions else ""
    control = partial(_tokens_are_no_question, at, has_positions)
    for count in _COUNTS:
        how = f"{counted(count, 'masked token')} {where}"
        yield Change(how, partial(_with_tokens, count, at, has_positions), control)


def zeros(_f: Subject, x: CallInputs) -> Iterator[Change]:
    if x.real is None:
        return _zeros_along([x.lead.ndim - 1, 0], False, x)
    return _masked_tokens(None, False)


def left_padding(f: Subject, x: CallInputs) -> Iterator[Change]:
    if x.real is None:
        return _zeros_along(x.sequence_axes, True, x)
    return _masked_tokens(0, heeds_positions(f, x))
