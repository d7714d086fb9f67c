"""The rows of data, a block at a time. NumPy parses a plain one; any other goes cell by cell."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from workbench.arrays.adapter import Array
from workbench.arrays.frames import Column, gapped
from workbench.files.numerals import is_number, nearest_float, nearest_in, whole_number
from workbench.files.options import option
from workbench.files.tables.labels import TOTAL
from workbench.files.tables.rows import MISSING, Dialect, TextRow
from workbench.numerics.formats import FLOAT64, Format, convert

BLOCK: Final = 1 << 17
_MAY_UNDERFLOW: Final = {mark: re.compile(rf"{mark}-[0-9]{{3}}") for mark in "eE"}
_MISSING_HINT: Final = f"state {option('missing', 'nan')} or 'skip' if a value is missing"


def blocks(text: str, start: int, stop: int) -> Iterator[str]:
    """Of whole lines, and never cut inside quotes."""
    while start < stop:
        end = text.find("\n", start + BLOCK, stop) + 1 or stop
        is_open = text.find('"', start, end) >= 0 and text.count('"', start, end) % 2
        while is_open and end < stop:
            before, end = end, text.find("\n", end, stop) + 1 or stop
            is_open = not text.count('"', before, end) % 2
        yield text[start:end]
        start = end


def occurrences(mark: str, text: str, stop: int) -> int:
    """Several times as fast as `str.count`."""
    if not mark.isascii():
        return text.count(mark, 0, stop)
    parts = (text[start : min(start + BLOCK, stop)].encode() for start in range(0, stop, BLOCK))
    return sum(int(np.count_nonzero(np.frombuffer(each, np.uint8) == ord(mark))) for each in parts)


def _unsure(wide: Array, values: Array, target: Format) -> Array:
    """Where rounding to float64 first may have made a tie that the text did not have."""
    spare = np.uint64((1 << (52 - target.precision)) - 1)  # A tie has none of these bits.
    return np.asarray(((wide.view(np.uint64) & spare) == 0) & (values != wide) & (wide == wide))


@dataclass
class Body:
    """Reads the columns `numbers` and `texts`. Those in `passed` may hold anything."""

    dialect: Dialect
    decimal: str
    target: Format
    first: TextRow
    names: list[str]
    numbers: list[int]
    texts: list[int]
    passed: list[int]
    has_labels: bool  # Whether the first column holds words.
    is_by_column: bool  # Then a missing value is skipped by itself, and not with its row.
    hint: Callable[[TextRow], str]  # The way out, if that row has a cell that is no number.
    left_out: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # Lines.
    gaps: list[tuple[int, int]] = field(default_factory=list)  # Empty rows: place and line.
    holes: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))  # By column.
    count: int = 0

    def __post_init__(self) -> None:
        self._options, self._width = self.dialect.options, len(self.first.cells)
        self._wide = FLOAT64.dtype if self.target.is_float else self.target.dtype
        self._parts: list[Array] = [np.empty((0, len(self.numbers)), self.target.dtype)]
        self.words: list[list[str]] = [[] for _ in self.texts]

    @functools.cached_property
    def _known(self) -> set[int]:
        return {*self.numbers, *self.texts, *self.passed}

    def read(self, text: str, line: int, start: int, stop: int) -> Array:
        for block in blocks(text, start, stop):
            if not (count := self._read_plain(block, line)):
                self._read_rows(list(self.dialect.rows(block, line)))
            line += count or block.count("\n")
        return np.concatenate(self._parts)

    def _keep(self, wide: Array, unsure: Array, row_at: Callable[[int], TextRow]) -> None:
        """Round to the target, and go back to the text for each value that may not be right."""
        values = convert(wide, self.target)
        with np.errstate(all="ignore"):
            if self.target.is_float and self.target is not FLOAT64:
                unsure |= _unsure(wide, values, self.target)
                unsure |= np.isfinite(wide) & (np.abs(wide) > self.target.largest)
        for place in np.flatnonzero(unsure.any(1)) if unsure.any() else ():
            row = row_at(int(place))
            for column in np.flatnonzero(unsure[place]):
                try:
                    cell = row.cells[self.numbers[column]]
                    values[place, column] = nearest_in(self.target, cell, self.decimal)
                except ValueError as error:
                    raise ValueError(f"line {row.line}: {error}") from None
        self._parts.append(values)
        self.count += len(values)

    def _is_plain(self, block: str) -> bool:
        """Whether NumPy would refuse all that `_read_rows` does not read the same way."""
        delimiter = self.dialect.delimiter
        if "#" in block or block.isspace() or (delimiter == " " and not block.isascii()):
            return False
        if max(self.numbers[-1:] + self.texts[-1:]) >= self._width:
            return False
        if self.decimal == "," and ("." in block or delimiter == ","):
            return False
        # One letter is found far sooner than a word.
        words = ("otal", "OTAL") if len(self.numbers) < self._width else ()
        if any(word[-1] in block and word in block for word in words):
            return False
        if '"' not in block:
            return True
        mark = re.escape(delimiter)  # NumPy would read "1"5 as 15, and keep the quotes after ", ".
        return not re.search(rf'"(?<=[^{mark}\n]")[^{mark}\n]', block)

    def _parsed(self, block: str) -> tuple[Array, list[Array]]:
        """A row for each line, or else a ValueError."""
        delimiter = None if self.dialect.delimiter == " " else self.dialect.delimiter
        block = block.replace(",", ".") if self.decimal == "," else block
        if self._width == 1 and '"' not in block and "," not in block:
            row = block.replace("\n", ",")[: -1 if block[-1] == "\n" else None]  # No list of lines.
            return np.loadtxt([row], self._wide, None, ",", ndmin=1)[:, None], []
        lines, quote = block.split("\n"), '"' if '"' in block else None  # None is quicker.
        count = len(lines) - (not lines[-1])
        if len(self.numbers) == self._width:
            found = np.loadtxt(lines, self._wide, None, delimiter, ndmin=2, quotechar=quote)
            if found.shape != (count, self._width):
                raise ValueError("there are blank lines, or another number of columns")
            return found, []
        kinds: dict[int, Any] = {k: "U1" for k in range(self._width) if k not in self._known}
        unknown, places = list(kinds), None
        kinds |= dict.fromkeys(self.numbers, self._wide) | dict.fromkeys(self.texts, object)
        marks = occurrences(delimiter, block, len(block)) if delimiter and not quote else -1
        if marks == count * (self._width - 1):
            places = sorted({*kinds, self._width - 1})  # If no row is short, then none is long.
        fields = [(str(k), kinds.get(k, "U1")) for k in places or range(self._width)]
        rows = np.loadtxt(lines, fields, None, delimiter, usecols=places, ndmin=1, quotechar=quote)
        if len(rows) != count or any(rows[str(place)].any() for place in unknown):
            raise ValueError("there are blank lines, or an empty column has a cell")
        numbers = np.stack([rows[str(place)] for place in self.numbers], -1)
        return numbers, [rows[str(place)] for place in self.texts]

    def _read_plain(self, block: str, line: int) -> int:
        """How many lines it has, or 0 if it must go cell by cell."""
        if not self._is_plain(block) or (self.texts and self.decimal == ","):
            return 0
        try:
            wide, words = self._parsed(block)
        except ValueError:
            return 0
        unsure = np.isinf(wide)  # NumPy overflows and underflows in silence.
        if self.target.is_float and not wide.all():
            tiny = (mark in block and each.search(block) for mark, each in _MAY_UNDERFLOW.items())
            if any(tiny) or "0" * 200 in block:
                unsure |= wide == 0
        lines: list[str] = []

        def row_at(place: int) -> TextRow:
            lines.extend(() if lines else block.split("\n"))
            return next(self.dialect.rows(lines[place], line + place))

        self._keep(wide, unsure, row_at)
        for kept, column in zip(self.words, words, strict=True):
            kept += map(str.strip, column)
        return len(wide)

    def _is_comment(self, row: TextRow) -> bool:
        """CSV has no comments, so a line such as `#1,0.5` may be a row."""
        first, *rest = row.cells
        if (
            self._options.comments
            or len(row.cells) != self._width
            or first == ("#" if rest else "")
        ):
            return True
        has_number, is_spaced = any(map(is_number, rest)), first[1:2] == " "
        if self.has_labels and has_number and not is_spaced:
            return False
        is_like_a_row = has_number and (self.has_labels or (bool(self.names) and not is_spaced))
        if not (is_like_a_row or is_number(first[1:])):
            return True
        raise ValueError(
            f"line {row.line}: {row.text[:40]!r} could be a comment or a row; state"
            f" {option('comments', True)} or {option('comments', False)}"
        )

    def _is_kept(self, row: TextRow, place: int) -> bool:
        if row.has_remark:
            self.left_out["comment"].append(row.line)
        if row.is_comment and self._is_comment(row):
            self.left_out["comment"].append(row.line)
            return False
        if row.is_empty:
            if len(row.cells) == self._width:
                if self._options.missing == "nan":
                    return True
                self.gaps.append((place, row.line))
            self.left_out["empty row"].append(row.line)
            return False
        self.dialect.check_spaces(row)
        is_ragged = len(row.cells) != self._width and self.dialect.delimiter == " "
        if is_ragged or any(c and k not in self._known for k, c in enumerate(row.cells)):
            self._refuse_shape(row)
        may_be_totals = self._options.footer is None and len(self.numbers) < self._width
        for label in filter(TOTAL.fullmatch, row.cells if may_be_totals else ()):
            raise ValueError(
                f"line {row.line}: {label[:40]!r} may be a total of other rows; remove it,"
                f" or state {option('footer', 0)} if every row is data"
            )
        if self._options.missing == "skip":
            holes = [k for k, at in enumerate(self.numbers) if row.cell(at).lower() in MISSING]
            if holes and not self.is_by_column:
                self.left_out["incomplete row"].append(row.line)
                return False
            for column in holes:
                self.holes[column].append(place)
                self.left_out["missing value"].append(row.line)
        return True

    def _refuse_shape(self, row: TextRow, hint: str = "") -> None:
        has, had = (sum(map(bool, each.cells)) for each in (row, self.first))
        raise ValueError(
            f"line {row.line} has {has} values where line {self.first.line} has {had}, or has them"
            f" in other columns; a cell is empty or extra{hint or self.hint(row)}"
        )

    def _number(self, row: TextRow, place: int) -> float:
        cell = row.cell(place)
        try:
            if self.target.is_float:
                return nearest_float(cell, self.decimal)
            return whole_number(self.target, cell, self.decimal)
        except ValueError as error:
            problem = str(error)
        if cell.lower() not in MISSING:
            hint = "" if is_number(cell) else self.hint(row)
            raise ValueError(f"line {row.line}: {problem}{hint}")
        is_gap = place < len(row.cells) and (self._options.missing or row.is_lone_gap)
        if self._options.missing == "skip":
            return 0  # It is among the holes.
        if is_gap and self.target.is_float:
            return np.nan
        hint = f"{self.target} has no NaN" if is_gap else _MISSING_HINT
        if not cell:
            if (
                place >= len(row.cells)
                or not self.names
                or (len(self.numbers) > 1 and self.first.cell(place))
            ):
                self._refuse_shape(row, f"; {hint}" if place < len(row.cells) else "")
            problem = f"the cell in column {self.names[place][:40]!r} is empty"
        raise ValueError(f"line {row.line}: {problem}; {hint}")

    def _read_rows(self, rows: list[TextRow]) -> None:
        kept: list[TextRow] = []
        numbers: list[float] = []
        for row in rows:
            if self._is_kept(row, self.count + len(kept)):
                kept.append(row)
                numbers += [self._number(row, place) for place in self.numbers]
        wide = np.array(numbers, self._wide).reshape(len(kept), len(self.numbers))
        self._keep(wide, np.zeros(wide.shape, bool), kept.__getitem__)
        for words, place in zip(self.words, self.texts, strict=True):
            words += [row.cell(place) for row in kept]


def _typed(words: list[str]) -> Array:
    with contextlib.suppress(ValueError, OverflowError):
        if all(word.isascii() and word.lstrip("-").isdigit() for word in words):
            return np.array(list(map(int, words)), np.int64)
        return np.array([nearest_float(word, ".") for word in words])
    if {word.lower() for word in {*words}} <= {"true", "false"}:
        return np.array([word.lower() == "true" for word in words])
    return np.array(words, object)


def typed(words: list[str]) -> Column:
    """Labels or words, as whole numbers, floats or truths if they are all of one of those."""
    return gapped(np.array([not word for word in words]), _typed(list(filter(None, words))))
