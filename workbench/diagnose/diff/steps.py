"""Two folders of per-step dumps, up to the first step that differs."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Final

from workbench.diagnose.diff.elements import ArrayDiff, mismatched
from workbench.diagnose.diff.files import diff_arrays
from workbench.diagnose.diff.report import Diff
from workbench.diagnose.progress import Progress
from workbench.files.arrays import Arrays, listing
from workbench.files.folders import Folder
from workbench.words import counted

StepKey = tuple[int, ...]
_NUMBER: Final = r"[0-9]{1,18}"
_COUNTERS: Final = ("epoch", "step|iter(?:ation)?|checkpoint|ckpt|batch|update")


def _named_step(entry: str) -> StepKey:
    found = (re.search(rf"(?:{each})s?[-_= ]?({_NUMBER})", entry, re.I) for each in _COUNTERS)
    return tuple(int(each[1]) for each in found if each)


def _numbered_step(entry: str) -> StepKey:
    """The numbers of the first part of its path that has any."""
    numbers = (re.findall(_NUMBER, part) for part in entry.split("/"))
    return tuple(map(int, next(filter(None, numbers), ())))


def _unpadded(entry: str) -> str:
    return re.sub(r"(?<![0-9])0+(?=[0-9])", "", entry)


def steps_of(a: Folder, b: Folder) -> dict[StepKey, tuple[list[str], list[str]]] | None:
    """Each side's entries for each step, in order, and last those of no step. None if no series."""
    entries = [*a.entries, *b.entries]
    step_of = _named_step if any(map(_named_step, entries)) else _numbered_step
    steps = defaultdict[StepKey, tuple[list[str], list[str]]](lambda: ([], []))
    for place, folder in enumerate((a, b)):
        for entry in folder.entries:
            steps[step_of(entry)][place].append(entry)
    forms = [
        {re.sub(_NUMBER, "", name) for name in (*x, *y)} for key, (x, y) in steps.items() if key
    ]
    # With no word for it, numbers are steps only if each goes with the same files.
    if len(forms) < 2 or (step_of is _numbered_step and any(form != forms[0] for form in forms)):
        return None
    return {key: steps[key] for key in sorted(steps, key=lambda key: (not key, key))}


def diff_steps(
    a: Folder,
    b: Folder,
    steps: dict[StepKey, tuple[list[str], list[str]]],
    chosen: Callable[[Arrays], Arrays],
    bar: Progress,
) -> Diff:
    """A step that only one side has is a mismatch, but is not where the runs part."""
    arrays, left_out, notes = dict[str, ArrayDiff](), a.left_out | b.left_out, list[str]()
    same, first_step, headline = 0, None, ""
    for done, key in enumerate(bar.each(steps, "step"), 1):
        ours, theirs = steps[key]
        if key and not (ours and theirs):
            words = f"only the {'first' if ours else 'second'} has this step"
            arrays |= {entry: mismatched((), words) for entry in ours or theirs}
            continue
        names = {_unpadded(entry): entry for entry in ours}  # So that 007 pairs with 7.
        prefixes = [
            entry if entry in ours else names.get(_unpadded(entry), entry) for entry in theirs
        ]
        sides = a.arrays(zip(ours, ours, strict=True)), b.arrays(zip(prefixes, theirs, strict=True))
        first, second = map(chosen, sides)
        if not (first or second):
            left_out |= first.left_out | second.left_out
            continue
        found = diff_arrays(first, second, bar)
        arrays |= found.arrays
        left_out |= found.left_out
        notes = found.notes or notes
        if key and found.verdict == "differ":
            first_step, later = key[-1], sum(map(bool, steps)) - done
            headline = (
                f"The first step that differs is {first_step} ({listing(ours)}),"
                f" after {counted(same, 'step')} with the same bits"
            )
            if rest := [x for ours, _ in list(steps.values())[done:] for x in ours]:
                notes = [*notes, f"not compared: {counted(later, 'later step')}, {listing(rest)}"]
            break
        same += bool(key) and found.verdict == "same"
    if not headline:
        notes = [*notes, f"{counted(same, 'step')} had the same bits"]
    return Diff(arrays, left_out, notes, first_step, headline)
