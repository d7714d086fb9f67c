"""Train a small network on 12 logical ranks: `mpiexec -n 3 python -m mpi4py train.py out.npz`.

It trains twice, and saves the weights after every step. Only the all-reduce differs.
"""

import sys

import numpy as np
from mpi4py import MPI

import workbench as wb

RANKS, BATCH, HIDDEN, STEPS, RATE = 12, 16, 32, 250, 0.5
comm = MPI.COMM_WORLD
if comm.size > RANKS:
    sys.exit(f"{RANKS} logical ranks cannot keep {comm.size} processes busy; start fewer")

# Points in a square, with a constant third input. The label says if a point is inside a circle.
points = 2 * wb.data.well_behaved(RANKS * BATCH * 3).reshape(RANKS, BATCH, 3) - 1
points[..., 2] = 1
labels = np.sign(0.6 - points[..., 0] * points[..., 0] - points[..., 1] * points[..., 1])


def gradient(weights, x, y):
    """Of the hinge loss. Its sums are canonical, so no process has bits of its own."""
    first, second = weights[:3], weights[3]
    hidden = np.maximum(wb.reduce(x[:, :, None] * first, axis=1), 0)
    pull = -y * (y * wb.reduce(hidden * second, axis=1) < 1) / BATCH
    inner = pull[:, None] * second * (hidden > 0)
    terms = np.concatenate([x[:, :, None] * inner[:, None], (pull[:, None] * hidden)[:, None]], 1)
    return wb.reduce(terms, axis=0)


def ordinary(gradients):
    comm.Allreduce(local := sum(gradients), total := np.empty_like(local))
    return total / RANKS


def ours(gradients):
    return wb.allreduce(gradients, comm, mean=True)


def train(allreduce):
    start, length = wb.shard_plan(RANKS, comm.size)[comm.rank]
    history = [wb.data.well_behaved(4 * HIDDEN, seed=1).reshape(4, HIDDEN) - 0.5]
    for _ in range(STEPS):
        own = [gradient(history[-1], points[k], labels[k]) for k in range(start, start + length)]
        history.append(history[-1] - RATE * allreduce(own))
    return np.array(history)


histories = {allreduce.__name__: train(allreduce) for allreduce in (ordinary, ours)}
if comm.rank == 0:
    np.savez(sys.argv[1], points=points, labels=labels, **histories)
