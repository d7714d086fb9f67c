"""Calls and their parameters.

A call is expanded in place, and its parameters are registers. Only a function that can call itself
is expanded once, as a subroutine, which keeps its callers' registers on a stack.
"""

import collections
import functools
import graphlib
import re
from typing import Final

from workbench.emulator.errors import KernelError, Location
from workbench.emulator.ptx.assembler import Assembler
from workbench.emulator.ptx.bytecode import CALL_STACK, HEAP, Code, Operand, round_up, word_of
from workbench.emulator.ptx.expansion import (
    Expansion,
    Family,
    Mnemonic,
    check_size,
    listed,
    split_address,
    understand,
)
from workbench.emulator.ptx.parser import Function, Module

_DEEPEST_CALL: Final = 100
_TOP: Final = "the top of the stack"
_SERVICES: Final = ("vprintf", "malloc", "free", "__assertfail")


def _parts(texts: list[str]) -> tuple[list[str], str, list[str]]:
    """Of a call: its results, its function and its arguments."""
    returns, name, arguments, *_ = [*["()"] * (texts[0][0] != "("), *texts, "()"]
    return listed(returns), name, listed(arguments) if arguments[0] == "(" else []


def _pointed_to(module: Module) -> list[str]:
    moves = (line for each in module.functions.values() for line in each.body)
    named = {
        line.operands[-1] for line in moves if line.mnemonic.startswith("mov") and line.operands
    }
    named |= {pointer.symbol for each in module.variables.values() for pointer in each.pointers}
    return [name for name in module.functions if name in named and name not in module.entries]


