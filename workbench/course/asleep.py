"""What an explorer shows when no kernel is behind it.

Jupyter draws one form of each output, and a widget whose kernel has gone is drawn as an error. So
an explorer is three outputs: its widget, a note and a still picture. The note's style shows the
first while it is live, and the other two otherwise. A notebook that is not trusted loses both its
styles and its widgets, and so comes to the same.
"""

from typing import Any, Final

from IPython.display import publish_display_data

from workbench.views.picture import Bundle

WIDGET: Final = "application/vnd.jupyter.widget-view+json"
NOTE: Final = "workbench-asleep"

_EXPLORER: Final = "workbench-explorer"
_LIVE: Final = f".{_EXPLORER}:not(.jupyter-widgets-disconnected)"
_OUTPUT: Final = ":is(.jp-OutputArea-child, .output_container)"  # JupyterLab's, and VS Code's.
# It is the same for every explorer, since nbval compares it.
_NOTE_HTML: Final = f"""\
<div class="{NOTE}"><style>
{_OUTPUT}:has({_LIVE}) + *,
{_OUTPUT}:has({_LIVE}) + * + *,
{_OUTPUT}:has(+ * .{NOTE}):not(:has({_LIVE})) {{ display: none }}
</style><em>A still picture. Run the cell to get its controls.</em></div>"""


def show_with_still(widget: Any, still: Bundle) -> None:
    widget.add_class(_EXPLORER)
    for data, metadata in (
        ({WIDGET: widget._repr_mimebundle_()[WIDGET]}, {}),
        ({"text/html": _NOTE_HTML}, {}),
        still,
    ):
        publish_display_data(data, metadata)  # type: ignore[no-untyped-call]
