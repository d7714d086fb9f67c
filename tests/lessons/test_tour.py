"""The tour's code that needs an extra, which is therefore in no cell."""

import doctest
import re
import subprocess
import sys

import nbformat
import pytest

from tests.lessons.support import NOTEBOOKS, says

pytestmark = pytest.mark.slow

CELLS = nbformat.read(NOTEBOOKS[0], as_version=4).cells


def code_and_output(heading):
    text = "".join(cell.source for cell in CELLS).partition(f"## {heading}\n")[2]
    return re.search(r"```python\n(.*?)```.*?```text\n(.*?)```", text, re.DOTALL).groups()


def test_a_cell_is_not_called_by_its_made_up_file_name():
    [output] = CELLS[1].outputs
    number = CELLS[1].source.splitlines().index("    totals = table.sum(axis=1)") + 1
    assert output.data["text/plain"].startswith(f"The runs part at line {number} of a cell\n")


def test_the_pinned_model_prints_the_bits_that_are_promised(capsys):
    torch = pytest.importorskip("torch")
    says(0, "Your machine should print these very ones")
    code, output = code_and_output("Pin a model's bits")
    with torch.random.fork_rng():
        exec(code, {})
        assert capsys.readouterr().out == output
        exec(code.replace("with wb.pin_torch():", "if True:"), {})
        assert capsys.readouterr().out != output


def test_the_cuda_script_has_its_bug_named(tmp_path):
    pytest.importorskip("numba_cuda")
    says(0, "`workbench run total.py`")
    code, output = code_and_output("Run a CUDA script with no GPU")
    (tmp_path / "total.py").write_text(code)
    command = [sys.executable, "-m", "workbench", "run", "total.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert doctest.OutputChecker().check_output(output, done.stderr, doctest.ELLIPSIS), done.stderr
