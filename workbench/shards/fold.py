"""The rank fold: for each element, add the ranks from 0 upward, and scale once at the end."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, cast

import numpy as np

from workbench.backends import cpu
from workbench.backends.choice import choose
from workbench.backends.device import reductions as kernels
from workbench.backends.device.arrays import DeviceArray
from workbench.backends.device.inputs import Data
from workbench.backends.device.interface import Device
from workbench.determinism import current_config, require_same
from workbench.numerics.float_mode import ieee_mode
from workbench.numerics.formats import Array, Format, FormatLike, float_format
from workbench.numerics.inputs import as_array
from workbench.numerics.operations import Op, working_formats
from workbench.numerics.rounding import convert


def _listed(addends: Any) -> list[Any]:
    if isinstance(addends, Mapping | Set) or not isinstance(addends, Iterable):
        raise TypeError("addends must be a list with an array for each rank, in rank order")
    if not (listed := list(addends)):
        raise ValueError("there are no ranks to fold; a world has at least 1")
    return listed


def as_ranks(addends: Any) -> list[Array]:
    """One array on the host for each rank, all of one shape and format."""
    check_alike(ranks := [as_array(rank) for rank in _listed(addends)])
    return ranks


def check_alike(ranks: Sequence[Data]) -> None:
    first = Format.of(ranks[0].dtype)
    for number, rank in enumerate(ranks):
        if rank.shape != ranks[0].shape:
            raise ValueError(
                f"the ranks are ragged: rank {number} has shape {rank.shape},"
                f" but rank 0 has {ranks[0].shape}"
            )
        if Format.of(rank.dtype) is not first:
            raise TypeError(f"rank {number} holds {rank.dtype}, but rank 0 holds {first}")


def mean_scale(world: int, accumulator: Format) -> Array:
    """1 / world, computed in the accumulator's format."""
    divisor = convert(np.array([world], np.float64), float_format(accumulator, "a mean"))
    if not np.isfinite(divisor).all():
        raise ValueError(f"{accumulator} cannot hold a world of {world}; use a wider `accumulate`")
    return np.ones_like(divisor) / divisor


def check_target(out: Any, target: Data, like: Data) -> None:
    if not hasattr(out, "dtype"):
        raise TypeError(f"out must be an array or a tensor, not a {type(out).__name__}")
    if target.shape != like.shape:
        raise ValueError(f"out has shape {target.shape}, but the ranks have {like.shape}")
    if Format.of(target.dtype) is not Format.of(like.dtype):
        raise TypeError(f"out holds {target.dtype}, but the ranks hold {like.dtype}")
    if isinstance(out, np.generic) or (
        isinstance(target, np.ndarray) and not target.flags.writeable
    ):
        raise ValueError("out is read-only; pass a writable array, or leave it out")
    if getattr(out, "is_neg", bool)():
        raise ValueError("out is a negated view, which cannot be written here; use resolve_neg()")
    if isinstance(target, np.ndarray) and target.size and _repeats(target):
        raise ValueError("out is expanded, so its elements share memory; pass a copy of it")


def _repeats(x: Array) -> bool:
    return any(size > 1 and not stride for size, stride in zip(x.shape, x.strides, strict=True))


def can_write_directly(target: Array, ranks: list[Array]) -> bool:
    """Whether each element is read before it is overwritten."""
    return (target.flags.c_contiguous and target.dtype.isnative) and all(
        not np.may_share_memory(target, rank)
        or (rank.flags.c_contiguous and rank.ctypes.data == target.ctypes.data)
        for rank in ranks
    )


def fold_into(
    device: Device | None, ranks: list[Data], scale: Array, target: Data | None, workers: int | None
) -> Data:
    """The result: `target` itself if it could be written directly."""
    shape, dtype = ranks[0].shape, Format.of(ranks[0].dtype).dtype
    if not ranks[0].size:
        return np.empty(shape, dtype) if target is None else target
    if device is not None:
        return kernels.fold_ranks(
            device, ranks, scale, target if isinstance(target, DeviceArray) else None
        )
    arrays = cast("list[Array]", ranks)
    if not (isinstance(target, np.ndarray) and can_write_directly(target, arrays)):
        target = np.empty(shape, dtype)
    cpu.fold_ranks(arrays, scale, target.reshape(-1), workers)
    return target


@ieee_mode
def fold_ranks(
    addends: Any,
    *,
    mean: bool = False,
    accumulate: FormatLike | None = None,
    out: Any = None,
    backend: str = "auto",
    workers: int | None = None,
) -> Any:
    """Add the ranks' arrays, element by element, from rank 0 upward.

    `addends` is a list of arrays, or an array whose first axis is the rank. The mean multiplies the
    total once by 1 / world. `out` receives the result, and may be one of the addends.
    """
    device, ranks = choose(backend, _listed(addends) + [out] * (out is not None), workers)
    target = None if out is None else ranks.pop()
    check_alike(ranks)
    accumulator, result = working_formats(Op.SUM, ranks[0].dtype, None, accumulate)
    if mean:
        float_format(result, "a mean")
    scale = mean_scale(len(ranks), accumulator) if mean else np.ones(1, accumulator.dtype)
    if target is not None:
        check_target(out, target, ranks[0])
    # The trial run comes first and leaves `out` alone, since that may be one of the addends.
    is_verifying = current_config().verify_determinism and ranks[0].size > 0
    trial = fold_into(device, ranks, scale, None, workers) if is_verifying else None
    totals = fold_into(device, ranks, scale, target, workers)
    if is_verifying:
        on_host = device.download(totals) if device and isinstance(totals, DeviceArray) else totals
        require_same(trial, on_host, "fold_ranks")
    if target is None:
        return cast("Array", totals)[()]
    if totals is not target:
        cast("Array", target)[...] = totals
    return out
