"""What is refused before anything runs: PTX that this GPU, or the emulator, could not finish."""

import re
from collections.abc import Iterator
from typing import Final

import numpy as np

from workbench.emulator.errors import KernelError, Location, Whereabouts
from workbench.emulator.machine.services import adder_for
from workbench.emulator.ptx.bytecode import Bytecode, Code
from workbench.emulator.ptx.matrices import INTEGERS
from workbench.emulator.ptx.parser import Module, PtxLine
from workbench.tensor_cores.gpus import GPUS, GpuModel
from workbench.words import joined, printable

# The compute capability that an instruction needs, from the PTX manual. The first match decides.
_NEEDS: Final = {
    r".*\.f32x2|(ld|st)\..*\.v8\.": (10, 0),
    r"(atom|red)\..*\.(v[248]|bf16)|stmatrix|.*\.[su]16x2|(add|sub|mul|setp?|ex2|tanh)\..*bf16": (
        9,
        0,
    ),
    r".*\.e(4m3|5m2)": (8, 9),
    r".*\.xorsign": (8, 6),
    r"cp\.async|redux|.*\.(bf16|tf32|NaN|relu)|mma\..*m16n8k(16|32)|(min|max)\..*f16": (8, 0),
    r"ldmatrix|tanh|mma\..*m16n8k8|wmma\..*\.[su]8": (7, 5),
}
_LATER_UNITS: Final = re.compile(r"wgmma|tcgen05|cp\.(reduce\.)?async\.bulk|tensormap|mbarrier")
_NAMED: Final = 6


def _refusal(problem: str, location: Location | None = None, advice: str = "") -> KernelError:
    lines = problem, f"  at {location}" if location else "", advice
    places = [Whereabouts(location, "stops")] if location else []
    message = "\n".join(printable(line) for line in lines if line)
    return KernelError(message, problem=problem, places=places)


def _check_target(target: str, gpu: GpuModel) -> None:
    if not (found := re.fullmatch(r"(?:sm|compute)_(\d{2,3})([af]?)", target)):
        return
    needed = divmod(int(found[1]), 10)
    # A suffix ties the code to one architecture, or to one family.
    tied = {"": 0, "f": 1, "a": 2}[found[2]]
    able = [g for g in GPUS if g.capability >= needed and g.capability[:tied] == needed[:tied]]
    if gpu not in able:
        others = f", or set gpu to {joined([each.name for each in able], 'or')}" if able else ""
        raise _refusal(
            f"this PTX is for {target}, which the {gpu.name} cannot run;"
            f" compile it for sm_{gpu.sm}{others}"
        )


def _check_known(program: Bytecode, advice: str) -> None:
    unknown: dict[str, tuple[str, Location]] = {}  # By the instruction's name.
    for pc in np.flatnonzero(program.code["code"] == Code.REFUSE).tolist():
        kind, problem = program.detail(pc)
        if kind == "unsupported":
            quoted = re.search(r"`(cp\.async\.bulk|[^\s.`]*)", problem)
            unknown.setdefault(quoted[1] if quoted else "", (problem, program.location(pc)))
    if unknown:
        first, *others = sorted(unknown, key=lambda name: not _LATER_UNITS.match(name))
        problem, location = unknown[first]
        if others := [f"{name:.30}" for name in others if name][:_NAMED]:
            problem += f", nor this kernel's {joined(others)}"
        raise _refusal(problem, location, advice if _LATER_UNITS.match(first) else "")


def _statements(module: Module, entry: str) -> Iterator[PtxLine]:
    """Those of a kernel and of the functions that it names."""
    names = [entry]
    for name in names:
        yield from (body := module.functions[name].body)
        named = {text for each in body for text in each.operands}
        names += sorted(named.intersection(module.functions).difference(names))


def _check_instructions(module: Module, entry: str, gpu: GpuModel) -> None:
    for mnemonic, line in {each.mnemonic: each for each in _statements(module, entry)}.items():
        needed = next((need for form, need in _NEEDS.items() if re.match(form, mnemonic)), (0, 0))
        if needed > gpu.capability:
            raise _refusal(
                f"the {gpu.name} lacks `{mnemonic}`, which needs sm_{needed[0]}{needed[1]}",
                line.location,
            )


def _check_products(program: Bytecode, gpu: GpuModel) -> None:
    for pc in np.flatnonzero(program.code["code"] == Code.SERVICE).tolist():
        name, *fragments = program.detail(pc)
        try:
            if name == "product" and fragments[0].type not in INTEGERS:
                adder_for(gpu, *fragments)
        except TypeError as error:
            raise _refusal(str(error).partition(";")[0], program.location(pc)) from None


def admit(module: Module, program: Bytecode, gpu: GpuModel, advice: str) -> None:
    """`advice` says how to do without the tensor cores and the copy engine of Hopper and later."""
    _check_target(module.target, gpu)
    _check_known(program, advice)
    _check_instructions(module, program.name, gpu)
    _check_products(program, gpu)
