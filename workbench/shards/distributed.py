"""The rank fold and the exact sum across real processes."""

import sys
import zlib
from typing import Any, Final, cast

import numpy as np

from workbench.backends import cpu
from workbench.backends.choice import choose
from workbench.backends.cpu.layout import flat_piece
from workbench.backends.device.arrays import DeviceArray, is_on_gpu
from workbench.backends.device.inputs import Data, check_conversion, contiguous
from workbench.backends.device.reductions import check_target
from workbench.numerics.exact import ExactTotal
from workbench.numerics.float_mode import ieee_mode
from workbench.numerics.formats import Array, Format, FormatLike, float_format
from workbench.numerics.inputs import as_count
from workbench.numerics.nested import host_array
from workbench.numerics.operations import Op, working_formats
from workbench.numerics.rounding import convert
from workbench.shards import fold
from workbench.shards.agreement import Offer, agree
from workbench.shards.plans import shard_plan
from workbench.shards.transports import Messages, Transport, Wait, transport_for

LEAST_CHUNK: Final = 1 << 14
MOST_CHUNK: Final = 1 << 27  # Its bytes fit MPI's count, an int.


def _empty_like(x: Any, like: Data) -> Any:
    if hasattr(x, "new_empty"):
        return x.new_empty(like.shape)
    if not is_on_gpu(x):
        return np.empty(like.shape, Format.of(like.dtype).dtype)
    if type(x).__module__.partition(".")[0] != "cupy":
        raise TypeError(f"pass `out`: a {type(x).__name__} cannot be made here")
    return sys.modules["cupy"].empty(like.shape, like.dtype)


class _Job:
    """This process's part, checked and with its result allocated, before it talks to any other."""

    def __init__(
        self, addends: Any, mean: bool, accumulate: Any, out: Any, chunk: int | None
    ) -> None:
        if not isinstance(addends, list | tuple):
            raise TypeError(
                "addends must be a list with an array for each of this process's logical ranks;"
                f" for a single one, write [x], since the rows of a {type(addends).__name__}"
                " would pass for ranks"
            )
        if not addends:
            raise ValueError("its list of addends is empty; every process needs a logical rank")
        self.device, self.ranks = choose("auto", addends)
        fold.check_alike(self.ranks)
        like = self.ranks[0]
        self.accumulator, self.format = working_formats(Op.SUM, like.dtype, None, accumulate)
        if mean:
            float_format(self.format, "a mean")
        self.chunk = None if chunk is None else min(as_count(chunk, "chunk", 1), MOST_CHUNK)
        self.out = _empty_like(addends[0], like) if out is None else out
        if {is_on_gpu(each) for each in (*addends, self.out)} != {self.device is not None}:
            raise ValueError("the addends and out must all be on the host, or all on the GPU")
        self.target = self.totals = choose("auto", [self.out])[1][0]
        fold.check_target(self.out, self.target, like)
        if self.device is not None:
            check_conversion(self.format, self.accumulator)
            ranks = [
                contiguous(self.device, each) for each in cast("list[DeviceArray]", self.ranks)
            ]
            check_target(cast("DeviceArray", self.target), ranks)
            self.ranks = list(ranks)
        elif not fold.can_write_directly(
            cast("Array", self.target), cast("list[Array]", self.ranks)
        ):
            self.totals = np.empty(like.shape, self.format.dtype)
        shape = str(like.shape)
        self.terms = {
            "call": "allreduce",
            "shape": shape
            if len(shape) < 100
            else f"{shape[:80]}... ({zlib.crc32(shape.encode())})",
            "type": self.format.name,
            "place": "the host" if self.device is None else "a GPU",
            "option mean": str(bool(mean)),
            "accumulator": self.accumulator.name,
            "option chunk": str(self.chunk),
        }

    def empty(self, length: int) -> Data:
        if self.device is None:
            return np.empty(length, self.format.dtype)
        return self.device.empty((length,), self.format.dtype)

    def part(self, x: Data, span: range) -> Data:
        """A row-major range, contiguous. Of contiguous memory it is a view."""
        if isinstance(x, DeviceArray):
            return x.reshaped(x.size).part(span.start, span.stop)
        return convert(flat_piece(x, span.start, span.stop), self.format)


