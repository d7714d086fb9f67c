"""The instructions that Python does, because they are rare or have a model elsewhere."""

import collections
import functools
import math
import re
import struct
from collections.abc import Callable
from fractions import Fraction
from typing import Any, Final

import numpy as np

from workbench.arrays.adapter import Array
from workbench.emulator.machine.memory import Memory
from workbench.emulator.machine.state import Machine
from workbench.emulator.ptx.bytecode import (
    ALL_LANES,
    HEAP,
    LANES,
    PER_THREAD,
    PROVIDED,
    Bytecode,
    Code,
    Mode,
    round_up,
)
from workbench.emulator.ptx.matrices import INTEGERS, Fragment
from workbench.numerics import formats
from workbench.tensor_cores.gpus import Adder, GpuModel

_FORMATS: Final = {
    "f32": formats.FLOAT32,
    "tf32": formats.FLOAT32,
    "f16": formats.FLOAT16,
    "bf16": formats.BFLOAT16,
    "e4m3": formats.FLOAT8_E4M3FN,
    "e5m2": formats.FLOAT8_E5M2,
}
_FIELD: Final = re.compile(r"%([-+ #0]*\d{0,4}(?:\.\d{0,4})?)(hh?|ll?|z)?([%cdiuoxXpfFeEgGs])")
_MOST_PRINTED: Final = 1 << 20  # Like a GPU's buffer, it keeps the latest.


class Stop(Exception):
    """A service ends the run. The arguments are the kind of the error, and its problem."""


def adder_for(gpu: GpuModel, a: Fragment, b: Fragment, c: Fragment) -> Adder:
    instruction = "wmma" if a.is_opaque else "mma.sync"
    return gpu.warp_adder(instruction, *(_FORMATS[each.type] for each in (a, b, c)))


def _dtype(fragment: Fragment) -> Any:
    return INTEGERS.get(fragment.type) or _FORMATS[fragment.type].dtype


def _integer_product(saturates: bool, a: Array, b: Array, c: Array) -> Array:
    total = a.astype(np.int64) @ b + c
    return np.asarray(total.clip(-(2**31), 2**31 - 1) if saturates else total).astype(np.int32)


_places: Final = functools.cache(Fragment.places)


class Services:
    """Those of one playing of a launch."""

    def __init__(self, program: Bytecode, memory: Memory, gpu: GpuModel, machine: Machine) -> None:
        self._program, self._memory, self._gpu, self._machine = program, memory, gpu, machine
        self._bytes = machine.memory.view(np.uint8)
        self.printed: collections.deque[str] = collections.deque(maxlen=_MOST_PRINTED)
        self._sizes: dict[int, int] = {}  # Of each piece of the heap that is in use.
        self._freed: dict[tuple[int, ...], list[int]] = collections.defaultdict(list)
        self._heap_used = 0

    def serve(self) -> None:
        """Do the instruction at which the machine has stopped."""
        state, registers = self._machine.state[0], self._machine.registers
        self._ins, self._slot = self._machine.code[state["pc"]], int(state["slot"])
        own, lanes = self._slot * int(state["own_registers"]), int(state["address"])
        name, *details = self._program.detail(state["pc"])
        if name == "product":
            first = own + int(state["constants"]) + len(PER_THREAD)
            self._product(registers[first : first + self._program.staged], lanes, *details)
            return
        d, *inputs = (k if k < state["constants"] else k + own for k in self._ins[[*"dabc"]].item())
        in_lane: dict[str, Callable[..., int]] = {
            "vprintf": self._print,
            "__assertfail": self._fail,
            "malloc": self._allocate,
            "free": self._free,
            "fns": _nth_set_bit,
            "directed": lambda *values: _directed(self._ins, *values),
            "float8": lambda value, *_: _float8(value & 0xFFFF_FFFF, *details),
        }
        for self._lane, values in enumerate(registers[inputs].T.tolist()):
            if lanes >> self._lane & 1:
                registers[d, self._lane] = in_lane[name](*values)

    def _product(self, staged: Array, lanes: int, *fragments: Fragment) -> None:
        from workbench.tensor_cores.compiled import multiply_tiles

        if lanes != ALL_LANES:
            raise Stop("not_in_mask", "a matrix instruction needs all 32 lanes of its warp")
        words, matrices = staged.astype(np.uint32), []
        for each in fragments:
            own, words = words[: each.registers], words[each.registers :]
            matrix = np.empty(each.rows * each.columns, _dtype(each))
            matrix[_places(each)] = own[..., None].view(matrix.dtype)
            matrices.append(matrix.reshape(each.rows, each.columns))
        a, b, c = matrices
        try:
            if each.type in INTEGERS:
                total = _integer_product(each.saturates, a, b, c)
            else:
                total = multiply_tiles(a, b, c, adder_for(self._gpu, *fragments))
        except ValueError as error:
            raise Stop("unsupported", str(error)) from None
        staged[: each.registers] = total.ravel()[_places(each)].view(np.uint32)[..., 0]

    def _from(self, address: int) -> memoryview:
        """What this thread sees from an address to the end of its array."""
        area, per_block = self._memory.area_at(address), self._machine.state[0]["warps_per_block"]
        start = area.start + self._slot // per_block * area.per_block
        start += (self._slot * LANES + self._lane) * area.per_thread
        is_inside = 0 <= address - area.address < area.size
        return self._bytes.data[start : start + area.size * is_inside][address - area.address :]

    def _string(self, address: int) -> str:
        return bytes(self._from(address)[: 1 << 16]).partition(b"\0")[0].decode(errors="replace")

    def _print(self, template: int, values: int, _: int) -> int:
        data, offset, count = self._from(values), 0, 0

        def fill(field: re.Match[str]) -> str:
            nonlocal offset, count
            flags, length, kind = field.groups("")
            if kind == "%":
                return "%"
            is_long = kind in "sp" or length in ("l", "ll", "z")
            code = "d" if kind in "fFeEgG" else "iq"[is_long] if kind in "di" else "IQ"[is_long]
            start = round_up(offset, size := struct.calcsize(code))
            if (offset := start + size) > len(data):
                raise Stop("out_of_bounds", f"printf has no value for {field[0]}")
            [value], count = struct.unpack_from(code, data, start), count + 1
            form = f"%#{flags}x" if kind == "p" else f"%{flags}{kind}"
            return form % (self._string(value) if kind == "s" else value)

        self.printed.append(_FIELD.sub(fill, self._string(template)))
        return count

    def _fail(self, message: int, *_: int) -> int:
        raise Stop("exception", f"the assertion `{self._string(message):.200}` failed")

    def _pool(self, size: int) -> list[int]:
        """A thread reuses only what it freed itself, or its accesses would race with another's."""
        place = self._slot // self._machine.state[0]["warps_per_block"]
        return self._freed[int(self._machine.blocks["number"][place]), self._slot, self._lane, size]

    def _allocate(self, size: int, heap: int, _: int) -> int:
        size = round_up(max(size, 1), 16) + 16
        if pool := self._pool(size):
            address = pool.pop()
        else:
            address, self._heap_used = heap + self._heap_used, self._heap_used + size
        if self._heap_used > (most := PROVIDED[HEAP].size):
            raise Stop("unsupported", f"the emulator's heap has {most >> 20} MiB for each launch")
        self._sizes[address] = size
        return address

    def _free(self, address: int, *_: int) -> int:
        if address and address not in self._sizes:
            raise Stop("out_of_bounds", "free is given what malloc did not give in this launch")
        if address:
            self._pool(self._sizes.pop(address)).append(address)
        return 0


