"""Run one function of tests/jobs.py on real processes, over loopback, and collect its results."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PATIENCE = 240  # Seconds. A job that hangs fails its test.


def start(transport, job, size, folder, **environment):
    """The exit codes, and all that was printed."""
    pytest.importorskip({"mpi": "mpi4py", "gloo": "torch"}[transport])
    environment |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    arguments = ["-m", "tests.jobs", transport, job, str(folder), str(size)]
    if transport == "mpi":
        launcher = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork"]
        commands = [[*launcher, "-hosts", "127.0.0.1", "-n", str(size), sys.executable, *arguments]]
    else:
        commands = [[sys.executable, *arguments, str(rank)] for rank in range(size)]
    with (folder / "log").open("w") as log:
        options = {"cwd": ROOT, "env": os.environ | environment, "stdout": log, "stderr": log}
        started = [subprocess.Popen(each, start_new_session=True, **options) for each in commands]
        try:
            codes = [each.wait(PATIENCE) for each in started]
        finally:
            for each in (each for each in started if each.poll() is None):
                os.killpg(each.pid, signal.SIGKILL)
    return codes, (folder / "log").read_text()


def run(transport, job, size, folder, **environment):
    """What the job returned on each process."""
    codes, log = start(transport, job, size, folder, **environment)
    assert not any(codes), log
    return [pickle.loads((folder / f"{rank}.result").read_bytes()) for rank in range(size)]
