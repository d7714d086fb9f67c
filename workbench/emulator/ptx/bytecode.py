"""The small instruction set that PTX is decoded to, and a kernel in that form.

A register holds 64 bits. An instruction reads as many of them as its type has, so none has to clear
the rest. Predicates are 0 or 1.
"""

import enum
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np

from workbench.arrays.adapter import Array
from workbench.emulator.errors import Location
from workbench.emulator.ptx.parser import Parameter, Variable

LANES: Final = 32
ALL_LANES: Final = (1 << LANES) - 1
BFLOAT: Final = 15  # In place of a float's width, since 16 stands for float16.


# Code that tells the groups apart compares with the first or the last of each.
Code = enum.IntEnum(
    "Code",
    # Integers and bits.
    "MOVE SELECT COMPARE ADD SUBTRACT MULTIPLY MULTIPLY_HIGH DIVIDE REMAINDER MIN MAX AND OR XOR"
    " SHIFT_LEFT SHIFT_RIGHT COUNT_ONES LEADING_ZEROS REVERSE INSERT EXTRACT PERMUTE INCREMENT"
    " DECREMENT PACK UNPACK"
    # Floats.
    " FLOAT_ADD FLOAT_SUBTRACT FLOAT_MULTIPLY FLOAT_DIVIDE FLOAT_MIN FLOAT_MAX FLOAT_COMPARE FMA"
    " SQRT RSQRT EX2 LG2 SIN COS TANH CONVERT WHOLE TO_INTEGER FROM_INTEGER"
    # Memory. An atomic's `mode` is the code that combines: MOVE exchanges, and COMPARE swaps.
    " LOAD STORE ATOMIC FENCE COMMIT_COPIES AWAIT_COPIES"
    # What only a checked program has.
    " CHECK_INDEX FORGET"
    # The lanes of a warp meet.
    " SHUFFLE VOTE MATCH REDUCE WARP_BARRIER"
    # Control.
    " BARRIER GRID_BARRIER ACTIVE_MASK BRANCH EXIT SERVICE REFUSE",
)


# How a float rounds, or which shuffle or vote it is. A comparison's mode is instead the sum of the
# relations for which it holds: less 1, equal 2, greater 4 and unordered 8.
Mode = enum.IntEnum(
    "Mode", "NEAREST TO_ZERO DOWN UP BUTTERFLY INDEX ALL ANY UNIFORM BALLOT COUNT", start=0
)


class Reach(enum.IntEnum):
    """Whom an access is atomic with, or whom a fence orders for."""

    WEAK = 0
    BLOCK = 1
    DEVICE = 2


REGISTER_FIELDS: Final = ("a", "b", "c", "e", "guard", "d", "p")  # Operands, then the two results.
INSTRUCTION: Final = np.dtype(
    [
        *((name, np.int64) for name in ("code", "mode", "bits", "to_bits", "scope", "location")),
        *((name, np.int64) for name in REGISTER_FIELDS),
        ("alignment", np.int64),
        # From an address; or where a branch goes; or the number of a barrier's line or a detail.
        ("offset", np.int64),
        ("site", np.int64),  # Tells one line's barriers apart, by the calls that led to them.
        *((name, np.bool_) for name in ("signed", "flushes", "saturates", "acquires", "releases")),
        *((name, np.bool_) for name in ("guard_is_negated", "is_volatile", "is_async")),
        ("is_hosted", np.bool_),  # Python does it: see `machine/services.py`.
        ("is_update", np.bool_),  # A load, or the store that overwrites what that load read.
        ("is_poll", np.bool_),  # A load for which a loop waits.
    ],
    align=True,
)


class Approximation(NamedTuple):
    """An instruction for which a GPU's last bits may differ from the emulator's."""

    instruction: str
    location: Location

    def __str__(self) -> str:
        return f"{self.instruction} at {self.location}"


@dataclass(frozen=True, eq=False)
class Bytecode:
    """Registers below `len(constants)` are the same for all threads. Register 0 holds 0.

    A constant is a number, or the name of a parameter's word, a variable or a size of the launch.
    The first registers of a thread's own are `PER_THREAD`, and then the `staged` ones.
    """

    name: str
    language: str  # "numba", "triton" or "c++".
    code: Array
    constants: list[int | str]
    registers: int
    staged: int  # How many registers pass a service its operands.
    parameters: list[Parameter]
    bounds: dict[str, tuple[int, ...]]
    variables: dict[str, Variable]
    code_addresses: dict[str, int]
    locations: list[Location]
    details: list[tuple[Any, ...]]  # Of each refusal, service and check of an index.
    approximations: list[Approximation]

    @property
    def is_cooperative(self) -> bool:
        return GRID_WORKSPACE in self.variables or self.has(Code.GRID_BARRIER)

    @property
    def granule(self) -> int:
        """The size of the smallest piece of memory that has to be told from its neighbours."""
        accesses = np.isin(self.code["code"], [Code.LOAD, Code.STORE, Code.ATOMIC])
        return int(self.code["bits"][accesses].min(initial=32)) // 8

    def size_of(self, space: str) -> int:
        return sum(each.size for each in self.variables.values() if each.space == space)

    def has(self, code: Code) -> bool:
        return bool((self.code["code"] == code).any())

    def location(self, pc: int) -> Location:
        return self.locations[int(self.code["location"][pc])]

    def detail(self, pc: int) -> tuple[Any, ...]:
        return self.details[int(self.code["offset"][pc])]


PER_THREAD: Final = (
    *(f"%{name}.{axis}" for name in ("ctaid", "tid") for axis in "xyz"),
    *("%laneid", "%warpid", "%lanemask_lt"),
)
PER_LAUNCH: Final = (
    *(f"%{name}.{axis}" for name in ("nctaid", "ntid") for axis in "xyz"),
    "%dynamic_smem_size",
)
# Variables that a driver would provide. No name in PTX has a space in it.
HEAP: Final = "the heap"
CALL_STACK: Final = "the call stack"
GRID_WORKSPACE: Final = "the grid barrier's counter"
PROVIDED: Final = {
    HEAP: Variable("heap", 64 << 20, title=HEAP),
    CALL_STACK: Variable("local", 16 << 10, title=CALL_STACK),
    GRID_WORKSPACE: Variable("global", 8, title=GRID_WORKSPACE),
}

# Where each space's addresses start and end. Shared and local ones must fit in 32 bits.
SPACES: Final = {"shared": (1 << 24, 1 << 31), "local": (1 << 31, 1 << 32), "global": (1 << 32, 0)}

Operand = int | str


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def word_of(parameter: str, offset: int) -> str:
    """The register that holds this byte of a parameter."""
    return f"{parameter}+{offset // 8}"


def staged(number: int) -> str:
    return f"staged {number}"
