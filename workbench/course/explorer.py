"""Controls wired to a picture."""

import contextlib
import functools
import html
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Final, ParamSpec, TypeAlias, cast

import ipywidgets as widgets
from matplotlib.figure import Figure
from traitlets import TraitError

from workbench.course.asleep import show_with_still
from workbench.numerics.formats import FLOATS
from workbench.numerics.jit import ieee_mode
from workbench.views.picture import SHOWN_PIXELS, draw, png, save_as_new_file, still

_ALARM: Final = "var(--jp-error-color1, #b3261e)"
_COLUMNS: Final = "repeat(auto-fill, minmax(260px, 1fr))"  # Three on a laptop.
_TYPED: Final = (widgets.Text, widgets.Textarea)


Controls: TypeAlias = dict[str, Any]  # Widgets, by the keywords that they set.
MakeControl: TypeAlias = Callable[[], Any]
Keywords = ParamSpec("Keywords")


class Explorer:
    """Whenever a control moves, `compute` gets every control's value by name, and is drawn again.

    `result` and `figure` are what is on show. A value that `compute` refuses leaves them as they
    were; its control is marked, and the reason appears under the controls.
    """

    def __init__(
        self,
        compute: Callable[..., Any],
        controls: Controls,
        settings: dict[str, Any],
        adjust: Callable[[Controls], None],
    ) -> None:
        self._compute, self.controls, self._adjust = compute, controls, adjust
        for name, value in settings.items():
            self._set(name, value)
        # Not an Output widget, which flickers, and which nbval cannot compare.
        self._image = widgets.Image(layout={"width": "100%", "margin": "4px 0"})
        self._problem, self._saved = widgets.HTML(), widgets.HTML(layout={"flex": "1"})
        panel = widgets.GridBox(list(controls.values()), layout={"grid_template_columns": _COLUMNS})
        saving = widgets.HBox([self._button("svg"), self._button("png"), self._saved])
        self.widget = widgets.VBox(
            [panel, self._problem, self._image, saving], layout={"max_width": f"{SHOWN_PIXELS}px"}
        )
        self._redraw()
        self._report("")
        for control in controls.values():
            control.observe(self._respond, "value")

    def _set(self, name: str, value: Any) -> None:
        if name not in self.controls:
            raise TypeError(f"there is no control {name!r}; use one of {', '.join(self.controls)}")
        if not _accepts(control := self.controls[name], value):
            self._adjust(self.controls)  # Its choices may follow from the controls before it.
            if not _accepts(control, value):
                raise ValueError(f"{name} cannot be {value!r}; it takes {_choices(control)}")

    def _values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    @ieee_mode
    def _redraw(self) -> None:
        self._adjust(self.controls)
        result = self._compute(**self._values())
        self.figure: Figure = draw(result)
        self.result, self._image.value = result, png(self.figure)
        self._drawn, self._saved.value = self._values(), ""

    def _respond(self, _change: Any) -> None:
        try:
            self._redraw()
        except (ValueError, TypeError) as error:
            self._report(str(error))
        except Exception as error:  # Jupyter would put it in a log that nobody has open.
            self._report(f"{type(error).__name__}: {error}")
        else:
            self._report("")

    def _report(self, problem: str) -> None:
        moved = [each for name, each in self.controls.items() if each.value != self._drawn[name]]
        blamed = [each for each in moved if isinstance(each, _TYPED)] or moved
        for control in self.controls.values():
            control.layout.border_bottom = f"2px solid {_ALARM}" if control in blamed else None
        names = ", ".join(each.description for each in blamed)
        self._problem.value = problem and _line(f"{names}: {problem}", is_problem=True)
        self._problem.layout.display = None if problem else "none"

    def _button(self, suffix: str) -> Any:
        def save(_button: Any) -> None:
            try:
                self._saved.value = _line(f"Saved as {save_as_new_file(self.figure, suffix)}")
            except OSError as error:
                self._saved.value = _line(f"Not saved: {error}", is_problem=True)

        button = widgets.Button(description=f"Save {suffix.upper()}", layout={"width": "90px"})
        button.on_click(save)
        return button

    def __repr__(self) -> str:
        return repr(self.result)

    def _ipython_display_(self) -> None:
        show_with_still(self.widget, still(self.figure, repr(self)))


