"""`emulate_cpp`: CUDA C++, compiled by NVRTC."""

import functools
import linecache
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from workbench import extras
from workbench.emulator.errors import KernelError, Location
from workbench.emulator.foreign.launching import (
    admitted,
    checked_inputs,
    launched,
    setting_of,
    text_of,
)
from workbench.emulator.machine.geometry import Geometry
from workbench.emulator.machine.launch import PATIENCE
from workbench.emulator.ptx.cpp import CppError, compile_cpp
from workbench.emulator.ptx.mistakes import refused_by
from workbench.emulator.ptx.parser import is_foreign
from workbench.emulator.run import Run
from workbench.tensor_cores.gpus import GpuModel, gpu_named

_ERROR: Final = re.compile(
    r"^(?:(.+)\((\d+)\): |nvrtc: )?(?:catastrophic )?error[^:\n]*: (.*)", re.M
)
_INSTANTIATED: Final = re.compile(r"at line (\d+) of (.+)")
_MENDS: Final = {
    r"cannot open source file": (
        "NVRTC has CUDA's and CUB's headers, but not the host's. Use <cuda/std/...> for those, and"
        " options=['-I', folder] for your own."
    ),
    r"host function": "Leave the host's code out. Mark each function __global__ or __device__.",
}


@functools.cache
def _headers() -> tuple[str, ...]:
    from cuda import pathfinder

    folders = map(pathfinder.find_nvidia_header_directory, ("cudart", "nvcc", "cccl"))
    return tuple(f"-I{each}" for each in dict.fromkeys(folders) if each)


def _compile_error(log: str) -> KernelError:
    """The first error, at the last line of the user's that led to it."""
    first = _ERROR.search(log)
    if not first:
        return refused_by("NVRTC", None, log.strip().partition("\n")[0], "", log)
    after = log[first.end() :]
    trail = _INSTANTIATED.findall(
        after[: found.start() if (found := _ERROR.search(after)) else None]
    )
    places = [(first[2], first[1]), *trail] if first[1] else []
    own = (Location(file, int(line)) for line, file in places if not is_foreign(file))
    mend = next((mend for sign, mend in _MENDS.items() if re.search(sign, first[3])), "")
    location = next((each for each in own if each.text), None)
    return refused_by("NVRTC", location, first[3], mend, log)


def ptx_of_cpp(
    source: Any, gpu: GpuModel, entry: str | None = None, options: Sequence[str] = ()
) -> tuple[str, str | None]:
    """With the entry's name, which for a template's instance is its symbol."""
    extras.needs("cuda", "compiling CUDA C++")
    text, path = text_of(source, "CUDA C++", (".cu", ".cuh", ".cpp"))
    if isinstance(options, str) or not all(isinstance(o, str | os.PathLike) for o in options):
        raise TypeError("options is a list of NVRTC's options, such as ['-DTILE=16']")
    name = str(path.absolute()) if path else f"<cuda {zlib.crc32(text.encode()):08x}>"
    linecache.cache[name] = len(text), None, [f"{line}\n" for line in text.split("\n")], name
    ours = f"-arch=compute_{gpu.sm}", "-lineinfo", *_headers()
    # NVRTC takes an option and its value only as one word.
    theirs = re.sub(r"(?m)^(-[IDU])\n", r"\1", "\n".join(map(os.fspath, options))).splitlines()
    folder = [f"-I{path.absolute().parent if path else Path.cwd()}"]
    instance = entry if isinstance(entry, str) and "<" in entry else ""
    try:
        flags = tuple(map(os.fsencode, (*ours, *folder, *theirs)))
        code, _, symbol = compile_cpp(text, name, flags, instance=instance)
    except CppError as error:
        raise _compile_error(str(error)) from None
    return str(code, "utf-8", "replace"), symbol or entry


def add_magic(shell: Any) -> None:
    def cuda(line: str, cell: str) -> None:
        """`%%cuda name` checks that the cell's CUDA C++ compiles, and keeps its text in `name`."""
        if not (name := line.strip()).isidentifier():
            raise ValueError("name the variable that is to hold this source, as in %%cuda source")
        ptx_of_cpp(
            source := f"\n{cell}", gpu_named("H100")
        )  # Its lines are numbered as the cell's.
        shell.user_ns[name] = source

    shell.register_magic_function(cuda, "cell")


def emulate_cpp(
    source: str | bytes | os.PathLike[str],
    blocks: Any,
    threads: Any,
    *arguments: Any,
    entry: str | None = None,
    options: Sequence[str] = (),
    gpu: str = "H100",
    seed: int = 0,
    shared_bytes: int = 0,
    resident_blocks: int | None = None,
    max_steps: int = PATIENCE,
) -> Run:
    """Compile CUDA C++ for `gpu`, and run `entry<<<blocks, threads>>>(*arguments)` with no GPU.

    Parameters
    ----------
    source : str, bytes or path
        Device code, or its file. It may include CUDA's headers and CUB's. It needs the cuda extra.
    blocks, threads : int or tuple of int
        The launch, on up to three axes.
    *arguments
        As for `emulate_ptx`. An array must hold the type that its parameter points to.
    entry : str, optional
        Which kernel, if there are several. For a template it is an instance: "total<float, 256>".
    options : list of str
        For NVRTC, such as "-DTILE=16" or "--fmad=false".
    gpu, seed, shared_bytes, resident_blocks, max_steps
        As for `emulate_ptx`.

    Returns
    -------
    Run
        It has the `findings` and the `races`, and traces the `order(x, out)` of a sum.

    Raises
    ------
    KernelError
        If the source does not compile, and as `emulate_ptx` does.

    Examples
    --------
    >>> import numpy as np
    >>> import workbench as wb
    >>> source = '''__global__ void count(int *out) {
    ...     out[0] += 1;
    ... }'''
    >>> [finding] = wb.emulate_cpp(source, 2, 32, np.zeros(1, np.int32)).findings
    >>> finding.kind, finding.array, str(finding.location)
    ('lost_update', 'out', 'line 2: out[0] += 1;')
    """
    setting = setting_of(gpu, seed, shared_bytes, resident_blocks, max_steps)
    geometry = Geometry.of(blocks, threads)
    text, entry = ptx_of_cpp(source, setting.gpu, entry, options)
    if ".entry" not in text:
        raise ValueError(
            "this source has no __global__ function; for a template, name an instance, as in"
            " entry='total<float, 256>'"
        )
    program = admitted(text, entry, setting)
    return launched(program, geometry, checked_inputs(program, arguments), setting)
