"""The manual's links, and the calls in its guide to symptoms. Its examples are doctests."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDE = (ROOT / "docs/symptoms.md").read_text("utf-8")


def without_code(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", without_code(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "", without_code(page))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text("utf-8")


@pytest.mark.slow
def test_the_guides_calls_run_as_they_are_written():
    torch = pytest.importorskip("torch")
    rows = wb.data.gradient_like(800).reshape(8, 100)
    names = {"wb": wb, "np": np, "rows": rows, "x": rows[0], "total": rows[0].sum()}
    names |= {"run": lambda: rows.sum(1), "other_run": lambda: np.asfortranarray(rows).sum(1)}
    names |= {"f": lambda x: x.sum(1), "u": np.float16(rows[0]), "v": np.float16(rows[1])}
    names |= {"model": torch.nn.Linear(100, 3), "batch": torch.from_numpy(rows)}
    calls = re.findall(r"`(wb\.[^`]+)`", GUIDE)
    assert len(calls) > 15
    for call in calls:
        assert eval(call, names) is not None, call


@pytest.mark.slow
def test_the_guides_commands_run_as_they_are_written(tmp_path):
    pytest.importorskip("numba_cuda")
    for name, text in {"script.py": "total = 0.1 + 0.2", "kernel.py": "import numba.cuda"}.items():
        (tmp_path / name).write_text(text)
    for name in "ab":
        np.save(tmp_path / name, [1.0])
    commands = ["record -o b.rec script.py", *re.findall(r"`workbench ([^`]+)`", GUIDE)]
    assert len(commands) == 5
    for command in commands:
        words = [sys.executable, "-m", "workbench", *shlex.split(command)]
        assert subprocess.run(words, cwd=tmp_path, timeout=300).returncode == 0, command
