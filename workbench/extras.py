"""The optional installs, and one line that says which is missing."""

import importlib.util
from typing import Final

_MODULES: Final = {
    "cuda": "numba_cuda",
    "cutile": "cuda.tile",
    "dask": "dask",
    "mpi": "mpi4py",
    "parquet": "pyarrow",
    "torch": "torch",
    "triton": "triton",
}
_NOT_ON_MACOS: Final = ("cuda", "cutile", "triton")


class MissingExtraError(ImportError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [str(self)]


def _has_cuda_13() -> bool:
    """As torch's default build brings it. The `cuda` extra would replace it, and break torch."""
    from importlib.metadata import distributions

    found = [*distributions(name="cuda-bindings"), *distributions(name="cuda-toolkit")]
    return any(each.version.startswith("13.") for each in found)


def missing(extra: str, needed_by: str) -> MissingExtraError:
    name = "cuda13" if extra == "cuda" and _has_cuda_13() else extra
    return MissingExtraError(
        f"{needed_by} needs the {name} extra{' (not on macOS)' if extra in _NOT_ON_MACOS else ''}:"
        f' run `pip install ".[{name}]"` in the clone of reduction-workbench'
    )


def has(extra: str) -> bool:
    if extra not in _MODULES:
        raise ValueError(f"{extra!r} is not an extra; use one of {', '.join(_MODULES)}")
    module = _MODULES[extra]
    return all(map(importlib.util.find_spec, (module.partition(".")[0], module)))


def needs(extra: str, needed_by: str = "This lesson") -> None:
    """Stop with an ImportError, which a notebook shows as one line, unless an extra is installed.

    Parameters
    ----------
    extra : {"cuda", "cutile", "dask", "mpi", "parquet", "torch", "triton"}
        The optional install.
    needed_by : str
        How the message starts.

    Examples
    --------
    >>> import workbench as wb
    >>> wb.needs("cuda", "Emulating this kernel")
    """
    if not has(extra):
        raise missing(extra, needed_by)