def _run(job: _Job, transport: Transport, counts: list[int], scale: Array) -> None:
    """In each round, every process takes in a chunk of its own shard, folds it, and shares it.

    The next round's chunks and the last round's results travel meanwhile, which hides the latency.
    """
    me, world = transport.rank, sum(counts)
    shards = [
        range(start, start + size) for start, size in shard_plan(job.totals.size, len(counts))
    ]
    usual = max(transport.round_bytes // (world * job.format.size) // 64 * 64, LEAST_CHUNK)
    chunk = min(job.chunk or usual, len(shards[0]))
    offsets = range(0, len(shards[0]), chunk)
    inboxes = [job.empty((world - counts[me]) * chunk) for _ in offsets[:2]]

    def scatter(turn: int) -> tuple[list[range], list[Data], Wait]:
        spans = [shard[turn * chunk : (turn + 1) * chunk] for shard in shards]
        own, sends, receives, columns = spans[me], list[Any](), list[Any](), list[Data]()
        for peer, span in enumerate(spans):
            if span:
                parts = [job.part(rank, span) for rank in job.ranks]
                columns += parts * (peer == me)
                sends += [(peer, part) for part in parts if peer != me]
            for _ in range(counts[peer] if peer != me and own else 0):
                first = len(receives) * chunk
                columns.append(job.part(inboxes[turn % 2], range(first, first + len(own))))
                receives.append((peer, columns[-1]))
        return spans, columns, transport.start(sends, receives)

    upcoming, sharing = scatter(0), transport.start([], [])
    for turn in range(len(offsets)):
        (spans, columns, wait), upcoming = upcoming, scatter(turn + 1)
        wait()
        if columns:
            # One thread, since each process has been given its own cores.
            fold.fold_into(job.device, columns, scale, job.part(job.totals, spans[me]), workers=1)
        wait, sharing = sharing, transport.start(*_shares(job, me, spans))
        wait()
    sharing()


def _shares(job: _Job, me: int, spans: list[range]) -> tuple[Messages, Messages]:
    peers = [peer for peer in range(len(spans)) if peer != me]
    sends = [(peer, job.part(job.totals, spans[me])) for peer in peers if spans[me]]
    return sends, [(peer, job.part(job.totals, spans[peer])) for peer in peers if spans[peer]]


@ieee_mode
def allreduce(
    addends: Any,
    comm: Any,
    *,
    mean: bool = False,
    out: Any = None,
    accumulate: FormatLike | None = None,
    chunk: int | None = None,
) -> Any:
    """Give every process the bits of `fold_ranks` over all the processes' lists, in process order.

    `addends` is a list of this process's logical ranks. `comm` is an mpi4py communicator or a torch
    process group. The result is of their kind and on their device; `out` may be one of them.
    `chunk` is the most elements in a message, and never shows in the bits.
    """
    transport = transport_for(comm)

    def prepare() -> tuple[_Job, Offer]:
        job = _Job(addends, mean, accumulate, out, chunk)
        if job.device is None and not transport.has_host:
            raise ValueError("NCCL carries only GPU tensors; move the addends to the GPU")
        return job, Offer(job.terms, len(job.ranks))

    job, counts = agree(transport, prepare)
    scale = (
        fold.mean_scale(sum(counts), job.accumulator) if mean else np.ones(1, job.accumulator.dtype)
    )
    if job.totals.size:
        try:
            _run(job, transport, counts, scale)
        except BaseException as error:
            transport.abandon(error)
            raise
    if job.totals is not job.target:
        cast("Array", job.target)[...] = job.totals
    return job.out[()] if out is None and isinstance(job.out, np.ndarray) else job.out


@ieee_mode
def allreduce_exact_sum(local_values: Any, comm: Any, *, dtype: FormatLike | None = None) -> Any:
    """The true sum of all the processes' values, rounded once. A process may have none."""

    def prepare() -> tuple[Format, Offer]:
        values = (
            host_array(local_values)
            if is_on_gpu(local_values)
            else choose("cpu", [local_values])[1][0]
        )
        source = float_format(values.dtype, "an exact sum")
        result = source if dtype is None else float_format(dtype, "an exact sum")
        total = cpu.exact_total(cast("Array", values), 1)
        return result, Offer(
            {"call": "allreduce_exact_sum", "type": result.name}, total.to_bytes().hex()
        )

    result, states = agree(transport_for(comm), prepare)
    return sum(
        (ExactTotal.from_bytes(bytes.fromhex(each)) for each in states), ExactTotal()
    ).rounded(result)


def ddp_hook(group: Any, bucket: Any) -> Any:
    """For `model.register_comm_hook(None, wb.ddp_hook)`; or give the model's process group."""
    gradients, future = bucket.buffer(), sys.modules["torch"].futures.Future()
    future.set_result(allreduce([gradients], group, mean=True, out=gradients))
    return future


# torch refuses a hook that is annotated with any but its own types.
ddp_hook.__annotations__.clear()
