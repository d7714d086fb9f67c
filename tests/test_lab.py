import json
import re
import runpy
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from jupyter_client.manager import run_kernel

from workbench.cli import lab
from workbench.numerics import notice

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def test_copies_are_made_once_and_edits_are_kept(tmp_path):
    folder = lab.notebook_folder(str(tmp_path / "my course"))
    assert {each.name for each in NOTEBOOKS} | {"sample.safetensors"} <= {
        each.name for each in folder.iterdir()
    }
    (folder / NOTEBOOKS[0].name).write_text("my edits")
    (folder / NOTEBOOKS[1].name).unlink()
    lab.notebook_folder(str(folder))
    assert (folder / NOTEBOOKS[0].name).read_text() == "my edits"
    assert (folder / NOTEBOOKS[1].name).read_bytes() == NOTEBOOKS[1].read_bytes()
    with pytest.raises(ValueError, match="is a file"):
        lab.notebook_folder(str(folder / NOTEBOOKS[0].name))


def test_only_the_course_is_copied(tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(lab.LESSONS, clone / "notebooks")
    (clone / "workbench/cli").mkdir(parents=True)
    for name in ("Untitled.ipynb", "20-my-own.ipynb", "private.csv"):
        shutil.copy(NOTEBOOKS[0], clone / "notebooks" / name)
    theirs = runpy.run_path(shutil.copy(lab.__file__, clone / "workbench/cli"))
    assert theirs["LESSONS"] == clone / "notebooks"
    copied = {each.name for each in theirs["notebook_folder"](str(tmp_path / "copy")).iterdir()}
    text = "".join(each.read_text("utf-8") for each in NOTEBOOKS)
    used = {each.name for each in lab.LESSONS.iterdir() if each.name in text}
    assert copied == used | {NOTEBOOKS[0].name}


def test_progress_leaves_no_widget_for_a_reopened_notebook_to_miss():
    cell = """
import numpy, workbench
from workbench.diagnose import progress
from workbench.diagnose.reveal import probes
probes._QUIET_SECONDS = 0
workbench.reveal(numpy.sum, 30), list(progress.Progress(0).each("ab"));
"""
    with run_kernel() as client:
        heard = []
        client.execute_interactive(cell, allow_stdin=True, output_hook=heard.append, timeout=120)
    assert {each["msg_type"] for each in heard} == {"status", "execute_input", "stream"}
    said = "".join(each["content"].get("text", "") for each in heard)
    assert re.search("Probing.*/2 tensors", said, re.DOTALL)


def test_the_lab_serves_the_notebooks_on_loopback_behind_a_token(server):
    assert server["hostname"] == "127.0.0.1"
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    address = f"{server['url']}api/contents"
    with fetch(f"{address}?token={server['token']}") as answer:
        assert NOTEBOOKS[0].name in [each["name"] for each in json.load(answer)["content"]]
    with pytest.raises(urllib.error.HTTPError, match="403"):
        fetch(address)
    with fetch(f"{server['url']}lab?token={server['token']}") as answer:
        assert b'"can_install": false' in answer.read()  # So it asks no registry.


def test_the_warm_up_leaves_a_first_launch_nothing_to_compile():
    program = f"""{lab._WARM_UP}
from workbench.numerics.jit import specialise
print(specialise.cache_info().currsize)
x = workbench.data.gradient_like(5000)
workbench.grid_reduce(x, backend="emulator")
run = workbench.run_kernel("atomic", x)
run.order, run.findings
print(specialise.cache_info().currsize)
"""
    before, after = subprocess.check_output([sys.executable, "-c", program]).split()
    assert int(after) == int(before) > 0


def test_a_person_at_a_notebook_hears_of_a_long_compile_and_a_tool_does_not():
    """JupyterLab offers to answer `input()`. nbval and nbclient do not."""
    cell, heard = "from workbench.numerics.notice import Notice; Notice().wait(60)", []
    with run_kernel() as client:
        for allow_stdin in (True, False):
            messages = []
            reply = client.execute_interactive(
                cell, allow_stdin=allow_stdin, output_hook=messages.append, timeout=60
            )
            assert reply["content"]["status"] == "ok"
            heard.append("".join(each["content"].get("text", "") for each in messages))
    assert heard == [f"{notice.MESSAGE}\n", ""]
