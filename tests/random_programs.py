"""Random tile programs, each written twice: for the workbench, and as plain NumPy indexing."""

import itertools
import operator
import random

import numpy as np

from workbench import tokens

ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
LAYOUTS = [
    lambda memory: memory[:96].reshape(8, 12),
    lambda memory: memory[24:120].reshape(8, 12),
    lambda memory: memory[:96].reshape(12, 8).T,
    lambda memory: memory[:192].reshape(8, 24)[::-1, ::2],
    lambda memory: memory[200:296].reshape(8, 12),
    lambda memory: np.broadcast_to(memory[:12], (8, 12)),
]


def expression(rng, depth, size=2):
    """Over the variables of the loops around it."""
    if not depth or rng.random() < 0.15:
        return rng.randrange(4)
    if not size or rng.random() < 0.4:
        return ("loop", rng.randrange(depth))
    sign = rng.choice(["+", "+", "-", "*", "//", "%"])
    right = rng.randrange(1, 5) if sign in ("//", "%") else expression(rng, depth, size - 1)
    return (sign, expression(rng, depth, size - 1), right)


def evaluate(term, counters):
    if isinstance(term, int):
        return term
    if term[0] == "loop":
        return counters[term[1]]
    return ARITHMETIC[term[0]](evaluate(term[1], counters), evaluate(term[2], counters))


def statements(rng, depth=0, nesting=0):
    body = []
    for _ in range(rng.randrange(1, 4)):
        roll = rng.random()
        if roll < 0.4 and depth < 2:
            stop = rng.choice([0, 1, 2, 3, 4, 5, ("+", ("loop", 0), 1) if depth else 4])
            bounds = rng.choice([0, 0, 1]), stop, rng.choice([1, 1, 2])
            body.append(("for", bounds, statements(rng, depth + 1, nesting)))
        elif roll < 0.5 and depth and nesting < 2:
            sides = [statements(rng, depth, nesting + 1) for _ in range(2)]
            body.append(("if", ("+", ("loop", 0), expression(rng, depth)), *sides))
        else:
            kind = rng.choice(["load", "store", "store", "store", "atomic"])
            shape = rng.choice(
                [(1, 4), (1, 4), (2, 2), (2, 8), (1, 5), (4, 4), "pointers", "slice"]
            )
            strong = {"load": "acquire", "store": "release", "atomic": "acq_rel"}[kind]
            ordering = strong if rng.random() < 0.06 else "relaxed" if kind == "atomic" else "weak"
            body.append(
                (
                    kind,
                    rng.randrange(2),
                    shape,
                    expression(rng, depth),
                    expression(rng, depth),
                    ordering,
                )
            )
    return body


class RandomProgram:
    def __init__(self, seed):
        rng, self.memory = random.Random(seed), np.arange(300, dtype=np.int32)
        self.arrays = [rng.choice(LAYOUTS)(self.memory) for _ in range(2)]
        self.body, self.program = statements(rng), tokens.Program()
        self.tensors = [
            self.program.tensor(name, x) for name, x in zip("ab", self.arrays, strict=True)
        ]
        self._write(self.body, [])
        # Each is its kind, its ordering, and its elements. An element holds its own address.
        self.accesses = list(self._unroll(self.body, []))

    def _write(self, body, counters):
        p = self.program
        for kind, *rest in body:
            if kind == "for":
                with p.loop(*(evaluate(each, counters) for each in rest[0])) as counter:
                    self._write(rest[1], [*counters, counter])
            elif kind == "if":
                with p.when(evaluate(rest[0], counters) % 2 == 0):
                    self._write(rest[1], counters)
                    p.otherwise()
                    self._write(rest[2], counters)
            else:
                which, shape, *index, ordering = rest
                tensor, (i, j) = self.tensors[which], (evaluate(each, counters) for each in index)
                if shape == "pointers":
                    columns = p.arange(4) * 2 + j
                    offsets = i % 8 * tensor.strides[0] + columns * tensor.strides[1]
                    place = tensor.pointers(offsets, (columns >= 0) & (columns < 12))
                elif shape == "slice":
                    place = tensor.slice(1, i % 4 * 2, 12).tiles(1, 2)[0, j % 3]
                else:
                    place = tensor.tiles(shape)[i, j]
                getattr(p, kind)(place, ordering=ordering)

    def _unroll(self, body, counters):
        for kind, *rest in body:
            if kind == "for":
                for counter in range(*(evaluate(each, counters) for each in rest[0])):
                    yield from self._unroll(rest[1], [*counters, counter])
            elif kind == "if":
                yield from self._unroll(rest[1 + evaluate(rest[0], counters) % 2], counters)
            else:
                which, shape, *index, ordering = rest
                x, (i, j) = self.arrays[which], (evaluate(each, counters) for each in index)
                if shape == "pointers":
                    part = x[i % 8, [c for c in range(j, j + 8, 2) if 0 <= c < 12]]
                elif shape == "slice":
                    part = x[0, i % 4 * 2 :][j % 3 * 2 :][:2]
                elif min(i, j) < 0:
                    part = x[:0]
                else:
                    part = x[i * shape[0] :, j * shape[1] :][: shape[0], : shape[1]]
                yield kind, ordering, set(part.ravel().tolist())

    def conflicts(self):
        pairs = itertools.combinations(enumerate(self.accesses), 2)
        return [(i, j) for (i, a), (j, b) in pairs if a[2] & b[2] and {a[0], b[0]} != {"load"}]

    def outcome(self, schedule):
        """What each access saw, and what is left. Every write mixes in its own number."""
        memory, seen = {}, {}
        for number in schedule:
            kind, _, elements = self.accesses[number]
            if kind != "store":
                seen[number] = {element: memory.get(element) for element in elements}
            if kind != "load":
                memory |= dict.fromkeys(elements, number)
        return memory, seen


def some_schedule(count, edges, rng):
    """Any order that the edges allow, with a liking for later accesses."""
    waits, order = {n: {a for a, b in edges if b == n} for n in range(count)}, []
    while waits:
        ready = [n for n, before in waits.items() if not before & waits.keys()]
        order.append(chosen := rng.choice([ready[-1], rng.choice(ready)]))
        del waits[chosen]
    return order
