"""`allreduce` beside each library's own, on real processes of one machine."""

import importlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.misses import judged, show
from benchmarks.timing import duration

N, TARGETS = 1 << 22, {"mpi4py": 1.1, "torch": 1.3}


def race(comm: Any, barrier: Callable[[], object], theirs: Any, n: int) -> list[float]:
    """Medians, from a barrier to a barrier, so that the slowest process counts."""
    x, out = wb.data.well_behaved(n), np.zeros(n, np.float32)
    rivals = [lambda: wb.allreduce([x], comm, out=out), lambda: theirs(x, out)]
    times: list[list[float]] = [[], []]
    for turn in range(82 if n == N else 18):
        which = turn % 2 ^ turn // 2 % 2
        barrier()
        start = time.perf_counter()
        rivals[which]()
        barrier()
        times[which].append(time.perf_counter() - start)
    return [statistics.median(each[1:]) for each in times]


def work(library: str, folder: str, size: str, rank: str = "0") -> None:
    if library == "mpi4py":
        comm = importlib.import_module("mpi4py.MPI").COMM_WORLD
        rank, barrier, theirs = str(comm.rank), comm.Barrier, comm.Allreduce
    else:
        torch = importlib.import_module("torch")
        torch.set_num_threads(1)
        dist = torch.distributed
        dist.init_process_group(
            "gloo", f"file://{folder}/store", rank=int(rank), world_size=int(size)
        )
        # Gloo works in place, and is not charged for a copy of its input.
        comm, barrier, theirs = (
            None,
            dist.barrier,
            lambda _, out: dist.all_reduce(torch.from_numpy(out)),
        )
    times = [race(comm, barrier, theirs, n) for n in (N, 10 * N)]
    if library == "torch":
        dist.destroy_process_group()
    if rank == "0":
        Path(folder, "times").write_text(json.dumps(times))


def measure(library: str, size: int) -> list[list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        worker = [sys.executable, "-m", "benchmarks.distributed", library, folder, str(size)]
        commands = [[*worker, str(rank)] for rank in range(size)]
        if library == "mpi4py":
            launcher = [str(Path(sys.executable).with_name("mpiexec")), "-launcher", "fork"]
            commands = [[*launcher, "-hosts", "127.0.0.1", "-n", str(size), *worker]]
        loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        for process in [subprocess.Popen(each, env=loopback) for each in commands]:
            process.wait()
        return list(json.loads(Path(folder, "times").read_text()))


def table() -> Iterator[str]:
    yield "| Against | Processes | 4 Mi float32 | 40 Mi | Target |\n|---|---|---|---|---|"
    for library, name in (("mpi4py", "MPICH's `Allreduce`"), ("torch", "Gloo's `all_reduce`")):
        for size in (2, 4) if importlib.util.find_spec(library) else ():
            times, target = measure(library, size), TARGETS[library] if size == 2 else None
            cells = [
                f"{judged(ours / theirs, most)} ({duration(ours)})"
                for (ours, theirs), most in zip(times, (target, None), strict=True)
            ]
            yield f"| {name} | {size} | {' | '.join(cells)} | {target or ''} |"


if __name__ == "__main__":
    if sys.argv[1:]:
        work(*sys.argv[1:])
    else:
        sys.exit(show(table()))
