"""Run notebooks and save their outputs, in the form that is kept in the repository."""

import sys
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient

from workbench.course.asleep import WIDGET


def run(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": path.parent}}
    options: dict[str, Any] = {
        "record_timing": False,
        "store_widget_state": False,
        "coalesce_streams": True,
    }
    NotebookClient(notebook, resources=resources, **options).execute()
    notebook.metadata.language_info = {"name": "python"}
    notebook.metadata.pop("widgets", None)
    # A widget's name is new on every run. Its output stays, since an explorer's note counts on it.
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            output.get("data", {}).pop(WIDGET, None)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        run(Path(argument))
