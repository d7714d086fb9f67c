"""Controls wired to a picture."""

import html
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from matplotlib.figure import Figure
from traitlets import TraitError

from workbench.views.sheet import SHOWN_PIXELS, Painter, painted, png, still


class Explorer:
    """Whenever a control moves, `compute` gets every control's value by name, and is drawn again.

    `result` and `figure` are what is on show. A value that `compute` refuses leaves them as they
    were, and its reason appears under the controls.
    """

    def __init__(
        self,
        compute: Callable[..., Any],
        painter: Painter,
        controls: dict[str, Any],
        settings: dict[str, Any],
    ) -> None:
        self._compute, self._painter, self.controls = compute, painter, controls
        for name, value in settings.items():
            self._set(name, value)
        # Not an Output widget, which flickers, and which nbval cannot compare.
        self._image = widgets.Image(layout={"width": f"{SHOWN_PIXELS}px", "max_width": "100%"})
        self._message = widgets.HTML()
        panel = widgets.Box(list(controls.values()), layout={"flex_flow": "row wrap"})
        self.widget = widgets.VBox(
            [panel, self._message, self._image], layout={"max_width": f"{SHOWN_PIXELS + 10}px"}
        )
        self._redraw()
        self._report("")
        for control in controls.values():
            control.observe(self._respond, "value")

    def _set(self, name: str, value: Any) -> None:
        if name not in self.controls:
            raise TypeError(f"there is no control {name!r}; use one of {', '.join(self.controls)}")
        control = self.controls[name]
        try:
            control.value = value
            is_accepted = control.value == value  # A slider would clamp it without a word.
        except TraitError:
            is_accepted = False
        if not is_accepted:
            raise ValueError(f"{name} cannot be {value!r}; it takes {_choices(control)}")

    def _redraw(self) -> None:
        result = self._compute(**{name: control.value for name, control in self.controls.items()})
        self.figure: Figure = painted(self._painter, result)
        self.result, self._image.value = result, png(self.figure, 1)

    def _report(self, problem: str) -> None:
        colour = "var(--jp-error-color1, #b3261e)"
        self._message.value = (
            problem and f'<span role="alert" style="color: {colour}">{html.escape(problem)}</span>'
        )
        self._message.layout.display = None if problem else "none"

    def _respond(self, _change: Any) -> None:
        try:
            self._redraw()
        except ValueError as error:
            self._report(str(error))
        else:
            self._report("")

    def __repr__(self) -> str:
        return repr(self.result)

    def _repr_mimebundle_(self, **_filters: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = still(self.figure, repr(self))
        return self.widget._repr_mimebundle_() | data, metadata


def _choices(control: Any) -> str:
    if hasattr(control, "options"):
        return "one of " + ", ".join(repr(value) for _, value in control.options)
    return f"{control.min} to {control.max}" if hasattr(control, "max") else "text"


def _style(label: str, width: int = 290) -> dict[str, Any]:
    return {
        "description": label,
        "style": {"description_width": "96px"},
        "layout": {"width": f"{width}px"},
    }


def menu(label: str, options: Any, value: Any, width: int = 290) -> Any:
    """`options` are the values, or map what is shown to them."""
    pairs = options.items() if isinstance(options, dict) else zip(options, options, strict=True)
    return widgets.Dropdown(options=list(pairs), value=value, **_style(label, width))


def steps(label: str, values: Any, value: int) -> Any:
    options = [(f"{each:,}", each) for each in values]
    return widgets.SelectionSlider(
        options=options, value=value, continuous_update=False, **_style(label)
    )


def slider(label: str, low: int, high: int) -> Any:
    return widgets.IntSlider(0, low, high, continuous_update=False, **_style(label))


def entry(label: str, value: str = "", example: str = "") -> Any:
    """It reports on Enter, since half a number is an error."""
    return widgets.Text(value, placeholder=example, continuous_update=False, **_style(label))


def page(label: str, value: str) -> Any:
    """It reports when the cursor leaves it."""
    area = widgets.Textarea(value, rows=7, continuous_update=False, **_style(label, 880))
    area.layout.max_width = "98%"
    return area
