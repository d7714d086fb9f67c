"""Calls with the wrong arguments, most of them to `cuda`."""

import re
from typing import Final

from workbench.emulator.ptx.failures import Failure
from workbench.emulator.ptx.mistakes.advice import Advice, first_called, miscounted

_CONSTANT_SHAPE: Final = re.compile(r"((Uni)?Tuple\()?(Literal\[int\]\(\d+\)(, | x \d+)?)+\)?$")


def declared_array(failure: Failure) -> Advice | None:
    if not (found := re.search(r"<function ((?:shared|local)\.array)>", failure.text)):
        return None
    maker, given = f"cuda.{found[1]}", {}
    for place, each in zip(("shape", "dtype"), failure.types, strict=False):
        keyword = re.match(r"(\w+)=(.*)", each)
        given[keyword[1] if keyword else place] = keyword[2] if keyword else each
    shape, dtype = given.get("shape", ""), given.get("dtype", "")
    example = f"{maker}(256, numba.float32)"
    if not shape or not dtype or shape.startswith("class("):
        return Advice(f"{maker} takes a shape and then a dtype.", f"Write it as in {example}.")
    if shape.startswith("list("):
        return Advice(f"The shape of a {maker} cannot be a list.", "Write a tuple, as in (16, 16).")
    if not _CONSTANT_SHAPE.match(shape):
        return Advice(
            f"{maker}'s size must be a constant int: not an argument, blockDim.x or even N + 1.",
            "Work it out above the kernel, as in SIZE = 256, and use that name alone.",
        )
    if re.match(r"Function\(<class|Literal\[str\]", dtype) and len(failure.types) == 2:
        return Advice(
            f"{maker} does not know this dtype. Python's own float and int will not do.",
            f"Name a type with its width, as in {example}.",
        )
    return None


def grid(failure: Failure) -> Advice | None:
    if not (name := first_called(failure, re.compile(r"grid(size)?$"))):
        return None
    forms = f"Write i = {name}(1) for one axis, or i, j = {name}(2) for two."
    if re.search(r"failed to unpack int|wrong tuple length", failure.text):
        return Advice(f"{name}(n) gives n numbers, and the left side has another count.", forms)
    if failure.call.startswith("grid") or re.match(
        r"argument can only be 1|grid\w*\(\) (missing|takes)", failure.text
    ):
        return Advice(f"{name} takes the number of axes, written out as 1, 2 or 3.", forms)
    return None


def atomic(failure: Failure) -> Advice | None:
    if not (
        name := next((each for each in failure.called if re.search(r"\batomic\.", each)), None)
    ):
        return None
    if found := re.match(r"indexing (\d+)-D array with (\d+)-D index", failure.text):
        return Advice(
            miscounted(found, f"{name} is given"),
            f"Give one for each axis, as in {name}(table, (i, j), value) for two.",
        )
    if re.match(
        r"\w+ (enough|many) values to unpack \(expected 3|.* attribute 'dtype'", failure.text
    ):
        return Advice(
            f"{name} takes three arguments, and the first is a whole array, not an element.",
            f"Pass the array, the index and the value, as in {name}(x, i, value).",
        )
    return None


def missing_axis(failure: Failure) -> Advice | None:
    if "Dim3" in failure.types or re.search(r"(of|index) type Dim3", failure.text):
        return Advice(
            "threadIdx, blockIdx, blockDim and gridDim each have three parts: .x, .y and .z.",
            "Name the one that you mean, as in cuda.threadIdx.x.",
        )
    return None


def argument_count(failure: Failure) -> Advice | None:
    bound = re.search(
        r"to signature '(.*)' due to \"TypeError: (.*)\"\.[\s\S]*?<function (?:\S+\.)?(\w+)>",
        failure.text,
    )
    if bound:
        return Advice(
            f"This call does not fit {bound[3]}'s parameters: {bound[2]}.",
            f"Call it as {bound[3]}{bound[1]}.",
        )
    found = re.match(r"(shfl_\w*sync)\(\) missing 1 required", failure.text)
    if found and isinstance(failure.error, TypeError):
        return Advice(
            f"cuda.{found[1]} takes three arguments, and the first is the mask of lanes.",
            f"For a whole warp, write cuda.{found[1]}(0xFFFFFFFF, value, 1).",
        )
    return None
