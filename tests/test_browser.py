"""What a student sees: `workbench lab` and the exported pages, in headless Chromium."""

import re
import shutil
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest

from tests.servers import PATIENCE
from workbench import views
from workbench.cli import main

pytestmark = pytest.mark.slow

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=1000 * PATIENCE)

if not (CHROMIUM := shutil.which("chromium") or shutil.which("chromium-browser")):
    pytest.skip("needs chromium on PATH", allow_module_level=True)

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
LESSON = "02-association-order.ipynb"
NOTE = "Run the cell to get its controls"
RELEASED = (Path(__file__).parent / "releases/0.1.0/names.json").read_text()
NEW_EXPLORERS = [name for name in views.__all__ if f'views:{name}"' not in RELEASED]
MARKUP = "<b>$x$</b>"
# The lesson has every kind of control but a text area. MathJax has done its work by the last cell.
MORE_CELLS = [
    "wb.views.explore_tile_ir()",
    f"print(wb.diff({{'{MARKUP}': x}}, {{'{MARKUP}': -x}}))",
    "import IPython; IPython.display.Math('y')",
]
PIXELS = """async image => {
    await image.decode();
    const canvas = document.createElement("canvas");
    [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
    canvas.getContext("2d").drawImage(image, 0, 0);
    return canvas.toDataURL();
}"""


@pytest.fixture
def page():
    """A laptop's window. Errors in its console fail the test, as do requests to other hosts."""
    faults = []

    def note_request(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", None):
            faults.append(request.url)

    def note_message(said):
        # Jupyter logs this for each widget whose kernel has gone, whatever the page shows.
        if said.type == "error" and "widget model not found" not in said.text:
            faults.append(said.text)

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=CHROMIUM, args=OFFLINE, timeout=1000 * PATIENCE
        )
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(1000 * PATIENCE)
        page.on("console", note_message)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", note_request)
        yield page
        with page.expect_console_message(lambda said: said.text == "planted"):
            page.evaluate("console.error('planted')")
        assert faults == ["planted"]


def assert_redraws(explorer, move):
    picture = explorer.locator("img")
    address, pixels = picture.get_attribute("src"), picture.evaluate(PIXELS)
    move()
    expect(picture).not_to_have_attribute("src", address)
    assert picture.evaluate(PIXELS) != pixels


def enter(box, text, key="Enter"):
    box.fill(text)
    box.press(key)


def handle(explorer, label):
    return explorer.locator(".widget-slider", has_text=label).get_by_role("slider")


def choose(page, menu, item):
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.get_by_text(item, exact=True).click()


def idle_panel(page, name):
    # With the name, since until the tab is in front the bar tells of another kernel.
    expect(page.locator("#jp-main-statusbar")).to_contain_text(re.compile(f"Idle.*{name}"))
    return page.get_by_role("tabpanel", name=name)


def open_notebook(page, name):
    page.locator(".jp-DirListing-item", has_text=name).dblclick()
    return idle_panel(page, name)


def run_lesson(page, path, more_cells):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += map(nbformat.v4.new_code_cell, more_cells)
    nbformat.write(notebook, path)
    panel = open_notebook(page, path.name)
    choose(page, "Run", "Run All Cells")
    failure = panel.locator(".jp-OutputArea-output", has_text="Traceback")
    expect(panel.locator(".jp-RenderedLatex mjx-container").or_(failure).first).to_be_attached()
    assert failure.all_text_contents() == []
    return panel


def assert_shows(panel, is_live):
    """The first explorer has one picture: under its controls, or else under the note."""
    cell = panel.locator(".jp-CodeCell", has_text=NOTE).first
    expect(cell.get_by_text(NOTE)).to_be_visible(visible=not is_live)
    expect(cell.locator("img:visible")).to_have_count(1)
    expect(cell.get_by_role("button", name="Save SVG")).to_have_count(int(is_live))
    assert cell.locator("img:visible").evaluate("image => image.naturalWidth") >= 900
    assert "widget" not in cell.inner_text()


