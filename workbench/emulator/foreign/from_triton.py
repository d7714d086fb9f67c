"""`emulate_triton`: Triton compiles as it would for a launch, and is told which GPU it has."""

import contextlib
import dataclasses
import re
import threading
import zlib
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Final

import numpy as np

from workbench import extras
from workbench.emulator.errors import KernelError, Location
from workbench.emulator.foreign.arguments import Arguments
from workbench.emulator.foreign.declarations import Declaration, declarations
from workbench.emulator.foreign.launching import admitted, launched, setting_of
from workbench.emulator.machine.geometry import Geometry
from workbench.emulator.machine.launch import PATIENCE
from workbench.emulator.ptx.bytecode import LANES
from workbench.emulator.ptx.mistakes import refused_by
from workbench.emulator.ptx.parser import is_foreign
from workbench.emulator.run import Run
from workbench.tensor_cores.gpus import GpuModel

_FLOATS: Final = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_FOR_AMPERE: Final = "Set gpu='A100', or keywords={'arch': 'sm80'} to run an A100's code here."
_lock = threading.Lock()


class _TritonPointer:
    """What Triton asks of a tensor."""

    def __init__(self, address: int, dtype: np.dtype[Any]) -> None:
        self.data_ptr, self.dtype = lambda: address, dtype.name


@contextlib.contextmanager
def _compiling_for(capability: int, file: str) -> Iterator[None]:
    from triton import knobs
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    # A kernel keeps its compiled forms by device, so these never meet those for a real one.
    stand_in = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, LANES),
        get_current_device=lambda: f"emulated sm_{capability}",
        get_current_stream=lambda _: 0,
    )
    with _lock, knobs.cache.scope():
        # Triton's cache ignores where a file is, and would name the lines of an earlier copy.
        knobs.cache.dir += f"/workbench-{zlib.crc32(file.encode(errors='replace')):08x}"
        before = driver._active  # `active` would look for a GPU.
        driver.set_active(stand_in)
        try:
            yield
        finally:
            driver.set_active(before)


