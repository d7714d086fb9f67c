"""The tables of docs/performance.md come from the benchmarks, once each."""

import re
from subprocess import CompletedProcess

import pytest

from benchmarks.__main__ import NAMES, PAGE, faults, with_table
from benchmarks.misses import KNOWN, Known, as_table, judged, marked, show, unexplained


def test_each_benchmark_has_one_table_and_none_stands_twice():
    page = PAGE.read_text("utf-8")
    tables = dict(re.findall(r"<!-- (\w+) -->\n(.*?)<!-- end -->", page, re.DOTALL))
    assert list(tables) == ["machine", *NAMES, "misses"]
    assert tables["misses"].strip() == as_table()
    assert all(tables[name].count("\n|---") == 1 for name in NAMES)
    headers = re.findall(r"(.*)\n\|---", page)
    assert len(headers) == len(set(headers))


def test_a_new_table_replaces_its_own_and_no_other():
    page = "<!-- a -->\nold\n<!-- end -->\nprose\n<!-- b -->\nkept\n<!-- end -->"
    assert with_table(page, "a", r"| \1 |") == page.replace("old", "\n| \\1 |\n")
    assert with_table(page.replace("old\n", ""), "a", "new") == page.replace("old", "\nnew\n")
    with pytest.raises(ValueError, match="0 places for the table 'c'"):
        with_table(page, "c", "")


def test_a_known_miss_excuses_only_its_own_rows_and_only_so_far():
    known = [Known("cpu", "Sum |", 1.2, "Memory.")]
    excused = [f"| Sum | {judged(1.1, 1)} |", f"| Other | {judged(0.9, 1)} |"]
    others = [
        f"| Sum | {judged(1.1, 1)} | {judged(1.3, 1)} |",
        f"| Sum of squares | {judged(1.1, 1)} |",
        f"| Sum | {judged(1.1, 1)} | {marked('3 s', False)} |",
    ]
    assert unexplained("cpu", "\n".join(excused + others), known) == others
    assert unexplained("matmul", "\n".join(excused), known) == excused[:1]


@pytest.mark.parametrize("is_met", [True, False])
def test_a_marked_row_is_printed_and_sets_the_exit_status(is_met, capsys):
    rows = [f"| A | {marked('3 s', is_met)} |", f"| B | {judged(5, None)} |"]
    assert show(iter(rows)) == (0 if is_met else 1)
    assert (
        capsys.readouterr().out == f"| A | 3 s{'' if is_met else ' MISSED'} |\n| B | **5.00** |\n"
    )


def test_a_benchmark_that_fails_without_naming_a_miss_fails_the_run():
    assert not faults("cpu", CompletedProcess([], 0, "| Sum |", ""))
    assert faults("cpu", CompletedProcess([], 1, "| Sum |", ""))
    assert faults("cpu", CompletedProcess([], 1, "| Sum |", "Traceback"))


def test_each_known_miss_names_rows_of_its_table():
    tables = dict(re.findall(r"<!-- (\w+) -->(.*?)<!-- end", PAGE.read_text("utf-8"), re.DOTALL))
    assert [each for each in KNOWN if f"\n| {each.row}" not in tables[each.benchmark]] == []
