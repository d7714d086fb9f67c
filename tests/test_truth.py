"""`assert report` must be able to fail, or else say that it cannot."""

import importlib
import inspect
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import workbench as wb

X = wb.data.adversarial(64)
LITMUS = "PTX one\n{}\nP0@cta 0,gpu 0;\nst.weak x, 1;\nexists (x == 2)"

# A report that passes, and one that fails.
VERDICTS = {
    "Invariance": lambda: [
        wb.check_invariance(f, X, changes="zeros") for f in (wb.reduce, np.mean)
    ],
    "Report": lambda: [
        wb.tokens.example("halved_index").rethread(policy).check()
        for policy in ("one_chain", "unordered")
    ],
}
AMBIGUOUS = {
    "Diff": lambda: wb.diff(X, -X),
    "ArrayDiff": lambda: wb.diff(X, -X).arrays[""],
    "Comparison": lambda: wb.compare(X),
    "KernelRun": lambda: wb.run_kernel("block_shuffle", X),
    "Playback": lambda: wb.tokens.store_demo("forked"),
    "Litmus": lambda: wb.tokens.litmus(LITMUS),
    "Outcome": lambda: wb.tokens.litmus(LITMUS).outcomes[0],
    "Exchange": lambda: wb.shards.counter_example(X.reshape(4, -1), "divide"),
    "DotTrace": lambda: wb.tensor_cores.trace(X, X, gpu="A100"),
    "PinnedScope": lambda: pytest.importorskip("torch") and wb.pin_torch(),
}
# These judge nothing: they are values, or a lesson's measurements.
VALUES = {"Bits", "Order", "Trace", "Step", "Longhand", "SideBySide", "Replay", "Told"}
VALUES |= {"TypedBits", "_OfRoundedNumbers"}
VALUES |= {"Routes", "ErrorCurves", "Spread", "Stall", "Drift", "Row", "Capabilities", "Scope"}
VALUES |= {"Op", "Program", "TensorView", "Carried", "Explorer", "Location", "StrictOrderIterator"}
VALUES |= {"Access", "ThreadAccess", "Method", "FittedRing", "RevealedSum", "NondeterminismError"}
VALUES |= {"Recording", "TracedOrder"}
# These exist only where something was found, so `if found:` means what it says.
FINDINGS = {"Difference", "Race", "ThreadRace", "Variation", "Finding"}


def undecided(kinds):
    names = {kind.__name__ for kind in kinds if not {"__bool__", "__len__"} & {*dir(kind)}}
    return names - VALUES - FINDINGS


@pytest.mark.parametrize("name", VERDICTS)
def test_a_verdict_is_true_only_on_a_pass(name):
    reports = VERDICTS[name]()
    assert [(type(each).__name__, bool(each)) for each in reports] == [(name, True), (name, False)]


@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[pytest.mark.slow] * (k == "PinnedScope")) for k in AMBIGUOUS]
)
def test_any_other_report_stays_true_and_names_what_to_test(name):
    report = AMBIGUOUS[name]()
    with pytest.warns(UserWarning, match=f"every {name} is true") as warned:
        assert report
    assert Path(warned[0].filename) == Path(__file__)
    attribute = str(warned[0].message).split("`")[1]
    assert isinstance(eval(f"report{attribute}"), int | list | dict)


@pytest.mark.slow
def test_every_result_has_had_its_truth_decided():
    """What draws itself, what a public function says it returns, and a release's results."""
    pytest.importorskip("numba_cuda")
    pytest.importorskip("torch")
    from tests.releases import survey

    names = (each.name for each in pkgutil.walk_packages(wb.__path__, "workbench."))
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    classes = {
        each for module in modules for each in vars(module).values() if inspect.isclass(each)
    }
    kinds = {each for each in classes if hasattr(each, "_painter")}
    kinds |= {type(each) for each in survey.results().values()}
    for path in survey.PATHS[:9]:
        for function in filter(inspect.isfunction, survey.names_in(path).values()):
            returned = inspect.signature(function).return_annotation
            kinds |= classes & {returned, *getattr(returned, "__args__", ())}
    ours = {each for each in kinds if each.__module__.startswith("workbench.")}
    assert {*VERDICTS, "Verdict", "Run", "Litmus"} < {each.__name__ for each in ours}
    assert undecided(ours) == set()
    assert undecided([type("Planted", (), {})]) == {"Planted"}