def explorer(
    adjust: Callable[[Controls], None] = lambda _: None, /, **controls: MakeControl
) -> Callable[[Callable[Keywords, Any]], Callable[Keywords, Explorer]]:
    """Turn a function that computes a result into one that shows it under these controls.

    Each starts at its keyword's default. `adjust` fits the controls to one another before a redraw.
    """

    def wire(compute: Callable[Keywords, Any]) -> Callable[Keywords, Explorer]:
        @functools.wraps(compute)
        def explore(**given: Any) -> Explorer:
            defaults = compute.__kwdefaults__ or {}
            unset = [k for k in defaults if defaults[k] is None]  # These stay as they are made.
            settings = {
                k: v for k, v in (defaults | given).items() if v is not None or k not in unset
            }
            return Explorer(compute, {k: make() for k, make in controls.items()}, settings, adjust)

        wired: Any = explore
        wired.__signature__ = inspect.signature(compute).replace(return_annotation=Explorer)
        return cast("Callable[Keywords, Explorer]", wired)

    return wire


def _accepts(control: Any, value: Any) -> bool:
    with contextlib.suppress(TraitError):
        control.value = value
    return bool(control.value == value)  # A slider would clamp it without a word.


def _line(text: str, is_problem: bool = False) -> str:
    """Users' text as HTML in which it stays text."""
    role, colour = ("alert", _ALARM) if is_problem else ("status", "inherit")
    style = f"color: {colour}; line-height: 1.4; padding: 5px; overflow-wrap: anywhere"
    return f'<div role="{role}" style="{style}">{html.escape(text)}</div>'


def _choices(control: Any) -> str:
    if hasattr(control, "options"):
        return "one of " + ", ".join(repr(value) for _, value in control.options)
    return f"{control.min} to {control.max}" if hasattr(control, "max") else "text"


def _style(label: str, area: str = "auto") -> dict[str, Any]:
    return {
        "description": label,
        "style": {"description_width": "96px"},
        "layout": {"width": "auto", "margin": "2px", "grid_area": area},
    }


def menu(label: str, options: Any, wide: bool = False) -> MakeControl:
    """`options` are the values, or map what is shown to them."""
    pairs = options.items() if isinstance(options, dict) else zip(options, options, strict=True)
    style = _style(label, "auto / span 2" if wide else "auto")
    return partial(widgets.Dropdown, options=list(pairs), **style)


def steps(label: str, values: Any) -> MakeControl:
    options = [(f"{each:,}", each) for each in values]
    return partial(
        widgets.SelectionSlider, options=options, continuous_update=False, **_style(label)
    )


def slider(label: str, low: int = 0, high: int = 99) -> MakeControl:
    return partial(widgets.IntSlider, 0, low, high, continuous_update=False, **_style(label))


def entry(label: str, example: str = "") -> MakeControl:
    """It reports on Enter, since half a number is an error."""
    return partial(widgets.Text, placeholder=example, continuous_update=False, **_style(label))


def page(label: str, text: Callable[[], str]) -> MakeControl:
    """It reports when the cursor leaves it."""
    style = _style(label, "auto / 1 / auto / -1")
    return lambda: widgets.Textarea(text(), rows=7, continuous_update=False, **style)


def powers_of_two(low: int, high: int) -> list[int]:
    return [2**power for power in range(low, high + 1)]


ANY_FORMAT: Final = menu("format", [each.name for each in FLOATS])
WIDE_FORMAT: Final = menu("format", [each.name for each in FLOATS if each.size > 1])
# No option is None, which a menu would show as a blank.
ACCUMULATOR: Final = menu(
    "add in", {"the same format": "", "float32": "float32", "float64": "float64"}
)
