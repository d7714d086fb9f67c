"""The reference is read from the source. These compare it with what Python itself finds."""

import inspect
import re

import pytest
from bs4 import BeautifulSoup

from tests.releases import survey
from workbench.cli.reference import reference

pytestmark = pytest.mark.slow

MODULES = [path for path in survey.PATHS if not path.startswith("workbench_kernels.")]
MODULES.append("workbench.tensor_cores")
HEADINGS = {"Parameters", "Returns", "Raises", "Examples", "Attributes", "Yields", "optional"}


@pytest.fixture(scope="module")
def page():
    return BeautifulSoup(reference(), "html.parser")


def words(text):
    return set(re.findall(r"\w+", text))


@pytest.mark.parametrize("path", MODULES)
def test_every_public_name_has_its_parameters_and_every_word_of_its_docstring(page, path):
    pytest.importorskip("numba_cuda")
    for name, value in survey.names_in(path).items():
        if inspect.ismodule(value):
            assert value.__name__ in MODULES
            continue
        entry = page.find(id=f"{path}.{name}")
        assert entry, name
        if callable(value):
            assert words(value.__doc__ or "") - HEADINGS - words(entry.text) == set(), name
        if inspect.isfunction(value):
            shown = re.findall(r"(?:\(|, )\*?(\w+)(?=[=,)])", entry.h3.text)
            assert set(inspect.signature(value).parameters) <= set(shown), name


def test_it_shows_a_call_as_it_is_typed_and_text_as_text(page):
    call = "workbench.tensor_cores.matmul(a, b, c=None, *, gpu, dtype='float32')"
    assert page.find(id="workbench.tensor_cores.matmul").h3.text == call
    assert "a @ b" in [each.text for each in page.find(id="workbench.matmul").select("code")]
    assert '"2**-24"' in page.find(id="workbench.views.explore_bits").text
    assert ".merge(other)" in page.find(id="workbench.ExactSum").text
    assert {link["href"][1:] for link in page.select("a")} <= {e["id"] for e in page.select("[id]")}
