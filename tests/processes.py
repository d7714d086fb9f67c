"""Run one function of tests/jobs.py on real processes, over loopback, and collect its results."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
PATIENCE = 240  # Seconds. A job that hangs fails its test.


def start(transport, job, size, folder, **environment):
    """The exit code, and all that was printed."""
    pytest.importorskip({"mpi": "mpi4py", "gloo": "torch"}[transport])
    environment |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", "tests.jobs", transport, job, str(folder), str(size)]
    if transport == "mpi":
        launcher = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork"]
        command = [*launcher, "-hosts", "127.0.0.1", "-n", str(size), *command]
    with (folder / "log").open("w") as log:
        options = {"cwd": ROOT, "env": os.environ | environment, "stdout": log, "stderr": log}
        started = subprocess.Popen(command, start_new_session=True, **options)
        try:
            code = started.wait(PATIENCE)
        finally:
            if started.poll() is None:
                os.killpg(started.pid, signal.SIGKILL)
    return code, (folder / "log").read_text()


class Launch(NamedTuple):
    results: list  # What the job returned on each process.
    endings: dict  # What its ending returned, on each process that lived through it.
    code: int


def run(transport, job, size, folder, **environment):
    code, log = start(transport, job, size, folder, **environment)
    paths = [folder / f"{rank}.result" for rank in range(size)]
    assert all(each.exists() for each in paths), log
    endings = {int(each.stem): each.read_text() for each in folder.glob("*.ending")}
    return Launch([pickle.loads(each.read_bytes()) for each in paths], endings, code)
