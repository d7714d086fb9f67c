"""A recording, and its file: a line of JSON for each thing, so that any start of it can be read."""

import base64
import collections
import functools
import json
import os
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Final, NamedTuple, Self

from workbench.diagnose.recording.environment import VARIABLE
from workbench.diagnose.recording.events import HANDOVER, Event, RowSample, Site, Value
from workbench.words import counted, printable

FORMAT: Final = "reduction-workbench recording"
VERSION: Final = 1
MOST_EVENTS: Final = 500_000
_MOST_ROW_BYTES: Final = 64 << 20
_LONGEST_LINE: Final = 1 << 24
_REMEMBERED: Final = 1 << 14
_encode: Final = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_ENDINGS: Final = {
    "finished": "",
    "raised": "ends in {}",
    "interrupted": "was interrupted",
    "limit": "stops at its limit of {} events, before the run did",
    "displaced": "lacks some lines, since a debugger or an error took its place",
    "resize": "stops at line {}, whose `resize` needs `refcheck=False` or Python 3.12 to be traced",
    "cut": "is cut short",
    "altered": "fails its checksum, so none of it is used",
    "damaged": "is damaged at line {} of its file, and is read up to there",
}


def _summed(line: bytes, checksum: int) -> int:
    """Only the hashes count, so that paths may be edited out before a file is shared."""
    return zlib.crc32(line, checksum) if line.startswith((b'["event"', b'["rows"')) else checksum


class Writer:
    def __init__(self, file: IO[bytes], steps: range | None) -> None:
        self._file, self._sites, self._sampled = file, dict[Site, int](), set[Any]()
        self._room, self._checksum = _MOST_ROW_BYTES, 0
        chosen = steps and [steps.start, steps.stop, steps.step]
        self.write({"format": FORMAT, "version": VERSION, "steps": chosen})

    def write(self, line: Any) -> None:
        text = _encode(line).encode()
        self._checksum = _summed(text, self._checksum)
        self._file.write(text + b"\n")

    def end(self, ending: str, detail: str) -> None:
        self.write(["end", ending, detail, self._checksum])

    def _value(self, value: Value) -> Any:
        key = value.digest, *(each.width for each in value.rows)
        if value.rows and key not in self._sampled:
            if len(self._sampled) > _REMEMBERED:
                self._sampled.clear()
            self._sampled.add(key)
            for width, cut, hashes in value.rows:
                if self._room < len(hashes):
                    cut, hashes = 0, b""
                self._room -= len(hashes)
                self.write(["rows", value.digest, width, cut, base64.b64encode(hashes).decode()])
        return value[:-1]

    def event(self, event: Event) -> None:
        if event.site not in self._sites:
            self._sites[event.site] = len(self._sites)
            self.write(["site", *event.site])
        reads, writes = ([*map(self._value, each)] for each in (event.reads, event.writes))
        self.write(["event", self._sites[event.site], event.step, event.path, reads, writes])


class Contents(NamedTuple):
    events: list[Event]
    environments: list[tuple[int, dict[str, str]]]  # Each holds from that event on.
    steps: range | None
    ending: str
    detail: str


def _text(x: Any) -> str:
    return sys.intern(x)  # Which refuses any other type.


def _site(fields: list[Any]) -> Site:
    file, line, function, text, topics, *names, place, forward = fields
    operator, module, phase = (None if each is None else _text(each) for each in names)
    forward = None if forward is None else (_text(forward[0]), int(forward[1]))
    where = _text(file), int(line), _text(function), int(text), tuple(map(_text, topics))
    return Site(*where, operator, module, phase, int(place), forward)


def _read_header(first_line: bytes) -> range | None:
    """Check the format and the version, and give the steps that were chosen."""
    try:
        header = json.loads(first_line)
        name, version, steps = header["format"], header["version"], header.get("steps")
    except (ValueError, TypeError, KeyError, RecursionError):
        name = None
    if name != FORMAT:
        raise ValueError("it is not a recording" if first_line else "it is empty")
    if version != VERSION:
        raise ValueError(
            f"it is a recording of version {version!r}, and this release reads {VERSION}; upgrade"
        )
    try:
        return None if steps is None else range(*steps)
    except TypeError:
        raise ValueError("its first line is damaged") from None


