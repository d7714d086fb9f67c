"""Imports point one way. docs/architecture.md has the same table."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs/architecture.md").read_text("utf-8").split("## ")[1]
ROWS = [re.findall(r"`(\w+)`", row) for row in re.findall(r"^\| (`.*?) \|", TABLE, re.MULTILINE)]
# Within a row, too, a part may use only those after it.
DOWNWARD = [part for row in ROWS for part in row]
SOURCES = sorted((ROOT / "workbench").rglob("*.py"))


def imported(text):
    """The parts of workbench that some source imports, in functions too."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = [f"{prefix}{alias.name}.__init__".split(".") for alias in node.names]
            yield from (path[1] for path in paths if path[0] == "workbench")


def upward(part, text):
    return set(imported(text)) - {"__version__", *DOWNWARD[DOWNWARD.index(part) :]}


def test_each_part_imports_only_from_below():
    parts = {path: path.relative_to(ROOT).parts[1].removesuffix(".py") for path in SOURCES}
    assert set(parts.values()) - {"__init__", "__main__"} == set(DOWNWARD)
    faults = {
        str(path): found
        for path, part in parts.items()
        if part in DOWNWARD and (found := upward(part, path.read_text("utf-8")))
    }
    assert not faults


@pytest.mark.parametrize(
    "text",
    [
        "import workbench",
        "from workbench import data, views",
        "def f():\n    from workbench.diagnose.bounds import growth",
    ],
)
def test_a_planted_import_is_caught(text):
    assert upward("backends", text)


def test_the_kernels_stand_alone():
    sources = list((ROOT / "kernels").rglob("*.py"))
    assert len(sources) > 5
    assert not [path for path in sources if list(imported(path.read_text("utf-8")))]
    assert not (ROOT / "kernels/__init__.py").exists()
