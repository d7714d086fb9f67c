"""Install the last commit in each way that users do, outside the checkout, and use it there.

Name some of wheel, git, conda and transformers, or none for all. The Python that runs this is used.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = ROOT / "notebooks/sample.safetensors"
KERNEL = """
import numpy as np, workbench as wb
run = wb.run_kernel("last_block", np.float32([2**24, 1, 1, -2**24]))
assert (run.result, str(run.order), run.races) == (1, "((0+2)+(1+3))", [])
print("NumPy", np.__version__, "with", wb.__file__)
"""
# transformers has a package named `kernels`, which ours must not shadow.
MODEL = "import workbench, transformers; from kernels import get_kernel; transformers.GPT2Config()"
# Otherwise root could write to a read-only install.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def run(*command: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(command, check=True, cwd=cwd)


def install(way: str, folder: Path) -> Path:
    """The new environment's `bin`."""
    clone, place = folder / "clone", folder / "environment"
    run("git", "clone", "--quiet", ROOT, clone)
    pip: list[str | Path] = [place / "bin/python", "-m", "pip", "--quiet"]
    if way == "conda":
        conda = shutil.which("micromamba") or "conda"
        run(conda, "env", "create", "-qy", "-p", place, "-f", "environment.yml", cwd=clone)
    else:
        run(sys.executable, "-m", "venv", place)
    if way == "wheel":
        run(*pip, "wheel", "--no-deps", "-w", folder, clone)
        run(*pip, "install", *folder.glob("*.whl"), "nbval")
    elif way != "conda":
        run(*pip, "install", f"git+{clone.as_uri()}", *["transformers"] * (way == "transformers"))
    if way == "transformers":
        run(*pip, "check")
        run(place / "bin/python", "-c", MODEL, cwd=folder)
    shutil.rmtree(clone)
    return place / "bin"


@contextlib.contextmanager
def read_only(folder: Path) -> Iterator[None]:
    run("chmod", "-R", "a-w", folder)
    try:
        assert subprocess.call([*UNPRIVILEGED, "test", "-w", folder]), "it is still writable"
        yield
    finally:
        run("chmod", "-R", "u+w", folder)


def served_lessons(workbench: Path, home: Path) -> list[str]:
    command = [*UNPRIVILEGED, str(workbench), "lab", "--no-browser", "--port=0"]
    with subprocess.Popen([*command, "--", "--log-level=50"], cwd=home) as server:
        try:
            while not list(home.rglob("jpserver-*-open.html")):
                assert server.poll() is None, "workbench lab stopped"
                time.sleep(0.2)
            about = json.loads(next(home.rglob("jpserver-*.json")).read_text())
            fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            with fetch(f"{about['url']}api/contents?token={about['token']}") as answer:
                return [each["name"] for each in json.load(answer)["content"]]
        finally:
            server.terminate()


def run_lessons_without_extras(tools: Path, lessons: Path) -> None:
    """Each gives its saved output, or stops at the line that names its extra."""
    ready = []
    for lesson in sorted(lessons.glob("*.ipynb")):
        if extra := re.search(r'wb\.needs\(\\"(\w+)', lesson.read_text("utf-8")):
            command: list[str | Path] = [tools / "python", tools / "jupyter-execute", lesson]
            stopped = subprocess.run(command, capture_output=True, text=True)
            last_line = stopped.stderr.strip().splitlines()[-1]
            assert stopped.returncode, f"{lesson.name} ran without its extra"
            assert f"[{extra[1]}]" in last_line, stopped.stderr
            print(f"{lesson.name}: {last_line}")
        else:
            ready.append(lesson)
    run(
        *UNPRIVILEGED, tools / "pytest", "-q", "--nbval", "--nbval-current-env", *ready, cwd=lessons
    )


def check(way: str, folder: Path) -> None:
    tools, usual = install(way, folder), dict(os.environ)
    (home := folder / "home").mkdir()
    os.environ["HOME"] = str(home)
    with read_only(tools.parent):
        run(*UNPRIVILEGED, tools / "python", "-c", KERNEL, cwd=home)
        run(*UNPRIVILEGED, tools / "workbench", "compare", SAMPLE, "--name=norm.weight", cwd=home)
        run(*UNPRIVILEGED, tools / "workbench", "export", cwd=home)
        lessons = {each.name for each in ROOT.glob("notebooks/*.ipynb")}
        assert lessons <= set(served_lessons(tools / "workbench", home))
        if way == "wheel":
            run_lessons_without_extras(tools, home / "workbench-notebooks")
    os.environ.update(usual)


if __name__ == "__main__":
    for way in sys.argv[1:] or ["wheel", "git", "conda", "transformers"]:
        with tempfile.TemporaryDirectory() as folder:
            check(way, Path(folder))
        print(f"The install by {way} works.", flush=True)
