"""`emulate_ptx`, and the launch that every front end comes to."""

import os
import re
import warnings
from pathlib import Path
from typing import Any, Final

from workbench.arrays.adapter import as_count
from workbench.emulator.driver.attributes import most_shared_bytes
from workbench.emulator.foreign.admission import admit
from workbench.emulator.foreign.arguments import Arguments, as_view, signature
from workbench.emulator.foreign.declarations import declarations
from workbench.emulator.machine.geometry import Geometry
from workbench.emulator.machine.inputs import Inputs
from workbench.emulator.machine.launch import PATIENCE, Launch, Setting
from workbench.emulator.ptx.bytecode import Bytecode
from workbench.emulator.ptx.decoder import decode, parsed
from workbench.emulator.ptx.parser import demangled
from workbench.emulator.run import Run, approximations_warning
from workbench.tensor_cores.gpus import gpu_named
from workbench.words import counted

MOST_CHARACTERS: Final = 64 << 20
_FOR_AMPERE: Final = "The emulator has an A100's matrix and copy instructions; compile for sm_80."


def text_of(given: Any, language: str, suffixes: tuple[str, ...]) -> tuple[str, Path | None]:
    """Source text, and the file that it came from. A line that ends like a file's name is one."""
    path = None
    if isinstance(given, os.PathLike) or (
        isinstance(given, str) and given.endswith(suffixes) and "\n" not in given
    ):
        with (path := Path(given).expanduser()).open("rb") as file:
            given = file.read(MOST_CHARACTERS + 1)
    if not isinstance(given, str | bytes):
        raise TypeError(f"give {language} as text or as a path, not as a {type(given).__name__}")
    if len(given) > MOST_CHARACTERS:
        raise ValueError(f"the emulator takes up to {MOST_CHARACTERS >> 20} MiB of {language}")
    text = given if isinstance(given, str) else str(given, "utf-8", "replace")
    if "\0" in (text := text.removeprefix("\ufeff").rstrip("\0")):
        raise ValueError(f"this is binary or UTF-16, and not {language} as text; save it as UTF-8")
    return re.sub("\r\n?", "\n", text), path


def setting_of(
    gpu: str, seed: int, shared_bytes: int, resident_blocks: int | None, max_steps: int
) -> Setting:
    """A kernel may have all the shared memory that a host program could ask for."""
    return Setting(
        as_count(seed, "seed"),
        as_count(shared_bytes, "shared_bytes"),
        None if resident_blocks is None else as_count(resident_blocks, "resident_blocks", least=1),
        as_count(max_steps, "max_steps", least=1),
        chosen := gpu_named(gpu),
        most_shared_bytes(chosen),
    )


def admitted(text: str, entry: str | None, setting: Setting, advice: str = _FOR_AMPERE) -> Bytecode:
    if not isinstance(entry, str | None):
        raise TypeError(f"entry is a kernel's name, not {entry!r:.60}")
    program = decode(text, entry=entry)
    admit(parsed(text), program, setting.gpu, advice)
    return program


def checked_inputs(program: Bytecode, values: tuple[Any, ...]) -> Inputs:
    declared, kernel = declarations(program), demangled(program.name)
    if len(values) != len(declared):
        takes = counted(len(declared), "argument")
        raise TypeError(f"{signature(kernel, declared)} takes {takes}, not {len(values)}")
    arguments = Arguments([(each.name, v) for each, v in zip(declared, values, strict=True)])
    return arguments.inputs(kernel, declared, arguments.values)


def launched(program: Bytecode, geometry: Geometry, inputs: Inputs, setting: Setting) -> Run:
    """For a public function to call itself, so that a warning names the user's line."""
    launch = Launch(program, geometry, inputs, setting)
    launch.run()
    if (run := Run([launch], as_view)).approximations:
        warnings.warn(approximations_warning(run), stacklevel=3)
    return run


def emulate_ptx(
    text: str | bytes | os.PathLike[str],
    blocks: Any,
    threads: Any,
    *arguments: Any,
    entry: str | None = None,
    gpu: str = "H100",
    seed: int = 0,
    shared_bytes: int = 0,
    resident_blocks: int | None = None,
    max_steps: int = PATIENCE,
) -> Run:
    """Run any compiler's PTX with no GPU.

    Parameters
    ----------
    text : str, bytes or path
        The PTX, or its file. With line information, findings name the lines of its source.
    blocks, threads : int or tuple of int
        The launch, on up to three axes.
    *arguments
        One for each parameter. A NumPy array or a tensor on the CPU is passed as a pointer, and is
        updated in place. None is a null pointer. A number takes its parameter's type. A struct is
        a NumPy record, bytes, or a tuple of arrays and NumPy scalars.
    entry : str, optional
        Which kernel, if there are several: its name in the source, or its symbol.
    gpu : str
        Whose tensor cores and shared memory it has: "V100", "A100", "A2", "L40S", "H100", "H200"
        or "B200".
    seed, shared_bytes, resident_blocks, max_steps
        As for `emulate`.

    Returns
    -------
    Run
        It has the `findings` and the `races`, and traces the `order(x, out)` of a sum.

    Raises
    ------
    KernelError
        Before anything runs, for an instruction that the emulator or `gpu` lacks; or if the kernel
        does what has no meaning. The arrays stay as they were.
    TypeError
        If the arguments do not fit the parameters, which it lists.

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> text = '''.entry add(.param .u64 total, .param .f32 term) {
    ...     ld.param.u64 %rd1, [total];
    ...     ld.param.f32 %f1, [term];
    ...     red.global.add.f32 [%rd1], %f1;
    ... }'''
    >>> total = np.zeros(1, np.float32)
    >>> wb.emulate_ptx(text, 2, 32, total, 0.5)
    Emulated 2 × 32 threads: no races or other findings
    >>> total
    array([32.], dtype=float32)
    """
    setting = setting_of(gpu, seed, shared_bytes, resident_blocks, max_steps)
    geometry = Geometry.of(blocks, threads)
    text, _ = text_of(text, "PTX", (".ptx",))
    if "__global__" in text and ".entry" not in text:
        raise ValueError("this is CUDA C++, and not PTX; use emulate_cpp")
    program = admitted(text, entry, setting)
    return launched(program, geometry, checked_inputs(program, arguments), setting)
