import shutil

import pytest
from PIL import Image

from tests.lessons.support import shown
from tests.sweeps import sweep
from tests.tile_programs import text_of
from workbench import views

EXPLORERS = [name for name in views.__all__ if name.startswith("explore_")]
TYPED = {"number": "3", "numbers": "0.1, 0.2, 0.3", "tree": "((0+2)+1)", "addend": "0.3"}
TYPED |= {"text": text_of("sliding_slice"), "arguments": "[1, 100]"}
# There is a choice of entries only in a text that has several.
STARTS = {"explore_tile_ir": {"text": text_of("single_view_loop") + text_of("const_index_loop")}}


def marked(explorer):
    return [name for name, control in explorer.controls.items() if control.layout.border_bottom]


def other_values(name, control):
    if hasattr(control, "options"):
        values = [value for _, value in control.options]
        values = [values[0], values[-1]] if hasattr(control, "readout") else values
    else:
        values = [TYPED[name]] if name in TYPED else [control.min, 1, 2, control.max]
    return [value for value in values if value != control.value]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPLORERS)
@pytest.mark.parametrize("values", sweep(["some", "all"], kept=["some"]))
def test_every_control_redraws_the_picture(name, values):
    explorer = getattr(views, name)(**STARTS.get(name, {}))
    first = shown(explorer)
    for key, control in explorer.controls.items():
        start, pictures = control.value, set()
        assert getattr(control, "index", 0) is not None, f"{key} shows a blank"
        for value in other_values(key, control):
            control.value = value
            message, picture = shown(explorer)
            assert not message, (key, value)
            pictures.add(picture)
            if values == "some" and picture != first[1]:
                break
        assert pictures - {first[1]}, key
        control.value = start
        assert shown(explorer) == first, key


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "control", "text", "cause"),
    [
        ("explore_bits", "number", "1 2", "there are 2"),
        ("explore_bits", "number", "", "there is none"),
        ("explore_bits", "number", "1e39", "too large for float32"),
        ("explore_addition", "numbers", "1", "from 2 to 6 numbers"),
        ("explore_addition", "numbers", "one, 2, 3", "is not a number"),
        ("explore_addition", "numbers", "1,5 2,5", "could mark decimals"),
        ("explore_orders", "numbers", "<img src=x>, 1", "&lt;img src=x&gt;"),
        ("explore_orders", "tree", "((0+1)+1)", "leaf 1 appears twice"),
        ("explore_tile_ir", "text", "<img src=x>", "line 1: expected `entry"),
        ("explore_tile_ir", "arguments", "1x256", "such as [256, 256]"),
        ("explore_tile_ir", "arguments", "[256]", "these arguments make 3"),
        ("explore_tile_ir", "arguments", "[1, 2.5]", "must be a whole number"),
        ("explore_tile_ir", "arguments", "[99999, 99999]", "past the limit"),
        ("explore_stall", "addend", "-1", "a positive number"),
    ],
)
def test_a_bad_value_shows_its_cause_as_text_and_keeps_the_picture(name, control, text, cause):
    explorer = getattr(views, name)()
    before, good = shown(explorer), explorer.controls[control].value
    explorer.controls[control].value = text
    message, picture = shown(explorer)
    assert cause in message
    assert (picture, marked(explorer)) == (before[1], [control])
    explorer.controls[control].value = good
    assert (shown(explorer), marked(explorer)) == (before, [])


def test_the_bad_value_keeps_the_blame_when_another_control_moves():
    explorer = views.explore_orders()
    explorer.controls["tree"].value = "(0+"
    explorer.controls["seed"].value = 1
    assert marked(explorer) == ["tree"]
    assert ">your tree: " in shown(explorer)[0]


def test_an_unforeseen_error_is_shown_too(monkeypatch):
    explorer = views.explore_spread()
    monkeypatch.setattr("workbench.course.rounding.exact_sum", lambda *_: 1 // 0)
    explorer.controls["seed"].value = 1
    assert "seed: ZeroDivisionError" in shown(explorer)[0]


def test_saving_writes_what_is_on_show_and_replaces_nothing(tmp_path, monkeypatch):
    (folder := tmp_path / "<b>").mkdir()
    monkeypatch.chdir(folder)
    (mine := folder / "3-in-float32-is-40400000.svg").write_text("mine")
    explorer = views.explore_bits()
    explorer.controls["number"].value = "3"
    svg, png, status = explorer.widget.children[-1].children
    png.click()
    svg.click()
    assert "&lt;b&gt;/3-in-float32-is-40400000-2.svg<" in status.value
    assert "3 in float32 is 40400000" in mine.with_stem(f"{mine.stem}-2").read_text()
    assert mine.read_text() == "mine"
    with Image.open(mine.with_suffix(".png")) as picture:
        assert picture.width == 2700
    shutil.rmtree(folder)
    svg.click()
    assert "Not saved: " in status.value


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"n": 17}, "n cannot be 17; it takes one of 3, 4"), ({"seed": 100}, "takes 0 to 99")],
)
def test_a_setting_that_a_control_cannot_take_is_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        views.explore_orders(**settings)
    with pytest.raises(TypeError, match="no control 'size'"):
        views.explore_orders(size=8)