def test_a_lesson_runs_and_every_kind_of_control_redraws_it(server, page, tmp_path):
    page.goto(f"{server['url']}?token={server['token']}")
    expect(page.locator(".jp-NotebookPanel h1").first).to_be_visible()
    expect(page.locator(".lm-DockPanel-tabBar .lm-mod-current")).to_have_text("00-tour.ipynb")
    panel = run_lesson(page, tmp_path / "course" / LESSON, MORE_CELLS)
    orders, tile_ir = (
        panel.locator(".widget-vbox", has_text=label) for label in ("your tree", "Tile IR")
    )
    expect(panel.locator(".widget-vbox img[src]")).to_have_count(2)

    menu, tree = (orders.get_by_label(label, exact=True) for label in ("right", "your tree"))
    assert_redraws(orders, lambda: menu.select_option("halving"))
    assert_redraws(orders, lambda: handle(orders, "size").press("ArrowRight"))
    assert_redraws(orders, lambda: handle(orders, "seed").drag_to(tree))
    assert_redraws(orders, lambda: enter(tree, "((0+2)+1)"))
    area = tile_ir.get_by_label("Tile IR")
    renamed = area.input_value().replace("halved_index", "mine")
    assert_redraws(tile_ir, lambda: enter(area, renamed, "Tab"))

    # The controls and the whole picture fit in the window together, beside the file browser.
    room, taken = panel.locator(".jp-Notebook").bounding_box(), orders.bounding_box()
    assert taken["height"] < room["height"]
    assert orders.evaluate("box => box.scrollWidth <= box.clientWidth")
    assert area.bounding_box()["width"] > taken["width"] / 2

    enter(orders.get_by_label("your numbers"), MARKUP)
    expect(orders.get_by_role("alert")).to_contain_text(f"your numbers: '{MARKUP}'")
    assert_redraws(orders, lambda: enter(orders.get_by_label("your numbers"), "1, 2, 3"))
    expect(orders.get_by_role("alert")).to_have_count(0)
    printed = panel.locator(".jp-OutputArea-output", has_text="elements differ")
    assert MARKUP in printed.text_content()

    orders.get_by_role("button", name="Save SVG").click()
    expect(orders.get_by_role("status")).to_contain_text("Saved as")
    [saved] = (tmp_path / "course").glob("*.svg")
    assert "Both orders give 6" in saved.read_text()
    assert not page.get_by_text("Jupyter news").count()


def test_new_explorers_redraw_and_are_still_pictures_without_their_kernel(server, page, tmp_path):
    path, copy = tmp_path / "course/0-new.ipynb", tmp_path / "course/0-shared.ipynb"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(metadata=kernel), path)
    page.goto(f"{server['url']}lab?token={server['token']}")
    cells = [f"import workbench as wb\nwb.views.{name}()" for name in NEW_EXPLORERS]
    panel = run_lesson(page, path, [*cells, MORE_CELLS[-1]])
    explorers = panel.locator(".workbench-explorer")
    expect(explorers.locator("img[src]")).to_have_count(len(NEW_EXPLORERS))
    for explorer in reversed(explorers.all()):
        menu = explorer.locator("select:enabled").first
        other = menu.evaluate("menu => (menu.selectedIndex + 1) % menu.length")
        assert_redraws(explorer, partial(menu.select_option, index=other))
        assert explorer.evaluate("box => box.scrollWidth <= box.clientWidth")
    assert_shows(panel, is_live=True)

    with page.expect_response(
        lambda answer: answer.request.method == "PUT" and "0-new" in answer.url
    ):
        choose(page, "File", "Save Notebook")
    choose(page, "Kernel", "Restart Kernel…")
    page.get_by_role("button", name="Confirm Kernel Restart").click()
    assert_shows(panel, is_live=False)

    idle_panel(page, path.name)
    page.goto(f"{server['url']}lab/tree/{path.name}")
    expect(panel.get_by_text("model not found").first).to_be_attached()
    assert_shows(idle_panel(page, path.name), is_live=False)
    choose(page, "Run", "Run All Cells")
    assert_shows(panel, is_live=True)

    # Jupyter does not trust what was changed outside it, as if it came from a colleague.
    copy.write_text(path.read_text("utf-8").replace("import workbench", "import  workbench"))
    page.goto(f"{server['url']}lab/tree/{copy.name}")
    assert_shows(idle_panel(page, copy.name), is_live=False)


def test_the_exported_course_reads_offline(page, tmp_path):
    assert main(["export", "--to", str(tmp_path)]) == 0
    page.goto((tmp_path / "index.html").as_uri())
    page.get_by_role("link", name="Association order").click()
    page.wait_for_url("**/02-*.html")
    answer = page.locator("details").first
    expect(answer.locator("p").first).to_be_hidden()
    answer.locator("summary").click()
    expect(answer.locator("p").first).to_be_visible()

    page.locator("main a[href^='03-']").last.click()
    page.wait_for_url("**/03-*.html")
    expect(page.locator("math").first).to_be_visible()
    widths = page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)")
    assert min(widths) >= 900
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400

    page.goto((tmp_path / "reference.html").as_uri())
    page.get_by_role("link", name="pin_torch", exact=True).click()
    expect(page.get_by_role("heading", name="workbench.pin_torch(")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
