"""`workbench lab`: open the notebooks in JupyterLab."""

import os
import subprocess
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_IS_INSTALLED = (_PACKAGE / "notebooks").is_dir()
LESSONS = (_PACKAGE if _IS_INSTALLED else _PACKAGE.parent) / "notebooks"
_WARM_UP = "import workbench; run = workbench.run_kernel('auto', [1.0]); run.order, run.races"


def course_files() -> list[Path]:
    """They are listed, since in a clone people keep their own files beside them."""
    return [LESSONS / name for name in (LESSONS / "course.txt").read_text("utf-8").split()]


def notebook_folder(directory: str | None) -> Path:
    """The folder to work in, with a copy of what it lacks of the course. Nothing is replaced."""
    if directory is None and not _IS_INSTALLED:
        return LESSONS
    folder = Path(directory or "workbench-notebooks").expanduser().resolve()
    if folder.is_file():
        raise ValueError(f"{folder} is a file; name a folder for the notebooks")
    folder.mkdir(parents=True, exist_ok=True)
    for original in course_files():
        if original.is_file() and not os.path.lexists(copy := folder / original.name):
            # Not shutil.copy, which would pass on the permissions of a read-only install.
            with copy.open("xb") as file:
                file.write(original.read_bytes())
    return folder


def launch(directory: str | None, jupyter_options: list[str]) -> int:
    """Run JupyterLab on loopback, behind its own login token, until it is stopped."""
    folder = notebook_folder(directory)
    print(f"Opening the notebooks in {folder}", flush=True)
    command = [sys.executable, "-P", "-m", "jupyterlab", "--ip=127.0.0.1", *jupyter_options]
    command.append(f"--notebook-dir={folder}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")  # In a container there is often no other user.
    # Our settings open the tour, number the lines that findings cite, and keep Jupyter from asking
    # the network for news and extensions.
    settings = [os.environ.get("JUPYTER_CONFIG_PATH"), str(_PACKAGE / "cli/jupyter")]
    os.environ["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, settings))
    # The emulator takes a while to compile the first time, so let it do that during lesson 1.
    quiet = subprocess.DEVNULL
    subprocess.Popen([sys.executable, "-P", "-c", _WARM_UP], stdout=quiet, stderr=quiet)
    if os.name == "posix":
        os.execv(sys.executable, command)  # So that signals go straight to Jupyter.
    return subprocess.call(command)
