import base64
import json

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import workbench as wb
from tests.pictures import outputs_of
from workbench.cli import lab, main

pytestmark = pytest.mark.slow

MARKUP = "<b>$x$</b>"


def read(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def write(path, *cells):
    cells = [new_markdown_cell(each) if isinstance(each, str) else each for each in cells]
    nbformat.write(new_notebook(cells=cells), path)


@pytest.fixture
def course(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "mine").mkdir()
    write(folder / "1.ipynb", "# One")
    return folder


@pytest.fixture
def site(tmp_path):
    return tmp_path / "workbench-course"


def test_the_lessons_keep_their_pictures_answers_and_links(course, site, capsys):
    assert main(["export"]) == 0
    assert capsys.readouterr() == (f"Open {site / 'index.html'}\n", "")
    lessons = sorted(lab.LESSONS.glob("*.ipynb"))
    *listed, last = [link["href"] for link in read(site / "index.html").select("main a")]
    assert last == "reference.html"
    assert listed == [f"{lesson.stem}.html" for lesson in lessons]
    for lesson, name in zip(lessons, listed, strict=True):
        page, saved = read(site / name), lesson.read_text("utf-8")
        cells = json.loads(saved)["cells"]
        shown = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
        assert len(page.select("img[src^='data:']")) == sum("image/png" in data for data in shown)
        assert not page.select("img[alt=''], img[alt^='No description'], script")
        assert "Run the cell to get" not in page.text
        assert len(page.select("details:not([open]) > summary")) == saved.count("<details")
        for link in page.select("a:not([href^='https:'], [href^='#'])"):
            assert (site / link["href"].partition("#")[0]).is_file()
    assert (site / "train.py").read_bytes() == (lab.LESSONS / "train.py").read_bytes()


def test_links_are_followed_within_the_folder_and_no_further(course, site, capsys):
    (course / "data").mkdir()
    for name in ("data/my x.csv", "data/fig.png", "answers.txt", "../private.txt"):
        (course / name).write_text(name)
    links = ["./1.ipynb#One", "data/my%20x.csv", "https://example.org/1.ipynb", "#Two"]
    dead = ["../private.txt", str(course.parent / "private.txt"), "3.ipynb"]
    write(course / "2 #.ipynb", *(f"[a]({each})" for each in links + dead), "![f](data/fig.png)")
    assert main(["export", "mine"]) == 0
    found = [link.get("href") for link in read(site / "2 #.html").select("main a")]
    assert found == ["./1.html#One", *links[1:], None, None, None]
    assert read(site / "1.html").select("nav a")[-1]["href"] == "2%20%23.html"
    written = {path.name for path in site.rglob("*.*")}
    assert written == {"index.html", "1.html", "2 #.html", "my x.csv", "fig.png"}
    warnings = capsys.readouterr().err.splitlines()
    assert [line.split(" links to ")[1].split(",")[0] for line in warnings] == dead


def test_an_explorer_saved_by_jupyter_becomes_its_picture_under_its_finding(course, site):
    calls = outputs_of(wb.views.explore_bits())
    shown = [new_output("display_data", data, metadata=metadata) for data, metadata in calls]
    script = new_output("display_data", {"text/html": "<script src='x.js'></script><i>kept</i>"})
    write(course / "1.ipynb", new_code_cell("", outputs=[*shown, script]))
    main(["export", "mine"])
    page = read(site / "1.html")
    assert page.img["alt"] == "0.1 in float32 is 3dcccccd"
    assert base64.b64decode(page.img["src"].partition(",")[2]).startswith(b"\x89PNG")
    assert (page.script, page.main.text.split()) == (None, ["1", "kept"])


def test_code_has_the_line_numbers_that_findings_cite(course, site):
    write(course / "1.ipynb", new_code_cell("first\n\nthird"))
    main(["export", "mine"])
    assert read(site / "1.html").pre.text.split() == ["1first", "2", "3third"]


def test_names_and_printed_text_stay_text(course, site):
    outputs = [
        new_output("stream", text=MARKUP),
        new_output("display_data", {"text/plain": MARKUP}),
        new_output("display_data", {"text/plain": f'">{MARKUP}', "image/png": "AAAA"}),
    ]
    write(course / "<b>.ipynb", new_code_cell(f"'{MARKUP}'", outputs=outputs))
    main(["export", "mine"])
    page, index = read(site / "<b>.html"), read(site / "index.html")
    assert (page.main.text.count(MARKUP), page.img["alt"]) == (3, f'">{MARKUP}')
    assert (page.title.text, index.select("main a")[-1].text) == ("<b>", "<b>")
    assert not page.select("b, math") + index.select("b")


def test_formulas_need_no_script(course, site):
    write(course / "1.ipynb", "If $a<2^{-24}$, then", r"$$\frac{1}{n}$$", "`$PATH$` and $x^$")
    main(["export", "mine"])
    page = read(site / "1.html")
    assert page.select_one("math[display=inline]").text == "a<2−24"
    assert page.select_one("math[display=block] mfrac").text == "1n"
    assert [each.text for each in page.select("main code")] == ["$PATH$", "x^"]


def test_a_new_export_replaces_the_last_unless_it_fails(course, site):
    write(course / "2.ipynb", "# Answers")
    main(["export", "mine"])
    (site / "notes.html").write_text("mine")
    (course / "2.ipynb").write_text("{")
    assert (main(["export", "mine"]), read(site / "2.html").h1.text) == (2, "Answers")
    (course / "2.ipynb").unlink()
    assert main(["export", "mine"]) == 0
    assert {path.name for path in site.iterdir()} == {"index.html", "1.html", "notes.html"}


@pytest.mark.parametrize(
    ("arguments", "text", "cause"),
    [
        (["absent"], None, "absent is not a folder"),
        (["mine/1.ipynb"], None, "1.ipynb is not a folder"),
        (["."], None, "holds no notebooks"),
        (["mine", "--to", "mine"], None, "no earlier export; name another with --to"),
        (["mine", "--to", "mine/1.ipynb"], None, "no earlier export"),
        (["mine"], "", "1.ipynb is not a valid notebook"),
        (["mine"], "[1]", "1.ipynb is not a valid notebook"),
        (["mine"], json.dumps(new_notebook() | {"cells": [{"id": "a"}]}), "not a valid notebook"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(course, capsys, arguments, text, cause):
    if text is not None:
        (course / "1.ipynb").write_text(text)
    assert main(["export", *arguments]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.name for path in course.parent.rglob("*")] == ["mine", "1.ipynb"]