def _nth_set_bit(mask: int, base: int, offset: int) -> int:
    """Counted from `base`, up or down as `offset` has it. With 0 it can only be `base` itself."""
    base, offset = base % 32, (offset + 2**31) % 2**32 - 2**31
    places = range(base, 32) if offset > 0 else range(base, -1 if offset else base - 1, -1)
    found = [place for place in places if mask >> place & 1][max(abs(offset) - 1, 0) :]
    return found[0] if found else -1


@functools.lru_cache(maxsize=1 << 16)
def _float8(pattern: int, source: str, target: str) -> int:
    """To float8 it saturates. Every NaN becomes the one with all bits but the sign."""
    given, wanted = _FORMATS[source], _FORMATS[target]
    value = np.array([pattern % 256**given.size], given.unsigned).view(given.dtype)
    with np.errstate(invalid="ignore"):
        wide = value.astype(np.float32)
    if np.isnan(wide[0]):
        return (1 << 8 * wanted.size - 1) - 1
    largest = wanted.largest if wanted.size == 1 else np.inf
    return int(formats.convert(wide.clip(-largest, largest), wanted).view(wanted.unsigned)[0])


def _directed(ins: Any, *patterns: int) -> int:
    """float64, rounded towards zero, down or up: round to nearest, then step back if need be."""
    code, mode, (a, b, c) = ins["code"], ins["mode"], np.array(patterns).view(np.float64).tolist()
    if code == Code.FROM_INTEGER:
        code, a, b, c = Code.FMA, patterns[0] if ins["signed"] else patterns[0] % 2**64, 1.0, 0.0
    elif code in (Code.FLOAT_ADD, Code.FLOAT_SUBTRACT):
        code, b, c = Code.FMA, 1.0, -b if code == Code.FLOAT_SUBTRACT else b
    with np.errstate(all="ignore"):
        x = np.float64(a)
        result = float(
            np.sqrt(x) if code == Code.SQRT else x / b if code == Code.FLOAT_DIVIDE else x * b
        )
    is_special = not all(map(math.isfinite, (a, b))) or a == 0 or (b == 0 and code != Code.SQRT)
    if code == Code.SQRT and not (is_special or a < 0):
        result = _stepped(result, Fraction(a) - Fraction(result) ** 2, mode)
    elif code == Code.FMA and (is_special or not math.isfinite(c)):
        product = result if is_special else 0.0
        result = -(-product - c) if mode == Mode.DOWN else product + c
    elif code != Code.SQRT and not is_special:
        exact = Fraction(a) * Fraction(b) ** (-1 if code == Code.FLOAT_DIVIDE else 1)
        exact += Fraction(c if code == Code.FMA else 0)
        largest = Fraction(np.finfo(np.float64).max)
        result = float(max(-largest, min(exact, largest))) if exact or mode != Mode.DOWN else -0.0
        result = _stepped(result, exact - Fraction(result), mode)
    return int(np.float64(result).view(np.int64))


def _stepped(nearest: float, lack: Fraction, mode: int) -> float:
    is_up = mode == Mode.UP or (mode == Mode.TO_ZERO and math.copysign(1, nearest) < 0)
    is_wrong = lack > 0 if is_up else lack < 0
    return math.nextafter(nearest, math.inf if is_up else -math.inf) if is_wrong else nearest
