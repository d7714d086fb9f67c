"""The reference of every public name, from the docstrings.

It reads the source and imports none of it, so the page is the same whichever extras are installed.
"""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

import griffe
import jinja2
from pygments import formatters, highlight, lexers

_TEMPLATE: Final = Path(__file__).with_suffix(".html")
_PACKAGES: Final = ("workbench", "workbench_kernels")
_UNLISTED: Final = ("workbench.files", "workbench.cli")  # Public, but not in `workbench.__all__`.


class _Chapter(NamedTuple):
    path: str
    source: Any
    entries: dict[str, Any]
    constants: list[str]


def _modules(path: str, source: Any) -> Iterator[_Chapter]:
    module, parts = _Chapter(path, source, {}, []), {}
    for name in sorted(source.exports, key=str.lower):
        if name.isupper():
            module.constants.append(name)
        elif source[name].is_module:
            parts[f"{path}.{name}"] = source[name]
        else:
            module.entries[name] = source[name]
    yield module
    for each in parts.items():
        yield from _modules(*each)


def _call(item: Any) -> str:
    """Its parameters, without the annotations, which name classes that are not public."""
    kinds = griffe.ParameterKind
    words: list[str] = []
    stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}
    for each in item.parameters:
        if each.kind is kinds.keyword_only and not any(word[0] == "*" for word in words):
            words.append("*")
        if each.kind in stars:
            words.append(stars[each.kind] + each.name)
        elif each.name not in ("self", "cls"):
            words.append(each.name if each.default is None else f"{each.name}={each.default}")
    return f"({', '.join(words)})" if words or item.is_function else ""


def _members(item: Any) -> dict[str, Any]:
    return {name: each for name, each in item.all_members.items() if not name.startswith("_")}


def _prose(text: object) -> str:
    """Not Markdown, which would take the stars of 2**24 for emphasis."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(str(text)))


def _example(text: str) -> str:
    return str(highlight(text, lexers.get_lexer_by_name("pycon"), formatters.HtmlFormatter()))


def reference() -> str:
    """The body of the page, as HTML."""
    loader = griffe.GriffeLoader(allow_inspection=False)
    packages = {name: loader.load(name, try_relative_path=False) for name in _PACKAGES}
    packages |= {path: loader.modules_collection[path] for path in _UNLISTED}
    modules = [module for each in packages.items() for module in _modules(*each)]
    helpers = {"call": _call, "members": _members, "prose": _prose, "example": _example}
    template = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True)
    return str(template.render(modules=modules, **helpers))
