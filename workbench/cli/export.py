"""`workbench export`: notebooks as static pages, made from their saved outputs."""

import html
from pathlib import Path
from typing import Any, Final, NamedTuple
from urllib.parse import unquote, urlsplit

import jinja2
import nbformat
from bs4 import BeautifulSoup
from latex2mathml import converter
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from traitlets.config import Config

from workbench.cli.lab import LESSONS, course_files
from workbench.cli.reference import reference
from workbench.course.asleep import NOTE, WIDGET

_TEMPLATE: Final = Path(__file__).with_suffix(".html")
_MARK: Final = b'<meta name="generator" content="workbench export">'
_PICTURES: Final = ["image/png", "image/jpeg"]
# No widgets and no JavaScript, so an explorer shows its still picture.
_SHOWN: Final = ["text/html", "text/markdown", "image/svg+xml", *_PICTURES, "text/plain"]
_SETTINGS: Final = {
    "NbConvertBase": {"display_data_priority": _SHOWN},
    "Highlight2HTML": {"extra_formatter_options": {"linenos": "inline"}},  # Findings cite lines.
}


class _Page(NamedTuple):
    name: str
    title: str
    body: BeautifulSoup


class _MathRenderer(IPythonRenderer):
    """Browsers lay out MathML themselves, where TeX would need MathJax from the network."""

    def inline_math(self, body: str, display: str = "inline") -> str:
        try:
            return converter.convert(body, display=display)
        except Exception:  # Its errors have no common base.
            return f"<code>{html.escape(body)}</code>"

    def block_math(self, body: str) -> str:
        return self.inline_math(body, "block")

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(rf"\begin{{{name}}}{body}\end{{{name}}}")


@jinja2.pass_context
def _markdown(context: Any, source: str) -> str:
    attachments = context.get("cell", {}).get("attachments", {})
    renderer = _MathRenderer(escape=False, attachments=attachments, anchor_link_text="")
    return MarkdownWithMath(renderer=renderer).render(source)


def _can_be_shown(output: Any) -> bool:
    return "data" not in output or bool(output.data.keys() - {WIDGET})


def _read(path: Path) -> Any:
    notebook = nbformat.convert(nbformat.reader.reads(path.read_text("utf-8")), 4)
    nbformat.validate(notebook, relax_add_props=True)
    for cell in (each for each in notebook.cells if "outputs" in each):
        cell.outputs = [each for each in cell.outputs if _can_be_shown(each)]
    for output in (each for cell in notebook.cells for each in cell.get("outputs", [])):
        for kind in output.get("data", {}).keys() & _PICTURES:
            text = output.data.get("text/plain", "A picture").partition("\n")[0]
            output.metadata.setdefault(kind, {}).setdefault("alt", text)
    return notebook


def _page(path: Path, exporter: HTMLExporter) -> _Page:
    try:
        body = BeautifulSoup(exporter.from_notebook_node(_read(path))[0], "html.parser")
    except OSError:
        raise
    except Exception as error:  # nbformat and nbconvert raise many kinds.
        reason = str(error).partition("\n")[0]
        raise ValueError(f"{path} is not a valid notebook: {reason}") from None
    for element in body.select(f"script, .anchor-link, .{NOTE}"):
        element.decompose()
    return _Page(f"{path.stem}.html", body.h1.get_text().strip() if body.h1 else path.stem, body)


def _follow_links(page: _Page, source: Path, notebooks: list[Path]) -> tuple[set[Path], list[str]]:
    """Point links to lessons at their pages. Gives the files to copy, and the dead links."""
    files, dead = set(), []
    for element in page.body.select("a[href], img[src]"):
        attribute = "href" if element.name == "a" else "src"
        link = urlsplit(str(element[attribute]))
        if link.scheme or link.netloc or not link.path:
            continue
        target = Path(unquote(link.path))
        is_inside = not target.is_absolute() and ".." not in target.parts
        if source / target in notebooks:
            element[attribute] = link._replace(path=link.path[: -len("ipynb")] + "html").geturl()
        elif is_inside and (source / target).is_file():
            files.add(target)
        else:
            dead.append(f"{page.name} links to {target}, which is not a file in {source}")
            del element[attribute]
    return files, dead


def _is_exported(path: Path) -> bool:
    return path.is_file() and _MARK in path.read_bytes()


def _notebooks_in(source: Path | None) -> list[Path]:
    if source is None:
        return [each for each in course_files() if each.suffix == ".ipynb"]
    if not source.is_dir():
        raise ValueError(f"{source} is not a folder; name the folder that holds the notebooks")
    if not (notebooks := sorted(source.glob("[!.]*.ipynb"))):
        raise ValueError(f"{source} holds no notebooks")
    return notebooks


def export(folder: Path | None, destination: Path) -> list[str]:
    """Write a page for each notebook in `folder`, an index, and the files that they link to.

    With no folder, it is the course and the reference. An earlier export is replaced. Returns a
    warning for each link that leads nowhere.
    """
    source = folder or LESSONS
    notebooks = _notebooks_in(folder)
    is_taken = destination.exists() and (destination.is_file() or any(destination.iterdir()))
    if is_taken and not _is_exported(destination / "index.html"):
        raise ValueError(f"{destination} exists and is no earlier export; name another with --to")

    exporter = HTMLExporter(  # type: ignore[no-untyped-call]
        config=Config(_SETTINGS),
        template_name="basic",
        filters={"markdown2html": _markdown},
        exclude_input_prompt=True,
        exclude_output_prompt=True,
    )
    pages = [_page(path, exporter) for path in notebooks]
    if folder is None:
        pages.append(
            _Page("reference.html", "Reference", BeautifulSoup(reference(), "html.parser"))
        )
    template = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True)
    contents, warnings = {Path("index.html"): template.render(pages=pages).encode()}, []
    for page in pages:
        files, dead = _follow_links(page, source, notebooks)
        contents |= {file: (source / file).read_bytes() for file in files - contents.keys()}
        contents[Path(page.name)] = template.render(pages=pages, page=page).encode()
        warnings += dead

    # Only now, so that a bad notebook leaves the earlier export whole.
    for earlier in filter(_is_exported, list(destination.glob("*.html"))):
        earlier.unlink()
    for name, content in contents.items():
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (destination / name).write_bytes(content)
    return warnings