def _unwrapped(kernel: Any, given: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The function under any heuristics and autotuning, whose values are added to `keywords`."""
    from triton.runtime import Autotuner, Heuristics, JITFunction

    while isinstance(kernel, Autotuner | Heuristics):
        if isinstance(kernel, Heuristics):
            for name, rule in kernel.values.items():
                keywords[name] = rule(dict(zip(kernel.arg_names, given, strict=False)) | keywords)
        elif len(kernel.configs) == 1:
            keywords |= kernel.configs[0].all_kwargs() | keywords
        elif not keywords.keys() & (example := kernel.configs[0].all_kwargs()):
            raise TypeError(
                "autotuning goes by time, which the emulator does not model, and its choice can"
                f" change the bits; pass one configuration, such as keywords={example}"
            )
        kernel = kernel.fn
    if not isinstance(kernel, JITFunction):
        raise TypeError(
            "emulate_triton takes a function under @triton.jit, with TRITON_INTERPRET unset, not a"
            f" {type(kernel).__name__}"
        )
    return kernel


def _compile_error(kernel: Any, error: BaseException) -> KernelError:
    """Triton nests an error for each call, and counts lines from each function's `def`."""
    from triton.runtime import JITFunction

    location, details, scope = None, [], [kernel]
    cause: BaseException | None = error
    while cause is not None:
        details.append(str(error := cause))
        function = next((f for f in scope if f.src == getattr(cause, "src", None)), None)
        if function and (line := getattr(getattr(cause, "node", None), "lineno", 0)):
            code = function.fn.__code__
            decorators = (
                k for k, text in enumerate(function.raw_src) if re.match(r"\s*def ", text)
            )
            if not is_foreign(code.co_filename):
                location = Location(
                    code.co_filename, code.co_firstlineno + next(decorators) + line - 1
                )
            scope += [f for f in function.fn.__globals__.values() if isinstance(f, JITFunction)]
        cause = cause.__cause__
    said = getattr(error, "error_message", None) or str(error) or type(error).__name__
    if wrapped := re.fullmatch(r"""\w+\((["'])(.*)\1\)""", said):  # Another error's repr.
        said = wrapped[2]
    return refused_by("Triton", location, said, "", "\n".join(details))


def _passed(name: str, kind: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    """Those that are left as parameters. Triton folds in constants, None, and often a 1."""
    if isinstance(kind, tuple):
        for number, pair in enumerate(zip(kind, value, strict=True)):
            yield from _passed(f"field {number} of {name}", *pair)
    elif kind.startswith("tensordesc"):
        raise KernelError(f"{name} is a tensor descriptor, which the emulator lacks; use pointers")
    elif kind != "constexpr":
        yield name, kind, value


def _declared(known: Declaration, name: str, kind: str) -> Declaration:
    dtype = _FLOATS.get(kind, "")
    return known._replace(name=name, type=kind, is_pointer=kind[0] == "*", dtype=dtype, ptx_type="")


def _capability(gpu: GpuModel, arch: Any) -> int:
    if arch is None:
        return gpu.sm
    if not (found := re.fullmatch(r"sm_?(\d{2,3})", str(arch))):
        raise ValueError(f"arch is an architecture such as 'sm80', not {arch!r:.60}")
    return int(found[1])


def emulate_triton(
    kernel: Any,
    grid: Any,
    *arguments: Any,
    keywords: Mapping[str, Any] | None = None,
    gpu: str = "H100",
    seed: int = 0,
    resident_blocks: int | None = None,
    max_steps: int = PATIENCE,
) -> Run:
    """Compile a Triton kernel for `gpu`, and run `kernel[grid](*arguments)` with no GPU.

    Parameters
    ----------
    kernel : function under `@triton.jit`
        It needs the triton extra. Under `@triton.autotune`, pass one configuration's values.
    grid : int, tuple of int, or function
        How many programs run. A function is given the arguments by name, as in Triton.
    *arguments
        The kernel's. NumPy arrays and tensors on the CPU are updated in place.
    keywords : dict, optional
        Those that go by name, and Triton's options, as in `{"BLOCK": 128, "num_warps": 2}`.
        `"arch": "sm80"` compiles for an earlier GPU than `gpu`.
    gpu, seed, resident_blocks, max_steps
        As for `emulate_ptx`.

    Returns
    -------
    Run
        It has the `findings` and the `races`, and traces the `order(x, out)` of a sum.

    Raises
    ------
    KernelError
        If the kernel does not compile, and as `emulate_ptx` does.

    Examples
    --------
    >>> import numpy as np
    >>> import triton
    >>> import triton.language as tl
    >>> import workbench as wb
    >>> @triton.jit
    ... def total(x, out, N: tl.constexpr):
    ...     tl.store(out, tl.sum(tl.load(x + tl.arange(0, N))))
    >>> x, out = np.ones(8, np.float32), np.zeros(1, np.float32)
    >>> print(wb.emulate_triton(total, 1, x, out, 8).order(x, out))
    (((0+4)+(2+6))+((1+5)+(3+7)))
    """
    extras.needs("triton", "emulating a Triton kernel")
    setting = setting_of(gpu, seed, 0, resident_blocks, max_steps)
    keywords = dict(keywords or {})
    capability = _capability(setting.gpu, keywords.pop("arch", None))
    kernel = _unwrapped(kernel, arguments, keywords)
    own = {name: keywords.pop(name) for name in kernel.arg_names if name in keywords}
    try:
        bound = kernel.signature.bind(*arguments, **own)
    except TypeError as error:
        raise TypeError(f"{error}\n  in {kernel.__name__}({', '.join(kernel.arg_names)})") from None
    bound.apply_defaults()
    blocks = grid(dict(bound.arguments)) if callable(grid) else grid
    given = Arguments(list(bound.arguments.items()))
    values = dict(zip(bound.arguments, given.values, strict=True))

    def for_triton(value: Any) -> Any:
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(for_triton, value))
        if isinstance(value, np.ndarray):
            return _TritonPointer(given.address(value), value.dtype)
        return value.item() if isinstance(value, np.generic) else value

    bound.arguments.update({name: for_triton(value) for name, value in values.items()})
    compiled = _compiled(kernel, capability, bound, keywords)
    program = admitted(compiled.asm["ptx"], None, setting, _FOR_AMPERE)
    kinds, facts = compiled.src.signature, compiled.metadata
    if facts.num_ctas > 1 or facts.global_scratch_size:
        raise KernelError("the emulator has no clusters and no tensor descriptors")
    passed = [each for name in values for each in _passed(name, kinds[name], values[name])]
    declared = declarations(program)
    declared[: len(passed)] = (_declared(k, *p[:2]) for k, p in zip(declared, passed, strict=False))
    scratch = [None] * (len(declared) - len(passed))  # Triton adds pointers that nothing here uses.
    inputs = given.inputs(kernel.__name__, declared, [*(each[2] for each in passed), *scratch])
    geometry = Geometry.of(blocks, LANES * facts.num_warps)
    program = dataclasses.replace(program, language="triton")
    return launched(
        program, geometry, inputs, dataclasses.replace(setting, shared_bytes=facts.shared)
    )


def _compiled(kernel: Any, capability: int, bound: Any, options: dict[str, Any]) -> Any:
    from triton.errors import TritonError

    try:
        with _compiling_for(capability, kernel.fn.__code__.co_filename):
            return kernel.run(*bound.args, grid=None, warmup=True, **bound.kwargs, **options)
    except (TritonError, RuntimeError) as error:
        raise _compile_error(kernel, error) from None
    except (KeyError, TypeError) as error:  # An unknown keyword, or a value that it cannot pass.
        names = ", ".join(kernel.arg_names)
        raise TypeError(f"Triton refuses {error}\n  in {kernel.__name__}({names})") from None
