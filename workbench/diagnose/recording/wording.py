"""What a search found, in sentences that say no more than the hashes show."""

import collections
import linecache
import re
from pathlib import Path
from typing import Final

from workbench.diagnose.recording.events import BRANCH, RAISED, Event, Site, Value
from workbench.diagnose.recording.findings import (
    ABSENT,
    Both,
    Disagreement,
    by_name,
    differ,
    in_step,
    is_given,
)
from workbench.diagnose.recording.recordings import ending_of, events_in_words
from workbench.diagnose.recording.rows import is_permutation, overlap
from workbench.diagnose.recording.search import Lockstep
from workbench.diagnose.recording.statements import statements_in
from workbench.words import counted, joined

RUN_NAMES: Final = ("first", "second")
_MOST_LISTED: Final = 6
_CELL: Final = re.compile(r"ipykernel_\d+.\d+\.py$|^<ipython-input")  # Names that nobody can open.
_PHASES: Final = {"backward": ", backward", "optimiser": ", in the optimiser"}
_EXCUSES: Final = {
    "clock": "timings",
    "address": "addresses and the like",
    "setting": "settings",
    "shape": "other shapes",
    "blank": "`empty` memory",
    "unused": "random values that are overwritten unread",
    "branch": "branches",
    "beside": "other questions, which do not reach the result",
}
_ACCOUNTS: Final = {
    "mixed": "It combines rows that only one run has. Unless those are padding, the runs ask"
    " different questions here.",
    "unsure": "Its result differs in rows that both runs should have. Not all of its inputs can be"
    " compared, such as a mask; those that can, agree.",
    "between": "Its rows have other lengths, and cannot be compared. It is the first operator that"
    " can round, on the way from rows that agree to rows that do not.",
    "paired": "Its inputs have the same rows, and it cannot round in two ways. So the rows meet"
    " other partners, as when padding shifts the positions.",
    "drawn": "It draws random numbers in another shape, so a row gets other numbers.",
    "overlap": "From here the runs share only some rows. In those, no product, norm or activation"
    " was seen to differ; operators that mix rows cannot be judged.",
    "blank": "Memory from `empty` differs, and this is the last line seen to write to it. Either it"
    " writes other values, or a part is never written.",
}


def place_of(site: Site) -> str:
    if _CELL.search(site.file):
        return f"line {site.line} of a cell"
    return f"{Path(site.file).name}:{site.line}"


def title_of(site: Site) -> str:
    words = place_of(site) + (f", in {site.operator}" if site.operator else "")
    return words + (f" of {site.module}" if site.module else "") + _PHASES.get(site.phase or "", "")


def source_of(site: Site) -> str:
    """The line as it stands here, if that is still the statement that was recorded."""
    is_script = site.file.endswith(".py") and Path(site.file).is_file()
    lines = linecache.getlines(site.file) if is_script or site.file in linecache.cache else []
    statement = statements_in("".join(lines)).get(site.line)
    is_same = statement and statement.text == site.text
    return lines[site.line - 1].strip() if is_same and 0 < site.line <= len(lines) else ""


def _has_a_name(value: Value) -> bool:
    return " " not in value.name.partition("[")[0]


def _named(value: Value) -> str:
    return f"`{value.name}`" if _has_a_name(value) else value.name


def _listed(words: list[str]) -> str:
    words = list(dict.fromkeys(words))
    more = [f"{len(words) - _MOST_LISTED:,} more"] if len(words) > _MOST_LISTED else []
    return joined(words[:_MOST_LISTED] + more)


def _agree(a: Value, b: Value) -> bool:
    rows = overlap(a, b) if a.shape != b.shape else None
    return not rows.differs if rows else not differ(a, b)


def _sentence(words: str) -> str:
    return words[0].upper() + words[1:] + "."


def _layouts(reads: list[Both]) -> list[str]:
    rows = "row by row"
    return [
        f"{_named(a)} is stored {a.layout or rows} in one run, and {b.layout or rows} in the other"
        for a, b in reads
        if a.layout != b.layout and a.shape == b.shape
    ]


