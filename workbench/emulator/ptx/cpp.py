"""CUDA C++ through NVRTC, which needs no GPU. cuda.core's way to it asks the driver's version."""

import functools
from typing import Any


class CppError(Exception):
    """Its argument is the compiler's log."""


@functools.lru_cache(maxsize=256)
def _cached_cpp(
    source: str, name: str, options: tuple[bytes, ...], target: str = "ptx"
) -> tuple[bytes, str]:
    """The PTX or the LTO IR, and the compiler's warnings."""
    return compile_cpp(source, name, options, target)[:2]


def compile_cpp(
    source: str, name: str, options: tuple[bytes, ...], target: str = "ptx", instance: str = ""
) -> tuple[bytes, str, str]:
    """The same and a template `instance`'s symbol. It is not kept, since a header may change."""
    from cuda.bindings import nvrtc

    def fetched(what: str) -> bytes:
        data: bytes = b" " * getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1]
        getattr(nvrtc, f"nvrtcGet{what}")(program, data)
        return data

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), 0, [], [])
    try:
        if instance:
            nvrtc.nvrtcAddNameExpression(program, instance.encode())
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), list(options))
        log = str(fetched("ProgramLog"), "utf-8", "replace").rstrip("\0")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CppError(log or status.name)
        symbol = nvrtc.nvrtcGetLoweredName(program, instance.encode())[1] if instance else b""
        code = fetched("PTX").rstrip(b"\0") if target == "ptx" else fetched("LTOIR")
        return code, log, symbol.decode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class DriverlessProgram:
    """In place of cuda.core's `Program`. Numba's float16 arithmetic and its runtime are C++."""

    def __init__(self, source: str, _language: str, options: Any) -> None:
        self._source, self._options = source, options

    def compile(self, target: str, logs: Any) -> Any:
        from cuda.core import ObjectCode
        from cuda.core._utils.cuda_utils import NVRTCError

        name, options = self._options.name, tuple(self._options.as_bytes("nvrtc"))
        try:
            code, log = _cached_cpp(self._source, name, options, target)
        except CppError as error:
            raise NVRTCError(f"NVRTC_ERROR_COMPILATION, compilation log:\n\n{error}") from None
        if log:
            logs.write(log)
        return (ObjectCode.from_ptx if target == "ptx" else ObjectCode.from_ltoir)(code, name=name)