def _read(file: IO[bytes]) -> Contents:
    lines = iter(functools.partial(file.readline, _LONGEST_LINE), b"")
    found = Contents([], [], _read_header(next(lines, b"")), "cut", "")
    sites, samples = list[Site](), dict[int, dict[int, RowSample]]()

    def value(fields: list[Any]) -> Value:
        name, kind, shape, digest, layout, source, is_blank = fields
        if not -1 <= source < len(found.events):
            raise ValueError
        what = _text(name), _text(kind), tuple(map(int, shape)), digest and int(digest)
        rows = tuple(samples[digest].values()) if shape and digest in samples else ()
        return Value(*what, _text(layout), int(source), bool(is_blank), rows)

    checksum = 0
    for number, line in enumerate(lines, 2):
        checksum = _summed(line.strip(), checksum)
        try:
            match json.loads(line) if line.strip() else None:
                case ["event", int(site), int(step), int(path), reads, writes]:
                    values = (tuple(map(value, each)) for each in (reads, writes))
                    found.events.append(Event(sites[site], step, path, *values))
                case ["site", *fields]:
                    sites.append(_site(fields))
                case ["rows", int(digest), int(width), int(cut), str(text)]:
                    hashes = bytes(memoryview(base64.b64decode(text, validate=True)).cast("I"))
                    samples.setdefault(digest, {})[width] = RowSample(width, cut, hashes)
                case ["environment", dict(facts)]:
                    facts = {key: _text(each) for key, each in facts.items()}
                    found.environments.append((len(found.events), facts))
                case ["end", str(ending), str(detail), *sums] if ending in _ENDINGS:
                    if sums and sums != [checksum]:
                        return found._replace(events=[], ending="altered")
                    return found._replace(ending=ending, detail=detail)
                case None:
                    pass
                case _:
                    raise ValueError
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
            is_last = not line.endswith(b"\n") and not file.read(1)
            return found if is_last else found._replace(ending="damaged", detail=str(number))
    return found


def is_recording(path: str | os.PathLike[str]) -> bool:
    if not Path(path).expanduser().is_file():  # A pipe can be read only once.
        return False
    with Path(path).expanduser().open("rb") as file:
        return FORMAT.encode() in file.read(64)


class Recording:
    """The hashes of what one run computed, and its environment. `record` makes one.

    It holds names, shapes and line numbers, but neither the data nor the code.

    Attributes
    ----------
    result : object
        What the function returned. It is not saved.
    is_whole : bool
        False if the run crashed, or went past the limit, or the file is cut short.
    environment : dict
        Versions, threads and instruction sets, as they were at the end.

    Examples
    --------
    >>> import tempfile
    >>> import workbench as wb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     wb.record(lambda: 0.1 + 0.2).save(f"{folder}/a.rec")
    ...     wb.Recording.load(f"{folder}/a.rec").is_whole
    True
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.result: Any = None

    @functools.cached_property
    def _contents(self) -> Contents:
        self._file.seek(0)
        return _read(self._file)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a saved recording. One that is cut short opens as far as it goes, and says so."""
        recording = cls()
        with Path(path).expanduser().open("rb") as file:
            try:
                _read_header(first_line := file.readline(1024))
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
            recording._file.write(first_line)
            shutil.copyfileobj(file, recording._file)
        return recording

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to a file, which any later release can open."""
        self._file.seek(0)
        with Path(path).expanduser().open("wb") as file:
            shutil.copyfileobj(self._file, file)

    @property
    def is_whole(self) -> bool:
        return self._contents.ending == "finished"

    @property
    def environment(self) -> dict[str, str]:
        return {k.removeprefix(VARIABLE): v for k, v in environment_at(self._contents).items()}

    def __repr__(self) -> str:
        words = f"A recording of {events_in_words(each.site for each in self._contents.events)}"
        return words + (f", which {ending}" if (ending := ending_of(self._contents)) else "")


def events_in_words(sites: Iterable[Site]) -> str:
    own = (each for each in sites if each.place != HANDOVER)  # That is part of its line.
    kinds = collections.Counter("operator" if each.operator else "line" for each in own)
    return " and ".join(counted(count, kind) for kind, count in sorted(kinds.items())) or "nothing"


def ending_of(contents: Contents) -> str:
    return _ENDINGS[contents.ending].format(printable(contents.detail))


def environment_at(contents: Contents, event: int = -1) -> dict[str, str]:
    """By default, at the end."""
    held = (
        facts for start, facts in reversed(contents.environments) if start <= event or event < 0
    )
    return next(held, {})
