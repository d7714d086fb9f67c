"""A sequence in one pass, against its last tokens one at a time with a key-value cache."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Final

import numpy as np

from workbench.diagnose.invariance.inputs import MASK, CallInputs
from workbench.diagnose.invariance.padding import blanked, heeds_positions
from workbench.diagnose.invariance.questions import Change, Untriable, require_one_answer
from workbench.diagnose.invariance.subject import CACHE_NAMES, Parts, Subject, parts_in

_STEPS: Final = 8


def _cache_in(result: Any, name: str) -> Any:
    return result.get(name) if isinstance(result, Mapping) else getattr(result, name, None)


def _begun(f: Subject, x: CallInputs) -> tuple[Any, str, Any]:
    """The result for a prompt, and the name and the value of the cache that it leaves."""
    try:
        result = f.call(x, use_cache=True)
    except TypeError:
        raise Untriable(
            "f takes no use_cache; pass the model, or a dict for its keywords"
        ) from None
    for name in CACHE_NAMES:
        if (cache := _cache_in(result, name)) is not None:
            return result, name, cache
    # It may return the logits alone, and still fill a cache that it is handed.
    for name in CACHE_NAMES if "transformers" in sys.modules else ():
        cache = sys.modules["transformers"].DynamicCache()
        result = f.call(x, use_cache=True, **{name: cache})
        if cache.get_seq_length():
            return result, name, cache
    raise Untriable("f neither returns a cache nor fills one")


def _answer(result: Any) -> Parts:
    return {
        name: x for name, x in parts_in(result).items() if name.split("/")[0] not in CACHE_NAMES
    }


def _decoded(has_positions: bool, f: Subject, x: CallInputs) -> tuple[Parts, Parts]:
    x, length = x.with_positions() if has_positions else x, x.lead.shape[1]
    prompt = max(length - _STEPS, 1)
    result, keyword, cache = _begun(f, x.taken(range(prompt), 1))
    steps = [_answer(result)]
    for place in range(prompt, length):
        token = x.taken([place], 1)
        if x.real is not None:  # The mask covers the cache too.
            token = token.but(MASK, x.arrays[MASK][:, : place + 1])
        result = f.call(token, use_cache=True, **{keyword: cache})
        steps.append(_answer(result))
        cache = cache if (newer := _cache_in(result, keyword)) is None else newer
    whole, decoded = _answer(f.call(x)), {}
    for name, part in whole.items():
        if part.shape == (last := steps[-1][name]).shape:
            decoded[name] = last
        elif (*part.shape[:1], 1, *part.shape[2:]) == last.shape:
            decoded[name] = blanked(np.concatenate([each[name] for each in steps], 1), 1, x.real)
            whole[name] = blanked(part, 1, x.real)
    if not any(part.ndim for part in decoded.values()):
        raise Untriable("the result has no value for each token, nor for the last")
    # A loss is over other tokens at each step.
    names = [name for name, part in decoded.items() if part.ndim]
    return {name: whole[name] for name in names}, {name: decoded[name] for name in names}


def decoding(f: Subject, x: CallInputs) -> Iterator[Change]:
    if x.lead.ndim < 2 or x.lead.shape[1] < 2:
        raise Untriable("the input is no batch of sequences")
    pair = partial(_decoded, heeds_positions(f, x))
    how = "the last tokens one at a time with a cache, against one pass"
    yield Change(how, pair, lambda f, x: require_one_answer(f, pair, [x]))