class Calls:
    """Those of one kernel."""

    def __init__(self, out: Assembler) -> None:
        self._out, self._functions = out, out.module.functions
        self._pointed_to = _pointed_to(out.module)
        self._callees = functools.cache(self._find_callees)
        self._recursive = self._find_recursive()
        self._sites: dict[str, list[str]] = collections.defaultdict(list)  # To return to.
        self._filled: set[str] = set()  # The words of parameters that have been stored to.

    def _candidates(self, texts: list[str]) -> list[str]:
        returns, name, arguments = _parts(texts)
        if name[0] != "%":
            return [name] if name in self._functions else []
        counts = len(returns), len(arguments)
        found = ((each, self._functions[each]) for each in self._pointed_to)
        return [each for each, f in found if (len(f.returns), len(f.parameters)) == counts]

    def _find_callees(self, name: str) -> list[str]:
        body = self._functions[name].body
        calls = (each.operands for each in body if each.mnemonic.startswith("call"))
        return [callee for texts in calls if texts for callee in self._candidates(texts)]

    def _find_recursive(self) -> set[str]:
        """Also counts the instructions, since a few calls can expand to more than memory holds."""
        reached: dict[str, set[str]] = {}

        def visit(name: str, depth: int) -> None:
            if depth > _DEEPEST_CALL:
                raise KernelError(f"the emulator takes calls up to {_DEEPEST_CALL} deep")
            reached[name] = set(self._callees(name))
            for callee in self._callees(name):
                if callee not in reached:
                    visit(callee, depth + 1)

        visit(self._out.entry, 0)
        recursive, sizes = set[str](), dict[str, int]()
        while not sizes:
            graph = {name: callees - recursive for name, callees in reached.items()}
            try:
                for name in list(graphlib.TopologicalSorter(graph).static_order()):
                    inside = (sizes[each] for each in self._callees(name) if each not in recursive)
                    sizes[name] = len(self._functions[name].body) + sum(inside)
            except graphlib.CycleError as error:
                recursive.update(_on_cycles_through(error.args[1][0], reached))
        check_size(sum(sizes[name] for name in {self._out.entry, *recursive}))
        return recursive

    def expand(self, decode: Family, first: Location) -> None:
        """The kernel, and after it the subroutines."""
        out, ends = self._out, {}
        if self._recursive:
            out.emit(Code.MOVE, first, d=_TOP, a=CALL_STACK, bits=64)
        Expansion(out, decode, out.entry, "", {}).expand(first)
        out.emit(Code.EXIT, first)
        for name in sorted(self._recursive):
            expansion = Expansion(out, decode, name, f"{name}:", {})
            expansion.location = first
            expansion.mark(f"{name}:start")
            for variable in self._locals(expansion.function):
                expansion.names[variable] = f"{name}:{variable}"
                expansion.emit(Code.MOVE, f"{name}:{variable}", _TOP, bits=64)
                size = round_up(out.variables[variable].size, 16)
                expansion.emit(Code.ADD, _TOP, _TOP, size, bits=64)
            expansion.expand(first)
            expansion.emit(Code.BRANCH, offset=f"{name}:leave")
            ends[name] = expansion
        for name, expansion in ends.items():
            expansion.mark(f"{name}:leave")
            for number, label in enumerate(self._sites[name]):
                is_there = expansion.step(Code.COMPARE, f"{name}:caller", number, mode=2)
                expansion.emit(Code.BRANCH, offset=label, guard=is_there)

    def _locals(self, function: Function) -> list[str]:
        used = dict.fromkeys(text for each in function.body for text in each.operands)
        variables = self._out.variables
        return [name for name in used if name in variables and variables[name].space == "local"]

    def parameter(self, out: Expansion, form: Mnemonic, texts: list[str]) -> None:
        values, address = texts if form.name == "ld" else reversed(texts)
        (name, offset), kind = split_address(address), form.type()
        if (size := out.function.sizes.get(name)) and out.name == self._out.entry:
            understand(form.name == "ld" and 0 <= offset <= size - kind.bits // 8)
        for place, value in enumerate(map(out.operand, form.vector(values))):
            at = offset + place * kind.bits // 8
            word, shift = word_of(out.names.get(name, out.prefix + name), at), 8 * (at % 8)
            if form.name == "ld":
                low = out.step(Code.SHIFT_RIGHT, word, shift) if shift else word
                out.emit(Code.MOVE, value, low, **kind.as_integer)
            elif word in self._filled and kind.bits < 64:
                out.emit(Code.INSERT, word, value, word, shift, kind.bits, bits=64)
            else:
                self._filled.add(word)
                out.emit(Code.SHIFT_LEFT, word, value, shift, bits=64)

    def call(self, out: Expansion, _form: Mnemonic, texts: list[str]) -> None:
        returns, name, arguments = _parts(texts)
        after, guard, out.guard = f"{out.temporary()} done", out.guard, {}
        if guard:
            opposite = not guard["guard_is_negated"]
            out.emit(Code.BRANCH, offset=after, guard=guard["guard"], guard_is_negated=opposite)
        if name in self._functions:
            self._enter(out, name, arguments, returns)
        elif name[0] != "%":
            _call_outside(out, name, arguments, returns)
        else:
            for callee in self._candidates(texts):
                address, other = self._out.code_addresses[callee], f"{out.temporary()} other"
                is_other = out.step(Code.COMPARE, out.operand(name), address, mode=5)
                out.emit(Code.BRANCH, offset=other, guard=is_other)
                self._enter(out, callee, arguments, returns)
                out.emit(Code.BRANCH, offset=after)
                out.mark(other)
            out.refuse("a call through a pointer that leads to no function", "out_of_bounds")
        out.mark(after)

    def _enter(self, out: Expansion, name: str, arguments: list[str], returns: list[str]) -> None:
        callee = self._functions[name]
        pairs = [*zip(callee.parameters, arguments, strict=True)]
        pairs += zip(callee.returns, returns, strict=False)  # Numba declares one even for `void`.
        names = {theirs.name: out.prefix + ours for theirs, ours in pairs}
        if name not in self._recursive:
            prefix = f"{next(self._out.counter)}/{name}:"
            Expansion(self._out, out.decode, name, prefix, names, out.site).expand(out.location)
            return

        def words(size: int, parameter: str) -> list[tuple[str, str]]:
            pair = f"{name}:{parameter}", names[parameter]
            return [(word_of(pair[0], at), word_of(pair[1], at)) for at in range(0, size, 8)]

        kept = self._live(out) if out.name in self._recursive else []
        slots = [{"offset": 8 * k, "bits": 64, "alignment": 8} for k in range(len(kept))]
        for register, slot in zip(kept, slots, strict=True):
            out.emit(Code.STORE, a=_TOP, b=register, **slot)
        frame = round_up(8 * len(kept), 16)
        out.emit(Code.ADD, _TOP, _TOP, frame, bits=64)
        for inner, outer in (pair for p in callee.parameters for pair in words(p.size, p.name)):
            out.emit(Code.MOVE, inner, outer, bits=64)
        out.emit(Code.MOVE, f"{name}:caller", len(self._sites[name]), bits=64)
        out.emit(Code.BRANCH, offset=f"{name}:start")
        self._sites[name].append(label := f"{out.temporary()} back")
        out.mark(label)
        for inner, outer in (pair for p in callee.returns for pair in words(p.size, p.name)):
            out.emit(Code.MOVE, outer, inner, bits=64)
        sizes = (round_up(self._out.variables[each].size, 16) for each in self._locals(callee))
        out.emit(Code.SUBTRACT, _TOP, _TOP, frame + sum(sizes), bits=64)
        for register, slot in zip(kept, slots, strict=True):
            out.emit(Code.LOAD, register, _TOP, **slot)

    def _live(self, out: Expansion) -> list[str]:
        """At least all that a subroutine needs again after the call that it is at."""
        body = out.function.body
        here = next(k for k, each in enumerate(body) if each is out.statement)
        earlier = {each.operands[0] for each in body[:here] if each.mnemonic == ":"}
        loops = any(each.operands[:1] == [w] for each in body[here:] for w in earlier)
        before, after = (
            set(
                re.findall(r"%[a-z]+\d+", " ".join(w for e in part for w in (e.guard, *e.operands)))
            )
            for part in (body[:here], body[here:])
        )
        names = sorted(before | after if loops else before & after)
        words = (word_of(p.name, at) for p in out.function.parameters for at in range(0, p.size, 8))
        return [out.prefix + each for each in (*names, *words, *out.names, "caller")]


def _on_cycles_through(name: str, callees: dict[str, set[str]]) -> set[str]:
    def reached(start: str) -> set[str]:
        found = list(callees[start])
        for each in found:
            found += callees[each].difference(found)
        return set(found)

    return {each for each in reached(name) if name in reached(each)}


def _call_outside(out: Expansion, name: str, arguments: list[str], returns: list[str]) -> None:
    """A function that a GPU's driver provides."""
    inputs: list[Operand] = [word_of(out.prefix + each, 0) for each in arguments[:3]]
    result = word_of(out.prefix + returns[0], 0) if returns else out.temporary()
    out.emit(Code.MOVE, result, 0, bits=64)
    if name == "cudaCGSynchronize":
        barrier(out, Code.GRID_BARRIER)
    elif name in _SERVICES:
        inputs += [HEAP] if name == "malloc" else []
        out.emit(Code.SERVICE, result, *inputs, offset=out.detail(name), is_hosted=True)
    elif name != "cudaCGGetIntrinsicHandle":
        out.refuse(f"the emulator cannot call {name:.200}: it is external")


def barrier(out: Expansion, code: Code, *operands: Operand, **fields: int) -> None:
    """The compiler may copy a barrier, so they are told apart by their places in the source."""
    line = out.out.number("barriers", None if out.location.is_ptx else out.location)
    out.emit(code, *operands, offset=line, site=out.out.number("sites", out.site), **fields)