class Narrator:
    def __init__(self, search: Lockstep) -> None:
        self._search, self._runs = search, search.runs

    def _where(self, finding: Disagreement) -> tuple[list[Event], int]:
        """In the first run, unless only the second has it."""
        (a, b), match = self._runs.sides, finding.match
        return next(
            each for each in self._search.turned((a, match.a), (b, match.b)) if each[1] >= 0
        )

    def site(self, finding: Disagreement) -> Site:
        events, number = self._where(finding)
        return events[number].site

    def when(self, finding: Disagreement) -> str:
        events, number = self._where(finding)
        if events[number].step:
            return f" (step {events[number].step:,})"
        count = sum(each.site == events[number].site for each in events[:number])
        return f" (after {counted(count, 'pass', 'passes')} there)" if count else ""

    def _described(self, pair: Both, name: str = "") -> str:
        a, b = self._search.turned(*pair)
        name, things = name or _named(a), "rows" if a.shape[1:] else "elements"
        if ABSENT in (a.kind, b.kind):
            return f"{name} (which only one run has)"
        if a.kind != b.kind:
            return f"{name} ({a.kind} and {b.kind})"
        if a.shape != b.shape:
            return f"{name} (shapes {a.shape} and {b.shape})"
        return (
            f"{name} (its {things} seem to be in another order)" if is_permutation(a, b) else name
        )

    def _inputs(self, finding: Disagreement) -> str:
        names = _listed([self._described(pair) for pair in finding.inputs])
        return f"{names} already differ{'s' if len(finding.inputs) == 1 else ''}"

    def _computed(self, finding: Disagreement, pair: Both) -> list[str]:
        a, b = self._search.turned(*self._runs.events(finding.match))
        reads = (in_step if a.site.operator else by_name)(a.reads, b.reads)
        what = "its result" if a.site.operator else _named(pair[0])
        if pair[0].shape != pair[1].shape and any(x.shape != y.shape for x, y in reads):
            what += ", in the rows that both runs have,"
        else:
            what = self._described(pair, what)
        if a.site.operator:
            return [f"its inputs agree, and {what} does not", *_layouts(reads)]
        unseen = [_named(x) for x, y in reads if None in (x.digest, y.digest)]
        agreeing = [_named(x) for x, y in reads if x.digest is not None and _agree(x, y)]
        lines = [f"{what} differs after this line"]
        lines += [f"what it reads agrees: {_listed(agreeing)}"] if agreeing else []
        lines += [f"the recording does not see inside {_listed(unseen)}"] if unseen else []
        if finding.kind == "code":
            lines.append(f"the second run has other code for it, at {place_of(b.site)}")
            lines += [self._inputs(finding)] if finding.inputs else []
        return lines + _layouts(reads)

    def _branch(self, finding: Disagreement, pair: Both) -> list[str]:
        lines = ["the runs take different branches here"]
        if pair[0].name == RAISED:
            ways = zip(RUN_NAMES, self._search.turned(*pair), strict=True)
            lines = [
                f"the {run} run raises {way.kind} here" for run, way in ways if way.kind != ABSENT
            ]
        return lines + ([f"of what it reads, {self._inputs(finding)}"] if finding.inputs else [])

    def _what_happened(self, finding: Disagreement, site: Site) -> list[str]:
        pair, kind = finding.values, finding.kind
        if kind in _ACCOUNTS:
            return [_ACCOUNTS[kind].removesuffix(".")]
        if kind == "lone":
            return [
                f"only the {self._search.turned(*RUN_NAMES)[finding.match.a < 0]} run does this"
            ]
        if kind == "input" and site.operator:
            is_first = any(map(is_given, finding.inputs))
            return [
                self._inputs(finding) + (", and this is its first use" if is_first else " here")
            ]
        if not pair:
            return []
        if pair[0].name in (BRANCH, RAISED):
            return self._branch(finding, pair)
        if kind in ("computed", "code"):
            return self._computed(finding, pair)
        if kind == "result":
            return [f"{self._described(pair)} differs, though no number was seen to before it"]
        lines = [f"{self._described(pair)} differs after this line"]
        return lines + ([f"of what it reads, {self._inputs(finding)}"] if finding.inputs else [])

    def account(self, finding: Disagreement) -> list[str]:
        lines = self._what_happened(finding, site := self.site(finding))
        lines += (
            [f"that is the gradient of {place_of(Site(*site.forward))}"] if site.forward else []
        )
        later = self.site(finding.shown) if finding.shown else site
        if later[:2] != site[:2] or (later.operator and later != site):
            lines.append(f"it shows at {title_of(later)}")
        lines += ["no number was seen to differ afterwards"] if finding.is_excused else []
        return list(map(_sentence, lines))

    def _value_at(self, finding: Disagreement) -> str:
        site, values = self.site(finding), finding.values
        if not values or site.operator or not _has_a_name(values[0]):
            return place_of(site)
        return f"{_named(values[0])} at {place_of(site)}"

    def _limits(self) -> list[str]:
        search, lines = self._search, []
        for name, contents in zip(RUN_NAMES, search.contents, strict=True):
            lines += [f"the {name} recording {ending}"] if (ending := ending_of(contents)) else []
        if any(each.steps for each in search.contents):
            steps = [
                f"{s.start}:{s.stop}" if (s := each.steps) else "all" for each in search.contents
            ]
            lines.append(f"the steps recorded are {_listed(steps)}")
        if not search.finding and (places := [*map(place_of, search.unseen)]):
            lines.append(f"a result has no name, and was not seen, at {_listed(places)}")
        if self._runs.guesses and (search.finding or not search.is_conclusive):
            places = [self._value_at(each) for each in self._runs.guesses.values()]
            lines.append(f"it may be a real difference that was set aside in {_listed(places)}")
        if self._runs.is_reshaped:
            sampled = "; of a large tensor, a sample of them" if search.by_rows.is_sampled else ""
            return [
                *lines,
                f"the tensors have other shapes, so floats were compared by rows{sampled}",
            ]
        for name, side in zip(RUN_NAMES, search.turned(0, 1), strict=True):
            if not search.finding and (numbers := search.unmatched(side)):
                count = events_in_words(self._runs.sides[side][n].site for n in numbers)
                first = title_of(self._runs.sides[side][numbers[0]].site)
                lines.append(f"{count} of the {name} run could not be aligned; first {first}")
        return lines

    def notes(self) -> list[str]:
        finding, aside = self._search.finding, collections.defaultdict(list)
        for each in self._runs.set_aside:
            if each.values and not (finding and each.match == finding.match):
                aside[_EXCUSES[each.kind]].append(self._value_at(each))
        excuses = (f"set aside as {why}: {_listed(places)}" for why, places in aside.items())
        return [_sentence(each) for each in (*self._limits(), *excuses)]
