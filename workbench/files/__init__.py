"""Read arrays from files. Layout and byte order are kept, and no code in a file is ever run."""

from workbench.files.loading import load, load_all

__all__ = ["load", "load_all"]
