"""Where two runs part: the run as a strip, and how much differs along it."""

import itertools
import re
import textwrap
from typing import Final

import numpy as np

from workbench.diagnose.recording.divergence import Divergence
from workbench.diagnose.recording.events import Event
from workbench.diagnose.recording.recordings import events_in_words
from workbench.views.palette import BLUE, FAINT, GREY, INK, ORANGE, RED, tint
from workbench.views.sheet import ADVANCE, INDENT, LEFT, LINE, RIGHT, TOP, Sheet, clipped

_MOST_CELLS: Final = 360
_MOST_NOTES: Final = 9
_STRIP, _STRIP_HEIGHT = TOP + 0.42, 0.34
_CHART, _CHART_HEIGHT = _STRIP + 0.78, 1.1
_FOOT: Final = _CHART + _CHART_HEIGHT
_WIDTH: Final = RIGHT - INDENT


def _stretches(events: list[Event]) -> list[str]:
    """A name for where each event is: its step, or else its pass, its layer or its line."""
    if events[0].step != max(each.step for each in events):
        steps = itertools.accumulate((each.step for each in events), max)
        return [f"step {step:,}" for step in steps]
    if not any(each.site.operator for each in events):
        return [f"line {each.site.line}" for each in events]
    has_backward, names = any(each.site.phase == "backward" for each in events), [""]
    for site in (each.site for each in events):
        layer = re.search(r"(\w+\.)?\b\d+\b|\w+$", site.module or "")
        name = site.phase if has_backward else layer and layer[0]
        names.append(name or names[-1])
    return names[1:]


def _name_stretches(sheet: Sheet, events: list[Event]) -> None:
    start, y = 0.0, _STRIP + _STRIP_HEIGHT + 0.06
    for name, group in itertools.groupby(_stretches(events)):
        width = _WIDTH * len(list(group)) / len(events)
        if name and width > (len(text := clipped(name, 24)) * 7.5 * ADVANCE) + 0.04:
            left = INDENT + start
            sheet.lines([[(left + 0.02, y), (left + width - 0.02, y)]], GREY, 0.7)
            sheet.labels(left + width / 2, y + 0.12, [text], 7.5, GREY)
        start += width


def paint_divergence(found: Divergence, sheet: Sheet) -> None:
    search, (_, *lines) = found._search, repr(found).splitlines()
    events = search.runs.sides[0]
    notes = [
        part for line in lines if not line.startswith("    ") for part in textwrap.wrap(line, 126)
    ]
    notes = notes if len(notes) <= _MOST_NOTES else [*notes[: _MOST_NOTES - 1], "…"]
    top = _FOOT + 0.95 if events else TOP
    subtitle = lines[0].strip() if lines and lines[0].startswith("    ") else ""
    title = found.summary.rsplit(f" of {found.module}", 1)[0] if found.module else found.summary
    sheet.begin(
        top + LINE * len(notes) + 0.1,
        clipped(title, 110),
        clipped(f"In the module {found.module}" if found.module else subtitle, 130),
    )
    sheet.notes(top, notes)
    if not events:
        return
    count = min(len(events), _MOST_CELLS)
    shares, width = np.full(count, np.nan), _WIDTH / count
    for number, share in search.spread.items():
        cell = number * count // len(events)
        shares[cell] = np.fmax(shares[cell], share)
    lefts, gap = INDENT + width * np.arange(count), min(0.02, width / 5) if count < 130 else 0
    fills = np.vstack([tint(FAINT, 1), tint(BLUE, 0.55), tint(ORANGE, 1)])
    states = np.where(np.isnan(shares), 0, 1 + (shares > 0))
    sheet.text(LEFT, _STRIP + _STRIP_HEIGHT / 2, "The run", bold=True)
    sheet.boxes(lefts, _STRIP, width - gap, _STRIP_HEIGHT, fills[states])
    _name_stretches(sheet, events)

    sheet.text(LEFT, _CHART + 0.4, "How much", bold=True)
    sheet.text(LEFT, _CHART + 0.58, "differs", bold=True)
    sheet.text(LEFT, _CHART + 0.76, "of the rows,", 8, GREY)
    sheet.text(LEFT, _CHART + 0.9, "or elements", 8, GREY)
    levels = _FOOT - _CHART_HEIGHT * np.array([0, 0.5, 1])
    sheet.lines([[(INDENT, y), (RIGHT, y)] for y in levels], FAINT, 0.7)
    sheet.labels(INDENT - 0.06, levels, ["0", "50%", "100%"], 7.5, GREY, "right")
    heights = _CHART_HEIGHT * np.maximum(shares[states == 2], 0.02)
    sheet.boxes(lefts[states == 2], _FOOT - heights, width - gap, heights, ORANGE)
    axis = f"{events_in_words(each.site for each in events)}, in the order in which they ended"
    axis += "; a mark stands for several, and shows the worst" if count < len(events) else ""
    sheet.text(INDENT + _WIDTH / 2, _FOOT + 0.2, axis, 8.5, INK, "center")
    sheet.legend(_FOOT + 0.55, ["not compared, or set aside", "the same bits", "differs"], fills)

    if search.finding and search.finding.match.a >= 0:
        x = lefts[search.finding.match.a * count // len(events)] + (width - gap) / 2
        sheet.arrows([[(x, _STRIP - 0.3), (x, _STRIP - 0.02)]], RED, 1.4)
        label = clipped(found.operator or found.name or f"line {found.line}", 56)
        is_left = x < INDENT + _WIDTH / 2
        place = x + (0.08 if is_left else -0.08), _STRIP - 0.24
        sheet.labels(*place, [label], 8.5, RED, "left" if is_left else "right", bold=True)
