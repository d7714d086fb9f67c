"""The GPUs, and how each one's tensor cores add. docs/tensor-cores.md has each figure's source."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple, TypeAlias

from workbench.numerics.formats import (
    BFLOAT16,
    FLOAT8_E4M3FN,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    Format,
)
from workbench.words import joined

NAN_BITS: Final = {FLOAT32: 0x7FFF_FFFF, FLOAT16: 0x7FFF}
TF32_SPARE_BITS: Final = 13  # At the low end of a float32.


class UnsettledError(ValueError):
    """The published models would not all give one result."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "a result depends on how a float16 accumulator aligns terms that are all below 2**-14,"
            " which no published model settles; use dtype='float32', or scale the factors up"
        )


class Adder(NamedTuple):
    """A multi-term adder: it takes a block of products, and the total so far, in one step."""

    block: int
    fraction_bits: int  # What each term keeps, below the largest exponent in its block.
    least_exponent: int  # A block is never aligned to a lower one.
    total_bits: int = 23  # The fraction bits of a block's total.
    is_half: bool = False  # That total is rounded to float16, and not cut to float32.
    # Factors are read as float16. Two blocks take pairs of them in turn, and start from zero. The
    # total so far is added to theirs last, and to nearest.
    is_paired: bool = False

    @property
    def accumulator(self) -> Format:
        return FLOAT16 if self.is_half else FLOAT32

    def least_of(self, factor: Format) -> int:
        """The exponent that it gives to a subnormal factor."""
        return (FLOAT16 if self.is_paired else factor).min_exponent


Adders: TypeAlias = Mapping[tuple[Format, Format], Adder]  # By the factors' and the total's format.


def format_name(factor: Format) -> str:
    return "tf32" if factor is FLOAT32 else factor.name


@dataclass(frozen=True, eq=False)
class GpuModel:
    name: str
    architecture: str
    capability: tuple[int, int]
    adders: Adders
    aliases: tuple[str, ...] = ()

    @property
    def sm(self) -> int:
        """The capability as compilers spell it: the 90 of `sm_90`."""
        return 10 * self.capability[0] + self.capability[1]

    def adder(self, a: Format, b: Format, accumulator: Format) -> Adder:
        """For factors in these formats, where float32 means tf32."""
        if a is not b and not a.size == b.size == 1:
            raise TypeError(
                f"a tensor core needs equal types, or two kinds of float8, not {a} and {b};"
                " convert one of them"
            )
        if adder := self.adders.get((a, accumulator)):
            return adder
        if totals := [total.name for factor, total in self.adders if factor is a]:
            lacks = "are not modelled for" if a.size == 1 and accumulator is FLOAT16 else "lack"
            raise TypeError(
                f"the {self.name}'s tensor cores {lacks} {format_name(a)} with a {accumulator}"
                f" accumulator; use dtype {joined(totals, 'or')}"
            )
        taken = dict.fromkeys(factor.name for factor, _ in self.adders)
        raise TypeError(
            f"the {self.name}'s tensor cores are modelled for {joined(list(taken))}, not for {a};"
            " convert the factors with astype"
        )

    def warp_adder(self, instruction: str, a: Format, b: Format, accumulator: Format) -> Adder:
        """For "mma.sync" or "wmma". In two cases, ptxas builds those from other hardware steps."""
        adder = self.adder(a, b, accumulator)
        if a is FLOAT32 and instruction == "wmma":
            return adder._replace(block=4)
        return _PAIRED if a.size == 1 and self.capability >= (9, 0) else adder


def in_half(adder: Adder) -> Adder:
    return adder._replace(total_bits=FLOAT16.precision - 1, is_half=True)


def _half(adder: Adder) -> Adders:
    return {(FLOAT16, FLOAT32): adder, (FLOAT16, FLOAT16): in_half(adder)}


def _with_wide_ranges(half: Adders) -> Adders:
    adder = half[FLOAT16, FLOAT32]
    tf32 = adder._replace(block=adder.block // 2)
    return {**half, (BFLOAT16, FLOAT32): adder, (FLOAT32, FLOAT32): tf32}


def _float8(*adders: Adder) -> Adders:
    return {(a, each.accumulator): each for a in (FLOAT8_E4M3FN, FLOAT8_E5M2) for each in adders}


_PAIRED: Final = Adder(16, 25, -133, is_paired=True)
_ADA_FLOAT8: Final = Adder(16, 13, -132, 13)
_AMPERE: Final = _with_wide_ranges(_half(Adder(8, 24, -132)))
_ADA: Final = {**_AMPERE, **_float8(_ADA_FLOAT8, in_half(_ADA_FLOAT8))}
_HOPPER: Final = {
    **_with_wide_ranges(_half(Adder(16, 25, -133))),
    **_float8(Adder(32, 13, -133, 13)),
}
_BLACKWELL: Final = {**_HOPPER, **_float8(_PAIRED)}

GPUS: Final = (
    GpuModel("V100", "Volta", (7, 0), _half(Adder(4, 23, -133))),
    GpuModel("A100", "Ampere", (8, 0), _AMPERE),
    GpuModel("A2", "Ampere", (8, 6), _AMPERE),
    GpuModel("L40S", "Ada", (8, 9), _ADA, aliases=("Ada Lovelace",)),
    GpuModel("H100", "Hopper", (9, 0), _HOPPER),
    GpuModel("H200", "Hopper", (9, 0), _HOPPER),
    GpuModel("B200", "Blackwell", (10, 0), _BLACKWELL),
)
# An architecture's name stands for its first GPU.
_NAMED: Final = {
    name.lower(): gpu for gpu in GPUS[::-1] for name in (gpu.name, gpu.architecture, *gpu.aliases)
}


def gpu_named(name: str) -> GpuModel:
    """By its own name or its architecture's, in either case."""
    if not isinstance(name, str):
        raise TypeError(f"a GPU is given by its name, such as 'A100', not as {name!r:.60}")
    if gpu := _NAMED.get(name.strip().lower()):
        return gpu
    architectures = list(dict.fromkeys(gpu.architecture for gpu in GPUS))
    raise ValueError(
        f"there is no model of the GPU {name!r}; use {joined([gpu.name for gpu in GPUS], 'or')},"
        f" or an architecture: {joined(architectures, 'or')}"
    )


@functools.cache
def gpus_by_adder(factor: Format) -> dict[Adder, dict[str, list[str]]]:
    """Each way to add products of this format, with the GPUs that have it. float32's come first.

    They are listed under "", or under the one instruction by which they add so.
    """
    found: dict[Adder, dict[str, list[str]]] = {}
    for total, instruction, gpu in itertools.product(
        (FLOAT32, FLOAT16), ("", "mma.sync", "wmma"), GPUS
    ):
        usual = gpu.adders.get((factor, total))
        if not usual or (instruction == "wmma" and factor.size == 1):  # It takes no float8.
            continue
        adder = gpu.warp_adder(instruction, factor, factor, total) if instruction else usual
        if adder != usual or not instruction:
            found.setdefault(adder, {}).setdefault(instruction, []).append(gpu.name)
    return found
