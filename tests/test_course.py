"""The saved notebooks as a student gets them. nbval runs them; these checks only read."""

import base64
import io
import itertools
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
TOUR = NOTEBOOKS[0]
LESSONS = [path for path in NOTEBOOKS[1:] if "puzzles" not in path.name]
DRAWS = re.compile(r"^wb\.views\.explore_|^plt\.show\(\)", re.MULTILINE)
ANSWER = re.compile(r"<details><summary>Answer</summary>\n\n\S.*?\n\n</details>", re.DOTALL)


def each_of(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name[:2])


def cells(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


def prose(path):
    return "\n\n".join(cell.source for cell in cells(path, "markdown"))


def links(text):
    without_code = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", text)
    return re.findall(r"\]\((?!https?:|#)([^)#]*)[^)]*\)", without_code)


def needs_line(path):
    return re.search(r"^\*\*Needs\.\*\* (.+)", prose(path), re.MULTILINE)[1]


def builds_on(path):
    return {int(target[:2]) for target in links(needs_line(path))}


def extras_asked_for(code_cells):
    return set(re.findall(r'wb\.needs\("(\w+)"', "\n".join(cell.source for cell in code_cells)))


def title(path):
    return prose(path).splitlines()[0].removeprefix("# ")


def the_map():
    rows = re.findall(r"^\| \[(.+?)\]\((.+?)\) \|.+?\|(.*?)\|(.*?)\|$", prose(TOUR), re.MULTILINE)
    return {name: (text, earlier, extra) for text, name, earlier, extra in rows}


def test_the_notebooks_are_numbered_without_gaps():
    numbers = list(range(len(NOTEBOOKS)))
    assert [int(path.name[:2]) for path in NOTEBOOKS] == numbers
    assert [int(title(path).partition(".")[0]) for path in NOTEBOOKS] == numbers


def test_the_released_notebooks_keep_their_names():
    released = """tour addition-is-not-associative association-order rounding-divergence shard-plans
    your-own-data warp-block-grid atomics same-bits-everywhere your-own-kernel tokens
    barriers-acquire-release reveal-an-order two-runs-disagree deterministic-mode collectives
    any-number-of-processes puzzles"""
    names = {f"{number:02}-{name}.ipynb" for number, name in enumerate(released.split())}
    assert names <= {path.name for path in NOTEBOOKS}


def test_each_notebook_ends_with_a_link_to_the_next():
    for path, following in itertools.pairwise(NOTEBOOKS):
        last_line = prose(path).splitlines()[-1]
        assert last_line.startswith("Next: "), path.name
        assert links(last_line) == [following.name]


def test_the_map_lists_every_notebook_with_its_extra():
    rows = the_map()
    assert list(rows) == [path.name for path in NOTEBOOKS[1:]]
    for path in NOTEBOOKS[1:]:
        assert set(re.findall(r"\w+", rows[path.name][2])) == extras_asked_for(cells(path, "code"))


@each_of(LESSONS)
def test_the_map_agrees_with_the_lesson(path):
    text, earlier, _ = the_map()[path.name]
    assert text == title(path)
    assert set(map(int, re.findall(r"\d+", earlier))) == builds_on(path)
    assert all(number < int(path.name[:2]) for number in builds_on(path))


def test_the_shortest_ways_take_all_that_their_last_lesson_builds_on_and_no_more():
    def way_to(number):
        return {number}.union(*map(way_to, builds_on(NOTEBOOKS[number])))

    ways = re.findall(r"^- .+: lessons ([\d, ]+)\.$", prose(TOUR), re.MULTILINE)
    assert ways
    for way in ([int(number) for number in each.split(",")] for each in ways):
        assert way == sorted(way_to(way[-1]))


def test_the_plans_for_meetings_take_no_lesson_too_early():
    page = (ROOT / "docs/teaching.md").read_text("utf-8")
    plans = re.findall(r"^\| (\d) \| (.+?) \|", page, re.MULTILINE)
    assert plans
    for meetings, plan in plans:
        assert len(plan.split("·")) == int(meetings)
        numbers = [int(number) for number in re.findall(r"\d+", plan)]
        for place, number in enumerate(numbers):
            assert builds_on(NOTEBOOKS[number]) <= set(numbers[:place]), (plan, number)


@each_of(NOTEBOOKS)
def test_it_opens_with_its_aims_and_needs(path):
    first = nbformat.read(path, as_version=4).cells[0].source
    assert re.match(r"# .+\n\n\*\*Aims\.\*\* (.+\n)+\n\*\*Needs\.\*\* .+", first)


@each_of(NOTEBOOKS)
def test_an_extra_is_announced_and_asked_for_in_the_first_cell(path):
    code = cells(path, "code")
    announced = set(re.findall(r"`(\w+)` extra", needs_line(path)))
    assert announced == extras_asked_for(code[:1]) == extras_asked_for(code)


@each_of(LESSONS)
def test_a_lesson_ends_in_exercises_with_folded_answers(path):
    _, exercises = prose(path).split("\n## Exercises\n")
    questions = re.split(r"^\*\*\d\.\*\* ", exercises, flags=re.MULTILINE)[1:]
    assert [len(ANSWER.findall(question)) for question in questions] in ([1, 1], [1, 1, 1])
    assert "\n## " not in exercises


@each_of(NOTEBOOKS)
def test_links_stay_within_the_folder_that_students_get(path):
    assert set(links(prose(path))) <= {each.name for each in path.parent.iterdir()}


@each_of(NOTEBOOKS)
def test_it_was_saved_after_one_clean_run(path):
    """nbval passes a cell that was never run, whatever it prints."""
    code = cells(path, "code")
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    for output in (output for cell in code for output in cell.outputs):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"


def test_nbval_ignores_only_the_order_that_fastmath_picks_for_this_processor():
    code = [cell for path in NOTEBOOKS for cell in cells(path, "code")]
    [ignored] = [cell.source for cell in code if "NBVAL" in cell.source or "tags" in cell.metadata]
    assert "fastmath=True" in ignored


@each_of(NOTEBOOKS)
def test_its_pictures_show_with_no_kernel(path):
    shown = 0
    for cell in cells(path, "code"):
        bundles = [output.get("data", {}) for output in cell.outputs]
        pictures = [bundle["image/png"] for bundle in bundles if "image/png" in bundle]
        assert pictures or not DRAWS.search(cell.source), cell.source
        for picture in pictures:
            image = Image.open(io.BytesIO(base64.b64decode(picture)))
            darkest, lightest = image.convert("L").getextrema()
            assert darkest < lightest, f"a blank picture: {cell.source}"
        shown += len(pictures)
    assert shown
    assert "application/vnd.jupyter.widget" not in path.read_text("utf-8")


@each_of(NOTEBOOKS)
def test_it_is_small_and_holds_no_path_of_the_machine_that_ran_it(path):
    assert path.stat().st_size < 1_000_000
    text = re.sub(r'"image/png": ".*"', "", path.read_text("utf-8"))
    local = r"(?<![\w.])/(?:home|Users|root|tmp|var|work|opt|usr)/\S*|site-packages|ipykernel_\d+"
    assert re.findall(local, text) == []


@pytest.mark.long
def test_the_nbval_page_catches_a_change_of_one_ulp(tmp_path, monkeypatch):
    pytest.importorskip("nbval")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    page = (ROOT / "docs/nbval.md").read_text("utf-8")
    source = re.sub(r"(?m)^   ", "", re.search(r"```py\n(.*?)   ```", page, re.DOTALL)[1])
    command = shlex.split(re.search(r"python (-m pytest .*)", page)[1])
    path = tmp_path / command[-1]

    def check():
        return subprocess.run(
            [sys.executable, *command], cwd=tmp_path, capture_output=True, text=True, timeout=300
        )

    sources = [source, 'print(f"{total:.5g}")', "print(wb.Bits(total).hex)"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s) for s in sources])
    nbformat.write(notebook, path)
    subprocess.run([sys.executable, ROOT / "scripts/run_notebooks.py", path], check=True)
    passed = check()
    assert passed.returncode == 0, passed.stdout
    assert "3 passed" in passed.stdout

    notebook = nbformat.read(path, as_version=4)
    saved = int(notebook.cells[0].outputs[0].text, 16)
    nudge = "import numpy as np\ntotal = np.nextafter(total, 2 * total)\nprint("
    notebook.cells[0].source = source.replace("print(", nudge)
    notebook.cells[2].update(execution_count=None, outputs=[])
    nbformat.write(notebook, path)
    failed = check()
    assert failed.returncode == 1
    # The page's traps: the rounded cell and the cell that was never run both pass.
    assert "1 failed, 2 passed" in failed.stdout
    assert f"{saved:08x}" in failed.stdout
    assert f"{saved + 1:08x}" in failed.stdout
